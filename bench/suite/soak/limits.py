"""Watches that droverd never holds more backends than its settings allow."""

import contextlib
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ..client import Client, ServerError
from .faults import BACKENDS
from .report import HANG_SECONDS, Report

_ESTABLISHED = "01"


class LimitWatch:
    def __init__(self, port: int, per_user: int, in_all: int, report: Report) -> None:
        self.port = port
        self.per_user = per_user
        self.in_all = in_all
        self.report = report

    def _exceeded(self, users: Mapping[int, str]) -> bool:
        counts = Counter(users.values())
        return len(users) > self.in_all or any(n > self.per_user for n in counts.values())

    def _open_ports(self) -> set[int]:
        sockets = (line.split()[1:4] for line in Path("/proc/net/tcp").read_text().splitlines())
        return {
            int(local.partition(":")[2], 16)
            for local, remote, state in sockets
            if state == _ESTABLISHED and remote.endswith(f":{self.port:04X}")
        }

    def look(self, observer: Client) -> None:
        rows = observer.query(f"SELECT client_port, usename {BACKENDS}")
        users = {int(port or 0): user or "" for port, user in rows}
        self.report.count("looks at the backend limits")
        if not self._exceeded(users):
            return
        # A backend lingers for a moment after droverd has closed it. Those that are still open
        # now were all open at once, when PostgreSQL listed them.
        still_open = self._open_ports()
        users = {port: user for port, user in users.items() if port in still_open}
        if self._exceeded(users):
            self.report.violation(
                f"droverd held the backends {dict(Counter(users.values()))}, past its limits of"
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
