"""No command or function writes over one of its inputs."""

import os
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data.export import export_csv
from softtwin.data.readers.images import write_image
from softtwin.errors import FileError
from softtwin.files.inputs import OUTPUTS
from softtwin.lab.excite import excite
from softtwin.lab.importing.log import import_log
from softtwin.lab.show import show
from softtwin.robots.trunk.collect import collect

LOG = "time [s],pressure [kPa],payload [g],tip_angle [deg]\n0,0,0,0\n0.1,10,0,5\n0.2,20,0,9\n"
VALUES = {"pressure": "60kPa", "length": "150mm", "near": "1,1"}
"""For required options that do not take any text."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(LOG)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(words, cause="is an input"):
    before = contents()
    for flag in ([], ["--overwrite"]):
        result = CliRunner().invoke(main, [*words, *flag])
        assert result.exit_code == 1, result.output
        assert cause in result.stderr and "overwrite" not in result.stderr
        assert len(result.stderr.splitlines()) == 1
        assert contents() == before


def commands(group=main, words=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def inputs_and_outputs():
    """Every pair of an output and another argument that could name a file."""
    for words, command in commands():
        texts = [each for each in command.params if isinstance(each.type, click.Path) or each.type is click.STRING]
        for output in (each for each in texts if each.name in OUTPUTS):
            for source in (each for each in texts if each.name not in OUTPUTS and not each.callback):
                yield pytest.param(words, command, source, output, id="-".join([*words, source.name, output.name]))


@pytest.mark.parametrize(("words", "command", "source", "output"), list(inputs_and_outputs()))
def test_no_output_of_any_command_may_be_any_of_its_inputs(words, command, source, output):
    words = list(words)
    for each in command.params:
        if each in (source, output) or each.required:
            value = "a.csv" if each in (source, output) else VALUES.get(each.name, each.name)
            words += [each.opts[0], value] if isinstance(each, click.Option) else [value]
    assert_refused(words)


def test_the_commands_that_can_overwrite_are_those_with_a_known_output():
    for words, command in commands():
        names = {each.name for each in command.params}
        assert ("overwrite" in names) == bool(names & set(OUTPUTS)), words


@pytest.mark.parametrize("name", ["./a.csv", "new/../a.csv", "{folder}/a.csv", "hard.csv", "soft.csv", "here/a.csv"])
def test_an_input_is_known_by_any_name(name):
    os.link("a.csv", "hard.csv")
    if name in ("soft.csv", "here/a.csv"):
        if os.name != "posix":
            pytest.skip("symbolic links need a privilege on Windows")
        Path("soft.csv").symlink_to("a.csv")
        Path("here").symlink_to(".")
        assert_refused(["import", name, "--out", "a.csv"])
    assert_refused(["import", "a.csv", "--out", name.format(folder=Path.cwd())])


@pytest.mark.parametrize(
    "line",
    [
        "import log.png --out log.h5",
        "import a.csv --map map.toml --out b.csv",
        "import photos --labels labels.csv --out photos/1.h5",
        "import photos --labels labels.csv --out photos/1.png",
        "markers track photos --out photos/1.png",
        "markers track photos --out new.csv --overlay photos/1.png",
        "markers learn t.overlay.png --at 1,1 --length 150mm --out t.toml",
        "excite bend --rig lab/rig.toml --out lab/twin.toml",
        "run BendTrack --rig lab/rig.toml --out lab/tracker.toml",
        "run BendTrack --controller own_controller:Own --out own_controller.py",
        "compare BendTrack --rig twin --rig lab/rig.toml --out lab/twin.toml",
        "validate lab/twin.toml lab/twin-validation.html",
    ],
)
def test_side_files_and_inputs_that_are_named_indirectly(line, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("lab").mkdir()
    for name in ("log.png", "b.csv", "own_controller.py", "lab/twin-validation.html"):
        Path(name).write_text(LOG)
    for name in ("lab/twin.toml", "lab/tracker.toml"):
        Path(name).write_text('robot = "bend"')
    for name in ("photos/1.png", "t.overlay.png"):
        write_image(name, np.zeros((8, 8, 3), np.uint8))
    Path("labels.csv").write_text("image,pressure [kPa],payload [g]\n1.png,50,0\n")
    Path("map.toml").write_text('[merge]\nfile = "b.csv"')
    Path("lab/rig.toml").write_text('robot = "bend"\ntwin = "twin.toml"\n[pose]\ntracker = "tracker.toml"')
    assert_refused(line.split())


@pytest.mark.parametrize(
    "line",
    [
        "import a.csv --out b.png",
        "run BendTrack --out b.rrd --view ./b.rrd",
        "collect trunk --out b.rrd --view b.rrd",
        "markers track a.csv --out b.png --overlay b.png",
    ],
)
def test_two_outputs_may_not_be_one_file(line):
    assert_refused(line.split(), "are the same file")


@pytest.mark.parametrize(
    "call",
    [
        lambda: import_log("a.csv", "a.csv", overwrite=True),
        lambda: export_csv("a.csv", Path("a.csv"), True),
        lambda: show("a.csv", view="a.csv", overwrite=True),
        lambda: excite("bend", "a.csv", rig="a.csv", overwrite=True),
        lambda: collect("a.csv", 10, "a.csv", overwrite=True),
    ],
)
def test_functions_refuse_as_commands_do(call):
    with pytest.raises(FileError, match="is an input"):
        call()
    assert Path("a.csv").read_text() == LOG


def test_an_input_is_protected_only_while_its_job_runs():
    import_log("a.csv", "a.h5")
    import_log("a.csv", "a.h5", overwrite=True)
    assert export_csv("a.h5", "a.csv", overwrite=True)[0] == "time [s]"
    assert Path("a.csv").read_text() != LOG
