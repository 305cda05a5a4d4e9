"""The default `Trunk`, of two segments, beside `solve_bvp`, MuJoCo, SoRoMoX and PyElastica: from pressures to the tip.

The sweeps of MuJoCo and SoRoMoX stop at 0.2 s of CPU time for 1 s of motion, and PyElastica's at 3 s. Links are for
each segment. SoRoMoX 0.5 runs on the CPU in float64, with pieces of constant strain, and its compilation is not
counted. Its own integrator is explicit, so it is given two quicker ones that are implicit in stiffness and damping. Its
rows need `pip install soromox`.
"""

import functools
from importlib.util import find_spec

import numpy as np

from benchmarks import elastica_beam, peers
from benchmarks.elastica_trunk import TRUNK as PLAIN
from benchmarks.elastica_trunk import elastica_tips
from benchmarks.mujoco_trunk import MujocoTrunk
from benchmarks.sweep import sweep, tip_error, winners
from benchmarks.timing import Row, print_rows, race
from softtwin.physics import Trunk, inverse_statics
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


def inverse():
    """Goals that the trunk reaches at random pressures, and goals 1 % of its length past the nearest that it comes."""
    random, limit = np.random.default_rng(1), 100e3
    inside = TRUNK.equilibrium(random.uniform(0.1 * limit, 0.9 * limit, (12, TRUNK.chambers))).tip
    far = inside + 0.3 * TRUNK.length * random.normal(size=inside.shape)
    nearest = inverse_statics(TRUNK, far, limit)
    missed, edge = ~nearest.reached, nearest.shape.tip
    outside = edge[missed] + 0.01 * TRUNK.length * (far - edge)[missed] / nearest.distance[missed, None]
    slow, quick = race(
        *(lambda goals=goals: [inverse_statics(TRUNK, each, limit) for each in goals] for goals in (outside, inside))
    )
    work = "`inverse_statics`, a goal just out of reach"
    yield Row(work, "", slow / len(outside), "a reachable goal", quick / len(inside), 0.2)


def tips(trunk, pressure):
    return trunk.simulate(pressure, DT, PAYLOAD).tip / trunk.length


def motion():
    """A step every 0.5 s for 2 s. The truth is the peer's own, extrapolated to endless links and a step of zero."""
    batch = np.repeat(np.random.default_rng(2).uniform(0, 100e3, (4, 64, TRUNK.chambers)), 25, axis=0)
    first, seconds = batch[:, :1], len(batch) * DT
    coarse, fine = (MujocoTrunk(TRUNK, PAYLOAD, *setting).tips(first, DT) for setting in ((12, 4e-4), (24, 1e-4)))
    exact = fine + (fine - coarse) / 3
    error = tip_error(exact)(tips(TRUNK, first))

    def mujoco(setting, pressure):
        chain = MujocoTrunk(TRUNK, PAYLOAD, setting.links, setting.step, setting.integrator)
        return functools.partial(chain.tips, pressure, DT)

    # MuJoCo takes as long for each trunk of a batch as for one. SoRoMoX is given the whole batch.
    simulators = [("MuJoCo", mujoco, peers.INTEGRATORS, (2, 3, 4, 5, 6, 8, 12, 16), first)]
    if find_spec("soromox"):
        from benchmarks.soromox_trunk import INTEGRATORS, soromox_tips

        simulators.append(
            ("SoRoMoX", functools.partial(soromox_tips, TRUNK, PAYLOAD, DT), INTEGRATORS, (2, 3, 4), batch)
        )
    for name, make, integrators, links, its_batch in simulators:
        tried = sweep(
            functools.partial(make, pressure=first), tip_error(exact), integrators, links, DT, error, 0.2 * seconds
        )
        for peer, accuracy in winners(tried, error):
            ours = lambda: [tips(TRUNK, batch[:, i]) for i in range(8)], lambda: tips(TRUNK, batch)
            theirs, theirs_many, one, many = race(peer.run, make(peer.setting, its_batch), *ours, rounds=2)
            beside = f"{name} ({peer.setting})"
            yield Row("`simulate`, one trunk", "for 1 s", one / 8 / seconds, beside, theirs / seconds, 2, accuracy)
            each = theirs_many / its_batch.shape[1] / seconds
            yield Row("`simulate`, 64 trunks", "for 1 s", many / 64 / seconds, beside, each, 10, accuracy)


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
    print_rows(row for rows in (statics, inverse, motion, cosserat) for row in rows())
