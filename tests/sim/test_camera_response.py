"""Random camera responses change how a frame looks, and not where its pattern is."""

import numpy as np
import pytest

from softtwin.sim import ArmTwin
from softtwin.sim.cameras.bellow.response import vary_response


@pytest.fixture(scope="module", params=[80, 160])
def frames(request):
    twin = ArmTwin().replace(vision={"camera": {"width": request.param, "height": request.param * 3 // 4}})
    return twin.filmed().reset(0).images[:, :1].repeat(3, axis=1).repeat(200, axis=0)


def test_each_camera_has_its_own_response_and_some_frames_stay_clean(frames):
    varied = vary_response(frames, np.random.default_rng(0))
    clean = (varied == frames).all(axis=(2, 3))
    assert 0.1 < clean.mean() < 0.5 and (clean[:, 0] != clean[:, 1]).mean() > 0.1
    brightness = varied.mean(axis=(2, 3)) / frames.mean()
    assert brightness.min() < 0.5 and brightness.max() > 1.5
    assert np.array_equal(varied, vary_response(frames, np.random.default_rng(0)))


def test_the_pattern_does_not_shift(frames):
    change = vary_response(frames, np.random.default_rng(1)).mean(axis=(0, 1)) - frames[0, 0]
    for slope in np.gradient(frames[0, 0].astype(float)):
        assert abs((change * slope).sum() / (slope**2).sum()) < 0.03  # It is the mean shift in pixels.
