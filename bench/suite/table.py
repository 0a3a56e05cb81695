"""A run as text."""

from collections.abc import Mapping, Sequence

from .results import Cell, TargetResult

HEADINGS = {
    "tps": "TPS",
    "latency_ms": "latency ms",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "max_ms": "worst ms",
    "first_ms": "first ms",
    "ddl_ms": "DDL ms",
    "after_ddl_ms": "after DDL ms",
    "quick_p99_ms": "quick p99 ms",
    "p99_over_mean": "p99/mean",
    "cpu_us": "CPU us/txn",
    "login_us": "CPU us/login",
    "load_ms": "CPU ms to load",
    "switches": "switches/txn",
    "backends": "backends",
    "logins_per_s": "logins/s",
    "pss_mb": "PSS MB",
    "seconds": "seconds",
    "all_in_s": "seconds until all are in",
    "kb_per_client": "kB/client",
    "reads": "reads",
    "stale_reads": "stale reads",
    "standby_share": "share on standby",
    "primary_us": "primary's CPU us/read",
}


def number(value: float) -> str:
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def align(lines: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in lines
    ]


def row_table(title: str, metrics: Sequence[str], cells: Mapping[str, Cell]) -> str:
    """Medians, with the spread of the first metric."""
    lines = [["", HEADINGS[metrics[0]], "spread", *(HEADINGS[metric] for metric in metrics[1:])]]
    notes = []
    for name, cell in cells.items():
        if cell.cannot:
            notes.append(f"  {name} cannot run this row: it {cell.cannot}")
        elif cell.failed:
            notes.append(f"  {name} failed: {cell.failed.splitlines()[0][-160:]}")
        else:
            first, *rest = (number(cell.median(m)) if m in cell.rounds else "-" for m in metrics)
            several = len(cell.rounds[metrics[0]]) > 1
            lines.append([name, first, f"{cell.spread(metrics[0]):.0%}" if several else "-", *rest])
    return "\n".join([title, *align(lines), *notes])


def target_table(outcomes: Sequence[TargetResult]) -> str:
    lines = [[v.target, number(v.value), v.wanted, "met" if v.met else "MISSED"] for v in outcomes]
    return "\n".join(["Targets", *align(lines)])
