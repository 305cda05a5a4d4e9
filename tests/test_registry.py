"""The registry, and the names at the top of the package."""

import subprocess
import sys

import pytest

import softtwin
from softtwin import registry
from softtwin.envs import Tracking
from softtwin.errors import InvalidValueError
from softtwin.sim import BendTwin

FIELDS = {"twin": BendTwin, "axes": ("angle",), "chambers": ("pressure",), "scale": 1.0}


def test_importing_loads_nothing_heavy_and_every_name_is_there_when_used():
    script = """
import sys, softtwin
assert not {"numba", "scipy", "pandas", "pydantic", "h5py", "cv2", "torch", "matplotlib"} & set(sys.modules)
assert softtwin.physics.Beam is softtwin.Beam and softtwin.lab
assert all(getattr(softtwin, name) for name in softtwin.__all__) and callable(softtwin.calibrate)
assert not hasattr(softtwin, "nothing") and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("robot", ["arm", "bend", "gripper", "trunk"])
def test_every_name_in_a_record_can_be_loaded(robot):
    record = registry.find_robot(robot)
    assert {name for name in vars(record) if isinstance(getattr(record, name), str)} == {"name", "unit", "rig_template"}
    assert record.default_twin().robot == robot


@pytest.mark.parametrize(
    "name", ["softtwin/ArmTrack-v0", "armtrack", "ArmTrack-v0", "softtwin/ARMTRACK", "os:ArmTrack"]
)
def test_a_task_is_found_by_any_form_of_its_id(name):
    assert registry.find_task(name).id == "softtwin/ArmTrack-v0"


def test_a_short_name_of_two_tasks_is_refused(register):
    register(Tracking, "tests/Hold-v0")
    register(Tracking, "tests/Hold-v1")
    with pytest.raises(InvalidValueError, match="could mean tests/Hold-v0 or tests/Hold-v1"):
        registry.find_task("Hold")


def test_a_notebooks_cell_can_register_its_task_again(register):
    for _ in range(2):
        task = type(Tracking)("Hold", (Tracking,), {"__module__": "__main__"})
        assert registry.find_task(register(task, "tests/Hold-v0")).env is task


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: softtwin.register_task("softtwin/ArmTrack-v0", Tracking, "arm"), "already registered"),
        (lambda: softtwin.register_task("my task", Tracking, "arm"), "must look like"),
        (lambda: softtwin.register_task("tests/Hold-v0", dict, "arm"), "subclass of softtwin.envs.TaskEnv"),
        (lambda: softtwin.register_robot("arm", **FIELDS), "already registered"),
        (lambda: softtwin.register_robot("Leg", **FIELDS), "lower case"),
        (lambda: softtwin.register_robot("leg", twin=BendTwin), "needs axes, chambers, scale"),
        (lambda: softtwin.register_robot("leg", **FIELDS, axis="x"), "Did you mean 'axes'"),
        (lambda: softtwin.register_robot("leg", **FIELDS | {"axes": "angle"}), "tuples of names"),
        (lambda: softtwin.register_robot("leg", **FIELDS, unit="deg"), "unit of a pose"),
        (lambda: softtwin.register_robot("leg", **FIELDS).default_twin(), 'robot = "leg"'),
        (lambda: registry.find_task("absent.module:Hold"), "cannot import 'absent.module'"),
    ],
)
def test_a_mistake_is_named(register, attempt, cause):
    with pytest.raises(InvalidValueError, match=cause):
        attempt()


def test_a_broken_plug_in_is_named_and_stops_nothing_else(tmp_path):
    (folder := tmp_path / "broken-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[softtwin.plugins]\nbroken = absent_module\n")
    script = f"import sys; sys.path.append({str(tmp_path)!r}); import softtwin; print(*softtwin.registry.robots())"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("arm bend gripper trunk") and "absent_module cannot be loaded" in result.stderr


def test_the_ids_are_those_of_all_built_in_tasks():
    modules = [getattr(softtwin.robots, name) for name in ("arm", "bend", "gripper", "trunk")]
    tasks = [each for module in modules for each in vars(module).values() if isinstance(each, registry.Task)]
    assert sorted(softtwin.ENV_IDS) == sorted(task.id for task in tasks)
