"""A cached kernel is never used after something that was compiled into it has changed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import softtwin
from softtwin.compiled import cache_key as keys
from softtwin.compiled import kernel

HOME = Path(softtwin.__file__).parent


def output_of(script, **variables):
    variables |= {"PYTHONPATH": str(HOME.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output([sys.executable, script], env=os.environ | variables, text=True).split()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_users_kernel_is_cached_until_its_helper_changes(tmp_path):
    helper = "from softtwin.compiled import inlined\n@inlined\ndef gain():\n    return {}\n"
    script = """
from softtwin.compiled import kernel
import laws
@kernel
def force(x):
    return laws.gain() * x
print(force(1.0), len(force.stats.cache_hits))
"""
    write(tmp_path, {"laws.py": helper.format(2), "main.py": script})
    assert [output_of(tmp_path / "main.py") for _ in range(2)] == [["2.0", "0"], ["2.0", "1"]]
    write(tmp_path, {"laws.py": helper.format(3)})
    assert output_of(tmp_path / "main.py") == ["3.0", "0"]


def test_two_lane_widths_can_share_a_cache(tmp_path):
    """With a generic target, Numba's own key is the same on every processor."""
    script = """
import os
from numba.core import codegen
codegen.get_host_cpu_features = lambda: os.environ["FEATURES"]
import numpy as np
from softtwin.compiled import WIDTH, kernel, load, run_blocks, store
@kernel
def double(start, stop, table):
    for index in range(start, stop):
        store(table, index, 1, 2.0 * load(table, index, 0))
    return 0
table = np.tile([1.0, 0.0], (8, 1))
run_blocks(double, 8, 0.0, table)
print(WIDTH, table[:, 1].sum())
"""
    write(tmp_path, {"main.py": script})
    for features, width in (("", "4"), ("+avx512f", "8")):
        assert output_of(tmp_path / "main.py", FEATURES=features, NUMBA_CPU_NAME="generic") == [width, "16.0"]


@pytest.mark.parametrize(
    "statement",
    [
        "from mine.laws.spring import gain",
        "from mine.laws import spring",
        "from mine.laws import (\n    other,  # (unused)\n    spring as law,\n)",
        "from mine.laws import other, \\\n    spring",
        "import mine.laws.spring",
        "import os, mine.laws.spring as law",
        "try:\n    from . import spring\nexcept ImportError:\n    pass",
        "from .spring import *",
        "from ..laws import spring",
        "from .. import relay",
        "import os; import mine.relay",
    ],
)
def test_every_form_of_import_is_followed(statement, tmp_path, monkeypatch):
    empty = dict.fromkeys(("__init__.py", "laws/__init__.py", "laws/spring.py", "laws/other.py", "unrelated.py"), "")
    write(tmp_path / "mine", empty | {"relay.py": "from .laws.spring import gain", "laws/kernels.py": statement})
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "mine/laws/kernels.py"
    before = keys.cache_key(file)
    write(tmp_path / "mine", {"unrelated.py": "gain = 2"})
    assert keys.cache_key(file) == before
    write(tmp_path / "mine", {"laws/spring.py": "gain = 2"})
    assert keys.cache_key(file) != before


def test_an_installed_library_counts_once_it_defines_compiled_code(tmp_path, monkeypatch):
    write(tmp_path, {"site-packages/laws.py": "", "main.py": "import laws"})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for packages, count in ((set(), 1), ({"laws"}, 2)):
        monkeypatch.setattr(keys, "compiled_packages", packages)
        seen = set()
        for gain in (1, 2):
            write(tmp_path, {"site-packages/laws.py": f"gain = {gain}"})
            seen.add(keys.cache_key(tmp_path / "main.py"))
        assert len(seen) == count


@pytest.mark.parametrize(
    ("statement", "follows"),
    [
        ("from softtwin.sim.arm import ArmRig", True),
        ("from softtwin.physics import material", True),
        ("import softtwin.physics.material", True),
        ("from softtwin.compiled import kernel", False),
    ],
)
def test_the_key_follows_softtwins_own_modules(statement, follows, tmp_path, monkeypatch):
    write(tmp_path, {"main.py": statement})
    before, read = keys.cache_key(tmp_path / "main.py"), Path.read_bytes
    monkeypatch.setattr(keys, "_scan_once", keys._scan)
    monkeypatch.setattr(Path, "read_bytes", lambda file: read(file) + b"#" * (file == HOME / "physics/material.py"))
    assert (keys.cache_key(tmp_path / "main.py") != before) == follows


def test_a_kernel_with_no_source_file_is_compiled_and_not_cached():
    names = {"__name__": "session"}
    exec("def double(x):\n    return 2 * x", names)
    double = kernel(names["double"])
    assert double(2.0) == 4.0 and double.stats.cache_path is None
