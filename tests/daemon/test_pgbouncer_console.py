"""The console pgbouncer: beside a real PgBouncer on the same files, and as its tools use it."""

import os
import re
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
import wire
from bouncers import IniDrover, PgBouncer, route
from observe import eventually
from operator_tools import table, wait_for_row
from traffic import SLEEP

from harness import wait_for

TYPES = {17: "bytea", 20: "int8", 23: "int4", 25: "text", 1700: "numeric"}
COLUMNS = {
    name.rstrip(":"): columns
    for name, *columns in map(
        str.split, (Path(__file__).parent / "pgbouncer/columns.txt").read_text().splitlines()[1:]
    )
}


def databases(postgres):
    return {
        "shop": route(postgres, "pool_size=1 max_db_connections=9"),
        "Legacy": route(postgres, "user=other pool_mode=session"),
        "*": f"host={postgres.host} port={postgres.port}",
    }


def start(kind, postgres, **settings):
    users = {"other": "max_user_connections=7"}
    return kind(databases(postgres), users, pool_mode="transaction", **settings)


@pytest.fixture
def ours(postgres):
    with start(IniDrover, postgres) as server:
        yield server


@pytest.fixture
def both(ours, postgres):
    with start(PgBouncer, postgres) as theirs:
        yield ours, theirs


def columns_of(client, view):
    described = client.query(f"SHOW {view};").check().of("T")[0]
    return [f"{name}:{TYPES[oid]}" for name, oid, _ in described.columns]


def outcome(client, sql):
    """The tag and rows, or the error."""
    reply = client.query(sql)
    errors = [(message.fields["C"], message.fields["M"]) for message in reply.of("E")]
    return errors or (reply.tags, reply.rows)


def test_columns_and_parameters_are_pgbouncers(both):
    ours, theirs = (server.console() for server in both)
    assert {view: columns_of(ours, view) for view in COLUMNS} == COLUMNS
    for view in ("pools", "databases", "clients", "stats", "config", "lists", "users", "totals"):
        # Whichever release that is, what it has is there in the same order.
        older = [c.replace("reserve_pool:", "reserve_pool_size:") for c in columns_of(theirs, view)]
        assert [column for column in COLUMNS[view] if column in older] == older
    assert ours.parameters == theirs.parameters | {"server_version": "1.25.2/bouncer"}
    assert ours.rows("show version") == [("PgBouncer 1.25.2",)]
    assert ours.query("show help").kinds == theirs.query("show help").kinds == "NCZ"


def test_the_same_clients_give_the_same_rows(both):
    views = {
        "databases": "name host database force_user pool_size pool_mode max_connections "
        "current_connections paused disabled",
        "pools": "database user cl_active cl_waiting sv_active sv_idle sv_login pool_mode",
        "clients": "type user database addr local_addr close_needed application_name",
        "servers": "type user database state addr port local_addr close_needed tls",
        "stats_totals": "database bytes_received bytes_sent",
    }
    seen = []
    for server in both:
        holder, waiter = (server.connect("app", "shop") for _ in range(2))
        holder.rows("select 1")
        holder.rows("begin")
        server.connect("app", "Legacy", host=server.path).rows("select 2")
        server.value("select 3")
        waiter.send(wire.query("select 4"))
        admin = server.console()
        wait_for_row(admin, "show pools", database="shop", cl_waiting="1")
        wait_for_row(admin, "show pools", database="app", cl_active="0", sv_idle="1")
        rows = {view: table(admin, f"show {view}") for view in views}
        admin.rows("reconnect Legacy")
        assert wait_for_row(admin, "show servers", close_needed="1")["database"] == "Legacy"
        clients = {row["link"]: row["ptr"] for row in table(admin, "show clients") if row["link"]}
        servers = {row["ptr"]: row["link"] for row in table(admin, "show servers") if row["link"]}
        assert (len(clients), clients) == (2, servers)
        linked = wait_for_row(admin, "show servers", database="shop")
        assert int(linked["remote_pid"]) == holder.backend_pid()
        assert wait_for_row(admin, "show clients", addr="unix")["remote_pid"] == str(os.getpid())
        seen.append(
            {
                view: sorted(str([row[name] for name in names.split()]) for row in rows[view])
                for view, names in views.items()
            }
        )
        holder.close()
        waiter.read_until()
    for view in views:
        assert seen[0][view] == seen[1][view]


def test_commands_have_the_same_outcomes(postgres):
    script = """
        resume; resume shop; pause pgbouncer; disable; enable; disable pgbouncer; kill pgbouncer;
        reconnect pgbouncer; wait_close pgbouncer; show nothing; select 1; pause a-b; reload x;
        PAUSE Legacy; resume legacy; RESUME "Legacy"; pause; pause; pause shop; kill shop; resume;
        disable shop; enable shop; reconnect; wait_close shop; reload; show DateStyle;
        select client_encoding; set timezone = 'CET'; set default_pool_size to 7;
        set pool_mode = 'session'; suspend; pause; resume"""
    commands = [command.strip() for command in script.split(";")]
    named = {"shop": route(postgres), "Legacy": route(postgres)}
    scripts = {
        "postgres": [*commands, "pause nowhere", "disable nowhere", "kill nowhere"],
        "other": [*commands, "shutdown", "show fds"],
    }
    with IniDrover(named) as drover, PgBouncer(named) as pgbouncer:
        for user, statements in scripts.items():
            ours, theirs = drover.console(user), pgbouncer.console(user)
            for sql in statements:
                assert outcome(ours, sql) == outcome(theirs, sql), sql


def test_who_may_enter(both):
    for server in both:
        with pytest.raises(wire.ServerError, match="08P01: not allowed"):
            server.console("app")
        with pytest.raises(wire.ServerError):
            server.console("pgbouncer")
    ours = both[0]
    assert ours.console("pgbouncer", host=ours.path).query("reload").tags == ["RELOAD"]
    assert ours.connect("other", "drover").query("reload").sqlstates == ["42501"]
    assert "shop" in {row[0] for row in ours.connect("other", "drover").rows("show databases")}
    ours.rewrite({}, auth_type="any")
    ours.console().rows("reload")
    anybody = ours.console("anybody")
    assert anybody.query("show pools").tags == ["SHOW"]
    assert anybody.query("pause").sqlstates == ["08P01"]


def test_set_lasts_until_a_reload_and_reads_no_file(ours, postgres):
    def setting(key):
        return wait_for_row(admin, "show config", key=key)["value"]

    admin = ours.console()
    ours.rewrite(databases(postgres), max_client_conn=55)
    admin.rows("set max_client_conn = 1")
    admin.rows("SET default_pool_size = '3'")
    assert (setting("max_client_conn"), setting("pool_mode")) == ("1", "transaction")
    assert wait_for_row(admin, "show databases", name="Legacy")["pool_size"] == "3"
    ours.connect()
    with pytest.raises(wire.ServerError, match="max_client_conn"):
        ours.connect()
    for wrong in ("pool_mode = never", "listen_port = 1", "nothing = 1"):
        with pytest.raises(wire.ServerError, match=f"08P01: SET failed.*{wrong.split()[0]}"):
            admin.rows(f"set {wrong}")
    admin.rows("reload")
    assert (setting("max_client_conn"), setting("default_pool_size")) == ("55", "20")
    ours.rewrite(databases(postgres), max_client_conn="many")
    assert admin.query("reload").sqlstates == ["F0000"]


def test_pause_waits_for_sessions_and_outlasts_its_client(ours):
    session, admin, watcher = ours.connect("app", "Legacy"), ours.console(), ours.console()
    session.rows("select 1")
    admin.send(wire.query("pause"))
    wait_for_row(watcher, "show state", key="paused", value="yes")
    assert session.value("select 2") == "2"
    assert not admin.has_input(0.2)
    session.terminate()
    assert admin.read_until().kinds == "CZ"
    watcher.rows("resume")

    ours.connect("app", "shop").rows("begin")
    admin.send(wire.query("pause shop"))
    wait_for_row(watcher, "show databases", name="shop", paused="1")
    admin.close()
    wait_for_row(watcher, "show pools", database="pgbouncer", cl_active="1")
    assert watcher.query("resume shop").tags == ["RESUME"]


def test_suspend_holds_sessions_too(ours):
    session, admin = ours.connect("app", "Legacy"), ours.console()
    session.rows("select 1")
    admin.rows("suspend")
    assert admin.rows("show state") == [("active", "no"), ("paused", "no"), ("suspended", "yes")]
    assert not session.send(wire.query("select 2")).has_input(0.2)
    admin.rows("resume")
    assert session.read_until().rows == [("2",)]


@pytest.mark.parametrize("how", ["", "wait_for_servers", "wait_for_clients"])
def test_shutdown(ours, how):
    busy, idle, admin = ours.connect(), ours.connect(), ours.console()
    busy.rows("begin")
    admin.send(wire.query(f"shutdown {how}"))
    if how:
        assert admin.read_until().tags == ["SHUTDOWN"]
        admin.close()
        wait_for(lambda: "STOPPING" in ours.control("status").stdout, "the stop")
        assert busy.query("commit").tags == ["COMMIT"]
    if how == "wait_for_clients":
        assert idle.value("select 1") == "1"
        ours.close_clients()
    assert ours.process.wait_until_gone(30) == 0


def test_statistics_are_real(postgres):
    with start(IniDrover, postgres, stats_period=1) as server:
        admin, client = server.console(), server.connect("app", "shop")
        before = wait_for_row(admin, "show stats_totals", database="shop")
        requests = [wire.query(sql) for sql in ("begin", "select pg_sleep(0.05)", "commit")]
        requests += [wire.parse("select 1", "s") + wire.SYNC, *[wire.run("s") + wire.SYNC] * 2]
        replies = [client.exchange(request).check() for request in requests]
        after = wait_for_row(admin, "show stats_totals", database="shop", query_count="6")
        grown = {name: int(after[name]) - int(before[name]) for name in list(after)[1:]}
        assert grown.pop("xact_time") >= grown.pop("query_time") >= 50_000
        del grown["wait_time"]
        assert grown == {
            "server_assignment_count": 4,
            "xact_count": 4,
            "query_count": 6,
            "bytes_received": sum(map(len, requests)),
            "bytes_sent": sum(len(message.body) + 5 for reply in replies for message in reply),
            "client_parse_count": 1,
            "server_parse_count": 1,
            "bind_count": 2,
        }
        assert dict(admin.rows("show totals"))["total_query_count"] == "6"

        def averages():
            client.rows("select pg_sleep(0.02)")
            row = wait_for_row(admin, "show stats", database="shop")
            return int(row["avg_query_count"]) > 0 and int(row["avg_query_time"]) >= 20_000

        wait_for(averages, "the averages to follow")
        wait_for(lambda: re.search(r"stats: .* in \d+ B/s.* query [1-9]", server.log()), "a line")
        wait_for_row(admin, "show stats_averages", database="shop", query_time="0", xact_count="0")


def test_a_cancel_reaches_the_figures_and_ends(ours, postgres):
    client, admin = ours.connect("app", "shop"), ours.console()
    client.send(SLEEP)
    postgres.wait_for_sleepers()
    assert {row["state"] for row in table(admin, "show active_sockets")} >= {"sv_active"}
    client.cancel()
    assert client.read_until().sqlstates == ["57014"]
    wait_for_row(admin, "show pools", database="shop", sv_idle="1", cl_active_cancel_req="0")


def test_what_pgbouncer_exporter_sends(ours):
    """As version 0.12.1 does through lib/pq. It wants labels as text or int4, and numbers."""
    ours.value("select 1")
    startup = {"client_encoding": "UTF8", "datestyle": "ISO, MDY", "extra_float_digits": "2"}
    exporter = ours.console("other", startup=startup)
    asked = ["SHOW STATS", "SHOW VERSION;", "SHOW LISTS;", "SHOW CONFIG;", "SHOW CLIENTS;"]
    asked += ["SHOW databases;", "SHOW stats_totals;", "SHOW pools;"]
    _, version, lists, config, clients, names, totals, pools = (table(exporter, q) for q in asked)
    assert list(version[0]) == ["version"]
    items = {row["list"]: int(row["items"]) for row in lists}
    assert (items["databases"], items["pools"]) == (len(names), len(pools)) == (4, 2)
    values = {row["key"]: row["value"] for row in config if row["changeable"]}
    assert (values["max_client_conn"], values["max_user_connections"]) == ("100", "0")
    assert ("pgbouncer", "other", "idle") in {
        (r["database"], r["user"], r["state"]) for r in clients
    }
    assert (totals[0]["database"], totals[0]["query_count"]) == ("app", "1")


def test_what_cloudnativepg_sends(ours):
    """Its manager and exporter read by position, and fail on any value that is no whole number."""
    startup = {"client_encoding": "UTF8", "datestyle": "ISO"}
    manager = ours.console("pgbouncer", host=ours.path, startup=startup)
    assert manager.parameters["standard_conforming_strings"] == "on"
    client = ours.connect()
    client.rows("select 1")
    assert [len(row) for row in manager.rows("SHOW LISTS;")] == [2] * 14
    for row in manager.rows("SHOW POOLS;"):
        assert (len(row), row[16], all(value.isdigit() for value in row[2:15])) == (17, None, True)
    for row in manager.rows("SHOW STATS;"):
        assert (len(row), all(value.isdigit() for value in row[1:])) == (23, True)
    manager.rows("PAUSE")
    eventually(lambda: manager.rows("SHOW SERVERS"), [])
    client.send(wire.query("select 2"))
    wait_for_row(manager, "SHOW POOLS;", cl_waiting="1")
    manager.rows("RELOAD")
    manager.rows("RESUME")
    assert client.read_until().rows == [("2",)]


def test_a_driver_may_ask_for_binary_values(ours):
    ours.value("select repeat('x', 123456)")
    with psycopg.connect(ours.dsn("other", "pgbouncer")) as connection:
        for view in ("pools", "stats_totals"):
            as_text, as_binary = (
                connection.execute(f"show {view}", binary=binary).fetchall()
                for binary in (False, True)
            )
            assert as_text == as_binary
        assert as_binary[0][5] > Decimal(123456)
