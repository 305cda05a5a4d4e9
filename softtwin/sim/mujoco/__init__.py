"""The twins in MuJoCo, for free objects, meshes and other robots. Importing this needs the [mujoco] extra."""

from softtwin.errors import MissingExtraError

try:
    import mujoco.batch  # noqa: F401
except ImportError as error:
    raise MissingExtraError("MuJoCo 4.2 or later", "mujoco") from error

from softtwin.sim.mujoco.export import export_mjcf
from softtwin.sim.mujoco.rig import MujocoRig

__all__ = ["MujocoRig", "export_mjcf"]
