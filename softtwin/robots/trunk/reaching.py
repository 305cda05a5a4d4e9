"""The task TrunkReach."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Keys, draw, seeds_for
from softtwin.envs import ObservationLayout, Score, TrackingLayout
from softtwin.envs.batch import Channels, Info
from softtwin.registry import Robot
from softtwin.rig import Reading
from softtwin.robots.trunk.task import TrunkSettings, TrunkTask
from softtwin.units import Unit

if TYPE_CHECKING:
    from softtwin.envs.drawing import Sketch

TOLERANCE = 0.02
"""A tip within this share of the length from its goal is a success."""

_MARGIN = 0.1
"""The share of the pressure range, at each end, that goals leave for other payloads."""
_DISTANCE = "{error_mm:.2f} mm from the goal ({error_pct:.2f} % of the length)"
_TUNING_SEED = 1 << 40
_SCORED_SECONDS = 0.5
"""The time at the end of an episode over which the distance is scored."""


class ReachLayout(TrackingLayout):
    """Where each part of a TrunkReach observation is. The goal never moves, so it has no preview beyond itself."""

    @property
    def preview(self) -> slice:
        """The goal."""
        return self.reference

    task = preview


class TrunkReachSettings(TrunkSettings):
    """The keyword arguments of TrunkReach."""

    goal: Annotated[tuple[float, float, float] | None, Unit("m", "mm")] = None
    """The goal in the pose sensor's frame. If it is left out, each episode draws one."""


class TrunkReach(TrunkTask):
    """The trunk takes its tip to a goal, under a payload that it is not told of.

    - Actions: each chamber's pressure, from the least at −1 to the most at 1.
    - Observation: the common part, and then the goal. Positions count from the straight trunk's tip.
    - Reward: minus the root of the tip's distance from the goal over the scale, so that the last millimetres count.
    - Start: vented and at rest. The goal is where the twin holds its tip under random pressures and the middle payload.
    - End: truncated after `episode_seconds`, and never terminated.

    Attributes:
        goal: each trunk's goal in m, of shape (size, 3).
    """

    settings: TrunkReachSettings = TrunkReachSettings(episode_seconds=4.0)
    observation_size = 3
    layout_class = ReachLayout
    controllers: ClassVar[Mapping[str, str]] = dict.fromkeys(("pi", "pi-ff"), "softtwin.agents:feedforward_for")
    recipe: ClassVar[Mapping[str, Any]] = {
        "envs": 64,
        "epochs": 5,
        "stride": 0.15,
        "discount": 0.95,
        "extra_delay": 0.03,
        "exploration": 0.35,
        "rollout_seconds": 2.0,
        "settings": {"episode_seconds": 2.0},
    }

    layout: ReachLayout

    def observe(self, reading: Reading) -> Array:
        """The goal, scaled as the pose is."""
        return (self.goal - self.origin) * (1 / self.scale)

    def reward(self, reading: Reading) -> Array:
        """Minus the root of the scaled distance from the goal."""
        return -np.sqrt(self._distances(reading) * (1 / self.scale))

    def info(self, reading: Reading) -> Info:
        """The goal, the distance from it, and whether that is a success."""
        distance = self._distances(reading)
        return {"goal": self.goal.copy(), "distance": distance, "is_success": distance <= TOLERANCE * self.trunk.length}

    def recorded(self) -> Channels:
        """The goal."""
        return {"reference": self.goal}

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """The mean distance from the goal over the last half second of the episodes."""
        return Score("error_mm", "Final error (mm)", lambda mean: 1e3 * mean)

    def samples(self, channels: Channels) -> Array:
        """The distances over the last half second of each episode."""
        late = channels["step"] > self.episode_steps - round(_SCORED_SECONDS / self.layout.dt)
        distances = np.linalg.norm(channels.get("true_pose", channels["pose"]) - channels["reference"], axis=-1)
        return np.where(late, distances, np.nan)

    def describe(self, scores: Mapping[str, float]) -> str:
        """The mean distance, in words."""
        return f"Settled {_DISTANCE.format(**scores)}"

    def describe_unsettled(self, scores: Mapping[str, float]) -> str:
        """The mean distance, in words that do not claim that the trunk is at rest."""
        return f"Ended {_DISTANCE.format(**scores)}"

    def sketch(self, index: int, pose: Array) -> "Sketch":
        """Draw trunk `index` with its goal."""
        from softtwin.envs.drawing import TARGET, robot_sketch

        sketch = robot_sketch(self, index, pose, self.goal[index])
        sketch.text(f"{1e3 * np.linalg.norm(self.goal[index] - pose):.1f} mm from the goal", 10, 20, TARGET)
        return sketch

    def usual_poses(self) -> Array:
        """Some goals, about which controllers are tuned."""
        return self._drawn_goals(seeds_for(_TUNING_SEED, 12))

    @property
    def least_steps(self) -> int:
        """The length of the shortest run that has a score. A run may cut an episode back to the default length."""
        usual = round(type(self).settings.episode_seconds / self.layout.dt)
        return self.episode_steps if self._keeps_length else min(self.episode_steps, usual)

    def _lengthening(self) -> float:
        """A trunk that is slower than the default one also rings for longer, so it gets three times as long or more."""
        return max(3.0, self.envelope.slowdown) if self.envelope.slowdown > 1 else 1.0

    def _prepare(self) -> ObservationLayout:
        layout, goal = super()._prepare(), self.settings.goal
        self.goal = np.zeros((self.size, 3))
        missed = 0.0 if goal is None else self.shortfalls(np.array([goal]))[0]
        if missed > 1e-4 * self.trunk.length:
            self.warn(f"The goal is out of reach: the twin comes no nearer than {1e3 * missed:.1f} mm.")
        return layout

    def _start(self, seeds: Keys, chosen: Mask) -> None:
        """Draw goals for the new episodes alone, since each needs a static solution."""
        super()._start(seeds, chosen)
        self.goal = self.goal.copy()
        self.goal[chosen] = self.settings.goal or self._drawn_goals(seeds[chosen])

    def _drawn_goals(self, seeds: Keys) -> Array:
        low, high = self.setpoints.lower, self.setpoints.limit
        # Pressures that are mostly high or low spread the goals further than even ones would.
        shares = 0.5 + (0.5 - _MARGIN) * np.cos(draw(seeds, "goal", 0.0, np.pi, self.layout.chambers))
        tips = self.trunk.equilibrium(low + (high - low) * shares, self.usual_payload).tip
        # The last digits depend on the rest of the batch.
        return np.asarray(self.twin.pose_sensor.to_sensor(np.round(tips / self.trunk.length, 3) * self.trunk.length))

    def _distances(self, reading: Reading) -> Array:
        offset = reading.pose - self.goal
        return np.sqrt((offset * offset).sum(axis=1))
