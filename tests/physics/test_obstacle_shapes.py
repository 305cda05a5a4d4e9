import pickle

import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters
from softtwin.physics import Capsule, Plane, Sphere
from softtwin.physics.contact.obstacles import Obstacles, checked_obstacles

SCENE = (Plane((0, 0.1), (0, -2), 0.5), Sphere(np.array([0.3, 0.4]), "20 mm"), Capsule([0, 0], [1, 0], 0.1))


class Scene(Parameters):
    obstacles: Obstacles = ()


def test_distances_are_those_of_the_geometry():
    points = [(0.0, 0.0), (0.3, 0.4), (1.3, -0.4)]
    expected = [(0.1, -0.3, 0.5), (0.48, -0.02, np.hypot(1, 0.8) - 0.02), (-0.1, 0.3, 0.4)]
    np.testing.assert_allclose([each.distance(points) for each in SCENE], expected, atol=1e-15)
    assert Capsule((0, 0, 1), (0, 0, 1), 0.25).distance((0, 0, 0)) == 0.75


def test_obstacles_are_immutable_and_survive_a_file(tmp_path):
    Scene(obstacles=SCENE).save(tmp_path / "scene.toml")
    assert Scene.load(tmp_path / "scene.toml").obstacles == pickle.loads(pickle.dumps(SCENE)) == SCENE
    assert SCENE[1].replace(friction=0.3) == Sphere((0.3, 0.4), 0.02, friction=0.3)
    with pytest.raises(InvalidValueError, match="immutable"):
        SCENE[1].radius = 1.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Plane((0, 0), (0, 0)), "normal: it must not be zero"),
        (lambda: Plane((0, 0), (0, 0, 1)), "point and normal must have two components"),
        (lambda: Sphere((0, 0), 0), "radius"),
        (lambda: Sphere((0, np.nan), 1), "center"),
        (lambda: Sphere((0, 0), 1, friction=-1), "friction"),
        (lambda: checked_obstacles(SCENE, 3), "has vectors of 2 components, and this robot needs 3"),
        (lambda: checked_obstacles([(0, 0)], 2), "must be a Plane, a Sphere or a Capsule"),
        (lambda: checked_obstacles(SCENE * 100, 2), "past the limit"),
    ],
)
def test_bad_obstacles_are_refused(make, message):
    with pytest.raises(InvalidValueError, match=message):
        make()
