"""What a login does, and what a new connection allows, on a backend that has had other clients."""

import time

import pytest
import wire
from versions import since
from wire import ServerError

from harness import pg_version


@pytest.fixture
def server(drover, mode):
    return drover(num_init_children=1, num_workers=1, pool_size=1)


def visit(server, *statements, options="", user="app"):
    """All that a client with these startup options sees."""
    try:
        client = server.connect(user, startup={"options": options})
    except ServerError as error:
        return str(error)
    replies = [(reply.rows, reply.sqlstates) for reply in map(client.query, statements)]
    client.terminate()
    return client.parameters, replies


# Startup options

WHO = "select current_user, session_user"
OPTIONS = {
    "-c seed=2": "select",
    "-c seed=0.5x": "select",
    "-c transaction_isolation=serializable": "show transaction_isolation",
    "-c transaction_isolation=read\\ committed": "show transaction_isolation",
    "-c transaction_deferrable=on": "show transaction_deferrable",
    "-c transaction_read_only=on": "show transaction_read_only",
    "-c local_preload_libraries=missing": "select",
    "-c session_preload_libraries=auto_explain": "show auto_explain.log_analyze",
    "-c session_authorization=other": WHO,
    "-c role=other": WHO,
    "-c role=other -c session_authorization=app": WHO,
    "-c temp_tablespaces=missing": "show temp_tablespaces",
    "-c plpgsql.unknown=1": "show plpgsql.unknown",
    "-c plpgsql.variable_conflict=use_column": "show plpgsql.variable_conflict",
    "-c datestyle=sql -c datestyle=dmy": "show datestyle",
    "-c work_mem=1MB -c sort_mem=2MB": "show work_mem",
    "-c search_path=pg_temp": "create table here (); select 'pg_temp.here'::regclass",
}


@pytest.mark.parametrize("user", ["app", "postgres"])
def test_startup_options_do_what_they_do_at_a_real_login(server, postgres, user):
    for options, sql in OPTIONS.items():
        visit(server, "do $$ begin end $$", user=user)
        direct = visit(postgres, sql, options=options, user=user)
        assert visit(server, sql, options=options, user=user) == direct, options
        assert visit(server, WHO, user=user) == visit(postgres, WHO, user=user), options


def test_a_startup_seed_seeds_nobody(server, postgres):
    _, (_, (seeded, _)) = visit(postgres, "set seed = 0.5", "select random()")
    for target in (postgres, server):
        assert visit(target, "select random()", options="-c seed=0.5")[1][0][0] != seeded
        visit(target, options="-c seed=0.5")
        assert visit(target, "select random()")[1][0][0] != seeded


def test_code_that_seeds_out_of_sight_seeds_nobody_else(server, postgres):
    _, (_, (seeded, _)) = visit(postgres, "set seed = 0.5", "select random()")
    body = "language sql set seed = 0.5 as 'select 1'"
    # Later versions refuse a function's own SET of the seed.
    if pg_version() >= 16:
        body = "language plpgsql as 'begin set seed = 0.5; return 1; end'"
    postgres.ask(f"create function sow() returns int {body}")
    try:
        for sql in ("select sow()", "select query_to_xml('select setseed(.5)', true, true, '')"):
            assert visit(server, sql, "select random()")[1][1][0] == seeded
            visit(server, sql)
            assert visit(server, "select random()")[1][0][0] != seeded
    finally:
        postgres.ask("drop function sow")


# temp_buffers

TEMP = "create temp table brief as select 1; drop table brief"
USES = {
    "kept": ["create temp table kept as select 1"],
    "dropped": [TEMP],
    "rolled back": ["begin", TEMP, "rollback"],
    "in a block": [f"do $$ begin {TEMP}; end $$"],
}


@pytest.mark.parametrize("use", USES)
def test_temp_buffers_after_anothers_temporary_table(server, postgres, use):
    for statements, options in (
        (["set temp_buffers = '20MB'", "show temp_buffers"], ""),
        (["select set_config('TEMP_BUFFERS', '21MB', true)"], ""),
        (["show temp_buffers"], "-c temp_buffers=22MB"),
    ):
        visit(server, *USES[use])
        direct = visit(postgres, *statements, options=options)
        assert visit(server, *statements, options=options) == direct


def test_temp_buffers_after_a_function_has_used_a_temporary_table(server, postgres):
    postgres.ask(
        "create or replace function brief() returns void language plpgsql"
        f" as $$ begin {TEMP}; end $$"
    )
    visit(server, "select brief()")
    assert visit(server, "show temp_buffers", options="-c temp_buffers=9MB")[1] == [
        ([("9MB",)], [])
    ]
    assert "WARNING" not in server.log()


def test_temp_buffers_after_a_concurrent_refresh(server, postgres):
    postgres.ask(
        "set role app; create materialized view if not exists fresh as select 1 n;"
        "create unique index if not exists fresh_n on fresh (n)"
    )
    assert visit(server, "refresh materialized view concurrently fresh")[1] == [([], [])]
    change = "set temp_buffers = '20MB'"
    assert visit(server, change) == visit(postgres, change)


def test_temp_buffers_within_a_transaction(server, postgres):
    change = "set local temp_buffers = '20MB'"
    visit(server, TEMP)
    assert visit(server, "begin", change) == visit(postgres, "begin", change)

    # Later than that, a pool finds out once, unless its catalog tells it.
    late = ("begin", "select", change)
    visit(server, TEMP)
    visit(server, *late)
    visit(server, TEMP)
    assert visit(server, *late) == visit(postgres, *late)


def test_temp_buffers_in_stored_code(postgres, server):
    postgres.ask("create procedure widen() language sql as 'set local temp_buffers = 3000'")
    try:
        late = ("begin", "select", "call widen()")
        visit(server, TEMP)
        assert visit(server, *late) == visit(postgres, *late)
    finally:
        postgres.ask("drop procedure widen")


def test_a_temp_buffers_out_of_range_is_refused(server, postgres):
    visit(server, TEMP)
    options = "-c temp_buffers=1"
    assert visit(server, options=options) == visit(postgres, options=options)


@pytest.mark.parametrize("resets", ["ABORT; DISCARD ALL", "DISCARD TEMP; RESET ALL"])
def test_only_a_temporary_table_costs_the_backend(drover, postgres, resets):
    server = drover(num_init_children=1, reset_query_list=resets)
    logged = len(postgres.log())
    pid = server.value("do $$ begin end $$; select pg_backend_pid()")
    assert server.value("select pg_backend_pid()") == pid
    assert server.value(f"{TEMP}; select pg_backend_pid()") == pid
    assert server.value("set temp_buffers = '9MB'; select pg_backend_pid()") != pid
    assert not any(word in postgres.log()[logged:] for word in ("ERROR", "WARNING"))


# idle_session_timeout


@pytest.fixture(params=["option", "default", "set"])
def log_in_with_timeout(request, postgres):
    """Makes a client of the role other whose idle_session_timeout is a second."""
    if request.param == "default":
        postgres.ask("alter role other set idle_session_timeout = '1s'")
    options = "-c idle_session_timeout=1s" if request.param == "option" else ""

    def log_in(server):
        client = server.connect("other", startup={"options": options})
        if request.param == "set":
            client.rows("set idle_session_timeout = 1000")
        return client

    yield log_in
    postgres.ask("alter role other reset idle_session_timeout")


@since(14)
def test_idle_session_timeout_runs_from_the_clients_own_login(
    server, postgres, log_in_with_timeout
):
    log_in_with_timeout(server).terminate()
    time.sleep(0.3)  # for the backend's timer to get ahead; a longer delay only replaces it
    began = time.monotonic()
    ends = [log_in_with_timeout(target) for target in (server, postgres)]
    last_words = ends[0].read_to_end()
    assert time.monotonic() - began >= 1
    assert last_words.sqlstates == ends[1].read_to_end().sqlstates == ["57P05"]


@since(14)
def test_an_idle_backend_is_closed_before_the_server_would_end_it(drover, mode):
    server = drover(log_min_messages="debug1")
    server.value("select 1", startup={"options": "-c idle_session_timeout=3s"})
    server.wait_for_log("closing a backend: it has idled for nearly idle_session_timeout")


# Notifications


@pytest.mark.parametrize("send", [wire.query, lambda sql: wire.extended(sql) + wire.SYNC])
def test_a_listener_knows_its_own_notifications(server, postgres, send):
    for target in (postgres, server):
        listener, other = target.connect(), postgres.connect()
        listener.rows("listen news")
        (own,) = listener.exchange(send(f"notify news, '{'x' * 7000}'")).of("A")
        assert own.body[:4] == listener.key[:4]
        assert own.notification == ("news", "x" * 7000)
        other.rows("notify news")
        assert listener.read().body[:4] == other.key[:4]
        listener.terminate()
