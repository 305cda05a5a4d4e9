"""With NUMBA_DISABLE_JIT=1 every kernel runs as plain Python, and gives the compiled results."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np

import softtwin
from softtwin.physics import Arm, Beam, Sphere, Trunk, fit_spiral
from softtwin.sim import BendTwin
from tests.sim.test_custom import PendulumTwin


def results():
    found = {}
    stiff = BendTwin().replace(beam={"bending_stiffness": 0.5, "moment_per_pressure": 1e-4})
    names = "BendTrack", "ArmTrack", "TrunkReach", *["ArmPush"] * bool(find_spec("pybullet"))
    envs = {name: gym.make(f"softtwin/{name}-v0") for name in names}
    for name, env in (envs | {"stiff air": gym.make("softtwin/BendTrack-v0", rig=stiff, envelope="declared")}).items():
        env.reset(seed=1)
        for step in range(3):
            action = np.cos(step + np.arange(env.action_space.shape[0]), dtype=np.float32)
            observation, reward, _, _, info = env.step(action)
        found[name] = np.r_[reward, info["true_pose"]]
        found[f"{name} observation"] = observation
    rig = PendulumTwin().rig()
    rig.reset(0)
    found["own robot"] = rig.step([[40e3, 20e3]]).true_pose
    beam, arcs = Beam(), np.linspace(0, 0.15, 5)
    points = beam.equilibrium(60e3, 0.01).position(arcs)
    return found | {
        "beam statics": points,
        "beam contact": beam.contact(60e3, (0.0, 0.03), (0.0, -1.0)).force,
        "beam motion": beam.simulate([[60e3, 0.0]] * 2, 0.02).angle(beam.length),
        "obstacles": beam.simulate([60e3], 0.02, obstacles=Sphere((0.1, 0.011), 0.01, 0.5)).position(beam.length),
        "spiral fit": fit_spiral(points, arcs).modes,
        "arm statics": Arm().equilibrium([40e3, 0, 10e3]),
        "arm motion": Arm().simulate([[40e3, 0, 10e3]] * 2, 0.02),
        "trunk statics": Trunk().equilibrium([40e3, 0, 0, 0, 20e3, 0]).tip,
    }


def interpret(*arguments, **options):
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(Path(softtwin.__file__).parents[1])}
    return subprocess.check_output([sys.executable, *arguments], env=variables, text=True, **options)


def test_plain_python_gives_the_compiled_results(tmp_path):
    interpret("-W", "error::RuntimeWarning", __file__, tmp_path / "results.npz")
    with np.load(tmp_path / "results.npz") as interpreted:
        for name, compiled in results().items():
            tolerance = 1e-6 if compiled.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(interpreted[name], compiled, rtol=0, atol=tolerance, err_msg=name)


def test_a_debugger_stops_inside_a_kernel_and_reads_its_fields():
    script = """
import pdb
from softtwin.physics import Arm
from softtwin.physics.arm import motion
pdb.Pdb(readrc=False).run("Arm(mass=0.25).simulate([[40e3, 0, 0]], 0.001)")
"""
    commands = "tbreak motion.advance\ncontinue\nprint('seen', arm.mass, pressures[0])\ncontinue\n"
    assert "seen 0.25 40000.0" in interpret("-c", script, input=commands)


if __name__ == "__main__":
    np.savez(sys.argv[1], **results())
