"""The spherical arm's equations of motion.

The link turns by α about x and then by β about the fixed y, so it points along

    d = (sin β cos α, −sin α, cos β cos α),

and its kinetic energy is ½ I α̇² + ½ (I cos²α + J sin²α) β̇². A bellow in the direction n is stretched by
e = −d · n, and sweeps the volume gain (e − ½ droop e²). Its torque is its pressure times the gradient
of that volume, so it weakens as the bellow opens, and an equal pressure in all three adds stiffness.
"""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import block, inlined, kernel, load, scratch, store, subroutine
from softtwin.compiled.lanes import Blocks, Lanes, Lanes1D, Lanes2D, Real
from softtwin.compiled.maths import any_lane, clip, maximum, minimum, sincos, sqrt, where
from softtwin.physics.air.coupling import Response
from softtwin.physics.material import (
    MEMORIES,
    REFERENCE_PRESSURE,
    MaterialRecord,
    effective_pressure,
    relaxation,
    remember,
    remembered_stress,
    secant_change,
    slip,
    softest,
    steepest_gain,
    stress,
)

STOP_STIFFNESS = 30.0
"""How many times stiffer an axis is past its limit, where a bellow has folded flat."""
STOP_DAMPING = 10.0
"""The largest growth of an axis's damping past its limit, as a multiple of its usual damping."""

_SETTLING_STEPS = 200_000
_DIFFERENCE_TIME = 1e-7


class ArmRecord(MaterialRecord):
    """An arm's parameters, loads and state."""

    length = mass = center_of_mass = gyration = axial_gyration = stiffness = damping = Lanes()
    droop = limit = payload = corrected = lever = Lanes()
    gain = bellow_x = bellow_y = swept = Lanes1D("bellows")
    rest = pose = rate = relaxed = slipped = Lanes1D(2)
    residual = Lanes2D(2, "products")
    memory = Lanes2D(MEMORIES, 2)
    gravity = force = Lanes1D(3)


def arm_layout(bellows: int) -> np.dtype:
    """Return the layout of an `ArmRecord` with this many bellows."""
    return ArmRecord.layout(bellows=bellows, products=bellows * (bellows + 1) // 2)


@kernel
def play(
    start: int, stop: int, arms: Blocks[ArmRecord], pressures: Array, dt: float, substeps: int, poses: Array
) -> int:
    """Hold each of `pressures` (T, B, bellows) for `dt`, and write `poses` (T, B, 2) after it."""
    for index in range(start, stop):
        arm = block(arms, index)
        held = scratch(arm.gain)
        for t in range(len(pressures)):
            for i in range(len(held)):
                held[i] = load(pressures[t], index, i)
            for _ in range(substeps):
                advance(arm, held, dt / substeps)
            for axis in range(2):
                store(poses[t], index, axis, arm.pose[axis])
    return 0


@kernel
def settle(start: int, stop: int, arms: Blocks[ArmRecord], pressures: Array) -> int:
    """Find each arm's equilibrium by gradient descent on its energy. Return whether one has not converged."""
    for index in range(start, stop):
        arm = block(arms, index)
        held = scratch(arm.gain)
        # A bound on the energy's curvature makes every step a descent.
        bound = arm.stiffness * maximum(arm.final_stiffness, 1.0)
        for i in range(len(held)):
            held[i] = load(pressures, index, i)
            bound += 2.0 * abs(arm.gain[i] * effective_pressure(arm, held[i])) * (1.0 + 2.0 * abs(arm.droop))
        for k in range(3):
            bound += 2.0 * abs(_outside_load(arm, k))
        bound += STOP_STIFFNESS * arm.stiffness
        for axis in range(2):
            # Start just off the rest pose, so that an arm that cannot stand falls over.
            arm.pose[axis] = arm.rest[axis] + 1e-6
        moving = bound > 0.0
        for _ in range(_SETTLING_STEPS):
            torques = applied(arm, held, arm.pose[0], arm.pose[1])
            size, secant = 0.0 * bound, 1.0 + _secant_change(arm, arm.pose[0], arm.pose[1])
            for axis in range(2):
                angle = arm.pose[axis]
                torque = torques[axis] - arm.stiffness * (secant * (angle - arm.rest[axis]) + _stop(arm, angle))
                arm.pose[axis] = angle + where(moving, torque / bound, 0.0)
                arm.relaxed[axis] = arm.slipped[axis] = arm.pose[axis] - arm.rest[axis]
                size += abs(torque)
            moving &= ~(size < 1e-9 * arm.stiffness)
            if not any_lane(moving):
                break
        else:
            return 1
        for row in range(MEMORIES):
            arm.memory[row, 0], arm.memory[row, 1] = arm.relaxed[0], arm.relaxed[1]
        applied(arm, held, arm.pose[0], arm.pose[1])  # For the volumes at the final pose.
    return 0


@inlined
def advance(arm: ArmRecord, pressures: Lanes1D, step: Real) -> None:
    """Take one leapfrog step, of second order: half a drift, a kick with implicit damping, half a drift."""
    half = 0.5 * step
    alpha, beta = arm.pose[0] + half * arm.rate[0], arm.pose[1] + half * arm.rate[1]
    torque_alpha, torque_beta, sine, cosine = applied(arm, pressures, alpha, beta)
    (spring_alpha, damping_alpha), (spring_beta, damping_beta) = joint(arm, alpha, beta, step)

    square = arm.length * arm.length
    inertia = square * (arm.mass * arm.gyration * arm.gyration + arm.payload)
    excess = inertia - square * arm.mass * arm.axial_gyration * arm.axial_gyration
    inertia_beta, coupling = inertia - excess * sine * sine, half * excess * sine * cosine
    momentum_alpha = inertia * arm.rate[0] + half * (torque_alpha - spring_alpha)
    momentum_beta = inertia_beta * arm.rate[1] + half * (torque_beta - spring_beta)
    mobility_alpha = 1.0 / (inertia + half * damping_alpha)
    mobility_beta = 1.0 / (inertia_beta + half * damping_beta)
    # The gyroscopic terms need the rates at mid-step, which a second pass has.
    mid_alpha, mid_beta = arm.rate[0], arm.rate[1]
    for _ in range(2):
        mid_alpha, mid_beta = (
            mobility_alpha * (momentum_alpha - coupling * mid_beta * mid_beta),
            mobility_beta * (momentum_beta + 2.0 * coupling * mid_alpha * mid_beta),
        )
    for axis, mid in enumerate((mid_alpha, mid_beta)):
        arm.pose[axis] += step * mid
        arm.rate[axis] = 2.0 * mid - arm.rate[axis]


@inlined
def applied(arm: ArmRecord, pressures: Lanes1D, alpha: Lanes, beta: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the torques of bellows, gravity and push about α and β, then sin α and cos α. Update `swept`."""
    sin_alpha, cos_alpha = sincos(alpha)
    sin_beta, cos_beta = sincos(beta)
    pull_x, pull_y, pull_z = _outside_load(arm, 0), _outside_load(arm, 1), _outside_load(arm, 2)
    for i in range(len(arm.gain)):
        stretch = _stretch(arm, i, sin_alpha, sin_beta * cos_alpha)
        arm.swept[i] = _bellow_volume(arm, i, stretch)
        push = arm.gain[i] * effective_pressure(arm, pressures[i]) * (1.0 - arm.droop * stretch)
        pull_x -= push * arm.bellow_x[i]
        pull_y -= push * arm.bellow_y[i]
    torque_alpha = -(pull_x * sin_beta + pull_z * cos_beta) * sin_alpha - pull_y * cos_alpha
    torque_beta = (pull_x * cos_beta - pull_z * sin_beta) * cos_alpha
    if any_lane(arm.corrected > 0.0):
        term = 0
        for i in range(len(arm.gain)):
            x, y, gain = arm.bellow_x[i], arm.bellow_y[i], arm.lever * arm.gain[i]
            arm.swept[i] += _lever_volume(arm, i, alpha - sin_alpha, beta - sin_beta * cos_alpha)
            push = gain * effective_pressure(arm, pressures[i])
            torque_alpha += push * (y * (1.0 - cos_alpha) - x * sin_beta * sin_alpha)
            torque_beta -= push * x * (1.0 - cos_beta * cos_alpha)
            for j in range(i + 1):
                product = arm.stiffness * pressures[i] * pressures[j] * (1 / REFERENCE_PRESSURE**2)
                torque_alpha += arm.residual[0, term] * product
                torque_beta += arm.residual[1, term] * product
                term += 1
    return torque_alpha, torque_beta, sin_alpha, cos_alpha


@inlined
def swept_volume(arm: ArmRecord, i: int, alpha: Lanes, beta: Lanes) -> Lanes:
    """Return the volume that bellow i has gained at this pose."""
    sin_alpha, cos_alpha = sincos(alpha)
    across = sincos(beta)[0] * cos_alpha
    volume = _bellow_volume(arm, i, _stretch(arm, i, sin_alpha, across))
    return volume + _lever_volume(arm, i, alpha - sin_alpha, beta - across)


@subroutine
def sweep(arm: ArmRecord, volumes: Lanes1D, rates: Lanes1D) -> None:
    """Write the volumes that the bellows have swept, and their rates by a forward difference."""
    alpha, beta = arm.pose[0], arm.pose[1]
    for i in range(len(volumes)):
        volumes[i] = swept_volume(arm, i, alpha, beta)
        later = swept_volume(arm, i, alpha + _DIFFERENCE_TIME * arm.rate[0], beta + _DIFFERENCE_TIME * arm.rate[1])
        rates[i] = (later - volumes[i]) * (1 / _DIFFERENCE_TIME)


@inlined
def response(arm: ArmRecord, pressure: Lanes) -> Response:
    """Return bounds on how the swept volumes respond to pressures up to this one, with no payload."""
    along = across = mixed = 0.0 * arm.mass
    for i in range(len(arm.gain)):
        x, y = arm.gain[i] * arm.bellow_x[i], arm.gain[i] * arm.bellow_y[i]
        along, across, mixed = along + x * x, across + y * y, mixed + x * y
    lever = 1.0 + abs(arm.droop)
    square = steepest_gain(arm, pressure) * lever * lever * (maximum(along, across) + abs(mixed))
    radius = arm.gyration * arm.length
    return square / (arm.stiffness * softest(arm)), 0.0 * square, square / (arm.mass * radius * radius)


@inlined
def _stretch(arm: ArmRecord, i: int, alpha: Lanes, beta: Lanes) -> Lanes:
    """Return how far bellow i opens under small tilts about the two axes."""
    return arm.bellow_y[i] * alpha - arm.bellow_x[i] * beta


@inlined
def _bellow_volume(arm: ArmRecord, i: int, stretch: Lanes) -> Lanes:
    return arm.gain[i] * stretch * (1.0 - 0.5 * arm.droop * stretch)


@inlined
def _lever_volume(arm: ArmRecord, i: int, excess_alpha: Lanes, excess_beta: Lanes) -> Lanes:
    """Return the volume that the lever term adds, from how far the arc of each tilt exceeds its sine."""
    return arm.lever * arm.gain[i] * _stretch(arm, i, excess_alpha, excess_beta)


@inlined
def _outside_load(arm: ArmRecord, k: int) -> Lanes:
    """Return component k of the outside loads, as a force on the unit vector d."""
    return arm.length * ((arm.mass * arm.center_of_mass + arm.payload) * arm.gravity[k] + arm.force[k])


@inlined
def joint(arm: ArmRecord, alpha: Lanes, beta: Lanes, step: Real) -> tuple[tuple[Lanes, Lanes], tuple[Lanes, Lanes]]:
    """Return the restoring torque and the damping of each axis, and advance the material's states by one step."""
    relaxing = relaxation(arm, 0.5 * step)
    (spring_alpha, damping_alpha), (spring_beta, damping_beta) = (
        _axis(arm, 0, alpha, relaxing),
        _axis(arm, 1, beta, relaxing),
    )
    if any_lane((arm.remembers > 0.0) | (arm.final_stiffness != 1.0)):
        extra_alpha, extra_beta = _extra_torques(arm, alpha, beta, 0.0 * alpha + step)
        spring_alpha, spring_beta = spring_alpha + extra_alpha, spring_beta + extra_beta
    return (spring_alpha, damping_alpha), (spring_beta, damping_beta)


@subroutine
def _extra_torques(arm: ArmRecord, alpha: Lanes, beta: Lanes, step: Lanes) -> tuple[Lanes, Lanes]:
    """Return the torques from the material's `memory`, which this advances, and from the change of its stiffness."""
    change, stresses = _secant_change(arm, alpha, beta), scratch(arm.pose)
    for axis, angle in enumerate((alpha, beta)):
        strain = angle - arm.rest[axis]
        stresses[axis] = remembered_stress(arm, strain, arm.memory, axis) + change * strain
        remember(arm, strain, arm.memory, axis, step, (step > 0.0) & (arm.remembers > 0.0))
    return arm.stiffness * stresses[0], arm.stiffness * stresses[1]


@inlined
def _secant_change(arm: ArmRecord, alpha: Lanes, beta: Lanes) -> Lanes:
    if not any_lane(arm.final_stiffness != 1.0):
        return 0.0 * alpha
    along, across = alpha - arm.rest[0], beta - arm.rest[1]
    return secant_change(arm, sqrt(along * along + across * across))


@inlined
def _axis(arm: ArmRecord, axis: int, angle: Lanes, relaxing: Lanes) -> tuple[Lanes, Lanes]:
    """Return one axis's spring torque and damping, and advance its first creep and hysteresis."""
    strain, stop = angle - arm.rest[axis], _stop(arm, angle)
    creeping = relaxing * (strain - arm.relaxed[axis])
    torque = arm.stiffness * (stress(arm, strain, arm.relaxed[axis] + creeping, arm.slipped[axis]) + stop)
    arm.relaxed[axis] += 2.0 * creeping
    arm.slipped[axis] = slip(arm, strain, arm.slipped[axis])
    return torque, arm.damping * (1.0 + minimum(STOP_DAMPING * abs(stop), STOP_DAMPING))


@inlined
def _stop(arm: ArmRecord, angle: Lanes) -> Lanes:
    """Return the end stop's torque divided by the joint's stiffness."""
    return STOP_STIFFNESS * (angle - clip(angle, -arm.limit, arm.limit))
