"""The demo's stage for the bending actuator's camera: from a picture to shape and payload."""

from pathlib import Path

from softtwin.agents.spiral_models.graphs import import_torch
from softtwin.data.readers.images import write_image
from softtwin.demos.studies.bend import DEFAULT, ORDERS, PAPER, describe, run_study
from softtwin.errors import MissingExtraError
from softtwin.hw.markers.overlay import overlay
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.protocol_bend import Protocol
from softtwin.lab.reports.html import Picture, Section
from softtwin.lab.reports.plots import panels
from softtwin.sim import BendTwin

_PRESSURE, _PAYLOAD = 60e3, 15e-3
_PROTOCOL = Protocol(samples=270)


def shape_and_payload(folder: Path, seed: int) -> Section:
    """Collect a data set, run the paper's studies on it, and estimate a payload from one picture."""
    try:
        import_torch("Training the paper's networks, and writing a model file,")
        skipped = []
    except MissingExtraError as error:
        skipped = [f"Only the default models are shown. {error}"]
    samples = collect_bend(folder / "bend-samples.h5", _PROTOCOL, seed=seed)
    study = run_study(samples, seed, () if skipped else ORDERS)
    model, image = study.payloads[DEFAULT], BendTwin().photograph(_PRESSURE, _PAYLOAD)
    write_image(folder / "bend-photo.png", image)
    if not skipped:
        model.save(folder / "bend-payload.onnx")

    found = model.estimate(image, _PRESSURE)
    assert found.low is not None and found.high is not None
    figure, (axes,) = panels(height=5)
    axes.imshow(overlay(model.tracker, image, found.pixels, found.shape))
    axes.set_axis_off()
    caption = (
        f"bend-photo.png, at {_PRESSURE / 1e3:g} kPa under {1e3 * _PAYLOAD:.2f} g. The model says "
        f"{1e3 * found.payload:.2f} g (95 %: {1e3 * found.low:.2f} to {1e3 * found.high:.2f} g)."
    )
    return Section(
        "Mei et al.: shape and payload from a camera",
        [
            f"This repeats the studies of {PAPER}. A synthetic side camera films the bending actuator. "
            "The tracker finds its five markers among the clutter, "
            f"and labels the {len(samples)} samples of bend-samples.h5. That is fewer than the paper's 900: "
            "softtwin reproduce-spiral runs the studies at full size.",
            *skipped,
            Picture.of_figure(figure, caption),
            *describe(study),
        ],
        f"As in Mei et al., one picture of the actuator gives its payload of {1e3 * _PAYLOAD:g} g as "
        f"{1e3 * found.payload:.2f} g.",
    )
