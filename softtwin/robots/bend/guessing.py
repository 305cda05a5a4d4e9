"""The actuators from which a calibration starts: their mounting, sensor, stiffness and gain."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError, SolverError
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear, at_equilibrium, zeroed
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.subject import Evidence
from softtwin.lab.calibrate.unknowns import DEGREE, PENDULUM
from softtwin.robots.bend.placing import Arc, arc_of, placed

CANTILEVER = 1.875**4
"""ω² m L³ / EI of a beam's first mode."""
_HEAVIEST = 2.5
"""The most weight, as m g L² / EI, that a guess gives a beam of an assumed size. It then sags by about 23°."""
_PLATEAU = 0.15
"""The ratio of the final stiffness to the first below which a polynomial in the pressure cannot follow a beam."""
LENGTH = Unknown("beam.length", 0.7, 5e-3, 2.0, log=True)
MASS = Unknown("beam.mass", 1.5, 1e-5, 10.0, log=True)
_ASKEW = 20 * DEGREE
"""A clamp that is this much steeper or flatter in the pictures than in the start is worth a warning."""
_ON_THE_MARK = 4 * DEGREE
"""A sensor whose zero is within this of the body's is taken to measure in the body's frame."""


def guessed_beams(twin: Any, model: Linear, evidence: Evidence, trials: Sequence[Trial]) -> list[Any]:
    """Twins that behave like the linear `model` of the `trials`, which have angles. The likeliest comes first."""
    beam = twin.beam
    arc, sign, rest = arc_of(trials), twin.pose_sensor.gain, _vented_angle(trials)
    if evidence.zero_known and evidence.described and evidence.has("rad") and trials[0].base_angle is None:
        _check_zero(twin, rest)
    clamp = trials[0].clamp_in_picture
    if clamp is not None and abs(facing := math.cos(clamp) * math.cos(beam.base_angle)) > 0.25:
        mountings = [(beam.base_angle, math.copysign(1.0, facing))]  # The pictures show the camera's side.
    elif evidence.described or trials[0].base_angle is not None or clamp is not None:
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


def check_mounting(twin: Any, trial: Trial) -> None:
    """Warn if the pictures show the actuator at another slope than the twin has."""
    seen, given = trial.clamp_in_picture, twin.beam.base_angle
    if seen is not None and twin.beam.gravity and abs(math.asin(math.sin(seen)) - math.asin(math.sin(given))) > _ASKEW:
        logging.getLogger("softtwin").warning(
            "The clamp points at %.0f deg in the pictures, but the start's beam.base_angle is %.0f deg. Correct the "
            "start, unless the camera was turned by that much",
            math.degrees(seen),
            math.degrees(given),
        )


def _check_zero(twin: Any, rest: float) -> None:
    """Refuse a frozen zero that would turn a sensor that was zeroed at rest into a hooked rest shape."""
    straight = float(twin.pose_sensor.to_sensor(twin.beam.base_angle))
    if abs(rest) < _ON_THE_MARK and abs(straight) > 10 * _ON_THE_MARK and not twin.beam.rest_curvature:
        needed = math.degrees(-twin.beam.base_angle)
        raise InvalidValueError(
            f"the sensor reads {math.degrees(rest):z.1f} deg at rest, and with the frozen offset a straight actuator "
            f"would read {math.degrees(straight):.0f} deg. The offset is what the sensor reads when the tip points "
            f'along +x. If you zeroed it with the actuator straight, write offset = "{needed:.0f} deg" under the '
            f'start\'s [pose_sensor], or "{-needed:.0f} deg" and gain = -1 if it counts clockwise. If the actuator '
            "really is curved at rest, give the start a rough rest_curvature"
        )


def _vented_angle(trials: Sequence[Trial]) -> float:
    """The measured angle under the least pressure."""
    rows = np.vstack([np.column_stack([abs(trial.pressures), trial.outputs[:, 0]]) for trial in trials])
    pressures, angles = rows[np.isfinite(rows[:, 1])].T
    return float(np.median(angles[pressures <= np.quantile(pressures, 0.02)]))


def _beams(twin: Any, model: Linear, evidence: Evidence, arc: Arc | None) -> list[Any]:
    """The twin with each stiffness that the model's frequency, its sag or the start suggests."""
    beam, payloads = twin.beam, evidence.payloads
    length, mass, gravity = beam.length, beam.mass, beam.gravity
    if arc and not evidence.described:
        length = float(np.clip(arc.length, LENGTH.low, LENGTH.high))
        mass = max(mass * (length / beam.length) ** 3, 0.3 * payloads.max())
    inertia = (mass + 4 * payloads.mean()) * length**3 / CANTILEVER / (1 + beam.material.creep)
    if not (evidence.described or evidence.loaded):
        gravity = min(gravity, _HEAVIEST * model.frequency**2 * inertia / ((mass + 3 * payloads.mean()) * length**2))
    swinging = PENDULUM * gravity / length * math.sin(beam.base_angle)
    ringing = inertia * max(model.frequency**2 + swinging, 0.15 * model.frequency**2)
    sagging = 0.35 * gravity * length**2 / abs(model.sag[0]) if model.sag[0] else 0.0

    own = beam.bending_stiffness, beam.gravity
    if evidence.described:
        options = [*[(sagging, gravity)] * bool(sagging), *[(ringing, gravity)] * evidence.timed, own]
    elif sagging:
        mass = float(
            np.clip(mass * sagging / (ringing if evidence.timed else sagging), 0.1 * payloads.max(), MASS.high)
        )
        mass, options = min(mass, _HEAVIEST * sagging / (gravity * length**2)), [(sagging, gravity)]
    elif evidence.timed and not (evidence.loaded or arc) and (model.lag or model.damping_ratio > 0.7):
        options = [own, (ringing, gravity)]  # Nothing rings, so the frequency says little.
    else:
        options = [(ringing, gravity)]

    guesses = []
    for index, (stiffness, weight) in enumerate(options):
        if not any(0.7 < stiffness / earlier < 1.4 for earlier, _ in options[:index]):
            gain = float(model.gain[0, 0] / twin.pose_sensor.gain * stiffness / length) or beam.moment_per_pressure
            values = {"length": length, "mass": mass, "gravity": weight}
            values |= {"bending_stiffness": stiffness, "moment_per_pressure": gain}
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
