"""One segment of a trunk, and a row of segments laid out on Gauss nodes."""

import functools
import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.errors import InvalidValueError
from softtwin.parameters import Length, Mass, Parameters
from softtwin.physics.curves import legendre
from softtwin.physics.design.base import Design, checked_design, joined
from softtwin.physics.runs import ROWS, State, resized
from softtwin.physics.trunk.rod import RATE, RIGID, Node, Pair, Rod
from softtwin.units import Unit

PerChamber = float | tuple[float, ...]

_GAINS = ("moment_per_pressure", "twist_per_pressure", "force_per_pressure")
_FEWEST_NODES = 6
"""The smallest number of nodes in all the segments together."""


class Segment(Parameters):
    """A soft, round segment with its chambers, and the rigid connector after it. Every default is assumed.

    Stiffnesses and gains are those at its base. Where it tapers they follow the radius r as a solid's would:
    EI and GJ as r⁴, the moments as r³, and EA, the force and the mass as r². A gain is one number for all
    chambers, or one for each.
    """

    length: Length = 0.14
    radius: Length = 0.016
    """Radius at the base. It sets the surface that touches obstacles, and the inertia of the cross-sections."""
    taper: Annotated[float, Field(ge=0.05, le=5)] = 1.0
    """Radius at the far end, divided by the radius at the base."""
    mass: Mass = 0.07
    bending_stiffness: Annotated[PositiveFloat | tuple[PositiveFloat, PositiveFloat], Unit("N*m^2")] = 0.025
    """Bending stiffness EI: one value, or one about x and one about y."""
    torsional_stiffness: Annotated[float, Unit("N*m^2"), Field(gt=0)] = 0.017
    """Torsional stiffness GJ."""
    axial_stiffness: Annotated[float, Unit("N"), Field(gt=0)] = 400.0
    """Axial stiffness EA."""
    chamber_angles: Annotated[tuple[float, ...], Unit("rad", "deg")] = (0.0, math.tau / 3, -math.tau / 3)
    """Directions of the chambers, from +x towards +y. Each bends the segment away from its own side."""
    moment_per_pressure: Annotated[PerChamber, Unit("N*m/Pa", "N*mm/kPa")] = 2.5e-6
    """Bending moment for each unit of a chamber's pressure."""
    force_per_pressure: Annotated[PerChamber, Unit("N/Pa", "N/kPa")] = 2.5e-4
    """Force that stretches the segment, for each unit of a chamber's pressure."""
    twist_per_pressure: Annotated[PerChamber, Unit("N*m/Pa", "N*mm/kPa")] = 0.0
    """Twisting moment for each unit of pressure, in a chamber that is wound with fibres."""
    rest_curvature: Annotated[tuple[float, float], Unit("1/m")] = (0.0, 0.0)
    """Curvature about x and about y when nothing loads the segment."""
    rest_extension: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.0
    """Extension when nothing loads the segment, as a fraction of its length."""
    connector_length: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 0.0
    connector_mass: Mass = 0.0
    """Mass of the connector, spread evenly along it."""
    coupling: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """Share of the next segment's bending moments that also acts on this one, as through shared tubes or walls."""
    residual: Annotated[tuple[float, ...], Unit("rad", "deg")] = ()
    """Corrections that calibration adds to the rest bend, four values for each chamber.

    With p its pressure and q the next chamber's, in units of 100 kPa, they are the bends about x and y for each unit
    of p², and then of pq.
    """

    @classmethod
    def from_design(cls, design: Design, length: float | str, **others: Any) -> Self:
        """Make a first guess of a segment from the cross-section at its base, such as a `Tube` with three bores.

        The design gives the radius, mass, stiffnesses, chambers and gains. `others` add to those or replace them.
        """
        return cls(**joined(checked_design(design).segment_fields(length, others.get("taper", 1.0)), others))

    @model_validator(mode="after")
    def _gains_fit_the_chambers(self) -> Self:
        for name in _GAINS:
            if np.shape(getattr(self, name)) not in ((), (len(self.chamber_angles),)):
                raise InvalidValueError(
                    f"{name} must be one value, or one for each of the {len(self.chamber_angles)} chamber_angles"
                )
        if len(self.residual) not in (0, 4 * len(self.chamber_angles)):
            raise InvalidValueError("residual must be empty, or have four values for each of the chamber_angles")
        return self

    def actions(self) -> Array:
        """Return the load on the four strains for each unit of each chamber's pressure, of shape (chambers, 4)."""
        angles = np.array(self.chamber_angles)
        moment, twist, force = (np.broadcast_to(getattr(self, name), angles.shape) for name in _GAINS)
        return np.column_stack([moment * np.sin(angles), -moment * np.cos(angles), twist, force * self.length])


class _Piece(NamedTuple):
    """A segment or a connector, on its own nodes."""

    segment: int
    length: float
    mass: float
    radius: float
    taper: float
    size: int
    rigid: bool

    def scale(self, fraction: Array) -> Array:
        return 1 + (self.taper - 1) * fraction

    def masses(self, fraction: Array, weights: Array) -> Array:
        return self.mass * weights * self.scale(fraction) ** 2 * 3 / (1 + self.taper + self.taper**2)


def pieces_of(segments: tuple[Segment, ...], count: int) -> list[_Piece]:
    """Return the segments and their connectors, in order from the base."""
    pieces = []
    for index, each in enumerate(segments):
        pieces.append(_Piece(index, each.length, each.mass, each.radius, each.taper, count, False))
        if each.connector_length:
            radius = each.radius * each.taper
            pieces.append(_Piece(index, each.connector_length, each.connector_mass, radius, 1.0, 1, True))
    return pieces


def usable_grids(segments: tuple[Segment, ...], grids: Mapping[int, float]) -> dict[int, float]:
    """Return those `grids` that give a trunk enough nodes. Each key is the node count of one segment."""
    return {count: tail for count, tail in grids.items() if count * len(segments) >= _FEWEST_NODES}


def total_mass(segments: tuple[Segment, ...]) -> float:
    """Return the mass of the segments with their connectors, in kg."""
    return sum(each.mass + each.connector_mass for each in segments)


@functools.lru_cache(64)
def segment_fields(segments: tuple[Segment, ...], count: int) -> dict[str, Any]:
    """Return the segments' parameters on `count` nodes each, under their names in `TrunkRecord`."""
    stiffness, rest = [], []
    for piece in pieces_of(segments, count):
        each = segments[piece.segment]
        turning = np.r_[np.broadcast_to(each.bending_stiffness, 2), each.torsional_stiffness] / each.length
        scale = piece.scale(legendre.gauss(piece.size)[0])[:, None] ** [4, 4, 4, 2]
        axial = min(each.axial_stiffness * each.length, RIGID * turning[0])  # More would only cost digits.
        stiffness.append(RIGID * turning[:1].repeat(4)[None] if piece.rigid else scale * [*turning, axial])
        bend = np.multiply(each.rest_curvature, each.length)
        rest.append(np.tile([*bend, 0.0, each.rest_extension], piece.size) * (not piece.rigid))
    action = np.concatenate([each.actions() for each in segments])
    return {
        "mass": total_mass(segments),
        "stiffness": np.concatenate(stiffness).ravel(),
        "rest": np.concatenate(rest),
        "gain": np.ones(len(action)),
        "action": action,
        "coupling": np.array([each.coupling for each in segments]),
        "residual": np.concatenate(
            [each.residual or np.zeros(4 * len(each.chamber_angles)) for each in segments]
        ).reshape(-1, 4),
    }


@functools.lru_cache(64)
def rod_of(segments: tuple[Segment, ...], count: int) -> Rod:
    """Return the constants of a row of segments, on `count` nodes each."""
    pieces = pieces_of(segments, count)
    edges = [0, *accumulate(piece.size for piece in pieces)]
    chambers = [0, *accumulate(len(each.chamber_angles) for each in segments)]
    nodes, pairs = Node.table(edges[-1]), Pair.table((edges[-1], edges[-1]))
    per_mass, length = 1 / (total_mass(segments) or 1.0), sum(piece.length for piece in pieces)
    for piece, first, last in zip(pieces, edges, edges[1:], strict=False):
        own, (at, weights) = np.s_[first:last], legendre.gauss(piece.size)
        mine, to_modes = nodes[own], legendre.to_series(piece.size)
        mine["first"], mine["last"], mine["segment"] = first, last, piece.segment
        mine["mode"] = -1 if piece.rigid else piece.segment * count + np.arange(count)
        if not piece.rigid:
            mine["first_chamber"], mine["last_chamber"] = chambers[piece.segment : piece.segment + 2]
            mine["last_coupled"] = chambers[min(piece.segment + 2, len(segments))]
        mine["lever"] = length - nodes["span"].sum() - piece.length * at
        mine["weight"], mine["span"], mine["share"] = weights, piece.length * weights, piece.length * weights / length
        mine["rotary"] = per_mass * piece.masses(at, weights) * (piece.radius * piece.scale(at)) ** 2 / 4
        mine["leverage"] = piece.scale(at)[:, None] ** [3, 3, 3, 2]

        # Each node lies within its own interval of the piece, which is as long as its weight.
        ends = weights.cumsum()
        halves = legendre.magnus(ends - weights, at, piece.size), legendre.magnus(at, ends, piece.size)
        pairs["turn"][own, own], pairs["lean"][own, own] = np.moveaxis(np.array(halves) @ to_modes, 0, -1)
        pairs["modes"][own, own] = to_modes
        pairs["integral"][own, own] = legendre.integrals(at, piece.size) @ to_modes
        pairs["integral"][last:, own] = weights

        fine, fine_weights = legendre.gauss(piece.size + 2)
        masses = piece.masses(fine, fine_weights)
        if not (piece.rigid or segments[piece.segment].connector_length):
            fine, masses = np.r_[fine, 1.0], np.r_[masses, segments[piece.segment].connector_mass]
        reach = np.tile(nodes["span"], (len(fine), 1))
        reach[:, own] = piece.length * legendre.integrals(fine, piece.size) @ to_modes
        nodes["moment"] += per_mass * masses @ reach
        pairs["inertia"] += per_mass * reach.T * masses @ reach
    pairs["slope"] = np.linalg.inv(pairs["integral"])
    return Rod(nodes, pairs)


def write_state(rod: Rod, trunks: Batch, count: int, state: State) -> None:
    """Put a state that `Trunk._state` has read on a grid of `count` nodes in each segment."""
    flexible = legendre.transformed(legendre.values(legendre.gauss(count)[0], count), resized(state.values, count))
    values = np.zeros((trunks.size, ROWS, 4, len(rod.nodes)))
    values[..., rod.nodes["mode"] >= 0] = flexible.swapaxes(2, 3).reshape(trunks.size, ROWS, 4, -1)
    values[:, RATE, :3] = legendre.transformed(rod.pairs["integral"], values[:, RATE, :3])
    rows = values.swapaxes(2, 3).reshape(trunks.size, ROWS, -1)
    trunks.write(state=rows[:, :3], slipped=rows[:, 3], memory=rows[:, 4:], step=state.step)
