"""Who gets in under a pgbouncer.ini, and where they land: droverd and PgBouncer, on the same files.

Each case states the right answer. PgBouncer must give it too, if its version has the feature.
"""

import contextlib
import getpass
import ssl

import pytest
import wire
from bouncers import IniDrover, PgBouncer, pgbouncer_version
from client import Closed, tls_context
from logins import PASSWORD, SCRAM, Guarded, md5_hash, verifier

from harness import Authority

REFUSED = "refused"
WHO_AND_WHERE = "select session_user || '@' || current_database() || ':' || inet_server_port()"
USERLIST = f"""; a comment
"boss" "{PASSWORD}"
"plain" "outdated"
"plain" "{PASSWORD}" the rest is ignored
  "hashed"	"{md5_hash("hashed")}"
"verified" "{verifier()}"
"blank" ""
"qu""ote" "TEXTpa""ss"
"finder" "{PASSWORD}"
"outsider" "{PASSWORD}"
# This ends the file.
"late" "{PASSWORD}"
"""


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        for user in ("plain", "verified", "finder", "found", "owner", "late"):
            database.add_role(user)
        database.add_role("hashed", "md5")
        database.add_role("expired", more="valid until '2000-01-01'")
        for user in ("blank", 'qu""ote', "trusted", "stranger"):
            database.ask(f'create role "{user}" login in role by_trust')
        database.ask("grant select on pg_authid to finder")
        yield database


def route(postgres, more=""):
    return f"host={postgres.host} port={postgres.port} {more}"


def landing(server, user, database="app", password=PASSWORD, sql=WHO_AND_WHERE, **options):
    try:
        with server.connect(user, database, password, **options) as client:
            return client.value(sql)
    except (wire.ServerError, Closed, ssl.SSLError, ConnectionError):
        return REFUSED


class Poolers:
    """Both, on the same files. PgBouncer is left out if it is older than `since`."""

    def __init__(self, stack):
        self.stack, self.servers = stack, []

    def start(self, databases, files=None, since=(1, 18), **settings):
        settings = {"pool_mode": "transaction", "admin_users": "boss"} | settings
        files = {"userlist.txt": USERLIST} | (files or {})
        self.drover = self.stack.enter_context(IniDrover(databases, files=files, **settings))
        self.servers = [self.drover]
        if pgbouncer_version() >= since:
            self.servers.append(
                self.stack.enter_context(PgBouncer(databases, files=files, **settings))
            )

    def expect(self, expected, *args, on_socket=False, **options):
        for server in self.servers:
            place = {"host": server.path} if on_socket else {}
            found = landing(server, *args, **options, **place)
            assert found == expected, (type(server).__name__, args)


@pytest.fixture
def both():
    with contextlib.ExitStack() as stack:
        yield Poolers(stack)


@pytest.mark.parametrize("auth_type", ["trust", "plain", "md5", SCRAM])
def test_each_auth_type_with_each_form_of_secret(both, guarded, auth_type):
    both.start({"app": route(guarded, f"user=owner password='{PASSWORD}'")}, auth_type=auth_type)
    inside = f"owner@app:{guarded.port}"
    unchecked = inside if auth_type == "trust" else REFUSED
    both.expect(inside, "plain")
    both.expect(inside, "verified")
    both.expect(REFUSED if auth_type == SCRAM else inside, "hashed")
    both.expect(inside, 'qu"ote', password='TEXTpa"ss')
    both.expect(inside, "outsider")
    both.expect(unchecked, 'qu"ote', password='pa"ss')
    both.expect(unchecked, "plain", password="outdated")
    both.expect(unchecked, "verified", password=verifier())
    assert landing(both.drover, "blank", password="") == unchecked
    both.expect(unchecked, "blank")
    for user in ("late", "owner", "found", "Plain"):
        both.expect(REFUSED, user)
    both.expect(REFUSED, "plain", "postgres")
    assert PASSWORD not in both.drover.log()


def test_names_lead_to_their_servers_databases_and_users(both, guarded, postgres):
    databases = {
        "app": route(guarded),
        "alias": route(postgres, "dbname=app user=other timezone=Asia/Tokyo"),
        "pg-admin.1": route(guarded, "dbname=postgres user=plain"),
        "verified": route(guarded, "dbname=app"),
        "*": route(postgres, "user=app"),
    }
    both.start(databases, auth_type="md5")
    for user in ("plain", "hashed", "verified"):
        both.expect(f"{user}@app:{guarded.port}", user)
    both.expect(f"other@app:{postgres.port}", "plain", "alias")
    both.expect("Asia/Tokyo", "plain", "alias", sql="show timezone")
    both.expect(f"plain@postgres:{guarded.port}", "hashed", "pg-admin.1")
    both.expect(f"verified@app:{guarded.port}", "verified", None)
    both.expect(f"app@postgres:{postgres.port}", "plain", "postgres")
    both.expect(REFUSED, "plain", "missing")
    both.expect(REFUSED, "outsider")
    both.expect(REFUSED, "plain", "pgbouncer", sql="show version")


def test_auth_type_any_ignores_the_name_and_needs_a_forced_user(both, postgres):
    databases = {"app": route(postgres, "user=other"), "postgres": route(postgres)}
    both.start(databases, auth_type="any")
    both.expect(f"other@app:{postgres.port}", "whoever", password=None)
    both.expect(REFUSED, "app", "postgres")
    for server in both.servers:
        visitor = server.console("whoever")
        assert visitor.rows("show version")
        with pytest.raises(wire.ServerError, match="admin access needed"):
            visitor.rows("reload")


def test_auth_query_runs_in_the_clients_own_database(both, guarded):
    databases = {"app": route(guarded, "auth_user=finder"), "closed": route(guarded, "dbname=app")}
    databases["postgres"] = route(guarded, "auth_user=finder")
    query = "select usename, passwd from public.find($1)"
    guarded.ask(
        "create or replace function find(wanted text, out usename name, out passwd text)"
        " returns setof record language sql security definer as $$ select usename,"
        " case when valuntil < now() then null else passwd end from pg_shadow"
        " where usename = lower(wanted) $$"
    )
    both.start(databases, auth_type=SCRAM, auth_query=query)
    both.expect(f"found@app:{guarded.port}", "found")
    both.expect(f"found@app:{guarded.port}", "FOUND")
    both.expect(REFUSED, "found", password="wrong")
    for user in ("nobody", "expired", "trusted", "blank"):
        both.expect(REFUSED, user)
    both.expect(REFUSED, "found", "closed")
    assert landing(both.drover, "found", "postgres") == REFUSED
    assert "function public.find(unknown) does not exist" in both.drover.log()


@pytest.mark.parametrize("auth_type", ["plain", SCRAM])
def test_auth_query_cannot_lend_a_client_the_password_in_auth_file(both, guarded, auth_type):
    query = "select lower($1::text), 'chosen'"
    both.start({"app": route(guarded)}, auth_type=auth_type, auth_user="finder", auth_query=query)
    both.expect(REFUSED, "PLAIN", password="chosen")
    assert landing(both.drover, "BLANK", password="chosen") == REFUSED
    assert landing(both.drover, "PLAIN") == f"plain@app:{guarded.port}"


def test_trust_needs_a_user_that_auth_query_finds(both, guarded):
    databases = {"app": route(guarded, f"user=owner password='{PASSWORD}'")}
    query = "select rolname, rolpassword from pg_authid where rolname = $1"
    both.start(databases, auth_type="trust", auth_user="finder", auth_query=query)
    both.expect(f"owner@app:{guarded.port}", "trusted")
    both.expect(REFUSED, "nobody")


def test_auth_dbname_is_a_route_and_each_route_has_its_own_query(both, guarded, postgres):
    query = f"auth_query='select $1::text, ''{PASSWORD}!''' "
    databases = {
        "people": route(guarded, "dbname=app"),
        "app": route(postgres, "user=other"),
        "lax": route(postgres, "dbname=app user=other " + query),
        "lost": route(postgres, "dbname=app user=other auth_dbname=missing"),
    }
    both.start(databases, since=(1, 23), auth_type=SCRAM, auth_user="finder", auth_dbname="people")
    inside = f"other@app:{postgres.port}"
    both.expect(inside, "found", "lax", password=f"{PASSWORD}!")
    both.expect(REFUSED, "found", password=f"{PASSWORD}!")
    both.expect(inside, "found")
    both.expect(REFUSED, "expired")
    both.expect(REFUSED, "found", "lax")
    both.expect(REFUSED, "found", "lost")
    for server in both.servers:
        server.console("boss", password=PASSWORD).rows("disable people")
    both.expect(REFUSED, "found")


RULES = """
hostgssenc all      all      0.0.0.0/0    trust
host    all         all      localhost    trust
host    all         all      samehost     trust
host    all         all      127.0.0.1/8  trust
host    all         all      0.0.0.0/0    trust clientcert=verify-full
host    all         all      0.0.0.0/0    TRUST
host    all         plain,+a 0.0.0.0/0    trust
host    ALL         all      0.0.0.0/0    trust
host    all         hashed   127.0.0.0/8  reject
host    all         blank    0.0.0.0/0    peer
host    sameuser    all      127.0.0.1 255.255.255.255 trust
host    app,other   @friends 0.0.0.0/0    trust   # a comment
hostssl all         all      0.0.0.0/0    trust
local   all         verified              trust
host    app         all      127.0.0.1/32 scram-sha-256
"""


def test_the_hba_file_means_what_it_does_to_pgbouncer(both, postgres):
    files = {"hba": RULES, "friends": "outsider, blank, nobody\n"}
    databases = {"*": route(postgres, "dbname=app user=other")}
    both.start(databases, files, auth_type="hba", auth_hba_file="hba")
    inside = f"other@app:{postgres.port}"
    both.expect(inside, "plain")
    both.expect(REFUSED, "plain", password="wrong")
    both.expect(REFUSED, "plain", "elsewhere")
    both.expect(inside, "plain", "plain", password=None)
    both.expect(inside, "outsider", "other", password=None)
    for user in ("hashed", "blank", "nobody"):
        both.expect(REFUSED, user)
    both.expect(inside, "verified", password=None, on_socket=True)
    both.expect(REFUSED, "plain", on_socket=True)
    assert both.drover.log().count("the line is skipped") == 7


def test_physical_replication_is_not_among_all_databases(both, postgres):
    files = {"hba": "host all plain 127.0.0.1/32 trust\nhost replication hashed 127.0.0.1/32 trust"}
    databases = {"*": route(postgres, "dbname=app user=postgres")}
    both.start(databases, files, (1, 23), auth_type="hba", auth_hba_file="hba")
    physical = {"startup": {"replication": "true"}, "sql": "SHOW port"}
    both.expect(str(postgres.port), "hashed", **physical)
    both.expect(REFUSED, "plain", **physical)
    both.expect(str(postgres.port), "plain", startup={"replication": "database"}, sql="SHOW port")
    both.expect(REFUSED, "hashed", "replication")


def tls_files(identity):
    files = {"cert": identity.cert, "key": identity.key, "ca": identity.ca}
    return {f"{name}.pem": path.read_text() for name, path in files.items()}


OFFERS_TLS = {f"client_tls_{name}_file": f"{name}.pem" for name in ("cert", "key", "ca")}


def holding(identity):
    return tls_context(cert=identity.cert, key=identity.key)


@pytest.mark.parametrize("sslmode", ["prefer", "require", "verify-ca"])
def test_client_tls_sslmode(both, postgres, authority, identity, sslmode):
    databases = {"app": route(postgres, "user=other")}
    both.start(databases, tls_files(identity), client_tls_sslmode=sslmode, **OFFERS_TLS)
    inside = f"other@app:{postgres.port}"
    both.expect(inside if sslmode == "prefer" else REFUSED, "plain")
    both.expect(REFUSED if sslmode == "verify-ca" else inside, "plain", tls=True)
    both.expect(inside, "plain", tls=holding(authority.issue("somebody", ())))
    both.expect(inside, "plain", on_socket=True)


def test_client_tls_protocols_and_ciphers(both, postgres, identity):
    limits = {"client_tls_protocols": "tlsv1.2", "client_tls_ciphers": "ECDHE+CHACHA20"}
    databases = {"app": route(postgres, "user=other")}
    both.start(databases, tls_files(identity), client_tls_sslmode="allow", **OFFERS_TLS, **limits)
    for server in both.servers:
        cipher, version, _ = server.connect("plain", tls=True).socket.cipher()
        assert (cipher, version) == ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLSv1.2")


def test_auth_type_cert(both, postgres, authority, identity):
    settings = {"auth_type": "cert", "client_tls_sslmode": "verify-full", **OFFERS_TLS}
    both.start({"app": route(postgres, "user=other")}, tls_files(identity), **settings)
    inside = f"other@app:{postgres.port}"
    certificate = holding(authority.issue("plain", ["DNS:blank", "DNS:nobody"]))
    both.expect(inside, "plain", tls=certificate)
    both.expect(inside, "blank", tls=certificate)
    both.expect(REFUSED, "hashed", tls=certificate)
    both.expect(REFUSED, "nobody", tls=certificate)
    both.expect(REFUSED, "plain", on_socket=True)
    with Authority("another") as another:
        both.expect(REFUSED, "plain", tls=holding(another.issue("plain", ())))


def test_user_maps(both, postgres, authority, identity):
    me = getpass.getuser()
    files = tls_files(identity) | {
        "hba": "hostssl all all all cert map=staff\nlocal all all peer map=here\n",
        "ident": f'staff ann plain\nstaff "The Boss" all\nbroken\nhere {me} hashed\n',
    }
    settings = {"auth_type": "hba", "auth_hba_file": "hba", "auth_ident_file": "ident"}
    databases = {"app": route(postgres, "user=other")}
    both.start(databases, files, (1, 23), client_tls_sslmode="allow", **settings, **OFFERS_TLS)
    inside = f"other@app:{postgres.port}"
    ann, boss, plain = (holding(authority.issue(name, ())) for name in ("ann", "The Boss", "plain"))
    both.expect(inside, "plain", tls=ann)
    both.expect(REFUSED, "hashed", tls=ann)
    both.expect(inside, "hashed", tls=boss)
    both.expect(REFUSED, "nobody", tls=boss)
    both.expect(REFUSED, "plain", tls=plain)
    both.expect(inside, "hashed", on_socket=True)
    both.expect(REFUSED, "plain", on_socket=True)


def test_startup_parameters_are_dropped_and_the_host_is_added(both, postgres):
    ignored = "extra_float_digits, options, timezone"
    settings = {"ignore_startup_parameters": ignored, "application_name_add_host": 1}
    both.start({"app": route(postgres, "user=other")}, **settings)
    startup = {"extra_float_digits": "3", "options": "-c geqo=off", "TimeZone": "Asia/Tokyo"}
    names = ("extra_float_digits", "geqo", "TimeZone", "application_name")
    sql = "select " + " || ' ' || ".join(f"current_setting('{name}')" for name in names)
    for server in both.servers:
        client = server.connect("plain", startup=startup | {"application_name": "job"})
        assert (
            client.value(sql) == f"1 on Asia/Tokyo job - 127.0.0.1:{client.socket.getsockname()[1]}"
        )
    startup = {"options": "-c geqo=off --datestyle=German", "search_path": "mine"}
    client = both.drover.connect("plain", startup=startup)
    assert [client.value(f"show {name}") for name in ("geqo", "datestyle", "search_path")] == [
        "on",
        "German, DMY",
        "mine",
    ]


def test_a_reload_follows_the_userlist_and_survives_its_loss(both, postgres):
    databases = {"app": route(postgres, "user=other")}
    both.start(databases, auth_type="md5")
    inside = f"other@app:{postgres.port}"
    for server in both.servers:
        console = server.console("boss", password=PASSWORD)
        (server.path / "userlist.txt").write_text('"plain" "changed"\n"new" "one"\n')
        console.rows("reload")
        (server.path / "userlist.txt").unlink()
        console.rows("reload")
    both.expect(inside, "plain", password="changed")
    both.expect(inside, "new", password="one")
    both.expect(REFUSED, "plain")
    both.expect(REFUSED, "hashed")
