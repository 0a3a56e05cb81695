"""Following the primary, with real streaming standbys."""

import signal
import socket

import pytest
from cluster import nodes, reached
from operator_tools import console, document, with_http

from harness import droverd_binary, wait_for

SCRAM = ["hostssl all all 127.0.0.1/32 scram-sha-256"]


def test_the_first_client_finds_a_primary_that_is_not_node_0(drover, mode, pair):
    primary, standby = pair
    assert reached(drover(None, **nodes(standby, primary))) == primary.port


@pytest.mark.parametrize("period", ["200ms", 0])
def test_a_promotion_is_followed(drover, mode, pair, period):
    """With no period, the failed connection is what starts the search."""
    primary, standby = pair
    server = drover(None, **nodes(primary, standby, period=period))
    assert reached(server) == primary.port
    primary.stop()
    waiter = server.begin_login()
    server.wait_for_log("no node answers as a primary")
    standby.promote()
    assert waiter.finish_login().value("select inet_server_port()") == str(standby.port)
    server.wait_for_log("clients now go to node 1")
    wait_for(lambda: reached(server) == standby.port, "the new primary")

    # The old one comes back, as a primary. Neither a reload nor an upgrade may go back to it.
    primary.start()
    for number in (signal.SIGHUP, signal.SIGUSR2):
        warnings = server.log().count("two primaries")
        server.signal(number)
        server.wait_for_log("two primaries", warnings + 1)
        assert reached(server) == standby.port


def test_two_primaries_leave_clients_where_they_are(drover, mode, pair):
    primary, standby = pair
    server = drover(None, **nodes(standby, primary))
    assert reached(server) == primary.port
    standby.promote()
    server.wait_for_log("two primaries", 2)
    assert reached(server) == primary.port

    # The backends cached for the old primary go, although it still runs and would serve them.
    primary.hba = ["host all postgres 127.0.0.1/32 reject", *primary.hba]
    primary.reload()
    server.wait_for_log("cannot ask node 1")
    assert reached(server) == primary.port
    assert primary.backends("usename = 'app'")
    server.configure({"backend_flag0": "ALWAYS_PRIMARY"})
    server.signal(signal.SIGHUP)
    wait_for(lambda: not primary.backends("usename = 'app'"), "the old backends to go")
    assert {reached(server) for _ in range(8)} == {standby.port}


def test_of_two_primaries_at_the_start_the_promoted_one_wins(drover, pair):
    primary, standby = pair
    standby.promote()
    server = drover(None, **nodes(primary, standby))
    server.wait_for_log("two primaries")
    assert "staying with node 1" in server.log()
    assert reached(server) == standby.port


def test_a_silent_node_does_not_hold_up_the_start(drover, postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = nodes(postgres, postgres) | {"backend_port0": silent.getsockname()[1]}
        server = drover(None, connect_timeout=0, health_check_timeout=0, **settings)
        assert reached(server) == postgres.port
        server.configure({"health_check_timeout0": "100ms", "health_check_max_retries": 1})
        server.signal(signal.SIGHUP)
        server.wait_for_log("is down: no answer within")


def test_probes_log_in_over_verified_tls_with_a_stored_password(drover, own_postgres, identity):
    primary = own_postgres(hba=SCRAM, tls=identity)
    primary.sql("alter role app password 'a'", "alter role other password 'hush'")
    with primary.standby() as standby:
        server = drover(
            None,
            files={"pool_passwd": "app:a\nother:stale\n"},
            health_check_user="other",
            backend_sslmode="verify-ca",
            backend_ssl_ca_cert=identity.ca,
            **nodes(standby, primary),
        )
        server.wait_for_log("cannot ask node 1 for its role; check sr_check_user")
        server.configure(files={"pool_passwd": "app:a\nother:hush\n"})
        server.signal(signal.SIGHUP)
        wait_for(lambda: reached(server, password="a") == primary.port, "the primary")
        assert "hush" not in server.log()


def test_a_single_backend_is_probed_only_on_request(drover, own_postgres):
    backend = own_postgres({"log_connections": True})
    server = drover(backend, sr_check_period="10ms")
    assert reached(server) == backend.port
    assert "droverd probe" not in backend.log()
    server.configure({"health_check_period": "100ms"})
    server.signal(signal.SIGHUP)
    server.wait_for_log("is up, as a primary")
    assert "droverd probe" in backend.log()
    backend.stop()
    server.wait_for_log("is down")


def test_the_primary_is_known_by_its_address_when_nodes_are_numbered_anew(drover, mode, pair):
    primary, standby = pair
    server = drover(None, **nodes(primary, standby, period=0), **with_http())
    assert reached(server) == primary.port
    # No probe can mend a wrong guess.
    for each in pair:
        each.hba = ["host all postgres 127.0.0.1/32 reject", *each.hba]
        each.reload()
    server.reload(**nodes(standby, primary, period=0))
    server.wait_for_log("cannot ask node", 2)
    assert reached(server) == primary.port
    server.configure(nodes(primary, standby, period=0))
    assert server.control("upgrade").returncode == 0
    server.wait_for_log("cannot ask node", 4)
    assert reached(server) == primary.port
    assert [node["primary"] for node in document(server, "/status")["nodes"]] == [True, False]


def test_an_upgrade_that_fails_late_changes_nothing(drover, mode, pair, tmp_path):
    primary, standby = pair
    binary = tmp_path / "droverd"
    binary.symlink_to(droverd_binary())
    server = drover(None, binary=binary, **nodes(primary, standby), **with_http())
    assert reached(server) == primary.port

    # The new supervisor sets itself up, and then cannot write its pid.
    binary.unlink()
    binary.write_text(f"#!/bin/sh\ntrap '' XFSZ\nulimit -f 0\nexec {droverd_binary()} \"$@\"\n")
    binary.chmod(0o755)
    server.binary = droverd_binary()
    server.configure({"backend_flag1": "ALWAYS_PRIMARY"})
    assert "could not write pid file" in server.control("upgrade").stderr
    assert reached(server) == primary.port
    assert console(server).value("pgpool show backend_flag1") == "ALLOW_TO_FAILOVER"
    assert [node["primary"] for node in document(server, "/status")["nodes"]] == [True, False]
