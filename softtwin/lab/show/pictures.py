"""The pictures of a replay report: an animation of the robot and its cameras, and plots of every quantity."""

import math
from collections.abc import Iterable

import numpy as np

from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.data.recording import Arrays, joined
from softtwin.lab.plotting.recordings import MOST_POINTS, can_film, film_recording, plot_traces
from softtwin.lab.reports.html import Picture
from softtwin.lab.reports.plots import panels
from softtwin.lab.view.traces import Prediction, markers_of
from softtwin.sim import Twin

_MAX_FRAMES = 100
_FRAME_SECONDS = 0.1


def pictures(recording: Recording, blocks: Iterable[Arrays], twin: Twin | None, follow: bool) -> list[Picture]:
    """Draw the replay from the recording's `blocks` of rows. With `follow`, the plots include the twin's prediction."""
    stride = math.ceil(len(recording) / MOST_POINTS)
    predict = Prediction(twin, recording.header.dt) if twin and follow else None
    kept, first = [], 0
    for block in blocks:
        if predict:
            block["predicted"] = predict(block)
        kept.append({name: values[-first % stride :: stride].copy() for name, values in block.items()})
        first += len(block["time"])
    channels = joined(kept)
    made = _animation(recording, channels["time"]), _markers(channels), _plots(recording, channels, stride)
    return [picture for picture in made if picture]


def _animation(recording: Recording, times: Array) -> Picture | None:
    if not can_film(recording):
        return None
    count = min(_MAX_FRAMES, len(recording), 1 + round(np.ptp(times) / _FRAME_SECONDS))
    frames = list(film_recording(recording, np.linspace(0, len(recording) - 1, count).round().astype(int)))
    return Picture.of_frames(frames, _FRAME_SECONDS, f"The whole recording in {count} frames.")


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
    if (figure := plot_traces(recording, channels)) is None:
        return None
    caption = "Every row." if stride == 1 else f"One row in {stride}."
    if "predicted" in channels:
        caption += " The rig's twin runs open loop on the same setpoints, and is never corrected."
    return Picture.of_figure(figure, caption)
