"""The default models: a fitted beam, plus a Gaussian process for the difference between it and the data.

The correction is a sum of smooth fields over pressure and payload: one adds to the beam's moment, one to the
force on its tip, and one to each marker coordinate. The beam's own parameters are fitted with them, so that
the payload's interval includes their uncertainty on a small data set.
"""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.polynomial import legendre

from softtwin.agents.spiral_models.graphs import Graph, splines, table_payload, table_shape
from softtwin.agents.spiral_models.networks import as_vector
from softtwin.agents.spiral_models.prior import BeamPrior, Linearised
from softtwin.agents.spiral_models.regression import Regression, regress
from softtwin.agents.spiral_models.samples import Samples
from softtwin.checks import Array
from softtwin.hw.tracking.base import Tracker
from softtwin.physics import fit_spiral

MARGIN = 0.25
"""How far a model's domain extends past its training data, as a share of their range."""

_DEGREES = np.array([(i, j) for i in range(9) for j in range(5) if i + j <= 8])
"""The degree in the pressure and in the payload of each Legendre term of the correction."""
_MAX_COORDINATES = 30_000
"""The most marker coordinates to train on. More would not lower the error, which marker noise then dominates."""
_KNOTS = [np.arange(-steps - 1, steps + 2) / steps for steps in (40, 14)]
"""The tables' knots, in the scaled pressure and payload. One lies past each end of the domain."""


@dataclass(frozen=True)
class Posterior:
    """A model of the markers' positions as a function of pressure and payload, with an estimate of their noise."""

    tracker: Tracker
    prior: BeamPrior
    largest: Array
    """The largest pressure in Pa and payload in kg in the data."""
    middle: Array
    """The pressure and the payload at the middle of the domain."""
    half: Array
    """Half the domain's width in the pressure and in the payload."""
    regression: Regression

    @classmethod
    def fit(cls, samples: Samples, seed: int = 0) -> Self:
        """Fit the prior and its correction to `samples`. Outliers are left out, with a warning."""
        tracker = samples.tracker
        order = np.random.default_rng(seed).permutation(len(samples))
        samples = samples[order[: _MAX_COORDINATES // samples.pixels[0].size]]
        loads = np.column_stack([samples.pressure, samples.payload])
        largest = np.maximum(abs(loads).max(axis=0), 1e-9)
        middle = (loads.min(axis=0) + loads.max(axis=0)) / 2
        half = (0.5 + MARGIN) * np.maximum(np.ptp(loads, axis=0), 0.2 * largest)
        markers = samples.markers.reshape(len(samples), -1) / tracker.length
        if not samples.has_base_marker:  # It has no noise, which would make the others seem more exact than they are.
            markers[:, :2] = np.nan
        prior = BeamPrior.fit(tracker, markers, *(loads / largest).T)

        beam, seen = prior.linearised(*(loads / largest).T), np.isfinite(markers)
        design = _design((loads - middle) / half, beam) * seen[..., None]
        # The log of a weight's variance is linear in its field's size, and in a decay with each of its degrees.
        fields = np.minimum(np.arange(2 + markers.shape[1]), 2).repeat(len(_DEGREES))
        exponents = np.zeros((design.shape[2], 5))
        exponents[: len(fields)] = np.column_stack([np.eye(3)[fields], -np.tile(_DEGREES, (2 + markers.shape[1], 1))])
        regression = regress(design, markers - beam.markers, beam.by_pressure * seen, beam.by_force * seen, exponents)
        if regression.dropped:
            logging.getLogger("softtwin").warning(
                "Left out %d of %d samples, which disagree with the rest.", regression.dropped, len(samples)
            )
        return cls(tracker, prior, largest, middle, half, regression)

    def shape_graph(self) -> Graph:
        """Tabulate the forward model, from pressure and payload to shape."""
        tracker, (markers, _) = self.tracker, self._on_grid()
        order, points = min(markers.shape[1] // 2 - 2, 4), markers.reshape(len(markers), -1, 2) * tracker.length
        options: dict[str, Any] = {"noise": self.regression.noise.marker * tracker.length, "length": tracker.length}
        shapes = fit_spiral(points, tracker.arc_lengths, max(order, 2), self.prior.base_angle, **options)
        if shapes.ambiguous.any():  # Three markers may not fix a spiral of order 2.
            shapes = fit_spiral(points, tracker.arc_lengths, order, self.prior.base_angle, **options)
        return Graph("shape", table_shape, self._constants(as_vector(shapes)))

    def payload_graph(self) -> Graph:
        """Tabulate the inverse model, from markers and pressure to payload."""
        noise, (markers, variance_ratio) = self.regression.noise, self._on_grid()
        constants = self._constants(markers / noise.marker) | {
            "noise": np.array(noise.marker * self.tracker.length),
            "pressure_noise": np.array(noise.pressure * self.largest[0] / self.half[0]),
            "widening": _table(np.log1p(variance_ratio) / 2),
            "coverage": np.array(self.regression.coverage),
        }
        return Graph("payload", table_payload, constants, markers.shape[1])

    def facts(self) -> dict[str, float]:
        """Return the noise levels that were estimated from the data."""
        return {
            "marker_noise_m": self.regression.noise.marker * self.tracker.length,
            "pressure_noise_pa": self.regression.noise.pressure * float(self.largest[0]),
        }

    def _on_grid(self) -> tuple[Array, Array]:
        """Return the markers and the regression's `variance_ratio` at the knots of the domain."""
        grid = np.stack(np.meshgrid(*(knots[1:-1] for knots in _KNOTS), indexing="ij"), axis=-1).reshape(-1, 2)
        markers, ratios = [], []
        for points in np.array_split(grid, 8):  # The design of the whole grid would be large.
            beam = self.prior.linearised(*((self.middle + self.half * points) / self.largest).T)
            design = _design(points, beam)
            markers.append(beam.markers + design @ self.regression.weights)
            ratios.append(self.regression.variance_ratio(design, beam.by_pressure, beam.by_force))
        return np.concatenate(markers), np.concatenate(ratios)

    def _constants(self, values: Array) -> dict[str, Array]:
        knots = dict(zip(("pressure_knots", "payload_knots"), _KNOTS, strict=True))
        return {"table": _table(values), "middle": self.middle, "half": self.half, **knots}


def _design(points: Array, beam: Linearised) -> Array:
    """Return the design matrix (N, 2 M, weights): each weight's effect on the markers at these points of the domain."""
    count, size = beam.markers.shape
    terms = (
        legendre.legvander(points[:, 0], 8)[:, _DEGREES[:, 0]] * legendre.legvander(points[:, 1], 8)[:, _DEGREES[:, 1]]
    )
    own = np.broadcast_to(np.eye(size), (count, size, size))
    fields = np.concatenate([beam.by_moment[..., None], beam.by_force[..., None], own], axis=2)
    return np.concatenate([(fields[..., None] * terms[:, None, None]).reshape(count, size, -1), beam.by_parameters], 2)


def _table(values: Array) -> Array:
    """Return the spline coefficients (pressure knots, payload knots, outputs) that interpolate values at the knots."""
    inverses = []
    for knots in _KNOTS:
        not_a_knot = np.diff(np.eye(len(knots)), 4, axis=0)[[0, -1]]
        inverses.append(np.linalg.inv(np.vstack([splines(np, knots, knots[1:-1])[0], not_a_knot]))[:, :-2])
    values = values.reshape(*(inverse.shape[1] for inverse in inverses), -1)
    return np.ascontiguousarray(np.einsum("ip,jw,pwo->ijo", *inverses, values, optimize=True))
