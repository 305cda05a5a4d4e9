"""A safe sequence of pressures that shows a calibration all that it needs to see."""

import math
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
from softtwin.data.layouts import channels_of
from softtwin.envs.rigs import open_rig
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.calibrate.subject import subject_of
from softtwin.rig import CONTROL_RATE, STEP, Reading, SimulatedRig

_PRESSURE_SHARE = 0.8
_PROBED = 0.5
"""The share of the largest angle at which a probe turns back. The rest is room for overshoot and creep."""
_SWEEP = 0.15
"""The sweep's largest amplitude, over a chamber's ceiling."""
_RISE, _FALL, _REST = 5.0, 1.5, 0.5
"""The seconds of a probe, at most."""
_SECONDS_PER_PROBE = 15.0
"""The least that the whole sequence lasts, for each of its probes."""
_ROWS_AT_ONCE = 20

Setpoints = Generator[Array, float, Any]
"""Yields setpoints, and is sent how far the pose then is from rest, over the largest angle."""


@dataclass(frozen=True)
class Excited:
    """What a sequence covered."""

    origin: str
    seconds: float
    max_pressure_kpa: float
    max_angle_deg: float
    """From the rest pose."""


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
) -> Excited:
    """Probe each chamber slowly for the pressure that it may take, then run steps, sweeps and loops within that.

    Args:
        seconds: the default is 120, or more for a robot with over seven chambers.
        max_pressure: in Pa. The default is 80 % of the rig's limit.
        max_angle: in rad from the rest pose. Past it the rig is vented, with an error.
        payload: the mass at the tip, in kg. A simulated rig is given it.
    """
    subject = subject_of(robot)
    seed, payload = checks.whole("seed", seed, 0, MAX_SEED), float(checks.finite("payload", payload, 0.0))
    max_angle = checks.positive("max_angle", subject.safe_angle if max_angle is None else max_angle)
    check_free(out, overwrite)
    with ExitStack() as stack:
        device = stack.enter_context(closing(open_rig(rig, robot, control_rate=CONTROL_RATE)))
        spec = device.spec
        top = _PRESSURE_SHARE * spec.max_pressure if max_pressure is None else max_pressure
        if checks.positive("max_pressure", top) > spec.max_pressure:
            raise InvalidValueError(f"max_pressure is {top:g} Pa, above the rig's limit of {spec.max_pressure:g} Pa")
        least = _SECONDS_PER_PROBE * (spec.chambers + 1)
        seconds = max(120.0, least) if seconds is None else seconds
        if not least <= checks.positive("seconds", seconds) <= 36_000:
            raise InvalidValueError(f"seconds must be from {least:g} to 36,000 for this robot, got {seconds:g}")
        if not spec.senses_pose:
            raise InvalidValueError("this rig has no pose sensor, so it can be neither watched nor calibrated")
        if isinstance(device, SimulatedRig):
            device.set_load(payload)
        notes = {"job": "excite", **spec.notes}
        header = Header(robot, spec.origin, seed, spec.twin.to_toml() if spec.twin else "", notes, spec.control_rate)
        units = {name: channel.unit for name, channel in channels_of(robot).items()}
        units |= {"pressures_age": "s", "missed_steps": "1"}
        writer = stack.enter_context(write_recording(out, header, units, overwrite))
        rows: list[Reading] = []
        missed = [getattr(device, "missed_deadlines", 0)] * 2  # The count before `rows`, and at each of them.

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
        stack.callback(device.close)  # First vent, then finish the file.
        steps = round(seconds / STEP)
        sequence = _sequence(spec.chambers, top, steps, np.random.default_rng(seed))
        rows.append(rest := device.reset(seed))
        setpoints, highest, furthest = next(sequence), 0.0, 0.0
        for _ in tqdm(range(steps), "Exciting", unit="step", delay=1, disable=None):
            reading = device.step(setpoints[None])
            missed.append(getattr(device, "missed_deadlines", 0))
            rows.append(reading._replace(setpoints=setpoints[None]))  # As commanded: a twin has its own slew limit.
            angle = subject.angle_between(spec.twin, reading.pose[0], rest.pose[0])
            if not angle <= max_angle:
                raise RigError(
                    f"the rig was vented: its pose was {math.degrees(angle):.1f} deg from rest, and the limit is "
                    f"{math.degrees(max_angle):.1f} deg. Lower --max-pressure"
                )
            highest, furthest = max(highest, setpoints.max()), max(furthest, angle)
            setpoints = sequence.send(angle / max_angle)
            if len(rows) == _ROWS_AT_ONCE:
                flush()
    return Excited(spec.origin, round(float(reading.time[0]), 6), float(highest) / 1e3, math.degrees(furthest))


def _sequence(chambers: int, top: float, steps: int, random: np.random.Generator) -> Setpoints:
    """The probes, the pattern that they allow in the steps that remain, and then zero."""
    ceilings, used = [], 0
    for direction in (*np.eye(chambers), *[np.ones(chambers)] * (chambers > 1)):
        # All chambers together bend a robot only as far as they are unequal, so they get less of the angle.
        ceiling, count = yield from _probe(direction, top, _PROBED / direction.sum())
        ceilings.append(ceiling)
        used += count
    own = np.array(ceilings[:chambers])
    common = min(ceilings[-1], top - own.max()) if chambers > 1 else 0.0
    count = steps - used - round(2 / STEP)
    time = np.arange(count) * STEP
    slow = common * (0.5 - 0.5 * np.cos(math.tau * 3.5 * time / (count * STEP)))
    fade = np.minimum(np.minimum(time, time[::-1]) / 2, 1.0)
    pattern, sweep = _pattern(count, chambers, random)
    strength = 1.0
    for share, base, row, wave in zip(fade, slow, pattern, sweep, strict=True):
        angle = yield share * (base + own * (row + strength * wave))
        # A robot that resonates is swept more gently.
        strength = 0.8 * strength if angle > _PROBED else min(1.01 * strength + 1e-4, 1.0)
    while True:
        yield np.zeros(chambers)


def _probe(direction: Array, top: float, allowed: float) -> Setpoints:
    """Raise the pressure until the pose has moved by `allowed`, and lower it again. Return the peak and the steps.

    The pressure grows in proportion to itself, so a soft robot is approached as gently as a stiff one.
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
    """Shares of each chamber's ceiling, from 0 to 1, in two parts that add up.

    The first is held steps for creep, then loops that shrink for hysteresis. The second, between those, is a sweep
    for the resonance.
    """
    holds: list[Array] = []
    level = np.full(chambers, 0.5)
    while len(holds) < count // 2:
        level = (level + random.uniform(-0.3, 0.3, chambers)).clip(0.05, 0.95)
        holds += [level] * round(random.choice([0.3, 0.6, 1.0, 2.0, 5.0]) / STEP)
    phases = math.tau * np.arange(chambers) / chambers
    held, swept = count // 2, count // 4
    time, sweep = np.arange(swept)[:, None] * STEP, np.zeros((count, chambers))
    sweep[held : held + swept] = _SWEEP * chirp(time, 0.5, swept * STEP, 12.0, "logarithmic", np.degrees(phases))
    share = np.linspace(0, 1, count - held - swept)[:, None]
    loops = 0.5 + 0.48 * (1 - share) * np.sin(math.tau * 0.3 * share * len(share) * STEP + phases)
    pattern = np.vstack([holds[:held], np.full((swept, chambers), 0.5), loops])
    # No step is larger than those among the holds, also where two parts meet.
    for row in range(1, count):
        pattern[row] = pattern[row].clip(pattern[row - 1] - 0.3, pattern[row - 1] + 0.3)
    return pattern, sweep
