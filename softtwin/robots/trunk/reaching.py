"""The body of TrunkReach: the trunk takes its tip to a goal, under a payload that it is not told of.

- Actions: each chamber's pressure, from the least at −1 to the most at 1.
- Observations: the tip and its velocity, the pressures, the last action, and the goal. See `ReachLayout`.
- Reward: minus the root of the tip's distance from the goal over the layout's scale, so the last millimetres count.
- Start: vented and at rest. The goal is where the twin holds its tip under random pressures and the middle payload.
- End: truncated after `episode_seconds`; never terminated.
"""

import logging
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Keys, draw
from softtwin.envs.observation import BOUND, RATE_TIME, ObservationLayout
from softtwin.envs.settings import TrunkReachSettings
from softtwin.envs.task import Body, Channels, Info, Observations
from softtwin.errors import InvalidValueError
from softtwin.physics import inverse_statics
from softtwin.rig import STEP, Reading
from softtwin.sim import TrunkTwin

TOLERANCE = 0.02
"""A tip this share of the length from its goal is a success."""
SCALE = 1 / 3
"""Of places, over the length."""

_HEAVIEST = 1 / 3
"""The default payloads go up to this share of the trunk's mass."""
_MARGIN = 0.1
"""The share of the pressure range, at each end, that goals leave for other payloads."""
_SCORED_STEPS = 25
"""At the end of an episode."""


@dataclass(frozen=True)
class ReachLayout(ObservationLayout):
    """Where each part of a TrunkReach observation is. Places are from the straight trunk's tip, over `scale`."""

    @property
    def preview(self) -> slice:
        """The goal never moves, so this is only the `reference`."""
        return self.reference


class Reaching(Body):
    """`size` trunks that each reach for a goal.

    Attributes:
        trunk: the mechanics of the rig's twin.
        goal: of shape (size, 3), in m.
        middle: the place that observations count from.
        usual_payload: the middle of the payload's range, in kg.
    """

    layout: ReachLayout
    settings: TrunkReachSettings
    units: ClassVar[dict[str, str]] = dict.fromkeys(("reference", "pose", "true_pose"), "m")

    @property
    def least_steps(self) -> int:
        """A whole episode."""
        return self.episode_steps

    @property
    def pressure_range(self) -> tuple[float, float]:
        """What the actions −1 and 1 ask for."""
        return self.setpoints.pressures[0], self.setpoints.pressures[-1]

    def recorded(self) -> Channels:
        """The goal."""
        return {"reference": self.goal}

    def samples(self, channels: Channels) -> Array:
        """The distances over the last half second of each episode."""
        late = -np.round(channels["time"] / STEP) % self.episode_steps < _SCORED_STEPS
        return np.linalg.norm(channels.get("true_pose", channels["pose"]) - channels["reference"], axis=-1)[late]

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """Their mean, in mm and in % of the length."""
        return {"error_mm": 1e3 * mean, "error_pct": 100 * mean / self.trunk.length}

    def _prepare(self, action_size: int) -> None:
        spec = self.rig.spec
        if not isinstance(spec.twin, TrunkTwin):
            raise InvalidValueError(f"{self.task.id} takes its goals from a twin: give the rig's spec its twin")
        self.trunk = trunk = spec.twin.trunk
        if trunk.chambers != spec.chambers:
            raise InvalidValueError(f"the rig has {spec.chambers} chambers, and its twin has {trunk.chambers}")
        if self.settings.payload is None:
            self.settings = self.settings.replace(payload=(0.0, _HEAVIEST * trunk.mass))
        self.usual_payload = float(np.mean(self.settings.payload_range))
        self.layout = ReachLayout(spec.pose_size, spec.chambers, action_size, SCALE * trunk.length)
        self.middle = np.array([0.0, 0.0, trunk.length])
        self.goal, self._last, self._change = np.zeros((3, self.size, 3))
        if self.settings.goal is not None:
            low, high = self.pressure_range
            reach = inverse_statics(trunk, self.settings.goal, high, self.usual_payload, low)
            if not reach.reached:
                warning = "The goal is out of reach: the twin comes no nearer than %.1f mm"
                logging.getLogger("softtwin").warning(warning, 1e3 * reach.distance)

    def _begin(self, seeds: Keys, chosen: Mask) -> Reading:
        self.goal, self._fresh = self.goal.copy(), chosen
        self.goal[chosen] = self.settings.goal or self._drawn_goals(seeds[chosen])
        return self._driven.reset(seeds, chosen)

    def _drawn_goals(self, seeds: Keys) -> Array:
        low, high = self.pressure_range
        # Pressures that are mostly high or low spread the goals further than even ones would.
        shares = 0.5 + (0.5 - _MARGIN) * np.cos(draw(seeds, "goal", 0.0, np.pi, self.layout.chambers))
        tips = self.trunk.equilibrium(low + (high - low) * shares, self.usual_payload).tip
        # The last digits depend on the rest of the batch.
        return np.round(tips / self.trunk.length, 3) * self.trunk.length

    def _observe(self, reading: Reading, stepped: bool) -> tuple[Observations, Array, Info]:
        pose, per_scale = reading.pose, 1 / self.layout.scale
        self._change = pose - self._last if stepped else np.where(self._fresh[:, None], 0.0, self._change)
        self._last = pose.copy() if stepped else np.where(self._fresh[:, None], pose, self._last)
        parts = (
            (pose - self.middle) * per_scale,
            self._change * (per_scale * RATE_TIME / STEP),
            reading.pressures * (2 / self.pressure_scale) - 1,
            np.minimum(np.maximum(self._actions, -1), 1),
            (self.goal - self.middle) * per_scale,
        )
        observations = np.minimum(np.maximum(np.concatenate(parts, axis=1, dtype=np.float32), -BOUND), BOUND)
        miss = (pose if reading.true_pose is None else reading.true_pose) - self.goal
        distance = np.sqrt((miss * miss).sum(axis=1))
        info = {"pose": pose, "goal": self.goal.copy(), "distance": distance}
        info["is_success"] = distance <= TOLERANCE * self.trunk.length
        if reading.true_pose is not None:
            info["true_pose"] = reading.true_pose
        return observations, -np.sqrt(per_scale * distance), info
