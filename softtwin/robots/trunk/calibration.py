"""The trunk's parameters that calibration fits, and their starting values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import bend_angles
from softtwin.data.trials import Trial
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.intervals import Estimate
from softtwin.lab.calibrate.estimation.selection import Extension
from softtwin.lab.calibrate.guesses import Linear, signs_of
from softtwin.lab.calibrate.parameter_paths import numbers_in, with_values
from softtwin.lab.calibrate.subject import Evidence, Subject, numbers_at, rest_shape
from softtwin.lab.calibrate.unknowns import DEGREE, LEAST_DAMPING_RATIO, PENDULUM, REST_SPREAD, pressure_share
from softtwin.physics import Segment, Trunk
from softtwin.physics.material import REFERENCE_PRESSURE
from softtwin.sim import TrunkTwin
from softtwin.sim.trunk import natural_frequency

_UNKNOWN_LENGTHS = 0.02, 0.3
"""The shortest and the longest that a trunk without a twin is taken to be, in m. A longer one is moved less."""
_GUESSED_LENGTH = 0.07
"""The relative error of a length that was guessed from the tip's positions, which the rest extension makes up."""
_TRACKER = "calibration.marker_offset.0"


class TrunkSubject(Subject):
    """Any row of segments that bend in space, measured by its tip's position, its tip's direction, or both."""

    material = "trunk.material"
    safe_angle, absurd_angle = 45 * DEGREE, math.pi

    def blank(self, trials: Sequence[Trial]) -> Any:
        """A hanging trunk with equal segments of three chambers each, or with one segment if the count does not fit."""
        chambers = trials[0].pressures.shape[1]
        count = chambers // 3 if chambers % 3 == 0 and chambers <= 18 else 1
        usual = Segment(chamber_angles=np.arange(chambers // count) * math.tau * count / chambers)
        size = (_frame(trials, None)[0] or count * usual.length) / count / usual.length
        powers = {"length": 1, "radius": 1, "mass": 3, "axial_stiffness": 2, "force_per_pressure": 2}
        powers |= {"moment_per_pressure": 3, "bending_stiffness": 4, "torsional_stiffness": 4}
        segment = usual.replace(**{name: getattr(usual, name) * size**power for name, power in powers.items()})
        return TrunkTwin(trunk=Trunk(segments=(segment,) * count))

    def angle_between(self, twin: Any, pose: Array, rest: Array) -> float:
        """The tip's travel over the length.

        Without a twin, the length is the reading at rest. That may include the sensor's zero, so it is bounded.
        """
        if twin is None:
            return float(np.linalg.norm(pose - rest) / np.clip(np.linalg.norm(rest), *_UNKNOWN_LENGTHS))
        return float(np.linalg.norm((pose - rest) / twin.pose_sensor.gain) / twin.trunk.length)

    def guesses(self, twin: Any, model: Linear, evidence: Evidence) -> list[Any]:
        """Trunks whose chambers push as `model`'s do: one as stiff as described, and one that swings as it does."""
        twin = _placed(twin, model, evidence)
        trunk, payload, signs = twin.trunk, float(evidence.payloads.mean()), np.sign(twin.pose_sensor.gain[:2])
        model = model._replace(gain=model.gain[:, :2] * (signs[::-1] if evidence.has("rad") else signs))
        wanted = max(model.frequency**2 - PENDULUM * trunk.gravity[2] / trunk.length, 0.2 * model.frequency**2)
        factors = [wanted / natural_frequency(trunk, payload) ** 2 / (1 + trunk.material.creep)]
        if evidence.described:
            factors = [1.0, *(each for each in factors if evidence.timed and not 0.6 < each < 1.6)]
        guesses = []
        for factor in factors:
            stiff = _stiffened(trunk, factor, evidence.described)
            damping_time = 2 * model.damping_ratio * model.frequency / natural_frequency(stiff, payload) ** 2
            values = {"trunk": _aimed(stiff, model, payload).replace(damping_time=damping_time)}
            guesses.append(with_values(twin, values | model.timing()))
        return guesses

    def unknowns(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        least, positions = 2 * LEAST_DAMPING_RATIO / natural_frequency(twin.trunk), evidence.has("m")
        gains, stiffnesses, others = [], [], [Unknown("trunk.damping_time", 1.5, least, 10.0, log=True)]
        for place, each in _segments(twin):
            chambers = range(len(each.chamber_angles))
            stiffnesses += [Unknown(name, 1.5, log=True) for name in numbers_at(twin, f"{place}.bending_stiffness")]
            gains += [Unknown(f"{place}.moment_per_pressure.{k}", 1.5, log=True) for k in chambers]
            gains += [Unknown(f"{place}.chamber_angles.{k}", 0.5, size=1.0, relative=False) for k in chambers]
            if positions and chambers:
                size = 0.1 * each.axial_stiffness / (pressure_share(evidence.trials) * REFERENCE_PRESSURE)
                others += [
                    Unknown(name, size, size=0.1 * size) for name in numbers_at(twin, f"{place}.force_per_pressure")
                ]
        if positions:
            extension = Unknown(f"{place}.rest_extension", 0.1, -0.5, 0.5, size=0.1, relative=False)
            others.append(extension if evidence.described else replace(extension, systematic_error=_GUESSED_LENGTH))
        if positions or evidence.markers or evidence.zero_known:
            others += _rest(twin, 0.2)
        if not evidence.described and len(twin.trunk.segments) == 1 and evidence.loaded:
            others += _masses(twin)
        size, markers = twin.trunk.length, numbers_in(twin.calibration.markers, "calibration.markers.")
        return gains + stiffnesses + others + [Unknown(name, 0.1 * size, size=size, relative=False) for name in markers]

    def zero(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        size = twin.trunk.length
        offsets = [Unknown(f"pose_sensor.offset.{k}", 0.03 * size, size=0.1 * size) for k in range(3)]
        angles = [Unknown(f"calibration.direction_offset.{k}", 0.3, size=5 * DEGREE) for k in range(2)]
        has_positions = bool(evidence.has("m") or evidence.markers)
        return offsets * has_positions + angles * (evidence.has("rad") and not evidence.zero_known)

    def assumptions(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        axial = [Unknown(f"{place}.axial_stiffness", 1.0, log=True) for place, _ in _segments(twin)]
        return _rest(twin, REST_SPREAD) + (_masses(twin) + axial) * (not evidence.described)

    def extensions(self, twin: Any, evidence: Evidence) -> list[Extension]:
        places, size = [place for place, _ in _segments(twin)], twin.trunk.length
        couplings = [Unknown(f"{place}.coupling", 0.2, -1.0, 1.0, size=0.1) for place in places[:-1]]
        extensions = [Extension("coupling between the segments", couplings)]
        if evidence.has("m"):
            nearest = -twin.trunk.segments[-1].connector_length
            tracker = Unknown(_TRACKER, 0.05 * size, nearest, size, size=size, relative=False)
            extensions.append(Extension("a tracker beyond the tip", [tracker]))
        if len(places) == 1:  # Those of several segments would be too many for one tip to tell.
            spread, names = 0.1 / pressure_share(evidence.trials) ** 2, numbers_at(twin, f"{places[0]}.residual")
            terms = [Unknown(name, spread, size=spread, center=0.0) for name in names]
            extensions.append(Extension("coupling between the chambers", terms))
        return extensions + [rest_shape(_rest(twin, 0.2))] * evidence.loaded

    def predicts_payload(self, evidence: Evidence) -> bool:
        return evidence.described or evidence.loaded

    def finished(self, twin: Any, estimates: dict[str, Estimate]) -> tuple[Any, dict[str, Estimate]]:
        """A tracker beyond the tip becomes a longer connector, so that statics and tasks use the tracked point too."""
        if not (found := estimates.pop(_TRACKER, None)):
            return twin, estimates
        path, own = f"trunk.segments.{len(twin.trunk.segments) - 1}.connector_length", twin.trunk.segments[-1]
        ends: Any = {name: max(own.connector_length + getattr(found, name), 0.0) for name in ("value", "low", "high")}
        return with_values(twin, {path: ends["value"], _TRACKER: 0.0}), estimates | {path: replace(found, **ends)}

    def displacement(self, twin: Any) -> float:
        return float(max(abs(each.actions()[:, :2]).max(initial=0.0) for each in twin.trunk.segments))


def _segments(twin: Any) -> Iterator[tuple[str, Segment]]:
    return ((f"trunk.segments.{index}", each) for index, each in enumerate(twin.trunk.segments))


def _rest(twin: Any, spread: float) -> list[Unknown]:
    return [
        Unknown(f"{place}.rest_curvature.{k}", spread / each.length, size=5 * DEGREE / each.length)
        for place, each in _segments(twin)
        for k in range(2)
    ]


def _masses(twin: Any) -> list[Unknown]:
    return [Unknown(f"{place}.mass", 1.0, 1e-5, 30.0, log=True) for place, _ in _segments(twin)]


def _frame(trials: Sequence[Trial], length: float | None) -> tuple[float | None, float, Array]:
    """The trunk's length, the sign of the sensor's z, and where the sensor sees the base, from the tip's positions.

    A tip that moves sideways by r comes nearer to the base by about 0.62 r² / length.
    """
    tips, pressures = (np.vstack([getattr(trial, name) for trial in trials]) for name in ("outputs", "pressures"))
    known = np.isfinite(tips[:, :3]).all(axis=1)
    if known.sum() < 4:
        return length, 1.0, np.zeros(3)
    tips, inputs = tips[known, :3], np.column_stack([np.ones(known.sum()), pressures[known] / REFERENCE_PRESSURE])
    centre = np.linalg.lstsq(inputs, tips[:, :2])[0][0]
    squares = ((tips[:, :2] - centre) ** 2).sum(axis=1)
    design = np.column_stack([inputs[:, 0], squares, inputs[:, 1:].sum(axis=1)])
    height, curvature, _ = solution = np.linalg.lstsq(design, tips[:, 2])[0]
    curves = abs(curvature) * squares.std() > 1.5 * np.std(design @ solution - tips[:, 2]) > 0
    distance = float(np.median(np.linalg.norm(tips, axis=1)))
    expected = length or (0.62 / abs(curvature) if curves else distance)
    sign = -np.sign(curvature) if curves else np.sign(height) or 1.0
    slack = 1.35 if length else 2.5
    if (1 / slack < distance / expected < slack and sign * height > 0.5 * distance) or not distance:
        return length or distance, float(sign), np.zeros(3)
    return expected, float(sign), np.append(centre, height - sign * expected)


def _placed(twin: Any, model: Linear, evidence: Evidence) -> Any:
    """The twin with first guesses of its sensor's signs and zero, and of its markers' places."""
    trials, length, sensor = evidence.trials, twin.trunk.length, twin.pose_sensor
    values: dict[str, Any] = {}
    if evidence.has("m"):
        _, sign, base = _frame(trials, length if evidence.described else None)
        values["pose_sensor.gain.2"] = math.copysign(sensor.gain[2], sign)
        if not evidence.zero_known:
            values["pose_sensor.offset"] = tuple(base.tolist())
    if evidence.has("rad") and not evidence.zero_known:
        values["calibration.direction_offset"] = tuple(model.rest.tolist())
    twin = with_values(twin, values)
    if evidence.described and not evidence.has("rad"):
        flipped = signs_of(twin, model, trials).pose_sensor.gain
        twin = with_values(twin, {"pose_sensor.gain": (*flipped[:2], twin.pose_sensor.gain[2])})
    if evidence.markers:
        points = twin.pose_sensor.to_body(np.vstack([t.markers for t in trials if t.markers is not None]))
        places = np.cumsum(np.nanmedian(np.linalg.norm(np.diff(points, axis=1, prepend=0.0), axis=2), axis=0))
        twin = with_values(twin, {"calibration.markers": tuple((each, 0.0, 0.0) for each in places.tolist())})
    return twin


def _stiffened(trunk: Trunk, factor: float, described: bool) -> Trunk:
    """The trunk with its stiffnesses and gains scaled. Those that are not fitted stay if the trunk is `described`."""
    names = ["bending_stiffness", "moment_per_pressure"]
    names += [] if described else ["torsional_stiffness", "axial_stiffness", "force_per_pressure"]
    scaled = [{name: np.multiply(getattr(each, name), factor) for name in names} for each in trunk.segments]
    return trunk.replace(segments=[each.replace(**own) for each, own in zip(trunk.segments, scaled, strict=True)])


def _aimed(trunk: Trunk, model: Linear, payload: float) -> Trunk:
    """The trunk with each chamber turned and scaled, so that it moves the tip sideways as it does in `model`."""
    probe = 1e-3 * REFERENCE_PRESSURE
    tips = trunk.equilibrium(probe * np.eye(trunk.chambers + 1, trunk.chambers, k=-1), payload).transform(trunk.length)
    outputs = bend_angles(tips[:, :3, 2]) if len(model.rest) == 2 else tips[:, :2, 3]
    own, seen = (outputs[1:] - outputs[0]) @ [1, 1j] / probe, model.gain @ [1, 1j]
    ratios = np.divide(seen, own, out=np.ones_like(own), where=(seen != 0) & (own != 0))
    edges, segments = np.cumsum([len(each.chamber_angles) for each in trunk.segments]), []
    for each, ratio in zip(trunk.segments, np.split(ratios, edges[:-1]), strict=True):
        moments = np.where(np.equal(each.moment_per_pressure, 0), 1e-12, each.moment_per_pressure) * abs(ratio)
        residual = each.residual or (0.0,) * (4 * len(ratio) * (len(edges) == 1))
        angles = each.chamber_angles + np.angle(ratio)
        segments.append(each.replace(moment_per_pressure=moments, chamber_angles=angles, residual=residual))
    return trunk.replace(segments=segments)
