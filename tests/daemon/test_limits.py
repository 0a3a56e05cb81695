"""Peers that send too much, too little or nonsense cost droverd little, and others nothing."""

import contextlib
import resource
import struct
import time

import pytest
import wire
from memory_cap import ALLOWANCE_MB, FRUGAL, MB, capped, constant_memory
from observe import cpu_seconds, descriptors, process_of, wait_until_read
from operator_tools import ADMIN, console
from traffic import ONE_AT_A_TIME, Load, hold

from harness import wait_for

LONGEST_MESSAGE = (1 << 30) - 2  # as its header counts


@pytest.mark.parametrize("mode", ["transaction"])
def test_the_cap_bites_and_its_victim_is_told(drover, mode):
    """A Parse within max_prepared_bytes_per_client is the one message that is held whole."""
    server = drover(env=FRUGAL, num_workers=1)
    request = wire.parse("select 1 -- " + "x" * (ALLOWANCE_MB + 8) * MB) + wire.SYNC
    victim, neighbour = server.connect(), server.connect()
    with capped(server):
        with contextlib.suppress(ConnectionError):
            victim.send(request)
        assert victim.read_to_end().sqlstates == ["53200"]
        assert neighbour.value("select 1") == "1"
    assert neighbour.exchange(request).kinds == "1Z"


def test_a_huge_parse_is_streamed_or_refused(drover, mode):
    server = drover(env=FRUGAL, max_prepared_bytes_per_client="8MB")
    client = server.connect()
    with constant_memory(server):
        reply = client.exchange(wire.parse("select 1 -- " + "x" * 64 * MB, "s") + wire.SYNC)
        assert reply.sqlstates == (["54000"] if mode == "transaction" else [])
        assert client.value("select 1") == "1"


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_parse_of_a_gigabyte_is_refused_at_its_start(drover, mode):
    server = drover(env=FRUGAL)
    start = b"P" + struct.pack("!I", LONGEST_MESSAGE) + b"s\0select 1 -- " + b"x" * 65536
    with constant_memory(server):
        (error,) = server.connect().exchange(start, "E")
        assert "max_prepared_bytes_per_client" in error.fields["M"]


def test_a_flood_of_statements(drover, mode):
    server = drover(env=FRUGAL, max_prepared_bytes_per_client="4MB")
    client, refusals = server.connect(), []
    with constant_memory(server):
        for number in range(1000):
            parse = wire.parse(f"select {number} -- " + "x" * 50_000, number)
            refusals += client.exchange(parse + wire.SYNC).sqlstates
        assert client.exchange(wire.run(7) + wire.SYNC).rows == [("7",)]
    assert refusals == ["54000"] * (1000 - 4 * MB // 50_200 if mode == "transaction" else 0)


def test_a_flood_of_portals(drover, mode):
    server = drover(env=FRUGAL)
    client = hold(server)
    with constant_memory(server):
        client.send(wire.parse("select length($1)", "s"))
        for number in range(5000):
            client.send(wire.bind("s", ["x" * (10_000 + number)], portal=number))
        assert client.exchange(wire.execute(7) + wire.SYNC).check().rows == [("10007",)]


def test_a_flood_of_settings_stays_with_its_client(drover, mode):
    server = drover(env=FRUGAL, pool_size=2)
    client = server.connect()
    with constant_memory(server):
        for number in range(400):
            client.rows(f"select set_config('flood.s{number}', repeat('x', 100000), false) is null")
        assert client.value("select length(current_setting('flood.s7'))") == "100000"
        assert not server.value("select current_setting('flood.s7', true)")


def test_a_flood_of_pools_that_the_server_refuses(drover, mode):
    server = drover(env=FRUGAL)
    with constant_memory(server):
        for number in range(150):
            with server.begin_login(database=f"nope{number}") as client:
                assert client.read_to_end().sqlstates == ["3D000"]
        assert server.value("select 1") == "1"


@pytest.mark.parametrize(
    ("limit", "make"),
    [(256, lambda n: wire.parse("show stats", n)), (16, lambda n: wire.bind("s", portal=n))],
    ids=["statements", "portals"],
)
def test_a_flood_at_the_console(drover, mode, limit, make):
    server = drover(env=FRUGAL, **ADMIN)
    admin = console(server)
    admin.exchange(wire.parse("show stats", "s") + wire.SYNC).check()
    with constant_memory(server):
        reply = admin.exchange(b"".join(map(make, range(100_000))) + wire.SYNC)
        assert reply.sqlstates == ["54000"]
        assert limit - 1 <= reply.kinds.index("E") <= limit
        assert admin.query("x" * 48 * MB).sqlstates == ["54000"]
        assert admin.query("show stats").sqlstates == []


@pytest.mark.parametrize("kind", ["parameter", "query", "copy"])
def test_a_huge_request_to_a_slow_backend(drover, mode, kind):
    text = b"x" * 64 * MB
    request = {
        "parameter": lambda: wire.extended("select length($1)", text) + wire.SYNC,
        "query": lambda: wire.query(b"select 1 -- " + text),
        "copy": lambda: wire.query("copy sink from stdin") + wire.copy_data(text) + wire.COPY_DONE,
    }[kind]()
    server = drover(env=FRUGAL)
    with constant_memory(server):
        writer = server.connect()
        writer.rows("create temp table sink (v text)")
        writer.send(wire.query("select pg_sleep(0.3)") + request)
        assert writer.read_until(count=2).check().tags[1] in ("SELECT 1", "COPY 1")


def test_an_endless_pipeline_whose_answers_are_not_read(drover, mode):
    server = drover(env=FRUGAL, num_workers=1)
    with constant_memory(server):
        flooder = server.connect()
        flooder.socket.settimeout(1)
        requests = (wire.extended("select repeat('x', 999)") + wire.SYNC) * 10_000
        with pytest.raises(TimeoutError):
            for _ in range(200 * MB // len(requests)):
                flooder.send(requests)
        assert server.value("select 1") == "1"


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_waiter_that_keeps_sending(drover, mode):
    server = drover(env=FRUGAL, pool_size=1)
    with constant_memory(server):
        hold(server)
        flooder = server.connect()
        flooder.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            flooder.send(wire.query("select 1 -- " + "x" * 1000) * 100_000)


@pytest.mark.parametrize("mode", ["session"])
def test_too_much_ahead_of_a_wait_for_a_child(drover, mode):
    server = drover(**ONE_AT_A_TIME)
    hold(server)
    eager = server.dial().send(wire.startup({"user": "app"}) + wire.query("x" * 17_000))
    with pytest.raises(wire.ServerError, match=r"53300.*sent too much"):
        eager.finish_login()


def test_a_password_of_a_gigabyte(drover, mode):
    rules = {"pool_hba.conf": "host all all all password\n"}
    server = drover(env=FRUGAL, enable_pool_hba=True, files=rules, args=["-a", "pool_hba.conf"])
    with constant_memory(server):
        client = server.begin_login()
        client.read_until("R")
        header = b"p" + struct.pack("!I", LONGEST_MESSAGE)
        assert client.send(header).read_to_end().sqlstates == ["08P01"]


def packet(body, length=None):
    return struct.pack("!I", len(body) + 4 if length is None else length) + body


VERSION = struct.pack("!I", wire.PROTOCOL_3_0)
BAD_STARTUPS = {
    "length 0": packet(b"", 0),
    "length 7": packet(b"abc"),
    "length 10 kB and more": packet(VERSION, 20_000),
    "length 4 GB": packet(VERSION, 0xFFFFFFFF),
    "no terminator": packet(VERSION + b"user\0app"),
    "a name without a value": packet(VERSION + b"user\0app\0database\0"),
    "bytes after the end": packet(VERSION + b"user\0app\0\0more"),
    "protocol 2": packet(struct.pack("!I", 2 << 16) + bytes(288)),
    "a short cancel": packet(struct.pack("!II", wire.CANCEL_CODE, 1)),
    "requests without end": wire.SSL_REQUEST * 50,
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "a TLS hello while ssl is off": b"\x16\x03\x01\x00\x05hello",
}


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_a_malformed_startup_packet_is_closed_at_once(drover, mode, busy):
    server = drover(**ONE_AT_A_TIME)
    holder = hold(server) if busy else None
    for name, data in BAD_STARTUPS.items():
        connection = server.dial().send(data).socket
        answer = b""
        with contextlib.suppress(ConnectionResetError):
            while more := connection.recv(4096):
                answer += more
        assert b"Z\0\0\0\5" not in answer, name
    assert (holder or server.connect()).value("select 1") == "1"


BAD_MESSAGES = {
    "an unknown type": wire.frame("?"),
    "a password out of turn": wire.frame("p", b"x\0"),
    "length 0": b"Q\0\0\0\0",
    "length 3": b"S\0\0\0\3",
    "a negative length": b"Q\xff\xff\xff\xff",
    "a Query of 2 GB": b"Q\x7f\xff\xff\xff",
    "a Parse of 2 GB": b"P\x7f\xff\xff\xff",
    **{
        f"{kind} of 1 GB": kind.encode() + struct.pack("!I", LONGEST_MESSAGE + 1)
        for kind in "QPBFd"
    },
    "a Sync of 1 MB": b"S\0\x10\0\0",
    "a Describe of 1 MB": b"D\0\x10\0\0",
}


@pytest.mark.parametrize(
    "first", ["select 1", "begin; insert into numbers values (1)"], ids=["idle", "in_transaction"]
)
def test_a_malformed_message_ends_only_its_own_connection(drover, mode, table, first):
    server = drover(env=FRUGAL, **ONE_AT_A_TIME)
    with constant_memory(server):
        for name, data in BAD_MESSAGES.items():
            offender = server.connect()
            offender.rows(first)
            assert offender.send(data).read_to_end().sqlstates == ["08P01"], name
            assert server.value(f"select count(*) from {table}") == "0"


def test_a_length_alone_reserves_no_memory(drover, mode):
    server = drover(env=FRUGAL)
    with constant_memory(server):
        for kind, length in ((b"Q", LONGEST_MESSAGE), (b"P", 60 * MB), (b"B", LONGEST_MESSAGE)):
            start = kind + struct.pack("!I", length) + b"\0\0" + b" " * 70_000
            wait_until_read(server.connect().send(start))
        assert server.value("select 1") == "1"


def test_descriptors_end_where_they_began(drover, mode):
    def count():
        return sum(len(descriptors(pid)) for pid in server.pids())

    def visit_in_every_way():
        for leave in ("terminate", "close", "reset"):
            getattr(hold(server), leave)()
            server.begin_login().reset()
            server.dial().close()
        server.begin_login(database="nope").read_to_end()
        server.dial().send(wire.cancel_request(bytes(8))).read_to_end()
        server.value("select 1")
        server.close_clients()

    server = drover(**ONE_AT_A_TIME, num_workers=1)
    visit_in_every_way()
    before = count()
    for _ in range(10):
        visit_in_every_way()
    wait_for(lambda: count() <= before + 2, "descriptors to be closed")


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_full_descriptor_table_leads_to_no_spin(drover, mode):
    server = drover(num_workers=1)
    insider = hold(server)
    worker = process_of(server, insider)
    limit = len(descriptors(worker)) + 5
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (limit, limit))
    crowd = [server.dial() for _ in range(30)]
    before, start = cpu_seconds(server), time.monotonic()
    assert not insider.has_input(within=1)
    assert cpu_seconds(server) - before < 0.3 * (time.monotonic() - start)
    assert insider.value("select 1") == "1"
    for each in crowd:
        each.close()
    with Load(server, clients=1, tolerant=True) as load:
        load.advance(2)
