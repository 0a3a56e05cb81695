"""The loads that a row can put on a contender, and the figures that each yields."""

import re
import statistics
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import HarnessError, TempDir, pg_program, run

from .client import Client
from .contenders import Endpoint
from .testbed import DATABASE, USER, Setup, Testbed
from .usage import memory_kb, usage

Sample = dict[str, float]
_LONGEST_WARM_UP = 10
_COPY_ROWS = 100_000


class NoTransactionError(HarnessError):
    """The time was over before the first transaction was."""


@dataclass(frozen=True)
class Trial:
    """One contender, freshly started for one row."""

    testbed: Testbed
    setup: Setup
    endpoint: Endpoint
    seconds: int
    jobs: int

    @property
    def clients(self) -> int:
        return self.setup.clients


class Load:
    def measure(self, trial: Trial) -> Sample:
        raise NotImplementedError


def _occupy_every_child(trial: Trial) -> None:
    """Children that take turns all get a backend in the end. One login at a time takes minutes."""
    clients = ["-c", trial.setup.backends, "-j", 8]
    run([pg_program("pgbench"), "-n", "-S", "-t", 1, *clients], env=trial.endpoint.environment())


def _pss_mb(trial: Trial) -> float:
    return memory_kb(trial.endpoint.pids()) / 1024


class SteadyLoad(Load):
    """Runs for a given time, after a warm-up. Its sample holds `transactions` and `tps`."""

    def drive(self, trial: Trial, seconds: int) -> Sample:
        raise NotImplementedError

    def _warming_step(self, trial: Trial) -> Sample:
        """A second, or more if the logins alone fill that, as they can on a busy machine."""
        for seconds in (1, 4):
            with suppress(NoTransactionError):
                return self.drive(trial, seconds)
        return self.drive(trial, 16)

    def warm_up(self, trial: Trial) -> None:
        """Until the pooler has stopped opening backends, which takes longest for the peers."""
        at_first = logins = trial.testbed.logins()
        for _ in range(_LONGEST_WARM_UP):
            transactions = self._warming_step(trial)["transactions"]
            before, logins = logins, trial.testbed.logins()
            if not trial.endpoint.servers or logins - before <= transactions / 50:
                return
            if 2 * trial.clients < logins - at_first < trial.setup.backends:
                _occupy_every_child(trial)
                logins = trial.testbed.logins()

    def measure(self, trial: Trial) -> Sample:
        testbed, servers = trial.testbed, trial.endpoint.servers
        logins_when_cold = testbed.logins()
        self.warm_up(trial)
        logins_when_warm, used_before = testbed.logins(), usage(servers)
        sample = self.drive(trial, trial.seconds)
        used, logins = usage(servers) - used_before, testbed.logins()
        transactions = sample.pop("transactions")
        if servers:
            sample["cpu_us"] = used.cpu_seconds * 1e6 / transactions
            sample["switches"] = used.switches / transactions
            sample.setdefault("pss_mb", _pss_mb(trial))
            sample["backends"] = logins - logins_when_cold
            sample["logins_per_s"] = (logins - logins_when_warm) / trial.seconds
        return sample


def percentile(ordered: Sequence[float], share: float) -> float:
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def _latencies(logs: Sequence[Path]) -> Sample:
    # A line holds: client, transaction, microseconds, script, ...
    lines = [line.split() for log in logs for line in log.read_text().splitlines()]
    every = sorted(int(line[2]) / 1000 for line in lines)
    first = sorted(int(line[2]) / 1000 for line in lines if line[3] == "0")
    if not first:
        raise HarnessError("pgbench logged no transaction")
    sample = {"p50_ms": percentile(every, 0.5), "p99_ms": percentile(every, 0.99)}
    sample["max_ms"] = every[-1]
    sample["p99_over_mean"] = sample["p99_ms"] / statistics.fmean(every)
    if len(first) < len(every):
        sample["quick_p99_ms"] = percentile(first, 0.99)
    return sample


def _figure(pattern: str, report: str) -> float:
    if match := re.search(pattern + r" ([\d.]+)", report):
        return float(match[1])
    raise HarnessError(f"pgbench did not report {pattern!r}\n{report}")


@dataclass(frozen=True)
class Pgbench(SteadyLoad):
    options: str
    scripts: Mapping[str, int] = field(default_factory=dict)  # Text to weight, quickest first.
    logged_share: float = 0  # Of the transactions, for percentiles. Logging slows pgbench.
    jobs: int = 1
    seconds_to_connect: int = 0  # pgbench takes this time out of -T.
    tidy_up: Sequence[str] = ()  # SQL that gives each contender the same tables.
    environment: Mapping[str, str] = field(default_factory=dict)  # More of libpq's variables.

    def warm_up(self, trial: Trial) -> None:
        if self.tidy_up:
            trial.testbed.sql(*self.tidy_up, database=DATABASE)
        # On a busy machine the handshakes alone can fill a second.
        to_connect = max(
            self.seconds_to_connect, 3 * (trial.setup.client_tls and "-C" not in self.options)
        )
        SteadyLoad.warm_up(replace(self, logged_share=0, seconds_to_connect=to_connect), trial)

    def drive(self, trial: Trial, seconds: int) -> Sample:
        command = [pg_program("pgbench"), "-n", *self.options.split(), "-c", trial.clients]
        command += ["-j", max(self.jobs, trial.jobs), "-T", seconds + self.seconds_to_connect]
        with TempDir("pgbench") as scratch:
            for number, (text, weight) in enumerate(self.scripts.items()):
                # pgbench 15 corrupts its memory if a variable is the last thing in a script.
                (scratch.path / f"{number}.sql").write_text(f"{text};\n")
                command += ["-f", f"{scratch.path}/{number}.sql@{weight}"]
            if self.logged_share:
                command += ["-l", "--log-prefix", scratch.path / "log"]
                command += ["--sampling-rate", self.logged_share]
            environment = {**trial.endpoint.environment(), **self.environment}
            report = run(command, env=environment, timeout=seconds + 60)
            sample = _latencies(list(scratch.path.glob("log.*"))) if self.logged_share else {}
        sample["transactions"] = _figure("actually processed:", report)
        if sample["transactions"] == 0:
            raise NoTransactionError(f"no transaction was completed in {seconds} s")
        sample["tps"] = _figure("tps =", report)
        sample["latency_ms"] = _figure("latency average =", report)
        return sample


@dataclass(frozen=True)
class ManyClients(Pgbench):
    """So many clients that they are most of a pooler's memory, which is read before they leave."""

    def drive(self, trial: Trial, seconds: int) -> Sample:
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(Pgbench.drive, self, trial, seconds)
            peak = _pss_mb(trial)
            while not wait([running], timeout=1).done:
                peak = max(peak, _pss_mb(trial))
        return {**running.result(), "pss_mb": peak} if trial.endpoint.servers else running.result()


@dataclass(frozen=True)
class Copy(SteadyLoad):
    """psql, since pgbench cannot COPY. A transaction is one connection and one COPY."""

    inward: bool

    def drive(self, trial: Trial, seconds: int) -> Sample:
        accounts = f"(SELECT * FROM pgbench_accounts WHERE aid <= {_COPY_ROWS})"
        with TempDir("copy") as scratch:
            statement = rf"\copy {accounts} TO /dev/null"
            if self.inward:
                rows = scratch.path / "rows"
                rows.write_text("".join(f"{n}\t1\t0\t{'':84}\n" for n in range(_COPY_ROWS)))
                # The server parses every row and keeps none, so the table does not grow.
                statement = rf"\copy copy_sink FROM '{rows}' WHERE false"
            start = time.monotonic()

            def copy_until_time_is_up(_: int) -> list[float]:
                took = []
                while (began := time.monotonic()) < start + seconds:
                    command = [pg_program("psql"), "-X", "-c", statement]
                    run(command, env=trial.endpoint.environment(), timeout=60)
                    took.append((time.monotonic() - began) * 1000)
                return took

            with ThreadPoolExecutor(trial.clients) as threads:
                lists = list(threads.map(copy_until_time_is_up, range(trial.clients)))
            elapsed = time.monotonic() - start
        every = sorted(took for each in lists for took in each)
        return {
            "transactions": len(every),
            "tps": len(every) / elapsed,
            "p50_ms": percentile(every, 0.5),
            "p99_ms": percentile(every, 0.99),
        }


class ColdStart(Load):
    """Every client sleeps for two seconds at once, on a pool that has no backend yet."""

    def measure(self, trial: Trial) -> Sample:
        def sleep(_: int) -> None:
            with Client(trial.endpoint.port, USER, DATABASE, timeout=60) as client:
                client.query("SELECT pg_sleep(2)")

        logins, start = trial.testbed.logins(), time.monotonic()
        with ThreadPoolExecutor(trial.clients) as threads:
            list(threads.map(sleep, range(trial.clients)))
        return {"seconds": time.monotonic() - start, "backends": trial.testbed.logins() - logins}


class IdleClients(Load):
    """The memory that a client costs once it has logged in, run one query and fallen silent."""

    def measure(self, trial: Trial) -> Sample:
        def connect() -> Client:
            client = Client(trial.endpoint.port, USER, DATABASE, timeout=60)
            client.query("SELECT 1")
            return client

        for _ in range(20):
            connect().close()
        before = memory_kb(trial.endpoint.pids())
        with ExitStack() as clients:
            for _ in range(trial.clients):
                clients.enter_context(connect())
            after = memory_kb(trial.endpoint.pids())
        return {"kb_per_client": (after - before) / trial.clients, "pss_mb": after / 1024}
