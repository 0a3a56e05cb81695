"""batch_reads: which statements share a write to the backend, and that they stay independent.

droverd's clock stands still, so a statement is quick on any machine unless the test advances it.
"""

import os
import random
import signal

import pytest
import wire
from observe import has_arrived, process_of, wait_until_read
from operator_tools import ADMIN, console, table

from harness import wait_for
from harness.process import stat_of

READ = "select v from items where id = {}"
IDS = (7001, 7002, 7003)
RUNS_TO_QUALIFY = 8
LOCK_WAIT = "wait_event_type = 'Lock'"
SCHEMA = """
    drop schema if exists batch cascade; create schema batch; grant usage on schema batch to public;
    set search_path = batch;
    create table items as select id, id::text v from generate_series(7001, 7003) id;
    create table others as table items;
    grant select on items to public;
    create sequence counter;
    create function own(int) returns int language sql as 'select $1';
    create function tell(id int) returns int language plpgsql as
        $$ begin raise notice 'for %', id; return id; end $$;
    create function act(id int, v text) returns text language plpgsql as $$ begin
        if v = 'zone' then perform set_config('TimeZone', 'Asia/Tokyo', false); end if;

        if v = 'lastval' then return lastval(); end if;
        return id;
    end $$;
    create view acts as select id, act(id, v) v from items;
"""
ACT = READ.replace("items", "acts")
IN_SCHEMA = {"search_path": "batch"}


def simple(sql):
    return wire.query(sql)


def extended(sql):
    return wire.extended(sql) + wire.SYNC


def each(sql, form=simple):
    return [form(sql.format(id)) for id in IDS]


def own_row(reply, id):
    return reply.rows == [(str(id),)]


def own_rows(replies):
    return all(own_row(reply, id) for reply, id in zip(replies, IDS, strict=True))


class Queue:
    """Three clients that queue behind a pool's only backend, with a tap in front of that."""

    def __init__(self, server, tap, postgres, user="app"):
        self.server, self.tap, self.postgres = server, tap, postgres
        self.holder = server.connect(user, startup=IN_SCHEMA)
        self.clients = [server.connect(user, startup=IN_SCHEMA) for _ in IDS]
        self.direct = postgres.connect(startup=IN_SCHEMA)

    def warm_up(self, requests):
        """Show that statements with these fingerprints are quick and small."""
        for client, request in zip(self.clients, requests, strict=True):
            for _ in range(RUNS_TO_QUALIFY):
                client.exchange(request)

    def release(self, requests):
        self.holder.rows("begin")
        for client, request in zip(self.clients, requests, strict=True):
            wait_until_read(client.send(request))
        self.tap.writes.clear()
        self.holder.rows("commit")

    def replies(self):
        return [client.read_until() for client in self.clients]

    def largest_batch(self):
        return max(sum(b"%d" % id in write for id in IDS) for write in self.tap.writes)

    def has_sent_cancel(self):
        return any(write.startswith(wire.cancel_request(bytes(8))[:8]) for write in self.tap.writes)

    def run(self, requests):
        self.release(requests)
        return self.replies()

    def is_batched(self, sql=READ):
        assert own_rows(self.run(each(sql)))
        return self.largest_batch() > 1

    def batch(self, requests):
        """Get the requests into one write, and return the replies."""
        self.warm_up(requests)
        replies = self.run(requests)
        assert self.largest_batch() == len(IDS)
        return replies

    def wait_for_lock(self):
        return wait_for(lambda: self.postgres.backends(LOCK_WAIT), "a lock wait")

    def block(self, requests=None):
        """Leave a batch waiting for the lock on items, which `direct` has. Returns its backend."""
        requests = requests or each(READ)
        self.warm_up(requests)
        self.direct.rows("begin; lock table items")
        self.release(requests)
        blocked = self.wait_for_lock()
        assert self.largest_batch() == len(IDS)
        return blocked

    def unblock(self):
        self.direct.rows("commit")

    def leave(self, *numbers):
        """These clients vanish, and once droverd has noticed, others take their places."""
        admin = console(self.server)
        remaining = len(table(admin, "show clients")) - len(numbers)
        for number in numbers:
            self.clients[number].reset()
        wait_for(lambda: len(table(admin, "show clients")) == remaining, "droverd to notice")
        for number in numbers:
            self.clients[number] = self.server.begin_login(startup=IN_SCHEMA)

    def gather(self):
        """Finish the logins of those who have taken a place."""
        for client in self.clients:
            if not client.key:
                client.finish_login()


@pytest.fixture
def queue(drover, clock, tap, postgres):
    postgres.connect().rows(SCHEMA)
    settings = {"num_workers": 1, "pool_size": 1, "batch_reads": True, **ADMIN}
    return Queue(drover(tap, env=clock.env, pool_mode="transaction", **settings), tap, postgres)


# What qualifies


@pytest.mark.parametrize(
    "forms",
    [[simple] * 3, [extended] * 3, [simple, extended, simple]],
    ids=["simple", "extended", "mixed"],
)
def test_queued_selects_go_in_one_write(queue, forms):
    requests = [form(READ.format(id)) for form, id in zip(forms, IDS, strict=True)]
    assert own_rows(queue.batch(requests))


def test_prepared_selects_go_in_one_write(queue):
    for client in queue.clients:
        client.exchange(wire.parse(READ.format("$1"), "read") + wire.SYNC).check()
    assert own_rows(queue.batch([wire.run("read", id) + wire.SYNC for id in IDS]))


@pytest.mark.parametrize(("count", "shares"), [(2, [1, 1]), (3, [1, 2]), (6, [3, 3])])
def test_requests_that_arrive_together_share_the_idle_backends(queue, count, shares):
    server = queue.server
    server.reload(pool_size=2, min_pool_size=2)
    clients = [server.connect(startup=IN_SCHEMA) for _ in range(count)]
    queue.warm_up(each(READ))
    for command in ("begin", "commit"):  # so that both backends have these clients' settings
        for client in clients[:2]:
            client.rows(command)
    worker = process_of(server, clients[0])
    queue.tap.writes.clear()
    os.kill(worker, signal.SIGSTOP)
    try:
        wait_for(lambda: stat_of(worker).state == "T", "the worker to stop")
        for number, client in enumerate(clients):
            client.send(simple(READ.format(IDS[number % len(IDS)])))
        wait_for(lambda: all(map(has_arrived, clients)), "the requests to arrive")
    finally:
        os.kill(worker, signal.SIGCONT)
    for number, client in enumerate(clients):
        assert own_row(client.read_until(), IDS[number % len(IDS)])
    assert sorted(write.count(b"from items") for write in queue.tap.writes) == shares


def test_nothing_is_batched_by_default(queue):
    queue.warm_up(each(READ))
    assert queue.is_batched()
    queue.server.reload(batch_reads=None)
    wait_for(lambda: not queue.is_batched(), "the worker to reload")


def test_syntax_and_safe_functions_are_batched(queue):
    sql = """with x as materialized (table items)
             select coalesce(pg_catalog.upper(x.v), '') from x join (table x) y using (id)
             where id = {}::int4;"""
    assert own_rows(queue.batch(each(sql)))


@pytest.mark.parametrize(
    "sql",
    [
        f"{READ} for update",
        f"{READ} for key share",
        f"select * from ({READ} for no key update) locked",
        f"{READ}; select 1",
        "select {}, random()",
        "select v from acts where id = {}",
        "select {}, pg_sleep(0)",
        "select set_config('app.tenant', '{}', true)",
        "select pg_try_advisory_xact_lock({})",
        "with gone as (delete from items where id = -{} returning v) select * from gone",
        "update items set v = v where id = {}",
        f"{READ} /* {'long ' * 900} */",
        "select {} from items a, items b, items c, items d, items e, items f, items g",
    ],
    ids=lambda sql: sql[:70],
)
def test_what_is_never_batched(queue, sql):
    queue.warm_up(each(sql))
    assert all(reply.check() for reply in queue.run(each(sql)))
    assert queue.largest_batch() == 1


def test_a_harmless_function_is_batched_until_it_is_listed(queue):
    assert own_rows(queue.batch(each("select own({})")))
    queue.server.reload(suspect_functions="own")
    wait_for(lambda: not queue.is_batched("select own({})"), "the worker to reload")


@pytest.mark.parametrize("change", ["set lock_timeout = '100s'", "set role app"])
def test_a_client_with_other_settings_is_not_batched(queue, change):
    queue.clients[1].rows(change)
    queue.warm_up(each(READ))
    assert not queue.is_batched()


def test_a_request_that_droverd_answers_in_part_is_not_batched(queue):
    requests = each(READ, extended)
    queue.warm_up(requests)
    show = wire.parse("show pool_version", "show") + wire.bind("show", portal="own") + wire.FLUSH
    queue.clients[0].exchange(show, "2")
    requests[0] = wire.parse(READ.format(IDS[0])) + wire.bind() + wire.execute("own") + wire.SYNC
    first, *others = queue.run(requests)
    assert first.check().kinds == "12DCZ"
    assert all(map(own_row, others, IDS[1:]))


# Fingerprints


def test_a_fingerprint_needs_eight_runs_that_succeed(queue):
    divide = "select id / {} from items limit 1"
    for number in [1] * (RUNS_TO_QUALIFY - 3) + [0] * RUNS_TO_QUALIFY:
        queue.holder.query(divide.format(number))
    queue.run(each(divide))
    assert queue.largest_batch() == 1
    queue.run(each(divide))
    assert queue.largest_batch() == len(IDS)


def test_a_fingerprint_is_proven_for_its_own_pool_only(queue, tap, postgres):
    queue.warm_up(each(READ))
    assert queue.is_batched()
    assert not Queue(queue.server, tap, postgres, "other").is_batched()


@pytest.mark.parametrize(("ms", "quick"), [(10, True), (11, False)])
def test_a_fingerprint_that_turned_out_slow_is_not_batched_for_a_while(queue, clock, ms, quick):
    queue.block()
    clock.advance(ms=ms)
    queue.unblock()
    assert own_rows(queue.replies())
    assert queue.is_batched() == quick
    for _ in range(20 * ms):
        queue.holder.rows(READ.format(0))
    assert queue.is_batched()


@pytest.mark.parametrize("leavers", [[0], [0, 1, 2]], ids=["one", "all"])
def test_a_slow_fingerprint_counts_though_its_client_has_left(queue, clock, leavers):
    queue.block()
    clock.advance(ms=1000)
    queue.leave(*leavers)
    queue.unblock()
    for client in queue.clients[len(leavers) :]:
        client.read_until()
    queue.gather()
    assert not queue.is_batched()


@pytest.mark.parametrize("end", ["cancel", "leave"])
def test_a_slow_fingerprint_counts_though_it_ran_alone_and_was_given_up(queue, clock, end):
    queue.warm_up(each(READ))
    queue.direct.rows("begin; lock table items")
    client = queue.clients[0].send(each(READ)[0])
    queue.wait_for_lock()
    clock.advance(ms=1000)
    if end == "cancel":
        client.cancel()
        assert client.read_until().sqlstates == ["57014"]
    else:
        queue.leave(0)
    queue.unblock()
    queue.gather()
    assert not queue.is_batched()


# Statements stay independent


@pytest.mark.parametrize("form", [simple, extended])
def test_each_has_its_own_error_and_runs_once(queue, form):
    replies = queue.batch(each("select 1 / (id - 2 * 3501) from items where id = {}", form))
    assert [(reply.rows, reply.sqlstates) for reply in replies] == [
        ([("-1",)], []),
        ([], ["22012"]),
        ([("1",)], []),
    ]
    assert b"".join(queue.tap.writes).count(b"from items") == len(IDS)


def random_read(rng, id):
    """A request that qualifies. It may fail at any step, or leave rows unread."""
    sql = "select v, id / {} from items where id >= {}"
    divisor = rng.choice([1, 2, 0, "x"])
    if rng.random() < 0.3:
        return simple(sql.format(f"'{divisor}'", id))
    name, portal = rng.choice(["", "read"]), rng.choice(["", "portal"])
    values = rng.choice([[divisor, id]] * 4 + [[id]])
    return (
        (b"" if name else wire.parse(sql.format("$1", "$2")))
        + wire.bind(name, values, portal, result_formats=[rng.randrange(2)])
        + rng.choice([b"", wire.describe_portal(portal), wire.describe_portal("missing")])
        + wire.execute(rng.choice([portal] * 4 + ["missing"]), max_rows=rng.randrange(3))
        + wire.SYNC
    )


def test_replies_in_a_batch_are_those_of_a_direct_connection(queue):
    def without_texts(reply):
        """An error's text may hold droverd's name for the statement."""
        return [message.fields["C"] if message.kind == "E" else message for message in reply]

    sql = "select v, id / $1 from items where id >= $2"
    for client in (queue.direct, *queue.clients):
        client.exchange(wire.parse(sql, "read") + wire.SYNC).check()
    proofs = [
        wire.run("read", 1, 1) + wire.SYNC,
        simple("select v, id / 1 from items where id >= 1"),
    ]
    queue.warm_up([*proofs, proofs[0]])
    rng = random.Random(1)
    for _ in range(25):
        requests = [random_read(rng, id) for id in IDS]
        replies = queue.run(requests)
        assert queue.largest_batch() == len(IDS)
        for request, reply in zip(requests, replies, strict=True):
            assert without_texts(reply) == without_texts(queue.direct.exchange(request))


def test_each_has_its_own_notices(queue):
    for id, reply in zip(IDS, queue.batch(each("select tell({})")), strict=True):
        assert [notice.fields["M"] for notice in reply.of("N")] == [f"for {id}"]


@pytest.fixture
def misled(queue):
    """The operator has called a function harmless that is not."""
    queue.server.reload(harmless_functions="act")
    queue.warm_up(each(ACT))
    wait_for(lambda: queue.is_batched(ACT), "the worker to reload")
    return queue


def test_a_parameter_that_a_view_sets_does_not_outlive_the_batch(misled):
    queue = misled
    zone = queue.holder.value("show timezone")
    queue.warm_up(each(ACT))
    queue.direct.rows(f"update items set v = 'zone' where id = {IDS[1]}")
    assert queue.is_batched(ACT)
    told = [client.parameters["TimeZone"] for client in queue.clients]
    assert told == [zone, "Asia/Tokyo", "Asia/Tokyo"]
    for client in (queue.holder, *queue.clients):
        assert client.value("show timezone") == client.parameters["TimeZone"] == zone


def test_a_fingerprint_that_has_set_a_parameter_is_not_batched(misled):
    queue = misled
    queue.direct.rows("insert into items values (1, 'zone')")
    queue.server.value(ACT.format(1), startup=IN_SCHEMA)
    queue.warm_up(each(ACT))
    assert not queue.is_batched(ACT)


def test_a_view_never_reads_the_lastval_of_another(misled):
    queue = misled
    queue.warm_up(each(ACT))
    queue.direct.rows("update items set v = 'lastval'")
    queue.holder.rows("select nextval('counter'), lastval()")
    queue.holder.rows("select 1")
    assert [reply.sqlstates for reply in queue.run(each(ACT))] == [["55000"]] * len(IDS)
    assert queue.largest_batch() == len(IDS)


# Cancels


@pytest.mark.parametrize("canceller", range(len(IDS)))
def test_a_cancel_never_hits_another_in_the_batch(queue, canceller):
    queue.block()
    queue.clients[canceller].cancel()
    assert not queue.has_sent_cancel()
    queue.unblock()
    for number, (id, reply) in enumerate(zip(IDS, queue.replies(), strict=True)):
        assert own_row(reply, id) or (number == canceller == 2 and reply.sqlstates == ["57014"])
    assert queue.holder.query("select pg_sleep(0.1)").sqlstates == []


def test_a_held_cancel_is_sent_once_those_ahead_are_done(queue):
    other_lock = queue.postgres.connect(startup=IN_SCHEMA)
    requests = [*each(READ.replace("items", "others"))[:2], each(READ)[2]]
    queue.warm_up(requests)
    queue.direct.rows("begin; lock table items")
    other_lock.rows("begin; lock table others")
    queue.release(requests)
    queue.wait_for_lock()
    *ahead, last = queue.clients
    last.cancel()
    other_lock.rows("commit")
    assert all(map(own_row, [client.read_until() for client in ahead], IDS))
    # Its effect is not certain: the server ignores one that comes between two statements.
    wait_for(queue.has_sent_cancel, "the cancel")
    assert queue.largest_batch() == len(IDS)


def test_a_held_cancel_is_sent_once_those_behind_have_left(queue):
    queue.block()
    queue.clients[0].cancel()
    queue.leave(1, 2)
    assert queue.clients[0].read_until().sqlstates == ["57014"]


# Clients that disconnect


@pytest.mark.parametrize("leaver", range(len(IDS)))
def test_a_client_that_leaves_holds_up_nobody(queue, leaver):
    queue.block()
    queue.leave(leaver)
    queue.unblock()
    for number, id in enumerate(IDS):
        assert number == leaver or own_row(queue.clients[number].read_until(), id)


def test_what_is_left_to_run_for_nobody_is_ended(queue):
    requests = [*each(READ)[:2], each(READ.replace("items", "others"))[2]]
    queue.block(requests)
    queue.postgres.connect(startup=IN_SCHEMA).rows("begin; lock table others")
    queue.leave(2)
    queue.unblock()
    assert all(map(own_row, [client.read_until() for client in queue.clients[:2]], IDS))
    assert queue.holder.value("select 1") == "1"


def test_a_client_that_stops_reading_is_dropped(queue):
    queue.block()
    queue.direct.rows(f"update items set v = repeat('x', 32 << 20) where id = {IDS[0]}; commit")
    deaf, *others = queue.clients
    assert all(map(own_row, [client.read_until() for client in others], IDS[1:]))
    assert "Z" not in deaf.read_to_end().kinds
    queue.direct.rows("update items set v = id")
    queue.clients[0] = queue.server.connect(startup=IN_SCHEMA)
    assert not queue.is_batched()


def test_a_backend_that_dies_fails_its_whole_batch(queue, postgres):
    postgres.end_backends(queue.block())
    errors = [client.read_to_end().sqlstates for client in queue.clients]
    assert errors == [["57P01"], ["08006"], ["08006"]]
    assert queue.holder.value("select 1") == "1"
    assert b"".join(queue.tap.writes).count(b"from items") == len(IDS)


# The operator


def test_kill_client_ends_only_that_one(queue):
    queue.block()
    admin = console(queue.server)
    port = str(queue.clients[1].socket.getsockname()[1])
    (victim,) = [row["id"] for row in table(admin, "show clients") if row["port"] == port]
    admin.rows(f"kill_client {victim}")
    assert queue.clients[1].read_to_end().sqlstates == ["57P01"]
    queue.unblock()
    assert all(own_row(queue.clients[number].read_until(), IDS[number]) for number in (0, 2))


def test_pause_waits_for_the_batch(queue, clock):
    queue.block()
    clock.run()
    admin = console(queue.server).send(wire.query("pause"))
    queue.server.wait_for_log("pausing")
    assert not admin.has_input(within=0.1)
    queue.unblock()
    assert own_rows(queue.replies())
    admin.read_until().check()


@pytest.mark.parametrize("order", ["reload", "reconnect", "upgrade"])
def test_a_batch_outlives(queue, clock, order):
    queue.block()
    clock.run()
    if order == "reload":
        queue.server.reload(batch_reads=False)
    elif order == "reconnect":
        console(queue.server).rows("reconnect")
    else:
        assert queue.server.control("upgrade").returncode == 0
    queue.unblock()
    assert own_rows(queue.replies())
    assert all(client.value("select 1") == "1" for client in queue.clients)
