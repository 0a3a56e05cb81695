"""The numbered rows: what each client was told about them, against what the table holds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

SCHEMA = (
    # No unique index, which would hide a statement that ran twice.
    "CREATE TABLE writes (writer int, n int, username text DEFAULT current_user)",
    "GRANT ALL ON writes TO PUBLIC",
)


@dataclass
class WrittenRows:
    """One writer's rows. A row that is in neither set was never committed."""

    writer: int
    user: str
    acknowledged: set[int] = field(default_factory=set)
    in_doubt: set[int] = field(default_factory=set)  # The commit was sent, but not answered.
    last: int = 0

    def next_number(self) -> int:
        self.last += 1
        return self.last

    def acknowledge(self, numbers: Sequence[int]) -> None:
        self.in_doubt.difference_update(numbers)
        self.acknowledged.update(numbers)

    def audit(self, stored: Sequence[tuple[int, str]]) -> Iterator[str]:
        """The discrepancies with `stored`, the number and username of each row in the table."""
        copies = Counter(number for number, _ in stored)
        for problem, numbers in (
            ("acknowledged, but lost", self.acknowledged - set(copies)),
            ("stored more than once", {number for number, count in copies.items() if count > 1}),
            ("stored, but never committed", set(copies) - self.acknowledged - self.in_doubt),
            ("written as another user", {n for n, username in stored if username != self.user}),
        ):
            if numbers:
                first = sorted(numbers)[:5]
                yield f"{len(numbers)} rows of writer {self.writer} were {problem}: {first}"
