"""Mistakes in a kernel are found before it is compiled, and Numba's private interfaces stay in one module."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import softtwin

HOME = Path(softtwin.__file__).parent

KERNEL = """
from softtwin.checks import Array
from softtwin.compiled import Blocks, Lanes, Lanes1D, Lanes2D, Record, any_lane, block, kernel, load, sqrt, where

class Spring(Record):
    stiffness = force = Lanes()
    position = Lanes1D("axes")
    history = Lanes2D(3, "axes")

@kernel
def step(springs: Blocks[Spring], table: Array) -> None:
    spring = block(springs, 0)
    spring.force = where(spring.position[0] > 0.0, 2 * spring.stiffness * load(table, 0, 0), 0.0)
    if any_lane(spring.force > 1.0):
        spring.history[0, 1] = sqrt(spring.force)
    spring.history[0, 0] = spring.stifness  # attr-defined
    spring.froce = spring.stiffness  # attr-defined
    if spring.force > 1.0:  # truthy-bool
        pass
    moving = 0.0 < spring.stiffness
    while moving:  # truthy-bool
        pass
    spring.history[0, 0] = 1.0 if spring.position[0] > spring.stiffness else 0.0  # truthy-bool
    spring.force = spring.stiffness * spring.position  # arg-type
    spring.force = spring.history[0]  # assignment
    sqrt(table)  # arg-type
    where(spring.force, 1.0, 0.0)  # arg-type
    spring.stiffness[0]  # index
"""


@pytest.mark.slow
def test_mypy_refuses_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "spring.py").write_text(KERNEL)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        tmp_path / "spring.py",
    ]
    report = subprocess.run(command, cwd=HOME.parent, capture_output=True, text=True).stdout
    found = {(int(line), code) for line, code in re.findall(r"spring\.py:(\d+): error: .*\[([\w-]+)\]", report)}
    lines = enumerate(KERNEL.splitlines(), 1)
    assert found == {(number, line.partition("# ")[2]) for number, line in lines if "# " in line}, report


def test_one_module_uses_numbas_private_interfaces():
    private = re.compile(r"llvmlite|numba\.(core|np|cpython|misc|_|extending\.(?!register_jitable|overload$))")
    users = set()
    for file in HOME.rglob("*.py"):
        text, names = file.read_text(encoding="utf-8"), []
        for node in ast.walk(ast.parse(text if re.search("numba|llvmlite", text) else "")):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [prefix + alias.name for alias in node.names]
            elif isinstance(node, ast.Attribute):
                names.append(ast.unparse(node))
        if any(private.match(name) for name in names):
            users.add(file.relative_to(HOME).as_posix())
    assert users == {"compiled/extension.py"}
