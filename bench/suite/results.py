"""A run's figures, and the targets that they are held against."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Cell:
    """One contender on one row: each figure's value in each round, or why there is none."""

    rounds: dict[str, list[float]] = field(default_factory=dict)
    cannot: str | None = None
    failed: str | None = None

    def add(self, sample: Mapping[str, float]) -> None:
        for metric, value in sample.items():
            self.rounds.setdefault(metric, []).append(value)

    def median(self, metric: str) -> float:
        return statistics.median(self.rounds[metric])

    def spread(self, metric: str) -> float:
        """The distance from the lowest round to the highest, as a share of the median."""
        values = self.rounds[metric]
        return (max(values) - min(values)) / (self.median(metric) or 1)

    def to_json(self) -> dict[str, Any]:
        if self.cannot or self.failed:
            return {"cannot": self.cannot} if self.cannot else {"failed": self.failed}
        return {
            metric: {"median": self.median(metric), "spread": self.spread(metric), "rounds": values}
            for metric, values in self.rounds.items()
        }

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "Cell":
        if "cannot" in saved or "failed" in saved:
            return Cell(**saved)
        return Cell({metric: figure["rounds"] for metric, figure in saved.items()})


Cells = dict[str, dict[str, Cell]]  # By row, then by contender.


@dataclass(frozen=True)
class TargetResult:
    target: str
    value: float
    wanted: str
    met: bool


@dataclass(frozen=True)
class Target:
    """A bound on a median or, with `versus`, on its ratio to another contender's."""

    row: str
    metric: str
    contender: str
    versus: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    within_spread: bool = False  # Also met if our best round reaches the other's worst.
    is_difference: bool = False  # In place of the ratio.

    def judge(self, cells: Cells) -> TargetResult | None:
        """None if a figure that it needs was not measured."""
        row = cells.get(self.row, {})
        names = [self.contender, *([self.versus] if self.versus else [])]
        if not all(name in row and self.metric in row[name].rounds for name in names):
            return None
        ours, theirs = row[names[0]], row[names[-1]]
        if self.is_difference:
            value = ours.median(self.metric) - theirs.median(self.metric)
        else:
            value = ours.median(self.metric) / (theirs.median(self.metric) if self.versus else 1)
        if self.at_most is not None:
            wanted, met = f"at most {self.at_most:g}", value <= self.at_most
        else:
            wanted, met = f"at least {self.at_least:g}", value >= (self.at_least or 0)
        if self.within_spread:
            wanted += ", within the spread"
            met = met or max(ours.rounds[self.metric]) >= min(theirs.rounds[self.metric])
        compared = (" - " if self.is_difference else " / ").join(names)
        return TargetResult(f"{self.row}: {self.metric}, {compared}", value, wanted, met)
