"""MATLAB and NumPy files: containers, shapes with two readings, and variables that are not needed."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from softtwin.agents.spiral_models.samples import Samples
from softtwin.data.readers import matlab, read_table
from softtwin.data.trials import load_trials
from softtwin.errors import SofttwinError

needs_matio = pytest.mark.skipif(not find_spec("matio"), reason="mat-io has no wheel for this computer")
T = np.arange(40) / 100
P = np.arange(12.0, 52)


def cell(*elements):
    array = np.empty((1, len(elements)), object)
    for index, element in enumerate(elements):
        array[0, index] = element
    return array


@pytest.fixture(params=["v7", "v7.3", "v7 without mat-io", "v7.3 without mat-io"])
def save(request, tmp_path, monkeypatch):
    if "without" in request.param:
        monkeypatch.setattr(matlab, "find_spec", lambda name: None)

    def save(**variables):
        if "7.3" in request.param:
            pytest.importorskip("matio").save_to_mat(tmp_path / "log.mat", variables, version="v7.3")
        else:
            savemat(tmp_path / "log.mat", variables)
        return tmp_path / "log.mat"

    return save


def kpa(log):
    return log.channels["pressures"].squeeze() / 1e3


def test_a_matrix_of_few_poses_is_not_transposed(read):
    log = read("few-poses.mat", columns={f"p_{name}": f"poses.{index} [kPa]" for index, name in enumerate("abc")})
    assert len(log) == 4 and kpa(log)[-1].tolist() == [15, 25, 35]


@pytest.mark.parametrize("take", [None, 0])
def test_an_unrelated_array_does_not_block_the_file(read, take):
    np.testing.assert_allclose(
        kpa(read("workspace-4d.mat", take=take, columns={"time": "t [s]", "pressure": "p [kPa]"})), P
    )


def test_every_numeric_field_is_a_column(read, request):
    cases = request.path.parent / "cases"
    fields = ["t", "u.0", "u.1", "u.2", "y.0", "y.1"]
    names = [column.name for column in read_table(cases / "cell-of-structs.mat").columns]
    assert names == [f"train.{index}.{field}" for index in (0, 1) for field in fields]
    log = read("cell-of-structs.mat", columns={"time": "train.0.t [s]", "pressure": "train.0.u.1 [kPa]"})
    assert kpa(log)[0] == pytest.approx(0.26978671)

    for time in ({}, {"time": "Scope.time [s]"}):
        columns = {"pressure": "Scope.signals.0.values [kPa]", "tip_angle": "Scope.signals.1.values [deg]"}
        log = read("simulink-scope.mat", columns=columns | time)
        np.testing.assert_allclose([log.channels["time"], kpa(log)], [T, P])
        np.testing.assert_allclose(np.degrees(log.channels["pose"][[0, -1], 0]), [3, 22.5])


@needs_matio
def test_a_table(read):
    np.testing.assert_allclose(kpa(read("matlab-table.mat", columns={"time": "T.t [s]", "pressure": "T.p [kPa]"})), P)


def test_without_the_library_a_table_names_the_extra(read, monkeypatch):
    monkeypatch.setattr(matlab, "find_spec", lambda name: None)
    with pytest.raises(SofttwinError, match=r"\[matlab\]"):
        read("matlab-table.mat", columns={"time": "T.t [s]", "pressure": "T.p [kPa]"})


@needs_matio
@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_tables_in_both_versions(read, tmp_path, version):
    import matio

    timetable = pd.DataFrame({"p": P}, pd.Index(np.arange(40).astype("m8[s]"), name="Time"))
    matio.save_to_mat(
        tmp_path / "log.mat", {"T": pd.DataFrame({"t": 100 * T, "p": P}), "TT": timetable}, version=version
    )
    for columns in ({"time": "T.t [s]", "pressure": "T.p [kPa]"}, {"pressure": "TT.p [kPa]"}):
        log = read(tmp_path / "log.mat", columns=columns)
        np.testing.assert_allclose([log.channels["time"], kpa(log)], [100 * T, P])


@needs_matio
def test_simulink_signals_at_two_rates_share_a_clock(read, monkeypatch):
    """The library cannot write nested objects, so these stand in for what it reads from Simulink's files."""
    from matio.utils.matclass import MatlabOpaque

    def series(data, **time):
        about = MatlabOpaque({name: np.atleast_2d(value) for name, value in time.items()}, "tsdata.timemetadata")
        return MatlabOpaque({"TimeInfo": about, "Data_": data}, "timeseries")

    fast = series(P[:, None], Start_=0.0, Increment_=0.01, Length=40.0)
    slow = series(2 * P[None, None, ::3], Time_=T[::3, None])
    signal = MatlabOpaque({"Name": np.array(["bend"]), "Values": slow}, "Simulink.SimulationData.Signal")
    logged = MatlabOpaque({"Elements": cell(signal)}, "Simulink.SimulationData.Dataset")
    out = MatlabOpaque({"Data": {"gauge": fast, "logsout": logged}}, "Simulink.SimulationOutput")
    monkeypatch.setattr(matlab, "_library", lambda path: ({"out": 1}, lambda names: {"out": out}))
    columns = {"pressure": "out.gauge.Data [kPa]", "tip_angle": "out.logsout.bend.Data [rad]"}
    log = read("simulink-scope.mat", columns=columns)
    np.testing.assert_allclose([log.channels["time"], kpa(log), log.channels["pose"][:, 0]], [T, P, 2 * P])


def test_cells_and_structs(read, save):
    runs = cell({"t": T, "u": np.column_stack([0 * P, P])}, "a note", {"t": T[:5], "u": np.ones((5, 2))})
    records = np.empty((1, 40), [("t", object), ("p", object), ("who", object)])
    for index in range(40):
        records[0, index] = (np.array([[T[index]]]), np.array([[0, P[index], 0]]), "me")
    path = save(train=runs, only=cell({"p": P}), log=records, numbers=cell(*P), t=T)
    for time, pressure in (("train.0.t", "train.0.u.1"), ("t", "only.0.p"), ("log.t", "log.p.1"), ("t", "numbers")):
        log = read(path, columns={"time": f"{time} [s]", "pressure": f"{pressure} [kPa]"})
        np.testing.assert_allclose([log.channels["time"], kpa(log)], [T, P])


def test_variables_that_are_not_needed(read, save, caplog):
    others = {
        "photo": np.zeros((60, 80, 3), np.uint8),
        "cloud": np.ones((7, 2, 3)),
        "z": P * 1j,
        "wide": np.ones((5, 20)),
    }
    path = save(t=T, p=P, big=np.zeros((2, 2, 2, 2)), empty=np.zeros((0, 0)), **others)
    np.testing.assert_allclose(kpa(read(path, columns={"time": "t [s]", "pressure": "p [kPa]"})), P)
    assert "'big' is left out" in caplog.text
    with pytest.raises(SofttwinError, match="--take"):
        read(path, columns={"pressure": "big.0 [kPa]"})


def test_a_pickled_member_does_not_block_the_others(read, tmp_path, caplog):
    np.savez(tmp_path / "log.npz", t=T, p=P, settings=np.array({"gain": 2}))
    np.testing.assert_allclose(kpa(read(tmp_path / "log.npz", columns={"time": "t [s]", "pressure": "p [kPa]"})), P)
    assert "'settings' is left out" in caplog.text


@pytest.mark.parametrize(
    ("shape", "clock", "rule", "axis"),
    [
        ((4, 9), None, "a.1", 0),
        ((1, 5), None, "a.0", 0),
        ((3, 900), None, "a.1", 1),
        ((3, 8), 8, "a.1", 1),
        ((8, 3), 3, "a.1", 1),
        ((5, 60), 5, "a.1", 0),
        ((5, 20), None, "a.7", 0),
        ((5, 20), None, "a.row.1", 1),
        ((5, 20), None, "a.column.1", 0),
    ],
)
def test_the_reading_of_a_matrix_that_fits(read, tmp_path, shape, clock, rule, axis):
    matrix = np.random.default_rng(0).uniform(0, 50, shape)
    np.savez(tmp_path / "log.npz", a=matrix, clock=np.arange(clock or 0))
    log = read(tmp_path / "log.npz", columns={"pressure": f"{rule} [kPa]"} | ({"time": "clock [s]"} if clock else {}))
    np.testing.assert_allclose(kpa(log), matrix.take(int(rule[-1]), axis=1 - axis))


def test_a_matrix_with_two_readings_names_the_doubt(read, tmp_path):
    np.save(tmp_path / "log.npy", np.random.default_rng(0).uniform(0, 50, (5, 20)))
    with pytest.raises(SofttwinError, match=r"rows or its columns.*data\.row\.0"):
        read(tmp_path / "log.npy", columns={"pressure": "data.1 [kPa]"})


def test_a_trial_keeps_the_shared_clock(read, save):
    path = save(t=T, p=np.outer([1, 2, 3], P), load=np.array([5.0, 6, 7]))
    log = read(path, take=1, columns={"time": "t [s]", "pressure": "p [kPa]", "payload": "load [g]"})
    np.testing.assert_allclose([log.channels["time"], kpa(log), log.channels["payload"]], [T, 2 * P, [0.006] * 40])


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0), (1, 2, 0)])
def test_markers_in_any_order_of_axes(read, save, order):
    markers = np.random.default_rng(0).uniform(1, 2, (50, 4, 3))
    log = read(save(m=markers.transpose(order)), length_unit="m", rate=100)
    np.testing.assert_allclose(log.channels["markers"], markers)


@pytest.mark.parametrize("kind", ["struct array", "cells of structs", "cells of matrices"])
def test_a_name_without_its_index_reads_every_element_as_a_trial(read, save, kind):
    runs = [{"t": T[:rows, None], "p": P[:rows, None] + k, "mass": 10.0 * k} for k, rows in enumerate((40, 30, 35))]
    columns = {"time": "run.t [s]", "pressure": "run.p [kPa]", "payload": "run.mass [g]"}
    if kind == "struct array":
        run = np.array([[tuple(each.values()) for each in runs]], [(name, object) for name in runs[0]])
    elif kind == "cells of structs":
        run = cell(*runs)
    else:
        run = cell(*(np.hstack(np.broadcast_arrays(*each.values())) for each in runs))
        columns = {"time": "run.column.0 [s]", "pressure": "run.column.1 [kPa]", "payload": "run.column.2 [g]"}
    path = save(run=run)
    log = read(path, columns=columns)
    episode = np.repeat([0, 1, 2], (40, 30, 35))
    np.testing.assert_allclose([log.channels["episode"], 100 * log.channels["payload"]], [episode, episode])
    np.testing.assert_allclose(kpa(log), 12 + 100 * log.channels["time"] + episode)
    np.testing.assert_allclose(kpa(read(path, columns=columns, take=1)), P[:30] + 1)


def test_elements_may_share_a_clock_and_an_empty_one_is_named(read, save, caplog):
    path = save(t=T, p=cell(P, np.zeros((0, 0)), P + 1))
    log = read(path, columns={"time": "t [s]", "pressure": "p [kPa]"})
    np.testing.assert_allclose([log.channels["time"], kpa(log)], [[*T, *T], [*P, *P + 1]])
    assert "element 1 of p lacks" in caplog.text
    with pytest.raises(SofttwinError, match=r"unknown column 'p\.5'"):
        read(path, columns={"time": "t [s]", "pressure": "p.5 [kPa]"})


def test_a_mat_file_named_in_capitals_is_not_taken_for_a_recording(save):
    path = save(time_s=T, pressure_kPa=P, tip_angle_deg=P)
    (trial,) = load_trials(path.rename(path.with_name("LOG.MAT")), "bend")
    assert trial.pressures[:, 0] == pytest.approx(1e3 * P)
    with pytest.raises(SofttwinError, match="fewer than two markers"):
        Samples.load(path.with_name("LOG.MAT"))
