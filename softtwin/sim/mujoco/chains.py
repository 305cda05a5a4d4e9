"""A beam or a trunk as a chain of rigid capsules in a MuJoCo model.

Each segment is cut into equal elements, and the joints of an element sit at its middle. A rigid link therefore spans
the halves of two elements, and the chain is accurate to second order in their length. A trunk's element has three
hinges and a slider, whose order is reversed in every other element, so that the errors of that order cancel.

A beam is described as a trunk of one segment that only bends about x.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.physics import Beam, Segment, Trunk
from softtwin.physics.material import Material
from softtwin.physics.trunk.rod import RIGID
from softtwin.sim.mujoco.scene import SURFACE

MAX_LINKS = 128
ASSUMED_RADIUS = 0.05
"""The radius of a beam that has none, as a share of its length."""

_FEWEST_ELEMENTS = 24
_ELEMENTS_PER_ROOT_BEND = 13.0
"""The tip of a chain of n elements that bends through Φ rad is off by up to Φ / 6n² of its length, so by 0.1 %."""
_LEAST_INERTIA = 2e-15
"""MuJoCo refuses a moving body with a smaller moment of inertia, in kg m²."""
_STRAIN_NAMES = "x", "y", "twist", "stretch"


class Element(NamedTuple):
    """One of the equal parts of a segment, with its four strains as a trunk's node has them."""

    segment: int
    weight: float
    """Its share of the segment's length."""
    stiffness: Array
    leverage: Array
    """How taper scales the chambers' loads here."""
    units: Array
    """The displacement of each joint for one unit of its strain, in rad or m."""
    joints: tuple[str, ...]
    """The names of the joints of its strains. A beam's element has only the first."""


@dataclass(frozen=True)
class Chain:
    """A chain that has been added to a model. Its bodies are `name`, `name/0`, `name/1`, … and `name/tip`."""

    name: str
    segments: tuple[Segment, ...]
    elements: tuple[Element, ...]
    lines: tuple[int, ...]
    """The air line that feeds each of its chambers."""
    robot: Beam | Trunk

    @property
    def planar(self) -> bool:
        """Whether it is a beam."""
        return isinstance(self.robot, Beam)

    @property
    def material(self) -> Material:
        """The robot's material."""
        return self.robot.material


class _Piece(NamedTuple):
    """A cylinder within a rigid link."""

    length: float
    mass: float
    radius: float


def add_beam(
    parent: mujoco.MjsBody,
    beam: Beam,
    name: str = "beam",
    pos: ArrayLike = (0.0, 0.0, 0.0),
    quat: ArrayLike = (1.0, 0.0, 0.0, 0.0),
    chamber: int = 0,
    links: int | None = None,
    **geom: Any,
) -> Chain:
    """Add a beam to a body of a `mujoco.MjSpec`. Its joints have the beam's linear stiffness and damping.

    Args:
        pos, quat: the beam's own frame, in which it leaves along `base_angle` and curls about +z.
        chamber: the air line that feeds it.
        links: the number of elements. The default is accurate to about 0.1 % of the length.
        geom: attributes of every capsule. By default it has no friction of its own, and touches no other chain.
    """
    beam.fields()  # It refuses a beam that has no mass.
    segment = Segment(
        length=beam.length,
        radius=beam.radius or ASSUMED_RADIUS * beam.length,
        mass=beam.mass,
        bending_stiffness=beam.bending_stiffness,
        chamber_angles=(math.pi / 2,),
        moment_per_pressure=beam.moment_per_pressure,
        force_per_pressure=0.0,
        rest_curvature=(beam.rest_curvature, 0.0),
    )
    root = parent.add_body(name=name, pos=pos, quat=quat)
    cosine, sine = math.cos(beam.base_angle), math.sin(beam.base_angle)
    stub = root.add_body(name=f"{name}/0", xyaxes=(0.0, 0.0, 1.0, sine, -cosine, 0.0))
    chain = Chain(name, (segment,), _elements(name, (segment,), links, 1), (chamber,), beam)
    _add_links(stub, chain, SURFACE | geom)
    return chain


def add_trunk(
    parent: mujoco.MjsBody, trunk: Trunk, name: str = "trunk", links: int | None = None, **geom: Any
) -> Chain:
    """Add a trunk to a body, in that body's frame. `links` is for each segment, and the rest is as in `add_beam`."""
    trunk.require_mass()
    elements = _elements(name, trunk.segments, links, 4)
    chain = Chain(name, trunk.segments, elements, tuple(range(trunk.chambers)), trunk)
    _add_links(parent.add_body(name=name).add_body(name=f"{name}/0"), chain, SURFACE | geom)
    return chain


def links_for(bend: float, segments: int = 1, refinement: float = 1.0) -> int:
    """The even number of elements in each segment that suits a robot which bends through up to `bend` rad in all."""
    total = refinement * max(_ELEMENTS_PER_ROOT_BEND * math.sqrt(bend), _FEWEST_ELEMENTS)
    return min(2 * math.ceil(total / (2 * segments)), MAX_LINKS)


def lowest_frequency(robot: Beam | Trunk) -> float:
    """About the lowest natural frequency of a robot with no payload, in rad/s."""
    return 3.516 * math.sqrt(_base_stiffness(robot) / (max(robot.mass, 1e-30) * robot.length**3))


def refinement_for(robot: Beam | Trunk) -> float:
    """How many times finer than usual a chain must be, from 1 to 2, because the robot magnifies its errors.

    A robot that stands does so by its weight W, which buckles it where W L² / EI is 7.8. One that has little damping
    does so by ringing, while its phase drifts.
    """
    gravity = robot.gravity * math.sin(robot.base_angle) if isinstance(robot, Beam) else -robot.gravity[2]
    standing = 0.8 * robot.mass * gravity * robot.length**2 / _base_stiffness(robot)
    damping_ratio = max(robot.damping_time * lowest_frequency(robot) / 2, 1e-3)
    return min(max(standing, math.sqrt(0.18 / damping_ratio), 1.0), 2.0)


def _base_stiffness(robot: Beam | Trunk) -> float:
    return float(np.mean((robot if isinstance(robot, Beam) else robot.segments[0]).bending_stiffness))


def rest_strains(segment: Segment) -> Array:
    """The four strains of a segment that nothing loads."""
    return np.array([*np.multiply(segment.rest_curvature, segment.length), 0.0, segment.rest_extension])


def _scale(segment: Segment, fraction: float) -> float:
    return 1 + (segment.taper - 1) * fraction


def _elements(name: str, segments: tuple[Segment, ...], links: int | None, strains: int) -> tuple[Element, ...]:
    links = links_for(0.0, len(segments)) if links is None else checks.whole("links", links, 2, MAX_LINKS)
    elements = []
    for number, each in enumerate(segments):
        turning = np.r_[np.broadcast_to(each.bending_stiffness, 2), each.torsional_stiffness] / each.length
        stiffness = np.r_[turning, min(each.axial_stiffness * each.length, RIGID * turning[0])]
        units = np.array([1.0, 1.0, 1.0, each.length]) / links
        for index in range(links):
            scale = _scale(each, (index + 0.5) / links)
            joints = tuple(f"{name}/{number * links + index + 1}/{strain}" for strain in _STRAIN_NAMES[:strains])
            tapered, leverage = stiffness * np.power(scale, [4, 4, 4, 2]), np.power(scale, [3, 3, 3, 2])
            elements.append(Element(number, 1 / links, tapered, leverage, units, joints))
    return tuple(elements)


def _pieces(chain: Chain) -> list[list[_Piece]]:
    """The pieces of the stub that is fixed to the base, and then those of each link."""
    links: list[list[_Piece]] = [[]]
    halves = 2 * len(chain.elements) // len(chain.segments)
    for each in chain.segments:
        scales = np.array([_scale(each, (half + 0.5) / halves) for half in range(halves)])
        for half, (scale, mass) in enumerate(zip(scales, each.mass * scales**2 / (scales**2).sum(), strict=True)):
            if half % 2:
                links.append([])
            links[-1].append(_Piece(each.length / halves, mass, each.radius * scale))
        links[-1].append(_Piece(each.connector_length, each.connector_mass, each.radius * each.taper))
    return links


def _add_links(body: mujoco.MjsBody, chain: Chain, geom: dict[str, Any]) -> None:
    """Add the links. Those whose round ends reach behind the clamp touch nothing, or they would press on the mount."""
    stub, *links = _pieces(chain)
    clamped, clearance = geom | {"contype": 0, "conaffinity": 0}, 1.2 * chain.segments[0].radius
    start = length = _fill(body, stub, chain.planar, clamped)
    for index, (element, pieces) in enumerate(zip(chain.elements, links, strict=True)):
        body = body.add_body(name=f"{chain.name}/{index + 1}", pos=(0.0, 0.0, length))
        rest = rest_strains(chain.segments[element.segment]) * element.units
        springs = element.weight * element.stiffness / element.units**2
        for k in range(len(element.joints))[:: -1 if index % 2 else 1]:
            body.add_joint(
                name=element.joints[k],
                type=mujoco.mjtJoint.mjJNT_SLIDE if k == 3 else mujoco.mjtJoint.mjJNT_HINGE,
                axis=np.eye(3)[min(k, 2)],
                stiffness=springs[k],
                damping=springs[k] * chain.robot.damping_time,
                springref=math.degrees(rest[k]) if k < 3 and body.compiler.degree else rest[k],
            )
        length = _fill(body, pieces, chain.planar, clamped if start < clearance and pieces is not links[-1] else geom)
        start += length
    add_tip(body, chain.name, length)


def add_tip(link: mujoco.MjsBody, name: str, distance: float) -> None:
    """Add the massless body and the site `name/tip` along a link's z axis. The body takes the payload and pushes."""
    tip = link.add_body(name=f"{name}/tip", pos=(0.0, 0.0, distance), explicitinertial=True, ipos=(0.0, 0.0, 0.0))
    tip.add_site(name=f"{name}/tip", size=(0.1 * distance,) * 3, group=3)


def _fill(body: mujoco.MjsBody, pieces: list[_Piece], thin: bool, geom: dict[str, Any]) -> float:
    """Give a link its inertia and its capsule, and return its length. A `thin` link's sections have no inertia."""
    length, mass, radius = np.transpose(pieces)
    middle = length.cumsum() - length / 2
    center = mass @ middle / mass.sum()
    across = mass @ ((middle - center) ** 2 + length**2 / 12 + (not thin) * radius**2 / 4)
    body.explicitinertial, body.mass, body.ipos = True, mass.sum(), (0.0, 0.0, center)
    body.inertia = np.maximum([across, across, across if thin else mass @ radius**2 / 2], _LEAST_INERTIA)
    size = (length @ radius / length.sum(), length.sum() / 2, 0.0)
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, pos=(0.0, 0.0, size[1]), **({"size": size} | geom))
    return float(length.sum())
