"""A recording's traces over time, and its frames: the robot's sketch beside what its cameras saw."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from softtwin.data import Recording
from softtwin.data.recording import Arrays
from softtwin.envs.drawing import SIZE, Sketch, sketch_of
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.reports.plots import legend_above, literal, stacked_panels
from softtwin.lab.view.traces import color_of, traces
from softtwin.registry import find_robot, is_robot
from softtwin.sim import Twin
from softtwin.sim.catalog import sensor_of, twin_from_text

MOST_POINTS = 10_000
"""The most rows that a line shows."""

_MOST_LABELS = 4


def opened(recording: Recording | FilePath) -> AbstractContextManager[Recording]:
    """Open a recording's path for the length of a `with` block. One that is open already stays open."""
    return nullcontext(recording) if isinstance(recording, Recording) else Recording(recording)


def stored_twin(recording: Recording) -> Twin | None:
    """Return the twin that described the recorded rig, if the recording holds one."""
    header = recording.header
    return twin_from_text(header.parameters, recording.path) if is_robot(header.robot) else None


def plot_recording(source: Recording | FilePath, axes: Any = None) -> Figure:
    """Plot each axis of a recording's pose, and each other quantity, over time."""
    with opened(source) as recording:
        rows = np.s_[: len(recording) : math.ceil(len(recording) / MOST_POINTS) or 1]
        names = [name for name in recording.units if recording[name].dtype.kind in "biuf" and recording[name].ndim < 3]
        channels = {"time": np.arange(len(recording))[rows]} | {name: recording[name][rows] for name in names}
        if not len(recording) or (figure := plot_traces(recording, channels, axes)) is None:
            raise InvalidValueError(f"{recording.path} has no poses, pressures or other quantities to plot")
        return figure


def plot_traces(recording: Recording, channels: Arrays, axes: Any = None) -> Figure | None:
    """Plot some rows of a recording, if they hold anything to plot. Fewer `axes` than plots take the first ones."""
    plots = traces(recording.header.robot, recording.units, channels)
    if not (plots := {title: lines for title, lines in plots.items() if np.any(list(lines.values()))}):
        return None
    timed = "time" in recording
    # A gap between episodes keeps the lines from joining across a reset.
    starts = np.flatnonzero(np.diff(channels.get("episode", [0]))) + 1
    starts = starts if 4 * len(starts) < len(channels["time"]) else starts[:0]
    times = np.insert(channels["time"].astype(float), starts, np.nan)
    if axes is None:
        _, axes = stacked_panels(len(plots))
    axes = np.ravel(axes)[: len(plots)]
    for each, (title, lines) in zip(axes, plots.items(), strict=False):
        style = "-" if timed else "."
        drawn = [
            each.plot(times, np.insert(values, starts, np.nan), style, color=color_of(label, position), lw=1, ms=3)[0]
            for position, (label, values) in enumerate(lines.items())
        ]
        each.set_ylabel(title, parse_math=False)
        if 1 < len(lines) <= _MOST_LABELS:
            legend_above(each, drawn, [literal(label) for label in lines], ncols=_MOST_LABELS)
    axes[-1].set_xlabel("time (s)" if timed else "row")
    figure: Figure = axes[0].figure.figure
    return figure


def can_film(recording: Recording) -> bool:
    """Return whether a recording has images, or the poses of a known robot."""
    return "images" in recording or _pose_channel(recording) is not None


def film_recording(recording: Recording, rows: Iterable[int]) -> Iterator[NDArray[np.uint8]]:
    """Yield an RGB frame for each row. Where the pose is missing, the robot's part of the frame says so."""
    if not can_film(recording):
        raise InvalidValueError(f"{recording.path} has neither the poses of a known robot nor images to show")
    twin, poses = stored_twin(recording), _pose_channel(recording)
    robot = find_robot(recording.header.robot) if poses else None
    rig, described = SimpleNamespace(spec=SimpleNamespace(twin=twin)), twin or (robot and robot.default_twin())
    for row in rows:
        parts = [_cameras(recording["images"][row])] if "images" in recording else []
        if robot and poses:
            pair = [recording[name][row] for name in (poses, "reference" if "reference" in recording else poses)]
            if np.isfinite(pair).all():
                sketch = sketch_of(robot, described, rig, 0, *sensor_of(twin).to_body(pair))
            else:
                (sketch := Sketch((0, 0), 1)).text("no pose", SIZE // 2 - 25, SIZE // 2)
            parts.insert(0, sketch.pixels)
        frame = np.hstack(parts)
        stamp = f"{recording['time'][row]:.2f} s" if "time" in recording else f"row {row}"
        cv2.putText(frame, stamp, (10, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (128, 128, 128), 1, cv2.LINE_AA)
        yield frame


def _pose_channel(recording: Recording) -> str | None:
    return next(
        (name for name in ("true_pose", "pose") if name in recording and is_robot(recording.header.robot)), None
    )


def _cameras(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Stack the cameras' images vertically, in RGB, scaled to the height of the robot's drawing."""
    column = np.vstack(list(images))
    column = cv2.resize(column, (round(SIZE * column.shape[1] / len(column)), SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(column if column.ndim == 3 else cv2.cvtColor(column, cv2.COLOR_GRAY2RGB))
