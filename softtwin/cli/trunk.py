"""The commands for the trunk."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli import groups
from softtwin.cli.common import PATH, emit, json_option


@groups.collect_command("trunk", samples=30_000, samples_help="Steps of 20 ms, in episodes of 6 s.")
@click.option("--randomize", is_flag=True, help="On a twin: draw a new plant for each episode.")
@groups.collect_options
def collect_trunk(as_json: bool, **options: Any) -> None:
    """Record the tip while the pressures wander over their whole range; in simulation, the whole shape too.

    Example: softtwin collect trunk --samples 30000 --out trunk.h5
    """
    from softtwin.robots.trunk.collect import collect

    result = collect(**options)
    emit(asdict(result), f"Wrote {result.samples:,} samples to {result.out} ({result.origin})", as_json)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("goal", nargs=3, type=float)
@click.option("--twin", "file", type=PATH, help="The trunk's twin.  [default: the built-in one]")
@click.option("--payload", type=float, default=0.0, help="The mass at the tip, in g.")
@json_option
def reach(goal: tuple[float, float, float], file: Path | None, payload: float, as_json: bool) -> None:
    """Print the pressures that hold a trunk's tip at GOAL, which is x y z in mm, or as near to it as they can.

    Positions are those that the twin's pose sensor reads.

    Example: softtwin reach 60 -40 300 --payload 20
    """
    from softtwin.sim import TrunkTwin, load_twin

    twin = load_twin(file) if file else TrunkTwin()
    if not isinstance(twin, TrunkTwin):
        raise click.ClickException(f"{file} describes the {twin.robot!r} robot, not a trunk")
    found = twin.reach([each / 1e3 for each in goal], payload / 1e3)
    pressures, tip = (found.pressure / 1e3).tolist(), (1e3 * twin.pose_sensor.to_sensor(found.shape.tip)).tolist()
    result = {"reached": bool(found.reached), "pressures_kpa": pressures, "tip_mm": tip}
    text = f"Pressures: {', '.join(f'{each:.1f}' for each in pressures)} kPa"
    if not found.reached:
        place = ", ".join(f"{each:z.1f}" for each in tip)
        text = f"The goal is out of reach. The nearest is ({place}) mm, {1e3 * found.distance:.1f} mm away.\n{text}"
    emit(result | {"distance_mm": 1e3 * float(found.distance)}, text, as_json)


COMMANDS = [reach]
