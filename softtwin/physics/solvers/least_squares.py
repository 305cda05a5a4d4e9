"""Many small least-squares problems at once, for models that are quickest in a batch.

A model takes unknowns of shape (problems, copies, n) and the problems' indices, and returns residuals of shape
(problems, copies, m). Its unknowns should be of about unit size.
"""

from collections.abc import Callable

import numpy as np

from softtwin.checks import Array
from softtwin.compiled.batch import Indices, pieces

Model = Callable[[Array, Indices], Array]

_DIFFERENCE_STEP = 1e-5
_ITERATIONS = 100
_ACTIVE_SETS = 3


def linearised(model: Model, x: Array, problems: Indices) -> tuple[Array, Array]:
    """Return the residuals (problems, m), and their Jacobians transposed (problems, n, m)."""
    residuals = model(x[:, None] + _DIFFERENCE_STEP * np.eye(x.shape[1] + 1, x.shape[1], k=-1), problems)
    return residuals[:, 0], (residuals[:, 1:] - residuals[:, :1]) / _DIFFERENCE_STEP


def damped_step(x: Array, residuals: Array, jacobians: Array, damping: Array | float, low: float, high: float) -> Array:
    """Return the Levenberg-Marquardt step. An unknown that would cross a bound stops there, and the others make up."""
    gradient = (jacobians @ residuals[..., None])[..., 0]
    held, step = ((x <= low) & (gradient > 0)) | ((x >= high) & (gradient < 0)), np.zeros_like(x)
    for _ in range(_ACTIVE_SETS):
        free, left = ~held[..., None] * jacobians, residuals + (step[:, None] @ jacobians)[:, 0]
        matrix = free @ free.swapaxes(1, 2) + np.multiply.outer(damping, np.eye(x.shape[1]))
        wanted = step - np.linalg.solve(matrix, free @ left[..., None])[..., 0]
        allowed = np.clip(wanted, low - x, high - x)
        if (allowed == wanted).all():
            break
        held |= allowed != wanted
        step = held * allowed
    return np.asarray(allowed)


def minimise(
    model: Model,
    start: Array,
    low: float = -np.inf,
    high: float = np.inf,
    tolerance: float = 1e-7,
    progress: float = 0.0,
) -> tuple[Array, Array]:
    """Return the local minimum from each row of `start`, to within `tolerance`, and the norm of its residuals.

    A descent also ends once a step changes that norm by less than `progress`, and by less than a hundredth.
    """
    x, misfit = start.copy(), np.empty(len(start))
    for busy in pieces(np.ones(len(x), bool), 1024):
        residuals, jacobians = linearised(model, x[busy], busy)
        misfit[busy] = np.linalg.norm(residuals, axis=1)
        damping = np.full(len(busy), 1e-3)
        for _ in range(_ITERATIONS):
            steepest = np.square(jacobians).sum(axis=2).max(axis=1) + 1e-20
            step = damped_step(x[busy], residuals, jacobians, damping * steepest, low, high)
            size = abs(step).max(axis=1)
            trial = np.clip(x[busy] + step / np.maximum(size, 1.0)[:, None], low, high)
            new_residuals, new_jacobians = linearised(model, trial, busy)
            new_misfit = np.linalg.norm(new_residuals, axis=1)
            better = new_misfit < misfit[busy]
            going = (size > tolerance) | (better & (damping > 1e-8))  # Damping alone can make a step short.
            going &= ~(abs(new_misfit - misfit[busy]) < np.minimum(progress, 0.01 * new_misfit))
            x[busy[better]], misfit[busy[better]] = trial[better], new_misfit[better]
            residuals[better], jacobians[better] = new_residuals[better], new_jacobians[better]
            damping = np.maximum(damping * np.where(better, 0.2, 6.0), 1e-12)
            busy, residuals, jacobians, damping = busy[going], residuals[going], jacobians[going], damping[going]
            if not len(busy):
                break
    return x, misfit
