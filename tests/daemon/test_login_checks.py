"""A pooled backend earns nobody a login: each new client gets what PostgreSQL would give it."""

import itertools
import os
import pwd

import pytest
import wire
from logins import PASSWORD, SCRAM, Guarded, by, refusal, visit
from traffic import hold
from versions import by_version

from harness import HarnessError, pg_program, run

ONE_PROCESS = {"num_init_children": 2, "num_workers": 1}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        database.add_role("boss", more="superuser")
        yield database


class Tenant:
    """A new role with a database of its name, which has been reached through droverd once."""

    def __init__(self, drover, guarded, how):
        self.name = name = guarded.add_role(f"tenant{next(_numbers)}")
        guarded.ask(f"create database {name}")
        guarded.ask(f"revoke connect on database {name} from public")
        guarded.ask(f"grant connect on database {name} to {name}")
        self._guarded, self._how = guarded, how
        self.server = drover(
            guarded,
            auth_cache_ttl="1h" if how == "through droverd" else "200ms",
            **by(SCRAM, boss=PASSWORD, **{name: PASSWORD}),
            **ONE_PROCESS,
        )

    def connect(self, **options):
        return self.server.connect(self.name, self.name, PASSWORD, **options)

    def value(self, sql, **options):
        return self.server.value(sql, self.name, self.name, PASSWORD, **options)

    def change(self, sql):
        """Afterwards the very next login must see it."""
        sql = sql.replace("NAME", self.name)
        if self._how == "through droverd":
            with self.server.connect("boss", "app", PASSWORD) as boss:
                boss.rows(sql)
                boss.terminate()
        else:
            self._guarded.ask(sql)
            self._guarded.ask("select pg_sleep(0.25)")


@pytest.fixture(params=["through droverd", "behind its back"])
def tenant(request, drover, mode, guarded):
    tenant = Tenant(drover, guarded, request.param)
    tenant.backend = tenant.value("select pg_backend_pid()")
    return tenant


@pytest.mark.parametrize(
    ("change", "undo", "sqlstate"),
    [
        ("alter role NAME nologin", "alter role NAME login", "28000"),
        (
            "alter user NAME valid until '2001-01-01'",
            "alter user NAME valid until 'infinity'",
            "28P01",
        ),
        ("alter role NAME password 'new'", f"alter role NAME password '{PASSWORD}'", "28P01"),
        (
            "revoke connect on database NAME from NAME",
            "grant all on database NAME to NAME",
            "42501",
        ),
        (
            "alter database NAME allow_connections false",
            "alter database NAME allow_connections true",
            "55000",
        ),
        ("do $$ begin alter role NAME nologin; end $$", "alter role NAME login", "28000"),
        ("begin; alter role NAME nologin; commit; begin", "alter role NAME login", "28000"),
    ],
)
def test_a_role_that_is_shut_out_stays_out(tenant, change, undo, sqlstate):
    tenant.change(change)
    for _ in range(3):
        with pytest.raises(wire.ServerError) as refused:
            tenant.connect()
        assert refused.value.sqlstate == sqlstate
    tenant.change(undo)
    assert tenant.value("select 1") == "1"


def test_a_client_that_is_connected_stays_as_it_would_on_the_server(tenant):
    client = tenant.connect()
    tenant.change("alter role NAME nologin")
    with pytest.raises(wire.ServerError):
        tenant.connect()
    assert client.value("select 1") == "1"


def test_a_connection_that_was_opened_early_earns_nothing(drover, mode, guarded):
    user = guarded.add_role(f"tenant{next(_numbers)}", "trust")
    server = drover(guarded, num_init_children=3, **by("trust", boss=PASSWORD))
    early = server.dial()
    visit(server, user)
    server.value(f"alter role {user} nologin; select 1", "boss")
    with pytest.raises(wire.ServerError, match="not permitted to log in"):
        early.send(wire.startup({"user": user, "database": "app"})).finish_login()


def test_new_defaults_reach_the_next_login(tenant):
    for change, name, value in [
        ("alter role NAME set lock_timeout = '7s'", "lock_timeout", "7s"),
        ("alter database NAME set app.region = 'north'", "app.region", "north"),
        ("alter role NAME in database NAME set TimeZone = 'Asia/Tokyo'", "TimeZone", "Asia/Tokyo"),
        ("alter role NAME reset lock_timeout", "lock_timeout", "0"),
        ("alter role NAME superuser", "is_superuser", "on"),
    ]:
        tenant.change(change)
        with tenant.connect() as client:
            assert client.parameters.get(name, value) == value
            assert client.value(f"show {name}") == value
            client.terminate()


@pytest.mark.parametrize("mode", ["transaction"])
def test_new_defaults_do_not_change_how_a_connected_clients_text_is_read(tenant):
    first, second = tenant.connect(), tenant.connect()
    tenant.change(
        "alter role NAME set standard_conforming_strings = off;"
        "alter role NAME set client_encoding = latin1"
    )
    look = r"select 'a\tb' || length('é')"
    assert tenant.value(look) == "a\tb2"
    assert [client.value(look) for client in (first, second)] == [r"a\tb1"] * 2


def test_a_role_of_the_same_name_is_another_role(tenant):
    tenant.change(
        "alter role NAME rename to NAME_old; "
        f"create role NAME login password '{PASSWORD}'; grant connect on database NAME to NAME"
    )
    assert tenant.value("select session_user") == tenant.name


def test_a_startup_setting_needs_its_right_at_each_login(tenant):
    tenant.change("create role NAME_group role NAME")
    as_group = {"startup": {"options": f"-c role={tenant.name}_group"}}
    for _ in range(2):
        assert tenant.value("select current_user", **as_group) == f"{tenant.name}_group"
    tenant.change("revoke NAME_group from NAME")
    with pytest.raises(wire.ServerError, match="permission denied"):
        tenant.connect(**as_group)


def test_checks_are_few_and_replace_no_backend_for_nothing(drover, mode, guarded):
    user = guarded.add_role(f"tenant{next(_numbers)}")
    settings = by(SCRAM, boss=PASSWORD, **{user: PASSWORD})
    settings |= {"num_init_children": 1, "max_pool": 2, "num_workers": 1}
    server = drover(guarded, auth_cache_ttl="1h", **settings)

    def logins():
        return guarded.log().count(f"connection authorized: user={user} ")

    backends = {visit(server, user).backend for _ in range(5)}
    assert logins() == 1
    server.value("grant select on pg_class to public; select 1", "boss", "app", PASSWORD)
    backends |= {visit(server, user).backend for _ in range(5)}
    assert (logins(), len(backends)) == (2, 1)


def test_a_full_connection_limit_hides_no_refusal(tenant):
    tenant.change("alter role NAME connection limit 1")
    assert tenant.value("select 1") == "1"
    tenant.change("revoke connect on database NAME from NAME")
    with pytest.raises(wire.ServerError, match="permission denied"):
        tenant.connect()


def test_a_roles_own_defaults_do_not_stop_the_check(tenant):
    tenant.change(
        "alter role NAME set default_transaction_isolation = serializable; "
        "alter role NAME set default_transaction_read_only = on; "
        "alter role NAME set default_transaction_deferrable = on; "
        "alter role NAME set search_path = ''"
    )
    with tenant.server.connect("boss", "app", PASSWORD) as writer:
        writer.rows("begin isolation level serializable; select txid_current()")
        assert tenant.value("show search_path") == '""'


def test_the_servers_hba_is_asked_again(drover, mode, own_postgres):
    postgres = own_postgres()
    files = {"pool_passwd": "app:secret\n"}
    server = drover(postgres, auth_cache_ttl="100ms", files=files, **ONE_PROCESS)
    postgres.ask("alter role app password 'secret'")
    assert server.value("select 1") == "1"
    for method, admitted in [("reject", None), (SCRAM, SCRAM), ("trust", "trust")]:
        postgres.reload(hba=[f"host all all all {method}"])
        postgres.ask("select pg_sleep(0.15)")
        if admitted:
            with server.connect(password="secret") as client:
                assert client.auth_method == admitted
        else:
            assert "rejects" in refusal(server, "app", "secret").message


def test_the_greeting_follows_a_promotion(drover, mode, own_postgres):
    with own_postgres().standby() as standby:
        server = drover(standby, auth_cache_ttl="100ms", **ONE_PROCESS)
        reader = server.connect()
        assert reader.parameters.get("in_hot_standby") == by_version(None, v14="on")
        assert server.value("select pg_is_in_recovery()") == "t"
        standby.promote()
        standby.sql("select pg_sleep(0.15)")
        command = [pg_program("psql"), "-XAtc", "select 1"]
        assert run([*command, server.dsn() + " target_session_attrs=read-write"]) == "1\n"
        assert reader.value("select pg_is_in_recovery()") == "f"


@pytest.mark.parametrize("way", ["socket", "tcp", "tls through the lobby"])
def test_peer_authentication_of_droverd_is_for_its_own_user(
    drover, mode, own_postgres, tls_settings, way
):
    me = pwd.getpwuid(os.geteuid()).pw_name
    postgres = own_postgres(hba=[f"local all {me} peer"])
    postgres.ask(f'create role "{me}" login superuser')
    server = drover(
        backend_hostname0=postgres.path,
        backend_port0=postgres.port,
        num_init_children=1,
        **(tls_settings if "tls" in way else {}),
    )
    server.path.chmod(0o755)

    def ask(database="app", **options):
        host = server.path if way == "socket" else server.host
        place = ["-h", host, "-p", server.port, "-U", me, "-d", database]
        return run([pg_program("psql"), "-XAtw", *place, "-c", "select 1"], **options)

    for _ in ("before there is a backend", "and after"):
        # Only root has another user to be.
        for database in ("app", "missing") if os.geteuid() == 0 else ():
            with pytest.raises(HarnessError, match="enable_pool_hba"):
                ask(database, unprivileged=True)
        assert ask() == "1\n"
    server.configure(files={"pool_hba.conf": "local all all trust\nhost all all all trust"})
    server.reload(enable_pool_hba=True)
    assert ask(unprivileged=True) == "1\n"


def test_trust_in_an_address_is_for_every_user_there(drover, mode):
    dsn = drover().dsn()
    assert run([pg_program("psql"), "-XAtwc", "select 1", dsn], unprivileged=True) == "1\n"


def test_clients_that_arrive_together_share_one_check(drover, mode, own_postgres):
    postgres = own_postgres({"log_connections": True})
    server = drover(postgres, auth_cache_ttl="1h", num_init_children=6)
    for holder in [hold(server) for _ in range(6)]:
        holder.rows("commit")
        holder.terminate()
    server.reload()
    before = postgres.log().count("authorized: user=app")
    for client in [server.begin_login() for _ in range(6)]:
        client.finish_login()
    assert postgres.log().count("authorized: user=app") - before == 1


def test_a_drivers_login_needs_no_backend_however_old_the_pool(drover, postgres):
    server = drover(pool_mode="transaction", pool_size=1, auth_cache_ttl="50ms")
    routine = {"startup": {"DateStyle": "ISO", "application_name": "shop"}}
    hold(server, **routine)
    postgres.ask("select pg_sleep(0.1)")
    assert server.connect(**routine).parameters["application_name"] == "shop"


def test_a_role_change_in_stored_code_counts_at_once(drover, own_postgres):
    """The caller's pool has not read the catalog yet, and keeps its backend after the call."""
    postgres = own_postgres()
    postgres.ask("create procedure bar() language sql as 'alter role app nologin'")
    server = drover(postgres, pool_mode="transaction", auth_cache_ttl="1h")
    assert server.value("select 1") == "1"
    server.connect("postgres").rows("call bar()")
    with pytest.raises(wire.ServerError, match="not permitted to log in"):
        server.connect()
