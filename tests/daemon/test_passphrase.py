"""ssl_passphrase_command: one that hangs fails the start or the reload, and leaves nothing."""

import subprocess

import pytest
import wire
from operator_tools import ADMIN, console

from harness import run, wait_for
from harness.process import stat_of

TOO_LONG = "ssl_passphrase_command did not finish within 30 s"
# Each writes the id of the process that hangs to the file `stuck`.
HANGING = {
    "silent": "sleep 300 & echo $! >stuck; wait",
    "after closing its output": "echo secret; exec >&-; sleep 300 & echo $! >stuck; wait",
    "in the background": "echo secret; sleep 300 & echo $! >stuck",
}


@pytest.fixture
def locked(tls_settings, tmp_path):
    key = tmp_path / "locked.key"
    files = ["-in", tls_settings["ssl_key"], "-out", key]
    run(["openssl", "pkey", "-aes128", "-passout", "pass:secret", *files])
    return tls_settings | {"ssl_key": key, "ssl_passphrase_command": "echo secret"}


def wait_until_stuck(server):
    stuck = server.path / "stuck"
    return int(wait_for(lambda: stuck.exists() and stuck.read_text(), "the command to start"))


def wait_until_dead(pid):
    def dead():
        try:
            return stat_of(pid).state == "Z"
        except OSError:
            return True

    wait_for(dead, "the command to be killed")


@pytest.mark.parametrize("how", HANGING)
def test_a_hanging_command_fails_the_reload(drover, clock, locked, how):
    server = drover(env=clock.env, pool_mode="transaction", **locked, **ADMIN)
    admin = console(server)
    server.configure({"ssl_passphrase_command": HANGING[how]})
    admin.send(wire.query("reload"))
    pid = wait_until_stuck(server)
    clock.advance(ms=30_000)
    with pytest.raises(wire.ServerError, match=TOO_LONG):
        admin.read_until().check()
    wait_until_dead(pid)
    assert server.value("select 1", tls=True) == "1"
    server.reload(ssl_passphrase_command="echo secret")


def test_a_hanging_command_fails_the_start(drover, clock, locked):
    server = drover(start=False, **locked | {"ssl_passphrase_command": HANGING["silent"]})
    options = {"cwd": server.path, "stderr": subprocess.PIPE, "start_new_session": True}
    variables = [f"{name}={value}" for name, value in clock.env.items()]
    with subprocess.Popen(["env", *variables, *server.command], text=True, **options) as process:
        try:
            pid = wait_until_stuck(server)
            clock.advance(ms=30_000)
            assert TOO_LONG in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1
    wait_until_dead(pid)


def test_a_slow_command_has_its_time(drover, clock, locked):
    server = drover(env=clock.env, pool_mode="transaction", **locked, **ADMIN)
    admin = console(server)
    slow = "echo $$ >stuck; until [ -e go ]; do sleep 0.05; done; sleep 0.2; echo secret"
    server.configure({"ssl_passphrase_command": slow})
    admin.send(wire.query("reload"))
    wait_until_stuck(server)
    clock.advance(ms=29_999)
    (server.path / "go").touch()
    assert admin.read_until().check().tags == ["RELOAD"]


def test_the_command_ignores_and_blocks_no_signal(drover, locked):
    command = "grep -e SigIgn -e SigBlk /proc/self/status >signals; echo secret"
    server = drover(wrapper=["env", "--ignore-signal=HUP,ALRM"], **locked)
    server.reload(ssl_passphrase_command=command)
    masks = (server.path / "signals").read_text().split()[1::2]
    # The C library keeps signals 32 and 33 for itself.
    assert [int(mask, 16) & ~(3 << 31) for mask in masks] == [0, 0]
