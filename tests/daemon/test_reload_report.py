"""Whatever a reload does not apply reaches whoever asked for it."""

from operator_tools import ADMIN, console

from harness import free_port

EXCEPT = "settings reloaded, except for what needs a restart: "


def test_the_command_and_the_console_name_what_needs_a_restart(drover, mode):
    server = drover(**ADMIN)
    admin, before = console(server), dict(server.settings)
    server.configure({"listen_addresses": "127.0.0.2", "port": free_port(), "max_pool": 7})
    done = server.control("reload")
    assert (done.returncode, done.stdout) == (0, f"droverd: {EXCEPT}listen_addresses, port\n")
    (notice,) = admin.query("RELOAD").check().of("N")
    assert notice.fields["M"] == f"{EXCEPT}listen_addresses, port"

    server.configure(before)
    assert server.value("PGPOOL SHOW max_pool") == "7"
    assert server.control("reload").stdout == "droverd: settings reloaded\n"
    assert admin.query("RELOAD").kinds == "CZ"


def test_a_new_port_hides_the_default_pid_file_and_the_command_says_so(drover):
    server = drover(pid_file_name=None)
    port = server.port
    server.configure({"port": free_port()})
    assert "if you have changed port" in server.control("reload").stderr
    assert server.control("-c", f"port={port}", "reload").stdout == f"droverd: {EXCEPT}port\n"
    server.stop()
