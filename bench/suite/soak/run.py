"""One soak of one pool mode: a start without faults, four stages of faults, and the audit."""

import contextlib
import random
import shutil
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness import Authority, Droverd, HarnessError, Postgres, Settings, droverd_binary, wait_for

from ..client import Client
from ..runner import progress
from . import heap
from .faults import BACKENDS, WARM_UP, Fault, Faults
from .footprint import Footprint, IpcObjects
from .limits import LimitWatch
from .report import HANG_SECONDS, Report
from .users import DATABASE, DROVERD_FILES, USERS, login_settings, soak_postgres
from .writer import ReadBurst, Writer

_WRITERS = 12
_CYCLE_SECONDS = 20
# Columns of SHOW STATS that tell whether the run reached what it was meant to reach.
_STATS_COLUMNS = {
    "backends moved": 8,
    "statements batched": 9,
    "processes crashed": 14,
    "cancels": 17,
}
_COMMON: Settings = {
    "connection_life_time": 1,
    "pool_wait_timeout": HANG_SECONDS - 10,
    "shutdown_timeout": 2,
    "log_disconnections": True,
}


@dataclass(frozen=True)
class Mode:
    """Of the values among which a reload picks, the first is the usual one, and the highest."""

    settings: Settings
    choices: Mapping[str, Sequence[object]]
    process_choices: Mapping[str, Sequence[object]]
    backends_per_user: int
    backends_in_all: int
    bursts: int

    def usual(self) -> Settings:
        return {
            name: values[0] for name, values in {**self.choices, **self.process_choices}.items()
        }


# Both have fewer backends than writers, so that somebody is always waiting.
MODES = {
    "session": Mode(
        {"pool_mode": "session", "max_pool": 2},
        {
            "num_init_children": (10, 8),
            "serialize_accept": (True, True, False),
            "accept_lock": ("posix", "sysv", "epoll"),
            "enable_pool_hba": (True, False),
        },
        {"child_max_connections": (0, 5), "process_management_mode": ("static", "dynamic")},
        backends_per_user=10,
        backends_in_all=20,
        bursts=0,
    ),
    "transaction": Mode(
        {"pool_mode": "transaction"},
        {
            "pool_size": (3, 2),
            "max_backend_connections": (8, 6),
            "max_prepared_statements": (100, 2),
            "batch_reads": (True, True, False),
            "use_io_uring": (True, False),
            "enable_pool_hba": (True, False),
        },
        {"num_workers": (3, 2, 1)},
        backends_per_user=3,
        backends_in_all=8,
        bursts=1,
    ),
}


class SoakRun:
    def __init__(self, mode: Mode, postgres: Postgres, droverd: Droverd, seed: int) -> None:
        self.mode = mode
        self.postgres = postgres
        self.droverd = droverd
        self.report = Report()
        self.seed = seed
        self.periods = 0
        self.rng = random.Random(seed)
        self.faults = Faults(postgres, droverd, mode.choices, mode.process_choices, self.rng)
        self.ipc = IpcObjects()
        self.footprints: dict[str, Footprint] = {}
        self.writers = [
            kind(number, USERS[number % len(USERS)], droverd.port, self.report, seed)
            for number, kind in enumerate([Writer] * _WRITERS + [ReadBurst] * mode.bursts)
        ]

    @contextlib.contextmanager
    def _load(self) -> Iterator[None]:
        limits = self.mode.backends_per_user, self.mode.backends_in_all
        watch, stop = LimitWatch(self.postgres.port, *limits, self.report), threading.Event()
        with ThreadPoolExecutor(len(self.writers) + 1) as threads:
            tasks = [threads.submit(writer.run, stop) for writer in self.writers]
            tasks.append(threads.submit(watch.run, stop))
            try:
                yield
            finally:
                stop.set()
        for task in tasks:
            task.result()

    def _period(self, faults: Sequence[Fault], seconds: float) -> None:
        """Inject faults in random order for that long, and until each has been used once."""
        # How many faults fit into one period depends on the machine, and must not change the next.
        self.periods += 1
        self.rng.seed(f"{self.seed}/{self.periods}")
        deadline, injected = time.monotonic() + seconds, 0
        order = self.rng.sample(faults, len(faults))
        while not self.report.violations and (injected < len(order) or time.monotonic() < deadline):
            fault = order[injected] if injected < len(order) else self.rng.choice(order)
            injected += 1
            with self.report.fault(fault.name, fault.rough):
                fault.inject()
            self.ipc.update(self.droverd.pids())
            time.sleep(self.rng.uniform(0, 0.4))

    def _stage(self, faults: Sequence[Fault], seconds: float) -> None:
        """Periods in which no client may fail alternate with periods of all kinds of fault."""
        gentle = [fault for fault in faults if not fault.rough]
        cycle = min(seconds, _CYCLE_SECONDS)
        with self._load():
            deadline = time.monotonic() + seconds - cycle / 4
            while not self.report.violations and time.monotonic() < deadline:
                self.report.wait_for_recovery()
                self._period(gentle, cycle * 0.25)
                self._period(faults, cycle * 0.6)

    def _footprint(self) -> Footprint:
        supervisor = self.droverd.pid
        return Footprint.of(sorted(self.droverd.pids(), key=lambda p: p != supervisor), self.ipc)

    def _growth(self, now: Footprint) -> list[str]:
        start, warm = (self.footprints.get(name, now) for name in ("start", WARM_UP))
        return [*now.growth_since(start), *now.heap_growth_since(warm)]

    def _come_to_rest(self, name: str) -> None:
        """With the usual settings and no client, droverd must go back to what it first held."""
        self.faults.wait_for_old_generation()
        self.droverd.configure(self.mode.usual())
        self.faults.console("RELOAD")
        backends = f"SELECT usename, state, state_change, left(query, 40) {BACKENDS}"
        try:
            wait_for(lambda: not self.postgres.sql(backends), "idle backends to be closed")
        except HarnessError as error:
            raise HarnessError(f"{error}: {self.postgres.sql(backends)}") from None
        with contextlib.suppress(HarnessError):
            wait_for(lambda: not self._growth(self._footprint()), "rest", 15)
        self.footprints[name] = self._footprint()
        for growth in self._growth(self.footprints[name]):
            self.report.violation(f"after the stage '{name}', {growth}")

    def _audit_rows(self) -> None:
        for rows in (writer.rows for writer in self.writers):
            query = f"SELECT n, username FROM writes WHERE writer = {rows.writer}"
            lines = self.postgres.sql(query, database=DATABASE).split()
            stored = [(int(n), username) for n, username in (line.split("|") for line in lines)]
            for discrepancy in rows.audit(stored):
                self.report.violation(discrepancy)

    def _stop_and_inspect(self) -> None:
        self.ipc.update(self.droverd.pids())
        self.droverd.stop(signal.SIGTERM)
        files = [*self.droverd.path.glob("*.pid"), *self.droverd.path.glob(".s.PGSQL.*")]
        for leftover in (*files, *self.ipc.update([])):
            self.report.violation(f"left behind after the stop: {leftover}")

    def _use_every_child(self) -> None:
        """A child opens descriptors at its first client, and the load alone might pass one by."""
        with contextlib.ExitStack() as stack:
            for _ in range(int(str(self.droverd.settings.get("num_init_children", 0)))):
                client = Client(self.droverd.port, USERS[0], DATABASE, timeout=HANG_SECONDS)
                stack.enter_context(client)

    def _run_stages(self, seconds: float) -> None:
        self._use_every_child()
        with self._load():
            time.sleep(max(1, seconds / 20))
        self._come_to_rest("start")
        stages = self.faults.stages()
        for name, faults in stages.items():
            if self.report.violations:
                return
            progress(f"  stage: {name}")
            self._stage(faults, seconds / len(stages))
            self._come_to_rest(name)
        # In the end everybody must be served again, with no excuse.
        self.report.wait_for_recovery()
        for writer in self.writers:
            writer.run_session()
        totals = self.faults.console("SHOW STATS")[0]
        for what, column in _STATS_COLUMNS.items():
            self.report.counts[f"by droverd's count: {what}"] = int(totals[column] or 0)
        self._stop_and_inspect()

    def run(self, seconds: float) -> dict[str, Any]:
        try:
            self._run_stages(seconds)
            self._audit_rows()
        except (HarnessError, ProcessLookupError) as error:
            self.report.violation(str(error))
        self.report.find_crashes(self.droverd.log_file)
        written = [writer.rows for writer in self.writers]
        return {
            "acknowledged_rows": sum(len(rows.acknowledged) for rows in written),
            "rows_in_doubt": sum(len(rows.in_doubt) for rows in written),
            "counts": dict(sorted(self.report.counts.items())),
            "faults": dict(sorted(Counter(name for _, name in self.report.faults).items())),
            "footprints": {name: asdict(each) for name, each in self.footprints.items()},
            "violations": self.report.violations,
        }


def soak(mode: Mode, seconds: float, seed: int, extra: Settings, logs: Path) -> dict[str, Any]:
    """After a violation, both servers' logs and the list of faults are kept in `logs`."""
    # By default ASan holds on to 256 MB of freed memory, which would hide any growth.
    environment = {"ASAN_OPTIONS": "quarantine_size_mb=1", **heap.ENVIRONMENT}
    with Authority() as home, soak_postgres(identity := home.issue()) as postgres:
        settings = {**_COMMON, **login_settings(identity), **mode.settings, **mode.usual(), **extra}
        binary = Path(shutil.copy(droverd_binary(), home.path / "droverd"))
        with Droverd(
            postgres, settings, files=DROVERD_FILES, binary=binary, env=environment
        ) as droverd:
            run = SoakRun(mode, postgres, droverd, seed)
            result = run.run(seconds)
            if result["violations"]:
                logs.mkdir(parents=True, exist_ok=True)
                shutil.copy(droverd.log_file, logs)
                shutil.copy(postgres.log_file, logs)
                run.report.save_faults(logs)
                result["logs"] = str(logs)
    return result
