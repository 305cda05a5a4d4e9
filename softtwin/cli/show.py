"""The `show` command, which summarises and replays a recording."""

from dataclasses import asdict
from pathlib import Path

import click

from softtwin.cli.common import PATH, emit, output_options, view_option


@click.command()
@click.argument("recording", type=PATH)
@click.option("--out", type=PATH, help="Write the replay as a report (.html).")
@view_option
@output_options
def show(recording: Path, out: Path | None, view: str | None, overwrite: bool, as_json: bool) -> None:
    """Summarise any recording, and replay it as a report or in Rerun.

    Example: softtwin show run.h5 --out run.html
    """
    from softtwin.lab.show import show

    summary = show(recording, out, view, overwrite)
    lines = [summary.sentence(), *(f"{name}: {value}" for name, value in summary.notes.items())]
    lines += [summary.table().text()] * bool(summary.channels) + [f"Open {out}"] * bool(out)
    emit({**asdict(summary), "report": out}, "\n".join(lines), as_json)


COMMANDS = [show]
