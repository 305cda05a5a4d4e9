"""Bayesian linear regression of marker positions, which learns its prior and its noise from the data.

Each sample is D marker coordinates. Their noise is white, plus a pressure error that moves them all together.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats

from softtwin.checks import Array

_ROUNDS = 5
_MIN_MARKER_NOISE = 2e-6
_PRIOR_PRESSURE_NOISE = 1e-3
_PRIOR_MEAN, _PRIOR_SPREAD = np.array([-8.0, -8.0, -13.0, 1.5, 1.5]), np.array([4.0, 4.0, 4.0, 1.0, 1.0])
"""The prior on three log variances, and on how fast they fall with the degree in the pressure and in the payload."""
_BOUNDS = [(-25, 0)] * 3 + [(0.3, 6)] * 2
"""The bounds on the hyperparameters."""


class Noise(NamedTuple):
    """The standard deviations of the noise in a marker (over the length) and in the pressure (over its maximum)."""

    marker: float
    pressure: float

    def whiten(self, values: Array, by_pressure: Array) -> Array:
        """Transform `values` of shape (N, D, k) so that their noise is white, with unit variance."""
        size = np.linalg.norm(by_pressure, axis=1)[:, None, None] + 1e-12
        along = by_pressure[..., None] / size
        shrink = 1 - self.marker / np.hypot(self.marker, self.pressure * size)
        return np.asarray(values - shrink * along * (along.mT @ values)) / self.marker

    def direction(self, by_force: Array, by_pressure: Array) -> Array:
        """Return the unit vectors (N, 1, D) along which a change of payload moves the whitened markers."""
        slope = self.whiten(by_force[..., None], by_pressure).mT
        return np.asarray(slope / np.linalg.norm(slope, axis=2, keepdims=True))


class Regression(NamedTuple):
    """The result of `regress`: the posterior of the weights, and the estimated noise."""

    weights: Array
    root: Array
    """A square root of the weights' covariance, which is rootᵀ root."""
    noise: Noise
    coverage: float
    """The half-width of the payload's 95 % interval in standard errors, from leave-one-out cross-validation."""
    dropped: int
    """The number of samples that were left out as outliers."""

    def variance_ratio(self, design: Array, by_pressure: Array, by_force: Array) -> Array:
        """Return a payload's variance due to the weights' uncertainty, divided by that due to the noise."""
        effect = self.noise.direction(by_force, by_pressure) @ self.noise.whiten(design, by_pressure)
        return np.asarray(((effect[:, 0] @ self.root.T) ** 2).sum(axis=1))


def regress(design: Array, targets: Array, by_pressure: Array, by_force: Array, exponents: Array) -> Regression:
    """Regress `targets` (N, D) on `design` (N, D, K). Where a target is NaN, the other arguments must be 0.

    The log of the weights' prior variances is `exponents` times the hyperparameters. Each round fits those by
    marginal likelihood, then the weights, then the noise, and then chooses the samples to keep.
    """
    counts, columns = np.isfinite(targets).sum(axis=1), np.concatenate([design, np.nan_to_num(targets)[..., None]], 2)
    noise = Noise(max(1.5 * float(np.nanmedian(abs(targets))), _MIN_MARKER_NOISE), _PRIOR_PRESSURE_NOISE)
    kept, hyperparameters = np.ones(len(targets), bool), _PRIOR_MEAN
    for remaining in reversed(range(_ROUNDS)):
        white = noise.whiten(columns, by_pressure)
        flat = white[kept].reshape(-1, white.shape[2])
        gram = flat.T @ flat
        search = {"jac": True, "bounds": _BOUNDS, "options": {"maxfun": 12}}
        hyperparameters = optimize.minimize(_negative_log_likelihood, hyperparameters, (exponents, gram), **search).x
        root, scale = _solve(hyperparameters, exponents, gram)
        root = root * scale
        weights = root.T @ (root @ gram[:-1, -1])

        residuals = white[..., -1] - white[..., :-1] @ weights
        spread = (white[..., :-1].reshape(-1, len(weights)) @ root.T).reshape(design.shape)
        # A sample's residuals vary less than its noise if it was fitted, and more if it was not.
        variance = np.eye(residuals.shape[1]) + np.where(kept, -1, 1)[:, None, None] * (spread @ spread.mT)
        precision = np.linalg.inv(variance)
        left_out = precision @ residuals[..., None]
        if remaining:
            inliers = (residuals * left_out[..., 0]).sum(axis=1) < stats.chi2.isf(1e-6, counts)
            inliers = inliers if inliers.mean() > 0.8 else kept
            rows, kept = kept & inliers, inliers
            noise = _update_noise(noise, residuals[rows], variance[rows], by_pressure[rows], counts[rows].sum())

    along = noise.direction(by_force, by_pressure)
    squares = ((along @ left_out) ** 2 / (along @ precision @ along.mT))[kept]
    coverage = stats.t.ppf(0.975, len(squares)) * np.sqrt(max(squares.mean(), 1.0))
    return Regression(weights, root, noise, float(coverage), int((~kept).sum()))


def _update_noise(noise: Noise, residuals: Array, variance: Array, by_pressure: Array, numbers: int) -> Noise:
    """Update the noise from the residuals and their expected variance, along the pressure's effect and across it."""
    sizes = (by_pressure**2).sum(axis=1) + 1e-24
    along, size = by_pressure / np.sqrt(sizes[:, None]), float(sizes.mean())
    squares, freedom = ((residuals * along).sum(axis=1) ** 2).sum(), np.einsum("ni,nij,nj->", along, variance, along)
    all_freedom = numbers - residuals.size + np.einsum("nii->", variance)
    # One pseudo-observation regularises each estimate where there are few samples.
    marker = noise.marker**2 * (1 + (residuals**2).sum() - squares) / (1 + all_freedom - freedom)
    both = (_PRIOR_PRESSURE_NOISE**2 + (noise.marker**2 / size + noise.pressure**2) * squares) / (1 + freedom)
    return Noise(max(float(marker) ** 0.5, _MIN_MARKER_NOISE), max(float(both - marker / size), 0.0) ** 0.5)


def _solve(hyperparameters: Array, exponents: Array, gram: Array) -> tuple[Array, Array]:
    """Return the triangular root of the weights' covariance, in units of their prior spreads, and those spreads."""
    scale = np.exp(exponents @ hyperparameters / 2)
    factor = linalg.cholesky(gram[:-1, :-1] * np.outer(scale, scale) + np.eye(len(scale)), lower=True)
    return linalg.lapack.dtrtri(factor, lower=True)[0], scale


def _negative_log_likelihood(hyperparameters: Array, exponents: Array, gram: Array) -> tuple[float, Array]:
    """Return the negative log marginal likelihood, with a weak prior on the hyperparameters, and its gradient."""
    root, scale = _solve(hyperparameters, exponents, gram)
    explained, deviation = root @ (scale * gram[:-1, -1]), (hyperparameters - _PRIOR_MEAN) / _PRIOR_SPREAD
    value = (gram[-1, -1] - explained @ explained + deviation @ deviation) / 2 - np.log(np.diag(root)).sum()
    return value, (1 - (root.T @ explained) ** 2 - (root**2).sum(axis=0)) @ exponents / 2 + deviation / _PRIOR_SPREAD
