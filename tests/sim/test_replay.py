"""A replay sweeps the volumes that the twin does, and passes on its kernels' failures."""

import numpy as np
import pytest

from softtwin.data.trials import Trial
from softtwin.errors import SolverError
from softtwin.physics import Arm, Beam
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin
from softtwin.sim.replay import AirReplay
from softtwin.sim.replay.arm import ArmMechanics
from softtwin.sim.replay.bend import BendMechanics
from softtwin.sim.replay.trunk import TrunkMechanics


@pytest.mark.parametrize("lever", [0.0, 0.4, 1.0])
def test_the_arms_swept_volume_does_the_work_that_holds_it(lever):
    twin = ArmTwin(arm=Arm(gravity=(0, 0, 0), limit=3.0, droop=0.1, residual={"lever": lever}))
    pressures = np.array([80e3, 25e3, 0.0])
    pose, nudges = twin.arm.equilibrium(pressures), 1e-6 * np.eye(2)
    gradient = (ArmMechanics().swept(twin, pose + nudges) - ArmMechanics().swept(twin, pose - nudges)) / 2e-6
    np.testing.assert_allclose(gradient @ pressures, twin.arm.stiffness * pose, rtol=1e-5)


def test_an_arm_that_does_not_settle_is_an_error():
    twin = ArmTwin(arm=Arm(stiffness=0.2 * 0.5 * 0.35 * 9.81))  # Gravity cancels the joint's stiffness.
    with pytest.raises(SolverError, match="does not settle"):
        ArmMechanics().settle([twin], np.array([[1e-3, 0.0, 0.0]]), np.zeros(1), None)


def test_a_trunk_that_does_not_settle_is_an_error():
    twin = TrunkTwin()
    with pytest.raises(SolverError, match="does not settle"):
        TrunkMechanics().settle([twin], np.zeros((1, twin.trunk.chambers)), np.full(1, 1e6), None)


def test_a_chamber_has_the_volume_of_its_pose_when_a_trial_starts_bent():
    beam = Beam(bending_stiffness=0.05, moment_per_pressure=1.047e-5, damping_time=0.03)
    twin = BendTwin(beam=beam).replace(pneumatics={"sensor": {"noise": 0, "resolution": 0}})
    rig, setpoints = twin.rig(), np.repeat([60e3, 20e3], [110, 30])[:, None]
    rig.reset(0)
    readings = [rig.step(setpoint[None]) for setpoint in setpoints][100:]
    pressures = np.concatenate([reading.pressures for reading in readings])
    outputs = np.array([[reading.true_pose[0, 0], np.nan, np.nan] for reading in readings])
    trial = Trial("", "bend", 0.02 * np.arange(40), pressures, np.zeros(40), outputs, setpoints[100:])
    replayed = AirReplay(BendMechanics(), trial, twin, own_air=True)([twin])[:, 0]
    np.testing.assert_allclose(replayed, pressures, atol=400)
