"""Strict reads on two standbys, while those lag, stop and die, and the primary changes."""

import contextlib
import functools
import random
import shutil
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import Droverd, HarnessError, Postgres, Settings, wait_for

from ..client import Client, ProtocolError, ServerError, bind_and_execute, message, parse
from ..runner import progress
from .report import HANG_SECONDS, Report
from .writer import is_of_a_fault

_WRITERS, _READERS, _NODES = 2, 6, 3
_USER = _DATABASE = "postgres"
_READ = "SELECT n FROM counters WHERE id = {}"
_SYNC = message(b"S", b"")
_FAULT_SECONDS = 0.4
_SETTINGS: Settings = {
    "num_init_children": 16,
    "num_workers": 2,
    "pool_size": 4,
    "sr_check_period": "200ms",
    "admin_users": _USER,
    "load_balance_mode": True,
    # Long enough for a slow machine to use its standbys, and shorter than any lag here.
    "standby_wait_timeout": "100ms",
}


class Counters:
    """Each only grows, so a read is stale if it is below what had been acknowledged before it."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.acknowledged = [0] * _WRITERS

    def write(self, client: Client, number: int) -> None:
        ((value,),) = client.query(f"UPDATE counters SET n = n + 1 WHERE id = {number} RETURNING n")
        self.acknowledged[number] = int(str(value))
        self.report.count("writes")

    def check(self, number: int, read: Callable[[], Any]) -> None:
        before = self.acknowledged[number]
        ((value,),) = read()
        self.report.count("reads")
        if int(value) < before:
            self.report.violation(f"a stale read: {value}, after {before} had been acknowledged")

    def read(self, client: Client, rng: random.Random) -> None:
        number, kind = rng.randrange(_WRITERS), rng.choice(("simple", "prepared", "block"))
        if kind == "prepared":
            self.check(number, lambda: client.exchange(bind_and_execute("read", [number]) + _SYNC))
            return
        if kind == "block":
            client.query("BEGIN READ ONLY")
        for _ in range(2):
            self.check(number, lambda: client.query(_READ.format(number)))
        if kind == "block":
            client.query("COMMIT")


class StandbyRun(contextlib.ExitStack):
    def __init__(self, settings: Settings, seed: int) -> None:
        super().__init__()
        self.report, self.seed, self.rng = Report(), seed, random.Random(seed)
        self.counters = Counters(self.report)
        self.primary = self.enter_context(Postgres({"wal_keep_size": "128MB"}))
        self.primary.sql(
            "CREATE TABLE counters (id int PRIMARY KEY, n bigint)",
            f"INSERT INTO counters SELECT generate_series(0, {_WRITERS - 1}), 0",
        )
        self.nodes = [self.primary]
        self.nodes += [self.enter_context(self.primary.standby()) for _ in range(_NODES - 1)]
        self.all_nodes = list(self.nodes)
        settings = {**_SETTINGS, **settings}
        for number, node in enumerate(self.nodes):
            settings |= {f"backend_hostname{number}": node.host, f"backend_port{number}": node.port}
        self.droverd = self.enter_context(Droverd(None, settings))
        self._stop = threading.Event()

    def _connect(self, port: int | None = None, database: str = _DATABASE) -> Client:
        return Client(port or self.droverd.port, _USER, database, timeout=HANG_SECONDS)

    def _keep_running(self, who: str, session: Callable[[], None]) -> None:
        """Only the change of the primary may cost a client anything."""
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                session()
            except TimeoutError:
                self.report.violation(f"{who} hung: no answer in {HANG_SECONDS} s")
            except (ServerError, OSError, ProtocolError) as error:
                is_excused = not isinstance(error, ProtocolError) and is_of_a_fault(error)
                if not (is_excused and self.report.rough_since(began)):
                    self.report.violation(f"{who} failed, and no fault explains it: {error}")
                self._stop.wait(0.05)

    def _write(self, number: int) -> None:
        """The first goes through droverd, and the other past it."""
        with self._connect(self.primary.port if number else None) as client:
            while not self._stop.wait(0.003):
                self.counters.write(client, number)

    def _read(self, rng: random.Random) -> None:
        with self._connect() as client:
            client.exchange(parse("read", _READ.format("$1")) + _SYNC)
            for _ in range(rng.randrange(1, 200)):
                if self._stop.wait(0.002):
                    break
                self.counters.read(client, rng)

    def _reads_on(self, node: Postgres) -> int:
        with self._connect(database="drover") as console:
            return int(str(console.query("SHOW POOL_NODES")[self.nodes.index(node)][8]))

    def _wait_for_reads_on_standbys(self) -> None:
        """Otherwise a droverd that sent all to the primary would pass."""
        enough = {
            node: self._reads_on(node) + 20 for node in self.nodes if node is not self.primary
        }
        wait_for(
            lambda: all(self._reads_on(node) >= count for node, count in enough.items()),
            "reads on each standby",
        )

    # The faults

    def _pause(self, standby: Postgres) -> None:
        standby.sql("SELECT pg_wal_replay_pause()")
        time.sleep(_FAULT_SECONDS)
        standby.sql("SELECT pg_wal_replay_resume()")

    def _delay(self, standby: Postgres) -> None:
        standby.reload({"recovery_min_apply_delay": self.rng.choice(("5ms", "50ms", "1s"))})
        time.sleep(_FAULT_SECONDS)
        standby.reload({"recovery_min_apply_delay": 0})

    def _freeze(self, standby: Postgres) -> None:
        with standby.frozen():
            time.sleep(_FAULT_SECONDS)

    def _kill(self, standby: Postgres) -> None:
        standby.restart("immediate")

    def _detach(self, standby: Postgres) -> None:
        with self._connect(database="drover") as console:
            console.query(f"DETACH {self.nodes.index(standby)}")
            console.query("RELOAD")
            console.query(f"ATTACH {self.nodes.index(standby)}")

    def _rebuild(self, node: Postgres) -> None:
        node.stop("immediate")
        shutil.rmtree(node.data)
        self.all_nodes.append(self.enter_context(self.primary.standby(port=node.port)))
        self.nodes[self.nodes.index(node)] = self.all_nodes[-1]

    def _switch_over(self, standby: Postgres) -> None:
        """An orderly stop loses no commit. The third node stays on the old timeline for a while."""
        old = self.primary
        old.stop()
        standby.promote()
        self.primary = standby
        so_far = self.counters.acknowledged[0]
        wait_for(lambda: self.counters.acknowledged[0] > so_far + 50, "writes on the new primary")
        for node in list(self.nodes):
            if node is not standby:
                self._rebuild(node)

    def _inject(self, seconds: int) -> None:
        faults = [self._pause, self._delay, self._freeze, self._kill, self._detach]
        faults.append(self._switch_over)
        end, is_first_round = time.monotonic() + seconds, True
        while is_first_round or time.monotonic() < end:
            is_first_round = False
            for fault in self.rng.sample(faults, len(faults)):
                self._wait_for_reads_on_standbys()
                standby = self.rng.choice([node for node in self.nodes if node is not self.primary])
                name = fault.__name__.strip("_").replace("_", " ")
                progress(f"  standbys: {name}")
                with self.report.fault(name, rough=fault == self._switch_over):
                    fault(standby)
                if self.report.violations:
                    return
        self._wait_for_reads_on_standbys()

    def run(self, seconds: int) -> None:
        sessions: list[tuple[str, Callable[[], None]]] = [
            *(("a writer", functools.partial(self._write, n)) for n in range(_WRITERS)),
            *(
                ("a reader", functools.partial(self._read, random.Random(f"{self.seed}/{n}")))
                for n in range(_READERS)
            ),
        ]
        with ThreadPoolExecutor(len(sessions)) as threads:
            tasks = [threads.submit(self._keep_running, *session) for session in sessions]
            try:
                self._inject(seconds)
            finally:
                self._stop.set()
        for task in tasks:
            task.result()
        self.droverd.stop(signal.SIGTERM)

    def save_logs(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.droverd.log_file, directory / "droverd.log")
        for number, node in enumerate(self.all_nodes):
            shutil.copy(node.log_file, directory / f"postgres-{number}.log")
        self.report.save_faults(directory)


def standbys(settings: Settings, seconds: int, seed: int, logs: Path) -> dict[str, Any]:
    """Every fault at least once, and in further rounds until the time is up."""
    with StandbyRun(settings, seed) as run:
        try:
            run.run(seconds)
        except HarnessError as error:
            run.report.violation(str(error))
        run.report.find_crashes(run.droverd.log_file)
        figures = {**run.report.counts, "faults": len(run.report.faults)}
        result: dict[str, Any] = {"standbys": figures, "violations": run.report.violations}
        if run.report.violations:
            run.save_logs(logs)
            result["logs"] = str(logs)
    return result
