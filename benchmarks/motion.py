"""`Beam.simulate` beside MuJoCo and PyElastica, from the pressures to the tip's path.

Errors are the tip's greatest distance from that of a converged chain. MuJoCo has a hinge at the middle of each link,
and steps in C. Its sweep stops at 50 ms of CPU time for 1 s of motion, and PyElastica's at 4 s.
"""

import functools

import numpy as np

from benchmarks import elastica_beam
from benchmarks.peers import MujocoBeam, beam_winners
from benchmarks.sweep import Setting, sweep, tip_error, winners
from benchmarks.timing import Row, print_rows, race
from softtwin.physics import Beam
from softtwin.rig import STEP
from tests.references import converged_tip

BEAM, PAYLOAD, SAMPLES, UNIT = Beam(), 0.02, 100, "for 1 s"

_random = np.random.default_rng(2)
STEPS = np.repeat(_random.uniform(10e3, 80e3, (4, 256)), SAMPLES // 4, axis=0)
JUMPS = _random.uniform(0, 100e3, (SAMPLES, 256))


def ours(pressure):
    return BEAM.simulate(pressure, STEP, PAYLOAD).position(BEAM.length) / BEAM.length


def reference(pressure):
    """The converged path of the tip, and our error against it."""
    exact = converged_tip(BEAM, pressure, STEP, PAYLOAD, links=20)
    return exact, tip_error(exact)(ours(pressure))


def mujoco_winners(pressure):
    return beam_winners(BEAM, PAYLOAD, pressure, *reference(pressure))


def mujoco_rows(name, batch):
    seconds = SAMPLES * STEP
    for peer, accuracy in mujoco_winners(batch[:, 0]):
        chain = MujocoBeam(BEAM, PAYLOAD, peer.setting)
        theirs, one, many = race(
            functools.partial(chain.tips, batch[:, :16], STEP),
            lambda: [ours(pressure) for pressure in batch.T[:16]],
            lambda: ours(batch),
            rounds=4,
        )
        beside = f"MuJoCo ({peer.setting})", theirs / 16 / seconds
        yield Row(f"`simulate`, one beam, {name}", UNIT, one / 16 / seconds, *beside, 4, accuracy)
        yield Row(f"`simulate`, 256, {name}", UNIT, many / 256 / seconds, *beside, 20, accuracy)


def ten_hinge_rows():
    """A common setting of MuJoCo, which is quicker than the one above and does not stay within 1 % of the length."""
    chain, (exact, error) = MujocoBeam(BEAM, PAYLOAD, Setting("Euler", 10, 1e-3)), reference(JUMPS[:, 0])
    theirs, many = race(functools.partial(chain.tips, JUMPS[:, :16], STEP), lambda: ours(JUMPS))
    errors = f"{100 * error:.2g} % L, {100 * tip_error(exact)(chain.tips(JUMPS[:, :1], STEP)[:, 0]):.2g} % L"
    seconds, name = SAMPLES * STEP, "MuJoCo (Euler, 10 links, 1 ms)"
    yield Row(
        "`simulate`, 256, a jump every 20 ms", UNIT, many / 256 / seconds, name, theirs / 16 / seconds, 30, errors
    )


def elastica_rows():
    step = np.full(25, 60e3)
    (exact, error), seconds = reference(step), len(step) * STEP

    def make(setting):
        return functools.partial(elastica_beam.elastica_tips, BEAM, step, STEP, PAYLOAD, setting)

    links = (4, 6, 8, 10, 13, 16, 20)
    tried = sweep(make, tip_error(exact), elastica_beam.INTEGRATORS, links, STEP, error, 4 * seconds)
    for peer, accuracy in winners(tried, error):
        one, theirs = race(lambda: ours(step), peer.run, rounds=1)
        name = f"PyElastica ({peer.setting})"
        yield Row("`simulate`, one beam, one step", UNIT, one / seconds, name, theirs / seconds, None, accuracy)


def rows():
    yield from mujoco_rows("a step every 0.5 s", STEPS)
    yield from mujoco_rows("a jump every 20 ms", JUMPS)
    yield from ten_hinge_rows()
    yield from elastica_rows()


def main():
    print_rows(rows())
