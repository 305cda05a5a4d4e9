"""The demo's stage on the rig: the same controller and estimator on the twin and on the virtual rig."""

from pathlib import Path

import numpy as np

from softtwin.data import Recording
from softtwin.demos.episodes import arm_angles
from softtwin.errors import RigError
from softtwin.hw.board.toolchain import host_library
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.reports.html import Section, Table
from softtwin.lab.run import run
from softtwin.robots import arm

_SECONDS = 10.0
_RIGS = {
    "twin": {"color": "C0", "linewidth": 4, "alpha": 0.45},
    "virtual": {"color": "black", "linewidth": 1},
}
_FAULTS = {
    "port-gone": "The USB cable is pulled",
    "sensor-wire": "A pressure sensor's wire breaks",
    "stuck-open": "A valve sticks open",
    "body-lost": "Motion capture loses the arm",
}


def on_the_rig(folder: Path, seed: int) -> Section:
    """Run one episode on each rig, and then inject faults. It uses vision if an earlier stage wrote `vision.onnx`."""
    host_library()  # Without a C compiler, fail before doing any work.
    model = folder / "vision.onnx"
    estimator = model if model.exists() else None
    rows, lines = [], {}
    for rig, style in _RIGS.items():
        path = folder / f"arm-on-{rig}.h5"
        result = run(arm.TRACK.id, "pi", rig, _SECONDS, seed, path, estimator=estimator, reference="ramps")
        rows.append([f'rig="{rig}"', f"{result.rmse_deg:.2f}°", path.name])
        with Recording(path) as recording:
            lines[rig], reference = (recording["true_pose"][:], style), recording["reference"][:]
    lines["reference"] = reference, {"color": "C1", "linewidth": 1.2, "zorder": 1}
    sensor = "the vision estimator" if estimator else "the pose sensor"
    difference = np.degrees(np.sqrt(np.mean((lines["twin"][0] - lines["virtual"][0]) ** 2)))
    faults = [[text, *_inject(name)] for name, text in _FAULTS.items()]
    return Section(
        "Run the same code on a rig",
        [
            f"PI control on {sensor} runs twice, with only the argument rig changed. The virtual rig is the real "
            "serial driver and the firmware's C core, with the twin as their plant. No hardware is involved.",
            Table(["Rig", "RMS tracking error", "Recording"], rows),
            arm_angles(lines, f"The two runs are {difference:.3f}° RMS apart (simulated)."),
            "A fault vents the rig, and the error names its cause.",
            Table(["Fault", "Told to vent after", "Error"], faults),
        ],
        f"The same code runs on a virtual rig, through the real driver and firmware. Each of {len(faults)} injected "
        f"faults vents it within {max(int(row[1].split()[0]) for row in faults)} ms.",
    )


def _inject(fault: str) -> tuple[str, str]:
    """Inject a fault under pressure. Return the time until the valves were commanded to vent, and the error message."""
    with VirtualRig(arm.TRACK.robot) as rig:
        setpoints = np.full((1, rig.spec.chambers), rig.spec.max_pressure / 3)
        rig.reset(0)
        for _ in range(10):
            rig.step(setpoints)
        start = rig.bench.ticks
        rig.bench.inject(fault)
        try:
            for _ in range(50):
                rig.step(setpoints)
        except RigError as error:
            rig.wait(0.2)
            return f"{rig.bench.vented_at - start} ms", str(error)
    raise RigError(f"the virtual rig did not notice the fault {fault}")
