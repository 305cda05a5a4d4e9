"""The commands for the bending actuator's markers, data and models."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli import groups
from softtwin.cli.common import PATH, emit, given, output_options, seed_option, stacked
from softtwin.errors import InvalidValueError
from softtwin.files import check_free, check_outputs, together
from softtwin.units import Unit


class _Quantity(click.ParamType):
    """An option's type that converts a number with its unit to an SI float."""

    def __init__(self, name: str, si: str, shown: str) -> None:
        self.name, self._unit = name, Unit(si, shown)

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        try:
            return self._unit.parse(value)
        except InvalidValueError as error:
            self.fail(str(error), param, ctx)


class _Numbers(click.ParamType):
    """An option's type for numbers separated by commas. Each may be a fraction, such as 1/3."""

    def __init__(self, name: str, count: int | None = None) -> None:
        self.name, self._count = name, count

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[float, ...]:
        try:
            parts = [part.partition("/") for part in value.split(",")]
            numbers = tuple(float(above) / float(below or 1) for above, _, below in parts)
        except (ValueError, ZeroDivisionError):
            numbers = ()
        if not numbers or len(numbers) != (self._count or len(numbers)):
            self.fail(f"{value!r} is not of the form {self.name.upper()}", param, ctx)
        return numbers


_PRESSURE, _MASS = _Quantity("pressure", "Pa", "kPa"), _Quantity("mass", "kg", "g")
_LENGTH, _TIME, _ANGLE = _Quantity("length", "m", "mm"), _Quantity("time", "s", "s"), _Quantity("angle", "rad", "deg")


@groups.collect_command("bend", samples=900, samples_help="Up to 9 pressures under each payload.")
@click.option("--tracker", type=PATH, help="A tracker from `markers learn`.  [default: the rig's own]")
@click.option("--lowest-pressure", type=_PRESSURE, help="The lowest setpoint.  [default: a fifth of the highest]")
@click.option("--highest-pressure", type=_PRESSURE, help="The highest setpoint.  [default: as fitted, or the limit]")
@click.option("--lightest", type=_MASS, help="The lightest payload.  [default: 3.61g]")
@click.option("--heaviest", type=_MASS, help="The heaviest payload.  [default: 29.05g]")
@click.option("--settle", type=_TIME, help="The least wait before each picture.  [default: 3s]")
@click.option("--smoothing", type=_TIME, help="Sigma of the pressure's Gaussian average.  [default: 0.1s]")
@click.option("--resume", is_flag=True, help="Go on with an unfinished run on a real rig.")
@groups.collect_options
def collect_bend(
    rig: str, out: Path, tracker: Path | None, resume: bool, seed: int, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Photograph the actuator at rest over a grid of pressures and payloads, and label each picture.

    On a real rig it vents, then asks for each payload.

    Example: softtwin collect bend --samples 900 --out bend.h5
    """
    from softtwin.hw.markers.tracker import MarkerTracker
    from softtwin.lab.collect_bend import collect_bend
    from softtwin.lab.protocol_bend import Protocol

    def ask(payload: float) -> float:
        question = "Hang this payload and press Enter, or type the mass that you hung"
        return float(click.prompt(question, default=f"{1e3 * payload:.3f} g", type=_MASS, err=True))

    workers, view = settings.pop("workers"), settings.pop("view")
    protocol = Protocol(**given(settings))
    own = None if tracker is None else MarkerTracker.load(tracker)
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
@click.option("--pressure", type=_PRESSURE, required=True, help="The gauge pressure, with its unit.")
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
    from softtwin.hw.markers.overlay import overlay as draw_overlay
    from softtwin.hw.markers.tracker import MarkerTracker

    if overlay:
        check_free(overlay, overwrite)
    loaded, image = PayloadModel.load(model), read_image(photo)
    if tracker:
        loaded.use(MarkerTracker.load(tracker))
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


@click.group()
def markers() -> None:
    """Set up and check the tracking of the actuator's coloured markers.

    Example: softtwin markers track photos --tracker tracker.toml --out markers.csv
    """


@markers.command()
@click.argument("photo", type=PATH)
@click.option("--at", "near", type=_Numbers("x,y", 2), multiple=True, required=True, help="A pixel in each marker.")
@click.option("--length", type=_LENGTH, required=True, help="The length from the base marker to the tip.")
@click.option("--fractions", type=_Numbers("0,a,b,..."), help="Arc length shares.  [default: 0,1/3,2/3,1,17/15]")
@click.option("--base-angle", type=_ANGLE, help="The clamp's direction.  [default: read from the photo]")
@click.option("--board", type=PATH, help="A photo of a chessboard in the bending plane, to correct the lens.")
@click.option("--corners", type=(int, int), default=(9, 6), show_default=True, help="The board's inner corners.")
@click.option("--square", type=_LENGTH, help="The side of the board's squares.")
@click.option("--out", type=PATH, required=True, help="The tracker to write (.toml). Its overlay goes beside it.")
@output_options
def learn(
    photo: Path,
    board: Path | None,
    corners: Any,
    square: Any,
    out: Path,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Learn the markers' colours and the scale from a photo. Give --at once for each marker, base first.

    Example: softtwin markers learn photo.png --length 150mm --at 238,238 --at 317,240 --at 396,251 --at 470,268
    --at 500,276 --out tracker.toml
    """
    from softtwin.data.readers.images import read_image, write_image
    from softtwin.hw.markers.overlay import overlay
    from softtwin.hw.markers.setup import calibrate_lens, learn_tracker

    if (board is None) != (square is None):
        raise click.UsageError("give --board and --square together")
    picture = out.with_suffix(".overlay.png")
    check_outputs([out, picture], overwrite)
    image = read_image(photo)
    lens = None if board is None else calibrate_lens(read_image(board), corners, square)
    tracker = learn_tracker(image, lens=lens, **options)
    pixels, _, curve = tracker.measure(image)
    with together():
        tracker.save(out, overwrite)
        write_image(picture, overlay(tracker, image, pixels, curve), overwrite)
    result = {"out": out, "overlay": picture, "residual_mm": 1e3 * float(curve.residual)}
    emit(result, f"Wrote {out}. The curve misses the markers by {result['residual_mm']:.2f} mm: see {picture}", as_json)


@markers.command()
@click.argument("source", type=PATH)
@click.option("--tracker", type=PATH, help="A tracker from `markers learn`.  [default: that of the default twin]")
@click.option("--out", type=PATH, required=True, help="The table to write (.csv).")
@click.option("--overlay", type=PATH, help="Write the first refused picture, or else the first, with what was found.")
@output_options
def track(source: Path, tracker: Path | None, out: Path, overlay: Path | None, overwrite: bool, as_json: bool) -> None:
    """Track the markers in a photo, a folder of photos or a video.

    Example: softtwin markers track bend.mp4 --tracker tracker.toml --out markers.csv --overlay check.png
    """
    from softtwin.hw.markers.tracker import MarkerTracker
    from softtwin.robots.bend.track import track

    result = track(MarkerTracker.load(tracker) if tracker else MarkerTracker.of_twin(), source, out, overlay, overwrite)
    text = f"Wrote {out}: {result.pictures:,} pictures, of which {result.refused:,} show too few markers"
    emit({"out": out, **asdict(result)}, text, as_json)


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


COMMANDS: list[click.Command] = [estimate, markers, reproduce_spiral]
