"""The command that scores a twin against measurements."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, output_options, show_errors
from softtwin.errors import InvalidValueError
from softtwin.files import check_free
from softtwin.registry import find_robot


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
    linear = show_errors({key: getattr(scores, f"linear_{key}")})
    beside = linear and f"; a linear fit has {linear}"
    verdict = "" if passed is None else f" That is {'within' if passed else 'ABOVE'} the threshold."
    text = f"RMS error {show_errors(asdict(scores))} ({scores.origin} data){beside}.{verdict} Open {report}"
    emit(asdict(scores) | {"passed": passed, "report": report}, text, as_json)
    if passed is False:
        raise SystemExit(3)


COMMANDS = [validate]
