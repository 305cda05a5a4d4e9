"""The trunk, to a calibration."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import bend_angles
from softtwin.data.trials import Trial
from softtwin.lab.calibrate.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear
from softtwin.lab.calibrate.parameter_paths import value_at, with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.lab.calibrate.unknowns import DEGREE, pressure_share
from softtwin.physics import Segment, Trunk
from softtwin.physics.material import REFERENCE_PRESSURE
from softtwin.sim import TrunkTwin
from softtwin.sim.replay.trunk import natural_frequency

_PENDULUM = 1.55
"""ω² L / g that hanging adds to a rod's first mode."""
_LEAST_DAMPING_RATIO = 0.005
"""A twin with much less refuses to run as a rig."""


class TrunkSubject(Subject):
    """Any row of segments that bend in space, measured by its tip's position, its tip's direction, or both."""

    name, body = "trunk", "trunk"
    safe_angle, absurd_angle = 45 * DEGREE, math.pi

    def blank(self, trials: Sequence[Trial]) -> Any:
        """It hangs, and has equal segments of three chambers each; or one segment, if the count does not fit."""
        chambers = trials[0].pressures.shape[1]
        count = chambers // 3 if chambers % 3 == 0 and chambers <= 18 else 1
        tips = np.linalg.norm(np.vstack([trial.outputs[:, :3] for trial in trials]), axis=1)
        usual = Segment(chamber_angles=np.arange(chambers // count) * math.tau * count / chambers)
        size = (np.nanmedian(tips) / count / usual.length if np.nansum(tips) else 1.0) or 1.0
        powers = {"length": 1, "radius": 1, "mass": 3, "axial_stiffness": 2, "force_per_pressure": 2}
        powers |= {"moment_per_pressure": 3, "bending_stiffness": 4, "torsional_stiffness": 4}
        segment = usual.replace(**{name: getattr(usual, name) * size**power for name, power in powers.items()})
        return TrunkTwin(trunk=Trunk(segments=(segment,) * count))

    def angle_between(self, twin: Any, pose: Array, rest: Array) -> float:
        """The tip's travel over the length."""
        return float(np.linalg.norm(pose - rest) / np.linalg.norm(rest))

    def guesses(self, twin: Any, model: Linear, trials: Sequence[Trial], described: bool) -> list[Any]:
        """Trunks whose chambers push as `model`'s do: one as stiff as described, and one that swings as it does."""
        trunk, payload = twin.trunk, float(np.mean([trial.payload.mean() for trial in trials]))
        wanted = max(model.frequency**2 - _PENDULUM * trunk.gravity[2] / trunk.length, 0.2 * model.frequency**2)
        factors = [wanted / natural_frequency(trunk, payload) ** 2 / (1 + trunk.material.creep)]
        if described:
            timed = any(trial.time is not None for trial in trials)
            factors = [1.0, *(each for each in factors if timed and not 0.6 < each < 1.6)]
        guesses = []
        for factor in factors:
            stiff = _stiffened(trunk, factor)
            damping_time = 2 * model.damping_ratio * model.frequency / natural_frequency(stiff, payload) ** 2
            values = {"trunk": _aimed(stiff, model, payload).replace(damping_time=damping_time)}
            guesses.append(with_values(twin, values | model.timing()))
        return guesses

    def unknowns(self, twin: Any, trials: Sequence[Trial], described: bool) -> list[Unknown]:
        least = 2 * _LEAST_DAMPING_RATIO / natural_frequency(twin.trunk)
        unknowns = [Unknown("trunk.damping_time", 1.5, least, 10.0, log=True)]
        positions = any(trial.has("m") for trial in trials)
        for place, each in _segments(twin):
            chambers, per_length = range(len(each.chamber_angles)), 1 / each.length
            unknowns += [
                *(Unknown(name, 1.5, log=True) for name in _numbers(twin, f"{place}.bending_stiffness")),
                *(
                    Unknown(f"{place}.rest_curvature.{k}", 0.3 * per_length, size=5 * DEGREE * per_length)
                    for k in (0, 1)
                ),
                *(Unknown(f"{place}.moment_per_pressure.{k}", 1.5, log=True) for k in chambers),
                *(Unknown(f"{place}.chamber_angles.{k}", 0.5, size=1.0, relative=False) for k in chambers),
            ]
            if positions and chambers:
                size = 0.1 * each.axial_stiffness / (pressure_share(trials) * REFERENCE_PRESSURE)
                unknowns += [
                    Unknown(name, size, size=0.1 * size) for name in _numbers(twin, f"{place}.force_per_pressure")
                ]
        if positions:
            unknowns.append(Unknown(f"{place}.rest_extension", 0.1, -0.5, 0.5, size=0.1, relative=False))
        if not described and len(twin.trunk.segments) == 1 and any(trial.payload.any() for trial in trials):
            unknowns.append(Unknown(f"{place}.mass", 1.0, log=True))
        return unknowns

    def corrections(self, twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
        """The residual bends, of a trunk of one segment. Those of several would be too many for one tip to tell."""
        if len(twin.trunk.segments) > 1:
            return []
        spread = 0.1 / pressure_share(trials) ** 2
        return [Unknown(name, spread, size=spread, center=0.0) for name in _numbers(twin, "trunk.segments.0.residual")]

    def displacement(self, twin: Any) -> float:
        return float(max(abs(each.actions()[:, :2]).max(initial=0.0) for each in twin.trunk.segments))


def _segments(twin: Any) -> Iterator[tuple[str, Segment]]:
    return ((f"trunk.segments.{index}", each) for index, each in enumerate(twin.trunk.segments))


def _numbers(twin: Any, place: str) -> list[str]:
    """The places of a parameter that is one number or several."""
    value = value_at(twin, place)
    return [f"{place}.{k}" for k in range(len(value))] if isinstance(value, tuple) else [place]


def _stiffened(trunk: Trunk, factor: float) -> Trunk:
    names = "bending_stiffness", "torsional_stiffness", "axial_stiffness", "moment_per_pressure", "force_per_pressure"
    scaled = [{name: np.multiply(getattr(each, name), factor) for name in names} for each in trunk.segments]
    return trunk.replace(segments=[each.replace(**own) for each, own in zip(trunk.segments, scaled, strict=True)])


def _aimed(trunk: Trunk, model: Linear, payload: float) -> Trunk:
    """The trunk with each chamber turned and scaled, so that it moves the tip sideways as it does in `model`."""
    probe = 1e-3 * REFERENCE_PRESSURE
    tips = trunk.equilibrium(probe * np.eye(trunk.chambers + 1, trunk.chambers, k=-1), payload).transform(trunk.length)
    outputs = bend_angles(tips[:, :3, 2]) if len(model.rest) == 2 else tips[:, :2, 3]
    own, seen = (outputs[1:] - outputs[0]) @ [1, 1j] / probe, model.gain[:, :2] @ [1, 1j]
    ratios = np.divide(seen, own, out=np.ones_like(own), where=(seen != 0) & (own != 0))
    edges, segments = np.cumsum([len(each.chamber_angles) for each in trunk.segments]), []
    for each, ratio in zip(trunk.segments, np.split(ratios, edges[:-1]), strict=True):
        moments = np.where(np.equal(each.moment_per_pressure, 0), 1e-12, each.moment_per_pressure) * abs(ratio)
        residual = each.residual or (0.0,) * (4 * len(ratio) * (len(edges) == 1))
        angles = each.chamber_angles + np.angle(ratio)
        segments.append(each.replace(moment_per_pressure=moments, chamber_angles=angles, residual=residual))
    return trunk.replace(segments=segments)
