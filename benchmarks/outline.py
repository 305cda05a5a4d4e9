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


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def tip_angle(tracker, image):
    """The tip's angle in degrees, or NaN if the picture is refused."""
    try:
        return np.degrees(tracker(image[None, None])[0, 0])
    except MissingBodyError:
        return np.nan


def speed():
    twin = BendTwin().replace(camera={"bare": True})
    tracker = tracker_of(twin)
    times = race(*(partial(tracker.measure, twin.photograph(pressure)) for pressure in np.linspace(0, 100e3, 11)))
    print(f"An outline at 640×480 takes {duration(np.median(times))}, and at worst {duration(max(times))}.\n")


def drawn(seeds=range(200, 205), bends=(0.3, 1.3, 2.3, 3.3, 4.3)):
    print("| Drawn body | Tracked | RMS error | Worst |\n|---|---|---|---|")
    for kind in KINDS:
        errors = []
        for bench in (Bench(kind, seed) for seed in seeds):
            try:
                tracker = bench.learn()
            except InvalidValueError:
                errors += [np.nan] * len(bends)
                continue
            for bend in bends:
                image, angle = bench.picture(bend, bench.random.uniform(-1, 1) * min(bend, 1.5))
                errors.append((tip_angle(tracker, image) - np.degrees(angle) + 180) % 360 - 180)
        tracked = f"{np.isfinite(errors).sum()} of {len(errors)}"
        print(f"| {kind} | {tracked} | {rms(errors):.1f}° | {np.nanmax(np.abs(errors)):.1f}° |")
    print()


def held_out_errors(samples):
    """Calibrate a twin on every other sample, and return its errors on the rest, in degrees."""
    with tempfile.TemporaryDirectory() as folder:
        samples[::2].save(fitted := Path(folder) / "fitted.h5")
        samples[1::2].save(others := Path(folder) / "others.h5")
        check = softtwin.validate(softtwin.calibrate("bend", fitted, gauge=True).twin, others, gauge=True)
    return np.degrees(check.predicted - check.measured)[:, 0]


def photographs(source):
    print("| Photographs | Tracked | RMS from the author | Worst | Twin, held out |\n|---|---|---|---|---|")
    errors, predictions = {}, {}
    for series, authors in AUTHORS_ANGLES.items():
        mounting, photos = series[:3], list_photos(source / "Bending" / series)
        tracker = learn_outline(
            read_image(source / "Bending" / mounting / "Increment/P020.JPG"), *CLICKS[mounting], LENGTH
        )
        pixels = np.array([tracker.locate(read_image(photo)) for photo in photos])
        seen, pressures = np.isfinite(pixels[:, 0, 0]), np.array([1e3 * int(photo.stem[1:]) for photo in photos])
        samples = Samples(tracker, "real", pixels[seen], pressures[seen], 0 * pressures[seen])
        errors[series] = np.full(len(photos), np.nan)
        errors[series][seen] = np.degrees(tracker.fit(samples.markers).angle(LENGTH)) - 90 - np.array(authors)[seen]
        predictions[series] = held_out_errors(samples)
    for name, prefixes in {**{each: each for each in errors}, "ch2 and ch3": ("ch2", "ch3"), "All": ""}.items():
        ours, twins = (
            np.concatenate([table[each] for each in table if each.startswith(prefixes)])
            for table in (errors, predictions)
        )
        tracked = f"{np.isfinite(ours).sum()} of {len(ours)}"
        print(f"| {name} | {tracked} | {rms(ours):.1f}° | {np.nanmax(abs(ours)):.1f}° | {rms(twins):.1f}° |")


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
