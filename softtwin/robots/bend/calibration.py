"""The bending actuator's parameters that calibration fits, and their starting values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import Trial, payload_varies
from softtwin.errors import SolverError
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.selection import Extension
from softtwin.lab.calibrate.guesses import Linear, at_equilibrium, zeroed
from softtwin.lab.calibrate.parameter_paths import numbers_in, with_values
from softtwin.lab.calibrate.subject import Evidence, Subject, rest_shape, sensor_gain
from softtwin.lab.calibrate.unknowns import DEGREE, PENDULUM, REST_SPREAD
from softtwin.robots.bend.placing import Arc, arc_of, placed, with_angles

_CANTILEVER = 1.875**4
"""ω² m L³ / EI of a beam's first mode."""
_LEAST_DAMPING_RATIO = 0.005
"""A twin with much less refuses to run as a rig."""
_STANDARD_GRAVITY = 9.81
_HEAVIEST = 2.5
"""The most weight, as m g L² / EI, that a guess gives a beam of an assumed size. It then sags by about 23°."""
_PLATEAU = 0.15
"""The ratio of the final stiffness to the first below which a polynomial in the pressure cannot follow a beam."""
_LENGTH = Unknown("beam.length", 0.7, 5e-3, 2.0, log=True)
_MASS = Unknown("beam.mass", 1.5, 1e-5, 10.0, log=True)
_ON_THE_MARK = 4 * DEGREE
"""A sensor whose zero is within this of the body's is taken to measure in the body's frame."""


class BendSubject(Subject):
    """Any actuator that one pressure bends in a plane."""

    material = "beam.material"
    safe_angle, absurd_angle = 180 * DEGREE, 2 * math.tau

    def for_guessing(self, twin: Any, evidence: Evidence) -> Sequence[Trial]:
        """The trials, with an angle from the tip's path where they have none."""
        return evidence.trials if evidence.has("rad") else with_angles(evidence.trials)

    def guesses(self, twin: Any, model: Linear, evidence: Evidence) -> list[Any]:
        """Beams that behave like `model`: one for each mounting and sign of the sensor that could explain it."""
        trials, beam = self.for_guessing(twin, evidence), twin.beam
        arc, sign, rest = arc_of(trials), twin.pose_sensor.gain, _vented_angle(trials)
        if evidence.described or trials[0].base_angle is not None:
            against = model.gain[0, 0] * beam.moment_per_pressure * sign < 0
            other = [(beam.base_angle, -sign)] * bool(against or (evidence.loaded and model.gain[0, 0]))
            mountings = [*other, (beam.base_angle, sign)] if against else [(beam.base_angle, sign), *other]
        else:
            mountings = [(0.0, 1.0), (-math.pi / 2, 1.0), (math.pi / 2, 1.0)]
            mountings.append((math.pi, 1.0) if math.cos(rest) < -0.7 else (0.0, -1.0))
        guesses = []
        for angle, gain in mountings:
            mounted = with_values(twin, {"beam.base_angle": angle, "pose_sensor.gain": gain} | model.timing())
            for guess in _beams(mounted, model, evidence, arc):
                guesses.append(_matched(guess, trials, evidence.zero_known))

        def misalignment(guess: Any) -> float:
            """How far the sensor's zero is from the start's. If the mounting is given, only whether it is."""
            sag = rest - float(twin.pose_sensor.to_sensor(guess.beam.base_angle))
            if not evidence.described:
                return abs(math.remainder(sag, math.tau))
            offset = abs(math.remainder(guess.pose_sensor.offset - twin.pose_sensor.offset, math.tau))
            return offset > _ON_THE_MARK + 0.3 * min(abs(sag), 0.5)

        guesses.sort(key=misalignment)
        guesses += _ballooning(guesses[0], trials, evidence)
        guesses = [placed(each, arc, trials) for each in guesses] if arc else guesses
        return guesses if evidence.has("rad") else [_without_sensor(each, twin) for each in guesses]

    def unknowns(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        beam, length = twin.beam, twin.beam.length
        frequency = math.sqrt(_CANTILEVER * beam.bending_stiffness / (beam.mass * length**3))
        unknowns = [
            Unknown("beam.moment_per_pressure", 1.5, log=True),
            Unknown("beam.bending_stiffness", 1.5, log=True),
            Unknown("beam.damping_time", 1.5, 2 * _LEAST_DAMPING_RATIO / frequency, 10.0, log=True),
            *[_rest(length, 0.3)] * (evidence.zero_known and evidence.has("rad")),
        ]
        if not evidence.described:
            unknowns += [_mounting(evidence)] * (evidence.loaded and evidence.trials[0].base_angle is None)
            unknowns += [_gravity()] * bool(beam.gravity < _STANDARD_GRAVITY)
            unknowns += [_MASS] * payload_varies(evidence.trials)
            seen = bool(evidence.has("m") or evidence.markers)
            unknowns += [replace(_LENGTH, spread=0.1)] if seen else [_LENGTH] * payload_varies(evidence.trials)
        if evidence.has("m") or evidence.markers:
            unknowns.append(Unknown("calibration.frame_angle", 0.5, size=1.0, relative=False))
            points = ["base_position.0", "base_position.1", *["marker_offset.0", "marker_offset.1"] * evidence.has("m")]
            points += [f"markers.{path}" for path in numbers_in(twin.calibration.markers)]
            unknowns += [Unknown(f"calibration.{name}", 0.05 * length, size=length, relative=False) for name in points]
        return unknowns

    def zero(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        return super().zero(twin, evidence) if evidence.has("rad") else []

    def assumptions(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        mounting = [_mounting(evidence)] * (evidence.trials[0].base_angle is None)
        return [_rest(twin.beam.length, REST_SPREAD), *[_LENGTH, _MASS, *mounting] * (not evidence.described)]

    def extensions(self, twin: Any, evidence: Evidence) -> list[Extension]:
        extensions = []
        if evidence.loaded or evidence.markers:
            extensions.append(rest_shape([_rest(twin.beam.length, 0.3)]))
        if evidence.has("rad") and (evidence.loaded or evidence.markers):
            extensions.append(sensor_gain(twin))
        if not (evidence.described or evidence.loaded):
            extensions += [Extension("another mounting", [_mounting(evidence)]), Extension("less weight", [_gravity()])]
        return extensions

    def predicts_payload(self, evidence: Evidence) -> bool:
        return evidence.described or bool(evidence.loaded and evidence.payloads.any())

    def displacement(self, twin: Any) -> float:
        return float(abs(twin.beam.moment_per_pressure))


def _rest(length: float, spread: float) -> Unknown:
    return Unknown("beam.rest_curvature", spread / length, size=5 * DEGREE / length)


def _mounting(evidence: Evidence) -> Unknown:
    """Without loads, only the body's own weight shows the mounting, and other nonlinear terms can mimic that."""
    return Unknown("beam.base_angle", 0.5, size=1.0, relative=False, systematic_error=0.0 if evidence.loaded else 0.2)


def _gravity() -> Unknown:
    """The gravity in the plane of bending. It stands in for a size and a mounting that nobody has given."""
    return Unknown("beam.gravity", 5.0, 0.0, _STANDARD_GRAVITY, size=_STANDARD_GRAVITY, systematic_error=3.0)


def _vented_angle(trials: Sequence[Trial]) -> float:
    """The measured angle under the least pressure."""
    rows = np.vstack([np.column_stack([abs(trial.pressures), trial.outputs[:, 0]]) for trial in trials])
    pressures, angles = rows[np.isfinite(rows[:, 1])].T
    return float(np.median(angles[pressures <= np.quantile(pressures, 0.02)]))


def _beams(twin: Any, model: Linear, evidence: Evidence, arc: Arc | None) -> list[Any]:
    """The twin with each stiffness that the model's frequency, its sag or the start suggests."""
    beam, payloads = twin.beam, evidence.payloads
    length, mass, gravity = beam.length, beam.mass, beam.gravity
    if not evidence.described:
        length = float(np.clip(arc.length, _LENGTH.low, _LENGTH.high)) if arc else length
        mass = max(mass * (length / beam.length) ** 3, 0.3 * payloads.max()) if arc else mass
    inertia = (mass + 4 * payloads.mean()) * length**3 / _CANTILEVER * (1 + beam.material.creep) ** -1
    if not (evidence.described or evidence.loaded):
        gravity = min(gravity, _HEAVIEST * model.frequency**2 * inertia / ((mass + 3 * payloads.mean()) * length**2))
    light = gravity
    swinging = PENDULUM * gravity / length * math.sin(beam.base_angle)
    stiffnesses = [inertia * max(model.frequency**2 + swinging, 0.15 * model.frequency**2)]
    if model.sag[0] and gravity:
        loaded = 0.35 * gravity * length**2 / abs(model.sag[0])
        stiffnesses = [loaded, *stiffnesses * evidence.timed]
        if not evidence.described:
            mass = float(np.clip(mass * loaded / stiffnesses[-1], 0.1 * payloads.max(), _MASS.high))
            mass, stiffnesses = min(mass, _HEAVIEST * loaded / (gravity * length**2)), [loaded]
    if evidence.described:
        stiffnesses = (
            [*stiffnesses, beam.bending_stiffness] if evidence.timed or model.sag[0] else [beam.bending_stiffness]
        )
    elif evidence.timed and not (evidence.loaded or arc) and (model.lag or model.damping_ratio > 0.7):
        stiffnesses, gravity = [beam.bending_stiffness, *stiffnesses], beam.gravity  # Nothing rings to show it.
    guesses = []
    for index, stiffness in enumerate(stiffnesses):
        if not any(0.7 < stiffness / earlier < 1.4 for earlier in stiffnesses[:index]):
            gain = model.gain[0, 0] / twin.pose_sensor.gain * stiffness / length
            values = {
                "length": length,
                "mass": mass,
                "gravity": gravity if index == 0 or evidence.described else light,
                "bending_stiffness": stiffness,
            }
            values["moment_per_pressure"] = float(gain) or beam.moment_per_pressure
            if evidence.timed:
                values["damping_time"] = 2 * model.damping_ratio * model.frequency * inertia / stiffness
            guesses.append(with_values(twin, {f"beam.{name}": value for name, value in values.items()}))
    return guesses


def _ballooning(twin: Any, trials: Sequence[Trial], evidence: Evidence) -> list[Any]:
    """The twin with a stiffness that falls to a plateau, if the pressure levels off as the unloaded beam bends."""
    least = evidence.payloads.min()
    rows = np.vstack([np.column_stack([t.pressures, t.outputs[:, 0]])[t.payload == least] for t in trials])
    pressures, angles = rows[np.isfinite(rows[:, 1])].T
    if len(angles) < 8 or not np.ptp(angles) or not abs(pressures).min() < 0.05 * np.ptp(pressures):
        return []
    vented = float(np.median(angles[abs(pressures) <= np.quantile(abs(pressures), 0.02)]))
    bends = (angles - vented) / twin.pose_sensor.gain

    def law(transition: float) -> tuple[float, float, float, float]:
        design = np.column_stack([bends, -np.sign(bends) * transition * np.expm1(-abs(bends) / transition)])
        final, fading = slopes = np.linalg.lstsq(design, pressures)[0]
        return float(np.linalg.norm(design @ slopes - pressures)), transition, final, final + fading

    error, transition, final, initial = min(map(law, np.geomspace(0.03, 1.0, 200) * abs(bends).max()))
    straight = np.linalg.norm(pressures - np.polyval(np.polyfit(bends, pressures, 1), bends))
    if error > 0.3 * straight or final / initial > _PLATEAU:
        return []
    beam = twin.beam
    values = {
        "beam.material.final_stiffness": max(final / initial, 2e-3),
        "beam.material.transition_strain": transition,
        "beam.material.quadratic": 0.0,
        "beam.moment_per_pressure": beam.bending_stiffness / beam.length / initial,
        "beam.gravity": beam.gravity if evidence.described or evidence.loaded else 0.0,
    }
    twin = with_values(twin, {name: float(value) for name, value in values.items()})
    try:
        offset = vented - twin.pose_sensor.gain * twin.beam.equilibrium(0.0, least).angle(beam.length)
    except SolverError:
        return []
    return [twin if evidence.zero_known else with_values(twin, {"pose_sensor.offset": float(offset)})]


def _matched(twin: Any, trials: Sequence[Trial], zero_known: bool) -> Any:
    """Scale the gain until the beam at rest moves as far as the data do. Then match the zero or the rest shape."""
    for _ in range(2 * any(np.ptp(trial.pressures) > 0 and trial.release is None for trial in trials)):
        predicted, measured = (each[:, 0] for each in at_equilibrium(twin, trials))
        known = np.isfinite(predicted + measured)
        if known.sum() > 2 and np.ptp(predicted[known]) > 0:
            ratio = float(np.clip(measured[known].std() / predicted[known].std(), 0.5, 2.0))
            twin = with_values(twin, {"beam.moment_per_pressure": ratio * twin.beam.moment_per_pressure})
    moved = zeroed(twin, trials)
    if not zero_known:
        return moved
    bend = (moved.pose_sensor.offset - twin.pose_sensor.offset) / twin.pose_sensor.gain
    return with_values(twin, {"beam.rest_curvature": twin.beam.rest_curvature + bend / twin.beam.length})


def _without_sensor(guess: Any, start: Any) -> Any:
    """Undo what a guess has taken from angles that no sensor measured."""
    return with_values(guess, {f"pose_sensor.{name}": getattr(start.pose_sensor, name) for name in ("offset", "gain")})
