"""The soak's faults hit droverd, and spare the leak check of a supervisor that is exiting."""

import os
import random
import resource
import sys
from types import SimpleNamespace

import pytest

from harness import Process
from suite.soak.faults import Faults

# It holds three descriptors, and has two children: a forked one, and one cloned like a tracer.
SERVER = """
import ctypes, os, signal

if (child := os.fork()) == 0:
    for _ in range(20):
        os.dup(1)
    os.write(1, b"ready\\n")
    signal.pause()
libc, stack = ctypes.CDLL(None), ctypes.create_string_buffer(65536)
tracer = libc.clone(libc.pause, ctypes.byref(stack, len(stack)), 0, None)
os.write(1, f"pids {child} {tracer}\\n".encode())
signal.pause()
"""


@pytest.fixture
def server(tmp_path):
    with Process([sys.executable, "-IS", "-c", SERVER], tmp_path / "log") as process:
        process.wait_until(lambda: process.log().count("\n") == 2, "to start its children")
        child, tracer = map(int, process.log().partition("pids")[2].split()[:2])
        assert set(process.pids()) == {process.pid, child, tracer}
        yield SimpleNamespace(pid=process.pid, pids=process.pids, child=child)


@pytest.fixture
def faults(server):
    return Faults(None, server, {}, {}, random.Random(1))


def test_the_tracer_is_no_child_to_kill(server, faults, monkeypatch):
    signalled = []
    monkeypatch.setattr("suite.soak.faults.send_signal", lambda pid, _: signalled.append(pid))
    faults.kill_all_children()
    assert signalled == [server.child]


def test_only_a_process_that_has_closed_everything_keeps_room(server, faults, monkeypatch):
    room = {}

    def look():
        for pid in (server.pid, server.child):
            limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
            room[pid] = limit - len(os.listdir(f"/proc/{pid}/fd"))

    monkeypatch.setattr(faults, "_sleep_a_while", look)
    faults.exhaust_descriptors()
    assert room[server.child] <= 2 < room[server.pid]
