"""`fit_spiral` beside pyclothoids, on the two ends of the actuator's shapes."""

import numpy as np
from pyclothoids import Clothoid

from benchmarks.timing import Row, print_rows, race
from softtwin.physics import Beam, Spiral, fit_spiral

BEAM, COUNT, SINGLES = Beam(), 10_000, 1000
ALONG = np.linspace(0, BEAM.length, 7)


def searched(fit):
    """The fit, after its search for a second curve, which runs when it is first asked for."""
    _ = fit.other
    return fit


def rows():
    random = np.random.default_rng(1)
    loaded = BEAM.equilibrium(random.uniform(20e3, 100e3, COUNT), random.uniform(3.61e-3, 29.05e-3, COUNT))
    curves = {order: Spiral.from_modes(loaded.modes[:, : order + 1].copy(), BEAM.length) for order in (1, 2)}
    arcs = np.array([0, BEAM.length])
    ends = {order: (curve.position(arcs), curve.angle(BEAM.length)) for order, curve in curves.items()}
    markers = curves[2].position(ALONG[::2]), curves[2].angle(BEAM.length)

    # The peer frees the length and has order 1 only, so the curves of order 1 are the case that both can solve.
    cases = [(points, float(angle)) for points, angle in zip(*ends[1], strict=True)][:SINGLES]
    plain = [(*points[0].tolist(), 0.0, *points[1].tolist(), angle) for points, angle in cases]
    theirs = [Clothoid.G1Hermite(*case) for case in plain]
    traced = np.array([[(each.X(s), each.Y(s)) for s in ALONG] for each in theirs])
    their_error = abs(traced - curves[1][:SINGLES].position(ALONG)).max() / BEAM.length

    jobs = {
        "order 1": (1, lambda: fit_spiral(ends[1][0], arcs, 1, 0.0, ends[1][1])),
        "order 2": (2, lambda: fit_spiral(ends[2][0], arcs, 2, 0.0, ends[2][1])),
        "order 2, with the other curve": (2, lambda: searched(fit_spiral(ends[2][0], arcs, 2, 0.0, ends[2][1]))),
        "order 2, four markers": (2, lambda: fit_spiral(markers[0], ALONG[::2], 2, 0.0, markers[1])),
    }
    peer, *times = race(
        lambda: [Clothoid.G1Hermite(*case) for case in plain],
        *(job for _, job in jobs.values()),
        lambda: [fit_spiral(points, arcs, 1, 0.0, angle) for points, angle in cases],
        lambda: [fit_spiral(points, arcs, 2, 0.0, angle) for points, angle in cases],
    )
    peer /= SINGLES
    for (name, (order, job)), seconds in zip(jobs.items(), times, strict=False):
        errors = abs(job().position(ALONG) - curves[order].position(ALONG)).max(axis=(1, 2)) / BEAM.length
        flagged = job().ambiguous
        mirrored = flagged & (errors > 1e-6)
        accuracy = f"{errors[~mirrored].max():.0e} L"
        accuracy += f" ({flagged.mean():.0%} flagged, {mirrored.mean():.1%} mirrored)" * bool(flagged.any())
        accuracy += f", {their_error:.0e} L" if order == 1 else ", order 1 only"
        yield Row(f"`fit_spiral`, {COUNT:,} at once, {name}", "each", seconds / COUNT, "pyclothoids", peer, 2, accuracy)
    for order, seconds in enumerate(times[len(jobs) :], start=1):
        yield Row(f"`fit_spiral`, one call, order {order}", "", seconds / SINGLES, "pyclothoids", peer, 0.2)


def main():
    print_rows(rows())
