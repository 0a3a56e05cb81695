"""Who gets in when drover.conf has routes: forced users, lookups, user maps and certificates."""

import getpass
import itertools
import os

import pytest
import wire
from client import tls_context
from logins import PASSWORD, SCRAM, Guarded, by, passwd, rules, verifier
from observe import eventually

from harness import HarnessError, pg_program, run

_numbers = itertools.count()


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        database.add_role("owner", secret=verifier("the owner's"))
        database.add_role("finder", "trust", more="superuser")
        yield database


@pytest.fixture(scope="module")
def second():
    with Guarded() as database:
        database.add_role("finder", "trust", more="superuser")
        yield database


def new_user(database, method=SCRAM, **options):
    return database.add_role(f"user{next(_numbers)}", method, **options)


def route(database, more=""):
    return f"host={database.host} port={database.port} dbname=app {more}"


def forced(database):
    return {"app": route(database, "user=owner password='the owner''s'")}


def who(server, user, password=PASSWORD, database="app", **options):
    """The user on the server, or the SQLSTATE of the refusal."""
    try:
        return server.value("select session_user", user, database, password, **options)
    except wire.ServerError as error:
        return error.sqlstate


def test_without_rules_the_server_judges_the_client_as_itself(drover, mode, guarded):
    known, unlisted, trusted = new_user(guarded), new_user(guarded), new_user(guarded, "trust")
    barred = new_user(guarded, "trust")
    guarded.ask(f"alter role {barred} nologin")
    server = drover(databases=forced(guarded), files=passwd(**{known: PASSWORD}), auth_cache_ttl=0)
    for _ in ("an empty pool", "a warm one"):
        assert who(server, known, "wrong") == who(server, known, "the owner's") == "28P01"
        assert who(server, unlisted) == who(server, "nobody") == "28P01"
        assert who(server, "owner", "the owner's") == "28P01"
        assert who(server, barred) == "28000"
        assert who(server, known) == who(server, trusted, None) == "owner"
    guarded.ask(f"revoke by_trust from {trusted}")
    assert who(server, trusted, "anything") == "28P01"


def test_a_server_that_trusts_everybody_still_knows_its_roles(drover, mode, postgres):
    server = drover(databases={"app": "user=other"}, files=passwd(listed=PASSWORD))
    assert who(server, "app", None) == who(server, "listed") == "other"
    assert who(server, "nobody", None) == "28000"
    assert who(server, "listed", "wrong") == "28P01"


@pytest.mark.parametrize("rule", ["off", "password"])
def test_a_password_that_the_server_checks_is_the_clients_own(drover, mode, guarded, rule):
    user, barred = new_user(guarded), new_user(guarded)
    guarded.ask(f"alter role {barred} nologin")
    server = drover(databases=forced(guarded), allow_clear_text_frontend_auth=True, **by(rule))
    assert who(server, user) == "owner"
    assert who(server, user, "the owner's") == who(server, barred) == "28P01"


def test_nothing_that_a_client_brings_serves_the_forced_user(drover, mode, guarded):
    databases = {"own": route(guarded), "app": route(guarded, "user=owner")}
    setup = by("password", owner=verifier("the owner's"), twin="the owner's")
    server = drover(databases=databases, **setup)
    assert who(server, "owner", "the owner's", "own") == "owner"
    for user in ("owner", "twin"):
        assert who(server, user, "the owner's") == "28000"


def test_users_are_looked_up_on_their_routes_cluster(drover, mode, guarded, second):
    user = new_user(guarded)
    second.add_role(user, secret=verifier("second"))
    databases = forced(guarded) | {
        "far": route(second),
        "via": route(guarded, "user=finder auth_dbname=far"),
        "own": route(guarded, "user=finder auth_query='select $1::text, current_database()'"),
    }
    server = drover(databases=databases, auth_user="finder", **by(SCRAM))
    for _ in ("asked", "asked again"):
        assert who(server, user) == "owner"
        assert who(server, user, PASSWORD, "far") == who(server, user, "second") == "28P01"
        assert who(server, user, "second", "far") == user
    assert who(server, user, "second", "via") == who(server, user, "postgres", "own") == "finder"
    assert who(server, user, PASSWORD, "via") == who(server, user, PASSWORD, "own") == "28P01"
    assert who(server, user, PASSWORD, "missing") == "3D000"


def test_the_first_route_in_the_file_judges_the_consoles_users(drover, guarded, second):
    user = new_user(guarded)
    second.add_role(user, secret=verifier("second"))
    databases = {"ours": route(guarded), "a_tenants": route(second)}
    server = drover(databases=databases, auth_user="finder", admin_users=user, **by(SCRAM))
    assert who(server, user, "second", "drover") == "28P01"
    assert server.connect(user, "drover", PASSWORD).rows("show databases")


def test_one_clusters_answer_does_not_stand_in_while_another_is_down(drover, guarded):
    user = new_user(guarded)
    databases = forced(guarded) | {"down": f"host={guarded.path} port=1"}
    server = drover(databases=databases, auth_user="finder", auth_cache_ttl="1h", **by(SCRAM))
    assert who(server, user) == "owner"
    with pytest.raises(wire.ServerError, match="could not look up"):
        server.connect(user, "down", PASSWORD)


def test_lookups_in_many_databases_share_a_few_connections(drover, second):
    names = [f"place{number}" for number in range(12)]
    user = new_user(second)
    databases = {name: route(second, f"auth_query='select $1::text, ''{name}'''") for name in names}
    server = drover(databases=databases, auth_user="finder", **by(SCRAM))
    for name in names:
        with pytest.raises(wire.ServerError, match="password authentication failed"):
            server.connect(user, name, "wrong")
    lookups = "application_name = 'droverd auth_query'"
    eventually(lambda: len(second.backends(lookups)), 8)


def test_user_maps(drover, mode, authority, tls_settings):
    setup = rules("hostssl all all all cert map=staff", "local all all peer map=here")
    setup["files"]["maps"] = (
        f"# name\nstaff ann app\nstaff root all\nhere {getpass.getuser()} other\n"
    )
    server = drover(auth_ident_file="maps", ssl_ca_cert=authority.cert, **tls_settings, **setup)
    ann, root, app = (authority.issue(name, ()) for name in ("ann", "root", "app"))
    for holder, user, expected in [
        (ann, "app", "app"),
        (ann, "other", "28000"),
        (root, "other", "other"),
        (app, "app", "28000"),
    ]:
        assert who(server, user, tls=tls_context(cert=holder.cert, key=holder.key)) == expected
    assert who(server, "app", tls=True) == "28000"
    assert who(server, "other", host=server.path) == "other"
    assert who(server, "app", host=server.path) == "28000"


def test_droverds_certificate_is_shown_but_proves_nothing_of_a_client(
    drover, own_postgres, authority, identity
):
    backend = own_postgres(hba=["hostssl all all all cert"], tls=identity)
    own = authority.issue("app", ())
    server = drover(backend, backend_ssl_cert=own.cert, backend_ssl_key=own.key)
    subject = "select client_dn from pg_stat_ssl where pid = pg_backend_pid()"
    assert server.value(subject) == "/CN=app"
    assert who(server, "other") == "28000"
    stranger = [pg_program("psql"), "-X", server.dsn(), "-c", "select 1"]
    # Only root has another user to be.
    if os.geteuid() == 0:
        with pytest.raises(HarnessError, match="another system user"):
            run(stranger, unprivileged=True)
    server.configure(files=by("trust")["files"])
    server.reload(enable_pool_hba=True)
    run(stranger, unprivileged=True)


def test_ignored_startup_parameters_do_not_reach_the_server(drover, mode):
    server = drover(ignore_startup_parameters="no_such_setting, geqo")
    startup = {"no_such_setting": "1", "options": "-c geqo=off -c work_mem=7MB"}
    client = server.connect(startup=startup)
    assert (client.value("show geqo"), client.value("show work_mem")) == ("on", "7MB")
