"""What holds in both modes for one client: sockets, idle limits, and a backend that fails."""

import pytest
import wire
from traffic import SLEEP, hold, is_dropped

from harness import free_port, wait_for


def test_clients_come_by_tcp_and_unix_socket(drover, mode):
    server = drover()
    assert server.value("select 1") == "1"
    assert server.value("select 2", host=server.path) == "2"


def test_a_backend_by_unix_socket_or_host_name(drover, mode, postgres):
    local = "select inet_client_addr() is null"
    assert drover(backend_hostname0=postgres.path).value(local) == "t"
    assert drover(backend_hostname0="localhost").value(local) == "f"


def test_an_unreachable_backend_is_an_error_that_says_where(drover, mode):
    port = free_port()
    with pytest.raises(wire.ServerError) as refusal:
        drover(backend_port0=port).connect()
    assert refusal.value.fields["S"] == "FATAL"
    assert refusal.value.sqlstate.startswith(("08", "57P"))
    assert str(port) in " ".join(refusal.value.fields.values())


def test_a_backend_that_dies_fails_only_its_client(drover, mode, postgres):
    server = drover()
    victim, neighbour = hold(server), hold(server)
    victim.send(SLEEP)
    postgres.wait_for_sleepers()
    postgres.end_backends([victim.backend])
    assert victim.read_to_end().sqlstates[0] == "57P01"
    assert neighbour.backend_pid() == neighbour.backend
    assert server.value("select 1") == "1"


def test_a_client_whose_state_died_with_its_backend_is_told(drover, mode, postgres):
    listener = drover().connect()
    postgres.end_backends([int(listener.value("listen news; select pg_backend_pid()"))])
    assert listener.read_to_end().sqlstates[0] == "57P01"


@pytest.mark.parametrize("first", ["select 1", "begin"])
def test_client_idle_limit(drover, mode, first):
    idler = drover(client_idle_limit="500ms").begin_login().send(wire.query(first))
    reply = idler.read_to_end()
    assert (len(reply.tags), reply.sqlstates) == (1, ["57000"])


def test_a_running_query_is_not_idleness(drover, mode):
    server = drover(client_idle_limit="500ms", client_idle_in_transaction_limit="500ms")
    client = server.begin_login().send(wire.query("begin; select pg_sleep(1.2)"))
    assert client.finish_login().read_until().sqlstates == []


def test_client_idle_in_transaction_limit(drover, mode, table):
    server = drover(client_idle_in_transaction_limit="300ms", pool_size=1)
    idler, sitter = server.connect(), server.connect()
    idler.rows("select 1")
    sitter.rows(f"begin; insert into {table} values (1)")
    assert sitter.read_to_end().sqlstates == ["25P03"]
    assert not is_dropped(idler)
    assert idler.value(f"select count(*) from {table}") == "0"


def test_what_was_sent_before_terminate_still_runs(drover, mode, table):
    client = drover().connect()
    client.send(wire.query(f"insert into {table} values (1)") * 3 + wire.TERMINATE)
    assert client.read_to_end().tags == ["INSERT 0 1"] * 3


def test_what_was_sent_before_a_hang_up_still_runs(drover, mode, postgres, table):
    """libpq's callers may send a last statement and close without reading."""
    client = drover().connect()
    client.send(wire.query(f"insert into {table} values (1)") + wire.TERMINATE).close()
    wait_for(lambda: postgres.ask(f"table {table}") == [("1",)], "the row")


def test_a_slow_statement_outlives_a_client_that_took_proper_leave(drover, mode, postgres, table):
    client = drover().connect()
    client.send(wire.query(f"insert into {table} select 1 from pg_sleep(1.2)") + wire.TERMINATE)
    client.close()
    wait_for(lambda: postgres.ask(f"select 1 from {table}"), "the row")


def test_a_query_may_come_with_the_startup_packet(drover):
    pooler = drover(num_init_children=1, reset_query_list="table pg_settings; discard all")
    for _ in range(5):
        client = pooler.dial()
        client.send(wire.startup({"user": "app", "database": "app"}) + wire.query("select 42"))
        assert client.read_until("Z", 2).rows == [("42",)]
        client.terminate()
