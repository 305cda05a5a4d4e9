"""The outline tracker: its time, its errors on drawn bodies, and its errors on real photographs.

For the photographs, set SOFTTWIN_ANGLEFINDER to a clone of github.com/tutla53/AngleFinder at 758153f.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import softtwin
from benchmarks.timing import duration, race
from softtwin.agents.spiral_models.samples import Samples
from softtwin.data.mapping import Log
from softtwin.data.readers.images import list_photos, read_image
from softtwin.errors import InvalidValueError
from softtwin.hw.outline.ribbon import MissingBodyError
from softtwin.hw.outline.setup import learn_outline
from softtwin.hw.trackers import tracker_of
from softtwin.sim import BendTwin
from tests.references_outline import KINDS, Bench

# Model-labelled: a model read these angles, in degrees, from the pictures in result/Bending, on which their author,
# tutla53, wrote them. Each series is of 20, 25, ... kPa. The author clicked two corners of the tip and measured the
# normal of that line from the picture's vertical. Past 180° the pictures show the excess, and 180 is added here.
AUTHORS_ANGLES = {
    "ch1/Increment": (2, 4, 5, 9, 12, 19, 27, 36, 44, 56, 72, 88, 100, 115, 127, 145, 159, 178),
    "ch1/Decrement": (15, 21, 27, 32, 42, 51, 67, 71, 89, 100, 114, 126, 136, 151, 159, 168, 175, 178),
    "ch2/Increment": (3, 4, 6, 7, 12, 18, 22, 26, 36, 48, 59, 72, 86, 103, 122, 139, 157, 186),
    "ch2/Decrement": (14, 20, 21, 27, 31, 39, 51, 61, 77, 89, 104, 120, 131, 144, 158, 168, 181, 186),
    "ch3/Increment": (2, 3, 5, 12, 17, 25, 36, 46, 59, 70, 91, 106, 125, 141, 160, 181, 201),
    "ch3/Decrement": (16, 24, 28, 35, 49, 61, 72, 92, 107, 121, 137, 154, 170, 181, 195, 202, 212),
}
# The base, the tip and the body in the first picture of each mounting.
CLICKS = {
    "ch1": ((2188, 2048), (2160, 340), (2176, 1200)),
    "ch2": ((2208, 2050), (2160, 392), (2184, 1200)),
    "ch3": ((2200, 2050), (2188, 336), (2192, 1200)),
    "Transient": ((709, 617), (686, 62), (701, 333)),
}
LENGTH = 0.1
"""Assumed. No angle depends on it."""
PAUSE = 5.0
"""The time between two photographs in s, which is assumed."""


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def tip_angle(tracker, image):
    """The tip's angle in degrees, or NaN if the picture is refused."""
    try:
        return np.degrees(tracker(image[None, None])[0, 0])
    except MissingBodyError:
        return np.nan


def error(tracker, image, angle):
    return (tip_angle(tracker, image) - np.degrees(angle) + 180) % 360 - 180


def speed():
    twin = BendTwin().replace(camera={"bare": True})
    tracker = tracker_of(twin)
    times = race(*(partial(tracker.measure, twin.photograph(pressure)) for pressure in np.linspace(0, 100e3, 11)))
    print(f"An outline at 640×480 takes {duration(np.median(times))}, and at worst {duration(max(times))}.")
    twin = twin.replace(camera={"width": 4000, "height": 3000})
    (large,) = race(partial(tracker_of(twin).measure, twin.photograph(60e3)))
    print(f"At 4000×3000 it takes {duration(large)}.\n")


def drawn(seeds=range(200, 205), bends=(0.3, 1.3, 2.3, 3.3, 4.3)):
    print("| Drawn body | Tracked | RMS error | Worst |\n|---|---|---|---|")
    covers, random = [], np.random.default_rng(0)
    for kind in KINDS:
        errors = []
        for bench in (Bench(kind, seed) for seed in seeds):
            try:
                tracker = bench.learn()
            except InvalidValueError:
                errors += [np.nan] * len(bends)
                continue
            for bend in bends:
                skew = bench.random.uniform(-1, 1) * min(bend, 1.5)
                image, angle = bench.picture(bend, skew)
                errors.append(error(tracker, image, angle))
                covers.append(error(tracker, bench.with_tip_covered(image, bend, skew, random), angle))
        tracked = f"{np.isfinite(errors).sum()} of {len(errors)}"
        print(f"| {kind} | {tracked} | {rms(errors):.1f}° | {np.nanmax(np.abs(errors)):.1f}° |")
    print(
        f"\nWith a small cover on the tip, {np.isnan(covers).sum()} of {len(covers)} pictures are refused, and "
        f"{(np.abs(covers) > 5).sum()} pass with an error of over 5°. The worst is {np.nanmax(np.abs(covers)):.0f}°.\n"
    )


def held_out_errors(samples, is_timed):
    """Calibrate a twin on the samples at 20, 30, ... kPa, and return its errors on the others, in degrees."""
    time, is_fitted = PAUSE * np.arange(len(samples)), samples.pressure % 10e3 == 0
    with tempfile.TemporaryDirectory() as folder:
        fitted, others = Path(folder, "fitted.h5"), Path(folder, "others.h5")
        for path, rows in ((fitted, is_fitted), (others, ~is_fitted)):
            samples[rows].save(path, log=Log("", "bend", {"time": time[rows]}) if is_timed else None)
        check = softtwin.validate(softtwin.calibrate("bend", fitted, gauge=True).twin, others, gauge=True)
    return np.degrees(check.predicted - check.measured)[:, 0]


def measured(tracker, source, series):
    """The samples of a series in the order in which they were taken, and their errors from the author's angles."""
    photos = list_photos(source / "Bending" / series)
    pixels = np.array([tracker.locate(read_image(photo)) for photo in photos])
    seen, pressures = np.isfinite(pixels[:, 0, 0]), np.array([1e3 * int(photo.stem[1:]) for photo in photos])
    samples, errors = Samples(tracker, "real", pixels[seen], pressures[seen], 0 * pressures[seen]), np.nan * pressures
    errors[seen] = np.degrees(tracker.fit(samples.markers).angle(LENGTH)) - 90 - np.array(AUTHORS_ANGLES[series])[seen]
    return samples[:: -1 if "Decrement" in series else 1], errors


def photographs(source):
    rows = {}
    for chamber in ("ch1", "ch2", "ch3"):
        first = read_image(source / "Bending" / chamber / "Increment/P020.JPG")
        tracker = learn_outline(first, *CLICKS[chamber], LENGTH)
        series = [measured(tracker, source, f"{chamber}/{way}") for way in ("Increment", "Decrement")]
        samples, errors = zip(*series, strict=True)
        static = [held_out_errors(each, is_timed=False) for each in samples]
        rows[chamber] = np.concatenate(errors), held_out_errors(Samples.joined(samples), is_timed=True), *static
    rows["All"] = [np.concatenate(column) for column in zip(*rows.values(), strict=True)]
    print("| Photographs | Tracked | From the author | Worst | Twin, in order | Static, rising | Static, falling |")
    print("|---" * 7 + "|")
    for name, (ours, *twins) in rows.items():
        figures = " | ".join(f"{each:.1f}°" for each in (rms(ours), np.nanmax(abs(ours)), *map(rms, twins)))
        print(f"| {name} | {np.isfinite(ours).sum()} of {len(ours)} | {figures} |")


def transient(source):
    frames = list_photos(source / "Transient")
    tracker = learn_outline(read_image(frames[0]), *CLICKS["Transient"], LENGTH)
    angles = np.array([tip_angle(tracker, read_image(frame)) for frame in frames]) - 90
    numbers = np.array([int(frame.stem.removeprefix("frame_")) for frame in frames])
    share = (numbers[1:-1] - numbers[:-2]) / (numbers[2:] - numbers[:-2])
    jumps = angles[1:-1] - angles[:-2] - share * (angles[2:] - angles[:-2])
    print(
        f"\nThe transient: {np.isfinite(angles).sum()} of {len(angles)} frames are tracked, up to "
        f"{np.nanmax(angles):.0f}°. A frame is {rms(jumps):.2f}° RMS from the line between its neighbours, and at "
        f"most {np.nanmax(abs(jumps)):.1f}°.\n"
    )


def main():
    cv2.setNumThreads(1)
    speed()
    drawn()
    source = Path(os.environ.get("SOFTTWIN_ANGLEFINDER", ""), "source")
    if not (source / "Bending").is_dir():
        print("The real photographs are skipped: set SOFTTWIN_ANGLEFINDER to a clone of tutla53/AngleFinder.\n")
        return
    photographs(source)
    transient(source)
