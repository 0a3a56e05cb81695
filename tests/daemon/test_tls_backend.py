"""TLS towards backends: backend_sslmode means what libpq's sslmode means."""

import shutil

import pytest
import wire
from logins import FakeBackend, is_admitted, refusal
from servers import Database
from tap import Tap
from traffic import SLEEP

from harness import Authority, wait_for

ENCRYPTED = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def encrypting(authority):
    """Its certificate is for localhost alone. It takes app either way, and others only one way."""
    hba = ["host all app all trust", "hostssl all other all trust", "hostnossl all plain all trust"]
    with Database(hba=hba, tls=authority.issue("localhost", ["DNS:localhost"])) as database:
        database.sql("create role plain login")
        yield database


def outcome(server, user):
    """Whether the backend's connection is encrypted, or None if there is none."""
    return server.value(ENCRYPTED, user) == "t" if is_admitted(server, user) else None


@pytest.mark.parametrize(
    ("sslmode", "either", "only_tls", "only_plain", "no_tls_there"),
    [
        ("disable", False, None, False, False),
        ("allow", False, True, False, False),
        (None, True, True, False, False),
        ("require", True, True, None, None),
    ],
)
def test_what_is_tried_in_which_order(
    drover, mode, encrypting, sslmode, either, only_tls, only_plain, no_tls_there
):
    server = drover(encrypting, backend_sslmode=sslmode)
    found = [outcome(server, user) for user in ("app", "other", "plain")]
    assert found == [either, only_tls, only_plain]
    assert outcome(drover(backend_sslmode=sslmode), "app") == no_tls_there


@pytest.mark.parametrize("sslmode", ["require", "verify-ca", "verify-full"])
def test_the_chain_is_checked(drover, mode, encrypting, authority, sslmode):
    settings = {"backend_sslmode": sslmode, "backend_hostname0": "localhost"}
    assert outcome(drover(encrypting, ssl_ca_cert=authority.cert, **settings), "app")
    with Authority("Another authority") as other_authority:
        server = drover(encrypting, backend_ssl_ca_cert=other_authority.cert, **settings)
        refusal(server, "app")
        server.wait_for_log("self-signed certificate")


def test_only_verify_full_checks_the_name(drover, mode, encrypting, authority):
    server = drover(encrypting, backend_sslmode="verify-ca", backend_ssl_ca_cert=authority.cert)
    assert outcome(server, "app")
    server = drover(encrypting, backend_sslmode="verify-full", backend_ssl_ca_cert=authority.cert)
    refusal(server, "app")
    server.wait_for_log("mismatch")


def test_a_unix_socket_needs_no_tls(drover, mode, encrypting):
    server = drover(
        backend_hostname0=encrypting.path, backend_port0=encrypting.port, backend_sslmode="require"
    )
    assert outcome(server, "app") is False


def test_a_stricter_mode_retires_plain_backends(drover, mode, encrypting):
    server = drover(encrypting, backend_sslmode="disable", num_init_children=1, num_workers=1)
    assert outcome(server, "app") is False
    server.reload(backend_sslmode="require")
    wait_for(lambda: outcome(server, "app"), "an encrypted backend")


def test_the_trust_store_is_read_once(drover, mode, encrypting, authority, tmp_path):
    roots = shutil.copy(authority.cert, tmp_path / "roots")
    server = drover(encrypting, backend_sslmode="verify-ca", backend_ssl_ca_cert=roots)
    roots.unlink()
    assert outcome(server, "app")
    assert outcome(server, "other")


def test_large_messages_and_cancel_with_tls_on_both_legs(drover, mode, encrypting, tls_settings):
    client = drover(encrypting, backend_sslmode="require", **tls_settings).connect(tls=True)
    text = "0123456789" * 300_000
    assert client.value(f"select '{text}'") == text
    client.send(SLEEP)
    encrypting.wait_for_sleepers()
    client.cancel(tls=True)
    assert client.read_until().sqlstates == ["57014"]


@pytest.mark.parametrize(("sslmode", "user"), [("verify-full", "app"), ("allow", "other")])
def test_an_encrypted_backends_cancel_key_never_travels_in_clear(
    drover, mode, encrypting, authority, sslmode, user
):
    settings = {"backend_sslmode": sslmode, "backend_ssl_ca_cert": authority.cert}
    with Tap(encrypting) as tap:
        client = drover(tap, backend_hostname0="localhost", **settings).connect(user).send(SLEEP)
        encrypting.wait_for_sleepers()
        client.cancel()
        assert client.read_until().sqlstates == ["57014"]
        assert wire.CANCEL_CODE.to_bytes(4) not in b"".join(tap.writes)


def test_what_a_backend_sends_before_the_handshake_is_never_used(drover, mode):
    with FakeBackend(b"S" + wire.frame("R", bytes(4)) + wire.frame("Z", b"I")) as backend:
        assert "request for TLS" in refusal(drover(backend), "app").message


def offers_tls(server):
    return server.dial().send(wire.SSL_REQUEST).read_bytes(1) == b"S"


def test_ssl_without_a_certificate_is_for_the_backends_alone(drover, mode, encrypting):
    rules = {"pool_hba.conf": "hostssl all other all trust\nhost all app all trust\n"}
    server = drover(encrypting, ssl=True, enable_pool_hba=True, files=rules)
    assert "so clients are offered no TLS" in server.log()
    assert "pool_hba.conf:1: hostssl rules never match" in server.log()
    assert not offers_tls(server)
    assert [outcome(server, user) for user in ("app", "other")] == [True, None]
    assert outcome(drover(ssl=True), "app") is False


def test_an_authority_without_a_certificate_verifies_the_backends(drover, encrypting, authority):
    assert outcome(drover(encrypting, ssl=True, ssl_ca_cert=authority.cert), "app")
    with Authority("Another authority") as other_authority:
        server = drover(encrypting, ssl=True, ssl_ca_cert=other_authority.cert)
        refusal(server, "app")
        server.wait_for_log("self-signed certificate")
        server.reload(backend_sslmode="prefer")
        wait_for(lambda: outcome(server, "app"), "an unverified backend")


def test_a_reload_loses_the_certificate_only_with_ssl_off(drover, mode, tls_settings):
    server = drover(ssl=True)
    server.reload(**tls_settings)
    wait_for(lambda: offers_tls(server), "TLS")
    server.configure({"ssl_cert": None, "ssl_key": None})
    assert "set ssl = off" in server.control("reload").stderr
    assert server.connect(tls=True).value("select 1") == "1"
    server.reload(ssl=False)
    wait_for(lambda: not offers_tls(server), "the end of TLS")
