"""Reads on a standby, beside pgpool-II with its balancing on. The primary has weight 0."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from harness import Postgres, Process, Settings, pg_program, wait_for

from .client import Client
from .contenders import Drover, Endpoint, Pgpool
from .loads import Load, Pgbench, Sample, Trial
from .results import Target
from .runner import Benchmark, Row
from .testbed import DATABASE, USER, Setup, Testbed, client_environment
from .usage import family_cpu_seconds

WRITES_PER_SECOND = 200
PAIRS_PER_SECOND = 3334  # 10,000 with the default of 3 seconds


def _nodes(testbed: Testbed, *, balances: bool) -> Settings:
    standby = testbed.streaming_standby()
    return {
        "backend_clustering_mode": "streaming_replication",
        "backend_weight0": 0,
        "backend_hostname1": standby.host,
        "backend_port1": standby.port,
        "backend_weight1": 1,
        "load_balance_mode": balances,
        "sr_check_user": USER,
        "sr_check_period": 10,
    }


@dataclass(frozen=True)
class DroverWithStandby(Drover):
    balances: bool = True

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        settings = {**_nodes(testbed, balances=self.balances), **self.settings}
        endpoint = Drover.start(replace(self, settings=settings), testbed, setup, cleanup)
        if self.balances:
            endpoint.servers[0].wait_until(
                lambda: ") takes reads" in endpoint.servers[0].log(), "to use the standby"
            )
        return endpoint


@dataclass(frozen=True)
class PgpoolWithStandby(Pgpool):
    def more_settings(self, testbed: Testbed) -> Settings:
        return _nodes(testbed, balances=True)


def _scans(server: Postgres, table: str) -> int:
    """By the server's own count. An idle backend may not report for 10 s, so they are ended."""
    backends = f"FROM pg_stat_activity WHERE datname = '{DATABASE}'"
    server.sql(f"SELECT pg_terminate_backend(pid) {backends}")
    wait_for(lambda: server.sql(f"SELECT count(*) {backends}") == "0", "the backends to end")
    scans = f"SELECT seq_scan + idx_scan FROM pg_stat_user_tables WHERE relname = '{table}'"
    return int(server.sql(scans, database=DATABASE))


def _forget_scans(testbed: Testbed) -> None:
    for server in (testbed, testbed.streaming_standby()):
        server.sql("SELECT pg_stat_reset()", database=DATABASE)


class WriteThenRead(Load):
    """Each read follows at once on a write through another connection."""

    def measure(self, trial: Trial) -> Sample:
        pairs, port = PAIRS_PER_SECOND * trial.seconds, trial.endpoint.port
        write = (
            "UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 1 RETURNING tbalance"
        )
        read = "SELECT tbalance FROM pgbench_tellers WHERE tid = 1"
        _forget_scans(trial.testbed)
        with (
            Client(port, USER, DATABASE, timeout=60) as writer,
            Client(port, USER, DATABASE, timeout=60) as reader,
        ):
            stale = sum(writer.query(write) != reader.query(read) for _ in range(pairs))
        on_standby = _scans(trial.testbed.streaming_standby(), "pgbench_tellers")
        return {"stale_reads": stale, "reads": pairs, "standby_share": on_standby / pairs}


@contextmanager
def _writing(testbed: Testbed) -> Iterator[None]:
    """Straight to the primary, and to another table than the reads use."""
    script = testbed.path / "write.sql"
    script.write_text("UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 2;\n")
    command = [pg_program("pgbench"), "-n", "-f", script, "-R", WRITES_PER_SECOND, "-T", 3600]
    environment = client_environment(testbed.port, tls=False)
    with Process(command, testbed.path / "writer.log", env=environment, stop_signal=signal.SIGTERM):
        yield


@dataclass(frozen=True)
class ReadsBesideWrites(Pgbench):
    """The primary's CPU is all that it has used, for the writes and the standby's WAL too."""

    def drive(self, trial: Trial, seconds: int) -> Sample:
        before = family_cpu_seconds(trial.testbed.pid)
        sample = Pgbench.drive(self, trial, seconds)
        used = family_cpu_seconds(trial.testbed.pid) - before
        return sample | {"primary_us": used * 1e6 / sample["transactions"]}

    def measure(self, trial: Trial) -> Sample:
        testbed = trial.testbed
        _forget_scans(testbed)
        with _writing(testbed):
            sample = Pgbench.measure(self, trial)
        # pgpool-II would take the end of its backends for a failure of the node.
        for server in trial.endpoint.servers:
            server.close()
        on_primary = _scans(testbed, "pgbench_accounts")
        on_standby = _scans(testbed.streaming_standby(), "pgbench_accounts")
        return sample | {"standby_share": on_standby / (on_primary + on_standby)}


_ON, _OFF = DroverWithStandby("on"), DroverWithStandby("off", balances=False)
_WORKERS = DroverWithStandby("workers", {"process_model": "workers", "pool_size": 58})
_PGPOOL = PgpoolWithStandby("pgpool", serialize=False)
_MODES = ("session", "transaction")


def _rows(mode: str) -> list[Row]:
    def setup(clients: int) -> Setup:
        return Setup(mode, clients=clients, backends=clients + 8 if mode == "session" else 16)

    reads = ReadsBesideWrites("-S", logged_share=0.1)
    metrics = ("tps", "standby_share", "primary_us", "cpu_us", "p50_ms", "p99_ms")
    return [
        Row(
            f"stale-{mode}",
            f"{mode} mode; a write on one connection, then a read on another",
            setup(2),
            WriteThenRead(),
            [_ON, _PGPOOL],
            ("stale_reads", "reads", "standby_share"),
        ),
        Row(
            f"reads-{mode}",
            f"{mode} mode; pgbench -S -c 50 beside {WRITES_PER_SECOND} writes a second",
            setup(50),
            reads,
            [_ON, *([_WORKERS] if mode == "session" else []), _OFF, _PGPOOL],
            metrics,
        ),
        Row(
            f"one-{mode}",
            f"{mode} mode; the same with one client",
            setup(1),
            reads,
            [_ON, _OFF, _PGPOOL],
            metrics,
        ),
    ]


def _targets(mode: str) -> list[Target]:
    return [
        Target(f"stale-{mode}", "stale_reads", "on", at_most=0),
        Target(f"reads-{mode}", "standby_share", "on", at_least=0.9),
        Target(f"reads-{mode}", "primary_us", "on", "off", at_most=0.25),
        Target(f"reads-{mode}", "tps", "on", "pgpool", at_least=1.3),
        Target(f"reads-{mode}", "standby_share", "workers", at_least=0.9),
        Target(f"reads-{mode}", "tps", "workers", "pgpool", at_least=1.3),
        Target(f"one-{mode}", "p50_ms", "on", "off", at_most=1, is_difference=True),
    ]


STANDBY = Benchmark(
    "standby",
    __doc__,
    [row for mode in _MODES for row in _rows(mode)],
    [target for mode in _MODES for target in _targets(mode)],
)
