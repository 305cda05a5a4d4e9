"""The whole way on hidden solenoid benches: a flex sensor's zero, the doctor, excite, calibrate, and then MPC.

Each bench is the virtual rig, with the firmware's core on an Arduino's tick. The host's file names no twin at first.
The same hidden actuator also goes that way on the default regulator, with the twin's usual, exact pose sensor.
"""

import math
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from softtwin import calibrate, excite, run
from softtwin.data import Recording
from softtwin.errors import RigError
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.config import Setup
from softtwin.hw.drivers import BoardPose
from softtwin.hw.rig import HardwareRig
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.lab.bringup.flex import measure_flex
from softtwin.sim import BendTwin

SEEDS = range(6)
"""The benches that are scored. Nothing may be tuned on them: develop on seeds from 100 up."""


class Score(NamedTuple):
    """How well MPC did on one bench."""

    degrees: float
    """The RMS error of the true angle in the pose sensor's frame, which is the frame of every score."""
    body_degrees: float
    """The same in the body's frame, so with the error of the flex sensor's zero and gain."""
    switchings: float
    """How often the valves were powered in each second."""


def hidden(seed, layout=None):
    """Draw an actuator. With a `layout` it has solenoid valves, a pump and a flex sensor, and else the regulator."""
    uniform, usual = np.random.default_rng(seed).uniform, BendTwin().beam
    beam = {
        "bending_stiffness": usual.bending_stiffness * uniform(0.8, 1.3),
        "moment_per_pressure": usual.moment_per_pressure * uniform(0.8, 1.1),
        "damping_time": uniform(0.02, 0.04),
        "material": {"creep": uniform(0.04, 0.12), "hysteresis": uniform(0.02, 0.08)},
    }
    twin = BendTwin().replace(beam=beam, pneumatics={"chamber": {"volume": uniform(18e-6, 35e-6)}})
    if layout is None:
        return twin
    valve = {
        "conductance": uniform(2e-10, 6e-10),
        "exhaust_ratio": uniform(0.7, 1.2),
        "opening_delay": uniform(2e-3, 3.9e-3),
        "closing_delay": uniform(1e-3, 3e-3),
    }
    pump = {
        "free_flow": uniform(2.5, 6) / 6e4,
        "stall_pressure": uniform(140e3, 220e3),
        "curvature": uniform(0, 0.3),
        "tank": uniform(1e-4, 5e-4) * (seed % 2),
    }
    air = {
        "valve": {"kind": "solenoid", "layout": layout, **valve},
        "pump": pump,
        "supply_pressure": uniform(130e3, 170e3),
        "loop": {"tick": 0.005},
        "sensor": {"noise": 100.0, "resolution": 250.0},
    }
    return twin.replace(pneumatics=air, pose_sensor={"noise": math.radians(0.2), "delay": 0.005})


class HiddenRig(VirtualRig):
    """A virtual bench behind a host that knows only its own file, `hardware`, and the twin that it is given."""

    def __init__(self, plant, seed):
        flex = plant.pneumatics.pump is not None
        super().__init__(plant, flex=flex)
        self.pressure.close()
        truth, self._random = self.bench.setup, np.random.default_rng([seed, 1])
        self.hardware = truth.hardware.replace(twin="", board={"pump": flex})
        if flex:  # The divider's voltage falls or rises with the angle, by a quarter to a half of the range in 200°.
            volts, sign = truth.hardware.board.full_scale, self._random.choice([-1, 1])
            zero, gain = volts * (0.5 - sign * self._random.uniform(0.1, 0.25)), 3.5 / self._random.uniform(0.25, 0.5)
            wiring = truth.hardware.replace(pose={"zero": (zero,), "gain": (sign * gain / volts,)})
            self.bench.setup = Setup.of(wiring, truth.twin)

    def setup_for(self, twin=None):
        hardware = self.hardware.replace(twin="twin.toml" if twin else "")
        tick = self.bench.setup.twin.pneumatics.loop.tick
        return Setup.of(hardware, (twin or BendTwin()).replace(pneumatics={"loop": {"tick": tick}}))

    def connect(self, twin=None):
        """Run the doctor, and open the rig again, as a new program would."""
        setup = self.setup_for(twin)
        findings = examine(setup, *self._drivers(setup), None, self._time)
        if failed := [each for each in findings if not each.passed]:
            raise RigError(f"the doctor failed: {failed}")
        HardwareRig.__init__(self, setup, *self._drivers(setup), None, self._time)
        return self

    def find_zero(self):
        """The guided step, by somebody who holds the tip at 0° and at 90°, each with an error of about 0.5°."""
        bench = self.bench

        def hold_at(axis, angle):
            held = angle + math.radians(0.5) * self._random.standard_normal()

            def on_tick():
                noise = math.radians(0.2) * self._random.standard_normal((1, 1))
                bench.reading = bench.reading._replace(pose=held + noise)

            bench.on_tick = on_tick

        scale = measure_flex(self.setup_for(), (0.0, math.pi / 2), hold_at, bench, self._time)
        bench.on_tick = lambda: None
        self.hardware = self.hardware.replace(pose=scale._asdict())

    def in_sensor_frame(self, angles):
        """What the host's flex sensor would read at these true angles, with no noise or delay."""
        true, found = self.bench.setup.hardware.pose, self.hardware.pose
        return found.gain * (angles / true.gain + true.zero - found.zero) if self._flex else angles

    def _drivers(self, setup):
        board = SerialBoard(setup, self.bench, self._time)
        return board, BoardPose(board) if self._flex else self._time


def whole_way(seed, layout, folder, exciting=120.0, tracking=60.0):
    """Bring a hidden bench up, calibrate its twin, and score MPC on it."""
    rig, recording = HiddenRig(hidden(seed, layout), seed), Path(folder, f"{seed}-{layout}.h5")
    if layout:
        rig.find_zero()
    excite("bend", recording, rig.connect(), exciting, seed=seed, overwrite=True)
    twin = calibrate("bend", recording).twin
    with closing(rig.connect(twin)):
        before = rig.bench.switches
        result = run("BendTrack", "mpc", rig, tracking, seed, recording, overwrite=True, payload=0.0)
    with Recording(recording) as log:
        errors = rig.in_sensor_frame(log["true_pose"][:]) - log["reference"][:]
    return Score(math.degrees(np.sqrt(np.mean(errors**2))), result.rmse_deg, (rig.bench.switches - before) / tracking)


def main():
    print("| Seed | Valves | Error | Of the regulator's | In the body's frame | Switchings a second |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for seed in SEEDS:
            scores = {layout: whole_way(seed, layout, folder) for layout in (None, "fill-and-vent", "three-way")}
            for layout, (error, in_body, switchings) in scores.items():
                cells = f"{error:.2f}° | {error / scores[None].degrees:.2f} | {in_body:.2f}° | {switchings:.0f}"
                print(f"| {seed} | {layout or 'regulator'} | {cells} |", flush=True)
