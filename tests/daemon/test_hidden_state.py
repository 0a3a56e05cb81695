"""State that no name gives away: a seed under a computed name, and an unreadable catalog."""

import pytest
import wire
from operator_tools import ADMIN, console, table
from servers import Database
from wire import SYNC

from harness import wait_for

ONE_BACKEND = {"num_init_children": 1, "num_workers": 1, "pool_size": 1}
SCHEMA = """
    create function put(name text, value text) returns text language sql
        as 'select set_config(name, value, true)';
    create function put_by_format(name text) returns void language plpgsql
        as $$ begin execute format('set local %I = 0.5', name); end $$;
    create table sown (name text);
    create function sow() returns trigger language plpgsql
        as $$ begin perform set_config(new.name, '0.5', true); return new; end $$;
    create trigger sow before insert on sown for each row execute function sow();

    create function "Enter"(who text) returns text language sql
        as $$ select set_config('app.tenant', who, false) $$;
    create view entrance as select "Enter"('a');
    create view own_call as select set_config('app.tenant', 'a', false);
    create table guarded (n int);
    create function fire() returns trigger language plpgsql
        as $$ begin perform "Enter"('a'); return new; end $$;
    create trigger fire before insert on guarded for each row execute function fire();
    create table plain (n int)
"""


@pytest.fixture(scope="module")
def shared_postgres():
    """A server of their own, since they take rights away in its catalog."""
    with Database({"autovacuum": False, "jit": False}) as database:
        database.ask(f"set role app; {SCHEMA}; reset role")
        yield database


SEEDINGS = [
    wire.query("select set_config('se' || 'ed', '0.5', true)"),
    wire.query("select set_config(lower('SEED'), '0.5', true)"),
    wire.query("""select set_config('["seed"]' || '[]'::jsonb ->> 0, '0.5', true)"""),
    wire.query("begin; select put('seed', '0.5'); rollback"),
    wire.query("select put_by_format('seed')"),
    wire.query("insert into sown values ('seed')"),
    wire.query("do $$ begin perform set_config('s' || 'eed', '0.5', true); end $$"),
    wire.extended("select set_config($1, $2, true)", "seed", "0.5") + SYNC,
    wire.extended("select set_config('' || $1, $2, true)", "seed", "0.5") + SYNC,
]


def test_a_seed_under_a_computed_name_reaches_nobody_else(drover, mode, postgres):
    seeded = postgres.connect().rows("set seed = 0.5; select random()")[0][0]
    server = drover(**ONE_BACKEND)
    drawn = []
    for seeding in SEEDINGS:
        for looks_itself in (True, False):
            first = server.connect()
            first.exchange(seeding).check()
            if looks_itself:
                assert first.value("select random()") == seeded, seeding
            first.terminate()
        drawn.append(server.value("select random()"))
    assert len({seeded, *drawn}) == len(SEEDINGS) + 1


def test_a_computed_name_pins_nobody_and_only_a_possible_seed_costs(drover, tap):
    server = drover(tap, pool_mode="transaction", **ONE_BACKEND)
    first, second = server.connect(), server.connect()

    def reseedings_after(sql):
        for client in (first, first, second):
            client.rows(sql if client is first else "select 1")
        return b"".join(tap.writes).count(b"SET seed")

    assert reseedings_after("select set_config('app.' || 'x', 'a', true)") == 0
    assert reseedings_after("select put('app.x', 'a')") == 1


@pytest.fixture
def forbid(postgres):
    yield lambda name: postgres.ask(f"revoke select on {name} from public")
    postgres.ask("grant select on pg_proc, pg_depend to public")


def pins_of(server, sql, user="app"):
    """What keeps a new client on its backend after that statement, and its tenant."""
    client = server.connect(user)
    client.rows(sql)
    with console(server) as admin:
        pinned = "unknown_state" in str(table(admin, "show clients"))
    tenant = client.value("select current_setting('app.tenant', true)")
    client.terminate()
    return pinned, tenant or None


def test_without_pg_proc_whoever_reaches_stored_code_is_pinned(drover, forbid):
    forbid("pg_proc")
    server = drover(pool_mode="transaction", **ADMIN)
    assert pins_of(server, "insert into plain select count(*) from guarded") == (True, None)
    for sql in ("insert into plain values (1)", "select lower('A') from guarded"):
        assert pins_of(server, sql) == (False, None), sql
    assert pins_of(server, "table own_call") == (False, "a")
    for sql in ("""select "Enter"('a')""", "table entrance", "insert into guarded values (1)"):
        assert pins_of(server, sql) == (True, "a"), sql
    assert "its source could not be read" in str(table(console(server), "show suspects"))
    assert pins_of(server, "table entrance", "postgres") == (False, "a")
    server.wait_for_log("permission denied for table pg_proc; grant this user SELECT")


def test_without_any_catalog_every_client_is_pinned(drover, forbid):
    forbid("pg_proc, pg_depend")
    server = drover(pool_mode="transaction", **ADMIN)
    assert pins_of(server, "table entrance") == (True, "a")
    server.wait_for_log("every client keeps its backend")


def test_a_client_role_does_not_hide_the_catalog(drover, forbid):
    forbid("pg_proc")
    server = drover(pool_mode="transaction", **ADMIN)
    assert pins_of(server, "set role app; table entrance", "postgres") == (False, "a")


def test_a_catalog_that_is_too_large_is_read_once(drover, postgres):
    postgres.ask(
        "create schema large; set check_function_bodies = off; do $$ begin for n in 1..270 loop"
        " execute format('create function large.f%s() returns int language sql as %L',"
        " n, 'select ' || n || repeat(' ', 1000000)); end loop; end $$"
    )
    try:
        server = drover(pool_mode="transaction", num_workers=1, **ADMIN)
        assert pins_of(server, "table entrance") == (True, "a")
        assert pins_of(server, "insert into plain values (1)") == (False, None)
        assert server.log().count("could not read the catalog") == 1
    finally:
        postgres.ask("drop schema large cascade")
    wait_for(lambda: pins_of(server, "table entrance") == (False, "a"), "a new reading")
