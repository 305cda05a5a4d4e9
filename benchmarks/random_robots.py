"""Statically stable actuators, arms and trunks from 30 mm to 1 m, drawn at random. All values are made up.

Seeds 0 to 199 are for scoring only, so that nothing is tuned on them. Develop on seeds from 1000 up.

Each robot is drawn through dimensionless ratios, such as its weight over its buckling load, so that every size is as
plausible as any other. Its chambers hold the air that its motion sweeps, and its valves suit its chambers.
"""

import math
from typing import Any

import numpy as np

from softtwin.physics import Segment
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin, Twin
from softtwin.units import ATMOSPHERE

KINDS = ("bend", "arm", "trunk")
TASKS = {"bend": "softtwin/BendTrack-v0", "arm": "softtwin/ArmTrack-v0", "trunk": "softtwin/TrunkTrack-v0"}
GRAVITY = 9.81


def random_twin(seed: int) -> Twin:
    """The twin of this seed. Actuators, arms and trunks take turns, so `KINDS[seed % 3]` is its robot."""
    draw = _Draw(seed)
    length, pressure = draw.spread(0.03, 1.0), draw.spread(30e3, 300e3)
    return (_actuator, _arm, _trunk)[seed % len(KINDS)](draw, length, pressure)


class _Draw:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def even(self, low: float, high: float) -> float:
        return float(self._random.uniform(low, high))

    def spread(self, low: float, high: float) -> float:
        """A number whose logarithm is uniform."""
        return math.exp(self.even(math.log(low), math.log(high)))

    def choice(self, *options: Any) -> Any:
        return options[self._random.integers(len(options))]


def _rod(draw: _Draw, length: float, standing: bool) -> tuple[float, float, float, float]:
    """The radius, mass, bending stiffness and damping time of a rubber rod."""
    radius = length * draw.spread(0.03, 0.08)
    mass = draw.even(400, 1000) * math.pi * radius**2 * length
    # A column buckles under its own weight W where W L² / EI is 7.8.
    stiffness = mass * GRAVITY * length**2 / draw.spread(0.3, 2.5 if standing else 8.0)
    frequency = 3.516 * math.sqrt(stiffness / (mass * length**3))
    return radius, mass, stiffness, 2 * draw.spread(0.05, 0.4) / frequency


def _actuator(draw: _Draw, length: float, pressure: float) -> BendTwin:
    angle = draw.choice(0.0, 0.0, -90.0, 90.0, draw.even(-90, 90))
    _, mass, stiffness, damping_time = _rod(draw, length, standing=angle > 0)
    bend = math.radians(draw.spread(40, 240))
    beam = {
        "length": length,
        "mass": mass,
        "bending_stiffness": stiffness,
        "moment_per_pressure": (gain := bend * stiffness / (length * pressure)),
        "damping_time": damping_time,
        "base_angle": math.radians(angle),
        "material": _material(draw, pressure),
    }
    twin = BendTwin()
    return twin.replace(beam=beam, pneumatics=_air(draw, twin, pressure, gain * bend), pose_sensor=_sensor(draw, 1.0))


def _arm(draw: _Draw, length: float, pressure: float) -> ArmTwin:
    mass, gravity = 0.2 * (length / 0.35) ** 2.5 * draw.spread(0.5, 3.0), _gravity(draw)
    stiffness = mass * GRAVITY * length / 2 * draw.spread(3.0 if gravity[2] <= 0 else 1.0, 20.0)
    gain = stiffness * draw.spread(0.4, 2.0) / pressure
    arm = {
        "length": length,
        "mass": mass,
        "stiffness": stiffness,
        "damping": 2 * draw.spread(0.05, 0.5) * math.sqrt(stiffness * mass * length**2 / 3),
        "torque_per_pressure": [gain * draw.even(0.9, 1.1) for _ in range(3)],
        "bellow_angles": draw.even(0, math.tau) + draw.choice(-1, 1) * math.tau / 3 * np.arange(3),
        "gravity": gravity,
        "material": _material(draw, pressure),
    }
    twin = ArmTwin()
    return twin.replace(arm=arm, pneumatics=_air(draw, twin, pressure, gain), pose_sensor=_sensor(draw, 1.0))


def _trunk(draw: _Draw, length: float, pressure: float) -> TrunkTwin:
    count, gravity = draw.choice(1, 2, 2, 3, 3, 4), _gravity(draw)
    radius, mass, stiffness, damping_time = _rod(draw, length, standing=gravity[2] < 0)
    bend, stretch = math.radians(draw.spread(50, 160)), draw.even(0.03, 0.2)
    gain, axial = bend * stiffness / (length * pressure), 4 * stiffness / radius**2
    segment = Segment(
        length=length / count,
        radius=radius,
        mass=mass / count,
        bending_stiffness=stiffness,
        torsional_stiffness=stiffness / 1.5,
        axial_stiffness=axial,
        chamber_angles=draw.even(0, math.tau) + math.tau * np.arange(chambers := draw.choice(3, 3, 3, 4)) / chambers,
        moment_per_pressure=gain,
        force_per_pressure=(force := stretch * axial / (chambers * pressure)),
    )
    trunk = {"segments": [segment] * count, "damping_time": damping_time, "gravity": gravity}
    twin, swept = TrunkTwin(), (gain * bend + force * stretch * length) / count
    return twin.replace(
        trunk=trunk | {"material": _material(draw, pressure)},
        pneumatics=_air(draw, twin, pressure, swept),
        pose_sensor=_sensor(draw, length),
    )


def _gravity(draw: _Draw) -> tuple[float, float, float]:
    """Gravity for a robot that hangs, stands or is tilted by up to a right angle from hanging."""
    tilt = draw.choice(0.0, 0.0, math.pi, draw.even(0, math.pi / 2))
    return round(GRAVITY * math.sin(tilt), 9), 0.0, GRAVITY * math.cos(tilt)


def _material(draw: _Draw, pressure: float) -> dict[str, float]:
    return {
        "quadratic": draw.even(-0.05, 0.2) * 100e3 / pressure,
        "creep": draw.even(0.02, 0.2),
        "creep_time": draw.spread(0.3, 3.0),
        "hysteresis": draw.even(0.02, 0.2),
        "hysteresis_width": draw.even(0.02, 0.08),
    }


def _air(draw: _Draw, default: Twin, pressure: float, swept: float) -> dict[str, Any]:
    """Chambers of several times the volume that they sweep, and the default robot's kind of valve, sized to them."""
    volume, supply, air = swept * draw.spread(4.0, 20.0), pressure * draw.even(1.3, 2.0), default.pneumatics
    filling = draw.spread(0.04, 0.4)  # The seconds in which the open valve would fill a chamber.
    conductance = volume * pressure / (ATMOSPHERE * (supply + ATMOSPHERE) * filling)
    valve = {"conductance": conductance, "bandwidth": draw.spread(15, 100)}
    return {
        "max_pressure": pressure,
        "supply_pressure": supply,
        "chamber": {"volume": volume, "leak": conductance * draw.spread(2e-4, 2e-3)},
        "valve": valve | ({"band": pressure * draw.even(0.1, 0.25)} if air.valve.kind == "regulator" else {}),
        "loop": {"slew_rate": 6 * pressure},
        "sensor": {"noise": 5e-4 * pressure, "resolution": 6e-4 * pressure},
    }


def _sensor(draw: _Draw, size: float) -> dict[str, float]:
    noise = size * draw.spread(1e-4, 1e-3)
    return {"noise": noise, "resolution": noise / 3, "delay": draw.even(0.005, 0.04)}
