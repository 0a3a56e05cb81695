"""Fixtures for droverd's tests. $DROVERD names the binary.

    def test_answers(drover, mode):             # runs in each pool mode
        server = drover(pool_size=1)            # in front of `postgres`; stopped after the test
        assert server.connect().value("select 1") == "1"

A test that takes `mode` or `gate` runs once for each, and drover() applies it. To narrow them,
parametrize the name yourself. A sanitizer's report or a crashed child fails the test.
"""

import contextlib

import pytest
from false_clock import FalseClock
from key_derivations import KeyDerivations
from servers import GATES, MODES, Database, Drover, gate_settings
from tap import Tap

from harness import Authority


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture(params=GATES)
def gate(request):
    return request.param


@pytest.fixture(scope="session")
def authority():
    with Authority() as authority:
        yield authority


@pytest.fixture(scope="session")
def identity(authority):
    """A server's certificate for localhost."""
    return authority.issue()


@pytest.fixture(scope="session")
def tls_settings(identity):
    """What makes droverd offer TLS to clients."""
    return {"ssl": True, "ssl_cert": identity.cert, "ssl_key": identity.key}


@pytest.fixture(scope="session")
def shared_postgres():
    with Database({"max_connections": 200, "autovacuum": False, "jit": False}) as database:
        yield database


@pytest.fixture
def postgres(shared_postgres):
    """This pytest process's PostgreSQL: trust, no TLS. Do not restart or reconfigure it."""
    yield shared_postgres
    shared_postgres.close_clients()
    # What a test has left asleep would be counted by the next.
    shared_postgres.end_backends(shared_postgres.backends("wait_event = 'PgSleep'"))


@pytest.fixture
def own_postgres():
    """Starts a PostgreSQL for this test alone; takes harness.Postgres's arguments."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            database = stack.enter_context(Database(*args, **options))
            stack.callback(database.close_clients)
            return database

        yield start


@pytest.fixture
def pair(own_postgres):
    """A primary and its streaming standby."""
    primary = own_postgres()
    with primary.standby() as standby:
        yield primary, standby


@pytest.fixture
def tap(postgres):
    with Tap(postgres) as tap:
        yield tap


@pytest.fixture(scope="session")
def false_clock():
    with FalseClock() as clock:
        yield clock


@pytest.fixture
def clock(false_clock, drover):
    """Stands still for a drover(env=clock.env), and runs again before that is stopped."""
    with false_clock.stopped():
        yield false_clock


@pytest.fixture
def derivations():
    """Counts the key derivations of a drover(env=derivations.env)."""
    with KeyDerivations() as counter:
        yield counter


@pytest.fixture
def table(postgres):
    """The name of an empty table (n int) that app owns."""
    with postgres.connect() as owner:
        owner.rows("drop table if exists numbers; create table numbers (n int)")
    return "numbers"


@pytest.fixture
def drover(request, postgres):
    """Starts a droverd: drover(backend=postgres, **settings).

    files, args, env, binary, wrapper and start go to harness.Droverd; all else is a setting.
    """
    chosen = {}
    if "mode" in request.fixturenames:
        chosen["pool_mode"] = request.getfixturevalue("mode")
    if "gate" in request.fixturenames:
        chosen |= gate_settings(request.getfixturevalue("gate"))

    with contextlib.ExitStack() as stack:

        def launch(backend=postgres, **settings):
            names = {"files", "args", "env", "binary", "wrapper", "start"} & settings.keys()
            options = {name: settings.pop(name) for name in names}
            server = Drover(backend, chosen | settings, **options)
            stack.callback(server.finish)
            # Shown only if the test fails.
            stack.callback(lambda: print(server.log()[-6000:]))
            return server

        yield launch
