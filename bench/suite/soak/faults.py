"""The faults. Each affects only processes that this run started, and is over when it returns."""

import contextlib
import os
import random
import resource
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Droverd, HarnessError, Postgres, wait_for
from harness.process import family, send_signal, stat_of

from ..client import Client, Rows, ServerError
from .report import HANG_SECONDS
from .users import DATABASE

WARM_UP = "warm-up"
BACKENDS = f"FROM pg_stat_activity WHERE datname = '{DATABASE}' AND usename <> 'postgres'"
# Fewer than any process holds at work, but room for the leak check of an exiting supervisor.
_LOWEST_DESCRIPTOR_LIMIT = 8


def _is_forked(pid: int) -> bool:
    """Not so LeakSanitizer's tracer, which has no exit signal. Killing it would hang its parent."""
    with contextlib.suppress(OSError):
        return stat_of(pid).exit_signal == signal.SIGCHLD
    return False


@dataclass(frozen=True)
class Fault:
    inject: Callable[[], None]
    rough: bool  # It may cost clients their connections.

    @property
    def name(self) -> str:
        return self.inject.__name__


class Faults:
    """`choices` holds the values among which a reload picks, for each setting.

    `process_choices` holds the same for the settings that start and stop processes.
    """

    def __init__(
        self,
        postgres: Postgres,
        droverd: Droverd,
        choices: Mapping[str, Sequence[object]],
        process_choices: Mapping[str, Sequence[object]],
        rng: random.Random,
    ) -> None:
        self.postgres = postgres
        self.droverd = droverd
        self.choices = choices
        self.process_choices = process_choices
        self.rng = rng
        self.old_supervisor: int | None = None

    def stages(self) -> dict[str, list[Fault]]:
        """A process that is replaced takes its leaks with it, so such faults come later."""
        gentle = (
            self.reload,
            self.reconnect,
            self.pause,
            self.stop_supervisor,
            self.stop_child,
            self.stop_backend,
        )
        rough = (
            self.terminate_backends,
            self.kill_backend,
            self.restart_postgres,
            self.exhaust_descriptors,
        )
        first = [Fault(inject, inject in rough) for inject in (*gentle, *rough)]
        replacing = (self.kill_child, self.kill_all_children, self.reload_processes)
        second = [*first, *(Fault(inject, True) for inject in replacing)]
        third = [*second, Fault(self.upgrade, False)]
        return {
            WARM_UP: first,
            "no process killed": first,
            "children killed": second,
            "upgrades": third,
        }

    def _children(self) -> list[int]:
        supervisors = (self.droverd.pid, self.old_supervisor)
        return [pid for pid in self.droverd.pids() if pid not in supervisors and _is_forked(pid)]

    def _backends(self) -> list[int]:
        return [int(pid) for pid in self.postgres.sql(f"SELECT pid {BACKENDS}").split()]

    def _one_of(self, pids: Sequence[int]) -> list[int]:
        # One random number whatever the count, so that the seed fixes the faults that follow.
        index = int(self.rng.random() * len(pids))
        return list(pids[index : index + 1])

    def _sleep_a_while(self) -> None:
        time.sleep(self.rng.uniform(0.1, 0.8))

    def _stop_for_a_while(self, pids: Sequence[int]) -> None:
        try:
            for pid in pids:
                send_signal(pid, signal.SIGSTOP)
            self._sleep_a_while()
        finally:
            for pid in pids:
                send_signal(pid, signal.SIGCONT)

    def console(self, command: str) -> Rows:
        """Tries again while droverd recovers from another fault."""
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            try:
                with Client(self.droverd.port, "postgres", "drover", timeout=HANG_SECONDS) as admin:
                    return admin.query(command)
            except (OSError, ServerError) as error:
                if time.monotonic() > deadline:
                    raise HarnessError(f"{command} at the console: {error}") from None
                time.sleep(0.05)

    def _reload_with(self, choices: Mapping[str, Sequence[object]]) -> None:
        self.droverd.configure({name: self.rng.choice(of) for name, of in choices.items()})
        self.droverd.signal(signal.SIGHUP)

    def reload(self) -> None:
        self._reload_with(self.choices)

    def reload_processes(self) -> None:
        self._reload_with(self.process_choices)

    def reconnect(self) -> None:
        self.console("RECONNECT")

    def pause(self) -> None:
        self.console("PAUSE")
        self._sleep_a_while()
        self.console("RESUME")

    def stop_supervisor(self) -> None:
        self._stop_for_a_while([self.droverd.pid])

    def stop_child(self) -> None:
        self._stop_for_a_while(self._one_of(self._children()))

    def stop_backend(self) -> None:
        self._stop_for_a_while(self._one_of(self._backends()))

    def terminate_backends(self) -> None:
        self.postgres.sql(f"SELECT pg_terminate_backend(pid) {BACKENDS} AND pid % 2 = 0")

    def kill_backend(self) -> None:
        """PostgreSQL answers this by ending all the others, and recovering."""
        victims = self._one_of(self._backends())
        for pid in victims:
            send_signal(pid, signal.SIGKILL)

        def reaped() -> bool:
            return not set(victims) & set(family(self.postgres.pid, zombies=True))

        wait_for(reaped, "PostgreSQL to notice")
        self._wait_for_postgres()

    def _wait_for_postgres(self) -> None:
        def answers() -> bool:
            with contextlib.suppress(HarnessError):
                return self.postgres.sql("SELECT 1") == "1"
            return False

        wait_for(answers, "PostgreSQL to recover", 120)

    def restart_postgres(self) -> None:
        self.postgres.stop(self.rng.choice(("fast", "immediate")))
        self._sleep_a_while()
        self.postgres.start()

    def exhaust_descriptors(self) -> None:
        """Every process keeps the descriptors that it has, and gets few or no more."""
        supervisor, spare = self.droverd.pid, self.rng.randint(0, 2)
        usual = resource.prlimit(supervisor, resource.RLIMIT_NOFILE)
        before = {}
        for pid in self.droverd.pids():
            with contextlib.suppress(OSError):
                limit = max(len(os.listdir(f"/proc/{pid}/fd")) + spare, _LOWEST_DESCRIPTOR_LIMIT)
                before[pid] = resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        self._sleep_a_while()
        # The supervisor first: a child that it has forked meanwhile inherited the low limit.
        resource.prlimit(supervisor, resource.RLIMIT_NOFILE, usual)
        for pid in self.droverd.pids():
            with contextlib.suppress(OSError):
                resource.prlimit(pid, resource.RLIMIT_NOFILE, before.get(pid, usual))

    def kill_child(self) -> None:
        for pid in self._one_of(self._children()):
            send_signal(pid, signal.SIGKILL)

    def kill_all_children(self) -> None:
        for pid in self._children():
            send_signal(pid, signal.SIGKILL)

    def wait_for_old_generation(self) -> None:
        def gone() -> bool:
            return self.old_supervisor not in self.droverd.pids()

        wait_for(gone, "the old generation to drain", HANG_SECONDS)

    def upgrade(self) -> None:
        """Returns while the old generation drains, so that the next faults affect both."""
        self.wait_for_old_generation()
        binary = self.droverd.binary
        Path(shutil.copy(binary, binary.with_suffix(".new"))).replace(binary)
        old = self.old_supervisor = self.droverd.pid
        self.droverd.signal(signal.SIGUSR2)

        def replaced() -> bool:
            return self.droverd.pid != old and self.droverd.pid in self.droverd.pids()

        wait_for(replaced, "the upgraded supervisor", HANG_SECONDS)
