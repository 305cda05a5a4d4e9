"""The record of which set-ups have passed `doctor` on this computer. Real hardware arms only for those."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from softtwin.errors import RigError
from softtwin.hw.config import Setup
from softtwin.parameters import Parameters

_VERSION = 1
"""The version of the stored approvals. Raise it to void them all, when a rig that passed may no longer be safe."""
_LATER_KEYS = {
    "board": ("response_time", "model", "adc_range", "dump_valve", "pump", "dac", "dac_addresses", "pins"),
    "pose": ("zero", "gain", "tag"),
    "cameras": ("flip",),
    "pneumatics": ("pump",),
    "loop": ("tick", "tolerance"),
}
"""The keys of each table that are newer than this version. An approval ignores one that has its default."""


def record(setup: Setup, passed: bool) -> None:
    """Remember the outcome of `doctor`."""
    path = _approval_file(setup)
    if passed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    else:
        path.unlink(missing_ok=True)


def require(setup: Setup) -> None:
    """Refuse a set-up that has not passed, or whose values have changed since."""
    if not _approval_file(setup).exists():
        raise RigError("this configuration has not passed the doctor yet: run `softtwin rig doctor` on the rig's file")


def _approval_file(setup: Setup) -> Path:
    sensor = setup.twin.pose_sensor
    facts = f"{_VERSION} {_values(setup.hardware, 'hardware')} {_values(setup.twin.pneumatics, 'pneumatics')}"
    if np.any(sensor.offset) or np.any(np.not_equal(sensor.gain, 1)):  # The limits on the pose depend on these.
        facts += f" {sensor.offset} {sensor.gain}"
    return platformdirs.user_state_path("softtwin") / "passed" / hashlib.sha256(facts.encode()).hexdigest()


def _values(table: Parameters, name: str) -> dict[str, Any]:
    values = table.model_dump()
    for key, value in table:
        if key in _LATER_KEYS.get(name, ()) and value == type(table).model_fields[key].default:
            del values[key]
        elif isinstance(value, Parameters):
            values[key] = _values(value, key)
    return values
