"""What may run on a standby, and what follows a client there."""

import asyncio

import asyncpg
import psycopg
import pytest
import wire
from observe import wait_until_read
from roads import ROADS, common_schema
from servers import MODES, Drover
from standbys import Cluster, catch_up, mark
from versions import by_version, since

from harness import wait_for

PRIMARY, STANDBY = [0], [1]

SCHEMA = """
    create table t (id int primary key, v text); insert into t values (1, 'one'), (2, 'two');
    create table counter (n int); insert into counter values (0);
    create unlogged table fleeting (n int);
    create sequence numbers;
    create table parts (n int) partition by list (n);
    create unlogged table part partition of parts default;
    create view plain as select * from t where v <> current_user;
    create view locking as select * from t for share;
    create view of_node as select inet_server_port();
    create view of_fleeting as table fleeting;
    create view of_catalog as select relpages from pg_class limit 1;
    create view of_port as select current_setting('port');
    create view of_time as select now();
    create function reads() returns bigint language plpgsql
        as $$ declare n bigint; begin select count(*) into n from t; return n; end $$;
    create function writes() returns int language sql as 'update counter set n = n + 1 returning n';
    create function hides_a_write() returns int language plpgsql stable
        as $$ begin return writes(); exception when others then return -1; end $$;
    create function notifies() returns void language plpgsql as $$ begin notify a; end $$;
    create function locks() returns void language plpgsql
        as $$ begin lock t in share mode; end $$;
    create function builds(what text) returns int language plpgsql
        as $$ declare n int; begin execute 'select ' || quote_literal(what) into n;
        return n; end $$;
    create function becomes(who text) returns text language sql
        as $$ select set_config('app.tenant', who, true) $$;
    create function warns() returns int language plpgsql
        as $$ begin raise notice 'a'; return 1; end $$;
    create table rows (tenant text, n int); insert into rows values ('a', 1), ('b', 2);
    alter table rows enable row level security; grant select on rows, t to other;
    create policy own on rows using (tenant = current_setting('app.tenant', true));
    create function writes_atomic() returns int
""" + by_version(
    "language sql as 'update counter set n = n returning n'",
    v14="begin atomic update counter set n = n returning n; end",
)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.primary.sql("grant other to app")
        cluster.primary.sql("create extension tablefunc", database="app")
        with cluster.primary.connect() as owner:
            owner.rows(SCHEMA)
        yield cluster


@pytest.fixture(scope="module", params=MODES)
def shared_server(request, cluster):
    server = Drover(None, cluster.settings() | {"pool_mode": request.param, "num_init_children": 6})
    try:
        cluster.wait_for_reads(server.connect())
        yield server
    finally:
        server.finish()


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.close_clients()
    shared_server.check_log()


def where_it_runs(cluster, connection, request, ready=1):
    """request has {} for a mark. Returns the nodes, and the reply."""
    token = mark()
    reply = connection.exchange(request(token), count=ready)
    return cluster.nodes_that_saw(token), reply


def test_reads_go_and_give_the_primarys_result(cluster, server):
    connection, direct = server.connect(), cluster.primary.connect()
    for sql in (
        "select * from t order by id",
        "  /* a */ -- b\n (SELECT 1) union (select 2) order by 1",
        "with w as (table t) select count(*) from w",
        "values (1); table plain",
        "select reads(), 'update', t.id as \"insert\" from t",
        "select warns()",
        "select random() < 2, pg_sleep(0), now() is null, pg_typeof(1), current_user",
        "select current_setting('app.unset', true), current_setting('TimeZone')",
        "select from of_time",
        "begin isolation level repeatable read, read only; set local role other; table t; commit",
        "select generate_series(1, 100000)",
    ):
        token = mark()
        reply = connection.query(f"{sql} {token}")
        assert cluster.nodes_that_saw(token) == STANDBY, sql
        # PostgreSQL 13 also reports a change that does not outlast the request.
        assert reply == [each for each in direct.query(sql) if each.kind != "S"], sql


STAYS = (
    "select * from t for update",
    "select * from t for no key update",
    "select * from t for key share",
    "with w as (update counter set n = n returning 1) table w",
    "select 1; update counter set n = n",
    "select nextval('numbers')",
    "select last_value from numbers",
    "select pg_advisory_xact_lock(1)",
    "select pg_try_advisory_xact_lock_shared(1)",
    "select g.pg_advisory_xact_lock from generate_series(1, 1::int8) g",
    "select pg_notify('a', 'b')",
    "select txid_current_if_assigned()",
    "select pg_is_in_recovery()",
    'select PG_CATALOG . "inet_server_port" ()',
    "select pg_backend_pid()",
    "select pg_postmaster_start_time()",
    "select version()",
    "select current_setting('transaction_read_only')",
    "select current_setting('po' || 'rt')",
    "select set_config('app.a', 'b', true)",
    "select count(*) from pg_stat_activity",
    "select setting from pg_settings limit 1",
    "select cmin from t",
    "select 'now'::timestamptz",
    "show port",
    "explain select 1",
    "table fleeting",
    "table parts",
    "table locking",
    "table of_node",
    "table of_fleeting",
    "table of_catalog",
    "table of_port",
    "select writes()",
    "select writes_atomic()",
    "select hides_a_write()",
    "select notifies()",
    "select locks()",
    "select builds('1')",
    "select becomes('a')",
    "select * from crosstab('select 1, 1, inet_server_port()') as (row int, port int)",
    "/*NO LOAD BALANCE*/ select 1",
    " /*no load balance*/select 1",
    "begin; select 1; commit",
    "begin read only; select 1; commit; update counter set n = n",
    "begin isolation level serializable read only; select 1; commit",
)


def test_whatever_could_differ_stays_on_the_primary(cluster, server):
    connection = server.connect()
    # Twice, since the first use of a name has the catalog checked.
    assert [sql for sql in STAYS * 2 if cluster.where(connection, sql) != PRIMARY] == []
    assert cluster.where(connection) == STANDBY
    # Last, since it pins its client.
    assert cluster.where(connection, "select query_to_xml('select 1', true, true, '')") == PRIMARY


def test_every_road_to_a_function_that_shows_its_node_is_known(cluster, server):
    roads = [
        road
        for road in ROADS.values()
        if len(road.statements) == 1 and road.statements[0].startswith(("select", "table"))
    ]
    with cluster.primary.connect() as owner:
        owner.rows(
            "drop schema if exists roads cascade; create schema roads; set search_path = roads"
        )
        owner.rows(common_schema("perform inet_server_port()"))
        for road in roads:
            owner.rows(road.schema)
    connection = server.connect(startup={"search_path": "roads"})
    statements = [road.statements[0].replace("PUBLIC", "ROADS") for road in roads]
    assert len(statements) > 20
    assert [sql for sql in statements * 2 if cluster.where(connection, sql) != PRIMARY] == []
    assert cluster.where(connection) == STANDBY


def test_a_change_of_stored_code_through_droverd_counts_at_once(cluster, server):
    connection = server.connect()
    connection.rows("create or replace view changing as select 1 as port")
    assert cluster.where(connection, "table changing") == STANDBY
    connection.rows("create or replace view changing as select inet_server_port() as port")
    assert server.value("table changing") == str(cluster.primary.port)


def test_extended_and_prepared_reads_go(cluster, server):
    connection = server.connect()
    sql = "select v from t where id = $1 "
    nodes, reply = where_it_runs(
        cluster, connection, lambda m: wire.extended(sql + m, "2") + wire.SYNC
    )
    assert (nodes, reply.rows) == (STANDBY, [("two",)])
    for name in ("", "named"):
        token = mark()
        connection.exchange(wire.parse(sql + token, name) + wire.SYNC).check()
        for _ in range(2):
            assert connection.exchange(wire.run(name, "1") + wire.SYNC).rows == [("one",)]
        assert cluster.nodes_that_saw(token) == STANDBY
    # The unnamed statement of a read that ran there is the one that the primary runs next.
    connection.exchange(wire.extended("select 7") + wire.SYNC)
    both = wire.run("") + wire.parse("select pg_backend_pid()") + wire.SYNC
    assert connection.exchange(both).rows == [("7",)]


@pytest.mark.parametrize("opening", ["", "begin read only"])
def test_a_read_that_comes_with_its_named_parse_goes(cluster, server, opening):
    connection, direct = server.connect(), cluster.primary.connect()
    for name, sql, more, expected in (
        ("a", "table t", b"", STANDBY),
        ("b", "table t", wire.describe_statement("b"), STANDBY),
        ("c", "select pg_is_in_recovery()", b"", PRIMARY),
        ("d", "select 1 / (id - 1) from t", b"", PRIMARY + STANDBY),
        ("e", "table t", wire.describe_statement("missing"), []),
        ("f", "table missing", b"", PRIMARY),
    ):
        assert connection.query(opening) == direct.query(opening)
        token = mark()
        request = wire.parse(f"{sql} {token}", name) + more + wire.run(name) + wire.SYNC
        reply = connection.exchange(request)
        assert cluster.nodes_that_saw(token) == expected, name
        assert reply == direct.exchange(request), name
        assert connection.query("commit") == direct.query("commit")


def test_a_read_that_may_reset_a_startup_setting_stays(cluster, server):
    look = "select set_config('app.tenant', {}, true)"
    connection = server.connect(startup={"app.tenant": "own"})
    connection.rows("select 1")
    bound = wire.extended(look.format("$1"), None)
    for request in (
        wire.query(f"begin read only; {look.format('nullif(1, 1)::text')}; commit"),
        wire.extended("begin read only") + bound + wire.extended("commit") + wire.SYNC,
    ):
        assert connection.exchange(request).check().rows == [("own",)]


def test_a_group_that_has_written_is_not_split(server):
    connection = server.connect()
    before = int(connection.value("table counter"))
    write = wire.extended("update counter set n = n + 1")
    read = wire.parse("table counter", "read") + wire.run("read")
    reply = connection.exchange(write + read + wire.extended("select 1 / 0") + wire.SYNC)
    assert (reply.rows, reply.sqlstates) == ([(str(before + 1),)], ["22012"])
    assert connection.value("table counter") == str(before)


@pytest.mark.parametrize(("opening", "status"), [("", "I"), ("begin read only", "E")])
def test_a_cancel_between_a_parse_and_its_read_is_kept(cluster, server, opening, status):
    connection = server.connect()
    connection.query(opening)
    connection.send(wire.parse("select pg_sleep(60)") + wire.FLUSH)
    connection.read_until("1")
    with cluster.primary.frozen():
        connection.send(wire.run("") + wire.SYNC)
        wait_until_read(connection)
        connection.cancel()
    reply = connection.read_until()
    assert (reply.kinds, reply.sqlstates, reply.status) == ("EZ", ["57014"], status)
    connection.rows("rollback")
    cluster.wait_for_reads(connection)


@pytest.mark.parametrize("cache_size", [0, 100])
def test_asyncpgs_first_execution_goes(cluster, server, cache_size):
    async def read(connection):
        token = mark()
        rows = await connection.fetch(f"select v from t where id = $1 {token}", 2)
        assert (rows[0]["v"], cluster.nodes_that_saw(token)) == ("two", STANDBY)

    async def run():
        connection = await asyncpg.connect(
            host=server.host, port=server.port, user="app", statement_cache_size=cache_size
        )
        await read(connection)
        async with connection.transaction(readonly=True):
            await read(connection)
        await connection.close()

    asyncio.run(run())


def test_a_read_in_a_pipeline_sees_the_write_before_it(server):
    connection = server.connect()
    step = wire.query("select writes()") + wire.query("table counter")
    rows = connection.exchange(step * 20, count=40).rows
    assert rows[0::2] == rows[1::2]


def test_settings_and_the_role_follow(cluster, server):
    connection = server.connect(startup={"TimeZone": "Asia/Tokyo"})
    connection.rows("set role other")
    for tenant, number in (("a", "1"), ("b", "2")):
        connection.rows(f"select set_config('app.tenant', '{tenant}', false)")
        token = mark()
        reply = connection.query(
            f"select n, current_user, '2020-01-01Z'::timestamptz from rows {token}"
        )
        assert reply.rows == [(number, "other", "2020-01-01 09:00:00+09")]
        assert "S" not in reply.kinds
        assert cluster.nodes_that_saw(token) == STANDBY
    assert connection.parameters.get("in_hot_standby") == by_version(None, v14="off")
    stranger = server.connect()
    assert stranger.rows(
        "select current_user, coalesce(current_setting('app.tenant', true), '')"
    ) == [("app", "")]


@pytest.mark.parametrize(
    ("pin", "unpin"),
    [
        ("create temp table t (n int)", "drop table t"),
        ("listen a", "unlisten a"),
        ("select pg_advisory_lock(5)", "select pg_advisory_unlock(5)"),
        ("set default_transaction_isolation = serializable", "reset all"),
    ],
)
def test_a_pinned_client_stays(cluster, server, pin, unpin):
    connection = server.connect()
    connection.rows(pin)
    assert cluster.where(connection, "table t") == PRIMARY
    connection.rows(unpin)
    assert cluster.where(connection, "table t") == STANDBY


def test_a_client_still_reads_its_own_last_number(cluster, server):
    connection = server.connect()
    drawn = connection.value("select nextval('numbers')")
    if server.settings["pool_mode"] == "session":
        assert cluster.where(connection) == STANDBY
    assert connection.value("select lastval()") == drawn


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        (["begin read only"], STANDBY),
        (["start transaction isolation level read committed, read only"], STANDBY),
        (["begin", "set transaction read only"], STANDBY),
        pytest.param(["set default_transaction_read_only = on", "begin"], STANDBY, marks=since(14)),
        (["begin"], PRIMARY),
        (["begin read only", "set transaction read write"], PRIMARY),
        (["begin read only", "set transaction_read_only = off"], PRIMARY),
        (["begin isolation level repeatable read read only"], STANDBY),
        (["begin isolation level serializable read only"], PRIMARY),
        (["begin read only", "select becomes('a')"], PRIMARY),
        (["begin read only", "savepoint a"], PRIMARY),
    ],
)
def test_which_blocks_read_on_standbys(cluster, server, opening, expected):
    connection = server.connect()
    for sql in opening:
        connection.rows(sql)
    for _ in range(2):
        assert cluster.where(connection, "table t") == expected
        assert connection.status == "T"
    assert connection.query("commit").tags == ["COMMIT"]


def test_a_read_only_block_is_as_on_the_primary(cluster, server):
    connection, writer = server.connect(), cluster.primary.connect()
    connection.rows("begin read only")
    began = connection.value("select now()")
    for tenant, number in (("a", "1"), ("b", "2")):
        connection.rows("set local role other")
        connection.exchange(
            wire.extended("select set_config($1, $2, true)", "app.tenant", tenant) + wire.SYNC
        )
        token = mark()
        assert connection.rows(f"select n from rows {token}") == [(number,)]
        assert cluster.nodes_that_saw(token) == STANDBY
    connection.rows("set local role none")
    assert writer.value("select writes()") == connection.value("table counter")
    assert connection.value("table of_time") == began
    assert connection.value("select pg_is_in_recovery()") == "f"
    assert connection.rows("table fleeting") == []
    connection.rows("commit")
    assert connection.rows("select current_user, count(*) from rows") == [("app", "2")]

    connection.rows("begin read only")
    assert cluster.where(connection) == STANDBY
    assert connection.query("set transaction read write").sqlstates == ["25001"]
    connection.rows("rollback; begin read only")
    assert connection.query("select 1 / 0").sqlstates == ["22012"]
    assert connection.query("select 1").sqlstates == ["25P02"]


@pytest.mark.parametrize("timeout", ["0", "900ms"], ids=["prologue", "replay"])
def test_a_repeatable_read_block_has_one_snapshot_on_both_nodes(cluster, server, timeout):
    connection, writer, slow = (
        server.connect(),
        cluster.primary.connect(),
        cluster.primary.connect(),
    )
    connection.rows(f"table counter; table t; set statement_timeout = '{timeout}'")
    slow.rows("begin; insert into t values (3, 'three')")
    number = writer.value("select writes()")
    connection.rows("begin isolation level repeatable read, read only")
    both, expected = "select n, (select count(*) from t) from counter", [(number, "2")]
    assert cluster.where(connection, both) == STANDBY
    assert cluster.standby.backends("state = 'idle in transaction'")
    slow.rows("commit")
    writer.rows("select writes()")
    assert connection.rows(both) == expected
    assert connection.rows(f"{both} where not pg_is_in_recovery()") == expected
    wait_for(lambda: not cluster.standby.backends("xact_start is not null"), "the twin to end")
    connection.rows("commit")

    # The snapshot is taken on the primary alone, and a commit follows it.
    connection.rows("begin isolation level repeatable read, read only; select 1")
    number = writer.value("delete from t where id = 3; select writes() - 1")
    token = mark()
    assert connection.rows(f"{both} {token}") == [(number, "3")]
    assert cluster.nodes_that_saw(token) == PRIMARY
    connection.rows("commit")

    # The same if the commit is of a transaction that the snapshot lists.
    slow.rows("begin; insert into t values (3, 'three')")
    number = writer.value("select writes()")
    connection.rows("begin isolation level repeatable read, read only; select 1")
    slow.rows("commit")
    assert connection.rows(both) == [(number, "2")]
    writer.rows("delete from t where id = 3")


def test_a_repeatable_read_block_outlives_its_standby(cluster, server):
    connection, writer = server.connect(), cluster.primary.connect()
    connection.rows("begin isolation level repeatable read, read only")
    number = connection.value("table counter")
    writer.rows("select writes()")
    cluster.standby.end_backends(cluster.standby.backends("state = 'idle in transaction'"))
    assert connection.value("table counter") == number
    connection.rows("commit; begin isolation level repeatable read, read only; commit")
    connection.rows("begin isolation level repeatable read, read only")
    assert cluster.where(connection) == STANDBY
    connection.close()
    wait_for(lambda: not cluster.standby.backends("xact_start is not null"), "the twin to end")


def test_a_read_that_comes_with_its_begin_goes(cluster, server):
    connection, direct = server.connect(), cluster.primary.connect()
    for begin, expected in (("begin read only", STANDBY), ("begin read only, nonsense", [])):
        token = mark()
        request = wire.extended(begin) + wire.extended(f"table t {token}") + wire.SYNC
        reply = connection.exchange(request)
        assert cluster.nodes_that_saw(token) == expected
        assert reply == direct.exchange(request)
        assert connection.query("commit") == direct.query("commit")


def test_a_driver_reads_on_the_standby(cluster, server):
    with psycopg.connect(server.dsn(), prepare_threshold=1) as connection:
        connection.read_only = True
        for number in range(4):
            token = mark()
            for _ in range(3):
                assert connection.execute(f"select %s::int {token}", [number]).fetchone() == (
                    number,
                )
            assert 1 in cluster.nodes_that_saw(token)
            connection.commit()


@pytest.mark.parametrize("opening", ["select 1", "begin read only"])
def test_a_cancel_reaches_the_standby(cluster, server, opening):
    connection = server.connect()
    connection.rows(opening)
    connection.send(wire.query("select pg_sleep(60)"))
    cluster.standby.wait_for_sleepers()
    connection.cancel()
    reply = connection.read_until()
    assert (reply.sqlstates, reply.status) == (["57014"], "E" if "begin" in opening else "I")
    assert connection.query("select 1").sqlstates == (["25P02"] if "begin" in opening else [])
    connection.rows("rollback")
    assert cluster.where(connection) == STANDBY


def test_a_transaction_that_was_sent_whole_stays_failed(cluster, server):
    connection = server.connect()
    connection.send(wire.query("begin read only; select pg_sleep(60); commit"))
    cluster.standby.wait_for_sleepers()
    connection.cancel()
    reply = connection.read_until()
    assert (reply.tags, reply.sqlstates, reply.status) == (["BEGIN"], ["57014"], "E")
    assert connection.query("select 1").sqlstates == ["25P02"]
    assert connection.query("rollback").kinds == "CZ"
    # Too much has been passed on for it to run again.
    late = "begin read only; select 1 / (50000 - n) from generate_series(1, 50000) n; commit"
    reply = connection.query(late)
    assert (len(reply.rows), reply.sqlstates, reply.status) == (49999, ["22012"], "E")


def test_a_statement_timeout_is_not_paid_twice(cluster, server):
    connection, token = server.connect(), mark()
    connection.rows("set statement_timeout = '50ms'")
    wait_for(lambda: not connection.query("select pg_sleep(0)").sqlstates, "a quick statement")
    assert connection.query(f"select pg_sleep(60) {token}").sqlstates == ["57014"]
    assert len(cluster.nodes_that_saw(token)) == 1


@pytest.mark.parametrize("protocol", ["simple", "extended"])
@pytest.mark.parametrize("mishap", ["terminated", "conflict"])
def test_a_read_that_a_standby_fails_runs_again(cluster, server, protocol, mishap):
    connection, writer = server.connect(), cluster.primary.connect()
    writer.rows("update t set v = 'one' where id = 1")
    sql = "select v from t where id = 1 and pg_sleep(case v when 'one' then 60 end) is null"
    connection.send(wire.query(sql) if protocol == "simple" else wire.extended(sql) + wire.SYNC)
    cluster.standby.wait_for_sleepers()
    try:
        writer.rows("update t set v = 'uno' where id = 1")
        if mishap == "terminated":
            cluster.standby.end_backends(cluster.standby.backends("wait_event = 'PgSleep'"))
        else:
            cluster.standby.reload({"max_standby_streaming_delay": 0})
            writer.rows("begin; lock t; commit; select txid_current()")
        reply = connection.read_until()
        assert (reply.rows, reply.sqlstates, reply.kinds.count("T")) == ([("uno",)], [], 1)
    finally:
        writer.rows("update t set v = 'one' where id = 1")
        catch_up(cluster.primary, cluster.standby)
        cluster.standby.reload({"max_standby_streaming_delay": "30s"})
    assert cluster.where(connection) == STANDBY


def test_a_long_read_does_not_idle_its_block_out(cluster, server):
    connection = server.connect()
    connection.rows("set idle_in_transaction_session_timeout = '2s'; begin read only")
    assert cluster.where(connection) == PRIMARY
    connection.rows("commit; set idle_in_transaction_session_timeout = '1min'; commit")
    connection.rows("begin read only")
    connection.send(wire.query("select pg_sleep(60)"))
    cluster.standby.wait_for_sleepers()
    idle_since = (
        "select max(state_change) from pg_stat_activity where state = 'idle in transaction'"
    )
    before = cluster.primary.ask(idle_since)
    wait_for(lambda: cluster.primary.ask(idle_since) != before, "the primary to hear of its client")
    connection.cancel()
    assert connection.read_until().sqlstates == ["57014"]
