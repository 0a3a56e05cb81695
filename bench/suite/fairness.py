"""bench/fairness: the fair pool beside two pools that put back and wake their waiters."""

import argparse
import bisect
import json
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from harness import build, run

from .results import TargetResult
from .runner import install_packages, positive, progress
from .table import align, number, target_table

THREADS = 32
WORK_US = 10_000
# A tied thread that asked again at once would take its own connection back, and none would idle.
TIED_PAUSE_US = 1_000
TIED_SHARE = 5
POOLS = ("drover", "signal", "broadcast")
BOUNDS_MS = (20, 40, 60, 80, 100, 200, 1000, 5000)
COLUMNS = {
    "mean_ms": "mean ms",
    "p99_ms": "p99 ms",
    "max_ms": "max ms",
    "max_over_mean": "max/mean",
    "wakeups_per_release": "wake-ups/release",
    "switches_per_request": "switches/request",
    "uncontended_ns": "uncontended ns",
}
SHARES = {"utilisation": "held", "idle_while_waiting": "idle, awaited"}

Figures = dict[str, Any]
Span = tuple[int, int]


class Request(NamedTuple):
    thread: int
    connection: int
    asked: int
    got: int
    released: int


def covered(spans: Iterable[Span]) -> int:
    """How long at least one of the spans lasts."""
    total = reached = 0
    for begin, end in sorted(spans):
        total += max(0, end - max(begin, reached))
        reached = max(reached, end)
    return total


def idle_while_waiting(requests: Sequence[Request], connection: int, tied: bool) -> int:
    """How long a connection was not held while a thread that could use it was waiting."""
    holds = [(r.got, r.released) for r in requests if r.connection == connection]
    waits = [(r.asked, r.got) for r in requests if not tied or r.connection == connection]
    return covered(holds + waits) - covered(holds)


def histogram(latencies_ms: Iterable[float]) -> dict[str, int]:
    names = [f"{low}-{high}" for low, high in pairwise((0, *BOUNDS_MS))] + [f"{BOUNDS_MS[-1]}+"]
    counts = dict.fromkeys(names, 0)
    for latency in latencies_ms:
        counts[names[bisect.bisect(BOUNDS_MS, latency)]] += 1
    return counts


def measure(program: Path, pool: str, count: int, tied: bool) -> Figures:
    kind, pause = ("tied", TIED_PAUSE_US) if tied else ("any", 0)
    progress(f"{pool}, {kind}: {count:,} requests")
    raw = json.loads(run([program, pool, kind, THREADS, count, WORK_US, pause], timeout=60 + count))
    requests = [Request(*fields) for fields in raw["requests"]]
    latencies = sorted((r.released - r.asked) / 1000 for r in requests)
    elapsed = max(r.released for r in requests) - min(r.asked for r in requests)
    capacity = elapsed * raw["connections"]
    # Drover's threads only prefer a connection, so any waiter counts against any idle one.
    only_own = tied and pool != "drover"
    idle = sum(idle_while_waiting(requests, each, only_own) for each in range(raw["connections"]))
    return {
        "requests": count,
        "mean_ms": statistics.fmean(latencies),
        "p99_ms": latencies[count * 99 // 100],
        "max_ms": latencies[-1],
        "max_over_mean": latencies[-1] / statistics.fmean(latencies),
        "utilisation": sum(r.released - r.got for r in requests) / capacity,
        "idle_while_waiting": idle / capacity,
        "wakeups_per_release": raw["wakeups"] / count,
        "switches_per_request": raw["switches"] / count,
        "uncontended_ns": raw["uncontended_ns"],
        "histogram_ms": histogram(latencies),
    }


def figures_table(title: str, pools: dict[str, Figures]) -> str:
    lines = [["", *COLUMNS.values(), *SHARES.values()]]
    for name, figures in pools.items():
        plain = [number(figures[key]) for key in COLUMNS]
        lines.append([name, *plain, *(f"{figures[key]:.2%}" for key in SHARES)])
    return "\n".join([title, *align(lines)])


def histogram_table(pools: dict[str, Figures]) -> str:
    lines = [["ms", *pools]]
    for bucket in pools["drover"]["histogram_ms"]:
        lines.append([bucket, *(f"{each['histogram_ms'][bucket]:,}" for each in pools.values())])
    return "\n".join(["Requests by latency (wait and work)", *align(lines)])


def main() -> int:
    parser = argparse.ArgumentParser("bench/fairness", description=__doc__)
    add = parser.add_argument
    add("--requests", type=positive, default=10_000, metavar="N", help="default: 10000")
    add("--json", action="store_true", help="print one JSON object; the table goes to stderr")
    options = parser.parse_args()

    install_packages("demo")
    program = build("bench_fairness") / "bench/pool/bench_fairness"
    tied_count = max(1, options.requests // TIED_SHARE)
    free = {pool: measure(program, pool, options.requests, tied=False) for pool in POOLS}
    tied = {pool: measure(program, pool, tied_count, tied=True) for pool in POOLS}

    ours = free["drover"]
    ratio, held = ours["max_over_mean"], ours["utilisation"]
    outcomes = [
        TargetResult("max over mean", ratio, "at most 1.5", ratio <= 1.5),
        TargetResult("utilisation, %", 100 * held, "at least 99", held >= 0.99),
    ]
    print(
        figures_table(f"\n{THREADS} threads, 5 connections, {WORK_US // 1000} ms of work", free),
        histogram_table(free),
        figures_table("Each thread tied to one connection (drover: with affinity)", tied),
        target_table(outcomes),
        sep="\n\n",
        file=sys.stderr if options.json else sys.stdout,
    )
    if options.json:
        baselines = {pool: free[pool] for pool in POOLS[1:]}
        targets = [asdict(outcome) for outcome in outcomes]
        print(json.dumps({**ours, "baselines": baselines, "tied": tied, "targets": targets}))
    return 0
