"""TLS towards clients: the handshake, certificates, channel binding and reloads."""

import ssl

import pytest
import wire
from client import tls_context
from logins import PASSWORD, SCRAM, Guarded, by, refusal, rules, verifier, visit
from traffic import ONE_AT_A_TIME, hold

from harness import Authority, HarnessError, pg_program, run


@pytest.fixture
def secure(drover, mode, tls_settings):
    return lambda *backend, **settings: drover(*backend, **(tls_settings | settings))


def holding(identity):
    return tls_context(cert=identity.cert, key=identity.key)


def psql(server, options, user="app", **variables):
    command = [pg_program("psql"), "-XAtw", f"{server.dsn(user)} {options}", "-c", "select 1"]
    return run(command, env={"PGPASSWORD": PASSWORD} | variables).strip()


def test_libpq_verifies_us_and_plain_clients_still_work(secure, authority):
    server = secure()
    assert psql(server, f"host=localhost sslmode=verify-full sslrootcert={authority.cert}") == "1"
    assert psql(server, "sslmode=disable") == "1"


@pytest.mark.parametrize("direct", [False, True], ids=["negotiated", "direct"])
def test_large_messages_pass_both_ways(secure, direct):
    text = "0123456789" * 300_000
    client = secure().connect(tls=True, direct_tls=direct)
    assert client.value(f"select '{text}'") == text


def test_the_newest_ways_that_this_libpq_knows(secure):
    """libpq 17 reads the first variable, and 18 both."""
    newest = {"PGSSLNEGOTIATION": "direct", "PGMAXPROTOCOLVERSION": "latest"}
    server = secure(**by(SCRAM, app=PASSWORD))
    assert psql(server, "sslmode=require channel_binding=require", **newest) == "1"


def test_direct_tls_needs_alpn(secure):
    server = secure()
    assert server.connect(direct_tls=True).socket.selected_alpn_protocol() == "postgresql"
    server.connect(tls=tls_context(alpn=()))
    for alpn in ((), ("h2",)):
        try:
            reply = server.begin_login(tls=tls_context(alpn=alpn), direct_tls=True).read_to_end()
        except OSError:
            reply = wire.Reply()
        assert "R" not in reply.kinds


def test_direct_tls_is_refused_while_ssl_is_off(drover, mode):
    with pytest.raises(OSError, match=r"SSL|EOF|reset"):
        drover().begin_login(direct_tls=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("floor", "accepted", "refused"),
    [(None, "TLSv1_2", "TLSv1_1"), ("TLSv1.3", "TLSv1_3", "TLSv1_2")],
)
def test_old_versions_are_refused(secure, floor, accepted, refused):
    def speaking(version):
        context = tls_context()
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
        return context

    server = secure(ssl_min_protocol_version=floor)
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        server.connect(tls=speaking(refused))
    visit(server, "app", tls=speaking(accepted))


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_bytes_from_before_the_handshake_are_never_used(secure, table, postgres, busy):
    server = secure(**ONE_AT_A_TIME)
    holder = hold(server) if busy else None
    early = wire.startup({"user": "app"}) + wire.query(f"insert into {table} values (1)")
    client = server.dial().send(wire.SSL_REQUEST + early)
    answer = client.socket.recv(1)
    if holder:
        holder.terminate()
    if answer == b"S":
        with pytest.raises(OSError, match=r"SSL|EOF|reset|pipe"):
            client.start_tls(direct=True)
    else:
        assert answer in {b"E", b""}
    assert server.value(f"select count(*) from {table}") == "0"


@pytest.mark.parametrize("packet", [wire.SSL_REQUEST, wire.GSS_REQUEST], ids=["TLS", "GSS"])
def test_encryption_is_not_negotiated_twice(secure, packet):
    client = secure().dial().start_tls()
    assert client.send(packet).read_to_end().kinds == "E"


def test_a_relay_may_wrap_an_older_client_in_direct_tls(secure):
    client = secure().dial().start_tls(direct=True)
    for request in (wire.GSS_REQUEST, wire.SSL_REQUEST):
        assert client.send(request).read_bytes(1) == b"N"
    assert client.send(wire.startup({"user": "app"})).finish_login().value("select 1") == "1"


def test_a_stalled_handshake_times_out(secure):
    server = secure(authentication_timeout="500ms", **ONE_AT_A_TIME)
    client = server.dial().send(wire.SSL_REQUEST)
    assert client.read_bytes(1) == b"S"
    assert "R" not in client.send(b"\x16\x03\x01").read_to_end().kinds
    server.reload(authentication_timeout=None)
    visit(server, "app", tls=True)


def test_rules_tell_tls_from_plain(secure):
    server = secure(**rules("hostssl all app all trust", "hostnossl all other all trust"))
    visit(server, "app", tls=True)
    visit(server, "other")
    refusal(server, "app")
    refusal(server, "other", tls=True)


def test_cert_compares_the_common_name(secure, authority):
    revoked = authority.issue("app", ())
    crl = authority.revocation_list(revoked)
    server = secure(ssl_ca_cert=authority.cert, ssl_crl_file=crl, **by("cert"))
    for name in ("app", "APP"):
        visit(server, "app", None, tls=holding(authority.issue(name, ())))
    for tls in (holding(authority.issue("other", ())), True, None):
        assert refusal(server, "app", tls=tls).sqlstate == "28000"
    with Authority() as other_authority:
        for identity in (revoked, other_authority.issue("app", ())):
            with pytest.raises(OSError, match=r"ALERT|EOF|reset|pipe"):
                server.connect(tls=holding(identity))
    server.wait_for_log("certificate revoked")


def test_a_client_that_waited_keeps_its_address_certificate_and_binding(secure, authority):
    lines = ["hostssl all other 127.0.0.2/32 cert", f"hostssl all app all {SCRAM}"]
    setup = rules(*lines, "hostnossl all app all trust", app=PASSWORD)
    server = secure(ssl_ca_cert=authority.cert, **setup, **ONE_AT_A_TIME)
    holder = hold(server)
    certified = server.begin_login(
        "other", source="127.0.0.2", tls=holding(authority.issue("other", ()))
    )
    bound = server.begin_login(tls=True)
    impostor = server.begin_login(
        "other", source="127.0.0.2", tls=holding(authority.issue("app", ()))
    )
    holder.terminate()
    assert certified.finish_login().value("select session_user") == "other"
    certified.terminate()
    assert "SCRAM-SHA-256-PLUS" in bound.finish_login("app", PASSWORD).mechanisms
    bound.terminate()
    assert impostor.read_to_end().sqlstates == ["28000"]


def test_each_leg_binds_its_own_channel(secure, authority):
    with Guarded(tls=authority.issue()) as backend:
        backend.add_role("ann")
        server = secure(backend, backend_sslmode="require", **by(SCRAM, ann=verifier()))
        assert psql(server, "channel_binding=require", "ann") == "1"
        assert psql(server, "channel_binding=disable", "ann") == "1"
        assert visit(server, "ann").mechanisms == ["SCRAM-SHA-256"]


def test_a_client_that_missed_the_offer_of_binding_is_refused(secure):
    client = secure(**by(SCRAM, app=PASSWORD)).begin_login(tls=True)
    assert b"SCRAM-SHA-256-PLUS" in client.read().body
    first = b"y,,n=,r=nonce"
    answer = wire.frame("p", wire.cstring("SCRAM-SHA-256") + len(first).to_bytes(4) + first)
    assert client.send(answer).read_to_end().kinds == "E"


def shown(client):
    return ssl.DER_cert_to_PEM_cert(client.socket.getpeercert(binary_form=True))


def test_certificates_reload_and_drop_nobody(secure, authority):
    server = secure(**by(SCRAM, app=PASSWORD))
    existing = server.connect(password=PASSWORD, tls=True)
    halfway = server.dial().start_tls()
    renewed = authority.issue()
    server.reload(ssl_cert=renewed.cert, ssl_key=renewed.key)
    halfway.send(wire.startup({"user": "app"})).finish_login("app", PASSWORD)
    for _ in range(2):
        assert shown(server.connect(password=PASSWORD, tls=True)) == renewed.cert.read_text()
    assert existing.value("select 1") == halfway.value("select 1") == "1"

    server.close_clients()
    server.configure({"ssl_key": authority.issue().key})
    assert server.control("reload").returncode != 0
    assert shown(server.connect(password=PASSWORD, tls=True)) == renewed.cert.read_text()


def test_a_reload_takes_up_a_new_revocation(secure, authority):
    identity = authority.issue("app", ())
    settings = {"ssl_ca_cert": authority.cert, "ssl_crl_file": authority.revocation_list()}
    server = secure(**settings, **by("cert"))
    visit(server, "app", tls=holding(identity))
    server.reload(ssl_crl_file=authority.revocation_list(identity))
    with pytest.raises(OSError, match=r"ALERT|EOF|reset|pipe"):
        server.connect(tls=holding(identity))


def test_a_mismatched_key_stops_the_start(secure, authority):
    with pytest.raises(HarnessError, match="does not match the certificate"):
        secure(ssl_key=authority.issue().key)
