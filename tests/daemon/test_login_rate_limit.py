"""What a client that cannot log in may cost the server and other clients, and what it learns."""

import concurrent.futures
import time

import pytest
from logins import PASSWORD, SCRAM, Guarded, by, refusal, verifier, visit

from harness import wait_for

SLOTS, PERIOD = 4, 0.1  # the rate limit for unknown clients, in docs/authentication.md
OWN_ITERATIONS = 5000  # tells the derivations for one user from all others
LOOKING_UP = {"auth_user": "finder"} | by(SCRAM, finder=PASSWORD)


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        for user in ("finder", "ann", "bob"):
            database.add_role(user)
        database.add_role("carol", secret=verifier(iterations=OWN_ITERATIONS))
        database.ask("grant select on pg_authid to finder", "postgres")
        yield database


def connections(database):
    return database.log().count("connection received: host=127.0.0.1")


@pytest.mark.parametrize(
    ("settings", "name"),
    [(LOOKING_UP, "nobody{}"), (LOOKING_UP, "ann"), (by("password"), "ann"), ({}, "nobody{}")],
    ids=["new names", "wrong password", "checked by the server", "hba off"],
)
def test_failing_logins_open_connections_at_a_bounded_rate(drover, mode, guarded, settings, name):
    server = drover(guarded, **settings)
    refusal(server, "first")
    before, start = connections(guarded), time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: refusal(server, name.format(n), "wrong"), range(32)))
    periods = (time.monotonic() - start) // PERIOD + 1
    opened = connections(guarded) - before
    # auth_query has the one connection that it keeps.
    assert opened == 0 if settings is LOOKING_UP else 0 < opened <= SLOTS * periods


def test_many_unknown_clients_do_not_lock_a_known_one_out(drover, mode, guarded):
    query = (
        "select rolname, rolpassword from pg_authid where rolname = $1::text union all "
        "select null, pg_sleep(60)::text where $1::text like $$slow%$$"
    )
    sizes = {"num_init_children": 8, "num_workers": 1}
    server = drover(guarded, auth_query=query, auth_cache_ttl=0, **LOOKING_UP, **sizes)
    visit(server, "ann")
    try:
        for number in range(6):
            server.begin_login(f"slow{number}")
        guarded.wait_for_sleepers(1)
        visit(server, "ann")
        assert len(guarded.backends("wait_event = 'PgSleep'")) == 1
    finally:
        server.close_clients()
        server.stop()
        guarded.end_backends(guarded.backends())


def fill(server, database, *login):
    """Two idle backends, both old enough to be closed for another pool."""
    clients = [server.connect(*login) for _ in range(2)]
    for statement in ("begin", "select pg_sleep(0.05)", "commit"):
        for client in clients:
            client.rows(statement)
    pids = database.backends(f"usename = '{login[0]}'")
    assert len(pids) == 2
    return clients, pids


def backends_of(clients):
    for client in clients:
        client.rows("begin")
    pids = {client.backend_pid() for client in clients}
    for client in clients:
        client.rows("commit")
    return pids


def test_a_failed_login_takes_no_backend_slot(drover, guarded):
    wait_for(lambda: not guarded.backends(), "earlier backends to end")
    setup = by("off", ann=PASSWORD, bob=PASSWORD)
    server = drover(guarded, pool_mode="transaction", max_backend_connections=2, **setup)
    clients, pids = fill(server, guarded, "ann", "app", PASSWORD)
    for user in ("nobody", "bob"):
        assert refusal(server, user, "wrong").sqlstate == "28P01"
    assert backends_of(clients) == pids
    visit(server, "bob")


def test_a_failed_login_takes_no_backend_slot_in_a_child(drover, guarded):
    setup = by("off", ann=PASSWORD)
    server = drover(guarded, num_init_children=1, max_pool=1, **setup)
    backend = visit(server, "ann").backend
    refusal(server, "nobody")
    assert visit(server, "ann").backend == backend


def test_under_trust_only_the_first_wrong_name_takes_a_backend_slot(drover, own_postgres):
    backend = own_postgres()
    server = drover(backend, pool_mode="transaction", max_backend_connections=2)
    assert refusal(server, "nobody").sqlstate == "28000"
    clients, pids = fill(server, backend, "app")
    for login in (("nobody", "app"), ("nobody else", "app"), ("app", "nowhere")):
        assert server.begin_login(*login).read_to_end() == backend.begin_login(*login).read_to_end()
    assert backends_of(clients) == pids
    visit(server, "other")


def test_a_clear_password_is_refused_no_sooner_for_a_listed_user(drover, mode, guarded):
    server = drover(guarded, **by("password", ann=PASSWORD, bob=verifier()))
    for user in ("ann", "bob", "nobody") * 2:
        start = time.monotonic()
        assert refusal(server, user, "wrong").sqlstate == "28P01"
        # libevent's clock may be a tick behind.
        assert time.monotonic() - start > PERIOD * 0.85


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "checked by the server"])
def test_a_guess_derives_its_keys_off_the_loop(drover, mode, guarded, derivations, listed):
    secrets = {"carol": verifier(iterations=OWN_ITERATIONS)} if listed else {}
    server = drover(guarded, env=derivations.env, **by("password", **secrets))
    refusal(server, "carol", "wrong")
    for_the_guess = [each for each in derivations.so_far() if each.iterations == OWN_ITERATIONS]
    assert for_the_guess
    assert not any(each.on_main_thread for each in for_the_guess)
    visit(server, "carol")


def test_a_stored_password_does_not_hold_up_the_loop_for_the_servers_iterations(
    drover, mode, guarded, derivations
):
    server = drover(guarded, env=derivations.env, **by(SCRAM, carol=PASSWORD))
    visit(server, "carol")
    for_the_server = [each for each in derivations.so_far() if each.iterations == OWN_ITERATIONS]
    assert for_the_server
    assert not any(each.on_main_thread for each in for_the_server)
