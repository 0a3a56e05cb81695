"""The benchmarks' arithmetic and their count of a server's resources."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Process
from harness.process import stat_of
from suite.loads import NoTransactionError, SteadyLoad
from suite.results import Cell, Target
from suite.usage import Usage, usage

# Two children each give up the CPU 200 times and use it for 0.2 s. One then ends, and the kernel's
# account of it is printed. The other stays.
SERVER = """
import os, resource, signal, time

def work():
    while resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw < 200:
        time.sleep(0.001)
    while time.process_time() < 0.2:
        pass

if os.fork() == 0:
    work()
    os._exit(0)
ended = os.wait3(0)[2]
if os.fork() == 0:
    work()
    print(ended.ru_utime + ended.ru_stime, ended.ru_nvcsw + ended.ru_nivcsw, "done", flush=True)
signal.pause()
"""
TICK = 1 / os.sysconf("SC_CLK_TCK")


def kernel_account(server):
    """The ended child and the living processes, each once. /proc rounds times down to ticks."""
    cpu_seconds, switches, _ = server.log().split()
    total = Usage(float(cpu_seconds), int(switches))
    for pid in server.pids():
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        switches = sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
        total += Usage(stat_of(pid).cpu_ticks * TICK, switches)
    return total


def test_usage_counts_ended_and_living_children_once_each(tmp_path):
    with Process([sys.executable, "-IS", "-c", SERVER], tmp_path / "log") as server:
        server.wait_until(lambda: "done" in server.log(), "to finish its work")
        for _ in range(2):
            before, used, after = kernel_account(server), usage([server]), kernel_account(server)
            assert 400 <= before.switches <= used.switches <= after.switches
            # Two living processes, each with a user time and a system time to round.
            assert before.cpu_seconds - TICK <= used.cpu_seconds <= after.cpu_seconds + 5 * TICK
            assert used.cpu_seconds >= 0.4 - TICK


@pytest.mark.parametrize(
    ("bounds", "value", "met"),
    [
        ({"at_least": 90}, 90, True),
        ({"at_most": 89}, 90, False),
        ({"versus": "peer", "at_least": 1}, 0.9, False),
        ({"versus": "peer", "at_least": 1, "within_spread": True}, 0.9, True),
        ({"versus": "fast", "at_least": 1, "within_spread": True}, 0.45, False),
    ],
)
def test_a_target_is_judged_on_medians(bounds, value, met):
    rounds = {"ours": [10, 96, 90], "peer": [95, 100, 300], "fast": [200, 97, 200]}
    cells = {"row": {name: Cell({"tps": tps}) for name, tps in rounds.items()}}
    outcome = Target("row", "tps", "ours", **bounds).judge(cells)
    assert (outcome.value, outcome.met) == (value, met)


class SlowToConnect(SteadyLoad):
    def __init__(self, login_seconds):
        self.login_seconds = login_seconds
        self.driven = []

    def drive(self, _trial, seconds):
        self.driven.append(seconds)
        if seconds <= self.login_seconds:
            raise NoTransactionError("no transaction")
        return {"transactions": 100}


SETTLED = SimpleNamespace(
    testbed=SimpleNamespace(logins=lambda: 0), endpoint=SimpleNamespace(servers=[])
)


@pytest.mark.parametrize(("login_seconds", "driven"), [(0, [1]), (2, [1, 4]), (5, [1, 4, 16])])
def test_a_warm_up_outlasts_slow_logins(login_seconds, driven):
    load = SlowToConnect(login_seconds)
    load.warm_up(SETTLED)
    assert load.driven == driven


def test_a_warm_up_gives_up_on_a_contender_that_serves_nobody():
    with pytest.raises(NoTransactionError):
        SlowToConnect(1000).warm_up(SETTLED)
