"""Runs scripts against PostgreSQL or droverd, and records all that could tell them apart.

To force a client onto another backend, extra clients ("blockers") open transactions until one of
them has the backend that the client used last. That blocker checks the backend for leaked session
state, and keeps it during the client's step.
"""

import contextlib
import dataclasses
import hashlib
import threading

import client
import pytest
import wire
from bouncers import IniDrover
from servers import Drover

from harness import wait_for

from .script import as_step

DATABASE = "mirror"
POOL_SIZE = 3

_SCHEMA = """
    set client_min_messages = warning;
    drop schema if exists public, elsewhere cascade;
    select lo_unlink(oid) from pg_largeobject_metadata;
    set role app;
    create schema public; grant usage on schema public to public;
    create schema elsewhere;
    create table t (id int primary key, v text); grant select on t to public;
    insert into t values (1, 'one'), (2, 'two'), (3, 'three');
    create table elsewhere.t (id int, v text); insert into elsewhere.t values (9, 'nine');
    create table log (n int);
    create sequence seq;
    reset role
"""

_SESSION_STATE = """
    select 'user', current_user || ' ' || session_user
    union all select name, setting from pg_settings
        where setting <> reset_val and name !~ '^transaction_'
    union all select name, current_setting(name, true)
        from unnest('{app.tenant,app.user_id,app.a.b}'::text[]) name
        where current_setting(name, true) <> ''
    union all select 'statement', name from pg_prepared_statements where from_sql
    union all select 'cursor', name from pg_cursors where name <> ''
    union all select 'channel', pg_listening_channels()
    union all select 'lock', objid::text from pg_locks
        where locktype = 'advisory' and pid = pg_backend_pid()
    union all select 'temporary', pg_describe_object(classid, objid, 0) from pg_depend
        where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema()
"""


@dataclasses.dataclass(frozen=True)
class Setup:
    settings: dict
    moves: int = 0  # how many of a client's latest backends are taken before each of its steps
    is_ini: bool = False  # the settings are a pgbouncer.ini's

    @property
    def pooled(self):
        return self.settings.get("pool_mode") == "transaction"


def _transaction(workers, **settings):
    return {"pool_mode": "transaction", "num_workers": workers, "pool_size": POOL_SIZE, **settings}


DIRECT = Setup({})
SETUPS = {
    "session": Setup({"num_init_children": 10, "serialize_accept": "on", "max_pool": 2}),
    "session-ini": Setup({"pool_mode": "session", "default_pool_size": 10}, is_ini=True),
    "1worker": Setup(_transaction(1)),
    "1worker-moved": Setup(_transaction(1), moves=1),
    "3workers-moved": Setup(_transaction(3), moves=2),
    "3workers-batched": Setup(_transaction(3, batch_reads=True, max_prepared_statements=4)),
}


class Session:
    """One of a script's clients, and what is known of its state."""

    def __init__(self, connection):
        self.client = connection
        self.parameters = dict(connection.parameters)
        self.notifications = []
        self.backends = []  # latest first
        self.pinned = False
        self.mid_request = False

    @property
    def in_transaction(self):
        return self.mid_request or self.client.status != "I"

    @property
    def holds_backend(self):
        return self.in_transaction or self.pinned

    def read(self, kinds, count):
        seen = []
        while count:
            try:
                message = self.client.read()
            except client.Closed:
                return [*seen, ("closed",)]
            count -= message.kind in kinds
            if message.kind == "A":
                self.notifications.append(message.notification)
            elif message.kind == "Z":
                seen.append(("Z", self.client.status, self._changed_parameters()))
            elif message.kind != "S":
                seen.append(_normalized(message))
        return seen

    def _changed_parameters(self):
        before, self.parameters = self.parameters, dict(self.client.parameters)
        return dict(self.parameters.items() - before.items())


def _normalized(message):
    """A message without what differs between two correct runs: process ids, OIDs, source lines."""
    if message.kind == "E":
        return "E", message.fields["S"], message.fields["C"]
    if message.kind == "N":
        return "N", message.fields["C"], message.fields["M"]
    if message.kind == "T":
        return "T", message.columns
    if len(message.body) > 1000:
        return message.kind, len(message.body), hashlib.sha256(message.body).hexdigest()
    return message.kind, message.row if message.kind == "D" else message.body


def sqlstates(outcome):
    return " ".join(item[2] for item in outcome if item[0] == "E")


class ScriptRun:
    """One run of one script. Each step's method returns its outcome: a list of tuples."""

    def __init__(self, servers, server, setup, user):
        self.servers, self.server, self.setup, self.user = servers, server, setup, user
        self.sessions = {}
        self.blockers = []
        servers.admin.rows(_SCHEMA)

    def execute(self, step):
        return getattr(self, step.action)(step) or []

    def login(self, step):
        try:
            connection = self.server.connect(self.user, DATABASE, startup=step.data)
        except wire.ServerError as error:
            return [("E", error.fields["S"], error.sqlstate)]
        self.sessions[step.who] = Session(connection)
        others = [_normalized(message) for message in connection.greeting if message.kind in "vRZ"]
        return [*others, ("parameters", dict(connection.parameters))]

    def _session(self, step):
        if step.who not in self.sessions:
            self.sessions[step.who] = Session(self.server.connect(self.user, DATABASE))
        return self.sessions[step.who]

    def send(self, step):
        session = self._session(step)
        holders = self._displace(session) if self.setup.moves else []
        outcome = self._exchange(session, step)
        session.mid_request = step.until != "Z" or step.count == 0
        if self.setup.moves:
            latest = self.servers.latest_backend(self.user)
            session.backends = list(dict.fromkeys([latest, *session.backends]))
        self._release(holders)
        return outcome

    @staticmethod
    def _exchange(session, step):
        if len(step.data) < 32_000 or step.count == 0:
            session.client.send(step.data)
            return session.read(step.until, step.count)
        # The answers may start to come, and block the server, before all is sent.
        writer = threading.Thread(target=session.client.send, args=[step.data], daemon=True)
        writer.start()
        outcome = session.read(step.until, step.count)
        writer.join()
        return outcome

    def retry_on_timeout(self, step):
        for _ in range(100):
            outcome = self.send(step)
            if "57014" not in sqlstates(outcome):
                break
        return outcome

    def leave(self, step):
        getattr(self.sessions.pop(step.who).client, step.data)()

    def admin(self, step):
        self.servers.admin.rows(step.data)

    def notified(self, step):
        session = self._session(step)
        outcome = session.read("A", max(step.count - len(session.notifications), 0))
        return [*outcome, ("notifications", list(session.notifications))]

    def sleeping(self, _step):
        self.servers.postgres.wait_for_sleepers()

    def cancel(self, step):
        self._session(step).client.cancel()

    def pinned(self, step):
        self._session(step).pinned = True

    def unpinned(self, step):
        self._session(step).pinned = False
        if self.setup.pooled:
            self._inspect_backends(self.free_backends())

    def free_backends(self):
        return POOL_SIZE - sum(session.holds_backend for session in self.sessions.values())

    def _occupy(self, number):
        """Open a transaction on the blocker of that number. Returns it, and its backend's pid."""
        if number == len(self.blockers):
            self.blockers.append(self.server.connect(self.user, DATABASE))
        reply = self.blockers[number].query("begin; select pg_backend_pid()")
        assert not reply.sqlstates, "no backend is free: one is wrongly pinned, or lost"
        return self.blockers[number], reply.rows[0][0]

    def _expect_clean(self, blocker):
        state = blocker.rows(_SESSION_STATE)
        assert state == self.servers.clean_state[self.user], f"another client sees {state}"

    @staticmethod
    def _release(holders):
        for holder in holders:
            holder.rows("rollback")

    def _displace(self, session):
        """Have blockers hold the session's latest backends. Returns those blockers."""
        free = self.free_backends()
        if session.in_transaction or free < 2:
            return []
        # Some may be out of reach: pinned, closed, or another client's by now.
        wanted = session.backends[: min(self.setup.moves, free - 1)]
        holders, others = [], []
        while len(holders) < len(wanted) and len(holders + others) < free:
            blocker, backend = self._occupy(len(holders + others))
            if backend == wanted[0]:
                self._expect_clean(blocker)
            (holders if backend in wanted else others).append(blocker)
        self._release(others)
        return holders

    def _inspect_backends(self, count, then=None):
        holders = [self._occupy(number)[0] for number in range(count)]
        for holder in holders:
            self._expect_clean(holder)
            if then:
                holder.rows(then)
        self._release(holders)

    def finish(self):
        """Disconnect every client. Stray messages show in the outcome, and leaked state fails."""
        outcome = []
        for who, session in sorted(self.sessions.items()):
            outcome += self._exchange(session, as_step("select 'the end'"))
            outcome.append((who, session.notifications))
            session.client.terminate()
        if self.setup is not DIRECT:
            # Deallocate, so that the order of the scripts does not decide what must be prepared.
            self._inspect_backends(POOL_SIZE, then="deallocate all")
        self.server.close_clients()
        return [*outcome, ("log", self.servers.admin.rows("select n from log order by n"))]


class Servers:
    """PostgreSQL and a droverd for each setup. They are reused, so that leaked state shows."""

    def __init__(self, postgres):
        self.postgres = postgres
        self.droverds = {}
        postgres.sql(
            f"drop database if exists {DATABASE} with (force)",
            'drop role if exists reader, "Rôle ""x"""',
            f"create database {DATABASE} owner app",
            f"alter database {DATABASE} set work_mem = '5MB'",
            'create role reader; create role "Rôle ""x"""; grant reader, "Rôle ""x""" to app',
        )
        self.admin = self._connect_admin()
        self.clean_state = {
            user: postgres.connect(user, DATABASE).rows(_SESSION_STATE)
            for user in ("app", "postgres")
        }
        postgres.close_clients()

    def _connect_admin(self):
        return client.connect(self.postgres.port, "postgres", DATABASE, host=self.postgres.path)

    def _reconnect_admin(self):
        """False while the server is recovering from a crash."""
        self.admin.close()
        try:
            self.admin = self._connect_admin()
        except (OSError, client.Closed, wire.ServerError):
            return False
        return True

    @contextlib.contextmanager
    def _clearing_up(self):
        """Whatever a script that fails leaves behind must not fail the next."""
        try:
            yield
        except BaseException:
            print(self.postgres.log()[-2000:])
            with contextlib.ExitStack() as stack:
                stack.callback(self._end_all_sessions)
                for server in self.droverds.values():
                    stack.callback(server.finish)
                self.droverds.clear()
            raise

    def _end_all_sessions(self):
        self.postgres.close_clients()
        wait_for(self._reconnect_admin, "PostgreSQL to take connections")
        self.postgres.end_backends(self.postgres.backends(f"datname = '{DATABASE}'"))

    def latest_backend(self, user):
        """Asks from outside, since a question from the client itself would change its state."""
        rows = self.admin.rows(
            "select pid from pg_stat_get_activity(null)"
            f" where client_port > 0 and usesysid = '{user}'::regrole"
            " order by state_change desc limit 1"
        )
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def direct(self, user="app"):
        with self._clearing_up():
            yield ScriptRun(self, self.postgres, DIRECT, user)

    def compare(self, setup, steps, expected, user="app"):
        """Run through droverd. expected has an outcome for each step, and one for the end."""
        key = repr(setup.settings)
        if key not in self.droverds and setup.is_ini:
            anywhere = {"*": f"host={self.postgres.host} port={self.postgres.port}"}
            self.droverds[key] = IniDrover(anywhere, **setup.settings)
        elif key not in self.droverds:
            self.droverds[key] = Drover(self.postgres, {"pool_wait_timeout": 10, **setup.settings})
        server = self.droverds[key]
        with self._clearing_up():
            try:
                run = ScriptRun(self, server, setup, user)
                for number, step in enumerate(steps):
                    _expect_same(f"step {number}, {step}", step, expected[number], run.execute)
                _expect_same("the end", None, expected[-1], lambda _: run.finish())
                server.check_log()
            except BaseException:
                print(server.log()[-3000:])
                raise

    def close(self):
        self.admin.close()
        while self.droverds:
            self.droverds.popitem()[1].finish()


def _expect_same(where, step, expected, execute):
    try:
        got = execute(step)
    except (AssertionError, TimeoutError, OSError, client.Closed, wire.ServerError) as error:
        got = [("failure", repr(error))]
    if got == expected or (step and step.may_fail and sqlstates(got)):
        return
    same = 0
    while expected[same : same + 1] == got[same : same + 1]:
        same += 1
    pytest.fail(
        f"{where[:600]}\nafter {same} equal messages\n"
        f"PostgreSQL: {expected[same : same + 8]}\ndroverd:    {got[same : same + 8]}",
        pytrace=False,
    )
