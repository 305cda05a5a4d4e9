"""The material laws that every robot shares: nonlinear pressure and stiffness, creep, hysteresis and friction."""

from typing import Annotated, Any

from pydantic import Field

from softtwin.compiled import (
    Flags,
    Lanes,
    Lanes2D,
    Real,
    Record,
    clip,
    decay,
    inlined,
    maximum,
    minimum,
    on_arrays,
    where,
)
from softtwin.parameters import Angle, Duration, Parameters
from softtwin.units import Unit

REFERENCE_PRESSURE = 100e3
MEMORIES = 3
_SLOW, _WIDE, _FRICTION = range(MEMORIES)
"""The rows of a robot's `memory`, which holds the states of the slow creep, the second hysteresis and the friction."""
_STICKING = 3.0
"""The stiffness that friction adds before it slips, as a multiple of the long-term stiffness."""


class Material(Parameters):
    """A robot's creep, hysteresis and nonlinear response to pressure. The defaults give an ideal linear spring.

    With x = p / 100 kPa, a pressure acts as

        p (1 + quadratic x + cubic x² + quartic x³).

    A strain ε, which is an angle in every robot, meets the elastic stiffness times

        ε + creep (ε − relaxed) + hysteresis (ε − slipped),

    where `relaxed` follows ε with the lag `creep_time` (a standard linear solid), and `slipped` is dragged
    along `hysteresis_width` behind ε (a play operator). The slow creep and the second hysteresis add one more
    term of each kind, and `friction` is a stiff play operator. All of these only take energy out. An equilibrium leaves
    them out: it is the fully relaxed pose at the middle of the hysteresis loop.

    The stiffness against a bend may change with its size, from 1 at rest towards `final_stiffness`:

        final_stiffness + (1 − final_stiffness) exp(−|ε| / transition_strain).
    """

    quadratic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure."""
    cubic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure squared."""
    quartic: float = 0.0
    """Relative gain added at 100 kPa, in proportion to the pressure cubed: a wall that balloons."""
    law_limit: Annotated[float | None, Unit("Pa", "kPa"), Field(gt=0)] = None
    """Pressure beyond which the relative gain stays as it is, because the polynomial was not fitted there."""
    creep: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness that relaxes away, as a fraction of the long-term stiffness."""
    creep_time: Annotated[Duration, Field(gt=0)] = 1.0
    """Time constant of the creep."""
    hysteresis: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness just after a reversal, as a fraction of the long-term stiffness."""
    hysteresis_width: Annotated[Angle, Field(ge=0)] = 0.0
    """Strain after a reversal at which the hysteresis starts to slip."""
    final_stiffness: Annotated[float, Field(ge=1e-4, le=100)] = 1.0
    """Stiffness at large bends, as a fraction of that at rest. Near 0 it gives a ballooning plateau."""
    transition_strain: Annotated[Angle, Field(gt=0)] = 1.0
    """Bend at which the stiffness has gone 63 % of the way to final_stiffness."""
    slow_creep: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness that relaxes away over slow_creep_time, as a fraction of the long-term stiffness."""
    slow_creep_time: Annotated[Duration, Field(gt=0)] = 10.0
    """Time constant of the slow creep."""
    second_hysteresis: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Extra stiffness after a reversal that slips at second_hysteresis_width."""
    second_hysteresis_width: Annotated[Angle, Field(ge=0)] = 0.0
    """Strain after a reversal at which the second hysteresis starts to slip."""
    friction: Annotated[Angle, Field(ge=0)] = 0.0
    """Largest strain that dry friction can hold against the spring."""

    @property
    def remembers(self) -> bool:
        """Whether it has any of the terms whose states are in a robot's `memory`."""
        return bool(self.slow_creep or self.second_hysteresis or self.friction)

    @property
    def law_reach(self) -> float:
        """The `law_limit` in Pa, or a number above any pressure."""
        return self.law_limit or 1e30

    def effective(self, pressure: Any) -> Any:
        """Return the pressure that a linear robot would need for the same effect, for a number or an array."""
        if self.law_limit is None:  # One number is much quicker without NumPy's clip.
            return pressure * _relative_gain(self, pressure)
        return on_arrays(effective_pressure)(self, pressure)

    def fields(self) -> dict[str, float]:
        """Return the parameters under their names in `MaterialRecord`."""
        return {
            **{name: value for name, value in self if name != "law_limit"},
            "remembers": self.remembers,
            "law_reach": self.law_reach,
        }


class MaterialRecord(Record):
    """The fields of a `Material`, which every robot's record includes."""

    quadratic = cubic = quartic = creep = creep_time = hysteresis = hysteresis_width = Lanes()
    final_stiffness = transition_strain = slow_creep = slow_creep_time = Lanes()
    second_hysteresis = second_hysteresis_width = friction = remembers = law_reach = Lanes()


@inlined
def effective_pressure(material: MaterialRecord, pressure: Lanes) -> Lanes:
    """Return the pressure that a linear robot would need for the same effect."""
    return pressure * _relative_gain(material, clip(pressure, -material.law_reach, material.law_reach))


@inlined
def _relative_gain(material: Any, pressure: Any) -> Any:
    x = pressure * (1 / REFERENCE_PRESSURE)
    return 1.0 + x * (material.quadratic + x * (material.cubic + x * material.quartic))


@inlined
def steepest_gain(material: MaterialRecord, pressure: Lanes) -> Lanes:
    """Return an upper bound on the slope of `effective_pressure`, up to this pressure."""
    x = minimum(pressure, material.law_reach) * (1 / REFERENCE_PRESSURE)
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
    sticking = material.friction / (material.friction + 0.01)  # Its force is bounded, so a part keeps steps stable.
    remembered = material.slow_creep + material.second_hysteresis + sticking
    return maximum(material.final_stiffness, 1.0) + material.creep + material.hysteresis + remembered


@inlined
def softest(material: MaterialRecord) -> Lanes:
    """Return the least long-term stiffness at any bend, divided by that at rest."""
    return minimum(material.final_stiffness, 1.0)


@inlined
def stiffness_change(final: Lanes, transition: Lanes, size: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return what a bend of this size adds to the secant stiffness, to the tangent stiffness and to the energy.

    Each is divided by the stiffness at rest.
    """
    x = maximum(size / transition, 1e-5)
    left, change = decay(x), final - 1.0
    energy = 0.5 * size * size - transition * transition * (x - 1.0 + left)
    return change * (1.0 - (1.0 - left) / x), change * (1.0 - left), change * energy


@inlined
def secant_change(material: MaterialRecord, size: Lanes) -> Lanes:
    """Return what a bend of this size adds to the secant stiffness, divided by the stiffness at rest."""
    return stiffness_change(material.final_stiffness, material.transition_strain, size)[0]


@inlined
def remembered_stress(material: MaterialRecord, strain: Lanes, memory: Lanes2D, k: int) -> Lanes:
    """Return the load of the terms in column `k` of `memory`, divided by the elastic stiffness."""
    width, grip = material.second_hysteresis_width, material.friction
    held = material.second_hysteresis * clip(strain - memory[_WIDE, k], -width, width)
    held += clip(_STICKING * (strain - memory[_FRICTION, k]), -grip, grip)
    return held + material.slow_creep * (strain - memory[_SLOW, k])


@inlined
def remember(material: MaterialRecord, strain: Lanes, memory: Lanes2D, k: int, step: Real, moved: Flags) -> None:
    """Update column `k` of `memory` in the lanes that have `moved` to `strain` in this time step."""
    gained = where(moved, step / (material.slow_creep_time + 0.5 * step), 0.0)
    memory[_SLOW, k] += minimum(gained, 1.0) * (strain - memory[_SLOW, k])
    for row, width in ((_WIDE, material.second_hysteresis_width), (_FRICTION, material.friction * (1 / _STICKING))):
        memory[row, k] = where(moved, clip(memory[row, k], strain - width, strain + width), memory[row, k])
