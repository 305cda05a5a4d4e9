"""The twin and the virtual rig are the same rig to their users."""

import gymnasium
import numpy as np
import pytest

from softtwin.data import Recording
from softtwin.envs import open_rig
from softtwin.errors import InvalidValueError
from softtwin.hw.contract import RigContract
from softtwin.registry import robots
from softtwin.robots.arm.collect import collect
from softtwin.sim import ArmTwin

TRACKING = ["softtwin/BendTrack-v0", "softtwin/ArmTrack-v0"]


class TestEveryRig(RigContract):
    @pytest.fixture(autouse=True, params=[f"{rig} {robot}" for robot in robots() for rig in ("twin", "virtual")])
    def choose(self, request):
        self.choice = request.param.split()

    def open(self):
        return open_rig(*self.choice)


class TestVirtualRigWithCameras(RigContract):
    def open(self):
        return open_rig("virtual", "arm", cameras=True)


def poses(env_id, rig, hold, **settings):
    with gymnasium.make(env_id, rig=rig, **settings) as env:
        actions = np.random.default_rng(1).uniform(-1.3, 1.3, (500 // hold, *env.action_space.shape)).clip(-1, 1)
        env.reset(seed=5)
        rows = [env.step(action)[4]["pose"] for action in actions.astype(np.float32).repeat(hold, axis=0)]
        return np.degrees(rows), (env.observation_space, env.action_space)


@pytest.mark.parametrize("env_id", TRACKING)
@pytest.mark.parametrize(("hold", "randomize"), [(1, False), (25, False), (10, True)])
def test_the_same_actions_give_the_same_poses(env_id, hold, randomize):
    (twin, spaces), (virtual, same) = (poses(env_id, rig, hold, randomize=randomize) for rig in ("twin", "virtual"))
    assert spaces == same
    assert twin.std() > 3
    assert np.sqrt(np.mean((twin - virtual) ** 2)) < 0.02


def test_lock_step_repeats_exactly():
    assert np.array_equal(poses(TRACKING[1], "virtual", 5)[0], poses(TRACKING[1], "virtual", 5)[0])


@pytest.mark.parametrize("highest", [20e3, 90e3])
def test_the_c_loop_and_the_twins_loop_agree(virtual_rig, highest):
    """With ideal sensors, only single precision sets them apart, through saturation, dead band and slew limit."""
    twin = ArmTwin().replace(pneumatics={"max_pressure": highest, "sensor": {"noise": 0.0, "resolution": 0.0}})
    rigs = twin.rig(), virtual_rig(twin)
    for rig in rigs:
        rig.reset(0)
    for setpoints in np.random.default_rng(0).uniform(-0.2, 1.2, (40, 1, 3)).repeat(8, axis=0) * highest:
        ours, theirs = (rig.step(setpoints) for rig in rigs)
        assert theirs.setpoints == pytest.approx(ours.setpoints, abs=0.5)
        assert rigs[1].true_state().pressures == pytest.approx(rigs[0].true_state().pressures, abs=2.0)


def test_the_plant_can_be_hidden_from_the_host(virtual_rig):
    hidden = ArmTwin().replace(arm={"stiffness": 5.0})
    rig, alike = virtual_rig("arm", plant=hidden), hidden.rig()
    assert rig.spec.twin == ArmTwin() and rig.spec.origin == "virtual"
    rig.reset(0), alike.reset(0)
    for _ in range(50):
        ours, theirs = rig.step([[30e3, 0, 0]]), alike.step([[30e3, 0, 0]])
    assert ours.true_pose == pytest.approx(theirs.true_pose, abs=1e-3)


def test_frames_come_through_the_camera_interface_as_the_twin_films_them(virtual_rig):
    rig, twin = virtual_rig("arm", cameras=True), ArmTwin().filmed()
    rig.reset(3), twin.reset(3)
    for _ in range(12):
        ours, theirs = rig.step([[30e3, 0, 0]]), twin.step([[30e3, 0, 0]])
        assert ours.images_age == pytest.approx(theirs.images_age)
        assert abs(ours.images.astype(int) - theirs.images).mean() < 1


def test_the_virtual_rig_is_one_robot():
    with pytest.raises(InvalidValueError, match="batch of 4"):
        open_rig("virtual", "arm", size=4)


def test_collect_labels_the_frames_as_it_does_on_the_twin(tmp_path):
    for rig in ("twin", "virtual"):
        collect(tmp_path / f"{rig}.h5", 10, rig, batched=False)
    with Recording(tmp_path / "twin.h5") as twin, Recording(tmp_path / "virtual.h5") as virtual:
        assert virtual.header.origin == "virtual" and "[cameras]" in virtual.header.notes["hardware"]
        assert virtual["time"][:] == pytest.approx(twin["time"][:])
        assert np.degrees(np.ptp(twin["pose"][:], axis=0)).max() > 2
        assert np.degrees(abs(virtual["pose"][:] - twin["pose"][:])).max() < 0.1
