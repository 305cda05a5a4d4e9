"""The test plant that shares no code with the twin is itself a correct cantilever."""

import math

import numpy as np
import pytest

from softtwin.rig import SimulatedRig


def test_without_creep_or_hysteresis_it_sags_and_rings_as_a_cantilever():
    pytest.importorskip("mujoco", reason="needs the [bench] extra")
    from benchmarks.foreign_plant import GRAVITY, ForeignActuator

    linear = {"creep_shares": (0.0, 0.0), "loop_width": 0.0, "damping_ratio": 0.03}
    plant = ForeignActuator(100, control_rate=200, length=0.25, base_angle=0.0, sag=0.02, pose_zero=2.0, **linear)
    assert isinstance(plant, SimulatedRig)
    length, mass, stiffness = plant.design.length, plant.design.mass, plant.design.bending_stiffness
    rest = plant.reset().true_pose.item()
    assert 2.0 - rest == pytest.approx(mass * GRAVITY * length**2 / (6 * stiffness), rel=0.004)

    plant.set_load(payload=mass / 2)
    assert rest - plant.reset().true_pose.item() == pytest.approx(
        mass / 2 * GRAVITY * length**2 / (2 * stiffness), rel=0.004
    )

    plant.set_load(payload=0.0)
    swing = np.array([plant.step([[0.0]]).true_pose.item() - rest for _ in range(300)])[50:]
    before = np.flatnonzero((swing[:-1] < 0) & (swing[1:] >= 0))
    crossings = (before + swing[before] / (swing[before] - swing[before + 1])) * plant.spec.dt
    frequency = 3.516 * math.sqrt(stiffness / (mass * length**3))
    assert math.tau / np.diff(crossings).mean() == pytest.approx(frequency, rel=0.01)
