import gymnasium as gym
import numpy as np
import pytest

from softtwin.agents.spiral_models import PayloadModel, ShapeModel
from softtwin.agents.spiral_models.samples import Samples, hermite_fit, smooth_pressure
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.tracker import MarkerTracker, MissingMarkersError
from softtwin.physics import Spiral
from softtwin.robots.bend.evaluate import score
from softtwin.sim import BendTwin
from tests.references_bend import UNKNOWN_PLANT, drawn_samples, payload_bound

TWIN = BendTwin()
HELD = drawn_samples(TWIN, 1000, 1)


@pytest.fixture(scope="module")
def shapes():
    return ShapeModel.train(drawn_samples(TWIN, 90, 0))


@pytest.fixture(scope="module")
def payloads():
    return PayloadModel.train(drawn_samples(TWIN, 90, 0))


@pytest.mark.parametrize(
    ("twin", "noise"),
    [(UNKNOWN_PLANT, 1), (TWIN, 4), (TWIN.replace(beam={"base_angle": np.pi / 2, "moment_per_pressure": -1e-6}), 1)],
    ids=["unknown", "noisy", "upright and clockwise"],
)
def test_90_samples_give_a_payload_near_the_bound_with_an_honest_interval(twin, noise):
    samples, held = (drawn_samples(twin, count, count, 5e-4 * noise, 50.0 * noise) for count in (90, 1000))
    result = score(PayloadModel.train(samples), held)
    bound = payload_bound(twin, held.true_pressure, held.payload, 5e-4 * noise, 50.0 * noise)
    assert 0.9 * bound < result["payload_error_pct"] < 1.5 * bound
    assert 90 <= result["coverage_pct"] <= 98 and result["outside"] < 20


def test_the_data_correct_what_no_beam_explains():
    def warped(count):
        samples = drawn_samples(TWIN, count, count)
        bulge = np.array([0, 1, -1, 0.5, 0.5])[:, None] * 6 * np.sin(samples.pressure / 30e3)[:, None, None]
        return Samples(samples.tracker, "real", samples.pixels + bulge, samples.pressure, samples.payload)

    result = score(PayloadModel.train(warped(90)), warped(500))
    assert result["payload_error_pct"] < 0.8 and 90 <= result["coverage_pct"] <= 99


def test_the_shape_is_right_between_the_samples(shapes):
    pressure, payload = np.linspace(20e3, 100e3, 200)[:, None], np.linspace(0.004, 0.029, 30)
    shape, outside = shapes.predict(pressure, payload)
    along = np.linspace(0, 0.15, 7)
    assert abs(shape.position(along) - TWIN.beam.equilibrium(pressure, payload).position(along)).max() < 0.002 * 0.15
    assert shape.shape == (200, 30) and not outside.any()


def test_the_noise_is_learnt_and_mislabelled_samples_are_left_out(caplog):
    samples = drawn_samples(TWIN, 120, 2, pressure_noise=100.0)
    samples.payload[[5, 50]] = 0.0326 - samples.payload[[5, 50]] / 4 - 0.004
    samples.pixels[::7, 2] = np.nan
    model = PayloadModel.train(samples)
    assert "Left out 2 of 120" in caplog.text and score(model, HELD)["payload_error_pct"] < 0.6
    assert model.card.details["marker_noise_m"] == pytest.approx(5e-4 * 0.15, rel=0.15)
    assert model.card.details["pressure_noise_pa"] == pytest.approx(100, rel=0.25)


def test_input_outside_the_training_range_is_flagged(shapes, payloads):
    pressure, payload = np.array([(60e3, 0.015), (10e3, 0.015), (110e3, 0.015), (40e3, 0.001), (40e3, 0.06)]).T
    markers = TWIN.camera.markers.on(TWIN.beam.equilibrium(pressure, payload))
    for outside in (shapes.predict(pressure, payload).outside, payloads.predict(markers, pressure).outside):
        assert outside.tolist() == [False, True, True, True, True]
    pushed = TWIN.camera.markers.on(TWIN.beam.equilibrium(60e3, 0.015, (-0.1, 0.0)))
    assert payloads.predict(pushed, 60e3).outside


def test_a_hidden_marker_widens_the_interval_and_two_are_refused(payloads):
    markers = np.repeat(TWIN.camera.markers.on(TWIN.beam.equilibrium([40e3], 0.02)), 3, axis=0)
    markers[1, 4], markers[2, 4] = np.nan, 0.0
    payload, low, high, outside = payloads.predict(markers, 40e3)
    assert (low < 0.02).all() and (high > 0.02).all() and not outside.any()
    assert payload[1] == pytest.approx(payload[2]) and high[1] - low[1] > high[0] - low[0]
    markers[2, 1] = 0.0
    with pytest.raises(MissingMarkersError, match="Missing: one third, pointer"):
        payloads.predict(markers, 40e3)


def test_one_call_takes_an_image_to_shape_and_payload(payloads):
    found = payloads.estimate(TWIN.photograph(40e3, 0.0237), 40e3)
    assert found.payload == pytest.approx(0.0237, abs=1e-4) and found.low < found.payload < found.high
    assert found.shape.angle(0.15) == pytest.approx(TWIN.beam.equilibrium(40e3, 0.0237).angle(0.15), abs=0.02)
    with pytest.raises(MissingMarkersError, match="Missing: base, one third, two thirds, tip, pointer"):
        payloads.estimate(np.full((480, 640, 3), 128, np.uint8), 40e3)


def test_bend_track_senses_through_a_model(payloads):
    env = gym.make("softtwin/BendTrack-v0", estimator=payloads)
    env.reset(seed=0)
    for action, steps in ((1, 30), (-1, 30), (0, 50)):  # It must keep sight of the markers through the hardest swings.
        infos = [env.step(np.float32([action]))[-1] for _ in range(steps)]
    errors = np.degrees([info["pose"] - info["true_pose"] for info in infos[-10:]])
    assert 0.01 < abs(errors).mean() < 1 and infos[-1]["true_pose"] > 0.5


def test_the_papers_recipe_learns_and_the_default_beats_it(shapes, payloads):
    pytest.importorskip("torch")
    samples = drawn_samples(TWIN, 256, 0)
    for default, key, limit in ((shapes, "tip_error_pct", 3), (payloads, "payload_error_pct", 15)):
        paper = score(type(default).train(samples, "paper", order=1), HELD)[key]
        assert 2 * score(default, HELD)[key] < paper < limit


def test_what_cannot_be_learnt_or_scored_is_refused(shapes):
    with pytest.raises(InvalidValueError, match="two different payloads"):
        PayloadModel.train(HELD[[0] * 10])
    with pytest.raises(InvalidValueError, match="Did you mean 'paper'"):
        ShapeModel.train(HELD, "papers")
    with pytest.raises(InvalidValueError, match="markers at"):
        score(shapes, drawn_samples(UNKNOWN_PLANT, 5, 0))
    with pytest.raises(InvalidValueError, match="pressure must be finite"):
        shapes.predict(np.nan, 0.01)


def test_smoothing_is_a_gaussian_of_the_given_width():
    time = 0.02 * np.arange(-50, 51)
    expected = 0.02 * np.exp(-0.5 * (time / 0.1) ** 2) / (0.1 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(smooth_pressure(time == 0, 0.1), expected, atol=5e-4)


def test_the_papers_label_is_the_mirrored_spiral_where_the_markers_lie_on_that():
    tracker = MarkerTracker.of_twin()
    curves = Spiral.from_modes(np.array([[0.2, 1.0, 1.5], [1.0, 1.0, 0.3]]), tracker.length)
    markers = tracker.markers.on(curves)
    np.testing.assert_allclose(hermite_fit(tracker, markers, 2).modes, curves.modes, atol=1e-5)
    np.testing.assert_allclose(hermite_fit(tracker, markers[0], 2).modes, curves.modes[0], atol=1e-5)
