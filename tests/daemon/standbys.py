"""A primary with streaming standbys, for the tests of balanced reads.

Where a statement has run is read from the servers' own logs, so nothing rests on droverd's word.
"""

import contextlib
import itertools

from cluster import nodes
from servers import Database

from harness import wait_for

LOGGED = {"log_statement": "all", "autovacuum": False, "jit": False, "max_connections": 100}

_marks = itertools.count()


def mark():
    """A comment that no other statement has."""
    return f"/* mark {next(_marks)} */"


def add_standby(primary, **settings):
    standby = Database.__new__(Database)
    super(Database, standby).__init__(primary.settings | settings, hba=primary.hba, primary=primary)
    return standby


def catch_up(primary, *standbys):
    """Returns once they have replayed all that has been committed."""
    position = primary.sql("select pg_current_wal_flush_lsn()")
    for standby in standbys:
        reached = f"select pg_last_wal_replay_lsn() >= '{position}'"
        wait_for(lambda node=standby, sql=reached: node.sql(sql) == "t", "a standby to catch up")


class Cluster:
    def __init__(self, standbys=1, settings=LOGGED, **options):
        self._stack = contextlib.ExitStack()
        with self._stack as stack:
            self.primary = stack.enter_context(Database(settings, **options))
            self.standbys = [
                stack.enter_context(add_standby(self.primary)) for _ in range(standbys)
            ]
            self._stack = stack.pop_all()
        self.standby = self.standbys[0]
        self.nodes = [self.primary, *self.standbys]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.close_clients()
        self._stack.close()

    def settings(self, *weights):
        """For a droverd. The wait is long, so that a slow machine sends no read to the primary."""
        weights = weights or (0, *[1] * len(self.standbys))
        return (
            nodes(*self.nodes[: len(weights)])
            | {f"backend_weight{number}": weight for number, weight in enumerate(weights)}
            | {"load_balance_mode": True, "standby_wait_timeout": "20s", "admin_users": "postgres"}
        )

    def nodes_that_saw(self, text):
        return [number for number, node in enumerate(self.nodes) if text in node.log()]

    def where(self, connection, sql="select 1"):
        """Runs it. Returns the numbers of the nodes that were sent it."""
        token = mark()
        connection.rows(f"{sql} {token}")
        return self.nodes_that_saw(token)

    def wait_for_reads(self, connection, node=1, sql="select 1"):
        wait_for(lambda: self.where(connection, sql) == [node], f"a read to run on node {node}")
