"""Transaction mode with a pool of 8, beside PgBouncer, pgpool-II and a direct connection."""

import os
from collections.abc import Sequence
from dataclasses import replace

from . import chart
from .contenders import Contender, Direct, Drover, PgBouncer, Pgpool
from .loads import Copy, Load, ManyClients, Pgbench
from .results import Target
from .runner import Benchmark, Row
from .storm import Storm
from .testbed import Setup
from .workloads import JOB_LOCK, ORM, TENANT_SET, WORKLOADS, Workload

_FIFTY = Setup("transaction", clients=50, backends=8)
_BULK = replace(_FIFTY, clients=4, bulk=True)
_METRICS = ("tps", "p50_ms", "p99_ms", "cpu_us", "pss_mb")

_DROVERD, _BATCH = Drover("droverd"), Drover("droverd-batch", {"batch_reads": True})
_PGBOUNCER, _DIRECT = PgBouncer("pgbouncer"), Direct("direct")
# As many processes as droverd may have workers, and a number that divides the pool.
_MULTI = PgBouncer("pgbouncer-multi", processes=4 if len(os.sched_getaffinity(0)) >= 4 else 2)
_USUAL = [_DROVERD, _PGBOUNCER, Pgpool("pgpool", serialize=True), _DIRECT]
_WITH_MULTI = [*_USUAL[:2], _MULTI, *_USUAL[2:]]

_RANGE = "SELECT sum(abalance) FROM pgbench_accounts WHERE aid BETWEEN :low AND :high"
_QUICK_RANGE = f"\\set low random(1, 50000)\n\\set high :low\n{_RANGE}"
_SLOW_RANGE = f"\\set low random(1, 50000)\n\\set high :low + 50000\n{_RANGE}"
_LOOKUP = "\\set aid random(1, 50000)\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid"
_MEGABYTE = "SELECT * FROM pgbench_accounts WHERE aid <= 10000"
_LIKE_JDBC = {"PGDATESTYLE": "ISO", "PGTZ": "Asia/Tokyo"}
_TIDY_UP = ("TRUNCATE pgbench_history", "VACUUM", "CHECKPOINT")


def _select(options: str = "") -> Pgbench:
    return Pgbench(f"-S {options}", logged_share=0.1)


def _row(
    name: str, title: str, setup: Setup, load: Load, contenders: Sequence[Contender] = _USUAL
) -> Row:
    return Row(name, title, setup, load, contenders, _METRICS)


def _slow_row(name: str, title: str, quick: str) -> Row:
    load = Pgbench("", {quick: 99, _SLOW_RANGE: 1}, logged_share=1)
    metrics = ("tps", "p50_ms", "p99_ms", "quick_p99_ms", "cpu_us")
    return Row(name, title, _FIFTY, load, [_BATCH, _DROVERD, _PGBOUNCER, _DIRECT], metrics)


def _workload_row(workload: Workload, protocol: str, delay_ms: float = 0) -> Row:
    name, title = workload.name, workload.title
    prepared = protocol == "prepared"
    if prepared:
        name, title = f"{name}-prepared", f"{title}, prepared"
    if delay_ms:
        name, title = f"{name}-delayed", f"{title}, {delay_ms:g} ms away"
    setup = replace(
        _FIFTY, prepared=prepared, session_locks=workload is JOB_LOCK, delay_ms=delay_ms
    )
    # pgbench blocks its thread while it prepares. If that thread's other clients held every
    # backend meanwhile, none of them could go on.
    jobs = setup.clients if prepared and workload.holds_backend else 1
    load = Pgbench(f"-M {protocol}", {workload.script(protocol): 1}, logged_share=0.1, jobs=jobs)
    return _row(name, title, setup, load, [_DROVERD, _PGBOUNCER, _DIRECT])


_ROWS = [
    _row("simple", "pgbench -S -c 50", _FIFTY, _select(), [_BATCH, *_WITH_MULTI]),
    _row("extended", "pgbench -S -c 50 -M extended", _FIFTY, _select("-M extended")),
    _row(
        "prepared",
        "pgbench -S -c 50 -M prepared",
        replace(_FIFTY, prepared=True),
        _select("-M prepared"),
    ),
    _row(
        "read-write",
        "pgbench -c 50 (read-write)",
        _FIFTY,
        Pgbench("", logged_share=1, tidy_up=_TIDY_UP),
    ),
    _row(
        "connect",
        "pgbench -S -C -c 32",
        replace(_FIFTY, clients=32),
        Pgbench("-S -C", logged_share=1),
        _WITH_MULTI,
    ),
    _row("1-client", "pgbench -S -c 1", replace(_FIFTY, clients=1), _select()),
    _row(
        "5000-clients",
        "pgbench -S -c 5000",
        replace(_FIFTY, clients=5000),
        ManyClients("-S", logged_share=0.1, seconds_to_connect=3),
        _WITH_MULTI,
    ),
    _row(
        "tls",
        "pgbench -S -c 50, TLS on both legs",
        replace(_FIFTY, client_tls=True, backend_tls=True),
        _select(),
        _WITH_MULTI,
    ),
    Row(
        "storm",
        "2,000 SCRAM and TLS logins at once, beside 8 connected clients",
        replace(_FIFTY, clients=2000, scram=True, client_tls=True),
        Storm(connected=8),
        [_DROVERD, _PGBOUNCER, _MULTI],
        ("all_in_s", "p50_ms", "p99_ms", "max_ms"),
    ),
    _row("large", "1 MB results, 4 clients", _BULK, Pgbench("", {_MEGABYTE: 1}, logged_share=1)),
    _row("copy-out", "COPY TO of 10 MB, 4 clients", _BULK, Copy(inward=False)),
    _row("copy-in", "COPY FROM of 10 MB, 4 clients", _BULK, Copy(inward=True)),
    _slow_row("slow", "50 clients, 1% slow statements", _LOOKUP),
    _slow_row("slow-alike", "50 clients, 1% slow, all of one shape", _QUICK_RANGE),
    *(_workload_row(each, protocol) for each in WORKLOADS for protocol in ("simple", "prepared")),
    _workload_row(TENANT_SET, "simple", delay_ms=1),
    _row(
        "orm-startup",
        f"{ORM.title}, with startup settings",
        _FIFTY,
        Pgbench("", {ORM.script("simple"): 1}, logged_share=0.1, environment=_LIKE_JDBC),
        [_DROVERD, _PGBOUNCER, _DIRECT],
    ),
]

_AHEAD = [
    Target("simple", "tps", "droverd", "pgbouncer", at_least=1.2),
    Target("simple", "cpu_us", "droverd", "pgbouncer", at_most=0.85),
    Target("prepared", "tps", "droverd", "direct", at_least=0.85),
    Target("5000-clients", "tps", "droverd", "pgbouncer", at_least=1.2),
    Target("connect", "tps", "droverd", "pgbouncer", at_least=1.05),
    Target("storm", "p99_ms", "droverd", at_most=20),
    Target("storm", "all_in_s", "droverd", "pgbouncer", at_most=1),
    Target("simple", "tps", "droverd-batch", "pgbouncer", at_least=1.7),
    Target("simple", "tps", "droverd-batch", "direct", at_least=1.4),
]
_SHARE_OF_DIRECT = {
    "tenant-set": 0.85,
    "search-path": 0.85,
    "call": 0.85,
    "pool-reset": 0.85,
    "job-lock": 0.65,
}
_NEAR_DIRECT = [
    Target(name + suffix, "tps", "droverd", "direct", at_least=share)
    for name, share in _SHARE_OF_DIRECT.items()
    for suffix in ("", "-prepared")
]
_NOT_BEHIND = [
    Target(row.name, "tps", "droverd", peer.name, at_least=1, within_spread=True)
    for row in _ROWS
    for peer in (_PGBOUNCER, _MULTI)
    if not any((target.row, target.versus) == (row.name, peer.name) for target in _AHEAD)
    # PgBouncer does less on these rows: it does not keep a client's state.
    and not any(target.row == row.name for target in _NEAR_DIRECT)
]


def _draw(cells: chart.Panels, caption: str) -> str:
    panels = {
        row.title: cells[row.name] for row in _ROWS if row.name in cells and "tps" in row.metrics
    }
    caption += ". A thin line spans the lowest and the highest round."
    return chart.bars("Transactions per second, with a pool of 8", caption, panels)


PEERS = Benchmark("peers", __doc__, _ROWS, _AHEAD + _NEAR_DIRECT + _NOT_BEHIND, _draw)
