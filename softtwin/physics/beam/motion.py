"""The motion of a beam, with its time step under error control.

The unknowns φ are the angles at Gauss nodes, minus the base's angle. With θ = θ₀ + φ and the straight beam's
inertia A, Lagrange's equations are

    Σⱼ Aᵢⱼ (cos(θᵢ − θⱼ) θ̈ⱼ + sin(θᵢ − θⱼ) θ̇ⱼ²) + elastic and viscous moments = pressure and outside loads.
"""

from types import SimpleNamespace

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, block, inlined, kernel, load, on_arrays, scratch, store, subroutine
from softtwin.compiled.lanes import Blocks, Flags, Lanes, Lanes1D, Lanes2D, Real, Table
from softtwin.compiled.linear import dot, factorise, solve
from softtwin.compiled.maths import any_lane, sincos, sqrt, where
from softtwin.compiled.memory import is_alike
from softtwin.physics.air.coupling import Response
from softtwin.physics.beam.statics import LINEAR, scaled_loads, solve_statics
from softtwin.physics.curves import legendre
from softtwin.physics.curves.legendre import Grid
from softtwin.physics.material import (
    effective_pressure,
    relaxation,
    remember,
    remembered_stress,
    secant_change,
    slip,
    softest,
    steepest_gain,
    stiffening,
    stress,
)
from softtwin.physics.runs import State, resized
from softtwin.physics.solvers.stepping import MOVING_MASS, STACK, FlexibleRecord, controlled_steps, smooth_step

ANGLE, RATE, RELAXED = range(3)
"""The rows of a beam's `state`."""

NODE_COUNTS = (7, 12, 24)
"""The node counts of the grids that motion is solved on, coarsest first."""


class BeamRecord(FlexibleRecord):
    """A beam's parameters, loads and state."""

    # `damping` is named again to fix its place: a seeded filter draws the parameters' noise in the fields' order.
    length = mass = stiffness = gain = damping = base_angle = gravity = rest_curvature = payload = Lanes()
    force = Lanes1D(2)


def beam_layout(count: int) -> np.dtype:
    """Return the layout of a `BeamRecord` on a grid of `count` nodes."""
    return BeamRecord.layout(unknowns=count)


def unresolved(modes: Array) -> Mask:
    """Return where the last two `Spiral.modes` are so large that the tip may be off by more than 0.03 % L."""
    return abs(modes[..., -1]) + abs(modes[..., -2]) > _tail_limit(modes.shape[-1])


@inlined
def too_sharp(grid: Grid, beam: BeamRecord) -> bool:
    """Return whether a beam is bent so far past what its grid resolves that its pose means nothing."""
    count = len(grid.nodes)
    tail = abs(dot(grid.modes[count - 1], beam.state[ANGLE])) + abs(dot(grid.modes[count - 2], beam.state[ANGLE]))
    return any_lane(tail > 12 * _tail_limit(count))


@inlined
def _tail_limit(count: int) -> float:
    return 0.25 * (count / NODE_COUNTS[0]) ** 3


def write_state(beams: Batch, count: int, state: State) -> None:
    """Put a state that `Beam._state` has read on a grid of `count` nodes."""
    series, nodes = resized(state.values, count), legendre.grid(count)[0].nodes
    angles = legendre.transformed(legendre.integrals(nodes, count), series[:, :2])
    strains = legendre.transformed(legendre.values(nodes, count), series[:, 2:])
    beams.write(
        state=np.hstack([angles, strains[:, :1]]), slipped=strains[:, 1], memory=strains[:, 2:], step=state.step
    )


def settle_beams(beams: Batch, pressures: Array | float = 0.0) -> Array:
    """Put each beam at rest in its equilibrium under its pressure. Return the bends from base to tip."""
    law = ("gain", "quadratic", "cubic", "quartic", "law_reach", "stiffness", "rest_curvature")
    moment = on_arrays(uniform_moment)(SimpleNamespace(**{name: beams[name] for name in law}), pressures)
    gravity, force, state = beams["gravity"], beams["force"], beams["state"]
    weight, lift = beams["mass"] * gravity, force[:, 1] - beams["payload"] * gravity
    loads = scaled_loads(beams["length"], beams["stiffness"], moment, weight, force[:, 0], lift)
    laws = np.column_stack(
        [beams["final_stiffness"], beams["transition_strain"], beams["rest_curvature"] * beams["length"]]
    )
    modes = solve_statics(np.column_stack([*loads, beams["base_angle"]]), laws if (laws[:, 0] != 1).any() else LINEAR)
    unit = legendre.grid(state.shape[-1])[0]
    angles = legendre.transformed(legendre.integrals(unit.nodes, modes.shape[1]), modes)
    strains = legendre.transformed(unit.slope, angles)
    beams.write(state=np.stack([angles, 0 * angles, strains], axis=1), slipped=strains, memory=strains[:, None])
    return modes[:, 0]


@kernel
def play(
    start: int, stop: int, grids: Table[Grid], beams: Blocks[BeamRecord], pressures: Array, dt: float, modes: Array
) -> int:
    """Hold each of `pressures` (T, B, 1) for `dt`, and write `Spiral.modes` (T, B, count) after it."""
    grid = grids[0]
    for index in range(start, stop):
        beam = block(beams, index)
        for t in range(len(modes)):
            if not advance(grid, beam, load(pressures[t], index, 0), dt):
                return 1
            for k in range(len(grid.nodes)):
                store(modes[t], index, k, dot(grid.modes[k], beam.state[ANGLE]))
    return 0


@subroutine
def advance(grid: Grid, beam: BeamRecord, pressure: Lanes, duration: Real) -> bool:
    """Move `beam` on by `duration` under a constant pressure. Return whether the accuracy was held."""
    moment = uniform_moment(beam, pressure)
    frequency, bend = scales(beam, moment)
    workspace = scratch(beam.state), scratch(beam.state), scratch(beam.state, STACK)
    model = _euler, state_size, update_hysteresis
    return controlled_steps(model, grid, beam, moment, workspace, duration, (frequency, bend, 1.0), is_alike(moment))


@inlined
def scales(beam: BeamRecord, moment: Lanes) -> tuple[Lanes, Lanes]:
    """Return about the beam's lowest frequency in rad/s, and about how far its loads can bend it."""
    frequency = sqrt(
        3.0 * beam.stiffness / (beam.length * beam.length * beam.length * (beam.payload + MOVING_MASS * beam.mass))
    )
    loads = abs(beam.force[0]) + abs(beam.force[1]) + abs(beam.gravity) * (beam.payload + 0.5 * beam.mass)
    return frequency, (abs(moment) + loads * beam.length) * beam.length / beam.stiffness


@inlined
def response(beam: BeamRecord, pressure: Lanes) -> Response:
    """Return bounds on how the swept volume responds to pressures up to this one.

    The shortest waves have almost no inertia, so viscosity alone limits the rate.
    """
    compliance = steepest_gain(beam, pressure) * beam.gain * beam.gain * beam.length / beam.stiffness
    return compliance / softest(beam), compliance / beam.damping, 0.0 * compliance


@inlined
def fixed_step(grid: Grid, beam: BeamRecord, pressure: Lanes, step: float) -> None:
    """Take one step of second order with no error control, so that the motion is smooth in the parameters."""
    moment = uniform_moment(beam, pressure)
    whole, halves = scratch(beam.state), scratch(beam.state)
    smooth_step((_euler, state_size, update_hysteresis), grid, beam, moment, whole, halves, 0.0 * moment + step)


@inlined
def uniform_moment(beam: BeamRecord, pressure: Lanes) -> Lanes:
    """Return the moment that is the same all along the beam."""
    return beam.gain * effective_pressure(beam, pressure) + beam.stiffness * beam.rest_curvature


@inlined
def update_hysteresis(grid: Grid, beam: BeamRecord, step: Lanes, moved: Flags) -> None:
    """Update the material's `slipped` and `memory` in the lanes that have taken this step."""
    remembers = any_lane(beam.remembers > 0.0)
    for i in range(len(grid.nodes)):
        strain = dot(grid.slope[i], beam.state[ANGLE])
        beam.slipped[i] = where(moved, slip(beam, strain, beam.slipped[i]), beam.slipped[i])
        if remembers:
            remember(beam, strain, beam.memory, i, step, moved)


@inlined
def _extra_stress(beam: BeamRecord, strain: Lanes, i: int) -> Lanes:
    """Return the load at node `i` from the material's `memory`, and from the change of its stiffness."""
    bend = strain - beam.rest_curvature * beam.length
    return remembered_stress(beam, strain, beam.memory, i) + secant_change(beam, abs(bend)) * bend


@subroutine
def state_size(grid: Grid, state: Lanes2D, frequency: Lanes) -> Lanes:
    """Return the size of a state in rad: its angles, and the swing that its momentum would add."""
    angles = rates = 0.0 * frequency
    for i in range(len(grid.nodes)):
        angles += grid.weights[i] * state[ANGLE, i] * state[ANGLE, i]
        rates += state[RATE, i] * dot(grid.inertia[i], state[RATE])
    return sqrt(angles + 3.0 * abs(rates) / (frequency * frequency))


@subroutine
def _euler(grid: Grid, beam: BeamRecord, moment: Lanes, step: Lanes, substeps: int, out: Lanes2D) -> None:
    """Advance the state in `out` by `substeps` linearly implicit Euler steps."""
    count = len(grid.nodes)
    state, matrix = scratch(beam.state), scratch(grid.stiffness)
    terms, torques, pivots = scratch(grid.nodes, 4), scratch(grid.nodes), scratch(grid.nodes)
    for row in range(3):
        for i in range(count):
            state[row, i] = out[row, i]
    for _ in range(substeps):
        equations(grid, beam, moment, step, state, (terms, matrix, torques))
        factorise(matrix, pivots, 0.0)
        solve(matrix, torques)
        accelerate(grid, torques, step, state)
    for row in range(3):
        for i in range(count):
            out[row, i] = state[row, i]


@inlined
def accelerate(grid: Grid, accelerations: Lanes1D, step: Lanes, state: Lanes2D) -> None:
    """Finish an Euler step, from the accelerations that solve its `equations`."""
    for i in range(len(grid.nodes)):
        state[RATE, i] += step * accelerations[i]
        state[ANGLE, i] += step * state[RATE, i]


@inlined
def equations(
    grid: Grid, beam: BeamRecord, moment: Lanes, step: Lanes, state: Lanes2D, out: tuple[Lanes2D, Lanes2D, Lanes1D]
) -> None:
    """Write the equations of one linearly implicit Euler step, and advance the creep in `state`.

    `out` is four rows of `terms`, a `matrix` and `torques`, such that matrix · accelerations = torques. The first two
    rows of the terms are the nodes' sines and cosines.
    """
    count, (terms, matrix, torques) = len(grid.nodes), out
    sines, cosines, spins, stresses = terms[0], terms[1], terms[2], terms[3]
    spring = beam.stiffness / beam.length
    lag = beam.damping + step * stiffening(beam)
    own, carried = beam.mass * beam.length * beam.length, beam.payload * beam.length * beam.length
    relaxing = relaxation(beam, step)
    for i in range(count):
        sines[i], cosines[i] = sincos(beam.base_angle + state[ANGLE, i])
        spins[i] = state[RATE, i] * state[RATE, i]
    for i in range(count):
        strain = dot(grid.slope[i], state[ANGLE])
        viscous = lag * dot(grid.slope[i], state[RATE])
        elastic = stress(beam, strain, state[RELAXED, i], beam.slipped[i])
        stresses[i] = grid.weights[i] * (moment - spring * (elastic + viscous))
        state[RELAXED, i] += relaxing * (strain - state[RELAXED, i])
    if any_lane((beam.remembers > 0.0) | (beam.final_stiffness != 1.0)):
        for i in range(count):
            stresses[i] -= grid.weights[i] * spring * _extra_stress(beam, dot(grid.slope[i], state[ANGLE]), i)
    for i in range(count):
        lift = beam.force[1] - beam.gravity * (beam.payload + beam.mass * (1.0 - grid.nodes[i]))
        torque = beam.length * grid.weights[i] * (lift * cosines[i] - beam.force[0] * sines[i])
        for j in range(count):
            torque += grid.slope[j, i] * stresses[j]
        torques[i] = torque
    for i in range(count):
        for j in range(i + 1):
            inertia = own * grid.inertia[i, j] + carried * (grid.weights[i] * grid.weights[j])
            aligned = cosines[i] * cosines[j] + sines[i] * sines[j]
            matrix[i, j] = inertia * aligned + step * spring * lag * grid.stiffness[i, j]
            crossed = inertia * (sines[i] * cosines[j] - cosines[i] * sines[j])
            torques[i] -= crossed * spins[j]
            torques[j] += crossed * spins[i]
