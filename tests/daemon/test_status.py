"""`droverd status`, which needs neither HTTP nor a password."""

import json
import signal

import pytest
import wire
from observe import eventually
from operator_tools import awkward_role

from harness import wait_for


def status(server):
    done = server.control("status", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("pid_file", [{}, {"pid_file_name": ""}])
def test_it_answers_while_every_child_is_busy(drover, pid_file):
    drover(**pid_file)  # another daemon, with which it must not be mixed up
    server = drover(num_init_children=1, **pid_file)
    server.connect().rows("begin")
    server.begin_login()
    wait_for(lambda: status(server)["lobby"]["waiting"] == 1, "a waiter")
    assert status(server)["pid"] == server.pid
    clients = {"active": 1, "waiting": 1, "idle": 0}
    eventually(lambda: status(server)["pools"][0]["logical"], clients)
    text = server.control("status").stdout
    assert "children   1 of 1: 1 idle_in_transaction" in text
    assert "1 waiting for a child" in text

    server.stop()
    done = server.control("status")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no server is running" in done.stderr
    assert {path.name for path in server.path.iterdir()} == {"drover.conf", "droverd.log"}


def test_it_names_waiters_and_holders_in_text_fit_for_a_terminal(drover, own_postgres):
    postgres = own_postgres()
    server = drover(postgres, pool_mode="transaction", pool_size=1)
    name = awkward_role(postgres)
    holder, waiter = (server.connect(name, startup={"application_name": n}) for n in "hw")
    holder.rows("select pg_advisory_lock(1)")
    waiter.send(wire.query("select 1"))
    wait_for(lambda: status(server)["waiting"], "a waiter")
    assert status(server)["waiting"][0]["user"] == name
    text = server.control("status").stdout
    assert f"(h), idle on backend {holder.backend_pid()}: advisory_lock" in text
    assert "\nworkers    2 of 2: " in text
    assert "(w)" in text.partition("Waiting longest")[2]
    assert "\\x0a\\x1b[2Jé/app" in text
    assert "\033" not in text


def test_it_follows_an_upgrade_and_shows_who_delays_a_stop(drover, mode):
    server = drover()
    assert server.control("upgrade").returncode == 0
    wait_for(lambda: status(server)["generation"] == 2, "the new daemon")
    client = server.connect()
    client.rows("begin")
    server.signal(signal.SIGTERM)
    wait_for(lambda: status(server)["stopping"], "the stop")
    assert status(server)["holding"][0]["backend_pid"] == client.backend_pid()
    client.terminate()
    wait_for(lambda: not server.pids(), "the end")


def test_json_is_only_for_status(drover):
    assert drover(start=False).control("reload", "--json").returncode == 2
