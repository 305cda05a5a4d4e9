"""The task GripperTrack."""

from dataclasses import dataclass

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Allocation, Envelope, Tracking
from softtwin.envs.actions import Actions
from softtwin.envs.reach import Probe, fitted_envelope
from softtwin.sim import Randomization


class _Together(Allocation):
    """One action for all lines."""

    def __init__(self, chambers: int, lower: float, limit: float) -> None:
        super().__init__(chambers, lower, limit)
        self.size = 1

    def __call__(self, actions: Actions) -> Array:
        return super().__call__(actions.repeat(self.chambers, axis=1))


@dataclass(frozen=True)
class _FingerProbe(Probe):
    """Experiments that close the whole gripper, and measure the reach of one finger."""

    finger: int

    def reach(self, payloads: tuple[float, ...], spreads: Randomization | None = None) -> tuple[Array, Array]:
        rests, poses = super().reach(payloads, spreads)
        return rests[..., [self.finger]], poses[..., [self.finger]]

    def slowdown(self, actions: Array, poses: Array, payload: float) -> float:  # type: ignore[override]
        sensor = self.twin.pose_sensor
        bends = np.minimum(sensor.to_body(self.static_poses(actions, payload)), self.limit)
        return super().slowdown(actions, sensor.to_sensor(bends), payload)


class GripperTrack(Tracking):
    """Each finger's bend follows a reference.

    The built-in references end before the fingers meet. Those of fingers that share an air line move together.
    """

    reference_range = (0.0, 0.85)

    def _declared(self) -> Envelope:
        return super()._declared().replace(together=self.twin.gripper.shared_line)

    def _fitted(self, envelope: Envelope) -> Envelope:
        """The fingers do not affect one another, so each gets the references that suit it alone."""
        whole, sensor, count = self.probe, self.twin.pose_sensor, len(self.origin)
        keys = list(
            zip(self.twin.gripper.beams(), *(sensor.per_axis(n, count) for n in ("gain", "offset")), strict=True)
        )
        limit, fitted = self.twin.gripper.meeting_bend(), []
        for finger in map(keys.index, keys):
            probe = _FingerProbe(whole.twin, _Together, whole.chambers, whole.pressure_range, limit, finger)
            alone = envelope.replace(**{name: getattr(envelope, name)[finger : finger + 1] for name in _PER_AXIS})
            fitted.append(fitted_envelope(probe, alone, self._widest_spreads(), self._keeps_payload))
        return min(fitted, key=lambda each: each.heaviest).replace(
            scale=max(each.scale for each in fitted),
            slowdown=max(each.slowdown for each in fitted),
            **{name: np.concatenate([getattr(each, name) for each in fitted]) for name in _PER_AXIS},
        )


_PER_AXIS = ("origin", "low", "high")
