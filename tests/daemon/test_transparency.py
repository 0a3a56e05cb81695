"""No client can tell droverd from PostgreSQL: written and random scripts, run against both."""

import functools
import socket
from pathlib import Path

import client
import pytest
from transparency import protocol_cases, script, setting_cases, state_cases, statement_cases
from transparency.generator import ScriptGenerator
from transparency.runner import SETUPS, Servers, sqlstates

ORDINARY = protocol_cases.CASES | statement_cases.CASES | setting_cases.CASES | state_cases.CASES
SUPERUSER = setting_cases.SUPERUSER_CASES | state_cases.SUPERUSER_CASES
CASES = ORDINARY | SUPERUSER


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        option = metafunc.config.getoption
        count = 1 if option("replay") else 500 if option("long") else 8
        metafunc.parametrize("seed", range(option("seed"), option("seed") + count))


@pytest.fixture(scope="module")
def servers(shared_postgres):
    servers = Servers(shared_postgres)
    yield servers
    servers.close()


@pytest.fixture(scope="module")
def direct_outcomes():
    """By case: PostgreSQL is asked once for all setups."""
    return {}


def run_direct(servers, steps, user="app"):
    with servers.direct(user) as run:
        return [*map(run.execute, steps), run.finish()]


@functools.lru_cache(maxsize=1)
def generate_script(servers, seed):
    """Its steps and outcomes. The setups of one seed run one after another."""
    with servers.direct() as run:
        generator = ScriptGenerator(seed, run)
        generator.generate(length=150)
    return generator.steps, generator.outcomes


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.replace(" ", "_"))
def test_case(servers, direct_outcomes, case, setup):
    user = "postgres" if case in SUPERUSER else "app"
    steps = [script.as_step(step) for step in CASES[case]]
    if case not in direct_outcomes:
        direct_outcomes[case] = run_direct(servers, steps, user)
    outcomes = direct_outcomes[case]
    meant = [step.errors for step in steps]
    assert [sqlstates(outcome) for outcome in outcomes[:-1]] == meant, "the script is wrong"
    servers.compare(SETUPS[setup], steps, outcomes, user)


@pytest.mark.parametrize("setup", SETUPS)
def test_random_script(servers, request, tmp_path, seed, setup):
    if replay := request.config.getoption("replay"):
        steps = script.load(Path(replay).read_text())
        outcomes = run_direct(servers, steps)
    else:
        steps, outcomes = generate_script(servers, seed)
        saved = tmp_path / "script"
        saved.write_text(script.dump(steps))
        print(script.dump(steps))
        print(f"To repeat: -k 'random and {setup}' with --seed {seed}, or --replay {saved}")
    servers.compare(SETUPS[setup], steps, outcomes)


@pytest.mark.parametrize("where", ["direct", "pooled"])
def test_a_failed_script_does_not_fail_the_next(servers, where):
    steps = [script.as_step(step) for step in ("begin; lock t", "commit")]
    outcomes = run_direct(servers, steps)
    if where == "direct":
        with pytest.raises(client.Closed), servers.direct() as run:
            run.execute(steps[0])
            servers.admin.socket.shutdown(socket.SHUT_RD)
            servers.admin.read()
    else:
        with pytest.raises(pytest.fail.Exception, match="step 0"):
            servers.compare(SETUPS["1worker"], steps, outcomes[::-1])
    servers.compare(SETUPS["1worker"], steps, outcomes)
