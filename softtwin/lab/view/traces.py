"""What a view or a replay draws of a recording's channels, and what the twin predicts for them."""

from collections.abc import Mapping

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import channels_of
from softtwin.data.recording import Arrays
from softtwin.envs.rigs import at_rate
from softtwin.sim import Twin
from softtwin.units import SHOWN

Traces = dict[str, dict[str, Array]]
"""Each plot's lines, by the plot's title and the line's label."""

_POSES = {"reference": "reference", "pose": "measured", "true_pose": "true", "predicted": "twin's prediction"}
_COLORS = ("#ff7f0e", "#1f77b4", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf")
_LONGEST_GAP = 500
"""Steps that the twin takes to catch up after missing rows."""


def traces(robot: str, units: Mapping[str, str], channels: Arrays) -> Traces:
    """A plot for each axis of the pose, and one for each other quantity, in the units that people read."""
    known, plots = channels_of(robot), Traces()
    for name in sorted(channels, key=lambda name: list(_POSES).index(name) if name in _POSES else len(_POSES)):
        like = "pose" if name in _POSES else name
        if (si := units.get(name, units.get(like))) not in SHOWN or channels[name].ndim > 2:
            continue
        unit, scale = SHOWN[si]
        columns = scale * channels[name].reshape(len(channels[name]), -1).T
        labels = known[like].columns if like in known else ()
        if len(labels) < len(columns):
            labels = (like,) if len(columns) == 1 else tuple(f"{like} {index}" for index in range(len(columns)))
        for label, values in zip(labels, columns, strict=False):
            title, line = (label, _POSES[name]) if name in _POSES else (name, label)
            plots.setdefault(f"{title} ({unit})", {})[line] = values
    return plots


def color_of(label: str, index: int) -> str:
    """Of a plot's line. Each of a pose's lines has its own, whichever others there are."""
    poses = list(_POSES.values())
    return _COLORS[poses.index(label) if label in poses else index % len(_COLORS)]


def markers_of(channels: Arrays) -> Array | None:
    """Any markers, or a backbone's points, as (rows, points, 3) in mm. Those in a plane get z = 0."""
    markers = channels.get("markers", channels.get("backbone"))
    if markers is None or markers.ndim != 3 or markers.shape[2] > 3:
        return None
    return SHOWN["m"][1] * np.pad(markers, ((0, 0), (0, 0), (0, 3 - markers.shape[2])))


class Prediction:
    """The twin, running freely on a rig's setpoints. It starts each episode at rest, and never sees the pose."""

    def __init__(self, twin: Twin, dt: float) -> None:
        self._rig = at_rate(twin.rig(), 1 / dt)
        self._time, self._episode = 0.0, None

    def __call__(self, channels: Arrays) -> Array:
        """The poses for the next rows, which need `time` and `setpoints`, and may have `episode` and `payload`.

        Rows with `missed_steps` are from a rig, which keeps its old setpoints until one step before each row.
        """
        times, rig = channels["time"], self._rig
        episodes, payloads = (channels.get(name, np.zeros(len(times))) for name in ("episode", "payload"))
        steps = np.rint(np.diff(times, prepend=self._time) / rig.spec.dt).clip(0, _LONGEST_GAP).astype(int)
        poses = np.empty((len(times), rig.spec.pose_size))
        for row, setpoints in enumerate(channels["setpoints"][:, None]):
            if episodes[row] != self._episode:
                rig.set_load(payloads[row])
                self._episode, self._reading, self._held = episodes[row], rig.reset(0), np.zeros_like(setpoints)
            for left in reversed(range(steps[row])):
                self._reading = rig.step(self._held if left and "missed_steps" in channels else setpoints)
            self._held = setpoints
            poses[row] = self._reading.true_pose
        self._time = times[-1]
        return poses
