"""What must hold once droverd has moved to a new primary. A stall of the machine fails no check."""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from harness import Postgres

from ..client import Client, ServerError
from .report import HANG_SECONDS
from .users import DATABASE, PASSWORDS

_INSERT = "INSERT INTO writes (n) VALUES ({})"
_NODE_AND_TIME = "inet_server_port(), extract(epoch FROM clock_timestamp())"
_STEPS_IN_A_SECOND = 20


def connect(port: int, user: str, tls: bool) -> Client:
    password = PASSWORDS.get(user, "")
    return Client(port, user, DATABASE, timeout=HANG_SECONDS, password=password, tls=tls)


def time_of_move(log: str, node: int) -> float | None:
    """When droverd first logged that it moved to that node, in seconds since 1970."""
    line = re.search(rf"^([-\d]+ [:.\d]+): .*clients now go to node {node} ", log, re.MULTILINE)
    return datetime.fromisoformat(line[1]).timestamp() if line else None


@dataclass(frozen=True)
class Commit:
    """An acknowledged row, with the node that took it.

    The time is the node's own, from just before its reply, so droverd's acknowledgement came later
    still. The client's time would not do: a slow client reads an early acknowledgement late.
    """

    row: int
    port: int
    time: float


class Commits:
    """Writes numbered rows, from any thread, and keeps those that were acknowledged."""

    def __init__(self) -> None:
        self.acknowledged: list[Commit] = []
        self._numbers = itertools.count(1)

    def _commit(self, client: Client, row: int, sql: str) -> Commit:
        ((port, seconds),) = client.query(sql)
        commit = Commit(row, int(port or 0), float(seconds or 0))
        self.acknowledged.append(commit)
        return commit

    def insert(self, client: Client) -> Commit:
        row = next(self._numbers)
        return self._commit(client, row, f"{_INSERT.format(row)} RETURNING {_NODE_AND_TIME}")

    def begin(self, client: Client) -> Callable[[], Commit]:
        """Insert a row in a transaction. Returns the function that commits it."""
        row = next(self._numbers)
        client.query(f"BEGIN; {_INSERT.format(row)}")
        return lambda: self._commit(client, row, f"COMMIT; SELECT {_NODE_AND_TIME}")

    def since(self, moment: float) -> list[Commit]:
        return [commit for commit in self.acknowledged if commit.time > moment]

    def audit(self, primary: Postgres, moved_at: float) -> Iterator[str]:
        """Replication is asynchronous, so commits from before the move may rightly be lost."""
        stored = set(map(int, primary.sql("SELECT n FROM writes", database=DATABASE).split()))
        if lost := [commit for commit in self.since(moved_at) if commit.row not in stored]:
            first = lost[0]
            yield (
                f"the new primary (port {primary.port}) lacks {len(lost)} commits that were"
                f" acknowledged after the move; the node on port {first.port} took the first,"
                f" {first.time - moved_at:.3f} s after it"
            )


def is_acknowledged(commit: Callable[[], Commit]) -> bool:
    """False after an error or a closed connection. Silence raises TimeoutError."""
    try:
        commit()
    except TimeoutError:
        raise
    except (ServerError, OSError):
        return False
    return True


def within_a_second(done: Callable[[], bool], work_directly: Callable[[], object]) -> bool:
    """Whether `done` becomes true in a second, as a client without droverd experiences one.

    The second passes in 20 steps, and each lasts until `work_directly` has been done once. So a
    slow primary lengthens every step, and a stall of the machine uses up only one.
    """
    for _ in range(_STEPS_IN_A_SECOND):
        if done():
            return True
        step_ends = time.monotonic() + 1 / _STEPS_IN_A_SECOND
        work_directly()
        time.sleep(max(0, step_ends - time.monotonic()))
    return done()
