"""A recording's traces over time, and its frames: the robot's sketch beside what its cameras saw."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.data.recording import Arrays
from softtwin.envs.drawing import SIZE, Sketch, sketch_of
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.plotting.scene import Named
from softtwin.lab.reports.plots import legend_above, literal, stacked_panels
from softtwin.lab.view.traces import Traces, color_of, traces
from softtwin.registry import find_robot, is_robot
from softtwin.sim import Twin
from softtwin.sim.catalog import sensor_of, twin_from_text

MOST_POINTS = 10_000
"""The most rows that a line shows."""

_MOST_LABELS, _LEGEND_COLUMNS = 9, 5


def opened(recording: Recording | FilePath) -> AbstractContextManager[Recording]:
    """Open a recording's path for the length of a `with` block. One that is open already stays open."""
    return nullcontext(recording) if isinstance(recording, Recording) else Recording(recording)


def stored_twin(recording: Recording) -> Twin | None:
    """Return the twin that described the recorded rig, if the recording holds one."""
    header = recording.header
    return twin_from_text(header.parameters, recording.path) if is_robot(header.robot) else None


class _Traces(NamedTuple):
    """A recording's plots. The times and the lines have a NaN between episodes, so that no line joins two."""

    plots: Traces
    times: Array
    timed: bool

    def draw(self, axes: Axes, values: Array, color: str, dashed: bool = False) -> Any:
        style = "." if not self.timed else "--" if dashed else "-"
        return axes.plot(self.times, values, style, color=color, lw=1, ms=3)[0]


def plot_recordings(named: Named, axes: Any = None) -> Figure:
    """Plot each axis of the pose, and each other quantity, over time. Several recordings share those plots."""
    found = []
    for name, source in named:
        with opened(source) as recording:
            rows = np.s_[: len(recording) : math.ceil(len(recording) / MOST_POINTS) or 1]
            keys = [key for key in recording.units if recording[key].dtype.kind in "biuf" and recording[key].ndim < 3]
            channels = {"time": np.arange(len(recording))[rows]} | {key: recording[key][rows] for key in keys}
            if not len(recording) or not (own := _traces(recording, channels)).plots:
                raise InvalidValueError(f"{recording.path} has no poses, pressures or other quantities to plot")
            found.append((name or literal(Path(recording.path).name), own))
    return _plot_one(own, axes) if len(found) == 1 else _plot_several(found, axes)


def plot_traces(recording: Recording, channels: Arrays) -> Figure | None:
    """Plot some rows of a recording, if they hold anything to plot."""
    found = _traces(recording, channels)
    return _plot_one(found, None) if found.plots else None


def _traces(recording: Recording, channels: Arrays) -> _Traces:
    starts = np.flatnonzero(np.diff(channels.get("episode", [0]))) + 1
    starts = starts if 4 * len(starts) < len(channels["time"]) else starts[:0]
    plots = {
        title: {label: np.insert(values, starts, np.nan) for label, values in lines.items()}
        for title, lines in traces(recording.header.robot, recording.units, channels).items()
        if np.any(list(lines.values()))
    }
    return _Traces(plots, np.insert(channels["time"].astype(float), starts, np.nan), "time" in recording)


def _labelled(axes: Any, titles: Sequence[str], timed: bool) -> dict[str, Any]:
    """Return new or given axes by their plots' titles. Fewer axes than plots take the first ones."""
    axes = np.ravel(stacked_panels(len(titles))[1] if axes is None else axes)[: len(titles)]
    if not len(axes) or not all(isinstance(each, Axes) for each in axes):
        raise InvalidValueError("ax must be Matplotlib axes, or a list of them with one for each plot")
    for each, title in zip(axes, titles, strict=False):
        each.set_ylabel(title, parse_math=False)
    axes[-1].set_xlabel("time (s)" if timed else "row")
    return dict(zip(titles, axes, strict=False))


def _plot_one(found: _Traces, axes: Any) -> Figure:
    for title, each in _labelled(axes, list(found.plots), found.timed).items():
        lines = found.plots[title]
        drawn = [found.draw(each, lines[label], color_of(label, position)) for position, label in enumerate(lines)]
        if 1 < len(lines) <= _MOST_LABELS:
            legend_above(each, drawn, [literal(label) for label in lines], ncols=_LEGEND_COLUMNS)
    figure: Figure = each.figure.figure
    return figure


def _plot_several(found: list[tuple[str, _Traces]], axes: Any) -> Figure:
    """Give each recording one colour. Its reference is dashed, and its true pose stands for the measured one."""
    if len({own.timed for _, own in found}) > 1:
        raise InvalidValueError("only some of these recordings have times, so they cannot share a plot")
    titles = list(dict.fromkeys(title for _, own in found for title in own.plots))
    panels = _labelled(axes, titles, found[0][1].timed)
    for number, (_, own) in enumerate(found):
        for title, each in panels.items():
            for label, values in (lines := own.plots.get(title, {})).items():
                if label != "measured" or "true" not in lines:
                    own.draw(each, values, f"C{number}", dashed=label == "reference")
    swatches = [Line2D([], [], color=f"C{number}") for number in range(len(found))]
    legend_above(panels[titles[0]], swatches, [name for name, _ in found], ncols=_LEGEND_COLUMNS)
    figure: Figure = each.figure.figure
    return figure


def can_film(recording: Recording) -> bool:
    """Return whether a recording has images, or the poses of a known robot."""
    return "images" in recording or _pose_channel(recording) is not None


def film_recording(recording: Recording, rows: Iterable[int], twin: Twin | None = None) -> Iterator[NDArray[np.uint8]]:
    """Yield an RGB frame for each row, of `twin` or else of the recording's own. The frame says what is missing."""
    if not can_film(recording):
        raise InvalidValueError(f"{recording.path} has neither the poses of a known robot nor images to show")
    if twin and twin.robot != recording.header.robot:
        raise InvalidValueError(f"{recording.path} is of the robot {recording.header.robot!r}, not {twin.robot!r}")
    twin, poses = twin or stored_twin(recording), _pose_channel(recording)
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
            if twin is None:
                sketch.text("drawn as the default robot: the file has no twin", 10, SIZE - 10)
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
