"""Any amount passes to a slow reader in constant memory, and its last bytes are not lost."""

import contextlib
import socket
import struct
import time

import pytest
import wire
from client import Closed
from memory_cap import FRUGAL, MB, constant_memory
from observe import on_each_worker
from servers import Database
from traffic import ONE_AT_A_TIME, Waiter, hold

from harness import wait_for

ROWS = "select repeat(repeat('x', 1024), {kb}) from generate_series(1, {count})"
SUICIDE = "select pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"


@pytest.fixture
def megabytes(request):
    return 1024 if request.config.getoption("long") else 96


@pytest.fixture(scope="module")
def encrypting(identity):
    with Database(tls=identity) as database:
        yield database


@pytest.fixture(params=["plain", "tls", "tunnel"])
def route(request, drover, mode, encrypting, tls_settings):
    """A droverd and its client. With tls both legs have it; a tunnel adds a second process."""
    if request.param == "plain":
        server = drover(encrypting, env=FRUGAL, backend_sslmode="disable")
        return server, server.connect()
    server = drover(
        encrypting, env=FRUGAL, backend_sslmode="require", **ONE_AT_A_TIME, **tls_settings
    )
    if request.param == "tls":
        return server, server.connect(tls=True)
    if mode == "transaction":
        # The first has made its worker open the pool's only backend.
        return server, on_each_worker(server, 2, tls=True)[1]
    holder = hold(server)
    waiter = Waiter(server, tls=True)
    holder.terminate()
    waiter.rows()
    return server, waiter.client


def skim(client):
    """Read a reply without keeping it; returns its size in bytes."""
    total = 0
    while True:
        kind, length = struct.unpack("!cI", client.read_bytes(5))
        assert kind != b"E", client.read_bytes(length - 4)
        for left in range(length - 4, 0, -65536):
            total += len(client.read_bytes(min(left, 65536)))
        if kind == b"Z":
            return total


def wait_for_back_pressure(database):
    wait_for(lambda: database.backends("wait_event = 'ClientWrite'"), "back-pressure", 90)


@pytest.mark.parametrize("kind", ["rows", "two rows", "copy"])
def test_a_huge_result(route, encrypting, megabytes, kind):
    server, reader = route
    kb = megabytes * 512 if kind == "two rows" else 16
    sql = ROWS.format(kb=kb, count=megabytes * 1024 // kb)
    reader.socket.settimeout(90)
    with constant_memory(server):
        reader.send(wire.query(f"copy ({sql}) to stdout" if kind == "copy" else sql))
        wait_for_back_pressure(encrypting)
        assert skim(reader) > megabytes * MB


def test_a_huge_copy_to_a_slow_server(route, megabytes):
    server, writer = route
    megabyte = wire.copy_data(b"x" * 16383 + b"\n") * 64
    writer.rows(
        "create temp table sink (v text); create function pg_temp.stall(text) returns bool"
        " language sql as $$select false from pg_sleep(case $1 when 'stall' then 0.5 else 0 end)$$"
    )
    with constant_memory(server):
        writer.exchange(wire.query("copy sink from stdin where pg_temp.stall(v)"), "G")
        writer.send(wire.copy_data("stall\n"))
        for _ in range(megabytes):
            writer.send(megabyte)
        assert writer.exchange(wire.COPY_DONE).check().tags == ["COPY 0"]


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_huge_result_is_not_batched(drover, mode, postgres, megabytes):
    """What was small at first may be batched, and then has a limit: see test_batch_reads.py."""
    server = drover(env=FRUGAL, batch_reads=True, pool_size=1, num_workers=1)
    holder = hold(server)
    readers = [server.connect(), server.connect()]
    with constant_memory(server):
        for reader in readers:
            reader.send(wire.query(ROWS.format(kb=16, count=megabytes * 64)))
        holder.rows("commit")
        for reader in readers:
            wait_for_back_pressure(postgres)
            assert skim(reader) > megabytes * MB


def test_notifications_to_a_listener_that_does_not_read(drover, mode, postgres):
    server = drover(env=FRUGAL)
    listener = server.connect()
    listener.rows("listen flood")
    with constant_memory(server):
        postgres.ask(
            "select pg_notify('flood', repeat('x', 7900) || n) from generate_series(1, 8000) n"
        )
        wait_for_back_pressure(postgres)
        assert server.value("select 1") == "1"
        for number in range(1, 8001):
            assert listener.read().notification == ("flood", "x" * 7900 + str(number))


def test_the_last_rows_and_the_reason_outlive_the_backend(drover, mode):
    """A Unix socket takes most of them, and the rest is too little to hold the backend up."""
    server = drover()
    reader = server.connect(host=server.path)
    reader.send(wire.query(f"{ROWS.format(kb=4, count=75)}; {SUICIDE}"))
    server.wait_for_log("lost a backend")
    reply = reader.read_to_end()
    assert (len(reply.of("D")), reply.sqlstates) == (75, ["57P01"])


def test_they_do_even_if_the_reader_goes_on_sending(route):
    """A socket that is closed while its peer still sends drops what it has not delivered."""
    _, reader = route
    reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
    reader.send(wire.query(f"{ROWS.format(kb=16, count=500)}; {SUICIDE}"))
    reply = wire.Reply()
    with contextlib.suppress(Closed):
        while not reply.sqlstates:
            reply.append(reader.read())
            time.sleep(0.001)
            with contextlib.suppress(OSError):
                reader.send(wire.FLUSH)
    assert (len(reply.of("D")), reply.sqlstates) == (500, ["57P01"])


def test_an_ended_client_that_never_reads_holds_nobody_up(drover, mode):
    server = drover(**ONE_AT_A_TIME, client_idle_in_transaction_limit="300ms")
    server.connect().send(wire.query(ROWS.format(kb=16, count=100_000)))
    server.wait_for_log("client_idle_in_transaction_limit")
    assert server.value("select 1") == "1"
