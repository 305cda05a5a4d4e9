"""The code in the manual's pages on hardware runs as written."""

import re
from pathlib import Path

from softtwin.hw.virtual.bench import FAULTS

DOCS = Path(__file__).parents[2] / "docs"


def names_in(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return names


def test_the_tests_for_a_users_ci_pass(virtual_rig):
    tests = [test for name, test in names_in("ci.md").items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test(virtual_rig)


def test_the_code_for_a_rig_runs():
    assert "TestMyRig" in names_in("drivers.md")


def test_every_fault_is_listed():
    assert [fault for fault in FAULTS if f"`{fault}`" not in (DOCS / "ci.md").read_text("utf-8")] == []
