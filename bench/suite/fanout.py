"""bench/fanout: ten slow queries at once from a cold pool, and a column of ids as an array."""

import argparse
import json
import statistics
import sys
from dataclasses import asdict

from harness import Postgres, build, run

from .results import TargetResult
from .runner import install_packages, progress
from .table import align, number, target_table

QUERIES = 10
IDS = 20_000
ROUNDS = 3


def main() -> int:
    parser = argparse.ArgumentParser("bench/fanout", description=__doc__)
    add = parser.add_argument
    add("--sequence", action="store_true", help="also run them over one connection (20 s)")
    add("--json", action="store_true", help="print one JSON object; the table goes to stderr")
    options = parser.parse_args()

    install_packages("demo")
    program = build("bench_fanout") / "bench/pool/bench_fanout"
    progress("starting PostgreSQL")
    with Postgres() as postgres:

        def measure(*arguments: object) -> str:
            return run([program, *arguments], env=postgres.environment())

        rounds = [float(measure("sleep", QUERIES, QUERIES)) for _ in range(ROUNDS)]
        times = {"seconds": statistics.median(rounds)}
        if options.sequence:
            times["seconds_in_sequence"] = float(measure("sleep", QUERIES, 1))
        samples = json.loads(measure("ids", IDS))

    decode_us = {name: statistics.median(each[name] for each in samples) for name in samples[0]}
    loop = decode_us["strtoll_loop"]
    decoding = [[name, number(us), f"{loop / us:.1f}x"] for name, us in decode_us.items()]
    outcome = TargetResult("seconds", times["seconds"], "at most 2.1", times["seconds"] <= 2.1)
    print(
        f"\n{QUERIES} times pg_sleep(2) from a cold pool; median of {ROUNDS} rounds",
        *align([[name, f"{seconds:.3f}"] for name, seconds in times.items()]),
        f"\nDecoding {IDS:,} ids; median of {len(samples)} rounds",
        *align([["", "us", "speed"], *decoding]),
        "\n" + target_table([outcome]),
        sep="\n",
        file=sys.stderr if options.json else sys.stdout,
    )
    if options.json:
        rest = {"rounds": rounds, "ids": IDS, "decode_us": decode_us, "targets": [asdict(outcome)]}
        print(json.dumps(times | rest))
    return 0
