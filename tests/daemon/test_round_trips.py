"""No request waits for more round trips to PostgreSQL than the one of a direct connection.

The tap lets data pass in one direction at a time. A request must reach the server while no reply
can come back, and be answered while nothing more can go out. One that needs more is never answered.
"""

import itertools

import pytest
import wire
from operator_tools import ADMIN, console, wait_for_row
from wire import SYNC

from harness import wait_for

_ROUTINES = """
    create or replace procedure rest() language plpgsql as 'begin perform 1; end';
    create or replace function enter(who text) returns text language sql
        as $$ select set_config('app.tenant', who, false) $$;
    create or replace procedure enter_by_call(who text) language sql as 'select enter(who)';
    create or replace function take(key int) returns void language sql
        as 'select pg_advisory_lock(key)'
"""
READ = "select 1"
POOL_RESET = "select pg_advisory_unlock_all(); close all; unlisten *; reset all"

# Each client in turn runs the whole list. `{}` is a value that no earlier request had.
REQUESTS = {
    "set": ["set app.tenant = '{}'", READ],
    "set search_path": ["set search_path = {}, public", READ],
    "set a reported parameter": ["set application_name = '{}'", READ],
    "set role": ["set role app", READ, "reset role", READ],
    "set in a transaction": ["begin", "set app.tenant = '{}'", "commit", READ],
    "set_config": ["select set_config('app.tenant', '{}', false)", READ],
    "call": ["call rest()", READ],
    "call that sets": ["call enter_by_call('{}')", READ],
    "function that sets": ["select enter('{}')", READ],
    "advisory lock": ["select pg_advisory_lock(1)", READ, "select pg_advisory_unlock(1)"],
    "function that locks": ["select take(1)", READ, "select pg_advisory_unlock(1)"],
    "reset all": ["set app.tenant = '{}'", "reset all", READ],
    "discard all": ["set app.tenant = '{}'", "discard all", READ],
    "pool reset": [READ, POOL_RESET],
    "other settings": [READ],
}


@pytest.fixture
def clients(drover, mode, postgres, tap):
    """Two whose settings differ. In transaction mode they share one backend."""
    postgres.connect().rows(_ROUTINES)
    server = drover(tap, pool_size=1, num_workers=1, **ADMIN)
    pair = [server.connect(startup={"options": f"-c lock_timeout={n}s"}) for n in (1, 2)]
    # If the database has dynamic SQL, each gets a backend of its own until they have conflicted.
    for client in pair * 2:
        client.rows(READ)
    if mode == "transaction":
        wait_for_row(console(server), "show suspects", name="enter")
    yield pair
    tap.let_pass()


def in_one_round_trip(tap, client, request, marker):
    """The marker is a part of the request. droverd may also answer without the server."""

    def is_under_way():
        return client.has_input() or any(marker.encode() in write for write in tap.writes)

    tap.let_pass(replies=False)
    client.send(request)
    wait_for(is_under_way, f"{request} to be sent without a round trip before it")
    tap.let_pass(requests=False)
    try:
        return client.read_until().check()
    except TimeoutError:
        pytest.fail(f"{request} waits for a second round trip")


def markers():
    return (f"marker{number:03}" for number in itertools.count())


@pytest.mark.parametrize("name", REQUESTS)
def test_a_query_takes_one_round_trip(clients, tap, name):
    fresh = markers()
    for client, sql in itertools.product(clients, REQUESTS[name]):
        client.rows(sql.format(next(fresh)))
    for client, sql in itertools.product(clients * 2, REQUESTS[name]):
        marker = next(fresh)
        in_one_round_trip(tap, client, wire.query(f"{sql.format(marker)} -- {marker}"), marker)


@pytest.mark.parametrize(
    "sql",
    ["select set_config('app.tenant', $1, false)", "select enter($1)", "call enter_by_call($1)"],
)
def test_a_prepared_statement_takes_one_round_trip(clients, tap, sql):
    look = "select current_setting('app.tenant'), $1::text"
    for client in clients:
        client.exchange(wire.parse(sql, "set") + wire.parse(look, "look") + SYNC).check()
    for statement, client in itertools.product(("set", "look"), clients):
        client.exchange(wire.run(statement, "warm") + SYNC).check()
    fresh = markers()
    tenants = [next(fresh) for _ in clients]
    for client, tenant in zip(clients, tenants, strict=True):
        in_one_round_trip(tap, client, wire.run("set", tenant) + SYNC, tenant)
    for client, tenant in zip(clients, tenants, strict=True):
        marker = next(fresh)
        reply = in_one_round_trip(tap, client, wire.run("look", marker) + SYNC, marker)
        assert reply.rows == [(tenant, marker)]
