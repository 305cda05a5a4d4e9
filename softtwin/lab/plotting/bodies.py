"""What a picture needs to know of a result: its solids, its tips, its times and which way is up."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.envs.drawing import bellow_lines
from softtwin.errors import InvalidValueError
from softtwin.lab.plotting.solids import Solid, in_space
from softtwin.physics import Arm, Backbone, Beam, FittedSpiral, Gripper, Spiral, Trunk
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.gripper import GripperShape
from softtwin.physics.runs import Source
from softtwin.sim import Twin
from softtwin.sim.bullet_urdf import LINK_RADIUS

RIGID, BELLOW = "#4a505a", "#78beaa"
"""The colours of clamps and connectors, and of the arm's bellows."""

Index = tuple[int, ...]
Mechanics = Beam | Arm | Trunk | Gripper

_SLENDER = 0.01
"""The radius of a curve whose robot is not known, as a fraction of its length."""
_WORKSPACE_POINTS = 1500
_HINTS = {
    "ndarray": ". For an array of the arm's poses, give robot=arm",
    "RunResult": '. It holds only scores, so record the run with out="run.h5", and draw that file',
}


def spread(shape: tuple[int, ...], most: int) -> tuple[Any, ...]:
    """Return an index of at most `most` members of a batch, evenly spread from its first to its last."""
    size = math.prod(shape)
    return np.unravel_index(np.linspace(0, size - 1, min(size, most)).round().astype(int), shape)


def _no_points(index: Index) -> Array:
    return np.empty((0, 3))


@dataclass(frozen=True)
class Bodies:
    """A batch of robots in their shapes. The functions take an index into the batch."""

    shape: tuple[int, ...]
    """The batch shape. The first axis of a motion is time."""
    solids: Callable[[Index], list[Solid]]
    tips: Callable[[Any], Array]
    """The tips' positions in m, of shape (..., tips, 3). It also takes slices and arrays as its index."""
    planar: bool
    hangs: bool = False
    """Whether gravity acts along +z, so that z is drawn downwards."""
    times: Array | None = None
    """The time of each sample in s, if the batch is a motion."""
    markers: Callable[[Index], Array] = _no_points
    """The points that a shape was fitted to, of shape (n, 3)."""
    forces: Callable[[Index], Array] = lambda at: np.empty((0, 2, 3))
    """The points of contact in m, each with the force on the body in N, of shape (n, 2, 3)."""
    obstacles: Obstacles = ()
    """The obstacles that the shapes were solved among."""


def bodies_of(result: Any, robot: Mechanics | Twin | None = None) -> Bodies:
    """Describe a result, a robot at rest, or the workspace of a twin. `robot` is for a result that knows none."""
    if isinstance(result, Twin):
        result = _workspace(result)
    elif isinstance(result, Mechanics):
        result = result.equilibrium(np.zeros(_pressure_shape(result)))
    elif isinstance(result, tuple) and isinstance(getattr(result, "shape", None), Spiral | Backbone):
        bodies = bodies_of(result.shape, robot)  # type: ignore[attr-defined]
        if not hasattr(result, "force"):
            return bodies
        return replace(bodies, forces=lambda at: np.array([[bodies.tips(at)[0], in_space(result.force[at])]]))
    source = getattr(result, "_source", None)
    mechanics: Any = source and source.robot if robot is None else _mechanics(robot)
    if isinstance(result, GripperShape):
        bodies = _grippers(result)
    elif isinstance(result, Spiral) and isinstance(mechanics, Beam | None):
        bodies = _beams(result, mechanics)
    elif isinstance(result, Backbone) and isinstance(mechanics, Trunk | None):
        bodies = _trunks(result, mechanics)
    elif isinstance(mechanics, Arm) and not isinstance(result, Spiral | Backbone):
        bodies = _arms(checks.vectors("the arm's poses", result, 2), mechanics)
    elif robot is not None:
        raise InvalidValueError(f"a {type(result).__name__} is not a shape of a {type(mechanics).__name__}")
    else:
        raise InvalidValueError(
            f"cannot draw a {type(result).__name__}: give a result of equilibrium, simulate or fit_spiral, a robot, a "
            f"twin, an obstacle, a design or a recording{_HINTS.get(type(result).__name__, '')}"
        )
    if 0 in bodies.shape:
        raise InvalidValueError(f"there is nothing to draw: the batch has the shape {bodies.shape}")
    if isinstance(result, Spiral | Backbone) and (contacts := result.contacts).obstacles:
        pairs = in_space(np.stack([contacts.point, contacts.force], axis=-2))
        bodies = replace(
            bodies, obstacles=contacts.obstacles, forces=lambda at: pairs[at][pairs[at][:, 1].any(axis=-1)]
        )
    return replace(bodies, times=_times(source))


def _times(source: Source | None) -> Array | None:
    """Return the times of a motion's samples, or None if indexing has left no axis of time in first place."""
    if source is None or (run := source.run) is None:
        return None
    samples: Any = np.arange(len(run.pressure)).reshape(-1, *[1] * len(run.shape))
    samples = np.broadcast_to(samples, (len(samples), *run.shape))
    for index in source.indices:
        samples = np.asarray(samples[index])
    if samples.ndim == 0:
        return None
    first = samples[(slice(None), *[0] * (samples.ndim - 1))]
    return (first + 1) * run.dt if first[0] != first[-1] else None


def _mechanics(robot: Any) -> Mechanics:
    for part in (robot, *(dict(robot).values() if isinstance(robot, Twin) else ())):
        if isinstance(part, Mechanics):
            return part
    raise InvalidValueError(
        f"a {type(robot).__name__} has no shape to draw: give a Beam, an Arm, a Trunk, a Gripper or the twin of one. "
        "A recording of any robot can be drawn"
    )


def _pressure_shape(mechanics: Mechanics) -> tuple[int, ...]:
    if isinstance(mechanics, Beam):
        return ()
    if isinstance(mechanics, Gripper):
        return (mechanics.lines,)
    return (mechanics.chambers if isinstance(mechanics, Trunk) else len(mechanics.bellow_angles),)


def _workspace(twin: Twin) -> Any:
    """Return equilibria over the twin's range of pressures. The first is at the lowest pressure."""
    mechanics, air = _mechanics(twin), twin.pneumatics
    if isinstance(mechanics, Gripper):
        shares = np.linspace(0, 1, 101)[:, None] * np.ones(mechanics.lines)
    elif shape := _pressure_shape(mechanics):
        # This distribution favours the limits, where the workspace's edge is.
        shares = np.random.default_rng(0).beta(0.4, 0.4, (_WORKSPACE_POINTS, *shape))
        shares[0] = 0
    else:
        shares = np.linspace(0, 1, 101)
    highest = twin.usable_pressure
    return mechanics.equilibrium(air.min_pressure + shares * (highest - air.min_pressure))


def _check_length(curve: Spiral | Backbone, mechanics: Beam | Trunk | None) -> None:
    if mechanics and not np.isclose(curve.length, mechanics.length, rtol=0.2):
        raise InvalidValueError(f"the shape is {curve.length:g} m long, but the robot is {mechanics.length:g} m long")


def _beams(spirals: Spiral, beam: Beam | None) -> Bodies:
    _check_length(spirals, beam)
    radius, length = beam.radius if beam else 0.0, spirals.length

    def solids(at: Index) -> list[Solid]:
        spiral = spirals[at]
        count = 41 + int(min(12 * abs(spiral.modes).sum(), 2000))
        points = in_space(spiral.position(np.linspace(0, length, count)))
        if beam is None:
            return [Solid(points, 0.0)]
        along = np.array([np.cos(spiral.base_angle), np.sin(spiral.base_angle), 0.0])
        clamp = Solid(points[0] - np.outer([0.04 * length, 0], along), radius + 0.06 * length, RIGID)
        return [Solid(points, radius).rounded() if radius else Solid(points, 0.0), clamp]

    def markers(at: Index) -> Array:
        points = in_space(spirals[at].markers) if isinstance(spirals, FittedSpiral) else _no_points(at)
        return points[np.isfinite(points).all(axis=1)]

    return Bodies(spirals.shape, solids, lambda at: in_space(spirals[at].position([length])), True, markers=markers)


def _trunks(backbones: Backbone, trunk: Trunk | None) -> Bodies:
    _check_length(backbones, trunk)
    length = backbones.length
    pieces: list[tuple[float, Any, str | None]] = [(length, np.full(61, _SLENDER * length), None)]
    if trunk:
        pieces = []
        for each in trunk.segments:
            count = int(np.clip(2 * each.length / each.radius, 16, 40))
            pieces.append((each.length, each.radius * np.linspace(1, each.taper, count), None))
            if each.connector_length:
                pieces.append((each.connector_length, np.full(2, 1.04 * each.radius * each.taper), RIGID))
    edges = np.cumsum([0, *(piece[0] for piece in pieces)])
    arcs = [np.linspace(*ends, len(piece[1])) for ends, piece in zip(itertools.pairwise(edges), pieces, strict=True)]
    clamp = Solid(np.outer([-0.025 * length, 0], [0, 0, 1]), pieces[0][1][0] + 0.04 * length, RIGID)

    def solids(at: Index) -> list[Solid]:
        frames = backbones[at].transform(np.concatenate(arcs) * length / edges[-1])[:, :3]
        each_piece = zip(np.split(frames, np.cumsum([len(s) for s in arcs[:-1]])), pieces, strict=True)
        *others, last = (Solid(own[..., 3], radii, color, own[..., 0]) for own, (_, radii, color) in each_piece)
        return [*others, last.rounded() if backbones.contacts.obstacles else last, clamp]

    return Bodies(
        backbones.shape,
        solids,
        lambda at: backbones[at].position([length]),
        False,
        bool(trunk and trunk.gravity[2] > 0),
    )


def _grippers(shapes: GripperShape) -> Bodies:
    gripper, radius = shapes.gripper, shapes.gripper.finger_radius
    palm = Solid(np.outer([-0.8 * radius, 0.5 * radius], gripper.axis), gripper.base_radius + 1.3 * radius, RIGID)

    def solids(at: Index) -> list[Solid]:
        return [*(Solid(finger, radius).rounded() for finger in shapes[at].points(30)), palm]

    return Bodies(shapes.fingers.shape[:-1], solids, lambda at: shapes[at].points(2)[..., -1, :], False)


def _arms(poses: Array, arm: Arm) -> Bodies:
    """The model has no thickness and no bellows, so their sizes are assumed, as fractions of the length."""
    length = arm.length
    post = Solid(np.outer(np.linspace(-0.3, -0.02, 8) * length, [0, 0, 1]), 1.2 * LINK_RADIUS * length, RIGID)
    ribs = length * (0.036 + 0.009 * abs(np.sin(np.linspace(0, 6 * np.pi, 25))))

    def solids(at: Index) -> list[Solid]:
        tip = arm.tip(poses[at])
        bellows = [Solid(length * line, ribs, BELLOW) for line in bellow_lines(arm, tip / length, len(ribs))]
        return [Solid.capsule(np.zeros(3), tip, LINK_RADIUS * length), post, *bellows]

    return Bodies(poses.shape[:-1], solids, lambda at: arm.tip(poses[at])[..., None, :], False, arm.gravity[2] > 0)
