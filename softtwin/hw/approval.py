"""The record of which set-ups have passed `doctor` on this computer. Real hardware arms only for those."""

import hashlib
from pathlib import Path

import numpy as np
import platformdirs

from softtwin.errors import RigError
from softtwin.hw.config import Setup

_VERSION = 1
"""The version of the stored approvals. Raise it to void them all, when a rig that passed may no longer be safe."""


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
    hardware, sensor = setup.hardware.model_dump(), setup.twin.pose_sensor
    if setup.hardware.board.response_time is None:  # The approval of a file without this key does not depend on it.
        del hardware["board"]["response_time"]
    facts = f"{_VERSION} {hardware} {setup.twin.pneumatics.model_dump()}"
    if np.any(sensor.offset) or np.any(np.not_equal(sensor.gain, 1)):  # The limits on the pose depend on these.
        facts += f" {sensor.offset} {sensor.gain}"
    return platformdirs.user_state_path("softtwin") / "passed" / hashlib.sha256(facts.encode()).hexdigest()
