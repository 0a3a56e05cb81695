"""Peers that connect and then stall keep nobody else out for long.

A client here gives up after 20 s, well before the default authentication_timeout would help it.
"""

import contextlib
import resource
import socket
import threading
from pathlib import Path

import pytest
import wire
from memory_cap import FRUGAL, MB, constant_memory
from observe import descriptors, process_of
from operator_tools import request, with_http

from harness import wait_for

STARTUP = wire.startup({"user": "app", "application_name": "x" * 5000})
TLS_RECORD = b"\x16\x03\x01\x10\x00\x01\x00\x0f\xfc" + bytes(4000)  # never completed
RULES = {"pool_hba.conf": "host all other all password\nhost all all all trust\n"}


@contextlib.contextmanager
def dripping(connections, data):
    """While the block runs, each socket sends a byte of `data` ten times a second."""
    done = threading.Event()

    def drip():
        for byte in data:
            if done.wait(0.1):
                return
            for connection in connections:
                with contextlib.suppress(OSError):
                    connection.send(bytes([byte]))

    thread = threading.Thread(target=drip)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_silent_clients_end_at_authentication_timeout(drover, mode):
    server = drover(authentication_timeout="500ms")
    silent = [server.dial().send(start) for start in (b"", STARTUP[:2], STARTUP[:-1])]
    for each in silent:
        assert each.read_to_end().sqlstates == ["57014"]


def test_a_trickle_does_not_extend_the_login(drover, mode):
    trickler = drover(authentication_timeout="500ms").dial()
    with dripping([trickler.socket], STARTUP):
        assert trickler.read_to_end().sqlstates == ["57014"]


STALLS = {  # what is sent at once, and what then drips
    "nothing": (b"", b""),
    "a startup packet": (b"", STARTUP),
    "a TLS handshake": (wire.SSL_REQUEST, b""),
    "a TLS record": (TLS_RECORD[:1], TLS_RECORD[1:]),
    "a password": (wire.startup({"user": "other"}), wire.frame("p", b"x" * 5000)),
}


def dial_past_the_lobby(server):
    """A connection that a child has accepted. While none is idle, the lobby takes them."""
    with server.connect() as connection:
        child = process_of(server, connection)

    def attempt():
        client = server.dial()
        return process_of(server, client) == child and client

    return wait_for(attempt, "an idle child")


@pytest.mark.parametrize("stall", STALLS)
def test_stalled_logins_make_way(drover, mode, tls_settings, stall):
    server = drover(
        num_init_children=1,
        num_workers=1,
        max_client_conn=2,
        enable_pool_hba=True,
        files=RULES,
        args=["-a", "pool_hba.conf"],
        **tls_settings,
    )
    first, drip = STALLS[stall]
    stalled = [each.send(first) for each in (dial_past_the_lobby(server), server.dial())]
    with dripping([each.socket for each in stalled], drip):
        assert server.connect().value("select 1") == "1"
        server.wait_for_log("the login stalled while other clients were waiting", timeout=20)


@pytest.mark.parametrize("mode", ["session"])
def test_more_silent_clients_than_the_lobby_takes(drover, mode):
    server = drover(num_init_children=1)
    for _ in range(600):
        server.dial()
    assert server.value("select 1") == "1"


@pytest.mark.parametrize("mode", ["transaction"])
def test_silent_clients_that_take_every_descriptor(drover, mode):
    server = drover(num_workers=1)
    worker = process_of(server, server.connect())
    limit = len(descriptors(worker)) + 30
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (limit, limit))
    for _ in range(40):
        server.dial()
    assert server.value("select 1") == "1"


def dial_http(server):
    return socket.create_connection((server.host, server.settings["http_port"]), 20)


def test_dripping_http_requests_make_way(drover):
    server = drover(**with_http())
    with contextlib.ExitStack() as stack:
        drippers = [stack.enter_context(dial_http(server)) for _ in range(200)]
        with dripping(drippers, b"GET / HTTP/1.1\r\nHost: " + b"x" * 5000):
            assert request(server, "/metrics").status == 200


@pytest.mark.parametrize(
    "head",
    [
        b"GET /",
        b"GET / HTTP/1.1\r\nHost: ",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"GET /health HTTP/1.1\r\n\r\n",
    ],
    ids=["path", "header", "chunk size", "after the request"],
)
def test_an_endless_http_request(drover, head):
    server = drover(env=FRUGAL, **with_http())
    assert request(server, "/metrics").status == 200
    with constant_memory(server), dial_http(server) as connection:
        connection.settimeout(5)  # any connection ends after 10 s
        with contextlib.suppress(ConnectionError):
            connection.sendall(head + b"0" * 100_000)
            while connection.recv(MB):
                continue
        assert request(server, "/metrics").status == 200


def status_address(server):
    """Of this droverd's status socket, which has an abstract name."""
    own = {target for pid in server.pids() for target in descriptors(pid)}
    for line in Path("/proc/net/unix").read_text(errors="replace").splitlines():
        *_, inode, name = line.split()
        if name.startswith("@droverd/status/") and f"socket:[{inode}]" in own:
            return "\0" + name[1:]
    return None


def test_callers_that_do_not_read_leave_the_status_socket_open(drover):
    server = drover()
    address = wait_for(lambda: status_address(server), "the status socket")
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(address)
        done = server.control("status")
        assert done.returncode == 0, done.stderr
