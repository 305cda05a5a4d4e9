"""The rig of a robot that MuJoCo holds as chains: an actuator, a trunk, or a gripper's fingers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, on_arrays
from softtwin.compiled.batch import Indices
from softtwin.compiled.dynamic import dynamic
from softtwin.compiled.random import Keys
from softtwin.errors import InvalidValueError
from softtwin.physics.contact.result import Contacts, contacts_on
from softtwin.physics.curves import legendre
from softtwin.physics.material import stiffening
from softtwin.physics.trunk.rod import RATE, STRAIN
from softtwin.sim.mujoco.chain_laws import EXCHANGE, IMPLICIT_SPRING, Tables, response
from softtwin.sim.mujoco.chains import Chain, lowest_frequency, refinement_for
from softtwin.sim.mujoco.rig import Chambers, MujocoRig
from softtwin.sim.mujoco.scene import (
    BASE,
    LONGEST_STEP,
    add_obstacle_sensors,
    add_tracking,
    depth_near,
    obstacle_forces,
)

_PHASE_PER_STEP = 0.1
"""The phase of the slowest mode in one step, in rad, at a damping ratio of 1. It shrinks with that ratio's root."""
_SHORTEST_CHOICE = 1e-4
"""The shortest step that is chosen for the sake of a chain's own motion, in s."""
_PLAIN_ARMATURE = 0.5
"""The armature of a plain model's joint, as a share of its damping times MuJoCo's default step."""
_LEAST_GAS = 0.5
"""The share of a chamber's volume down to which the step resolves its gas. In less room the gas is softened."""
_CLAMP, _DEEPEST_CLAMP = 2.5, 0.1
"""How far from its base a chain cannot give way, and how deep in the scene it may be there. Both are in its radii."""


class ChainRig(MujocoRig):
    """A batch of robots that are made of chains. It goes before the twin's own rig among a class's bases.

    A subclass writes `build`, which returns the chains, and `_rest_shapes`. The pose is a trunk's tip, or else each
    beam's tip angle. The loads act on the tip of every chain.
    """

    _exchange = EXCHANGE

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._check_clamps()
        self._chain = Batch(self._tables.layout, self.spec.size)
        first = [self.model.body(f"{BASE}/{chain.name}/0").id for chain in self._chains]
        spans = [np.arange(len(chain.elements) + 1) for chain in self._chains]
        self._links = np.concatenate([body + span for body, span in zip(first, spans, strict=True)])
        self._tip_column = -1 if self._chains[0].planar else int(self.model.sensor(f"{BASE}/tip").adr[0])

    @classmethod
    def gravity_of(cls, twin: Any) -> float:
        """The size of the twin's gravity, in m/s²."""
        return float(np.linalg.norm(cls.build(mujoco.MjSpec().worldbody.add_body(), twin, 2)[0].robot.gravity))

    @staticmethod
    def add_chambers(spec: mujoco.MjSpec, built: Sequence[Chain], twin: Any) -> Chambers:
        """Add a motor for each air line, on a tendon whose length is in proportion to the volume that it sweeps.

        The joints get an armature too. Without it, the contact solver of most integrators takes a link for as light as
        it is, although its damper holds it, and lets it pass through objects.
        """
        tables = Tables(built)
        for joint in map(spec.joint, tables.joints):
            joint.armature = LONGEST_STEP * (
                _PLAIN_ARMATURE * joint.damping[0] + IMPLICIT_SPRING * LONGEST_STEP * joint.stiffness[0]
            )
        hinges, loads, motors = tables.hinges, tables.loads_per_pressure(), []
        for line, torques in enumerate(loads * hinges["weight"] / hinges["unit"]):
            tendon, gear = spec.add_tendon(name=f"line{line}"), abs(torques).max() or 1.0
            for joint in np.flatnonzero(abs(torques) > 1e-9 * gear) if torques.any() else [0]:
                tendon.wrap_joint(tables.joints[joint], torques[joint] / gear)
            motors.append(spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_TENDON, target=tendon.name))
            motors[-1].gear[0] = gear
        strains = abs(loads) / tables.fields["stiffness"][hinges["strain"]]
        return Chambers(motors, built[0].material, strains[:, hinges["strain"] % 4 < 2].max())

    def contacts(self) -> Contacts:
        """The true forces of the `obstacles` in the last step, and where they act, for a batch of shape (B,)."""
        if not self.obstacles:
            raise InvalidValueError("this rig has no obstacles: contact_force() gives the force of its scene")
        points, forces, normal = obstacle_forces(self.world)
        own = np.s_[..., : self._dimensions]
        return contacts_on(self.shape(), self.obstacles, points[own], forces[own], normal)  # type: ignore[attr-defined]

    def _check_clamps(self) -> None:
        """Refuse a scene that is in the way of a chain where it is clamped."""
        for chain in self._chains:
            radius = chain.segments[0].radius
            if (depth := depth_near(self.model, chain.name, _CLAMP * radius)) > _DEEPEST_CLAMP * radius:
                raise InvalidValueError(
                    f"the robot is {1e3 * depth:.3g} mm deep in the scene at its clamp, which cannot give way: move "
                    f"the scene, or give a mount that is clear of it. The robot's radius is {1e3 * radius:.3g} mm"
                )

    @abstractmethod
    def _rest_shapes(self) -> Sequence[Any]:
        """The twin's own shape of each chain just after a reset, as a `Spiral` or a `Backbone` of shape (B,)."""

    def _chain_modes(self, index: int, count: int = 8) -> Array:
        """The Legendre series of a chain's strains now, of shape (B, segments, count, 4)."""
        chain, first = self._chains[index], sum(len(each.elements) for each in self._chains[:index])
        strains = self._chain["state"][:, STRAIN, 4 * first : 4 * (first + len(chain.elements))]
        strains = strains.reshape(self.spec.size, len(chain.segments), -1, 4)
        links = strains.shape[2]
        return np.asarray(np.linalg.pinv(_element_means(links, min(count, max(links // 2, 2)))) @ strains)

    def _describe(self, built: Sequence[Chain], twin: Any) -> None:
        self._chains, self._tables = list(built), Tables(built)
        self._joints = self._tables.joints
        self._tips = [(f"{chain.name}/tip", chain.name) for chain in built]
        self._length = built[0].robot.length

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        super()._add_sensors(spec)
        if self.obstacles:
            add_obstacle_sensors(spec, 2 * len(self._chains[0].elements) + 4 * len(self.obstacles))
        if not self._chains[0].planar:
            add_tracking(spec, f"{BASE}/tip", f"{BASE}/{self._tips[0][0]}")

    def _resolving_step(self) -> float:
        tables, robot = self._tables, self._chains[0].robot
        fields = SimpleNamespace(**tables.fields, gain=np.ones(len(tables.lines)))
        bounds = on_arrays(response)((fields, tables.rod, None, tables.lines), self._twin.pneumatics.max_pressure)
        gas = self._gas_step(bounds, _LEAST_GAS / (self._randomization.stiffening() if self._randomization else 1.0))
        if self._chosen_step:
            return gas
        own = min(_PHASE_PER_STEP * math.sqrt(robot.damping_time / (2 * lowest_frequency(robot))), LONGEST_STEP)
        return min(gas, max(own / refinement_for(robot), _SHORTEST_CHOICE))

    def _relax(self) -> None:
        _at_rest(self._chain, self._chain["ahead"])

    def _quarter_swing(self) -> float:
        robot = self._chains[0].robot
        return max(math.pi / 2 / lowest_frequency(robot), robot.damping_time)

    def _armature(self, fields: Any, size: int) -> Array:
        stiffness = np.broadcast_to(fields["stiffness"], (size, len(self._tables.fields["stiffness"])))
        sudden = on_arrays(stiffening)(SimpleNamespace(**fields))
        return self._tables.armature(stiffness, fields["damping"] + np.zeros(size), sudden, self.time_step)

    def _prepare_model(self, dofs: Indices) -> None:
        self.model.dof_armature[dofs] = self._armature(self._tables.fields, 1)[0]

    def _start(self, robots: Indices, seeds: Keys) -> None:
        world, tables, count = self._open_engine(), self._tables, len(robots)
        fields = self._drawn(tables.fields, seeds)
        gain = self._drawn({"gain": np.ones(np.shape(self._body_fields()["gain"]))}, seeds)["gain"]
        heavier = (fields["mass"] + np.zeros(count))[:, None]
        world.vary(
            robots,
            dof_armature=(world.dofs, self._armature(fields, count)),
            body_mass=(self._links, heavier * self.model.body_mass[self._links]),
            body_inertia=(self._links, heavier[..., None] * self.model.body_inertia[self._links]),
        )
        parts = zip(self._chains, self._rest_shapes(), strict=True)
        strains = np.hstack([_strains(chain, shape.modes[robots]) for chain, shape in parts])
        world.restart(robots, strains[:, tables.hinges["strain"]] * tables.hinges["unit"])
        chains = Batch(tables.layout, count)
        chains.write(**fields, gain=np.reshape(gain, (count if self._randomization else 1, -1)))
        _at_rest(chains, strains)
        if self._tip_column >= 0:
            tips = world.sensors[robots, self._tip_column : self._tip_column + 3]
            chains.write(tip=tips, seen=tips)
        self._chain.insert(robots, chains)

    def _own_batches(self) -> list[Batch]:
        return [self._chain]

    def _bodies(self) -> Any:
        tables, world = self._tables, self._engine
        constants = tables.rod, tables.hinges, tables.lines, tables.origins
        return dynamic(self._chain), (*constants, world.sensors, self._tip_column, world.reactions, world.dofs)

    def _velocity(self) -> Array:
        if self._tip_column >= 0:
            return self._chain["tip_rate"]
        hinges = self._tables.hinges
        rates = self._chain["state"][:, RATE, hinges["strain"]] * hinges["unit"]
        return np.asarray(rates @ np.eye(self.pose_size)[hinges["axis"]])


def _at_rest(chains: Batch, strains: Array) -> None:
    state = np.stack([strains, 0 * strains, strains], axis=1)
    chains.write(state=state, ahead=strains, earlier=0.0, slipped=strains, memory=strains[:, None])


def _element_means(links: int, count: int) -> Array:
    """The mean of each of `count` Legendre polynomials over each of `links` elements, of shape (links, count)."""
    return links * np.diff(legendre.integrals(np.linspace(0, 1, links + 1), count), axis=0)


def _strains(chain: Chain, modes: Array) -> Array:
    """The strains of a chain's elements, of shape (robots, 4 × elements), from the modes of its shape."""
    if chain.planar:
        modes = modes[:, None, :, None] * np.eye(4)[0]
    means = _element_means(len(chain.elements) // len(chain.segments), modes.shape[2])
    return legendre.transformed(means, modes.swapaxes(2, 3)).swapaxes(2, 3).reshape(len(modes), -1)
