"""Clients check every reply and commit while faults are injected at random."""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

from harness import ROOT

from ..runner import assignment, install_packages, positive, progress
from .failover import failover
from .run import MODES, soak
from .standbys import standbys


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/soak", description=__doc__)
    add = parser.add_argument
    add("--mode", choices=list(MODES), help="default: each in turn")
    add("--seconds", type=positive, default=30, metavar="N", help="of faults; default: 30")
    add("--only", choices=("faults", "failover", "standbys"), help="default: all three parts")
    rounds_help = "of the failover scenarios; default: 1"
    add("--rounds", type=positive, default=1, metavar="N", help=rounds_help)
    add("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    add("--set", type=assignment, action="append", default=[], metavar="NAME=VALUE")
    logs_help = "where a failed run's logs go; default: build/soak"
    add("--logs", type=Path, default=ROOT / "build/soak", metavar="DIR", help=logs_help)
    add("--json", action="store_true", help="print one JSON object; the report goes to stderr")
    return parser.parse_args()


def _describe_faults(result: dict[str, Any]) -> list[str]:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    return [
        f"{result['acknowledged_rows']:,} rows acknowledged, {result['rows_in_doubt']:,} in doubt",
        *(f"{count:,} {name}" for name, count in result["counts"].items()),
        f"faults: {listed(result['faults'])}",
        *(f"at rest, {name}: {listed(held)}" for name, held in result["footprints"].items()),
    ]


def _describe_promotion(promotion: dict[str, Any]) -> str:
    ms = promotion["served_after_ms"]
    served = "no new client was served" if ms is None else f"served again after {ms:,} ms"
    return f"{promotion['name']}: {served}, {promotion['commits_after_the_move']:,} commits"


def _describe(result: dict[str, Any]) -> list[str]:
    lines = [
        *(_describe_faults(result) if "faults" in result else []),
        *map(_describe_promotion, result.get("promotions", [])),
        *(f"with standbys: {count:,} {name}" for name, count in result.get("standbys", {}).items()),
        *(f"VIOLATION {violation}" for violation in result["violations"]),
        f"The logs are in {result['logs']}" if result["violations"] else "Everything held.",
    ]
    return [f"  {line}" for line in lines]


def _run_mode(name: str, options: argparse.Namespace) -> dict[str, Any]:
    extra, logs = dict(options.set), options.logs / f"{name}-{options.seed}"
    result: dict[str, Any] = {"violations": []}
    if options.only in (None, "faults"):
        result |= soak(MODES[name], options.seconds, options.seed, extra, logs)
    if options.only in (None, "failover") and not result["violations"]:
        result |= failover({"pool_mode": name, **extra}, options.rounds, logs)
    if options.only in (None, "standbys") and not result["violations"]:
        seconds = options.seconds if options.only else options.seconds // 10
        result |= standbys({"pool_mode": name, **extra}, seconds, options.seed, logs)
    return result


def main() -> int:
    options = _parse()
    install_packages("demo")
    results = {}
    for name in [options.mode] if options.mode else MODES:
        progress(f"bench/soak --mode {name} --seconds {options.seconds} --seed {options.seed}")
        results[name] = _run_mode(name, options)
        report = sys.stderr if options.json else sys.stdout
        print(f"{name} mode", *_describe(results[name]), sep="\n", file=report, flush=True)
    if options.json:
        print(json.dumps({"seed": options.seed, "seconds": options.seconds, "modes": results}))
    return int(any(result["violations"] for result in results.values()))
