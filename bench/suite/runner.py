"""What the benchmarks share: their options, the interleaved rounds and the report."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from harness import ROOT, HarnessError, exit_on_signals, pg_program, run

from .chart import Panels
from .client import ProtocolError, ServerError
from .contenders import MOST_UNPOOLED_CLIENTS, Contender, Drover, External, PgBouncer, Pgpool
from .loads import Load, Sample, Trial
from .results import Cell, Cells, Target
from .table import HEADINGS, number, row_table, target_table
from .testbed import Setup, Testbed


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    setup: Setup
    load: Load
    contenders: Sequence[Contender]
    metrics: Sequence[str]  # The table's columns.
    direct_clients: int | None = None  # If a direct connection is to have fewer.


@dataclass(frozen=True)
class Benchmark:
    name: str
    summary: str
    rows: Sequence[Row]
    targets: Sequence[Target]
    draw: Callable[[Panels, str], str] | None = None  # From cells by row name, and a caption.


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def install_packages(*groups: str) -> None:
    if subprocess.call([ROOT / "scripts/install-packages", *groups]):
        raise HarnessError("packages are missing")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _variant(text: str) -> Drover:
    name, _, rest = text.partition(":")
    settings = dict(map(assignment, rest.split(",")))
    binary = settings.pop("binary", None)
    return Drover(name, settings, Path(binary).resolve() if binary else None)


def _names(choices: Iterable[str]) -> dict[str, Any]:
    """The arguments for an option that takes some of `choices`, with commas between."""
    known = list(dict.fromkeys(choices))

    def split(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is none of {', '.join(known)}")
        return text.split(",")

    return {"type": split, "default": known, "metavar": "A,B", "help": "of " + ", ".join(known)}


def _parse(benchmark: Benchmark) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"bench/{benchmark.name}", description=benchmark.summary)
    add = parser.add_argument
    add("--rows", **_names(row.name for row in benchmark.rows))
    add("--contenders", **_names(each.name for row in benchmark.rows for each in row.contenders))
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--seconds", type=positive, default=3, metavar="N", help="of each measurement; default: 3")
    add("--scale", type=positive, default=10, metavar="N", help="pgbench's -s; default: 10")
    add("--jobs", type=positive, default=1, metavar="N", help="pgbench's -j; default: 1")
    add("--pgbouncer", default="pgbouncer", metavar="PATH", help="another PgBouncer")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--set", type=assignment, metavar="NAME=VALUE", help="for every droverd", **many)
    variant_help = "one more droverd; the name `binary` chooses another build"
    add("--variant", type=_variant, metavar="LABEL:NAME=VALUE,...", help=variant_help, **many)
    extra_help = "one more contender; {port}, {backend_port} and {backends} are filled in"
    add("--extra", type=assignment, metavar="LABEL=COMMAND", help=extra_help, **many)
    add("--json", action="store_true", help="print one JSON object; the table goes to stderr")
    add("--load", type=Path, metavar="FILE", help="report a saved --json instead of measuring")
    if benchmark.draw:
        default = ROOT / "build" / f"{benchmark.name}.svg"
        add("--chart", type=Path, default=default, metavar="FILE", help=f"default: {default}")
    return parser.parse_args()


def _chosen_rows(benchmark: Benchmark, options: argparse.Namespace) -> list[Row]:
    def adjust(contender: Contender) -> Contender:
        if isinstance(contender, PgBouncer):
            return replace(contender, program=options.pgbouncer)
        if isinstance(contender, Drover):
            return replace(contender, settings={**dict(options.set), **contender.settings})
        return contender

    added = [*options.variant, *(External(name, command) for name, command in options.extra)]
    rows = []
    for row in benchmark.rows:
        contenders = [each for each in row.contenders if each.name in options.contenders] + added
        if row.name in options.rows and contenders:
            rows.append(replace(row, contenders=[adjust(each) for each in contenders]))
    if not rows:
        raise HarnessError("none of those contenders runs on any of those rows")
    return rows


def _try_once(testbed: Testbed, row: Row, contender: Contender, seconds: int, jobs: int) -> Sample:
    testbed.prepare(row.setup)
    with ExitStack() as cleanup:
        if row.setup.delay_ms:
            cleanup.enter_context(testbed.delayed(row.setup.delay_ms))
        endpoint = contender.start(testbed, row.setup, cleanup)
        setup = row.setup
        if row.direct_clients and not endpoint.servers:
            setup = replace(setup, clients=row.direct_clients)
        try:
            sample = row.load.measure(Trial(testbed, setup, endpoint, seconds, jobs))
        except (HarnessError, OSError, ServerError, ProtocolError) as error:
            logs = [server.log()[-1500:] for server in endpoint.servers]
            raise HarnessError("\n".join([str(error), *logs])) from None
    return sample


def measure(rows: Sequence[Row], rounds: int, seconds: int, scale: int, jobs: int = 1) -> Cells:
    """Each round runs every contender once, freshly started, and begins with a different one."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cells = {
        row.name: {each.name: Cell(cannot=each.cannot(row.setup)) for each in row.contenders}
        for row in rows
    }
    unpooled = (2 * row.setup.clients for row in rows if row.setup.clients <= MOST_UNPOOLED_CLIENTS)
    progress("starting PostgreSQL")
    with Testbed(scale, max([*unpooled, *(row.setup.backends for row in rows)])) as testbed:
        for row, turn in ((row, turn) for row in rows for turn in range(rounds)):
            first = turn % len(row.contenders)
            for contender in [*row.contenders[first:], *row.contenders[:first]]:
                cell = cells[row.name][contender.name]
                if cell.cannot or cell.failed:
                    continue
                try:
                    sample = _try_once(testbed, row, contender, seconds, jobs)
                    cell.add(sample)
                    outcome = f"{number(sample[row.metrics[0]])} {HEADINGS[row.metrics[0]]}"
                except HarnessError as error:
                    cells[row.name][contender.name] = Cell(failed=str(error))
                    outcome = f"failed: {error}"
                progress(f"{row.name}, round {turn + 1} of {rounds}, {contender.name}: {outcome}")
    return cells


def _measure_as_asked(benchmark: Benchmark, options: argparse.Namespace) -> dict[str, Any]:
    rows = _chosen_rows(benchmark, options)
    contenders = {each.name: each for row in rows for each in row.contenders}
    peers = any(isinstance(each, PgBouncer | Pgpool) for each in contenders.values())
    install_packages("demo", *(["peers"] if peers else []))
    versions = [run([pg_program("postgres"), "--version"]).strip()]
    versions += filter(None, (each.version() for each in contenders.values()))
    cells = measure(rows, options.rounds, options.seconds, options.scale, options.jobs)
    return {
        "benchmark": benchmark.name,
        "arguments": sys.argv[1:],
        "machine": f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}",
        "versions": list(dict.fromkeys(versions)),
        "rounds": options.rounds,
        "seconds": options.seconds,
        "rows": {row: {k: cell.to_json() for k, cell in cells[row].items()} for row in cells},
    }


def _report(benchmark: Benchmark, options: argparse.Namespace, result: dict[str, Any]) -> int:
    cells = {
        row: {name: Cell.from_json(saved) for name, saved in saved_row.items()}
        for row, saved_row in result["rows"].items()
    }
    outcomes = [outcome for target in benchmark.targets if (outcome := target.judge(cells))]
    caption = f"Medians of {result['rounds']} rounds of {result['seconds']} s; {result['machine']}"
    parts = [f"\n{caption}\n" + "; ".join(result["versions"])]
    for row in (row for row in benchmark.rows if row.name in cells):
        parts.append(row_table(f"{row.name}: {row.title}", row.metrics, cells[row.name]))
    if outcomes:
        parts.append(target_table(outcomes))
    print(*parts, sep="\n\n", file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps({**result, "targets": [asdict(outcome) for outcome in outcomes]}))
    if benchmark.draw:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(benchmark.draw(cells, caption))
        progress(f"\nThe chart is in {options.chart}")
    return int(any(cell.failed for row in cells.values() for cell in row.values()))


def run_program(name: str, body: Callable[[], int]) -> NoReturn:
    """Exit with the body's status, or with the reason that it could not go on."""
    exit_on_signals()
    try:
        sys.exit(body())
    except (HarnessError, OSError) as error:
        sys.exit(f"{name}: {error}")


def main(benchmark: Benchmark) -> NoReturn:
    """The exit status is 1 if a contender failed. A missed target is only reported."""
    options = _parse(benchmark)

    def body() -> int:
        if options.load:
            return _report(benchmark, options, json.loads(options.load.read_text()))
        return _report(benchmark, options, _measure_as_asked(benchmark, options))

    run_program(benchmark.name, body)
