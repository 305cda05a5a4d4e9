"""A dimensionless elastic beam that is fitted to the markers alone, and serves as the models' prior.

It never reads a twin's parameters. Pressure and payload are divided by their largest values in the data, and lengths
by the actuator's. Loads are in units of EI and L.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import polynomial
from scipy.optimize import OptimizeResult, least_squares

from softtwin.checks import Array
from softtwin.errors import SolverError
from softtwin.hw.tracking.base import Tracker
from softtwin.physics import Beam, MarkerLayout, Material

_MOMENT, _PAYLOAD, _WEIGHT, _BASE_ANGLE, _ORIGIN = slice(0, 4), 4, 5, 6, slice(7, 9)
_LAW = slice(9, 11)
_SPREADS = np.array([0.3, 30.0, 0.5, 0.3, 3.0, 2.0, 0.05, 0.01, 0.01, 1.0, 1.0])
"""How far each parameter is expected to be from its first guess. This matters only with a handful of samples."""
_RESIDUAL_SCALE = 2e-3
"""The expected residual of a marker, as a share of the length."""
_HEAVIEST = 40.0
_LAW_RANGE = np.log(30.0)
_LAW_WORTHWHILE = 0.7
"""A stiffness that changes with the bend is kept only if it lowers the fit's cost to this share or less."""
_MAX_SAMPLES = 200


class Linearised(NamedTuple):
    """A beam's markers, of shape (N, 2 M), and their derivatives."""

    markers: Array
    by_moment: Array
    by_force: Array
    by_pressure: Array
    by_parameters: Array
    """The derivative by each of the beam's parameters, times its expected spread, along a last axis."""


@dataclass(frozen=True)
class BeamPrior:
    """A beam whose moment is a cubic in the pressure."""

    layout: MarkerLayout
    parameters: Array
    """The cubic's terms, the largest payload's weight, the beam's own weight, its base angle and its origin.

    If its stiffness changes with the bend, the logarithms of `final_stiffness` and `transition_strain` follow.
    """

    @classmethod
    def fit(cls, tracker: Tracker, markers: Array, pressure: Array, payload: Array) -> Self:
        """Fit the beam that best explains `markers` of shape (N, 2 M), which may hold NaN."""
        rows = np.random.default_rng(0).permutation(len(markers))[:_MAX_SAMPLES]
        markers, pressure, payload = markers[rows], pressure[rows], payload[rows]
        bend = tracker.fit(markers.reshape(len(rows), -1, 2) * tracker.length).modes[:, 0]
        gain = np.linalg.lstsq(np.column_stack([pressure, 0.3 + payload]), bend)[0][0]
        expected = np.array([0, gain, 0, 0, 1, 1, tracker.base_angle, 0, 0, 0, 0])

        def residuals(parameters: Array) -> Array:
            errors = np.nan_to_num(cls(tracker.markers, parameters).markers(pressure, payload) - markers)
            used = len(parameters)
            return np.concatenate([errors.ravel() / _RESIDUAL_SCALE, (parameters - expected[:used]) / _SPREADS[:used]])

        low, high = np.full(len(expected), -np.inf), np.full(len(expected), np.inf)
        low[[_PAYLOAD, _WEIGHT]], high[[_PAYLOAD, _WEIGHT]] = 0.0, _HEAVIEST
        low[_LAW], high[_LAW] = -_LAW_RANGE, _LAW_RANGE

        def fitted(start: Array) -> OptimizeResult:
            bounds = low[: len(start)], high[: len(start)]
            return least_squares(residuals, start, bounds=bounds, loss="soft_l1", f_scale=3.0, max_nfev=40)

        fits = []
        for load in (0.2, 1.0, 4.0):
            start = expected[: _LAW.start].copy()
            start[[_PAYLOAD, _WEIGHT]] = load
            fits.append(fitted(start))
        best = min(fits, key=lambda fit: fit.cost)
        starts = [np.append(best.x, expected[_LAW])]
        if np.median(abs(best.fun)) > 0.5:  # The cubic may have mimicked a plateau, which is a local minimum.
            plateau = np.append(best.x, np.log([0.2, 1.0]))
            plateau[_MOMENT], plateau[[_PAYLOAD, _WEIGHT]] = 0.4 * expected[_MOMENT], 0.5 * best.x[[_PAYLOAD, _WEIGHT]]
            starts.append(plateau)
        for start in starts:
            with suppress(SolverError):  # A law that leads to shapes that cannot be solved is no use.
                with_law = fitted(start)
                best = with_law if with_law.cost < _LAW_WORTHWHILE * best.cost else best
        return cls(tracker.markers, best.x)

    @property
    def base_angle(self) -> float:
        """The direction of the clamp, in rad."""
        return float(self.parameters[_BASE_ANGLE])

    def markers(self, pressure: Array, payload: Array, moment: float = 0.0, force: float = 0.0) -> Array:
        """Return the markers, of shape (N, 2 M), under an extra moment and an extra downward force on the tip."""
        values = self.parameters
        law = dict(zip(("final_stiffness", "transition_strain"), np.exp(values[_LAW]).tolist(), strict=False))
        beam = Beam(
            length=1.0,
            bending_stiffness=1.0,
            moment_per_pressure=1.0,
            gravity=1.0,
            mass=values[_WEIGHT],
            base_angle=values[_BASE_ANGLE],
            material=Material(**law),
        )
        tip_force = np.multiply.outer(values[_PAYLOAD] * payload + force, (0.0, -1.0))
        shape = beam.equilibrium(polynomial.polyval(pressure, values[_MOMENT]) + moment, 0.0, tip_force)
        return (self.layout.on(shape) + values[_ORIGIN]).reshape(len(pressure), -1)

    def linearised(self, pressure: Array, payload: Array) -> Linearised:
        """Return the markers and their derivatives, by finite differences."""
        step, markers = 1e-5, self.markers(pressure, payload)
        by_moment = (self.markers(pressure, payload, moment=step) - markers) / step
        by_force = (self.markers(pressure, payload, force=step) - markers) / step
        gain = polynomial.polyval(pressure, polynomial.polyder(self.parameters[_MOMENT]))
        spreads = _SPREADS[: len(self.parameters)]
        others = (replace(self, parameters=self.parameters + change) for change in step * np.eye(len(spreads)))
        by_parameters = np.stack([other.markers(pressure, payload) - markers for other in others], axis=-1) / step
        return Linearised(markers, by_moment, by_force, gain[:, None] * by_moment, by_parameters * spreads)
