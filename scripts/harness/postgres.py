"""A throwaway PostgreSQL on loopback. $DROVER_PG_BINDIR chooses the installation."""

import contextlib
import functools
import os
import re
import shutil
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from .certificates import Identity
from .lifetime import HarnessError, TempDir, wait_for
from .ports import free_port
from .process import Process, family, hand_over, run, send_signal
from .settings import Settings, format_settings

TRUST_ALL = ("host all all 127.0.0.1/32 trust", "host all all ::1/128 trust")
# Ahead of the caller's lines, so that sql() and standby() work whatever those demand.
_OWN_HBA = ("local all postgres trust", "local replication postgres trust")
_HBA_TAIL = ("local all all trust", "host replication all 127.0.0.1/32 trust")
_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_DEFAULTS: Settings = {
    "listen_addresses": "127.0.0.1",
    "fsync": False,
    "full_page_writes": False,
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
    "log_line_prefix": "%m [%p] %u@%d ",
    "password_encryption": "scram-sha-256",  # md5 before PostgreSQL 14
}


@functools.cache
def _bindir() -> Path:
    if given := os.environ.get("DROVER_PG_BINDIR"):
        return Path(given).resolve()
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    if newest := max(debian, key=lambda path: float(path.parts[-3]), default=None):
        return newest.parent
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise HarnessError("found no PostgreSQL server: install one, or set DROVER_PG_BINDIR")


@functools.cache
def pg_version(bindir: Path | None = None) -> int:
    """The major version of that installation, or of the chosen one."""
    return int(re.findall(r" (\d+)", run([(bindir or _bindir()) / "postgres", "--version"]))[0])


def bindir_of_at_least(version: int) -> Path:
    """The chosen installation if it is that new; else one that is, for Postgres(bindir=...)."""
    roots = (Path("/"), Path("/opt/drover-test-postgresql"))
    others = (path for root in roots for path in root.glob("usr/lib/postgresql/*/bin/postgres"))
    for server in (pg_program("postgres"), *others):
        if pg_version(server.parent) >= version:
            return server.parent
    raise HarnessError(f"found no PostgreSQL {version} or later: run scripts/install-new-postgres")


def pg_program(name: str) -> Path:
    """The path of psql, pgbench, pg_dump and so on, from the chosen installation."""
    return _bindir() / name


@functools.cache
def _template(bindir: Path) -> Path:
    """initdb runs once in a process; each cluster is a copy."""
    home = TempDir("initdb").path
    hand_over(home)
    options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]
    run([bindir / "initdb", *options, home / "data"], unprivileged=True)
    return home / "data"


class Postgres(TempDir):
    """A running cluster whose superuser is `postgres`. Its Unix socket is in `path`.

    `hba` holds the pg_hba.conf lines for TCP clients. `tls` turns TLS on, with that identity.
    `bindir` has the initdb and postgres of another installation than the chosen one.
    """

    host = "127.0.0.1"

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        hba: Sequence[str] = TRUST_ALL,
        tls: Identity | None = None,
        primary: "Postgres | None" = None,
        port: int | None = None,
        bindir: Path | None = None,
    ) -> None:
        self._bindir = bindir or _bindir()
        self._process: Process | None = None
        super().__init__("pg")
        self.port = port or free_port()
        self.data = self.path / "data"
        self.log_file = self.path / "postgres.log"
        self.hba = list(hba)
        self.settings = {**_DEFAULTS, **(self._install(tls) if tls else {}), **(settings or {})}
        hand_over(self.path)
        if primary is None:
            run(["cp", "-a", _template(self._bindir), self.data])
        else:
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D", self.data]
            run([pg_program("pg_basebackup"), *primary._own_login(), *options], unprivileged=True)
        self.start()

    def _install(self, tls: Identity) -> Settings:
        files = {"ssl_cert_file": tls.cert, "ssl_key_file": tls.key, "ssl_ca_file": tls.ca}
        copies = {name: shutil.copy(file, self.path / name) for name, file in files.items()}
        return {"ssl": True, **copies}

    def _own_login(self) -> list[object]:
        return ["-h", self.path, "-p", self.port, "-U", "postgres"]

    def _write_files(self) -> None:
        place = {"port": self.port, "unix_socket_directories": self.path}
        for name, text in (
            ("postgresql.conf", format_settings({**self.settings, **place})),
            ("pg_hba.conf", "\n".join([*_OWN_HBA, *self.hba, *_HBA_TAIL, ""])),
        ):
            (self.data / name).write_text(text)

    def _accepts_clients(self) -> bool:
        try:
            lines = (self.data / "postmaster.pid").read_text().split("\n")
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    @property
    def pid(self) -> int:
        if self._process is None:
            raise HarnessError("PostgreSQL is not running")
        return self._process.pid

    def start(self) -> None:
        """Start with the present `settings` and `hba`, and wait until clients are accepted."""
        self._write_files()
        self._process = Process(
            [self._bindir / "postgres", "-D", self.data],
            self.log_file,
            unprivileged=True,
            stop_signal=signal.SIGQUIT,
        )
        self._process.wait_until(self._accepts_clients, "to accept clients")

    def stop(self, mode: str = "fast") -> None:
        """Shut down in one of pg_ctl's modes. The data stays, for start()."""
        if self._process:
            self._process.popen.send_signal(_STOP_SIGNALS[mode])
            self._process.wait_until_gone(60)
            self._process.close()
            self._process = None

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def reload(self, settings: Settings | None = None, *, hba: Sequence[str] | None = None) -> None:
        """Add settings or replace the hba lines, and wait until new connections see that."""
        self.settings.update(settings or {})
        if hba is not None:
            self.hba = list(hba)
        self._write_files()
        before = self.sql("SELECT pg_conf_load_time()")
        os.kill(self.pid, signal.SIGHUP)
        wait_for(lambda: self.sql("SELECT pg_conf_load_time()") != before, "PostgreSQL's reload")

    def sql(self, *statements: str, database: str = "postgres") -> str:
        """Run each statement as the superuser. Rows come back as lines, with | between columns."""
        commands = [word for statement in statements for word in ("-c", statement)]
        options = ["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", database]
        return run([pg_program("psql"), *self._own_login(), *options, *commands]).rstrip("\n")

    def standby(self, port: int | None = None) -> "Postgres":
        """A new streaming standby of this server, with the same settings and hba lines."""
        return Postgres(self.settings, hba=self.hba, primary=self, port=port)

    def promote(self) -> None:
        if self.sql("SELECT pg_promote()") != "t":
            raise HarnessError(f"the standby was not promoted\n{self.log()[-4000:]}")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Every process is stopped during the block, so connections stay open and get no answer."""
        stopped: set[int] = set()
        try:
            # Until no new process shows, since the postmaster may fork before it is stopped.
            while running := set(family(self.pid)) - stopped:
                stopped |= running
                for pid in sorted(running, key=lambda pid: pid != self.pid):
                    send_signal(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in stopped:
                send_signal(pid, signal.SIGCONT)

    def environment(self) -> dict[str, str]:
        """The variables that lead libpq here."""
        return {
            "PGHOST": self.host,
            "PGPORT": str(self.port),
            "PGUSER": "postgres",
            "PGDATABASE": "postgres",
        }

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def _release(self) -> None:
        if self._process:
            self._process.close()
        super()._release()
