"""The commands that set up and run the tracking of the bending actuator's markers."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, output_options
from softtwin.cli.values import ANGLE, LENGTH, Numbers
from softtwin.files import check_outputs, together


@click.group()
def markers() -> None:
    """Set up and check the tracking of the actuator's coloured markers.

    Example: softtwin markers track photos --tracker tracker.toml --out markers.csv
    """


@markers.command()
@click.argument("photo", type=PATH)
@click.option("--at", "near", type=Numbers("x,y", 2), multiple=True, required=True, help="A pixel in or near a marker.")
@click.option("--length", type=LENGTH, required=True, help="The length from the base marker to the tip.")
@click.option("--fractions", type=Numbers("0,a,b,..."), help="Each marker's share of the length.  [default: measured]")
@click.option("--base-angle", type=ANGLE, help="The clamp's direction.  [default: read from the photo]")
@click.option("--moving-base", "clamped", flag_value=False, default=True, help="The base or the camera moves.")
@click.option("--board", type=PATH, help="A photo of a chessboard in the bending plane, to correct the lens.")
@click.option("--corners", type=(int, int), default=(9, 6), show_default=True, help="The board's inner corners.")
@click.option("--square", type=LENGTH, help="The side of the board's squares.")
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


COMMANDS: list[click.Command] = [markers]
