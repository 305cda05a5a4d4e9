"""The pictures inside the bellows, against a plain ray tracer and the paper's account of them."""

import numpy as np
import pytest
from scipy.signal import find_peaks
from scipy.spatial.transform import Rotation

from softtwin.sim import ArmTwin, Randomization
from softtwin.sim.cameras.bellow.pictures import BellowCameras

QUIET = {"noise": 0.0}


def pictures(alpha=0.0, beta=0.0, pressure=0.0, push=0.0, frame=0, damage=None, **vision):
    twin = ArmTwin().replace(vision=vision, damage=damage or {})
    cameras = BellowCameras(twin.vision, twin.arm.bellow_angles, twin.damage)
    scene = [[np.radians(alpha), np.radians(beta), pressure, pressure, pressure, push, 0.0]]
    return cameras.render(np.array(scene), np.array([0]), np.array([frame]))[0].astype(float)


def traced(twin, alpha, beta, index):
    """Whether each pixel's ray first hits paint, and its depth, for a slack bellow without wrinkles."""
    bellow, camera = twin.vision.bellow, twin.vision.camera
    around = Rotation.from_euler("z", twin.arm.bellow_angles[index])
    link = Rotation.from_euler("xy", [alpha, beta], degrees=True).as_rotvec()
    eye = (around * Rotation.from_euler("y", bellow.rest_angle / 2)).apply([bellow.radius + camera.offset, 0, 0])
    focal = camera.width / 2 / np.tan(camera.field_of_view / 2)
    y, x = np.mgrid[: camera.height, : camera.width].reshape(2, -1)
    rays = np.stack([x - (camera.width - 1) / 2, y - (camera.height - 1) / 2, np.full(x.shape, focal)], 1) / focal
    rays = (around * Rotation.from_euler("y", bellow.rest_angle / 2 - camera.tilt)).apply(rays)
    painted, depths = np.zeros(len(rays), bool), np.full(len(rays), np.inf)
    for share in np.arange(1, 13) / 12:
        layer = (
            Rotation.from_rotvec(share * link) * around * Rotation.from_euler("y", (0.5 - share) * bellow.rest_angle)
        )
        start, along = layer.inv().apply(eye), layer.inv().apply(rays)
        depth = -start[2] / along[:, 2]
        point = start[:2] + depth[:, None] * along[:, :2] - [bellow.radius, 0]
        past_edge = np.hypot(*point.T) - bellow.opening / 2
        from_dot = np.hypot(*(point - bellow.dot_pitch * np.rint(point / bellow.dot_pitch)).T)
        hit = (depth > 0) & (depth < depths) & ((past_edge > 0) | (share == 1))
        painted[hit] = (from_dot < bellow.dot_diameter / 2 if share == 1 else past_edge < bellow.ring_width)[hit]
        depths[hit] = depth[hit]
    return painted.reshape(camera.height, -1), depths.reshape(camera.height, -1)


@pytest.mark.parametrize(("alpha", "beta", "index"), [(0, 0, 0), (25, -10, 0), (-30, 30, 1), (12, 20, 2)])
def test_the_pattern_is_where_a_ray_tracer_finds_it(alpha, beta, index):
    vision = {"bellow": {"wrinkles": 0.0}, "camera": {"width": 403, "height": 301, "blur": 0.0, **QUIET}}
    picture = pictures(alpha, beta, **vision)[index]
    painted, depths = traced(ArmTwin().replace(vision=vision), alpha, beta, index)
    near = depths < 0.05  # Further off, paint is as dim as the nearest fabric.
    white = picture > np.where(depths < 0.02, 130, 60)
    assert near.mean() > 0.8 and 0.2 < painted[near].mean() < 0.7
    assert (white == painted)[near].mean() > 0.96
    assert (np.roll(white, 3, axis=1) == painted)[near].mean() < 0.92


def test_fewer_rings_and_less_light_show_as_a_bellow_expands():
    vision = {"camera": {"width": 640, "height": 480, **QUIET}, "bellow": {"dot_pitch": 1.0, "dot_diameter": 1e-6}}
    views = [pictures(beta=beta, **vision)[0] for beta in (30, 0, -30)]
    outer_sides = (view[240, view[240].argmin() :] for view in views)
    shut, straight, wide = (len(find_peaks(side, prominence=8)[0]) for side in outer_sides)
    assert views[0].shape == (480, 640) and min(shut, straight) > wide
    assert views[0].mean() > views[1].mean() > views[2].mean()


def test_sideways_deformation_mirrors_the_picture():
    left, right = (pictures(alpha, bellow={"wrinkles": 0.0}, camera=QUIET)[0] for alpha in (-20, 20))
    assert abs(left - right).mean() > 20 and abs(left - right[::-1]).mean() < 2


@pytest.mark.parametrize("change", [{"alpha": 0.25}, {"beta": 0.25}, {"pressure": 5e3}, {"push": 1.0}])
def test_small_changes_show_in_every_camera(change):
    assert (abs(pictures(**change, camera=QUIET) - pictures(camera=QUIET)).max(axis=(1, 2)) > 5).all()


def test_with_the_light_off_nothing_tells_of_the_pose():
    dark = {"light": 0.0}
    np.testing.assert_array_equal(pictures(camera=dark), pictures(25, -20, 4e4, 1.0, camera=dark))


def test_noise_has_its_stated_size_and_is_new_in_each_frame_and_camera():
    clean = pictures(camera=QUIET)
    first, second = ((pictures(frame=frame) - clean)[:, 30:90, 40:120].reshape(3, -1) for frame in (0, 1))
    assert first.std() == pytest.approx(2.0, rel=0.05)
    assert abs(np.corrcoef([*first, *second]) - np.eye(6)).max() < 0.06


@pytest.mark.parametrize("name", ["mounting", "position", "seams", "pattern", "wrinkles", "light", "blur", "noise"])
def test_each_spread_makes_builds_differ(name):
    usual = ArmTwin().vision.spread
    none = dict.fromkeys(type(usual).model_fields, 0.0)
    assert abs(pictures(build=7, spread=none | {name: getattr(usual, name)}) - pictures(build=7, spread=none)).max() > 1


@pytest.mark.parametrize("damage", [{"moved": (0, 0.02, 0)}, {"crease": (0, 0.002, 0)}, {"leak": (0, 0.3, 0)}])
def test_damage_shows_in_its_own_bellow(damage):
    changes = abs(pictures(pressure=3e4, damage=damage) - pictures(pressure=3e4)).max(axis=(1, 2))
    assert changes[0] == changes[2] == 0 and changes[1] > 10


def test_a_seed_fixes_the_build_and_the_noise_whatever_the_batch():
    batch, single = (ArmTwin().filmed(size, Randomization()) for size in (11, 1))
    images = batch.reset(3).images
    np.testing.assert_array_equal(single.reset(12).images[0], images[9])
    assert abs(images[0].astype(int) - images[1]).mean() > 10

    mask = np.arange(11) == 4
    changed = (batch.reset(50, mask).images != images).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(changed, mask)


@pytest.mark.parametrize("vision", [{"camera": {"width": 641}}, {"camera": {"offset": 0.02}}, {"timing": {"rate": 0}}])
def test_an_impossible_camera_is_refused(vision):
    with pytest.raises(ValueError, match=r"width|offset|rate"):
        ArmTwin().replace(vision=vision)
