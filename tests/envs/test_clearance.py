"""References keep clear of the pose that a vented actuator only creeps back to."""

from pathlib import Path

import numpy as np
import pytest

from softtwin.envs import open_task
from softtwin.sim import BendTwin, load_twin

ROBOTS = Path(__file__).parents[1] / "robots"


def creeping(gain=1.0):
    return BendTwin().replace(beam={"base_angle": "-90 deg", "material": {"creep": 0.15}}, pose_sensor={"gain": gain})


@pytest.mark.parametrize("gain", [1.0, -1.0])
def test_a_vented_actuator_gets_back_to_the_nearest_level_but_not_to_its_rest_pose(gain):
    twin = creeping(gain)
    envelope, rig = open_task("BendTrack", 1, twin).envelope, twin.rig()
    nearest, farthest = np.sort(gain * np.r_[envelope.low, envelope.high])
    rig.reset(0)
    for share in np.r_[np.full(250, 0.6), np.zeros(50)]:
        bend = gain * (rig.step(np.full((1, 1), share * twin.pneumatics.max_pressure)).true_pose - envelope.origin)
    assert 0.01 * farthest < bend.item() < nearest < 0.2 * farthest
    assert envelope.span == farthest


def test_an_arm_that_moves_both_ways_keeps_its_rest_pose_among_its_references():
    envelope = open_task("ArmTrack", 1, load_twin(ROBOTS / "arm-heavy.toml")).envelope
    assert max(envelope.low) < -0.5 * envelope.scale and min(envelope.high) > 0.5 * envelope.scale
