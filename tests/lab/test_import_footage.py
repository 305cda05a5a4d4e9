"""Photos and videos become data sets with the right label on each image."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from softtwin.agents.spiral_models.samples import Samples
from softtwin.agents.vision.frames import FrameSet
from softtwin.data import Recording
from softtwin.data.readers.images import write_image
from softtwin.errors import SofttwinError
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.lab.importing.footage import import_footage
from softtwin.robots.bend.track import track
from softtwin.sim import BendTwin

PICTURES = Path(__file__).parents[1] / "data/samples/pictures"


def pose_at(time):
    return 0.2 * np.column_stack([np.sin(2 * time + time**2 / 4), np.cos(3.1 * time)])


def picture(pose):
    """A blob that the pose moves."""
    y, x = np.mgrid[:48, :64]
    blob = 255 * np.exp(-((x - 32 - 40 * pose[0]) ** 2 + (y - 24 - 40 * pose[1]) ** 2) / 300)
    return np.dstack([blob.astype(np.uint8)] * 3)


def labels(path, pose, **more):
    pd.DataFrame({"alpha [rad]": pose[:, 0], "beta [rad]": pose[:, 1], **more}).to_csv(path, index=False)
    return path


def test_photos_are_taken_in_the_order_of_their_numbers(tmp_path):
    pose, folders = pose_at(np.arange(12)), [tmp_path / name for name in "abc"]
    for folder in folders:
        for index, each in enumerate(pose):
            write_image(folder / f"shot{index}.png", picture(each))
    import_footage(folders, labels(tmp_path / "labels.csv", pose), tmp_path / "set.h5")
    with FrameSet(tmp_path / "set.h5") as frames:
        np.testing.assert_allclose(frames.poses(), pose)
        np.testing.assert_array_equal(frames.images[:, 2], [picture(each)[..., 0] for each in pose])
    with pytest.raises(SofttwinError, match=r"12 photos and .* 11 rows"):
        import_footage(folders, labels(tmp_path / "labels.csv", pose[1:]), tmp_path / "other.h5")


def test_a_videos_delay_is_found(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "film.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 48))
    shown = pose_at(np.arange(240) / 30 - 0.137)
    for each in shown:
        video.write(picture(each))
    video.release()
    time = np.arange(-1, 9, 0.01)
    table = labels(tmp_path / "labels.csv", pose_at(time), **{"time [s]": time})
    result = import_footage([tmp_path / "film.avi"] * 3, table, tmp_path / "set.h5")
    assert result.delay == pytest.approx(0.137, abs=0.005)
    with FrameSet(tmp_path / "set.h5") as frames:
        np.testing.assert_allclose(frames.poses(), shown, atol=0.006)


def test_named_photos_of_an_actuator_give_its_markers(tmp_path):
    rig, angles = BendTwin().filmed(), []
    rig.reset(0)
    for index, pressure in enumerate((20e3, 50e3)):
        reading = [rig.step([[pressure]]) for _ in range(100)][-1]
        write_image(tmp_path / f"photos/{index}.png", reading.images[0, 0])
        angles.append(reading.true_pose[0, 0])
    (tmp_path / "labels.csv").write_text("image,pressure [kPa],payload [g]\n1.png,50,0\n0.png,20,0\n")
    MarkerTracker.of_twin().save(tmp_path / "tracker.toml")
    import_footage([tmp_path / "photos"], tmp_path / "labels.csv", tmp_path / "set.h5", None, tmp_path / "tracker.toml")
    samples = Samples.load(tmp_path / "set.h5")
    assert samples.pressure.tolist() == [50e3, 20e3] and samples.origin == "real"
    np.testing.assert_allclose(samples.tracker.fit(samples.markers).angle(0.15), angles[::-1], atol=0.03)


def test_a_camera_that_shifts_between_photos_does_not_move_the_markers(tmp_path):
    for index, shift in enumerate((0, 12)):
        write_image(tmp_path / f"photos/{index}.png", np.roll(BendTwin().photograph(40e3), shift, axis=1))
    (tmp_path / "labels.csv").write_text("pressure [kPa]\n40\n40\n")
    MarkerTracker.of_twin().replace(tolerance=0.02).save(tmp_path / "tracker.toml")
    import_footage([tmp_path / "photos"], tmp_path / "labels.csv", tmp_path / "set.h5", None, tmp_path / "tracker.toml")
    np.testing.assert_allclose(*Samples.load(tmp_path / "set.h5").markers, atol=1e-3)  # The shift is 7.5 mm.


@pytest.mark.parametrize("cell", ["{}.png", "{}.PNG", "C:\\shots\\{}.png", "{}"])
def test_a_column_of_file_names_decides_which_photo_has_which_row(tmp_path, cell):
    pose, order, folders = pose_at(np.arange(4)), [2, 0, 3], [tmp_path / name for name in "abc"]
    for folder in folders:
        for index, each in enumerate(pose):
            write_image(folder / f"shot{index}.png", picture(each))
    table = labels(tmp_path / "labels.csv", pose[order], file=[cell.format(f"shot{index}") for index in order])
    result = import_footage(folders, table, tmp_path / "set.h5")
    with Recording(tmp_path / "set.h5") as recording:
        np.testing.assert_array_equal(recording["images"][:, 1], [picture(each)[..., 0] for each in pose[order]])
    assert len(result.warnings) == 3 and all("not read: shot1.png" in warning for warning in result.warnings)


def test_photos_of_sixteen_bits_keep_their_greys(tmp_path):
    import_footage([PICTURES / "grey16" / name for name in "abc"], PICTURES / "grey16/poses.csv", tmp_path / "set.h5")
    with Recording(tmp_path / "set.h5") as recording:
        image = recording["images"][0, 0]
    assert (image.min(), image.max()) == pytest.approx((25, 229), abs=1) and len(np.unique(image)) > 20


def test_a_phones_heic_photos_are_read_whole(tmp_path, caplog):
    pytest.importorskip("pillow_heif")
    folder = shutil.copytree(PICTURES / "heic/mixed", tmp_path / "mixed")
    (folder / "IMG_3.CR2").touch()
    assert track(MarkerTracker.load(PICTURES / "heic/tracker.toml"), folder, tmp_path / "mixed.csv").pictures == 2
    assert "not read: IMG_3.CR2" in caplog.text
    track(MarkerTracker.load(PICTURES / "heic/tracker_large.toml"), PICTURES / "heic/tiled.heic", tmp_path / "one.csv")
    assert pd.read_csv(tmp_path / "one.csv")["tip_angle [deg]"][0] == pytest.approx(57.3, abs=0.5)
