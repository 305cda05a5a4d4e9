"""Text logs as labs save them give the right numbers, and whatever is left out or in doubt is named."""

import datetime
import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data.mapping import Mapping, read_log
from softtwin.data.trials import load_trials
from softtwin.errors import SofttwinError

SAMPLES = Path(__file__).parent / "samples"
CLEAN = np.loadtxt(SAMPLES / "text/clean.csv", delimiter=",", skiprows=1)
ROWS = [(0.25 * k, 100.5 + 1.25 * k, -3.5 + 0.75 * k) for k in range(40)]
HEADER = "time [s],pressure [kPa],tip_angle [deg]\n"
NAMED = {"time": "t [s]", "pressure": "p [kPa]", "tip_angle": "a [deg]"}
NUMBERED = {"time": "0 [s]", "pressure": "1 [kPa]", "tip_angle": "2 [deg]"}


def lines(form="{t:.2f},{p:.2f},{a:.2f}", rows=ROWS):
    return "".join(form.format(k=k, t=t, p=p, a=a, ms=round(1000 * t)) + "\n" for k, (t, p, a) in enumerate(rows))


def shown(log):
    return np.column_stack([log.channels["time"], log.channels["pressures"] / 1e3, np.degrees(log.channels["pose"])])


def sample(name, **mapping):
    return read_log(SAMPLES / name, Mapping(**mapping))


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **mapping):
        (tmp_path / "log.txt").write_bytes(text.encode(saved_as))
        return read_log(tmp_path / "log.txt", Mapping(**mapping))

    return read


@pytest.mark.parametrize(
    ("name", "named"),
    [
        *((f"text/{name}.csv", "") for name in ("windows-excel", "time-of-day", "matlab-dates", "units-row", "psig")),
        ("serial/serial-message.txt", "line 7 ('Valve open, pump on')"),
        ("serial/serial-boot-noise.txt", "line 2 ('Booting...')"),
    ],
)
def test_a_sample_reads_as_the_clean_log(caplog, name, named):
    np.testing.assert_allclose(shown(sample(name)), CLEAN, rtol=1e-6, atol=1e-9)
    assert named in caplog.text and bool(named) == bool(caplog.text)


def test_savetxts_comment_mark_is_no_column(caplog):
    log = sample(
        "text/savetxt.txt",
        rate="50 Hz",
        columns={"pressure": "pressure [kPa]", "setpoint": "setpoint [kPa]", "tip_angle": "tip_angle [deg]"},
    )
    assert log.channels["pressures"][0, 0] == pytest.approx(13603)
    assert "not used: load" in caplog.text


def test_a_column_that_the_mapping_does_not_name_needs_no_unit(caplog):
    log = sample("text/savetxt.txt", rate="50 Hz", columns={"pressure": "pressure [kPa]"})
    assert log.channels["pressures"][0, 0] == pytest.approx(13603)
    assert "setpoint, tip_angle" in caplog.text


def test_commas_between_thousands():
    np.testing.assert_allclose(shown(sample("text/thousands.tsv"))[:, :2], CLEAN[:, :2], atol=1e-3)


def test_a_cut_last_line_is_named_in_the_result(tmp_path):
    result = run(SAMPLES / "serial/serial-cut.txt", "--out", tmp_path / "o.h5", "--json")
    summary = json.loads(result.stdout)
    assert summary["frames"] == 900 and "line 902 ('18.00,17.14,2')" in summary["warnings"][0]
    assert summary["warnings"][0] in result.stderr


def test_the_summary_gives_the_duration_and_the_gaps(tmp_path):
    steps = np.diff(np.loadtxt(SAMPLES / "text/bursts.csv", delimiter=",", skiprows=1)[:, 0])
    gaps = steps[steps > 0.3]
    output = run(SAMPLES / "text/bursts.csv", "--out", tmp_path / "o.h5").output
    assert f"Duration: 22.92 s, of which {gaps.sum():.6g} s are in {len(gaps)} gap(s)" in output


@pytest.mark.parametrize("rate", [{"rate": "100 Hz"}, {}])
def test_a_serial_monitors_stamps_do_not_shift_the_columns(rate):
    log = sample("serial/serial-stamps.txt", columns={"pressure": "0 [kPa]"}, **rate)
    np.testing.assert_allclose(log.channels["pressures"][:, 0], 1e3 * np.arange(12, 52))
    np.testing.assert_allclose(log.channels["time"], np.arange(40) / 100)


def test_appended_runs_become_trials(tmp_path):
    columns = ["time=time [s]", "pressure=pressure [kPa]", "tip_angle=angle [deg]"]
    run(SAMPLES / "text/appended-runs.csv", "--out", tmp_path / "o.h5", *(f"--column={each}" for each in columns))
    assert [len(trial) for trial in load_trials(tmp_path / "o.h5", "bend")] == [400, 400]


@pytest.mark.parametrize(
    ("name", "column", "first", "rate"),
    [
        ("deeplabcut.csv", "4 [deg]", 100.5, {"rate": "100 Hz"}),
        ("deeplabcut.csv", "nose x [deg]", 100.5, {"rate": "100 Hz"}),
        ("labview.lvm", "3", 3, {}),
        ("labview.lvm", "Bend", 3, {}),
    ],
)
def test_any_column_can_be_picked(name, column, first, rate):
    log = sample(f"text/{name}", columns={"tip_angle": column}, **rate)
    assert np.degrees(log.channels["pose"][0, 0]) == pytest.approx(first)
    np.testing.assert_allclose(log.channels["time"], np.arange(40) / 100)


FORMS = {
    "PuTTY": (
        "=~=~= PuTTY log 2024.03.01 10:02:00 =~=~=\n.25,4\n" + HEADER + "Zeroing, please wait, ok\n" + lines(),
        {},
    ),
    "colour codes": (HEADER + lines("\x1b[32m{t},{p},{a}\x1b[0m"), {}),
    "stamps and a header": ("10:15:00.000 -> " + HEADER + lines("10:15:{k:02}.000 -> {t},{p},{a}"), {}),
    "stamps and blanks": (lines("10:15:{k:02}.000 -> {t} {p} {a}"), NUMBERED),
    "CoolTerm": (lines("2024-03-01 10:15:{k:02}\t{t},{p},{a}"), NUMBERED),
    "stamps in brackets": (lines("[2024-03-01 10:15:{k:02}.120] {t};{p};{a}"), NUMBERED),
    "the Arduino plotter": ("Ready\n" + lines("t:{t},p:{p},a:{a}") + "t:10.0,p:1", NAMED),
    "pairs with units": (lines("Time: {ms} ms  Pressure = {p} kPa | Tip angle: {a}°"), {}),
    "pairs with stamps": (lines("10:15:{k:02}.000 -> t:{t}\tp:{p}\ta:{a}"), NAMED),
    "one pair in each line": (lines("t: {t}\np: {p}\na: {a}\n-----"), NAMED),
    "a bare time before pairs": (lines("{t} p={p} a={a}"), NAMED | {"time": "0 [s]"}),
    "two sensors with one name": (
        lines("t: {t}\np: {p}\nq: {a}\na: 7\nr: 1\na: {a}"),
        NAMED | {"tip_angle": "4 [deg]"},
    ),
    "a unit after each value": (lines("{t},s, {p},kPa, {a},deg"), {"time": "0", "pressure": "2", "tip_angle": "4"}),
    "messages with a time": (HEADER + lines("{t},{p},{a}\n{t},Valve 2 open"), {}),
    "more settings than rows": ("".join(f"Gain_{k}: 2\n# 1, 2, {k}\n" for k in range(60)) + HEADER + lines(), {}),
    "a column for rare events": (HEADER[:-1] + ",phase\n" + lines()[:-1] + ",hold\n", {}),
    "unusual units": (
        "time,pressure,tip_angle,flow,T,raw,valve\ns,kPa,°,l/min,K,counts,on/off\n" + lines("{t},{p},{a},1,2,3,True"),
        {},
    ),
    "a Markdown table": ("|" + HEADER.replace(",", "|")[:-1] + "|\n|---|---|---|\n" + lines("| {t} | {p} | {a} |"), {}),
    "JSON lines": (lines('{{"t": {t}, "p": {p}, "a": {a}}}'), NAMED),
    "a word before each value": (lines("t,{t},p,{p},a,{a}"), NAMED),
    "printed bytes": (lines("b'{t},{p},{a}\\r\\n'"), NUMBERED),
    "printed lists": (lines("[{t}, {p}, {a}]"), NUMBERED),
    "a tag before each row": (
        lines("DATA,{t},{p},{a}") + "INFO,done,ok,bye\n",
        {"time": "1 [s]", "pressure": "2 [kPa]", "tip_angle": "3 [deg]"},
    ),
    "savetxt with commas in its header": ("# t, p, a\n" + lines("{t:.18e} {p:.18e} {a:.18e}"), NAMED),
    "blanks and units": ("time (s)  pressure (kPa)  tip angle (deg)\n" + lines("{t:8.2f} {p:8.2f} {a:8.2f}"), {}),
    "a pandas index": ("," + HEADER + lines("{k},{t},{p},{a}"), {}),
    "pandas without names": ("0,1,2\n" + lines(), NUMBERED),
    "R's row names": ('"t" "p" "a"\n' + lines('"{k}" {t} {p} {a}'), NAMED),
    "MATLAB's durations": (HEADER.replace(" [s]", "") + lines("{t} sec,{p},{a}"), {}),
    "units that end the names": ("time_ms,Pressure/kPa,tip angle in deg\n" + lines("{ms},{p},{a}"), {}),
    "units in brackets below": ("time\tpressure\ttip_angle\n(s)\t[kPa(g)]\t(°)\n" + lines("{t}\t{p}\t{a}"), {}),
    "a line break in a name": ('"time\n(s)","pressure\n(kPa)",tip_angle (deg)\n' + lines(), {}),
    "Tracker": (
        ",mass A,mass B\nt,x,x\n" + lines("{t:E},{p:E},{a:E}"),
        NAMED | {"pressure": "mass A x [kPa]", "tip_angle": "mass B x [deg]"},
    ),
    "rostopic": (
        "%time,field.header.frame_id,field.p,field.a\n" + lines("17000000{ms:05}000000,base,{p},{a}"),
        {"pressure": "field.p [kPa]", "tip_angle": "field.a [deg]"},
    ),
    "quoted decimal commas": (HEADER + lines('"{t}","{p}","{a}"').replace(".", ","), {}),
    "a summary below": (HEADER + lines() + "Mean,124.9,11.1\n,1.0,2.0\n", {}),
    "the latest row first": (HEADER + lines(rows=ROWS[::-1]), {}),
    "a header every ten rows": ("".join(HEADER + lines(rows=ROWS[k : k + 10]) for k in range(0, 40, 10)), {}),
    "a glitch": (HEADER + lines(rows=ROWS[:30]) + "7.4,13.17.45,13,2\n7.4\x00,\x013,2\n" + lines(rows=ROWS[30:]), {}),
    "LabVIEW without times": (
        "LabVIEW Measurement\t\nY_Unit_Label\tkPa\tdeg\t\nDelta_X\t0,25\t0,25\t\n***End_of_Header***\t\t\t\n"
        "X_Value\tpressure\ttip_angle\tComment\n" + lines("\t{p}\t{a}").replace(".", ","),
        {},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_its_numbers(read, form):
    text, columns = FORMS[form]
    log = read(text, columns=columns)
    np.testing.assert_allclose(shown(log), ROWS, atol=1e-9)
    assert "episode" not in log.channels


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig", "cp932"])
def test_the_encoding_is_detected_or_given(read, encoding):
    text, given = HEADER.replace("deg", "°") + lines(), {"encoding": encoding} if encoding == "cp932" else {}
    np.testing.assert_allclose(shown(read(text, encoding, **given)), ROWS)


@pytest.mark.parametrize(
    "form",
    [
        "%H:%M:%S.%f",
        "%H:%M:%S,%f",
        "%I:%M:%S.%f %p",
        "%M:%S.%f",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%Y/%m/%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%f+02:00",
        "%a %b %d %H:%M:%S.%f %Y",
        "%B %d, %Y %H:%M:%S.%f",
        "%Y%m%d_%H%M%S_%f",
    ],
)
def test_times_as_people_write_them_may_pass_midnight(read, form):
    start = datetime.datetime(2024, 3, 4, 23, 59, 55)
    rows = [f"{(start + datetime.timedelta(seconds=t)).strftime(form)};{p};{a}\n" for t, p, a in ROWS]
    np.testing.assert_allclose(shown(read("time;pressure [kPa];tip_angle [deg]\n" + "".join(rows))), ROWS)


def test_a_date_with_two_readings_is_named(read, caplog):
    log = read("time,pressure [kPa]\n01/02/2024 10:00:00,1\n03/02/2024 10:00:00,2\n")
    assert log.channels["time"][1] == 2 * 86400 and "day or the month first" in caplog.text


@pytest.mark.parametrize(
    ("cells", "pascals"),
    [("1.234,5 12,25", 1234.5), ("1,234.5 7", 1234.5), ("1'234.5 7", 1234.5), ("1,234,500 7", 1234500)],
)
def test_marks_between_thousands(read, cells, pascals):
    log = read("payload [g];pressure [Pa]\n" + "".join(f"0;{cell}\n" for cell in cells.split()))
    assert log.channels["pressures"][0, 0] == pascals


@pytest.mark.parametrize(("mark", "readings"), [(",", [50512, 50.512]), (".", [50.512, 50512])])
def test_a_number_with_two_readings_needs_the_decimal_mark(read, mark, readings):
    text = f"time [ms]\tpressure [Pa]\n0\t50{mark}512\n20\t51{mark}733\n"
    with pytest.raises(SofttwinError, match=r"line 2: '50.512' .* 50512 or 50.512.*--decimal"):
        read(text)
    assert [read(text, decimal=each).channels["pressures"][0, 0] for each in ("point", "comma")] == readings


def test_the_other_columns_decimal_mark_settles_thousands_of_pascals(read):
    text = "time [s];pressure [Pa]\n0,00;40.000\n0,02;40.754\n"
    assert read(text).channels["pressures"][:, 0].tolist() == [40000, 40754]
    with pytest.raises(SofttwinError, match="ambiguous"):  # A board may print kPa with a point beside a PC's commas.
        read(text.replace("Pa", "kPa"))


def test_noise_that_looks_like_a_byte_order_mark_names_the_cure(read):
    text = "\xff\xfe\x12x\n" + HEADER + lines()
    with pytest.raises(SofttwinError, match=r"(?i)utf-16.*--encoding latin-1"):
        read(text, "latin-1")
    np.testing.assert_allclose(shown(read(text, "latin-1", encoding="latin-1")), ROWS)


@pytest.mark.parametrize("units", ["s,{},deg\n", "[s],[{}],[deg]\n"])
def test_appended_runs_must_keep_their_row_of_units(read, units):
    kpa, psi = ("time,pressure,tip_angle\n" + units.format(unit) + lines() for unit in ("kPa", "psi"))
    np.testing.assert_allclose(shown(read(kpa + kpa)), 2 * ROWS)
    with pytest.raises(SofttwinError, match="line 44: a header with other columns or units"):
        read(kpa + psi)


@pytest.mark.parametrize("end", ["\n", "\n\n", "\nDone\n"])
def test_a_cut_last_line_is_left_out_although_it_has_an_end(read, caplog, end):
    np.testing.assert_allclose(shown(read(HEADER + lines() + "10.00,150.50,2" + end)), ROWS)
    assert "cut off: line 42 ('10.00,150.50,2')" in caplog.text
    pairs = lines("t:{t:.2f},p:{p:.2f},a:{a:.2f}") + "t:10.00,p:150.50,a:2" + end
    np.testing.assert_allclose(shown(read(pairs, columns=NAMED)), ROWS)
    assert len(read(HEADER + lines("{t},{p},{a:g}") + "10,150.5,26" + end)) == 41


@pytest.mark.parametrize(("row", "stamp"), [(20, "500"), (20, "550000"), (39, "975"), (0, "90000")])
def test_one_stray_time_costs_only_its_row(read, caplog, row, stamp):
    rows = lines("5{ms:04},{p},{a}").splitlines(True)
    rows[row] = stamp + rows[row][5:]
    log = read("t,p,a\n" + "".join(rows), columns=NAMED | {"time": "t - 50000 [ms]"})
    np.testing.assert_allclose(shown(log), np.delete(ROWS, row, axis=0), atol=1e-9)
    assert f"far out of order: line {row + 2}" in caplog.text


@pytest.mark.parametrize(
    ("rule", "pascals", "named"),
    [("P [kPa]", 2e3, True), ("P [barg]", 2e5, True), ("P [bar]", 1e5, False), ("100 * P [kPa]", 1e5, False)],
)
def test_a_rules_unit_replaces_the_whole_of_one_that_it_contradicts(read, caplog, rule, pascals, named):
    log = read("time [s],P [bara]\n0,2\n1,2\n", columns={"pressure": rule}, atmosphere="1 bar")
    np.testing.assert_allclose(log.channels["pressures"], pascals)
    assert ("the file gives 'P' in bara" in caplog.text) == named


@pytest.mark.parametrize("header", ["time [s],pressure [kPa]\n", HEADER[:-1] + ",payload [g]\n"])
def test_a_header_that_does_not_fit_its_rows_is_not_guessed_at(read, header):
    with pytest.raises(SofttwinError, match=r"line 1 has [24] names and the rows have 3 cells"):
        read(header + lines())
    np.testing.assert_allclose(shown(read(header + lines(), columns=NUMBERED)), ROWS)


@pytest.mark.parametrize("form", ["{t:.2f},{a:.2f},{p:.2f}", "{t:.3e},{a:.3e},{p:.4e}", "{t},{a},{p:.0f}"])
def test_wherever_the_last_line_is_cut_no_wrong_value_is_read(read, form):
    text = "time [s],tip_angle [deg],pressure [kPa]\n" + lines(form)
    whole = shown(read(text))
    for end in range(text.rindex("\n", 0, -1) + 2, len(text)):
        rows = shown(read(text[:end]))
        assert len(rows) >= 39 + (end == len(text) - 1)
        assert ((rows == whole[: len(rows)]) | np.isnan(rows)).all(), text[end - 30 : end]


def test_a_cut_first_line_is_left_out(read, caplog):
    log = read("0,99.25,-4.25\n" + lines("5{ms:04},{p},{a}"), columns=NUMBERED | {"time": "0 - 50000 [ms]"})
    np.testing.assert_allclose(shown(log), ROWS, atol=1e-9)
    assert "cut off: line 1" in caplog.text


@pytest.mark.parametrize("between", ["", HEADER, "10.00,15" + HEADER, "ets Jan  8 2013,rst cause:2, boot mode:(3,6)\n"])
def test_a_clock_that_starts_again_starts_a_trial(read, between):
    log = read(HEADER + lines() + between + lines())
    np.testing.assert_allclose(shown(log), 2 * ROWS)
    assert log.channels["episode"].tolist() == [0] * 40 + [1] * 40


def test_runs_without_a_clock_are_split_at_their_headers(read):
    log = read(2 * ("pressure [kPa],tip_angle [deg]\n" + lines("{p},{a}")), rate="4 Hz")
    np.testing.assert_allclose(shown(log), 2 * ROWS)
    assert log.channels["episode"].tolist() == [0] * 40 + [1] * 40


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("time [s],tip_angle [deg],pressure [kPa]\n" + lines(), "line 42: a header with other columns"),
        (HEADER.replace("kPa", "psi") + lines(), "line 42: a header with other columns or units"),
        (lines("{t},{p},{a},1", ROWS[:10]), "differ, such as line 42"),
        ("0.01,1,1\n0.02,1,1\n" + lines("1{t:05.2f},{p},{a}"), "line 42: time runs backwards"),
        ("9.70,1,1\n" + lines("1{t:05.2f},{p},{a}"), "line 42: time runs backwards"),
    ],
)
def test_what_cannot_be_one_table_is_refused(read, more, words):
    with pytest.raises(SofttwinError, match=words):
        read(HEADER + lines() + more)


@pytest.mark.parametrize(
    ("unit", "rule", "pascals"),
    [
        ("barg", "P", 2e5),
        ("bar(g)", "P", 2e5),
        ("BARA", "P", 1e5),
        ("bar abs", "P [bar]", 1e5),
        ("bara", "P - 0.5 [barg]", 1.5e5),
        ("V", "P [bar(a)]", 1e5),
        ("bar", "P - 0.5", 1.5e5),
        ("bar", "P-0.5", 1.5e5),
        ("bar", "P [bar] + 10 kPa", 2.1e5),
        ("V", "3 * P - 1 [kPa]", 5e3),
        ("V", "3 * (P - 1) [kPa]", 3e3),
        ("V", "(P + 4) / 2 [kPa]", 3e3),
        ("V", "10 - 2 * P [kPa]", 6e3),
        ("V", "-P + 10 [kPa]", 8e3),
        ("V", "1 - 0.5 [kPa]", 1.5e3),
        ("V", "Sensor - 1 [kPa]", 7e3),
        ("V", "Sensor - 1 - 1 [kPa]", 6e3),
        ("V", "2 * 3 kPa", 6e3),
    ],
)
def test_rules_with_offsets_and_units_that_say_gauge_or_absolute(read, unit, rule, pascals):
    log = read(f"time [s],P [{unit}],Sensor - 1\n0,2,7\n1,2,7\n", columns={"pressure": rule}, atmosphere="1 bar")
    np.testing.assert_allclose(log.channels["pressures"], pascals)


def test_an_offset_on_an_absolute_pressure_must_say_what_it_means(read):
    with pytest.raises(SofttwinError, match=r"\[psi\(g\)\]"):
        read("time [s],P [psia]\n0,20\n1,20\n", columns={"pressure": "P - 14.7"})


def test_a_workbook_with_times_of_day_and_numbers_as_text(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.create_sheet("Run 2")
    for row in [["Versuch 3"], [], ["time", "pressure\n(kPa)", "tip_angle (°)"]]:
        book.active.append(row)
    for t, p, a in ROWS:
        book.active.append([datetime.time(9, 0, int(t), round(t % 1 * 1e6)), p + 0.001, str(a).replace(".", ",")])
    book.save(tmp_path / "log.xlsx")
    np.testing.assert_allclose(shown(read_log(tmp_path / "log.xlsx")), np.add(ROWS, [0, 0.001, 0]))
    assert "Its sheets are Sheet, Run 2" in caplog.text


def test_without_a_mapping_the_columns_and_the_options_are_listed(tmp_path):
    (tmp_path / "log.csv").write_text("millis,Druck (bar),imu,state\n" + lines("{ms},{p},{a},on"))
    for out, code in (([], 0), (["--out", tmp_path / "o.h5"], 1)):
        result = run(tmp_path / "log.csv", *out)
        assert result.exit_code == code and "2  imu          40 values from -3.5 to 25.75" in result.output
        assert (
            '--column "time=millis [UNIT]" --column "pressure=Druck [bar]" --column "tip_angle=COLUMN [deg]"'
            in result.output
        )


def test_a_long_log_takes_little_more_memory_than_its_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("softtwin.data.readers.text._BLOCK", 1 << 16)
    rows = np.column_stack([np.arange(200_000) / 100, *np.random.default_rng(0).uniform(0, 90, (2, 200_000)).round(3)])
    half = [pd.DataFrame(part).to_csv(header=False, index=False) for part in np.split(rows, 2)]
    (tmp_path / "log.csv").write_text(HEADER + "Halfway\n".join(half))
    sample("text/clean.csv")  # This loads the libraries.
    tracemalloc.start()
    try:
        log = read_log(tmp_path / "log.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(shown(log), rows)
    assert peak < 3 * rows.nbytes


def test_a_log_that_does_not_fit_is_refused_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    result = run(SAMPLES / "text/clean.csv", "--out", tmp_path / "o.h5")
    assert result.exit_code == 1 and result.output.count("\n") == 1 and "does not fit" in result.output
