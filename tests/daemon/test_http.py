"""The HTTP port: its documents, its limits, and the page in a real browser."""

import contextlib
import signal
import socket
import subprocess

import pytest
import wire
from browser import Browser
from observe import eventually, peak_memory
from operator_tools import ADMIN, awkward_role, document, metrics, request, with_http
from traffic import SLEEP

from harness import free_port, wait_for

POOL = 'database="app",user="app"'


def dial(server):
    return socket.create_connection((server.host, server.settings["http_port"]), 20)


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(1 << 16):
            continue
    return True


def check_with_promtool(server):
    text = request(server, "/metrics").text
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_it_has_a_process_only_when_it_is_on(drover):
    off, on = drover(**ADMIN), drover(**with_http())
    assert request(on, "/health").status == 200
    wait_for(lambda: len(on.children()) == len(off.children()) + 1, "one more process")


def test_connections(drover, postgres):
    server = drover(pool_mode="transaction", pool_size=2, **with_http())
    pinned, sleeper, waiter = (server.connect() for _ in range(3))
    pinned.rows("create temp table secret_text (n int)")
    sleeper.send(SLEEP)
    postgres.wait_for_sleepers()
    waiter.send(wire.query("select 'secret_text'"))
    wait_for(lambda: document(server, "/connections")["total"]["logical"]["waiting"], "a waiter")
    physical = {"active": 1, "idle": 0, "pinned": 1, "pin_reasons": {"temporary_object": 1}}
    eventually(lambda: document(server, "/connections")["pools"][0]["physical"], physical)
    (pool,) = document(server, "/connections")["pools"]
    assert (pool["database"], pool["user"]) == ("app", "app")
    assert pool["logical"] == {"active": 1, "waiting": 1, "idle": 1}
    assert pool["waits"]["oldest_seconds"] > 0
    assert metrics(server)[f'pool_pins{{{POOL},reason="temporary_object"}}'] == 1
    for path in ("/connections", "/status", "/metrics"):
        assert "secret_text" not in request(server, path).text
    sleeper.cancel()


def test_metrics_count_through_recycling_reload_and_upgrade(drover, mode):
    server = drover(child_max_connections=2, **with_http())
    with pytest.raises(wire.ServerError):
        server.connect("nobody")
    for round_, command in enumerate(("reload", "upgrade", "reload"), 1):
        for _ in range(6):
            server.value("select pg_sleep(0.01)")
        assert server.control(command).returncode == 0
        found = metrics(server)
        for name in ("pool_logins_total", "pool_transaction_seconds_count"):
            assert found[f"{name}{{{POOL}}}"] == 6 * round_
    assert found[f'pool_transaction_seconds_bucket{{{POOL},le="0.008192"}}'] == 0
    assert found[f'pool_transaction_seconds_bucket{{{POOL},le="+Inf"}}'] == 18
    assert found[f"pool_transaction_seconds_sum{{{POOL}}}"] >= 0.18
    assert found[f"pool_wait_seconds_count{{{POOL}}}"] >= 18
    assert (found["accepts_total"], found["login_failures_total"]) == (19, 1)
    assert found["children_recycled_total"] > 0
    check_with_promtool(server)


def test_the_lobby_and_refusals_are_counted(drover):
    server = drover(num_init_children=1, max_waiting_clients=1, **with_http())
    server.connect()
    server.begin_login()
    wait_for(lambda: metrics(server)["lobby_clients"] == 1, "a waiter")
    with pytest.raises(wire.ServerError):
        server.connect()
    eventually(lambda: metrics(server)["refusals_total"], 1)
    assert document(server, "/connections")["lobby"]["waiting"] == 1


def test_names_stay_text(drover, own_postgres):
    postgres = own_postgres()
    server = drover(postgres, **with_http())
    name = awkward_role(postgres)
    awkward_role(postgres, "\\xff")
    for user in (name, "\\xff"):
        server.connect(user)
    # No role can have such a name here, but its pool is shown for as long as its login waits.
    server.connect("postgres", "drover").rows("pause")
    server.begin_login(b"\xff")
    wait_for(lambda: len(document(server, "/connections")["pools"]) == 3, "three pools")
    users = {pool["user"] for pool in document(server, "/status")["pools"]}
    assert users == {name, "\\xff", "\\x5cxff"}
    assert len([key for key in metrics(server) if key.startswith("pool_logins_total")]) == 3
    check_with_promtool(server)


def test_many_pools_are_all_listed_and_their_metrics_bounded(drover):
    server = drover(pool_mode="transaction", **with_http())
    server.connect("postgres", "drover").rows("pause")
    for number in range(520):
        server.begin_login(f"user{number}")
    wait_for(lambda: document(server, "/connections")["total"]["logical"]["waiting"] == 520, "all")
    assert len(document(server, "/connections")["pools"]) == 520
    status = document(server, "/status")
    assert (status["pool_count"], len(status["pools"]), len(status["waiting"])) == (520, 100, 50)
    waiting = {
        key: value
        for key, value in metrics(server).items()
        if key.startswith("pool_clients{") and "waiting" in key
    }
    assert (len(waiting), sum(waiting.values())) == (501, 520)


def test_health_follows_a_single_backend_with_no_health_check(drover, own_postgres):
    postgres = own_postgres(hba=["host all all 127.0.0.1/32 scram-sha-256"])
    server = drover(postgres, **with_http())
    for method in ("GET", "HEAD", "OPTIONS"):
        assert request(server, "/health", method).status == 200
    postgres.stop()
    wait_for(lambda: request(server, "/health").status == 503, "503")
    assert document(server, "/status")["nodes"][0]["status"] == "down"
    postgres.start()
    wait_for(lambda: request(server, "/health").status == 200, "200")


def test_health_does_not_wait_for_a_backend_that_hangs(drover, postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = drover(backend_port0=silent.getsockname()[1], connect_timeout=0, **with_http())
        with dial(server) as impatient:
            impatient.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert request(server, "/health").status == 503
        server.reload(backend_port0=postgres.port)
        wait_for(lambda: request(server, "/health").status == 200, "200")


def test_bytes_that_follow_a_request_are_neither_heeded_nor_kept(drover):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = drover(backend_port0=silent.getsockname()[1], **with_http())
        assert request(server, "/status").status == 200
        before = peak_memory(server)
        for method in (b"GET", b"HEAD"):
            with dial(server) as connection, contextlib.suppress(ConnectionError):
                connection.sendall(method + b" /health HTTP/1.1\r\n\r\n")
                for _ in range(256):
                    connection.sendall(bytes(1 << 20))
        assert peak_memory(server) < before + 16
        assert "drover_children_crashed_total 0" in request(server, "/metrics").text


def test_it_only_reads_and_takes_only_small_requests(drover):
    server = drover(**with_http())
    assert request(server, "/metrics?x=1").status == 200
    assert request(server, "/../etc/passwd").status == 404
    assert request(server, "/", "POST", body="x").status == 405
    assert request(server, "/", headers={"Content-Length": "9999999"}).status == 413
    assert request(server, "127.0.0.1:1", "CONNECT").status == 405
    for junk in (b"GET /" + b"x" * 20_000, b"\x16\x03\x01\r\n\r\n", b"FLY / HTTP/1.1\r\n\r\n"):
        with dial(server) as connection:
            connection.settimeout(5)
            connection.sendall(junk)
            assert is_closed(connection)
    assert request(server, "/health").status == 200


def test_silent_connections_make_way_and_time_out(drover):
    server = drover(**with_http())
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(dial(server)) for _ in range(200)]
        assert request(server, "/connections").status == 200
        silent[50].settimeout(5)
        assert is_closed(silent[50])
        silent[-1].sendall(b"GET / HTTP/1.1\r\nHost: ")
        assert is_closed(silent[-1])


def test_live_follows_droverd_and_not_postgres(drover, mode, postgres):
    server = drover(backend_port0=free_port(), **with_http())
    assert [request(server, path).status for path in ("/health", "/live")] == [503, 200]
    server.reload(backend_port0=postgres.port)
    server.signal(signal.SIGUSR2)
    while server.process.popen.poll() is None:
        assert request(server, "/live").text == "ok\n"
    assert request(server, "/live", "OPTIONS").status == 200

    server.connect().rows("begin")
    server.signal(signal.SIGTERM)

    def is_live():
        with contextlib.suppress(ConnectionError):
            return request(server, "/live").status == 200
        return False

    eventually(is_live, False)
    assert server.pids()


def test_no_request_is_lost_in_an_upgrade(drover):
    server = drover(**with_http())
    assert document(server, "/status")["generation"] == 1
    server.signal(signal.SIGUSR2)
    wait_for(lambda: document(server, "/status")["generation"] == 2, "the new helper")
    server.process.popen.wait(30)
    assert request(server, "/health").status == 200


def test_the_page_is_live_and_keeps_names_as_text(drover, own_postgres):
    postgres = own_postgres()
    server = drover(postgres, pool_mode="transaction", pool_size=1, **with_http())
    name = awkward_role(postgres)
    application = "<img src=x onerror='x=1'>"
    url = f"http://{server.host}:{server.settings['http_port']}/"
    with Browser() as browser:
        browser.open(url)
        browser.wait_for_text("verdict", "Nobody is waiting")
        pinned = server.connect(name, startup={"application_name": application})
        waiter = server.connect(name)
        pinned.rows("listen news")
        waiter.send(wire.query("select 1"))
        browser.wait_for_text("verdict", f"{name}/app has 1 of 1 backends")
        browser.wait_for_text("verdict", "pinned: listen. Waiting: 1 client")
        for element, text in ("pools", name), ("waiting", name), ("pinned", application):
            browser.wait_for_text(element, text)
        browser.wait_for_text("pinned", "listen")
        browser.wait_for_text("connections-chart", "clients 2backends 1waiting 1")
        squares = "[...document.querySelectorAll('.child')].map(child => child.dataset.state)"
        states = browser.evaluate(squares)
        assert (len(states), states.count("waiting")) == (2, 1)
        assert browser.evaluate("[typeof x, document.scripts.length, document.images.length]") == [
            "undefined",
            1,
            0,
        ]
        loaded = {event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")}
        assert loaded - {"data:,"} == {url, f"{url}status"}
        assert browser.heard("Runtime.exceptionThrown") + browser.heard("Log.entryAdded") == []
        server.stop()
        browser.wait_for_text("verdict", "does not answer")

        server.configure({"pool_mode": "session", "num_init_children": 1})
        server.start()
        server.connect()
        server.begin_login()
        browser.wait_for_text("verdict", "Every child is busy. Waiting: 1 client,")
        browser.wait_for_text("connections-chart", "clients 2backends 1waiting 1")


def test_health_needs_a_primary(drover, own_postgres):
    primary = own_postgres()
    with primary.standby() as standby:
        primary.stop()
        second = {"backend_hostname1": "127.0.0.1", "backend_port1": standby.port}
        server = drover(primary, **second, **with_http())
        wait_for(lambda: document(server, "/status")["nodes"][1]["status"] == "up", "a probe")
        assert request(server, "/health").status == 503
        primary.start()
        wait_for(lambda: request(server, "/health").status == 200, "200")
