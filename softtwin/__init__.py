"""A digital twin for soft pneumatic robots.

Importing it registers the Gymnasium environments. Every other name is loaded when it is first used.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from softtwin.errors import SofttwinError
from softtwin.registry import register_robot, register_task

if TYPE_CHECKING:
    from softtwin.lab.calibrate import calibrate
    from softtwin.lab.compare import compare
    from softtwin.lab.excite import excite
    from softtwin.lab.plotting import animate, plot
    from softtwin.lab.run import run
    from softtwin.lab.validate import validate
    from softtwin.physics import Arm, Beam, Gripper, Spiral, Trunk, fit_spiral
    from softtwin.robots.gripper.grasping.holding import grasp
    from softtwin.sim import load_twin

__all__ = [
    "ENV_IDS",
    "Arm",
    "Beam",
    "Gripper",
    "SofttwinError",
    "Spiral",
    "Trunk",
    "animate",
    "calibrate",
    "compare",
    "excite",
    "fit_spiral",
    "grasp",
    "load_twin",
    "plot",
    "register_robot",
    "register_task",
    "run",
    "validate",
]
__version__ = "0.1.0"

ENV_IDS: tuple[str, ...] = importlib.import_module("softtwin.robots").ENV_IDS
"""The ids of the built-in environments."""

_HOMES = {
    **dict.fromkeys(("Arm", "Beam", "Gripper", "Spiral", "Trunk", "fit_spiral"), "physics"),
    **{job: f"lab.{job}" for job in ("calibrate", "compare", "excite", "run", "validate")},
    **dict.fromkeys(("animate", "plot"), "lab.plotting"),
    "grasp": "robots.gripper.grasping.holding",
    "load_twin": "sim",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return pkgutil.resolve_name(f"softtwin.{_HOMES[name]}:{name}")
    if name in __dir__():
        return importlib.import_module(f"softtwin.{name}")
    raise AttributeError(f"module 'softtwin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", *(each.name for each in pkgutil.iter_modules(__path__) if each.name[0] != "_")]
