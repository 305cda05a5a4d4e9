"""What the trunk's tasks share: its payloads, its scores, and the check of a pose against its statics."""

import functools
from typing import Annotated, Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Envelope, TaskEnv, TaskSettings
from softtwin.envs.reach import Probe
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics import Trunk, inverse_statics
from softtwin.physics.trunk.inverse import rough_tips
from softtwin.robots.columns import buckling_load
from softtwin.units import Unit

_HEAVIEST = 1 / 3
"""The default payloads go up to this share of the trunk's mass."""
_ROUND_TRIP = 0.6
"""The seconds in which the default trunk goes out and back. A slower trunk gets slower paths and longer episodes."""
_PIECES = 8
_CHECKED_POSES = 12


class TrunkProbe(Probe):
    """Experiments on a trunk's twin. Simulating its motion is slow, so its statics are solved for."""

    twin: Any

    def static_poses(self, actions: Array, payload: float) -> Array:
        """The tips under rows of actions, on the coarse grid that the twin moves on."""
        trunk = self.twin.trunk
        tips = rough_tips(
            trunk, self.setpoints(actions.astype(np.float32)), payload, trunk.node_count(*self.pressure_range)
        )
        if np.isnan(tips).any():
            raise SolverError("the twin has no equilibrium at some pressures, so it cannot guide the trunk")
        return np.asarray(self.twin.pose_sensor.to_sensor(tips))

    def distances(self, poses: Array, payload: float) -> Array:
        """How far out of reach the poses are. Only a few that lie far apart are checked, and the rest get zero."""
        picked, gaps = {0}, np.linalg.norm(poses - poses[0], axis=1)
        for _ in range(_CHECKED_POSES):
            picked.add(farthest := int(gaps.argmax()))
            gaps = np.minimum(gaps, np.linalg.norm(poses - poses[farthest], axis=1))
        chosen, found = sorted(picked), np.zeros(len(poses))
        (low, high), sensor = self.pressure_range, self.twin.pose_sensor
        nearest = inverse_statics(self.twin.trunk, sensor.to_body(poses[chosen]), high, payload, low).shape.tip
        found[chosen] = np.linalg.norm(sensor.to_sensor(nearest) - poses[chosen], axis=1)
        return found


class TrunkSettings(TaskSettings):
    """The keyword arguments of every task of the trunk."""

    payload: Annotated[float | tuple[float, float] | None, Unit("kg", "g")] = None  # type: ignore[assignment]
    """The mass at the tip of a simulated trunk, or its range. The default is up to a third of the trunk's mass."""


class TrunkTask(TaskEnv):
    """A task of the trunk. Its goals and payloads come from the rig's twin."""

    probe_class = TrunkProbe
    fixed_on_default = True

    @property
    def trunk(self) -> Trunk:
        """The mechanics of the rig's twin."""
        return self.twin.trunk

    @property
    def usual_payload(self) -> float:
        """The middle of the payload's range, in kg."""
        return float(np.mean(self.settings.payload_range))

    def setup(self) -> None:
        """Refuse a rig that has no twin, or one with other chambers."""
        spec = self.rig.spec
        if spec.twin is not self.twin:
            raise InvalidValueError(f"{self.id} takes its goals from a twin: give the rig's spec its twin")
        if self.trunk.chambers != spec.chambers:
            raise InvalidValueError(f"the rig has {spec.chambers} chambers, and its twin has {self.trunk.chambers}")

    def buckling_load(self, payload: float) -> float:
        """The buckling load of the trunk as a column, stretched by half of its highest pressure."""
        at, pieces = (np.arange(_PIECES) + 0.5) / _PIECES, []
        for each in self.trunk.segments:
            radii = 1 + (each.taper - 1) * at
            strain = 0.5 * self.setpoints.limit * each.actions()[:, 3].sum() / (each.length * each.axial_stiffness)
            stretch, stiffness = 1 + max(strain + each.rest_extension, 0.0), np.min(each.bending_stiffness) * radii**4
            lengths = np.full(_PIECES, stretch * each.length / _PIECES)
            pieces.append([lengths, stretch * stiffness, each.mass * radii**2 / (radii**2).sum()])
            pieces.append(
                [[max(each.connector_length, 1e-4 * each.length)], [1e3 * stiffness[0]], [each.connector_mass]]
            )
        spans, stiffnesses, masses = (np.concatenate(each) for each in zip(*pieces, strict=True))
        return buckling_load(spans, stiffnesses, masses, -self.trunk.gravity[2])

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The error, in mm and in % of the length."""
        scores = super().scores(mean, count)
        return scores | {"error_pct": scores["error_mm"] / (10 * self.trunk.length)}

    def _fitted(self, envelope: Envelope) -> Envelope:
        return envelope.replace(slowdown=_slowdown(self.probe, float(np.mean(envelope.payload))))

    def _declared(self) -> Envelope:
        declared = super()._declared()
        return declared if self._keeps_payload else declared.replace(payload=(0.0, _HEAVIEST * self.trunk.mass))


def ring(count: int) -> Array:
    """Points that are spread evenly around the unit circle."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def push_directions(trunk: Trunk) -> Array:
    """The unit vector in x and y towards which each chamber bends a straight trunk."""
    moments = np.concatenate([each.actions()[:, :2] for each in trunk.segments])
    return np.asarray(moments[:, ::-1] * [1, -1] / np.maximum(np.linalg.norm(moments, axis=1, keepdims=True), 1e-300))


def strongest_shares(trunk: Trunk) -> Array:
    """The pressures, as shares of their range, that bend a trunk furthest in each of six directions."""
    return np.asarray(0.5 + 2 * ring(6) @ push_directions(trunk).T).clip(0, 1)


@functools.lru_cache(64)
def _slowdown(probe: Probe, payload: float) -> float:
    twin: Any = probe.twin
    actions = 2 * strongest_shares(twin.trunk)[::2] - 1
    return probe.slowdown(actions, probe.static_poses(actions, payload), payload, _ROUND_TRIP)
