"""Which objects a gripper holds at a constant pressure, and with what pull-out force."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.envs.reach import GRAVITY
from softtwin.errors import InvalidValueError, unknown
from softtwin.physics.gripper import GripperShape
from softtwin.robots.gripper.grasping.objects import (
    LINKS,
    TIME_STEP,
    Shape,
    grip_force,
    gripper_in,
    objects_for,
    usual_shape,
)
from softtwin.sim import GripperTwin

if TYPE_CHECKING:
    from softtwin.robots.gripper.grasping.scene import ObjectRig, PullRig

MOST_TRIALS = 10_000
_DIAMETERS, _MASSES = 5, 7
"""The size of the grid of objects that is tried by default."""
_NARROWER = {"cylinder": 0.75, "cube": 0.55}
"""The factors on that grid's diameters, for the shapes whose edges need more room than a sphere."""
_PULL_SPEED, _PULL_STEPS = 0.1, 5
"""The finger lengths that an object is pulled in the time allowed for closing, and the steps that a force averages."""
_MOST_FRICTION, _HEAVIEST, _FURTHEST = 5.0, 1e3, 10.0
"""The greatest friction, weight over the gripper's `grip_force`, and diameter or depth in finger lengths."""


@dataclass(frozen=True)
class Grasps:
    """What a gripper does with a batch of objects, in SI units. All arrays have the batch's shape."""

    pressure: Array
    diameter: Array
    mass: Array
    friction: Array
    fits: Mask
    """Whether the object fits in the open gripper. If not, it is not held and its forces are zero."""
    held: Mask
    """Whether it stays in the gripper while its support is taken away and the palm is shaken, as in Grasp."""
    pull_out_force: Array
    """The greatest force in a slow pull along the palm's axis, with the object clamped. It leaves out the weight."""
    squeeze: Array
    """The sum of the fingers' normal forces on the clamped object, before the pull."""
    closed: GripperShape = field(repr=False)
    """The gripper's shape before the pull, which `softtwin.plot` draws."""
    center: Array
    """Where every object's centre starts, of shape (3,)."""


def grasp(
    gripper: Any,
    pressure: ArrayLike,
    diameter: ArrayLike | None = None,
    mass: ArrayLike | None = None,
    friction: ArrayLike = 0.6,
    shape: Shape | None = None,
    depth: float | None = None,
    links: int = LINKS,
    longest_step: float = TIME_STEP,
) -> Grasps:
    """Find which objects a gripper holds at a constant pressure, and their pull-out forces, in MuJoCo.

    The pressure, diameter, mass and friction broadcast to a batch. If the diameter or the mass is left out, values
    across Grasp's range for this gripper are tried, along a new last axis for each.

    Args:
        gripper: a `Gripper`, its twin or the twin's file. An actuator stands for a gripper of three copies of it.
        pressure: in every finger, in Pa gauge.
        diameter, mass: in m and kg.
        shape: "sphere", an upright "cylinder" as tall as it is wide, a "cube", or a "bar" with round ends that lies
            along y and is twice as long as it is thick. The default is a sphere, or a bar for two fingers.
        depth: the distance from the palm to the objects' centres, in m. The default is 0.9 of a finger's length.
        links, longest_step: the elements in each finger, and MuJoCo's longest time step in s.
    """
    from softtwin.robots.gripper.grasping.scene import GraspRig, PullRig, SceneOptions  # They need the [mujoco] extra.

    twin = gripper_in(gripper)
    shape = shape or usual_shape(twin.gripper)
    if shape not in get_args(Shape):
        raise unknown("shape", shape, get_args(Shape))
    cases = _cases(twin, shape, pressure, diameter, mass, friction)
    pressures, diameters, masses, frictions = (each.ravel() for each in cases)
    if depth is not None and checks.positive("depth", depth) > (most := _FURTHEST * twin.gripper.finger.length):
        raise InvalidValueError(f"depth must be at most {most:g} m for this gripper, got {depth:g}")
    options = SceneOptions(shape, float(diameters.max()), depth, links, checks.positive("longest_step", longest_step))

    # The pull does not depend on the mass, so each size, friction and pressure is pulled once.
    distinct, inverse = np.unique(np.column_stack([pressures, diameters, frictions]), axis=0, return_inverse=True)
    pulled = _pull(PullRig(twin, len(distinct), None, options), *distinct.T)
    fits, forces, squeezes, modes = (each[inverse.ravel()] for each in pulled)
    held = fits.copy()
    if fits.any():
        rig = GraspRig(twin, int(fits.sum()), None, options)
        rig.start(diameters[fits], masses[fits], frictions[fits])
        for _ in _progress(rig.seconds, rig, "Shaking"):
            rig.press(pressures[fits])
        held[fits] = ~rig.dropped()
    results = (each.reshape(cases[0].shape) for each in (fits, held, forces, squeezes))
    closed = twin.gripper.shape(modes.reshape(*cases[0].shape, *modes.shape[1:]))
    return Grasps(*cases, *results, closed, options.center(twin.gripper))  # type: ignore[arg-type, call-arg]


def _cases(
    twin: GripperTwin,
    shape: Shape,
    pressure: ArrayLike,
    diameter: ArrayLike | None,
    mass: ArrayLike | None,
    friction: ArrayLike,
) -> list[Array]:
    """The pressure, diameter, mass and friction of every trial, checked and broadcast."""
    highest, given = (
        twin.usable_pressure,
        {"pressure": pressure, "diameter": diameter, "mass": mass, "friction": friction},
    )
    values = {name: checks.finite(name, value, 0.0) for name, value in given.items() if value is not None}
    if diameter is None or mass is None:
        usual = objects_for(twin)
        grids = {
            "diameter": _NARROWER.get(shape, 1.0) * np.linspace(*usual.diameter, _DIAMETERS),
            "mass": np.geomspace(*usual.mass, _MASSES),
        }
        for name in (name for name in grids if given[name] is None):
            values = {key: each[..., None] for key, each in values.items()} | {name: grids[name]}
    batch = checks.common_shape(**{name: each.shape for name, each in values.items()})
    checks.whole("the number of trials", int(np.prod(batch)), 1, MOST_TRIALS)
    limits = {
        "pressure": (highest, "Pa, the most that this twin allows"),
        "diameter": (_FURTHEST * twin.gripper.finger.length, "m for this gripper"),
        "mass": (_HEAVIEST * grip_force(twin) / GRAVITY, "kg for this gripper"),
        "friction": (_MOST_FRICTION, "as a coefficient"),
    }
    for name, (limit, words) in limits.items():
        if values[name].max() > limit:
            raise InvalidValueError(f"{name} must be at most {limit:.6g} {words}, got {values[name].max():g}")
        if name in ("diameter", "mass") and not values[name].all():
            raise InvalidValueError(f"{name} must be above zero")
    return [np.broadcast_to(values[name], batch).copy() for name in given]


def _pull(rig: "PullRig", pressures: Array, diameters: Array, frictions: Array) -> tuple[Any, ...]:
    """Return whether each object fits, its pull-out force, its squeeze, and the modes of the closed fingers."""
    fits, gripper = rig.clamp(diameters, frictions), rig.gripper
    for _ in _progress(2 * rig.pace, rig, "Closing"):
        rig.pull(pressures * fits, 0.0)
    squeezes, modes, forces = rig.squeeze(), rig.shape().fingers.modes, np.zeros(len(fits))
    # A caged object touches nothing at first, so the pull goes on until every object is clear of the fingers.
    way = gripper.finger.length + gripper.finger_radius + diameters[fits].max(initial=0) / 2 - rig.center @ gripper.axis
    speed = _PULL_SPEED * gripper.finger.length / rig.pace
    for _ in _progress(way / speed / _PULL_STEPS, rig, "Pulling"):
        forces = np.maximum(forces, np.mean([rig.pull(pressures * fits, speed) for _ in range(_PULL_STEPS)], axis=0))
    return fits, forces * fits, squeezes, modes


def _progress(seconds: float, rig: "ObjectRig", title: str) -> Any:
    return tqdm(range(round(seconds / rig.spec.dt)), title, unit="step", delay=1, leave=False, disable=None)
