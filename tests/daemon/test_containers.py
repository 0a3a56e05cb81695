"""What a container asks of droverd: settings from the environment, and being process 1."""

import os
import signal
import subprocess

import client
import pytest
from operator_tools import table

from harness import Process, TempDir, droverd_binary, free_port, is_listening, wait_for
from harness.process import clean_environment, stat_of

# A user who is not in /etc/passwd, as process 1.
CONTAINER = ["unshare", "--map-user=54321", "--map-group=54321", "--pid", "--fork", "--mount-proc"]


def check(**variables):
    command = [droverd_binary(), "--check", "-f", os.devnull]
    environment = clean_environment(variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


def test_the_environment_beats_the_file_and_yields_to_options(drover):
    variables = {
        "DROVER_MAX_POOL": "7",
        "DROVER_POOL_SIZE": "8",
        "DROVER_ADMIN_USERS": "other, postgres",
        "DROVER_SYSLOG_IDENT": "it's # all\r",
    }
    server = drover(max_pool=1, pool_size=1, env=variables, args=["-c", "pool_size=9"])
    for command in ("reload", "upgrade"):
        assert server.control(command).returncode == 0
        with server.connect("postgres") as admin:
            shown = {row["item"]: row["value"] for row in table(admin, "SHOW POOL_STATUS")}
        assert (shown["max_pool"], shown["pool_size"]) == ("7", "9")
        assert shown["syslog_ident"] == "it's # all"
    assert "DROVER_" not in server.log()


def test_a_mistake_names_its_variable():
    status, text = check(DROVER_POOL_SIZE="many")
    assert (status, "DROVER_POOL_SIZE: invalid value 'many'" in text) == (1, True)
    status, text = check(DROVER_POL_SIZE="secret", **{"DROVER_POOL-SIZE": "secret"})
    assert "warning: DROVER_POL_SIZE: unknown setting pol_size; did you mean pool_size?" in text
    assert "warning: DROVER_POOL-SIZE: " in text
    assert (status, "secret" in text) == (0, False)


def test_the_variables_of_a_kubernetes_service_are_no_settings():
    assert check(
        DROVER_PORT="tcp://192.0.2.1:9999",
        DROVER_PORT_9999_TCP_PORT="9999",
        DROVER_SERVICE_HOST="192.0.2.1",
    ) == (0, "")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_as_process_1_with_no_file_and_no_home(postgres, mode, ending):
    with TempDir("container") as home:
        port = free_port()
        variables = {
            "DROVER_PORT": str(port),
            "DROVER_UNIX_SOCKET_DIRECTORIES": str(home.path),
            "DROVER_BACKEND_HOSTNAME0": postgres.host,
            "DROVER_BACKEND_PORT0": str(postgres.port),
            "DROVER_POOL_MODE": mode,
            "DROVER_NUM_INIT_CHILDREN": "2",
            "DROVER_LOG_MIN_MESSAGES": "info",
        }
        command = ["env", "-u", "HOME", *CONTAINER, "--kill-child", droverd_binary()]
        with Process(command, home.path / "log", env=variables, stop_signal=signal.SIGKILL) as box:

            def children_of(parent):
                return [pid for pid in box.pids() if stat_of(pid).parent == parent]

            def serves():
                with client.connect(port) as connection:
                    return connection.value("select 1") == "1"

            box.wait_until(lambda: is_listening(port), "to listen")
            assert serves()
            (init,) = children_of(box.pid)
            for _ in range(2):
                (old,) = children_of(init)
                os.kill(init, signal.SIGUSR2)
                wait_for(lambda old=old: not os.path.exists(f"/proc/{old}"), "it to be reaped")
                assert serves()
            os.kill(init, signal.SIGHUP)
            box.wait_until(lambda: "reloaded" in box.log(), "to reload")
            os.kill(init if ending == signal.SIGTERM else children_of(init)[0], ending)
            assert box.wait_until_gone() == (0 if ending == signal.SIGTERM else 128 + ending)
            assert "Sanitizer" not in box.log()
