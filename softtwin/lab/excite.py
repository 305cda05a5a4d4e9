"""Recording a safe identification sequence, which excites every effect that a calibration fits."""

import math
from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import chirp
from tqdm import tqdm

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED
from softtwin.data import Header, write_recording
from softtwin.data.layouts import channel_units
from softtwin.envs.rigs import open_rig
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.calibrate.subject import subject_of
from softtwin.rig import CONTROL_RATE, STEP, Reading, SimulatedRig
from softtwin.sim.catalog import sensor_of
from softtwin.units import SHOWN

_PRESSURE_FRACTION = 0.8
_PROBE_LIMIT = 0.5
"""The fraction of `max_angle` at which a probe turns back. The rest is a margin for overshoot and creep."""
_AMPLITUDE = 0.15
"""The amplitude of the frequency sweep, as a fraction of a chamber's pressure ceiling."""
_STRONGEST, _WINDOW = 3.0, 2.0
"""The most that the sweep's amplitude grows, and the seconds over which the response to it is measured."""
_RISE, _FALL, _REST = 5.0, 1.5, 0.5
"""The seconds for which a probe rises at most, then falls, and then rests."""
_SECONDS_PER_PROBE = 15.0
"""The shortest duration of the whole sequence, in s per probe."""
_BLOCK_ROWS = 20

Setpoints = Generator[Array, float, Any]
"""A generator that yields setpoints, and is sent the pose's distance from rest as a fraction of `max_angle`."""


@dataclass(frozen=True)
class Excited:
    """A summary of a recorded identification sequence."""

    origin: str
    seconds: float
    max_pressure_kpa: float
    max_angle_deg: float
    """The largest distance of the pose from rest. For a pose in m, it is in the terms of `max_angle`."""
    max_travel_mm: float | None = None
    """The largest distance from rest of a pose in m."""


@protects_inputs
def excite(
    robot: str,
    out: FilePath,
    rig: Any = "twin",
    seconds: float | None = None,
    max_pressure: float | None = None,
    max_angle: float | None = None,
    payload: float = 0.0,
    seed: int = 0,
    overwrite: bool = False,
    max_travel: float | None = None,
) -> Excited:
    """Record an identification sequence: a slow ramp to find each chamber's safe pressure, then steps and sweeps.

    Args:
        seconds: the duration. The default is 120, or more for a robot with over seven chambers.
        max_pressure: the highest setpoint, in Pa. The default is 80 % of the rig's limit, whatever was fitted.
        max_angle: the limit on the body's motion from rest, in rad. Beyond it, the rig vents and an error is raised.
        payload: the mass at the tip, in kg. On a simulated rig, this also applies the load.
        max_travel: for a robot whose pose is a position, the limit on the motion in m, in place of `max_angle`.
    """
    subject = subject_of(robot)
    seed, payload = checks.whole("seed", seed, 0, MAX_SEED), float(checks.finite("payload", payload, 0.0))
    in_metres = subject.robot.unit == "m"
    if max_travel is not None and (max_angle is not None or not in_metres):
        raise InvalidValueError("max_travel takes the place of max_angle, and only for a robot whose pose is in m")
    max_angle = checks.positive("max_angle", subject.safe_angle if max_angle is None else max_angle)
    check_free(out, overwrite)
    with ExitStack() as stack:
        device = stack.enter_context(closing(open_rig(rig, robot, control_rate=CONTROL_RATE)))
        spec = device.spec
        top = _PRESSURE_FRACTION * spec.max_pressure if max_pressure is None else max_pressure
        if checks.positive("max_pressure", top) > spec.max_pressure:
            raise InvalidValueError(f"max_pressure is {top:g} Pa, above the rig's limit of {spec.max_pressure:g} Pa")
        shortest = _SECONDS_PER_PROBE * (spec.chambers + 1)
        seconds = max(120.0, shortest) if seconds is None else seconds
        if not shortest <= checks.positive("seconds", seconds) <= 36_000:
            raise InvalidValueError(f"seconds must be from {shortest:g} to 36,000 for this robot, got {seconds:g}")
        if not spec.senses_pose:
            raise InvalidValueError("this rig has no pose sensor, so its motion can be neither limited nor calibrated")
        if isinstance(device, SimulatedRig):
            device.set_load(payload)
        header = Header.of_rig(spec, seed, {"job": "excite"})
        units = channel_units(robot) | {"pressures_age": "s", "missed_steps": "1"}
        writer = stack.enter_context(write_recording(out, header, units, overwrite))
        rows: list[Reading] = []
        missed = [getattr(device, "missed_deadlines", 0)] * 2  # The count before `rows`, then one for each row.

        def flush() -> None:
            names = ("time", "setpoints", "pressures", "pressures_age", "pose")
            channels = {name: np.concatenate([getattr(row, name) for row in rows]) for name in names if rows}
            if channels and hasattr(device, "missed_deadlines"):
                channels["missed_steps"] = np.diff(missed)[: len(rows)]
            if channels:
                writer.append(channels | {"payload": np.full(len(rows), payload)})
            rows.clear()
            del missed[:-1]

        stack.callback(flush)
        stack.callback(device.close)  # Callbacks run in reverse, so the rig vents before the file is finished.
        steps = round(seconds / STEP)
        sequence = _sequence(spec.chambers, top, steps, np.random.default_rng(seed))
        rows.append(rest := device.reset(seed))
        unit_step = sensor_of(spec.twin).gain * np.eye(spec.pose_size)[0]
        per_unit = subject.angle_between(spec.twin, rest.pose[0] + unit_step, rest.pose[0])
        max_angle = max_angle if max_travel is None else per_unit * checks.positive("max_travel", max_travel)
        unit, factor = SHOWN[subject.robot.unit]
        setpoints, highest, furthest = next(sequence), 0.0, 0.0
        for _ in tqdm(range(steps), "Exciting", unit="step", delay=1, disable=None):
            reading = device.step(setpoints[None])
            missed.append(getattr(device, "missed_deadlines", 0))
            rows.append(reading._replace(setpoints=setpoints[None]))  # Record the command, before any slew limit.
            angle = subject.angle_between(spec.twin, reading.pose[0], rest.pose[0])
            if not angle <= max_angle:
                raise RigError(
                    f"the rig was vented: its pose was {factor * angle / per_unit:.1f} {unit} from rest, and the limit "
                    f"is {factor * max_angle / per_unit:.1f} {unit}. Lower --max-pressure"
                )
            highest, furthest = max(highest, setpoints.max()), max(furthest, angle)
            setpoints = sequence.send(angle / max_angle)
            if len(rows) == _BLOCK_ROWS:
                flush()
    elapsed, travel = round(float(reading.time[0]), 6), 1e3 * furthest / per_unit if in_metres else None
    return Excited(spec.origin, elapsed, float(highest) / 1e3, math.degrees(furthest), travel)


def _sequence(chambers: int, top: float, steps: int, random: np.random.Generator) -> Setpoints:
    """Yield a probe of each chamber, then the excitation within the pressures that the probes found, then zeros."""
    ceilings, used = [], 0
    for direction in (*np.eye(chambers), *[np.ones(chambers)] * (chambers > 1)):
        # All chambers together move a robot only through their imbalance, so that probe stops at a smaller angle.
        ceiling, count = yield from _probe(direction, top, _PROBE_LIMIT / direction.sum())
        ceilings.append(ceiling)
        used += count
    own = np.array(ceilings[:chambers])
    common = min(ceilings[-1], top - own.max()) if chambers > 1 else 0.0
    count = steps - used - round(2 / STEP)
    time = np.arange(count) * STEP
    slow = common * (0.5 - 0.5 * np.cos(math.tau * 3.5 * time / (count * STEP)))
    fade = np.minimum(np.minimum(time, time[::-1]) / 2, 1.0)
    pattern, sweep = _pattern(count, chambers, random)
    strength, strongest, recent = 1.0, 1.0, deque[float](maxlen=round(_WINDOW / STEP))
    usual = 0.0
    for fraction, base, row, wave in zip(fade, slow, pattern, sweep, strict=True):
        angle = yield fraction * (base + own * (row + strength * wave))
        # The sweep's amplitude is reduced while the robot resonates.
        strength = 0.8 * strength if angle > _PROBE_LIMIT else min(1.01 * strength + 1e-4, strongest)
        if chambers == 1 and wave.any():
            # A slow valve or heavy damping hides the inertia, so the amplitude grows as far as the response has shrunk.
            recent.append(angle)
            swing = max(recent) - min(recent)
            if len(recent) == recent.maxlen:
                usual = usual or swing
                strongest = float(np.clip(strength * usual / max(swing, 1e-9), 1.0, _STRONGEST))
    while True:
        yield np.zeros(chambers)


def _probe(direction: Array, top: float, allowed: float) -> Setpoints:
    """Ramp the pressure up until the pose has moved by `allowed`, and down again.

    Returns the safe pressure and the number of steps taken. The ramp is exponential, so that a soft robot approaches
    its limit as gently as a stiff one.
    """
    levels = []
    for level in top * np.expm1(np.linspace(0, 3, round(_RISE / STEP))) / math.expm1(3):
        levels.append(level)
        if (yield level * direction) > allowed:
            break
    down = [*np.linspace(levels[-1], 0, round(_FALL / STEP)), *[0.0] * round(_REST / STEP)]
    for level in down:
        yield level * direction
    return levels[-1] * (1.0 if levels[-1] >= 0.999 * top else 0.9), len(levels) + len(down)


def _pattern(count: int, chambers: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the excitation as two arrays to be added, in fractions of each chamber's pressure ceiling.

    The first has held steps that show creep, and then decaying sinusoids that show hysteresis. The second is a chirp
    between those two parts, which shows the resonance.
    """
    holds: list[Array] = []
    level = np.full(chambers, 0.5)
    while len(holds) < count // 2:
        level = (level + random.uniform(-0.3, 0.3, chambers)).clip(0.05, 0.95)
        holds += [level] * round(random.choice([0.3, 0.6, 1.0, 2.0, 5.0]) / STEP)
    phases = math.tau * np.arange(chambers) / chambers
    held, swept = count // 2, count // 4
    time, sweep = np.arange(swept)[:, None] * STEP, np.zeros((count, chambers))
    sweep[held : held + swept] = _AMPLITUDE * chirp(time, 0.5, swept * STEP, 12.0, "logarithmic", np.degrees(phases))
    fraction = np.linspace(0, 1, count - held - swept)[:, None]
    loops = 0.5 + 0.48 * (1 - fraction) * np.sin(math.tau * 0.3 * fraction * len(fraction) * STEP + phases)
    pattern = np.vstack([holds[:held], np.full((swept, chambers), 0.5), loops])
    # Limit each step to the largest among the holds, including where two parts meet.
    for row in range(1, count):
        pattern[row] = pattern[row].clip(pattern[row - 1] - 0.3, pattern[row - 1] + 0.3)
    return pattern, sweep
