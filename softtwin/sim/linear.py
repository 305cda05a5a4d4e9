"""A twin's linear model about an equilibrium, for LQR and other linear design.

A valve's dead band and its square-root flow have no useful derivative, so the model is not a Jacobian. The twin
settles under the setpoints, each setpoint then steps up and down by a small amount, and the eigensystem realisation
algorithm (Juang and Pappa) finds the smallest stable state-space model that has the same step responses

    s(k) = C (I + A + … + A^(k−1)) B.

Differences of s between times that are spaced logarithmically fill its Hankel matrix, so that one small matrix sees
the valve's milliseconds and the material's seconds alike.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import WIDTH
from softtwin.errors import InvalidValueError, SolverError
from softtwin.sim.ensemble import Ensemble

if TYPE_CHECKING:
    from softtwin.sim.twin import Twin

_AMPLITUDE = 0.02
"""The default size of the steps, as a share of the highest pressure."""
_RAMP, _STRETCH, _LONGEST = 2.0, 2.0, 60.0
"""The seconds of the ramp to the setpoints, between two checks for rest, and of the longest wait for it."""
_AT_REST, _RESTLESS = 5e-4, 0.05
"""The motion that counts as rest, and the motion that is refused, as shares of the robot's displacement."""
_TOLERANCE, _WORST = 0.005, 0.1
"""The error in the pose's step responses that ends the search for an order, and the error that is refused."""
_PRESSURE_WEIGHT = 0.2
_LAGS, _MOST_STATES = 60, 120


@dataclass(frozen=True)
class LinearModel:
    """The model x′ = A x + B Δsetpoints and Δpose = C x, over one control step of `dt` seconds, in SI units.

    The states are combinations of the motion, the air and the material's creep. They are zero at the equilibrium.
    """

    A: Array
    B: Array
    C: Array
    dt: float
    C_pressures: Array
    """The chambers' pressures differ from their equilibrium by `C_pressures` x."""
    pose: Array
    """The pose at the equilibrium."""
    error: float
    """The largest difference between its step responses and the twin's, as a share of their peak."""


def linearize(
    twin: "Twin", setpoints: ArrayLike, payload: float, control_rate: float, amplitude: float | None
) -> LinearModel:
    """The linear model that `Twin.linearize` describes."""
    air, chambers = twin.pneumatics, twin.rig().spec.chambers
    level = np.atleast_1d(checks.finite("setpoints", setpoints))
    if level.shape != (chambers,):
        raise InvalidValueError(f"setpoints must have shape {(chambers,)}, got shape {level.shape}")
    if level.min() < air.min_pressure or level.max() > air.max_pressure:
        raise InvalidValueError(f"setpoints must be from {air.min_pressure:g} to {air.max_pressure:g} Pa, got {level}")
    amplitude = checks.positive("amplitude", _AMPLITUDE * air.max_pressure if amplitude is None else amplitude)
    size = -(-2 * chambers // WIDTH) * WIDTH
    ensemble = Ensemble(twin, size, control_rate=control_rate)
    pose = _settle(ensemble, level, payload)

    signs = np.eye(size, chambers) - np.eye(size, chambers, k=-chambers)
    stepped = np.clip(level + amplitude * signs, air.min_pressure, air.max_pressure)
    ups, downs = np.s_[:chambers], np.s_[chambers : 2 * chambers]
    outputs = _until_rest(ensemble.rig, stepped, len(pose), lambda each: each[:, ups] - each[:, downs])[0]
    responses = np.insert(outputs.swapaxes(1, 2) / np.diag(stepped[ups] - stepped[downs]), 0, 0.0, axis=0)
    peak = abs(responses[:, : len(pose)]).max()
    if not peak > 0:
        raise SolverError("the pose does not answer the setpoints here, so there is no linear model")
    weights = np.repeat([1 / peak, _PRESSURE_WEIGHT], [len(pose), chambers])[:, None]
    a, b, c, error = _realise(responses * weights, len(pose))
    c = c / weights
    return LinearModel(
        a, b / amplitude, amplitude * c[: len(pose)], ensemble.rig.spec.dt, amplitude * c[len(pose) :], pose, error
    )


def _settle(ensemble: Ensemble, level: Array, payload: float) -> Array:
    """Bring every copy to rest under the setpoints, with its creep relaxed and no hysteresis. Return the pose."""
    rig, creep_time = ensemble.rig, ensemble.columns("creep_time", "slow_creep_time")
    rig.set_load(payload=payload)
    start, rows = rig.reset(0).pose[0], ensemble.read()
    true_time = rows[:, creep_time]
    rows[:, ensemble.columns("hysteresis", "second_hysteresis", "friction")] = 0.0
    rows[:, creep_time] = np.minimum(true_time, 0.1)
    ensemble.write(rows)
    for share in 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, round(_RAMP / rig.spec.dt))):
        rig.step(np.tile(share * level, (rig.spec.size, 1)))
    origin = np.r_[start, level]
    outputs, motion = _until_rest(
        rig, np.tile(level, (rig.spec.size, 1)), len(start), lambda each: each[:, :1] - origin
    )
    if motion > _RESTLESS and np.ptp(outputs[-round(_STRETCH / rig.spec.dt) :, 0, : len(start)], axis=0).max() > 1e-4:
        raise SolverError(f"the twin does not come to rest in {_LONGEST:g} s under these setpoints")
    rows = ensemble.read()
    rows[:, creep_time] = true_time
    ensemble.write(rows)
    return start + outputs[-1, 0, : len(start)]


def _until_rest(rig: Any, setpoints: Array, axes: int, select: Any) -> tuple[Array, float]:
    """Hold the setpoints until the selected poses stop moving. Return the outputs, and the motion that is left."""
    stretches, peak = [], 1e-12
    for _ in range(round(_LONGEST / _STRETCH)):
        readings = [rig.step(setpoints) for _ in range(round(_STRETCH / rig.spec.dt))]
        stretches.append(select(np.array([np.hstack([each.pose, each.pressures]) for each in readings])))
        poses = stretches[-1][..., :axes]
        peak = max(peak, abs(poses).max())
        if (motion := np.ptp(poses, axis=0).max() / peak) < _AT_REST:
            break
    return np.concatenate(stretches), motion


def _realise(responses: Array, axes: int) -> tuple[Array, Array, Array, float]:
    """The smallest stable A, B and C for step responses (time, outputs, inputs), with its error in the first `axes`."""
    _, outputs, inputs = responses.shape
    lags = np.unique(np.r_[0, np.geomspace(1, (len(responses) - 2) // 2, _LAGS).round()]).astype(int)

    def hankel(shift: int) -> Array:
        blocks = np.diff(responses[lags[:, None] + lags + shift], axis=1)
        return np.asarray(blocks.transpose(0, 2, 1, 3).reshape(len(lags) * outputs, -1))

    left, sizes, right = np.linalg.svd(hankel(0), full_matrices=False)
    roots = np.sqrt(sizes[: min(_MOST_STATES, np.sum(sizes > 1e-7 * sizes[0]))])
    left, right = left[:, : len(roots)], right[: len(roots)]
    whole = (left / roots).T @ hankel(1) @ (right / roots[:, None]).T
    models = []
    for order in range(1, len(roots) + 1):
        a, b, c = whole[:order, :order], (roots[:, None] * right)[:order, :inputs], (left * roots)[:outputs, :order]
        poles, modes = np.linalg.eig(a)
        if abs(poles).max() < 1:
            sums = (1 - poles ** np.arange(len(responses))[:, None]) / (1 - poles)
            errors = abs(((c @ modes) * sums[:, None] @ np.linalg.solve(modes, b)).real - responses)
            models.append((errors.max(), (a, b, c, float(errors[:, :axes].max()))))
            if errors.max() < _TOLERANCE:
                break
    best = min(models, key=lambda each: each[0], default=None)
    if best is None or best[1][3] > _WORST:
        raise SolverError("no stable linear model follows the twin's step responses here: try a larger amplitude")
    return best[1]
