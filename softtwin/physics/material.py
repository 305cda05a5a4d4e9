"""The material laws that every robot shares: a nonlinear pressure law, creep and hysteresis."""

from typing import Annotated

from pydantic import Field

from softtwin.compiled import Lanes, Real, Record, clip, inlined
from softtwin.parameters import Angle, Duration, Parameters

REFERENCE_PRESSURE = 100e3


class Material(Parameters):
    """How a robot departs from a linear spring driven by pressure. The defaults are ideal.

    With x = p / 100 kPa, a pressure acts as

        p (1 + quadratic x + cubic x² + quartic x³).

    A strain ε, which is an angle in every robot, meets the elastic stiffness times

        ε + creep (ε − relaxed) + hysteresis (ε − slipped),

    where `relaxed` follows ε with the lag `creep_time` (a standard linear solid), and `slipped` is dragged
    along `hysteresis_width` behind ε (a play operator). Both terms only take energy out. An equilibrium
    leaves them out: it is the fully relaxed pose at the middle of the hysteresis loop.
    """

    quadratic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure."""
    cubic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure squared."""
    quartic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure cubed: a wall that balloons."""
    creep: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness that relaxes away, as a fraction of the long-term stiffness."""
    creep_time: Annotated[Duration, Field(gt=0)] = 1.0
    """Time constant of the creep."""
    hysteresis: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness just after a reversal, as a fraction of the long-term stiffness."""
    hysteresis_width: Annotated[Angle, Field(ge=0)] = 0.0
    """Strain after a reversal at which the hysteresis starts to slip."""


class MaterialRecord(Record):
    """The fields of a `Material`, which every robot's record includes."""

    quadratic = cubic = quartic = creep = creep_time = hysteresis = hysteresis_width = Lanes()


@inlined
def effective_pressure(material: MaterialRecord, pressure: Lanes) -> Lanes:
    """Return the pressure that a linear robot would need for the same effect."""
    x = pressure * (1 / REFERENCE_PRESSURE)
    return pressure * (1.0 + x * (material.quadratic + x * (material.cubic + x * material.quartic)))


@inlined
def steepest_gain(material: MaterialRecord, pressure: Lanes) -> Lanes:
    """Return an upper bound on the slope of `effective_pressure`, up to this pressure."""
    x = pressure * (1 / REFERENCE_PRESSURE)
    return 1.0 + x * (2.0 * abs(material.quadratic) + x * (3.0 * abs(material.cubic) + 4.0 * x * abs(material.quartic)))


@inlined
def stress(material: MaterialRecord, strain: Lanes, relaxed: Lanes, slipped: Lanes) -> Lanes:
    """Return the restoring load divided by the elastic stiffness."""
    held = strain - slip(material, strain, slipped)
    return strain + material.creep * (strain - relaxed) + material.hysteresis * held


@inlined
def slip(material: MaterialRecord, strain: Lanes, slipped: Lanes) -> Lanes:
    """Return the play operator's state once the strain has moved to `strain`."""
    return clip(slipped, strain - material.hysteresis_width, strain + material.hysteresis_width)


@inlined
def relaxation(material: MaterialRecord, step: Real) -> Lanes:
    """Return the fraction of (strain − relaxed) that `relaxed` gains in one implicit time step."""
    return step / (material.creep_time + step)


@inlined
def stiffening(material: MaterialRecord) -> Lanes:
    """Return the stiffness against a sudden, small motion, divided by the long-term stiffness."""
    return 1.0 + material.creep + material.hysteresis
