"""The manual's code and the examples run as written, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pytest

from softtwin.cli import main

ROOT = Path(__file__).parents[1]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), *TUTORIALS]
RELEASED = ROOT / "tests" / "released" / "manual-0.1.0.md"


def text(page):
    return page.read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", text(page), re.DOTALL)


def named(pages):
    """Parametrize a test over pages, so that `-k tutorials/video` or `-k envs.md` picks one."""
    pages = list(pages)
    return pytest.mark.parametrize("page", pages, ids=[page.relative_to(ROOT).as_posix() for page in pages])


def python_to_run(page):
    """A page's blocks of Python. A released block that the manual still shows is run with the manual."""
    shown = [block for each in PAGES for block in blocks(each, "python")] if page == RELEASED else []
    return [block for block in blocks(page, "python") if block not in shown]


def pictures(page):
    """The PNG files that a page shows."""
    return re.findall(r"!\[.*?\]\((.+?\.png)\)", text(page), re.DOTALL)


@pytest.mark.slow
@named(page for page in [*PAGES, RELEASED] if python_to_run(page))
def test_the_python_on_a_page_runs(page, tmp_path, monkeypatch, virtual_rig):
    """Each block stands alone, except in a tutorial, whose blocks are one program that draws the page's pictures.

    With SOFTTWIN_UPDATE_PICTURES=1, those pictures replace the ones beside the page.
    """
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"Save this as `(.+?)`:\n\n```toml\n(.*?)```", text(page), re.DOTALL):
        Path(name).write_text(content, "utf-8")
    programs = ["\n".join(python_to_run(page))] if page in TUTORIALS else python_to_run(page)
    for program in programs:
        exec(program, names := {})
        for name in names:
            if name.startswith("test_"):
                names[name](virtual_rig)
    if page in TUTORIALS:
        assert pictures(page), "A tutorial ends in a picture."
        for picture in pictures(page):
            assert Path(picture).exists(), f"The page's code does not write {picture}."
            if os.environ.get("SOFTTWIN_UPDATE_PICTURES"):
                shutil.copy(picture, page.parent / picture)


def commands(lines):
    for line in lines.replace("\\\n", " ").splitlines():
        words = shlex.split(line.replace("$k", "0").removesuffix(" &"), comments=True)
        if words[:1] == ["softtwin"]:
            yield words[1:]


def parse(words):
    command = main
    while isinstance(command, click.Group):
        command, words = command.commands[words[0]], words[1:]
    command.make_context(command.name, words)


@named(page for page in [*PAGES, RELEASED] if any(commands("".join(blocks(page, "sh|bash")))))
def test_the_commands_on_a_page_are_understood(page):
    for words in commands("".join(blocks(page, "sh|bash"))):
        parse(words)


def every_command(group=main):
    for command in group.commands.values():
        yield command
        if isinstance(command, click.Group):
            yield from every_command(command)


@pytest.mark.parametrize("command", list(every_command()), ids=lambda command: command.name)
def test_each_help_has_an_example_that_is_understood(command):
    example = " ".join(command.help.partition("Example: ")[2].split("\n\n")[0].split())
    (words,) = commands(example)
    assert command.name in words
    parse(words)


@pytest.mark.parametrize(("name", "most"), [("track.py", 4), ("lqr.py", 0.1), ("plain_sb3.py", 4.5)])
def test_an_example_runs(name, most, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / name))
    assert float(capsys.readouterr().out.split()[-2]) < most


@named(PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
