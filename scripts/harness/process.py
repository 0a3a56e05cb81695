"""Running commands and servers. A server is only ever signalled by process id."""

import contextlib
import os
import pwd
import shlex
import signal
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .lifetime import HarnessError, Resource, wait_for

Command = Sequence[object]


def _unprivileged_account() -> pwd.struct_passwd | None:
    """Who runs the servers that refuse to run as root; None if we are not root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def hand_over(directory: Path) -> None:
    """Give a directory and all in it to the user that `unprivileged=True` runs as."""
    if account := _unprivileged_account():
        for path in (directory, *directory.rglob("*")):
            os.chown(path, account.pw_uid, account.pw_gid)


def _setpriv(command: Command, options: list[str], unprivileged: bool) -> list[str]:
    if unprivileged and (account := _unprivileged_account()):
        ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
        options = options + ids
    words = [str(word) for word in command]
    return ["setpriv", *options, "--", *words] if options else words


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours without the caller's own settings, which could redirect a client or a server."""
    foreign = ("PG", "DROVER_", "PATRONI", "ETCD_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**kept, **(extra or {})}


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    unprivileged: bool = False,
    timeout: float = 300,
) -> str:
    """Run a command to its end and return its standard output. A failure raises HarnessError."""
    shown = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            _setpriv(command, [], unprivileged),
            env=clean_environment(env),
            cwd="/" if unprivileged else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HarnessError(f"{shown}: {error}") from None
    if done.returncode != 0:
        output = done.stdout[-4000:] + done.stderr[-4000:]
        raise HarnessError(f"{shown}: exit status {done.returncode}\n{output}")
    return done.stdout


def send_signal(pid: int, number: int) -> None:
    """Signal a process that may have just ended."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Stat(NamedTuple):
    state: str
    parent: int
    session: int
    cpu_ticks: int
    exit_signal: int


def stat_of(pid: int, *, first_thread: bool = False) -> Stat:
    """Raises OSError if the process is gone."""
    path = Path(f"/proc/{pid}/task/{pid}/stat" if first_thread else f"/proc/{pid}/stat")
    # The fields follow the process's name, which may hold any byte.
    fields = path.read_bytes().rpartition(b")")[2].split()
    return Stat(
        state=fields[0].decode(),
        parent=int(fields[1]),
        session=int(fields[3]),
        cpu_ticks=int(fields[11]) + int(fields[12]),
        exit_signal=int(fields[35]),
    )


def family(leader: int, *, zombies: bool = False) -> list[int]:
    """The processes of the session that `leader` began, and their descendants in other sessions."""
    members, children = [], defaultdict(list)
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        try:
            stat = stat_of(pid)
        except OSError:
            continue
        if stat.state == "Z" and not zombies:
            continue
        if stat.session == leader:
            members.append(pid)
        else:
            children[stat.parent].append(pid)
    for pid in members:
        members.extend(children.pop(pid, []))
    return members


class Process(Resource):
    """A server in a session of its own, with its output appended to `log_file`."""

    def __init__(
        self,
        command: Command,
        log_file: Path,
        *,
        env: Mapping[str, str] | None = None,
        unprivileged: bool = False,
        stop_signal: int = signal.SIGINT,
    ) -> None:
        self.name = Path(str(command[0])).name
        self.log_file = log_file
        self._stop_signal = stop_signal
        # Should we be killed outright, the kernel stops the server. It does that when the
        # starting thread ends, so only the main thread may ask for it.
        options = []
        if threading.current_thread() is threading.main_thread():
            options = ["--pdeathsig", signal.Signals(stop_signal).name]
        with log_file.open("ab") as log:
            self.popen = subprocess.Popen(
                _setpriv(command, options, unprivileged),
                env=clean_environment(env),
                cwd=log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        super().__init__()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def pids(self) -> list[int]:
        """All of the server's live processes, orphans included."""
        return family(self.pid)

    def wait_until(self, ready: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Like wait_for(), but fails at once if the server ends, and shows its log."""

        def ready_while_alive() -> object:
            if self.popen.poll() is not None:
                raise HarnessError(f"{self.name} ended with status {self.popen.returncode}")
            return ready()

        try:
            wait_for(ready_while_alive, f"{self.name} {what}", timeout)
        except HarnessError as error:
            raise HarnessError(f"{error}\n{self.log()[-4000:]}") from None

    def wait_until_gone(self, timeout: float = 30) -> int:
        """Wait for all of the server's processes to end. Returns the first one's exit status."""
        wait_for(lambda: self.popen.poll() is not None, f"{self.name} to end", timeout)
        wait_for(lambda: not self.pids(), f"the children of {self.name} to end", timeout)
        return self.popen.returncode

    def _release(self) -> None:
        if self.popen.poll() is None:
            self.popen.send_signal(self._stop_signal)
            self.popen.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(15)

        def none_left_to_kill() -> bool:
            left = self.pids()
            for pid in left:
                send_signal(pid, signal.SIGKILL)
            return not left

        wait_for(none_left_to_kill, f"{self.name} to die")
        self.popen.wait()
