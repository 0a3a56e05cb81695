"""Routes at the console drover: what is shown of them, and the commands for one database."""

import pytest
import wire
from bouncers import route
from observe import eventually
from operator_tools import ADMIN, console, document, metrics, table, wait_for_row, with_http
from test_http import check_with_promtool
from traffic import SLEEP

from harness import free_port, wait_for


@pytest.fixture
def server(drover, postgres, mode):
    databases = {"shop": route(postgres), "Blog": route(postgres), "*": ""}
    return drover(databases=databases, stats_users="other", **ADMIN)


def test_pause_disable_and_kill_touch_one_database(server, postgres):
    admin, bystander = console(server), server.connect("app", "Blog")
    server.value("select 1", "app", "shop")
    assert admin.query("pause shop").kinds == "CZ"
    assert {row["database"] for row in table(admin, "show backends")} <= {"Blog"}
    late = server.begin_login("app", "shop", startup={"work_mem": "5MB"})
    wait_for_row(admin, "show pools", database="shop", clients_waiting="1", paused="t")
    assert bystander.value("select 1") == "1"
    assert "shop is still paused" in admin.query("resume").of("N")[0].fields["M"]
    admin.rows("resume shop")
    assert late.finish_login().value("select 1") == "1"

    admin.rows("disable shop")
    with pytest.raises(wire.ServerError, match="disabled"):
        server.connect("app", "shop")
    assert late.value("select 1") == "1"
    admin.rows("enable shop")

    idle = server.connect("app", "shop")
    late.send(SLEEP)
    postgres.wait_for_sleepers()
    assert admin.query("kill shop").tags == ["KILL"]
    assert [client.read_to_end().sqlstates for client in (late, idle)] == [["57P01"]] * 2
    postgres.wait_for_sleepers(0)
    wait_for_row(admin, "show databases", database="shop", paused="t", clients="0", backends="0")
    assert bystander.value("select 1") == "1"
    admin.rows("resume shop")
    assert server.value("select 1", "app", "shop") == "1"

    admin.rows("disable unused")
    wait_for_row(admin, "show databases", database="unused", disabled="t")


def test_wait_close_follows_reconnect_and_a_reload(drover, postgres):
    databases = {"shop": route(postgres), "blog": route(postgres)}
    server = drover(pool_mode="transaction", databases=databases, **ADMIN)
    admin, shop, blog = console(server), *(server.connect("app", name) for name in databases)
    kept = blog.backend_pid()
    blog.rows("begin")
    server.configure({"databases": databases | {"shop": route(postgres, "timezone=CET")}})
    for command in ("reconnect shop", "reload"):
        shop.rows("begin")
        old = shop.backend_pid()
        admin.rows(command)
        assert not admin.send(wire.query("wait_close")).has_input(0.2)
        shop.rows("commit")
        assert admin.read_until().tags == ["WAIT_CLOSE"]
        assert str(old) not in [row["backend_pid"] for row in table(admin, "show backends")]
    blog.rows("commit")
    assert blog.backend_pid() == kept
    for command in ("pause", "kill", "disable", "reconnect", "wait_close", "resume"):
        assert admin.query(f"{command} nowhere").sqlstates == ["3D000"]


def test_stats_users_only_look(server):
    reader = server.connect("other", "drover")
    assert reader.query("show clients").tags == ["SHOW"]
    for sql in ("reload", "pause", "kill shop", "kill_client 1", "disable shop", "shutdown"):
        assert reader.query(sql).sqlstates == ["42501"]
    assert reader.query("set application_name = 'x'").tags == ["SET"]


@pytest.mark.parametrize("how", ["", "wait_for_servers", "wait_for_clients"])
def test_shutdown(drover, how):
    server = drover(pool_mode="transaction", **ADMIN)
    busy, idle, admin = server.connect(), server.connect(), console(server)
    busy.rows("begin")
    admin.send(wire.query(f"shutdown {how}"))
    if how:
        wait_for(lambda: "STOPPING" in server.control("status").stdout, "the stop")
        assert busy.query("commit").tags == ["COMMIT"]
    if how == "wait_for_clients":
        assert idle.value("select 1") == "1"
        server.close_clients()
    assert server.process.wait_until_gone(30) == 0


def test_every_view_shows_routes(drover, postgres):
    gone = free_port()
    databases = {
        "shop": route(postgres, "pool_size=3"),
        "reports": route(postgres, "user=other pool_mode=session"),
        "pair": f"host=127.0.0.1,127.0.0.1 port={gone},{postgres.port} dbname=app",
    }
    users = {"other": "pool_size=5"}
    server = drover(pool_mode="transaction", databases=databases, users=users, **with_http())
    clients = {name: server.connect("app", name) for name in databases}
    admin, port = console(server), str(postgres.port)

    def shown(view, *columns):
        return {row["database"]: tuple(row[c] for c in columns) for row in table(admin, view)}

    assert shown("show databases", "port", "dbname", "forced_user", "pool_mode", "clients") == {
        "pair": (port, "app", None, "transaction", "1"),
        "reports": (port, "app", "other", "session", "1"),
        "shop": (port, "app", None, "transaction", "1"),
    }
    pools = {
        "pair": ("app", "transaction", "20"),
        "reports": ("other", "session", "5"),
        "shop": ("app", "transaction", "3"),
    }
    assert shown("show pools", "user", "pool_mode", "pool_size") == pools
    assert set(shown("show backends", "port").values()) == {(port,)}
    nodes = [(str(gone), "down"), (port, "up")]
    eventually(lambda: [row[2:4] for row in clients["pair"].rows("show pool_nodes")], nodes)
    assert (len(clients["shop"].rows("show pool_nodes")), len(admin.rows("show pool_nodes"))) == (
        1,
        3,
    )

    admin.rows("disable shop")
    status = document(server, "/status")
    found = {p["database"]: (p["user"], p["pool_mode"], str(p["size"])) for p in status["pools"]}
    assert found == pools
    assert (status["routes"][0]["database"], status["routes"][0]["disabled"]) == ("shop", True)
    assert [node["primary"] for node in status["nodes"] if node["cluster"] == "pair"] == [
        False,
        True,
    ]
    samples = metrics(server)
    assert samples['route_disabled{database="shop"}'] == 1
    assert samples['pool_max_backends{database="reports",user="other",pool_mode="session"}'] == 5
    assert samples[f'node_up{{cluster="pair",node="0",host="127.0.0.1",port="{gone}"}}'] == 0
    check_with_promtool(server)
    text = server.control("status").stdout
    assert f"session      reports -> other@127.0.0.1:{port}/app\n" in text
    assert f"shop -> 127.0.0.1:{port}/app, DISABLED" in text


def test_many_lost_servers_are_counted_and_not_all_listed(drover):
    port = free_port()
    databases = {f"d{n}": f"host=127.0.0.{n} port={port}" for n in range(1, 71)}
    server = drover(databases=databases, **with_http())
    eventually(lambda: {node["status"] for node in document(server, "/status")["nodes"]}, {"down"})
    problems = document(server, "/status")["problems"]
    assert [problem["detail"] for problem in problems] == ["", "", "The same holds for 67 more."]
    assert "and 50 more nodes" in server.control("status").stdout
