"""What PyBullet is told about a scene: the arm as URDF, and the objects around it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from softtwin.errors import InvalidValueError
from softtwin.parameters import Mass, Parameters
from softtwin.physics.arm.model import Arm
from softtwin.units import Unit

LINK_RADIUS = 0.035
"""The radius of the link and of its round tip, as a share of the length. Assumed."""

JOINTS = (1, 0)
"""The indices of the joints α and β. β is nearer to the base."""
LINK, TIP = 1, 2

Vector = Annotated[tuple[float, float, float], Unit("m", "mm")]
"""Three lengths in m, along x, y and z."""
Share = Annotated[float, Field(ge=0, le=1)]
"""A fraction from 0 to 1."""


class Solid(Parameters):
    """An object that the arm can touch. One without mass is fixed; one with mass moves, and is tracked."""

    shape: Literal["box", "cylinder", "sphere"] = "box"
    size: Vector = (0.05, 0.05, 0.05)
    """Whole extent along x, y and z. A cylinder's axis is z."""
    position: Vector = (0.0, 0.0, 0.0)
    """Position of its centre after a reset, in the base's frame."""
    mass: Mass = 0.0
    friction: Annotated[float, Field(ge=0, le=10)] = 0.5
    """Coefficient of friction; the arm's is 0.5. Two bodies that touch have the geometric mean of theirs."""
    color: tuple[Share, Share, Share] = (0.8, 0.8, 0.78)

    @model_validator(mode="after")
    def _size_suits_the_shape(self) -> Self:
        round_axes = {"box": 1, "cylinder": 2, "sphere": 3}[self.shape]
        if min(self.size) <= 0:
            raise InvalidValueError(f"size must be above zero, got {self.size}")
        if len(set(self.size[:round_axes])) > 1:
            raise InvalidValueError(f"the first {round_axes} sizes of a {self.shape} must be equal, got {self.size}")
        return self


def link_inertia(arm: Arm, mass: float) -> tuple[float, float, float]:
    """The principal moments of a link of this mass about its centre of mass, in kg m²."""
    across = mass * arm.length**2 * (arm.gyration**2 - arm.center_of_mass**2)
    return across, across, mass * (arm.length * arm.axial_gyration) ** 2


def urdf(arm: Arm) -> str:
    """The arm's rigid bodies as URDF: a gimbal, the link, and a massless tip that takes the payload.

    URDF has no springs, so the soft joint and the bellows are torques on its two joints. Nor does it take
    moments that no solid has, which a fitted twin may: those are raised to the nearest that it does.
    """
    across, _, axial = link_inertia(arm, arm.mass)
    length, across = arm.length, max(across, axial / 2)
    return f"""<?xml version="1.0"?>
<robot name="spherical_arm">
  <link name="base">{_inertial()}</link>
  <link name="gimbal">{_inertial()}</link>
  <link name="link">
    {_inertial(arm.mass, arm.center_of_mass * length, across, axial)}
    <collision>
      <origin xyz="0 0 {length / 2}"/>
      <geometry><capsule radius="{LINK_RADIUS * length}" length="{length}"/></geometry>
    </collision>
  </link>
  <link name="tip">{_inertial()}</link>
  <joint name="beta" type="continuous"><parent link="base"/><child link="gimbal"/><axis xyz="0 1 0"/></joint>
  <joint name="alpha" type="continuous"><parent link="gimbal"/><child link="link"/><axis xyz="1 0 0"/></joint>
  <joint name="tip" type="fixed"><parent link="link"/><child link="tip"/><origin xyz="0 0 {length}"/></joint>
</robot>
"""


def _inertial(mass: float = 0.0, center: float = 0.0, across: float = 0.0, axial: float = 0.0) -> str:
    inertia = f'<inertia ixx="{across}" iyy="{across}" izz="{axial}" ixy="0" ixz="0" iyz="0"/>'
    return f'<inertial><origin xyz="0 0 {center}"/><mass value="{mass}"/>{inertia}</inertial>'
