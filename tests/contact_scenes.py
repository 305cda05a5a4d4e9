"""Random obstacles for any actuator or trunk, and a judge of its motion among them that reads only its shapes."""

import numpy as np

from softtwin.physics import Beam, Capsule, Plane, Sphere

POINTS = 97


def radii(robot):
    """The arc lengths at which a body is judged, and its radius at each."""
    s = np.linspace(0, robot.length, POINTS)
    if isinstance(robot, Beam):
        return s, np.full(POINTS, robot.radius)
    spans = [(0, each.length, each.connector_length) for each in robot.segments]
    sizes = [each.radius * np.array([1, each.taper, each.taper]) for each in robot.segments]
    return s, np.interp(s, np.cumsum(spans), np.ravel(sizes))


def random_obstacles(robot, max_pressure, seed, count=4):
    """Obstacles in the robot's way that are clear of it while it is straight. Pegs are from 0.1 to 20 % L thick."""
    rng, planar, (s, radius) = np.random.default_rng(seed), isinstance(robot, Beam), radii(robot)
    length, size, found = robot.length, 2 if planar else 3, []
    heading = [np.cos(robot.base_angle), np.sin(robot.base_angle)] if planar else [0, 0, 1]
    for _ in range(1000):
        shape = robot.equilibrium(max_pressure * rng.uniform(0, 1, () if planar else robot.chambers))
        point = shape.position(rng.uniform(0.3, 1) * length) + rng.normal(0, 0.05 * length, size)
        direction, thickness = rng.normal(size=size), length * 10 ** rng.uniform(-3, -0.7)
        direction, friction = direction / np.linalg.norm(direction), rng.choice([0.0, 0.3, 1.0])
        half = length * direction * (0.15 if planar else 3.0)
        each = (
            Plane(point, direction, friction),
            Sphere(point, thickness, friction),
            Capsule(point - half, point + half, thickness, friction),
        )[rng.integers(3)]
        if (each.distance(np.outer(s, heading)) > radius + 0.01 * length).all():
            found.append(each)
        if len(found) == count:
            break
    return found


def deepest(robot, obstacles, points):
    """The deepest overlap, over the length, of centre lines (..., POINTS, 2 or 3) with the obstacles."""
    return max((radii(robot)[1] - each.distance(points)).max() for each in obstacles) / robot.length


def crossings(obstacles, points):
    """Where centre lines (T, ..., POINTS, 2 or 3) have got to the other side of a peg between two samples.

    The angle that a line spans about a peg changes only as its tip goes round the peg, or by a whole turn as the line
    passes through. A peg is a disc or a capsule in the plane, and a long capsule in space.
    """
    crossed = np.zeros((len(points) - 1, *points.shape[1:-2]), bool)
    for each in obstacles:
        if isinstance(each, Plane) or (each.dimensions == 3 and isinstance(each, Sphere)):
            continue
        away = points - (each.center if isinstance(each, Sphere) else each.start)
        if each.dimensions == 3:
            away = away @ np.linalg.svd(np.subtract(each.end, each.start)[None])[2][1:].T
        away = away[..., 0] + 1j * away[..., 1]
        spanned = np.angle(away[..., 1:] / away[..., :-1]).sum(axis=-1)
        crossed |= abs(np.diff(spanned, axis=0) - np.angle(away[1:, ..., -1] / away[:-1, ..., -1])) > np.pi
    return crossed


def random_motion(twin, obstacles, size, steps, seed, finer=1):
    """The centre lines (steps, size, POINTS, 2 or 3) of a rig whose setpoints jump at random, often to a limit.

    With `finer`, each step of 20 ms is taken and sampled in this many parts.
    """
    rng, air = np.random.default_rng(seed), twin.pneumatics
    rig, s = twin.rig(size, None, 50 * finer, obstacles), radii(getattr(twin, "beam", None) or twin.trunk)[0]
    rig.reset(seed)
    shares, holds, points = np.zeros((size, rig.chambers)), rng.choice([1, 5, 25], (size, 1)), []
    for _ in range(steps):
        shares = np.where(rng.random((size, 1)) * holds < 1, rng.uniform(-0.5, 1.5, shares.shape).clip(0, 1), shares)
        for _ in range(finer):
            rig.step(air.min_pressure + shares * (air.max_pressure - air.min_pressure))
            points.append(rig.shape().position(s))
    return np.array(points)
