"""Logins: rules, what a failed login reveals, clear-text passwords, and the cost of a login."""

import contextlib
import itertools
import os
import pwd
import struct

import pytest
import wire
from client import Closed
from logins import (
    PASSWORD,
    SCRAM,
    FakeBackend,
    Guarded,
    by,
    is_admitted,
    md5_hash,
    passwd,
    refusal,
    rules,
    verifier,
    visit,
)

from harness import HarnessError, pg_program, run, wait_for

ONE_PROCESS = {"num_init_children": 1, "num_workers": 1}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        yield database


@pytest.fixture
def role(guarded):
    """Makes a new role; takes add_role()'s other arguments."""
    return lambda *args, **options: guarded.add_role(f"user{next(_numbers)}", *args, **options)


def test_the_first_matching_rule_decides(drover, mode):
    lines = [
        "host all other 127.0.0.2/32 reject",
        "host app all 127.0.0.2/32 trust",
        "host all other localhost password",
        "local all app md5",
    ]
    server = drover(**rules(*lines, app=PASSWORD, other=PASSWORD))
    assert refusal(server, "other", source="127.0.0.2").sqlstate == "28000"
    assert visit(server, "app", source="127.0.0.2").auth_method == "trust"
    assert visit(server, "other").auth_method == "password"
    assert visit(server, "app", host=server.path).auth_method == "md5"
    unmatched = refusal(server, "app")
    assert unmatched.sqlstate == "28000"
    assert "pool_hba.conf" in unmatched.message


def test_rules_come_from_the_file_that_a_names(drover, mode):
    files = {"elsewhere": "host all app all trust", "pool_hba.conf": "host all all all trust"}
    server = drover(enable_pool_hba=True, files=files, args=["-a", "elsewhere"])
    visit(server, "app")
    refusal(server, "other")


def test_a_method_that_we_lack_stops_the_start(drover):
    with pytest.raises(HarnessError, match='"ldap" is not supported'):
        drover(**by("ldap"))


def test_peer_takes_the_name_from_the_socket(drover, mode, own_postgres):
    me = pwd.getpwuid(os.geteuid()).pw_name
    backend = own_postgres()
    if me != "postgres":
        backend.sql(f'create role "{me}" login')
    server = drover(backend, **rules("local all all peer"))
    visit(server, me, None, host=server.path)
    assert refusal(server, "other", host=server.path).sqlstate == "28000"


def test_a_reload_changes_rules_and_passwords(drover, mode):
    server = drover(**by("md5", app="old"))
    existing = server.connect(password="old")
    server.configure(files=by(SCRAM, app="new")["files"])
    server.reload()
    for _ in range(5):
        refusal(server, "app", "old")
        assert visit(server, "app", "new").auth_method == SCRAM
    assert existing.value("select 1") == "1"

    server.configure(files={"pool_hba.conf": "host all all all trust\nnonsense"})
    assert server.control("reload").returncode != 0
    refusal(server, "app", "old")


def test_a_changed_password_replaces_its_cached_keys(drover, mode, guarded, role):
    user = role()
    server = drover(guarded, connection_cache=False, **by(SCRAM, **{user: PASSWORD}))
    visit(server, user)
    guarded.ask(f"alter role {user} password '{verifier('new')}'")  # the salt stays
    guarded.end_backends(guarded.backends())
    server.configure(files=passwd(**{user: "new"}))
    server.reload()
    refusal(server, user)
    visit(server, user, "new")


def failed_login(server, user):
    """All that a client with a wrong password sees, less what is random or is its own name."""
    client = server.begin_login(user)
    with pytest.raises(wire.ServerError) as caught:
        client.finish_login(user, "wrong")
    steps = [(message.body[:4], len(message.body)) for message in client.greeting.of("R")]
    error = {key: text.replace(user, "NAME") for key, text in caught.value.fields.items()}
    return steps, error


@pytest.mark.parametrize("method", ["off", "password", "md5", SCRAM])
def test_an_unknown_user_looks_like_a_wrong_password(drover, mode, guarded, role, method):
    known, unlisted = role(), role()
    server = drover(guarded, **by(method, **{known: PASSWORD}))
    for _ in ("cold", "warm"):
        seen = failed_login(server, known)
        assert seen[1]["C"] == "28P01"
        assert failed_login(server, unlisted) == seen
        assert failed_login(server, "nobody") == seen
        visit(server, known)


def salt_for(server, user):
    client = server.begin_login(user)
    with pytest.raises(wire.ServerError):
        client.finish_login(user, "wrong")
    return client.greeting.of("R")[1].body.partition(b",s=")[2]


def test_a_made_up_salt_is_as_steady_as_a_real_one(drover, mode):
    server = drover(child_max_connections=1, **by(SCRAM, app=PASSWORD))
    salts = {user: salt_for(server, user) for user in ("app", "nobody", "nobody else")}
    assert len(set(salts.values())) == 3
    server.reload()
    for _ in range(3):
        assert {user: salt_for(server, user) for user in salts} == salts


@pytest.mark.parametrize("backend", ["md5", SCRAM])
def test_clear_text_stands_in_for_a_missing_secret(drover, mode, guarded, role, backend):
    user, listed = role(backend), role(backend)
    files = passwd(**{listed: PASSWORD})
    settings = {"allow_clear_text_frontend_auth": True, "auth_cache_ttl": "300ms"}
    server = drover(guarded, files=files, **settings, **ONE_PROCESS)
    for _ in ("fresh", "reused"):
        assert refusal(server, user, "wrong").sqlstate == "28P01"
        assert refusal(server, user, "").sqlstate == "28P01"
        assert visit(server, user).auth_method == "password"
    assert visit(server, listed).auth_method == backend

    guarded.ask(f"alter role {user} password 'new'")
    visit(server, user, "new")
    guarded.ask("select pg_sleep(0.35)")
    refusal(server, user)


def test_a_first_login_that_succeeds_leaves_no_warning(drover, mode, guarded, role):
    server = drover(guarded, allow_clear_text_frontend_auth=True)
    visit(server, role())
    # The watchdog's warning goes to any child that the machine holds up for 100 ms.
    assert server.log().count("WARNING") == server.log().count("holds the accept gate")


@pytest.mark.parametrize("stored", [md5_hash("app"), verifier()], ids=["md5", "verifier"])
def test_a_stored_hash_is_not_a_password(drover, mode, stored):
    server = drover(**by("password", app=stored))
    assert refusal(server, "app", stored).sqlstate == "28P01"


def test_a_verifier_must_be_the_servers_own(drover, mode, guarded, role):
    user = role()
    server = drover(guarded, **by(SCRAM, **{user: verifier(salt=b"another salt....")}))
    refusal(server, user)
    server.wait_for_log("verifier")


def test_a_stale_secret_does_not_open_a_backend(drover, mode, guarded, role):
    user = role()
    server = drover(guarded, **by(SCRAM, **{user: "stale"}))
    assert refusal(server, user, "stale").sqlstate == "28P01"


def test_with_hba_off_each_database_keeps_its_own_auth_method(drover, mode, own_postgres):
    backend = own_postgres(hba=["host postgres all all trust", f"host all all all {SCRAM}"])
    backend.ask(f"alter role app password '{verifier()}'")
    server = drover(backend, files=passwd(app=PASSWORD), **ONE_PROCESS)
    for _ in ("fresh", "reused"):
        assert visit(server, "app", database="postgres").auth_method == "trust"
        assert visit(server, "app").auth_method == SCRAM


def test_with_hba_off_a_new_auth_method_of_the_backend_is_passed_on(drover, mode, own_postgres):
    backend = own_postgres()
    backend.ask(f"alter role app password '{verifier()}'")
    server = drover(backend, files=passwd(app=PASSWORD), **ONE_PROCESS)
    visit(server, "app")
    backend.hba = [f"host all all all {SCRAM}"]
    backend.restart()
    # The stored secret must not open a backend for a client that has proved nothing.
    for _ in range(3):
        with pytest.raises((wire.ServerError, Closed)):
            server.value("select 1", password="wrong")
    assert visit(server, "app").auth_method == SCRAM


def psql(server, user, password):
    command = [pg_program("psql"), "-XAtw", server.dsn(user), "-c", "select session_user"]
    return run(command, env={"PGPASSWORD": password}).strip()


@pytest.mark.parametrize(
    "password", ["I\u00adX \u2168", "a\u0340", "caf\u00e9\U0001f600"], ids=ascii
)
def test_saslprep_agrees_with_libpq_and_the_server(drover, mode, guarded, role, password):
    user = role(secret=password)
    assert psql(drover(guarded, **by(SCRAM, **{user: password})), user, password) == user


@pytest.mark.parametrize(
    ("method", "stored"), [("md5", "plain"), (SCRAM, "plain"), ("password", "verifier")]
)
def test_a_known_user_costs_no_key_derivation(
    drover, mode, guarded, role, derivations, method, stored
):
    user = role()
    setup = by(method, **{user: PASSWORD if stored == "plain" else verifier()})
    server = drover(guarded, num_init_children=2, env=derivations.env, **setup)
    visit(server, user)
    for_the_first_login = derivations.so_far()
    assert for_the_first_login
    for _ in range(3):
        guarded.end_backends(guarded.backends())
        clients = [server.connect(user, "app", PASSWORD) for _ in range(2)]
        for client in clients:
            client.value("select 1")
            client.terminate()
    assert derivations.so_far() == for_the_first_login


@pytest.mark.parametrize("method", ["password", "md5", SCRAM])
def test_authentication_timeout_covers_the_challenge(drover, mode, method):
    server = drover(authentication_timeout="500ms", **by(method, app=PASSWORD), **ONE_PROCESS)
    wait_for(
        lambda: server.begin_login().read_to_end().kinds in {"R", "RE"}, "a challenge and the end"
    )

    def log_in():
        with contextlib.suppress(wire.ServerError, Closed, ConnectionError):
            return server.connect(password=PASSWORD)

    idler = wait_for(log_in, "a login that the machine does not stall")
    assert not idler.has_input(within=0.7)


@pytest.mark.parametrize("method", ["password", "md5", SCRAM])
def test_nothing_but_an_answer_will_do(drover, mode, method, table, postgres):
    server = drover(**by(method, app=PASSWORD))
    insert = wire.query(f"insert into {table} values (1)")
    for answer in (
        b"",
        wire.frame("p"),
        wire.frame("p", b"\0"),
        wire.frame("p", PASSWORD.encode() + b"\0more\0"),
        wire.frame("p", wire.cstring("SCRAM-SHA-256") + struct.pack("!I", 99) + b"n,,"),
        b"p" + struct.pack("!I", 1 << 30),
        b"p" + struct.pack("!I", 3),
    ):
        client = server.begin_login()
        assert client.read().kind == "R"
        assert client.send(answer + insert).read_to_end().kinds == "E"
    assert postgres.ask(f"table {table}") == []
    assert is_admitted(server, "app")


def test_a_sasl_client_may_wait_to_be_asked_for_its_first_message(drover, mode):
    client = drover(**by(SCRAM, app=PASSWORD)).begin_login()
    assert client.read().kind == "R"
    client.send(wire.frame("p", wire.cstring("SCRAM-SHA-256") + struct.pack("!i", -1)))
    assert client.read() == ("R", struct.pack("!I", 11))
    client.send(wire.frame("p", b"n,,n=,r=nonce"))
    assert client.read().body.startswith(struct.pack("!I", 11) + b"r=nonce")


class IsolatedDrover:
    """A droverd in a network namespace of its own, where 192.0.2.1 is the address of a client."""

    def __init__(self, drover, postgres, **settings):
        self._as_root = os.geteuid() == 0
        script = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
        wrapper = ["unshare", "-n" if self._as_root else "-rn", "sh", "-c", script, "sh"]
        path = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        self.server = server = drover(
            backend_hostname0=postgres.path,
            listen_addresses="*",
            wrapper=wrapper,
            env=path,
            start=False,
            **settings,
        )
        server._listens = (server.path / f".s.PGSQL.{server.port}").exists
        server.start()

    def ask(self, host):
        user = [] if self._as_root else ["-U", "--preserve-credentials"]
        enter = ["nsenter", "-t", self.server.pid, "-n", *user]
        login = ["-h", host, "-p", self.server.port, "-U", "app"]
        return run([*enter, pg_program("psql"), "-XAtw", *login, "-c", "select 1"]).strip()


def test_a_backends_trust_is_not_for_remote_clients(drover, mode, postgres):
    isolated = IsolatedDrover(drover, postgres, **ONE_PROCESS)
    for _ in ("fresh", "reused"):
        with pytest.raises(HarnessError, match="enable_pool_hba"):
            isolated.ask("192.0.2.1")
        assert isolated.ask("127.0.0.1") == isolated.ask(isolated.server.path) == "1"


def test_our_own_rule_can_trust_a_remote_client(drover, mode, postgres):
    isolated = IsolatedDrover(drover, postgres, **rules("host all all 192.0.2.0/24 trust"))
    assert isolated.ask("192.0.2.1") == "1"


def test_a_login_on_remembered_trust_does_not_get_the_stored_secret(drover, mode, own_postgres):
    backend = own_postgres()
    backend.ask(f"alter role app password '{verifier()}'")
    server = drover(backend, files=passwd(app=PASSWORD), connection_life_time="1s", **ONE_PROCESS)
    visit(server, "app")
    wait_for(lambda: not backend.backends(), "the pool to empty")
    backend.reload(hba=[f"host all all all {SCRAM}"])
    with pytest.raises(wire.ServerError, match="FATAL 28"):
        server.value("select 1", password="wrong")
    assert visit(server, "app").auth_method == SCRAM


def test_a_backend_must_prove_that_it_knows_the_password(drover, mode):
    offer = wire.frame("R", struct.pack("!I", 10) + b"SCRAM-SHA-256\0\0")
    welcome = wire.frame("R", bytes(4)) + wire.frame("Z", b"I")
    with FakeBackend(offer, welcome) as backend:
        server = drover(backend, backend_sslmode="disable", **by("trust", app=PASSWORD))
        assert "did not prove" in refusal(server, "app").message
