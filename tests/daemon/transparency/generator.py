"""Random scripts: several clients' statements, stored code, DDL, messages, errors and disconnects.

A script is made while it is run against PostgreSQL, whose answers say who is in a transaction.
Steps run one after another and never wait for a lock or a backend, so a seed fixes the outcome.
Nothing here touches the limits that docs/transaction-mode.md states, or ends a session by breaking
the protocol.
"""

import random

import wire
from wire import SYNC

from . import stored_code
from .script import COLLECT, PINNED, UNPINNED, admin, by, leave, login, unread, until

CLIENTS = "ABCDE"
NAMES = ("", "", "s1", "s2", "s3")
STARTUPS = (
    {},
    {},
    {},
    {"application_name": "one"},
    {"application_name": "two", "options": "-c lock_timeout=1s"},
    {"TimeZone": "Asia/Tokyo", "search_path": "elsewhere, public"},
)
SETTINGS = {
    "lock_timeout": ("2s", "3s", "bad"),
    "application_name": ("x", "it is"),
    "timezone": ("Europe/Oslo", "UTC"),
    "search_path": ("public", "elsewhere"),
    "app.tenant": ("a", "é"),
    "role": ("reader", "none"),
}
LOOK = "select " + ", ".join(f"coalesce(current_setting('{name}', true), '')" for name in SETTINGS)
READS = (LOOK, LOOK, "select * from t order by id", "select count(*) from public.log", "select 1")
ERRORS = ("selec", "select 1 / (id - id) from t", "table nope")
CONTROL = (
    *("begin", "commit", "rollback", "savepoint p", "rollback to p") * 2,
    *("begin", "begin isolation level repeatable read", "commit and chain", "release p"),
)
INT4DIV = 154
RELEASE_ALL = "close all; unlisten *; deallocate all; discard temp; select pg_advisory_unlock_all()"


class ScriptGenerator:
    def __init__(self, seed, run):
        self.random = random.Random(seed)
        self.run = run
        self.steps, self.outcomes = [], []
        self.logins = 0
        self.lock_keys = {}
        self.who = "A"
        self.is_wide = False
        self.query_may_have_failed = False

    def generate(self, length):
        self._add(
            admin("create table public.shifting as select 1; grant all on shifting to public")
        )
        # A client makes it, since droverd needs a moment to notice DDL from elsewhere.
        self._add(stored_code.SCHEMA)
        self._leave()
        while len(self.steps) < length:
            self._take_turn()
        while holders := self._holders():
            self.who = holders[0]
            self._unpin()
        self.outcomes.append(self.run.finish())

    def _add(self, step):
        self.steps.append(by(self.who, step))
        self.outcomes.append(self.run.execute(self.steps[-1]))
        assert ("closed",) not in self.outcomes[-1], f"PostgreSQL hung up at {self.steps[-1]}"
        return self.outcomes[-1]

    def _pick(self, *choices):
        return self.random.choice(choices)

    def _holders(self):
        return sorted(who for who, session in self.run.sessions.items() if session.holds_backend)

    def _take_turn(self):
        self.who = self.random.choice(CLIENTS if self.run.free_backends() else self._holders())
        if self.who not in self.run.sessions:
            self.logins += 1
            self.lock_keys[self.who] = self.logins
            self._add(login(**self.random.choice(STARTUPS)))
            return
        self.query_may_have_failed = self.run.sessions[self.who].client.status == "E"
        turns = {
            self._query: 30,
            self._pipeline: 35,
            self._flush: 5,
            self._copy: 3,
            self._burst: 6,
            self._pin: 4,
            self._unpin: 5,
            self._reset: 5,
            self._alter: 5,
            self._change_stored_code: 8,
            self._leave: 4,
        }
        self.random.choices(list(turns), list(turns.values()))[0]()

    # SQL

    def _setting(self):
        name = self.random.choice(list(SETTINGS))
        value = self.random.choice(SETTINGS[name])
        return self._pick(
            f"set {name} = '{value}'",
            f"set local {name} = '{value}'",
            f"do $$ begin set {name} = '{value}'; end $$",
            f"select set_config('{name}', '{value}', {self._pick('true', 'false')})",
        )

    def _resetting(self):
        name = self.random.choice(list(SETTINGS))
        return self._pick("reset all", f"reset {name}", f"set {name} to default")

    def _stored(self, choices=stored_code.USES):
        return self._pick(*choices).format(self._pick("b", "c", "ü"))

    def _on_a_name(self):
        name = self._pick(*filter(None, NAMES))
        return self._pick(f"execute {name}", f"deallocate {name}", "deallocate all")

    def _pinning(self):
        key = self.lock_keys[self.who]
        return self._pick(
            f"select pg_try_advisory_lock({key})",
            f"select pg_advisory_unlock({key})",
            "create temp table mine as select 1",
            "table mine",
            "drop table mine",
            f"prepare {self._pick('s1', 'q')} as select {key}",
            "execute q",
            "deallocate q",
            "declare c cursor with hold for select generate_series(1, 9)",
            "fetch c",
            "close c",
            f"listen c{key}",
            f"notify c{key}",
            "unlisten *",
            *(sql.format(key) for sql in stored_code.PINNING),
        )

    def _sql(self, simple=False):
        kinds = {
            lambda: self._pick(*READS): 35,
            lambda: f"select {self.random.randrange(9)}": 10,
            lambda: f"insert into public.log values ({len(self.steps)})": 8,
            lambda: self._pick(*CONTROL): 18,
            lambda: self._pick(*ERRORS): 5,
            self._setting: 16,
            self._stored: 20,
            # What a prepared RESET does under SQL's EXECUTE is a limit.
            self._resetting: 5 if simple else 0,
            # Prepared, an EXECUTE could run itself.
            self._on_a_name: 8 if simple else 0,
            self._pinning: 20 if simple and self.run.sessions[self.who].pinned else 0,
        }
        return self.random.choices(list(kinds), list(kinds.values()))[0]()

    # Protocol messages

    def _messages(self):
        name, portal, sql = self._pick(*NAMES), self._pick("", "p"), self._sql()
        if name and sql in CONTROL:
            name = "control"  # out of EXECUTE's reach, where it could end the session
        # A failed Query leaves its unnamed portal pointing at freed memory: PostgreSQL may crash.
        old_portal = "p" if self.query_may_have_failed else portal
        kinds = {
            lambda: wire.extended(sql): 20,
            lambda: wire.extended("select $1::int", self._pick(1, 2, 3, "x")): 5,
            lambda: wire.parse(sql, name): 8,
            lambda: wire.close_statement(name) + wire.parse(sql, name) + wire.run(name): 20,
            lambda: wire.run(name): 20,
            self._on_a_shifting_table: 8,
            lambda: wire.describe_statement(name): 4,
            lambda: wire.close_statement(name): 4,
            lambda: wire.bind(name, portal=portal) + wire.execute(portal, 1): 4,
            lambda: wire.execute(old_portal, 1): 2,
            lambda: wire.close_portal(portal): 2,
        }
        return self.random.choices(list(kinds), list(kinds.values()))[0]()

    def _on_a_shifting_table(self):
        name = self._pick("", "shifting")
        describe = wire.describe_statement(name)
        prepare = wire.close_statement(name) + wire.parse("table public.shifting", name) + describe
        return self._pick(prepare, wire.run(name), wire.run(name), describe)

    def _segment(self):
        return b"".join(self._messages() for _ in range(self._pick(1, 1, 2, 3)))

    # Turns

    def _query(self):
        self._add("; ".join(self._sql(simple=True) for _ in range(self._pick(1, 1, 1, 2, 3))))

    def _request(self):
        if self.random.random() < 0.8:
            return self._segment() + SYNC
        if self.random.random() < 0.1:
            return wire.function_call(INT4DIV, [1, self._pick(0, 1)])
        self.query_may_have_failed = True
        return wire.query(self._sql(simple=True))

    def _pipeline(self):
        self._add(b"".join(self._request() for _ in range(self._pick(1, 1, 2, 4))))

    def _flush(self):
        self._add(until("CE", wire.extended(self._sql()) + wire.FLUSH))
        if self.random.random() < 0.2:
            self._leave()
        else:
            self._add(self._segment() + SYNC)

    def _copy(self):
        extended = self._pick(True, False)
        sql = "copy public.log from stdin"
        started = self._add(until("GZ", wire.extended(sql) + SYNC if extended else sql))
        if started[-1][0] == "Z":
            self._add(SYNC)
            return
        data = wire.copy_data(self._pick("7\n", "8\n9\n", "x\n"))
        end = self._pick(wire.COPY_DONE, wire.COPY_DONE, wire.copy_fail("no"))
        self._add(until("Z", data + end + (SYNC if extended else b"")))
        if extended:  # or a later Bind would start it again, amid messages that COPY forbids
            self._add(wire.close_statement() + SYNC)

    def _burst(self):
        """All who hold no backend read at once, so that they queue, and may be batched."""
        sessions = self.run.sessions
        readers = [who for who in sorted(sessions) if not sessions[who].holds_backend]
        if not self.run.free_backends():
            return
        for self.who in readers:
            sql = self._pick(*READS, *ERRORS, f"select '{self.who}'")
            if self.random.random() < 0.3:
                sql = self._stored(stored_code.READS)
            self._add(unread(self._pick(wire.query(sql), wire.extended(sql) + SYNC)))
        for self.who in readers:
            self._add(COLLECT)

    def _pin(self):
        self._add(PINNED)
        self._add(self._pinning())

    def _unpin(self):
        self._add("rollback")
        self._add(self._pick("discard all", RELEASE_ALL))
        self._add(UNPINNED)

    def _reset(self):
        self._add(self._resetting())

    def _is_any_in_transaction(self):
        return any(session.in_transaction for session in self.run.sessions.values())

    def _change_stored_code(self):
        """The DDL's transaction ends within the turn, so that nobody waits for its locks."""
        if self._is_any_in_transaction():
            return
        ddl, use = self._pick(*stored_code.DDL), self._stored()
        end = self._pick("commit", "commit", "rollback")
        pipeline = b"".join(map(wire.extended, [*ddl.split("; "), use])) + SYNC
        for step in self._pick(
            [ddl], [ddl], [f"{ddl}; {use}"], [pipeline], ["begin", ddl, use, end]
        ):
            self._add(step)

    def _alter(self):
        if not self._is_any_in_transaction():
            self._add(admin(f"alter table shifting {'drop w' if self.is_wide else 'add w int'}"))
            self.is_wide = not self.is_wide

    def _leave(self):
        self._add(leave(self._pick("terminate", "close", "reset")))
