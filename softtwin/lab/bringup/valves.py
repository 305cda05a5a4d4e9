"""The doctor's open-loop pulses. They come before any pressure loop is closed, which wrong plumbing makes unstable."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.hw.board.driver import SerialBoard, chamber_name
from softtwin.hw.board.protocol import RESPONSE_TIME
from softtwin.hw.board.response import PULSE, advised_response_time, is_suitable
from softtwin.hw.rig import HardwareRig
from softtwin.physics.air.flow import SEEPAGE
from softtwin.physics.air.pneumatics import Pneumatics, Solenoid
from softtwin.units import ATMOSPHERE

TEST_PRESSURE_LIMIT = 0.4
"""The share of the maximum pressure at which the rig vents while the doctor examines it."""

_RAMP = 0.005
"""The share of its stroke by which a valve opens further at each step."""
_CLOSED_STEPS = 50
_MIN_RETAINED = 0.25
"""The share of a pulse that a tight chamber keeps. The robot's own motion and the valve's seepage take much."""


class Finding(NamedTuple):
    """The outcome of one check."""

    check: str
    passed: bool
    detail: str
    remedy: str = ""
    """The advice to follow if the check failed."""


def kpa(pressure: float) -> str:
    """Format a pressure in Pa as text in kPa."""
    return f"{pressure / 1e3:z.1f} kPa"


def examine_valve(rig: HardwareRig, board: SerialBoard, chamber: int) -> Iterator[Finding]:
    """Check a valve that can close: its direction, which sensor answers it, and whether its chamber holds air."""
    name, enough = chamber_name(chamber), 0.5 * PULSE * rig.spec.max_pressure
    rise, kept = _pulse(rig, board, chamber, 1)
    if rise.max() < enough:
        if _pulse(rig, board, chamber, -1)[0].max() >= enough:
            detail = "it fills when told to vent"
            remedy = "If all valves do, change board.polarity; if not, swap its ports 2 and 4."
            if rig.setup.hardware.board.valve == "fill-and-vent":
                remedy = "Swap the wires of its fill valve and its vent valve."
        else:
            detail = "no sensor answers it, either way"
            remedy = (
                "Check the supply, the dump valves, the valve's power and signal, and the tubes. If the chamber "
                "is larger than the twin's, raise pneumatics.chamber.volume there."
            )
        yield Finding(f"valve direction {name}", False, detail, remedy)
        return
    yield Finding(f"valve direction {name}", True, "it fills when told to")
    sensor = int(rise.argmax())
    yield Finding(
        f"sensor order {name}",
        sensor == chamber,
        f"valve {name} raised sensor {chamber_name(sensor)} by {kpa(rise[sensor])}",
        f"Move the sensor on input {chamber_name(sensor)} to input {name}.",
    )
    share = kept[sensor] / rise[sensor]
    yield Finding(
        f"leak {name}",
        bool(share > _MIN_RETAINED),
        f"closed for {_CLOSED_STEPS * rig.spec.dt:g} s, it kept {share:z.0%} of the pulse",
        "Look for the leak with soapy water: fittings first, then the seams and the dump valve.",
    )


def judge_response_time(given: float | None, lag: float) -> Finding:
    """Check the file's `board.response_time` against the lag of the slowest regulator."""
    time, advised = given or RESPONSE_TIME, advised_response_time(lag)
    if advised is None:
        remedy = "Remove board.response_time: it lets a chamber whose sensor has slipped off be filled for longer."
    else:
        remedy = f'Set board.response_time = "{advised:g} s". If it should be quicker, check the supply and exhausts.'
    detail = f"the regulators lag by {lag:.2f} s, and the board waits {time:g} s for them"
    return Finding("response time", is_suitable(time, lag), detail, remedy)


def _pulse(rig: HardwareRig, board: SerialBoard, chamber: int, sign: int) -> tuple[Array, Array]:
    """Open one valve little by little, then close it. Return how far each sensor rose, and how far it stayed up.

    Should no sensor answer, the pulse ends when the twin says that it has let in enough air to reach the test limit.
    """
    air, highest = rig.setup.twin.pneumatics, rig.spec.max_pressure
    openings = np.zeros(rig.spec.chambers)

    def step() -> Array:
        board.send(openings)
        rig.clock.wait_until(rig.clock.now() + rig.spec.dt)
        return rig.observe().pressures[0]

    rig.reset()
    board.manual = True
    try:
        step()
        start, rise, opening, admitted = step(), np.zeros_like(openings), 0.0, 0.0
        while rise.max() < 0.8 * PULSE * highest and admitted < TEST_PRESSURE_LIMIT * highest:
            opening = min(opening + _RAMP, 1.0)
            admitted += rig.spec.dt * _filling_rate(air, opening)
            openings[chamber] = sign * opening
            rise = step() - start
        openings[chamber] = 0.0
        for _ in range(_CLOSED_STEPS):
            kept = step() - start
        return rise, kept
    finally:
        board.manual = False
        rig.vent()


def _filling_rate(air: Pneumatics, opening: float) -> float:
    """Return the Pa/s at which an empty chamber fills through a valve that the board opens this far."""
    if isinstance(valve := air.valve, Solenoid):
        pulse = valve.min_pulse + opening * (valve.period - valve.min_pulse)
        share = (
            1.0 if opening == 1 else min(max(pulse - valve.opening_delay + valve.closing_delay, 0) / valve.period, 1)
        )
    else:
        share = opening - (1 - SEEPAGE) * min(opening, valve.dead_band)
    flow = min(share * valve.conductance * (air.full_pressure + ATMOSPHERE), air.pump.free_flow if air.pump else np.inf)
    return air.chamber.polytropic_index * ATMOSPHERE * flow / air.chamber.volume
