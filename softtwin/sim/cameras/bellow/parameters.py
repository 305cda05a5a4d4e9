"""The parameters of the arm's bellows and of the camera inside each.

Hofer et al. give the number of cushions, the dots' size, the tilt and the resolution. All else is assumed.
"""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from softtwin.errors import InvalidValueError
from softtwin.parameters import Angle, Length, Parameters, Pressure
from softtwin.sim.cameras.filming import Timing
from softtwin.sim.randomization import Spread
from softtwin.units import Unit

Distance = Annotated[float, Unit("m", "mm"), Field(ge=0)]


class Bellow(Parameters):
    """A fan of cushions about the arm's pivot, joined around their openings."""

    cushions: Annotated[int, Field(ge=2, le=40)] = 12
    rest_angle: Annotated[Angle, Field(ge=math.radians(50), le=math.radians(120))] = math.radians(105)
    """From the bottom layer to the top one, with the link straight."""
    radius: Length = 0.045
    """From the pivot to the middle of an opening."""
    opening: Length = 0.027
    """The width w of an opening."""
    ring_width: Length = 0.0013
    """Of the white ring around each opening."""
    dot_diameter: Length = 0.002
    """Of the white dots on the top layer."""
    dot_pitch: Length = 0.005
    wrinkles: Distance = 0.0003
    """How far the edge of a slack opening waves in and out."""
    bulge: Distance = 0.0015
    """How far a taut bellow bows outwards."""
    taut_pressure: Annotated[Pressure, Field(gt=0)] = 25e3
    """At which the fabric is half taut."""
    shear: Annotated[float, Unit("m/N", "mm/N"), Field(ge=0)] = 3e-4
    """How far a push on the tip shifts the top layer, through the soft joint."""


class Camera(Parameters):
    """A monochrome camera in the bottom layer, with LEDs around it."""

    width: Annotated[int, Field(ge=16, le=640)] = 160
    height: Annotated[int, Field(ge=12, le=480)] = 120
    field_of_view: Annotated[Angle, Field(ge=0.2, le=2.6)] = math.radians(80)
    """Across the width, which runs from the pivot outwards."""
    offset: Distance = 0.008
    """Eta: from the middle of the opening, away from the pivot."""
    tilt: Annotated[Angle, Field(ge=-1.2, le=1.2)] = math.radians(25)
    """Rho: towards the pivot."""
    light: Annotated[float, Field(ge=0, le=100)] = 1.0
    """The LEDs' brightness, over the usual."""
    blur: Annotated[Angle, Field(ge=0)] = math.radians(1)
    """The angle over which the lens smears an edge."""
    noise: Annotated[float, Field(ge=0, le=255)] = 2.0
    """Standard deviation of a pixel, in grey levels."""

    @property
    def pixel(self) -> float:
        """A pixel's width over the focal length."""
        return 2 * math.tan(self.field_of_view / 2) / self.width


class BuildSpread(Parameters):
    """How far each bellow of a build may stray, either way. A share x scales by 1 − x to 1 + x."""

    mounting: Annotated[Angle, Field(ge=0, le=0.5)] = math.radians(2)
    """About each of the camera's three axes."""
    position: Distance = 0.0003
    """Of the camera, along each axis."""
    seams: Distance = 0.0002
    """Of each opening, along each axis of its layer."""
    pattern: Spread = 0.15
    """Each ring's width and whiteness, and the dots' size. The dots' grid also shifts."""
    wrinkles: Spread = 0.5
    """Their depth. Every build has them in other places."""
    light: Spread = 0.25
    """The LEDs' brightness, and how uneven it is."""
    blur: Spread = 0.5
    noise: Spread = 0.5


class Damage(Parameters):
    """Faults of bellows A, B and C."""

    moved: Annotated[tuple[float, float, float], Unit("rad", "deg")] = (0.0, 0.0, 0.0)
    """How far the camera has been knocked, about the axis of its tilt."""
    crease: Annotated[tuple[Distance, Distance, Distance], Unit("m", "mm")] = (0.0, 0.0, 0.0)
    """How far a fold pulls the middle cushions inwards and aside."""
    leak: tuple[Spread, Spread, Spread] = (0.0, 0.0, 0.0)
    """Share of the pressure that a leak drops along the tube from the sensor to the bellow."""


class Vision(Parameters):
    """What the arm's cameras see, and when."""

    build: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """0 is made exactly as drawn. Any other number is one build within the spread."""
    bellow: Bellow = Bellow()
    camera: Camera = Camera()
    timing: Timing = Timing()
    spread: BuildSpread = BuildSpread()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.camera.offset < self.bellow.opening / 2 < self.bellow.radius:
            raise InvalidValueError("half of bellow.opening must lie between camera.offset and bellow.radius")
        return self
