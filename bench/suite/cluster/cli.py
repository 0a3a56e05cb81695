"""Two droverd and two PgBouncers, each pair behind HAProxy, serve clients from one Patroni cluster
through an upgrade, a rolling restart, a switchover and a frozen leader. The exit status is 1 if
an acknowledged commit is missing."""

import argparse
import contextlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness import pg_program, run

from ..contenders import find_program
from ..runner import assignment, install_packages, positive, progress
from ..table import align, number
from .clients import Clients, count_cancels
from .patroni import Patroni
from .poolers import Drovers, PgBouncers, Poolers

_EVENTS = ("upgrade", "rolling restart", "switchover", "frozen leader")
_COLUMNS = {
    "commits": "commits",
    "failed_logins": "failed logins",
    "lost_transactions": "lost transactions",
    "idle_clients_cut": "idle cut",
    "listeners_cut": "listeners cut",
    "missed_notifications": "notifications missed",
    "longest_stall_s": "longest stall s",
}
_CANCELS = 10


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/cluster", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=positive, default=1, metavar="N", help="of all events; default: 1")
    add(
        "--short", action="store_true", help="end a frozen leader's lease, and do not await its ttl"
    )
    add("--pgbouncer", default="pgbouncer", metavar="PATH", help="another PgBouncer")
    add("--set", type=assignment, action="append", default=[], metavar="NAME=VALUE")
    add("--json", action="store_true", help="print one JSON object; the table goes to stderr")
    return parser.parse_args()


def _in_turn(pairs: Sequence[Poolers], action: Callable[[Poolers, int], None]) -> None:
    for poolers in pairs:
        for which in (0, 1):
            action(poolers, which)
            poolers.balancer.wait_for_servers(2)


@contextlib.contextmanager
def _event(name: str, patroni: Patroni, pairs: Sequence[Poolers], short: bool) -> Iterator[None]:
    """The block runs afterwards; a leader stays frozen during it."""
    with contextlib.ExitStack() as stack:
        if name == "upgrade":
            _in_turn(pairs, lambda poolers, which: poolers.upgrade(which))
        elif name == "rolling restart":
            _in_turn(pairs, lambda poolers, which: poolers.restart(which))
        elif name == "switchover":
            patroni.switch_over()
        else:
            stack.enter_context(patroni.frozen_leader(end_lease=short))
        yield


def _run_event(
    name: str, patroni: Patroni, pairs: Sequence[Poolers], short: bool
) -> Iterator[dict[str, Any]]:
    patroni.wait_for_standby()
    progress(name)
    crowds = [Clients(poolers) for poolers in pairs]
    with contextlib.ExitStack() as stack:
        for clients in crowds:
            stack.callback(clients.stop)
            clients.start()
            clients.wait_until_served()
        with _event(name, patroni, pairs, short):
            for clients in crowds:
                clients.wait_until_served()
    outcomes = [clients.finish() for clients in crowds]
    stored = Counter(patroni.commits())
    for clients, outcome in zip(crowds, outcomes, strict=True):
        missing = [key for key in clients.acknowledged if stored[key] != 1]
        names = {"event": name, "pooler": clients.poolers.name}
        yield {**names, **vars(outcome), "missing_commits": missing}


def _measure(options: argparse.Namespace) -> dict[str, Any]:
    with contextlib.ExitStack() as cleanup:
        progress("starting etcd, Patroni, the poolers and HAProxy")
        patroni = Patroni(cleanup)
        patroni.wait_for_standby()
        pairs = (
            Drovers(patroni, dict(options.set), cleanup),
            PgBouncers(patroni, options.pgbouncer, cleanup),
        )
        for poolers in pairs:
            poolers.balancer.wait_for_servers(2)
        cancels = {each.name: count_cancels(each, patroni.leader, _CANCELS) for each in pairs}
        rows = [
            row
            for name in _EVENTS * options.rounds
            for row in _run_event(name, patroni, pairs, options.short)
        ]
    programs = pg_program("postgres"), "patroni"
    versions = [each.version for each in pairs]
    versions += [run([program, "--version"]).strip() for program in programs]
    versions.append(run([find_program("haproxy"), "-v"]).split(" - ")[0])
    return {"versions": versions, "cancels": cancels, "rows": rows}


def _describe(result: dict[str, Any]) -> list[str]:
    labels = [f"{row['event']}, {row['pooler']}" for row in result["rows"]]
    table, notes = [["", *_COLUMNS.values()]], []
    for label, row in zip(labels, result["rows"], strict=True):
        table.append([label, *(number(row[column]) for column in _COLUMNS)])
        notes += [f"  {label}: {count} x {reason}" for reason, count in row["reasons"].items()]
        if row["missing_commits"]:
            notes.append(f"  {label}: MISSING OR DOUBLE COMMITS {row['missing_commits']}")
    cancels = ", ".join(f"{name} {count}" for name, count in result["cancels"].items())
    cancels = f"Of {_CANCELS} cancels at the wrong pooler, these worked: {cancels}"
    return ["", "; ".join(result["versions"]), "", *align(table), "", cancels, "", *notes]


def main() -> int:
    options = _parse()
    install_packages("demo", "cluster")
    result = _measure(options)
    print(*_describe(result), sep="\n", file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(result))
    return int(any(row["missing_commits"] for row in result["rows"]))
