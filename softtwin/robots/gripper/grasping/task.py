"""The task Grasp: close on an unknown object, and hold it with little squeeze. docs/gripper.md describes it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Keys
from softtwin.envs import Score, TaskEnv, TaskSettings
from softtwin.envs.batch import Channels, Info
from softtwin.envs.rigs import RigChoice, at_rate
from softtwin.envs.task import Draw
from softtwin.errors import InvalidValueError
from softtwin.registry import Robot
from softtwin.rig import Reading, Rig
from softtwin.robots.gripper.grasping.objects import Objects, grip_force, gripper_in, objects_for

if TYPE_CHECKING:
    from softtwin.envs.drawing import Sketch

_SQUEEZE_COST = 0.5
"""What a step costs when the squeeze is the gripper's `grip_force` at its highest pressure."""


class GraspSettings(TaskSettings):
    """The keyword arguments of Grasp."""

    objects: Objects | None = None
    """The ranges of the objects. Those that it leaves out follow the gripper's size and strength."""


class Grasp(TaskEnv):
    """Each gripper closes on an object of unknown size, mass and friction, and holds it with little squeeze.

    - Actions: the pressure of each air line.
    - Observation: each finger's bend and its rate, the pressures and the last action. It has nothing of the object.
    - Reward: 1 for each step, less a cost in proportion to the squeeze, which is the sum of the normal forces.
    - Start: vented and open, around an object on a support. After a second the support sinks, and after another the
      palm starts to shake. A slow gripper gets more time for both.
    - End: terminated when the object falls, and truncated after two seconds of shaking.

    Attributes:
        objects: the ranges in force.
        episode: each object's "diameter", "mass" and "friction", and as "hidden" its place in those three ranges.
    """

    settings: GraspSettings = GraspSettings(episode_seconds=4.0)
    default_rig = "mujoco"
    units: ClassVar[Mapping[str, str]] = {"diameter": "m", "mass": "kg", "squeeze": "N", "object": "m"}
    controllers: ClassVar[Mapping[str, str]] = {"constant": f"{__name__}:Constant", **TaskEnv.controllers}
    recipe: ClassVar[Mapping[str, Any]] = {
        "discount": 0.98,
        "stride": 0.1,
        "extra_delay": 0.02,
        "imitation": {
            "steps": 800_000,
            "epochs": 32,
            "width": 48,
            "learning_rate": 5e-3,
            "exploration": 0.08,
            "quantile": 0.975,
            "margin": 0.35,
        },
    }

    rig: Any

    def setup(self) -> None:
        """Refuse objects that do not fit between the open fingers."""
        self._unit_squeeze = grip_force(self.twin)
        self._first_scored = round(self.rig.pace / self.rig.spec.dt)
        self._squeeze, self._sums = np.zeros((2, self.size))
        self._held_squeeze = self._held_count = 0.0
        usual = objects_for(self.twin)
        chosen = (self.objects.shape, self.objects.diameter) != (usual.shape, usual.diameter)
        if chosen and not self.rig.start(*self.objects.at(np.ones((self.size, 3)))).any():
            raise InvalidValueError(
                f"a {self.objects.shape} of {1e3 * self.objects.diameter[1]:g} mm does not fit in the open gripper"
            )

    def update(self, reading: Reading) -> None:
        """Add up the squeeze, from the moment at which the support starts to sink."""
        self._squeeze = self.rig.squeeze()
        self._sums = self._sums + np.where(self.steps > self._first_scored, self._squeeze, 0.0)
        held = (self.steps == self.episode_steps) & self._is_held()
        self._held_squeeze += float(self._mean_squeeze()[held].sum())
        self._held_count += int(held.sum())

    def reward(self, reading: Reading) -> Array:
        """One, less the cost of the squeeze. It is never below zero, so that dropping the object never pays."""
        return np.maximum(1 - _SQUEEZE_COST / self._unit_squeeze * self._squeeze, 0.0) * ~self.rig.dropped()

    def terminate(self, reading: Reading) -> Mask:
        """Whether the object has fallen."""
        return np.asarray(self.rig.dropped())

    def info(self, reading: Reading) -> Info:
        """The object, the squeeze now and as the episode's mean, and whether the object was held to the end."""
        held = (self.steps >= self.episode_steps) & self._is_held()
        return {name: each.copy() for name, each in self.recorded().items()} | {
            "mean_squeeze": self._mean_squeeze(),
            "is_success": held,
        }

    def recorded(self) -> Channels:
        """The object, where it is, and the squeeze."""
        described = {name: self.episode[name] for name in ("diameter", "mass", "friction")}
        return described | {"object": self.rig.positions(), "squeeze": self._squeeze}

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """The share of the objects that are held to the end."""
        return Score("success_rate", "Success rate", maximize=True)

    def samples(self, channels: Channels) -> Array:
        """Whether each episode that ends here is a success."""
        held = channels["truncated"] & (channels["step"] >= 2 * self._first_scored)
        return np.where(channels["terminated"] | channels["truncated"], held, np.nan)

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The success rate, the number of episodes, and the mean squeeze on the objects that were held."""
        squeeze = {"squeeze_n": self._held_squeeze / self._held_count} if self._held_count else {}
        return super().scores(mean, count) | {"episodes": count} | squeeze

    def describe(self, scores: Mapping[str, float]) -> str:
        """The success rate and the squeeze, in words."""
        squeeze = ", with a mean squeeze of {squeeze_n:.3g} N," * ("squeeze_n" in scores)
        return f"Held {{success_rate:.0%}} of {{episodes}} objects{squeeze}".format(**scores)

    def sketch(self, index: int, pose: Array) -> "Sketch":
        """Draw the gripper with its object."""
        from softtwin.robots.gripper.drawing import draw_grasp

        sketch = draw_grasp(self.rig, index, self.rig.positions()[index], self.episode["diameter"][index])
        sketch.text(f"{1e3 * self.episode['mass'][index]:.3g} g, squeezed with {self._squeeze[index]:.2f} N", 10, 20)
        return sketch

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        twin, settings = gripper_in(rig), self.settings
        if cameras:
            raise InvalidValueError(f"{self.id} observes only pressures and bends, so it takes no cameras")
        from softtwin.robots.gripper.grasping.scene import GraspRig, SceneOptions

        given = settings.objects.model_dump(exclude_unset=True) if settings.objects else {}
        self.objects = objects_for(twin).replace(**given)
        self.settings = settings.replace(objects=self.objects)
        options = SceneOptions(self.objects.shape, self.objects.diameter[1])
        return at_rate(GraspRig(twin, self.size, settings.randomization, options), settings.control_rate)

    def _lengthening(self) -> float:
        return float(self.rig.seconds / self.settings.episode_seconds)

    def _start(self, seeds: Keys, chosen: Mask) -> None:
        super()._start(seeds, chosen)
        self.rig.place(*(self.episode[name] for name in ("diameter", "mass", "friction")), chosen)
        self._squeeze, self._sums = np.where(chosen, 0.0, [self._squeeze, self._sums])

    def start(self, draw: Draw) -> Mapping[str, Array]:
        """Draw the objects."""
        shares = draw("object", 0.0, 1.0, 3)
        return dict(zip(("diameter", "mass", "friction"), self.objects.at(shares), strict=True), hidden=shares)

    def _is_held(self) -> Mask:
        """Whether each object is still in the gripper, with its support gone."""
        return np.asarray((self.steps >= 2 * self._first_scored) & ~self.rig.dropped())

    def _mean_squeeze(self) -> Array:
        return np.asarray(self._sums / np.maximum(self.steps - self._first_scored, 1))


class Constant:
    """A controller that holds every air line at this share of its pressure range."""

    def __init__(self, task: TaskEnv, share: float = 1.0) -> None:
        if not 0 <= share <= 1:
            raise InvalidValueError(f"share must be from 0 to 1, got {share:g}")
        self._action = np.full(task.layout.action_size, 2 * share - 1, np.float32)

    def reset(self) -> None:
        """Do nothing, as it has no state."""

    def __call__(self, observation: Array) -> Array:
        """The same action for each observation."""
        return np.tile(self._action, (*observation.shape[:-1], 1))
