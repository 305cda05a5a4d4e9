"""The outline tracker measures bare actuators of many kinds, and refuses what it cannot see."""

import csv
import functools
import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

import softtwin
from softtwin.agents.spiral_models.samples import Samples
from softtwin.cli import main
from softtwin.data.mapping import Log
from softtwin.data.readers.images import write_image
from softtwin.data.trials import load_trials
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.hw.outline.ribbon import MissingBodyError
from softtwin.hw.outline.setup import learn_outline
from softtwin.hw.trackers import load_tracker, tracker_of
from softtwin.lab.importing.footage import import_footage
from softtwin.sim import BendTwin
from tests.references_outline import KINDS, LENGTH, Bench

TWIN = BendTwin().replace(camera={"bare": True})
SKIN = 200, 150, 120


@functools.cache
def learned(kind):
    bench = Bench(kind, 0)
    return bench, bench.learn()


def error_deg(tracker, image, angle):
    """The error of the tip's angle, whole turns included."""
    return np.degrees(tracker(image[None, None])[0, 0] - angle)


def covered(bench, image, share, radius, colour=SKIN):
    centre = bench.midline(1.5)[0][round(240 * share)]
    return cv2.circle(image, (round(centre.real), round(centre.imag)), round(radius * bench.length), colour, -1)


def moved(image, shift=0.0, turn=0.0, zoom=1.0):
    matrix = cv2.getRotationMatrix2D((320, 240), turn, zoom) + np.array([[0, 0, shift], [0, 0, 0]])
    return cv2.warpAffine(image, matrix, (640, 480), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize("kind", KINDS)
def test_bodies_of_every_kind_are_measured_in_any_order_and_beyond_half_a_turn(kind):
    bench, tracker = learned(kind)
    errors = [error_deg(tracker, *bench.picture(bend, skew)) for bend, skew in ((3.8, 0.5), (0.2, 0), (1.6, -0.8))]
    assert np.abs(errors).max() < (5 if kind in ("balloon", "thin") else 3)


def test_a_body_may_bend_against_the_way_that_it_did_in_the_setup():
    bench = Bench("plain", 1)
    assert abs(error_deg(bench.learn(1.5), *bench.picture(-2.0))) < 2


def test_a_shadow_in_the_setup_is_not_taken_for_the_body():
    bench = Bench("shadow", 104)
    left, right = bench.learn().learned_edges
    assert np.linalg.norm(left - right, axis=1).mean() == pytest.approx(2 * bench.half_width, rel=0.1)


def test_a_stretched_body_gives_its_true_points_and_the_same_angle_at_the_trackers_length():
    bench, tracker = learned("stretch")
    (points, angles), (pixels, markers, shape) = bench.midline(2.5), tracker.measure(bench.picture(2.5)[0])
    assert shape.length / LENGTH == pytest.approx(1 + 2.5 * bench.half_width / bench.length, abs=0.02)
    assert abs(pixels[:4] @ (1, 1j) - points[::80]).max() < 0.025 * bench.length
    assert tracker.fit([markers, markers]).angle(LENGTH) == pytest.approx([angles[-1]] * 2, abs=0.04)


def test_twelve_megapixels_are_measured():
    bench, (clicks, _) = learned("plain")[0], learned("plain")[0].midline(0.1)
    rest, bent = (cv2.resize(bench.picture(bend)[0], (4000, 3000)) for bend in (0.1, 2.0))
    tracker = learn_outline(rest, *[(6.25 * each.real, 6.25 * each.imag) for each in clicks[[0, -1, 120]]], LENGTH)
    assert abs(error_deg(tracker, bent, bench.midline(2.0)[1][-1])) < 2


SPOILT = {
    "absent": (lambda bench, image: bench.picture(1.5, shown=0)[0], "nothing of the body's colour"),
    "half there": (lambda bench, image: bench.picture(1.5, shown=0.5)[0], "of the body's length is seen"),
    "hand on the tip": (lambda bench, image: covered(bench, image, 1, 0.3), "is seen|hides|touches"),
    "hand on the middle": (lambda bench, image: covered(bench, image, 0.5, 0.25), "is seen|hides|nothing"),
    "shifted": (lambda bench, image: moved(image, shift=15), "camera has moved"),
    "shifted far": (lambda bench, image: moved(image, shift=90), "camera has moved"),
    "turned": (lambda bench, image: moved(image, turn=4), "camera has moved"),
    "zoomed": (lambda bench, image: moved(image, zoom=1.1), "camera has moved"),
    "black": (lambda bench, image: 0 * image, "covers the view"),
}


@pytest.mark.parametrize("case", SPOILT)
@pytest.mark.parametrize("kind", ["dark", "clutter"])
def test_a_picture_that_does_not_show_the_body_is_refused(kind, case):
    (bench, tracker), (spoil, reason) = learned(kind), SPOILT[case]
    image = spoil(bench, bench.picture(1.5)[0])
    with pytest.raises(MissingBodyError, match=reason):
        tracker.measure(image)
    assert np.isnan(tracker.locate(image)).all()


def test_a_covered_corner_of_the_tip_is_refused():
    bench, tracker = learned("plain")
    (points, angles), (image, _) = bench.midline(1.5), bench.picture(1.5)
    corner = points[-1] + 1j * np.exp(-1j * angles[-1]) * bench.half_width
    x, y = round(corner.real), round(corner.imag)
    wall = bench.picture(1.5, shown=0)[0][y, x].tolist()
    with pytest.raises(MissingBodyError, match="hides the body's tip"):
        tracker.measure(cv2.circle(image, (x, y), round(1.3 * bench.half_width), wall, cv2.FILLED))


def test_a_body_that_leaves_the_picture_is_refused():
    rest, lens = TWIN.beam.equilibrium(0.0), TWIN.camera.lens(TWIN.beam)
    tracker = learn_outline(
        TWIN.photograph(0.0)[110:], *(lens.to_pixels(rest.position([0, 0.15, 0.075])) - (0, 110)), 0.15
    )
    with pytest.raises(MissingBodyError, match="leaves the picture"):
        tracker.measure(TWIN.photograph(55e3)[110:])


def test_a_slight_shake_a_dimmer_light_and_a_small_cover_change_nothing():
    bench, tracker = learned("clutter")
    image, angle = bench.picture(1.5)
    for changed in (
        moved(image, 2, 0.7),
        cv2.convertScaleAbs(image, alpha=0.6),
        covered(bench, image.copy(), 0.5, 0.05),
    ):
        assert abs(error_deg(tracker, changed, angle) - error_deg(tracker, image, angle)) < 0.6


@pytest.mark.parametrize(
    ("base", "tip", "body", "message"),
    [
        ((237, 238), (700, 271), (355, 250), "tip: .* is outside"),
        ((237, 238), (355, 250), (473, 271), "in that order"),
        ((237, 238), (257, 238), (247, 238), "20 pixels long"),
        ((60, 440), (300, 440), (180, 440), "check the clicks"),
        ((237, 238), (355, 248), (296, 241), "goes on beyond"),
    ],
)
def test_pixels_that_are_not_on_a_body_are_refused(base, tip, body, message):
    with pytest.raises(InvalidValueError, match=message):
        learn_outline(TWIN.photograph(0.0), base, tip, body, 0.15)


def test_a_length_in_millimetres_and_a_lens_of_another_size_are_refused():
    setup = TWIN.photograph(0.0), (237, 238), (473, 271), (355, 250)
    with pytest.raises(InvalidValueError, match="length is in m"):
        learn_outline(*setup, 150)
    with pytest.raises(InvalidValueError, match="lens is for pictures of 800 by 480"):
        learn_outline(*setup, 0.15, TWIN.camera.lens(TWIN.beam).replace(width=800))


def test_a_body_that_hardly_stands_out_is_refused_at_the_setup():
    faint = cv2.convertScaleAbs(TWIN.photograph(0.0), alpha=0.2, beta=120)
    with pytest.raises(InvalidValueError, match="hardly differs"):
        learn_outline(faint, (237, 238), (473, 271), (355, 250), 0.15)


def test_a_tracker_survives_its_file_and_a_damaged_file_is_refused(tmp_path):
    tracker = learned("plain")[1]
    tracker.save(path := tmp_path / "tracker.toml")
    assert load_tracker(path) == tracker
    for damaged in (tracker.sample.replace(picture="abc"), tracker.sample.replace(base=(1e6, 0))):
        tracker.replace(sample=damaged).save(path, overwrite=True)
        with pytest.raises(InvalidValueError, match=r"tracker.toml: .*damaged"):
            load_tracker(path)


def test_the_commands_learn_from_clicks_and_leave_a_refused_row_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate((TWIN.photograph(0.0), TWIN.photograph(60e3), 0 * TWIN.photograph(0.0))):
        write_image(f"photos/{index}.png", image)
    learn = ["outline", "learn", "photos/0.png", "--length", "150mm", "--out", "tracker.toml"]
    monkeypatch.setattr("matplotlib.pyplot.subplots", lambda **_: (figure := Figure(), figure.add_subplot()))
    assert "no screen to click on" in CliRunner().invoke(main, learn).output
    clicks = iter([[(237.0, 238.0)], [(473.0, 271.0)], [(355.0, 250.0)]])
    monkeypatch.setattr(FigureCanvasBase, "required_interactive_framework", "tk")
    monkeypatch.setattr(Figure, "ginput", lambda *_, **__: next(clicks))
    assert "--tip 473,271" in CliRunner().invoke(main, learn).output
    write_image("marked.png", photo := BendTwin().photograph(0.0))
    clicks = iter([[pixel] for pixel in MarkerTracker.of_twin().locate(photo)])
    marked = "markers learn marked.png --length 150mm --count 5 --out marked.toml"
    assert CliRunner().invoke(main, marked.split()).output.count("--at ") == 5
    track = "outline track photos --tracker tracker.toml --out shapes.csv --overlay check.png --json"
    assert json.loads(CliRunner().invoke(main, track.split()).stdout)["refused"] == 1
    with (tmp_path / "shapes.csv").open() as file:
        angles = [row["tip_angle [deg]"] for row in csv.DictReader(file)]
    bends = TWIN.beam.equilibrium([0, 60e3]).angle(0.15)
    assert float(angles[1]) - float(angles[0]) == pytest.approx(np.degrees(bends[1] - bends[0]), abs=3)
    assert angles[2] == ""


def test_photos_and_their_pressures_calibrate_a_twin(tmp_path):
    pressures = np.linspace(0, 80e3, 9)
    for index, pressure in enumerate(pressures):
        write_image(tmp_path / f"photos/{index}.png", TWIN.photograph(pressure))
    np.savetxt(tmp_path / "log.csv", pressures, header="pressure [Pa]", comments="")
    tracker_of(TWIN).save(tmp_path / "tracker.toml")
    import_footage([tmp_path / "photos"], tmp_path / "log.csv", tmp_path / "set.h5", tracker=tmp_path / "tracker.toml")
    assert Samples.load(tmp_path / "set.h5").tracker == tracker_of(TWIN)
    twin = softtwin.calibrate("bend", tmp_path / "set.h5", residual=False).twin
    ours, true = (each.beam.equilibrium([25e3, 65e3]).angle(each.beam.length) for each in (twin, TWIN))
    assert twin.pose_sensor.to_sensor(ours) == pytest.approx(true, abs=np.radians(2))


def test_a_video_keeps_its_times_and_setpoints_for_the_calibration(tmp_path):
    time = np.arange(20) / 10
    video = cv2.VideoWriter(str(tmp_path / "bend.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    for frame, pressure in enumerate(3e4 * time[:-1]):
        video.write(TWIN.photograph(pressure)[..., ::-1] * (frame != 7))
    video.release()
    rows, header = np.outer(time, (1, 3e4, 3.1e4)), "time [s],pressure [Pa],setpoint [Pa]"
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    tracker_of(TWIN).save(tracker := tmp_path / "tracker.toml")
    import_footage([tmp_path / "bend.avi"], tmp_path / "log.csv", tmp_path / "set.h5", tracker=tracker, delay=0.0)
    (trial,) = load_trials(tmp_path / "set.h5", "bend")
    np.testing.assert_allclose(np.column_stack([trial.time, trial.pressures, trial.setpoints]), rows[:-1], atol=1e-3)
    angles = TWIN.beam.equilibrium(3e4 * time[:-1]).angle(0.15)
    angles[7] = np.nan  # The black frame keeps its pressure.
    np.testing.assert_allclose(trial.outputs[:, 0], angles, atol=0.04)
    assert len(Samples.load(tmp_path / "set.h5")) == 18


@pytest.mark.parametrize("start", [None, TWIN], ids=["no start", "a start that points right"])
def test_an_actuator_filmed_from_behind_with_a_late_clock_gives_a_twin_that_bends_up_with_no_delay(tmp_path, start):
    time = np.arange(200) / 50
    pressures = np.repeat([0, 40e3, 15e3, 70e3, 30e3], 40)
    shapes = TWIN.beam.simulate(pressures, dt=0.02)
    tracker = tracker_of(TWIN).replace(base_angle=np.pi)
    pixels = tracker.lens.to_pixels(tracker.markers.on(shapes) * (-1, 1))[np.maximum(np.arange(200) - 3, 0)]
    samples = Samples(tracker, "real", pixels, pressures, 0 * pressures)
    samples.save(tmp_path / "set.h5", log=Log("", "bend", {"time": time}))
    twin = softtwin.calibrate("bend", tmp_path / "set.h5", start=start, residual=False).twin
    heights = (each.beam.equilibrium(60e3).position(each.beam.length)[1] / each.beam.length for each in (twin, TWIN))
    assert next(heights) == pytest.approx(next(heights), abs=0.05)
    assert twin.pose_sensor.delay == TWIN.pose_sensor.delay
    assert twin.pose_sensor.delay + twin.calibration.clock_offset == pytest.approx(0.05, abs=0.025)
    assert softtwin.validate(twin, tmp_path / "set.h5").scores.rmse_deg < 2
