"""Touch without a touch sensor: the contact force that explains a beam's measured shape under its pressure.

Once the shape is known, statics is linear in a force F at the arc length a:

    EI (κ − κ₀) − c P − the weights' moment = (r(a) − r(s)) × F   for s < a, and 0 beyond.

The left side is also off by the sensor's noise, and by errors in the twin's gain, stiffness, weight and rest shape. All
are taken as Gaussian, so each place and usual size of the force gives a linear regression in closed form. Its evidence
weighs it against the others, and against there being no contact. An error in the gain bends the whole beam alike and a
force does not, so the shape tells the two apart.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import on_arrays
from softtwin.errors import InvalidValueError
from softtwin.physics.beam.model import Beam
from softtwin.physics.curves import legendre
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.material import stiffness_change
from softtwin.physics.runs import broadcast_rows, flattened

_CELLS, _MARKERS, _HIGHEST_ORDER = 48, 8, 5
_PLACES = np.linspace(0.25, 1.0, 49)
"""The fractions of the length at which a contact is sought. One that is nearer the clamp hardly bends the beam."""
_FORCES = np.array([0.5, 1.5, 5.0])
"""The sizes of a light, a middling and a firm force, in units of EI/L². Each is as likely."""
_FRICTION, _TIP_SLANT = 0.25, 0.4
"""The usual share of a force that lies along the beam: at its side, and at its tip."""
_REST_BEND = 0.2
"""The doubt about the bend at rest in rad, for each unit of `uncertainty`."""
_LEAST_NOISE = 3e-4
"""The error, over the length, that the cells and the places leave in a perfect measurement."""
_PIECE = 256


class Touch(NamedTuple):
    """The result of `estimate_touch`. Each array starts with the batch shape."""

    touching: Mask
    """Whether contact is more likely than not."""
    probability: Array
    """The probability of contact, from even odds."""
    force: Array
    """The force on the beam in N, of shape (..., 2). It is zero where the beam is not `touching`."""
    force_error: Array
    """The standard error of that force in N, if the beam is touching."""
    arc_length: Array
    """How far along the beam the force acts, in m, if the beam is touching."""


def estimate_touch(
    beam: Beam,
    pressure: ArrayLike,
    shape: Spiral,
    payload: ArrayLike = 0.0,
    *,
    noise: float | None = None,
    uncertainty: float = 0.05,
    at: float | None = None,
) -> Touch:
    """Estimate whether a beam at rest touches something, where, and with what force. Arrays broadcast to a batch.

    Args:
        pressure: in Pa gauge.
        shape: the measured shape, such as a result of `fit_spiral`. An order of 2 or 3 is best. One of order 0 stands
            for a sensor that measures only the bend from base to tip, and its contact is taken to be at the tip.
        payload: a known mass at the tip, in kg.
        noise: the standard deviation of the markers' positions, in m. For order 0 it is that of the bend times the
            length. The default is 0.2 % of the length.
        uncertainty: the relative standard deviation of the beam's gain, stiffness and weight. The material's creep and
            hysteresis are added to it.
        at: the arc length of the contact in m, if it is known.
    """
    if not isinstance(beam, Beam):
        raise InvalidValueError(f"beam must be a Beam, such as a twin's `beam`, got a {type(beam).__name__}")
    if not isinstance(shape, Spiral):
        raise InvalidValueError(f"shape must be a Spiral, such as fit_spiral returns, got a {type(shape).__name__}")
    if abs(shape.length / beam.length - 1) > 0.02:
        raise InvalidValueError(f"the shape is {shape.length:g} m long, and the beam is {beam.length:g} m long")
    pressure, payload = checks.finite("pressure", pressure), checks.finite("payload", payload, 0.0)
    checks.finite("the shape's curvature", shape.modes)
    spread = 2e-3 if noise is None else max(checks.positive("noise", noise) / beam.length, _LEAST_NOISE)
    uncertainty = checks.positive("uncertainty", uncertainty)
    places = _PLACES if shape.order else _PLACES[-1:]
    if at is not None:
        if checks.positive("at", at) > beam.length * (1 + 1e-9):
            raise InvalidValueError(f"at must be from 0 to the length, {beam.length:g} m, got {at:g}")
        places = np.array([min(at / beam.length, 1.0)])
    batch = checks.common_shape(pressure=pressure.shape, shape=shape.shape, payload=payload.shape)
    pressures, payloads, rows = (
        flattened(pressure, batch),
        flattened(payload, batch),
        broadcast_rows(shape.shape, batch),
    )
    modes, bases, found = shape.modes.reshape(-1, shape.order + 1), shape.base_angle.ravel(), np.empty((len(rows), 5))
    for first in range(0, len(rows), _PIECE):
        own = np.s_[first : first + _PIECE]
        curves = Spiral.from_modes(modes[rows[own]], 1.0, bases[rows[own]])
        found[own] = _regress(beam, curves, pressures[own], payloads[own], places, spread, uncertainty)
    found = found.reshape(*batch, 5)
    touching, unit = found[..., 0] > 0.5, beam.bending_stiffness / beam.length**2
    force = unit * found[..., 1:3] * touching[..., None]
    return Touch(touching, found[..., 0], force, unit * found[..., 3], beam.length * found[..., 4])


def _regress(
    beam: Beam, curves: Spiral, pressure: Array, payload: Array, places: Array, noise: float, uncertainty: float
) -> Array:
    """Return the probability, the force, its error and its place, in units of EI and L, for curves of unit length."""
    s, material = (np.arange(_CELLS) + 0.5) / _CELLS, beam.material
    points, ends = (curves.position(each) @ [1, 1j] for each in (s, np.r_[places, 1.0]))
    seen = _sensing(curves, s, points) / noise

    curvature, per_moment = curves.curvature(s), beam.length / beam.bending_stiffness
    bend = curvature - beam.rest_curvature * beam.length
    secant, tangent, _ = on_arrays(stiffness_change)(material.final_stiffness, material.transition_strain, abs(bend))
    elastic, seen = bend * (1 + secant), seen / (1 + tangent)[:, None]
    drive = per_moment * beam.moment_per_pressure * material.effective(pressure)[:, None] + 0 * s
    beyond = (points.real[:, ::-1].cumsum(axis=1)[:, ::-1] - points.real / 2) / _CELLS - (1 - s) * points.real
    weight = beam.mass * beyond + payload[:, None] * (ends[:, -1:] - points).real
    weight *= -beam.gravity * beam.length * per_moment

    # Creep and hysteresis can each be anywhere in their range.
    creep = (material.creep + material.slow_creep) / 2
    loop = material.hysteresis * material.hysteresis_width + material.friction
    loop += material.second_hysteresis * material.second_hysteresis_width
    stiffness_doubt, rest_doubt = np.hypot(uncertainty, creep), np.hypot(_REST_BEND * uncertainty, loop)
    doubts = seen @ np.stack(
        [uncertainty * drive, uncertainty * weight, stiffness_doubt * elastic, rest_doubt + 0 * drive], -1
    )
    seen = np.linalg.solve(np.linalg.cholesky(np.eye(seen.shape[1]) + doubts @ doubts.swapaxes(1, 2)), seen)
    misfit = (seen @ (elastic - drive - weight)[..., None])[:, None]

    # The unknowns are the force's parts across and along the beam, each over its usual size.
    along = np.exp(1j * curves.angle(places))
    forces = np.stack([1j * along, along * np.where(places < 1, _FRICTION, _TIP_SLANT)], axis=-1)
    acts = np.clip((places[:, None] - s) * _CELLS + 0.5, 0, 1)
    levers = ((ends[:, :-1, None] - points[:, None]) * acts) @ seen.swapaxes(1, 2)
    design = (levers.conj()[..., None] * forces[:, :, None]).imag
    odds = np.where(places < 1, 1 / max(len(places) - 1, 1), 1.0) / (min(len(places), 2) * len(_FORCES))
    forces, design = (np.concatenate([size * each for size in _FORCES], axis=1) for each in (forces, design))
    places, odds = np.tile([places, odds], len(_FORCES))
    precision, pull = np.eye(2) + design.swapaxes(2, 3) @ design, design.swapaxes(2, 3) @ misfit
    determinant = precision[..., 0, 0] * precision[..., 1, 1] - precision[..., 0, 1] ** 2
    covariance = precision[..., ::-1, ::-1] * [[1, -1], [-1, 1]] / determinant[..., None, None]
    mean = covariance @ pull
    evidence = 0.5 * ((pull * mean).sum(axis=(2, 3)) - np.log(determinant))
    evidence += np.log(odds)
    total = np.logaddexp.reduce(evidence, axis=1)
    shares, each = np.exp(evidence - total[:, None]), (forces * mean[..., 0]).sum(axis=-1)
    force = (shares * each).sum(axis=1)
    variances = (abs(forces) ** 2 * np.diagonal(covariance, axis1=2, axis2=3)).sum(axis=-1)
    error = np.sqrt(
        (shares * (variances + abs(each - force[:, None]) ** 2)).sum(axis=1) + abs(uncertainty * force) ** 2
    )
    return np.column_stack([0.5 + 0.5 * np.tanh(total / 2), force.real, force.imag, error, shares @ places])


def _sensing(curves: Spiral, s: Array, points: Array) -> Array:
    """Return the rows (curves, values, cells) that take a change of curvature to what the sensor sees of it.

    Markers see only the part of their own motion that a spiral of the fitted order can follow.
    """
    if curves.order == 0:
        return np.full((len(points), 1, _CELLS), 1 / _CELLS)
    markers = np.arange(1, _MARKERS + 1) / _MARKERS
    swings = 1j * ((curves.position(markers) @ [1, 1j])[..., None] - points[:, None]) * (s < markers[:, None]) / _CELLS
    moves = np.concatenate([swings.real, swings.imag], axis=1)
    followed = np.linalg.qr(moves @ legendre.values(s, min(curves.order, _HIGHEST_ORDER) + 1))[0]
    return np.asarray(followed.swapaxes(1, 2) @ moves)
