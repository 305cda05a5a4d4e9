"""What the actuator's models are measured against."""

import numpy as np

from softtwin.agents.spiral_models.samples import REFERENCE_FRACTIONS, Samples
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.sim import BendTwin

LIGHTEST, HEAVIEST = 3.61e-3, 29.05e-3

UNKNOWN_PLANT = BendTwin().replace(
    beam={
        "length": 0.13,
        "mass": 0.035,
        "bending_stiffness": 3.6e-3,
        "moment_per_pressure": 0.7e-6,
        "base_angle": -0.2,
        "rest_curvature": 1.5,
        "material": {"quadratic": 0.3, "cubic": -0.4, "quartic": 0.35, "creep": 0.2, "hysteresis": 0.15},
    }
)
"""The prior is given only the length and the clamp's direction. It has no quartic term, creep or hysteresis."""


def payload_bound(twin, pressure, payload, marker_noise, pressure_noise):
    """The least mean absolute error of an unbiased payload estimate, in percent of the range (Cramér-Rao).

    The unknowns are the payload and the true pressure. `marker_noise` is over the length.
    """

    def markers(pressure, payload):
        places = twin.camera.markers.on(twin.beam.equilibrium(pressure, payload))
        return places.reshape(len(pressure), -1) / (marker_noise * twin.beam.length)

    here = markers(pressure, payload)
    slopes = np.stack([(markers(pressure, payload + 1e-7) - here) / 1e-7, markers(pressure + 1, payload) - here], -1)
    information = slopes.mT @ slopes + np.diag([0, pressure_noise**-2.0])
    spread = np.sqrt(np.linalg.inv(information)[:, 0, 0])
    return 100 * np.sqrt(2 / np.pi) * spread.mean() / (HEAVIEST - LIGHTEST)


def drawn_samples(twin, count, seed, marker_noise=5e-4, pressure_noise=50.0):
    """Equilibria with noise added to their markers: much quicker than settling and photographing."""
    random, tracker, length = np.random.default_rng(seed), MarkerTracker.of_twin(twin), twin.beam.length
    pressure = random.permutation(np.linspace(20e3, 100e3, count))
    payload = random.permutation(np.linspace(LIGHTEST, HEAVIEST, count))
    shapes = twin.beam.equilibrium(pressure, payload)
    pixels = tracker.lens.to_pixels(random.normal(tracker.markers.on(shapes), marker_noise * length))
    true_points = shapes.position(REFERENCE_FRACTIONS * length)
    return Samples(
        tracker, "simulated", pixels, random.normal(pressure, pressure_noise), payload, true_points, pressure
    )
