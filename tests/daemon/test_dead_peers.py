"""A peer whose machine has died is found; one that merely does not read is left alone."""

import re
import time
from pathlib import Path

import pytest
import wire
from tap import go_deaf
from traffic import hold

from harness import run, wait_for

QUICK = {"tcp_keepalives_idle": "1s", "tcp_keepalives_interval": "1s", "tcp_keepalives_count": 1}


def keepalive_timers(which):
    """The minutes or seconds until the next keepalive of each socket that ss finds."""
    return re.findall(r"timer:\(keepalive,([^,]*)", run(["ss", "-Htno", which]))


def test_both_legs_have_keepalives_of_a_minute_by_default(drover, mode, own_postgres):
    postgres = own_postgres()
    server = drover(postgres)
    server.connect().rows("select 1")
    for leg in (f"sport = :{server.port}", f"dport = :{postgres.port}"):
        (timer,) = wait_for(lambda leg=leg: keepalive_timers(leg), "all to be acknowledged")
        assert re.fullmatch(r"1min|\d+sec", timer)


def test_a_client_has_the_keepalives_of_the_last_reload_from_its_listener(drover, mode):
    server = drover(num_init_children=1, num_workers=1, tcp_keepalives_idle="10min")
    server.value("select 1")
    of_system = int(Path("/proc/sys/net/ipv4/tcp_keepalive_time").read_text()) // 60
    for idle, minutes in (("30min", 30), (0, of_system)):
        server.reload(tcp_keepalives_idle=idle)
        server.value("select 1")
        time.sleep(1.1)  # for that long after a reload, each socket is given its values
        with server.connect() as client:
            leg = f"sport = :{server.port} and dport = :{client.socket.getsockname()[1]}"
            (timer,) = wait_for(lambda leg=leg: keepalive_timers(leg), "all to be acknowledged")
        assert minutes - 3 < int(timer.partition("min")[0]) <= minutes


@pytest.mark.parametrize("sent_to", [False, True], ids=["quiet", "with a reply under way"])
@pytest.mark.parametrize("whose", ["the daemon's values", "the client's own"])
def test_the_locks_of_a_dead_client_are_freed(drover, mode, postgres, whose, sent_to):
    own = whose == "the client's own"
    server = drover(**({"tcp_keepalives_interval": "1s"} if own else QUICK))
    dying = hold(server, startup={name: str(value) for name, value in QUICK.items()} if own else {})
    dying.rows("select pg_advisory_xact_lock(12)")
    if sent_to:
        with postgres.holding_up(dying):
            go_deaf(dying.socket)
    else:
        go_deaf(dying.socket)
    assert postgres.ask("select 1 from pg_advisory_xact_lock(12)")
    dying.reset()


@pytest.mark.parametrize("sent_to", [False, True], ids=["quiet", "with a request under way"])
def test_a_dead_server_is_found_without_health_checks(drover, mode, tap, sent_to):
    holder = hold(drover(tap, **QUICK))
    with tap.vanished():
        if sent_to:
            holder.send(wire.query("select 1"))
        assert holder.read_to_end().sqlstates == ["08006"]


def test_a_client_that_does_not_read_is_not_taken_for_dead(drover, mode, postgres):
    reader = drover(**QUICK).connect()
    reader.send(wire.query("select repeat('x', 1000) from generate_series(1, 20000)"))
    postgres.ask("select pg_sleep(5)")
    assert len(reader.read_until().check().rows) == 20000
