"""Reading an actuator's markers from a table or an imported recording, and finding where they sit along it."""

import logging

import numpy as np
from numpy.polynomial import polynomial

from softtwin.checks import Array
from softtwin.data.trials import Trial, load_trials
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.physics import MarkerLayout
from softtwin.rig import Origin

_FEWEST, _MOST = 3, 16
"""The fewest and the most markers that a model can have, counting the base."""
_STILL = 0.1
"""A first marker is the base if it moves by less than this share of the next one's motion."""
_NEAREST = 0.02
"""The share of the length within which two points are the same."""
_MAX_RESIDUAL = 0.03
"""A table is refused if its markers' median distance from a smooth curve exceeds this share of the length."""


def read_markers(path: FilePath) -> tuple[MarkerTracker, Origin, Array, Array, Array]:
    """Return a tracker that describes the markers, the data's origin, and the markers, pressures and payloads.

    The markers have the shape (N, M, 2), in m from the base, which comes first. The tracker's lens is of no camera.
    """
    trials = load_trials(path, "bend")
    if trials[0].markers is None:
        raise InvalidValueError(
            f"{path} has fewer than two markers along the body: give a table with the columns marker1_x, marker1_y, "
            "marker2_x and so on, each with its unit, or make a data set with softtwin collect bend"
        )
    if trials[0].base_angle is not None and np.ptp(np.hstack([np.asarray(each.base_angle) for each in trials])):
        raise InvalidValueError(f"the base_angle in {path} changes, and a model is of one mounting")
    markers = _from_base(np.concatenate([_points(trial) for trial in trials]), path)
    count = markers.shape[1]
    if not _FEWEST <= count <= _MOST:
        raise InvalidValueError(f"{path} has {count - 1} markers beyond the base, and a model takes 2 to {_MOST - 1}")
    tracker = _tracker_for(markers, path)
    kept = np.isnan(markers[..., 0]).sum(axis=1) <= tracker.most_hidden
    if not kept.all():
        logging.getLogger("softtwin").warning("%s: left out %d rows that show too few markers", path, (~kept).sum())
    pressure, payload = (np.concatenate([getattr(each, name) for each in trials]) for name in ("pressures", "payload"))
    return tracker, trials[0].origin, markers[kept], pressure[kept, 0], payload[kept]  # type: ignore[return-value]


def _points(trial: Trial) -> Array:
    """Return a trial's markers in the bending plane, followed by its tip."""
    markers = np.asarray(trial.markers)
    trial.layout.from_markers(markers[:, -1], None)  # This refuses motion out of the plane.
    tip = trial.outputs[:, None, trial.layout.outputs_in("m")]
    return np.concatenate([markers[..., :2], tip], axis=1)


def _from_base(points: Array, path: FilePath) -> Array:
    """Return the points relative to the base: the first marker if it stands still, and otherwise the origin."""
    points = points[:, :-1] if np.isnan(points[:, -1]).all() else points
    hidden = np.asarray(np.isnan(points).any(axis=-1) | ~points.any(axis=-1))
    hidden[:, 0] &= bool(np.nan_to_num(points[:, 0]).any())  # A base that is always at the origin is not hidden.
    points = np.where(hidden[..., None], np.nan, points)
    if not len(whole := points[np.isfinite(points).all(axis=(1, 2))]):
        raise InvalidValueError(f"no row of {path} shows all of its markers")
    gaps = np.median(np.linalg.norm(np.diff(whole, axis=1), axis=-1), axis=0)
    if gaps[-1] < _NEAREST * gaps.sum():  # The tip's columns repeat the last marker.
        points = points[:, :-1]
    first, second = np.linalg.norm(whole[:, :2].std(axis=0), axis=-1)
    base = np.median(whole[:, 0], axis=0)
    if first < _STILL * second or np.linalg.norm(base) < _NEAREST * gaps.sum():
        return np.asarray(points - base)
    return np.pad(points, ((0, 0), (1, 0), (0, 0)))


def _tracker_for(markers: Array, path: FilePath) -> MarkerTracker:
    """Estimate the markers' arc lengths and the clamp's direction, from the chords between the markers."""
    whole = markers[np.isfinite(markers).all(axis=(1, 2))]
    whole = whole[:: 1 + len(whole) // 500]
    chords = np.diff(whole @ [1, 1j], axis=1)
    usual = np.median(abs(chords), axis=0)
    if usual.min() <= 0.1 * _NEAREST * usual.sum():
        raise InvalidValueError(f"two of the markers in {path} are at the same place")
    mean = np.angle(chords[:, 0].mean())
    angles, middles = mean + np.unwrap(np.angle(chords * np.exp(-1j * mean))), np.cumsum(usual) - usual / 2
    turns = np.gradient(angles, middles, axis=1) * usual
    arcs = np.cumsum(np.median(abs(chords) / np.sinc(turns.clip(-np.pi, np.pi) / (2 * np.pi)), axis=0))
    base_angle = np.median(polynomial.polyfit(middles, angles.T, min(len(usual) - 1, 2))[0])
    count = len(arcs) + 1
    layout = MarkerLayout(
        names=("base", *(f"marker at {1e3 * arc:.0f} mm" for arc in arcs)),
        fractions=(0.0, *(arcs / arcs[-1]).tolist()),
        colours=("#000000",) * count,
        diameter=0.01 * _NEAREST,
    )
    tracker = MarkerTracker(
        length=float(arcs[-1]), base_angle=float(base_angle), markers=layout, most_hidden=min(count - _FEWEST, 3)
    )
    residual = float(np.median(tracker.fit(whole, min(count - 2, 2)).residual))
    if residual > _MAX_RESIDUAL * tracker.length or np.median(abs(np.diff(angles)), axis=0).max() > 0.75 * np.pi:
        raise InvalidValueError(
            f"the markers in {path} do not lie on a smooth curve from the base: number them from the base to the tip, "
            "and count their positions from the base, or put the first marker on it"
        )
    return tracker
