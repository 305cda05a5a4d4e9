"""Each fault of a camera or a bellow is flagged, on the right bellow, and a healthy arm is not."""

import math

import numpy as np
import pytest

from softtwin.agents.vision.frames import FrameSet
from softtwin.agents.vision_health import Baseline, HealthMonitor, thumbnails
from softtwin.robots.arm.collect import collect
from softtwin.sim import ArmTwin

TWIN = ArmTwin().replace(vision={"build": 3, "camera": {"width": 80, "height": 60}})


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("health") / "walk.h5"

    def frames(samples, seed, twin=TWIN):
        collect(path, samples, twin, seed, overwrite=True)
        with FrameSet(path) as data:
            return data.images[:], data["setpoints"][:]

    return frames


@pytest.fixture(scope="module")
def baseline(record):
    images, pressures = record(1200, 0)
    return Baseline(thumbnails(images), pressures)


def faults(monitor, *channels):
    return [health.faults for health in map(monitor, *channels)]


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("B dark", lambda frames: np.random.default_rng(0).integers(0, 12, frames.shape)),
        ("B dark", lambda frames: frames // 16),
        ("B frozen", lambda frames: frames[0]),
    ],
)
def test_a_dark_or_frozen_camera_is_flagged_within_five_frames(record, fault, spoil):
    images, _ = record(15, 1)
    images[10:, 1] = spoil(images[10:, 1])
    found = faults(HealthMonitor(), images)
    assert not any(found[:10]) and found[14] == [fault]


def test_an_arm_at_rest_is_not_frozen():
    rig, monitor = TWIN.replace(vision={"timing": {"rate": 50.0, "latency": 0.0}}).filmed(), HealthMonitor()
    rig.reset(0)
    assert not any(faults(monitor, [rig.step(np.zeros((1, 3))).images[0] for _ in range(20)]))


def test_a_healthy_arm_raises_no_alarm_even_with_dimmer_leds(record, baseline):
    dimmer = TWIN.replace(vision={"camera": {"light": 0.95}})
    assert not any(faults(HealthMonitor(baseline), *record(400, 2, dimmer)))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ({"moved": (math.radians(1), 0, 0)}, "A changed"),
        ({"crease": (0, 0.002, 0)}, "B changed"),
        ({"leak": (0, 0, 0.2)}, "C leak"),
    ],
)
def test_damage_is_flagged_on_its_bellow(record, baseline, damage, fault):
    found = faults(HealthMonitor(baseline), *record(300, 3, TWIN.replace(damage=damage)))
    assert np.mean([fault in each for each in found]) > 0.25  # A leak shows only while its bellow is inflated.
    assert {name[0] for each in found for name in each} == {fault[0]}


def test_bad_input_is_named(record, baseline):
    images, pressures = record(15, 1)
    with pytest.raises(ValueError, match="at least 600 samples"):
        Baseline(thumbnails(images), pressures)
    with pytest.raises(ValueError, match="needs the pressures"):
        HealthMonitor(baseline)(images[0])
    with pytest.raises(ValueError, match="one arm's frames"):
        HealthMonitor()(images)
