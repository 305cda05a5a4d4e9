"""The stable equilibrium of a trunk: the `descent` of its potential energy, from straight."""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import (
    Batch,
    DynamicBlocks,
    Flags,
    Lanes,
    Lanes1D,
    any_lane,
    inlined,
    kernel,
    minimum,
    subroutine,
    where,
)
from softtwin.compiled.dynamic import dynamic, dynamic_block, run_with_workspace
from softtwin.compiled.vectors import add_outer, added, cross, inner, put, scaled, vector
from softtwin.physics.solvers.descent import CONVERGED, LONGEST_STEP, move, newton_step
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
    mean_stiffness,
    net_loads,
    pressurise,
    set_springs,
    store_modes,
    strain_rates,
    update_outputs,
    workspace_layout,
)

_ITERATIONS = 200
_FLAT = 1e-5
"""The largest pivot that counts as zero, relative to the base's stiffness.

A round trunk that buckles has no preferred direction, but a grid gives it about this much of one.
"""
_TRUSTED = 0.02
"""The longest step that is never taken back, in rad. The grid's error in the energy can outweigh its gain."""


def settle_trunks(rod: Rod, trunks: Batch) -> Array:
    """Put each trunk at rest in its equilibrium. Return their flat modes, which are NaN where none was found."""
    count = len(rod.nodes)
    modes = np.empty((trunks.size, 4 * (rod.nodes["mode"].max() + 1)))
    run_with_workspace(_settle, workspace_layout(count), trunks.size, 4e-9 * count**3, rod, dynamic(trunks), modes)
    return modes


@kernel
def _settle(
    start: int,
    stop: int,
    workspaces: DynamicBlocks[Workspace],
    rod: Rod,
    trunks: DynamicBlocks[TrunkRecord],
    modes: Array,
) -> int:
    workspace = dynamic_block(workspaces, 0)
    for index in range(start, stop):
        trunk = dynamic_block(trunks, index)
        strains = trunk.state[STRAIN]
        pressurise(rod, trunk, workspace)
        failed = _descend(rod, trunk, workspace, strains)
        for i in range(len(strains)):
            strains[i] = trunk.state[RELAXED, i] = trunk.slipped[i] = where(failed, np.nan, strains[i])
            trunk.state[RATE, i] = 0.0
            for row in range(len(trunk.memory)):
                trunk.memory[row, i] = strains[i]
        update_outputs(rod, trunk, workspace)
        store_modes(rod, strains, modes, index)
    return 0


@inlined
def _descend(rod: Rod, trunk: TrunkRecord, workspace: Workspace, strains: Lanes1D) -> Flags:
    """Minimise the energy. Return the lanes that have not converged."""
    step, flat = workspace.trial[0], _FLAT * trunk.stiffness[0]
    for i in range(len(strains)):
        strains[i] = step[i] = 0.0
    busy, best, last = strains[0] == 0.0, strains[0] + np.inf, strains[0]
    for _ in range(_ITERATIONS):
        energy = _linearise(rod, trunk, workspace, strains)
        overshot = (energy > best) & (last > _TRUSTED)
        best = where(overshot, best, energy)
        factorise_matrix(workspace, flat)
        stable, size = newton_step(workspace.matrix, workspace.pivots, flat, workspace.torques, workspace.spare)
        strain_rates(rod, workspace, workspace.torques)
        move(strains, step, minimum(LONGEST_STEP / size, 1.0), workspace.flow, overshot, busy)
        last = where(overshot, 0.5 * last, minimum(size, LONGEST_STEP))
        busy &= ~(stable & ~overshot & (size < CONVERGED))
        if not any_lane(busy):
            break
    return busy


@subroutine
def _add_law(rod: Rod, trunk: TrunkRecord, workspace: Workspace, strains: Lanes1D) -> Lanes:
    """Add the change of the stiffness with the bend to the workspace's stresses and springs, and return its energy."""
    zero = energy = 0.0 * strains[0]
    for i in range(len(rod.nodes)):
        weight, stiffness = rod.nodes[i].weight, mean_stiffness(trunk, i)
        moment_x, moment_y, square, (secant, tangent, stored) = bend_at(trunk, strains, i)
        energy += weight * stiffness * stored
        moment = (zero, zero, zero)
        for k, part in enumerate((moment_x, moment_y)):
            axis = vector(workspace.axes[k], 4 * i)
            workspace.stresses[4 * i + k] -= weight * secant * part
            add_outer(
                workspace.springs, 0, 4 * i, zero, scaled(weight * secant * trunk.stiffness[4 * i + k], axis), axis
            )
            moment = added(moment, part, axis)
        along = weight * (tangent - secant) / (stiffness * (square + 1e-20))
        add_outer(workspace.springs, 0, 4 * i, zero, scaled(along, moment), moment)
    return energy


@inlined
def _linearise(rod: Rod, trunk: TrunkRecord, workspace: Workspace, strains: Lanes1D) -> Lanes:
    """Return the energy. Set `workspace.torques` to its negative gradient, and `workspace.matrix` to its Hessian."""
    count, matrix = len(rod.nodes), workspace.matrix
    forward_kinematics(rod, workspace, strains)
    zero = energy = 0.0 * strains[0]
    for i in range(count):
        for k in range(4 * i, 4 * i + 4):
            elastic = trunk.stiffness[k] * strains[k]
            workspace.stresses[k] = rod.nodes[i].weight * (workspace.drive[k] - elastic)
            energy += rod.nodes[i].weight * (0.5 * elastic - workspace.drive[k]) * strains[k]
        put(workspace.forces, 4 * i, dead_load(rod.nodes[i], trunk))
    set_springs(rod, trunk, workspace, zero + 1.0)
    if any_lane(trunk.final_stiffness != 1.0):
        energy += _add_law(rod, trunk, workspace, strains)
    net_loads(rod, workspace, strains)
    assemble_stiffness(rod, trunk, workspace, zero + 1.0)

    for i in range(count):
        stretch, force = 1.0 + strains[4 * i + 3], vector(workspace.forces, 4 * i)
        tangent = vector(workspace.axes[2], 4 * i)
        tension, torque = stretch * inner(tangent, force), cross(tangent, force)
        energy -= tension
        add_outer(matrix, 4 * i, 4 * i, tension, scaled(-0.5 * stretch, tangent), force)
        add_outer(matrix, 4 * i, 4 * i, zero, scaled(-0.5 * stretch, force), tangent)
        put(matrix[4 * i + 3], 4 * i, scaled(-1.0, torque))
        put(workspace.spare, 4 * i, scaled(stretch, torque))
    # Rotations do not commute, so the moment m of the loads beyond a node adds −m · (θ × dθ/ds).
    for i in range(count):
        moment = (zero, zero, zero)
        for j in range(rod.nodes[i].first, count):
            moment = added(moment, 0.5 * rod.pairs[j, i].integral, vector(workspace.spare, 4 * j))
        put(workspace.moments, 4 * i, moment)
        for j in range(i):
            skew = added(
                scaled(rod.pairs[i, j].slope, moment), -rod.pairs[j, i].slope, vector(workspace.moments, 4 * j)
            )
            for k in range(3):
                matrix[4 * i + (k + 2) % 3, 4 * j + (k + 1) % 3] += skew[k]
                matrix[4 * i + (k + 1) % 3, 4 * j + (k + 2) % 3] -= skew[k]
    return energy
