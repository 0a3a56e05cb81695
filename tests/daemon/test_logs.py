"""What the running daemon writes to its log."""

import json
import os
import re
import signal

import pytest
import wire

from harness import free_port, wait_for

FORGER = 'x\n2030-01-01 LOG:  forged\r"\\\u2028'


def visit(server, **startup):
    client = server.connect(startup=startup)
    client.terminate()


def test_logins_and_ends_are_logged_only_on_request(drover, mode):
    server = drover(log_line_prefix="<%u|%d|%a> ")
    visit(server, application_name="quiet")
    server.stop()
    assert "quiet" not in server.log()
    server.configure({"log_connections": True, "log_disconnections": True})
    server.start()
    visit(server, application_name="loud")
    server.wait_for_log("<app|app|loud> LOG:  ", 2)
    assert re.search(r"loud> LOG:  disconnect.*: \w+", server.log())


def test_a_name_cannot_forge_a_line(drover):
    server = drover(log_connections=True, log_line_prefix="real %u %a: ")
    with pytest.raises(wire.ServerError):
        server.connect(FORGER)
    visit(server, application_name=FORGER)
    server.wait_for_log("forged", 2)
    server.stop()
    assert all(line.startswith("real ") for line in server.log().splitlines())


def test_each_json_line_parses_and_keeps_names_exactly(drover, mode):
    rules = {"pool_hba.conf": "host all all all reject\n"}
    server = drover(log_format="json", enable_pool_hba=True, logdir="/x", files=rules, args=["-d"])
    with pytest.raises(wire.ServerError):
        server.connect(FORGER)
    server.wait_for_log("forged")
    server.stop()
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert all({"time", "level", "pid", "message"} <= line.keys() for line in lines)
    assert FORGER in [line.get("user") for line in lines]
    assert "logdir is ignored" in lines[0]["message"]


def test_a_reload_changes_the_format_in_every_process(drover, mode):
    server = drover(log_connections=True)
    server.configure({"log_line_prefix": "new %u "})
    server.signal(signal.SIGHUP)
    server.wait_for_log("new [none] ")
    for _ in range(4):
        server.connect()
    server.wait_for_log("new app LOG:  ", 4)


def test_a_repeated_error_is_counted_across_children(drover):
    attempts = 60
    server = drover(None, backend_port0=free_port(), log_format="json", child_max_connections=3)
    for _ in range(attempts):
        with pytest.raises(wire.ServerError):
            server.connect()

    def lines():
        whole = server.log().split("\n")[:-1]
        return [json.loads(line) for line in whole if "refused" in line]

    wait_for(lambda: sum(line.get("repeated", 1) for line in lines()) >= attempts, "the summary")
    assert len(lines()) < attempts / 2


@pytest.fixture
def fifo(tmp_path):
    """A wrapper that sends standard error to a FIFO, and the end that nobody reads yet."""
    path = tmp_path / "stderr"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        yield ["sh", "-c", f'exec "$@" 2>{path}', "sh"], reader


# Long lines fill the pipe and the backlog with few logins.
LOUD = {"log_connections": True, "log_line_prefix": "%99u" * 10}
LOGINS = 400


def flood(server):
    for _ in range(LOGINS):
        visit(server, application_name="flood")
    assert server.connect().value("select 1") == "1"


def test_an_unread_log_stops_nobody_and_its_gap_is_counted(drover, mode, fifo):
    wrapper, reader = fifo
    server = drover(wrapper=wrapper, **LOUD)
    flood(server)
    server.reload(max_pool=2)
    heard = bytearray()

    def dropped():
        while chunk := reader.read(1 << 16):
            heard.extend(chunk)
        return sum(map(int, re.findall(rb"WARNING:  (\d+) log lines were dropped", heard)))

    wait_for(lambda: dropped() + heard.count(b" app") // 10 > LOGINS, "every line or its count")
    assert dropped() > 0
    server.stop()
    dropped()
    assert all(re.match(rb".{990}[A-Z]+:  [^ ]", line) for line in heard.splitlines())


def test_an_unread_log_holds_up_neither_an_upgrade_nor_a_stop(drover, fifo):
    server = drover(wrapper=fifo[0], **LOUD)
    flood(server)
    assert server.control("upgrade").returncode == 0
    assert server.connect().value("select 1") == "1"
    assert server.stop() == 0


def test_the_daemon_outlives_its_logs_reader(drover, mode, fifo):
    wrapper, reader = fifo
    server = drover(wrapper=wrapper, logdir="/warned/of", **LOUD)
    reader.close()
    assert server.control("upgrade").returncode == 0
    assert server.connect().value("select 1") == "1"
    assert server.stop() == 0


def test_a_failed_login_is_logged_with_its_address(drover):
    hba = "host all other all reject\nhost all ann all scram-sha-256\nhost all all all trust\n"
    server = drover(enable_pool_hba=True, files={"pool_hba.conf": hba})
    failures = [("other", "app"), ("ann", "app"), ("nobody", "app"), ("app", "nowhere")]
    for number, (user, database) in enumerate(failures, 2):
        with pytest.raises(wire.ServerError):
            server.connect(user, database, "wrong", source=f"127.0.0.{number}")
        server.wait_for_log(f"WARNING:  client 127.0.0.{number}: closing a client: ")


def test_the_prefix_can_show_the_clients_address(drover):
    server = drover(log_line_prefix="<%h|%r> ", log_connections=True)
    port = server.connect(source="127.0.0.7").socket.getsockname()[1]
    server.connect(host=server.path)
    server.wait_for_log(f"<127.0.0.7|127.0.0.7({port})> LOG:  connection authorized")
    server.wait_for_log("<[local]|[local]> LOG:  connection authorized")
    assert "<[none]|[none]> LOG:  listening" in server.log()
