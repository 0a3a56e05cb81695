"""Watches that droverd never holds more backends than its settings allow."""

import contextlib
import threading
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..client import Client, ServerError
from .faults import BACKENDS
from .report import HANG_SECONDS, Report

_ESTABLISHED = "01"
# droverd checks logins over short connections, which its limits do not count. The server cannot
# tell them from a pool's new backends: both have run nothing, or only droverd's own first queries.
_MOST_LOGIN_CHECKS = 8
_IS_UNUSED = (
    "query = '' OR query LIKE '%pg_db_role_setting%'"
    " OR query LIKE '%evtevent = ''login''%' OR query LIKE '%FROM pg_control_system()'"
)


class _Backend(NamedTuple):
    port: int
    user: str
    is_unused: bool


class LimitWatch:
    def __init__(self, port: int, per_user: int, in_all: int, report: Report) -> None:
        self.port = port
        self.per_user = per_user
        self.in_all = in_all
        self.report = report

    def _surplus(self, backends: Collection[_Backend]) -> int:
        counts = Counter(backend.user for backend in backends)
        over_per_user = sum(max(0, count - self.per_user) for count in counts.values())
        return max(over_per_user, len(backends) - self.in_all)

    def _exceeded(self, backends: Collection[_Backend]) -> bool:
        used = [backend for backend in backends if not backend.is_unused]
        return self._surplus(used) > 0 or self._surplus(backends) > _MOST_LOGIN_CHECKS

    def _open_ports(self) -> set[int]:
        sockets = (line.split()[1:4] for line in Path("/proc/net/tcp").read_text().splitlines())
        return {
            int(local.partition(":")[2], 16)
            for local, remote, state in sockets
            if state == _ESTABLISHED and remote.endswith(f":{self.port:04X}")
        }

    def look(self, observer: Client) -> None:
        rows = observer.query(f"SELECT client_port, usename, {_IS_UNUSED} {BACKENDS}")
        backends = [_Backend(int(port or 0), user or "", new != "f") for port, user, new in rows]
        self.report.count("looks at the backend limits")
        if not self._exceeded(backends):
            return
        # A backend lingers for a moment after droverd has closed it. Those that are still open
        # now were all open at once, when PostgreSQL listed them.
        still_open = self._open_ports()
        backends = [backend for backend in backends if backend.port in still_open]
        if self._exceeded(backends):
            self.report.violation(
                f"droverd held the backends {dict(Counter(each.user for each in backends))},"
                f" {sum(each.is_unused for each in backends)} of them unused, past its limits of"
                f" {self.per_user} for a user and {self.in_all} in all"
            )

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(0.05):
            with (
                contextlib.suppress(OSError, ServerError),  # PostgreSQL is being restarted.
                Client(self.port, "postgres", "postgres", timeout=HANG_SECONDS) as observer,
            ):
                while not stop.wait(0.02):
                    self.look(observer)
