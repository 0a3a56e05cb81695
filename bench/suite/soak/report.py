"""What the threads of a soak share: the faults so far, the counts, and the violations."""

import contextlib
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

HANG_SECONDS = 30
# For this long after a rough fault, back-off and dead cached backends may still fail a client.
_RECOVERY_SECONDS = 3
_MOST_VIOLATIONS = 40
_CRASH = re.compile(r".*(Sanitizer|runtime error:|Assertion|by signal (?!9\b)).*")


class Violation(Exception):
    """Something that must always hold did not."""


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise Violation(f"{what}: expected {wanted!r:.300}, got {got!r:.300}")


class Report:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.faults: list[tuple[str, str]] = []  # The time, as the logs write it, and the name.
        self.violations: list[str] = []
        self._rough_until = -math.inf
        self._lock = threading.Lock()

    @staticmethod
    def _now() -> str:
        now = time.time()
        return time.strftime("%H:%M:%S", time.localtime(now)) + f".{int(now % 1 * 1000):03}"

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def violation(self, text: str) -> None:
        recent = ", ".join(f"{name} at {when}" for when, name in self.faults[-3:])
        with self._lock:
            if len(self.violations) < _MOST_VIOLATIONS:
                self.violations.append(f"{self._now()} {text} (last faults: {recent or 'none'})")

    def find_crashes(self, droverd_log: Path) -> None:
        with droverd_log.open(errors="replace") as log:
            for crash in filter(_CRASH.match, log):
                self.violation(f"droverd logged: {crash.strip()}")

    def save_faults(self, directory: Path) -> None:
        lines = (f"{when} {name}\n" for when, name in self.faults)
        (directory / "faults.log").write_text("".join(lines))

    @contextlib.contextmanager
    def fault(self, name: str, rough: bool) -> Iterator[None]:
        """A rough fault may cost clients their connections. Any other must go unnoticed."""
        self.faults.append((self._now(), name))
        if rough:
            self._rough_until = math.inf
        try:
            yield
        finally:
            if rough:
                self._rough_until = time.monotonic() + _RECOVERY_SECONDS

    def rough_since(self, moment: float) -> bool:
        return self._rough_until > moment

    def wait_for_recovery(self) -> None:
        time.sleep(max(0, self._rough_until - time.monotonic()))
