import sys

import pytest

from softtwin.demos.stages.gripper import grasping


@pytest.mark.slow
def test_more_pressure_holds_more_objects(tmp_path):
    pytest.importorskip("mujoco", reason="needs the [mujoco] extra")
    (table,) = (part for part in grasping(tmp_path, 0).parts if hasattr(part, "rows"))
    held = [int(row[1].split()[0]) for row in table.rows]
    assert held == sorted(held) and held[0] < held[-1]


def test_without_mujoco_it_shows_the_fingers_and_names_the_extra(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if "mujoco" in name or name.endswith("grasping.scene")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    section = grasping(tmp_path, 0)
    assert "[mujoco]" in section.finding and section.parts[1].uri.startswith("data:image/gif")
