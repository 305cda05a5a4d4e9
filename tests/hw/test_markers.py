from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from softtwin.data.readers.images import list_photos, read_image, read_images, read_video, write_image
from softtwin.errors import FileError, InvalidValueError
from softtwin.hw.markers.overlay import overlay
from softtwin.hw.markers.setup import calibrate_lens, learn_tracker
from softtwin.hw.markers.tracker import MarkerTracker, MissingMarkersError
from softtwin.robots.bend.track import track
from softtwin.sim import BendTwin
from softtwin.sim.cameras.side.pictures import SidePictures
from tests import references_markers as hard

TWIN = BendTwin().replace(camera={"marker_noise": 0})
TRACKER, L = MarkerTracker.of_twin(TWIN), TWIN.beam.length


def true_markers(pressure, payload=0.015, twin=TWIN):
    return twin.camera.markers.on(twin.beam.equilibrium(pressure, payload))


def painted(markers, colour=(90, 90, 90), radius=9):
    """The picture at 60 kPa, with discs over these markers."""
    image = TWIN.photograph(60e3, 0.015)
    for centre in TRACKER.lens.to_pixels(true_markers(60e3))[markers]:
        cv2.circle(image, np.rint(centre).astype(int).tolist(), radius, colour, cv2.FILLED)
    return image


@pytest.mark.parametrize(
    "camera",
    [
        {},
        {"backdrop": 1, "clutter": 150},
        {"backdrop": 2, "noise": 12, "shading": 0.7},
        {"backdrop": 3, "yaw": 0.3, "distortion": -0.3, "distance": 2.5},
        {"backdrop": 4, "width": 1280, "height": 720},
        {"backdrop": 5, "occlusion": 1},
    ],
    ids=str,
)
def test_markers_are_found_in_order_to_a_fraction_of_a_pixel(camera):
    twin = TWIN.replace(camera={"occlusion": 0, **camera})
    tracker, pictures = MarkerTracker.of_twin(twin), SidePictures(twin.camera, twin.beam)
    for frame, pressure in enumerate(np.linspace(0, 110e3, 8)):
        shape = twin.beam.equilibrium(pressure, 0.015)
        seen = tracker.measure(pictures.picture(np.append(shape.modes, 0.015), frame))
        misses = abs(seen.pixels - tracker.lens.to_pixels(true_markers(pressure)))
        assert np.nanmax(misses) < 0.4 and np.isnan(misses[:, 0]).sum() <= twin.camera.occlusion
        assert abs(seen.shape.position(L) - shape.position(L)).max() < 0.003 * L


def test_markers_of_one_colour_are_ordered_along_a_curl_past_a_turn():
    layout = {"names": tuple("abcdefgh"), "fractions": tuple(np.linspace(0, 1, 8)), "colours": ("#2450d8",) * 8}
    twin = TWIN.replace(beam={"gravity": 0}, camera={"markers": layout})
    seen = MarkerTracker.of_twin(twin).measure(twin.photograph(195e3))
    assert abs(seen.markers - true_markers(195e3, 0, twin)).max() < 0.002 * L and seen.shape.angle(L) > 2 * np.pi


@pytest.mark.parametrize("expected", ["#dc1e24", "#dc1e1e"])
def test_red_at_hue_179_and_at_hue_0_is_the_same_marker(expected):
    reds = np.array([[(220, 30, 36), (220, 30, 30)]], np.uint8)
    assert cv2.cvtColor(reds, cv2.COLOR_RGB2HSV)[0, :, 0].tolist() == [179, 0]
    tracker = TRACKER.replace(markers={"colours": (*TRACKER.markers.colours[:3], expected, "#e6c81e")})
    one, other = (painted([3], red.tolist(), 6) for red in reds[0])
    both = np.where(np.arange(640)[:, None] % 4 < 2, one, other)
    for image in (one, other, both):
        assert abs(tracker.measure(image).markers - true_markers(60e3)).max() < 0.003 * L


@pytest.mark.parametrize("marker", range(5))
def test_one_hidden_marker_is_nan_and_the_shape_survives(marker):
    seen = TRACKER.measure(painted([marker]))
    assert np.flatnonzero(np.isnan(seen.markers).any(axis=1)).tolist() == [marker]
    assert abs(seen.shape.position(L) - true_markers(60e3)[3]).max() < 0.002 * L


@pytest.mark.parametrize("quality", [95, 50])
def test_compression_loses_no_marker(quality):
    for pressure in np.linspace(20e3, 100e3, 5):
        _, file = cv2.imencode(".jpg", TWIN.photograph(pressure, 0.015)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, quality))
        seen = TRACKER.measure(cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1])
        assert abs(seen.markers - true_markers(pressure)).max() < 0.0025 * L


def test_a_partly_covered_marker_is_hidden_before_its_centre_moves_far():
    column, row = np.rint(centre := TRACKER.lens.to_pixels(true_markers(60e3))[2]).astype(int)
    image, misses = painted([]), []
    for edge in range(column - 7, column + 1):
        image[row - 9 : row + 9, edge - 9 : edge] = 90
        misses.append(abs(TRACKER.locate(image)[2] - centre).max())
    assert misses[0] < 0.1 and np.nanmax(misses) < 0.4 and np.isnan(misses[-2:]).all()


@pytest.mark.parametrize("markers", [[1, 3], [3, 4], [0, 1, 2], [0, 1, 2, 3, 4]])
def test_too_few_markers_are_refused_by_name(markers):
    names = tuple(TRACKER.markers.names[index] for index in markers)
    with pytest.raises(MissingMarkersError, match=f"Missing: {', '.join(names)}") as error:
        TRACKER.measure(painted(markers))
    assert error.value.missing == names


def test_markers_that_no_body_passes_through_are_refused():
    with pytest.raises(MissingMarkersError, match="from any smooth curve"):
        TRACKER.replace(length=0.156).measure(painted([]))


@pytest.mark.parametrize("shape", [(480, 640), (240, 320, 3)])
def test_a_picture_from_another_camera_is_refused(shape):
    with pytest.raises(InvalidValueError, match="calibrated for"):
        TRACKER.measure(np.zeros(shape, np.uint8))


def test_a_tracker_file_must_hold_a_calibration(tmp_path):
    TRACKER.save(path := tmp_path / "tracker.toml")
    assert MarkerTracker.load(path) == TRACKER
    path.write_text('length = "150 mm"')
    with pytest.raises(InvalidValueError, match=r"has no lens\.homography"):
        MarkerTracker.load(path)


def test_a_tracker_learnt_from_a_sample_and_a_board_measures_in_metres():
    colours = ("#c020c0", "#20c0c0", "#20c0c0", "#f08010", "#30b030")
    twin = TWIN.replace(camera={"markers": {"colours": colours}, "roll": 0, "pitch": 0, "yaw": 0.25})
    lens = twin.camera.lens(twin.beam)
    plane = lens.to_plane(np.stack(np.meshgrid(np.arange(1280), np.arange(960)), axis=-1) / 2 - 0.25)
    squares = np.floor((plane - (-0.08, -0.095)) / 0.028)
    black = (squares.sum(axis=-1) % 2 == 0) & (squares >= 0).all(axis=-1) & (squares < (10, 7)).all(axis=-1)
    board = cv2.resize(np.where(black, 20, 235).astype(np.uint8), (640, 480), interpolation=cv2.INTER_AREA)
    measured = calibrate_lens(cv2.cvtColor(board, cv2.COLOR_GRAY2RGB), (9, 6), 0.028)
    assert measured.distortion == pytest.approx(lens.distortion, abs=0.01)

    near = lens.to_pixels(true_markers(25e3)) + np.array([2, -1])
    errors = []
    for given in (measured, None):
        tracker = learn_tracker(twin.photograph(25e3, 0.015), near, L, lens=given)
        errors.append(
            np.nanmax(abs(tracker.lens.to_plane(tracker.locate(twin.photograph(80e3))) - true_markers(80e3, 0)))
        )
    assert errors[0] < 0.003 * L and 3 * errors[0] < errors[1] < 0.1 * L


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda near: near[:2], "number of markers must be .* 3 to 16"),
        (lambda near: near + 1000, "outside a picture"),
        (lambda near: np.vstack([near[0] - (40, 0), near[1:]]), r"marker 1: the grey .* is \d+ pixels wide"),
        (lambda near: near[[0, 3, 1, 2, 4]], "order of the pixels"),
    ],
)
def test_learning_names_what_is_wrong(change, message):
    with pytest.raises(InvalidValueError, match=message):
        learn_tracker(painted([]), change(TRACKER.lens.to_pixels(true_markers(60e3))), L)


def learned(case="One colour", seed=0, **options):
    """A bench of the hard synthetic set, and the tracker learned from it."""
    bench, setup, clicks, _ = hard.trials(hard.CASES[case], seed, 0)
    return bench, learn_tracker(setup, clicks, hard.LENGTH, **options)


@pytest.mark.parametrize("name", [name for name, case in hard.CASES.items() if case.zoom == 1])
def test_hard_pictures_are_tracked_and_never_wrongly(name):
    outcomes = hard.score(hard.CASES[name], range(4), 2)
    assert outcomes["right"] >= (4 if hard.CASES[name].hidden else 6) and not outcomes["wrong"], outcomes


@pytest.mark.slow
def test_a_picture_of_12_megapixels_is_tracked():
    assert hard.score(hard.CASES["12 megapixels"], [0], 1) == {"right": 1}


def test_beads_on_skin_are_learned_with_the_fractions_that_they_have():
    near = [(60, 110), (125, 113), (190, 122), (255, 137), (320, 158)]
    image = read_image(Path(__file__).parents[1] / "data/samples/pictures/beads-on-skin.png")
    tracker = learn_tracker(image, np.add(near, (9, -12)), 0.1)
    assert abs(tracker.locate(image) - near).max() < 0.5
    np.testing.assert_allclose(tracker.markers.fractions, np.linspace(0, 1, 5), atol=0.01)


def test_a_learned_tracker_survives_its_file_and_refuses_a_damaged_one(tmp_path):
    _, tracker = learned("Cables of the markers' colour")
    tracker.save(path := tmp_path / "tracker.toml")
    assert MarkerTracker.load(path) == tracker
    with pytest.raises(InvalidValueError, match=r"learned\.sizes needs one value for each"):
        tracker.replace(learned={"sizes": (1.0, 1.0)})


@pytest.mark.parametrize("case", ["One colour", "A body that grows by 15 %"])
def test_the_tip_angle_is_that_of_the_drawn_body(case):
    bench, tracker = learned(case, seed=2)
    for _ in range(4):
        line, markers, angle = bench.pose(3.0)
        assert np.degrees(tracker(bench.picture(line, markers)[None, None])[0, 0] - angle) == pytest.approx(0, abs=6)


def test_a_learned_tracker_does_not_guess_a_hidden_tip():
    bench, tracker = learned()
    line, markers, _ = bench.pose(2.0)
    with pytest.raises(MissingMarkersError, match=f'"marker {len(markers)}" '):
        tracker.measure(bench.picture(line, markers, hidden=len(markers) - 1))
    assert np.isnan(tracker.measure(bench.picture(line, markers, hidden=2)).pixels[2]).all()


def test_a_moved_base_is_refused_unless_the_tracker_expects_it():
    (bench, clamped), (_, free) = learned(), learned(clamped=False)
    line, markers, _ = bench.pose(1.5)
    line, markers = (bench.base + (points - bench.base) * np.exp(0.4j) + 50 - 20j for points in (line, markers))
    with pytest.raises(MissingMarkersError, match=r"base marker is not in its place, but a spot like it is 2\d mm"):
        clamped.measure(image := bench.picture(line, markers))
    assert abs(free.measure(image).pixels - hard.pairs(markers)).max() < 1


def test_a_camera_that_has_turned_about_the_base_is_refused():
    bench, tracker = learned()
    image, base = bench.picture(*bench.pose(1.5)[:2]), (bench.base.real, bench.base.imag)
    slightly, clearly = (
        cv2.warpAffine(image, cv2.getRotationMatrix2D(base, turn, 1), bench.size, borderMode=cv2.BORDER_REPLICATE)
        for turn in (0.3, 4)
    )
    tracker.measure(slightly)
    with pytest.raises(MissingMarkersError, match=r"camera has turned by (3\.[7-9]|4\.[0-3]) deg"):
        tracker.measure(clearly)
    with pytest.raises(InvalidValueError, match="damaged"):
        tracker.replace(learned={"backdrop": "abc"}).measure(image)


def test_a_forgotten_marker_on_the_tip_is_noticed():
    _, setup, clicks, _ = hard.trials(hard.CASES["One colour"], 0, 0)
    with pytest.raises(InvalidValueError, match="go on to another marker"):
        learn_tracker(setup, clicks[:-1], hard.LENGTH)


def test_markers_given_from_the_tip_to_the_base_are_noticed_in_a_series(tmp_path):
    for index, pressure in enumerate((10e3, 12e3, 14e3)):
        write_image(tmp_path / f"photos/{index}.png", TWIN.photograph(pressure))
    tracker = learn_tracker(TWIN.photograph(10e3), TRACKER.lens.to_pixels(true_markers(10e3, 0))[::-1], L)
    with pytest.raises(InvalidValueError, match="its base is at the clamp"):
        track(tracker, tmp_path / "photos", tmp_path / "markers.csv")
    assert not (tmp_path / "markers.csv").exists()


def test_a_fit_of_a_grown_body_has_the_angle_that_was_measured():
    bench, tracker = learned("A body that grows by 15 %", seed=2)
    found = [tracker.measure(bench.picture(*bench.pose(3.0)[:2])) for _ in range(4)]
    assert max(each.shape.length for each in found) > 1.05 * tracker.length
    angles = tracker.fit([each.markers for each in found]).angle(tracker.length)
    np.testing.assert_allclose(angles, [each.shape.angle(each.shape.length) for each in found], atol=0.02)


@pytest.mark.parametrize(
    ("colour", "radius", "message"),
    [
        (
            (200, 140, 110),
            16,
            r'"one third" should be a blue \(#2450d8\) spot near \(31\d, 22\d\), but the picture is orange',
        ),
        ((40, 170, 60), 7, r'"one third" is not the spot at \(31\d, 22\d\), which is green \(#28aa3c\), not blue'),
        ((36, 80, 216), 10, r"which is 1\.\d times as wide as the marker"),
    ],
)
def test_a_refusal_says_what_is_where_the_marker_should_be(colour, radius, message):
    with pytest.raises(MissingMarkersError, match=message):
        TRACKER.replace(most_hidden=0).measure(painted([1], colour, radius))


def test_the_overlay_leaves_crowded_markers_as_they_are():
    layout = {
        "names": [f"marker {k}" for k in range(16)],
        "fractions": np.linspace(0, 1, 16),
        "colours": ["#2450d8"] * 16,
    }
    twin = TWIN.replace(camera={"markers": {**layout, "diameter": 0.04}})
    tracker, image = MarkerTracker.of_twin(twin), twin.photograph(90e3)
    pixels, _, shape = tracker.measure(image)
    is_drawn = (overlay(tracker, image, pixels, shape) != image).any(axis=2)
    distances = abs(np.argwhere(is_drawn) @ (1j, 1) - (pixels @ (1, 1j))[:, None])
    assert is_drawn.sum() > 16 * 600 and distances.min() > 5  # A marker's radius is 4.8 pixels.


def test_a_folder_is_read_in_counting_order_and_a_video_gives_the_same_markers(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "film.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for number in (2, 9, 10):
        write_image(tmp_path / f"shot{number}.JPG", image := TWIN.photograph(number * 10e3, 0.015))
        video.write(image[..., ::-1])
    video.release()
    for source in (tmp_path, tmp_path / "film.avi"):
        found = [TRACKER.measure(image).markers for _, image in read_images(source)]
        np.testing.assert_allclose(found, true_markers([20e3, 90e3, 100e3]), atol=0.003 * L)


def test_photos_are_listed_as_a_file_manager_lists_them(tmp_path):
    names = ["shot.png", "shot01.png", "shot1.png", "Shot2.TIF", "shot10.webp"]
    for name in (*names[::-1], "._shot3.png", "labels.csv"):
        (tmp_path / name).touch()
    assert [file.name for file in list_photos(tmp_path)] == names


def test_a_videos_frames_have_their_times(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "film.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (64, 48))
    for _ in range(4):
        video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    assert [time for time, _ in read_video(tmp_path / "film.avi")] == pytest.approx([0, 0.04, 0.08, 0.12])


def test_a_photo_is_turned_as_its_camera_was_held(tmp_path):
    image, exif = painted([]), PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(image)).convert("RGBA").save(tmp_path / "phone.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "phone.png"), image)


@pytest.mark.parametrize("name", ["cut.png", "cut.mp4", "absent.png", "."])
def test_what_is_no_picture_is_named(tmp_path, name):
    if name.startswith("cut"):
        (tmp_path / name).write_bytes(cv2.imencode(".png", painted([]))[1].tobytes()[:5000])
    with pytest.raises((FileError, InvalidValueError), match=tmp_path.name):
        list(read_images(tmp_path / name))
