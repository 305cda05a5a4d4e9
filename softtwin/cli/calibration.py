"""The commands for importing logs, calibrating and validating."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, given, output_options, rig_option, seed_option
from softtwin.errors import InvalidValueError
from softtwin.files import check_free
from softtwin.registry import find_robot, robots
from softtwin.units import Unit

_ERRORS = {"rmse_deg": "deg", "tip_rmse_mm": "mm at the tip", "pressure_rmse_kpa": "kPa"}

robot_argument = click.argument("robot", type=str.lower)


class _RobotCommand(click.Command):
    """A command whose help ends with the registered robots, including those of installed packages."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        columns = {name: [*(robot.chambers or ["p_a, p_b, ..."]), *robot.axes] for name, robot in robots().items()}
        with formatter.section("Robots, with the names of their pressures and pose"):
            formatter.write_dl([(name, ", ".join(names)) for name, names in columns.items()])


def _quantity(si: str) -> Any:
    """Make the callback that parses an option given as a number with its unit, to the SI unit `si`."""
    return lambda context, option, text: None if text is None else Unit(si).parse(text)


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not {option.metavar}")
    return {name.strip(): value.strip() for name, value in (text.split("=", 1) for text in texts)}


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@click.command("import")
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The recording to write (.h5). A plot is written beside it.")
@click.option("--map", "mapping", type=PATH, help="A TOML mapping file, which can hold the options below.")
@click.option("--robot", type=str.lower, metavar="NAME", help="The robot's name, needed to get a pose from markers.")
@click.option("--column", "columns", multiple=True, metavar="NAME=RULE", callback=_pairs, help='As in "p_a=P1 [kPa]".')
@click.option("--rate", help='The sample rate of a file with no time column, as in "250 Hz".')
@click.option("--length-unit", help="The unit of the markers, if the file does not state it.")
@click.option("--pressure", type=click.Choice(["gauge", "absolute"]), help="The kind of pressure. Default: gauge.")
@click.option("--base", callback=_names, help="The markers on the base, separated by commas.")
@click.option("--tip", callback=_names, help="The markers on the tip, separated by commas.")
@click.option("--axes", callback=_names, help="The twin's x and y axes in the file's frame, as in z,-x.")
@click.option("--sheet", help="The sheet to read from a workbook.")
@click.option("--take", type=int, help="The trial to read, if arrays have trials along their first axis.")
@click.option("--labels", type=PATH, help="The table that labels photos or videos.")
@click.option("--tracker", type=PATH, help="The marker tracker's file, for images of a robot with coloured markers.")
@click.option("--delay", callback=_quantity("s"), help='The video delay, as in "40 ms". By default it is estimated.')
@output_options
def import_(
    files: tuple[Path, ...], out: Path, mapping: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Turn a lab's own log into a recording.

    It reads CSV, TSV, Excel, MATLAB, NumPy and C3D files, and the exports of Motive, Vicon and Qualisys. With
    --labels, FILES are photo folders or videos, one for each camera.

    Example: softtwin import log.csv --column "time=t [ms]" --column "pressure=P [bar]" --out log.h5
    """
    from softtwin.data.mapping import Mapping

    labels, tracker, delay = (options.pop(name) for name in ("labels", "tracker", "delay"))
    options = given(options)
    markers = {name: options.pop(name) for name in ("base", "tip", "axes") if name in options}
    rules = Mapping.load(mapping) if mapping else Mapping()
    rules = rules.replace(**options | {"markers": markers, "columns": rules.columns | options["columns"]})
    if labels:
        from softtwin.lab.importing.footage import import_footage

        result = import_footage(files, labels, out, rules, tracker, delay, overwrite)
    elif len(files) > 1 or files[0].is_dir() or files[0].suffix.lower() in (".mp4", ".avi", ".mov", ".mkv"):
        raise InvalidValueError("give one log; photo folders and videos need --labels")
    else:
        from softtwin.lab.importing.log import import_log

        result = import_log(files[0], out, rules, overwrite)
    pace = f"frames at {result.rate_hz:.4g} Hz" if result.rate_hz else "static poses (there is no time column or rate)"
    lines = [f"{result.frames:,} {pace}: {', '.join(result.channels)}; {result.missing_pct:.2g} % missing"]
    lines += [f"Markers: {', '.join(result.markers)}"] * bool(result.markers)
    lines += [] if result.delay is None else [f"The second clock is {result.delay:.4f} s ahead"]
    emit(asdict(result), "\n".join([*lines, f"Wrote {out}. Check it in {result.plot}"]), as_json)


@click.command()
@click.argument("recording", type=PATH)
@click.option("--out", type=PATH, required=True, help="The CSV file to write.")
@output_options
def export(recording: Path, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write a recording, without its images, as CSV.

    Example: softtwin export run.h5 --out run.csv
    """
    from softtwin.data.export import export_csv

    columns = export_csv(recording, out, overwrite)
    emit({"table": out, "columns": columns}, f"Wrote {len(columns)} columns to {out}", as_json)


@click.command(cls=_RobotCommand)
@robot_argument
@rig_option
@click.option("--out", type=PATH, required=True, help="The recording to write (.h5).")
@click.option("--seconds", type=float, help="The duration. The default is 120, or more with over seven chambers.")
@click.option("--max-pressure", callback=_quantity("Pa"), help='A limit such as "40 kPa". Default: 80 % of the rig\'s.')
@click.option("--max-angle", callback=_quantity("rad"), help='From rest, as in "30 deg". Each robot has a default.')
@click.option("--max-travel", callback=_quantity("m"), help='For a pose that is a position, as in "20 mm".')
@click.option("--payload", callback=_quantity("kg"), default="0 g", show_default=True, help="The mass at the tip.")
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
@click.option("--until", type=float, help="Fit only the samples before this time, in s.")
@click.option("--freeze", multiple=True, help="A parameter or a group that keeps the start's value.")
@click.option("--bound", multiple=True, metavar="NAME=LOW..HIGH", callback=_pairs, help='As in "delay=0 ms..40 ms".')
@click.option("--residual/--no-residual", default=True, help="Allow a residual term. It is kept only if it helps.")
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
    lines = [
        "{:34}{:22}95 %: {}".format(name, *result.describe(name)) + "  (undetermined)" * (not estimate.determined)
        for name, estimate in result.estimates.items()
        if "residual" not in name
    ]
    lines += ["A residual term was added."] * any("residual" in name for name in result.estimates)
    if result.undetermined:
        lines.append("Undetermined means that the data do not fix a value to 5 %. The twin may still predict well.")
    errors = {name: getattr(result, name) for name in _ERRORS}
    lines.append(f"Wrote {out}." + f" RMS error on the fitted data: {_errors(errors)}" * bool(_errors(errors)))
    parameters = {name: asdict(estimate) for name, estimate in result.estimates.items()}
    facts = {"twin": out, **errors, "parameters": parameters, "undetermined": result.undetermined}
    emit(facts, "\n".join(lines), as_json)


@click.command()
@click.argument("twin", type=PATH)
@click.argument("data", metavar="FILES...", type=PATH, nargs=-1, required=True)
@click.option("--since", type=float, help="Score only the samples from this time on, in s.")
@click.option("--threshold", type=click.FloatRange(0), help="Exit with status 3 if the pose's error is above this.")
@click.option("--out", type=PATH, help="The HTML report. The default, TWIN-validation.html, is replaced each time.")
@output_options
def validate(
    twin: Path, threshold: float | None, out: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Run a twin open loop on recorded inputs, score it, and write a report.

    Example: softtwin validate twin.toml log.csv --since 24 --threshold 0.5
    """
    from softtwin.lab.validate import validate
    from softtwin.lab.validate.report import write_validation

    report, overwrite = out or twin.with_name(f"{twin.stem}-validation.html"), overwrite or out is None
    check_free(report, overwrite)
    result = validate(twin, **options)
    scores = result.scores
    key = "tip_rmse_mm" if scores.rmse_deg is None and find_robot(scores.robot).unit == "m" else "rmse_deg"
    if threshold is not None and getattr(scores, key) is None:
        raise InvalidValueError(f"--threshold is for {key}, and these data have no such pose")
    write_validation(report, result, overwrite)
    passed = None if threshold is None else bool(getattr(scores, key) <= threshold)
    linear = _errors({key: getattr(scores, f"linear_{key}")})
    beside = linear and f"; a linear fit has {linear}"
    verdict = "" if passed is None else f" That is {'within' if passed else 'ABOVE'} the threshold."
    text = f"RMS error {_errors(asdict(scores))} ({scores.origin} data){beside}.{verdict} Open {report}"
    emit(asdict(scores) | {"passed": passed, "report": report}, text, as_json)
    if passed is False:
        raise SystemExit(3)


def _errors(scores: dict[str, Any]) -> str:
    return ", ".join(f"{scores[name]:.3g} {unit}" for name, unit in _ERRORS.items() if scores.get(name) is not None)


COMMANDS = [import_, export, excite, calibrate, validate]
