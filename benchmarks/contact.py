"""Contact beside SLSQP and MuJoCo.

At rest, the reference minimises the energy of 60 circular arcs under 6,000 constraints for each obstacle.

In motion, the pressures jump every 0.4 s for 1.6 s. Errors are the tip's greatest distance from that of a converged
MuJoCo chain of capsules. MuJoCo's integrator, friction cone, links and step are swept for the quickest setting within
1 % L, with its contacts as firm as each step allows and its whole loop in C. The trunk has no taper, because a tapered
chain of capsules has ridges. Each robot of the batch has pressures of its own.
"""

import numpy as np

from benchmarks.mujoco_contact import CONES, chain_among, tips_with_coulomb_friction
from benchmarks.sweep import ENOUGH, Setting, quickest, sweep, tip_error
from benchmarks.timing import Row, print_rows, race
from softtwin.physics import Beam, Capsule, Plane, Segment, Sphere, Trunk
from softtwin.rig import STEP
from tests.contact_references import constrained_elastica, static_scenes

BEAM = Beam(radius=0.008, damping_time=0.03)
TRUNK = Trunk(segments=(Segment(connector_length=0.01, connector_mass=0.01),) * 2)
SCENES = {
    "beam, a peg": (BEAM, [Sphere((0.08, 0.035), 0.015, 0.3)]),
    "beam, floor and ceiling": (BEAM, [Plane((0, 0.06), (0, -1), 0.4), Plane((0, -0.012), (0, 1), 0.4)]),
    "trunk, a post": (TRUNK, [Capsule((-0.055, -0.2, 0.2), (-0.045, 0.2, 0.18), 0.012, 0.3)]),
    "trunk, a smooth wall": (TRUNK, [Plane((-0.07, 0, 0), (1, 0.2, 0))]),
    "trunk, a rough wall": (TRUNK, [Plane((-0.07, 0, 0), (1, 0.2, 0), 0.4)]),
}
CONVERGED = {Beam: ((48, 2e-5), (32, 4e-5)), Trunk: ((16, 2.5e-5), (12, 5e-5))}
"""The links and the step of the converged chain, and of a coarser one that shows how well it has converged."""
LINKS = {Beam: (3, 4, 5, 6, 8, 10, 12, 16, 24), Trunk: (2, 3, 4, 5, 6, 8, 10)}
BATCH = 64


def pressures(robot, count):
    """Pressures of shape (T, count, ...) that mostly bend the robot towards its obstacles."""
    rng = np.random.default_rng(0)
    if isinstance(robot, Beam):
        return np.repeat(np.array([[70e3], [0], [70e3], [20e3]]) + rng.uniform(0, 30e3, (count, 4)).T, 20, axis=0)
    lean = 60e3 * np.outer([1, 0, 1, 0.5], [1, 0, 0, 1, 0, 0])
    return np.repeat((lean + rng.uniform(0, 35e3, (count, 4, 6))).swapaxes(0, 1), 20, axis=0)


def statics():
    print("| Scene | Contacts | Shape, % L | Force, % | Overlap, % L | Time |\n|---|---|---|---|---|---|")
    for name, (beam, pressure, obstacles, loads) in static_scenes().items():
        points, forces, _ = constrained_elastica(beam, pressure, obstacles, **loads)

        def solve(beam=beam, pressure=pressure, obstacles=obstacles, loads=loads):
            return beam.equilibrium(pressure, loads.get("payload", 0), loads.get("force", (0, 0)), obstacles)

        shape = solve()
        found = shape.position(np.linspace(0, beam.length, len(points)))
        apart = np.linalg.norm(found - points, axis=1).max() / beam.length
        force = np.linalg.norm(shape.contacts.force_by_obstacle - forces) / np.linalg.norm(forces)
        overlap = max(0, beam.radius - min(each.distance(found).min() for each in obstacles)) / beam.length
        figures = f"{100 * apart:.3f} | {100 * force:.2f} | {100 * overlap:.4f} | {1e3 * race(solve)[0]:.0f} ms"
        print(f"| {name} | {len(shape.contacts.force)} | {figures} |")
    print()


def motion(name, robot, obstacles):
    many = pressures(robot, BATCH)
    one, seconds = many[:, 0], len(many) * STEP

    def make(setting):
        integrator, cone = setting.integrator.split(", ")
        chain = chain_among(robot, obstacles, 0.0, setting._replace(integrator=integrator), cone)
        return lambda: chain.tips(one[:, None], STEP)[:, 0]

    def ours(pressure):
        return robot.simulate(pressure, STEP, obstacles=obstacles).position(robot.length) / robot.length

    exact, coarser = (make(Setting("discrete, elliptic", *each))() for each in CONVERGED[type(robot)])
    error = tip_error(exact)
    cones = CONES if any(each.friction for each in obstacles) else ["pyramidal"]
    kinds = [f"{integrator}, {cone}" for integrator in ("discrete", "Euler", "implicitfast") for cone in cones]
    tried = sweep(make, error, kinds, LINKS[type(robot)], STEP, ENOUGH, 0.12 * seconds)
    peer = quickest(tried, max(ENOUGH, min(each.error for each in tried)))
    alone, batch, theirs = race(lambda: ours(one), lambda: ours(many), peer.run, rounds=5)
    errors = (
        f"{100 * error(ours(one)):.2f} % L, {100 * peer.error:.2f} % L; converged to {100 * error(coarser):.2f} % L"
    )
    yield Row(name, "for 1 s", alone / seconds, f"MuJoCo ({peer.setting})", theirs / seconds, 2, errors)
    yield Row(f"{name}, {BATCH}", "for 1 s", batch / seconds / BATCH, "the same", theirs / seconds, 8)


def main():
    statics()
    print_rows(row for name, scene in SCENES.items() for row in motion(name, *scene))
    trunk, (wall,) = SCENES["trunk, a rough wall"]
    pressure = pressures(trunk, BATCH)[:, 0]
    error = tip_error(tips_with_coulomb_friction(trunk, wall, pressure, STEP))
    ours = trunk.simulate(pressure, STEP, obstacles=wall).tip / trunk.length
    print(f"On the rough wall, a chain with exact Coulomb friction is {100 * error(ours):.2f} % L from the twin.")
