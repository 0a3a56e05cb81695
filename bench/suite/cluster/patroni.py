"""Two PostgreSQL servers under Patroni, and their etcd, on loopback."""

import contextlib
import http.client
import json
import signal
from collections.abc import Iterator
from typing import Any

from harness import HarnessError, Process, TempDir, free_port, pg_program, run, wait_for
from harness.process import family, hand_over, send_signal, stat_of

USER = DATABASE = "app"
PASSWORD = "cluster-password"
PATIENCE_S = 120
_SCOPE = "drover"
# docs/cluster.md gives these. Only a synchronous standby is sure to have every commit.
_SETTINGS = {"ttl": 20, "loop_wait": 1, "retry_timeout": 9, "synchronous_mode": True}


def request(port: int, path: str, method: str = "GET", body: object = None) -> tuple[int, str]:
    """The status and the text; status 0 if nobody answers."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as line:
        try:
            line.request(method, path, json.dumps(body) if body else None)
            reply = line.getresponse()
            return reply.status, reply.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)


class Etcd(TempDir):
    def __init__(self) -> None:
        self.process: Process | None = None
        super().__init__("etcd")
        self.port = free_port()
        own, peer = (f"http://127.0.0.1:{port}" for port in (self.port, free_port()))
        command = ["etcd", "--enable-v2", "--data-dir=data", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={own}", f"--advertise-client-urls={own}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        self.process = Process(command, self.path / "etcd.log")
        self.process.wait_until(lambda: request(self.port, "/health")[0] == 200, "to answer")

    def delete(self, key: str) -> None:
        status, text = request(self.port, f"/v2/keys{key}", "DELETE")
        if status != 200:
            raise HarnessError(f"etcd did not delete {key}: {text}")

    def _release(self) -> None:
        if self.process:
            self.process.close()
        super()._release()


class Member(TempDir):
    """One Patroni with its PostgreSQL."""

    def __init__(self, name: str, etcd: Etcd) -> None:
        self.process: Process | None = None
        super().__init__("patroni")
        self.name, self.port, self.api_port = name, free_port(), free_port()
        (self.path / "patroni.yml").write_text(json.dumps(self._configuration(etcd)))
        hand_over(self.path)
        self.process = Process(
            ["patroni", "patroni.yml"],
            self.path / f"{name}.log",
            env={"HOME": str(self.path)},
            unprivileged=True,
        )

    def _configuration(self, etcd: Etcd) -> dict[str, Any]:
        api, server = (f"127.0.0.1:{port}" for port in (self.api_port, self.port))
        hba = ["local all all trust", "host replication all 127.0.0.1/32 trust"]
        hba += ["host all postgres 127.0.0.1/32 trust", "host all all 127.0.0.1/32 scram-sha-256"]
        return {
            "scope": _SCOPE,
            "name": self.name,
            # Not etcd3, where Patroni 3.0.2 lets a leader that wakes overwrite the new one's lock.
            "etcd": {"hosts": f"127.0.0.1:{etcd.port}"},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {**_SETTINGS, "postgresql": {"use_pg_rewind": True}},
                "initdb": ["no-sync", {"encoding": "UTF8"}, {"locale": "C"}],
            },
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": str(self.path / "data"),
                "bin_dir": str(pg_program("postgres").parent),
                "pgpass": str(self.path / "pgpass"),
                "pg_hba": hba,
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator", "password": PASSWORD},
                },
                "parameters": {
                    "unix_socket_directories": str(self.path),
                    "fsync": "off",
                    "password_encryption": "scram-sha-256",
                    "shared_buffers": "32MB",
                    "dynamic_shared_memory_type": "mmap",
                },
            },
        }

    def is_a(self, role: str) -> bool:
        return request(self.api_port, f"/{role}")[0] == 200

    def wait_to_be(self, role: str) -> None:
        assert self.process
        self.process.wait_until(lambda: self.is_a(role), f"to say {role}", PATIENCE_S)

    def sql(self, *statements: str, database: str = "postgres") -> str:
        login = ["-h", self.path, "-p", self.port, "-U", "postgres", "-d", database]
        commands = [word for statement in statements for word in ("-c", statement)]
        return run([pg_program("psql"), *login, "-XAtq", "-v", "ON_ERROR_STOP=1", *commands])

    def _postgres_pids(self) -> list[int]:
        """Patroni starts it as an orphan, in a new session."""
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.path / "data/postmaster.pid").read_text().split("\n")[0])
            return family(stat_of(pid).session)
        return []

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """As if its machine hung: connections stay open, and get no answer."""
        assert self.process
        stopped: set[int] = set()
        try:
            while running := {*self.process.pids(), *self._postgres_pids()} - stopped:
                stopped |= running
                for pid in running:
                    send_signal(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in stopped:
                send_signal(pid, signal.SIGCONT)

    def _release(self) -> None:
        # An orderly stop would wait for the other member, and the data is not needed.
        def none_left_to_kill() -> bool:
            patroni, postgres = self.process.pids() if self.process else [], self._postgres_pids()
            for pid in patroni:
                send_signal(pid, signal.SIGKILL)
            for pid in postgres:
                send_signal(pid, signal.SIGQUIT)
                send_signal(pid, signal.SIGCONT)
            return not patroni and not postgres

        wait_for(none_left_to_kill, "Patroni and PostgreSQL to end")
        if self.process:
            self.process.close()
        super()._release()


class Patroni:
    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._etcd = cleanup.enter_context(Etcd())
        self.leader = cleanup.enter_context(Member("db0", self._etcd))
        self.leader.wait_to_be("primary")
        self.leader.sql(
            f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'",
            f"CREATE DATABASE {DATABASE} OWNER {USER}",
        )
        self.leader.sql(f"SET ROLE {USER}", "CREATE TABLE commits (id text)", database=DATABASE)
        self.standby = cleanup.enter_context(Member("db1", self._etcd))
        self.members = self.leader, self.standby
        self.verifier = self.leader.sql(
            f"SELECT rolpassword FROM pg_authid WHERE rolname = '{USER}'"
        ).strip()

    def wait_for_standby(self) -> None:
        self.standby.wait_to_be("synchronous")

    def _await_promotion(self) -> None:
        self.leader, self.standby = self.standby, self.leader
        self.leader.wait_to_be("primary")

    def switch_over(self) -> None:
        names = {"leader": self.leader.name, "candidate": self.standby.name}
        status, text = request(self.leader.api_port, "/switchover", "POST", names)
        # With 503 Patroni has only tired of waiting for the outcome.
        if status not in (200, 503):
            raise HarnessError(f"Patroni refused the switchover: {text}")
        self._await_promotion()

    @contextlib.contextmanager
    def frozen_leader(self, *, end_lease: bool) -> Iterator[None]:
        """The block runs once the standby leads. `end_lease` spares the wait for `ttl`."""
        with self.leader.frozen():
            if end_lease:
                self._etcd.delete(f"/service/{_SCOPE}/leader")
            self._await_promotion()
            yield

    def commits(self) -> list[str]:
        return self.leader.sql("SELECT id FROM commits", database=DATABASE).split()
