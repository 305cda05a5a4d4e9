"""The commands that set up and run the tracking of the bending actuator's markers."""

from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH
from softtwin.cli.tracking import clicked, learn_options, track_options, write_table, write_tracker
from softtwin.cli.values import LENGTH, Numbers


@click.group()
def markers() -> None:
    """Set up and check the tracking of the actuator's markers.

    Example: softtwin markers track photos --tracker tracker.toml --out markers.csv
    """


@markers.command()
@click.option("--at", "near", type=Numbers("x,y", 2), multiple=True, help="A pixel in or near a marker, base first.")
@click.option("--count", type=click.IntRange(3, 16), help="Click on this many markers in a window, in place of --at.")
@click.option("--length", type=LENGTH, required=True, help="The length from the base marker to the tip.")
@click.option("--fractions", type=Numbers("0,a,b,..."), help="Each marker's share of the length.  [default: measured]")
@click.option("--moving-base", is_flag=True, help="The base or the camera moves between pictures.")
@learn_options
def learn(near: Any, count: int | None, moving_base: bool, **options: Any) -> None:
    """Learn the markers and the scale from a photo, or from a video's first frame. Give --at once for each marker.

    Example: softtwin markers learn photo.png --length 150mm --at 238,238 --at 317,240 --at 396,251 --at 470,268
    --at 500,276 --out tracker.toml
    """
    from softtwin.hw.markers.setup import learn_tracker

    if bool(near) == bool(count):
        raise click.UsageError("give either --at for each marker, or --count to click on the picture")

    def from_pixels(image: Any, **settings: Any) -> Any:
        prompts = [("--at", f"marker {k + 1} of {count}, counted from the base") for k in range(count or 0)]
        pixels = near or clicked(image, prompts)
        return learn_tracker(image, pixels, clamped=not moving_base, **settings)

    write_tracker(from_pixels, **options)


@markers.command()
@click.option("--tracker", type=PATH, help="A tracker from `markers learn`.  [default: that of the default twin]")
@track_options
def track(tracker: Path | None, **options: Any) -> None:
    """Track the markers in a photo, a folder of photos or a video.

    Example: softtwin markers track bend.mp4 --tracker tracker.toml --out markers.csv --overlay check.png
    """
    from softtwin.hw.markers.tracker import MarkerTracker
    from softtwin.hw.trackers import load_tracker

    write_table(load_tracker(tracker) if tracker else MarkerTracker.of_twin(), **options)


COMMANDS: list[click.Command] = [markers]
