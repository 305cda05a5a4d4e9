"""The beam as a prior: a dimensionless elastic beam, fitted to the markers alone.

It never reads a twin's parameters. Pressure and payload are over their largest values in the data, lengths
over the actuator's, and loads in units of EI and L.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import polynomial
from scipy.optimize import least_squares

from softtwin.checks import Array
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.physics import Beam, MarkerLayout

_MOMENT, _PULL, _WEIGHT, _BASE_ANGLE, _ORIGIN = slice(0, 4), 4, 5, 6, slice(7, 9)
_SPREADS = np.array([0.3, 30.0, 0.5, 0.3, 3.0, 2.0, 0.05, 0.01, 0.01])
"""How far each parameter is expected to be from its first guess. This matters only with a handful of samples."""
_MISS = 2e-3
_HEAVIEST = 40.0
_MOST_SAMPLES = 200


class Linearised(NamedTuple):
    """Markers of shape (N, 2 M), and their rates of change."""

    markers: Array
    by_moment: Array
    by_pull: Array
    by_pressure: Array
    by_parameters: Array
    """For one expected spread of each of the beam's parameters, along a last axis."""


@dataclass(frozen=True)
class BeamPrior:
    """A beam whose moment is a cubic in the pressure."""

    layout: MarkerLayout
    parameters: Array
    """The cubic's terms, the largest payload's pull, the beam's own weight, its base angle and its origin."""

    @classmethod
    def fit(cls, tracker: MarkerTracker, markers: Array, pressure: Array, payload: Array) -> Self:
        """The beam that best explains `markers` of shape (N, 2 M), which may hold NaN."""
        rows = np.random.default_rng(0).permutation(len(markers))[:_MOST_SAMPLES]
        markers, pressure, payload = markers[rows], pressure[rows], payload[rows]
        bend = tracker.fit(markers.reshape(len(rows), -1, 2) * tracker.length).modes[:, 0]
        gain = np.linalg.lstsq(np.column_stack([pressure, 0.3 + payload]), bend)[0][0]
        expected = np.array([0, gain, 0, 0, 1, 1, tracker.base_angle, 0, 0])

        def misses(parameters: Array) -> Array:
            miss = np.nan_to_num(cls(tracker.markers, parameters).markers(pressure, payload) - markers)
            return np.concatenate([miss.ravel() / _MISS, (parameters - expected) / _SPREADS])

        low, high = np.full(len(expected), -np.inf), np.full(len(expected), np.inf)
        low[[_PULL, _WEIGHT]], high[[_PULL, _WEIGHT]] = 0.0, _HEAVIEST
        fits = []
        for load in (0.2, 1.0, 4.0):
            start = expected.copy()
            start[[_PULL, _WEIGHT]] = load
            fits.append(least_squares(misses, start, bounds=(low, high), loss="soft_l1", f_scale=3.0, max_nfev=40))
        return cls(tracker.markers, min(fits, key=lambda fit: fit.cost).x)

    @property
    def base_angle(self) -> float:
        """In rad."""
        return float(self.parameters[_BASE_ANGLE])

    def markers(self, pressure: Array, payload: Array, moment: float = 0.0, pull: float = 0.0) -> Array:
        """The markers, of shape (N, 2 M), with an extra moment and an extra downward pull."""
        values = self.parameters
        beam = Beam(
            length=1.0,
            bending_stiffness=1.0,
            moment_per_pressure=1.0,
            gravity=1.0,
            mass=values[_WEIGHT],
            base_angle=values[_BASE_ANGLE],
        )
        force = np.multiply.outer(values[_PULL] * payload + pull, (0.0, -1.0))
        shape = beam.equilibrium(polynomial.polyval(pressure, values[_MOMENT]) + moment, 0.0, force)
        return (self.layout.on(shape) + values[_ORIGIN]).reshape(len(pressure), -1)

    def linearised(self, pressure: Array, payload: Array) -> Linearised:
        """The markers and their rates of change, by finite differences."""
        step, markers = 1e-5, self.markers(pressure, payload)
        by_moment = (self.markers(pressure, payload, moment=step) - markers) / step
        by_pull = (self.markers(pressure, payload, pull=step) - markers) / step
        gain = polynomial.polyval(pressure, polynomial.polyder(self.parameters[_MOMENT]))
        others = (replace(self, parameters=self.parameters + change) for change in step * np.eye(len(_SPREADS)))
        by_parameters = np.stack([other.markers(pressure, payload) - markers for other in others], axis=-1) / step
        return Linearised(markers, by_moment, by_pull, gain[:, None] * by_moment, by_parameters * _SPREADS)
