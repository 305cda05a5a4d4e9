"""The motion of a trunk: a rod that bends, twists and stretches, and does not shear.

With gᵢ = (1 + εᵢ) tᵢ, the kinetic energy is ½ Σ Aᵢⱼ ġᵢ · ġⱼ plus that of the cross-sections' spin. The steps
are those of `stepping`.
"""

from softtwin.checks import Array
from softtwin.compiled import any_lane, inlined, kernel, load, maximum, sqrt, subroutine, where
from softtwin.compiled.dynamic import dynamic_block
from softtwin.compiled.lanes import DynamicBlocks, Flags, Lanes, Lanes1D, Lanes2D, Real
from softtwin.compiled.linear import solve_by_fours
from softtwin.compiled.vectors import add_outer, added, cross, inner, put, scaled, vector
from softtwin.physics.air.coupling import Response
from softtwin.physics.material import (
    relaxation,
    remember,
    remembered_stress,
    slip,
    softest,
    steepest_gain,
    stiffening,
    stress,
)
from softtwin.physics.solvers.stepping import MOVING_MASS, controlled_steps, smooth_step
from softtwin.physics.trunk.rod import (
    RATE,
    RELAXED,
    STRAIN,
    Rod,
    TrunkRecord,
    Workspace,
    assemble_stiffness,
    bend_at,
    dead_load,
    factorise_matrix,
    forward_kinematics,
    net_loads,
    pressurise,
    set_springs,
    store_modes,
    strain_rates,
)

_SLACK = 3.0
"""The factor on the steps' tolerance that makes their error about that of the coarsest grid."""


@kernel
def play(
    start: int,
    stop: int,
    workspaces: DynamicBlocks[Workspace],
    rod: Rod,
    trunks: DynamicBlocks[TrunkRecord],
    pressures: Array,
    dt: float,
    modes: Array,
) -> int:
    """Hold each of `pressures` (T, B, chambers) for `dt`, and write flat `Backbone.modes` (T, B, -1) after it."""
    workspace = dynamic_block(workspaces, 0)
    for index in range(start, stop):
        trunk = dynamic_block(trunks, index)
        for t in range(len(modes)):
            for chamber in range(len(trunk.pressure)):
                trunk.pressure[chamber] = load(pressures[t], index, chamber)
            if not advance(rod, trunk, workspace, dt):
                return 1
            store_modes(rod, trunk.state[STRAIN], modes[t], index)
    return 0


@subroutine
def advance(rod: Rod, trunk: TrunkRecord, workspace: Workspace, duration: Real) -> bool:
    """Move `trunk` on by `duration` under its `pressure`. Return whether the accuracy was held."""
    frequency, bend = prepare(rod, trunk, workspace)
    states = workspace.trial, workspace.change, workspace.table
    model = _euler, state_size, update_hysteresis
    return controlled_steps(model, rod, trunk, workspace, states, duration, (frequency, bend, _SLACK), True)


@inlined
def prepare(rod: Rod, trunk: TrunkRecord, workspace: Workspace) -> tuple[Lanes, Lanes]:
    """Apply the trunk's `pressure`. Return about its lowest frequency in rad/s, and how far its loads can bend it."""
    pressurise(rod, trunk, workspace)
    compliance = bend = 0.0 * trunk.mass
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        softness = 2.0 * node.weight / (trunk.stiffness[4 * i] + trunk.stiffness[4 * i + 1])
        drive, force = vector(workspace.drive, 4 * i), dead_load(node, trunk)
        compliance += node.lever * node.lever * softness
        bend += softness * (sqrt(inner(drive, drive)) + sqrt(inner(force, force)) * (node.lever / node.span))
        bend += node.share * abs(workspace.drive[4 * i + 3]) / trunk.stiffness[4 * i + 3]
    return 1.0 / sqrt(compliance * (trunk.payload + MOVING_MASS * trunk.mass)), bend


@subroutine
def response(rod: Rod, trunk: TrunkRecord, pressure: Lanes) -> Response:
    """Return Gershgorin's bounds on how the softest segment's swept volumes respond to pressures up to this one."""
    compliance = segment = 0.0 * trunk.mass
    for i in range(len(rod.nodes)):
        node, largest = rod.nodes[i], 0.0 * trunk.mass
        for one in range(node.first_chamber, node.last_chamber):
            row = 0.0 * trunk.mass
            for other in range(node.first_chamber, node.last_chamber):
                entry = 0.0 * trunk.mass
                for k in range(4):
                    both = trunk.action[one, k] * trunk.action[other, k]
                    entry = entry + both * node.leverage[k] ** 2 / trunk.stiffness[4 * i + k]
                row = row + abs(entry * trunk.gain[one] * trunk.gain[other])
            largest = maximum(largest, row)
        segment = (i > node.first) * segment + node.weight * largest
        compliance = maximum(compliance, segment)
    compliance = compliance * steepest_gain(trunk, pressure)
    return compliance / softest(trunk), compliance / trunk.damping, 0.0 * compliance


@inlined
def fixed_step(rod: Rod, trunk: TrunkRecord, workspace: Workspace, step: float) -> None:
    """Move `trunk` on by one `smooth_step` under its `pressure`, with no error control."""
    pressurise(rod, trunk, workspace)
    model = _euler, state_size, update_hysteresis
    smooth_step(model, rod, trunk, workspace, workspace.trial, workspace.change, 0.0 * trunk.mass + step)


@inlined
def update_hysteresis(rod: Rod, trunk: TrunkRecord, step: Lanes, moved: Flags) -> None:
    """Update the material's `slipped` and `memory` in the lanes that have taken this step."""
    for i in range(len(trunk.slipped)):
        trunk.slipped[i] = where(moved, slip(trunk, trunk.state[STRAIN, i], trunk.slipped[i]), trunk.slipped[i])
    if any_lane(trunk.remembers > 0.0):
        for i in range(len(trunk.slipped)):
            remember(trunk, trunk.state[STRAIN, i], trunk.memory, i, step, moved)


@subroutine
def _add_extra_stresses(rod: Rod, trunk: TrunkRecord, workspace: Workspace, strains: Lanes1D) -> None:
    """Add the loads from the material's `memory`, and from the change of its stiffness, to `workspace.stresses`."""
    for i in range(len(rod.nodes)):
        weight = rod.nodes[i].weight
        moment_x, moment_y, _, change = bend_at(trunk, strains, i)
        workspace.stresses[4 * i] -= weight * change[0] * moment_x
        workspace.stresses[4 * i + 1] -= weight * change[0] * moment_y
        for k in range(4 * i, 4 * i + 4):
            workspace.stresses[k] -= weight * trunk.stiffness[k] * remembered_stress(trunk, strains[k], trunk.memory, k)


@subroutine
def state_size(rod: Rod, state: Lanes2D, frequency: Lanes) -> Lanes:
    """Return the size of a state in rad: its angles and extensions, and the swing that their rates would add."""
    angles = swings = 0.0 * frequency
    for k in range(4):
        angle = speed = 0.0 * frequency
        for i in range(len(rod.nodes)):
            node, strain = rod.nodes[i], state[STRAIN, 4 * i + k]
            angle = strain if k == 3 else angle + node.weight * strain
            speed += node.share * state[RATE, 4 * i + k]
            angles += node.share * angle * angle
            swings += node.share * speed * speed
    return sqrt(angles + 3.0 * swings / (frequency * frequency))


@subroutine
def _euler(rod: Rod, trunk: TrunkRecord, workspace: Workspace, step: Lanes, substeps: int, out: Lanes2D) -> None:
    """Advance the state in `out` by `substeps` linearly implicit Euler steps."""
    for _ in range(substeps):
        equations(rod, trunk, workspace, step, out)
        factorise_matrix(workspace, 0.0 * step)
        solve_by_fours(workspace.matrix, workspace.torques)
        accelerate(rod, workspace, step, out)


@inlined
def equations(rod: Rod, trunk: TrunkRecord, workspace: Workspace, step: Lanes, state: Lanes2D) -> None:
    """Set the equations of one linearly implicit Euler step, and advance the creep in `state`.

    They are `workspace.matrix` · accelerations = `workspace.torques`.
    """
    strains, rates, relaxed = state[STRAIN], state[RATE], state[RELAXED]
    lag, relaxing = trunk.damping + step * stiffening(trunk), relaxation(trunk, step)
    forward_kinematics(rod, workspace, strains)
    strain_rates(rod, workspace, rates)
    for k in range(len(strains)):
        resisted = stress(trunk, strains[k], relaxed[k], trunk.slipped[k]) + lag * workspace.flow[k]
        workspace.stresses[k] = rod.nodes[k >> 2].weight * (workspace.drive[k] - trunk.stiffness[k] * resisted)
        relaxed[k] += relaxing * (strains[k] - relaxed[k])
    if any_lane((trunk.remembers > 0.0) | (trunk.final_stiffness != 1.0)):
        _add_extra_stresses(rod, trunk, workspace, strains)
    set_springs(rod, trunk, workspace, step * lag)
    assemble_stiffness(rod, trunk, workspace, step * lag)
    _add_inertia(rod, trunk, workspace, strains, rates)


@inlined
def accelerate(rod: Rod, workspace: Workspace, step: Lanes, state: Lanes2D) -> None:
    """Finish an Euler step, once `workspace.torques` holds the accelerations."""
    strains, rates = state[STRAIN], state[RATE]
    for k in range(len(strains)):
        rates[k] += step * workspace.torques[k]
    strain_rates(rod, workspace, rates)
    for k in range(len(strains)):
        strains[k] += step * workspace.flow[k]


@inlined
def _add_inertia(rod: Rod, trunk: TrunkRecord, workspace: Workspace, strains: Lanes1D, rates: Lanes1D) -> None:
    """Add the mass to `workspace.matrix`, and set `workspace.torques`, centrifugal and Coriolis forces included."""
    count, matrix, tangents, accelerations = len(rod.nodes), workspace.matrix, workspace.axes[2], workspace.spare
    for i in range(count):
        spin = vector(rates, 4 * i)
        swing = cross(spin, vector(tangents, 4 * i))
        coriolis = scaled(2.0 * rates[4 * i + 3], swing)
        put(accelerations, 4 * i, added(coriolis, 1.0 + strains[4 * i + 3], cross(spin, swing)))
    for i in range(count):
        node, tangent, stretch = rod.nodes[i], vector(tangents, 4 * i), 1.0 + strains[4 * i + 3]
        force = dead_load(node, trunk)
        for j in range(count):
            inertia = trunk.mass * rod.pairs[i, j].inertia + trunk.payload * (node.span * rod.nodes[j].span)
            force = added(force, -inertia, vector(accelerations, 4 * j))
            if j > i:
                continue
            other, its_stretch = vector(tangents, 4 * j), 1.0 + strains[4 * j + 3]
            aligned, crossed, both = inner(tangent, other), cross(tangent, other), inertia * stretch * its_stretch
            add_outer(matrix, 4 * i, 4 * j, both * aligned, scaled(-both, other), tangent)
            put(matrix[4 * i + 3], 4 * j, scaled(-inertia * its_stretch, crossed))
            for k in range(3):
                matrix[4 * i + k, 4 * j + 3] = inertia * stretch * crossed[k]
            matrix[4 * i + 3, 4 * j + 3] += inertia * aligned
        put(workspace.forces, 4 * i, force)
    net_loads(rod, workspace, strains)
    # A round section has twice the inertia about its axis that it has about a diameter.
    for i in range(count):
        rotary, spin, tangent = trunk.mass * rod.nodes[i].rotary, vector(rates, 4 * i), vector(tangents, 4 * i)
        add_outer(matrix, 4 * i, 4 * i, rotary, scaled(rotary, tangent), tangent)
        torque = added(vector(workspace.torques, 4 * i), rotary * inner(spin, tangent), cross(tangent, spin))
        put(workspace.torques, 4 * i, torque)
