"""A twin's statics as a polynomial, from which PI takes its feedforward and the directions of its corrections.

Poses are scaled as they are observed. With one action for each of one or two axes, the polynomial gives the action for
a pose. Otherwise many actions may hold a pose, or none, so it gives the pose for an action, and Gauss-Newton steps
invert it as the controller runs.
"""

import functools
from abc import ABC, abstractmethod
from itertools import combinations_with_replacement

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Envelope
from softtwin.envs.reach import Probe
from softtwin.errors import InvalidValueError

_NEAR = 0.2
"""The inverse is fitted to the poses within this many scales of the references."""
_MOST_DIRECTIONS = 6
"""The most combinations of the actions that a forward polynomial depends on."""
_DAMPING, _ERROR_DAMPING = 0.002, 0.02
"""The damping of a least-squares step as a share of the squared slopes, and what each scale of error adds to it."""
_USUAL_POSTURE, _POSTURE_PULL = -0.1, 0.05
"""The action that chambers drift to where that does not move the pose, and the share of the way in each step.

In a task with references, they drift to the action that holds the middle of those.
"""
_KNEES = (4.0, 1.5, 0.7, 0.35, 0.2)
_LONGEST_STEP = 0.25


class Polynomial:
    """A polynomial of several variables with several values, fitted by least squares."""

    def __init__(self, points: Array, values: Array, degree: int) -> None:
        size = points.shape[1]
        terms = [each for order in range(degree + 1) for each in combinations_with_replacement(range(size), order)]
        index = {term: at for at, term in enumerate(terms)}
        self._factors = np.array([[*term, *[size] * (degree - len(term))] for term in terms]).T
        design = self._terms(points)
        weights = np.linalg.solve(design.T @ design + 1e-9 * len(points) * np.eye(len(terms)), design.T @ values)
        self._weights = np.zeros((len(terms), 1 + size, values.shape[1]))
        self._weights[:, 0] = weights
        for term, weight in zip(terms, weights, strict=True):
            for at, variable in enumerate(term):
                self._weights[index[term[:at] + term[at + 1 :]], 1 + variable] += weight

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The values (n, values) and their slopes (n, variables, values) at points (n, variables)."""
        both = (self._terms(points) @ self._weights.reshape(len(self._weights), -1)).reshape(
            len(points), *self._weights.shape[1:]
        )
        return both[:, 0], both[:, 1:]

    def _terms(self, points: Array) -> Array:
        return np.asarray(np.concatenate([points.T, np.ones((1, len(points)))])[self._factors].prod(axis=0).T)


class Statics(ABC):
    """The relation between a twin's actions and the scaled poses that they hold, for a batch of n robots.

    Attributes:
        size: the number of actions.
        slope: the usual change of an action for each scale of motion.
    """

    size: int
    slope: float

    @abstractmethod
    def locate(self, poses: Array, near: Array) -> tuple[Array, Array]:
        """The actions that hold `poses`, or a step from the actions `near` towards them, and the slopes there."""

    @abstractmethod
    def directions(self, slopes: Array, actions: Array, errors: Array) -> Array:
        """The change of each action for a unit of motion along each axis, of shape (n, axes, actions)."""

    def drift(self, slopes: Array, actions: Array, towards: Array) -> Array | float:
        """The part of the way from `actions` to `towards` that does not move the pose."""
        return 0.0


class InverseStatics(Statics):
    """A polynomial from poses to actions. It continues in straight lines beyond the poses that it was fitted to."""

    def __init__(self, probe: Probe, envelope: Envelope) -> None:
        axes, idle, random = len(envelope.origin), probe.setpoints.idle, np.random.default_rng(0)
        self.size = axes
        # The actions are densest near the idle one, where a strong robot does all its work.
        ends = random.uniform(-1, 1, (64 * axes**3, axes))
        ends /= abs(ends).max(axis=1, keepdims=True)
        actions = idle + (ends - idle) * random.uniform(0, 1, (len(ends), 1)) ** 2
        poses = _held_poses(probe, envelope, actions)
        low, high = envelope.extent / envelope.scale
        outside = np.maximum(low - poses, poses - high).max(axis=1)
        near = outside <= max(_NEAR, np.quantile(outside, 0.1))
        poses, actions = poses[near], actions[near]
        if np.linalg.matrix_rank(poses - poses[0], 1e-3) < axes:
            raise InvalidValueError("the twin's actions do not move every axis of its pose, so PI cannot control it")
        self._low, self._high = np.maximum(poses.min(axis=0), low - _NEAR), np.minimum(poses.max(axis=0), high + _NEAR)
        self._inverse, self._mean_slopes = Polynomial(poses, actions, 3), Polynomial(poses, actions, 1)(poses[:1])[1]
        self.slope = float(np.linalg.svd(self._mean_slopes[0], compute_uv=False).mean())

    def locate(self, poses: Array, near: Array) -> tuple[Array, Array]:
        """The actions that hold `poses`, and their slopes."""
        inside = np.minimum(np.maximum(poses, self._low), self._high)
        actions, slopes = self._inverse(inside)
        slopes = 0.8 * slopes + 0.2 * self._mean_slopes  # Where a robot snaps through, the slope alone would vanish.
        return actions + ((poses - inside)[:, None] @ slopes)[:, 0], slopes

    def directions(self, slopes: Array, actions: Array, errors: Array) -> Array:
        """Return `slopes`, since the inverse's slopes already are the change of each action."""
        return slopes


class ForwardStatics(Statics):
    """A polynomial from actions to poses, in the few combinations of the actions that move the pose most.

    A robot that curls, or that its weight tips over, answers its two strongest combinations with an S-shaped curve. So
    the polynomial takes those through a function that levels off, at the knee that fits best.
    """

    def __init__(self, probe: Probe, envelope: Envelope) -> None:
        self.size, random = (size := probe.setpoints.size), np.random.default_rng(0)
        self._posture = _USUAL_POSTURE
        if envelope.low:
            levels, middle = np.linspace(-0.8, 0.2, 11), envelope.poses(np.zeros(envelope.dimensions))
            held = _held_poses(probe, envelope, np.outer(levels, np.ones(size))) * envelope.scale + envelope.origin
            self._posture = float(levels[np.linalg.norm(held - middle, axis=1).argmin()])
        offsets = np.linspace(0, 0.6, 12)[:, None, None] * random.uniform(-1, 1, (12, 1, size))
        centres = np.clip(self._posture + offsets, -1, 0.9)
        poses = _held_poses(probe, envelope, (centres + 0.05 * np.eye(size + 1, size, k=-1)).reshape(-1, size))
        poses = poses.reshape(len(centres), size + 1, -1)
        changes = (poses[:, 1:] - poses[:, :1]).swapaxes(1, 2)
        strongest = np.linalg.svd(changes[:3].reshape(-1, size))[2]
        # Among the others each direction of motion counts alike, or the weak one along a trunk would be left out.
        others = np.linalg.svd(changes, full_matrices=False)[2].reshape(-1, size) @ strongest[2:].T
        basis = np.vstack([strongest[:2], np.linalg.svd(others)[2] @ strongest[2:]])[:_MOST_DIRECTIONS].T
        count = basis.shape[1]
        spread = random.normal(size=(min(25 * count**2, 900), count))
        spread[:, :2] *= 2 * random.uniform(size=(len(spread), 1))
        spread = spread @ basis.T
        spread *= random.uniform(0.05, 1.5, (len(spread), 1)) / abs(spread).max(axis=1, keepdims=True)
        actions = np.clip(self._posture + random.uniform(-0.6, 0.6, (len(spread), 1)) + spread, -1, 1)
        self._basis, poses = basis * np.sqrt(count / size), _held_poses(probe, envelope, actions)

        def misfit(knee: float) -> float:
            self._knee = knee
            self._forward = Polynomial(variables := self._variables(actions)[0], poses, 4 if count > 3 else 5)
            return float(abs(self._forward(variables)[0] - poses).mean())

        misfit(min(_KNEES, key=misfit))
        self.slope = 1 / float(np.median(np.linalg.norm(self._at(actions)[1], 2, axis=(1, 2))))

    def locate(self, poses: Array, near: Array) -> tuple[Array, Array]:
        """One damped Gauss-Newton step from `near`, and the slopes of the pose that it used."""
        held, slopes = self._at(near)
        step = ((poses - held)[:, None] @ self.directions(slopes, near, poses - held))[:, 0]
        step /= np.maximum(abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1.0)
        return np.clip(near + step + _POSTURE_PULL * self.drift(slopes, near, np.array(self._posture)), -1, 1), slopes

    def directions(self, slopes: Array, actions: Array, errors: Array) -> Array:
        """The damped pseudo-inverse of the slopes, without the actions that the error presses against a limit."""
        damping = np.square(slopes).sum(axis=(1, 2)) * (_DAMPING + _ERROR_DAMPING * np.linalg.norm(errors, axis=1))
        limited, free = abs(actions) >= 1, np.ones(actions.shape, bool)
        for _ in range(3):
            directions = _pseudo_inverse(free[..., None] * slopes, damping)
            if not (pressed := limited & free & ((errors[:, None] @ directions)[:, 0] * actions > 0)).any():
                break
            free &= ~pressed
        return directions

    def drift(self, slopes: Array, actions: Array, towards: Array) -> Array:
        """The part of the way from `actions` to `towards` that moves neither the pose nor an action at its limit."""
        free = abs(actions) < 0.98
        way, slopes = (free * (towards - actions))[:, None], free[..., None] * slopes
        return np.asarray(way - way @ slopes @ _pseudo_inverse(slopes, 1e-9 * np.square(slopes).sum(axis=(1, 2))))[:, 0]

    def _at(self, actions: Array) -> tuple[Array, Array]:
        variables, levelling = self._variables(actions)
        poses, slopes = self._forward(variables)
        slopes[:, :2] = levelling @ slopes[:, :2]
        return poses, self._basis @ slopes

    def _variables(self, actions: Array) -> tuple[Array, Array]:
        """The polynomial's variables, and the derivatives of the levelled ones by their combinations."""
        variables = actions @ self._basis
        factors = (self._knee**2 + np.square(variables[:, :2]).sum(axis=1, keepdims=True)) ** -0.5
        variables[:, :2] = levelled = factors * variables[:, :2]
        return variables, factors[..., None] * (np.eye(levelled.shape[1]) - levelled[..., None] * levelled[:, None])


@functools.lru_cache(16)
def statics_of(probe: Probe, envelope: Envelope) -> Statics:
    """The statics of a twin under the middle of the envelope's payloads."""
    square = probe.setpoints.size == len(envelope.origin) <= 2
    return (InverseStatics if square else ForwardStatics)(probe, envelope)


def scaled(envelope: Envelope, poses: Array | None) -> Array:
    """Scale poses as they are observed."""
    return np.asarray((np.asarray(poses) - envelope.origin) / envelope.scale)


def _held_poses(probe: Probe, envelope: Envelope, actions: Array) -> Array:
    """The scaled poses that these actions hold, under the middle of the envelope's payloads."""
    return scaled(envelope, probe.static_poses(actions, float(np.mean(envelope.payload))))


def _pseudo_inverse(slopes: Array, damping: Array) -> Array:
    transposed = slopes.swapaxes(1, 2)
    matrices = transposed @ slopes + (damping + 1e-30)[:, None, None] * np.eye(slopes.shape[2])
    return np.asarray(np.linalg.solve(matrices, transposed))
