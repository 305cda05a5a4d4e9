import numpy as np
import pytest

from softtwin.agents.spiral_models.samples import Samples
from softtwin.data import Recording
from softtwin.demos.studies.bend import loaded_shapes, r_squared
from softtwin.errors import FileError, InvalidValueError
from softtwin.hw.markers.tracker import MarkerTracker, MissingMarkersError
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.protocol_bend import Protocol
from softtwin.physics import Beam, Spiral
from softtwin.sim import BendTwin

TWIN = BendTwin().replace(camera={"width": 320, "height": 240, "timing": {"rate": 4.0}})


class LabRig:
    """A rig that cannot change its own payload, and the person beside it."""

    def __init__(self, tires_after=None):
        self._rig, self.asked, self._tires_after = TWIN.filmed(), [], tires_after
        self.spec, self.close, self.step = self._rig.spec, self._rig.close, self._rig.step
        self._on = False

    def reset(self, seed=None, mask=None):
        """Real air takes time to leave."""
        reading, self._on = self.step([[0.0]]) if self._on else self._rig.reset(0), True
        return reading

    def ask(self, payload):
        if len(self.asked) == self._tires_after:
            raise KeyboardInterrupt
        self.asked.append((payload, self._rig.true_state().pressures[0, 0]))
        self._rig.set_load(payload + 1e-4)
        return payload + 1e-4


def test_the_default_protocol_is_the_papers():
    sweeps = Protocol().sweeps(100e3)
    np.testing.assert_allclose([sweep.setpoints for sweep in sweeps], [np.arange(20e3, 101e3, 10e3)] * 100)
    np.testing.assert_allclose([sweep.payload for sweep in sweeps], np.linspace(3.61e-3, 29.05e-3, 100))


@pytest.mark.parametrize("samples", [1, 2, 7, 90, 1001])
def test_any_size_is_met_exactly_within_the_ranges(samples):
    sweeps = Protocol(samples=samples).sweeps(80e3, np.random.default_rng(0))
    pressures = np.concatenate([sweep.setpoints for sweep in sweeps])
    assert len(pressures) == samples and pressures.min() >= 16e3 and pressures.max() <= 80e3
    assert all(3.61e-3 <= sweep.payload <= 29.0501e-3 for sweep in sweeps)


def test_samples_are_labelled_from_pictures_at_rest(tmp_path):
    made = collect_bend(tmp_path / "a.h5", Protocol(samples=36))
    samples = Samples.load(tmp_path / "a.h5")
    assert np.array_equal(samples.pixels, made.pixels) and samples.tracker == MarkerTracker.of_twin()
    assert (samples.markers[:, 1:4] - samples.true_points).std() / 0.15 == pytest.approx(5e-4, rel=0.2)
    assert 3 < (samples.pressure - samples.true_pressure).std() < 25  # One reading has 50 Pa.
    at_rest = BendTwin().beam.equilibrium(samples.true_pressure, samples.payload).position(0.15)
    assert abs(samples.true_points[:, 2] - at_rest).max() < 0.005 * 0.15
    with Recording(tmp_path / "a.h5") as recording:
        labels = Spiral(recording["coefficients"][:], 0.15, recording["base_angle"][:])
    assert abs(labels.position(0.15) - samples.true_points[:, 2]).max() < 0.003 * 0.15


def test_a_seed_keeps_the_plant_and_moves_the_grid():
    first, again, other = (collect_bend(None, Protocol(samples=4), TWIN, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.pixels, again.pixels) and abs(first.pressure - other.pressure).max() > 1e3
    assert first.header.parameters == other.header.parameters


def test_it_waits_for_a_slow_actuator_to_creep():
    slow = TWIN.replace(beam={"material": {"creep": 0.5, "creep_time": 1.5, "hysteresis": 0}})
    samples = collect_bend(None, Protocol(samples=1, settle=0.0), slow)
    at_rest = slow.beam.equilibrium(samples.true_pressure, samples.payload).position(0.15)
    assert abs(samples.true_points[:, 2] - at_rest).max() < 0.01 * 0.15


def test_the_virtual_rig_gives_the_twins_samples():
    twin, virtual = (collect_bend(None, Protocol(samples=1), rig) for rig in ("twin", "virtual"))
    assert virtual.origin == "virtual" and abs(virtual.true_points - twin.true_points).max() < 0.005 * 0.15
    assert abs(virtual.markers[:, 1:4] - virtual.true_points).max() < 0.003 * 0.15


def test_a_person_is_asked_only_while_it_is_vented_and_can_resume(tmp_path):
    out, protocol = tmp_path / "lab.h5", Protocol(samples=6, settle=1.0)
    first, second = LabRig(tires_after=2), LabRig()
    with pytest.raises(KeyboardInterrupt):
        collect_bend(out, protocol, first, ask=first.ask)
    with pytest.raises(FileError, match="--resume"):
        collect_bend(out, protocol, LabRig(), ask=second.ask)
    with pytest.raises(InvalidValueError, match="another rig, tracker or protocol"):
        collect_bend(out, protocol.replace(samples=9), LabRig(), ask=second.ask, resume=True)
    collect_bend(out, protocol, second, ask=second.ask, resume=True)

    payloads, pressures = np.array(first.asked + second.asked).T
    np.testing.assert_allclose(payloads, np.linspace(3.61e-3, 29.05e-3, 3))
    np.testing.assert_allclose(Samples.load(out).payload, np.repeat(payloads + 1e-4, 2))
    assert pressures.max() < 3e3 and [file.name for file in tmp_path.iterdir()] == ["lab.h5"]


def test_what_cannot_be_collected_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(InvalidValueError, match="limit of 100 kPa"):
        collect_bend(tmp_path / "a.h5", Protocol(highest_pressure=120e3))
    with pytest.raises(InvalidValueError, match="give `ask`"):
        collect_bend(tmp_path / "a.h5", rig=LabRig())
    blind = MarkerTracker.of_twin(TWIN).replace(markers={"colours": ("#00ffff",) * 5})
    with pytest.raises(MissingMarkersError, match="Missing: base"):
        collect_bend(tmp_path / "a.h5", Protocol(samples=1), TWIN, tracker=blind)
    assert not list(tmp_path.iterdir())


def test_r_squared_is_that_of_a_polynomial_fit_and_near_the_papers():
    along, loads = (np.arange(2000) + 0.5) * 0.15 / 2000, loaded_shapes(Beam())
    for shapes in loads.values():
        curvature = shapes[8, 15].curvature(along)
        left = [np.polyfit(along, curvature, order, full=True)[1][0] for order in (1, 2)]
        np.testing.assert_allclose(r_squared(shapes)[:, 8, 15], 1 - np.divide(left, 2000 * curvature.var()), atol=1e-5)
    linear, quadratic = r_squared(loads["payload"]).mean(axis=(1, 2))
    assert linear == pytest.approx(0.77, abs=0.05) and quadratic == pytest.approx(0.99, abs=0.01)
