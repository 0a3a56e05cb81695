"""What keeping clients' state costs in transaction mode, and its limits.

That the state itself is right is the business of test_transparency.py.
"""

import pytest
import wire
from observe import on_each_worker
from traffic import Waiter
from wire import SYNC

from harness import wait_for


@pytest.fixture
def mode():
    return "transaction"


@pytest.fixture
def one_backend(drover, mode):
    return lambda **settings: drover(pool_size=1, **settings)


def prepare(client, sql, name):
    return client.exchange(wire.parse(sql, name) + SYNC)


def use(client, name):
    return client.exchange(wire.run(name) + SYNC).check().rows[0][0]


def padded(number, size=30_000):
    return f"select {number} -- {'x' * size}"


def on_the_backend(client):
    sql = "select statement from pg_prepared_statements where statement ~ '^select [0-9]+$'"
    return sorted(text for (text,) in client.rows(sql))


def test_clients_share_a_prepared_statement(one_backend):
    server = one_backend(num_workers=3)
    for number, each in enumerate(on_each_worker(server, 3)):
        prepare(each, "select 7", f"s{number}").check()
        assert use(each, f"s{number}") == "7"
    assert on_the_backend(each) == ["select 7"]


def test_a_backend_drops_its_least_recently_used_statement(one_backend):
    client = one_backend(max_prepared_statements=3).connect()
    for number in "123":
        prepare(client, f"select {number}", number).check()
    use(client, "1")
    prepare(client, "select 4", "4").check()
    assert on_the_backend(client) == ["select 1", "select 3", "select 4"]
    assert [use(client, number) for number in "1234"] == list("1234")


def test_a_statement_is_not_parsed_again_at_each_use(one_backend, tap):
    client = one_backend(backend=tap).connect()
    prepare(client, "select 7", "s").check()
    use(client, "s")
    tap.writes.clear()
    assert [use(client, "s") for _ in range(5)] == ["7"] * 5
    assert len(tap.writes) == 5
    assert b"select" not in b"".join(tap.writes).lower()


@pytest.mark.parametrize(
    "sql",
    [
        "select 'set x = 1'",
        "update numbers set n = 1",
        "begin; set local lock_timeout = 1000; commit",
        "select set_config('app.tenant', 'a', true)",
        "select pg_advisory_xact_lock(1)",
        "begin; set local timezone = 'Asia/Tokyo'; commit",
    ],
)
def test_an_ordinary_transaction_costs_the_backend_nothing_more(one_backend, tap, table, sql):
    client = one_backend(backend=tap).connect(startup={"application_name": "mine"})
    client.rows(sql)
    tap.writes.clear()
    for _ in range(3):
        client.rows(sql)
    assert b"".join(tap.writes) == wire.query(sql) * 3


def test_prepared_bytes_are_bounded_for_each_client(one_backend):
    server = one_backend(max_prepared_bytes_per_client="100kB")
    greedy, modest = server.connect(), server.connect()
    errors = [prepare(greedy, padded(n), f"s{n}").sqlstates for n in range(4)]
    assert errors == [[], [], [], ["54000"]]
    assert prepare(modest, padded(9), "s").sqlstates == []
    assert use(greedy, "s0") == "0"
    greedy.exchange(wire.close_statement("s0") + SYNC).check()
    assert prepare(greedy, padded(3), "s3").sqlstates == []
    greedy.rows("deallocate all")
    assert [prepare(greedy, padded(n), f"s{n}").sqlstates for n in range(3)] == [[]] * 3


def test_the_limit_is_an_error_like_any_other(one_backend, table):
    client = one_backend(max_prepared_bytes_per_client="10kB").connect()
    insert = wire.extended(f"insert into {table} values (1)")
    reply = client.exchange(insert + wire.parse(padded(1), "s") + insert + SYNC)
    assert (reply.kinds, reply.sqlstates) == ("12nCEZ", ["54000"])
    assert "max_prepared_bytes_per_client" in reply.of("E")[0].fields["M"]
    assert client.value(f"select count(*) from {table}") == "0"
    client.rows("begin")
    assert prepare(client, padded(1), "s").status == "E"


def test_prepared_bytes_are_bounded_over_all_workers(one_backend):
    server = one_backend(max_prepared_bytes="100kB", num_workers=3)
    clients = on_each_worker(server, 3)
    for number, each in enumerate(clients):
        prepare(each, padded(number), "s").check()
    assert prepare(clients[0], padded(3), "t").sqlstates == ["54000"]
    assert [use(each, "s") for each in clients] == ["0", "1", "2"]
    clients[1].terminate()
    wait_for(lambda: not prepare(clients[0], padded(3), "t").sqlstates, "the bytes to be freed")


def test_unnamed_statements_do_not_add_up(one_backend):
    client = one_backend(
        max_prepared_bytes_per_client="100kB", max_prepared_bytes="100kB"
    ).connect()
    for number in range(20):
        assert client.exchange(wire.extended(padded(number)) + SYNC).check().rows == [
            (str(number),)
        ]


@pytest.mark.parametrize("call", ["select sly({})", 'select PUBLIC."sly" ({})'])
def test_suspect_functions(one_backend, postgres, call):
    postgres.ask(
        "create or replace function sly(real) returns real"
        " language c stable as 'pg_trgm', 'set_limit'"
    )
    server = one_backend(suspect_functions="unrelated, sly")
    caller, other = server.connect(), server.connect()
    caller.rows(call.format(0.5))
    assert other.value("show pg_trgm.similarity_threshold") == "0.3"
    assert caller.value("show pg_trgm.similarity_threshold") == "0.5"


def test_harmless_functions(one_backend, postgres):
    postgres.ask(
        "create or replace function run(sql text) returns void"
        " language plpgsql as 'begin execute sql; end'"
    )
    server = one_backend(harmless_functions="public.RUN")
    server.connect().rows("select run('select 1')")
    assert server.value("select 1") == "1"


def test_a_custom_setting_follows_the_caller_of_a_suspect_function(one_backend, postgres):
    postgres.ask(
        "create or replace function become(tenant text) returns text"
        " language sql as $$ select set_config('app.tenant', tenant, false) $$"
    )
    server = one_backend(suspect_functions="sum, public.BECOME")
    caller, other = server.connect(), server.connect()
    caller.rows("select become('a')")
    assert other.value("show app.tenant") == ""
    assert caller.value("show app.tenant") == "a"


@pytest.mark.parametrize(
    ("pin", "release"),
    [
        ("prepare s as select 1", "deallocate s"),
        ("listen news", "unlisten news"),
        ("select pg_advisory_lock(1)", "select pg_advisory_unlock(1)"),
        ("create temp table mine ()", "drop table mine"),
        ("declare c cursor with hold for select 1", "close c"),
    ],
)
def test_a_pinned_backend_goes_to_a_waiter_once_released(one_backend, pin, release):
    server = one_backend()
    owner = server.connect()
    backend = owner.backend_pid()
    owner.rows(pin)
    waiter = Waiter(server, "select pg_backend_pid()")
    assert not waiter.client.has_input(within=0.1)
    owner.rows(release)
    assert waiter.rows() == [(str(backend),)]


def test_a_setting_that_cannot_be_replayed_is_an_error(one_backend, postgres):
    postgres.ask("drop role if exists fleeting; create role fleeting; grant fleeting to app")
    server = one_backend()
    client, other = server.connect(), server.connect()
    client.rows("set role fleeting")
    other.rows("select 1")
    postgres.ask("drop role fleeting")
    with pytest.raises(wire.ServerError):
        client.rows("select current_user")  # never silently as the more powerful app
    assert other.value("select current_user") == "app"


def test_a_statement_is_not_shared_across_a_change_of_parameter_types(
    drover, mode, postgres, table
):
    pooler = drover(pool_size=2, num_workers=1)
    insert = f"insert into {table} values ($1)"
    old, holder, new = (pooler.connect() for _ in range(3))
    old.rows("begin")
    prepare(old, insert, "s").check()
    holder.rows("begin")
    old.rows("commit")
    old.rows("begin")
    holder.rows(f"alter table {table} alter n type bigint; commit")
    prepare(new, insert, "s").check()
    holder.rows("begin")
    old.rows("commit")
    new.exchange(wire.run("s", 5_000_000_000) + SYNC).check()


@pytest.mark.parametrize(
    ("change", "sql"),
    [
        ("set timezone = 'Asia/Tokyo'", "select extract(epoch from '2020-01-01'::timestamptz)"),
        ("begin; set local transform_null_equals = on", "select null::int = null"),
    ],
)
def test_a_setting_of_the_moment_does_not_reach_a_shared_statement(one_backend, change, sql):
    pooler = one_backend()
    first, second = pooler.connect(), pooler.connect()
    prepare(first, sql, "s").check()
    before = use(first, "s")
    second.exchange(wire.query(change) + wire.parse(sql, "s") + SYNC, count=2).check()
    assert use(second, "s") != before
    second.query("commit")
    assert use(first, "s") == before


@pytest.fixture
def sequences(postgres):
    postgres.value(
        "drop table if exists a, b; create table a (n serial); create table b (n serial); select 1"
    )


def bound(sql, value):
    return wire.extended(sql, value) + SYNC


DRAW = "insert into a default values"
STALE = "55000"
EXECUTE = wire.extended("execute s") + SYNC


@pytest.mark.parametrize(
    ("before", "question", "answer"),
    [
        (DRAW, "select lastval()", "2"),
        (DRAW, "select currval('a_n_seq')", "2"),
        (DRAW, "select currval(pg_get_serial_sequence('a', 'n'))", "2"),
        (DRAW, bound("select currval($1::regclass)", "a_n_seq"), "2"),
        ("select draw()", "select lastval()", "2"),
        (f"{DRAW}; savepoint p; select 1/0", "rollback to p; select lastval()", "2"),
        ("insert into a values (0)", "select lastval()", STALE),
        ("select setval('a_n_seq', 5)", "select lastval()", STALE),
        ("select from b_n_seq", "select lastval()", STALE),
        (f"{DRAW}; select 1/0", "rollback; select currval('b_n_seq')", STALE),
        (DRAW, "select currval('a_n_seq'), currval('b_n_seq')", STALE),
        (DRAW, "select currval(pg_get_serial_sequence('b', 'n'))", STALE),
        (DRAW, "select currval(chr(98) || '_n_seq')", STALE),
        (DRAW, "do $$ begin perform currval('b_n_seq'); end $$", STALE),
        (DRAW, bound("select currval($1::regclass)", "b_n_seq"), STALE),
        (DRAW, wire.parse("select currval('a_n_seq')", "s") + EXECUTE, "2"),
        (DRAW, wire.parse("select currval('b_n_seq')", "s") + EXECUTE, STALE),
    ],
)
def test_the_first_lastval_or_currval_of_a_pool_is_never_another_clients(
    one_backend, sequences, before, question, answer
):
    pooler = one_backend(num_workers=1)
    other, client = pooler.connect(), pooler.connect()
    other.rows(
        f"create or replace function draw() returns void language sql as '{DRAW}';"
        f" {DRAW}; insert into b default values"
    )
    client.query(f"begin; {before}")
    reply = client.query(question) if isinstance(question, str) else client.exchange(question)
    assert [value for (value, *_) in reply.rows] + reply.sqlstates == [answer]


def test_a_pinned_client_keeps_its_lastval_from_the_second_on(one_backend, sequences):
    pooler = one_backend(num_workers=1)
    other, client = pooler.connect(), pooler.connect()
    other.rows(DRAW)
    client.rows("listen c")
    ask = wire.extended("select lastval()") + SYNC
    assert client.exchange(ask).sqlstates == [STALE]
    client.rows(DRAW)
    assert client.exchange(ask).rows == [("2",)]


@pytest.mark.parametrize(("count", "pinned"), [(900, False), (1100, True)])
def test_too_many_settings_pin(drover, mode, count, pinned):
    pooler = drover(pool_size=2 if pinned else 1, num_workers=1)
    client, other = pooler.connect(), pooler.connect()
    for start in range(0, count, 100):
        client.rows("".join(f"set a.n{n} = {n};" for n in range(start, start + 100)))
    backend = client.backend_pid()
    other.rows("begin")
    assert (other.backend_pid() != backend) == pinned
    if not pinned:
        other.rows("commit")
    assert client.value(f"show a.n{count - 1}") == str(count - 1)


def test_a_listener_that_stopped_reading_does_not_take_its_backend_along(one_backend, postgres):
    pooler = one_backend()
    listener = pooler.connect()
    listener.rows("listen c")
    postgres.ask("select pg_notify('c', i || repeat('x', 7000)) from generate_series(1, 4000) i")
    wait_for(lambda: postgres.backends("wait_event = 'ClientWrite'"), "the backend to stall")
    listener.close()
    assert pooler.connect().query("select 1").kinds == "TDCZ"


def test_requests_without_a_sync_count_as_sitting(one_backend):
    client = one_backend(client_idle_in_transaction_limit="200ms").connect()
    assert client.send(wire.extended("select 1")).read_to_end().sqlstates == ["25P03"]


def test_a_statement_that_sql_cannot_run_fails_for_its_own_reason(one_backend, postgres, table):
    client = one_backend().connect()
    prepare(client, f"select n from {table}", "s").check()
    postgres.ask(f"alter table {table} rename n to m")
    client.rows("begin")
    assert client.query("execute s").sqlstates == ["42703"]
