"""Measuring a round patch from its edge, to a fraction of a pixel.

Rays leave the patch's centre, and each stops where the colour departs from the patch's own. That needs no threshold
and no uniform background, and a glint inside the patch does not move the edge. Seen from a point (a, b) off its
centre, a circle has the radius r + a cos θ + b sin θ, which is fitted with outliers ignored, so that a shadow, a cable
or a finger may spoil a part of the edge. A patch that is no circle, such as an oval or a square, gets the centre about
which it is symmetric.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import inlined, kernel, subroutine

SECTORS = 8
"""The number of colours that are read around a patch."""

_Colour = tuple[float, float, float]

_RAYS, _STEPS, _PASSES = 24, 20, 4
_COS, _SIN = np.cos(2 * np.pi / _RAYS * np.arange(_RAYS)), np.sin(2 * np.pi / _RAYS * np.arange(_RAYS))
_START, _STEP = 0.3, 0.08
"""The first sample of a ray and the distance between its samples, in radii."""
_GLINTS = 8
"""The number of a ray's samples that may lie on a glint."""
_SHADING = 0.86
"""The share of a squared colour difference that is ignored where light and shade alone can cause it."""
_MIN_CIRCLE = 0.7
"""The share of the edge that must lie on one circle for the patch to count as that circle."""
_ROUGHNESS = 0.2
"""How far a real marker's edge may be from its outline, in radii. Colour bleeds further into dark surroundings."""
_RADII, _ODD, _PROFILE, _INSIDE = range(4)
"""The rows of the work array. The last is the first of three."""


def measure_edges(image: NDArray[np.uint8], points: Array, diameter: float) -> tuple[Array, Array, Array]:
    """Measure the patch around each point (n, 2) of an RGB image, from a guess of its diameter in pixels.

    Returns:
        The patches' columns, rows, diameters, roundness and support, of shape (n, 5); their colours (n, 3); and
        the colours around them (n, SECTORS, 3). The support is the share of the edge that was found where it belongs.
    """
    shapes, colours, rings = np.zeros((len(points), 5)), np.zeros((len(points), 3)), np.zeros((len(points), SECTORS, 3))
    shapes[:, :2], shapes[:, 2] = points, diameter
    _measure(image, np.empty((_INSIDE + 3, _RAYS)), shapes, colours, rings)
    return shapes, colours, rings


@inlined
def _sample(image: Any, x: float, y: float) -> _Colour:
    """Return the colour at a point, by bilinear interpolation. The picture's border goes on beyond it."""
    x, y = min(max(x, 0.0), image.shape[1] - 1.001), min(max(y, 0.0), image.shape[0] - 1.001)
    column, row = int(x), int(y)
    left, top, right, bottom = np.uintp(column), np.uintp(row), np.uintp(column + 1), np.uintp(row + 1)
    u, v = x - column, y - row
    a, b, c, d = (1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v
    p, q, r, s = image[top, left], image[top, right], image[bottom, left], image[bottom, right]
    return (
        a * p[0] + b * q[0] + c * r[0] + d * s[0],
        a * p[1] + b * q[1] + c * r[1] + d * s[1],
        a * p[2] + b * q[2] + c * r[2] + d * s[2],
    )


@inlined
def _shade_axis(colour: _Colour) -> _Colour:
    """Return the direction in which light and shade move a colour, scaled for `_distance`."""
    red, green, blue = colour[0] + 200, colour[1] + 200, colour[2] + 200  # Halfway to grey, as glare would have it.
    scale = math.sqrt(_SHADING / (red * red + green * green + blue * blue))
    return scale * red, scale * green, scale * blue


@inlined
def _distance(seen: _Colour, colour: _Colour, axis: _Colour) -> float:
    """Return the distance between two colours, in which a lighter or darker shade of `colour` counts less."""
    red, green, blue = seen[0] - colour[0], seen[1] - colour[1], seen[2] - colour[2]
    return math.sqrt(red * red + green * green + blue * blue - (red * axis[0] + green * axis[1] + blue * axis[2]) ** 2)


@subroutine
def _ranked(values: Any, rank: int) -> float:
    """Return the value that has this index when the values are sorted."""
    result = -math.inf
    for value in values:
        below = 0
        for k in range(len(values)):
            below += values[k] < value
        if below <= rank:
            result = max(result, value)
    return result


@subroutine
def _read_inside(image: Any, x: float, y: float, radius: float, work: Any) -> tuple[_Colour, float]:
    """Return the patch's median colour, and the lower tercile of the distances from it."""
    red, green, blue, distances = work[_INSIDE], work[_INSIDE + 1], work[_INSIDE + 2], work[_PROFILE]
    for ray in range(_RAYS):
        reach = radius * (0.66 if ray % 3 else 0.4)
        red[ray], green[ray], blue[ray] = _sample(image, x + reach * _COS[ray], y + reach * _SIN[ray])
    colour = _ranked(red, _RAYS // 2), _ranked(green, _RAYS // 2), _ranked(blue, _RAYS // 2)
    axis = _shade_axis(colour)
    for ray in range(_RAYS):
        distances[ray] = _distance((red[ray], green[ray], blue[ray]), colour, axis)
    return colour, _ranked(distances, _RAYS // 3)


@inlined
def _edge(profile: Any, noise: float, focus: float) -> float:
    """Return where a ray's colour leaves the patch's, in radii, or NaN if it does not.

    Of several steps it prefers one that is steep, starts from the patch's own colour, and is near one radius. `focus`
    is the weight of the last.
    """
    for k in range(_GLINTS - 1, -1, -1):  # A ray that returns to the patch's colour has only crossed a glint.
        profile[k] = min(profile[k], profile[k + 1])
    best, found, scale = 0.0, 0, 15 + 2 * noise
    before, rise = 0.0, profile[3] - profile[0]
    for k in range(2, _STEPS - 2):
        before, rise = rise, profile[k + 2] - profile[k - 2]
        after = profile[k + 3] - profile[k - 1] if k + 3 < _STEPS else 0.0
        if rise > 3 + 0.4 * noise and rise >= before and rise >= after:
            remoteness = 1 + focus * (_START + _STEP * k - 1) ** 2
            score = rise / ((rise + scale) * (2 * scale + profile[max(k - 3, 0)]) * remoteness)
            if score > best:
                best, found = score, k
    return _START + _STEP * _halfway(profile, found) if found else math.nan


@inlined
def _halfway(profile: Any, within: int) -> float:
    """Return the index at which the step around `within` reaches half of its height, however blurred it is."""
    foot, top = within - 1, within + 1
    steepest = (profile[top] - profile[foot]) / 2
    while top < _STEPS - 1 and profile[top + 1] - profile[top] > 0.15 * steepest:
        steepest, top = max(steepest, profile[top + 1] - profile[top]), top + 1
    while foot > 0 and profile[foot] - profile[foot - 1] > 0.15 * steepest:
        foot -= 1
    half = (profile[foot] + profile[top]) / 2
    for k in range(foot, top):
        if profile[k] < half <= profile[k + 1]:
            return k + (half - profile[k]) / (profile[k + 1] - profile[k])
    return math.nan


@subroutine
def _fit(radii: Any, tolerance: float) -> tuple[float, float, float, float]:
    """Fit r + a cos θ + b sin θ to radii that may be NaN or outliers. Return r, a, b and the share that fits."""
    best, r, a, b = 0.0, 1.0, 0.0, 0.0
    for ray in range(_RAYS):  # Each start passes through two opposite rays and the one between them.
        mean = (radii[ray] + radii[(ray + _RAYS // 2) % _RAYS]) / 2
        along, across = radii[ray] - mean, radii[(ray + _RAYS // 4) % _RAYS] - mean
        if math.isnan(across):
            continue
        x, y, score = along * _COS[ray] - across * _SIN[ray], along * _SIN[ray] + across * _COS[ray], 0.0
        for k in range(_RAYS):
            closeness = tolerance**2 - (radii[k] - mean - x * _COS[k] - y * _SIN[k]) ** 2
            score += closeness if closeness > 0 else 0.0
        if score > best:
            best, r, a, b = score, mean, x, y
    inliers = 0
    for _ in range(5 if best else 0):
        total, dr, da, db, inliers = 1e-9, 0.0, 0.0, 0.0, 0
        for k in range(_RAYS):
            residual = radii[k] - r - a * _COS[k] - b * _SIN[k]
            if abs(residual) < 1.5 * tolerance:
                weight = (1 - (residual / (1.5 * tolerance)) ** 2) ** 2
                total, inliers, pull = total + weight, inliers + (abs(residual) < tolerance), weight * residual
                dr, da, db = dr + pull, da + pull * _COS[k], db + pull * _SIN[k]
        r, a, b = r + dr / total, a + 2 * da / total, b + 2 * db / total
    return r, a, b, inliers / _RAYS


@subroutine
def _fit_shape(work: Any, tolerance: float) -> tuple[float, float, float, float, float]:
    """Fit a circle, or else a symmetric shape, to the edge. Return r, a, b, the support and the roundness."""
    radii, odd, widths = work[_RADII], work[_ODD], work[_PROFILE]
    r, a, b, share = _fit(radii, tolerance)
    support = 0.0
    for ray in range(_RAYS):
        support += (abs(radii[ray] - r - a * _COS[ray] - b * _SIN[ray]) < _ROUGHNESS) / _RAYS
    if share >= _MIN_CIRCLE:
        return r, a, b, support, 1.0
    count = 0
    for ray in range(_RAYS):
        opposite = radii[(ray + _RAYS // 2) % _RAYS]
        odd[ray] = (radii[ray] - opposite) / 2
        if ray < _RAYS // 2 and not math.isnan(odd[ray]):
            widths[count], count = (radii[ray] + opposite) / 2, count + 1
    _, x, y, symmetry = _fit(odd, 0.75 * _ROUGHNESS)
    if count < 4 or symmetry < share:
        return r, a, b, share, share
    narrow, wide = _ranked(widths[:count], 1), _ranked(widths[:count], count - 2)
    return math.sqrt(narrow * wide), x, y, symmetry, narrow / wide


@kernel
def _measure(image: Any, work: Any, shapes: Any, colours: Any, rings: Any) -> None:
    radii, profile = work[_RADII], work[_PROFILE]
    for patch in range(len(shapes)):
        shape = shapes[patch]
        x, y, radius = shape[0], shape[1], shape[2] / 2
        for attempt in range(_PASSES):
            colour, noise = _read_inside(image, x, y, radius * (1.0 if attempt else 0.85), work)
            colours[patch, 0], colours[patch, 1], colours[patch, 2] = colour
            axis = _shade_axis(colour)
            for ray in range(_RAYS):
                for k in range(_STEPS):
                    reach = radius * (_START + _STEP * k)
                    profile[k] = _distance(_sample(image, x + reach * _COS[ray], y + reach * _SIN[ray]), colour, axis)
                radii[ray] = _edge(profile, noise, 12.0 if attempt else 1.0)
            r, a, b, shape[4], shape[3] = _fit_shape(work, max(0.08 if attempt else 0.14, 0.4 / radius))
            if shape[4] < 0.45 or not 0.4 < r < 2:
                shape[4] = 0.0
                break
            x, y, radius = x + radius * a, y + radius * b, radius * r
            if attempt and abs(a) + abs(b) + abs(r - 1) < 0.06:
                break
        shape[0], shape[1], shape[2] = x, y, 2 * radius
        for ray in range(_RAYS if shape[4] else 0):
            reach, sector = 1.3 * radius + 1, rings[patch, ray * SECTORS // _RAYS]
            seen = _sample(image, x + reach * _COS[ray], y + reach * _SIN[ray])
            for channel in range(3):
                sector[channel] += seen[channel] * (SECTORS / _RAYS)
