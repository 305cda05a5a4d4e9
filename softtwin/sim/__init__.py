"""The simulated rigs."""

from softtwin.sim.arm import ArmRig, ArmTwin
from softtwin.sim.bend import BendRig, BendTwin
from softtwin.sim.catalog import load_twin, twin_of
from softtwin.sim.custom import CustomTwin
from softtwin.sim.gripper import GripperRig, GripperTwin
from softtwin.sim.linear import LinearModel
from softtwin.sim.randomization import Randomization
from softtwin.sim.trunk import TrunkRig, TrunkTwin
from softtwin.sim.twin import Twin, TwinRig

__all__ = [
    "ArmRig",
    "ArmTwin",
    "BendRig",
    "BendTwin",
    "CustomTwin",
    "GripperRig",
    "GripperTwin",
    "LinearModel",
    "Randomization",
    "TrunkRig",
    "TrunkTwin",
    "Twin",
    "TwinRig",
    "load_twin",
    "twin_of",
]
