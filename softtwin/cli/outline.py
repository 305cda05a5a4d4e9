"""The commands that set up and run the tracking of a bare actuator's outline."""

from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH
from softtwin.cli.tracking import clicked, learn_options, track_options, write_table, write_tracker
from softtwin.cli.values import LENGTH, Numbers

_PIXEL = Numbers("x,y", 2)
_PROMPTS = {
    "--base": "the middle of the body where it leaves the clamp",
    "--tip": "the middle of its free end",
    "--body": "its midline, halfway along it",
}


@click.group()
def outline() -> None:
    """Set up and check the tracking of an actuator that has no markers.

    Example: softtwin outline track bend.mp4 --tracker tracker.toml --out shapes.csv
    """


@outline.command()
@click.option("--base", type=_PIXEL, help="The middle of the body where it leaves the clamp.")
@click.option("--tip", type=_PIXEL, help="The middle of its free end.")
@click.option("--body", type=_PIXEL, multiple=True, help="A pixel on its midline. Repeat it along a bent body.")
@click.option("--length", type=LENGTH, required=True, help="The length from the base to the tip.")
@learn_options
def learn(base: Any, tip: Any, body: Any, **options: Any) -> None:
    """Learn the body and its background from a photo, or from a video's first frame.

    Without --base, --tip and --body, a window asks for three clicks.

    Example: softtwin outline learn bend.mp4 --length 150mm --base 238,238 --body 356,245 --tip 470,268
    --out tracker.toml
    """
    from softtwin.hw.outline.setup import learn_outline

    if any((base, tip, body)) and not all((base, tip, body)):
        raise click.UsageError("give --base, --tip and --body together, or none of them to click on the picture")

    def from_pixels(image: Any, **settings: Any) -> Any:
        pixels: Any = (base, tip, body) if body else clicked(image, list(_PROMPTS.items()))
        return learn_outline(image, *pixels, **settings)

    write_tracker(from_pixels, **options)


@outline.command()
@click.option("--tracker", type=PATH, required=True, help="A tracker from `outline learn`.")
@track_options
def track(tracker: Path, **options: Any) -> None:
    """Track the outline in a photo, a folder of photos or a video.

    Example: softtwin outline track bend.mp4 --tracker tracker.toml --out shapes.csv --overlay check.png
    """
    from softtwin.hw.trackers import load_tracker

    write_table(load_tracker(tracker), **options)


COMMANDS: list[click.Command] = [outline]
