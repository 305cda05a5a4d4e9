"""The command that scores a twin against measurements."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, gauge_option, output_options, show_errors
from softtwin.errors import InvalidValueError
from softtwin.files import check_free
from softtwin.units import SHOWN, Unit

_ERROR_IN = {"rad": "rmse_deg", "m": "tip_rmse_mm", "Pa": "pressure_rmse_kpa"}
Threshold = tuple[float, str | None]
"""A limit in degrees, mm or kPa, and the name of the error that it is for. A bare number names none."""


def _threshold(context: click.Context, option: click.Parameter, text: str | None) -> Threshold | None:
    if text is None:
        return None
    readings: list[Threshold] = []
    with suppress(ValueError):
        readings.append((float(text), None))
    for si, key in _ERROR_IN.items():
        with suppress(InvalidValueError):
            readings.append((Unit(si).parse(text) * SHOWN[si][1], key))
    if not readings or not readings[0][0] >= 0:
        raise click.BadParameter(f'{text!r} is not an error of zero or more, such as "0.5 deg", "4 mm" or "2 kPa"')
    return readings[0]


@click.command()
@click.argument("twin", type=PATH)
@click.argument("data", metavar="FILES...", type=PATH, nargs=-1, required=True)
@click.option("--since", type=float, help="Score only the samples from this time on, in s.")
@click.option(
    "--threshold", callback=_threshold, help='Exit with status 3 above this error, as in "0.5 deg" or "4 mm".'
)
@gauge_option
@click.option("--out", type=PATH, help="The HTML report. The default, TWIN-validation.html, is replaced each time.")
@output_options
def validate(
    twin: Path, threshold: Threshold | None, out: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Run a twin open loop on recorded inputs, score it, and write a report.

    Example: softtwin validate twin.toml log.csv --since 24 --threshold "0.5 deg"
    """
    from softtwin.lab.validate import main_error, validate
    from softtwin.lab.validate.report import write_validation

    report, overwrite = out or twin.with_name(f"{twin.stem}-validation.html"), overwrite or out is None
    check_free(report, overwrite)
    result = validate(twin, **options)
    scores, passed, verdict = asdict(result.scores), None, ""
    if threshold is not None:
        limit, key = threshold
        if key is None:
            key = "tip_rmse_mm" if main_error(scores) == "tip_rmse_mm" else "rmse_deg"
        if scores[key] is None:
            raise InvalidValueError(f"--threshold is for {key}, and these data give only {show_errors(scores)}")
        passed = bool(scores[key] <= limit)
        verdict = f" That is {'within' if passed else 'ABOVE'} the threshold of {show_errors({key: limit})}."
    write_validation(report, result, overwrite)
    lines = [f"RMS error {show_errors(scores)} ({scores['origin']} data).{verdict}"]
    if result.rivals:
        best = result.rivals[0]
        lines.append(
            f"The best rival, fitted on {scores['rival_fitted_on']}, has {show_errors(best.errors)}: {best.name}."
        )
    lines += [*scores["outside_range"], *scores["notes"], f"Open {report}"]
    emit(scores | {"passed": passed, "report": report}, "\n".join(lines), as_json)
    if passed is False:
        raise SystemExit(3)


COMMANDS = [validate]
