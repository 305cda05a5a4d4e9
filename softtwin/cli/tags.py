"""The commands for setting up an ArUco tag. They belong to the group `rig`."""

import math
from pathlib import Path

import click

from softtwin.cli.common import PATH, corners_option, emit, json_option


@click.command()
@click.argument("photos", type=PATH)
@corners_option
@json_option
def lens(photos: Path, corners: tuple[int, int], as_json: bool) -> None:
    """Measure the lens of a tag's webcam.

    PHOTOS is a folder or a video from that camera, of a chessboard that is tilted in many ways.

    Example: softtwin rig lens chessboards
    """
    from softtwin.lab.bringup.tags import measure_lens

    keys, error = measure_lens(photos, corners)
    lines = [f"The fit is within {error:.2f} pixels RMS. Under [pose.tag], set:"]
    emit({**keys, "rms_pixels": error}, "\n".join(lines + [f"{key} = {keys[key]}" for key in keys]), as_json)


@click.command()
@click.argument("file", type=PATH)
@json_option
def tag(file: Path, as_json: bool) -> None:
    """Measure where a tag's webcam stands.

    It watches the base tag, or else the tip's tag. Leave the robot vented and at rest.

    Example: softtwin rig tag my-rig.toml
    """
    from softtwin.lab.bringup.tags import measure_frame

    rotation, position = measure_frame(file)
    lengths = ", ".join(f'"{1e3 * value:.2f} mm"' for value in position)
    angles = ", ".join(f'"{math.degrees(value):.3f} deg"' for value in rotation)
    text = f"Under [pose.tag], set:\nposition = [{lengths}]\nrotation = [{angles}]"
    emit({"position_m": position.tolist(), "rotation_rad": rotation.tolist()}, text, as_json)
