"""Finding where the rows of a text table start, and the names and units of its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from softtwin.data.readers.cells import NUMBER, as_float
from softtwin.data.readers.table import Label, is_clock_name, key, split_unit
from softtwin.data.readers.text.dialect import BLANKS, QUANTITY, SEPARATORS, SETTING_WEIGHT, Dialect, Kind, kind_of
from softtwin.errors import InvalidValueError
from softtwin.units import USUAL_UNIT

_LEFTOVER_ROWS = 8
"""Up to this many rows above the header are leftovers in a serial buffer. More are a run of their own."""
_NOISE = re.compile(r"^.*[\0-\x08\x0e-\x1f]\ufffd*|^\ufffd+")
_COMMENT_MARK = re.compile(r"^\s*(?:[#%]+|//)\s*(?:(?:columns?|header|format|fields)\s*:\s*)?", re.IGNORECASE)
_VALUES = ("number", "quantity", "time")
_REMARKS = ("comment", "comments", "note", "notes", "remark", "remarks", "event")


class NoRowsError(InvalidValueError):
    """No table starts near the top of a file."""


@dataclass
class Header:
    """What the top of a file says about its table."""

    kinds: list[Kind]
    """The kind of value in each column."""
    rows: list[list[str]]
    """The cells of the first rows."""
    stamped: bool
    """Whether the first column is a serial monitor's stamp."""
    start: int = 0
    """The index of the line at which the rows start."""
    labels: list[Label] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """The header's own lines, with the row of names first."""
    ragged: bool = False
    """Whether rows leave out their last cells where those are empty."""
    rate: float | None = None
    timed: bool = False
    """Whether the format says that the first column is the time."""
    doubt: str = ""

    @property
    def needed(self) -> int:
        """The number of cells in a row up to its last value."""
        return max(index + 1 for index, kind in enumerate(self.kinds) if kind in _VALUES)

    def is_row(self, cells: Sequence[str]) -> bool:
        """Whether a line holds values, and is not a title, a header or a status message."""
        found = [kind_of(cell) for cell, kind in zip(cells, self.kinds, strict=False) if kind != "text"]
        values = sum(kind not in ("text", "empty") for kind in found[self.stamped :])
        pairs = zip(cells, self.kinds, strict=False)
        words = [cell for cell, kind in pairs if kind_of(cell) == "text" and kind in _VALUES]
        if not values:  # A row may have nothing but its time, or nothing but NaN.
            return any(cells[self.stamped :]) and all(kind_of(cell) != "text" for cell in cells)
        starts_with_word = self.kinds[0] != "text" and found[0] == "text"
        if starts_with_word or not words:
            return not starts_with_word
        # A row with a spoilt cell is still a row. A time followed by a message is not.
        spoilt = values > len(words) or (values == len(words) and bool(re.fullmatch(r"[\d\W]+", "".join(words))))
        return spoilt and len(cells) >= self.needed


def find_header(lines: Sequence[str], dialect: Dialect, source: str) -> Header:
    """Work out the table's columns from the first lines of a file."""
    split = [dialect.cells(line) for line in lines]
    uncommented = [cells for line, cells in zip(lines, split, strict=True) if not _COMMENT_MARK.match(line)]
    labview = next((index for index, cells in enumerate(split) if cells[:1] == ["X_Value"]), 0)
    header = Header(_column_kinds(split[labview:] if labview else uncommented, source), [], dialect.stamped)
    width, needed = len(header.kinds), header.needed
    is_row = [index >= labview and header.is_row(cells) for index, cells in enumerate(split)]
    rows = [index for index, cells in enumerate(split) if is_row[index] and len(cells) >= needed]
    if not rows:
        raise NoRowsError(f"{source} has no rows of numbers near its top")
    if len(rows) > 1 and _numbers_the_columns(split[rows[0]], split[rows[1]]):
        is_row[rows.pop(0)] = False
    # The last columns may be left out of all but a few rows, as one for events is.
    widths = {len(split[index]) for index in rows} & {len(cells) for cells in split[: rows[0]] if all(cells[-1:])}
    if widths and width not in widths and dialect.separator != BLANKS:
        header.kinds += ["empty"] * (max(widths) - width)
        width = len(header.kinds)
    header.rows = [(split[index] + [""] * width)[:width] for index in rows]
    fitting = {
        index: names
        for index in range(labview, rows[-1])
        if not is_row[index] and (names := _fitted(lines[index], dialect, header))
    }
    chosen = _choose(fitting, rows[0])
    header.start = next(index for index, row in enumerate(is_row) if row)
    if chosen is None:
        header.labels = _labels_beside(header)
        header.doubt = _doubt(lines[: rows[0]], dialect, width)
        return header
    if sum(is_row[:chosen]) <= _LEFTOVER_ROWS:
        header.start = next(index for index in range(chosen + 1, len(lines)) if is_row[index])
    short = sum(len(split[index]) < needed for index in range(header.start + 1, len(lines) - 2) if is_row[index])
    header.ragged = short > 0.03 * len(rows)
    _read_labels(header, chosen, fitting, lines, split)
    if labview:
        header.lines += [line for line in lines[:labview] if line.strip()]
        _read_labview(header, {key(cells[0]): cells for cells in split[:labview] if cells})
    elif lines[chosen].startswith("%time,field"):  # rostopic echo -p
        header.labels = [
            (name, "ns" if name == "time" or name.endswith(".stamp") else None) for name, _ in header.labels
        ]
    elif header.labels[0][0] == "coords":  # DeepLabCut
        header.labels[0] = ("frame", None)
    return header


def _column_kinds(split: Sequence[list[str]], source: str) -> list[Kind]:
    """The kind of each column, taken from the pattern of cells that holds the most numbers."""
    patterns = Counter(tuple(map(kind_of, cells)) for cells in split)
    values = {kinds: sum(kind in _VALUES for kind in kinds) for kinds in patterns}
    weights = {
        kinds: count * (SETTING_WEIGHT if values[kinds] == 1 and "text" in kinds else values[kinds])
        for kinds, count in patterns.items()
    }
    best = max(reversed(weights), key=weights.__getitem__, default=())
    if not weights.get(best):
        raise NoRowsError(f"{source} has no rows of numbers near its top")
    # A column that is empty in that pattern has the kind that similar rows give it.
    similar = [
        kinds
        for kinds in sorted(weights, key=weights.__getitem__, reverse=True)
        if weights[kinds]
        and len(kinds) == len(best)
        and all(own == other or "empty" in (own, other) for own, other in zip(best, kinds, strict=True))
    ]
    columns = zip(best, *similar, strict=True)
    return [next((kind for kind in column if kind != "empty"), "empty") for column in columns]


def _numbers_the_columns(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the first row is the header 0, 1, 2, … that pandas writes for columns without names."""
    names = list(first[first[0] == "" :])
    counted = len(names) > 1 and names == [str(index) for index in range(len(names))]
    return counted and (first[0] == "" or all("." in cell for cell in second))


def _splits(line: str, dialect: Dialect) -> list[list[str]]:
    """The ways to split a line into names. A header need not use the separator of the rows."""
    line, stamps = re.subn(r'^"[^"]*".', "", line) if dialect.stamped else (line, 0)
    line = _COMMENT_MARK.sub("", _NOISE.sub("", line))
    hard = [each for each in dict.fromkeys([dialect.separator, *SEPARATORS]) if each != BLANKS]
    ways = [Dialect(each).cells(line) for each in hard if each in line]
    if dialect.separator == BLANKS or not ways:
        words = re.findall(r'"[^"]*"|[^\s\[(]+(?:\s*(?:\[[^\]]*\]|\([^)]*\)))?|\S+', line)
        ways += [re.split(r"\s{2,}", line.strip()), [word.strip('"') for word in words]]
    ways = [[_COMMENT_MARK.sub("", name) or name for name in way[:1]] + way[1:] for way in ways]
    if not dialect.stamped:
        return ways
    naming_the_stamp = [way for way in ways if way and not stamps and is_clock_name(*split_unit(way[0]))]
    return naming_the_stamp + [["stamp", *way] for way in ways]


def _fitted(line: str, dialect: Dialect, header: Header) -> list[str] | None:
    """The line as one name for each column, or None if it cannot be that."""
    kinds, first = header.kinds, [row[0] for row in header.rows]
    filled = [index for index, kind in enumerate(kinds) if kind != "empty"]
    counts = len(first) > 1 and all(cell.isdigit() for cell in first) and int(first[1]) == int(first[0]) + 1
    for names in _splits(line, dialect):
        own = names[dialect.stamped :]
        if len(own) > 1 and len(dialect.cells(line)) == 1 + dialect.stamped and not any(map(_is_telling, own)):
            continue  # It may be a sentence that happens to have a word for each column.
        while len(names) > len(kinds) and (not names[-1] or key(names[-1]) in _REMARKS):
            names = names[:-1]
        if names and kind_of(names[0]) == "time":
            names = ["stamp", *names[1:]]
        if len(names) == len(kinds) - 1 and kinds[-1] != "empty":
            if kinds[:2] == ["text", "time"] and is_clock_name(*split_unit(names[0])):
                names = ["date", *names]
            elif counts and line.startswith((" ", '"')):  # R and pandas print row numbers without a name.
                names = ["", *names]
        if len(names) != len(kinds) and len(given := [name for name in names if name]) == len(filled):
            names = [dict(zip(filled, given, strict=True)).get(index, "") for index in range(len(kinds))]
        if filled[-1] < len(names) < len(kinds):
            names = names + [""] * (len(kinds) - len(names))
        given = [name for name in names[dialect.stamped :] if name.strip("-=_*: ")]
        numbers = [name for name in given if kind_of(name) in _VALUES]
        plausible = all(name.isdigit() and int(name) <= len(kinds) for name in numbers)
        if len(names) == len(kinds) and plausible and given and 2 * len(given) >= len(filled) - dialect.stamped:
            return names
    return None


def _is_telling(cell: str) -> bool:
    """Whether a cell can hardly be anything but a column's name."""
    name, unit = split_unit(cell)
    return bool(name) and (is_clock_name(name, None) or bool(unit and re.fullmatch(USUAL_UNIT, unit)))


def is_units(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell not in ("", "-", "stamp")]
    units = sum(bool(re.fullmatch(rf"{USUAL_UNIT}|\[.*\]|\(.*\)|hh?:mm:ss.*", cell, re.I)) for cell in filled)
    return units >= min(2, len(filled) / 2)


def _choose(fitting: dict[int, list[str]], first_row: int) -> int | None:
    """The index of the line that names the columns: the nearest above the rows, unless another is more telling."""
    named = [index for index, names in fitting.items() if not (is_units(names) and len(fitting) > 1)] or [*fitting]

    def telling(index: int) -> bool:
        cells = [cell for cell in fitting[index] if cell != "stamp"]
        return any(map(_is_telling, cells)) or (index + 1 in fitting and is_units(fitting[index + 1]))

    above = [index for index in named if index < first_row]
    below = [index for index in named if index > first_row and telling(index)]
    best = max(above, key=lambda index: (telling(index), sum(map(bool, fitting[index])), index), default=None)
    return best if best is not None and (telling(best) or not below) else next(iter(below), None)


def _read_labels(
    header: Header, chosen: int, fitting: dict[int, list[str]], lines: Sequence[str], split: Sequence[list[str]]
) -> None:
    """Take the names from the chosen line, the units from a line next to it, and groups from the line above."""
    labels, own = [split_unit(name) for name in fitting[chosen]], [chosen]
    filled = [index for index, cells in enumerate(split) if any(cells)]
    place = filled.index(chosen)
    for index in [*filled[place + 1 : place + 3], *filled[place - 1 : place]]:
        if index in fitting and is_units(fitting[index]):
            units = [cell[1:-1].strip() if cell.startswith(("[", "(")) else cell for cell in fitting[index]]
            labels = [
                (name, unit or other.strip("-") or None) for (name, unit), other in zip(labels, units, strict=True)
            ]
            own.append(index)
            break
    counts, groups = Counter(key(name) for name, _ in labels if name), split[filled[place - 1]] if place else []
    if max(counts.values(), default=0) > 1 and any(groups[1:]) and groups[0] != "***End_of_Header***":
        group = ""
        for index, (name, unit) in enumerate(labels):
            group = (
                groups[index] if index < len(groups) else ""
            ) or group  # A merged cell fills only its first column.
            labels[index] = (f"{group} {name}".strip() if counts[key(name)] > 1 else name, unit)
        own.append(filled[place - 1])
    header.labels, header.lines = labels, [lines[index] for index in own]


def _labels_beside(header: Header) -> list[Label]:
    """Name the columns of a table without a header, in which each value may follow its name or precede its unit."""
    words = [
        column[0] if kind == "text" and len(set(column)) == 1 else ""
        for kind, column in zip(header.kinds, zip(*header.rows, strict=True), strict=True)
    ]
    labels: list[Label] = [("", None)] * len(words)
    if sum(map(bool, words)) > 1 and words[header.stamped]:
        labels[1:] = [split_unit(word.rstrip(":=")) for word in words[:-1]]
    elif sum(map(bool, words)) > 1 or re.fullmatch(USUAL_UNIT, words[-1]):
        labels[:-1] = [("", word or None) for word in words[1:]]
    return [("stamp", None), *labels[1:]] if header.stamped else labels


def _doubt(above: Sequence[str], dialect: Dialect, width: int) -> str:
    """Describe a line above the rows that looks like a header, but has another number of cells."""
    for index in reversed(range(len(above))):
        names = [name for name in _splits(above[index], dialect)[-1][dialect.stamped :] if name]
        cells = len(dialect.cells(above[index])) if dialect.separator != BLANKS else 0
        commented = index == len(above) - 1 and len(names) > 1 and _COMMENT_MARK.match(above[index])
        if (commented or cells > 1 + dialect.stamped or any(map(_is_telling, names))) and not any(
            map(NUMBER.match, names)
        ):
            commas = ". If commas are also decimal marks, separate the cells with semicolons"
            return (
                f"line {index + 1} has {len(names)} names and the rows have {width - dialect.stamped} cells, so the "
                f"names are not used: pick the columns by number{commas * (dialect.separator == ',' and width > cells)}"
            )
    return ""


def _read_labview(header: Header, settings: dict[str, list[str]]) -> None:
    """Take the units and the clock from the settings above a LabVIEW measurement file's rows."""
    units = ["", *settings.get("y_unit_label", [""])[1:], *[""] * len(header.labels)]
    header.labels = [
        (name, "s" if name == "X_Value" else unit or other or None)
        if not (unit and other) or re.fullmatch(USUAL_UNIT, unit)
        else (f"{name} ({unit})", other)
        for (name, unit), other in zip(header.labels, units, strict=False)
    ]
    steps = [as_float(cell) for cell in settings.get("delta_x", []) if NUMBER.fullmatch(cell)]
    if header.kinds[0] != "empty":
        counts_rows = all(re.fullmatch(r"\d+(?:[.,]0*)?", row[0]) for row in header.rows)
        header.timed = not counts_rows  # LabVIEW counts the rows if it does not know their times.
    elif len(set(steps)) == 1 and steps[0] not in (0, 1):
        header.rate = 1 / steps[0]


def unit_in_cells(header: Header, column: int) -> str | None:
    """The unit that follows each number in a column, as in "12.5 kPa"."""
    matches = (QUANTITY.fullmatch(row[column]) for row in header.rows)
    units = Counter(match[1] for match in matches if match)
    return units.most_common(1)[0][0] if units and header.kinds[column] == "quantity" else None
