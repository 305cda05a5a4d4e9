"""Naming the lines of a file that were left out."""

import logging
from collections import Counter, defaultdict

_SHOWN = 3


class Omissions:
    """The lines that were left out of a table, grouped by the reason."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, number: int, line: str) -> None:
        """Note that line `number` was left out. `reason` completes the words "left out 2 lines"."""
        self.counts[reason] += 1
        if len(self.examples[reason]) < _SHOWN:
            self.examples[reason].append(f"line {number} ({line.strip()[:40]!r})")

    def report(self) -> None:
        """Log one warning for each reason."""
        for reason, count in self.counts.items():
            shown = ", ".join(self.examples[reason]) + ", …" * (count > _SHOWN)
            lines = f"{count:,} line{'s' * (count > 1)}"
            logging.getLogger("softtwin").warning("%s: left out %s %s: %s", self.source, lines, reason, shown)


def is_cut(last: str, before: list[str]) -> bool:
    """Whether the number that ends a file without a line end is shorter than all the numbers above it."""
    if len(before := [cell for cell in before if cell]) < 10 or not last[-1:].isdigit():
        return False
    tails = [len(cell.replace(",", ".").partition(".")[2]) for cell in (last, *before)]
    lengths = tails if any(tails) else [len(cell) for cell in (last, *before)]
    return lengths[0] < min(lengths[1:])
