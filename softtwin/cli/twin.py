"""The commands that run the twin: demo, run, evaluate and twin."""

from dataclasses import asdict
from pathlib import Path

import click

from softtwin.cli.common import (
    CONTROLLERS,
    PATH,
    emit,
    json_option,
    overwrite_option,
    seed_option,
    task_rig_option,
    view_option,
)

_SCORES = {
    "rmse_deg": "RMS tracking error {rmse_deg:.2f} deg",
    "error_mm": "Settled {error_mm:.2f} mm from the goal, {error_pct:.2f} % of the length,",
    "success_rate": "Success in {success_rate:.0%} of {episodes} episodes",
}


@click.command()
@click.option("--out", type=PATH, default="demo", show_default=True, help="The folder for the report and the data.")
@seed_option
@overwrite_option
@json_option
def demo(out: Path, seed: int, overwrite: bool, as_json: bool) -> None:
    """Go the whole way from twin to virtual rig, and write a report.

    Example: softtwin demo --out demo
    """
    from softtwin.demos import demo

    report = demo(out, seed, overwrite)
    emit({"report": report}, f"Open {report}", as_json)


@click.command()
@click.argument("env")
@click.option("--controller", default="pi", show_default=True, help=CONTROLLERS)
@click.option("--estimator", type=PATH, help="Sense the pose by camera, through this model (.onnx).")
@task_rig_option
@click.option(
    "--seconds", type=float, default=30.0, show_default=True, help="An episode of tracking is 10 s; others 4 s."
)
@click.option("--reference", type=click.Choice(["steps", "ramps", "sines"]), help="One kind, not all in turn.")
@click.option("--randomize", is_flag=True, help="Draw a new plant for each episode.")
@click.option("--out", type=PATH, help="Write a recording (.h5).")
@view_option
@seed_option
@overwrite_option
@json_option
def run(as_json: bool, reference: str | None, **options: object) -> None:
    """Run a controller in closed loop, and print its RMS error or its success rate.

    ENV is BendTrack, ArmTrack, ArmPush or TrunkReach, or its whole Gymnasium id.

    Example: softtwin run ArmTrack --controller pi --seconds 30 --out run.h5
    """
    from softtwin.lab.run import run

    result = run(**options, **{"reference": reference} if reference else {})  # type: ignore[arg-type]
    basis = f"{result.origin}, estimated from what is measured" if result.estimated else result.origin
    basis += f"; {result.missed_deadlines} steps came late" if result.missed_deadlines else ""
    values = asdict(result)
    values |= values.pop("scores")
    scores = ", ".join(_SCORES[name].format(**values) for name in result.scores if name in _SCORES)
    emit(values, f"{scores} over {result.seconds:g} s ({basis})", as_json)


@click.command()
@click.argument("robot")
@click.option("--out", type=PATH, required=True, help="The TOML file to write.")
@overwrite_option
@json_option
def twin(robot: str, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write the default twin of ROBOT (bend, arm or trunk) as a file to edit.

    Example: softtwin twin bend --out my-actuator.toml
    """
    from softtwin.sim.catalog import default_twin

    default_twin(robot).save(out, overwrite)
    emit({"twin": out}, f"Edit {out}, then pass it as --rig", as_json)


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@json_option
def evaluate(model: Path, data: Path, as_json: bool) -> None:
    """Score a model on a data set.

    Example: softtwin evaluate payload.onnx test.h5
    """
    from softtwin.lab.models import evaluate

    scores = evaluate(model, data)
    lines = (
        f"{name}: {value:.3g}" if isinstance(value, float) else f"{name}: {value}" for name, value in scores.items()
    )
    emit(scores, "\n".join(lines), as_json)


COMMANDS = [demo, evaluate, run, twin]
