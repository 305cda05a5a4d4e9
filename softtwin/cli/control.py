"""The commands that train and compare controllers."""

from dataclasses import asdict
from typing import Any

import click

from softtwin.cli import groups
from softtwin.cli.common import (
    CONTROLLERS,
    PATH,
    RIGS,
    control_rate_option,
    emit,
    estimator_option,
    given,
    obstacles_option,
    output_options,
    randomize_option,
    reference_option,
    seed_option,
    stacked,
    workers_option,
)

_training_options = stacked(
    click.option("--rig", help="The twin to train around: its TOML file, or that of hardware which names one."),
    click.option(
        "--algorithm",
        type=click.Choice(["bptt", "imitation", "ppo", "sac"], case_sensitive=False),
        help="[default: bptt to track a reference, imitation to grasp, else ppo]",
    ),
    click.option(
        "--steps", type=int, help="The steps of all envs together.  [default: tuned for the env; a few minutes]"
    ),
    control_rate_option,
)


@groups.train.command("policy")
@click.argument("env")
@click.option("--out", type=PATH, required=True, help="The policy to write (.onnx).")
@_training_options
@click.option("--tensorboard", type=PATH, help="A folder to log to, for `tensorboard --logdir`.")
@reference_option
@obstacles_option
@seed_option
@output_options
def train_policy(as_json: bool, **options: Any) -> None:
    """Train a controller for ENV on randomised twins. If it is stopped, the same command resumes it.

    Example: softtwin train policy ArmTrack --out policy.onnx
    """
    from softtwin.lab.train_policy import train

    result = train(**given(options))
    rewards = f"the reward went from {result.first_reward:.3f} to {result.reward:.3f} (simulated)"
    emit(asdict(result), f"Wrote {result.out} and {result.learning_curve}: {rewards}", as_json)


@click.command()
@click.argument("env")
@click.option("--controller", "controllers", multiple=True, help=f"{CONTROLLERS} Repeat it.")
@click.option("--rig", "rigs", multiple=True, help=f"{RIGS} Repeat it.  [default: the task's own]")
@estimator_option
@click.option("--episodes", type=int, default=12, show_default=True, help="Episodes for each controller on each rig.")
@reference_option
@obstacles_option
@control_rate_option
@randomize_option
@click.option("--out", type=PATH, help="Write a report (.html).")
@workers_option
@seed_option
@output_options
def compare(as_json: bool, **options: Any) -> None:
    """Score controllers on rigs, over the same episodes. For tracking, the default is pi, pi-ff and mpc on the twin.

    Example: softtwin compare ArmTrack --controller pi-ff --controller mpc --rig twin --rig bullet --out compare.html
    """
    from softtwin.lab.compare import compare, table

    entries = compare(**given(options))
    rows = [
        {
            "controller": each.controller,
            "rig": each.rig,
            "origin": each.origin,
            "estimated": each.estimated,
            **each.scores,
            "intervals": each.intervals,
        }
        for each in entries
    ]
    emit({"results": rows, "report": options["out"]}, table(entries).text(), as_json)


@click.command()
@click.argument("env")
@click.option("--out", type=PATH, required=True, help="The folder for the policies, and for best.onnx.")
@click.option("--set", "settings", multiple=True, metavar="NAME=A,B", help="Values to try for a setting. Repeat it.")
@click.option("--seeds", type=int, default=3, show_default=True, help="Trainings of each combination.")
@_training_options
@workers_option
@seed_option
@output_options
def sweep(as_json: bool, settings: tuple[str, ...], **options: Any) -> None:
    """Train policies over seeds and settings, and rank them. If it is stopped, the same command resumes it.

    Example: softtwin sweep ArmTrack --set learning_rate=0.001,0.003 --set width=32,64 --out sweep
    """
    from softtwin.lab.sweep import sweep

    values: dict[str, list[str]] = {}
    for name, _, listed in (each.partition("=") for each in settings):
        values.setdefault(name.replace("-", "_"), []).extend(listed.split(","))
    result = sweep(settings=values, **options)
    best = f"The first is best. Its best policy, {result.best}, has {result.measure} {result.best_score:.3g}"
    emit(asdict(result), f"{result.table().text()}\n{best} on fresh episodes (simulated)", as_json)


COMMANDS = [compare, sweep]
