"""Naming the lines of a file that were left out."""

import logging
import re
from collections import Counter, defaultdict

import numpy as np

from softtwin.data.readers.cells import NUMBER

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


def lacks_decimals(last: str, before: list[str]) -> bool:
    """Whether a number has fewer decimals than those above it, which all keep their trailing zeros.

    That shows a cut even where a line end follows it, as when an editor has saved the file.
    """
    if len(before) < 10 or not re.fullmatch(r"[-+]?\d*[.,]?\d*", last) or not last or last == "-":
        return False
    own, *above = (re.sub(r"^[-+]?\d*[.,]?", "", cell) for cell in (last, *before))
    fixed = all(each.isdigit() and len(each) == len(above[0]) for each in above)
    # A program may write a bare 0 among decimals, and "1.250" above "980" has a mark between thousands.
    usual = last == "0" or (len(above[0]) == 3 and len(last.lstrip("-+")) == 3 and last[-3:].isdigit())
    return fixed and len(own) < len(above[0]) and any(each.endswith("0") for each in above) and not usual


def is_cut(last: str, before: list[str]) -> bool:
    """Whether the number that ends a file without a line end lacks digits, judged by the numbers above it."""
    before = [cell.replace(",", ".").replace("−", "-") for cell in before if NUMBER.fullmatch(cell)]
    if len(before) < 10 or not re.fullmatch(r"[-+]?[\d.,]*(?:[eE][-+]?\d*)?", last) or not last:
        return False
    if not NUMBER.fullmatch(last := last.replace(",", ".")):
        return True
    decimals = [len(cell.partition(".")[2]) for cell in (last, *before)]
    if decimals[0] < min(decimals[1:]):
        return True
    steps = abs(np.diff([float(cell) for cell in (*before, last)]))
    return len(last) < len(before[-1].partition(".")[0]) and bool(steps[-1] > 3 * steps[:-1].max())
