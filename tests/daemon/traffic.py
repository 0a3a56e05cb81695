"""Clients for the tests: a steady load, a client that waits its turn, PostgreSQL's own tools."""

import contextlib
import itertools
import subprocess
import threading

import client
import observe
import wire

from harness import pg_program, wait_for
from harness.process import clean_environment

SLEEP = wire.query("select pg_sleep(60)")

# One client at a time has a backend, in either mode.
ONE_AT_A_TIME = {"num_init_children": 1, "pool_size": 1}


class Load:
    """Clients that connect, run `work` and leave, over and over, while the `with` block lasts.

    Any client's failure fails the test, unless the load is tolerant.
    """

    def __init__(self, server, clients=3, work=None, tolerant=False, **options):
        self.failures = []
        self._server, self._options, self._tolerant = server, options, tolerant
        self._work = work or self._echo
        self._tokens = itertools.count()
        self._rounds = [0] * clients
        self._ending = False
        self._threads = [threading.Thread(target=self._run, args=[n]) for n in range(clients)]

    def _echo(self, connection):
        token = str(next(self._tokens))
        connection.exchange(wire.parse("select $1", "s") + wire.SYNC).check()
        reply = connection.exchange(wire.run("s", token) + wire.SYNC).check()
        assert reply.rows == [(token,)]

    def _run(self, number):
        while not self._ending:
            try:
                with client.connect(self._server.port, **self._options) as connection:
                    self._work(connection)
                    connection.send(wire.TERMINATE)
                self._rounds[number] += 1
            except (OSError, client.Closed, wire.ServerError, AssertionError) as error:
                self.failures.append(error)
                if not self._tolerant:
                    return

    def advance(self, rounds=5):
        """Wait until every client has got through that many more times."""
        goals = [done + rounds for done in self._rounds]

        def reached():
            self._check()
            return all(done >= goal for done, goal in zip(self._rounds, goals, strict=True))

        wait_for(reached, "the load to advance")

    def _check(self):
        wrong_answers = [error for error in self.failures if isinstance(error, AssertionError)]
        assert not (wrong_answers if self._tolerant else self.failures)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        self._ending = True
        for thread in self._threads:
            thread.join()
        if kind is None:
            self._check()


def hold(server, *args, **options):
    """A client that keeps a backend, inside a transaction. Its `backend` is the process id."""
    holder = server.connect(*args, **options)
    holder.backend = int(holder.value("begin; select pg_backend_pid()"))
    return holder


class Waiter:
    """A client with a query, which waits for a child (session mode) or for a backend."""

    def __init__(self, server, sql="select 1", **options):
        self._sql = sql
        self._logged_in = server.settings["pool_mode"] == "transaction"
        if self._logged_in:
            self.client = server.connect(**options).send(wire.query(sql))
        else:
            self.client = server.begin_login(**options)
        observe.wait_until_read(self.client)

    def rows(self):
        """Wait for the turn; a refusal raises ServerError."""
        if self._logged_in:
            return self.client.read_until().check().rows
        return self.client.finish_login().rows(self._sql)


def tool(name, server, *arguments, stdin="", check=True, user="app", database="app", **variables):
    """Run psql, pgbench and so on against a server. Further keywords are environment variables."""
    place = {"PGHOST": server.host, "PGPORT": str(server.port)}
    done = subprocess.run(
        [pg_program(name), *map(str, arguments)],
        env=clean_environment(place | {"PGUSER": user, "PGDATABASE": database} | variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )
    assert done.returncode == 0 or not check, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def is_dropped(victim):
    """Whether the client's next query finds its connection ended."""
    with contextlib.suppress(OSError, client.Closed):
        victim.send(wire.query("select 1"))
        while victim.read().kind != "Z":
            pass
        return False
    return True
