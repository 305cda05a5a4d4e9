"""The checks of a log mend or name each kind of fault, and leave sound data alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from benchmarks import calibration as public
from softtwin.data.layouts import layout_of
from softtwin.data.mapping import Mapping
from softtwin.data.screening import screened
from softtwin.data.trials import Trial, load_trials
from softtwin.errors import InvalidValueError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.excite import excite
from softtwin.lab.importing.log import import_log
from softtwin.sim import BendTwin
from tests.public import needs_data

LOGS = Path(__file__).parent / "logs"
seeded = pytest.mark.parametrize("random", range(7), indirect=True)


@pytest.fixture
def random(request):
    return np.random.default_rng(request.param)


def case(name):
    (trial,) = load_trials(LOGS / f"{name}.csv", "bend")
    return trial


def trial_of(time, pressures, pose, robot="bend", source="log.csv"):
    pose = np.reshape(pose, (len(pose), -1))
    outputs = np.full((len(pose), len(layout_of(robot).output_columns)), np.nan)
    outputs[:, : pose.shape[1]] = pose
    pressures = np.reshape(pressures, (len(pose), -1)).astype(float)
    return Trial(source=source, robot=robot, time=time, pressures=pressures, payload=0 * pose[:, 0], outputs=outputs)


def response(time, force, frequency, damping):
    """The motion of a linear oscillator that starts in equilibrium."""
    system = [frequency**2], [1, 2 * damping * frequency, frequency**2]
    return force[0] + signal.lsim(system, force - force[0], time)[1]


def driven(random, robot="bend", rate=None):
    """A log of steps and a sine, through a valve's lag, on a robot that rings."""
    time = np.arange(1500) / (rate or random.choice([30, 100, 500]))
    chambers, axes, size = {"bend": (1, 1, 1.0), "arm": (3, 2, 0.3), "trunk": (6, 3, 0.05)}[robot]
    wanted = np.repeat(random.uniform(15e3, 50e3, (6, chambers)), 250, axis=0) + 3e3 * np.sin(3 * time)[:, None]
    wanted[:100] = 0
    pressures = signal.lfilter([0.2], [1, -0.8], wanted, axis=0)
    forces = size * pressures @ random.uniform(0.5, 1, (chambers, axes)) / 50e3 / chambers
    pose = np.column_stack([response(time, force, random.uniform(8, 30), 0.15) for force in forces.T])
    pressures += random.normal(0, 100, pressures.shape)
    return trial_of(time, pressures, pose + random.normal(0, 1e-3 * size, pose.shape), robot)


def is_untouched(*trials):
    return [id(each) for each in screened(trials)] == [id(each) for each in trials]


@pytest.mark.parametrize("name", ["clean", "pressure-plateau", "hanging-relative-angle"])
def test_a_sound_file_is_untouched(name, caplog):
    assert is_untouched(case(name)) and not caplog.records


def test_an_excitation_is_untouched_at_any_rate_and_without_its_setpoints(tmp_path):
    excite("bend", tmp_path / "log.h5", BendTwin().rig(), seconds=40)
    (trial,) = load_trials(tmp_path / "log.h5", "bend")
    bare = replace(trial, setpoints=None, parameters="")
    assert is_untouched(trial, bare, replace(bare, pressures=trial.setpoints))
    assert is_untouched(*(bare.rows(slice(None, None, every)) for every in (2, 5, 10, 25)))


@needs_data
def test_real_measurements_are_untouched(tmp_path):
    assert is_untouched(*load_trials(public.three_bellows_log(tmp_path), "arm"))
    assert is_untouched(*(load_trials(public.segment_log(tmp_path, level), "bend")[0] for level in (50, 400)))
    log, switched = public.c3d_run(tmp_path, 300)
    assert is_untouched(switched, *load_trials(log, "bend"), *load_trials(public.valve_log(tmp_path, 8), "bend"))


@seeded
def test_real_steps_pulses_resonances_and_slow_sensors_are_untouched(random):
    assert all(is_untouched(driven(random, robot)) for robot in ("bend", "arm", "trunk"))
    time, noise = np.arange(1000) / 50, random.normal(0, 1e-3, 1000)
    pulses = np.zeros(1000)
    for start in range(100, 900, 200):
        pulses[start : start + random.integers(1, 8)] = random.uniform(20e3, 60e3)
    modulated = 50e3 * (np.arange(1000) % 10 < 5 + 4 * np.sin(time))
    for pressure in (pulses, modulated):
        for frequency, damping in ((10, 1.0), (random.uniform(20, 150), 0.02), (120, 0.3), (1000, 1.0)):
            assert is_untouched(trial_of(time, pressure, response(time, pressure / 5e4, frequency, damping) + noise))
    slow = driven(random, rate=30).map_arrays(lambda name, values: np.repeat(values, 20, axis=0))
    assert is_untouched(replace(slow, time=np.arange(len(slow)) / 600))


def test_spikes_of_pressure_are_bridged(caplog):
    (mended,) = screened([case("pressure-spikes")])
    np.testing.assert_allclose(mended.pressures, case("clean").pressures, atol=2e3)
    assert "pressure has glitches, the first at 16.3 s: bridged 3 samples" in caplog.text


@seeded
@pytest.mark.parametrize("robot", ["bend", "arm", "trunk"])
@pytest.mark.parametrize("field", ["pressures", "outputs"])
def test_spikes_bursts_and_dropouts_are_found(random, robot, field):
    sound = driven(random, robot)
    values, bad = getattr(sound, field).copy(), np.zeros(len(sound), bool)
    span = np.ptp(values[:, 0])
    faults = [[0], [0] * 4, [0] * 40, [20 * span], [2.5 * span] * 30, span * random.uniform(1.6, 2, 5)]
    for start, fault in zip(200 + 250 * np.arange(6) - 80 * (np.arange(6) == 5), faults[::-1], strict=True):
        values[start : start + len(fault), 0], bad[start : start + len(fault)] = fault, True
    (mended,) = screened([replace(sound, **{field: values})])
    if field == "outputs":
        np.testing.assert_array_equal(np.isnan(mended.outputs[:, 0]), bad)
    else:
        np.testing.assert_array_equal(mended.pressures[~bad], sound.pressures[~bad])
        np.testing.assert_allclose(mended.pressures, sound.pressures, atol=0.15 * span)


def test_rows_of_zeros_are_dropouts_even_at_the_start():
    sound = case("clean")
    pressures, outputs = sound.pressures.copy(), sound.outputs.copy()
    pressures[[0, 700, 701]] = outputs[[0, 700, 701], 0] = 0
    (mended,) = screened([replace(sound, pressures=pressures, outputs=outputs)])
    assert np.flatnonzero(np.isnan(mended.outputs[:, 0])).tolist() == [0, 700, 701]
    np.testing.assert_allclose(mended.pressures, sound.pressures, atol=300)


def test_a_sensor_that_is_mostly_out_is_named():
    trial = case("clean")
    trial.outputs[500:1200, 0] = 0
    with pytest.raises(InvalidValueError, match="47% of the samples of tip_angle are glitches"):
        screened([trial])


def test_a_static_pose_with_a_full_scale_pressure_is_dropped():
    pressure = np.linspace(0, 50e3, 12)
    logged = np.where(np.arange(12) == 4, 655e3, pressure)
    (mended,) = screened([trial_of(None, logged, pressure / 1e5)])
    np.testing.assert_array_equal(mended.pressures[:, 0], np.delete(pressure, 4))


def test_absolute_pressure_is_named_and_has_a_way_through():
    with pytest.raises(InvalidValueError, match=r'absolute pressure.*atmosphere = "101\.[345] kPa".*--gauge'):
        calibrate("bend", LOGS / "absolute-pressure.csv")
    trial = case("absolute-pressure")
    assert screened([trial], gauge=True)[0] is trial


@pytest.mark.parametrize("atmosphere", [54e3, 65.2e3, 80e3, 83.4e3, 100e3, 104e3])
@pytest.mark.parametrize("sign", [1, -0.7], ids=["inflated", "vacuum"])
def test_absolute_pressure_is_found_at_any_altitude(atmosphere, sign):
    trial = case("clean")
    gauge = replace(trial, pressures=sign * trial.pressures)
    assert is_untouched(gauge)
    with pytest.raises(InvalidValueError, match="absolute pressure"):
        screened([replace(trial, pressures=atmosphere + gauge.pressures)])
    with pytest.raises(InvalidValueError, match=r"other\.csv: this looks like absolute"):
        screened([gauge, replace(trial, source="other.csv", pressures=atmosphere + 300 + gauge.pressures)])


def test_gauge_pressures_near_an_atmosphere_pass():
    trial, levels = case("clean"), np.arange(60e3, 200e3, 20e3)
    assert is_untouched(replace(trial, pressures=3 * trial.pressures))
    assert is_untouched(trial_of(None, levels, levels / 2e5))
    assert is_untouched(replace(trial, pressures=trial.pressures + 70e3, setpoints=trial.pressures + 70e3))
    assert is_untouched(trial, trial_of(trial.time, np.full(len(trial), 100e3), 0 * trial.time, source="held.csv"))


def test_a_wrapped_angle_becomes_the_clean_one(caplog):
    (mended,) = screened([case("wrapped-angle")])
    np.testing.assert_allclose(mended.outputs[:, 0], case("clean").outputs[:, 0] + np.radians(110), atol=1e-5)
    assert "tip_angle wraps by 360 deg" in caplog.text


@seeded
@pytest.mark.parametrize(("low", "period", "rest"), [(-180, 360, 160), (0, 360, -20), (-90, 180, 70), (0, 180, -20)])
def test_wraps_are_undone_in_logs_and_in_tables(random, low, period, rest):
    trial, pressure = driven(random), random.permutation(np.linspace(0, 1, 15))
    for time, pressures, angle in (
        (trial.time, trial.pressures, trial.outputs[:, 0]),
        (None, 5e4 * pressure, pressure),
    ):
        angle = rest + 3 * np.degrees(angle) * period / 360
        wrapped = np.radians((angle - low) % period + low)
        whole, end = trial_of(time, pressures, wrapped), slice(1100, 1200) if time is not None else slice(2)
        mended, part = screened([whole, whole.rows(end)])
        np.testing.assert_allclose(np.degrees(mended.outputs[:, 0]), angle, atol=1e-9)
        np.testing.assert_allclose(np.degrees(part.outputs[:, 0]), angle[end], atol=1e-9)


@seeded
def test_large_real_steps_of_an_actuator_that_curls_are_no_wraps(random):
    pressure = random.uniform(0, 1, 40)
    angle = np.radians(random.choice([175, 300, 350]) * pressure ** random.uniform(1, 2))
    assert is_untouched(trial_of(None, 5e4 * pressure, angle), trial_of(np.arange(40.0), 5e4 * pressure, angle))


def test_coarse_times_are_refused_and_the_advice_works(tmp_path):
    with pytest.raises(InvalidValueError, match=r'too coarse.*softtwin import .* --rate "50 Hz" --out'):
        screened([case("whole-seconds")])
    import_log(LOGS / "whole-seconds.csv", tmp_path / "log.h5", Mapping(rate=50))
    np.testing.assert_allclose(screened(load_trials(tmp_path / "log.h5", "bend"))[0].time, case("clean").time)


def test_rows_are_spread_over_a_short_tick_and_repeated_rows_stay():
    trial = driven(np.random.default_rng(0), rate=500)
    (mended,) = screened([replace(trial, time=trial.time // 0.0156 * 0.0156)])
    np.testing.assert_allclose(mended.time[:-8], trial.time[:-8], atol=0.0021)
    assert is_untouched(case("clean").map_arrays(lambda name, values: np.repeat(values, 2, axis=0)))


def test_a_held_beam_is_cut_at_its_release_and_gives_its_damping(caplog):
    fitted = calibrate("bend", LOGS / "held-then-released.csv", start=LOGS / "beam-start.toml")
    assert fitted.twin.beam.damping_time == pytest.approx(5e-3, rel=0.15)
    assert "released at 0.6 s" in caplog.text


def pluck(random, time, frequency, damping, hold, pull=None):
    """A deflection of about 1 that a trembling, drifting hand holds until the time `hold`."""
    hand = 1 + random.uniform(-0.2, 0.2) * time / hold + 0.015 * np.sin(2 * np.pi * random.uniform(3, 10) * time)
    hand *= 1 if pull is None else np.sin(np.pi / 2 * np.clip((time - pull) / 0.4, 0, 1)) ** 2
    held = time <= hold + 1e-9
    free = response(time[held.sum() - 1 :] - time[held][-1], 1.0 * held[held.sum() - 1 :], frequency, damping)
    return np.append(hand[held], hand[held][-1] * free[1:])


@seeded
@pytest.mark.parametrize("pull", [None, 0.3], ids=["held", "pulled"])
@pytest.mark.parametrize(("robot", "direction"), [("bend", [0.3]), ("arm", [0.2, -0.1])])
def test_a_release_from_an_unsteady_hand_is_found(random, pull, robot, direction):
    time, frequency = np.arange(0, 8, 1 / random.choice([100, 250, 1000])), random.uniform(10, 40)
    hold, damping = random.uniform(1.2, 2.5), random.choice([0.08, 0.2, 1.2])
    pose = np.outer(pluck(random, time, frequency, damping, hold, pull), direction) + 0.1
    pressures = random.normal(0, 20, (len(time), 2 * len(direction) - 1))
    (free,) = screened([trial_of(time, pressures, pose + random.normal(0, 1e-3, pose.shape), robot)])
    assert free.time[0] == pytest.approx(hold, abs=0.011 + 0.25 / frequency) and free.release is not None
    assert is_untouched(free)


def test_each_of_several_plucks_becomes_a_ring_down():
    random, time = np.random.default_rng(0), np.arange(0, 5, 0.01)
    pose = np.concatenate([size * pluck(random, time, 25, 0.1, 1.5, 0.3) for size in (0.3, -0.2, 0.25)])
    parts = screened([trial_of(np.arange(1500) / 100, np.zeros(1500), pose + random.normal(0, 5e-4, 1500))])
    np.testing.assert_allclose([part.time[0] for part in parts], [1.5, 6.5, 11.5], atol=0.021)
    assert all(part.release is not None for part in parts) and parts[0].time[-1] < 5.33


@seeded
def test_a_free_ring_down_is_untouched_wherever_it_starts(random):
    time, frequency = np.arange(0, 6, 1 / random.choice([50, 250])), random.uniform(8, 40)
    wave = 0.3 * np.exp(-random.uniform(0.5, 3) * time) * np.cos(frequency * time + random.uniform(0, 6))
    for pose in (wave, 0.3 * np.exp(-time)):
        assert is_untouched(trial_of(time, 0 * time, pose + random.normal(0, 1e-3, len(time))))
