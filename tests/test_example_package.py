"""The example package, installed on its own and found by its entry point, through the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parents[1] / "examples" / "mylab"
HIDDEN = {"gain": 0.8e-4, "free_contraction": 0.3, "stiffness": 0.45, "damping": 0.018}

RECORD = f"""
import softtwin
from softtwin.hw.virtual import VirtualRig
from softtwin.sim.catalog import default_twin

twin = default_twin("muscles")
for name, seed, payload in (("fit", 0, 0.0), ("test", 1, 0.05)):
    rig = VirtualRig(twin, plant=twin.replace(hinge={HIDDEN}))
    softtwin.excite("muscles", name + ".h5", rig, seconds=45, seed=seed, payload=payload)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python, in a folder of its own, with the package installed."""
    folder = tmp_path_factory.mktemp("lab")
    source = shutil.copytree(SOURCE, folder / "source")
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    path = os.pathsep.join([str(folder / "site"), os.environ.get("PYTHONPATH", "")])

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, stdout=-1, check=True).stdout

    return run


@pytest.fixture
def softtwin(python):
    return lambda line: json.loads(python("-m", "softtwin", *line.split(), "--json"))


@pytest.mark.parametrize(("name", "most"), [("pointing.py", 40), ("muscles.py", 150)])
def test_it_is_short(name, most):
    assert len((SOURCE / "mylab" / name).read_text("utf-8").splitlines()) <= most


def test_the_robot_goes_from_a_hidden_rig_to_a_policy(python, softtwin):
    python("-c", RECORD)
    fitted = softtwin("calibrate muscles fit.h5 --out twin.toml")["parameters"]
    assert {name: fitted[f"hinge.{name}"]["value"] for name in HIDDEN} == pytest.approx(HIDDEN, rel=0.02)
    softtwin("twin muscles --out default.toml")
    assert (
        softtwin("validate twin.toml test.h5")["rmse_deg"]
        < 0.1
        < 3
        < softtwin("validate default.toml test.h5")["rmse_deg"]
    )

    softtwin("train policy MuscleTrack --steps 400000 --out policy.onnx")
    scores = {
        controller: softtwin(f"run MuscleTrack --controller {controller} --rig virtual --out {out}.h5")["rmse_deg"]
        for out, controller in enumerate(("idle", "policy.onnx", "mpc"))
    }
    assert max(scores["mpc"], scores["policy.onnx"]) < 0.4 * scores["idle"]
    assert softtwin("show 2.h5 --out run.html")["robot"] == "muscles"
    softtwin("export 2.h5 --out run.csv")
    assert softtwin("import run.csv --out imported.h5")["robot"] == "muscles"


def test_the_task_is_trained_and_compared(softtwin):
    softtwin("train policy Point --steps 300000 --out point.onnx")
    idle, policy = softtwin("compare Point --controller idle --controller point.onnx --rig virtual --episodes 4")[
        "results"
    ]
    assert idle["mean_return"] < 3 * policy["mean_return"] < 0
