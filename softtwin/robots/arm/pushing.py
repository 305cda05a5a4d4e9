"""The task ArmPush: the arm hangs over a table, and pushes a puck to a goal. docs/bullet.md describes it.

Every length here is a share of the arm's, so the task fits any twin. Positions are (x, y) in the base's frame.
"""

import math
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import inlined, kernel
from softtwin.compiled.random import Keys, draw
from softtwin.envs import ObservationLayout, Score, TaskEnv, TaskSettings
from softtwin.envs.batch import Channels, Info
from softtwin.envs.observation import RATE_TIME, after
from softtwin.envs.rigs import RigChoice, TwinInEngine, at_rate, twin_in
from softtwin.errors import InvalidValueError, RigError
from softtwin.parameters import Parameters, Pressure
from softtwin.registry import Robot
from softtwin.rig import Reading, Rig
from softtwin.robots.arm.actions import LOWER_PRESSURE
from softtwin.sim import ArmTwin, twin_of
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid
from softtwin.sim.cameras.filming import without_cameras

if TYPE_CHECKING:
    from softtwin.envs.drawing import Sketch

PUCK_RADIUS, _PUCK_HEIGHT = 0.085, 0.13
TOLERANCE = 0.04
"""A puck whose centre is this near to the goal is a success."""
SCALE = 0.125
"""Observed positions and distances are divided by this."""

TABLE = 1 + LINK_RADIUS + 0.015
"""The distance from the pivot to the table."""
_START, _TRAVEL = (0.16, 0.22), (0.12, 0.2)
"""The ranges of the distances from the resting tip to the puck, and from there to the goal."""
_TURN = math.radians(60)
"""The most that the way to the goal turns from straight outwards."""
_TOUCH = PUCK_RADIUS + LINK_RADIUS
_STANCE = 0.3
"""The weight, in the reward, of the tip's distance from the place behind the puck."""
_BONUS, _WORST = 0.2, 0.4
"""What a step within the tolerance earns, and the most that any step costs."""


class ArmPushSettings(TaskSettings):
    """The keyword arguments of ArmPush."""

    upper_pressure: Pressure = 30e3
    """The most that a bellow is set to. This much swings the default arm over the whole table."""

    def pressure_limit(self, max_pressure: float) -> float:
        """`upper_pressure`, within the rig's limit."""
        return min(self.upper_pressure, max_pressure)

    @model_validator(mode="after")
    def _pressures_rise(self) -> Self:
        if self.upper_pressure <= self.lower_pressure:
            raise InvalidValueError(f"upper_pressure must be above lower_pressure, {self.lower_pressure:g} Pa")
        return self


class PushLayout(ObservationLayout):
    """Where each part of an ArmPush observation is. Positions are divided by SCALE times the arm's length."""

    @property
    def puck(self) -> slice:
        """The puck's measured position."""
        return after(self.last_action, 2)

    @property
    def puck_velocity(self) -> slice:
        """The puck's velocity over the last step, times RATE_TIME."""
        return after(self.puck, 2)

    @property
    def to_goal(self) -> slice:
        """The vector from the puck to the goal."""
        return after(self.puck_velocity, 2)

    @property
    def to_puck(self) -> slice:
        """The vector from the tip to the puck."""
        return after(self.to_goal, 2)

    @property
    def to_stance(self) -> slice:
        """The vector from the tip to where it would touch the puck from behind, as seen from the goal."""
        return after(self.to_puck, 2)

    @property
    def without_pose(self) -> slice:
        """The values that do not come from the pose sensor."""
        return slice(self.velocity.stop, self.to_puck.start)


class ArmPush(TaskEnv):
    """Each arm pushes a puck to a goal.

    For "bullet" or a twin it builds the scene, and places the puck. On any other `Rig` the puck is the first
    of the reading's `bodies`, wherever that is after a reset.

    Attributes:
        goal: each puck's goal in m, of shape (size, 2).
        puck: where each puck is, by ground truth where the rig has it.
        length: the arm's length, in m.
    """

    settings = ArmPushSettings(episode_seconds=4.0, lower_pressure=LOWER_PRESSURE)
    default_rig = "bullet"
    observation_size = 10
    layout_class = PushLayout
    units: ClassVar[Mapping[str, str]] = {"goal": "m", "puck": "m"}
    recipe: ClassVar[Mapping[str, Any]] = {
        "steps": 1_300_000,
        "envs": 32,
        "rollout_seconds": 2.0,
        "epochs": 8,
        "frames": 1,
        "stride": 0.0,  # Exploring by strides wanders far, and knocks the puck out of reach.
        "discount": 0.96,
        "learning_rate": 1.2e-3,
        "exploration": 0.2,
        "extra_delay": 0.03,
        "settings": {"episode_seconds": 2.5},
    }

    layout: PushLayout
    puck: Array

    @property
    def scene(self) -> Any:
        """The rig that holds the puck, without any cameras around it."""
        return without_cameras(self.rig)

    @property
    def estimated(self) -> bool:
        """Whether the puck is known only as it is measured."""
        return not hasattr(self.scene, "true_bodies")

    def setup(self) -> None:
        """Find where the tip rests."""
        arm = self.twin.arm
        if self.rig.spec.twin is not self.twin:
            raise InvalidValueError(f"{self.id} needs the arm's length: give the rig's spec its twin")
        self.length, self._middle = arm.length, arm.tip(arm.equilibrium(np.zeros(3)))[:2]
        self.goal, self._seen, self._velocity = np.zeros((3, self.size, 2))

    def update(self, reading: Reading) -> None:
        """Follow the pucks."""
        before, (self._seen, self.puck) = self._seen, self._pucks(reading)
        self._velocity = (self._seen - before) * (RATE_TIME / self.layout.dt)

    def observe(self, reading: Reading) -> Array:
        """The puck, its velocity, and the vectors to the goal, to the puck and to the stance behind it."""
        values = np.empty((self.size, self.observation_size))
        _observe(self.length, self.goal, self._to_body(reading.pose), self._seen, self._velocity, values)
        return values

    def reward(self, reading: Reading) -> Array:
        """Minus the puck's distance from the goal, and until it is there, a share of the tip's from its stance."""
        rewards = np.empty(self.size)
        _reward(self.length, self.goal, self._to_body(reading.pose), self.puck, rewards)
        return rewards

    def info(self, reading: Reading) -> Info:
        """The measured puck, the goal, the true distance between them, and whether that is a success."""
        distance = np.hypot(*(self.goal - self.puck).T)
        success = distance <= TOLERANCE * self.length
        return {"puck": self._seen.copy(), "goal": self.goal.copy(), "distance": distance, "is_success": success}

    def recorded(self) -> Channels:
        """The goal and the puck."""
        return {"goal": self.goal, "puck": self.puck}

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """The share of successes among the whole episodes."""
        return Score("success_rate", "Success rate", maximize=True)

    def samples(self, channels: Channels) -> Array:
        """Whether each episode that ends here is a success."""
        near = np.linalg.norm(channels["goal"] - channels["puck"], axis=-1) <= TOLERANCE * self.length
        return np.where(channels["truncated"], near, np.nan)

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The success rate, and the number of episodes that it counts."""
        return super().scores(mean, count) | {"episodes": count}

    def describe(self, scores: Mapping[str, float]) -> str:
        """The success rate, in words."""
        return "Success in {success_rate:.0%} of {episodes} episodes".format(**scores)

    def sketch(self, index: int, pose: Array) -> "Sketch":
        """Draw the goal as the disc that a successful puck lies within. A rig with no 3D view is drawn from above."""
        from softtwin.envs.drawing import INK, ROBOT, SIZE, TARGET, Sketch
        from softtwin.robots.arm.drawing import SOLID_TARGET

        goal, puck, length, radius = self.goal[index], self.puck[index], self.length, PUCK_RADIUS + TOLERANCE
        if hasattr(self.scene, "picture"):
            mark = Solid(shape="cylinder", size=length * np.array([2 * radius, 2 * radius, 0.004]), color=SOLID_TARGET)
            sketch = Sketch.over(self.scene.picture(index, [(mark, (*goal, TABLE * length))], SIZE))
        else:
            tip = self.twin.arm.tip(self._to_body(pose))[:2]
            sketch, points = Sketch((200, 200), SIZE), np.array([goal, puck, tip]) / length
            for point, color, size in zip(
                points, (TARGET, INK, ROBOT), (radius, PUCK_RADIUS, LINK_RADIUS), strict=True
            ):
                sketch.dot(point * (1, -1), color, round(SIZE * size))
        sketch.text(f"{1e3 * np.linalg.norm(goal - puck):.0f} mm from the goal", 10, 20, TARGET)
        return sketch

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        self._placing = isinstance(rig, str | PathLike | Parameters)
        if not self._placing:
            return super()._open(rig, cameras)
        from softtwin.sim.bullet import BulletRig

        twin = _twin_for(rig)
        hanging = twin.replace(arm={"gravity": (0.0, 0.0, math.hypot(*twin.arm.gravity))})
        objects = table_and_puck(twin.arm.length)
        scene = BulletRig(hanging, self.size, self.settings.randomization, objects, longest_step=0.004)
        return at_rate(scene.filmed() if cameras else scene, self.settings.control_rate)

    def _reset_rig(self, seeds: Keys, chosen: Mask) -> Reading:
        if self._placing:
            places = self._middle + self._away(draw(seeds, "heading", 0, math.tau), draw(seeds, "start", *_START))
            heights = np.full(self.size, (TABLE - _PUCK_HEIGHT / 2) * self.length)
            self.scene.place(np.column_stack([places, heights])[:, None], chosen)
        reading, new = super()._reset_rig(seeds, chosen), chosen[:, None]
        self._seen, self.puck = self._pucks(reading)
        heading = np.arctan2(*(self.puck - self._middle).T[::-1]) + draw(seeds, "turn", -_TURN, _TURN)
        self.goal = np.where(new, self.puck + self._away(heading, draw(seeds, "travel", *_TRAVEL)), self.goal)
        self._velocity = np.where(new, 0.0, self._velocity)
        return reading

    def _pucks(self, reading: Reading) -> tuple[Array, Array]:
        """Where the pucks are measured to be, and the best that is known of where they are."""
        bodies = np.asarray(reading.bodies, float)
        if bodies.ndim != 3 or bodies[:, :1].shape != (self.size, 1, 3) or not checks.all_finite(bodies[:, 0]):
            self.close()
            raise RigError(f"the rig was closed, because {self.id} needs the puck as the first of its `bodies`")
        truth = bodies if self.estimated else self.scene.true_bodies()
        return bodies[:, 0, :2].copy(), truth[:, 0, :2].copy()

    def _to_body(self, pose: Array) -> Array:
        return np.asarray(self.twin.pose_sensor.to_body(pose))

    def _away(self, heading: Array, distance: Array) -> Array:
        return self.length * distance[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])


def table_and_puck(length: float) -> tuple[Solid, Solid]:
    """The objects under a hanging arm of this length. All their constants are assumed."""
    thickness, width = 0.1 * length, 2 * PUCK_RADIUS * length
    table = Solid(size=(3 * length, 3 * length, thickness), position=(0.0, 0.0, TABLE * length + thickness / 2))
    size = width, width, _PUCK_HEIGHT * length
    return table, Solid(shape="cylinder", size=size, mass=0.1, friction=0.3, color=(0.85, 0.25, 0.2))


def _twin_for(rig: Any) -> ArmTwin:
    described = ArmTwin() if rig == "bullet" else twin_in(rig)
    if isinstance(described, TwinInEngine) and described.engine == "bullet":
        described = described.twin
    if not isinstance(described, Parameters):
        raise InvalidValueError(
            f'the rig {str(rig)!r} has no puck to push: give "bullet", an arm\'s twin, or a Rig that tracks one'
        )
    if not isinstance(twin := twin_of(described), ArmTwin):
        raise InvalidValueError(f"this task needs the twin of an arm; got one of the {twin.robot!r} robot")
    return twin


@kernel
def _observe(length: float, goals: Array, poses: Array, pucks: Array, velocities: Array, values: Array) -> None:
    for robot in range(len(goals)):
        goal, puck = goals[robot], pucks[robot]
        tip, stance = _tip(length, poses[robot]), _stance(length, puck, goal)
        for k in range(2):
            parts = puck[k], velocities[robot, k], goal[k] - puck[k], puck[k] - tip[k], stance[k] - tip[k]
            for part, value in enumerate(parts):
                values[robot, 2 * part + k] = value / (SCALE * length)


@kernel
def _reward(length: float, goals: Array, poses: Array, pucks: Array, rewards: Array) -> None:
    for robot in range(len(goals)):
        goal, puck = goals[robot], pucks[robot]
        distance = math.hypot(goal[0] - puck[0], goal[1] - puck[1])
        tip, stance = _tip(length, poses[robot]), _stance(length, puck, goal)
        astray = math.hypot(stance[0] - tip[0], stance[1] - tip[1]) / length
        cost = -_BONUS if distance <= TOLERANCE * length else _STANCE * astray
        rewards[robot] = -min(distance / length + cost, _WORST)


@inlined
def _stance(length: float, puck: Array, goal: Array) -> tuple[float, float]:
    """Where the tip touches the puck from behind. Within the tolerance it fades into the puck, so as not to jump."""
    x, y = goal[0] - puck[0], goal[1] - puck[1]
    back = _TOUCH * length / max(math.hypot(x, y), TOLERANCE * length)
    return puck[0] - back * x, puck[1] - back * y


@inlined
def _tip(length: float, pose: Array) -> tuple[float, float]:
    return length * math.sin(pose[1]) * math.cos(pose[0]), -length * math.sin(pose[0])
