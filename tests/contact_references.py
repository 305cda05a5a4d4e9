"""The beam against frictionless obstacles by a general constrained solver. It shares no method with softtwin's."""

import numpy as np
from scipy import optimize

from softtwin.physics import Beam, Capsule, Plane, Sphere


def _gaps(obstacle, points):
    """The distances of points from an obstacle, and their gradients."""
    if isinstance(obstacle, Plane):
        return (points - obstacle.point) @ obstacle.normal, np.broadcast_to(obstacle.normal, points.shape)
    if isinstance(obstacle, Sphere):
        away = points - obstacle.center
    else:
        axis = np.subtract(obstacle.end, obstacle.start)
        away = points - obstacle.start
        away = away - np.clip(away @ axis / (axis @ axis), 0, 1)[:, None] * axis
    distance = np.linalg.norm(away, axis=1)
    return distance - obstacle.radius, away / distance[:, None]


def constrained_elastica(beam, pressure, obstacles, payload=0.0, force=(0.0, 0.0), arcs=60, samples=6000, stages=12):
    """Minimise the energy of a row of circular arcs with SLSQP, while the loads rise in stages.

    No sample point may be in an obstacle. Returns the centre line (samples + 1, 2) in m, the force of each obstacle
    (obstacles, 2) in N, and the sum of the sizes of all forces.
    """
    length, unit = beam.length, beam.bending_stiffness / beam.length**2
    middles = (np.arange(samples) + 0.5) / samples
    turning = np.clip(middles[:, None] * arcs - np.arange(arcs), 0, 1) / np.sqrt(arcs)  # The stiffness is then 1.
    moment = (beam.moment_per_pressure * pressure / beam.bending_stiffness + beam.rest_curvature) * length
    loads = np.tile([force[0], force[1] - payload * beam.gravity], (samples, 1)) / unit
    loads[:, 1] -= beam.mass * beam.gravity * (1 - middles) / unit

    def tangents(x):
        angle = beam.base_angle + turning @ x
        along = np.column_stack([np.cos(angle), np.sin(angle)]) / samples
        return along, along[:, ::-1] * [-1, 1]

    def energy(x, share):
        along, across = tangents(x)
        work = moment * x.sum() / np.sqrt(arcs) + (loads * along).sum()
        return x @ x / 2 - share * work, x - share * (moment / np.sqrt(arcs) + (loads * across).sum(1) @ turning)

    def constraints(x, chosen=slice(None)):
        along, across = tangents(x)
        points, moves = along.cumsum(0)[chosen], (across[..., None] * turning[:, None]).cumsum(0)[chosen]
        gaps, normals = map(np.array, zip(*(_gaps(each, length * points) for each in obstacles), strict=True))
        return (
            ((gaps - beam.radius) / length).ravel(),
            np.einsum("opd,pdk->opk", normals, moves).reshape(-1, arcs),
            normals,
        )

    x = np.zeros(arcs)
    for stage in range(1, stages + 1):
        chosen = np.s_[:] if stage == stages else np.s_[49::50]
        x = optimize.minimize(
            energy,
            x,
            args=(stage / stages,),
            jac=True,
            method="SLSQP",
            constraints={
                "type": "ineq",
                "fun": lambda x, chosen=chosen: constraints(x, chosen)[0],
                "jac": lambda x, chosen=chosen: constraints(x, chosen)[1],
            },
            options={"ftol": 1e-12 if stage == stages else 1e-7, "maxiter": 300},
        ).x
    gaps, jacobian, normals = constraints(x)
    closed, sizes = gaps < 1e-8, np.zeros(len(gaps))
    sizes[closed], residual = optimize.nnls(jacobian[closed].T, energy(x, 1.0)[1], maxiter=100_000)
    assert gaps.min() > -1e-7 and residual < 1e-3, "SLSQP has not converged"
    forces = unit * (sizes.reshape(len(obstacles), -1, 1) * normals).sum(1)
    return length * np.vstack([[0, 0], tangents(x)[0].cumsum(0)]), forces, unit * sizes.sum()


def static_scenes():
    """A name for each scene, with a beam, its pressure, the obstacles and other loads."""
    beam, thick = Beam(), Beam(radius=0.008)
    return {
        "the tip on a ceiling": (thick, 60e3, [Plane((0, 0.04), (0, -1))], {}),
        "a point on a peg": (beam, 60e3, [Sphere((0.06, 0.03), 0.02)], {}),
        "a point near the clamp": (beam, 40e3, [Sphere((0.02, 0.0055), 0.005)], {}),
        "a needle": (beam, 80e3, [Sphere((0.083, 0.02), 1e-3)], {}),
        "curled around a peg": (thick, 200e3, [Sphere((0.02, 0.04), 0.03)], {}),
        "pulled around a peg": (beam, 0.0, [Sphere((0.03, -0.035), 0.035)], {"force": (-3.0, -20.0)}),
        "lying on a floor": (Beam(bending_stiffness=1e-4, radius=0.003), 0.0, [Plane((0, -0.02), (0, 1))], {}),
        "pressed flat on a floor": (Beam(base_angle=-0.6, mass=3.0), 0.0, [Plane((0, -0.1), (-0.3, 1))], {}),
        "between two capsules": (
            thick,
            90e3,
            [Capsule((0.03, 0.02), (0.05, 0.05), 0.008), Capsule((0.09, 0.08), (0.2, 0.06), 0.005)],
            {"payload": 0.01},
        ),
    }
