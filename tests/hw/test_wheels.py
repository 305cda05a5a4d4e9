"""The `[rig]` extra asks for a library only where it has a wheel, and the error advises the extra only there."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from softtwin.hw import wheels

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RIG = {each.name: each for each in map(Requirement, PROJECT["optional-dependencies"]["rig"])}
# The last Python 3.x with a wheel of motioncapture 1.1 and of ArducamSDK 1.0.3, from their lists of files.
PUBLISHED = {
    ("linux", "x86_64"): (13, 12),
    ("linux", "aarch64"): (0, 11),
    ("linux", "armv7l"): (0, 11),
    ("win32", "AMD64"): (13, 12),
    ("win32", "ARM64"): (0, 0),
    ("darwin", "arm64"): (13, 0),
    ("darwin", "x86_64"): (13, 0),
}


@pytest.mark.parametrize(("system", "machine"), PUBLISHED)
def test_the_markers_and_the_advice_follow_the_published_wheels(monkeypatch, system, machine):
    monkeypatch.setattr(wheels, "platform", SimpleNamespace(machine=lambda: machine))
    for minor in range(11, 16):
        monkeypatch.setattr(wheels, "sys", SimpleNamespace(platform=system, version_info=(3, minor)))
        computer = {"sys_platform": system, "platform_machine": machine, "python_version": f"3.{minor}"}
        for library, newest in zip(("motioncapture", "ArducamSDK"), PUBLISHED[system, machine], strict=True):
            advised = "pip install" in str(wheels.missing_library("it", library))
            assert RIG[library].marker.evaluate(computer) == advised == (minor <= newest)
    assert RIG["arducam_config_parser"].marker == RIG["ArducamSDK"].marker


@pytest.mark.parametrize(
    ("name", "broken", "sound"),
    [("pint", "0.24.3", "0.24.4"), ("opencv-python-headless", "4.10.0.82", "4.10.0.84")],
    ids=["pint with flexparser 0.4", "OpenCV with NumPy 2"],
)
def test_no_release_that_fails_to_import_is_allowed(name, broken, sound):
    (needed,) = (each for each in map(Requirement, PROJECT["dependencies"]) if each.name == name)
    assert list(needed.specifier.filter([broken, sound])) == [sound]
