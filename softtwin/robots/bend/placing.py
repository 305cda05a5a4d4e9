"""Where an actuator and its markers lie in the frame of a log's positions, as a first guess for a calibration.

As a beam bends, its tip runs close to a circle. The circle's centre is a quarter of the way along the straight beam,
and the tip turns about it by two thirds of the bend.
"""

import cmath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate.parameter_paths import with_values

_RADIUS, _TURN = 0.75, 2 / 3
"""The circle's radius as a fraction of the length, and the tip's turn about its centre as a fraction of the bend."""
_SHORT_ARC = 0.35
"""The turn in rad below which an arc does not show its own centre."""


class Arc(NamedTuple):
    """The tip's path in the complex plane: center + radius · exp(i · sense · ⅔ · measured angle)."""

    center: complex
    radius: complex
    sense: int

    @property
    def length(self) -> float:
        """The length of the beam."""
        return abs(self.radius) / _RADIUS


def with_angles(trials: Sequence[Trial]) -> list[Trial]:
    """The trials with a rough tip angle, from the tip's position alone."""
    tips = np.concatenate([_tips(trial) for trial in trials])
    tips = tips[np.isfinite(tips)]
    middle = tips.mean()
    away = tips - middle
    x, y, _ = np.linalg.lstsq(np.column_stack([2 * away.real, 2 * away.imag, np.ones(len(away))]), abs(away) ** 2)[0]
    center = middle + complex(x, y)
    distances = abs(tips - center)
    turn = np.ptp(np.angle((tips - center) / (middle - center)))
    if turn < _SHORT_ARC or distances.std() > 0.03 * turn**2 * distances.mean():  # The base is taken for the origin.
        center = (1 - _RADIUS) * middle
    rest = _straightest(trials, _tips)[0] - center
    turns = [
        np.angle((_tips(trial) - center) / (middle - center)) - np.angle(rest / (middle - center)) for trial in trials
    ]
    return [
        replace(trial, outputs=np.column_stack([cmath.phase(rest) + turn / _TURN, trial.outputs[:, 1:]]))
        for trial, turn in zip(trials, turns, strict=True)
    ]


def arc_of(trials: Sequence[Trial]) -> Arc | None:
    """Fit the circle to the tip's positions and angles, or return None if the trials have no positions."""
    tips, angles = (np.concatenate(each) for each in zip(*((_tips(t), t.outputs[:, 0]) for t in trials), strict=True))
    known = np.isfinite(tips) & np.isfinite(angles)
    if known.sum() < 3:
        return None
    arcs, errors = [], []
    for sense in (1, -1):
        design = np.column_stack([np.ones(known.sum()), np.exp(1j * sense * _TURN * angles[known])])
        solution = np.linalg.lstsq(design, tips[known])[0]
        arcs.append(Arc(complex(solution[0]), complex(solution[1]), sense))
        errors.append(np.linalg.norm(design @ solution - tips[known]))
    # A short arc looks the same from both sides, and the usual camera agrees with the angle.
    return arcs[int(errors[1] < 0.5 * errors[0])]


def placed(twin: Any, arc: Arc, trials: Sequence[Trial]) -> Any:
    """The twin with the frame of the log's positions, and its markers' places along the body."""
    beam, sensor = twin.beam, twin.pose_sensor
    mirrored = arc.sense * sensor.gain < 0
    mountings = [trial.base_angle.mean() for trial in trials if trial.base_angle is not None]
    base_angle = float(np.mean(mountings)) if mountings else beam.base_angle
    along = cmath.exp(1j * (cmath.phase(arc.radius) + arc.sense * _TURN * float(sensor.to_sensor(base_angle))))
    base = arc.center - (1 - _RADIUS) * arc.length * along
    values = {
        "base_position": (base.real, base.imag),
        "frame_angle": cmath.phase(along * cmath.exp(1j * (base_angle if mirrored else -base_angle))),
        "frame_mirrored": bool(mirrored),
    }
    if marked := [trial for trial in trials if trial.markers is not None]:
        points = _straightest(marked, lambda trial: trial.markers[..., :2] @ [1, 1j])
        places = np.cumsum(abs(np.diff(points, prepend=base))) * beam.length / arc.length
        values["markers"] = tuple((place, 0.0) for place in places.tolist())
    return with_values(twin, {f"calibration.{name}": value for name, value in values.items()})


def _tips(trial: Trial) -> Any:
    """The tip's positions as complex numbers. Where a log has none, its last marker stands in."""
    points = trial.outputs[:, 1:] if trial.has("m") or trial.markers is None else trial.markers[:, -1, :2]
    return points @ [1, 1j]


def _straightest(trials: Sequence[Trial], points_of: Any) -> Any:
    """The points of the sample that has the least pressure and payload among those that show them all."""
    points = np.concatenate([points_of(trial).reshape(len(trial), -1) for trial in trials])
    loads = np.vstack([np.column_stack([abs(trial.pressures), trial.payload]) for trial in trials])
    ranks = (loads / np.maximum(loads.max(axis=0), 1e-12)).sum(axis=1) + 10 * np.isnan(points).sum(axis=1)
    return np.nan_to_num(points[ranks.argmin()])
