"""How commands are grouped: by purpose in the help, and under `collect` and `train` by robot or kind of model."""

import click

from softtwin.cli import common

PURPOSES = {
    "Get started": ("demo", "twin"),
    "Calibrate a twin": ("import", "excite", "calibrate", "validate"),
    "Control a robot": ("run", "compare", "reach", "grasp"),
    "Train and test models": ("collect", "train", "sweep", "evaluate"),
    "Sense by camera": ("markers", "outline", "estimate", "vision", "reproduce-spiral"),
    "Set up hardware": ("rig",),
    "View and export": ("show", "export"),
}
"""The headings of the help, with the commands of each in the order in which they are used."""


def by_purpose(group: click.Group) -> dict[str, list[click.Command]]:
    """Return the commands of `group` under their headings. A command that has no heading comes last."""
    left = dict(group.commands)
    headed = {purpose: [left.pop(name) for name in names if name in left] for purpose, names in PURPOSES.items()}
    return headed | ({"Other commands": list(left.values())} if left else {})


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
