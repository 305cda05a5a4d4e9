"""The meaning of the columns in each motion-capture system's text export."""

import logging
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.data.readers.cells import NUMBER, as_float
from softtwin.data.readers.streams import pose_columns, quaternions, unique
from softtwin.data.readers.table import Column, Table, key
from softtwin.errors import InvalidValueError
from softtwin.units import Unit

VICON_TITLE = r"trajectories|devices|objects|segments|joints|model outputs|events"
"""The pattern of the line that starts a section of a Vicon export."""
_log = logging.getLogger("softtwin")


class Section(NamedTuple):
    """The header rows of one section of an export, padded to one width, and its numbers with their line numbers."""

    head: list[list[str]]
    values: Array
    lines: NDArray[np.int_]

    def row(self, name: str) -> int:
        """The index of the last header row that starts with `name`."""
        return {key(row[0]): index for index, row in enumerate(self.head)}[name]

    def take(self, indices: list[int]) -> Array:
        """Some columns of the numbers, which are not copied if they are neighbours."""
        together = indices == list(range(indices[0], indices[0] + len(indices)))
        return self.values[:, indices[0] : indices[-1] + 1] if together else self.values[:, indices]

    def check(self, source: str, width: int, frames: str = "") -> None:
        """Refuse numbers beyond the columns that the header names, and report frames that it promises in vain."""
        if (extra := np.isfinite(self.values[:, width:]).any(axis=1)).any():
            raise InvalidValueError(
                f"{source}, line {self.lines[extra.argmax()]}: the row has more numbers than the header has names. "
                "Export it again, with a point as the decimal mark"
            )
        if frames.isdigit() and int(frames) > len(self.values):
            _log.warning("%s: the header promises %s frames, and the file holds %d", source, frames, len(self.values))


def motive(sections: list[Section], source: str) -> Table:
    """Read OptiTrack's Motive CSV. Its Euler angles are intrinsic and in degrees, in the order that it states."""
    section = sections[0]
    head, values = section.head[: section.row("frame") + 1], section.values
    settings = {key(name): value for name, value in zip(head[0][::2], head[0][1::2], strict=False)}
    labelled = {key(row[1]): row for row in head[1:-2]}
    kinds, names = labelled.get("type", head[1]), labelled.get("name", head[2])
    section.check(source, max(map(_width, head[1:])), settings.get("total_exported_frames", ""))

    # A quantity is a run of different axes. Any of its columns may supply a description that another leaves blank.
    runs: list[tuple[list[str], dict[str, int]]] = []
    for index in range(2, values.shape[1]):
        about, axis = [key(kinds[index]), names[index], key(head[-2][index])], head[-1][index].upper()
        last, axes = runs[-1] if runs else ([], {"": 0})
        if not axis or "" in axes or axis in axes or any(a and b and a != b for a, b in zip(about, last, strict=True)):
            runs.append((about, {axis: index}))
        else:
            last[:], axes[axis] = [a or b for a, b in zip(last, about, strict=True)], index

    poses, others, turns = [], [], {}
    for (kind, name, quantity), axes in runs:
        if quantity == "rotation" and len(axes) >= 3:
            order = "XYZW" if "W" in axes else settings["rotation_type"].upper()
            angles = section.take([axes[axis] for axis in order])
            turns[kind, name] = angles if "W" in axes else quaternions(order, np.radians(angles))
        # Motive also lists each rigid body's model markers, under the same names as the measured ones.
        if quantity == "position" and kind != "rigid_body_marker":
            poses.append((name, section.take([axes[axis] for axis in "XYZ"]), kind))
        elif name:
            unit = "deg" if quantity == "rotation" and "W" not in axes else None
            label = f"{name} {kind} {quantity}"
            others += [Column(f"{label}.{axis}", values[:, index], unit) for axis, index in axes.items()]
    columns = [Column("frame", values[:, 0]), Column("time", values[:, 1], "s")]
    for label, (name, position, kind) in zip(unique((pose[0] for pose in poses), source), poses, strict=True):
        columns += pose_columns(label, position, settings["length_units"].lower(), turns.get((kind, name)))
    return Table(source, columns + others, _rate(settings["export_frame_rate"]), lines=section.lines)


def vicon(sections: list[Section], source: str) -> Table:
    """Read the CSV of Vicon's Nexus or Tracker, whose sections each have a rate of their own."""
    first = min(section.values[0, 0] for section in sections)
    poses, channels, rates = [], [], []
    for section in sections:
        at, values = section.row("frame"), section.values
        starts, names, axes = [row[0] for row in section.head[:at]], section.head[at - 1], section.head[at]
        title = [starts[0], *(cell for cell in starts if re.fullmatch(VICON_TITLE, cell, re.I))][-1]
        rate = [cell for cell in starts if NUMBER.fullmatch(cell)][-1]
        units = section.head[at + 1] if at + 1 < len(section.head) else [""] * len(axes)
        section.check(source, _width(axes))
        rates.append(_rate(rate))
        frame, part = values[:, 0], np.nan_to_num(values[:, 1])
        time = ((frame - first) * (part.max() + 1) + part) / rates[-1] if len(sections) > 1 or part.any() else None
        if time is not None and not (steady := np.diff(time) > 0).all():
            raise InvalidValueError(f"{source}, line {section.lines[steady.argmin() + 1]}: the frames are out of order")

        # A name stands over the first of its columns, or over each of them.
        groups: list[tuple[str, dict[str, int]]] = []
        for index in range(2, _width(axes)):
            if not groups or names[index] not in ("", groups[-1][0]) or axes[index].upper() in groups[-1][1]:
                groups.append((names[index] or f"{title.lower()}{len(groups)}", {}))
            groups[-1][1][axes[index].upper()] = index
        for name, group in groups:
            place = {"trajectories": "", "objects": "T", "segments": "T"}.get(key(title))
            if place is not None and {place + axis for axis in "XYZ"} <= set(group):
                indices = [group.pop(place + axis) for axis in "XYZ"]
                turn = _vicon_rotation(section, name, group, units) if place and "RX" in group else None
                name = re.sub(r"^global (angle|position)s?\s*(\(.*?\))?\s*", "", name, flags=re.I)
                poses.append((name, section.take(indices), units[indices[0]].lower() or None, turn, time))
            for index in filter(lambda index: axes[index], group.values()):
                channels.append((name, key(title) == "devices", axes[index], values[:, index], units[index], time))

    columns = [Column("frame", frame), Column("sub frame", part)] if time is None else []
    for name, pose in zip(unique((pose[0] for pose in poses), source), poses, strict=True):
        columns += pose_columns(name, *pose[1:])
    counts = Counter(key(channel[2]) for channel in channels if channel[1])
    for name, is_device, axis, cells, unit, clock in channels:
        label = axis if is_device and counts[key(axis)] == 1 else f"{name}.{axis}"
        columns.append(Column(label, cells, unit or None, clock))
    return Table(source, columns, max(rates), lines=sections[0].lines, up="z")


def _vicon_rotation(section: Section, name: str, group: dict[str, int], units: list[str]) -> Array:
    """A body's quaternions. Three angles are a helical vector, unless the name says that they are Euler angles."""
    if "RW" in group:
        return section.take([group[f"R{axis}"] for axis in "XYZW"])
    euler = re.search(r"\(euler\W*([xyz]{3})?", name, re.I)
    order = ((euler and euler[1]) or "XYZ").upper()
    if not (unit := units[group["RX"]].lower()):
        raise ValueError(f"the angles of {name} have no unit")
    angles = section.take([group[f"R{axis}"] for axis in order]) * Unit("rad").parse(f"1 {unit}")
    return quaternions(order if euler else "helical", angles)


def qualisys(sections: list[Section], source: str) -> Table:
    """Read the 3D or 6D TSV of Qualisys Track Manager, with or without its row of names and its time columns."""
    section = sections[0]
    head, values = section.head, section.values
    settings = {key(row[0]): row[1:] for row in head}
    rate, is_6d = _rate(settings["frequency"][0]), "body_names" in settings
    names = unique(filter(None, settings["body_names" if is_6d else "marker_names"]), source)
    labels = [key(label) for label in head[-1]]
    frame, time = values[:, 0], values[:, 1]
    timed = labels[0] == "frame" or (
        (frame % 1 == 0).all()
        and (abs((time - time[0]) * rate - (frame - frame[0])) < 0.5).all()
        and (np.diff(frame) > 0).all()
    )
    starts = [index for index, label in enumerate(labels) if label == "x" or label.endswith("_x")]
    if len(starts) != len(names) or labels[0].endswith("_names"):
        # A body has a position, three angles, a residual and a matrix, and may be followed by an empty column.
        offset = 2 if timed else 0
        stride = 16 + int(np.isnan(values[:, offset + 16 : offset + 17]).all()) if is_6d else 3
        starts = [offset + stride * index for index in range(len(names))]
        section.check(source, starts[-1] + stride)
    section.check(source, max(_width(head[-1]), starts[-1] + (16 if is_6d else 3)), settings["no_of_frames"][0])
    columns = [Column("frame", frame), Column("time", time, "s")] if timed else []
    for name, start in zip(names, starts, strict=True):
        turn = None
        if is_6d:  # The matrix is stored by columns. The angles are not used, since each lab can redefine them.
            turn = quaternions("matrix", values[:, start + 7 : start + 16].reshape(len(values), 3, 3).swapaxes(1, 2))
        columns += pose_columns(name, values[:, start : start + 3], None, turn)
        for index in range(start + 3, start + 6) if is_6d and labels[starts[0] + 6] == "residual" else ():
            columns.append(Column(f"{name}.{head[-1][index - start + starts[0]]}", values[:, index], "deg"))
    return Table(source, columns, rate, lines=section.lines, up="z")


def trc(sections: list[Section], source: str) -> Table:
    """Read a TRC file, as Cortex, OpenSim and Motive write it."""
    section = sections[0]
    head, values, at = section.head, section.values, section.row("datarate")
    settings = dict(zip(map(key, head[at]), head[at + 1], strict=True))
    rate, names = _rate(settings["datarate"]), list(filter(None, head[section.row("frame#")][2:]))
    filled = np.flatnonzero(np.isfinite(values).any(axis=0))[-1] - 1
    if filled % 3:
        section.check(source, 2 + 3 * len(names))
    names += [f"unnamed{index + 1}" for index in range(filled // 3 - len(names))]
    section.check(source, 2 + 3 * len(names), settings.get("numframes", ""))
    # The times are often rounded to 1 ms, so the frame numbers are better wherever the two agree.
    time = values[0, 1] + (values[:, 0] - values[0, 0]) / rate
    time = time if (abs(time - values[:, 1]) < 1.1e-3).all() else values[:, 1]
    columns = [Column("frame", values[:, 0]), Column("time", time, "s")]
    for index, name in enumerate(unique(names, source)):
        position = values[:, 2 + 3 * index : 5 + 3 * index]
        position = position if position.shape[1] == 3 else np.full((len(values), 3), np.nan)
        columns += pose_columns(name, position, settings["units"].lower() or None)
    return Table(source, columns, rate, lines=section.lines)


def _width(row: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _rate(cell: str) -> float:
    if not (rate := as_float(cell)) > 0:
        raise ValueError(f"the rate is {cell}")
    return rate
