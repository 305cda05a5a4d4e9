"""A robot of one's own: two McKibben muscles turn a hanging link through a pulley. All values are assumed."""

import math
from typing import Annotated, Literal

import numpy as np

import softtwin
from softtwin.envs import Antagonistic, Tracking
from softtwin.parameters import Length, Mass, Parameters
from softtwin.physics import Chamber, Pneumatics, Regulator
from softtwin.sim import CustomTwin
from softtwin.units import Unit


class Hinge(Parameters):
    """The link, its joint and the two muscles, which are alike."""

    length: Length = 0.25
    """The length of the link, which carries the payload at its end."""
    mass: Mass = 0.3
    pulley_radius: Length = 0.02
    muscle_length: Length = 0.2
    gain: Annotated[float, Unit("m^2", "mm^2")] = 1.2e-4
    """A muscle's force for each unit of pressure, with the link hanging straight."""
    free_contraction: float = 0.25
    """The share of its length by which a muscle has shortened when it no longer pulls."""
    stiffness: Annotated[float, Unit("N*m/rad")] = 0.2
    """The stiffness that the muscles' rubber gives the joint."""
    damping: Annotated[float, Unit("N*m*s/rad")] = 0.03


class MuscleTwin(CustomTwin):
    """The twin. Its one coordinate is the link's angle from hanging, and the first muscle increases it."""

    robot: Literal["muscles"] = "muscles"
    hinge: Hinge = Hinge()
    pneumatics: Pneumatics = Pneumatics(
        max_pressure=300e3,
        supply_pressure=500e3,
        chamber=Chamber(volume=30e-6, leak=1e-12),
        valve=Regulator(conductance=1e-9, band=30e3),
    )

    @staticmethod
    def acceleration(hinge, position, velocity, pressures, payload, tip_force):
        angle, travel = position[0], hinge.pulley_radius * position[0]
        weakening = travel / (hinge.free_contraction * hinge.muscle_length)
        pull = hinge.gain * (pressures[0] * (1 - weakening) - pressures[1] * (1 + weakening))
        weight = 9.81 * (hinge.mass / 2 + payload) * math.sin(angle)
        torque = hinge.pulley_radius * pull + hinge.length * (tip_force[0] - weight)
        torque -= hinge.stiffness * angle + hinge.damping * velocity[0]
        return np.array([torque / ((hinge.mass / 3 + payload) * hinge.length**2)])

    @staticmethod
    def swept_volumes(hinge, position):
        """A muscle's force is its pressure times the slope of this volume, so the model conserves energy."""
        travel = hinge.pulley_radius * position[0]
        loss = travel**2 / (2 * hinge.free_contraction * hinge.muscle_length)
        return hinge.gain * np.array([travel - loss, -travel - loss])


softtwin.register_robot(
    "muscles",
    twin=MuscleTwin,
    axes=("angle",),
    chambers=("p_flexor", "p_extensor"),
    scale=math.radians(30),
    actions=Antagonistic,
    extra_payload=lambda twin: twin.hinge.mass / 5,
    unknowns=("hinge.gain", "hinge.free_contraction", "hinge.stiffness", "hinge.damping"),
)
softtwin.register_task("mylab/MuscleTrack-v0", Tracking, robot="muscles")
