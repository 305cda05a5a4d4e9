"""Reading the markers, rigid bodies and analog channels of a C3D file."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO

import c3d
import numpy as np

from softtwin.data.readers.streams import pose_columns, quaternions, unique
from softtwin.data.readers.table import Column, Table
from softtwin.errors import InvalidValueError

_BLOCK = 512
_FULL = 65_535
"""The largest frame number that the header can hold."""
_log = logging.getLogger("softtwin")


class _Reader(c3d.Reader):
    """The library's reader, made to accept what real systems write, and to read the frames that the file holds.

    The library refuses a file that repeats a parameter, or whose header and parameters differ by as little as a
    rounding error.
    """

    first_frame, last_frame = 1, 0

    def _check_metadata(self) -> None:
        pass

    def add_group(self, *args: Any, **options: Any) -> Any:
        group = super().add_group(*args, **options)
        add = group.add_param
        group.add_param = lambda name, **content: group.get(name) or add(name, **content)
        return group

    def get(self, group: Any, default: Any = None) -> Any:
        found = super().get(group, default)
        return default if getattr(found, "total_bytes", None) == 0 else found

    @cached_property
    def analog_used(self) -> int:
        return self.number("ANALOG:USED", int(self.header.analog_count) // max(1, int(self.header.analog_per_frame)))

    @cached_property
    def analog_per_frame(self) -> int:
        if not self.analog_used:
            return 0
        return round(self.analog_rate / self.point_rate) or int(self.header.analog_count) // self.analog_used

    @cached_property
    def analog_format_unsigned(self) -> bool:
        """Whether the samples are unsigned. An offset near the middle of that range shows it, whatever FORMAT says."""
        offsets = self.get("ANALOG:OFFSET")
        is_midrange = offsets and offsets.bytes_per_element == 2 and offsets.int16_array.min() < -30_000
        return bool(is_midrange) or self.analog_format == "UNSIGNED"

    def get_analog_transform_parameters(self) -> tuple[float, Any, Any]:
        kind = "uint16_array" if self.analog_format_unsigned else "int16_array"
        scales = [value for part in self.parts("ANALOG:SCALE") for value in part.float_array.flat]
        offsets = [
            value
            for part in self.parts("ANALOG:OFFSET")
            for value in getattr(part, "float_array" if part.bytes_per_element == 4 else kind).flat
        ]
        used, gain = self.analog_used, self.get("ANALOG:GEN_SCALE")
        scales, offsets = (scales + [1] * used)[:used], (offsets + [0] * used)[:used]
        return gain.float_value if gain else 1.0, np.array(scales, float), np.array(offsets, float)

    def parts(self, name: str) -> Iterator[Any]:
        """A parameter, and its continuations NAME2, NAME3 and so on, which a list of more than 255 needs."""
        return takewhile(bool, (self.get(f"{name}{index if index > 1 else ''}") for index in count(1)))

    def texts(self, name: str) -> list[str]:
        """A list of strings, without their padding."""
        return [text.replace("\0", " ").strip() for part in self.parts(name) for text in part.string_array.flat]

    def labels(self, group: str, used: int) -> list[str]:
        """The name of each point or channel, or its number if it has none."""
        names = self.texts(f"{group}:LABELS") + [""] * used
        return [name or f"{group.lower()}{index}" for index, name in enumerate(names[:used])]

    def number(self, name: str, default: int = 0) -> int:
        """A count, which some systems store as a float."""
        if not (parameter := self.get(name)):
            return default
        return int(parameter.float_value if parameter.bytes_per_element == 4 else parameter.uint16_value)

    def promised_frames(self) -> int | None:
        """The number of frames that the file states, or None if its 16-bit counter is full."""
        first, last = int(self.header.first_frame), int(self.header.last_frame)
        stated = self.number("POINT:FRAMES") or last - first + 1
        longer = [stated, self.number("POINT:LONG_FRAMES")]
        if all(ends := [self.get(f"TRIAL:ACTUAL_{end}_FIELD") for end in ("START", "END")]):
            start, end = (int(each.uint16_array.flat[0]) + (int(each.uint16_array.flat[1]) << 16) for each in ends)
            if end >= _FULL:
                return end - start + 1
        return None if _FULL in (last, stated) and max(longer) <= _FULL else max(longer)


def read_c3d(path: Path) -> Table:
    """Read a C3D file. Beside markers, an analog channel is averaged over each frame; alone, it keeps its own rate."""
    with path.open("rb") as file:
        if file.read(2)[1:] != b"\x50":
            raise InvalidValueError(f"{path} is not a C3D file")
        reader = _Reader(file)
        points, analog = _frames(reader, path)
        unit = next(iter(reader.texts("POINT:UNITS")), "").lower() or None
        unit = "m" if unit == "mete" else unit  # The standard gives the unit four letters.
        bodies = _rotations(reader, file, len(points))
    rate, (markers, channels) = float(reader.point_rate), (points.shape[1], analog.shape[2])
    names = reader.labels("POINT", markers) + reader.labels("ROTATION", bodies.shape[1])
    names = unique(names, str(path))
    columns = [each for index in range(markers) for each in pose_columns(names[index], points[:, index], unit)]
    for name, body in zip(names[markers:], bodies.swapaxes(0, 1), strict=True):
        columns += pose_columns(name, body[:, :3, 3], unit, quaternions("matrix", body[:, :3, :3]))
    if channels:
        samples = analog.mean(axis=1) if columns else analog.reshape(-1, channels)
        rate *= len(samples) / len(analog)
        units = reader.texts("ANALOG:UNITS") + [""] * channels
        for index, name in enumerate(unique(reader.labels("ANALOG", channels), str(path))):
            columns.append(Column(name, samples[:, index], units[index] or None))
    return Table(str(path), columns, rate, up="z")


def _frames(reader: _Reader, path: Path) -> tuple[Any, Any]:
    """The points (frames, markers, 3) and the analog samples (frames, samples, channels)."""
    markers, samples = int(reader.point_used), reader.analog_per_frame
    channels = int(reader.analog_used) if samples else 0
    size = (4 * markers + samples * channels) * (4 if reader.point_scale < 0 else 2)
    promised = reader.promised_frames()
    stored = (path.stat().st_size - _BLOCK * (reader.header.data_block - 1)) // size if size else promised or 0
    frames = min(stored, promised or stored)
    if frames <= 0:
        raise InvalidValueError(f"{path} holds no frames")
    if promised and frames < promised:
        _log.warning("%s is cut short: its header promises %d frames, and it holds %d", path, promised, frames)
    points, analog = np.empty((frames, markers, 3), np.float32), np.empty((frames, samples, channels))
    reader.last_frame = frames if size else 0
    for number, frame, values in reader.read_frames(copy=False):
        points[number - 1] = np.where(frame[:, 3:4] < 0, np.nan, frame[:, :3])
        if channels:
            analog[number - 1] = values.T
    if promised is None:  # The last block is padded with zeros, which are not frames.
        while frames > max(1, stored - _BLOCK // size) and not points[frames - 1].any():
            if not markers and np.ptp(analog[frames - 1 :].reshape(-1, channels), axis=0).any():
                break
            frames -= 1
    return points[:frames], analog[:frames]


def _rotations(reader: _Reader, file: BinaryIO, frames: int) -> Any:
    """The pose of each rigid body, as matrices of shape (frames, bodies, 4, 4)."""
    bodies, ratio = reader.number("ROTATION:USED"), max(1, reader.number("ROTATION:RATIO", 1))
    poses = np.full((frames, bodies, 4, 4), np.nan)
    if bodies:
        file.seek(_BLOCK * (reader.number("ROTATION:DATA_START") - 1))
        values = np.fromfile(file, "<f4", frames * ratio * bodies * 17)
        values = values[: len(values) - len(values) % (bodies * 17)].reshape(-1, bodies, 17)[::ratio]
        values[values[..., 16] < 0] = np.nan  # The last number is the pose's reliability.
        poses[: len(values)] = values[..., :16].reshape(-1, bodies, 4, 4).swapaxes(2, 3)
    return poses
