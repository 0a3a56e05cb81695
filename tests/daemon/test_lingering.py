"""The limit on ended clients whose sockets are kept, so that they can read why."""

import socket

import wire
from client import TIMEOUT
from observe import descriptors, process_of
from operator_tools import ADMIN, console, table

from harness import wait_for

LIMIT, BEYOND = 256, 4


def connect_narrowly(server):
    """A client whose window takes only the start of a result. It is fixed before the handshake."""
    client = server.dial()
    client.close()
    client.socket = socket.socket()
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.socket.settimeout(TIMEOUT)
    client.socket.connect((server.host, server.port))
    return client.send(wire.startup({"user": "app", "database": "app"})).finish_login()


def test_only_so_many_sockets_linger(drover, clock):
    server = drover(env=clock.env, pool_mode="transaction", num_workers=1, pool_size=1, **ADMIN)
    admin, other = console(server), server.connect()
    worker = process_of(server, other)
    clients_before = len(table(admin, "show clients"))
    before = set(descriptors(worker))

    def sockets_kept():
        return sum(name.startswith("socket:") for name in set(descriptors(worker)) - before)

    def end_unread(count):
        clients = [connect_narrowly(server) for _ in range(count)]
        for client in clients:
            assert client.send(wire.query("select repeat('x', 20000)")).has_input(TIMEOUT)
        other.rows("select")  # on the same backend, so every result has been relayed
        for client in clients:
            client.send(wire.frame("?"))
        wait_for(lambda: len(table(admin, "show clients")) == clients_before, "all to be ended")
        return clients

    within, beyond = end_unread(LIMIT), end_unread(BEYOND)
    assert sockets_kept() == LIMIT
    # A socket that has been closed answers this with a reset, and its unsent bytes are lost.
    assert all(not client.send(wire.SYNC).read_to_end().sqlstates for client in beyond)
    assert all(client.send(wire.SYNC).read_to_end().sqlstates == ["08P01"] for client in within)

    for client in within:
        client.close()
    wait_for(lambda: sockets_kept() == 0, "the sockets to be closed")
    (later,) = end_unread(1)
    assert later.send(wire.SYNC).read_to_end().sqlstates == ["08P01"]
