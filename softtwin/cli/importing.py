"""The commands for importing a lab's logs and exporting recordings."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, given, output_options, pairs
from softtwin.cli.values import TIME
from softtwin.errors import InvalidValueError


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@click.command("import")
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, help="The recording to write (.h5), with a plot. Without it, the columns are listed.")
@click.option("--map", "mapping", type=PATH, help="A TOML mapping file, which can hold the options below.")
@click.option("--robot", type=str.lower, metavar="NAME", help="The robot's name, needed to get a pose from markers.")
@click.option("--column", "columns", multiple=True, metavar="NAME=RULE", callback=pairs, help='As in "p_a=P1 [kPa]".')
@click.option("--rate", help='The rate of evenly spaced rows, as in "250 Hz". It replaces any time stamps.')
@click.option("--length-unit", help="The unit of the markers, if the file does not state it.")
@click.option("--pressure", type=click.Choice(["gauge", "absolute"]), help="The kind of pressure. Default: gauge.")
@click.option("--base", callback=_names, help="The markers on the base, separated by commas.")
@click.option("--tip", callback=_names, help="The markers on the tip, separated by commas.")
@click.option("--along", callback=_names, help="The markers along the body, from base to tip, separated by commas.")
@click.option("--axes", callback=_names, help="The twin's x and y axes in the file's frame, as in z,-x.")
@click.option("--encoding", help="The encoding of a text file, as in cp1252. By default it is detected.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if it is in doubt.")
@click.option("--sheet", help="The sheet to read from a workbook.")
@click.option("--take", type=int, help="The one trial to read from a MATLAB or NumPy file, counted from 0.")
@click.option("--labels", type=PATH, help="The table that labels photos or videos.")
@click.option("--tracker", type=PATH, help="The file from `markers learn` or `outline learn`, for an actuator.")
@click.option("--delay", type=TIME, help='The video delay, as in "40 ms". By default it is estimated.')
@output_options
def import_(
    files: tuple[Path, ...], out: Path | None, mapping: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Turn a lab's own log into a recording.

    It reads CSV, TSV, Excel, MATLAB, NumPy and C3D files, and the exports of Motive, Vicon and Qualisys. With
    --labels, FILES are photo folders or videos, one for each camera.

    Example: softtwin import log.csv --column "time=t [ms]" --column "pressure=P [bar]" --out log.h5
    """
    from softtwin.data.mapping import Mapping
    from softtwin.data.readers.bags import is_bag
    from softtwin.data.readers.table import MappingError

    labels, tracker, delay = (options.pop(name) for name in ("labels", "tracker", "delay"))
    options = given(options)
    markers = {name: options.pop(name) for name in ("base", "tip", "along", "axes") if name in options}
    rules = Mapping.load(mapping) if mapping else Mapping()
    rules = rules.replace(**options | {"markers": markers, "columns": rules.columns | options["columns"]})
    if out is None:
        if labels or len(files) > 1:
            raise click.UsageError("Missing option '--out'.")
        _list_columns(files[0], rules, as_json)
        return
    is_video = files[0].suffix.lower() in (".mp4", ".avi", ".mov", ".mkv")
    if not labels and (len(files) > 1 or (files[0].is_dir() and not is_bag(files[0])) or is_video):
        raise InvalidValueError("give one log; photo folders and videos need --labels")
    try:
        if labels:
            from softtwin.lab.importing.footage import import_footage

            result = import_footage(files, labels, out, rules, tracker, delay, overwrite)
        else:
            from softtwin.lab.importing.log import import_log

            result = import_log(files[0], out, rules, overwrite)
    except MappingError as error:
        click.echo(error.advice, err=True)
        raise
    pace = f"frames at {result.rate_hz:.4g} Hz" if result.rate_hz else "static poses (there is no time column or rate)"
    lines = [f"{result.frames:,} {pace}: {', '.join(result.channels)}; {result.missing_pct:.2g} % missing"]
    if result.duration_s is not None:
        lines += [f"Duration: {result.duration_s:,.6g} s" + f" in {result.episodes} trials" * (result.episodes > 1)]
        lines[-1] += f", of which {result.gaps_s:,.6g} s are in {result.gaps:,} gap(s)" * bool(result.gaps)
    lines += [f"Markers: {', '.join(result.markers)}"] * bool(result.markers)
    if result.delay is not None and labels:
        lines += [f"The video starts at {-result.delay:z.3f} s on the labels' clock"]
    elif result.delay is not None:
        lines += [f"The second clock is {result.delay:.4f} s ahead"]
    emit(asdict(result), "\n".join([*lines, f"Wrote {out}. Check it in {result.plot}"]), as_json)


def _list_columns(path: Path, mapping: Any, as_json: bool) -> None:
    from softtwin.data.advice import describe
    from softtwin.data.mapping import table_of
    from softtwin.data.readers.memory import naming_full_memory

    with naming_full_memory(path):
        table = table_of(path, mapping)
        text = describe(table, mapping.robot, mapping.columns)
    columns = [{"name": column.name, "unit": column.unit, "rows": len(column.cells)} for column in table.columns]
    emit({"columns": columns, "markers": table.markers()}, f"{text}\nThen add --out NAME.h5 to import it.", as_json)


@click.command()
@click.argument("source", type=PATH)
@click.option("--out", type=PATH, required=True, help="The CSV file of a recording, or the XML file of a twin.")
@click.option("--links", type=int, help="Elements in a beam, or in each segment of a trunk.  [default: from the robot]")
@output_options
def export(source: Path, out: Path, links: int | None, overwrite: bool, as_json: bool) -> None:
    """Write a recording as CSV, or a twin as a MuJoCo model.

    A recording's images are left out. The model is plain MJCF, and its controls are the pressures.

    Example: softtwin export run.h5 --out run.csv

    Example: softtwin export twin.toml --out robot.xml
    """
    if source.suffix.lower() == ".toml":
        from softtwin.sim.mujoco import export_mjcf

        model = export_mjcf(source, out, links, overwrite)
        text = f"Wrote {out}, with {model.joints} joints. Its controls are {', '.join(model.controls)}, in Pa gauge."
        text += "\nIt leaves out:" + "".join(f"\n- {each}" for each in model.left_out)
        emit({"model": out, **model._asdict()}, text, as_json)
        return
    if links is not None or out.suffix.lower() == ".xml":
        raise click.UsageError(f"only a twin's TOML file becomes a MuJoCo model, and {source} is not one")
    from softtwin.data.export import export_csv

    columns = export_csv(source, out, overwrite)
    emit({"table": out, "columns": columns}, f"Wrote {len(columns)} columns to {out}", as_json)


COMMANDS = [import_, export]
