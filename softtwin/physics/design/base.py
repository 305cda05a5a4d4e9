"""What every design has: a material, and the properties of its cross-section that a rod model needs."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError, unknown
from softtwin.parameters import Length, Parameters, unit_of
from softtwin.physics.design.silicones import SILICONES, Silicone
from softtwin.units import Unit

POISSON = 0.49
"""Poisson's ratio of silicone, which is assumed."""
INEXTENSIBLE = 100
"""How many times stiffer a strain-limiting layer is assumed to make a body in extension."""

_LEAST_MODULUS = 1e3
_WIDEST, _LONGEST = 0.5, 5.0
"""The limits in m of a cross-section's dimensions and of a length. A size beyond them was meant in mm."""
_MOST_MASS = 100
"""How many times the design's mass a weighed one may be. A mass beyond that was meant in g."""


class Section(NamedTuple):
    """The geometry of a design as a rod sees it, in m. The first chamber lies along +x, and bends it about y."""

    radius: float
    """Half of the body's thickness in the plane of bending."""
    area: float
    """The rubber's volume for each unit of length."""
    chamber_area: float
    """One chamber's volume for each unit of length."""
    bending: tuple[float, float]
    """The bending stiffnesses about x and about y, divided by Young's modulus."""
    torsion: float
    """The torsional stiffness divided by the shear modulus."""
    axial: float
    """The axial stiffness divided by Young's modulus."""
    moment: float
    """The bending moment for each unit of one chamber's pressure."""
    force: float
    """The force that stretches the body, for each unit of one chamber's pressure."""
    chambers: int = 1


class Drawing(NamedTuple):
    """The outlines of a design in m, each of shape (n, 2). It bends towards the top of the drawing."""

    rubber: list[Array]
    air: list[Array]
    fibres: list[Array]
    """The windings and the strain-limiting layer, as lines."""


class Design(Parameters):
    """The base class of `Tube`, `HalfRound` and `PneuNet`: a cross-section and its material.

    Give the name of a `silicone`, or a `modulus` and a `density`. Either of those also replaces a silicone's own value.
    """

    kind: str
    silicone: str | None = None
    """Name of the material, from `SILICONES`."""
    modulus: Annotated[float | None, Unit("Pa", "kPa"), Field(gt=0)] = None
    """Young's modulus at small strains."""
    density: Annotated[float | None, Unit("kg/m^3"), Field(gt=0)] = None
    """Density of the rubber."""

    @property
    def rubber(self) -> Silicone:
        """The modulus and the density in use."""
        if self.silicone is not None and self.silicone not in SILICONES:
            error = unknown("silicone", self.silicone, SILICONES)
            raise InvalidValueError(f"{error}. For another rubber, give its modulus and density instead")
        named = SILICONES.get(self.silicone or "", Silicone(0.0, 0.0))
        return Silicone(self.modulus or named.modulus, self.density or named.density)

    @abstractmethod
    def section(self) -> Section:
        """Return the properties of its cross-section."""

    @abstractmethod
    def drawing(self) -> Drawing:
        """Return the outlines that `softtwin.plot` draws."""

    def chamber_volume(self, length: float | str) -> float:
        """Return the volume in m³ of one chamber of this length, at rest."""
        return self.section().chamber_area * checked_length(length)

    def highest_pressure(self, length: float | str) -> float:
        """Return the pressure in Pa up to which the guess means anything.

        That is where a body of this length has bent by three quarters of a turn, or its back has stretched by half. It
        says nothing of the pressure at which a real one bursts.
        """
        section = self.section()
        bending = section.moment / section.bending[1]
        stretch = section.force / section.axial + 2 * section.radius * bending
        return self.rubber.modulus / max(bending * checked_length(length) / (1.5 * math.pi), stretch / 0.5)

    def beam_fields(self, length: float | str) -> dict[str, Any]:
        """Return the fields of a `Beam` of this length, which the first chamber bends."""
        section, (modulus, density), length = self.section(), self.rubber, checked_length(length)
        return {
            "length": length,
            "radius": section.radius,
            "mass": density * section.area * length,
            "bending_stiffness": modulus * section.bending[1],
            "moment_per_pressure": section.moment,
        }

    def segment_fields(self, length: float | str, taper: float = 1.0) -> dict[str, Any]:
        """Return the fields of a `Segment` of this length, which has this cross-section at its base."""
        section, modulus, fields = self.section(), self.rubber.modulus, self.beam_fields(length)
        about_x, about_y = (modulus * each for each in section.bending)
        return fields | {
            "mass": fields["mass"] * mean_area(taper),
            "bending_stiffness": about_y if math.isclose(about_x, about_y) else (about_x, about_y),
            "torsional_stiffness": modulus / (2 + 2 * POISSON) * section.torsion,
            "axial_stiffness": modulus * section.axial,
            "chamber_angles": tuple(
                math.remainder(math.tau * k / section.chambers, math.tau) for k in range(section.chambers)
            ),
            "force_per_pressure": section.force,
        }

    @model_validator(mode="after")
    def _has_a_material(self) -> Self:
        if not all(self.rubber):
            raise InvalidValueError(f"give a modulus and a density, or a silicone: one of {', '.join(SILICONES)}")
        if self.rubber.modulus < _LEAST_MODULUS or self.rubber.density < 10:
            raise InvalidValueError(
                f"no rubber has a modulus of {self.rubber.modulus:g} Pa and a density of {self.rubber.density:g} "
                'kg/m³: give SI values, or text such as "0.6 MPa"'
            )
        return self

    @model_validator(mode="after")
    def _is_in_metres(self) -> Self:
        for name, size in self:
            if size and (unit := unit_of(type(self).model_fields[name])) and unit.si == "m":
                _check_size(name, size, _WIDEST)
        return self


class _Size(Parameters):
    length: Length


def checked_length(length: Any) -> float:
    """Return the length of a body in m, from a number or from text with a unit."""
    metres = _Size(length=length).length
    _check_size("length", metres, _LONGEST)
    return metres


def checked_design(design: Any) -> Design:
    """Return `design`, if it is one."""
    if not isinstance(design, Design):
        raise InvalidValueError(f"a design must be a Tube(...), a HalfRound(...) or a PneuNet(...), got {design!r:.80}")
    return design


def joined(fields: dict[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Add the user's fields to a design's. It refuses a bare number that was plainly meant in degrees or in grams."""
    limits = {"base_angle": (math.tau, "rad", "deg"), "mass": (_MOST_MASS * fields["mass"], "kg", "g")}
    for name, (most, si, meant) in limits.items():
        if isinstance(value := others.get(name), int | float) and abs(value) > most:
            raise InvalidValueError(f'{name} = {value:g} would be in {si}: did you mean "{value:g} {meant}"?')
    return fields | dict(others)


def mean_area(taper: float) -> float:
    """Return the mean cross-section of a tapered body, as a fraction of that at its base."""
    taper = checks.positive("taper", taper)
    return (1 + taper + taper**2) / 3


def arc(radius: float, center: tuple[float, float] = (0.0, 0.0), start: float = 0.0, stop: float = math.tau) -> Array:
    """Return points along a circle, of shape (n, 2)."""
    angles = np.linspace(start, stop, 97)
    return np.asarray(center + radius * np.column_stack([np.cos(angles), np.sin(angles)]))


def _check_size(name: str, metres: float, limit: float) -> None:
    if metres >= limit:
        raise InvalidValueError(
            f'{name} is {metres:g} m, and a design takes less than {limit:g} m: did you mean "{metres:g} mm"?'
        )
