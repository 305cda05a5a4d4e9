"""A simulated bending actuator, drawn at random, that was written without sight of the twin's code.

It is a MuJoCo chain of hinges with Bouc-Wen hysteresis, two creep times, an exponential pressure law and a rate-limited
regulator. It is straight when nothing loads it, its mass is evenly spread, and its sensor has unit gain and any zero.
"""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numba
import numpy as np
from scipy.optimize import root

from softtwin import checks
from softtwin.errors import SolverError
from softtwin.rig import CONTROL_RATE, Reading, RigSpec, TrueState, checked_control_rate
from softtwin.sim.catalog import default_twin

GRAVITY = 9.81
HINGES = 16


class Design(NamedTuple):
    """The true parameters of one actuator, in SI. A bend is a curvature times the length, in rad."""

    length: float
    mass: float
    base_angle: float
    """The direction of the clamped end: 0 is level, and -π/2 hangs. Pressure curls the actuator counter-clockwise."""
    sag: float
    """The tip angle that small-deflection theory gives under its own weight when level. It sets the stiffness."""
    damping_ratio: float
    """The viscous damping of the first mode, without gravity or a payload."""
    top_pressure: float
    free_bend: float
    """The bend at the top pressure, without gravity or hysteresis, once creep has ended."""
    swelling: float
    """The exponent a of the pressure law, in which the moment grows as exp(a p / top_pressure) - 1. It is not zero."""
    creep_shares: tuple[float, float]
    """The stiffness of each Maxwell branch, over the relaxed stiffness."""
    creep_times: tuple[float, float]
    loop_width: float
    """The widest that a hysteresis loop can be, as a fraction of the free bend."""
    yield_bend: float
    """The bend at which the Bouc-Wen variable saturates, as a fraction of the free bend."""
    loop_sharpness: float
    """The exponent n of the Bouc-Wen law."""
    loop_reversal: float
    """The coefficient β of the Bouc-Wen law, in which γ is 1 - β."""
    regulator_lag: float
    fill_time: float
    """The time in which the regulator's rate limit allows it to fill to the top pressure."""
    vent_time: float
    pressure_noise: float
    pose_noise: float
    pose_delay: float
    pose_zero: float
    """What the sensor adds to the tip's angle from level."""

    @property
    def bending_stiffness(self):
        """The relaxed EI, in N·m²."""
        return self.mass * GRAVITY * self.length**2 / (6 * self.sag)


def draw(seed):
    """Draw an actuator. Every range is assumed, as typical of silicone actuators in labs.

    The ranges were fixed before any calibration was run on the plant. Do not change them to improve a score.
    """
    random = np.random.default_rng(seed)
    uniform = random.uniform

    def scale(low, high):
        return math.exp(uniform(math.log(low), math.log(high)))

    length, top_pressure, fill_time = scale(0.06, 0.25), scale(30e3, 150e3), scale(0.15, 0.8)
    width, density = length / uniform(6, 10), uniform(500, 900)  # A square bar of silicone that is partly hollow.
    return Design(
        length=length,
        mass=density * length * width**2,
        base_angle=-math.radians(random.choice([0.0, 90.0, uniform(15, 75)], p=[0.4, 0.4, 0.2])),
        sag=math.radians(scale(3, 60)),  # At the upper end the true sag is a little under 50°.
        damping_ratio=scale(0.03, 0.3),
        top_pressure=top_pressure,
        free_bend=math.radians(uniform(60, 180)),
        swelling=uniform(-0.4, 1.0),  # Most chambers balloon, and some that are wound with fibre stiffen.
        creep_shares=(uniform(0.03, 0.12), uniform(0.02, 0.10)),
        creep_times=(scale(0.2, 1.5), scale(5, 40)),
        loop_width=uniform(0.02, 0.10),
        yield_bend=uniform(0.08, 0.25),
        loop_sharpness=uniform(1, 2),
        loop_reversal=uniform(0.5, 0.9),
        regulator_lag=scale(0.03, 0.15),
        fill_time=fill_time,
        vent_time=fill_time * uniform(1, 2),
        pressure_noise=top_pressure * scale(5e-4, 3e-3),
        pose_noise=math.radians(scale(0.02, 0.3)),
        pose_delay=uniform(0.005, 0.04),
        pose_zero=uniform(-math.pi, math.pi),
    )


def _chain(design, hinges, damping_time):
    """Build the MuJoCo model. Each hinge is in the middle of the piece whose bending it stands for.

    The clamped link and the last are then half as long as the others, which makes the error second order.
    """
    piece = design.length / hinges
    stiffness = design.bending_stiffness / piece
    spec = mujoco.MjSpec()
    spec.option.gravity = [0, -GRAVITY, 0]
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_AUTORESET
    body = spec.worldbody.add_body(quat=[math.cos(design.base_angle / 2), 0, 0, math.sin(design.base_angle / 2)])
    before = piece / 2
    for length in [piece] * (hinges - 1) + [piece / 2]:
        mass = design.mass * length / design.length
        inertia = [mass * length**2 / 12] * 3
        body = body.add_body(
            pos=[before, 0, 0], mass=mass, ipos=[length / 2, 0, 0], inertia=inertia, explicitinertial=True
        )
        body.add_joint(axis=[0, 0, 1])
        before = length
    body.add_body(pos=[before, 0, 0], ipos=[0, 0, 0], explicitinertial=True)  # The payload, a point mass at the tip.
    model = spec.compile()
    model.jnt_stiffness[:], model.dof_damping[:] = stiffness, stiffness * damping_time
    return model


@numba.njit
def _laws(design, stiffness, dt, setpoint, pressure, angles, memory, torques):
    """Advance the regulator and the material by `dt`, write the hinges' torques, and return the new pressure.

    `memory` has a row for each hinge: its last bend, its Bouc-Wen variable, and the bends of its two dashpots.
    MuJoCo itself applies the relaxed stiffness and the viscous damping.
    """
    top = design.top_pressure
    change = (pressure - setpoint) * math.expm1(-dt / design.regulator_lag)
    change = min(max(change, -dt * top / design.vent_time), dt * top / design.fill_time)
    drive = design.free_bend * math.expm1(design.swelling * pressure / top) / math.expm1(design.swelling)
    for hinge in range(len(angles)):
        bend, row = angles[hinge] * len(angles), memory[hinge]
        travel = (bend - row[0]) / (design.yield_bend * design.free_bend)
        shape = design.loop_reversal * np.sign(travel * row[1]) + 1 - design.loop_reversal
        row[0] = bend
        row[1] += travel * (1 - shape * abs(row[1]) ** design.loop_sharpness)
        held = row[1] * design.loop_width * design.free_bend / 2
        for branch in range(2):
            row[2 + branch] += (bend - row[2 + branch]) * dt / design.creep_times[branch]
            held += design.creep_shares[branch] * (bend - row[2 + branch])
        torques[hinge] = stiffness * (drive - held)
    return pressure + change


class ForeignActuator:
    """A `SimulatedRig` of one bending actuator, drawn from `seed`. Its true parameters are `design`.

    Args:
        twin: the twin that controllers are given as `spec.twin`. It has no effect on the plant.
        hinges: the number of hinges in the chain.
        changes: values of `Design` that replace those drawn.
    """

    def __init__(self, seed, twin=None, control_rate=CONTROL_RATE, hinges=HINGES, **changes):
        self.design = design = draw(seed)._replace(**changes)
        self.spec = RigSpec("bend", 1, 1, design.top_pressure, "simulated", twin=twin)
        frequency = 1.8751**2 * math.sqrt(design.bending_stiffness / (design.mass * design.length**3))
        damping_time = 2 * design.damping_ratio / frequency
        # MuJoCo's Euler step is implicit in the damping alone. It is stable up to twice the second of these limits.
        stiffest = 1 + sum(design.creep_shares) + design.loop_width * design.loop_reversal / design.yield_bend
        self._longest_step = min(0.002, damping_time / stiffest, 0.05 / frequency)
        self._model = _chain(design, hinges, damping_time)
        self._data = mujoco.MjData(self._model)
        self._random = np.random.default_rng([seed, 1])
        self.set_control_rate(control_rate)
        self.reset()

    def start(self):
        """Return all that a calibration is told: the default twin with this length, mass and mounting."""
        known = {name: getattr(self.design, name) for name in ("length", "mass", "base_angle")}
        return default_twin("bend").replace(beam=known)

    def set_control_rate(self, control_rate):
        """Change the steps a second. The rig then needs a `reset`."""
        self.spec = replace(self.spec, control_rate=checked_control_rate(control_rate))
        self._substeps = math.ceil(self.spec.dt / self._longest_step)
        self._model.opt.timestep = self.spec.dt / self._substeps

    def set_load(self, payload=None, tip_force=None, mask=None):
        """Change the payload in kg, or the force (x, y) on the tip in N."""
        if mask is not None and not np.any(mask):
            return
        if payload is not None:
            self._model.body_mass[-1] = checks.finite("payload", payload, 0.0).item()
            mujoco.mj_setConst(self._model, mujoco.MjData(self._model))
        if tip_force is not None:
            self._data.xfrc_applied[-1, :2] = checks.finite("tip_force", tip_force)

    def reset(self, seed=None, mask=None):
        """Vent, and come to rest under the loads with no stress left in creep or hysteresis. `seed` sets the noise."""
        if mask is not None and not np.any(mask):
            return self._reading
        if seed is not None:
            self._random = np.random.default_rng([int(np.ravel(seed)[0]), 1])
        self._settle()
        self._memory = np.outer(self._data.qpos * self._model.nq, [1.0, 0.0, 1.0, 1.0])
        self._pressure, self._steps = 0.0, 0
        kept = int(self.design.pose_delay / self._model.opt.timestep) + 2
        self._past = deque([self._data.qpos.copy()] * kept, kept)
        return self._read(0.0)

    def step(self, setpoints):
        """Apply a setpoint of shape (1, 1), in Pa gauge, for `spec.dt` seconds."""
        design, model, data = self.design, self._model, self._data
        setpoint = min(max(checks.finite("setpoints", setpoints).item(), 0.0), design.top_pressure)
        stiffness, dt = design.bending_stiffness / design.length, model.opt.timestep
        angles, torques = data.qpos, data.qfrc_applied
        for _ in range(self._substeps):
            self._pressure = _laws(design, stiffness, dt, setpoint, self._pressure, angles, self._memory, torques)
            mujoco.mj_step(model, data)
            self._past.append(angles.copy())
        if not np.abs(angles).max() < math.pi:
            raise SolverError("the MuJoCo chain diverged: its load is too large for its time step")
        self._steps += 1
        return self._read(setpoint)

    def true_state(self):
        """Return the state now, with no noise or delay. The pose is in the sensor's frame."""
        values = self._pose(self._data.qpos), self._data.qvel.sum(), self._pressure
        return TrueState(*np.reshape(values, (3, 1, 1)), self._model.body_mass[-1:].copy())

    def close(self):
        """Vent. The rig can be used again after a `reset`."""
        self._pressure = 0.0

    def _settle(self):
        """Find the vented equilibrium. The loads rise in stages, so that the solver stays on the stable branch."""
        model, data = self._model, self._data
        data.qvel[:] = data.qfrc_applied[:] = 0.0

        def imbalance(angles, share):
            data.qpos[:] = angles
            mujoco.mj_forward(model, data)
            return share * (data.qfrc_smooth / model.jnt_stiffness + angles) - angles

        angles = np.zeros(model.nq)
        for share in np.geomspace(1e-3, 1, 16):
            angles = root(imbalance, angles, share, method="lm").x
        if not np.abs(imbalance(angles, 1.0)).max() < 1e-7:
            raise SolverError("the MuJoCo chain has no equilibrium under this load")

    def _pose(self, angles):
        return self.design.pose_zero + self.design.base_angle + angles.sum()

    def _read(self, setpoint):
        """Take a reading. Its ages are zero, because a rig does not know the delay inside its sensor."""
        design, older = self.design, self.design.pose_delay / self._model.opt.timestep % 1
        pose = self._pose(older * self._past[0] + (1 - older) * self._past[1])
        pose += self._random.normal(0, design.pose_noise)
        pressure = self._pressure + self._random.normal(0, design.pressure_noise)
        setpoints, pressures, poses, true = np.reshape(
            [setpoint, pressure, pose, self._pose(self._past[-1])], (4, 1, 1)
        )
        time = np.array([self._steps * self.spec.dt])
        self._reading = Reading(time, setpoints, pressures, np.zeros(1), poses, np.zeros(1), true)
        return self._reading
