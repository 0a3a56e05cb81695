"""What the kernel knows about a droverd: who serves a client, memory, descriptors, IPC objects."""

import contextlib
import ctypes
import fcntl
import os
import termios
from pathlib import Path

from harness import HarnessError, wait_for
from harness.process import stat_of

_GETPID = 11


def _server_side(client):
    """The fields of /proc/net/tcp for the other end of the client's connection."""
    ports = (f":{client.port:04X}", f":{client.socket.getsockname()[1]:04X}")

    def find():
        for line in Path("/proc/net/tcp").read_text().splitlines():
            fields = line.split()
            if (fields[1][-5:], fields[2][-5:]) == ports:
                return fields
        return None

    return wait_for(find, "the client's socket")


def descriptors(pid):
    """What each of a process's descriptors refers to."""
    targets = []
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                targets.append(os.readlink(link))
    return targets


def process_of(server, client):
    """Waits for the accept, and for a lobby that has handed the client on to let go of it."""

    def sole_owner():
        socket = f"socket:[{_server_side(client)[9]}]"
        owners = [pid for pid in server.pids() if socket in descriptors(pid)]
        return len(owners) == 1 and owners[0]

    return wait_for(sole_owner, "one process to have the client")


def is_asleep(pid):
    with contextlib.suppress(OSError):
        return stat_of(pid).state not in "RD"
    return True


def eventually(look, expected):
    """For what droverd may publish only after the reply that it concerns."""
    try:
        wait_for(lambda: look() == expected, "the expected value")
    except HarnessError as error:
        raise AssertionError(f"{error}: {look()} is not {expected}") from None


def has_arrived(client):
    """Whether the other end's kernel has acknowledged all that the client sent."""
    return not any(fcntl.ioctl(client.socket, termios.TIOCOUTQ, bytes(4)))


def wait_until_read(client):
    """Wait until droverd has taken in all that the client sent."""
    wait_for(lambda: _server_side(client)[4].endswith(":00000000"), "droverd to read")


def on_each_worker(server, workers, **options):
    """One client for each worker process."""
    found = {}

    def complete():
        client = server.connect(**options)
        found.setdefault(process_of(server, client), client)
        return len(found) == workers

    wait_for(complete, "a client on each worker")
    return list(found.values())


def peak_memory(server):
    """The highest resident size of any one process, in MB.

    Not the sum: that counts the program's shared pages again for each child that happens to serve.
    """
    lines = [
        line
        for pid in server.pids()
        for line in Path(f"/proc/{pid}/status").read_text().split("\n")
    ]
    return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def cpu_seconds(server):
    ticks = sum(stat_of(pid).cpu_ticks for pid in server.pids())
    return ticks / os.sysconf("SC_CLK_TCK")


def semaphores():
    """Each System V semaphore set's id, with the process that used it last."""
    ids = [int(line.split()[1]) for line in Path("/proc/sysvipc/sem").read_text().splitlines()[1:]]
    return {number: ctypes.CDLL(None).semctl(number, 0, _GETPID) for number in ids}


def named_shared_memory(pid):
    """The files in /dev/shm that a process has mapped."""
    names = [line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return [Path(name) for name in names if name.startswith("/dev/shm/")]
