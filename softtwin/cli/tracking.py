"""What the commands for markers and for outlines share: their options, clicks on a picture, and their outputs."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, corners_option, emit, output_options, stacked
from softtwin.cli.values import ANGLE, LENGTH
from softtwin.files import check_outputs, together

learn_options = stacked(
    click.argument("photo", type=PATH),
    click.option("--base-angle", type=ANGLE, help="The clamp's direction.  [default: read from the photo]"),
    click.option("--board", type=PATH, help="A photo of a chessboard in the bending plane, to correct the lens."),
    corners_option,
    click.option("--square", type=LENGTH, help="The side of the board's squares."),
    click.option("--out", type=PATH, required=True, help="The tracker to write (.toml). Its overlay goes beside it."),
    output_options,
)
track_options = stacked(
    click.argument("source", type=PATH),
    click.option("--out", type=PATH, required=True, help="The table to write (.csv)."),
    click.option("--overlay", type=PATH, help="Draw what was found on the first refused picture, or else the first."),
    output_options,
)


def write_tracker(
    learn: Callable[..., Any],
    photo: Path,
    board: Path | None,
    corners: tuple[int, int],
    square: Any,
    out: Path,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Learn a tracker from a photo or a video's first frame, and write it with its overlay."""
    from softtwin.data.readers.images import read_image, read_images, write_image
    from softtwin.hw.markers.setup import calibrate_lens
    from softtwin.hw.trackers import overlay

    if (board is None) != (square is None):
        raise click.UsageError("give --board and --square together")
    picture = out.with_suffix(".overlay.png")
    check_outputs([out, picture], overwrite)
    _, image = next(read_images(photo))
    lens = None if board is None else calibrate_lens(read_image(board), corners, square)
    tracker = learn(image, lens=lens, **options)
    pixels, _, curve = tracker.measure(image)
    with together():
        tracker.save(out, overwrite)
        write_image(picture, overlay(tracker, image, pixels, curve), overwrite)
    result = {"out": out, "overlay": picture, "residual_mm": 1e3 * float(curve.residual)}
    x, y = pixels[0]
    text = f"Wrote {out}. Check in {picture} that the base, at ({x:.0f}, {y:.0f}), is at the clamp, and that the curve"
    emit(result, f"{text} follows the body to its tip", as_json)


def write_table(tracker: Any, source: Path, out: Path, overlay: Path | None, overwrite: bool, as_json: bool) -> None:
    """Track a photo, a folder or a video, and write the table."""
    from softtwin.robots.bend.track import track

    result = track(tracker, source, out, overlay, overwrite)
    text = f"Wrote {out}: {result.pictures:,} pictures, of which {result.refused:,} were refused"
    emit({"out": out, **asdict(result)}, text, as_json)


def clicked(image: Any, prompts: Sequence[tuple[str, str]]) -> list[tuple[float, float]]:
    """Show a picture, and return the pixel that the user clicks for each pair of an option and its prompt."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(layout="constrained")
    try:
        if not figure.canvas.required_interactive_framework:
            raise click.UsageError(f"there is no screen to click on: give {', '.join(dict(prompts))} as pixels")
        axes.imshow(image)
        pixels: list[Any] = []
        for option, prompt in prompts:
            axes.set_title(f"Click {prompt}")
            figure.canvas.draw()
            if not (point := figure.ginput(1, timeout=0)):
                raise click.Abort
            pixels += point
            axes.plot(*point[0], "m+")
            click.echo(f"{option} {point[0][0]:.0f},{point[0][1]:.0f}", err=True)
        return pixels
    finally:
        pyplot.close(figure)
