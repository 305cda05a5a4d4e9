"""The small-signal responses of randomised twins, from which PI is tuned.

Each plant is ramped to a pose among the references. One copy then holds its actions, and one for each axis takes a
step along the direction in which PI would correct that axis. The differences are a matrix of step responses, which is
near the identity at rest. They are simulated, so they hold the valves' dead bands, the stiffer response under
hysteresis just after a reversal, and all else that the twin's rig does.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from softtwin.agents.control.statics import Statics
from softtwin.checks import Array, Mask
from softtwin.envs import Envelope
from softtwin.envs.reach import Probe, seeds_near
from softtwin.sim import Randomization

PERIOD = 40.96
"""The seconds that a response covers. What is left of a slow decay is extrapolated to that length."""

_VARIED = ("stiffness", "gain", "damping", "mass", "creep", "conductance", "volume")
_EXTREME = [(stiff, 1, -1, heavy, -1, quick, -quick) for stiff, heavy, quick in product((-1, 1), (1, -1), (-1, 1))]
_USUAL = [
    (0, 0, 0, 0, 0, 0, 0),
    (0.6, -0.6, 0, 0.5, 0, 0, 0),
    (-0.5, 0.5, -0.5, 0.5, 0, 0, 0),
    (0, 0, 0, -0.6, 0, 0, 0),
]
"""Plants as shares of the spreads in `_VARIED`. The payload goes with the mass. The extreme ones test the margin."""
_AMPLITUDES = (0.04, 0.15, 0.08, 0.04, 0.12)
"""The sizes of the steps in scales, which take turns."""
_SLOWEST_DECAY = 0.08


@dataclass(frozen=True)
class Responses:
    """Step responses of shape (plants, time, axes, axes), of the true pose and from the step's own instant."""

    steps: Array
    extreme: Mask
    """Which plants are at the edge of the randomisation, with the payload of the margin."""


def responses_of(
    probe: Probe,
    envelope: Envelope,
    statics: Statics,
    poses: Array,
    spreads: Randomization,
    rate: float,
    heaviest: float,
) -> Responses:
    """The responses about some of the scaled `poses`, at a control rate. Extreme plants carry up to `heaviest`."""
    axes, idle = poses.shape[1], probe.setpoints.idle
    # A robot with many chambers is slow to simulate, and gets every other extreme plant.
    extremes = _EXTREME if probe.chambers <= 9 else [_EXTREME[each] for each in (0, 1, 2, 7)]
    rounds = {1: 4, 2: 3}.get(axes, 1)
    plants, extreme = (
        np.array(rounds * [*extremes, *_USUAL]),
        np.tile(np.arange(len(extremes) + len(_USUAL)) < len(extremes), rounds),
    )
    seeds, factors = seeds_near(spreads, _VARIED, plants)
    lightest = envelope.payload[0]
    payloads = lightest + (plants[:, 3] + 1) / 2 * (np.where(extreme, heaviest, envelope.heaviest) - lightest)

    actions = _actions_for(statics, np.resize(poses, (len(plants), axes)), idle)
    actions = np.clip(idle + (actions - idle) * (factors[:, :1] / factors[:, 1:2]), -0.97, 0.97)
    quiet = {"noise": 0.0, "resolution": 0.0}
    rig = probe.twin.replace(pneumatics={"sensor": quiet}).rig(len(plants) * (1 + axes), spreads, rate)
    rig.set_load(payload=payloads.repeat(1 + axes))
    rig.reset(seeds.repeat(1 + axes))

    def poses_under(setpoints: Array) -> Array:
        true = np.reshape(rig.step(setpoints).true_pose, (len(plants), 1 + axes, axes))
        return np.asarray((true - envelope.origin) / envelope.scale)

    held = probe.setpoints(actions.repeat(1 + axes, axis=0).astype(np.float32))
    slow = min(envelope.slowdown, 2 + envelope.slowdown / 4)
    for share in np.minimum(np.linspace(0, 1.15, round(2 * slow * rate)), 1):
        reached = poses_under(share**3 * (10 - 15 * share + 6 * share**2) * held)[:, 0]
    slopes = statics.locate(reached, _actions_for(statics, reached, idle))[1]
    directions = statics.directions(slopes, np.zeros_like(actions), np.zeros_like(reached))

    # Each step goes the way in which it has more room, and shrinks to fit within the limits.
    rooms = [
        ((1 - sign * np.sign(directions) * actions[:, None]) / (abs(directions) + 1e-12)).min(axis=2)
        for sign in (1, -1)
    ]
    wanted = np.resize(_AMPLITUDES, (len(plants), 1))
    sizes = np.where(rooms[0] > rooms[1], 1, -1) * np.minimum(np.maximum(np.maximum(*rooms), 0.01), wanted)
    stepped = actions[:, None] + np.pad(sizes[..., None] * directions, ((0, 0), (1, 0), (0, 0)))
    held = probe.setpoints(stepped.reshape(-1, actions.shape[1]).astype(np.float32))
    moves = np.array([poses_under(held) for _ in range(round((2.5 + 1.2 * slow) * rate))]).swapaxes(0, 1)
    steps = (moves[:, :, 1:] - moves[:, :, :1]) / sizes[:, None, :, None]
    steps = np.pad(steps, ((0, 0), (1, 0), (0, 0), (0, 0)))
    return Responses(np.array([_extended(each, rate) for each in steps]), extreme)


def _actions_for(statics: Statics, poses: Array, idle: float) -> Array:
    actions = np.full((len(poses), statics.size), idle)
    for _ in range(40):
        actions = statics.locate(poses, actions)[0]
    return actions


def _extended(step: Array, rate: float) -> Array:
    """A step response continued to PERIOD by the damped sines that fit its end, as the matrix pencil finds them."""
    count, total = len(step), round(PERIOD * rate)
    late = step[count // 3 :].reshape(count - count // 3, -1)
    if np.ptp(late[len(late) // 2 :], axis=0).max() < 0.01:
        return np.pad(step, ((0, total - count), (0, 0), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(late[3:] - late[:-3], min(len(late) // 2, 100), axis=0)
    rows = windows.reshape(-1, windows.shape[-1])
    powers, vectors = np.linalg.eigh(rows.T @ rows)
    modes = vectors[:, powers > 1e-3 * powers[-1]][:, -6:]
    poles = np.linalg.eigvals(np.linalg.lstsq(modes[:-1], modes[1:])[0]).astype(complex)
    poles *= np.minimum(np.exp(-_SLOWEST_DECAY / rate) / np.maximum(abs(poles), 1e-12), 1.0)
    terms = np.r_[1.0, poles] ** np.arange(total - count // 3)[:, None]
    tail = (terms[len(late) - 1 :] @ np.linalg.lstsq(terms[: len(late)], late, 1e-4)[0]).real
    return np.concatenate([step, step[-1] + (tail[1:] - tail[0]).reshape(-1, *step.shape[1:])])
