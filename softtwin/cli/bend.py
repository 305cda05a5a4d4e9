"""The commands for the bending actuator's data and models."""

import math
from pathlib import Path
from typing import Any

import click

from softtwin.cli import groups
from softtwin.cli.common import PATH, emit, given, output_options, seed_option, stacked
from softtwin.cli.values import MASS, PRESSURE, TIME
from softtwin.files import check_free


@groups.collect_command("bend", samples=900, samples_help="Up to 9 pressures under each payload.")
@click.option("--tracker", type=PATH, help="From `markers learn` or `outline learn`.  [default: the rig's own]")
@click.option("--lowest-pressure", type=PRESSURE, help="The lowest setpoint.  [default: a fifth of the highest]")
@click.option("--highest-pressure", type=PRESSURE, help="The highest setpoint.  [default: as fitted, or the limit]")
@click.option("--lightest", type=MASS, help="The lightest payload.  [default: 3.61g]")
@click.option("--heaviest", type=MASS, help="The heaviest payload.  [default: 29.05g]")
@click.option("--settle", type=TIME, help="The least wait before each picture.  [default: 3s]")
@click.option("--smoothing", type=TIME, help="Sigma of the pressure's Gaussian average.  [default: 0.1s]")
@click.option("--resume", is_flag=True, help="Go on with an unfinished run on a real rig.")
@groups.collect_options
def collect_bend(
    rig: str, out: Path, tracker: Path | None, resume: bool, seed: int, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Photograph the actuator at rest over a grid of pressures and payloads, and label each picture.

    On a real rig it vents, then asks for each payload.

    Example: softtwin collect bend --samples 900 --out bend.h5
    """
    from softtwin.hw.trackers import load_tracker
    from softtwin.lab.collect_bend import collect_bend
    from softtwin.lab.protocol_bend import Protocol

    def ask(payload: float) -> float:
        question = "Hang this payload and press Enter, or type the mass that you hung"
        return float(click.prompt(question, default=f"{1e3 * payload:.3f} g", type=MASS, err=True))

    workers, view = settings.pop("workers"), settings.pop("view")
    protocol = Protocol(**given(settings))
    own = None if tracker is None else load_tracker(tracker)
    samples = collect_bend(out, protocol, rig, seed, own, ask, resume, overwrite, workers, view)
    result = {"out": out, "samples": len(samples), "origin": samples.origin}
    emit(result, f"Wrote {len(samples):,} {samples.origin} samples to {out}", as_json)


_training = stacked(
    groups.train.command(),
    click.argument("data", type=PATH),
    click.option("--out", type=PATH, required=True, help="The model to write (.onnx)."),
    click.option(
        "--method",
        type=click.Choice(["beam", "paper"]),
        default="beam",
        show_default=True,
        help="A beam that the data correct, or the network of Mei et al.",
    ),
    click.option("--order", type=int, default=2, show_default=True, help="The order N of the paper's spiral."),
    seed_option,
    output_options,
)


@_training
def shape(**options: Any) -> None:
    """Train the actuator's forward model: from pressure and payload to shape.

    DATA is from `collect bend` or `import`, or is a table with pressure, payload, marker1_x, marker1_y and so on.

    Example: softtwin train shape bend.h5 --out shape.onnx
    """
    from softtwin.agents.spiral_models import ShapeModel

    _train(ShapeModel, **options)


@_training
def payload(**options: Any) -> None:
    """Train the actuator's inverse model: from shape and pressure to payload.

    DATA is from `collect bend` or `import`, or is a table with pressure, payload, marker1_x, marker1_y and so on.

    Example: softtwin train payload bend.h5 --out payload.onnx
    """
    from softtwin.agents.spiral_models import PayloadModel

    _train(PayloadModel, **options)


def _train(kind: Any, data: Path, out: Path, overwrite: bool, as_json: bool, **options: Any) -> None:
    from softtwin.agents.spiral_models.graphs import import_torch
    from softtwin.agents.spiral_models.samples import Samples

    check_free(out, overwrite)
    samples = Samples.load(data)
    import_torch("Training")
    click.echo(f"Training on {len(samples):,} samples", err=True)
    model = kind.train(samples, **options)
    model.save(out, overwrite)
    result = {"out": out, "kind": model.kind, "method": model.method, "samples": len(samples), "origin": samples.origin}
    emit(result | {"range": model.range}, f"Wrote {out}. Score it on other data with softtwin evaluate", as_json)


@click.command()
@click.argument("model", type=PATH)
@click.argument("photo", type=PATH)
@click.option("--pressure", type=PRESSURE, required=True, help="The gauge pressure, with its unit.")
@click.option("--tracker", type=PATH, help="A tracker, if the camera has moved or the model is from a table.")
@click.option("--overlay", type=PATH, help="Write the photo with what was found drawn on it.")
@output_options
def estimate(
    model: Path,
    photo: Path,
    pressure: float,
    tracker: Path | None,
    overlay: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Estimate the actuator's shape and payload from a photo and a pressure.

    Example: softtwin estimate payload.onnx photo.png --pressure 60kPa
    """
    from softtwin.agents.spiral_models import PayloadModel
    from softtwin.data.readers.images import read_image, write_image
    from softtwin.hw.trackers import load_tracker
    from softtwin.hw.trackers import overlay as draw_overlay

    if overlay:
        check_free(overlay, overwrite)
    loaded, image = PayloadModel.load(model), read_image(photo)
    if tracker:
        loaded.use(load_tracker(tracker))
    found = loaded.estimate(image, pressure)
    curve = found.shape
    if overlay:
        write_image(overlay, draw_overlay(loaded.tracker, image, found.pixels, curve), overwrite)
    (x, y), angle = 1e3 * curve.position(curve.length), math.degrees(curve.angle(curve.length))
    grams = [None if mass is None else 1e3 * mass for mass in (found.payload, found.low, found.high)]
    result: dict[str, Any] = dict(zip(("payload_g", "low_g", "high_g"), grams, strict=True))
    result |= {"outside": found.outside, "tip_mm": [x, y], "tip_angle_deg": angle}
    result |= {"coefficients": curve.coefficients.tolist(), "model_origin": loaded.card.origin}
    interval = "" if found.low is None else f" (95 %: {grams[1]:.2f} to {grams[2]:.2f} g)"
    warning = "\nDo not trust this: the pressure, payload or shape is unlike the training data." * found.outside
    emit(result, f"Payload {grams[0]:.2f} g{interval}; tip at ({x:.1f}, {y:.1f}) mm, {angle:.1f} deg{warning}", as_json)


@click.command("reproduce-spiral")
@click.option("--out", type=PATH, default="spiral.html", show_default=True, help="The report to write.")
@seed_option
@output_options
def reproduce_spiral(out: Path, seed: int, overwrite: bool, as_json: bool) -> None:
    """Regenerate the Euler-spiral paper's R-squared study, Tables I and II and Figure 8 on the twin.

    Example: softtwin reproduce-spiral --out spiral.html
    """
    from softtwin.demos.studies.bend import reproduce

    emit({"report": out, **reproduce(out, seed, overwrite)}, f"Open {out}", as_json)


COMMANDS: list[click.Command] = [estimate, reproduce_spiral]
