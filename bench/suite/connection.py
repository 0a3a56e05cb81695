"""Counts what one short connection costs droverd, under callgrind. No figure depends on timing."""

import argparse
import socket
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from harness import ROOT, Droverd, Postgres, TempDir

from .client import SSL_REQUEST, message, simple_query, startup_packet
from .runner import install_packages
from .table import align, number

_HOT_FUNCTIONS = ROOT / "src/droverd/hot_functions.txt"
_CONNECTIONS = 60
_READY = b"Z\0\0\0\5I"
_CALLGRIND = [
    *("valgrind", "-q", "--tool=callgrind", "--dump-before=accept4"),
    *("--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"),
]


@dataclass
class Profile:
    """From one accept to the next, in one process."""

    instructions: int = 0

    calls: Counter[str] = field(default_factory=Counter)
    addresses: set[tuple[str, int]] = field(default_factory=set)  # Each with its library.
    own_functions: set[str] = field(default_factory=set)

    def blocks(self, size: int) -> int:
        return len({(library, address // size) for library, address in self.addresses})

    def figures(self) -> list[int]:
        allocations = sum(self.calls[name] for name in ("malloc", "calloc", "realloc"))
        return [self.instructions, self.blocks(64), self.blocks(4096), allocations]


def _read_profile(path: Path, binary: Path) -> Profile:
    profile, names, is_callees = Profile(), dict[str, str](), False
    for line in path.read_text().splitlines():
        key, _, value = line.partition("=")
        if line.startswith("0x"):
            address, instructions, *_ = [*line.split(), "0"]
            if not is_callees:
                profile.instructions += int(instructions)

                profile.addresses.add((names["ob"], int(address, 16)))
                # Valgrind cannot tell which file the section of hot functions is in.
                if names["ob"] in (str(binary), "???") and not names["fn"].startswith("0x"):
                    profile.own_functions.add(names["fn"].partition(".")[0])
        elif key == "calls":
            profile.calls[names["cfn"]] += int(value.split()[0])
        else:
            names[key] = value.partition("'")[0]
        is_callees = key == "calls"
    return profile


def _visit(port: int, row: int) -> None:
    """As pgbench -S -C does. The pauses let droverd sleep where a real client would make it."""
    steps = {
        SSL_REQUEST: b"N",
        startup_packet("postgres", "postgres", {"application_name": "pgbench"}): _READY,
        simple_query(f"SELECT abalance FROM accounts WHERE aid = {row};"): _READY,
        message(b"X", b""): b"",
    }
    with socket.create_connection(("127.0.0.1", port), 60) as line:
        for request, end in steps.items():
            line.sendall(request)
            reply = b""
            while not reply.endswith(end):
                if not (more := line.recv(4096)):
                    raise ConnectionResetError(f"droverd closed the connection after {reply!r}")
                reply += more
            time.sleep(0.01)


def _profile(postgres: Postgres, mode: str) -> Profile:
    """The median, since some connections also pay for what is done once a second."""
    settings = {"pool_mode": mode, "num_init_children": 4, "num_workers": 1}
    with TempDir("callgrind") as dumps:
        wrapper = [*_CALLGRIND, f"--callgrind-out-file={dumps.path}/%p"]
        with Droverd(postgres, settings | {"serialize_accept": True}, wrapper=wrapper) as droverd:
            for row in range(_CONNECTIONS):
                _visit(droverd.port, row)
        profiles = [
            _read_profile(path, droverd.binary.resolve()) for path in dumps.path.glob("*.*")
        ]
    served = [profile for profile in profiles if profile.calls["close"]]
    return sorted(served, key=lambda profile: profile.instructions)[len(served) // 2]


def main() -> int:
    parser = argparse.ArgumentParser("bench/connection", description=__doc__)
    record_help = f"write the functions that ran to {_HOT_FUNCTIONS.relative_to(ROOT)}"
    parser.add_argument("--record", action="store_true", help=record_help)
    options = parser.parse_args()
    install_packages("demo", "profile")
    with Postgres({}) as postgres:
        rows = "SELECT generate_series(0, 999) aid, 0 abalance"
        postgres.sql(f"CREATE TABLE accounts AS {rows}")
        profiles = {mode: _profile(postgres, mode) for mode in ("session", "transaction")}
    lines = [["", "instructions", "cache lines of code", "pages of code", "allocations"]]
    lines += [[mode, *map(number, profile.figures())] for mode, profile in profiles.items()]
    print(*align(lines), sep="\n")
    if options.record:
        child, worker = (profile.own_functions for profile in profiles.values())
        names = [*sorted(child - worker), *sorted(child & worker), *sorted(worker - child)]
        _HOT_FUNCTIONS.write_text("".join(f"{name}\n" for name in names))
    return 0
