"""The commands for the arm's cameras and estimators."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli import groups
from softtwin.cli.common import PATH, aligned, emit, json_option, output_options, seed_option


@groups.collect_command("arm", samples=69_000, samples_help="Image triples; each takes 58 kB.")
@click.option("--randomize", is_flag=True, help="On a twin: vary the build, for a model that will meet other builds.")
@click.option("--vary-lower-pressure", is_flag=True, help="Vary the joint's stiffness too.")
@click.option("--push", type=float, default=0.0, help="On a twin: push the tip with up to this many newtons.")
@click.option("--batched/--one-walk", default=True, help="On a twin: many arms at once, or one as on a real rig.")
@groups.collect_options
def collect_arm(as_json: bool, **options: Any) -> None:
    """Record the bellows' cameras at 10 Hz, with the pose, over a grid of ±30 degrees.

    Example: softtwin collect arm --samples 5000 --out arm.h5
    """
    from softtwin.robots.arm.collect import collect

    result = collect(**options)
    emit(asdict(result), f"Wrote {result.samples:,} samples to {result.out} ({result.origin})", as_json)


@groups.train.command("vision")
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, help="The model to write (.onnx).")
@click.option("--network", type=click.Choice(["default", "paper"]), help="The default network, or that of Hofer et al.")
@click.option("--from", "start", type=PATH, help="Fine-tune this model.")
@click.option("--cameras", help="Use only these cameras, such as AB.")
@click.option("--lower-pressure", is_flag=True, help="Give the network the lowest pressure as an input.")
@click.option(
    "--vary-response/--fixed-response",
    default=None,
    help="Randomise the cameras' tone, focus, glints and dirt.  [default: vary; paper: fixed]",
)
@click.option("--epochs", type=int, help="Passes over the data.  [default: 80, up to 1.2 million samples; paper: 100]")
@click.option("--seconds", type=float, help="A time limit.  [default: 540; with --epochs, no limit]")
@seed_option
@output_options
def train_vision(as_json: bool, **options: Any) -> None:
    """Train an estimator of the arm's pose from its cameras. If it is stopped, the same command resumes it.

    Example: softtwin train vision arm.h5 --out vision.onnx
    """
    from softtwin.robots.arm.train import train

    result = train(**options)
    text = f"Wrote {result.out} and {result.loss_curves}: validation error {result.rmse_deg:.3f} deg ({result.origin})"
    emit(asdict(result), text, as_json)


@click.group()
def vision() -> None:
    """Check the arm's cameras, and study what they can sense.

    Example: softtwin vision study cameras
    """


@vision.command()
@click.argument("question", type=click.Choice(["pressure", "cameras", "pushes", "health"]))
@click.option("--samples", type=int, default=2000, show_default=True, help="Training samples for each model.")
@click.option("--twin", type=PATH, help="The TOML file of a twin, in place of the default.")
@seed_option
@json_option
def study(as_json: bool, **options: Any) -> None:
    """Answer one of the paper's open questions on the twin, in about a minute.

    \b
    pressure  Does the lower pressure level matter, and does it help as an input?
    cameras   Would one or two cameras do?
    pushes    Does the estimate hold while the link is pushed?
    health    Do the cameras show faults? A score of 1 or more is a fault.

    Example: softtwin vision study cameras
    """
    from softtwin.demos.studies.arm import study

    result = study(**options)
    cells = [list(result.rows[0]), *([_cell(value) for value in row.values()] for row in result.rows)]
    emit(asdict(result), "\n".join([*aligned(cells), f"({result.origin})"]), as_json)


@vision.command()
@click.argument("data", type=PATH)
@click.option("--baseline", type=PATH, help="A recording of the same build while it was healthy.")
@json_option
def health(data: Path, baseline: Path | None, as_json: bool) -> None:
    """Look for dark or frozen cameras; with a baseline, also for moved cameras, creases and leaks.

    Example: softtwin vision health today.h5 --baseline new.h5
    """
    from softtwin.robots.arm.health import health

    result = health(data, baseline)
    lines = ["{bellow} {signal}: {share:.0%} of the samples, from {first_sample}".format(**f) for f in result["faults"]]
    emit(result, "\n".join(lines) or f"No fault among: {', '.join(result['peaks'])}", as_json)


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


COMMANDS: list[click.Command] = [vision]
