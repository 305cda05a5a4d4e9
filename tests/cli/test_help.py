"""The help lists the commands by what the user is doing."""

import re

import click
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.cli.groups import by_purpose


def test_each_command_is_listed_once_under_its_purpose():
    text = CliRunner().invoke(main, ["--help"]).output
    assert sorted(re.findall(r"^  ([a-z][\w-]*)  ", text, re.MULTILINE)) == sorted(main.commands)
    assert re.search(r"Calibrate a twin:\n  import .*\n  excite ", text)
    assert "Other commands" not in text


def test_a_command_with_no_heading_is_still_listed():
    command = click.Command("new")
    assert by_purpose(click.Group(commands=[command]))["Other commands"] == [command]
