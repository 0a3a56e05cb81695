"""What a server has used so far: all of its processes and threads, the ended ones too."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness import HarnessError, Process
from harness.process import family


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float = 0
    switches: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.cpu_seconds + other.cpu_seconds, self.switches + other.switches)

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(self.cpu_seconds - other.cpu_seconds, self.switches - other.switches)


def _own_usage(pid: int) -> Usage:
    # The clock that clock_getcpuclockid() gives. /proc counts in ticks of 10 ms, and would round
    # the work of hundreds of children down to nothing.
    cpu_seconds = time.clock_gettime(~pid << 3 | 2)
    status = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return Usage(cpu_seconds, sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status))))


def _server_usage(server: Process) -> Usage:
    # Only wait4() tells the context switches of the children that a server has reaped, and it
    # tells them for a stopped process too. Stopped, it also reaps nobody while we add the rest.
    server.popen.send_signal(signal.SIGSTOP)
    if server.popen.returncode is not None:
        raise HarnessError(f"{server.name} has ended\n{server.log()[-2000:]}")
    try:
        _, _, used = os.wait4(server.pid, os.WUNTRACED)
        total = Usage(used.ru_utime + used.ru_stime, used.ru_nvcsw + used.ru_nivcsw)
        for pid in family(server.pid, zombies=True):
            if pid != server.pid:
                with contextlib.suppress(OSError):
                    total += _own_usage(pid)
        return total
    finally:
        server.popen.send_signal(signal.SIGCONT)


def usage(servers: Iterable[Process]) -> Usage:
    """Pauses each server's first process for a moment: call it between loads, not during one."""
    return sum(map(_server_usage, servers), Usage())


def family_cpu_seconds(pid: int) -> float:
    """For a server that must not be stopped. The children that it has reaped count in ticks."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    total = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    for member in family(pid, zombies=True):
        with contextlib.suppress(OSError):
            total += _own_usage(member).cpu_seconds
    return total


def memory_kb(pids: Iterable[int], field: str = "Pss") -> int:
    """The sum of a field of smaps_rollup. PSS divides each shared page among its users."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(rf"^{field}:\s+(\d+)", rollup, re.MULTILINE)))
    return total
