"""Figures that pyplot does not hold, and the plot of a tracking run."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from softtwin.data import Recording
from softtwin.registry import find_robot
from softtwin.units import SHOWN


class ShownFigure(Figure):
    """A Matplotlib figure that pyplot does not hold, and that still shows in a notebook or a window."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and open it in a window."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            pyplot.figure(FigureClass=lambda *_, **__: self)  # type: ignore[arg-type]
        pyplot.show()


def panels(rows: int = 1, columns: int = 1, height: float = 3.0, **sharing: Any) -> tuple[Figure, Sequence[Any]]:
    """Create a figure as wide as a report, and return it with its axes in reading order."""
    figure = ShownFigure(figsize=(9, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **sharing).ravel().tolist()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def stacked_panels(count: int) -> tuple[Figure, Sequence[Any]]:
    """Create a figure with `count` panels above one another, which share their x axis."""
    return panels(count, height=0.6 + 1.7 * count, sharex=True)


def legend_above(axes: Any, *entries: Any, ncols: int = 3, **style: Any) -> None:
    """Put a legend above a panel's right corner, where it hides no line. The arguments are Matplotlib's."""
    axes.legend(*entries, loc="lower right", bbox_to_anchor=(1, 0.95), ncols=ncols, frameon=False, **style)


def literal(label: str) -> str:
    """Escape a label, so that Matplotlib does not read its dollar signs as mathematics."""
    return label.replace("$", r"\$")


def tracking_plot(recording: Recording) -> Figure:
    """Plot each axis of a recorded run against its reference, with the pressures below."""
    robot = find_robot(recording.header.robot)
    unit, factor = SHOWN[robot.unit]
    time, episode = recording["time"][:], recording["episode"][:]
    pose_name = "true_pose" if "true_pose" in recording else "pose"
    # A gap between episodes keeps the lines from joining across a reset.
    starts = np.flatnonzero(np.diff(episode)) + 1
    time, reference, pose, pressures = (
        np.insert(values, starts, np.nan, axis=0)
        for values in (time, recording["reference"][:], recording[pose_name][:], recording["pressures"][:])
    )
    names = robot.axis_names(pose.shape[1])
    figure, axes = panels(len(names) + 1, height=1.9 * (len(names) + 1), sharex=True)
    for index, name in enumerate(names):
        axes[index].plot(time, factor * reference[:, index], color="C1", linewidth=1.2, label="reference")
        axes[index].plot(time, factor * pose[:, index], color="C0", label=pose_name.replace("_", " "))
        axes[index].set_ylabel(f"{name.replace('_', ' ')} ({unit})")
    for index, name in enumerate(robot.chamber_names(pressures.shape[1])):
        axes[-1].plot(time, pressures[:, index] / 1e3, color=f"C{index + 2}", linewidth=1, label=name)
    axes[-1].set(xlabel="time (s)", ylabel="pressure (kPa)")
    for each in (axes[0], axes[-1]):
        each.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False)
    return figure
