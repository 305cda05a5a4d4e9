"""An import names the faults in a log's values, and `rate` replaces coarse time stamps."""

import numpy as np
import pandas as pd
import pytest

from softtwin.data import Recording
from softtwin.data.mapping import Mapping
from softtwin.lab.importing.log import import_log

TIME = np.arange(500) / 50
PRESSURE = 40 + 30 * np.sin(1.3 * TIME) * np.cos(0.3 * TIME)
ANGLE = PRESSURE - 30


@pytest.fixture
def imported(tmp_path):
    def imported(time=TIME, pressure=PRESSURE, angle=ANGLE, **mapping):
        columns = {"time [s]": time, "pressure [kPa]": pressure, "tip_angle [deg]": angle}
        table = pd.DataFrame({name: each for name, each in columns.items() if each is not None})
        table.to_csv(tmp_path / "log.csv", index=False)
        result = import_log(tmp_path / "log.csv", tmp_path / "log.h5", Mapping(**mapping), overwrite=True)
        with Recording(result.recording) as recording:
            return result, {name: recording[name][:].squeeze() for name in result.channels}

    return imported


def spoilt(values, rows, value):
    return np.where(np.isin(np.arange(len(values)), rows), value, values)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({}, None),
        ({"pressure": spoilt(PRESSURE, 100, 5056)}, "pressure has 1 glitch(es), first 5056 kPa at 2 s"),
        ({"pressure": spoilt(PRESSURE, 100, 5056), "angle": None}, "pressure has 1 glitch(es)"),
        ({"angle": spoilt(ANGLE, [50, 250], -999)}, "tip_angle has 2 glitch(es), first -999 deg at 1 s"),
        ({"angle": spoilt(ANGLE, 20, -999), "time": None}, "far beyond all the others: 21"),
        ({"angle": ANGLE % 360}, "tip_angle wraps"),
    ],
)
def test_a_fault_is_named_and_the_values_are_kept(imported, columns, words):
    result, channels = imported(**columns)
    assert [words in warning for warning in result.warnings] == [True] * bool(words)
    np.testing.assert_allclose(channels["pressures"], 1e3 * columns.get("pressure", PRESSURE))
    if (angle := columns.get("angle", ANGLE)) is not None:
        np.testing.assert_allclose(np.degrees(channels["pose"]), angle)


@pytest.mark.parametrize("rows", [4, 50])
def test_repeated_stamps_are_named_and_a_rate_replaces_them(imported, rows):
    stamps = 7 + np.arange(500) // rows * rows / 50
    result, _ = imported(stamps)
    assert result.rate_hz == pytest.approx(50) and '--rate "50 Hz"' in result.warnings[0]
    result, channels = imported(stamps, rate=50)
    np.testing.assert_allclose(channels["time"], 7 + TIME)
    assert not result.warnings
    assert "the rows last 19.96 s" in imported(stamps, rate=25)[0].warnings[0]


def test_a_rate_keeps_runs_pauses_and_the_place_of_a_row_without_a_stamp(imported):
    time = np.concatenate([TIME[:200], 60 + TIME[:100], TIME[:200]])
    result, channels = imported(spoilt(time.round(1), 30, np.nan), rate=50)
    assert result.episodes == 2
    np.testing.assert_allclose(channels["time"], np.delete(time, 30), atol=0.021)
    np.testing.assert_allclose(np.diff(channels["time"][30:199]), 0.02)
