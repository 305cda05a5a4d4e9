"""A trunk's inverse statics: the pressures for a tip position, and the tip force behind a shape."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError
from softtwin.physics.curves.backbone import Backbone
from softtwin.physics.curves.backbone_fit import Markers
from softtwin.physics.runs import broadcast_rows, flattened
from softtwin.physics.solvers.least_squares import minimise
from softtwin.physics.trunk.model import Trunk
from softtwin.physics.trunk.segment import rod_of
from softtwin.physics.trunk.statics import settle_trunks

_REACHED = 1e-4
"""The distance within which a goal counts as reached, as a fraction of the length."""
_SAMPLES, _RESTARTS = 256, 4
_PROGRESS = 3e-6
"""A descent toward a goal out of reach ends when its steps gain less than this fraction of the length."""
_ROUGH_NODES = 4


class Reach(NamedTuple):
    """The result of `inverse_statics`. Each array starts with the batch shape."""

    pressure: Array
    """The pressures in Pa gauge, of shape (..., chambers)."""
    shape: Backbone
    """The equilibrium under those pressures."""
    distance: Array
    """The distance from the tip to the goal, in m."""
    reached: Mask
    """Whether the goal is reached. Where it is not, `shape` is the nearest that the trunk comes."""


class TipForce(NamedTuple):
    """The result of `estimate_tip_force`."""

    force: Array
    """The force on the tip in N, in the base's frame, of shape (..., 3)."""
    shape: Backbone
    """The equilibrium under that force."""
    residual: Array
    """The RMS distance from that shape's markers to the measured ones, in m. It is large if the model is wrong."""


def inverse_statics(
    trunk: Trunk, goal: ArrayLike, max_pressure: float, payload: ArrayLike = 0.0, min_pressure: float = 0.0
) -> Reach:
    """Find the pressures that hold the tip at `goal`, in m, of shape (..., 3), or as near to it as they can.

    Many pressures may do so. These are the ones that a descent finds from a third of the pressure range.
    """
    goal, payload = checks.vectors("goal", goal, 3), checks.finite("payload", payload, 0.0)
    low = float(checks.shaped("min_pressure", checks.finite("min_pressure", min_pressure), ()))
    span = checks.positive("max_pressure", max_pressure) - low
    if span <= 0:
        raise InvalidValueError(f"min_pressure ({low:g} Pa) must be below max_pressure ({max_pressure:g} Pa)")
    shape = checks.common_shape(goal=goal.shape[:-1], payload=payload.shape)
    goals, payloads = flattened(goal, shape, 3), flattened(payload, shape)

    def descend(
        chosen: Indices, start: Array, tips: Callable[[Array, Array], Array], progress: float
    ) -> tuple[Array, Array]:
        def residuals(fractions: Array, problems: Indices) -> Array:
            found = tips(low + span * fractions, payloads[chosen[problems], None])
            return np.asarray((found - goals[chosen[problems], None]) / trunk.length)

        return minimise(residuals, start, 0.0, 1.0, progress=progress)

    def exact(pressure: Array, payload: Array) -> Array:
        return trunk.equilibrium(pressure, payload).tip

    fractions, misfit = descend(np.arange(len(goals)), np.full((len(goals), trunk.chambers), 1 / 3), exact, _PROGRESS)
    if len(missed := np.flatnonzero(misfit > _REACHED)):
        # A curled trunk can reach a point in several ways: try again from the nearest of some poses at its limits.
        rough = partial(rough_tips, trunk, count=_ROUGH_NODES)
        samples = np.random.default_rng(0).uniform(-1, 2, (_SAMPLES, trunk.chambers)).clip(0, 1)
        tips = rough(low + span * samples, np.median(payloads[missed]))
        nearest = np.argsort((tips**2).sum(axis=1) - 2 * goals[missed] @ tips.T, axis=1)[:, :_RESTARTS]
        ends, misfits = descend(missed.repeat(_RESTARTS), samples[nearest.ravel()], rough, 10 * _PROGRESS)
        best = np.nan_to_num(misfits, nan=np.inf).reshape(-1, _RESTARTS).argmin(axis=1)
        best += _RESTARTS * np.arange(len(missed))
        again, its_misfit = descend(missed, ends[best], exact, _PROGRESS)
        better = its_misfit < misfit[missed]
        fractions[missed[better]], misfit[missed[better]] = again[better], its_misfit[better]
    pressure = (low + span * fractions).reshape(*shape, trunk.chambers)
    misfit = misfit.reshape(shape)
    return Reach(pressure, trunk.equilibrium(pressure, payload), misfit * trunk.length, misfit <= _REACHED)


def rough_tips(trunk: Trunk, pressure: Array, payload: ArrayLike, count: int) -> Array:
    """Return the tips at rest under pressures (..., chambers), on a grid of `count` nodes in each segment.

    This is several times quicker than `Trunk.equilibrium`, and is not checked for accuracy. A tip is NaN where no
    equilibrium is found.
    """
    shape = pressure.shape[:-1]
    trunks = Batch(trunk.layout(count), math.prod(shape))
    loads = {"pressure": pressure.reshape(trunks.size, -1), "payload": np.broadcast_to(payload, shape).ravel()}
    trunks.write(**trunk.fields(count), **loads)
    settle_trunks(rod_of(trunk.segments, count), trunks)
    return trunks["tip"].reshape(*shape, 3)


def estimate_tip_force(
    trunk: Trunk,
    pressure: ArrayLike,
    points: ArrayLike,
    arc_lengths: ArrayLike,
    payload: ArrayLike = 0.0,
    offsets: ArrayLike = (0.0, 0.0, 0.0),
) -> TipForce:
    """Find the force on the tip that best explains the markers of a trunk at rest under known pressures and payload.

    `points`, `arc_lengths` and `offsets` are those of `fit_backbone`. One marker at the tip is enough. The force
    along a straight trunk shows only in its extension, so it is known least well.
    """
    pressure, payload = checks.vectors("pressure", pressure, trunk.chambers), checks.finite("payload", payload, 0.0)
    markers = Markers(points, arc_lengths, offsets, trunk.length)
    shape = checks.common_shape(pressure=pressure.shape[:-1], payload=payload.shape, points=markers.shape)
    pressures, payloads = flattened(pressure, shape, trunk.chambers), flattened(payload, shape)
    rows = broadcast_rows(markers.shape, shape)
    unit = 3 * np.min(trunk.segments[0].bending_stiffness) / trunk.length**2

    def residuals(forces: Array, problems: Indices) -> Array:
        curves = trunk.equilibrium(pressures[problems, None], payloads[problems, None], unit * forces)
        return markers.residuals(curves, rows[problems])

    forces, _ = minimise(residuals, np.zeros((len(rows), 3)))
    residual = markers.rms(trunk.equilibrium(pressures, payloads, unit * forces), rows).reshape(shape)
    force = unit * forces.reshape(*shape, 3)
    return TipForce(force, trunk.equilibrium(pressure, payload, force), residual)
