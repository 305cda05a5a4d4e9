"""The hardware file of a virtual bench, filled in as by a lab whose rig has passed the doctor."""

from contextlib import closing, suppress
from typing import Any

import numpy as np

from softtwin.errors import SolverError
from softtwin.hw.board.models import MODELS, check_flex_count
from softtwin.hw.board.response import advised_response_time, measure_lag
from softtwin.hw.config import HEADROOM_TIME, TRIP, Hardware
from softtwin.physics.air.pneumatics import Regulator, Solenoid
from softtwin.registry import find_robot
from softtwin.sim.twin import Twin
from softtwin.units import ATMOSPHERE

_FLEX_SWING = 0.4
"""The share of the converter's range by which a flex sensor's signal moves from its zero to the pose's limit."""


def describe(twin: Twin, truth: Twin, flex: bool, extra_delay: float) -> Hardware:
    """Return the file, without its cameras, for a host that knows `twin` and a bench that is `truth`."""
    air, known = truth.pneumatics, twin.pneumatics
    limit = max(TRIP * known.max_pressure, known.max_pressure + HEADROOM_TIME * known.loop.slew_rate)
    highest, regulated = max(air.supply_pressure, limit), isinstance(air.valve, Regulator)
    board = {
        "port": "virtual",
        "model": "virtual",
        "valve": air.valve.layout if isinstance(air.valve, Solenoid) else air.valve.kind,
        "pump": air.pump is not None,
        "polarity": "0 V vents",
        "regulator_span": highest if regulated else None,
        "response_time": _response_time(truth) if regulated else None,
        "sensors": {"range": 2 * (highest + ATMOSPHERE), "absolute": True},
    }
    pose = {"latency": truth.pose_sensor.delay + extra_delay, **(_flex(truth) if flex else {"driver": "virtual"})}
    return Hardware().replace(
        robot=twin.robot, twin="virtual", max_pressure=known.max_pressure, pressure_limit=limit, board=board, pose=pose
    )


def _flex(truth: Twin) -> dict[str, Any]:
    robot, volts = find_robot(truth.robot), MODELS["virtual"].adc_volts or 0.0
    check_flex_count(count := truth.rig().spec.pose_size)
    ends = robot.limit_of(truth) * np.outer([-1, 1], np.ones(count))
    gain = abs(truth.pose_sensor.to_sensor(ends)).max(axis=0) / (_FLEX_SWING * volts)
    return {"driver": "board", "zero": (volts / 2,) * len(gain), "gain": gain}


def _response_time(truth: Twin) -> float | None:
    """Return the response time that the doctor would advise for this robot's regulators, which are all alike."""
    with closing(truth.rig()) as rig, suppress(SolverError):  # A robot may be too soft for even the doctor's pulse.
        return advised_response_time(measure_lag(rig, 0))
    return None
