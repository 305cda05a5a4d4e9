"""The options and the printing that all commands share."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from softtwin.plugins import load_named

PATH = click.Path(path_type=Path)
RIGS = "twin, mujoco, bullet, virtual, the TOML file of a twin or of hardware, mujoco:TWIN.toml or virtual:TWIN.toml."
CONTROLLERS = "pi, pi-ff, mpc, mpc:smoothing=3 (less air), a policy's file (.onnx), or your package.module:Class."

Decorator = Callable[[Any], Any]


def stacked(*decorators: Decorator) -> Decorator:
    """Combine decorators into one, which acts as if they were written above each other in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _hertz(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else float(text.lower().removesuffix("hz"))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number of Hz") from None


def _reference(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    is_function = text and re.fullmatch(r"[\w.]+:\w+", text) and not Path(text).exists()
    return load_named("reference", text, ()) if text and is_function else text


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
output_options = stacked(click.option("--overwrite", is_flag=True, help="Replace files that exist."), json_option)
"""--overwrite and --json, which every command that writes a file takes."""
rig_option = click.option("--rig", default="twin", show_default=True, help=RIGS)
task_rig_option = click.option("--rig", help=f"{RIGS}  [default: twin; bullet for ArmPush; mujoco for Grasp]")
control_rate_option = click.option(
    "--control-rate", metavar="HZ", callback=_hertz, help="Steps a second, from 10 to 200.  [default: 50]"
)
reference_option = click.option(
    "--reference",
    metavar="KIND|FILE",
    help="steps, ramps or sines (for a trunk: circles, eights or paths); a table of times and poses; or your "
    "function, as package.module:name.",
    callback=_reference,
)
obstacles_option = click.option(
    "--obstacles", type=PATH, help="Fixed obstacles around a simulated actuator or trunk (.toml)."
)
estimator_option = click.option("--estimator", type=PATH, help="Sense the pose by camera, through this model (.onnx).")
randomize_option = click.option("--randomize", is_flag=True, help="Draw a new plant for each episode.")
gauge_option = click.option(
    "--gauge", is_flag=True, help="The pressures are gauge pressures, although they look absolute."
)
corners_option = click.option(
    "--corners", type=(int, int), default=(9, 6), show_default=True, help="The board's inner corners."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, show_default=True, help="Fixes every random draw."
)
view_option = click.option(
    "--view",
    is_flag=False,
    flag_value="live",
    metavar="[FILE.rrd]",
    help="Stream to Rerun: to its window, or to a file or a viewer's URL if you give one.",
)


def workers_option(command: Callable[..., None]) -> Callable[..., None]:
    """--workers and --ray, which reach the command as one argument, `workers`."""

    @click.option("--workers", type=int, help="Processes on this machine.  [default: one a core, if that saves time]")
    @click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: auto, or its head's HOST:PORT.")
    @functools.wraps(command)
    def merged(workers: int | None, ray: str | None, **options: Any) -> None:
        if workers is not None and ray is not None:
            raise click.ClickException("give --workers for this machine or --ray for a cluster, not both")
        command(workers=workers if ray is None else ray, **options)

    return merged


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options without those that the user left out, so that the job's or the task's own defaults hold."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def emit(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result on standard output."""
    click.echo(json.dumps(result, default=str, allow_nan=False) if as_json else text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table of text, with each column as wide as it needs."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeated option whose values are NAME=VALUE."""
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not {option.metavar}")
    return {name.strip(): value.strip() for name, value in (text.split("=", 1) for text in texts)}


ERRORS = {"rmse_deg": "deg", "tip_rmse_mm": "mm at the tip", "pressure_rmse_kpa": "kPa"}
"""The keys of a twin's errors, with the words that follow each number."""


def show_errors(scores: dict[str, Any]) -> str:
    """The errors among `scores`, as text."""
    return ", ".join(f"{scores[name]:.3g} {unit}" for name, unit in ERRORS.items() if scores.get(name) is not None)
