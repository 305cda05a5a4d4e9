"""The trunk in SoRoMoX, as pieces of constant strain."""

import functools
import os

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax
import jax.numpy as jnp
import numpy as np
from soromox.systems import PCS, LinkSpec, PCSStructure

from tests.trunk_references import chamber_loads, section

jax.config.update("jax_enable_x64", True)

INTEGRATORS = ("implicit Euler", "extrapolated Euler")
"""SoRoMoX's own integrators are explicit, and this trunk's damping would limit their steps to microseconds. These two
are written on its equations of motion, and are implicit in stiffness and damping."""

_ORDER = [2, 0, 1]
"""Our axes in SoRoMoX's order, in which a rod points along x."""
_POINT = 1e-5
"""The length and the radius of the link that stands for the payload, in m."""


def _link(length, mass, radius, stiffness=(1.0, 1.0, 1.0, 1.0)):
    return LinkSpec.circular(
        length=length,
        radius=float(radius),
        density=float(mass / (np.pi * radius**2 * length)),
        reference_strain=[0, 0, 0, 1.0, 0, 0],
        stiffness=length * np.diag([*np.take(stiffness, [*_ORDER, 3]), 1.0, 1.0]),
    )


@functools.cache
def _simulator(trunk, payload, pieces, integrator):
    """The compiled function from pressures (T, B, chambers), dt and the steps in it, to the tips over L."""
    links, active, loads, first = [], [], [], 0
    for segment in trunk.segments:
        length, own = segment.length / pieces, chamber_loads(segment)
        for middle in (np.arange(pieces) + 0.5) / pieces:
            stiffness, leverage, density, radius = section(segment, middle)
            links.append(_link(length, density * length, radius, stiffness))
            active += [True] * 4 + [False] * 2
            loads.append(np.zeros((4, trunk.chambers)))
            loads[-1][:, first : first + len(own)] = length * (own * leverage).T[[*_ORDER, 3]]
        links.append(_link(segment.connector_length, segment.connector_mass, segment.radius * segment.taper))
        active, first = active + [False] * 6, first + len(own)
    robot = PCS.from_links(
        [*links, _link(_POINT, payload, _POINT)],
        structure=PCSStructure(num_gauss_points=2, strain_selector=jnp.array(active + [False] * 6)),
        gravity=jnp.take(jnp.array(trunk.gravity), jnp.array(_ORDER)),
        base_pose=jnp.array([0, 0, 0, 1.0, 0, 0, 0]),
    )
    loads, springs = np.vstack(loads), robot.stiffness_matrix()

    def euler(state, drive, step):
        (q, rates), lag = state, trunk.damping_time + step
        mass, coriolis, gravity = robot.dynamics_terms(q, rates)
        forces = drive - coriolis - gravity - springs @ (q + lag * rates)
        rates = rates + step * jax.scipy.linalg.solve(mass + step * lag * springs, forces, assume_a="pos")
        return jnp.stack([q + step * rates, rates])

    def extrapolated(state, drive, step):
        return 2 * euler(euler(state, drive, step / 2), drive, step / 2) - euler(state, drive, step)

    def one(pressure, dt, steps):
        def sample(state, now):
            take = extrapolated if integrator == INTEGRATORS[1] else euler
            state = jax.lax.fori_loop(0, steps, lambda _, state: take(state, loads @ now, dt / steps), state)
            return state, robot.forward_kinematics_tips(state[0])[-2, :3, 3][np.argsort(_ORDER)] / trunk.length

        return jax.lax.scan(sample, jnp.zeros((2, len(loads))), pressure)[1]

    batch = jax.jit(jax.vmap(one, (1, None, None), 1))
    return functools.cache(lambda shape: batch.lower(np.zeros(shape), 0.0, 1).compile())


def soromox_tips(trunk, payload, dt, setting, pressure):
    """A function that returns the tip after each `dt`, over L, for pressures (T, B, chambers)."""
    compiled = _simulator(trunk, payload, setting.links, setting.integrator)(pressure.shape)
    return lambda: np.asarray(compiled(pressure, dt, round(dt / setting.step)))
