"""The arm's parameters that calibration fits, and their starting values."""

import math
from typing import Any

import numpy as np

from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.selection import Extension
from softtwin.lab.calibrate.guesses import Linear, highest_frequency, signs_of
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.subject import Evidence, Subject, rest_shape, sensor_gain
from softtwin.lab.calibrate.unknowns import DEGREE, REST_SPREAD, motion_std, pressure_share

_SIZE = [Unknown("arm.length", 0.7, 5e-3, 3.0, log=True), Unknown("arm.mass", 1.5, 1e-5, 30.0, log=True)]


class ArmSubject(Subject):
    """Any robot that three chambers tilt about two axes."""

    material = "arm.material"
    safe_angle, absurd_angle = 40 * DEGREE, 0.6 * math.tau

    def guesses(self, twin: Any, model: Linear, evidence: Evidence) -> list[Any]:
        """Arms of the twin's size that behave like `model`."""
        twin = signs_of(twin, model, evidence.trials) if evidence.described else twin
        arm, sensor, payload = twin.arm, twin.pose_sensor, float(evidence.payloads.mean())
        inertia = arm.length**2 * (arm.mass * arm.gyration**2 + payload)
        toppling = -arm.gravity[2] * arm.length * (arm.mass * arm.center_of_mass + payload)
        net = inertia * model.frequency**2
        stiffness = max(net / (1 + arm.material.creep) + toppling, 0.2 * net)
        net, gain = stiffness - toppling, model.gain / sensor.gain
        sizes = np.hypot(*gain.T)
        typical = sizes.max() or arm.torque_per_pressure[0] / arm.stiffness
        angles = np.where(sizes > 0, np.arctan2(gain[:, 0], -gain[:, 1]), arm.bellow_angles)
        angles += math.tau * np.rint((arm.bellow_angles - angles) / math.tau)
        values = {
            "arm.stiffness": stiffness,
            "arm.damping": 2 * model.damping_ratio * inertia * model.frequency,
            "arm.torque_per_pressure": tuple((net * np.where(sizes > 0, sizes, typical)).tolist()),
            "arm.bellow_angles": tuple(angles.tolist()),
        }
        if evidence.zero_known:
            values["arm.rest_pose"] = tuple((sensor.to_body(model.rest) * net / stiffness).tolist())
        else:
            rest = np.multiply(sensor.gain, arm.rest_pose) * stiffness / net
            values["pose_sensor.offset"] = tuple((model.rest - rest).tolist())
        if not evidence.described:
            reach = max(np.nanmax(abs(trial.outputs - model.rest), initial=0.0) for trial in evidence.trials)
            values |= {"arm.limit": min(max(arm.limit, 2 * reach), math.tau), "arm.droop": 0.0}
            if reach > arm.limit:  # No link on bellows goes so far: this is a segment that curves.
                values |= {"arm.residual.lever": 1.0, "arm.axial_gyration": arm.gyration}
        return [with_values(twin, values | model.timing())]

    def unknowns(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        arm = twin.arm
        inertia = arm.mass * (arm.gyration * arm.length) ** 2
        stiffest = max(inertia * highest_frequency(evidence.trials) ** 2, 2 * arm.stiffness)
        return [
            *(Unknown(f"arm.torque_per_pressure.{bellow}", 1.5, log=True) for bellow in range(3)),
            *(Unknown(f"arm.bellow_angles.{bellow}", 0.5, size=1.0, relative=False) for bellow in range(3)),
            Unknown("arm.stiffness", 1.5, high=stiffest, log=True),
            Unknown("arm.damping", 1.5, 0.02 * arm.damping, 100 * arm.damping, log=True),
            Unknown("arm.droop", 0.4, -1.0, 1.0, size=0.2),
            *_rest(0.5) * evidence.zero_known,
            *_SIZE * (evidence.loaded and not evidence.described),
        ]

    def assumptions(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        shape = [Unknown(f"arm.{name}", 0.2, high=1.0, log=True) for name in ("center_of_mass", "gyration")]
        return _rest(REST_SPREAD) + (_SIZE + shape) * (not evidence.described)

    def extensions(self, twin: Any, evidence: Evidence) -> list[Extension]:
        extensions = [
            Extension("a lever arm that does not shrink", [Unknown("arm.residual.lever", 0.5, 0.0, 1.0, size=1.0)])
        ]
        spread = 0.3 * motion_std(evidence.trials) / pressure_share(evidence.trials) ** 2
        terms = [f"arm.residual.{axis}.{term}" for axis in ("alpha", "beta") for term in range(6)]
        extensions.append(
            Extension(
                "coupling between the bellows", [Unknown(name, spread, size=spread, center=0.0) for name in terms]
            )
        )
        return extensions + [rest_shape(_rest(REST_SPREAD)), sensor_gain(twin)] * evidence.loaded

    def predicts_payload(self, evidence: Evidence) -> bool:
        return evidence.described or evidence.loaded

    def displacement(self, twin: Any) -> float:
        return float(max(map(abs, twin.arm.torque_per_pressure)))


def _rest(spread: float) -> list[Unknown]:
    return [Unknown(f"arm.rest_pose.{axis}", spread, size=5 * DEGREE) for axis in range(2)]
