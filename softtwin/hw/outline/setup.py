"""Making an outline tracker from one picture and a few pixels: the base, the tip and the body."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d, median_filter

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.outline.edges import SIDES, Tip, find_edges, find_tip
from softtwin.hw.outline.midline import trace
from softtwin.hw.outline.ribbon import FRACTIONS, STATIONS, MissingBodyError, Ribbon
from softtwin.hw.outline.scene import difference
from softtwin.hw.outline.tracker import OutlineTracker, Sample
from softtwin.hw.outline.view import Frame, View
from softtwin.hw.tracking.pixels import Points, Raster, pairs
from softtwin.hw.tracking.setup import check_inside, checked_setup, doubles_back, placed
from softtwin.physics import Lens

_LENGTH, _HALF_WIDTH = 110.0, 4.0
"""The pixels that the body has at least in the small copy, if the picture has that many."""
_REACH = 1.35
"""How far from its base the body is looked for, in lengths."""
_GUESSES = (0.015, 0.03, 0.05, 0.08, 0.13)
"""The half widths from which the segmentation starts, as shares of the length."""
_AIM = 0.04
"""How far from the midline a click may be, as a share of the length."""
_FEWEST_PIXELS = 40
_SQUARE = math.radians(4)


def learn_outline(
    image: Image,
    base: ArrayLike,
    tip: ArrayLike,
    body: ArrayLike,
    length: float,
    lens: Lens | None = None,
    base_angle: float | None = None,
) -> OutlineTracker:
    """Make a tracker from one RGB picture of a bare actuator, best taken at rest.

    Args:
        base: the pixel (column, row) in the middle of the body where it leaves the clamp.
        tip: the pixel in the middle of its free end.
        body: one or more pixels on its midline, from base to tip. A smooth curve through all must stay on the body.
        length: from the base to the tip in this picture, in m.
        lens: the result of `calibrate_lens`. Without one, the camera is taken to face the plane squarely and not to
            distort, and the scale comes from `length`.
        base_angle: the direction of the clamp, in rad. If left out, it is read from the picture.
    """
    calibrated = lens is not None
    image, length, lens = checked_setup(image, length, lens)
    clicks = _clicks(image, base=base, body=body, tip=tip)
    span = _through(clicks).length
    if span < _FEWEST_PIXELS:
        raise InvalidValueError(f"the body is {span:.0f} pixels long in the picture, and needs {_FEWEST_PIXELS}")

    close = View(image, _frame(image, clicks, 0.35 * span, span / 200))
    found, square_tip = _segment(close, _through(close.frame.from_picture(clicks)))
    half_width = close.frame.step * float(found.half_widths.mean())
    step = max(min(span / _LENGTH, half_width / _HALF_WIDTH), span / 250)
    view = View(image, _frame(image, clicks[:1], _REACH * span, step))
    zoom, start = close.frame.step / view.frame.step, view.frame.from_picture(close.frame.to_picture(found.base))
    rest = Ribbon(start, zoom * found.length, found.angles, np.maximum(zoom * found.half_widths, 1))

    pixels = pairs(view.frame.to_picture(np.insert(rest.points, 1, start + 0.01 * rest.tangents[0])))
    points = lens.to_plane(pixels) @ (1, 1j)
    scale = float(abs(np.diff(points)).sum()) / length
    if calibrated and not 0.9 < scale < 1.1:
        raise InvalidValueError(
            f"by the chessboard the body is {1e3 * scale * length:.0f} mm long, not {1e3 * length:.0f} mm: check the "
            "length and the side of the squares, and that the board lay in the bending plane"
        )
    length, scale = (scale * length, 1.0) if calibrated else (length, scale)
    tracker = OutlineTracker(
        length=length,
        base_angle=float(np.angle(points[1] - points[0])) if base_angle is None else base_angle,
        lens=placed(lens, pixels[0], scale),
        sample=Sample.of(view, rest, square_tip),
    )
    try:
        tracker.measure(image)
    except MissingBodyError as error:
        raise InvalidValueError(f"the body is not found again in its own picture: {error}") from None
    return tracker


def _clicks(image: Image, **named: ArrayLike) -> Points:
    """Check the pixels that the user gave, and return them in order."""
    parts = {name: checks.vectors(name, pixels, 2).reshape(-1, 2) for name, pixels in named.items()}
    for name, pixels in parts.items():
        if name != "body" and len(pixels) != 1:
            raise InvalidValueError(f"{name} must be one pixel, got {len(pixels)}")
        for pixel in pixels:
            check_inside(image, name, pixel)
    clicks = np.concatenate(list(parts.values())) @ (1, 1j)
    if abs(np.diff(clicks)).min() < 2 or doubles_back(clicks).any():
        raise InvalidValueError("the body's pixels must lie between the base and the tip, apart and in that order")
    return np.asarray(clicks)


def _through(clicks: Points) -> Ribbon:
    """Return a smooth curve through the clicks. Through three of them, it is close to a circle's arc."""
    chords = np.diff(clicks)
    # The tangents at the ends are those of the circles through the first and the last three points.
    ends = chords[[0, -1]] / abs(chords[[0, -1]])
    if len(chords) > 1:
        ends *= np.exp(1j * np.angle((chords[[0, -2]] + chords[[1, -1]]) / chords[[1, -2]]))
    knots = np.concatenate([[0], abs(chords).cumsum()])
    steps = np.diff(CubicSpline(knots, clicks, bc_type=((1, ends[0]), (1, ends[1])))(np.linspace(0, knots[-1], 400)))
    arcs = abs(steps).cumsum()
    angles = np.interp(FRACTIONS * arcs[-1], arcs - abs(steps) / 2, np.unwrap(np.angle(steps)))
    return Ribbon(complex(clicks[0]), float(arcs[-1]), angles, np.zeros(STATIONS))


def _frame(image: Image, around: Points, margin: float, step: float) -> Frame:
    """Return the frame that holds some pixels and a margin around them, as far as the picture goes."""
    low = np.maximum(pairs(around).min(axis=0) - margin, 0).astype(int)
    high, step = np.minimum(pairs(around).max(axis=0) + margin, image.shape[1::-1]), max(step, 1.0)
    width, height = ((high - low) / step).astype(int).tolist()
    return Frame((int(low[0]), int(low[1])), (width, height), step)


def _segment(view: View, guess: Ribbon) -> tuple[Ribbon, bool]:
    """Find the body around a curve that lies on it, and whether its end face is square.

    Of several segmentations, it keeps the one with the clearest edges that has the curve in its middle. One that takes
    in a shadow is off to one side.
    """
    results = [_traced(view, guess._replace(half_widths=np.full(STATIONS, share * guess.length))) for share in _GUESSES]
    offsets = [abs(((body.points - guess.points) / guess.tangents).imag.mean()) for _, body, _ in results]
    scores = [result[0] for result in results] / (1 + np.square(np.array(offsets) / (_AIM * guess.length)))
    contrast, body, tip = results[scores.argmax()]
    if abs(body.points[-1] - guess.points[-1]) > 0.1 * guess.length + body.half_widths.mean():
        raise InvalidValueError("no body with two clear edges runs through these pixels to the tip")
    face = body.points[-1] + 1j * body.tangents[-1] * body.half_widths[-1] * np.array([[-0.5, 0, 0.5]])
    if np.median(_contrast(view, face, body.tangents[-1:], 0.03 * body.length)) < 0.2 * contrast:
        raise InvalidValueError("the body goes on beyond the tip's pixel: give the middle of its very end")
    return body, bool(abs(tip.angle - body.angles[-1]) < _SQUARE)


def _traced(view: View, guess: Ribbon) -> tuple[float, Ribbon, Tip]:
    """Segment the body by GrabCut from a guess of its width. Return its edges' contrast, the body and its tip."""
    shape, half_width = view.small.shape, float(guess.half_widths[0])
    labels = np.full(shape[:2], cv2.GC_BGD, np.uint8)
    labels[guess.with_length(1.06 * guess.length).mask(shape, half_width + 0.03 * guess.length) > 0] = cv2.GC_PR_BGD
    labels[guess.mask(shape) > 0] = cv2.GC_PR_FGD
    cv2.polylines(labels, [np.rint(pairs(guess.points[2:-3])).astype(np.int32)], False, cv2.GC_FGD, 2)
    cv2.setRNGSeed(0)
    cv2.grabCut(view.small, labels, None, None, None, 2, cv2.GC_INIT_WITH_MASK)  # type: ignore[call-overload]
    evidence: Raster = cv2.GaussianBlur((labels & 1).astype(np.float32) * 2 - 1, (3, 3), 0)
    body = guess
    for _ in range(2):
        widths = median_filter(find_edges(evidence, body).offsets.mean(axis=0), STATIONS // 2 + 1, mode="mirror")
        body = body._replace(half_widths=np.maximum(widths, 1.0))
        body, edges = trace(evidence, view, body, body, clamped=False)
    widths = gaussian_filter1d(median_filter(edges.offsets.mean(axis=0), STATIONS // 3, mode="mirror"), 3)
    body = body._replace(half_widths=np.maximum(widths, 1.0))
    outwards = 1j * body.tangents * SIDES
    steps = _contrast(view, body.points + outwards * body.half_widths, outwards)
    return math.prod(np.sqrt(steps).mean(axis=1)), body, find_tip(evidence, body, view)


def _contrast(view: View, points: Points, outwards: Points, reach: float = 1.5) -> Array:
    """Return the change of colour across a 2D array of points, from `reach` pixels inside to as many outside."""
    inner, outer = (view.colours(points + outwards * shift) for shift in (-reach, reach))
    return difference(inner, outer)
