"""What a twin can reach and how fast, found by driving its simulated rig, and the references that fit within that.

The poses that a plant can hold are taken as the convex hull of those at its extreme actions. A hull is kept as its
support function: how far it extends along each of a fixed set of directions.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled.random import Keys, seeds_for
from softtwin.envs.actions import Allocation
from softtwin.envs.envelope import Envelope
from softtwin.rig import CONTROL_RATE, STEP
from softtwin.sim import Randomization, Twin, TwinRig

GRAVITY = 9.81
LEAST_SHARE, USUAL_SHARE = 0.52, 0.6
"""The references span at least the first of these shares of the reach, and the second where there is room."""
SOFTEST, HEAVIEST = 1 - Randomization().stiffness, 1 + Randomization().mass
"""The factors on the stiffness and the mass of the randomised plant that buckles first."""

_MARGIN = 0.97
"""The share of the weakest plant's reach that references may use."""
_CLEARANCE = 0.15
"""The share of their range by which references keep away from a rest pose that is at the end of the reach."""
_NEAR_REST = 0.03
"""An origin counts as the rest pose if it is within this share of the reach from it."""
_ROUND_TRIP = 0.5
"""A robot that goes out over most of its reach and back within this many seconds gets references at full speed."""
_RAMP, _LONGEST = 1.0, 32.0
"""The seconds of the ramp to an extreme action, and of the longest wait for the robot."""
_VARIANTS = np.array([[0, 0, 0], [1, -1, -1], [1, -1, 1], [-1, -1, 1], [-1, 1, 1]])
"""The nominal plant and the extreme ones, as the signs of their changes in stiffness, gain and mass."""


@dataclass(frozen=True)
class Probe:
    """Experiments on a twin, with the actions and the pressure range of a task. It is a key for their results."""

    twin: Twin
    allocation: type[Allocation]
    chambers: int
    pressure_range: tuple[float, float]
    limit: float
    """The size of a pose's component, in the body's frame, past which a rig vents."""

    @functools.cached_property
    def setpoints(self) -> Allocation:
        """The task's allocation."""
        return self.allocation(self.chambers, *self.pressure_range)

    def reach(self, payloads: tuple[float, ...], spreads: Randomization | None = None) -> tuple[Array, Array]:
        """The rest poses (plants, axes), and the poses at the extreme actions (plants, actions, axes).

        There is a plant for each payload. With `spreads`, the nominal plants are followed by the extreme ones.
        """
        actions, variants = _extreme_actions(self.setpoints.size), _VARIANTS[: len(_VARIANTS) if spreads else 1]
        shape = len(variants), len(payloads), len(actions)
        varied, seeds = _seeds_of_variants(spreads) if spreads else (None, np.zeros(1, np.uint64))
        rig = self.twin.rig(int(np.prod(shape)), varied)
        rig.set_load(payload=np.broadcast_to(np.array(payloads)[:, None], shape).ravel())
        rest = _true_pose(rig.reset(np.repeat(seeds, shape[1] * shape[2])))
        targets = self.setpoints(np.tile(actions, (shape[0] * shape[1], 1)))
        sensor, bound = self.twin.pose_sensor, 0.9 * self.limit
        poses = sensor.to_sensor(np.clip(sensor.to_body(settled(rig, targets)), -bound, bound))
        return rest[:: len(actions)], poses.reshape(-1, len(actions), poses.shape[-1])

    def slowdown(self, actions: Array, poses: Array, payload: float, quick: float = _ROUND_TRIP) -> float:
        """How much slower the references must be, from the time to go most of the way to these poses and back.

        Each pose is where the twin settles under its row of `actions`. A trip of `quick` seconds needs no slowdown.
        """
        rig = self.twin.rig(len(actions))
        rig.set_load(payload=payload)
        rest = _true_pose(rig.reset(0))
        lengths = np.square(poses - rest).sum(axis=1)
        towards = (poses - rest) / np.maximum(lengths, 1e-300)[:, None]
        out = lengths > 0.1 * lengths.max()
        busy, seconds = out.copy(), 0.0
        while busy.any() and seconds < _LONGEST:
            setpoints = self.setpoints(np.where(out[:, None], actions, self.setpoints.idle).astype(np.float32))
            progress = ((_true_pose(rig.step(setpoints)) - rest) * towards).sum(axis=1)
            busy, seconds = busy & (out | (progress > 0.2)), seconds + STEP
            out &= progress < 0.6
        return round(max(seconds / quick, 1.0), 1)

    def static_poses(self, actions: Array, payload: float) -> Array:
        """The poses that the twin settles at under rows of actions."""
        rig = self.twin.rig(len(actions))
        rig.set_load(payload=payload)
        rig.reset(0)
        return settled(rig, self.setpoints(actions.astype(np.float32)))

    def distances(self, poses: Array, payload: float) -> Array:
        """How far each of these poses lies outside what the twin can hold under a payload. Zero is inside."""
        directions = _directions(poses.shape[1])
        rest, extremes = self.reach((payload,))
        support = (np.vstack([rest, extremes[0]]) @ directions.T).max(axis=0)
        return np.asarray((poses @ directions.T - support).max(axis=1).clip(0))


def settled(rig: TwinRig, setpoints: Array) -> Array:
    """Ramp a rig from vented to these setpoints, and return the poses that it settles at, or rings about."""
    for share in 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, round(_RAMP * CONTROL_RATE))):
        reading = rig.step(share * setpoints)
    mean, seconds = _true_pose(reading), 0.5
    while True:
        weights = np.hanning(round(seconds * CONTROL_RATE))
        last, mean = mean, np.average([_true_pose(rig.step(setpoints)) for _ in weights], 0, weights)
        if (seconds := 2 * seconds) >= _LONGEST or (
            seconds > 1 and abs(mean - last).max() < 0.01 * np.ptp(mean, 0).max()
        ):
            return np.asarray(mean)


def measured_buckling_load(twin: Twin, payload: float) -> float:
    """The payload in kg under which a twin's stiffness would vanish, from how a small part of `payload` softens it."""
    forces = twin.rig().force_size
    rig, mass = twin.rig(2 * (forces + 1)), 0.05 * payload
    pushes = np.tile(1e-3 * GRAVITY * payload * np.eye(forces + 1, forces, k=-1), (2, 1))
    rig.set_load(payload=np.repeat([0.0, mass], forces + 1), tip_force=pushes)
    poses = _true_pose(rig.reset(0)).reshape(2, forces + 1, -1)
    unloaded, loaded = np.linalg.norm(poses[:, 1:] - poses[:, :1], axis=2).max(axis=1)
    if not loaded > unloaded * (1 + 1e-6):
        return np.inf
    # The robot's own weight takes an unknown share of its stiffness, so the softest plant gets twice the allowance.
    return float(SOFTEST**2 * mass / (1 - unloaded / loaded))


def lightened(envelope: Envelope, factor: float, keep_payload: bool) -> Envelope:
    """The envelope with its payloads scaled down. With `keep_payload`, only what randomisation adds is."""
    payload = envelope.payload if keep_payload else np.multiply(factor, envelope.payload)
    return envelope.replace(payload=payload, extra_payload=factor * envelope.extra_payload)


@functools.lru_cache(64)
def fitted_envelope(probe: Probe, declared: Envelope, spreads: Randomization, keep_payload: bool) -> Envelope:
    """References that every randomised plant can follow, under payloads that leave them half of the reach.

    The declared references stay if they start at the rest pose, span half of the reach and stay within it.
    """
    factors = np.array([1.0, 0.7, 0.5, 0.35, 0.25])
    lightest, heaviest = declared.payload[0], declared.heaviest
    rests, poses = probe.reach((0.0, heaviest), spreads)
    reach = np.ptp(np.vstack([rests[0], poses[0]]), axis=0)
    if not reach.max() > 0:
        return declared

    def under(payload: float, values: Array) -> Array:
        return values[::2] + (payload / heaviest if heaviest else 0.0) * (values[1::2] - values[::2])

    options = []
    for envelope in (lightened(declared, factor, keep_payload) for factor in factors):
        loads = min(envelope.payload[0], lightest), envelope.heaviest
        held = np.concatenate([np.concatenate([under(each, rests)[:, None], under(each, poses)], 1) for each in loads])
        options.append(_within(envelope, held, under(loads[0], rests)[0], reach))
    shares = [_share(each, reach) for each in options]
    best = next(
        each for each, share in zip(options, shares, strict=True) if share >= min(LEAST_SHARE, 0.97 * max(shares))
    )
    actions = _extreme_actions(probe.setpoints.size)
    return best.replace(slowdown=probe.slowdown(actions, under(best.heaviest, poses)[0], best.heaviest))


def _within(declared: Envelope, held: Array, rest: Array, reach: Array) -> Envelope:
    """References from near `rest`, inside the hull of the poses (plants, poses, axes) that each plant has held."""
    directions = _directions(len(rest))
    support = (held @ directions.T).max(axis=1).min(axis=0)
    lowest, highest = held.min(axis=1).max(axis=0), held.max(axis=1).min(axis=0)

    def room(envelope: Envelope) -> float:
        """The factor by which the references could grow about their origin before they leave the hull."""
        outline = envelope.poses(directions / abs(directions).max(axis=1, keepdims=True)) - envelope.origin
        needed, free = (outline @ directions.T).max(axis=0), support - directions @ envelope.origin
        return float(np.min((free.clip(0) / np.maximum(needed, 1e-300))[needed > 1e-9 * reach.max()], initial=np.inf))

    at_rest = (abs(declared.origin - rest) <= _NEAR_REST * reach).all()
    inside = (declared.origin >= lowest - 1e-3 * reach).all() and (declared.origin <= highest + 1e-3 * reach).all()
    if at_rest and inside and _share(declared, reach) >= 0.5 and room(declared) >= 1:
        return _cleared(declared, lowest, highest)
    origin = np.clip(rest, lowest, np.maximum(highest, lowest))
    low, high = (lowest - origin).clip(max=0), (highest - origin).clip(min=0)
    if not (high - low).max() > 0.01 * reach.max():  # The plants have no pose in common.
        return declared
    factors = np.minimum(USUAL_SHARE * reach / np.maximum(high - low, 1e-300), _MARGIN)
    wanted = declared.replace(origin=origin, low=factors * low, high=factors * high)
    if len(rest) > 1 and _MARGIN * room(wanted) < 1:
        wanted = wanted.replace(rounded=True)
    low, high = (
        min(_MARGIN * room(wanted), 1.0) * np.array([wanted.low, wanted.high])
        if len(rest) > 1
        else (wanted.low, wanted.high)
    )
    scale = max(float(np.abs([low, high]).max()), 0.01 * reach.max())
    return _cleared(wanted.replace(low=low, high=high, scale=scale), lowest, highest)


def _cleared(envelope: Envelope, lowest: Array, highest: Array) -> Envelope:
    """The envelope with references that leave the origin for good, on each axis where the reach ends there.

    No pressure pulls a vented actuator back, so after a bend its creep and hysteresis hold it short of its rest pose.
    """
    origin, (low, high) = np.array(envelope.origin), envelope.extent
    gap, near = _CLEARANCE * (high - low), _NEAR_REST * (high - low)
    return envelope.replace(
        low=np.where(origin - lowest <= near, low + gap, envelope.low),
        high=np.where(highest - origin <= near, high - gap, envelope.high),
    )


def _share(envelope: Envelope, reach: Array) -> float:
    """The least share of the reach that the references span along an axis that moves."""
    moving = reach > 0.01 * reach.max()
    return float((np.ptp(envelope.extent, axis=0)[moving] / reach[moving]).min())


def _true_pose(reading: Any) -> Array:
    return np.asarray(reading.true_pose)


def _extreme_actions(size: int) -> Any:
    """Actions on the surface of the cube from −1 to 1: its corners, and for two actions twelve points around it."""
    if size == 2:
        around = np.column_stack([f(np.arange(12) * np.pi / 6) for f in (np.cos, np.sin)])
        return (around / abs(around).max(axis=1, keepdims=True)).astype(np.float32)
    corners = list(np.ndindex((2,) * size)) if size <= 5 else np.random.default_rng(0).integers(0, 2, (32, size))
    return (2 * np.array(corners) - 1).astype(np.float32)


@functools.cache
def _directions(axes: int) -> Array:
    """Unit vectors that include both ways along each axis."""
    drawn = np.random.default_rng(0).normal(size=(64 * (axes - 1), axes))
    half = np.vstack([np.eye(axes), drawn / np.linalg.norm(drawn, axis=1, keepdims=True)])
    return np.vstack([half, -half])


def seeds_near(spreads: Randomization, names: tuple[str, ...], shares: Array) -> Keys:
    """The seeds of the plants that are nearest to these shares (plants, names) of the spreads."""
    seeds, factors = _drawn_plants(spreads, names)
    weights = np.where(np.arange(len(names)) < 3, 1.0, 0.4)  # The first three matter most.
    drawn, wanted = weights * (factors - 1), weights * shares * [getattr(spreads, name) for name in names]
    distinct, inverse = np.unique(wanted, axis=0, return_inverse=True)
    nearest = (np.square(drawn).sum(axis=1) - 2 * distinct @ drawn.T).argmin(axis=1)[inverse.ravel()]
    return np.asarray(seeds[nearest])


@functools.lru_cache(2)
def _drawn_plants(spreads: Randomization, names: tuple[str, ...]) -> tuple[Keys, Array]:
    seeds = seeds_for(0, 40_000)
    return seeds, np.column_stack(list(spreads.apply(dict.fromkeys(names, 1.0), seeds).values()))


@functools.lru_cache(8)
def _seeds_of_variants(spreads: Randomization) -> tuple[Randomization, Keys]:
    """A randomisation of only stiffness, gain and mass, and the seeds that draw `_VARIANTS` from it."""
    names = ("stiffness", "gain", "mass")
    varied = Randomization(**{name: value if name in names else 0.0 for name, value in spreads})
    return varied, seeds_near(varied, names, _VARIANTS)
