"""The commands for exciting a robot and calibrating its twin."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import (
    ERRORS,
    PATH,
    aligned,
    emit,
    gauge_option,
    output_options,
    pairs,
    rig_option,
    seed_option,
    show_errors,
)
from softtwin.cli.values import ANGLE, LENGTH, MASS, PRESSURE
from softtwin.files import check_free
from softtwin.registry import robots

robot_argument = click.argument("robot", type=str.lower)


class _RobotCommand(click.Command):
    """A command whose help ends with the registered robots, including those of installed packages."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        columns = {name: [*(robot.chambers or ["p_a, p_b, ..."]), *robot.axes] for name, robot in robots().items()}
        with formatter.section("Robots, with the names of their pressures and pose"):
            formatter.write_dl([(name, ", ".join(names)) for name, names in columns.items()])


@click.command(cls=_RobotCommand)
@robot_argument
@rig_option
@click.option("--out", type=PATH, required=True, help="The recording to write (.h5).")
@click.option("--seconds", type=float, help="The duration. The default is 120, or more with over seven chambers.")
@click.option("--max-pressure", type=PRESSURE, help='A limit such as "40 kPa". Default: 80 % of the rig\'s.')
@click.option("--max-angle", type=ANGLE, help='From rest, as in "30 deg". Each robot has a default.')
@click.option("--max-travel", type=LENGTH, help='For a pose that is a position, as in "20 mm".')
@click.option("--payload", type=MASS, default="0 g", show_default=True, help="The mass at the tip.")
@seed_option
@output_options
def excite(as_json: bool, **options: Any) -> None:
    """Record a safe identification sequence on any registered ROBOT.

    Example: softtwin excite arm --rig my-rig.toml --out excite.h5
    """
    from softtwin.lab.excite import excite

    result = excite(**options)
    moved = f"{result.max_angle_deg:.3g} deg" if result.max_travel_mm is None else f"{result.max_travel_mm:.3g} mm"
    text = f"{result.seconds:g} s, up to {result.max_pressure_kpa:.3g} kPa and {moved}"
    emit(asdict(result) | {"recording": options["out"]}, f"Recorded {text} ({result.origin})", as_json)


@click.command(cls=_RobotCommand)
@robot_argument
@click.argument("data", metavar="FILES...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The twin's TOML file to write.")
@click.option("--start", type=PATH, help="A twin with the robot's size, mass, mounting and air supply.")
@click.option("--since", type=float, help="Fit only the samples from this time on, in s.")
@click.option("--until", type=float, help="Fit only the samples before this time, in s.")
@click.option("--freeze", multiple=True, help="A parameter or a group that keeps the start's value.")
@click.option("--bound", multiple=True, metavar="NAME=LOW..HIGH", callback=pairs, help='As in "delay=0 ms..40 ms".')
@click.option(
    "--residual/--no-residual", default=True, help="Allow further laws and a learned residual, where they help."
)
@gauge_option
@output_options
def calibrate(out: Path, bound: dict[str, str], overwrite: bool, as_json: bool, **options: Any) -> None:
    """Fit a twin of any registered ROBOT to recordings, plain tables or static poses.

    A plain table has a column for time, for each of the robot's pressures and for each component of its pose, and
    optionally for payload. Each header gives its unit in brackets, as in "time [s]".

    Example: softtwin calibrate arm excite.h5 --out twin.toml
    """
    from softtwin.lab.calibrate import calibrate

    check_free(out, overwrite)
    bounds = {name: text.partition("..")[::2] for name, text in bound.items()}
    result = calibrate(bounds=bounds, **options)
    result.save(out, overwrite)
    lines = [*_table(result), "", *(textwrap.fill(text, 110, subsequent_indent="  ") for text in result.open_questions)]
    record = result.twin.calibration
    if result.undetermined:
        lines.append("A twin with undetermined values may still predict well: check it with `softtwin validate`.")
    if min(gain if isinstance(gain := result.twin.pose_sensor.gain, tuple) else [gain]) < 0:
        lines.append(f"The sensor is taken to count backwards: pose_sensor.gain = {result.twin.pose_sensor.gain}.")
    if not record.predicts_payload:
        lines.append("The size and the mass are assumed, so this twin cannot predict a payload.")
    if result.twin.learned:
        lines.append("A learned residual corrects the pose within the fitted range.")
    if record.range and record.range.pressure:
        lines.append(f"Tasks and controllers will stay within the fitted {record.range.pressure[1] / 1e3:.3g} kPa.")
    errors = {name: getattr(result, name) for name in ERRORS}
    lines.append(f"Wrote {out}." + f" RMS error on the fitted data: {show_errors(errors)}" * bool(show_errors(errors)))
    parameters = {name: asdict(estimate) for name, estimate in result.estimates.items()}
    facts = {"twin": out, **errors, "parameters": parameters, "undetermined": result.undetermined}
    facts |= {"open_questions": result.open_questions, "predicts_payload": record.predicts_payload}
    facts["learned_residual"] = result.twin.learned is not None
    emit(facts, "\n".join(lines), as_json)


def _table(result: Any) -> list[str]:
    """The lines of a table of the fitted values and their intervals."""
    rows = [("Parameter", "Value", "95 % interval", "")]
    for name, each in result.estimates.items():
        if ".residual." not in name:
            value, interval = result.describe(name)
            remark = "held" if each.held else "undetermined" * (not each.determined)
            rows.append((name, value, "" if each.held else interval, remark))
    return aligned(rows)


COMMANDS = [excite, calibrate]
