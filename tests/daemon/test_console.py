"""The virtual database drover: its views, and the admin commands."""

import resource
import signal

import observe
import pytest
import wire
from operator_tools import ADMIN, console, table, wait_for_row
from traffic import SLEEP, Load

from harness import wait_for

PAUSE = wire.query("pause")


def test_it_is_for_admins_alone(drover, mode):
    with pytest.raises(wire.ServerError, match="admin_users"):
        drover(**ADMIN).connect("app", "drover")


def test_a_reload_changes_the_rights_of_open_sessions(drover, mode):
    server = drover(**ADMIN)
    admin, plain, other = console(server), server.connect("postgres"), server.connect()
    other.rows("select 1")

    def sees_others():
        return "app" in {row["username"] for row in table(plain, "show pool_pools")}

    assert sees_others()
    server.configure({"admin_users": "", "stats_users": "postgres"})
    admin.rows("reload")
    assert admin.query("reconnect").sqlstates == ["42501"]
    assert admin.rows("show pools")
    server.reload(stats_users="")
    assert admin.query("show pools").sqlstates == ["42501"]
    assert not sees_others()
    server.reload(**ADMIN)
    admin.rows("reconnect")


def test_help_lists_what_works_and_the_rest_is_refused(drover, mode):
    admin = console(drover(**ADMIN))
    views = [command for command, _ in admin.rows("show help") if command.startswith("SHOW")]
    assert len(views) == 10
    for view in views:
        reply = admin.exchange(wire.extended(view) + wire.SYNC).check()
        assert {len(row) for row in reply.rows} <= {len(reply.column_names)}
    for sql in ("select 1", "show pools; show pools", "kill_client me"):
        assert "SHOW HELP" in admin.query(sql).of("E")[0].fields["M"]
    assert admin.query("select '" + "x" * 300_000 + "'").sqlstates == ["54000"]
    assert admin.exchange(wire.function_call(1)).kinds == "EZ"
    assert admin.query(";").kinds == "IZ"


def test_it_shows_who_waits_and_who_holds(drover, postgres):
    server = drover(pool_mode="transaction", pool_size=3, **ADMIN)
    admin = console(server)
    names = ("idler", "waiter", "sitter", "listener", "sleeper")
    clients = {name: server.connect(startup={"application_name": name}) for name in names}
    clients["sitter"].rows("begin")
    clients["listener"].rows("listen news; select pg_advisory_lock(1)")
    clients["sleeper"].send(SLEEP)
    postgres.wait_for_sleepers()
    clients["waiter"].send(wire.query("select 1"))

    wait_for(lambda: float(table(admin, "show pools")[0]["oldest_wait_seconds"]) > 0.01, "a wait")
    pool = ("app", "app", *"21212010", "listen,advisory_lock")
    observe.eventually(lambda: [row[:11] for row in admin.rows("show pools")], [pool])
    rows = {row["application_name"]: row for row in table(admin, "show clients")}
    states = ["idle", "waiting", "idle_in_transaction", "idle", "active"]
    assert [rows[name]["state"] for name in names] == states
    assert rows[""]["database"] == "drover"
    backends = {row["client_id"]: row for row in table(admin, "show backends")}
    for name, state in ("sitter", "active"), ("listener", "pinned"):
        backend = backends[rows[name]["id"]]
        assert backend["state"] == state
        assert backend["backend_pid"] == rows[name]["backend_pid"]
        assert int(backend["backend_pid"]) == clients[name].backend_pid()
    children = table(admin, "show children")
    assert [sum(int(row[key]) for row in children) for key in ("clients", "backends")] == [6, 3]
    clients["sleeper"].cancel()


def test_it_answers_while_every_child_is_busy(drover, postgres):
    server = drover(num_init_children=2, **ADMIN)
    idler, sleeper = server.connect(), server.connect()
    sleeper.send(SLEEP)
    postgres.wait_for_sleepers()
    server.begin_login()
    admin = console(server)
    wait_for(lambda: admin.query("show pools").of("N"), "a notice of the waiter")
    observe.eventually(lambda: admin.rows("show pools")[0][2:9], tuple("1110110"))
    children = {int(row["pid"]): row["state"] for row in table(admin, "show children")}
    assert children == {
        observe.process_of(server, idler): "idle",
        observe.process_of(server, sleeper): "active",
    }
    sleeper.cancel()


def test_counters_survive_recycling(drover, mode):
    server = drover(child_max_connections=2, **ADMIN)
    for _ in range(12):
        server.value("select 1")
    admin = console(server)
    wait_for(lambda: int(table(admin, "show stats")[0]["children_recycled"]) >= 3, "recycling")
    for row in table(admin, "show stats"):
        assert (row["logins"], row["transactions"]) == ("12", "12")


@pytest.mark.parametrize("pid_file", [{}, {"pid_file_name": ""}])
def test_reload_reports_its_outcome(drover, mode, pid_file):
    server = drover(pool_size=5, **ADMIN, **pid_file)
    admin = console(server)
    server.configure({"pool_size": 7})
    assert admin.query("reload").tags == ["RELOAD"]
    assert admin.value("pgpool show pool_size") == "7"
    server.configure({"pool_size": 9, "max_pool": "many"})
    with pytest.raises(wire.ServerError, match=r"old settings stay.*max_pool"):
        admin.rows("reload")
    assert wait_for_row(admin, "show config", name="pool_size")["value"] == "7"
    assert wait_for_row(admin, "show config", needs_restart="t", name="port")["default"] == "9999"
    server.configure({"max_pool": 2})
    admin.rows("reload")
    assert admin.value("pgpool show pool_size") == "9"


def test_reload_names_the_cause_when_the_library_refuses(drover, mode):
    """The files are good, but the supervisor may not write them to its children's memory."""
    server = drover(pool_size=5, wrapper=["env", "--ignore-signal=XFSZ"], **ADMIN)
    admin = console(server)
    before = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    server.configure({"pool_size": 7})
    with pytest.raises(wire.ServerError, match=r"F0000: reload failed.*stay: could not share"):
        admin.rows("reload")
    assert admin.value("pgpool show pool_size") == "5"
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, before)
    admin.rows("reload")
    assert admin.value("pgpool show pool_size") == "7"


def test_reconnect_closes_backends_once_they_are_free(drover, mode, postgres):
    server = drover(**ADMIN)
    busy = server.connect()
    busy.rows("begin")
    kept, free = busy.backend_pid(), int(server.value("select pg_backend_pid()"))
    console(server).rows("reconnect")
    wait_for(lambda: free not in postgres.backends(), "the free backend to close")
    assert busy.backend_pid() == kept
    busy.rows("commit")
    busy.terminate()
    wait_for(lambda: kept not in postgres.backends(), "the other to close")
    assert server.value("select 1") == "1"


def test_kill_client(drover, mode, postgres):
    server = drover(**ADMIN)
    admin, bystander = console(server), server.connect()
    victim = server.connect(startup={"application_name": "victim"})
    victim.send(SLEEP)
    postgres.wait_for_sleepers()
    number = wait_for_row(admin, "show clients", application_name="victim")["id"]
    assert admin.query(f"KILL_CLIENT {number}").tags == ["KILL_CLIENT"]
    assert victim.read_to_end().sqlstates == ["57P01"]
    postgres.wait_for_sleepers(0)
    for nobody in (number, 0, 10**30):
        assert admin.query(f"kill_client {nobody}").sqlstates == ["42704"]
    assert bystander.value("select 1") == "1"
    own = wait_for_row(admin, "show clients", database="drover")["id"]
    assert admin.send(wire.query(f"kill_client {own}")).read_to_end().sqlstates == ["57P01"]


def test_postgres_restarts_under_load_and_nobody_notices(drover, own_postgres):
    postgres = own_postgres()
    server = drover(postgres, pool_mode="transaction", num_workers=3, pool_size=3, **ADMIN)
    admin, steady = console(server), server.connect()
    steady.rows("set work_mem = '7MB'")

    def work(client):
        for sql in ("begin", "select pg_sleep(0.005)", "commit"):
            client.rows(sql)

    with Load(server, 6, work) as load:
        for _ in range(2):
            load.advance()
            assert admin.query("pause").kinds == "CZ"
            wait_for(lambda: not postgres.backends(), "the backends to end")
            postgres.stop()
            assert table(console(server), "show pools")[0]["paused"] == "t"
            postgres.start()
            assert admin.query("resume").kinds == "CZ"
        load.advance()
    assert steady.value("show work_mem") == "7MB"


def test_pause_waits_for_transactions_but_not_for_pins(drover, postgres):
    server = drover(pool_mode="transaction", num_workers=1, pool_wait_timeout="2s", **ADMIN)
    admin, watcher = console(server), console(server)
    pinned, busy, late = (server.connect() for _ in range(3))
    pinned.rows("listen news")
    busy.rows("begin")
    admin.send(PAUSE)
    wait_for_row(watcher, "show pools", paused="t")
    late.send(wire.query("select 1"))
    wait_for(lambda: float(table(watcher, "show pools")[0]["oldest_wait_seconds"]) > 2.2, "a wait")
    assert not admin.has_input()
    assert not late.has_input()
    busy.rows("commit")
    reply = admin.read_until()
    assert "1 backend stays open" in reply.of("N")[0].fields["M"]
    assert [row["state"] for row in table(watcher, "show backends")] == ["pinned"]
    assert pinned.value("select 1") == "1"
    watcher.rows("resume")
    assert late.read_until().rows == [("1",)]
    assert watcher.query("resume").kinds == "NCZ"


@pytest.mark.parametrize("how", ["cancel", "leave", "terminate", "resume"])
def test_an_unfinished_pause_can_be_given_up(drover, how):
    server = drover(pool_mode="transaction", **ADMIN)
    admin, watcher = console(server), console(server)
    server.connect().rows("begin")
    admin.send(PAUSE)
    wait_for_row(watcher, "show pools", paused="t")
    ways = {"cancel": admin.cancel, "leave": admin.close, "resume": lambda: watcher.rows("resume")}
    ways.get(how, lambda: admin.send(wire.TERMINATE).close())()
    if how in ("cancel", "resume"):
        assert admin.read_until().sqlstates == ["57014"]
    assert server.value("select 1") == "1"


def test_pause_in_session_mode_holds_new_sessions_back(drover, postgres):
    server = drover(**ADMIN)
    admin, session = console(server), server.connect()
    server.value("select 1")
    assert admin.query("pause").kinds == "NCZ"
    assert [int(row[0]) for row in admin.rows("show backends")] == [session.backend_pid()]
    late = server.begin_login()
    wait_for_row(admin, "show clients", state="waiting")
    admin.rows("resume")
    assert late.finish_login().value("select 1") == "1"


def test_a_pause_outlasts_an_upgrade(drover):
    server = drover(pool_mode="transaction", **ADMIN)
    server.value("select 1")
    old = console(server)
    old.rows("pause")
    server.signal(signal.SIGUSR2)
    server.wait_for_log("the old generation has drained")
    assert table(old, "show pools")[0]["paused"] == "t"
    admin = console(server)
    assert table(admin, "show pools")[0]["paused"] == "t"
    admin.rows("resume")
    assert server.value("select 1") == "1"


@pytest.mark.parametrize("tls", [None, True], ids=["plain", "tls"])
def test_those_who_wait_for_a_child_are_shown_by_name(drover, tls_settings, tls):
    server = drover(num_init_children=1, **tls_settings, **ADMIN)
    holder = server.connect()
    admin = console(server)
    first, killed, leaver = (
        server.begin_login(tls=tls, startup={"application_name": name}) for name in "abc"
    )
    wait_for_row(admin, "show pools", database="app", clients_waiting="3")
    leaver.close()
    number = wait_for_row(admin, "show clients", application_name="b", state="waiting")["id"]
    admin.rows(f"kill_client {number}")
    assert killed.read_to_end().sqlstates == ["57P01"]
    wait_for_row(admin, "show pools", database="app", clients_waiting="1")
    holder.terminate()
    assert first.finish_login().value("select 1") == "1"
    wait_for_row(admin, "show pools", database="app", clients_waiting="0")


def test_a_login_that_needs_a_lookup_outlasts_a_pause(drover, own_postgres):
    postgres = own_postgres(hba=["host all app all scram-sha-256", "host all all all trust"])
    postgres.ask("alter role app password 'secret'")
    settings = {"auth_user": "postgres", "auth_cache_ttl": "1ms", "authentication_timeout": "2s"}
    server = drover(postgres, pool_mode="transaction", **settings, **ADMIN)
    admin = console(server)
    server.connect(password="secret")
    admin.rows("pause")
    postgres.stop()
    late = server.begin_login()
    assert not late.has_input(2.5)
    postgres.start()
    admin.rows("resume")
    assert late.finish_login("app", "secret").value("select 1") == "1"


def test_a_new_application_name_needs_no_backend_to_ask_droverd(drover):
    server = drover(pool_mode="transaction", pool_size=1)
    server.connect(startup={"application_name": "busy"}).rows("begin")
    watcher = server.connect(startup={"application_name": "watcher"})
    assert watcher.parameters["application_name"] == "watcher"
    assert len(watcher.rows("show pool_nodes")) == 1
