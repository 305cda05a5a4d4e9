"""The body of ArmPush: the arm hangs over a table, and pushes a puck to a goal. docs/bullet.md describes it.

Every length here is a share of the arm's, so the task fits any twin. Places are (x, y) in the base's frame.
"""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled import inlined, kernel
from softtwin.compiled.random import Keys, draw
from softtwin.envs.observation import BOUND, RATE_TIME, RobotLayout, after
from softtwin.envs.rigs import RigChoice
from softtwin.envs.task import Body, Channels, Info, Observations
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import is_hardware
from softtwin.parameters import Parameters
from softtwin.rig import STEP, Reading, Rig
from softtwin.sim import ArmTwin, load_twin, twin_of
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid
from softtwin.sim.cameras.filming import FilmedRig

PUCK_RADIUS, _PUCK_HEIGHT = 0.085, 0.13
TOLERANCE = 0.04
"""A puck whose centre is this near to the goal is a success."""
SCALE = 0.125
"""Of places and distances in observations."""

TABLE = 1 + LINK_RADIUS + 0.015
"""From the pivot to the table."""
_START, _TRAVEL = (0.16, 0.22), (0.12, 0.2)
"""From the resting tip to the puck, and from there to the goal."""
_TURN = math.radians(60)
"""The most that the way to the goal turns from straight outwards."""
_TOUCH = PUCK_RADIUS + LINK_RADIUS
_STANCE = 0.3
"""The weight, in the reward, of the tip's distance from the place behind the puck."""
_BONUS, _WORST = 0.2, 0.4
"""What a step within the tolerance earns, and the most that any step costs."""


@dataclass(frozen=True)
class PushLayout(RobotLayout):
    """Where each part of an ArmPush observation is. Places are over SCALE times the arm's length."""

    @property
    def puck(self) -> slice:
        """Its measured place."""
        return after(self.last_action, 2)

    @property
    def puck_velocity(self) -> slice:
        """Its change over the last step, for each RATE_TIME."""
        return after(self.puck, 2)

    @property
    def to_goal(self) -> slice:
        """From the puck to the goal."""
        return after(self.puck_velocity, 2)

    @property
    def to_puck(self) -> slice:
        """From the tip to the puck."""
        return after(self.to_goal, 2)

    @property
    def to_stance(self) -> slice:
        """From the tip to where it would touch the puck from behind, as seen from the goal."""
        return after(self.to_puck, 2)

    @property
    def without_pose(self) -> slice:
        """All that does not come from the pose sensor."""
        return slice(self.velocity.stop, self.to_puck.start)

    @property
    def size(self) -> int:
        """The length of an observation."""
        return int(self.to_stance.stop)


class Pushing(Body):
    """`size` arms that each push a puck to a goal.

    For "bullet" or a twin it builds the scene, and places the puck. On any other `Rig` the puck is the first
    of the reading's `bodies`, wherever that is after a reset.

    Attributes:
        goal: of shape (size, 2), in m.
        puck: where each puck is, by ground truth where the rig has it.
        length: the arm's, in m.
    """

    layout: PushLayout
    puck: Array
    units: ClassVar[dict[str, str]] = {"goal": "m", "puck": "m"}

    @property
    def estimated(self) -> bool:
        """Whether the puck is known only as it is measured."""
        return not hasattr(self._scene, "true_bodies")

    @property
    def least_steps(self) -> int:
        """A whole episode."""
        return self.episode_steps

    def recorded(self) -> Channels:
        """The goal and the puck."""
        return {"goal": self.goal, "puck": self.puck}

    def samples(self, channels: Channels) -> Array:
        """Whether each episode that ends here is a success."""
        last = np.round(channels["time"] / STEP) % self.episode_steps == 0
        return np.linalg.norm(channels["goal"] - channels["puck"], axis=-1)[last] <= TOLERANCE * self.length

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The share of successes among the whole episodes."""
        return {"success_rate": mean, "episodes": count}

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        self._placing = isinstance(rig, str | PathLike | Parameters)
        if not self._placing:
            return super()._open(rig, cameras)
        from softtwin.sim.bullet import BulletRig

        twin = _twin_for(rig)
        hanging = twin.replace(arm={"gravity": (0.0, 0.0, math.hypot(*twin.arm.gravity))})
        objects = table_and_puck(twin.arm.length)
        scene = BulletRig(hanging, self.size, self.settings.randomization, objects, longest_step=0.004)
        return scene.filmed() if cameras else scene

    def _prepare(self, action_size: int) -> None:
        spec = self.rig.spec
        if not isinstance(spec.twin, ArmTwin):
            raise InvalidValueError(f"{self.task.id} needs the arm's length: give the rig's spec its twin")
        arm = spec.twin.arm
        self.layout = PushLayout(spec.pose_size, spec.chambers, action_size, self.task.high)
        self.length, self._middle = arm.length, arm.tip(arm.equilibrium(np.zeros(spec.chambers)))[:2]
        self._scene: Any = self.rig.rig if isinstance(self.rig, FilmedRig) else self.rig
        self._scales = self.length, self.task.high, self.pressure_scale
        self.goal = np.zeros((self.size, 2))
        self._last = np.full((self.size, 2, 4), np.nan)

    def _begin(self, seeds: Keys, chosen: Mask) -> Reading:
        if self._placing:
            places = self._middle + self._away(draw(seeds, "heading", 0, math.tau), draw(seeds, "start", *_START))
            heights = np.full(self.size, (TABLE - _PUCK_HEIGHT / 2) * self.length)
            self._scene.place(np.column_stack([places, heights])[:, None], chosen)
        reading = self._driven.reset(seeds, chosen)
        _, pucks = self._pucks(reading)
        heading = np.arctan2(*(pucks - self._middle).T[::-1]) + draw(seeds, "turn", -_TURN, _TURN)
        self.goal = np.where(chosen[:, None], pucks + self._away(heading, draw(seeds, "travel", *_TRAVEL)), self.goal)
        self._last[chosen] = np.nan
        return reading

    def _observe(self, reading: Reading, stepped: bool) -> tuple[Observations, Array, Info]:
        seen, self.puck = self._pucks(reading)
        observations = np.empty(self._observation_shape, np.float32)
        rewards, distances = np.empty(self.size), np.empty(self.size)
        measured = reading.pose, reading.pressures, seen, self._actions
        truth = reading.pose if reading.true_pose is None else reading.true_pose, self.puck
        _observe(stepped, self._scales, self.goal, measured, self._last, observations)
        _score(self.length, self.goal, *truth, rewards, distances)
        info: Info = {"pose": reading.pose, "puck": seen, "goal": self.goal.copy(), "distance": distances}
        info["is_success"] = distances <= TOLERANCE * self.length
        if reading.true_pose is not None:
            info["true_pose"] = reading.true_pose
        return observations, rewards, info

    def _pucks(self, reading: Reading) -> tuple[Array, Array]:
        """Where the pucks are measured to be, and the best that is known of where they are."""
        bodies = np.asarray(reading.bodies, float)
        if bodies.ndim != 3 or bodies[:, :1].shape != (self.size, 1, 3) or not np.isfinite(bodies[:, 0]).all():
            self.close()
            raise RigError(f"the rig was closed, because {self.task.id} needs the puck as the first of its `bodies`")
        truth = bodies if self.estimated else self._scene.true_bodies()
        return bodies[:, 0, :2].copy(), truth[:, 0, :2].copy()

    def _away(self, heading: Array, distance: Array) -> Array:
        return self.length * distance[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])


def table_and_puck(length: float) -> tuple[Solid, Solid]:
    """The objects under a hanging arm of this length. All their constants are assumed."""
    thickness, width = 0.1 * length, 2 * PUCK_RADIUS * length
    table = Solid(size=(3 * length, 3 * length, thickness), position=(0.0, 0.0, TABLE * length + thickness / 2))
    size = width, width, _PUCK_HEIGHT * length
    return table, Solid(shape="cylinder", size=size, mass=0.1, friction=0.3, color=(0.85, 0.25, 0.2))


def _twin_for(rig: Any) -> ArmTwin:
    if isinstance(rig, Parameters):
        twin = twin_of(rig)
    elif rig == "bullet":
        twin = ArmTwin()
    elif Path(rig).suffix.lower() == ".toml" and not is_hardware(rig):
        twin = load_twin(rig)
    else:
        raise InvalidValueError(
            f'the rig {str(rig)!r} has no puck to push: give "bullet", an arm\'s twin, or a Rig that tracks one'
        )
    if not isinstance(twin, ArmTwin):
        raise InvalidValueError(f"this task needs the twin of an arm; got one of the {twin.robot!r} robot")
    return twin


@kernel
def _observe(stepped: bool, scales: Any, goals: Array, measured: Any, last: Array, observations: Any) -> None:
    """`last` holds each robot's pose and puck, and then their change. It is NaN at the start of an episode."""
    (length, angle, pressure), (poses, pressures, pucks, actions) = scales, measured
    for robot in range(len(goals)):
        shown, pose, puck = observations[robot], poses[robot], pucks[robot]
        now, change, fresh = last[robot, 0], last[robot, 1], math.isnan(last[robot, 0, 0])
        for k, value in enumerate((pose[0], pose[1], puck[0], puck[1])):
            if fresh or stepped:
                change[k], now[k] = 0.0 if fresh else (value - now[k]) * (RATE_TIME / STEP), value
        for i in range(3):
            shown[4 + i] = 2.0 * pressures[robot, i] / pressure - 1.0
        tip, stance = _tip(length, pose), _stance(length, puck, goals[robot])
        for k in range(2):
            shown[k], shown[2 + k] = pose[k] / angle, change[k] / angle
            shown[7 + k] = min(max(actions[robot, k], -1.0), 1.0)
            places = puck[k], change[2 + k], goals[robot, k] - puck[k], puck[k] - tip[k], stance[k] - tip[k]
            for part, value in enumerate(places):
                shown[9 + 2 * part + k] = value / (SCALE * length)
        for k in range(len(shown)):
            shown[k] = min(max(shown[k], -BOUND), BOUND)


@kernel
def _score(length: float, goals: Array, poses: Array, pucks: Array, rewards: Array, distances: Array) -> None:
    """A step costs the puck's distance from the goal, and until it is there, the tip's from its stance."""
    for robot in range(len(goals)):
        goal, puck = goals[robot], pucks[robot]
        distances[robot] = math.hypot(goal[0] - puck[0], goal[1] - puck[1])
        tip, stance = _tip(length, poses[robot]), _stance(length, puck, goal)
        astray = math.hypot(stance[0] - tip[0], stance[1] - tip[1]) / length
        cost = -_BONUS if distances[robot] <= TOLERANCE * length else _STANCE * astray
        rewards[robot] = -min(distances[robot] / length + cost, _WORST)


@inlined
def _stance(length: float, puck: Array, goal: Array) -> tuple[float, float]:
    """Where the tip touches the puck from behind. Within the tolerance it fades into the puck, so as not to jump."""
    x, y = goal[0] - puck[0], goal[1] - puck[1]
    back = _TOUCH * length / max(math.hypot(x, y), TOLERANCE * length)
    return puck[0] - back * x, puck[1] - back * y


@inlined
def _tip(length: float, pose: Array) -> tuple[float, float]:
    return length * math.sin(pose[1]) * math.cos(pose[0]), -length * math.sin(pose[0])
