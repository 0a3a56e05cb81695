"""How each contender is set up for a row. docs/performance.md gives the reason for each choice."""

import os
import re
import shlex
import shutil
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from harness import (
    Droverd,
    HarnessError,
    Process,
    Settings,
    TempDir,
    droverd_binary,
    format_settings,
    free_port,
    is_listening,
    run,
)
from harness.process import hand_over

from .testbed import DATABASE, PASSWORD, USER, Setup, Testbed, client_environment, identity

# Past this, a process and a backend for every client is no longer something that people run.
MOST_UNPOOLED_CLIENTS = 500


@dataclass
class Endpoint:
    """A running contender: where clients connect, and whose resources to count."""

    port: int
    tls: bool
    servers: list[Process]
    database: str = field(default=DATABASE, kw_only=True)

    def environment(self) -> dict[str, str]:
        return client_environment(self.port, self.tls, self.database)

    def pids(self) -> list[int]:
        return [pid for server in self.servers for pid in server.pids()]


@dataclass(frozen=True)
class Contender:
    name: str

    def version(self) -> str | None:
        return None

    def cannot(self, setup: Setup) -> str | None:
        """Why it cannot run such a row, if it cannot."""
        return None

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        raise NotImplementedError


def find_program(program: str) -> str:
    if found := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
        return os.path.abspath(found)
    raise HarnessError(f"{program} is not installed")


def _settle(server: Process, port: int) -> Process:
    """Wait until it listens and has stopped forking."""
    server.wait_until(lambda: is_listening(port), "to listen")

    def steady() -> bool:
        before = len(server.pids())
        time.sleep(0.1)
        return len(server.pids()) == before

    server.wait_until(steady, "to finish forking")
    return server


def _peer_home(cleanup: ExitStack) -> Path:
    home = cleanup.enter_context(TempDir("peer")).path
    shutil.copy(identity().cert, home / "server.crt")
    shutil.copy(identity().key, home / "server.key")
    return home


def _pgpool_style(setup: Setup, children: int) -> tuple[dict[str, object], dict[str, str]]:
    """The settings and files that droverd and pgpool-II have in common."""
    settings: dict[str, object] = {}
    if children:
        settings["num_init_children"] = children
        # A client that finds the listen queue full waits a second before it tries again.
        settings["listen_backlog_multiplier"] = max(2, 2 * setup.clients // children)
    if setup.scram:
        settings["enable_pool_hba"] = True
    if setup.client_tls:
        settings |= {"ssl": True, "ssl_cert": "server.crt", "ssl_key": "server.key"}
    files = {"pool_hba.conf": f"{setup.hba_line}\n", "pool_passwd": f"{USER}:TEXT{PASSWORD}\n"}
    return settings, files


@dataclass(frozen=True)
class Direct(Contender):
    """No pooler."""

    def cannot(self, setup: Setup) -> str | None:
        return "needs a backend for each client" if setup.clients > MOST_UNPOOLED_CLIENTS else None

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        return Endpoint(testbed.backend_port, setup.backend_tls, [])


@dataclass(frozen=True)
class Drover(Contender):
    settings: Settings = field(default_factory=dict)
    binary: Path | None = None

    def version(self) -> str:
        return run([self.binary or droverd_binary(), "--version"]).strip()

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        settings, files = _pgpool_style(setup, setup.backends if setup.mode == "session" else 0)
        files["server.crt"] = identity().cert.read_text()
        files["server.key"] = identity().key.read_text()
        if setup.mode == "transaction":
            settings |= {"pool_mode": setup.mode, "pool_size": setup.backends}
            settings["num_workers"] = setup.workers
            if setup.clients > 9000:
                settings["max_client_conn"] = setup.clients + 100
        settings["backend_port0"] = testbed.backend_port
        if setup.backend_tls:
            settings["backend_sslmode"] = "require"
        droverd = Droverd(
            testbed,
            {**settings, **self.settings},
            files=files,
            args=["-a", "pool_hba.conf"] if setup.scram else [],
            binary=self.binary,
        )
        cleanup.enter_context(droverd)
        return Endpoint(droverd.port, setup.client_tls, [_settle(droverd.process, droverd.port)])


@dataclass(frozen=True)
class Pgpool(Contender):
    """It has no transaction mode, so on such a row it gets a child for each client."""

    serialize: bool

    def version(self) -> str:
        return run(["sh", "-c", '"$0" --version 2>&1', find_program("pgpool")]).strip()

    def cannot(self, setup: Setup) -> str | None:
        too_many = setup.clients > MOST_UNPOOLED_CLIENTS
        return "needs a child and a backend for each client" if too_many else None

    def more_settings(self, testbed: Testbed) -> Settings:
        return {}

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        home, port = _peer_home(cleanup), free_port()
        # The spare children take a client that reconnects while its last child still resets.
        children = setup.backends if setup.mode == "session" else setup.clients + 8
        settings, files = _pgpool_style(setup, children)
        settings |= {
            "listen_addresses": testbed.host,
            "port": port,
            "backend_clustering_mode": "raw",
            "backend_hostname0": testbed.host,
            "backend_port0": testbed.backend_port,
            "backend_weight0": 1,
            "serialize_accept": self.serialize,
            "child_life_time": 0,
            "max_pool": 1,
            "load_balance_mode": False,
            "sr_check_period": 0,
            "pcp_listen_addresses": "",
            "pid_file_name": home / "pgpool.pid",
        }
        # Its versions name these differently, and each skips the names that it does not know.
        places = ("socket_dir", "unix_socket_directories", "pcp_socket_dir", "logdir", "work_dir")
        settings |= dict.fromkeys(places, home)
        settings |= self.more_settings(testbed)
        files |= {"pgpool.conf": format_settings(settings), "pcp.conf": ""}
        for name, text in files.items():
            (home / name).write_text(text)
        hand_over(home)
        command = [find_program("pgpool"), "-n", "-f", home / "pgpool.conf"]
        command += ["-a", home / "pool_hba.conf", "-F", home / "pcp.conf"]
        server = cleanup.enter_context(Process(command, home / "log", unprivileged=True))
        return Endpoint(port, setup.client_tls, [_settle(server, port)])


@dataclass(frozen=True)
class PgBouncer(Contender):
    """With several `processes`, they share the port and divide the pool between them."""

    program: str = "pgbouncer"
    processes: int = 1

    def version(self) -> str:
        return run([find_program(self.program), "--version"]).splitlines()[0]

    def _has_prepared_statements(self) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version())[:2])) >= (1, 21)

    def cannot(self, setup: Setup) -> str | None:
        if setup.session_locks:
            return "leaves locks on the backends, until every client waits for one"
        if setup.prepared and not self._has_prepared_statements():
            return "has no prepared statements in transaction mode before 1.21"
        return None

    def _settings(self, setup: Setup, port: int) -> dict[str, object]:
        settings: dict[str, object] = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "listen_backlog": 4096,
            "unix_socket_dir": "",
            "so_reuseport": int(self.processes > 1),
            "pool_mode": setup.mode,
            "default_pool_size": -(-setup.backends // self.processes),
            "max_client_conn": 2 * setup.clients + 100,
            "auth_type": setup.login_method,
            "auth_file": "users.txt",
            "log_connections": 0,
            "log_disconnections": 0,
            "server_tls_sslmode": "require" if setup.backend_tls else "disable",
        }
        if setup.client_tls:
            settings["client_tls_sslmode"] = "require"
            # The others' default. With its own, `auto`, a handshake costs several times as much.
            settings["client_tls_ecdhcurve"] = "prime256v1"
            settings["client_tls_cert_file"] = "server.crt"
            settings["client_tls_key_file"] = "server.key"
        if setup.prepared:
            settings["max_prepared_statements"] = 200
        if setup.bulk:
            settings["pkt_buf"] = 65536
        return settings

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        home, port = _peer_home(cleanup), free_port()
        lines = ["[databases]", f"{DATABASE} = host={testbed.host} port={testbed.backend_port}"]
        lines += ["[pgbouncer]", *(f"{k} = {v}" for k, v in self._settings(setup, port).items())]
        (home / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        # Given a plain password instead of the verifier, it would run PBKDF2 at every login.
        (home / "users.txt").write_text(f'"{USER}" "{testbed.verifier()}"\n')
        hand_over(home)
        command = [find_program(self.program), "pgbouncer.ini"]
        servers = []
        for _ in range(self.processes):
            server = Process(command, home / "log", unprivileged=True, stop_signal=signal.SIGTERM)
            servers.append(_settle(cleanup.enter_context(server), port))
        return Endpoint(port, setup.client_tls, servers)


@dataclass(frozen=True)
class External(Contender):
    """Any program that stays in the foreground and stops on SIGTERM."""

    command: str

    def cannot(self, setup: Setup) -> str | None:
        secured = setup.scram or setup.client_tls or setup.backend_tls
        return "is given no password or certificate" if secured else None

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        home, port = cleanup.enter_context(TempDir("peer")).path, free_port()
        line = self.command.format(
            port=port, backend_port=testbed.backend_port, backends=setup.backends
        )
        program, *arguments = shlex.split(line)
        server = Process(
            [find_program(program), *arguments], home / "log", stop_signal=signal.SIGTERM
        )
        return Endpoint(port, False, [_settle(cleanup.enter_context(server), port)])
