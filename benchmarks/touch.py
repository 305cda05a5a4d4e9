"""`estimate_touch` on simulated actuators that are not the twin it is given.

Each plant is a twin's rig with creep, hysteresis and its own air, and with its stiffness, gain and mass each drawn
evenly within the spread. It goes through three pressures beside one obstacle with friction, and is measured 1.5 s
after each: the rig's pressure sensor, and nine markers with Gaussian noise, fitted at order 3. A bend sensor has the
same noise, in rad for each unit of length. A contact counts if its force is over a tenth of EI/L². Where there are two
figures, the first is for forces up to EI/L², and the second is for larger ones. Errors are medians.
"""

import numpy as np

from benchmarks.random_robots import random_twin
from softtwin.physics import Plane, Sphere, Spiral, estimate_touch, fit_spiral
from softtwin.sim import BendTwin, Randomization

LIGHTEST = 0.1


def trials(twin, spread, scenes, seed, size=8):
    """The measured pressures (n,), true markers (n, 9, 2), bends (n,), forces (n, 2) and their arc lengths (n,)."""
    rng, beam, highest, rows = np.random.default_rng(seed), twin.beam, twin.pneumatics.max_pressure, []
    s, varied = np.linspace(0, beam.length, 9), Randomization(stiffness=spread, gain=spread, mass=spread)
    while len(rows) < 3 * scenes:
        free, place = beam.equilibrium(highest * rng.uniform(0.3, 0.7)), beam.length * min(rng.uniform(0.4, 1.3), 1)
        inward, radius = free.transform(place)[:2, 1], beam.length * rng.uniform(0.03, 0.15)
        if place == beam.length:
            obstacle = Plane(free.position(place), -inward, rng.uniform(0, 0.5))
        else:
            obstacle = Sphere(free.position(place) + radius * inward, radius, rng.uniform(0, 0.5))
        if obstacle.distance(np.vstack([beam.equilibrium().position(s), [0, 0]])).min() < 0.01 * beam.length:
            continue
        rig = twin.rig(size, varied, 10, [obstacle])
        rig.reset(int(rng.integers(1 << 30)))
        for setpoints in highest * rng.uniform(0, 1, (3, size, 1)):
            reading = [rig.step(setpoints) for _ in range(15)][-1]
            shape, contacts = rig.shape(), rig.contacts()
            weights = contacts.normal_force / np.maximum(contacts.normal_force.sum(-1, keepdims=True), 1e-300)
            truth = contacts.total_force, (weights * contacts.arc_length).sum(-1)
            rows.append((reading.pressures[:, 0], shape.position(s), shape.modes[:, 0], *truth))
    return [np.concatenate(each) for each in zip(*rows, strict=True)]


def outcomes(beam, found, noise, spread, markers, seed=0):
    """For each trial: the true force over EI/L², whether it was detected, and the errors of the force and the place."""
    (pressures, points, bends, forces, places), rng = found, np.random.default_rng(seed)
    if markers:
        s, noisy = np.linspace(0, beam.length, 9), points + rng.normal(0, noise * beam.length, points.shape)
        noisy[:, 0] = 0.0
        shape = fit_spiral(noisy, s, 3, base_angle=beam.base_angle)
    else:
        shape = Spiral((bends + rng.normal(0, noise, bends.shape))[:, None] / beam.length, beam.length, beam.base_angle)
    touch = estimate_touch(beam, pressures, shape, noise=noise * beam.length, uncertainty=max(spread / 3**0.5, 0.01))
    size, error = (np.linalg.norm(each, axis=-1) for each in (forces, touch.force - forces))
    relative, covered = error / np.maximum(size, 1e-300), error < 2 * touch.force_error
    scaled = size * beam.length**2 / beam.bending_stiffness
    return np.array([scaled, touch.touching, relative, covered, abs(touch.arc_length - places) / beam.length])


def main(first_seed=0):
    twins = [BendTwin(), *(random_twin(first_seed + 3 * k) for k in range(7))]
    print("| Sensor | Noise | Spread | False alarms | Found | Force error | Within 2 errors | Place error |")
    print("|---" * 8 + "|")
    for spread in (0.03, 0.2):
        found = [trials(twin, spread, 8, first_seed + k) for k, twin in enumerate(twins)]
        for markers, noise in ((True, 5e-4), (True, 2e-3), (False, 1e-2)):
            results = [
                outcomes(twin.beam, each, noise, spread, markers) for twin, each in zip(twins, found, strict=True)
            ]
            size, detected, error, covered, misplaced = np.hstack(results)
            groups, seen = ((size > LIGHTEST) & (size <= 1), size > 1), (detected > 0) & (size > LIGHTEST)
            cells = [
                "Markers" if markers else "Bend",
                f"{100 * noise:g} % L" if markers else f"{np.degrees(noise):.1f}°",
                f"±{100 * spread:g} %",
                f"{100 * detected[size == 0].mean():.1f} % of {(size == 0).sum()}",
                ", ".join(f"{100 * detected[each].mean():.0f} % of {each.sum()}" for each in groups),
                ", ".join(f"{100 * np.median(error[each & seen]):.0f} %" for each in groups),
                f"{100 * covered[seen].mean():.0f} %",
                f"{100 * np.median(misplaced[seen]):.0f} % L",
            ]
            print("| " + " | ".join(cells) + " |", flush=True)
