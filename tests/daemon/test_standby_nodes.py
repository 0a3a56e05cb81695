"""Which standbys take reads: never a stale one, and only those that are right."""

import contextlib
import signal

import pytest
import wire
from browser import Browser
from observe import wait_until_read
from operator_tools import console, metrics, table, wait_for_row, with_http
from standbys import Cluster, add_standby, catch_up, mark

from harness import HarnessError, droverd_binary, run, wait_for
from harness.process import send_signal

WRITE, READ = "update counter set n = n + 1 returning n", "select n from counter"


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(standbys=2) as cluster:
        cluster.primary.sql(
            "create table counter (n int); insert into counter values (0);"
            " create table log (n int); grant all on counter, log to public;"
            " create function f() returns int language sql as 'select 1';"
            " create function g() returns int language sql as 'select 1'",
            database="app",
        )
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    for node in shared_cluster.nodes:
        node.close_clients()


@contextlib.contextmanager
def delayed(cluster, standby):
    standby.reload({"recovery_min_apply_delay": "1h"})
    try:
        yield
    finally:
        standby.reload({"recovery_min_apply_delay": 0})
        catch_up(cluster.primary, standby)


@contextlib.contextmanager
def paused(standby):
    standby.sql("select pg_wal_replay_pause()")
    try:
        yield
    finally:
        standby.sql("select pg_wal_replay_resume()")


def shares(cluster, connection, count):
    tokens = [mark() for _ in range(count)]
    for token in tokens:
        connection.rows(f"select 1 {token}")
    logs = [node.log() for node in cluster.nodes]
    return [sum(token in log for token in tokens) for log in logs]


def test_no_read_misses_a_write(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1))
    reader, through, direct = server.connect(), server.connect(), cluster.primary.connect()
    cluster.wait_for_reads(reader)
    token = mark()
    for writer in (reader, through, direct) * 40:
        assert writer.value(WRITE) == reader.value(f"{READ} {token}")
    direct.rows("set synchronous_commit = off")
    assert direct.value(WRITE) == reader.value(f"{READ} {token}")
    assert cluster.nodes_that_saw(token) == [1]


def test_wal_that_no_commit_has_flushed_is_not_waited_for(cluster, drover):
    server = drover(None, **cluster.settings(0, 1) | {"standby_wait_timeout": "5s"})
    reader, direct = server.connect(), cluster.primary.connect()
    cluster.wait_for_reads(reader)

    direct.rows(f"{WRITE}; commit; begin; insert into log values (1)")
    assert cluster.where(reader) == [1]
    direct.rows("commit")
    # The position now lies past the header of a page that has nothing on it.
    cluster.primary.sql("select txid_current()", "select pg_switch_wal()")
    assert cluster.where(reader) == [1]


def test_a_standby_that_lags_is_passed_over_without_a_wait(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1, 1) | {"standby_wait_timeout": "300ms"})
    reader, writer = server.connect(), cluster.primary.connect()
    cluster.wait_for_reads(reader, 2)
    with delayed(cluster, cluster.nodes[2]):
        for _ in range(40):
            assert writer.value(WRITE) == reader.value(READ)
        wait_for(lambda: shares(cluster, reader, 20) == [0, 20, 0], "the other to take all reads")
    cluster.wait_for_reads(reader, 2)


def test_a_read_that_waits_can_be_cancelled(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1) | {"standby_wait_timeout": "1h"})
    reader = server.connect()
    cluster.wait_for_reads(reader)
    with delayed(cluster, cluster.standby):
        written = cluster.primary.connect().value(WRITE)
        for opening, status in (("", "I"), ("begin read only", "E")):
            for request in (wire.query(READ), wire.extended(READ) + wire.SYNC):
                reader.query(opening)
                reader.send(request)
                wait_until_read(reader)
                reader.cancel()
                reply = reader.read_until()
                assert (reply.kinds, reply.sqlstates, reply.status) == ("EZ", ["57014"], status)
                reader.rows("rollback")
        reader.send(wire.query(READ))
    assert reader.read_until().rows == [(written,)]


def test_a_standby_that_is_paused_frozen_or_down_is_left_out_until_it_is_right(
    cluster, drover, mode
):
    server = drover(None, **cluster.settings(0, 1) | {"standby_wait_timeout": "300ms"})
    reader = server.connect()
    cluster.wait_for_reads(reader)
    with paused(cluster.standby):
        assert cluster.where(reader) == [0]
    cluster.wait_for_reads(reader)
    with cluster.standby.frozen():
        assert shares(cluster, reader, 5) == [5, 0, 0]
    cluster.wait_for_reads(reader)
    cluster.standby.stop("immediate")
    try:
        assert shares(cluster, reader, 5) == [5, 0, 0]
    finally:
        cluster.standby.start()
    cluster.wait_for_reads(reader)


def test_a_pool_may_end_while_a_standby_owes_it_a_check_of_the_catalog(cluster, drover):
    server = drover(None, **cluster.settings(0, 1), pool_mode="transaction", num_workers=1)
    reader, admin = server.connect(), console(server)
    cluster.wait_for_reads(reader)
    cluster.primary.end_backends(cluster.primary.backends("usename = 'app'"))
    (pid,) = cluster.standby.backends("usename = 'app'")
    send_signal(pid, signal.SIGSTOP)
    try:
        reader.send(wire.query("select a_name_that_is_new()"))
        wait_for(
            lambda: [row for row in table(admin, "show backends") if row["state"] != "idle"],
            "the check to be sent",
        )
        reader.close()
        wait_for(lambda: not table(admin, "show backends"), "that backend to be given up")
    finally:
        send_signal(pid, signal.SIGCONT)
    cluster.wait_for_reads(server.connect())


@pytest.mark.parametrize("hold", ["delayed", "paused"])
def test_a_read_that_waits_for_a_lock_which_is_not_replayed_runs_again(cluster, drover, mode, hold):
    server = drover(None, **cluster.settings(0, 1))
    # With a startup setting, its second run must wait for a check of the catalog.
    reader = server.connect(startup={"DateStyle": "ISO"} if hold == "delayed" else {})
    sleeper, writer = server.connect(), cluster.primary.connect()
    cluster.wait_for_reads(reader, sql=READ)
    sleeper.send(wire.query("select pg_sleep(60)"))
    cluster.standby.wait_for_sleepers()
    written = writer.value(f"begin; lock counter; {WRITE}")
    cluster.primary.sql("select pg_logical_emit_message(true, 'to flush', 'the lock')")
    catch_up(cluster.primary, cluster.standby)
    reader.send(wire.query(READ))
    wait_for(lambda: cluster.standby.backends("wait_event = 'relation'"), "the read to wait")
    with delayed(cluster, cluster.standby) if hold == "delayed" else paused(cluster.standby):
        writer.rows("commit")
        assert reader.read_until().rows == [(written,)]
        assert not cluster.standby.backends("wait_event = 'relation'")
        # A read that needs no replay goes on there.
        assert not cluster.primary.backends("wait_event = 'PgSleep'")
        sleeper.cancel()
        assert sleeper.read_until().sqlstates == ["57014"]


def test_a_read_on_a_standby_that_freezes_runs_again(cluster, drover):
    server = drover(None, **cluster.settings(0, 1))
    reader, writer = server.connect(), cluster.primary.connect()
    cluster.wait_for_reads(reader)
    number = writer.value(WRITE)
    reader.send(wire.query(f"select n from counter, pg_sleep(case n when {number} then 60 end)"))
    cluster.standby.wait_for_sleepers()
    sleepers = cluster.standby.backends("wait_event = 'PgSleep'")
    number = writer.value(WRITE)
    with cluster.standby.frozen():
        assert reader.read_until().rows == [(number,)]
    cluster.standby.end_backends(sleepers)


def test_reads_are_shared_by_weight_and_by_the_redirect_lists(cluster, drover):
    lists = {
        "user_redirect_preference_list": "oth.*:2",
        "database_redirect_preference_list": "postgres:primary",
        "app_name_redirect_preference_list": "half:primary(0.5), SPARE:standby",
    }
    server = drover(None, pool_mode="transaction", **cluster.settings(1, 3, 0), **lists)
    plain, other = server.connect(), server.connect("other")
    cluster.wait_for_reads(plain)
    cluster.wait_for_reads(other, 2)
    # Each bound is more than five standard deviations away.
    on_primary, _, on_last = shares(cluster, plain, 400)
    assert (55 < on_primary < 145, on_last) == (True, 0)
    assert shares(cluster, other, 20) == [0, 0, 20]
    assert shares(cluster, server.connect("other", "postgres"), 20) == [20, 0, 0]
    spare = server.connect("other", "postgres", startup={"application_name": "spare"})
    assert shares(cluster, spare, 20) == [0, 20, 0]
    half = server.connect(startup={"application_name": "half"})
    assert 60 < shares(cluster, half, 200)[0] < 140


def test_pgpools_lists_keep_more_on_the_primary(cluster, drover):
    lists = {
        "write_function_list": "public.f, UP.*",
        "primary_routing_query_pattern_list": r"select 2 .*;select \'\;\' .*",
    }
    server = drover(None, **cluster.settings(0, 1), **lists)
    reader = server.connect()
    cluster.wait_for_reads(reader)
    statements = ("select f()", "select upper('a')", "SELECT 2", "select ';'", "select g()")
    assert [cluster.where(reader, sql) for sql in statements] == [[0]] * 4 + [[1]]
    server.reload(write_function_list="", read_only_function_list="f,count,pg_is_in_recovery")
    reader = server.connect()
    cluster.wait_for_reads(reader, sql="select f(), count(*)::text")
    for sql in ("select g()", "select lower('A')", "select pg_is_in_recovery()"):
        assert cluster.where(reader, sql) == [0]


def test_eventual_reads_lag_within_the_thresholds(cluster, drover, mode):
    users = {"other": "read_consistency=eventual"}
    settings = cluster.settings(0, 1) | {"standby_wait_timeout": "300ms", "delay_threshold": "1MB"}
    server = drover(None, users=users, **settings)
    strict, eventual = server.connect(), server.connect("other")
    writer = cluster.primary.connect()
    cluster.wait_for_reads(eventual, sql=READ)
    old = strict.value(READ)
    catch_up(cluster.primary, cluster.standby)
    with delayed(cluster, cluster.standby):
        new = writer.value(WRITE)
        wait_for(lambda: eventual.value(READ) == old, "an old value")
        assert strict.value(READ) == new
        server.reload(delay_threshold_by_time="1ms")
        eventual = server.connect("other")
        wait_for(lambda: shares(cluster, eventual, 10) == [10, 0, 0], "the limit in time")
        server.reload(delay_threshold_by_time=0)
        eventual = server.connect("other")
        wait_for(lambda: eventual.value(READ) == old, "an old value")
        writer.rows("insert into log select generate_series(1, 30000)")
        wait_for(lambda: shares(cluster, eventual, 10) == [10, 0, 0], "the limit in bytes")


def test_each_route_balances_by_itself(cluster, drover):
    ports = ",".join(str(node.port) for node in cluster.nodes[:2])
    hosts = f"host=127.0.0.1,127.0.0.1 port={ports} dbname=app"
    databases = {"plain": hosts, "spread": f"{hosts} load_balance_mode=on pool_mode=transaction"}
    server = drover(None, databases=databases, standby_wait_timeout="20s")
    cluster.wait_for_reads(server.connect(database="spread"))
    assert shares(cluster, server.connect(database="plain"), 30) == [30, 0, 0]


def test_a_standby_on_which_the_connect_query_fails_is_not_used(cluster, drover, mode):
    databases = {
        "sets": "dbname=app connect_query='set app.k = 1'",
        "writes": "dbname=app connect_query='set app.k = 1; insert into log values (0)'",
    }
    server = drover(None, databases=databases, **cluster.settings(0, 1))
    cluster.wait_for_reads(server.connect(database="sets"))
    for database in databases:
        reader = server.connect(database=database)
        assert [reader.value("select current_setting('app.k', true)") for _ in range(5)] == [
            "1"
        ] * 5


def test_a_standby_with_other_defaults_is_not_used(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1))
    reader, shown = server.connect(), "select '2020-01-01Z'::timestamptz, '\\x41'::bytea"
    direct = cluster.primary.connect()

    def has_been_noticed():
        assert reader.rows(shown) == direct.rows(shown)
        return "node 1 takes no reads of this user" in server.log()

    for node, name, value in (
        (cluster.standby, "TimeZone", "Asia/Tokyo"),
        (cluster.standby, "bytea_output", "escape"),
        (cluster.primary, "bytea_output", "escape"),
    ):
        cluster.wait_for_reads(reader)
        node.reload({name: value})
        try:
            for _ in range(5):
                wait_for(has_been_noticed, "the other default to be noticed")
        finally:
            node.reload({name: None})


def test_new_defaults_of_a_role_are_followed(cluster, drover, mode):
    server = drover(None, auth_cache_ttl=0, **cluster.settings(0, 1))
    old = server.connect("other")
    cluster.wait_for_reads(old)
    cluster.primary.sql("alter role other set app.a = 'new'")
    try:
        new = server.connect("other")
        assert {new.value("select current_setting('app.a')") for _ in range(5)} == {"new"}
        cluster.wait_for_reads(new)
        if mode == "session":
            assert old.value("select current_setting('app.a', true)") is None
    finally:
        cluster.primary.sql("alter role other reset all")


def test_a_part_of_a_date_style_means_the_same_on_a_standby(cluster, drover):
    cluster.primary.sql("alter role other set datestyle = 'ISO, DMY'")
    try:
        server = drover(None, pool_mode="transaction", **cluster.settings(0, 1))
        reader = server.connect("other", startup={"DateStyle": "ISO"})
        cluster.wait_for_reads(reader)
        assert cluster.where(reader) == [1]
        assert reader.value("select '01/02/2020'::date") == "2020-01-02"
    finally:
        cluster.primary.sql("alter role other reset all")


def test_clients_read_on_across_an_upgrade(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1, 1))
    reader = server.connect()
    assert console(server).query("detach 2").tags == ["DETACH"]
    reader.exchange(wire.parse(READ, "s") + wire.SYNC).check()
    reader.rows("set app.a = 'kept'")
    cluster.wait_for_reads(reader)
    old = server.pid
    assert server.control("upgrade").returncode == 0

    def is_done():
        assert reader.value(WRITE) == reader.exchange(wire.run("s") + wire.SYNC).rows[0][0]
        return old not in server.pids()

    wait_for(is_done, "the old daemon to end")
    cluster.wait_for_reads(reader)
    assert shares(cluster, reader, 10) == [0, 10, 0]
    assert reader.value("select current_setting('app.a')") == "kept"


@pytest.mark.parametrize("checker", ["postgres", "other"])
def test_only_the_primarys_timeline_is_read(drover, checker):
    with Cluster(standbys=2) as cluster:
        primary, promoted, follower = cluster.nodes
        primary.sql("create table t as select 'old' v; grant all on t to app", database="app")
        settings = cluster.settings(0, 1, 1) | {"sr_check_user": checker}
        server = drover(None, pool_mode="transaction", **settings)
        reader = server.connect()
        for node in (1, 2):
            cluster.wait_for_reads(reader, node)

        promoted.promote()
        promoted.sql("update t set v = 'new'", database="app")
        assert shares(cluster, reader, 20) == [0, 0, 20]
        source = f"host={promoted.path} port={promoted.port} user=postgres"
        follower.sql(f"alter system set primary_conninfo = '{source}'", "select pg_reload_conf()")
        catch_up(promoted, follower)
        assert {reader.value("table t") for _ in range(20)} == {"old"}

        primary.stop("immediate")
        wait_for(lambda: "clients now go to node 1" in server.log(), "the move")
        promoted.sql("checkpoint")
        catch_up(promoted, follower)
        follower.sql("checkpoint")
        reader = server.connect()
        cluster.wait_for_reads(reader, 2)
        assert reader.value("table t") == "new"


def test_a_standby_of_a_copy_of_the_cluster_is_not_read(cluster, drover, own_postgres):
    stranger = own_postgres()  # with the same system identifier and timeline
    stranger.sql(*["select txid_current()", "select pg_switch_wal()"] * 8)
    with add_standby(stranger, log_statement="all") as standby:
        server = drover(None, **cluster.settings(0, 1) | {"backend_port1": standby.port})
        wait_for(lambda: "takes no reads" in server.log(), "the standby to be judged")
        assert shares(cluster, server.connect(), 5) == [5, 0, 0]


def test_detach_takes_a_standby_out_and_lets_its_reads_finish(cluster, drover, mode):
    server = drover(None, **cluster.settings(0, 1))
    reader, slow, admin = server.connect(), server.connect(), console(server)
    cluster.wait_for_reads(reader)
    slow.send(wire.query("select pg_sleep(60)"))
    cluster.standby.wait_for_sleepers()
    for command, sqlstate in (("detach 0", "55000"), ("detach 7", "42704"), ("attach x", "42704")):
        assert admin.query(command).sqlstates == [sqlstate]
    assert admin.query("DETACH 1").tags == ["DETACH"]
    server.reload()
    assert shares(cluster, reader, 10) == [10, 0, 0]
    row = table(admin, "show pool_nodes")[1]
    assert (row["status"], row["pg_status"], row["replication_state"]) == ("down", "up", "detached")
    cluster.standby.wait_for_sleepers()
    slow.cancel()
    assert slow.read_until().sqlstates == ["57014"]
    wait_for(lambda: not cluster.standby.backends("datname = 'app'"), "its backends to close")
    assert admin.query("attach app 1").tags == ["ATTACH"]
    cluster.wait_for_reads(reader)


def test_operators_see_each_nodes_reads_its_lag_and_why_reads_fell_back(cluster, drover):
    server = drover(
        None, **cluster.settings(0, 1) | with_http() | {"standby_wait_timeout": "300ms"}
    )
    reader, admin = server.connect(startup={"DateStyle": "ISO"}), console(server)
    cluster.wait_for_reads(reader)

    def counts():
        return [int(row["select_cnt"]) for row in table(admin, "show pool_nodes")]

    def figure(name, node, more=""):
        labels = f'node="{node}",host="127.0.0.1",port="{cluster.nodes[node].port}"{more}'
        return metrics(server)[f"{name}{{{labels}}}"]

    before = counts()
    ran = shares(cluster, reader, 10)
    reader.rows("select pg_backend_pid()")
    assert counts() == [before[0] + ran[0] + 1, before[1] + ran[1]]
    assert figure("node_reads_total", 1) == counts()[1]
    wait_for(
        lambda: (
            reader.query("select 1 / 0") and figure("read_fallbacks_total", 0, ',reason="error"')
        ),
        "a read that has failed there",
    )
    with delayed(cluster, cluster.standby):
        reader.rows(WRITE)
        wait_for(lambda: figure("node_lag_seconds", 1) > 0.3, "the lag to show")
        assert figure("node_lag_bytes", 1) > 0
        assert int(table(admin, "show pool_nodes")[1]["replication_delay"]) > 0
        assert shares(cluster, reader, 5) == [5, 0, 0]
        assert figure("read_fallbacks_total", 0, ',reason="lag"') == 5
        with Browser() as browser:
            browser.open(f"http://127.0.0.1:{server.settings['http_port']}/")
            browser.wait_for_text("reads", "lag: 5")
    wait_for_row(admin, "show pool_nodes", node_id="1", replication_delay="0")


@pytest.mark.parametrize(
    ("name", "value", "flaw"),
    [
        ("write_function_list", "f,(", "'(': Unmatched"),
        ("primary_routing_query_pattern_list", "a;[", "'[': "),
        ("user_redirect_preference_list", "reports", "a name, a colon and a target"),
        ("database_redirect_preference_list", "a:replica", "primary, standby or a node's number"),
        ("app_name_redirect_preference_list", "a:1(1.5)", "between 0 and 1"),
    ],
)
def test_a_bad_list_is_named(tmp_path, name, value, flaw):
    (tmp_path / "a.conf").write_text(f"load_balance_mode = on\n{name} = '{value}'\n")
    with pytest.raises(HarnessError) as refusal:
        run([droverd_binary(), "--check", "-f", tmp_path / "a.conf"])
    assert f"a.conf:2: {name} has a bad entry" in str(refusal.value)
    assert flaw in str(refusal.value)
