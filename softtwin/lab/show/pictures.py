"""The pictures of a replay report: an animation of the robot and its cameras, and plots of every quantity."""

import math
from collections.abc import Iterable
from types import SimpleNamespace

import cv2
import numpy as np
from numpy.typing import NDArray

from softtwin.data import Recording
from softtwin.data.recording import Arrays
from softtwin.envs.drawing import SIZE, sketch_of
from softtwin.lab.reports.html import Picture
from softtwin.lab.reports.plots import panels
from softtwin.lab.view.traces import Prediction, color_of, markers_of, traces
from softtwin.registry import find_robot, is_robot
from softtwin.sim import Twin
from softtwin.sim.catalog import sensor_of

_MAX_POINTS, _MAX_FRAMES, _MAX_LABELS = 10_000, 100, 4
_FRAME_SECONDS = 0.1


def pictures(recording: Recording, blocks: Iterable[Arrays], twin: Twin | None, follow: bool) -> list[Picture]:
    """Draw the replay from the recording's `blocks` of rows. With `follow`, the plots include the twin's prediction."""
    stride = math.ceil(len(recording) / _MAX_POINTS)
    predict = Prediction(twin, recording.header.dt) if twin and follow else None
    kept, first = [], 0
    for block in blocks:
        if predict:
            block["predicted"] = predict(block)
        kept.append({name: values[-first % stride :: stride].copy() for name, values in block.items()})
        first += len(block["time"])
    channels = {name: np.concatenate([block[name] for block in kept]) for name in kept[0]}
    made = _animation(recording, channels, stride, twin), _markers(channels), _plots(recording, channels, stride)
    return [picture for picture in made if picture]


def _animation(recording: Recording, channels: Arrays, stride: int, twin: Twin | None) -> Picture | None:
    times, timed = channels["time"], "time" in recording
    count = min(_MAX_FRAMES, len(times), 1 + round(np.ptp(times) / _FRAME_SECONDS))
    robot = find_robot(recording.header.robot) if is_robot(recording.header.robot) else None
    poses = channels.get("true_pose", channels.get("pose"))
    rig, frames = SimpleNamespace(spec=SimpleNamespace(twin=twin)), []
    for row in np.linspace(0, len(times) - 1, count).round().astype(int):
        parts = [_cameras(recording["images"][row * stride])] if "images" in recording else []
        if robot and poses is not None and np.isfinite(poses[row]).all():
            pose, reference = sensor_of(twin).to_body([poses[row], channels.get("reference", poses)[row]])
            parts.insert(0, sketch_of(robot, twin or robot.default_twin(), rig, 0, pose, reference).pixels)
        if parts:
            frames.append(frame := np.hstack(parts))
            stamp = f"{times[row]:.2f} s" if timed else f"row {times[row]}"
            cv2.putText(frame, stamp, (10, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (128, 128, 128), 1, cv2.LINE_AA)
    frames = [frame for frame in frames if frame.shape[1] == max(each.shape[1] for each in frames)]
    caption = f"The whole recording in {len(frames)} frames."
    return Picture.of_frames(frames, _FRAME_SECONDS, caption) if frames else None


def _cameras(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Stack the cameras' images vertically, in RGB, scaled to the height of the robot's drawing."""
    column = np.vstack(list(images))
    column = cv2.resize(column, (round(SIZE * column.shape[1] / len(column)), SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(column if column.ndim == 3 else cv2.cvtColor(column, cv2.COLOR_GRAY2RGB))


def _markers(channels: Arrays) -> Picture | None:
    if (markers := markers_of(channels)) is None:
        return None
    planes = "yz" if markers[..., 2].any() else "y"
    figure, axes = panels(columns=len(planes), height=4.0)
    for index, (each, name) in enumerate(zip(axes, planes, strict=True)):
        each.plot(markers[..., 0], markers[..., 1 + index], ".", ms=2)
        each.set(xlabel="x (mm)", ylabel=f"{name} (mm)", aspect="equal")
    return Picture.of_figure(figure, "Where each point on the robot has been.")


def _plots(recording: Recording, channels: Arrays, stride: int) -> Picture | None:
    plots = traces(recording.header.robot, recording.units, channels)
    if not (plots := {title: lines for title, lines in plots.items() if np.any(list(lines.values()))}):
        return None
    timed = "time" in recording
    # A gap between episodes keeps the lines from joining across a reset.
    starts = np.flatnonzero(np.diff(channels.get("episode", [0]))) + 1
    starts = starts if 4 * len(starts) < len(channels["time"]) else starts[:0]
    times = np.insert(channels["time"].astype(float), starts, np.nan)
    figure, axes = panels(len(plots), height=0.6 + 1.7 * len(plots), sharex=True)
    for each, (title, lines) in zip(axes, plots.items(), strict=True):
        style = "-" if timed else "."
        drawn = [
            each.plot(times, np.insert(values, starts, np.nan), style, color=color_of(label, position), lw=1, ms=3)[0]
            for position, (label, values) in enumerate(lines.items())
        ]
        each.set_ylabel(title, parse_math=False)
        if 1 < len(lines) <= _MAX_LABELS:
            labels = [label.replace("$", r"\$") for label in lines]
            each.legend(drawn, labels, loc="lower right", bbox_to_anchor=(1, 0.95), ncols=_MAX_LABELS, frameon=False)
    axes[-1].set_xlabel("time (s)" if timed else "row")
    caption = "Every row." if stride == 1 else f"One row in {stride}."
    if "predicted" in channels:
        caption += " The rig's twin runs open loop on the same setpoints, and is never corrected."
    return Picture.of_figure(figure, caption)
