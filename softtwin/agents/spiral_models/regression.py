"""Bayesian linear regression of marker positions, which learns its prior and its noise from the data.

Each sample is D marker coordinates. Their noise is white, plus a pressure error that moves them all together.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats

from softtwin.checks import Array

_ROUNDS = 5
_LEAST_MARKER_NOISE = 2e-6
_USUAL_PRESSURE_NOISE = 1e-3
_USUAL, _SPREAD = np.array([-8.0, -8.0, -13.0, 1.5, 1.5]), np.array([4.0, 4.0, 4.0, 1.0, 1.0])
_BOUNDS = [(-25, 0)] * 3 + [(0.3, 6)] * 2
"""Of the settings: the log variances of three kinds of field, and their decay with each of two degrees."""


class Noise(NamedTuple):
    """Standard deviations of a marker, over the length, and of the pressure, over its largest value."""

    marker: float
    pressure: float

    def whiten(self, values: Array, by_pressure: Array) -> Array:
        """`values` of shape (N, D, k), in units in which their noise is white."""
        size = np.linalg.norm(by_pressure, axis=1)[:, None, None] + 1e-12
        along = by_pressure[..., None] / size
        shrink = 1 - self.marker / np.hypot(self.marker, self.pressure * size)
        return np.asarray(values - shrink * along * (along.mT @ values)) / self.marker

    def direction(self, by_pull: Array, by_pressure: Array) -> Array:
        """The unit vectors, of shape (N, 1, D), along which a white miss is taken for a change of payload."""
        slope = self.whiten(by_pull[..., None], by_pressure).mT
        return np.asarray(slope / np.linalg.norm(slope, axis=2, keepdims=True))


class Regression(NamedTuple):
    """What `regress` found."""

    weights: Array
    root: Array
    """rootᵀ root is the weights' covariance."""
    noise: Noise
    coverage: float
    """Standard errors on each side of a 95 % interval of the payload, from leaving each sample out in turn."""
    dropped: int
    """Samples that were left out as far from what the others say."""

    def doubt(self, design: Array, by_pressure: Array, by_pull: Array) -> Array:
        """The variance that the weights' uncertainty gives a payload, over that which the noise gives it."""
        effect = self.noise.direction(by_pull, by_pressure) @ self.noise.whiten(design, by_pressure)
        return np.asarray(((effect[:, 0] @ self.root.T) ** 2).sum(axis=1))


def regress(design: Array, misses: Array, by_pressure: Array, by_pull: Array, exponents: Array) -> Regression:
    """Explain `misses` (N, D) by `design` (N, D, K). Where a miss is NaN, the other arguments must be 0.

    The log of the weights' prior variances is `exponents` times the settings. Each round fits the settings by
    marginal likelihood, then the weights, then the noise, and then chooses the samples to keep.
    """
    counts, columns = np.isfinite(misses).sum(axis=1), np.concatenate([design, np.nan_to_num(misses)[..., None]], 2)
    noise = Noise(max(1.5 * float(np.nanmedian(abs(misses))), _LEAST_MARKER_NOISE), _USUAL_PRESSURE_NOISE)
    kept, settings = np.ones(len(misses), bool), _USUAL
    for remaining in reversed(range(_ROUNDS)):
        white = noise.whiten(columns, by_pressure)
        flat = white[kept].reshape(-1, white.shape[2])
        gram = flat.T @ flat
        search = {"jac": True, "bounds": _BOUNDS, "options": {"maxfun": 12}}
        settings = optimize.minimize(_surprise, settings, (exponents, gram), **search).x
        root, scale = _solve(settings, exponents, gram)
        root = root * scale
        weights = root.T @ (root @ gram[:-1, -1])

        left = white[..., -1] - white[..., :-1] @ weights
        reach = (white[..., :-1].reshape(-1, len(weights)) @ root.T).reshape(design.shape)
        # What is left of a sample varies less than its noise if it was fitted, and more if it was not.
        variance = np.eye(left.shape[1]) + np.where(kept, -1, 1)[:, None, None] * (reach @ reach.mT)
        precision = np.linalg.inv(variance)
        left_out = precision @ left[..., None]
        if remaining:
            likely = (left * left_out[..., 0]).sum(axis=1) < stats.chi2.isf(1e-6, counts)
            likely = likely if likely.mean() > 0.8 else kept
            rows, kept = kept & likely, likely
            noise = _better_noise(noise, left[rows], variance[rows], by_pressure[rows], counts[rows].sum())

    along = noise.direction(by_pull, by_pressure)
    squares = ((along @ left_out) ** 2 / (along @ precision @ along.mT))[kept]
    coverage = stats.t.ppf(0.975, len(squares)) * np.sqrt(max(squares.mean(), 1.0))
    return Regression(weights, root, noise, float(coverage), int((~kept).sum()))


def _better_noise(noise: Noise, left: Array, variance: Array, by_pressure: Array, numbers: int) -> Noise:
    """Compare what is left with its expected variance, along the pressure's effect and across it."""
    sizes = (by_pressure**2).sum(axis=1) + 1e-24
    along, size = by_pressure / np.sqrt(sizes[:, None]), float(sizes.mean())
    squares, freedom = ((left * along).sum(axis=1) ** 2).sum(), np.einsum("ni,nij,nj->", along, variance, along)
    all_freedom = numbers - left.size + np.einsum("nii->", variance)
    # One imagined sample keeps each estimate sane where there are only a few.
    marker = noise.marker**2 * (1 + (left**2).sum() - squares) / (1 + all_freedom - freedom)
    both = (_USUAL_PRESSURE_NOISE**2 + (noise.marker**2 / size + noise.pressure**2) * squares) / (1 + freedom)
    return Noise(max(float(marker) ** 0.5, _LEAST_MARKER_NOISE), max(float(both - marker / size), 0.0) ** 0.5)


def _solve(settings: Array, exponents: Array, gram: Array) -> tuple[Array, Array]:
    """The triangular root of the weights' covariance, in units of their prior spreads, and those spreads."""
    scale = np.exp(exponents @ settings / 2)
    factor = linalg.cholesky(gram[:-1, :-1] * np.outer(scale, scale) + np.eye(len(scale)), lower=True)
    return linalg.lapack.dtrtri(factor, lower=True)[0], scale


def _surprise(settings: Array, exponents: Array, gram: Array) -> tuple[float, Array]:
    """The negative log marginal likelihood, with a weak prior on the settings, and its gradient."""
    root, scale = _solve(settings, exponents, gram)
    explained, away = root @ (scale * gram[:-1, -1]), (settings - _USUAL) / _SPREAD
    value = (gram[-1, -1] - explained @ explained + away @ away) / 2 - np.log(np.diag(root)).sum()
    return value, (1 - (root.T @ explained) ** 2 - (root**2).sum(axis=0)) @ exponents / 2 + away / _SPREAD
