"""The scripts of test_transparency.py with balancing on: one standby keeps up, and one lags."""

import pytest
import test_transparency as plain
from operator_tools import console, table
from standbys import Cluster
from transparency import script
from transparency.runner import POOL_SIZE, Servers, Setup

from harness import wait_for

MODES = {
    "session": {"num_init_children": 10, "max_pool": 2},
    "transaction": {"pool_mode": "transaction", "num_workers": 2, "pool_size": POOL_SIZE},
}


def pytest_generate_tests(metafunc):
    """Without --long, a sample of the written cases and two random scripts."""
    is_long, first = metafunc.config.getoption("long"), metafunc.config.getoption("seed")
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(first, first + (100 if is_long else 2)))
    if "case" in metafunc.fixturenames:
        cases = list(plain.CASES)[:: 1 if is_long else 12]
        metafunc.parametrize("case", cases, ids=lambda case: case.replace(" ", "_"))


@pytest.fixture(scope="module")
def cluster():
    # The case of a backup recycles WAL. A standby that still needed it would never serve again.
    settings = {"autovacuum": False, "jit": False, "wal_keep_size": "512MB"}
    with Cluster(standbys=2, settings=settings) as cluster:
        cluster.standbys[1].reload({"recovery_min_apply_delay": "1min"})

        def wait_for_a_sleeper():
            sleeping = "wait_event = 'PgSleep'"
            wait_for(lambda: any(node.backends(sleeping) for node in cluster.nodes), "a sleeper")

        cluster.primary.wait_for_sleepers = wait_for_a_sleeper
        yield cluster


@pytest.fixture(scope="module")
def servers(cluster):
    servers = Servers(cluster.primary)
    yield servers
    servers.close()


@pytest.fixture(params=MODES)
def setup(request, cluster):
    return Setup(cluster.settings() | {"standby_wait_timeout": "1s"} | MODES[request.param])


@pytest.fixture(scope="module")
def direct_outcomes():
    return {}


def test_case(servers, direct_outcomes, case, setup):
    user = "postgres" if case in plain.SUPERUSER else "app"
    steps = [script.as_step(step) for step in plain.CASES[case]]
    if case not in direct_outcomes:
        direct_outcomes[case] = plain.run_direct(servers, steps, user)
    servers.compare(setup, steps, direct_outcomes[case], user)


def reads_on_standbys(servers, setup):
    server = servers.droverds.get(repr(setup.settings))
    if not server:
        return 0
    with console(server) as admin:
        return sum(int(node["select_cnt"]) for node in table(admin, "show pool_nodes")[1:])


def test_random_script(servers, seed, setup):
    steps, outcomes = plain.generate_script(servers, seed)
    print(script.dump(steps))
    before = reads_on_standbys(servers, setup)
    servers.compare(setup, steps, outcomes)
    assert reads_on_standbys(servers, setup) > before, "so the comparison proves nothing"
