"""A round tube with bores that lie off its centre.

Pressure P in a bore of area A stretches the tube by the force P A on the end cap, at the bore's distance e from the
neutral axis. It also pushes on the bore's wall, and a wall that widens pulls the tube shorter. By the reciprocal
theorem the moment is the change of the bore's volume with the curvature:

    c = A e              if fibres keep the bore from widening,
    c = A e (1 − 2 ν)    if nothing does.

Silicone has ν near 1/2, so a plain tube of it hardly bends until its bore swells.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.parameters import Length
from softtwin.physics.design.base import POISSON, Design, Drawing, Section, arc
from softtwin.units import Unit

_MOST_SWELLING = 0.6
"""The highest working pressure of a plain tube, as a fraction of that at which its thinnest wall balloons."""


class Tube(Design):
    """A round tube with one off-centre bore, or with several around its axis. Each bore is a chamber.

    By default, fibres or a sleeve around each bore keep it from widening. For a plain tube, give `reinforced=False` and
    a `working_pressure`.
    """

    kind: Literal["tube"] = "tube"
    outer_radius: Length
    bore_radius: Length
    bore_offset: Annotated[float, Unit("m", "mm"), Field(ge=0)]
    """Distance from the tube's axis to the centre of each bore."""
    bores: Annotated[int, Field(ge=1, le=8)] = 1
    """Number of bores, spaced evenly. A trunk's segment usually has three."""
    reinforced: bool = True
    """Whether fibres or a sleeve around each bore keep it from widening."""
    working_pressure: Annotated[float | None, Unit("Pa", "kPa"), Field(gt=0)] = None
    """Pressure at which the gain of a plain tube is right. It bends about as the square of the pressure."""

    def section(self) -> Section:
        """Return the properties of its cross-section."""
        radius, bore, offset, count = self.outer_radius, self.bore_radius, self.bore_offset, self.bores
        whole, hole = math.pi * radius**2, math.pi * bore**2
        share, centers = count * hole / whole, self._centers()
        # Rubber beside a wound bore cannot contract freely, which acts as if the bore held this part of the modulus.
        filling = (1 - share) / 3 * self.reinforced
        missing = (1 - filling) * hole
        axial = whole - count * missing
        neutral = -missing * centers.sum(axis=0) / axial
        own = (whole * radius**2 - (1 - 2 * filling) * count * hole * bore**2) / 4
        about_y, about_x = own - missing * (centers**2).sum(axis=0) - axial * neutral**2
        # Shear flows around a hole, which costs up to twice the hole's own share of the polar moment.
        torsion = (whole * radius**2 - count * hole * bore**2) / 2 - count * hole * offset**2 * self._detour(share)
        force = hole * (1.0 if self.reinforced else self._plain_share())
        moment = force * (offset - neutral[0])
        return Section(radius, whole - count * hole, hole, (about_x, about_y), torsion, axial, moment, force, count)

    def drawing(self) -> Drawing:
        """Return the outlines that `softtwin.plot` draws. The first bore is at the bottom."""
        bores = [arc(self.bore_radius, (y, -x)) for x, y in self._centers()]
        return Drawing([arc(self.outer_radius)], bores, bores * self.reinforced)

    def highest_pressure(self, length: float | str) -> float:
        """Return the pressure in Pa up to which the guess means anything. A plain tube's is its working pressure."""
        return self.working_pressure or super().highest_pressure(length)

    def _centers(self) -> Array:
        angles = math.tau * np.arange(self.bores) / self.bores
        return self.bore_offset * np.column_stack([np.cos(angles), np.sin(angles)])

    def _detour(self, share: float) -> float:
        return 2 / (1 - share) if self.bores == 1 else 2 / (1 + share / 2)

    def _ballooning_pressure(self) -> float:
        """The pressure at which a neo-Hookean tube that has the thinnest wall all round swells without limit."""
        return self.rubber.modulus / 3 * math.log((self.outer_radius - self.bore_offset) / self.bore_radius)

    def _plain_share(self) -> float:
        """Return the part of the cap's force that stretches a plain tube, at its working pressure.

        The second term is the wall's hoop strain, which is exact to second order for a concentric tube. Its growth
        towards ballooning was fitted to finite elements.
        """
        pressure, bore = self.working_pressure or 0.0, self.bore_radius / (self.outer_radius - self.bore_offset)
        hoop_strain = 1.5 * pressure / (self.rubber.modulus * (1 - bore**2))
        return 1 - 2 * POISSON + hoop_strain / (1 - pressure / self._ballooning_pressure())

    @model_validator(mode="after")
    def _can_be_cast(self) -> Self:
        if self.bore_offset + self.bore_radius >= self.outer_radius * (1 - 1e-9):
            raise InvalidValueError(
                f"the bore breaks through the wall: bore_offset + bore_radius is "
                f"{1e3 * (self.bore_offset + self.bore_radius):g} mm, and must be below the outer_radius of "
                f"{1e3 * self.outer_radius:g} mm"
            )
        if self.bores > 1 and (room := self.bore_offset * math.sin(math.pi / self.bores)) <= self.bore_radius:
            raise InvalidValueError(
                f"the {self.bores} bores overlap: give a larger bore_offset, or a bore_radius below {1e3 * room:.3g} mm"
            )
        if self.reinforced != (self.working_pressure is None):
            raise InvalidValueError(
                "give working_pressure together with reinforced=False: a plain tube bends only as its bore swells, so "
                "its gain depends on the pressure"
            )
        pressure, limit = self.working_pressure, self._ballooning_pressure()
        if pressure and pressure > _MOST_SWELLING * limit:
            raise InvalidValueError(
                f"this plain tube balloons at about {limit / 1e3:.3g} kPa: working_pressure must be below "
                f"{_MOST_SWELLING * limit / 1e3:.3g} kPa"
            )
        if pressure and pressure < 1e-3 * limit:
            raise InvalidValueError(
                f'a working_pressure of {pressure:g} Pa does not swell this tube: did you mean "{pressure:g} kPa"?'
            )
        return self
