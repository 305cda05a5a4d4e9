"""Making a tracker for a real camera: colours from a sample picture, and metres from a chessboard or the body."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.appearance import MAX_DECOYS, Learned, Likeness
from softtwin.hw.markers.backdrop import learn_backdrop
from softtwin.hw.markers.blobs import Blobs
from softtwin.hw.markers.chain import BASE_RANGE, measure_arcs
from softtwin.hw.markers.clicks import clicked_blobs
from softtwin.hw.markers.colours import to_hex
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.hw.tracking.pixels import Points
from softtwin.hw.tracking.setup import checked_setup, doubles_back, placed
from softtwin.physics import FittedSpiral, Lens, MarkerLayout, fit_spiral

_MOST_MARKERS = 16
_MAX_GAP_RATIO = 1.4
"""How much longer or shorter than its fractions say a gap between two markers may be."""
_MAX_KINK = 0.5
"""How far a chord between two markers may point from a smooth curve, in rad."""
_TOLERANCE = 0.04
"""A learned tracker's least `tolerance`. Real markers sit beside the neutral axis, so their spacing changes."""
_ALIKE = 7.0
"""The cost below which another spot looks like a marker."""
_MAX_BOARD_ERROR = 1.5
"""The mean reprojection error in pixels past which the corners cannot be those of a flat board."""


def learn_tracker(
    image: Image,
    near: ArrayLike,
    length: float,
    fractions: Sequence[float] | None = None,
    lens: Lens | None = None,
    base_angle: float | None = None,
    clamped: bool = True,
) -> MarkerTracker:
    """Make a tracker from one RGB picture of the actuator, best taken nearly straight.

    Args:
        near: a pixel (column, row) in or near each marker, base first.
        length: the body's length, in m.
        fractions: the markers' arc lengths as shares of the length. If left out, they are measured, and the last
            marker is the tip, unless five markers are spaced like the default ones with their pointer.
        lens: the result of `calibrate_lens`. Without one, the camera is taken to face the plane squarely and not to
            distort, and the scale comes from `length`.
        base_angle: the direction of the clamp, in rad. If left out, it is read from the picture.
        clamped: whether the base stays in its place in every picture.
    """
    near, has_fractions = checks.vectors("near", near, 2).reshape(-1, 2), fractions is not None
    image, length, camera = checked_setup(image, length, lens)
    if fractions is not None and len(near) != len(fractions):
        raise InvalidValueError(f"give one pixel for each of the {len(fractions)} markers, base first; got {len(near)}")
    checks.whole("the number of markers", len(near), 3, _MOST_MARKERS)
    advice = "Check the order of the pixels" + ", and the base angle" * (base_angle is not None)
    default, names = MarkerLayout(), tuple(f"marker {index + 1}" for index in range(len(near)))
    blobs = clicked_blobs(image, near, names)
    for turn in np.flatnonzero(doubles_back(blobs.pixels @ (1, 1j))):
        raise InvalidValueError(f"the markers double back at {names[turn + 1]}: check the order of the pixels")
    if fractions is None:
        fractions = _measured_fractions(camera.to_plane(blobs.pixels))
        names = default.names if fractions == default.fractions else names
    layout = MarkerLayout(
        names=names, fractions=tuple(fractions), colours=tuple(map(to_hex, blobs.colour)), diameter=1e-3
    )

    def through(points: Array, arcs: ArrayLike = layout.fractions) -> FittedSpiral:
        order = min(len(points) - 3, 2 + len(points) // 8)
        first, second = np.diff(points[:3] @ (1, 1j))
        turn, direction = float(np.angle(second / first)), base_angle
        if direction is None and abs(turn) > 1:  # On so tight a curl, the fit would extrapolate too far.
            direction = float(np.angle(first)) - turn / 2
        return fit_spiral(points, np.multiply(arcs, length), order, direction, noise=1.0, length=length)

    scale = measure_arcs(camera.to_plane(blobs.pixels) @ (1, 1j))[-1] / (layout.fractions[-1] * length)
    camera = placed(camera, blobs.pixels[0], 1.0 if lens else scale)
    points = camera.to_plane(blobs.pixels)
    spacing, sizes = measure_arcs(points @ (1, 1j)) / length, blobs.diameter / camera.scale(points) / length
    _check_spacing(layout, spacing)
    smooth = layout.replace(fractions=np.r_[spacing[:-1], max(spacing[-1], 1)]).on(through(points, spacing))
    kinks = np.angle(np.diff(points @ (1, 1j)) / np.diff(smooth @ (1, 1j)))
    if abs(kinks).max() > _MAX_KINK:
        raise InvalidValueError(f"{names[1 + abs(kinks).argmax()]} is out of line with its neighbours. {advice}")
    curve, diameter = through(points), float(np.median(sizes))
    tracker = MarkerTracker(
        length=length,
        base_angle=float(curve.base_angle),
        roundness=round(min(0.75, blobs.roundness.min()), 2),
        tolerance=round(min(_TOLERANCE + float(curve.residual) / length, 0.2), 3),
        clamped=clamped,
        markers=layout.replace(diameter=round(min(diameter, *np.diff(layout.fractions) - 1e-4), 4)),
        lens=camera,
        learned=Learned(
            spacing=spacing.round(4),
            kinks=np.radians(np.degrees(np.r_[0, kinks]).round(1) + 0.0),
            sizes=(sizes / diameter).round(2),
            surroundings=_body_colours(image, blobs),
            backdrop=learn_backdrop(image, blobs.pixels) if clamped else "",
        ),
    )
    like = tracker.search(image, is_thorough=True).likeness
    if not has_fractions:
        _check_last(image, blobs, like)
    tracker = tracker.replace(learned={"decoys": _decoys(like, blobs)})
    search = tracker.search(image)
    is_found = np.linalg.norm(search.pixels - blobs.pixels, axis=1) < 0.3 * blobs.diameter
    if not is_found.all():
        search = search._replace(
            picks=[pick if found else None for pick, found in zip(search.picks, is_found, strict=True)]
        )
        raise InvalidValueError(
            f"the tracker does not find all markers again in its own picture: {tracker.diagnosis(image, search)}. "
            f"{advice}"
        )
    tracker.measure(image)
    return tracker


def _measured_fractions(points: Array) -> tuple[float, ...]:
    """Return the fractions of markers whose last is at the tip, or the default ones if the markers match them."""
    arcs, default = measure_arcs(points @ (1, 1j)), MarkerLayout().fractions
    if len(arcs) == len(default) and abs(np.diff(arcs / arcs[3] - default)).max() < 0.05:
        return default
    return tuple((arcs / arcs[-1]).round(4).tolist())


def _check_spacing(layout: MarkerLayout, spacing: Array) -> None:
    """Refuse markers whose measured gaps are far from those of their fractions."""
    errors = abs(np.log(np.diff(spacing) / np.diff(layout.fractions)))
    if errors.max() > math.log(_MAX_GAP_RATIO):
        gap = errors.argmax()
        raise InvalidValueError(
            f"{layout.names[gap]} and {layout.names[gap + 1]} are {np.diff(spacing)[gap]:.2f} of the length apart, "
            f"but their fractions are {np.diff(layout.fractions)[gap]:.2f} apart. Check the order of the pixels, the "
            "length and the fractions, or leave the fractions out to have them measured"
        )


def _body_colours(image: Image, blobs: Blobs) -> tuple[str, ...]:
    """Return the body's colour around each marker that sits on the body, and "" for the others.

    A marker sits on the body if most of what surrounds it has one colour, which other markers share, and which goes
    on towards the previous marker but not far to both sides. What surrounds any other marker is background, and changes
    as the body moves. The base marker needs no such check, because its place identifies it.
    """
    centres = blobs.pixels @ (1, 1j)
    chords, result = np.diff(centres), []
    colours = np.median(blobs.ring, axis=1)
    for marker, (centre, ring, colour) in enumerate(zip(centres, blobs.ring, colours, strict=True)):
        chord = chords[marker - 1]
        across = 1j * chord / abs(chord) * abs(chords).sum() * np.r_[-0.3:-0.1:8j, 0.1:0.3:8j]
        is_along = _share(colour, _between(image, centre, centre - chord)) > 0.5 and _share(colour, colours) > 0.4
        is_backdrop = _share(colour, _colours_at(image, centre + across)) >= 0.8
        is_on_body = marker and _share(colour, ring) > 0.7 and is_along and not is_backdrop
        result.append(to_hex(colour) if is_on_body else "")
    return tuple(result)


def _share(colour: Array, seen: Array) -> float:
    """Return the share of the colours `seen` that are like this one."""
    return float(np.mean(np.linalg.norm(seen - colour, axis=1) < 15 + 0.12 * np.linalg.norm(colour)))


def _colours_at(image: Image, points: Points) -> Array:
    rows, columns = points.imag.clip(0, image.shape[0] - 1), points.real.clip(0, image.shape[1] - 1)
    return image[rows.astype(int), columns.astype(int)].astype(float)


def _between(image: Image, start: complex, end: complex) -> Array:
    """Return the colours along the middle of the gap between two markers."""
    return _colours_at(image, start + (end - start) * np.linspace(0.3, 0.7, 9))


def _check_last(image: Image, markers: Blobs, like: Likeness) -> None:
    """Refuse a last marker beyond which the body goes on to another one. It would be taken for the tip."""
    *_, before, last = centres = markers.pixels @ (1, 1j)
    body, turn = np.median(_between(image, before, last), axis=0), np.angle(np.divide(*np.diff(centres)[:-3:-1]))
    for candidate in like.candidates()[-1]:
        spot = complex(*like.blobs.pixels[candidate.blob])
        is_next = abs((spot - last) / (last - before) - np.exp(1j * turn)) < 0.25
        if is_next and candidate.cost < _ALIKE and _share(body, _between(image, last, spot)) > 0.5:
            raise InvalidValueError(
                f"the body seems to go on to another marker at ({spot.real:.0f}, {spot.imag:.0f}). The last marker "
                "must be on the tip: add that one, or give the fractions if it is not a marker"
            )


def _decoys(like: Likeness, markers: Blobs) -> list[list[float]]:
    """Return the pixels of the other things in the setup picture that look like a marker, nearest to the base first."""
    is_alike = like.colour_cost + like.surroundings_cost < _ALIKE
    is_alike[:, 0] &= np.abs(like.positions) < 2 * BASE_RANGE
    pixels = like.blobs.pixels[is_alike.any(axis=1)]
    distances = np.linalg.norm(pixels[:, None] - markers.pixels, axis=2)
    order = np.argsort(distances[:, 0])
    return pixels[order[(distances > 0.7 * markers.diameter).all(axis=1)[order]]][:MAX_DECOYS].round(1).tolist()


def calibrate_lens(image: Image, corners: tuple[int, int], square: float) -> Lens:
    """Calibrate a lens from a picture of a chessboard that lies in the bending plane and fills much of the view.

    `corners` counts its inner corners each way, and `square` is a square's side in m. The plane's y axis is
    the picture's up, at its centre.
    """
    columns, rows = (checks.whole("the board's inner corners", count, 3, 100) for count in corners)
    found, seen = cv2.findChessboardCornersSB(
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (columns, rows), flags=cv2.CALIB_CB_ACCURACY
    )
    if not found:
        raise InvalidValueError(f"no chessboard with {columns} by {rows} inner corners is wholly in the picture")
    pixels = seen.reshape(-1, 2).astype(float)
    board = checks.positive("square", square) * np.mgrid[:columns, :rows].T.reshape(-1, 2)
    plain = Lens(width=image.shape[1], height=image.shape[0], homography=tuple(np.eye(3).ravel()))

    def lens_of(values: Array) -> Lens:
        return plain.replace(homography=(*values[:8], 1.0), distortion=values[8])

    start = np.append(cv2.findHomography(board, plain.to_plane(pixels))[0].ravel()[:8], 0.0)
    bounds = [-np.inf] * 8 + [-0.5], [np.inf] * 8 + [0.2]
    fit = least_squares(lambda values: (lens_of(values).to_pixels(board) - pixels).ravel(), start, bounds=bounds)
    if (error := abs(fit.fun).mean()) > _MAX_BOARD_ERROR * max(1, plain.height / 480):
        raise InvalidValueError(f"the board's corners are {error:.1f} pixels from those of a flat board")
    lens = lens_of(fit.x)
    centre, right, above = lens.to_plane(np.array([plain.width, plain.height]) / 2 + [(0, 0), (1, 0), (0, -1)])
    up = (above - centre) / np.linalg.norm(above - centre)
    across = np.array([up[1], -up[0]])
    across *= np.sign(across @ (right - centre))
    return lens.moved(np.vstack([np.column_stack([across, up, centre]), (0, 0, 1)]))
