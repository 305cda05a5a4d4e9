"""The bending actuator, to a calibration."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear
from softtwin.lab.calibrate.parameter_paths import value_at, with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.lab.calibrate.unknowns import DEGREE, pressure_share

_CANTILEVER = 1.875**4
"""ω² m L³ / EI of a beam's first mode."""
_LEAST_DAMPING_RATIO = 0.005
"""A twin with much less refuses to run as a rig."""


class BendSubject(Subject):
    """Any actuator that one pressure bends in a plane."""

    name, body = "bend", "beam"
    safe_angle, absurd_angle = 180 * DEGREE, 2 * math.tau

    def guesses(self, twin: Any, model: Linear, trials: Sequence[Trial], described: bool) -> list[Any]:
        """Beams that behave like `model`. Where a payload shows which way is down, one for each mounting."""
        beam, gravity = twin.beam, twin.beam.gravity
        payloads = np.concatenate([trial.payload for trial in trials])
        tips = np.vstack([trial.outputs[:, 1:] for trial in trials])
        length, mass, rest = beam.length, beam.mass, float(model.rest[0])
        if not described and np.isfinite(tips).any():
            length = float(np.nanquantile(np.hypot(*tips.T), 0.95))
        elif not described:  # Long enough that its own weight bends it by under 0.3 rad.
            length = max(length, 7 * gravity / model.frequency**2)
        if not described:
            mass = max(mass * (length / beam.length) ** 2, payloads.max())
        stiffness = model.frequency**2 * (mass + 4 * payloads.mean()) * length**3 / _CANTILEVER
        stiffness /= 1 + beam.material.creep
        if model.sag[0] and gravity:
            loaded = 0.35 * gravity * length**2 / abs(model.sag[0])
            if not described:
                mass = max(mass * min(loaded / stiffness, 100), 0.1 * payloads.max())
            stiffness = float(np.clip(loaded, 0.2 * stiffness, 100 * stiffness))
        values = model.timing() | {
            "beam.length": length,
            "beam.mass": mass,
            "beam.bending_stiffness": stiffness,
            "beam.damping_time": 2 * model.damping_ratio / model.frequency,
            "beam.moment_per_pressure": float(model.gain[0, 0] or 3e-5) * stiffness / length,
        }
        mountings = [beam.base_angle] if described else [rest]
        if np.ptp(payloads) and not described:
            mountings += [angle for angle in (-math.pi / 2, 0.0, math.pi / 2) if 0.2 < abs(angle - rest) < 2]
        return [
            with_values(
                twin,
                values
                | {"beam.base_angle": angle, "beam.rest_curvature": 0.0 if described else (rest - angle) / length},
            )
            for angle in mountings
        ]

    def unknowns(self, twin: Any, trials: Sequence[Trial], described: bool) -> list[Unknown]:
        beam, length = twin.beam, twin.beam.length
        frequency = math.sqrt(_CANTILEVER * beam.bending_stiffness / (beam.mass * length**3))
        unknowns = [
            Unknown("beam.bending_stiffness", 1.5, log=True),
            Unknown("beam.moment_per_pressure", 1.5, log=True),
            Unknown("beam.damping_time", 1.5, 2 * _LEAST_DAMPING_RATIO / frequency, 10.0, log=True),
            Unknown("beam.rest_curvature", 0.3 / length, size=5 * DEGREE / length),
        ]
        if not described:
            unknowns += [
                Unknown("beam.length", 0.7, log=True),
                Unknown("beam.mass", 1.0, log=True),
                Unknown("beam.base_angle", 0.5, size=1.0, relative=False),
            ]
        if any(trial.has("m") for trial in trials):
            names = [f"calibration.{point}.{k}" for point in ("base_position", "marker_offset") for k in range(2)]
            unknowns += [
                Unknown(name, 0.2 * length, size=length, relative=False, center=value_at(twin, name)) for name in names
            ]
        return unknowns

    def corrections(self, twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
        scale = pressure_share(trials) ** -3
        return [Unknown("beam.material.quartic", 2 * scale, size=0.05 * scale, center=0.0)]

    def displacement(self, twin: Any) -> float:
        return float(abs(twin.beam.moment_per_pressure))
