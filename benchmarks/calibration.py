"""Calibration on other labs' measurements, each scored on data that the fit did not see. It needs $SOFTTWIN_DATA."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, minimize_scalar

from benchmarks.regression import Regression
from softtwin.data import Recording
from softtwin.data.mapping import Mapping
from softtwin.data.trials import load_trials
from softtwin.lab.calibrate import calibrate
from softtwin.lab.importing.log import import_log
from softtwin.lab.validate import validate
from softtwin.sim import ArmTwin, BendTwin

SEGMENT_LENGTH = 0.102
LEVELS = range(50, 401, 25)
"""Of the bending segment's steps, in mbar."""
STEP_TIME = 0.06
"""The files hold no pressure, so it is taken for a step then. The fitted delay makes up for an error in this."""
PLANE = ("x", "z+0.09y")
"""The segment's bending plane, from the fitted levels."""
C3D_PLANE = ("x+0.22y", "-y+0.11z")
"""The same plane in the C3D files, which were taken after the segment was mounted anew."""


def imported(folder, source, name, **mapping):
    """The recording of one of the public files."""
    out = Path(folder, f"{name}.h5")
    import_log(Path(os.environ["SOFTTWIN_DATA"], source), out, Mapping(**mapping), overwrite=True)
    return out


def timed(*arguments, **options):
    """A calibrated twin, and the CPU time that it took."""
    start = time.process_time()
    return calibrate(*arguments, **options).twin, time.process_time() - start


def three_bellows_log(folder, robot="arm"):
    columns = {f"p_{name}": f"U_.{index} [Pa]" for index, name in enumerate("abc")}
    columns |= {"alpha": "-0.0644 * ky_ [rad]", "beta": "0.0644 * kx_ [rad]"}
    return imported(
        folder, "three-bellows/openloop_data_p123.mat", f"bellows-{robot}", robot=robot, rate=250, columns=columns
    )


def three_bellows(folder, robot="arm"):
    log = three_bellows_log(folder, robot)
    twin, seconds = timed(robot, log, until=24)
    return validate(twin, log, since=24).scores, seconds


def regression_of(trials):
    """The regression from past pressures to the tip's position, fitted to these trials of the bending segment."""
    return Regression([(trial.time, trial.pressures, trial.outputs[:, 1:]) for trial in trials])


def three_bellows_regression(folder):
    """The regression on the first 24 s, and its RMS error in degrees on the rest."""
    (trial,) = load_trials(three_bellows_log(folder), "arm")
    first, angles = trial.time < 24, np.degrees(trial.outputs[:, :2])
    model = Regression([(trial.time[first], trial.pressures[first], angles[first])])
    return model, rms((model(trial.time, trial.pressures) - angles)[~first])


def ring_downs(folder):
    """For each release: its angle; the errors of the twin, an oscillator and the ARX model of the other; the time."""
    columns = {"time": "x [s]", "beta": "y [deg]"} | dict.fromkeys(("alpha", "p_a", "p_b", "p_c"), "0")
    logs = {k: imported(folder, f"three-bellows/oscill_data_b{k}.mat", f"ring{k}", columns=columns) for k in (17, 42)}
    for fitted, scored in ((42, 17), (17, 42)):
        twin, seconds = timed("arm", logs[fitted])
        result = validate(twin, logs[scored])
        measured, predicted = np.degrees(result.measured[:, 1]), np.degrees(result.predicted[:, 1])
        (seen,), (unseen,) = (load_trials(logs[k], "arm") for k in (fitted, scored))
        best = least_squares(oscillator_errors, [50.0, 10.0, 0.0], args=(seen,)).x
        arx = result.scores.rival_rmse_deg * 2**0.5  # The score averages over alpha, which is zero.
        yield scored, rms(predicted - measured), rms(oscillator_errors(best, unseen)), arx, seconds


def oscillator_errors(parameters, trial):
    """In degrees, of a damped linear oscillator that is let go at the trial's first angle."""
    (frequency, decay, rest), angle = parameters, np.degrees(trial.outputs[:, 1])
    wave = np.cos(frequency * trial.time) + decay / frequency * np.sin(frequency * trial.time)
    return rest + (angle[0] - rest) * np.exp(-decay * trial.time) * wave - angle


def segment_log(folder, level):
    markers = {"base": [f"data.{k}" for k in range(4)], "tip": [f"data.{k}" for k in (4, 5, 6)], "axes": PLANE}
    mapping = {"robot": "bend", "rate": 100, "length_unit": "m", "take": LEVELS.index(level), "markers": markers}
    columns = {"pressure": f"p [mbar] from {STEP_TIME} s"}
    return imported(folder, "bending-segment/pressure_steps.npz", f"step{level}", columns=columns, **mapping)


def tip_errors(model, log, trial=None):
    """Each frame's error of the tip in space, over the length. No twin or regression moves across the plane."""
    with Recording(log) as recording:
        markers = recording["markers"][:]
    across = markers[:, 4:, 2].mean(axis=1) - markers[:, :4, 2].mean(axis=1)
    (trial,) = [trial] if trial else load_trials(log, "bend")
    if isinstance(model, Regression):
        tip = model(trial.time, trial.pressures)
    else:
        tip = validate(model, [trial]).predicted[:, 1:]
    return np.column_stack([tip - trial.outputs[:, 1:], across - across[0]]) / SEGMENT_LENGTH


def bending_segment(folder):
    """The twin of the even levels, its tip error at each odd level in % of the length, and the time."""
    logs = {level: segment_log(folder, level) for level in LEVELS}
    twin, seconds = timed("bend", [logs[level] for level in LEVELS[::2]])
    return twin, odd_level_errors(twin, logs), seconds


def bending_segment_regression(folder):
    """The regression on the even levels, and its tip error at each odd level in % of the length."""
    logs = {level: segment_log(folder, level) for level in LEVELS}
    model = regression_of([load_trials(logs[level], "bend")[0] for level in LEVELS[::2]])
    return model, odd_level_errors(model, logs)


def odd_level_errors(model, logs):
    return {level: 100 * rms(np.linalg.norm(tip_errors(model, logs[level]), axis=1)) for level in LEVELS[1::2]}


def c3d_run(folder, level):
    """A C3D run's recording, and its trial with the pressure on from the tip's first motion to its first return."""
    markers = {"base": [f"Base - {k}" for k in (1, 2, 3, 4)], "tip": [f"Tip - {k}" for k in (1, 2, 3)]}
    mapping = {"columns": {"pressure": f"{level} mbar"}, "markers": markers | {"axes": C3D_PLANE}}
    log = imported(folder, f"bending-segment/{level}mbar_V3.c3d", f"c3d{level}", **mapping)
    (trial,) = load_trials(log, "bend")
    travel = np.linalg.norm(trial.outputs[:, 1:] - trial.outputs[0, 1:], axis=1)
    halfway = np.argmax(travel > 0.5 * travel.max())  # A marker may jitter long before the step.
    start = np.flatnonzero(travel[:halfway] <= 0.05 * travel.max())[-1] + 1
    end = np.flatnonzero(travel > 0.95 * travel.max())[-1]
    frames = np.arange(len(trial))[:, None]
    return log, replace(trial, pressures=trial.pressures * ((frames >= start - 2) & (frames < end - 1)))


def c3d_runs(folder, twin, regression):
    """Errors of the tip's travel in % of the length, for the twin and the regression, and the calibration's time.

    The first pair is for the models given, and the second for models fitted to every other C3D run.
    """
    runs = {level: c3d_run(folder, level) for level in range(100, 451, 50)}
    fitted = [runs[level][1] for level in (150, 250, 350, 450)]
    own, seconds = timed("bend", fitted)

    def error(model, level):
        errors = tip_errors(model, *runs[level])
        return 100 * rms(np.linalg.norm(errors - errors[0], axis=1))

    carried = [{level: error(model, level) for level in runs} for model in (twin, regression)]
    refitted = [{k: error(model, k) for k in (100, 200, 300, 400)} for model in (own, regression_of(fitted))]
    return carried, refitted, seconds


def sopra_log(folder, name):
    columns = {"time": "timestamp [s]"} | {f"tip_{axis}": f"{axis} [m]" for axis in "xyz"}
    columns |= {f"p_{letter}": f"p_{index} [mbar]" for index, letter in enumerate("abcdef")}
    return imported(folder, f"sopra/MPC_logger_{name}.csv", name, robot="trunk", columns=columns)


def sopra(folder):
    """The twin of three closed-loop runs, its scores on two others, and the time."""
    twin, seconds = timed("trunk", [sopra_log(folder, name) for name in ("ts1", "ts2", "tube1")])
    return twin, {name: validate(twin, sopra_log(folder, name)).scores for name in ("ts3", "tube2")}, seconds


def repeats(folder):
    """The stiffness that separate runs of one robot give, as text. The starts' masses are assumed, and the same."""
    beam = BendTwin().replace(beam={"length": SEGMENT_LENGTH, "mass": 0.04, "base_angle": -np.pi / 2})
    arm = ArmTwin().replace(arm={"length": 0.0644, "mass": 0.0173, "axial_gyration": 0.577, "limit": 1.6})
    steps = [[segment_log(folder, level) for level in LEVELS[first::2]] for first in range(2)]
    cases = {
        "The segment's even and odd levels": ("bend", steps, beam, "beam.bending_stiffness"),
        "The two ring-downs": ("arm", [Path(folder, f"ring{k}.h5") for k in (17, 42)], arm, "arm.stiffness"),
    }
    for name, (robot, runs, start, path) in cases.items():
        yield name, ["{} ({})".format(*calibrate(robot, run, start).describe(path)) for run in runs]


def valve_log(folder, column):
    columns = {"time": "0 [s]", "setpoint": f"{column} [psi]", "pressure": f"{column + 3} [psi]"}
    return imported(folder, "pressure-steps/data_collect_1.txt", f"air{column}", columns=columns)


def valve_regression(folder, column):
    """The regression on the first cycle's past setpoints, and its RMS error in kPa on the second cycle."""
    (trial,) = load_trials(valve_log(folder, column), "bend")
    first = trial.time < 20
    model = Regression([(trial.time[first], trial.setpoints[first], trial.pressures[first])])
    return model, rms((model(trial.time, trial.setpoints) - trial.pressures)[~first]) / 1e3


def pressure_steps(folder, column):
    """The second cycle's RMS error in kPa: of the twin, of a lag, and of a lag with a gain, an offset and a delay."""
    log = valve_log(folder, column)
    twin, seconds = timed("bend", log, until=20)
    (trial,) = load_trials(log, "bend")
    clock, setpoint, pressure = trial.time, trial.setpoints[:, 0], trial.pressures[:, 0]
    first = clock < 20

    def lag(constant, delay, affine):
        wanted, course = np.interp(clock - delay, clock, setpoint, left=pressure[0]), [pressure[0]]
        for target, step in zip(wanted[1:], np.diff(clock), strict=True):
            course.append(target + (course[-1] - target) * np.exp(-step / constant))
        return np.polyval(np.polyfit(np.array(course)[first], pressure[first], 1), course) if affine else course

    def best(delays, affine):
        def fit(delay):
            found = minimize_scalar(lambda tau: rms((lag(tau, delay, affine) - pressure)[first]), bounds=(0.01, 5))
            return found.fun, rms((lag(found.x, delay, affine) - pressure)[~first]) / 1e3

        return min(map(fit, delays))[1]

    ours = validate(twin, log, since=20).scores.pressure_rmse_kpa
    return ours, best([0.0], False), best([0.0], True), best(np.arange(0, 1, 0.05), True), seconds


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def listed(errors):
    by_level = ", ".join(f"{level}: {error:.2f}" for level, error in errors.items())
    return f"{rms([*errors.values()]):.2f} % L ({by_level})"


def main():
    if "SOFTTWIN_DATA" not in os.environ:
        print("Skipped: set SOFTTWIN_DATA to the folder of public measurements.\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        print("| Data | The twin's error | The best rival's | Others | CPU time |\n|---|---|---|---|---|")

        def row(data, error, regression, others, seconds):
            print(f"| {data} | {error} | {regression} | {others} | {seconds:.1f} s |", flush=True)

        model, rival = three_bellows_regression(folder)
        for robot in ("arm", "trunk"):
            scores, seconds = three_bellows(folder, robot)
            static = f"static linear fit: {scores.linear_rmse_deg:.2f}°"
            row(f"Three bellows, {robot}", f"{scores.rmse_deg:.3f}°", f"{rival:.3f}°; {model.form}", static, seconds)
        for angle, error, linear, arx, seconds in ring_downs(folder):
            row(
                f"Ring-down from {angle}°", f"{error:.2f}°", f"{arx:.2f}°", f"linear oscillator: {linear:.2f}°", seconds
            )
        twin, errors, seconds = bending_segment(folder)
        model, rival = bending_segment_regression(folder)
        row("Bending segment", listed(errors), f"{listed(rival)}; {model.form}", "", seconds)
        carried, refitted, seconds = c3d_runs(folder, twin, model)
        row("C3D runs, those models", *map(listed, carried), "", 0.0)
        row("C3D runs, fitted to the others", *map(listed, refitted), "", seconds)
        if Path(os.environ["SOFTTWIN_DATA"], "sopra").is_dir():
            twin, scores, seconds = sopra(folder)
            physics = [validate(twin.replace(learned=None), Path(folder, f"{name}.h5")).scores for name in scores]
            for (name, each), alone in zip(scores.items(), physics, strict=True):
                rival, beside = (
                    f"{each.rival_tip_rmse_mm:.2f} mm; {each.rival}",
                    f"physics alone: {alone.tip_rmse_mm:.2f} mm",
                )
                row(f"SoPrA, {name}", f"{each.tip_rmse_mm:.2f} mm", rival, beside, seconds)
        else:
            print("| SoPrA | Skipped: its six MPC_logger files are not in the folder sopra | | | |")
        for column in (1, 2, 7, 8):
            ours, *lags, seconds = pressure_steps(folder, column)
            model, rival = valve_regression(folder, column)
            beside = "lag: {:.2f}; with gain and offset: {:.2f}; and delay: {:.2f}".format(*lags)
            name = f"Pressure steps, column {column + 3}"
            row(name, f"{ours:.2f} kPa", f"{rival:.2f} kPa; {model.form}", beside, seconds)
        for name, stiffnesses in repeats(folder):
            print(f"\n{name} give a stiffness of {' and '.join(stiffnesses)}.")
    print()
