"""The robots' physics: shapes, mechanics, materials and air."""

from softtwin.physics.air.pneumatics import (
    Chamber,
    Pneumatics,
    PressureLoop,
    ProportionalValve,
    Pump,
    Regulator,
    Solenoid,
)
from softtwin.physics.arm.model import Arm
from softtwin.physics.beam.model import Beam
from softtwin.physics.beam.touch import Touch, estimate_touch
from softtwin.physics.contact.obstacles import Capsule, Obstacle, Plane, Sphere, load_obstacles
from softtwin.physics.contact.result import Contact, Contacts
from softtwin.physics.curves.backbone import Backbone
from softtwin.physics.curves.backbone_fit import fit_backbone, fit_offsets, marker_points
from softtwin.physics.curves.markers import Lens, MarkerLayout
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.curves.spiral_fit import FittedSpiral, fit_spiral
from softtwin.physics.design.half_round import HalfRound
from softtwin.physics.design.pneunet import PneuNet
from softtwin.physics.design.silicones import SILICONES
from softtwin.physics.design.tube import Tube
from softtwin.physics.gripper import Gripper
from softtwin.physics.material import Material
from softtwin.physics.sensors import PoseSensor, PositionSensor, PressureSensor
from softtwin.physics.trunk.inverse import estimate_tip_force, inverse_statics
from softtwin.physics.trunk.model import Trunk
from softtwin.physics.trunk.segment import Segment

__all__ = [
    "SILICONES",
    "Arm",
    "Backbone",
    "Beam",
    "Capsule",
    "Chamber",
    "Contact",
    "Contacts",
    "FittedSpiral",
    "Gripper",
    "HalfRound",
    "Lens",
    "MarkerLayout",
    "Material",
    "Obstacle",
    "Plane",
    "PneuNet",
    "Pneumatics",
    "PoseSensor",
    "PositionSensor",
    "PressureLoop",
    "PressureSensor",
    "ProportionalValve",
    "Pump",
    "Regulator",
    "Segment",
    "Solenoid",
    "Sphere",
    "Spiral",
    "Touch",
    "Trunk",
    "Tube",
    "estimate_tip_force",
    "estimate_touch",
    "fit_backbone",
    "fit_offsets",
    "fit_spiral",
    "inverse_statics",
    "load_obstacles",
    "marker_points",
]
