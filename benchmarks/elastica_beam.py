"""The beam as a Cosserat rod in PyElastica."""

import elastica
import numpy as np

INTEGRATORS = ("PositionVerlet", "PEFRL")


class _System(elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing):
    pass


class _Actuation(elastica.NoForces):
    """The pressure's moment at the tip, and the viscous bending moment, which PyElastica does not have."""

    def __init__(self, beam, pressure, dt, element):
        self.moments, self.dt = beam.moment_per_pressure * pressure, dt
        self.viscosity = beam.bending_stiffness * beam.damping_time / element

    def apply_torques(self, system, time=0.0):
        # The first director is z throughout.
        torques, spin = system.external_torques[0], system.omega_collection[0]
        viscous = self.viscosity * (spin[1:] - spin[:-1])
        torques[:-1] += viscous
        torques[1:] -= viscous
        torques[-1] += self.moments[min(int(time / self.dt), len(self.moments) - 1)]


def elastica_tips(beam, pressure, dt, payload, setting, radius=0.02):
    """The tip after each `dt`, over L. It is NaN if the run is unstable. A thinner rod needs shorter steps."""
    integrator, elements, step = setting
    modulus = beam.bending_stiffness / (np.pi * radius**4 / 4)
    density = beam.mass / (np.pi * radius**2 * beam.length)
    # The clamp holds the whole first element, so that one's middle is the base. This makes it second order.
    element = beam.length / (elements - 0.5)
    axes = np.array([-element / 2, 0, 0]), np.array([1.0, 0, 0]), np.array([0, 0, 1.0])
    rod = elastica.CosseratRod.straight_rod(
        elements, *axes, elements * element, radius, density, youngs_modulus=modulus, shear_modulus=modulus / 3
    )
    rod.shear_matrix *= 100  # Our beam neither stretches nor shears.
    rod.mass[-1] += payload
    system = _System()
    system.append(rod)
    system.constrain(rod).using(elastica.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,))
    system.add_forcing_to(rod).using(elastica.GravityForces, acc_gravity=np.array([0, -beam.gravity, 0]))
    system.add_forcing_to(rod).using(_Actuation, beam, pressure, dt, element)
    system.finalize()
    stepper, time, tips = getattr(elastica, integrator)(), np.float64(0), []
    for _ in pressure:
        for _ in range(round(dt / step)):
            time = stepper.step(system, time, np.float64(step))
        tips.append(rod.position_collection[:2, -1] / beam.length)
        if not abs(tips[-1]).max() < 2:
            return np.full((len(pressure), 2), np.nan)
    return np.array(tips)
