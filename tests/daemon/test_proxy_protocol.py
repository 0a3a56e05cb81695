"""The PROXY protocol: who must send a header, who may not, and what the address in it serves."""

import contextlib
import ipaddress
import socket
import ssl
import struct

import pytest
import wire
from client import tls_context
from logins import PASSWORD, SCRAM, refusal, rules
from observe import wait_until_read
from traffic import SLEEP

from harness import wait_for

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
LOCAL = SIGNATURE + b"\x20\0\0\0"
STARTUP = wire.startup({"user": "app", "database": "app"})
PROXIES = {"proxy_protocol_networks": "fd00::/8, 127.0.0.0/30"}
NO_PROXY = "127.0.0.4"


def v1(host, port=4711):
    family = ipaddress.ip_address(host).version
    return f"PROXY TCP{family} {host} {host} {port} 6432\r\n".encode()


def v2(host, port=4711, values=b""):
    address = ipaddress.ip_address(host)
    body = address.packed * 2 + struct.pack("!HH", port, 6432) + values
    protocol = 0x11 if address.version == 4 else 0x21
    return SIGNATURE + struct.pack("!BBH", 0x21, protocol, len(body)) + body


def addresses(server):
    reply = server.connect("postgres", "drover", host=server.path).query("SHOW CLIENTS").check()
    rows = [dict(zip(reply.column_names, row, strict=True)) for row in reply.rows]
    return {(row["host"], row["port"]) for row in rows if row["user"] == "app"}


def test_the_address_serves_rules_logs_and_views(drover, mode, tls_settings):
    lines = ["host all all 192.0.2.0/24 trust", f"host all all 2001:db8::/32 {SCRAM}"]
    lines += ["local all all trust", "host all all 127.0.0.0/8 trust"]
    settings = PROXIES | tls_settings | rules(*lines, app=PASSWORD)
    server = drover(log_connections=True, admin_users="postgres", **settings)
    longest = b"\4" + struct.pack("!H", 65535 - 15) + bytes(65535 - 15)
    for header, host, method, tls in (
        (v1("192.0.2.1"), "192.0.2.1", "trust", {}),
        (v2("192.0.2.2"), "192.0.2.2", "trust", {"tls": True}),
        (v2("192.0.2.3", values=longest), "192.0.2.3", "trust", {"direct_tls": True}),
        (v1("::ffff:192.0.2.4"), "192.0.2.4", "trust", {}),
        (v1("2001:db8::1"), "2001:db8::1", SCRAM, {"direct_tls": True}),
        (v2("2001:db8::2"), "2001:db8::2", SCRAM, {"tls": True}),
    ):
        client = server.connect(password=PASSWORD, proxy_header=header, **tls)
        assert (client.auth_method, client.value("select 1")) == (method, "1")
        assert (host, "4711") in addresses(server)
        server.wait_for_log(f"host={host} port=4711")
        server.close_clients()
    for header in (v1, v2):
        error = refusal(server, "app", proxy_header=header("198.51.100.7"))
        assert 'no pool_hba.conf entry for host "198.51.100.7"' in str(error)


def test_a_header_may_come_in_pieces_or_with_what_follows(drover, mode, tls_settings):
    server = drover(**PROXIES | tls_settings | rules("host all all 192.0.2.1/32 trust"))
    for header in (v1("192.0.2.1"), v2("192.0.2.1")):
        slow = server.dial()
        for byte in header:
            wait_until_read(slow.send(bytes([byte])))
        slow.send(STARTUP).finish_login().terminate()
        eager = server.dial().send(header + STARTUP + wire.query("select 1")).finish_login()
        assert eager.read_until().rows == [("1",)]
        assert server.dial().send(header + wire.SSL_REQUEST).read_bytes(1) == b"S"

        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls, line, ahead = tls_context().wrap_bio(incoming, outgoing), server.dial(), header
        while not tls.version():
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                break
            line.send(ahead + outgoing.read())
            incoming.write(line.socket.recv(1 << 16) or pytest.fail("the handshake was cut off"))
            ahead = b""
        assert tls.selected_alpn_protocol() == "postgresql"
        server.close_clients()


def test_a_proxy_must_send_a_header_and_nobody_else_may(drover, mode):
    server = drover(**PROXIES | rules("host all all all trust", "local all all trust"))

    def complaint(data, **options):
        (error,) = server.dial(**options).send(data).read_to_end()
        assert error.kind == "E"
        return error.body.decode()

    for first in (STARTUP, wire.SSL_REQUEST, wire.cancel_request(bytes(8)), b"\x16\3\1\0\0"):
        assert "127.0.0.1 must begin with a PROXY header" in complaint(first)
    for header in (v1("192.0.2.1"), v2("192.0.2.1"), LOCAL):
        for place in ({"source": NO_PROXY}, {"host": server.path}):
            assert "may not send a PROXY header" in complaint(header + STARTUP, **place)
        assert "invalid length" in complaint(v1("192.0.2.9") + header + STARTUP)
    for bad in (
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1\r\n",
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2 3\r\n",
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n",
        b"PROXY TCP4 192.0.2.1 192.0.2.2 -1 2\r\n",
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\n",
        b"PROXY TCP4 192.0.2.1\0 192.0.2.2 1 2\r\n",
        b"PROXY TCP4 ::1 ::1 1 2\r\n",
        b"PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n",
        b"PROXY UNKNOWN " + b"x" * 92 + b"\r\n",
        SIGNATURE + b"\x11\x11\0\x0c" + bytes(12),
        SIGNATURE + b"\x22\x11\0\x0c" + bytes(12),
        SIGNATURE + b"\x21\x12\0\x0c" + bytes(12),
        SIGNATURE + b"\x21\x11\0\x0b" + bytes(11),
        SIGNATURE + b"\x21\x21\0\x0c" + bytes(12),
    ):
        assert "invalid PROXY header" in complaint(bad + STARTUP), bad
    assert server.value("select 1", source=NO_PROXY) == "1"
    assert server.value("select 1", host=server.path) == "1"
    server.reload(proxy_protocol_networks=NO_PROXY)
    wait_for(lambda: server.dial().send(STARTUP).read().kind == "R", "the reload to apply")


def test_no_proxied_client_counts_as_local(drover, mode):
    server = drover(admin_users="postgres", **PROXIES)
    of_unix_socket = SIGNATURE + b"\x21\x31\0\xd8" + bytes(216)
    headers = (v1("127.0.0.1"), v2("::1"), b"PROXY UNKNOWN\r\n", LOCAL, of_unix_socket)

    def assert_refused(user, database):
        for header in headers:
            with pytest.raises(wire.ServerError, match="28000"):
                server.connect(user, database, proxy_header=header)

    for names in (("app", "app"), ("postgres", "drover")):
        server.connect(*names, source=NO_PROXY).terminate()
        assert_refused(*names)
    settings = rules("local all all trust", "host all all all reject")
    server.configure(files=settings.pop("files"))
    server.reload(**settings)
    assert_refused("app", "app")


def test_a_health_check_is_no_client(drover, mode):
    server = drover(log_disconnections=True, **PROXIES | rules("host all all 127.0.0.1/32 trust"))
    before = server.log()
    for header in (b"", LOCAL, SIGNATURE + b"\x20\x11\0\x0c" + bytes(12), b"PROXY UNKNOWN\r\n"):
        check = server.dial().send(header)
        check.socket.shutdown(socket.SHUT_WR)
        assert check.read_to_end() == []
        server.dial().send(header).reset()
    # HAProxy's pgsql-check goes on to log in, from the proxy's own address.
    assert server.connect(proxy_header=LOCAL).value("select 1") == "1"
    assert server.log() == before


@pytest.mark.parametrize("tls", [None, True])
def test_waiting_and_cancelling_through_the_lobby(drover, postgres, tls_settings, tls):
    lines = ("host all all 192.0.2.0/30 trust", "local all all trust")
    server = drover(
        num_init_children=1, admin_users="postgres", **PROXIES | tls_settings | rules(*lines)
    )
    first = server.connect(proxy_header=v1("192.0.2.1")).send(SLEEP)
    second = server.begin_login(proxy_header=v2("192.0.2.2", 2), tls=tls)
    stranger = server.begin_login(proxy_header=v2("192.0.2.9", 9), tls=tls)
    waiting = {("192.0.2.2", "2"), ("192.0.2.9", "9")}
    wait_for(lambda: addresses(server) >= waiting, "both to wait")
    postgres.wait_for_sleepers()
    server.dial().send(v2("192.0.2.1") + wire.cancel_request(first.key)).read_to_end()
    assert first.read_until().sqlstates == ["57014"]
    first.terminate()
    assert second.finish_login().value("select 1") == "1"
    assert ("192.0.2.2", "2") in addresses(server)
    second.terminate()
    with pytest.raises(wire.ServerError, match=r"192\.0\.2\.9"):
        stranger.finish_login()


@pytest.mark.parametrize("text", ["10.0.0.0/33", "10.0.0/8", "lb.example", "::1 ::2", "::/"])
def test_a_bad_network_is_named(drover, text):
    done = drover(start=False, proxy_protocol_networks=f"10.0.0.1, {text}").control("--check")
    assert done.returncode == 1
    assert f"not '{text}'" in done.stderr
