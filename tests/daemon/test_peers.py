"""peer_id and [peers]: a cancel request that reaches the wrong droverd is passed on, once."""

import contextlib
import socket
import struct

import pytest
import wire
from bouncers import IniDrover, route
from logins import rules
from traffic import SLEEP

from harness import free_port, wait_for

HEADER = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n"


def start(drover, peer_id, peers, files=None, **settings):
    lines = "".join(f"{number} = {place}\n" for number, place in peers.items())
    files = {"peers.conf": f"[peers]\n{lines}", **(files or {})}
    return drover(peer_id=peer_id, include="peers.conf", files=files, **settings)


def at(port, more=""):
    return f"host=127.0.0.1 port={port} {more}"


@pytest.fixture
def silent_peer():
    """Makes a listening socket, and its entry for [peers]."""
    with contextlib.ExitStack() as stack:

        def listen(more=""):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.settimeout(20)
            return listener, at(listener.getsockname()[1], more)

        yield listen


def assert_nobody_called(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()
    listener.settimeout(20)


def key_of_peer(peer_id):
    return struct.pack("!II", 4711, 31 * 1000 + peer_id)


def test_a_cancel_goes_to_its_owner_alone(drover, mode, postgres, silent_peer, tls_settings):
    ports = {1: free_port(), 16383: free_port()}
    bystander, entry = silent_peer()
    peers = {1: at(ports[1]), 3: entry, 16383: f"host=localhost port={ports[16383]}"}
    one, other = (start(drover, n, peers, port=port, **tls_settings) for n, port in ports.items())
    for owner, wrong in ((one, other), (other, one)):
        pinned = owner.connect(startup={"ignore_system_indexes": "on"})
        assert int.from_bytes(pinned.key[:4]) == pinned.backend_pid()
        for sleeper in (owner.connect(), pinned):
            request = wire.cancel_request(sleeper.key)
            # PostgreSQL signals twice, so a cancel that is not awaited may hit the next query too.
            for manner in ("waits", "uses TLS", "hangs up"):
                sleeper.send(SLEEP)
                postgres.wait_for_sleepers()
                line = wrong.dial().start_tls() if manner == "uses TLS" else wrong.dial()
                line.send(request)
                if manner == "hangs up":
                    line.close()
                assert manner == "hangs up" or line.read_to_end() == []
                assert sleeper.read_until().sqlstates == ["57014"]
    assert_nobody_called(bystander)


def test_peers_need_no_proxy_header_and_may_look_alike(drover, mode, postgres):
    """The keys of 1, 32 and 63 cannot be told apart, and 32 is down."""
    settings = rules("host all all all trust") | {"proxy_protocol_networks": "127.0.0.0/8"}
    owner = start(drover, 63, {}, **settings)
    wrong = start(drover, 1, {32: at(free_port()), 63: at(owner.port)}, **settings)
    sleeper = owner.connect(proxy_header=HEADER).send(SLEEP)
    postgres.wait_for_sleepers()
    assert owner.dial().send(wire.cancel_request(sleeper.key)).read_to_end().sqlstates == ["08P01"]
    assert wrong.dial().send(HEADER + wire.cancel_request(sleeper.key)).read_to_end() == []
    assert sleeper.read_until().sqlstates == ["57014"]
    wrong.wait_for_log("could not pass a cancel request to peer 32")


def test_a_cancel_is_passed_on_once_and_within_pool_size(drover, silent_peer):
    peer, entry = silent_peer("pool_size=1")
    server = start(drover, 1, {1: entry, 2: entry}, pool_mode="transaction", num_workers=1)
    assert server.dial().send(wire.cancel_request(key_of_peer(1))).read_to_end() == []
    requesters = [server.dial().send(wire.cancel_request(key_of_peer(2))) for _ in range(3)]
    for done in range(3):
        with peer.accept()[0] as line:
            passed_on = line.recv(16, socket.MSG_WAITALL)
            assert server.dial().send(passed_on).read_to_end() == []
            assert_nobody_called(peer)
            assert sum(each.has_input() for each in requesters) == done
    wait_for(lambda: all(each.has_input() for each in requesters), "the requests to end")


def test_a_silent_peer_keeps_no_client_from_a_child(drover, silent_peer):
    peer, entry = silent_peer()
    server = start(drover, 1, {2: entry}, num_init_children=1)
    server.dial().send(wire.cancel_request(key_of_peer(2)))
    with peer.accept()[0]:
        assert server.value("select 1") == "1"
    server.wait_for_log("to peer 2 at 127.0.0.1")


def test_peers_in_a_pgbouncer_ini_pass_on_cancels_across_an_upgrade(postgres):
    with contextlib.ExitStack() as stack:
        one, two = (IniDrover({"app": route(postgres)}, peer_id=number) for number in (1, 2))
        for server in (one, two):
            stack.callback(server.finish)
            with (server.path / "pgbouncer.ini").open("a") as file:
                file.write(f"[peers]\n1 = host={one.path} port={one.port}\n2 = {at(two.port)}\n")
            server.console().rows("RELOAD")
        for own, other in (one, two), (two, one):
            sleeper = own.connect()
            assert own.control("upgrade").returncode == 0
            sleeper.send(SLEEP)
            postgres.wait_for_sleepers()
            other.dial().send(wire.cancel_request(sleeper.key)).read_to_end()
            assert sleeper.read_until().sqlstates == ["57014"]
