"""The doctor: it checks a rig with small pulses, one chamber at a time, and says how to fix what is wrong."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from softtwin.checks import Array
from softtwin.errors import SofttwinError
from softtwin.files import FilePath
from softtwin.hw import approval
from softtwin.hw.board.driver import SerialBoard, chamber_name
from softtwin.hw.board.models import SOLENOIDS
from softtwin.hw.board.protocol import MAX_RESPONSE_TIME, REGULATOR, RESPONSE_TIME
from softtwin.hw.board.response import PULSE, advised_response_time, measure_lag
from softtwin.hw.cameras.group import FrameGroups
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Clock, PressureDriver, Sensor
from softtwin.hw.opening import open_drivers
from softtwin.hw.rig import HardwareRig
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.cameras import examine_cameras
from softtwin.lab.bringup.valves import TEST_PRESSURE_LIMIT, Finding, examine_valve, judge_response_time, kpa
from softtwin.rig import Reading
from softtwin.units import show_pose

_MAX_ZERO_OFFSET = 0.02
"""The share of the maximum pressure that a vented sensor may read."""
_PULSE_STEPS = 40
_SOLENOID_STEPS = 60
"""The extra steps of a pulse through solenoid valves, which fill slowly and leave a ripple."""
_RINGING_FACTOR = 4
"""The extra seconds of a pulse for each second by which the response time exceeds the default."""
_MIN_MOTION = 0.003
"""The share of the pose's limit by which a pulse must move the robot."""
_MAX_MOTION = 4.0
"""How many times as far as its twin the robot may move. A range in psi that is entered as kPa gives 6.9."""


class _UnapprovedRig(HardwareRig):
    """A rig that may arm before its set-up has passed the doctor."""

    _needs_approval = False


def doctor(path: FilePath | VirtualRig) -> Iterator[Finding]:
    """Examine the rig of a hardware file. If all findings pass, real hardware may arm with this configuration.

    To rehearse, give a `VirtualRig` in place of the file. It is closed afterwards, and nothing is approved.
    """
    if isinstance(path, VirtualRig):
        yield from examine(path.setup, path.pressure, path.pose, path.cameras, path.clock)
        return
    setup = Setup.load(path)
    hardware, passed = setup.hardware, True
    approval.record(setup, False)
    with ExitStack() as stack:
        parts: list[str] = []
        try:
            drivers = open_drivers(stack, setup, hardware.cameras.driver != "none", parts.append)
        except SofttwinError as error:
            yield Finding(parts[-1], False, str(error))
            return
        stack.pop_all()
    for finding in examine(setup, *drivers, Clock()):
        passed &= finding.passed
        yield finding
    approval.record(setup, passed)


def examine(
    setup: Setup, pressure: PressureDriver, pose: Sensor | None, cameras: FrameGroups | None, clock: Clock
) -> Iterator[Finding]:
    """Run the doctor's stages on open drivers, and close them. It stops at a stage that fails, for safety."""
    limited = dataclasses.replace(setup, pressure_limit=TEST_PRESSURE_LIMIT * setup.max_pressure)
    if isinstance(pressure, SerialBoard):
        pressure.settings = pressure.settings._replace(
            max_pressure=PULSE * setup.max_pressure, trip_pressure=limited.pressure_limit
        )
        if pressure.settings.flags & REGULATOR:  # Its lag is not known yet, and it is asked for no more than a pulse.
            pressure.settings = pressure.settings._replace(response_time=MAX_RESPONSE_TIME)
    with _UnapprovedRig(limited, pressure, pose, cameras, clock) as rig:
        stages = {"at rest": _at_rest(rig, cameras), "valves": _valves(rig), "pressure loops": _loops(rig)}
        for name, stage in stages.items():
            passed = True
            try:
                for finding in stage:
                    passed &= finding.passed
                    yield finding
            except SofttwinError as error:
                passed = False
                yield Finding(name, False, str(error), _REMEDIES[name] if "chamber" in str(error) else "")
            if not passed:
                return


_REMEDIES = {
    "at rest": "A vented sensor that reads about 100 kPa is absolute: set board.sensors.absolute = true.",
    "valves": "Check board.polarity or board.pins, and the tubes, and lower the supply pressure.",
    "pressure loops": (
        "Check board.polarity or board.pins, the tubes and the supply. If it oscillates, lower the twin's loop.kp."
    ),
}
_COARSE_VALVES = (
    "By the twin, the valves are too large for the chamber. Add a small bottle or a restrictor to its line, and enter "
    "that in the twin's pneumatics.chamber.volume or pneumatics.valve.conductance. If the twin sets loop.tolerance, "
    "lower it."
)


def _at_rest(rig: HardwareRig, cameras: FrameGroups | None) -> Iterator[Finding]:
    rig.reset()
    samples: list[Reading] = []
    give_up = rig.clock.now() + 5
    while len(samples) < 25 or (cameras and None in cameras.rates() and rig.clock.now() < give_up):
        samples.append(rig.observe())
        rig.clock.wait_until(rig.clock.now() + rig.spec.dt)

    age = float(np.median([sample.pressures_age[0] for sample in samples]))
    board = rig.pressure
    corrupt = board.parser.rejected if isinstance(board, SerialBoard) else 0
    yield Finding(
        "link",
        corrupt < len(samples),
        f"pressures are {1e3 * age:.0f} ms old, and {corrupt} frames were corrupt",
        "Use a short, shielded USB cable, away from the valves' wires, and on a Nucleo update the ST-LINK.",
    )

    offsets = np.mean([sample.pressures[0] for sample in samples], axis=0)
    zeros = ", ".join(f'"{kpa(zero)}"' for zero in offsets + (rig.setup.hardware.board.sensors.zero or 0.0))
    yield Finding(
        "sensor zero",
        bool(abs(offsets).max() < _MAX_ZERO_OFFSET * rig.spec.max_pressure),
        f"vented, the sensors read {', '.join(map(kpa, offsets))}",
        f"If the chambers are really empty, set board.sensors.zero = [{zeros}].",
    )

    if cameras:
        rates, wanted = [rate or 0.0 for rate in cameras.rates()], cameras.settings.rate
        yield Finding(
            "camera rate",
            all(abs(rate / wanted - 1) < 0.15 for rate in rates),
            f"{', '.join(f'{rate:.1f}' for rate in rates)} Hz of {wanted:g}, {1e3 * cameras.skew:.1f} ms apart",
            "Give each camera a USB bus of its own, or set cameras.rate to what they give.",
        )


def _valves(rig: HardwareRig) -> Iterator[Finding]:
    if isinstance(rig.pressure, SerialBoard) and rig.setup.hardware.board.valve in ("proportional", "fill-and-vent"):
        for chamber in range(rig.spec.chambers):
            yield from examine_valve(rig, rig.pressure, chamber)


def _loops(rig: HardwareRig) -> Iterator[Finding]:
    level, twin = PULSE * rig.spec.max_pressure, rig.setup.twin.rig()
    board = rig.setup.hardware.board
    extra_steps = _SOLENOID_STEPS * (board.valve in SOLENOIDS)
    if isinstance(rig.pressure, SerialBoard) and board.valve == "regulator":
        lag = max(measure_lag(rig, chamber) for chamber in range(rig.spec.chambers))
        rig.vent()
        yield judge_response_time(board.response_time, lag)
        excess = (advised_response_time(lag) or RESPONSE_TIME) - RESPONSE_TIME
        extra_steps = round(_RINGING_FACTOR * excess / rig.spec.dt)
    # Large solenoid valves rest far from the setpoint, but a chamber that stays empty must still fail.
    air = rig.setup.twin.pneumatics
    allowed = np.clip(1.1 * air.tolerance() * (air.valve.kind == "solenoid"), 0.25 * level, 0.6 * level)
    if board.valve == "fill-and-vent" and air.tolerance() >= level:
        detail = f"the board ignores errors of up to {kpa(air.tolerance())}, so it cannot hold a test's {kpa(level)}"
        yield Finding("valve size", False, detail, _COARSE_VALVES)
        return
    pulses = []
    for chamber, setpoints in enumerate(level * np.eye(rig.spec.chambers)):
        name, before, expected = chamber_name(chamber), rig.reset(), twin.reset(0)
        rest = expected.pose[0]
        readings = [rig.step(setpoints[None]) for _ in range(_PULSE_STEPS + extra_steps)]
        rig.vent()
        for _ in readings:
            expected = twin.step(setpoints[None])
        after = readings[-1]
        # A slow regulator may still swing about its setpoint.
        reached = np.mean([each.pressures[0] for each in readings[-1 - extra_steps // 2 :]], axis=0)
        yield Finding(
            f"pressure loop {name}",
            bool(abs(reached - setpoints).max() < allowed),
            f"asked for {kpa(level)}, the sensors read {', '.join(map(kpa, reached))}",
            f"Check that the supply is on, that chamber {name} is tight, and that it has valve and sensor {name}.",
        )
        if rig.pose:
            yield _motion(rig.setup, name, after.pose[0] - before.pose[0], expected.pose[0] - rest)
        pulses.append([before, *readings])
    left = rig.reset().pressures[0]
    yield Finding(
        "venting",
        bool(left.max() < 0.5 * level),
        f"after venting, the sensors read {', '.join(map(kpa, left))}",
        "Unplug the exhaust ports, and check the dump valves. A slow rig needs a longer settle_time.",
    )
    if after.images is not None and after.images.shape[1] == rig.spec.chambers > 1:
        rig.vent()
        yield from examine_cameras(rig.setup, pulses, level)


def _motion(setup: Setup, name: str, moved: Array, expected: Array) -> Finding:
    moved, expected = np.divide([moved, expected], setup.twin.pose_sensor.gain)  # The limit is in the body's frame.
    size, show = float(np.linalg.norm(moved)), partial(show_pose, si=setup.robot.unit)
    key = "the sign of pose.gain" if setup.hardware.pose.gain else "pose.axes"
    check, detail = f"motion {name}", f"the robot moved by {show(moved)}, and its twin by {show(expected)}"
    due = float(np.linalg.norm(expected))
    if not (size > _MIN_MOTION * setup.pose_limit and moved @ expected > 0.7 * size * due):
        remedy = f"Check {key}, the twin's pose_sensor.gain, and where each valve's tube goes."
        return Finding(check, False, detail, f"The directions must agree. {remedy}")
    if size <= _MAX_MOTION * due:
        return Finding(check, True, detail)
    detail += f", so {size / due:.1f} times as far"
    remedy = (
        "The real pressure may be far above the reading. Check board.sensors.range, or your own driver's scale, "
        "against a gauge before you go on."
    )
    if not setup.hardware.twin:  # The default twin may simply be stiffer than this robot.
        return Finding(check, True, f"{detail}. WARNING: {remedy}")
    return Finding(check, False, detail, f"{remedy} If they agree, check the pose's scale, or make the twin softer.")
