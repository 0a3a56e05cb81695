"""The live page in a real browser, and what /status, `droverd status` and the metrics say."""

import json
import signal
import socket

import pytest
import wire
from bouncers import route
from browser import Browser
from observe import eventually
from operator_tools import console, document, metrics, request, table, wait_for_row, with_http

from harness import bindir_of_at_least, wait_for

BY_TRANSACTION = {"pool_mode": "transaction", "num_workers": 1}
QUERY = wire.query("select 1")
REFRESH_SOONER = "const later = setTimeout; setTimeout = (what, ms) => later(what, ms / 5);"


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


class Page:
    def __init__(self, browser, server):
        self.browser, self.evaluate = browser, browser.evaluate
        self.shows = browser.wait_for_text
        browser.open(f"http://{server.host}:{server.settings['http_port']}/", REFRESH_SOONER)
        self.shows("identity", "pid")

    def text(self, element_id):
        return self.evaluate(f"document.getElementById('{element_id}').textContent")

    def colour(self):
        return self.evaluate("document.getElementById('verdict').className")

    def tile(self, label):
        """Its figure, and the note under that."""
        tiles = """[...document.querySelectorAll('.figure')]
            .map(tile => [...tile.children].map(part => part.textContent))"""
        return next(tuple(rest) for name, *rest in self.evaluate(tiles) if name == label)

    def await_refreshes(self, count=2):
        known = self.evaluate("samples.length")
        wait_for(lambda: self.evaluate("samples.length") >= known + count, "the page to refresh")


@pytest.fixture
def open_page(browser):
    yield lambda server: Page(browser, server)
    assert browser.heard("Runtime.exceptionThrown") == []
    browser.close_page()


def named(server, name, *args):
    return server.connect(*args, startup={"application_name": name})


def id_of(server, name):
    with console(server) as admin:
        return next(r["id"] for r in table(admin, "show clients") if r["application_name"] == name)


def test_a_quiet_daemon_shows_postgres_stop_and_start(drover, own_postgres, open_page):
    postgres = own_postgres()
    server = drover(postgres, **with_http())
    page = open_page(server)
    page.shows("nodes", "up, primary")
    for change, word, colour in (postgres.stop, "down", "bad"), (postgres.start, "up", ""):
        change()
        page.shows("nodes", f" {word}")
        assert page.colour() == colour
        assert ("cannot be reached" in page.text("verdict")) == (word == "down")
        assert "Waiting: 0" not in page.text("verdict")


def test_one_look_after_a_long_time_is_fresh(drover, own_postgres, clock):
    postgres = own_postgres()
    server = drover(postgres, env=clock.env, **with_http())
    up = f'node_up{{node="0",host="127.0.0.1",port="{postgres.port}"}}'
    looks = [
        lambda: document(server, "/status")["nodes"][0]["status"] == "up",
        lambda: ", up, primary" in server.control("status").stdout,
        lambda: metrics(server)[up] == 1,
    ]
    for is_up, look in enumerate([*looks, looks[1]]):
        (postgres.start if is_up % 2 else postgres.stop)()
        clock.advance(ms=4000)
        assert look() == bool(is_up % 2)


def test_a_server_that_hangs_is_down(drover):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = drover(backend_port0=silent.getsockname()[1], connect_timeout=0, **with_http())
        assert "PROBLEM    PostgreSQL at 127.0.0.1" in server.control("status").stdout


def test_a_standby_is_never_called_the_primary(drover, pair, open_page):
    primary, standby = pair
    primary.stop()
    second = {"backend_hostname1": "127.0.0.1", "backend_port1": standby.port}
    server = drover(primary, databases={"*": "", "copy": route(standby)}, **second, **with_http())
    page = open_page(server)
    page.shows("verdict", "There is no primary.")
    page.shows("nodes", f"{primary.port} down127.0.0.1:{standby.port} up, standby")
    assert (page.colour(), "primary" in page.text("nodes")) == ("bad", False)
    assert not any(node["primary"] for node in document(server, "/status")["nodes"])
    assert not any(value for name, value in metrics(server).items() if "node_primary" in name)
    text = server.control("status").stdout
    assert "no primary" in text
    assert f"{standby.port}, up, standby" in text
    health = [request(server, f"/health{query}").status for query in ("", "?database=copy")]
    assert health == [503, 200]
    primary.start()
    page.shows("nodes", f"{primary.port} up, primary")
    page.shows("verdict", "All is well")


def test_a_role_that_probes_cannot_learn_is_not_guessed(drover, pair, open_page):
    _, standby = pair
    server = drover(standby, sr_check_user="nobody", **with_http())
    page = open_page(server)
    page.shows("nodes", "up, role unknown")
    assert "up, role unknown (check sr_check_user)\n" in server.control("status").stdout
    assert server.value("select pg_is_in_recovery()") == "t"
    assert not document(server, "/status")["nodes"][0]["primary"]
    assert request(server, "/health").status == 200
    server.reload(sr_check_user="other")
    page.shows("nodes", "up, standby")


def test_refusals_name_the_limit(drover, open_page, clock):
    limits = {"max_client_conn": 2, "max_user_client_connections": 1}
    server = drover(env=clock.env, **limits, **BY_TRANSACTION, **with_http())
    page = open_page(server)
    server.connect()
    for user, limit in ("app", "max_user_client_connections"), ("postgres", "max_client_conn (2)"):
        with pytest.raises(wire.ServerError, match="53300"):
            server.connect(user)
        page.shows("headline", limit)
        assert page.colour() == "warning"
        assert limit in server.control("status").stdout
        if user == "app":
            server.connect("other")


def test_a_login_that_the_server_has_no_room_for_is_a_warning(drover, postgres):
    postgres.ask("drop role if exists shut_out; create role shut_out login connection limit 0")
    server = drover(**with_http())

    def problems():
        with pytest.raises(wire.ServerError, match="too many connections"):
            server.connect("shut_out")
        return [problem["kind"] for problem in document(server, "/status")["problems"]]

    eventually(problems, ["server_full"])


def test_the_wait_for_a_child_names_who_has_it(drover):
    server = drover(num_init_children=2, **with_http())
    server.connect()
    named(server, "culprit").rows("begin")
    waiter = server.begin_login()
    wait_for(lambda: "(culprit) has held" in server.control("status").stdout, "the culprit")
    assert document(server, "/status")["pools"][0]["wait_cause"] == "num_init_children"
    waiter.close()
    server.reload(pool_wait_timeout="1ms")
    with pytest.raises(wire.ServerError, match=f"client {id_of(server, 'culprit')} .* idle in tr"):
        server.connect()


def queue_under_daemon_cap(drover, _):
    server = drover(max_backend_connections=1, **BY_TRANSACTION, **with_http())
    waiter = server.connect("other")
    named(server, "culprit").rows("begin")
    return server, waiter


def queue_under_database_cap(drover, _):
    server = drover(max_db_connections=1, **BY_TRANSACTION, **with_http())
    waiter = server.connect("other")
    server.connect("app", "postgres").rows("begin")
    named(server, "culprit").rows("begin")
    return server, waiter


def queue_at_full_server(drover, postgres):
    postgres.ask("drop role if exists limited; create role limited login connection limit 1")
    server = drover(auth_cache_ttl="1h", **BY_TRANSACTION, **with_http())
    waiter = server.connect("limited")
    named(server, "culprit", "limited").rows("begin")
    return server, waiter


def queue_beside_a_listener(drover, _):
    server = drover(pool_size=3, **BY_TRANSACTION, **with_http())
    waiter = server.connect()
    named(server, "listener").rows("listen news")
    named(server, "culprit").rows("begin")
    named(server, "second").rows("begin")
    return server, waiter


@pytest.mark.parametrize(
    ("make", "cause", "words"),
    [
        (queue_under_daemon_cap, "max_backend_connections", "max_backend_connections (1) is"),
        (queue_under_database_cap, "max_db_connections", "max_db_connections (1) is"),
        (queue_at_full_server, "server_full", "too many connections for role"),
        (queue_beside_a_listener, "pool_size", "2 idle in a transaction, 1 pinned (listen)"),
    ],
)
def test_a_queue_has_its_cause_and_its_culprit(drover, postgres, open_page, make, cause, words):
    server, waiter = make(drover, postgres)
    culprit = id_of(server, "culprit")
    waiter.send(QUERY)
    page = open_page(server)
    page.shows("verdict", words)
    page.shows("verdict", f"Client {culprit} (culprit) has held one")
    assert page.colour() == "bad"
    assert f"KILL_CLIENT {culprit} " in server.control("status").stdout
    assert document(server, "/status")["pools"][0]["wait_cause"] == cause
    assert any(f'cause="{cause}"' in name for name in metrics(server))
    server.reload(pool_wait_timeout="1ms")
    (error,) = waiter.read_until().of("E")
    assert error.fields["C"] == "53300"
    assert words in error.fields["M"]
    assert f"client {culprit} (backend pid " in error.fields["M"]


SELECT = """(() => {{
  const texts = document.createTreeWalker(document.getElementById('{}'), NodeFilter.SHOW_TEXT);
  const pattern = new RegExp('{}', 'd');
  while (texts.nextNode() && !pattern.test(texts.currentNode.data));
  const [from, to] = pattern.exec(texts.currentNode.data).indices[1];
  getSelection().setBaseAndExtent(texts.currentNode, from, texts.currentNode, to);
}})()"""


def test_a_selection_lasts_and_the_page_stays_live(drover, open_page):
    server = drover(pool_size=2, **BY_TRANSACTION, **with_http())
    older, chosen, waiter = (named(server, name) for name in ("older", "chosen", "waiter"))
    number = id_of(server, "chosen")
    older.rows("begin")
    chosen.rows("begin")
    page = open_page(server)
    page.shows("holding", "chosen")
    page.evaluate(SELECT.format("holding", f"^({number})$"))
    older.rows("commit")
    older.rows("begin")
    wait_for(lambda: "older" in page.text("holding").partition("chosen")[2], "a new order")
    assert page.evaluate("getSelection().toString()") == number

    waiter.send(QUERY)
    page.shows("detail", f"Client {number} ")
    page.evaluate(SELECT.format("verdict", f"Client ({number}) "))
    page.evaluate("""window.announced = 0;
        new MutationObserver(() => announced++).observe(document.querySelector('[role=status]'),
            { childList: true, characterData: true, subtree: true })""")
    before = page.text("detail")
    page.await_refreshes()
    assert page.text("detail") != before
    assert page.evaluate("[getSelection().toString(), announced]") == [number, 0]
    server.stop()
    page.shows("verdict", "does not answer")
    assert page.evaluate("document.body.className") == "stale"
    server.start()
    page.shows("verdict", "Nobody is waiting")
    assert (page.text("holding"), page.evaluate("document.body.className")) == ("Nobody.", "")


def test_a_stop_shows_who_holds_it_up(drover, mode, open_page):
    server = drover(**with_http())
    holder = named(server, "holder")
    holder.rows("begin")
    number = id_of(server, "holder")
    page = open_page(server)
    server.signal(signal.SIGTERM)
    page.shows("headline", "stopping")
    page.shows("detail", f"Client {number} (holder) of app/app has been idle in transaction")
    assert (metrics(server)["stopping"], request(server, "/health").status) == (1, 503)
    holder.terminate()
    server.process.wait_until_gone(30)
    page.shows("verdict", "does not answer")


MEASURE = """({
  overflow: [document.documentElement, ...document.querySelectorAll('.scroll')]
    .map(box => box.scrollWidth - box.clientWidth).filter(excess => excess > 0),
  tallestRow: Math.max(...[...document.querySelectorAll('tr')].map(row => row.offsetHeight)),
  narrowestName: Math.min(...[...document.querySelectorAll('td.name')]
    .filter(cell => cell.textContent.length > 20).map(cell => cell.offsetWidth)),
})"""


def test_it_is_readable_at_every_width_and_its_figures_add_up(drover, postgres, open_page):
    database = "orders_of_the_northern_european_warehouses"
    server = drover(
        databases={database: route(postgres)}, pool_size=3, **BY_TRANSACTION, **with_http()
    )
    names = ["日本語のアプリ", "PostgreSQL JDBC Driver for the nightly invoices", "idler"]
    pinned, stalled, idler = (named(server, name, "app", database) for name in names)
    waiters = [server.connect("app", database) for _ in range(55)]
    pinned.rows("listen news")
    pinned.rows("begin")
    stalled.rows("begin")
    idler.rows("listen news")
    for waiter in waiters:
        waiter.send(QUERY)
    page = open_page(server)
    page.shows("waiting-note", "the longest 50 of 55")
    page.shows("verdict", "has 3 of 3 backends: 1 idle in a transaction, 2 pinned (listen).")
    assert page.tile("Clients") == ("58", "2 idle in a transaction, 55 waiting, 1 idle")
    assert page.tile("Backends") == ("3", "1 active, 2 pinned")
    page.shows("pinned", f"{names[0]}app/{database}idle in transactionlisten")
    assert "and 50 more" in server.control("status").stdout
    page.shows("routes", f"{database}127.0.0.1:{postgres.port} up, primaryapptransaction")
    for width in (390, 600, 768, 900, 1024, 1200):
        page.browser.set_width(width)
        found = page.evaluate(MEASURE)
        assert found["overflow"] == [], width
        assert found["tallestRow"] < 160, width
        assert found["narrowestName"] > 110, width


def test_what_is_not_known_is_not_shown_as_news(drover, open_page):
    page = open_page(drover(**with_http()))
    status = json.dumps(page.evaluate("previous"))
    page.evaluate(f"""samples.length = 0; previous = null;
        window.fetch = async () => new Response({json.dumps(status)})""")
    eventually(lambda: page.tile("Transactions a second"), ("–", "measuring"))
    page.shows("wakeups-chart", "accepts –")
    for response, words in ("'{}', { status: 502 }", "HTTP 502"), ("'{\"error\": 1}'", "can read"):
        page.evaluate(f"window.fetch = async () => new Response({response})")
        page.shows("verdict", words)
        assert (page.evaluate("document.body.className"), page.colour()) == ("stale", "bad")
        assert "What is shown is old" in page.text("verdict")


@pytest.mark.parametrize(("mode", "is_new"), [("session", False), ("transaction", True)])
def test_a_name_that_is_not_ascii_stays_readable(drover, postgres, own_postgres, mode, is_new):
    """The server reports it with question marks, or since version 16 with escapes."""
    backend = own_postgres(bindir=bindir_of_at_least(16)) if is_new else postgres
    server = drover(backend, **with_http())
    client, admin = named(server, "заказы?"), console(server)
    steps = {"select 1": "заказы?", "set application_name = x": "x", "reset all": "заказы?"}
    for sql, name in steps.items():
        client.rows(sql)
        wait_for_row(admin, "show clients", application_name=name)
