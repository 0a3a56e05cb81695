"""The first packet: requests that precede a login, protocol versions, replication, cancel."""

import itertools
import shutil
import struct
import threading

import pytest
import wire
from observe import wait_until_read
from traffic import ONE_AT_A_TIME, SLEEP, hold, tool

from harness import wait_for

NAMES = {"user": "app", "database": "app"}


def test_gss_and_tls_are_declined_and_the_login_goes_on(drover, mode):
    client = drover().dial()
    assert client.send(wire.GSS_REQUEST).read_bytes(1) == b"N"
    assert client.send(wire.SSL_REQUEST).read_bytes(1) == b"N"
    assert client.send(wire.startup(NAMES)).finish_login().value("select 1") == "1"


@pytest.mark.parametrize(
    ("minor", "options"), [(2, []), (99, ["_pq_.a", "_pq_.b"]), (0, ["_pq_.a"])]
)
def test_a_newer_protocol_is_negotiated_down(drover, mode, minor, options):
    server = drover(**ONE_AT_A_TIME)
    expected = struct.pack("!II", wire.PROTOCOL_3_0, len(options)) + b"".join(
        map(wire.cstring, options)
    )
    backends = set()
    for _ in ("fresh", "reused"):
        client = server.connect(
            version=wire.PROTOCOL_3_0 + minor, startup=dict.fromkeys(options, "1")
        )
        assert client.greeting[0] == ("v", expected)
        backends.add(client.backend_pid())
        client.terminate()
    assert len(backends) == 1
    assert not server.connect().greeting.of("v")


def test_an_unknown_major_version_is_refused(drover, mode):
    with pytest.raises(wire.ServerError, match="0A000"):
        drover().connect(version=4 << 16)


def test_a_startup_packet_byte_by_byte(drover, mode):
    client = drover().dial()
    for byte in wire.startup(NAMES):
        wait_until_read(client.send(bytes([byte])))
    assert client.finish_login().value("select 1") == "1"


def test_a_query_in_the_same_write_as_the_startup_packet(drover, mode):
    client = drover().dial().send(wire.startup(NAMES) + wire.query("select 1"))
    assert client.finish_login().read_until().rows == [("1",)]


@pytest.mark.parametrize("names", [{"user": "app"}, {"user": "app", "database": ""}])
def test_the_database_defaults_to_the_user(drover, mode, names):
    client = drover().dial().send(wire.startup(names)).finish_login()
    assert client.value("select current_database()") == "app"


def test_a_login_needs_a_user(drover, mode):
    assert drover().dial().send(wire.startup({"database": "app"})).read_to_end().sqlstates == [
        "28000"
    ]


@pytest.mark.parametrize(
    "names", [("app", "nope"), ("nope", "app"), ("app", "template0"), ("app", "App")]
)
def test_a_backend_refusal_reaches_the_client_as_it_is(drover, mode, postgres, names):
    server = drover()
    direct = postgres.begin_login(*names).read_to_end().of("E")
    for _ in range(2):
        assert server.begin_login(*names).read_to_end().of("E") == direct != []
    assert server.value("select 1") == "1"


def test_replication_passes_through_unpooled(drover, mode, postgres):
    server = drover(**ONE_AT_A_TIME)
    replica = server.connect("postgres", startup={"replication": "database"})
    assert replica.query("IDENTIFY_SYSTEM").check().column_names[0] == "systemid"
    sender = replica.backend_pid()
    replica.terminate()
    wait_for(lambda: sender not in postgres.backends(), "the WAL sender to end")
    assert server.connect("postgres", startup={"replication": "off"}).query(
        "IDENTIFY_SYSTEM"
    ).sqlstates == ["42601"]


def test_pg_basebackup(drover, mode, tmp_path):
    options = ["--checkpoint=fast", "--no-sync", "--wal-method=stream"]
    server = drover()
    tool("pg_basebackup", server, "-D", tmp_path / "copy", *options, user="postgres")
    tool("pg_verifybackup", server, "--no-parse-wal", tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")


def test_each_client_has_its_own_cancel_key(drover, mode):
    server = drover(**ONE_AT_A_TIME)
    keys = []
    for _ in range(20):
        client = server.connect()
        keys.append(client.key)
        client.terminate()
    secrets = [int.from_bytes(key[4:]) for key in keys]
    assert len({later - earlier for earlier, later in itertools.pairwise(secrets)}) == 19


def test_cancel_works_through_any_child(drover, mode, postgres):
    server = drover(serialize_accept="on", accept_lock="sysv", num_workers=3)
    sleeper = server.connect()
    for _ in range(6):
        sleeper.send(SLEEP)
        postgres.wait_for_sleepers()
        sleeper.cancel()
        assert sleeper.read_until().sqlstates == ["57014"]


def test_a_wrong_or_stale_key_cancels_nothing(drover, mode, postgres):
    server = drover(**ONE_AT_A_TIME)
    gone = server.connect()
    backend = gone.backend_pid()
    gone.terminate()
    sleeper = server.connect()
    near_miss = sleeper.key[:-1] + bytes([sleeper.key[-1] ^ 1])
    with postgres.holding_up(sleeper):
        for key in (gone.key, near_miss, bytes(8), b"\xff" * 8):
            assert server.dial().send(wire.cancel_request(key)).read_to_end() == []
        assert not sleeper.has_input(within=0.2)
    assert sleeper.read_until().check().rows == [(str(backend),)]


def test_a_late_cancel_never_hits_the_next_client(drover, mode):
    server = drover(**ONE_AT_A_TIME)
    for _ in range(40):
        first = hold(server)
        canceller = threading.Thread(target=first.cancel)
        canceller.start()
        first.send(wire.query("select pg_sleep(0.001); commit") + wire.TERMINATE).read_to_end()
        assert server.value("select pg_sleep(0.01)") == ""
        canceller.join()
        server.close_clients()
