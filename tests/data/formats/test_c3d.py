"""C3D files, against what was written into them and against a second reader."""

import os
from pathlib import Path

import numpy as np
import pytest

from softtwin.data.readers import read_table
from softtwin.errors import SofttwinError
from tests.public import DATA, needs_data

CASES = Path(__file__).parent / "cases"
SAMPLES = os.environ.get("SOFTTWIN_C3D")
MISALIGNED = ("dynamic.c3d", "standing.c3d", "type1.c3d", "561xxa01_anonym.c3d")
"""ezc3d 1.7 overlooks these files' analog channels, and so reads all frames but the first from the wrong place."""
UNSIGNED = ("shd01.c3d", "оно мне не вредит.c3d")
"""ezc3d 1.7 takes an unsigned offset of 32,784 as 32,752."""


def test_a_file_that_is_cut_short_says_so(read, caplog):
    assert len(read("cut-short.c3d")) == 60
    assert "promises 200 frames" in caplog.text


def test_a_file_cut_anywhere_gives_its_whole_frames_or_an_error(tmp_path):
    content, whole = (CASES / "analog-unit.c3d").read_bytes(), read_table(CASES / "analog-unit.c3d")
    results = set()
    for end in range(0, len(content), 37):
        (tmp_path / "cut.c3d").write_bytes(content[:end])
        try:
            table = read_table(tmp_path / "cut.c3d")
        except SofttwinError:
            results.add("refused")
            continue
        results.add("read")
        for ours, full in zip(table.columns, whole.columns, strict=True):
            np.testing.assert_array_equal(ours.cells, full.cells[: len(ours.cells)])
    assert results == {"read", "refused"}


def test_a_long_file_has_all_its_frames_and_no_padding(read):
    log = read("long.c3d")
    assert len(log) == 70_000 and np.isfinite(log.channels["markers"]).all()


@pytest.mark.parametrize("name", ["same-label.c3d", "unit-padded.c3d"])
def test_repeated_labels_and_padded_units(read, caplog, name):
    log = read(name)
    assert len(log) == 20 and log.names[0] == "root"
    np.testing.assert_allclose(log.channels["markers"][0, 0], [0.01, 0.02, 0.03])
    assert ("spare#2" in caplog.text) == ("spare#2" in log.names) == (name == "same-label.c3d")


@pytest.mark.parametrize(
    ("name", "rule", "rows"), [("analog-only.c3d", "chan0 [kPa]", 200), ("analog-unit.c3d", "chan0", 20)]
)
def test_analog_channels(read, name, rule, rows):
    log = read(name, columns={"pressure": rule})
    np.testing.assert_allclose(log.channels["pressures"], np.full((rows, 1), 42e3))
    np.testing.assert_allclose(log.channels["time"], np.arange(rows) * 0.2 / rows)


def assert_reads_as_ezc3d(path):
    data = pytest.importorskip("ezc3d").c3d(str(path))["data"]
    points, analog = data["points"][:3].swapaxes(0, 1), data["analogs"][0]
    columns = [column.cells for column in read_table(path).columns]
    if points.size:
        points = np.where((points == 0).all(axis=1, keepdims=True), np.nan, points).reshape(-1, points.shape[2])
        np.testing.assert_allclose(columns[: len(points)], points, rtol=1e-6, atol=1e-6)
    if analog.size and path.name not in UNSIGNED:
        analog = analog.reshape(len(analog), points.shape[1], -1).mean(axis=2) if points.size else analog
        np.testing.assert_allclose(columns[len(points) :], analog, rtol=1e-5, atol=1e-6 * abs(analog).max())


@pytest.mark.parametrize(("markers", "channels", "frames"), [(300, 300, 3), (1, 2, 70_001)])
def test_more_labels_or_frames_than_the_format_counts(tmp_path, markers, channels, frames):
    take, random = pytest.importorskip("ezc3d").c3d(), np.random.default_rng(0)
    for group, count, rate in (("POINT", markers, 100), ("ANALOG", channels, 200)):
        take["parameters"][group]["RATE"]["value"] = [rate]
        take["parameters"][group]["LABELS"]["value"] = [f"{group[0]}{index}" for index in range(count)]
    take["data"]["points"] = points = random.uniform(1, 9, (4, markers, frames))
    take["data"]["analogs"] = analog = random.uniform(1, 9, (1, channels, 2 * frames))
    take.write(str(tmp_path / "take.c3d"))
    table = read_table(tmp_path / "take.c3d")
    np.testing.assert_allclose(table.numbers(f"P{markers - 1} Z"), points[2, -1], rtol=1e-6)
    np.testing.assert_allclose(table.numbers(f"A{channels - 1}"), analog[0, -1].reshape(-1, 2).mean(axis=1), rtol=1e-6)


@needs_data
def test_a_real_recording_reads_as_in_ezc3d():
    assert_reads_as_ezc3d(DATA / "bending-segment/300mbar_V3.c3d")


@pytest.mark.skipif(not SAMPLES, reason="SOFTTWIN_C3D does not name a folder of public C3D files")
def test_each_public_sample_that_ezc3d_reads():
    paths = [path for path in Path(SAMPLES).rglob("*") if path.suffix.lower() == ".c3d"]
    compared = 0
    for path in paths:
        if path.name.lower() in MISALIGNED:
            steps = np.diff([column.cells for column in read_table(path).columns if column.name.endswith(" X")])
            assert np.nanmedian(abs(steps)) < 20  # In mm for each frame. With ezc3d, it is over 100 mm.
        elif path.name not in ("bad_parameter_section.c3d", "BKINtechnologies.c3d"):  # ezc3d runs out of memory.
            try:
                assert_reads_as_ezc3d(path)
                compared += 1
            except (OSError, ValueError, RuntimeError) as error:
                assert not isinstance(error, SofttwinError)
    assert compared
