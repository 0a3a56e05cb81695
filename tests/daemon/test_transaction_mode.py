"""Transaction mode's pool: its limits, its order, its size over time, and its recovery."""

import os
import signal
import time

import pytest
import wire
from observe import on_each_worker, process_of, wait_until_read
from traffic import SLEEP, Load, Waiter, hold

from harness import wait_for
from harness.process import stat_of

PID = "select pg_backend_pid()"
BUSY = (
    "select count(*) from pg_stat_activity"
    " where application_name = 'counted' and xact_start is not null"
)


@pytest.fixture
def mode():
    return "transaction"


@pytest.fixture(params=["plain", "tls"])
def backend(request, postgres, own_postgres, identity):
    """A backend with TLS cannot move between workers."""
    return postgres if request.param == "plain" else own_postgres(tls=identity)


def logins(postgres):
    return postgres.log().count("connection received: host=127.0.0.1")


# Limits


def test_occasional_queries_need_few_backends(drover, mode):
    server = drover(num_workers=3)
    clients = [server.connect() for _ in range(30)]
    # Each stall of a worker with one to transfer may add another, but never one for each client.
    assert len({each.backend_pid() for each in clients * 2}) <= 6


def test_one_backend_serves_every_worker(drover, mode, backend):
    server = drover(backend, num_workers=3, pool_size=1)
    clients = on_each_worker(server, 3)
    for holder, waiter in [*zip(clients, clients[1:] + clients[:1], strict=True)] * 2:
        holder.rows("begin")
        waiter.send(wire.query("select 1"))
        assert not waiter.has_input(within=0.05)
        holder.rows("commit")
        assert waiter.read_until().rows == [("1",)]
    wait_for(lambda: len(backend.backends("usename = 'app'")) == 1, "one backend")


@pytest.mark.parametrize("size", [1, 2])
def test_pool_size_holds_under_load(drover, mode, backend, size):
    def work(client):
        for _ in range(3):
            assert int(client.value(f"{BUSY} and pg_sleep(0.002) is not null")) <= size

    server = drover(backend, num_workers=3, pool_size=size)
    with Load(server, 6, work, startup={"application_name": "counted"}) as load:
        load.advance()


def test_each_user_and_database_has_its_own_pool(drover, mode):
    server = drover(pool_size=1)
    pairs = [("app", "app"), ("other", "app"), ("app", "postgres")]
    holders = [hold(server, *pair) for pair in pairs]
    assert [
        holder.rows("select current_user, current_database()")[0] for holder in holders
    ] == pairs


def test_max_backend_connections_holds_over_all_pools(drover, mode, postgres):
    server = drover(max_backend_connections=2, num_workers=3)
    server.value("select 1", "other")
    holders = [hold(server), hold(server)]
    waiter = Waiter(server, "select current_user", user="other")
    assert not waiter.client.has_input(within=0.3)
    holders[0].rows("commit")
    assert waiter.rows() == [("other",)]
    wait_for(lambda: holders[0].backend not in postgres.backends(), "the idle backend to give way")


@pytest.mark.parametrize("workers", [1, 3])
def test_a_busy_pool_does_not_starve_another(drover, mode, workers):
    server = drover(max_backend_connections=2, num_workers=workers, pool_wait_timeout=10)
    with Load(server, 8, lambda client: client.rows("select pg_sleep(0.02)")) as load:
        load.advance(2)
        for _ in range(3):
            assert server.value("select current_user", "other") == "other"
            load.advance(1)


def tenants(server, count=24):
    """Clients of more pools than a worker has reservations for."""
    return [server.connect(f"tenant{n}") for n in range(count)]


@pytest.fixture
def tenant_postgres(own_postgres):
    database = own_postgres()
    database.sql(*(f"create role tenant{n} login" for n in range(24)))
    database.ask("create sequence turn; grant usage on sequence turn to public")
    return database


def test_many_pools_take_the_one_backend_slot_in_order(drover, mode, tenant_postgres):
    server = drover(tenant_postgres, max_backend_connections=1, num_workers=1, pool_wait_timeout=0)
    waiters = tenants(server)
    holder = hold(server)
    for waiter in waiters:
        wait_until_read(waiter.send(wire.query("select nextval('turn')")))
        # A pool asks for a backend slot in the turn after the read, which this login outlasts.
        server.connect().terminate()
    holder.rows("commit")
    assert [int(waiter.read_until().rows[0][0]) for waiter in waiters] == list(range(1, 25))


def test_each_of_many_pools_without_a_backend_slot_times_out(drover, mode, tenant_postgres):
    server = drover(tenant_postgres, max_backend_connections=1, num_workers=1)
    waiters = tenants(server)
    holder = hold(server)
    server.reload(pool_wait_timeout="300ms")
    for waiter in waiters:
        waiter.send(wire.query("select 1"))
    assert {waiter.read_until().sqlstates[0] for waiter in waiters} == {"53300"}
    holder.rows("commit")
    server.reload(pool_wait_timeout=0)
    assert waiters[-1].value("select current_user") == "tenant23"


def test_max_client_conn_holds_for_the_whole_daemon(drover, mode, postgres):
    server = drover(max_client_conn=4, num_workers=3)
    clients = [server.connect() for _ in range(4)]
    with pytest.raises(wire.ServerError, match=r"53300.*max_client_conn"):
        server.connect()
    clients[0].send(SLEEP)
    postgres.wait_for_sleepers()
    clients[0].cancel()
    assert clients[0].read_until().sqlstates == ["57014"]
    clients[0].terminate()
    assert server.value("select 1") == "1"


def test_the_descriptor_limit_is_raised(drover, mode):
    server = drover(num_workers=1, max_client_conn=500, wrapper=["prlimit", "--nofile=64:1024"])
    clients = [server.connect() for _ in range(200)]
    assert clients[-1].value("select 1") == "1"


def test_a_descriptor_limit_that_cannot_be_raised_is_logged(drover, mode):
    # Without CAP_SYS_RESOURCE even root stays under the hard limit.
    powerless = ["setpriv", "--bounding-set=-sys_resource"] if os.geteuid() == 0 else []
    server = drover(num_workers=1, wrapper=["prlimit", "--nofile=128:128", *powerless])
    server.wait_for_log("max_client_conn")


def test_clients_spread_over_the_workers(drover, mode):
    server = drover(num_workers=3)
    on_each_worker(server, 3)
    homes = [process_of(server, server.connect()) for _ in range(30)]
    assert all(7 <= homes.count(home) <= 13 for home in homes)


# Waiting


def test_the_oldest_waiter_goes_first_whatever_its_worker(drover, mode, table):
    server = drover(num_workers=3, pool_size=1)
    near, *far = on_each_worker(server, 3)
    home = process_of(server, near)
    neighbour = wait_for(
        lambda: process_of(server, c := server.connect()) == home and c, "a neighbour"
    )
    near.rows("begin")
    for waiter in (*far, neighbour):
        waiter.send(wire.query(f"insert into {table} select count(*) from {table} returning n"))
        wait_until_read(waiter)
        assert not waiter.has_input(within=0.2)
    near.rows("commit")
    assert [waiter.read_until().rows[0][0] for waiter in (*far, neighbour)] == ["0", "1", "2"]


@pytest.mark.parametrize(
    "request_bytes",
    [
        wire.query("discard all"),
        wire.query("prepare s as select 1; deallocate s"),
        wire.extended("execute s") + wire.SYNC,
    ],
    ids=["discard", "prepare", "parse"],
)
@pytest.mark.parametrize("internal_query", ["application_name", "sequences"])
def test_a_request_that_waits_for_an_internal_query_keeps_its_turn(
    drover, mode, internal_query, request_bytes
):
    server = drover(pool_size=1, num_workers=1)
    names = "ab" if internal_query == "application_name" else "aa"
    waiters = [server.connect(startup={"application_name": name}) for name in names]
    if internal_query == "sequences":
        waiters[0].query("select lastval()")
    holder = hold(server)
    for waiter in waiters:
        wait_until_read(waiter.send(request_bytes))
    holder.rows("commit")
    assert [waiter.read_until().status for waiter in waiters] == ["I", "I"]


@pytest.mark.parametrize("protocol", ["simple", "extended"])
def test_a_waiting_client_can_be_cancelled(drover, mode, table, protocol):
    server = drover(pool_size=1)
    holder, waiter = hold(server), server.connect()
    sql = f"insert into {table} values (1)"
    wait_until_read(
        waiter.send(wire.query(sql) if protocol == "simple" else wire.extended(sql) + wire.SYNC)
    )
    waiter.cancel()
    reply = waiter.read_until()
    assert (reply.kinds, reply.sqlstates, reply.status) == ("EZ", ["57014"], "I")
    holder.rows("commit")
    assert waiter.value(f"select count(*) from {table}") == "0"


def test_a_statement_that_timed_out_waiting_never_runs(drover, mode, table):
    server = drover(pool_size=1)
    holder = hold(server)
    server.reload(pool_wait_timeout="300ms")
    with pytest.raises(wire.ServerError, match="53300"):
        Waiter(server, f"insert into {table} values (1)").rows()
    server.reload(pool_wait_timeout=None)
    holder.rows("commit")
    assert holder.value(f"select count(*) from {table}") == "0"


def test_an_idle_client_cannot_cancel_who_has_its_last_backend(drover, mode, postgres):
    server = drover(pool_size=1)
    idler, sleeper = server.connect(), server.connect()
    idler.rows("select 1")
    with postgres.holding_up(sleeper):
        idler.cancel()
        assert not sleeper.has_input(within=0.2)
    assert sleeper.read_until().sqlstates == []


def test_a_known_login_takes_no_backend(drover, mode):
    server = drover(pool_size=1, num_workers=3)
    startup = {"application_name": "known", "timezone": "asia/tokyo"}
    server.value("select 1", startup=startup)
    holder = hold(server)
    for client in on_each_worker(server, 3, startup=startup):
        assert client.parameters["TimeZone"] == "Asia/Tokyo"
    unknown = server.begin_login(startup={"timezone": "nowhere"})
    holder.rows("commit")
    with pytest.raises(wire.ServerError, match="22023"):
        unknown.finish_login()


# Size over time


def test_a_cold_pool_grows_for_slow_queries(drover, mode, postgres):
    server = drover()
    sleepers = [server.connect().send(SLEEP) for _ in range(10)]
    postgres.wait_for_sleepers(10)
    for sleeper in sleepers:
        sleeper.cancel()
        assert sleeper.read_until().sqlstates == ["57014"]


@pytest.mark.parametrize("minimum", [0, 2])
def test_the_pool_shrinks_to_its_minimum(drover, mode, postgres, minimum):
    server = drover(connection_life_time="300ms", min_pool_size=minimum)
    holders = [hold(server) for _ in range(4)]
    pids = {holder.backend for holder in holders}
    for holder in holders:
        holder.rows("commit")
    wait_for(lambda: len(pids & postgres.backends()) <= minimum, "the pool to shrink")
    assert not holders[0].has_input(within=0.6)
    wait_for(lambda: len(postgres.backends("usename = 'app'")) == minimum, "the minimum")
    assert holders[0].value("select 1") == "1"


def test_connection_life_time_spares_a_pinned_backend(drover, mode):
    owner = drover(connection_life_time="100ms").connect()
    owner.rows("create temp table mine as select 7")
    assert not owner.has_input(within=1.2)
    assert owner.value("table mine") == "7"


def test_prewarm_opens_backends_before_any_client(drover, mode, postgres):
    def pool(user):
        return postgres.backends(f"usename = '{user}' and state = 'idle'") - before

    before = postgres.backends()
    server = drover(prewarm="app/app, other/postgres", min_pool_size=2, num_workers=3)
    wait_for(lambda: len(pool("app")) == len(pool("other")) == 2, "two backends in each pool")
    warm = pool("app")
    server.reload(pool_size=2)  # or a slow transfer between workers makes the pool grow
    assert int(server.value(PID)) in warm
    postgres.end_backends(warm)
    wait_for(lambda: len(pool("app")) == 2, "the minimum to be restored")


# Recovery


def test_idle_clients_outlive_their_backends(drover, mode, postgres):
    survivor = drover(pool_size=1).connect()
    survivor.rows("set lock_timeout = '3s'")
    survivor.exchange(wire.parse("show lock_timeout", "s") + wire.SYNC).check()
    postgres.end_backends([survivor.backend_pid()])
    assert survivor.exchange(wire.run("s") + wire.SYNC).check().rows == [("3s",)]


def test_a_waiter_gets_the_slot_of_a_dead_backend(drover, mode, postgres):
    server = drover(pool_size=1)
    holder, waiter = hold(server), Waiter(server)
    postgres.end_backends([holder.backend])
    assert waiter.rows() == [("1",)]


@pytest.mark.parametrize("how", ["fast", "immediate"])
def test_recovery_from_a_restart(drover, mode, own_postgres, how):
    postgres = own_postgres()
    server = drover(postgres, pool_size=3)
    idler = server.connect()
    idler.rows("set lock_timeout = '3s'")
    with Load(server, tolerant=True) as load:
        load.advance()
        postgres.restart(how)
        load.advance()
    assert idler.value("show lock_timeout") == "3s"
    assert len({hold(server).backend for _ in range(3)}) == 3


def test_too_many_connections_leads_to_back_off(drover, mode, own_postgres):
    postgres = own_postgres({"log_connections": True})
    postgres.sql("alter role app connection limit 2")
    server = drover(postgres)
    holders = [hold(server), hold(server)]
    before, start = logins(postgres), time.monotonic()
    waiters = [Waiter(server) for _ in range(20)]
    assert not waiters[0].client.has_input(within=1)
    assert 0 < logins(postgres) - before <= 20 + 10 * (time.monotonic() - start)
    holders[0].rows("commit")
    assert [waiter.rows() for waiter in waiters] == [[("1",)]] * 20
    postgres.sql("alter role app connection limit -1")
    assert len({hold(server).backend for _ in range(4)}) == 4


def end_backend_behind_its_answer(server, postgres, client):
    """The worker finds the answer to the client's query and the backend's end in one read."""
    worker = process_of(server, client)
    client.rows("select pg_backend_pid() from pg_advisory_xact_lock(1)")  # new names cost a check
    try:
        with postgres.holding_up(client):
            (backend,) = postgres.backends("wait_event = 'advisory'")
            os.kill(worker, signal.SIGSTOP)
            wait_for(lambda: stat_of(worker).state == "T", "the worker to stop")
        wait_for(lambda: backend in postgres.backends("state ~ '^idle'"), "the answer")
        postgres.end_backends([backend])
    finally:
        os.kill(worker, signal.SIGCONT)
    assert client.read_until().check().rows == [(str(backend),)]


def test_a_backend_that_ends_right_after_a_transaction_costs_no_client(drover, mode, postgres):
    server = drover()
    client = server.connect()
    client.rows("set work_mem = '7MB'")
    end_backend_behind_its_answer(server, postgres, client)
    assert client.value("show work_mem") == "7MB"


@pytest.mark.parametrize("state", ["listen news", "begin"])
def test_a_backend_that_ends_right_after_an_answer_takes_state_along(drover, mode, postgres, state):
    server = drover()
    client = server.connect()
    client.rows(state)
    end_backend_behind_its_answer(server, postgres, client)
    assert client.read_to_end().sqlstates == ["57P01"]


def test_a_stopped_worker_keeps_nobody_else_from_the_pool(drover, mode):
    server = drover(pool_size=1)
    frozen, lively = on_each_worker(server, 2)
    frozen.rows("select 1")
    server.reload(pool_size=2)  # only now, or a slow transfer could have left it with both
    worker = process_of(server, frozen)
    os.kill(worker, signal.SIGSTOP)
    try:
        assert lively.value("select 1") == "1"
    finally:
        os.kill(worker, signal.SIGCONT)
    assert frozen.value("select 1") == "1"
