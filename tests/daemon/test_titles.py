"""What ps shows."""

from pathlib import Path

from observe import eventually


def command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()


def titles(server):
    return sorted(map(command_line, server.children()))


def test_a_child_shows_its_client_and_what_that_does(drover, postgres):
    server = drover(num_init_children=1)

    def expect(title):
        eventually(
            lambda: titles(server),
            [f"droverd: {each}" for each in (title, "helper monitor", "lobby")],
        )

    expect("child waiting for a client")
    stranger = server.dial()
    expect("child logging in")
    stranger.close()
    client = server.connect("other", "postgres", source="127.0.0.7")
    expect("child other postgres 127.0.0.7 idle")
    client.close()
    client = server.connect()
    client.rows("begin")
    expect("child app app 127.0.0.1 idle in transaction")
    with postgres.holding_up(client):
        expect("child app app 127.0.0.1 active")
    client.terminate()
    expect("child waiting for a client")
    assert str(server.config_file) in command_line(server.pid)


def test_a_worker_shows_how_many_clients_it_has(drover):
    server = drover(pool_mode="transaction", num_workers=1)
    clients = [server.connect(), server.connect()]
    eventually(lambda: titles(server)[-1], "droverd: worker with 2 clients")
    clients[0].close()
    eventually(lambda: titles(server)[-1], "droverd: worker with 1 client")
