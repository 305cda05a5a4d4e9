"""The marker tracker on the twin's pictures, on hard synthetic ones, and on real photographs.

The photographs are read from two folders in $SOFTTWIN_DATA, and each part is skipped without its folder:

- `pneunet-gripper`: the 13 files of `Images_Bis` in edouardrolland/Soft_Robotics_Machine_Vision, at commit 15d3f05.
- `red-beads`: the 5 pictures of `Matlab/Demo Images` in RensMD/SoftGripper, at commit 2d3c7f8.
"""

import os
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from matplotlib.cbook import get_sample_data

from benchmarks.timing import duration, race
from softtwin.agents.spiral_models import PayloadModel
from softtwin.data.readers.images import list_photos, read_image
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.setup import learn_tracker
from softtwin.sim import BendTwin
from softtwin.sim.cameras.side.pictures import SidePictures
from tests.references_bend import HEAVIEST, LIGHTEST, drawn_samples
from tests.references_markers import CASES, LENGTH, outcome, pairs, score, trials

OUTCOMES = "right", "incomplete", "refused", "not learned", "wrong"
SEEDS = range(1000, 1010)
"""The tracker's constants were chosen on other seeds."""
BEADS = (
    (367 + 197j, 321 + 196j, 277 + 203j, 236 + 219j, 199 + 242j, 164 + 271j, 135 + 305j),
    (201 + 59j, 243 + 84j, 280 + 118j, 298 + 161j, 297 + 212j, 280 + 258j, 252 + 299j, 219 + 336j),
    (158 + 144j, 195 + 162j, 220 + 194j, 236 + 233j, 253 + 274j, 281 + 310j, 318 + 336j, 356 + 355j),
    (166 + 120j, 199 + 129j, 230 + 144j, 258 + 161j, 289 + 177j, 321 + 187j, 356 + 190j, 389 + 190j),
    (179 + 185j, 201 + 179j, 224 + 178j, 247 + 185j, 266 + 198j, 283 + 215j, 299 + 233j, 316 + 250j),
)
"""The beads of each photograph, model-labelled on copies 500 pixels wide."""
CHANGES = {
    "half the exposure": lambda image, _: cv2.convertScaleAbs(image, alpha=0.5),
    "twice the exposure": lambda image, _: cv2.convertScaleAbs(image, alpha=2.0),
    "haze": lambda image, _: cv2.convertScaleAbs(image, alpha=0.75, beta=55),
    "blur": lambda image, diameter: cv2.GaussianBlur(image, (0, 0), 0.1 * diameter),
}


def twin_pictures():
    with tempfile.TemporaryDirectory() as folder:
        PayloadModel.train(drawn_samples(BendTwin(), 90, 0)).save(path := Path(folder) / "payload.onnx")
        model = PayloadModel.load(path)
    random, jobs, errors = np.random.default_rng(0), [], []
    for backdrop in range(10):
        twin = BendTwin().replace(camera={"backdrop": backdrop, "marker_noise": 0})
        pictures = SidePictures(twin.camera, twin.beam)
        for frame, (pressure, payload) in enumerate(random.uniform((20e3, LIGHTEST), (100e3, HEAVIEST), (10, 2))):
            shape = twin.beam.equilibrium(pressure, payload)
            jobs.append(partial(model.estimate, pictures.picture(np.append(shape.modes, payload), frame), pressure))
            errors.append(jobs[-1]().pixels - pictures.lens.to_pixels(twin.camera.markers.on(shape)))
    times = race(*jobs)
    print(
        f"Image to payload, over {len(jobs)} images on 10 backdrops: {duration(np.median(times))}, and at worst "
        f"{duration(max(times))}. The markers' centres are {np.sqrt(np.nanmean(np.square(errors))):.3f} pixels off.\n"
    )


def photos(name):
    folder = Path(os.environ.get("SOFTTWIN_DATA", ""), name)
    if "SOFTTWIN_DATA" not in os.environ or not folder.is_dir():
        print(f"Skipped: set SOFTTWIN_DATA to the folder that holds {name}.\n")
        return []
    return [read_image(file) for file in list_photos(folder)]


def print_outcomes(rows):
    print("| Pictures | " + " | ".join(map(str.capitalize, OUTCOMES)) + " |\n|---" + "|---" * len(OUTCOMES) + "|")
    for name, counts in rows:
        print(f"| {name} | " + " | ".join(str(counts[kind]) for kind in OUTCOMES) + " |", flush=True)
    print()


def hard_pictures(backdrops):
    """Half of the benches stand before a photograph: Matplotlib's sample portrait, or one of `backdrops`."""
    backdrops = [read_image(get_sample_data("grace_hopper.jpg", asfileobj=False)), *backdrops]

    def outcomes(index, case):
        seeds = [(seed, index) for seed in SEEDS[: 2 if case.zoom > 1 else None]]
        return score(case, seeds[::2], 5) + score(case, seeds[1::2], 5, backdrops)

    print_outcomes((name, outcomes(index, case)) for index, (name, case) in enumerate(CASES.items()))


def hard_times():
    times = []
    for name in ("One colour", "Red or orange before wood", "Cables of the markers' colour", "Black markers"):
        for seed in SEEDS[:5]:
            bench, setup, clicks, pictures = trials(CASES[name], seed, 2)
            tracker = learn_tracker(setup, clicks, LENGTH, bench.fractions)
            times += race(*(partial(outcome, tracker, image, truth, bench.diameter) for image, truth, _ in pictures))
    print(f"A hard 640×480 picture takes {duration(np.median(times))}, and at worst {duration(max(times))}.\n")


def pins(image):
    """The gripper's five pins from its left tip to its right, by a red filter that is independent of the tracker."""
    _, _, boxes, centres = cv2.connectedComponentsWithStats(cv2.inRange(image, (170, 0, 0), (255, 50, 50)))
    found = centres[1:][(boxes[1:, cv2.CC_STAT_AREA] > 40) & (centres[1:, 1] > 1000)] @ (1, 1j)
    return found[np.argsort(np.angle(1j * (found - (633 + 1330j))))]


def gripper(images):
    truths, rows, errors = [pins(image) for image in images], [], []
    for name, chosen in {"Left finger": [2, 1, 0], "Right finger": [2, 3, 4], "Tip to tip": [0, 1, 2, 3, 4]}.items():
        tracker = learn_tracker(images[0], pairs(truths[0][chosen]), LENGTH, clamped=len(chosen) == 3)
        rows.append((name, Counter(outcome(tracker, i, t[chosen], 18) for i, t in zip(images, truths, strict=True))))
        errors += [abs(tracker.locate(i) @ (1, 1j) - t[chosen]) for i, t in zip(images, truths, strict=True)]
    print_outcomes(rows)
    errors, (time,) = np.concatenate(errors), race(partial(tracker.measure, images[6]))
    print(
        f"The pins are {np.sqrt(np.mean(errors**2)):.1f} pixels RMS from the filter's, and at most {errors.max():.1f}."
    )
    print(f"A photograph of 1080×1920 takes {duration(time)}.\n")


def with_bead_moved(image, beads, index, diameter):
    """Paint over a bead with the colour beside it, and paste a copy of it two diameters to one side of the body."""
    along = np.gradient(beads)[index]
    middle, changed, radius = complex(*image.shape[1::-1]) / 2, image.copy(), round(0.55 * diameter)
    shift = min(
        np.array([2j, -2j]) * diameter * along / abs(along), key=lambda shift: abs(beads[index] + shift - middle)
    )
    (x, y), (u, v) = np.rint(pairs([beads[index], beads[index] + shift])).astype(int).tolist()
    cv2.circle(changed, (x, y), round(0.8 * diameter), image[v, u].tolist(), cv2.FILLED)
    rows, columns = np.nonzero(np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius)
    changed[v - radius + rows, u - radius + columns] = image[y - radius + rows, x - radius + columns]
    return changed


def beads(images):
    """Each photograph shows another scene, so each has its own tracker, which then meets altered copies of it."""
    names = "As taken", "Clicks 0.7 diameters off", "Exposure, haze or blur", "A bead hidden, and its copy beside it"
    rows, random, times = {name: Counter() for name in names}, np.random.default_rng(0), []
    for image, labels in zip(images, BEADS, strict=True):
        truth = (np.array(labels) + 0.5 + 0.5j) * image.shape[1] / 500
        diameter = 0.3 * np.median(abs(np.diff(truth)))
        for name, miss in ((names[1], 0.7 * diameter), (names[0], 0.0)):
            try:
                tracker = learn_tracker(image, pairs(truth + miss * np.exp(7j * random.random(len(truth)))), LENGTH)
            except InvalidValueError as error:
                print(error)
                tracker = None
            rows[name][outcome(tracker, image, truth, diameter) if tracker else "not learned"] += 1
        if tracker:
            rows[names[2]].update(
                outcome(tracker, change(image, diameter), truth, diameter) for change in CHANGES.values()
            )
            for index in range(len(truth)):
                changed = with_bead_moved(image, truth, index, diameter)
                rows[names[3]][outcome(tracker, changed, truth, diameter, index)] += 1
            times += race(partial(tracker.measure, image), rounds=2)
    print_outcomes(rows.items())
    print(f"The photographs take {', '.join(map(duration, times))}.\n")


def main():
    twin_pictures()
    hard_times()
    of_gripper, of_beads = photos("pneunet-gripper"), photos("red-beads")
    hard_pictures(of_gripper[6:7])
    if of_gripper:
        gripper(of_gripper)
    if of_beads:
        beads(of_beads)
