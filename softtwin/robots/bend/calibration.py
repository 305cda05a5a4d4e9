"""The bending actuator's parameters that calibration fits, holds or tries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from softtwin.data.trials import Trial, payload_varies
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.selection import Extension
from softtwin.lab.calibrate.guesses import Linear
from softtwin.lab.calibrate.parameter_paths import numbers_in
from softtwin.lab.calibrate.subject import Evidence, Subject, rest_shape, sensor_gain
from softtwin.lab.calibrate.unknowns import DEGREE, LEAST_DAMPING_RATIO, REST_SPREAD
from softtwin.robots.bend.guessing import CANTILEVER, LENGTH, MASS, check_mounting, guessed_beams
from softtwin.robots.bend.placing import with_angles

_STANDARD_GRAVITY = 9.81


class BendSubject(Subject):
    """Any actuator that one pressure bends in a plane."""

    material = "beam.material"
    safe_angle, absurd_angle = 180 * DEGREE, 2 * math.tau

    def blank(self, trials: Sequence[Trial]) -> Any:
        """The default twin, mounted as the pictures show it if there are any."""
        twin, clamp = super().blank(trials), trials[0].clamp_in_picture
        return twin if clamp is None else twin.replace(beam={"base_angle": clamp})

    def for_guessing(self, twin: Any, evidence: Evidence) -> Sequence[Trial]:
        """The trials, with an angle from the tip's path where they have none."""
        return evidence.trials if evidence.has("rad") else with_angles(evidence.trials)

    def guesses(self, twin: Any, model: Linear, evidence: Evidence) -> list[Any]:
        """Beams that behave like `model`: one for each mounting and sign of the sensor that could explain it."""
        if not model.lag:  # The first model has none, so this warns once.
            check_mounting(twin, evidence.trials[0])
        return guessed_beams(twin, model, evidence, self.for_guessing(twin, evidence))

    def unknowns(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        beam, length = twin.beam, twin.beam.length
        frequency = math.sqrt(CANTILEVER * beam.bending_stiffness / (beam.mass * length**3))
        unknowns = [
            Unknown("beam.moment_per_pressure", 1.5, log=True),
            Unknown("beam.bending_stiffness", 1.5, log=True),
            Unknown("beam.damping_time", 1.5, 2 * LEAST_DAMPING_RATIO / frequency, 10.0, log=True),
            *[_rest(length, 0.3)] * (evidence.zero_known and evidence.has("rad")),
        ]
        if not evidence.described:
            unknowns += [_mounting(evidence)] * (evidence.loaded and evidence.trials[0].base_angle is None)
            unknowns += [_gravity()] * bool(beam.gravity < _STANDARD_GRAVITY)
            unknowns += [MASS] * payload_varies(evidence.trials)
            seen = bool(evidence.has("m") or evidence.markers)
            unknowns += [replace(LENGTH, spread=0.1)] if seen else [LENGTH] * payload_varies(evidence.trials)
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
        return [_rest(twin.beam.length, REST_SPREAD), *[LENGTH, MASS, *mounting] * (not evidence.described)]

    def extensions(self, twin: Any, evidence: Evidence) -> list[Extension]:
        extensions = []
        if evidence.loaded or evidence.markers:
            extensions.append(rest_shape([_rest(twin.beam.length, 0.3)]))
        if evidence.has("rad") and (evidence.loaded or evidence.markers):
            extensions.append(sensor_gain(twin))
        if not (evidence.described or evidence.loaded):
            extensions += [Extension("another mounting", [_mounting(evidence)])] * (not evidence.trials[0].is_filmed)
            extensions.append(Extension("less weight", [_gravity()]))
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
