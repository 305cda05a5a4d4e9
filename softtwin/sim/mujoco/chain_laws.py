"""The torques that the pressures and the material put on the joints of chains, between two of MuJoCo's steps.

A chain's short waves are far too stiff for explicit steps, and MuJoCo's implicit damping is only of first order.
So MuJoCo gets neither springs nor dampers, but an armature A that makes these torques implicit:

    (M + A) (v⁺ − v) / h = drive − K stress(q) − D (3v + v⁻) / 4,    A = ¾ h D + β h² K,

where v⁻, v and v⁺ are the rates of three steps in a row, and D = τ K. The damping then acts on ¾ v⁺ + ¼ v⁻, which is
of second order and damps the shortest waves. The contact solver sees the same inertia M + A as the step does.

MuJoCo would take the centrifugal and Coriolis forces from v, which is half a step old. So each joint is lent the
further rate (v − v⁻) / 2 for the step, and this is taken back afterwards. A joint that carries a contact gets no such
loan, because the contact solver must see the true rate. Nor does one that has just done so: at each landing the loan
would add energy, and keep the body hopping for ever.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import (
    Constants,
    DynamicBlocks,
    Lanes,
    Lanes1D,
    Lanes2D,
    Table,
    any_lane,
    inlined,
    load,
    subroutine,
    where,
)
from softtwin.compiled.dynamic import dynamic_block
from softtwin.physics.air.coupling import Response
from softtwin.physics.material import relaxation, remember, remembered_stress, slip, stress
from softtwin.physics.solvers.stepping import FlexibleRecord
from softtwin.physics.trunk import motion
from softtwin.physics.trunk.rod import RATE, RELAXED, SHORTEST, STRAIN, Node, Pair, Rod, bend_at, pressurise, swept_by
from softtwin.sim.engine.exchange import Exchange, Joints, drive_joint, read_joint, set_joint
from softtwin.sim.mujoco.chains import Chain, rest_strains

IMPLICIT_SPRING = 0.3
"""The share β. From ¼ up, a spring of any stiffness is stable."""
_CALM_STEPS = 50.0
"""The steps after a joint's last contact in which it is lent no rate."""
_SHARPEST_HINGE = 2.0
"""The angle of one hinge, in rad, past which a chain no longer represents its robot."""


class ChainRecord(FlexibleRecord):
    """The chains of one robot, in the fields of a `TrunkRecord`, so that the trunk's laws apply to them.

    Each element is a node. `ahead` are the strains half a step on, as MuJoCo holds them, and `earlier` their rates one
    step ago. `lent` are the rates that the joints have been lent, and `waiting` the steps until they may be again.
    `midway` is each chamber's swept volume at the middle of the last step. `seen` is the last position of the tip that
    MuJoCo gave.
    """

    mass = Lanes()
    coupling = Lanes1D("segments")
    gain = pressure = swept = midway = Lanes1D("chambers")
    action = residual = Lanes2D("chambers", 4)
    stiffness = rest = drive = ahead = earlier = lent = waiting = Lanes1D("unknowns")
    tip = tip_rate = seen = Lanes1D(3)


class Hinge(Constants):
    """The constants of one joint, which may be a slider.

    - `strain`: the index of its strain. `unit`: its displacement for one unit of that. `weight`: its element's.
    - `axis`: the axis of the pose that its angle adds to, or −1 in a trunk.
    """

    strain = axis = 0
    unit = weight = 0.0


class Tables:
    """The constants of a robot's chains, laid end to end.

    Attributes:
        fields: the parameters under their names in `ChainRecord`.
        joints: the joints' names, in the order of `hinges`.
    """

    def __init__(self, chains: Sequence[Chain]) -> None:
        segments = [each for chain in chains for each in chain.segments]
        edges = np.cumsum([0, *(len(each.chamber_angles) for each in segments)])
        elements = [each for chain in chains for each in chain.elements]
        self.joints = [name for each in elements for name in each.joints]
        self.rod = Rod(Node.table(len(elements)), Pair.table((1, 1)))
        self.hinges = Hinge.table(len(self.joints))
        self.lines = np.array([line for chain in chains for line in chain.lines], np.intp)
        self.origins = np.array([getattr(chain.robot, "base_angle", 0.0) for chain in chains])
        nodes, node, hinge, before = self.rod.nodes, 0, 0, 0
        for axis, chain in enumerate(chains):
            for index, each in enumerate(chain.elements):
                row, segment = nodes[node : node + 1], before + each.segment  # type: ignore[call-overload]
                row["segment"], row["weight"], row["leverage"] = segment, each.weight, each.leverage
                row["first"] = node - index % (len(chain.elements) // len(chain.segments))
                row["first_chamber"], row["last_chamber"] = edges[segment : segment + 2]
                row["last_coupled"] = edges[min(segment + 2, before + len(chain.segments))]
                for k in range(len(each.joints)):
                    row = self.hinges[hinge + k : hinge + k + 1]
                    row["strain"], row["axis"] = 4 * node + k, axis if chain.planar else -1
                    row["unit"], row["weight"] = each.units[k], each.weight
                node, hinge = node + 1, hinge + len(each.joints)
            before += len(chain.segments)
        self.layout = ChainRecord.layout(segments=len(segments), chambers=len(self.lines), unknowns=4 * node)
        residual = [each.residual or np.zeros(4 * len(each.chamber_angles)) for each in segments]
        self.fields: dict[str, Any] = {
            "stiffness": np.concatenate([each.stiffness for each in elements]),
            "rest": np.concatenate([rest_strains(segments[index]) for index in nodes["segment"]]),
            "action": np.concatenate([each.actions() for each in segments]),
            "coupling": np.array([each.coupling for each in segments]),
            "residual": np.concatenate(residual).reshape(-1, 4),
            "damping": chains[0].robot.damping_time,
            "mass": 1.0,
            **chains[0].material.fields(),
        }

    def loads_per_pressure(self) -> Array:
        """The load on each joint's strain for one Pa on each air line, of shape (lines, joints)."""
        loads, strains = np.zeros((self.lines.max() + 1, len(self.joints))), self.hinges["strain"]
        for joint, (node, k) in enumerate(zip(*np.divmod(strains, 4), strict=True)):
            node = self.rod.nodes[node]
            for chamber in range(node.first_chamber, node.last_coupled if k < 2 else node.last_chamber):
                share = 1.0 if chamber < node.last_chamber else self.fields["coupling"][node.segment]
                loads[self.lines[chamber], joint] += share * self.fields["action"][chamber, k] * node.leverage[k]
        return loads

    def armature(self, stiffness: Array, damping_time: Array, stiffening: Array, step: float) -> Array:
        """The armature A of each joint, of shape (robots, joints), for each robot's values of these parameters."""
        springs = stiffness[:, self.hinges["strain"]] * self.hinges["weight"] / self.hinges["unit"] ** 2
        return np.asarray(springs * (step * (0.75 * damping_time + IMPLICIT_SPRING * step * stiffening))[:, None])


ChainBody = tuple[Any, Rod, Table[Hinge], Any, Array, Array, int, Array, Any]
"""A block of `ChainRecord`s, and the rod, hinges, lines and origins of `Tables`.

Then come two of MuJoCo's tables: its sensors with the tip's column, and its constraint forces with the joints' columns.
"""


@inlined
def _body(workspace: None, bodies: tuple[DynamicBlocks[ChainRecord], Any], index: int) -> ChainBody:
    return (dynamic_block(bodies[0], index),) + bodies[1]


@subroutine
def _take(body: ChainBody, joints: Joints, step: float) -> bool:
    chain, _, hinges, _, _, sensors, tip = body[:7]
    for joint in range(len(hinges)):
        hinge = hinges[joint]
        k, (rate, ahead) = hinge.strain, read_joint(joints, joint)
        rate, ahead = rate - chain.lent[k], ahead - step * chain.lent[k]
        set_joint(joints, joint, rate, ahead)
        if any_lane(~(ahead > (SHORTEST - 1.0) * hinge.unit) if k & 3 == 3 else ~(abs(ahead) < _SHARPEST_HINGE)):
            return False
        chain.state[RATE, k], chain.ahead[k] = rate * (1 / hinge.unit), ahead * (1 / hinge.unit)
        chain.state[STRAIN, k] = chain.ahead[k] - 0.5 * step * chain.state[RATE, k]
    if tip >= 0:
        for k in range(3):  # MuJoCo's sensors saw the middle of the step.
            seen = load(sensors, joints[2], tip + k)
            now = 1.5 * seen - 0.5 * chain.seen[k]
            chain.seen[k], chain.tip[k], chain.tip_rate[k] = seen, now, (now - chain.tip[k]) * (1 / step)
    return True


@subroutine
def _give(body: ChainBody, pressures: Lanes1D, joints: Joints, step: float) -> None:
    chain, rod, hinges, lines, _, _, _, reactions, dofs = body
    for chamber in range(len(lines)):
        chain.pressure[chamber] = pressures[lines[chamber]]
    pressurise(rod, chain, chain)
    swept_by(rod, chain, chain.ahead, chain.midway)
    relaxing, remembers = relaxation(chain, 0.5 * step), any_lane(chain.remembers > 0.0)
    if any_lane(chain.final_stiffness != 1.0):
        for i in range(len(rod.nodes)):
            moment_x, moment_y, _, change = bend_at(chain, chain.ahead, i)
            chain.drive[4 * i] -= change[0] * moment_x
            chain.drive[4 * i + 1] -= change[0] * moment_y
    for joint in range(len(hinges)):
        hinge = hinges[joint]
        k = hinge.strain
        strain, rate = chain.ahead[k], chain.state[RATE, k]
        creeping = relaxing * (strain - chain.state[RELAXED, k])
        resisted = stress(chain, strain, chain.state[RELAXED, k] + creeping, chain.slipped[k])
        resisted += chain.damping * (0.75 * rate + 0.25 * chain.earlier[k])
        if remembers:
            resisted += remembered_stress(chain, strain, chain.memory, k)
            remember(chain, strain, chain.memory, k, step, chain.remembers > 0.0)
        drive_joint(joints, joint, (chain.drive[k] - chain.stiffness[k] * resisted) * (hinge.weight / hinge.unit))
        free = load(reactions, joints[2], dofs[joint]) == 0.0
        chain.waiting[k] = where(free, chain.waiting[k] - 1.0, _CALM_STEPS)
        chain.lent[k] = where(chain.waiting[k] < 0.0, 0.5 * hinge.unit * (rate - chain.earlier[k]), 0.0)
        held_rate, position = read_joint(joints, joint)
        set_joint(joints, joint, held_rate + chain.lent[k], position)
        chain.state[RELAXED, k] += 2.0 * creeping
        chain.slipped[k], chain.earlier[k] = slip(chain, strain, chain.slipped[k]), rate


@inlined
def _by_line(lines: Any, of_chambers: Lanes1D, of_lines: Lanes1D) -> None:
    """Sum what the chambers on each air line have."""
    for line in range(len(of_lines)):
        of_lines[line] = 0.0
    for chamber in range(len(lines)):
        of_lines[lines[chamber]] += of_chambers[chamber]


@subroutine
def _observe(body: ChainBody, volumes: Lanes1D, pose: Lanes1D) -> None:
    chain, _, hinges, lines, origins, _, tip = body[:7]
    _by_line(lines, chain.midway, volumes)
    if tip >= 0:
        for k in range(len(pose)):
            pose[k] = chain.tip[k]
        return
    for axis in range(len(pose)):
        pose[axis] = origins[axis]
    for joint in range(len(hinges)):
        pose[hinges[joint].axis] += hinges[joint].unit * chain.state[STRAIN, hinges[joint].strain]


@subroutine
def _sweep(body: ChainBody, volumes: Lanes1D, rates: Lanes1D) -> None:
    chain, rod, _, lines = body[:4]
    swept_by(rod, chain, chain.state[STRAIN], chain.swept)
    _by_line(lines, chain.swept, volumes)
    swept_by(rod, chain, chain.state[RATE], chain.swept)
    _by_line(lines, chain.swept, rates)


@inlined
def response(body: ChainBody, pressure: Lanes) -> Response:
    """Return bounds on how the volume that one air line sweeps responds to pressures up to this one."""
    chain, rod, _, lines = body[:4]
    sharing = 0
    for chamber in range(len(lines)):
        sharing += lines[chamber] == lines[0]
    compliance, mobility, acceleration = motion.response(rod, chain, pressure)
    return sharing * compliance, sharing * mobility, acceleration


EXCHANGE = Exchange(_body, _observe, _sweep, response, _take, _give)
