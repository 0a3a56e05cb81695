"""A prepared call of set_config is answered without a backend, exactly as the server would."""

import pytest
import wire
from wire import SYNC

from harness import wait_for

LOOK = "select current_setting('app.tenant', true), current_setting('search_path')"
TENANT = "select set_config('app.tenant', $1, false)"
PATH = "select pg_catalog.set_config('search_path', 'tenant_' || $1 || ', public', false)"


@pytest.fixture
def server(drover):
    return drover(pool_mode="transaction", pool_size=1, num_workers=1)


def group(*values, describes=True, **formats):
    describe = wire.describe_portal() if describes else b""
    return wire.bind("s", values, **formats) + describe + wire.execute() + SYNC


def prepare(target, sql, types=()):
    client = target.connect()
    client.rows("set app.tenant = ''")
    client.exchange(wire.parse(sql, "s", types) + SYNC).check()
    return client


def outline(reply):
    return reply.sqlstates or list(reply)


CALLS = [
    (TENANT, (), [group("a"), group(""), group("it's \\"), group("é"), group(None), group("b")]),
    (TENANT, (), [group("a", describes=False), group("b", formats=[1], result_formats=[1])]),
    (TENANT, (), [group(), group("a", "b"), group("a", formats=[2]), group("a\0b")]),
    (TENANT, (), [group("a", result_formats=[0, 0]), group("a")[: -len(SYNC)] + group("b")]),
    (TENANT + " as other", (), [group("a"), group("b")]),
    (TENANT + " where false", (), [group("a"), group("b")]),
    (TENANT.replace("false", "true"), (), [group("a"), group("b")]),
    (TENANT.replace("$1", "'n' || $1"), (23,), [group("7"), group("007"), group("x")]),
    (TENANT.replace("$1", "$1 || 'a' || 'b'"), (), [group("7"), group(None), group("x")]),
    (TENANT.replace("$1", "'a' || 'b'"), (), [group(), group()]),
    (TENANT.replace("$1", "$1 || $1"), (), [group("a"), group("b")]),
    (PATH, (), [group("1"), group("a b"), group("a,,b"), group('a, "$user"'), group('a, "b')]),
]


def test_the_answers_are_those_of_the_server(server, postgres):
    for sql, types, requests in CALLS:
        through, direct = prepare(server, sql, types), prepare(postgres, sql, types)
        for request in requests * 2:
            assert outline(through.exchange(request)) == outline(direct.exchange(request)), request
            assert server.value("show search_path") == '"$user", public'
            assert through.rows(LOOK) == direct.rows(LOOK), (sql, request)


def test_it_needs_no_backend(server):
    client, holder = prepare(server, TENANT), server.connect()

    def is_answered_while_the_backend_is_taken():
        client.exchange(group("a")).check()
        holder.rows("begin")
        client.send(group("b"))
        is_answered = client.has_input(within=1)
        holder.rows("commit")
        assert client.read_until().check().rows == [("b",)]
        return is_answered

    wait_for(is_answered_while_the_backend_is_taken, "an answer from droverd")
    assert client.value("show app.tenant") == "b"


def test_a_role_that_may_not_call_it_is_refused(server, postgres):
    client = server.connect("postgres")
    client.exchange(wire.parse(TENANT, "s") + SYNC).check()
    for value in "abc":
        client.exchange(group(value)).check()
    client.rows("set role app")
    postgres.ask("revoke execute on function set_config from public")
    try:
        assert client.exchange(group("d")).sqlstates == ["42501"]
    finally:
        postgres.ask("grant execute on function set_config to public")


@pytest.mark.parametrize("name", ["app.2fa", "app..x", "app.", ".x"])
def test_a_name_that_the_server_refuses_is_never_accepted(server, postgres, name):
    sql = TENANT.replace("app.tenant", name)
    through, direct = prepare(server, sql), prepare(postgres, sql)
    for value in "abc":
        through.rows("select set_config('app.tenant', '', false)")
        assert outline(through.exchange(group(value))) == outline(direct.exchange(group(value)))
    assert through.rows(LOOK) == direct.rows(LOOK)


def test_another_function_of_that_name_is_left_to_the_server(server, postgres):
    server.value(
        "create function public.set_config(text, varchar, bool) returns text language sql"
        " as 'select $1'; select 1",
        "postgres",
    )
    try:
        through, direct = prepare(server, TENANT, [1043]), prepare(postgres, TENANT, [1043])
        for value in "abc":
            assert through.exchange(group(value)).rows == [("app.tenant",)]
            assert server.value("show search_path") == '"$user", public'
            assert through.rows(LOOK) == direct.rows(LOOK)
    finally:
        postgres.ask("drop function public.set_config")
