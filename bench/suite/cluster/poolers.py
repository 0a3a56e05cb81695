"""Two poolers of one kind behind their HAProxy. docs/cluster.md gives these settings."""

import re
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from harness import (
    Droverd,
    HarnessError,
    Process,
    Settings,
    TempDir,
    free_port,
    is_listening,
    run,
    wait_for,
)
from harness.process import hand_over

from ..contenders import find_program
from .patroni import DATABASE, PASSWORD, PATIENCE_S, USER, Patroni

_POOL_SIZE = 10
_WAIT_TIMEOUT_S = 90
_HAPROXY_DEFAULTS = """\
global
    stats socket unix@stats.socket
    maxconn 400
defaults
    mode tcp
    timeout connect 2s
    timeout check 10s
    timeout client 24d
    timeout server 24d
    retries 3
    option redispatch 1
    default-server inter 1s downinter 200ms fall 2 rise 1
"""


class HAProxy(TempDir):
    """Listens on `port`. `options` go before the servers."""

    def __init__(self, options: Sequence[str], servers: Sequence[str]) -> None:
        self.process: Process | None = None
        super().__init__("haproxy")
        self.port = free_port()
        lines = ["listen pool", f"bind 127.0.0.1:{self.port}", "balance roundrobin", *options]
        lines += [f"server s{number} 127.0.0.1:{rest}" for number, rest in enumerate(servers)]
        (self.path / "haproxy.cfg").write_text(_HAPROXY_DEFAULTS + "\n".join([*lines, ""]))
        command = [find_program("haproxy"), "-db", "-f", "haproxy.cfg"]
        self.process = Process(command, self.path / "haproxy.log")
        self.process.wait_until(lambda: is_listening(self.port), "to listen")

    def _servers_up(self) -> int:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(self.path / "stats.socket"))
            line.sendall(b"show stat\n")
            rows = line.makefile().read()
        return len(re.findall(r"^pool,s\d,.*,UP,.*,L[47]OK,", rows, re.MULTILINE))

    def wait_for_servers(self, count: int) -> None:
        wait_for(lambda: self._servers_up() == count, f"HAProxy to see {count} up", PATIENCE_S)

    def _release(self) -> None:
        if self.process:
            self.process.close()
        super()._release()


class Poolers:
    name: str
    version: str
    balancer: HAProxy
    listener_database = DATABASE

    def upgrade(self, number: int) -> None:
        raise NotImplementedError

    def restart(self, number: int) -> None:
        raise NotImplementedError


class Drovers(Poolers):
    """They find the leader by themselves."""

    name = "droverd"

    def __init__(self, patroni: Patroni, extra: Settings, cleanup: ExitStack) -> None:
        settings: dict[str, object] = {
            "pool_mode": "transaction",
            "pool_size": _POOL_SIZE,
            "pool_wait_timeout": _WAIT_TIMEOUT_S,
            "proxy_protocol_networks": "127.0.0.1",
            "enable_pool_hba": True,
            "http_listen_address": "127.0.0.1",
            "sr_check_user": USER,
            "sr_check_period": 1,
            "connect_timeout": "5s",
            "health_check_max_retries": 1,
        }
        for number, member in enumerate(patroni.members):
            settings[f"backend_hostname{number}"] = "127.0.0.1"
            settings[f"backend_port{number}"] = member.port
        files = {
            "pool_hba.conf": "host all all 127.0.0.1/32 scram-sha-256\n",
            "pool_passwd": f"{USER}:TEXT{PASSWORD}\n",
        }
        ports = {peer_id: free_port() for peer_id in (1, 2)}
        files["peers.conf"] = "[peers]\n" + "".join(
            f"{peer_id} = host=127.0.0.1 port={port}\n" for peer_id, port in ports.items()
        )
        self.daemons = []
        for peer_id, port in ports.items():
            own = {"peer_id": peer_id, "port": port, "http_port": free_port()}
            daemon = Droverd(
                None, {**settings, **own, **extra, "include": "peers.conf"}, files=files
            )
            self.daemons.append(cleanup.enter_context(daemon))
        self.version = run([self.daemons[0].binary, "--version"]).strip()
        servers = [
            f"{daemon.port} send-proxy-v2 check port {daemon.settings['http_port']}"
            for daemon in self.daemons
        ]
        self.balancer = cleanup.enter_context(HAProxy(["option httpchk GET /live"], servers))

    def upgrade(self, number: int) -> None:
        daemon = self.daemons[number]
        old = set(daemon.pids())
        run([daemon.binary, "-f", daemon.config_file, "upgrade"])
        wait_for(lambda: not old & set(daemon.pids()), "the old processes to end", PATIENCE_S)

    def restart(self, number: int) -> None:
        self.daemons[number].stop(signal.SIGTERM, PATIENCE_S)
        self.daemons[number].start()


class PgBouncers(Poolers):
    """They reach the leader through a second HAProxy, as Patroni's manual has it."""

    name = "pgbouncer"
    # LISTEN needs session mode.
    listener_database = "listeners"

    def __init__(self, patroni: Patroni, program: str, cleanup: ExitStack) -> None:
        self._cleanup, self._program = cleanup, find_program(program)
        self.version = run([self._program, "--version"]).splitlines()[0]
        servers = [
            f"{member.port} check port {member.api_port} on-marked-down shutdown-sessions"
            for member in patroni.members
        ]
        # It gives up on a leader as soon as droverd does: after two silences of 5 s.
        check = ["option httpchk GET /primary", "timeout check 5s"]
        leader = cleanup.enter_context(HAProxy(check, servers))
        leader.wait_for_servers(1)
        self._ports = free_port(), free_port()
        self._homes = [cleanup.enter_context(TempDir("peer")).path for _ in self._ports]
        for number, home in enumerate(self._homes):
            (home / "pgbouncer.ini").write_text(self._ini(number, leader.port))
            (home / "users.txt").write_text(f'"{USER}" "{PASSWORD}"\n')
            hand_over(home)
        self._processes = [self._start(number) for number in range(len(self._ports))]
        self.balancer = cleanup.enter_context(HAProxy([], [f"{p} check" for p in self._ports]))

    def _ini(self, number: int, leader_port: int) -> str:
        place = f"host=127.0.0.1 port={leader_port} dbname={DATABASE}"
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self._ports[number],
            "unix_socket_dir": self._homes[number],
            "pidfile": "pgbouncer.pid",
            "pool_mode": "transaction",
            "default_pool_size": _POOL_SIZE,
            "query_wait_timeout": _WAIT_TIMEOUT_S,
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            "server_connect_timeout": 5,
            # By default it would wait 15 s after each failure.
            "server_login_retry": 0.1,
            "log_connections": 0,
            "log_disconnections": 0,
        }
        lines = ["[databases]", f"{DATABASE} = {place}"]
        lines += [f"{self.listener_database} = {place} pool_mode=session", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        if tuple(map(int, re.findall(r"\d+", self.version)[:2])) >= (1, 19):
            lines += [f"peer_id = {number + 1}", "[peers]"]
            lines += [f"{n + 1} = host=127.0.0.1 port={port}" for n, port in enumerate(self._ports)]
        return "\n".join([*lines, ""])

    def _start(self, number: int, *options: str) -> Process:
        process = Process(
            [self._program, *options, "pgbouncer.ini"],
            self._homes[number] / f"pgbouncer{number}.log",
            unprivileged=True,
            stop_signal=signal.SIGQUIT,
        )
        self._cleanup.enter_context(process)
        process.wait_until(lambda: is_listening(self._ports[number]), "to listen")
        return process

    def upgrade(self, number: int) -> None:
        old, self._processes[number] = self._processes[number], self._start(number, "--reboot")
        old.wait_until_gone(PATIENCE_S)

    def restart(self, number: int) -> None:
        """Its safe shutdown would wait for ever for the listener, so that gets a second."""
        old = self._processes[number]
        old.popen.send_signal(signal.SIGINT)
        try:
            old.wait_until_gone(1)
        except HarnessError:
            old.close()
        self._processes[number] = self._start(number)
