"""The simulated rigs."""

from softtwin.sim.arm import ArmRig, ArmTwin
from softtwin.sim.bend import BendRig, BendTwin
from softtwin.sim.catalog import load_twin, twin_of
from softtwin.sim.custom import CustomTwin
from softtwin.sim.randomization import Randomization
from softtwin.sim.trunk import TrunkRig, TrunkTwin
from softtwin.sim.twin import Twin, TwinRig

__all__ = [
    "ArmRig",
    "ArmTwin",
    "BendRig",
    "BendTwin",
    "CustomTwin",
    "Randomization",
    "TrunkRig",
    "TrunkTwin",
    "Twin",
    "TwinRig",
    "load_twin",
    "twin_of",
]
