"""A flood of one kind of work gets a bounded part of each turn of a worker's loop.

The worker is stopped while the flood arrives, and its log then shows the order of what it did. A
slow machine only makes the parts smaller.
"""

import contextlib
import os
import re
import signal
import ssl

import pytest
import wire
from client import tls_context
from observe import has_arrived, process_of

from harness import wait_for
from harness.process import stat_of

CROWD = 300


@pytest.fixture
def server(drover, tls_settings):
    settings = {"log_connections": True, "log_disconnections": True, "admin_users": "postgres"}
    return drover(pool_mode="transaction", num_workers=1, **settings, **tls_settings)


@contextlib.contextmanager
def behind_the_flood(server, bystander=None, request=wire.TERMINATE):
    """A connected client sends a request, after all that the block sends."""
    bystander = bystander or server.connect("other")
    worker = process_of(server, bystander)
    os.kill(worker, signal.SIGSTOP)
    try:
        wait_for(lambda: stat_of(worker).state == "T", "the worker to stop")
        yield
        bystander.send(request)
        wait_for(lambda: has_arrived(bystander), "the request to arrive")
    finally:
        os.kill(worker, signal.SIGCONT)


def before_and_after(server, pattern):
    wait_for(lambda: len(re.findall(pattern, server.log())) == CROWD, "all to be served")
    before, after = re.split("disconnection: .*user=other", server.log())
    return re.findall(pattern, before), re.findall(pattern, after)


def accepted_in_order(server):
    clients = [server.dial() for _ in range(CROWD)]
    assert clients[-1].send(wire.GSS_REQUEST).read_bytes(1) == b"N"
    return clients


def test_logins_leave_room_for_others_and_go_oldest_first(server):
    server.connect()
    clients = accepted_in_order(server)
    ports = [str(client.socket.getsockname()[1]) for client in clients]
    with behind_the_flood(server):
        for client in reversed(clients):
            client.send(wire.startup({"user": "app"}))
    before, after = before_and_after(server, f"authorized: user=app .*port=({'|'.join(ports)}) ")
    assert len(before) < CROWD
    assert after == sorted(after, key=ports.index)


def test_handshakes_leave_room_for_others(server):
    clients = accepted_in_order(server)
    for client in clients:
        assert client.send(wire.SSL_REQUEST).read_bytes(1) == b"S"
    console = server.connect("postgres", "drover")
    with behind_the_flood(server, console, wire.query("show clients")):
        for client in clients:
            client.send(b"a handshake that fails at its first step")
    assert len(console.read_until().rows) > 1
    wait_for(lambda: len(console.rows("show clients")) == 1, "all handshakes to fail")


@pytest.mark.parametrize("direct", [False, True], ids=["negotiated", "direct"])
def test_handshakes_that_were_put_off_all_finish(server, direct):
    clients = accepted_in_order(server)[:-1]
    for client in clients * (not direct):
        assert client.send(wire.SSL_REQUEST).read_bytes(1) == b"S"
    context = tls_context()
    with behind_the_flood(server):
        for client in clients:
            client.socket = context.wrap_socket(client.socket, do_handshake_on_connect=False)
            client.socket.setblocking(False)
            with pytest.raises(ssl.SSLWantReadError):
                client.socket.do_handshake()
    for client in clients:
        client.socket.settimeout(60)
        client.socket.do_handshake()
        assert client.exchange(wire.startup({"user": "app"})).kinds.endswith("KZ")


def test_the_console_leaves_room_for_others(server):
    consoles = [server.connect("postgres", "drover") for _ in range(100)]
    with behind_the_flood(server):
        for console in consoles:
            console.send(wire.query("show clients"))
    counts = {len(console.read_until().check().rows) for console in consoles}
    assert len(counts) == 2, "no answer was made after the bystander had left"
