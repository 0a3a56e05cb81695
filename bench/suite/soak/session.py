"""One connection of a soak client: what it does, and what it must then be told.

Every request carries a token that no other has, so that a stray reply or a stray piece of state
cannot pass for the right one.
"""

import contextlib
import random
import threading
import time
from collections.abc import Callable

from ..client import SYNC, Client, Rows, ServerError, bind_and_execute, message, parse, simple_query
from .report import HANG_SECONDS, Violation, expect
from .rows import WrittenRows

_INSERT = "INSERT INTO writes (writer, n) VALUES ({}, {}) RETURNING writer, n, username"
_STATE = """SELECT current_user, current_setting('application_name'),
    coalesce(current_setting('soak.owner', true), ''), current_setting('work_mem'),
    (SELECT string_agg(relname, ',') FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
    (SELECT string_agg(objid::text, ',') FROM pg_locks
        WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
    (SELECT string_agg(channel, ',') FROM pg_listening_channels() channel),
    (SELECT string_agg(name, ',') FROM pg_prepared_statements WHERE from_sql)"""


class Session:
    def __init__(self, client: Client, rows: WrittenRows, key: int, rng: random.Random) -> None:
        """`key` is unique to the session, whose application_name is `session_name(key)`."""
        self.client = client
        self.rows = rows
        self.key = key
        self.rng = rng
        self.name = session_name(key)
        self.requests = 0
        self.prepared: set[str] = set()
        self.owner, self.work_mem = "", "4MB"
        # What pins a client, in the order of _STATE: its name, how to take it and how to drop it.
        name = self.name
        self.pins = [
            (name, f"CREATE TEMP TABLE {name} ()", f"DROP TABLE {name}"),
            (str(key), f"SELECT pg_advisory_lock({key})", f"SELECT pg_advisory_unlock({key})"),
            (name, f"LISTEN {name}", f"UNLISTEN {name}"),
            (name, f"PREPARE {name} AS SELECT 1", f"DEALLOCATE {name}"),
        ]
        self.held = [False] * len(self.pins)

    def _token(self) -> str:
        self.requests += 1
        return f"{self.name}_{self.requests}"

    def _execute(self, statement: str, sql: str, *values: object) -> Rows:
        """Through a named statement. Every client uses the same names."""
        request = b"" if statement in self.prepared else parse(statement, sql)
        rows = self.client.exchange(request + bind_and_execute(statement, values) + SYNC)
        self.prepared.add(statement)
        return rows

    def _insert(self, number: int) -> None:
        writer = self.rows.writer
        if self.rng.random() < 0.5:
            rows = self.client.query(_INSERT.format(writer, number))
        else:
            rows = self._execute("insert", _INSERT.format("$1", "$2"), writer, number)
        expect("an insert's reply", rows, [[str(writer), str(number), self.rows.user]])

    def _begin_and_insert(self) -> list[int]:
        self.client.query("BEGIN")
        numbers = [self.rows.next_number() for _ in range(self.rng.randint(1, 3))]
        for number in numbers:
            self._insert(number)
        expect("the status in a transaction", self.client.status, "T")
        return numbers

    def write(self) -> None:
        number = self.rows.next_number()
        self.rows.in_doubt.add(number)
        self._insert(number)
        self.rows.acknowledge([number])

    def commit(self) -> None:
        numbers = self._begin_and_insert()
        self.rows.in_doubt.update(numbers)
        self.client.query("COMMIT")
        self.rows.acknowledge(numbers)

    def copy(self) -> None:
        numbers = [self.rows.next_number() for _ in range(self.rng.randint(1, 5))]
        rows = (message(b"d", b"%d\t%d\n" % (self.rows.writer, n)) for n in numbers)
        start = simple_query("COPY writes (writer, n) FROM STDIN")
        self.rows.in_doubt.update(numbers)
        self.client.exchange(start + b"".join(rows) + message(b"c", b""))
        self.rows.acknowledge(numbers)

    def roll_back(self) -> None:
        self._begin_and_insert()
        self.client.query("ROLLBACK")

    def read(self) -> None:
        token = self._token()
        rows = self._execute("read", f"SELECT '{self.name}', $1::text", token)
        expect("a prepared statement's reply", rows, [[self.name, token]])

    def read_much(self) -> None:
        token = self._token()
        rows = self.client.query(f"SELECT repeat('{token}', 1000) FROM generate_series(1, 20)")
        expect("a large reply", rows, [[token * 1000]] * 20)

    def send_much(self) -> None:
        """More than droverd handles whole."""
        token = self._token()
        rows = self._execute("tail", "SELECT right($1, $2)", " " * 200_000 + token, len(token))
        expect("the reply to a large request", rows, [[token]])

    def pipeline(self) -> None:
        tokens = [self._token() for _ in range(self.rng.randint(2, 6))]
        step = parse("", "SELECT $1::text")
        requests = (step + bind_and_execute("", [token]) + SYNC for token in tokens)
        self.client.socket.sendall(b"".join(requests))
        for token in tokens:
            expect("a pipelined reply", self.client.reply(), [[token]])

    def fail(self) -> None:
        token = self._token()
        try:
            outcome: object = self.client.query(f"SELECT '{token}'::int")
        except ServerError as error:
            if error.sqlstate != "22P02":
                raise
            outcome = str(error).split('"')[-2]
        expect("the value that an error names", outcome, token)

    def _cancel_until(self, answered: threading.Event) -> None:
        # A request that comes ahead of the statement is rightly lost.
        pause = 0.005
        while not answered.wait(pause):
            pause = min(2 * pause, 0.5)
            with contextlib.suppress(OSError):
                self.client.cancel()

    def cancel(self) -> None:
        """Were the cancel lost, the statement would outlast the client's timeout."""
        answered = threading.Event()
        canceller = threading.Thread(target=self._cancel_until, args=[answered])
        canceller.start()
        try:
            self.client.query(f"SELECT pg_sleep({2 * HANG_SECONDS})")
        except ServerError as error:
            if error.sqlstate != "57014" or error.fatal:
                raise
        finally:
            answered.set()
            canceller.join()

    def change_settings(self) -> None:
        self.owner, self.work_mem = self._token(), f"{self.rng.randint(5, 60)}MB"
        self.client.query(f"SET soak.owner = '{self.owner}'; SET work_mem = '{self.work_mem}'")

    def pin_or_unpin(self) -> None:
        held = [index for index, is_held in enumerate(self.held) if is_held]
        index = self.rng.choice([*held, *held, self.rng.randrange(len(self.pins))])
        _, take, drop = self.pins[index]
        self.client.query(drop if self.held[index] else take)
        self.held[index] = not self.held[index]

    def check_state(self) -> None:
        pins = [pin[0] if held else None for pin, held in zip(self.pins, self.held, strict=True)]
        wanted = [self.rows.user, self.name, self.owner, self.work_mem, *pins]
        expect("the session's state", self.client.query(_STATE), [wanted])

    def check_no_unnamed_statement(self) -> None:
        """Only as a session's first request, since a Query would destroy what this looks for."""
        try:
            outcome = self.client.exchange(bind_and_execute("", ["stray"]) + SYNC)
        except ServerError as error:
            if error.sqlstate != "26000":
                raise
        else:
            raise Violation(f"the unnamed statement of an earlier client gave {outcome}")

    def leave(self) -> None:
        if self.rng.random() < 0.5:
            self.pipeline()  # Leaves an unnamed statement behind.
        self.client.close()

    def vanish(self) -> None:
        self.client.vanish()

    def vanish_in_transaction(self) -> None:
        self._begin_and_insert()
        self.client.vanish()

    def vanish_mid_message(self) -> None:
        request = simple_query(_INSERT.format(self.rows.writer, self.rows.next_number()))
        self.client.socket.sendall(request[: self.rng.randrange(1, len(request))])
        self.client.vanish()

    def vanish_before_reply(self) -> None:
        number = self.rows.next_number()
        self.rows.in_doubt.add(number)
        self.client.socket.sendall(simple_query(_INSERT.format(self.rows.writer, number)))
        self.client.vanish()

    def stop_reading(self) -> None:
        """Ask for more than the kernel's buffers hold, wait, and then read it or not."""
        token = self._token()
        flood = f"SELECT repeat('{token}', 1000) FROM generate_series(1, 1000)"
        self.client.socket.sendall(simple_query(flood))
        time.sleep(self.rng.uniform(0.1, 0.7))
        if self.rng.random() < 0.5:
            expect("a reply that was read late", self.client.reply(), [[token * 1000]] * 1000)
        self.client.vanish()

    def _choose(self, weights: dict[Callable[[], None], float]) -> Callable[[], None]:
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def run(self) -> str:
        """Do some things at random, and end somehow. Returns the name of the ending."""
        steps: dict[Callable[[], None], float] = {
            self.write: 10,
            self.commit: 4,
            self.copy: 1,
            self.roll_back: 1,
            self.read: 6,
            self.read_much: 1,
            self.send_much: 1,
            self.cancel: 0.5,
            self.pipeline: 2,
            self.fail: 1,
            self.change_settings: 2,
            self.pin_or_unpin: 1,
            self.check_state: 3,
        }
        endings: dict[Callable[[], None], float] = {
            self.leave: 20,
            self.vanish: 4,
            self.vanish_in_transaction: 4,
            self.vanish_mid_message: 4,
            self.vanish_before_reply: 4,
            self.stop_reading: 1,
        }
        self.check_no_unnamed_statement()
        self.check_state()
        for _ in range(self.rng.choice((1, 5, 20, 60))):
            self._choose(steps)()
            expect("the status between transactions", self.client.status, "I")
        self.check_state()
        ending = self._choose(endings)
        ending()
        return ending.__name__


def session_name(key: int) -> str:
    return f"session{key}"
