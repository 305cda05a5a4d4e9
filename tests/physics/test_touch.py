import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.physics import Beam, Material, Plane, Sphere, Spiral, estimate_touch, fit_spiral

BEAM, S = Beam(base_angle=-0.3, rest_curvature=1.0), np.linspace(0, 0.15, 9)
PEG, CEILING = Sphere((0.09, 0.02), 0.015), Plane((0, 0.03), (0, -1), friction=0.2)


def measured(shapes, noise=0.0):
    points = shapes.position(S) + np.random.default_rng(0).normal(0, noise, (*shapes.shape, 9, 2)) * (S > 0)[:, None]
    return fit_spiral(points, S, 3, base_angle=BEAM.base_angle)


@pytest.mark.parametrize("obstacle", [PEG, CEILING])
@pytest.mark.parametrize("material", [Material(), Material(quadratic=0.2, final_stiffness=0.7)])
def test_an_exact_twin_and_shape_give_the_force_and_its_place(obstacle, material):
    beam = BEAM.replace(material=material)
    shapes = beam.equilibrium([5e3, 90e3], 0.01, obstacles=obstacle)
    touch = estimate_touch(beam, [5e3, 90e3], measured(shapes), 0.01, noise=2e-5, uncertainty=1e-3)
    force = shapes.contacts.total_force[1]
    assert touch.touching.tolist() == [False, True] and not touch.force[0].any()
    assert np.linalg.norm(touch.force[1] - force) < min(3 * touch.force_error[1], 0.25 * np.linalg.norm(force))
    place = shapes.contacts.arc_length[1, 0]
    assert touch.arc_length[1] == pytest.approx(place, abs=0.015)
    known = estimate_touch(beam, 90e3, measured(shapes[1]), 0.01, noise=2e-5, uncertainty=1e-3, at=place)
    assert np.linalg.norm(known.force - force) < 0.06 * np.linalg.norm(force)


def test_a_weaker_plant_is_not_taken_for_a_contact_and_its_contacts_are_found():
    plant, pressures = BEAM.replace(moment_per_pressure=0.93 * BEAM.moment_per_pressure), np.linspace(60e3, 1e5, 200)
    free, held = plant.equilibrium(pressures), plant.equilibrium(pressures, obstacles=PEG)
    free_touch, touch = (estimate_touch(BEAM, pressures, measured(each, 3e-4)) for each in (free, held))
    assert free_touch.touching.mean() < 0.05 and touch.touching.all()
    errors = np.linalg.norm(touch.force - held.contacts.total_force, axis=-1)
    assert (errors < 2 * touch.force_error).mean() > 0.9
    assert np.median(errors / held.contacts.normal_force[:, 0]) < 0.3


def test_a_bend_sensor_alone_gives_the_force_across_the_tip():
    beam, pressure = Beam(gravity=0), 10e3
    shape, force = beam.contact(pressure, (0, 0.002), (0, -1))
    touch = estimate_touch(beam, pressure, Spiral(shape.angle(0.15) / 0.15, 0.15), noise=1e-5, uncertainty=1e-3)
    assert touch.force[1] == pytest.approx(force[1], rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": np.zeros(3)}, "must be a Spiral"),
        ({"shape": Spiral([1.0], 150.0)}, "150 m long"),
        ({"pressure": np.nan}, "pressure must be finite"),
        ({"at": 0.2}, "at must be from 0"),
        ({"noise": 0.0}, "noise"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InvalidValueError, match=message):
        estimate_touch(BEAM, **{"pressure": 0.0, "shape": Spiral([1.0], 0.15)} | arguments)
