"""The spherical arm, to a calibration."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear, fastest
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.lab.calibrate.unknowns import DEGREE, pressure_share, swing


class ArmSubject(Subject):
    """Any robot that three chambers tilt about two axes."""

    name, body = "arm", "arm"
    safe_angle, absurd_angle = 40 * DEGREE, 0.6 * math.tau

    def guesses(self, twin: Any, model: Linear, trials: Sequence[Trial], described: bool) -> list[Any]:
        """Arms of the twin's size that behave like `model`."""
        arm = twin.arm
        payload = float(np.mean([trial.payload.mean() for trial in trials]))
        inertia = arm.length**2 * (arm.mass * arm.gyration**2 + payload)
        toppling = -arm.gravity[2] * arm.length * (arm.mass * arm.center_of_mass + payload)
        net = inertia * model.frequency**2
        stiffness = max(net / (1 + arm.material.creep) + toppling, 0.2 * net)
        net = stiffness - toppling
        sizes = np.hypot(*model.gain.T)
        typical = sizes.max() or arm.torque_per_pressure[0] / arm.stiffness
        angles = np.where(sizes > 0, np.arctan2(model.gain[:, 0], -model.gain[:, 1]), arm.bellow_angles)
        reach = max(np.nanmax(abs(trial.outputs), initial=0.0) for trial in trials)
        values = {
            "arm.stiffness": stiffness,
            "arm.damping": 2 * model.damping_ratio * inertia * model.frequency,
            "arm.torque_per_pressure": tuple((net * np.where(sizes > 0, sizes, typical)).tolist()),
            "arm.bellow_angles": tuple(angles.tolist()),
            "arm.rest_pose": tuple((model.rest * net / stiffness).tolist()),
        }
        if not described:
            values |= {"arm.limit": min(max(arm.limit, 2 * reach), math.tau), "arm.droop": 0.0}
            if reach > arm.limit:  # No link on bellows goes so far: this is a segment that curves.
                values |= {"arm.residual.lever": 1.0, "arm.axial_gyration": arm.gyration}
        return [with_values(twin, values | model.timing())]

    def unknowns(self, twin: Any, trials: Sequence[Trial], described: bool) -> list[Unknown]:
        arm = twin.arm
        inertia = arm.mass * (arm.gyration * arm.length) ** 2
        stiffest = max(inertia * fastest(trials) ** 2, 2 * arm.stiffness)
        unknowns = [
            Unknown("arm.stiffness", 1.5, high=stiffest, log=True),
            Unknown("arm.damping", 1.5, 0.02 * arm.damping, 100 * arm.damping, log=True),
            Unknown("arm.droop", 0.4, -1.0, 1.0, size=0.2),
            *(Unknown(f"arm.rest_pose.{axis}", 0.5, size=5 * DEGREE) for axis in range(2)),
            *(Unknown(f"arm.torque_per_pressure.{bellow}", 1.5, log=True) for bellow in range(3)),
            *(Unknown(f"arm.bellow_angles.{bellow}", 0.5, size=1.0, relative=False) for bellow in range(3)),
        ]
        if not described and any(trial.payload.any() for trial in trials):
            unknowns += [Unknown("arm.length", 1.0, log=True), Unknown("arm.mass", 1.5, log=True)]
        return unknowns

    def corrections(self, twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
        spread = 0.3 * swing(trials) / pressure_share(trials) ** 2
        terms = [f"arm.residual.{axis}.{term}" for axis in ("alpha", "beta") for term in range(6)]
        return [
            Unknown("arm.residual.lever", 0.5, 0.0, 1.0, size=1.0),
            *(Unknown(name, spread, size=spread, center=0.0) for name in terms),
        ]

    def displacement(self, twin: Any) -> float:
        return float(max(map(abs, twin.arm.torque_per_pressure)))
