"""From a 640×480 image to a payload through a model file: the time, and the error of the markers' centres."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import duration, race
from softtwin.agents.spiral_models import PayloadModel
from softtwin.sim import BendTwin
from softtwin.sim.cameras.side.pictures import SidePictures
from tests.references_bend import HEAVIEST, LIGHTEST, drawn_samples


def main():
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
