"""The pytest plug-in, in test runs of their own."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PLUGIN = PROJECT["project"]["entry-points"]["pytest11"]["softtwin"]

TESTS = """
import sys

def test_unrelated(request):
    assert request.config.pluginmanager.has_plugin("{plugin}")
    assert not {{"softtwin", "gymnasium", "numpy"}} & sys.modules.keys()

def test_with_a_rig(virtual_rig):
    assert virtual_rig("arm").spec.origin == "virtual"
"""


def test_it_imports_nothing_until_a_fixture_is_used(tmp_path):
    (tmp_path / "test_user.py").write_text(TESTS.format(plugin=PLUGIN))
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr


def test_it_is_packaged():
    assert PLUGIN in PROJECT["tool"]["setuptools"]["py-modules"]
