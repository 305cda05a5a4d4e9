"""Writes the command-line reference from the commands' own help."""

import html
import inspect
import re
from collections.abc import Iterator

import click

from softtwin.cli import main
from softtwin.cli.groups import by_purpose

INTRODUCTION = """# Command line

`softtwin COMMAND --help` prints the same text as this page. With `--json`, a command prints one JSON object on standard
output. No command replaces a file unless you give `--overwrite`."""


def page() -> str:
    """Return the Markdown of the page."""
    root, parts = click.Context(main, info_name="softtwin"), [INTRODUCTION]
    for purpose, commands in by_purpose(main).items():
        parts += [f"## {purpose}", *(part for command in commands for part in describe(command, root))]
    return "\n\n".join(parts)


def describe(command: click.Command, parent: click.Context) -> Iterator[str]:
    """Yield the paragraphs of Markdown for a command, and for its subcommands."""
    context = click.Context(command, parent, command.name)
    yield f"{'####' if parent.parent else '###'} {context.command_path.removeprefix('softtwin ')}"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("Example: "):
            if not isinstance(command, click.Group):
                yield f"```sh\n{' '.join(paragraph.split()[1:])}\n```"
        else:
            yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else as_markdown(paragraph)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            yield from describe(subcommand, context)
        return
    yield f"Usage: `{context.command_path} {' '.join(command.collect_usage_pieces(context))}`"
    records = [each.get_help_record(context) for each in command.params]
    if options := [record for record in records if record and record[1]]:
        rows = (f"| `{usage}` | {as_markdown(text)} |" for usage, text in options)
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def as_markdown(text: str) -> str:
    """Return a paragraph of help as one line of Markdown, with its options set as code."""
    parts = re.split(r"(`[^`]*`|--[a-z][\w-]*)", " ".join(text.split()))
    parts[1::2] = (f"`{code.strip('`')}`" for code in parts[1::2])
    parts[::2] = (re.sub(r"[*|\[\]_]", r"\\\g<0>", html.escape(prose, quote=False)) for prose in parts[::2])
    return "".join(parts)
