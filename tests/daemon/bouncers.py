"""droverd and a real PgBouncer, each on the same pgbouncer.ini. $PGBOUNCER names another binary.

    with IniDrover({"shop": route(postgres)}, pool_mode="transaction") as server: ...

Unless the settings say otherwise every user is trusted, postgres is the admin and other may SHOW.
"""

import os
import re
import shutil
import signal

from servers import Drover, Endpoint

from harness import Process, TempDir, free_port, is_listening, run
from harness.process import hand_over

PGBOUNCER = os.environ.get("PGBOUNCER") or shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
USERLIST = '"app" ""\n"other" ""\n"postgres" ""\n'
DEFAULTS = {
    "auth_type": "trust",
    "auth_file": "userlist.txt",
    "admin_users": "postgres",
    "stats_users": "other",
}


def pgbouncer_version():
    return tuple(map(int, re.findall(r"\d+", run([PGBOUNCER, "--version"]))[:2]))


def route(postgres, more=""):
    """An entry of [databases] for the database app."""
    return f"host={postgres.host} port={postgres.port} dbname=app {more}".strip()


def write_ini(server, databases, users, settings, files):
    own = {"listen_addr": server.host, "listen_port": server.port, "unix_socket_dir": server.path}
    sections = {"databases": databases, "users": users, "pgbouncer": own | DEFAULTS | settings}
    text = "".join(
        f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items() if v is not None)
        for name, entries in sections.items()
    )
    for name, content in ({"pgbouncer.ini": text, "userlist.txt": USERLIST} | files).items():
        (server.path / name).write_text(content)


class Bouncer:
    """What both have."""

    def rewrite(self, databases, users=None, files=None, **settings):
        """Replace the files. RELOAD applies them."""
        write_ini(self, databases, users or {}, settings, files or {})

    def console(self, user="postgres", **options):
        return self.connect(user, "pgbouncer", **options)


class IniDrover(Bouncer, Drover):
    def __init__(self, databases, users=None, files=None, start=True, **settings):
        super().__init__(start=False, env={"DROVER_NUM_WORKERS": "2"})
        self.config_file = self.path / "pgbouncer.ini"
        self.command = [self.binary, self.config_file]
        self.rewrite(databases, users, files, **settings)
        if start:
            self.start()

    def rewrite(self, databases, users=None, files=None, **settings):
        super().rewrite(databases, users, files, pidfile=self.pid_file, **settings)

    def stop(self, number=signal.SIGQUIT, timeout=30):
        return super().stop(number, timeout)

    def __exit__(self, *_):
        print(self.log()[-6000:])  # shown only if the test fails
        self.finish()


class PgBouncer(Bouncer, Endpoint, TempDir):
    host = "127.0.0.1"

    def __init__(self, databases, users=None, files=None, **settings):
        super().__init__("pgbouncer")
        self.port = free_port()
        self.version = pgbouncer_version()
        self.rewrite(databases, users, files, **settings)
        hand_over(self.path)
        self.process = Process(
            [PGBOUNCER, "pgbouncer.ini"],
            self.path / "pgbouncer.log",
            unprivileged=True,
            stop_signal=signal.SIGKILL,
        )
        self.process.wait_until(lambda: is_listening(self.port), "to listen")

    def _release(self):
        self.close_clients()
        if hasattr(self, "process"):
            self.process.close()
        super()._release()
