"""The trunk as a Cosserat rod in PyElastica."""

import elastica
import numba
import numpy as np

from softtwin.physics import Segment, Trunk
from tests.trunk_references import drives, section

_FIRST = Segment(force_per_pressure=0.0, axial_stiffness=6e3, twist_per_pressure=(5e-7, 0, 0))
TRUNK = Trunk(
    segments=(_FIRST, _FIRST.replace(taper=0.8, twist_per_pressure=0.0)), gravity=(6.0, 0.0, 7.8), damping_time=0.004
)
"""What PyElastica can model alike: no connectors, and little extension, under which its stiffness changes.

Its damping is light, because explicit viscosity needs steps in inverse proportion to it.
"""


class _System(elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing):
    pass


@numba.njit
def _couple(directors, spin, viscosity, base_spring, base_rest, torques):
    """The viscous moments, which PyElastica does not have, and the clamp as a spring of half an element."""
    turn = directors[:, :, 0]
    bend = 0.5 * np.array([turn[1, 2] - turn[2, 1], turn[2, 0] - turn[0, 2], turn[0, 1] - turn[1, 0]])
    size = np.sqrt((bend * bend).sum()) + 1e-12
    torques[:, 0] -= base_spring * (bend * np.arcsin(size) / size - base_rest) + viscosity[:, 0] * spin[:, 0]
    for i in range(1, spin.shape[1]):
        for a in range(3):
            for b in range(3):
                axis = directors[a, 0, i] * directors[b, 0, i - 1] + directors[a, 1, i] * directors[b, 1, i - 1]
                axis += directors[a, 2, i] * directors[b, 2, i - 1]
                torques[a, i] += axis * 0.5 * (viscosity[a, i] + viscosity[b, i]) * spin[b, i - 1]
                torques[b, i - 1] += axis * 0.5 * (viscosity[a, i] + viscosity[b, i]) * spin[a, i]
            torques[a, i] -= viscosity[a, i] * spin[a, i]
            torques[a, i - 1] -= viscosity[a, i] * spin[a, i - 1]


class _Couples(elastica.NoForces):
    def __init__(self, *constants):
        self.constants = constants

    def apply_torques(self, system, time=0.0):
        _couple(system.director_collection, system.omega_collection, *self.constants, system.external_torques)


def elastica_tips(pressure, dt, payload, elements, step=None, integrator="PositionVerlet"):
    """`TRUNK`'s tip after each `dt`, over L, with this many elements in a segment. It is NaN if the run is unstable.

    Without a `step`, it takes one that is surely stable.
    """
    count, middles = elements * len(TRUNK.segments), (np.arange(elements) + 0.5) / elements
    size = TRUNK.length / count
    parts = zip(*(section(each, middles) for each in TRUNK.segments), strict=True)
    stiffness, leverage, density, radius = map(np.concatenate, parts)
    axes = np.zeros(3), np.array([0, 0, 1.0]), np.array([1.0, 0, 0])
    rod = elastica.CosseratRod.straight_rod(
        count, *axes, TRUNK.length, radius, density / (np.pi * radius**2), youngs_modulus=1.0, shear_modulus=1.0
    )
    softness = 0.5 * size / stiffness[:, :3]
    springs = 1 / (softness + np.vstack([np.zeros(3), softness[:-1]]))
    rod.bend_matrix[:] = np.eye(3)[..., None] * (size * springs[1:].T)
    rod.shear_matrix[:] = np.eye(3)[..., None] * stiffness[:, 3]
    rod.mass[-1] += payload
    base_rest = np.zeros(3)
    system = _System()
    system.append(rod)
    system.constrain(rod).using(elastica.FixedConstraint, constrained_position_idx=(0,))
    system.add_forcing_to(rod).using(elastica.GravityForces, acc_gravity=np.array(TRUNK.gravity))
    system.add_forcing_to(rod).using(_Couples, TRUNK.damping_time * springs.T, springs[0], base_rest)
    system.finalize()

    rotary = (density * size * radius**2 / 4).min()
    stable = min(0.35 * rotary / (TRUNK.damping_time * springs[1:].max()), 6e-5)
    substeps = round(dt / step) if step else int(dt / stable) + 1
    stepper, time, tips = getattr(elastica, integrator)(), np.float64(0), []
    for now in pressure:
        half_bends = (np.repeat(drives(TRUNK, now), elements, axis=0) * leverage)[:, :3] * softness
        base_rest[:], rod.rest_kappa[:] = half_bends[0], (half_bends[1:] + half_bends[:-1]).T / size
        for _ in range(substeps):
            time = stepper.step(system, time, np.float64(dt / substeps))
        tips.append(rod.position_collection[:, -1] / TRUNK.length)
        if not abs(tips[-1]).max() < 2:
            return np.full((len(pressure), 3), np.nan)
    return np.array(tips)
