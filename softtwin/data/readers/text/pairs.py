"""Reading logs in which each value follows its name, as in `pressure:12.5,angle:3` for the Arduino plotter."""

import re
import statistics
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from softtwin.data.readers.cells import MISSING, TextCells, as_float
from softtwin.data.readers.memory import check_memory
from softtwin.data.readers.table import Column, Label, Table, split_unit
from softtwin.data.readers.text.dialect import STAMP
from softtwin.data.readers.text.omissions import Omissions, is_cut, lacks_decimals
from softtwin.errors import InvalidValueError
from softtwin.units import USUAL_UNIT

_WORD = r"[^\W\d][\w./]*"
_NAME = rf"(?<!\w)({_WORD}(?:[ -]{_WORD})*(?: \d\d?)?(?: ?[\[(][^\[\]():=]*[\])])?)[\"']? *[:=][ \t\"']*"
_VALUE = r"([-+]?(?:\d+,\d+(?![.,]?\d)|\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|ovf)\b)"
_PAIR = re.compile(rf"(?:{_NAME}|(?<![\w.:])){_VALUE}(?![\d:])(?: ?({USUAL_UNIT})(?![\w/]| *[:=(\[]))?")
_USUAL_SHARE = 0.05
"""A kind of line holds values if it is at least this frequent. A rarer one is a status message or a glitch."""


def _parse(line: str) -> tuple[str, tuple[Label, ...], list[str]]:
    """Split a line into its stamp, its labels and its values. A value without a name is labelled by its position."""
    stamp = STAMP.match(line)
    pairs = _PAIR.findall(line, stamp.end() if stamp else 0)
    labels = tuple((name or str(index), unit or None) for index, (name, _, unit) in enumerate(pairs))
    return stamp[1] if stamp else "", labels, [value for _, value, _ in pairs]


def has_pairs(sample: Sequence[str]) -> bool:
    """Whether most lines with numbers have the form name:value, and their names repeat."""
    lines = [line for line in sample if re.search(r"\d", STAMP.sub("", line))][-200:]
    forms = Counter(_parse(line)[1] for line in lines if ":" in line or "=" in line)
    named = sum(count for form, count in forms.items() if count > 1 and _is_named(form))
    return 2 * named > len(lines)


def _is_named(form: tuple[Label, ...]) -> bool:
    return any(not name.isdigit() for name, _ in form) and len(set(form)) == len(form)


def read_pairs(blocks: Iterable[str], sample: Sequence[str], source: str, decimal: str | None) -> Table:
    """Parse a log of name:value pairs. A row may take several lines, and ends where a name comes again."""
    if decimal == ".":
        sample, blocks = [line.replace(",", ";") for line in sample], (block.replace(",", ";") for block in blocks)
    doubtful = [cell for line in sample for cell in _parse(line)[2] if "," in cell]
    if not decimal and len(doubtful) > max(2, _USUAL_SHARE * len(sample)):
        raise InvalidValueError(
            f"{source}: {doubtful[0]!r} may be one number or two. Import it with --decimal comma or --decimal point"
        )
    counts = Counter(form for line in sample if _is_named(form := _parse(line)[1]))
    forms = {form: None for form, count in counts.items() if count >= max(2, _USUAL_SHARE * max(counts.values()))}
    if not forms:
        raise InvalidValueError(f"{source} has no names that are repeated from line to line")
    # Two sensors may print the same name in each cycle.
    usual = statistics.median_low(counts[form] for form in forms)
    copies = Counter[Label]()
    for form in forms:
        copies |= Counter(dict.fromkeys(form, max(1, round(counts[form] / usual)) if len(forms) > 2 else 1))
    values = {(label, copy): array("d") for label, count in copies.items() for copy in range(count)}
    stamps: list[tuple[int, str]] = []
    lines, left_out, number = array("I"), Omissions(source), 0
    seen = Counter[Label]()
    endings: dict[tuple[Label, ...], list[str]] = {form: [] for form in forms}
    opens = next((form, copies[form[0]]) for form in forms)
    for block in blocks:
        first, times, texts = len(lines), [], block.split("\n")
        last = block.count("\n", 0, max(block.rfind(":"), block.rfind("=")))
        for index, line in enumerate(texts[:-1] if block.endswith("\n") else texts):
            number += 1
            stamp, form, cells = _parse(line)
            if form not in forms:
                if STAMP.sub("", line).strip():
                    left_out.add("without the usual names and values", number, line)
                continue
            shows_cut = is_cut if index == len(texts) - 1 else lacks_decimals
            if index == last and line.endswith(cells[-1]) and shows_cut(cells[-1], endings[form]):
                left_out.add("cut off", number, line)
                continue
            endings[form] = [*endings[form][-19:], cells[-1]]
            if not lines or any(seen[label] == copies[label] for label in form) or opens == (form, 1):
                seen.clear()
                lines.append(number)
                times.append(stamp)
                for column in values.values():
                    column.append(np.nan)
            for label, cell in zip(form, cells, strict=True):
                missing = cell.lower() in MISSING
                values[label, seen[label]][-1] = np.nan if missing else as_float(cell)
            seen.update(form)
        stamps += [(first, "\n".join(times))] * any(times)
        check_memory(8 * len(lines) * len(values))
    left_out.report()
    columns = []
    for ((written, unit), _), column in values.items():
        name, own = split_unit(written)
        columns.append(Column(name, np.frombuffer(column, float), unit or own))
    if stamps:
        columns.append(Column("stamp", TextCells(np.full(len(lines), np.nan), stamps)))
    return Table(source, columns, lines=np.frombuffer(lines, np.uint32), clock=len(values) if stamps else None)
