"""Reading the text exports of Motive, Vicon Nexus and Qualisys."""

import re

from softtwin.data.readers.table import key
from softtwin.errors import InvalidValueError

Rows = list[list[str]]
Labels = list[tuple[str, str | None]]

_VICON_SECTION = re.compile(r'^"?(trajectories|devices|model outputs|joints|segments)"?[,;\t ]*$', re.I | re.M)


def trajectories(text: str) -> tuple[str, int]:
    """Return the marker section of a Vicon export, and the number of lines before it. Other text is returned whole."""
    sections = list(_VICON_SECTION.finditer(text))
    for section, end in zip(sections, [*(each.start() for each in sections[1:]), len(text)], strict=False):
        if section[1].lower() == "trajectories":
            return text[section.start() : end], text.count("\n", 0, section.start())
    return text, 0


def export_labels(head: Rows, source: str) -> tuple[Labels, float] | None:
    """The name and unit of each column and the rate, or None if these rows are not the header of an export."""
    row_of = {key(row[0]): index for index, row in enumerate(head)}
    try:
        if "format_version" in row_of:
            return _motive(head[row_of["format_version"] :])
        if "trajectories" in row_of:
            return _vicon(head[row_of["trajectories"] :])
        if "no_of_frames" in row_of:
            return _qualisys(head, row_of)
    except (KeyError, IndexError, ValueError) as error:
        raise InvalidValueError(f"{source}: the export's header is incomplete ({error}): export it again") from None
    return None


def _motive(head: Rows) -> tuple[Labels, float]:
    metadata = {key(name): value for name, value in zip(head[0][::2], head[0][1::2], strict=False)}
    named = {key(row[1]): row for row in head[1:-2]}
    kinds, names = named.get("type", head[1]), named.get("name", head[2])
    labels: Labels = [("frame", None), ("time", "s")]
    for kind, name, quantity, axis in list(zip(kinds, names, head[-2], head[-1], strict=False))[2:]:
        # Motive also lists each rigid body's model markers, under the same names as the measured ones.
        if key(quantity) == "position" and key(kind) != "rigid_body_marker":
            labels.append((f"{name} {axis}", metadata["length_units"]))
        else:
            labels.append((f"{name} {kind} {quantity}.{axis}" if name else "", None))
    return labels, _number(metadata["export_frame_rate"])


def _vicon(head: Rows) -> tuple[Labels, float]:
    _, (rate, *_), names, *_, axes, units = head
    labels: Labels = [("frame", None), ("sub frame", None)]
    for index in range(2, len(axes)):
        name = names[index - (index - 2) % 3]
        labels.append((f"{name} {axes[index]}" if name else "", units[index] or None))
    return labels, _number(rate)


def _qualisys(head: Rows, row_of: dict[str, int]) -> tuple[Labels, float]:
    rate = _number(head[row_of["frequency"]][1])
    if "frame" in row_of:
        return [(name, "s" if key(name) == "time" else None) for name in head[row_of["frame"]]], rate
    markers = [name for name in head[row_of["marker_names"]][1:] if name]
    labels: Labels = [(f"{name} {axis}", None) for name in markers for axis in "XYZ"]
    timed = len(head[-1]) >= len(labels) + 2
    return [("frame", None), ("time", "s")] * timed + labels, rate


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))
