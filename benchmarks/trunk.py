"""The default `Trunk`, of two segments, beside `solve_bvp`, MuJoCo and PyElastica: from pressures to the tip.

MuJoCo's sweep stops at 0.2 s of CPU time for 1 s of motion, and PyElastica's at 3 s. Links are for each segment.
"""

import functools

import numpy as np

from benchmarks import elastica_beam, peers
from benchmarks.elastica_trunk import TRUNK as PLAIN
from benchmarks.elastica_trunk import elastica_tips
from benchmarks.mujoco_trunk import MujocoTrunk
from benchmarks.sweep import sweep, tip_error, winners
from benchmarks.timing import Row, print_rows, race
from softtwin.physics import Trunk
from tests.trunk_references import cosserat_bvp

TRUNK, PAYLOAD, FORCE, DT = Trunk(), 0.03, (0.3, -0.2, 0.0), 0.02


def statics():
    pressures = np.random.default_rng(1).uniform(0, 100e3, (2000, TRUNK.chambers))

    def peer(tol, nodes):
        return np.array([cosserat_bvp(TRUNK, each, PAYLOAD, FORCE, tol, nodes)[1] for each in pressures[:4]])

    def ours(pressure):
        return TRUNK.equilibrium(pressure, PAYLOAD, FORCE).tip

    # The peer takes its Jacobians by differences. It gets its quickest setting that is right to 1e-4 L.
    exact = peer(1e-8, 12)
    errors = {
        (tol, nodes): abs(peer(tol, nodes) - exact).max() / TRUNK.length
        for tol in (3e-2, 1e-2, 3e-3, 1e-3)
        for nodes in (3, 5, 8)
    }
    best = min((s for s in errors if errors[s] < 1e-4), key=lambda s: race(lambda: peer(*s), rounds=1)[0])
    theirs, many, one = race(lambda: peer(*best), lambda: ours(pressures), lambda: ours(pressures[0]), rounds=3)
    accuracy = f"{abs(ours(pressures[:4]) - exact).max() / TRUNK.length:.0e} L, {errors[best]:.0e} L"
    yield Row("`equilibrium`, 2,000 trunks", "each", many / 2000, "`solve_bvp`", theirs / 4, 200, accuracy)
    yield Row("`equilibrium`, one trunk", "", one, "`solve_bvp`", theirs / 4, 2, accuracy)


def tips(trunk, pressure):
    return trunk.simulate(pressure, DT, PAYLOAD).tip / trunk.length


def motion():
    """A step every 0.5 s for 2 s. The truth is the peer's own, extrapolated to endless links and a step of zero."""
    batch = np.repeat(np.random.default_rng(2).uniform(0, 100e3, (4, 64, TRUNK.chambers)), 25, axis=0)
    first, seconds = batch[:, :1], len(batch) * DT
    coarse, fine = (MujocoTrunk(TRUNK, PAYLOAD, *setting).tips(first, DT) for setting in ((12, 4e-4), (24, 1e-4)))
    exact = fine + (fine - coarse) / 3
    error = tip_error(exact)(tips(TRUNK, first))

    def make(setting):
        chain = MujocoTrunk(TRUNK, PAYLOAD, setting.links, setting.step, setting.integrator)
        return functools.partial(chain.tips, first, DT)

    tried = sweep(make, tip_error(exact), peers.INTEGRATORS, (2, 3, 4, 5, 6, 8, 12, 16), DT, error, 0.2 * seconds)
    for peer, accuracy in winners(tried, error):
        theirs, one, many = race(
            peer.run, lambda: [tips(TRUNK, batch[:, i]) for i in range(8)], lambda: tips(TRUNK, batch), rounds=3
        )
        beside = f"MuJoCo ({peer.setting})", theirs / seconds
        yield Row("`simulate`, one trunk", "for 1 s", one / 8 / seconds, *beside, 2, accuracy)
        yield Row("`simulate`, 64 trunks", "for 1 s", many / 64 / seconds, *beside, 10, accuracy)


def cosserat():
    step = np.tile([50e3, 20e3, 0, 0, 10e3, 40e3], (15, 1))
    coarse, fine = (elastica_tips(step, DT, PAYLOAD, elements) for elements in (10, 20))
    error_of, seconds = tip_error(fine + (fine - coarse) / 3), len(step) * DT
    error = error_of(tips(PLAIN, step))

    def make(setting):
        return functools.partial(elastica_tips, step, DT, PAYLOAD, setting.links, setting.step, setting.integrator)

    tried = sweep(make, error_of, elastica_beam.INTEGRATORS, (2, 3, 4, 5, 7, 10, 14, 20), DT, error, 3 * seconds)
    for peer, accuracy in winners(tried, error):
        one, theirs = race(lambda: tips(PLAIN, step), peer.run, rounds=2)
        name = f"PyElastica ({peer.setting})"
        yield Row("`simulate`, one trunk", "for 1 s", one / seconds, name, theirs / seconds, 100, accuracy)


def main():
    print_rows(row for rows in (statics, motion, cosserat) for row in rows())
