"""The clients of one pair of poolers during one event, and what they notice of it."""

import itertools
import select
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from harness import wait_for

from ..client import Client, ServerError, simple_query
from .patroni import DATABASE, PASSWORD, PATIENCE_S, USER, Member
from .poolers import Poolers

LONG_LIVED, CONNECTING, IDLE, LISTENING = 4, 4, 4, 2
_PAUSE_S = 0.05
_CANCEL_WAIT_S = 0.2
_FAILURES = (ServerError, OSError)
_ids = itertools.count()


@dataclass
class Outcome:
    commits: int = 0
    failed_logins: int = 0
    lost_transactions: int = 0  # It had been sent, and got an error or no answer.
    idle_clients_cut: int = 0
    listeners_cut: int = 0
    missed_notifications: int = 0
    longest_stall_s: float = 0  # Between two commits of one client.
    reasons: Counter[str] = field(default_factory=Counter)


@dataclass
class _Subscription:
    since: float
    until: float  # When it last had an answer.
    heard: list[str]


def connect(poolers: Poolers, database: str = DATABASE) -> Client:
    return Client(poolers.balancer.port, USER, database, timeout=PATIENCE_S, password=PASSWORD)


class Clients:
    """They run from start() to finish(), and each connects again after an error."""

    def __init__(self, poolers: Poolers) -> None:
        self.poolers = poolers
        self.outcome = Outcome()
        self.acknowledged: dict[str, tuple[float, float]] = {}  # When it began and ended.
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._succeeded_at: dict[int, float] = {}
        self._subscriptions: list[_Subscription] = []
        self._idle: list[Client] = []
        self._threads: list[threading.Thread] = []

    def _count(self, what: str, reason: object) -> None:
        with self._lock:
            setattr(self.outcome, what, getattr(self.outcome, what) + 1)
            self.outcome.reasons[f"{what}: {reason}"] += 1

    def _connect(self, database: str = DATABASE) -> Client | None:
        try:
            return connect(self.poolers, database)
        except _FAILURES as error:
            self._count("failed_logins", error)
            return None

    def _commit(self, client: Client, number: int) -> bool:
        key, began = f"{self.poolers.name}_{next(_ids)}", time.monotonic()
        try:
            client.query("BEGIN")
            client.query(
                f"INSERT INTO commits VALUES ('{key}'); NOTIFY {self.poolers.name}, '{key}'"
            )
            client.query("COMMIT")
        except _FAILURES as error:
            self._count("lost_transactions", error)
            return False
        now = time.monotonic()
        with self._lock:
            self.acknowledged[key] = began, now
            stall = now - self._succeeded_at.get(number, now)
            self.outcome.longest_stall_s = max(self.outcome.longest_stall_s, stall)
            self._succeeded_at[number] = now
        return True

    def _stay(self, number: int) -> None:
        """Like a driver's pool, it drops a connection that has been closed while it was idle."""
        if client := self._connect():
            with client:
                while self._commit(client, number) and not self._stop.wait(_PAUSE_S):
                    if select.select([client.socket], [], [], 0)[0]:
                        self._count("idle_clients_cut", "closed between two transactions")
                        break

    def _visit(self, number: int) -> None:
        if client := self._connect():
            with client:
                self._commit(client, number)

    def _listen(self, number: int) -> None:
        if client := self._connect(self.poolers.listener_database):
            with client:
                try:
                    client.query(f"LISTEN {self.poolers.name}")
                    subscription = _Subscription(time.monotonic(), 0, client.notifications)
                    self._subscriptions.append(subscription)
                    while not self._stop.wait(_PAUSE_S):
                        asked_at = time.monotonic()
                        # The first may have begun before the backend had seen its signal.
                        client.query("SELECT")
                        client.query("SELECT")
                        subscription.until = self._succeeded_at[number] = asked_at
                except _FAILURES as error:
                    self._count("listeners_cut", error)

    def _repeat(self, session: Callable[[int], None], number: int) -> None:
        while not self._stop.wait(_PAUSE_S):
            session(number)

    def start(self) -> None:
        self._idle = [connect(self.poolers) for _ in range(IDLE)]
        sessions = [self._stay] * LONG_LIVED + [self._visit] * CONNECTING
        for number, session in enumerate(sessions + [self._listen] * LISTENING):
            thread = threading.Thread(target=self._repeat, args=(session, number), daemon=True)
            self._threads.append(thread)
            thread.start()

    def wait_until_served(self) -> None:
        """Until each has had a success since this call."""
        since, numbers = time.monotonic(), range(len(self._threads))
        wait_for(
            lambda: all(self._succeeded_at.get(number, 0) > since for number in numbers),
            f"every client of {self.poolers.name} to be served",
            PATIENCE_S,
        )

    def stop(self) -> None:
        self._stop.set()

    def finish(self) -> Outcome:
        self.stop()
        for thread in self._threads:
            thread.join()
        for client in self._idle:
            with client:
                try:
                    client.query("SELECT")
                except _FAILURES as error:
                    self._count("idle_clients_cut", error)
        for each in self._subscriptions:
            times = self.acknowledged.items()
            due = {key for key, (began, ended) in times if each.since < began < ended < each.until}
            self.outcome.missed_notifications += len(due - set(each.heard))
        self.outcome.commits = len(self.acknowledged)
        return self.outcome


def count_cancels(poolers: Poolers, leader: Member, attempts: int) -> int:
    """How many of them work. The balancer sends each to the next pooler, which is the wrong one."""
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    worked = 0
    with Client(leader.port, "postgres", DATABASE, timeout=PATIENCE_S) as holder:
        for _ in range(attempts):
            with connect(poolers) as client:
                holder.query("BEGIN; SELECT pg_advisory_xact_lock(1)")
                client.socket.sendall(simple_query("SELECT pg_advisory_xact_lock(1)"))
                wait_for(lambda: holder.query(waiting) == [["1"]], "the statement", PATIENCE_S)
                client.cancel()
                # PgBouncer may close the request's connection before the server has acted.
                select.select([client.socket], [], [], _CANCEL_WAIT_S)
                holder.query("COMMIT")
                try:
                    client.reply()
                except ServerError as error:
                    worked += error.sqlstate == "57014"
    return worked
