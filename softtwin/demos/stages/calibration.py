"""The demo's calibration stage: excite, calibrate and validate an arm whose parameters are hidden."""

import logging
import math
from pathlib import Path

import numpy as np

from softtwin.envs import open_rig
from softtwin.errors import MissingExtraError
from softtwin.hw.board.toolchain import host_library
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.calibrate import calibrate
from softtwin.lab.calibrate.parameter_paths import as_shown, value_at, with_values
from softtwin.lab.excite import excite
from softtwin.lab.reports.html import Section, Table
from softtwin.lab.run import run
from softtwin.lab.validate import validate
from softtwin.lab.validate.report import overlay
from softtwin.rig import Rig
from softtwin.sim import ArmTwin

CALIBRATED = "arm-calibrated.toml"
"""The name of the calibrated twin's file in the demo's folder."""

_SECONDS = 60.0
_USUAL = ArmTwin().replace(pose_sensor={"offset": (0.0, 0.0)})
_HIDDEN = {
    "arm.stiffness": ("Stiffness", 4.2),
    "arm.damping": ("Damping", 0.06),
    "arm.torque_per_pressure.0": ("Gain of bellow A", 5.2e-5),
    "arm.torque_per_pressure.1": ("Gain of bellow B", 6.8e-5),
    "arm.bellow_angles.0": ("Direction of bellow A", math.radians(8)),
    "pose_sensor.offset.0": ("Zero of alpha", 0.03),
    "arm.material.creep": ("Creep", 0.25),
    "arm.material.creep_time": ("Creep time", 1.6),
    "arm.material.hysteresis": ("Hysteresis", 0.1),
    "pose_sensor.delay": ("Sensor delay", 0.025),
}
"""Each parameter in which the hidden arm differs from the default, with its label and its nominal value."""


def hidden_plant(seed: int) -> ArmTwin:
    """The twin that stands in for the real arm. The calibration is not given its parameters."""
    random = np.random.default_rng(seed)
    return with_values(_USUAL, {name: usual * random.uniform(0.9, 1.1) for name, (_, usual) in _HIDDEN.items()})


def hidden_rig(seed: int, known: ArmTwin | None = None, cameras: bool = False) -> Rig:
    """A virtual rig with the hidden arm as its plant, whose host is configured with the twin `known`.

    Without a C compiler, the hidden arm is simulated directly instead.
    """
    plant = hidden_plant(seed)
    return open_rig(plant, "arm", cameras=cameras) if _firmware_error() else VirtualRig(known or "arm", plant, cameras)


def calibration(folder: Path, seed: int) -> Section:
    """Identify the hidden arm, and validate the result on a held-out run."""
    usual, hidden, missing = _USUAL, hidden_plant(seed), _firmware_error()
    if missing:
        logging.getLogger("softtwin").warning("Calibrating against a plain twin: %s", missing)
    excite("arm", folder / "arm-excite.h5", hidden_rig(seed), _SECONDS, seed=seed)
    fitted = calibrate("arm", folder / "arm-excite.h5", start=usual)
    fitted.save(folder / CALIBRATED)
    run("ArmTrack", rig=hidden_rig(seed), seconds=20.0, seed=seed, out=folder / "arm-check.h5")
    before, after = (validate(twin, folder / "arm-check.h5") for twin in (usual, fitted.twin))
    rows = [
        [label, *(as_shown(usual, name, value_at(twin, name)) for twin in (usual, hidden)), *fitted.describe(name)]
        for name, (label, _) in _HIDDEN.items()
    ]
    errors = [f"{error:.2f}°" for error in (before.scores.rmse_deg, after.scores.rival_rmse_deg, after.scores.rmse_deg)]
    where = f"as a plain twin, since {missing}" if missing else "behind the virtual rig's firmware and drivers"
    return Section(
        "Calibrate the hidden arm",
        [
            f"A simulated arm with hidden parameters ran the identification sequence for {_SECONDS:g} s, {where}. The "
            f"calibration knew only its length, mass and air supply. It wrote {CALIBRATED}, which any command takes "
            "as --rig.",
            Table(["Parameter", "Default", "Hidden", "Fitted", "95 % interval"], rows),
            "The twin then ran open loop on the pressures of a tracking run that it had not seen. This robot is "
            "simulated with the twin's own equations, so its errors are far below those of a real one. The "
            f"best rival, fitted on the same data, is the {after.scores.rival}.",
            Table(["", "Default twin", "Best rival", "Calibrated twin"], [["RMS error", *errors]]),
            overlay(after),
        ],
        f"A {_SECONDS:g} s recording of an arm with hidden parameters gives a twin that predicts a new run within "
        f"{errors[2]} RMS. The default twin is {errors[0]} off, and the best black-box model {errors[1]}. "
        "The hidden arm obeys the twin's own equations, so a real one would fit less well.",
    )


def _firmware_error() -> MissingExtraError | None:
    """The error that keeps the virtual rig from running here, or None if it can run."""
    try:
        host_library()
    except MissingExtraError as error:
        return error
    return None
