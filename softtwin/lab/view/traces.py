"""The lines that a view or a replay plots for a recording's channels, including the twin's prediction."""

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
"""The most steps that the prediction simulates across a gap in the rows."""


def traces(robot: str, units: Mapping[str, str], channels: Arrays) -> Traces:
    """Group channels into plots, one for each axis of the pose and one for each other quantity, in display units."""
    known, plots = channels_of(robot), Traces()
    for name in sorted(channels, key=lambda name: list(_POSES).index(name) if name in _POSES else len(_POSES)):
        channel = "pose" if name in _POSES else name
        if (si := units.get(name, units.get(channel))) not in SHOWN or channels[name].ndim > 2:
            continue
        unit, scale = SHOWN[si]
        columns = scale * channels[name].reshape(len(channels[name]), -1).T
        labels = known[channel].columns if channel in known else ()
        if len(labels) < len(columns):
            labels = (channel,) if len(columns) == 1 else tuple(f"{channel} {index}" for index in range(len(columns)))
        for label, values in zip(labels, columns, strict=False):
            title, line = (label, _POSES[name]) if name in _POSES else (name, label)
            plots.setdefault(f"{title} ({unit})", {})[line] = values
    return plots


def color_of(label: str, index: int) -> str:
    """The colour of a plot's line. The reference, measured, true and predicted poses each have a fixed colour."""
    poses = list(_POSES.values())
    return _COLORS[poses.index(label) if label in poses else index % len(_COLORS)]


def markers_of(channels: Arrays) -> Array | None:
    """The markers or backbone points as (rows, points, 3) in mm, or None. Planar points get z = 0."""
    markers = channels.get("markers", channels.get("backbone"))
    if markers is None or markers.ndim != 3 or markers.shape[2] > 3:
        return None
    return SHOWN["m"][1] * np.pad(markers, ((0, 0), (0, 0), (0, 3 - markers.shape[2])))


class Prediction:
    """Runs the twin open loop on a rig's setpoints.

    It starts each episode at rest, and never sees the measured pose.
    """

    def __init__(self, twin: Twin, dt: float) -> None:
        self._rig = at_rate(twin.rig(), 1 / dt)
        self._time, self._episode = 0.0, None

    def __call__(self, channels: Arrays) -> Array:
        """Predict the poses of the next rows, which need `time` and `setpoints`, and may have `episode` and `payload`.

        Rows with `missed_steps` come from a real-time rig, which holds its old setpoints until one step before each
        row.
        """
        times, rig = channels["time"], self._rig
        episodes, payloads = (channels.get(name, np.zeros(len(times))) for name in ("episode", "payload"))
        steps = np.rint(np.diff(times, prepend=self._time) / rig.spec.dt).clip(0, _LONGEST_GAP).astype(int)
        poses = np.empty((len(times), rig.spec.pose_size))
        for row, setpoints in enumerate(channels["setpoints"][:, None]):
            if episodes[row] != self._episode:
                rig.set_load(payloads[row])
                self._episode, self._reading, self._held = episodes[row], rig.reset(0), np.zeros_like(setpoints)
            for remaining in reversed(range(steps[row])):
                self._reading = rig.step(self._held if remaining and "missed_steps" in channels else setpoints)
            self._held = setpoints
            poses[row] = self._reading.true_pose
        self._time = times[-1]
        return poses
