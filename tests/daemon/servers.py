"""The harness's servers as the tests use them: with raw clients, and with a watched log."""

import contextlib
import os
import re
import signal
import subprocess

import client
import wire
from observe import is_asleep

from harness import Droverd, Postgres, wait_for

MODES = ("session", "transaction")
GATES = ("off", "posix", "sysv", "epoll")

# Few processes, since each costs time under the sanitizers.
SMALL = {"num_init_children": 4, "num_workers": 2}

_SANITIZER_REPORT = re.compile(r"\w+Sanitizer[: ]|runtime error: |Assertion .* failed")
_CRASH = re.compile(r"(?:by|on|with|from) signal|SIG(?:SEGV|ABRT|BUS|ILL|FPE)")


def gate_settings(gate):
    if gate == "off":
        return {"serialize_accept": "off"}
    return {"serialize_accept": "on", "accept_lock": gate}


class Endpoint:
    """Makes raw clients, by default as user app to database app, and closes them later."""

    def __init__(self, *args, **options):
        self._clients = []
        super().__init__(*args, **options)

    def _keep(self, new):
        self._clients.append(new)
        return new

    def connect(self, *args, **options):
        """A client that has logged in; see client.connect()."""
        return self._keep(client.connect(self.port, *args, **options))

    def begin_login(self, *args, **options):
        """A client that has sent its startup packet and read nothing."""
        return self._keep(client.begin_login(self.port, *args, **options))

    def dial(self, *args, **options):
        """A client that has sent nothing."""
        return self._keep(client.Client(self.port, *args, **options))

    def value(self, sql, *args, **options):
        """One value, over a connection of its own."""
        with client.connect(self.port, *args, **options) as connection:
            value = connection.value(sql)
            connection.terminate()
        return value

    def dsn(self, user="app", database="app"):
        return f"host={self.host} port={self.port} user={user} dbname={database}"

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()


class Database(Endpoint, Postgres):
    """PostgreSQL with the ordinary roles app and other, and the database app, which app owns."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.sql(
            "create role app login", "create role other login", "create database app owner app"
        )

    def admin(self, database="app"):
        """A superuser's client on the Unix socket, which pg_hba.conf always trusts."""
        return self.connect("postgres", database, host=self.path)

    def ask(self, sql, database="app"):
        """The superuser's rows."""
        with self.admin(database) as admin:
            return admin.rows(sql)

    def backends(self, where="true"):
        """The process ids that serve TCP clients, narrowed by a condition on pg_stat_activity."""
        sql = f"select pid from pg_stat_activity where client_port > 0 and ({where})"
        return {int(pid) for (pid,) in self.ask(sql, "postgres")}

    def wait_for_sleepers(self, count=1):
        """Wait until exactly this many backends are inside pg_sleep()."""
        sleeping = "wait_event = 'PgSleep'"
        wait_for(lambda: len(self.backends(sleeping)) == count, f"{count} in pg_sleep()")

    @contextlib.contextmanager
    def holding_up(self, connection):
        """The connection's query runs for as long as the block does, and then gives its backend."""
        with self.admin() as admin:
            admin.rows("select pg_advisory_lock(77)")
            connection.send(wire.query("select pg_backend_pid() from pg_advisory_xact_lock(77)"))
            wait_for(lambda: self.backends("wait_event = 'advisory'"), "the query to wait")
            yield

    def end_backends(self, pids):
        for pid in pids:
            self.ask(f"select pg_terminate_backend({pid})", "postgres")
        wait_for(lambda: not self.backends() & set(pids), "the backends to end")


class Drover(Endpoint, Droverd):
    """A small droverd. Set expects_crashes if a test makes children die other than by kill()."""

    def __init__(self, backend=None, settings=None, **options):
        self.expects_crashes = False
        self._killed = set()
        self._checked = 0
        super().__init__(backend, SMALL | dict(settings or {}), **options)

    def start(self):
        """Also waits for the children: those that still start would skew counts and timings."""
        super().start()

        def at_rest():
            pids = self.process.pids() if is_asleep(self.process.pid) else []
            return len(pids) > 1 and all(map(is_asleep, pids))

        self.process.wait_until(at_rest, "to start its children")

    def children(self):
        """Every process but the supervisor."""
        return set(self.pids()) - {self.pid}

    def control(self, *words):
        """Run `droverd reload`, `upgrade` or `stop`, which wait for the outcome."""
        command = [self.binary, "-f", self.config_file, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    def reload(self, **settings):
        self.configure(settings)
        done = self.control("reload")
        assert done.returncode == 0, done.stderr

    def kill(self, *pids):
        """kill -9 on purpose."""
        self._killed.update(map(str, pids))
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _is_trouble(self, line):
        if _SANITIZER_REPORT.search(line):
            return True
        expected = self.expects_crashes or self._killed & set(re.findall(r"\d+", line))
        return bool(_CRASH.search(line)) and not expected

    def check_log(self):
        """Fail if the log has gained a sanitizer's report or a crash since the last call."""
        log = self.log()
        news, self._checked = log[self._checked :], len(log)
        lines = news.splitlines()
        for number, line in enumerate(lines):
            if self._is_trouble(line):
                raise AssertionError("droverd's log:\n" + "\n".join(lines[number : number + 80]))

    def finish(self):
        """Stop, check the log (leaks are reported at exit) and remove everything."""
        try:
            self.close_clients()
            if self.pid_file.exists() and self.pids():
                self.stop()
            self.check_log()
        finally:
            self.close()
