"""The commands that run the twin: demo, run, evaluate and twin."""

from dataclasses import asdict
from pathlib import Path

import click

from softtwin.cli.common import (
    CONTROLLERS,
    PATH,
    control_rate_option,
    emit,
    estimator_option,
    given,
    json_option,
    obstacles_option,
    output_options,
    randomize_option,
    reference_option,
    seed_option,
    task_rig_option,
    view_option,
)


@click.command()
@click.option("--out", type=PATH, default="demo", show_default=True, help="The folder for the report and the data.")
@seed_option
@output_options
def demo(out: Path, seed: int, overwrite: bool, as_json: bool) -> None:
    """Go the whole way from twin to virtual rig, and write a report.

    Example: softtwin demo --out demo
    """
    from softtwin.demos import demo

    report = demo(out, seed, overwrite)
    emit({"report": report}, f"Open {report}", as_json)


@click.command()
@click.argument("env")
@click.option("--controller", help=f"{CONTROLLERS}  [default: the task's first, such as pi]")
@estimator_option
@task_rig_option
@click.option(
    "--seconds",
    type=float,
    help="How long to run, in episodes of the task.  [default: 30, or a reference table's length]",
)
@reference_option
@obstacles_option
@control_rate_option
@click.option("--envs", type=int, help="Simulated robots that run side by side.  [default: 1]")
@randomize_option
@click.option("--out", type=PATH, help="Write a recording (.h5), which is also a data set for offline learning.")
@view_option
@seed_option
@output_options
def run(as_json: bool, **options: object) -> None:
    """Run a controller in closed loop, and print its score.

    ENV is BendTrack, ArmTrack, ArmPush, TrunkTrack, TrunkReach, GripperTrack, Grasp
    or a task of your own. Give a task that no installed package registers as MODULE:TASK.

    Example: softtwin run ArmTrack --controller pi --seconds 30 --out run.h5
    """
    from softtwin.lab.run import run

    result = run(**given(options))
    basis = f"{result.origin}, estimated from what is measured" if result.estimated else result.origin
    basis += f"; {result.missed_deadlines} steps came late" if result.missed_deadlines else ""
    values = asdict(result)
    values |= values.pop("scores")
    summary = values.pop("summary")
    emit(values, "\n".join([f"{summary} over {result.seconds:g} s ({basis})", *result.warnings]), as_json)


@click.command()
@click.argument("robot")
@click.option("--out", type=PATH, required=True, help="The TOML file to write.")
@click.option("--actuator", type=PATH, help="For a gripper: the twin of the actuator that each finger is a copy of.")
@click.option("--fingers", type=int, help="For a gripper: the number of fingers, from 2 to 6.  [default: 3]")
@click.option("--own-lines", is_flag=True, help="For a gripper: give each finger an air line of its own.")
@output_options
def twin(
    robot: str, out: Path, actuator: Path | None, fingers: int | None, own_lines: bool, overwrite: bool, as_json: bool
) -> None:
    """Write the default twin of ROBOT (bend, arm, trunk, gripper or your own) as a file to edit.

    Example: softtwin twin bend --out my-actuator.toml
    """
    from softtwin.sim import BendTwin, GripperTwin
    from softtwin.sim.catalog import default_twin

    described = default_twin(robot)
    if actuator or fingers is not None or own_lines:
        if not isinstance(described, GripperTwin):
            raise click.UsageError("--actuator, --fingers and --own-lines are for a gripper")
        layout = given({"fingers": fingers, "shared_line": not own_lines})
        described = GripperTwin.from_actuator(actuator or BendTwin(), **layout)
    described.save(out, overwrite)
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
