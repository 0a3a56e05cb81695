"""The PostgreSQL that every contender stands in front of, and what a row asks of a contender."""

import contextlib
import functools
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import (
    Authority,
    Identity,
    Postgres,
    Process,
    free_port,
    is_listening,
    pg_program,
    run,
    wait_for,
)

from .workloads import SCHEMA

USER = "postgres"
PASSWORD = "bench-password"
DATABASE = "bench"
_OUR_DATABASES = f"datname LIKE '{DATABASE}%'"


@dataclass(frozen=True)
class Setup:
    """The conditions of one row, the same for every contender."""

    mode: str  # "session" or "transaction"
    clients: int
    backends: int  # Children in session mode, the pool's size in transaction mode.
    workers: int | None = None
    scram: bool = False
    client_tls: bool = False
    backend_tls: bool = False
    prepared: bool = False
    bulk: bool = False  # Megabytes in a transaction.
    session_locks: bool = False
    delay_ms: float = 0  # Added to each round trip to PostgreSQL.

    @property
    def login_method(self) -> str:
        return "scram-sha-256" if self.scram else "trust"

    @property
    def hba_line(self) -> str:
        return f"host all all 127.0.0.1/32 {self.login_method}"


def client_environment(port: int, tls: bool, database: str = DATABASE) -> dict[str, str]:
    return {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(port),
        "PGUSER": USER,
        "PGPASSWORD": PASSWORD,
        "PGDATABASE": database,
        # `prefer` is what users get by default: each connection asks for TLS, and is told no.
        "PGSSLMODE": "require" if tls else "prefer",
        # Looking for Kerberos credentials would only slow the load generator.
        "PGGSSENCMODE": "disable",
    }


@functools.cache
def identity() -> Identity:
    """The one certificate that PostgreSQL and every pooler present."""
    return Authority().issue()


class Testbed(Postgres):
    """Holds pgbench's tables, in a database that pgpool-II is willing to cache."""

    def __init__(self, scale: int, connections: int) -> None:
        settings = {
            "max_connections": connections + 20,
            "shared_buffers": "256MB",
            "autovacuum": False,
            "max_parallel_workers_per_gather": 0,
            "ssl": False,
        }
        self._standby: Postgres | None = None
        super().__init__(settings, tls=identity())
        self.sql(f"CREATE DATABASE {DATABASE}", f"ALTER ROLE {USER} PASSWORD '{PASSWORD}'")
        initialize = [pg_program("pgbench"), "-iq", "-I", "dtGvp", "-s", scale]
        run(initialize, env=client_environment(self.port, tls=False))
        copy_sink = "CREATE TABLE copy_sink (LIKE pgbench_accounts)"
        self.sql(copy_sink, SCHEMA, "CHECKPOINT", database=DATABASE)
        self.backend_port = self.port  # Where contenders connect.

    @contextlib.contextmanager
    def delayed(self, milliseconds: float) -> Iterator[None]:
        """Contenders that start within the block reach PostgreSQL through a slow link."""
        port = free_port()
        program = Path(__file__).with_name("link.py")
        command = [sys.executable, "-I", program, port, self.port, milliseconds]
        with Process(command, self.path / "link.log", stop_signal=signal.SIGTERM) as link:
            link.wait_until(lambda: is_listening(port), "to listen")
            self.backend_port = port
            try:
                yield
            finally:
                self.backend_port = self.port

    def prepare(self, setup: Setup) -> None:
        """Demand what the row demands, and wait until the last contender's backends are gone."""
        if (self.settings["ssl"], self.hba) != (setup.backend_tls, [setup.hba_line]):
            self.reload({"ssl": setup.backend_tls}, hba=[setup.hba_line])
        backends = f"SELECT count(*) FROM pg_stat_activity WHERE {_OUR_DATABASES}"
        wait_for(lambda: self.sql(backends) == "0", "the last backends to leave", 120)

    def streaming_standby(self) -> Postgres:
        """Made at its first use, and kept."""
        self._standby = self._standby or self.standby()
        return self._standby

    def _release(self) -> None:
        if self._standby:
            self._standby.close()
        super()._release()

    def logins(self) -> int:
        """How many backends have ever been opened on the benchmarks' databases."""
        return int(self.sql(f"SELECT sum(sessions) FROM pg_stat_database WHERE {_OUR_DATABASES}"))

    def verifier(self) -> str:
        return self.sql(f"SELECT rolpassword FROM pg_authid WHERE rolname = '{USER}'")
