"""The commands that have one subcommand for each robot or kind of model, and the options that those share."""

from collections.abc import Callable
from typing import Any

import click

from softtwin.cli import common

Decorator = Callable[[Any], Any]


def stacked(*decorators: Decorator) -> Decorator:
    """Combine decorators into one, which acts as if they were written above each other in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


@click.group()
def collect() -> None:
    """Record a labelled data set.

    Example: softtwin collect bend --samples 900 --out bend.h5
    """


@click.group()
def train() -> None:
    """Train a model, and write it as one ONNX file.

    Example: softtwin train payload bend.h5 --out payload.onnx
    """


def collect_command(robot: str, samples: int, samples_help: str) -> Decorator:
    """Make a function the subcommand `collect ROBOT`, with --samples and its default, --rig and --out."""
    return stacked(
        collect.command(robot),
        click.option("--samples", type=int, default=samples, show_default=True, help=samples_help),
        common.rig_option,
        click.option("--out", type=common.PATH, required=True, help="The data set to write (.h5)."),
    )


collect_options = stacked(
    common.workers_option, common.view_option, common.seed_option, common.overwrite_option, common.json_option
)
"""The options that follow a robot's own in each subcommand of `collect`."""
