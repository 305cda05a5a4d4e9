"""Reading ROS 1 and ROS 2 bags. Each number in a topic's messages is a column, and each pose is a rigid body."""

import logging
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.streams import ALWAYS, Wanted, interpolated, listed, pose_columns
from softtwin.data.readers.table import Column, Table
from softtwin.errors import InvalidValueError, MissingExtraError

_BULK = re.compile(r".*/(\w*Image|PointCloud2?|LaserScan|OccupancyGrid|Path|MarkerArray|CompressedVideo|Log)")
"""The message types that hold pictures, scans, maps or text, and no signals."""
_MAX_ELEMENTS = 256
"""The longest array in a message whose elements become columns."""
_LATENCY = (-0.05, 1.0)
"""The range of times from a stamp to the message's arrival, in s, within which the sender shares the bag's clock."""
_UNITS = {"Range": {"range": "m"}}
_VENTED, _THIN_AIR = 5e3, 75e3
"""A pressure in Pa that goes below the first of these, or never reaches the second, is a gauge pressure."""
_log = logging.getLogger("softtwin")


def is_bag(path: Path) -> bool:
    """Whether a path is a ROS 1 bag, or a ROS 2 bag's folder or storage file."""
    return path.suffix.lower() in (".bag", ".db3", ".mcap") or (path / "metadata.yaml").is_file()


@dataclass
class _Stream:
    """The samples of one topic, or of one frame of tf. Times are in ns."""

    arrivals: Any = field(default_factory=lambda: array("q"))
    stamps: Any = field(default_factory=lambda: array("q"))
    fields: dict[str, Any] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    poses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields of each pose: x, y and z, and the quaternion if there is one."""
    kind: str = ""
    parent: str | None = None
    static: bool = False

    def add(self, arrival: int, message: Any) -> None:
        stamp = getattr(getattr(message, "header", None), "stamp", None)
        for name, value in self._numbers(message, ""):
            cells = self.fields[name]
            if len(cells) < len(self.arrivals):  # An array was shorter in the messages before.
                cells.extend([np.nan] * (len(self.arrivals) - len(cells)))
            cells.append(value)
        self.arrivals.append(arrival)
        self.stamps.append(stamp.sec * 10**9 + stamp.nanosec if stamp else 0)

    def _numbers(self, value: Any, name: str) -> Iterator[tuple[str, float]]:
        if isinstance(value, int | float):
            yield name, value
        elif isinstance(value, np.ndarray | list):
            if len(value) <= _MAX_ELEMENTS and not name.endswith("covariance"):
                for index, each in enumerate(value.tolist() if isinstance(value, np.ndarray) else value):
                    yield from self._numbers(each, f"{name}.{index}")
        elif kind := getattr(value, "__msgtype__", "").rpartition("/")[2]:
            if kind in ("Pose", "Transform") and name not in self.poses:
                place, turn = ("position", "orientation") if kind == "Pose" else ("translation", "rotation")
                self.poses[name] = (*(f"{name}.{place}.{a}" for a in "xyz"), *(f"{name}.{turn}.{a}" for a in "xyzw"))
            elif kind in ("Point", "Point32") and name.removesuffix(".position") not in self.poses.keys() - {name}:
                self.poses[name] = tuple(f"{name}.{axis}" for axis in "xyz")
            for part, each in vars(value).items():
                if part not in ("header", "layout") and not hasattr(type(value), part):  # The class has the constants.
                    yield from self._numbers(each, f"{name}.{part}")


def read_bag(path: Path, wanted: Wanted) -> Table:
    """Read the topics that the mapping asks for, or all topics with signals if it names none or an unknown one."""
    try:
        from rosbags import rosbag1, rosbag2
    except ImportError:
        raise MissingExtraError("Reading a ROS bag", "ros") from None

    spelled = {_dotted(name): name for name in wanted.names}
    asked = Wanted(tuple(spelled))
    streams: dict[str, _Stream] = defaultdict(_Stream)
    is_ros1 = path.suffix.lower() == ".bag"
    with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as bag:
        topics = [each for each in bag.connections if not _BULK.fullmatch(each.msgtype)]
        named = [each for each in topics if asked.under(_dotted(each.topic))]
        frames = [each for each in topics if each.msgtype.lower().endswith("/tfmessage") and each not in named]
        read = set()
        for group in (named, frames, [each for each in topics if each not in named and each not in frames]):
            found = {name for stream in streams for name in asked.under(_dotted(stream))}
            may_be_frames = group is frames and any(name == _dotted(name) for name in wanted.names)
            if not spelled or found != set(spelled) or may_be_frames:
                _read(bag, group, is_ros1, streams, asked, str(path))
                read |= {each.topic for each in group}
        if unread := sorted({each.topic for each in bag.connections} - read):
            _log.info("%s: these topics are not read: %s", path, listed(unread))

    frame_names = {
        each for name, stream in streams.items() if stream.parent is not None for each in (name, stream.parent)
    }

    def spell(label: str) -> str:
        """A topic's field under the name that the mapping gives it, unless a frame of tf has that name."""
        spelling = spelled.get(_dotted(label), label)
        return label if spelling in frame_names else spelling

    columns, frame_poses = [], {}
    for (name, stream), (time, order) in zip(streams.items(), _clocks(streams, asked, str(path)), strict=True):
        values = {}
        while stream.fields:
            part, cells = stream.fields.popitem()
            cells.extend([np.nan] * (len(stream.arrivals) - len(cells)))
            values[part] = np.frombuffer(cells)[order]
        poses = {part: np.column_stack([values[each] for each in parts]) for part, parts in stream.poses.items()}
        if stream.parent is not None:
            frame_poses[name] = (stream.parent, time, poses[".transform"])
            continue
        lengths = {each: "m" for parts in stream.poses.values() for each in parts[:3]}
        for part, cells in reversed(values.items()):
            label = name if len(values) == 1 and _dotted(name) in spelled else name + part
            unit = lengths.get(part) or _UNITS.get(stream.kind, {}).get(part[1:])
            if (stream.kind, part) == ("FluidPressure", ".fluid_pressure"):
                unit = _fluid_unit(cells, spell(label), wanted, str(path))
            columns.append(Column(spell(label), cells, unit, time))
        for part, pose in poses.items():
            label = name if len(poses) == 1 and _dotted(name + part) not in spelled else name + part
            turn = pose[:, 3:] if pose.shape[1] > 3 else None
            columns += pose_columns(spell(label), pose[:, :3], "m", turn, time)
    for name in [*frame_poses, *sorted({parent for parent, *_ in frame_poses.values()} - set(frame_poses))]:
        time, pose = _in_root(name, frame_poses)
        label = f"/{name}" if f"/{name}" in wanted.names and f"/{name}" not in streams else name
        columns += pose_columns(label, pose[:, :3].copy(), "m", pose[:, 3:], time)
    if not columns:
        raise InvalidValueError(f"{path} holds no messages with numbers")
    return Table(str(path), columns)


def _fluid_unit(pressures: Array, label: str, wanted: Wanted, source: str) -> str:
    """The unit of a FluidPressure. ROS defines it as absolute, but many drivers put a gauge pressure in it."""
    known = pressures[np.isfinite(pressures) & (pressures != 0)]  # A sensor may report zero until it is ready.
    absolute = len(known) > 0.9 * len(pressures) and known.min() > _VENTED and known.max() > _THIN_AIR
    if wanted.under(label) and absolute:
        warning = "%s: %s is a FluidPressure, which ROS defines as absolute. If it is gauge, end its rule in [Pa(g)]"
        _log.warning(warning, source, label)
    elif wanted.under(label):
        _log.info("%s: %s is a FluidPressure, but its values are not those of an absolute pressure", source, label)
    return "Pa(a)" if absolute else "Pa"


def _dotted(name: str) -> str:
    """Spell a field's path in one way, so that "/a/b/data/0" and "a/b.data.0" are the same."""
    return re.sub(r"[/.\[\]]+", ".", name).strip(".")


def _read(bag: Any, group: list[Any], is_ros1: bool, streams: dict[str, _Stream], asked: Wanted, source: str) -> None:
    decoders = {}
    for each in group:
        try:
            store = _types(each)
            decoders[each.id] = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        except Exception as error:
            _unreadable(each.topic, error, asked, source)
    if not decoders:
        return  # The library takes an empty list to mean every topic.
    broken: dict[str, int] = defaultdict(int)
    for connection, arrival, raw in bag.messages([each for each in group if each.id in decoders]):
        try:
            message = decoders[connection.id](raw, connection.msgtype)
        except Exception:
            broken[connection.topic] += 1
            continue
        if connection.msgtype.lower().endswith("/tfmessage"):
            for each in message.transforms:
                stream = streams[each.child_frame_id.lstrip("/")]
                stream.parent, stream.static = each.header.frame_id.lstrip("/"), connection.topic.endswith("_static")
                stream.add(arrival, each)
        else:
            stream = streams["/" + connection.topic.lstrip("/")]
            stream.kind = connection.msgtype.rpartition("/")[2]
            stream.add(arrival, message)
    for topic, count in broken.items():
        _log.warning("%s: %d messages of %s do not match their type, and are left out", source, count, topic)


def _unreadable(topic: str, error: Exception, asked: Wanted, source: str) -> None:
    if asked.under(_dotted(topic)):
        raise InvalidValueError(f"{source}: the topic {topic} cannot be read: {error}")
    _log.warning("%s: the topic %s is left out: %s", source, topic, error)


def _types(connection: Any) -> Any:
    """The types of a topic, from the definitions in the bag. Older ROS 2 bags have none, and get the standard types."""
    from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

    definition, name = connection.msgdef, connection.msgtype
    if not definition.data:
        store = get_typestore(Stores.ROS2_HUMBLE)
        if name not in store.fielddefs:
            raise ValueError(f"the bag does not define its type {name}. Record it as MCAP, which does")
        return store
    if definition.format.name == "IDL":
        parts = re.split(r"={80}\nIDL: .*\n", definition.data)
        types = {key: value for part in parts if part.strip() for key, value in get_types_from_idl(part).items()}
    else:
        types = get_types_from_msg(definition.data, name)
    # The library generates Python from these definitions, so a type's name must be nothing but a name.
    if not all(re.fullmatch(r"[\w/]+", each, re.ASCII) for each in (name, *types)):
        raise ValueError(f"{name!r} is not the name of a message type")
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    return store


def _clocks(streams: dict[str, _Stream], asked: Wanted, source: str) -> Iterator[tuple[Array, Any]]:
    """Each stream's times in s, and the order of its samples.

    The times are the stamps if they advance, or else the times of arrival. Stamps from another computer's clock are
    shifted onto the bag's.
    """
    shifts = [0.0]
    for name, stream in streams.items():
        arrivals, stamps = (np.frombuffer(each, np.int64) / 1e9 for each in (stream.arrivals, stream.stamps))
        if stream.static:
            yield ALWAYS, slice(-1, None)
            continue
        time, lags = arrivals, arrivals - stamps
        if len(np.unique(stamps)) > len(stamps) / 2 and stamps[1:].all() and stamps.any() and not _restarts(stamps):
            lag = float(np.median(lags))
            shift = next((each for each in shifts if _LATENCY[0] < lag - each < _LATENCY[1]), None)
            if shift is None:
                shifts.append(shift := float(lags.min()))
            if shift and asked.under(_dotted(name)):
                _log.info("%s: %s is stamped by another clock, and is shifted by %.3f s", source, name, shift)
            time = stamps + shift
        order = slice(None) if (np.diff(time) >= 0).all() else np.argsort(time, kind="stable")
        yield time[order], order


def _restarts(stamps: Array) -> bool:
    """Whether the stamps jump back by more than messages can be late, as when their sender restarts."""
    return bool((np.diff(stamps) < -_LATENCY[1]).any())


def _in_root(name: str, frames: dict[str, tuple[str, Array, Array]]) -> tuple[Array, Array]:
    """The times and poses (T, 7) of a frame of tf, in the frame at the root of its tree."""
    from scipy.spatial.transform import Rotation

    chain: list[tuple[Array, Array]] = []
    while name in frames and len(chain) <= len(frames):
        chain.append(frames[name][1:])
        name = frames[name][0]
    time = max((clock for clock, _ in chain), key=len, default=ALWAYS)
    pose = np.tile([0.0, 0, 0, 0, 0, 0, 1], (len(time), 1))
    for clock, link in chain:
        if clock is not time:
            turn = pose_columns("", np.ones((len(link), 3)), None, link[:, 3:])[3:]
            parts = [*link[:, :3].T, *(column.cells for column in turn)]
            link = np.column_stack([interpolated(time, clock, part) for part in parts])
        known = np.isfinite(pose + link).all(axis=1) & link[:, 3:].any(axis=1)
        pose[~known] = np.nan
        if known.any():
            parent = Rotation.from_quat(link[known, 3:])
            pose[known, :3] = link[known, :3] + parent.apply(pose[known, :3])
            pose[known, 3:] = (parent * Rotation.from_quat(pose[known, 3:])).as_quat()
    return time, pose
