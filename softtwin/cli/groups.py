"""The commands that have one subcommand for each robot or kind of model, and the options that those share."""

import click

from softtwin.cli import common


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


def collect_command(robot: str, samples: int, samples_help: str) -> common.Decorator:
    """Make a function the subcommand `collect ROBOT`, with --samples and its default, --rig and --out."""
    return common.stacked(
        collect.command(robot),
        click.option("--samples", type=int, default=samples, show_default=True, help=samples_help),
        common.rig_option,
        click.option("--out", type=common.PATH, required=True, help="The data set to write (.h5)."),
    )


collect_options = common.stacked(common.workers_option, common.view_option, common.seed_option, common.output_options)
"""The options that follow a robot's own in each subcommand of `collect`."""
