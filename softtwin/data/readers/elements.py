"""Joining the elements of a struct array or a cell array into one table, in which each element is a trial."""

import logging
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from softtwin.data.readers.arrays import check_take, table_of
from softtwin.data.readers.streams import Wanted, listed, on_one_clock
from softtwin.data.readers.table import Column, Table, key
from softtwin.errors import InvalidValueError

_log = logging.getLogger("softtwin")


def joined_elements(arrays: list[Column], take: int | None, wanted: Wanted, source: str) -> Table | None:
    """Join the elements if a wanted name leaves out their index, as "run.p" does of "run.0.p". Otherwise, return None.

    With `take`, only that element is read. The other wanted arrays, such as a shared clock, go with each element.
    """
    found = {name for array in arrays for name in wanted.under(array.name)}
    missing = Wanted(tuple(name for name in wanted.names if name not in found))
    elements: dict[int, list[Column]] = defaultdict(list)
    parents = set()
    for array in arrays:
        for match in re.finditer(r"\.(\d+)(?=\.|$)", array.name):
            parent, rest = array.name[: match.start()], array.name[match.end() :]
            # Without a field after it, a number in the wanted name is the index of an element.
            if any(rest or not name[len(parent) + 1 :][:1].isdigit() for name in missing.under(parent + rest)):
                elements[int(match[1])].append(replace(array, name=parent + rest))
                parents.add(parent)
                break
    if not elements:
        return None
    count, names = max(elements) + 1, listed(sorted(parents))
    if take is not None:
        check_take(take, count, source)
    shared, tables = [array for array in arrays if wanted.under(array.name)], dict[int, Table]()
    complete = {array.name for element in elements.values() for array in element}
    for index in range(count) if take is None else [take]:
        if {array.name for array in elements[index] if array.cells.size} != complete:
            _log.warning("%s: element %d of %s lacks some of the values, and is left out", source, index, names)
            continue
        # An array with one number for each element gives this one its own, unless it fits the element's samples.
        splits = all(
            array.cells.size != count and len(np.atleast_1d(array.cells)) != count for array in elements[index]
        )
        own = [
            replace(array, cells=array.cells.ravel()[index : index + 1])
            if array.cells.size == count and (splits or array.name.rpartition(".")[0] in parents)
            else array
            for array in shared
        ]
        tables[index] = on_one_clock(table_of(elements[index] + own, None, wanted, source), wanted)
    if not tables:
        raise InvalidValueError(f"{source}: no element of {names} that was asked for has all the values")
    used = {array.name for array in shared} | complete
    unused = [re.sub(r"\.\d+(?=\.|$)", "", array.name, count=1) for array in arrays if array.name not in used]
    if unused := [name for name in dict.fromkeys(unused) if name not in used]:
        _log.warning("%s: these variables are not used: %s", source, listed(unused, 20))
    if take is None:
        _log.info("%s: each of the %d elements of %s becomes a trial", source, len(tables), names)
    return _joined(tables, source)


def _joined(tables: dict[int, Table], source: str) -> Table:
    """Append tables with the same columns, and number them in a column "episode". A single value fills its column."""
    first, lengths = next(iter(tables.values())), []
    for index, table in tables.items():
        sizes = {column.name: len(column.cells) for column in table.columns}
        lengths.append(max(sizes.values()))
        if [*sizes] != [column.name for column in first.columns]:
            raise InvalidValueError(f"{source}: element {index} has other columns than the first. Pick one with --take")
        if set(sizes.values()) - {1, lengths[-1]}:
            raise InvalidValueError(f"{source}: the columns of element {index} differ in length: {sizes}")
    columns = []
    for parts in zip(*(table.columns for table in tables.values()), strict=True):
        cells = [np.broadcast_to(part.cells, rows) for part, rows in zip(parts, lengths, strict=True)]
        if len({part.unit for part in parts}) > 1:
            raise InvalidValueError(
                f"{source}: the elements give {parts[0].name} different units. Pick one with --take"
            )
        columns.append(replace(parts[0], cells=np.concatenate(cells)))
    if all(key(column.name) != "episode" for column in columns):
        columns.append(Column("episode", np.repeat([*tables], lengths)))
    return Table(source, columns, restarts=np.cumsum(lengths)[:-1].tolist())
