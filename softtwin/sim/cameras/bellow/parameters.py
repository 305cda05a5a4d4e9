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
    """The geometry of a bellow: cushions fanned about the arm's pivot, and joined around their openings."""

    cushions: Annotated[int, Field(ge=2, le=40)] = 12
    rest_angle: Annotated[Angle, Field(ge=math.radians(50), le=math.radians(120))] = math.radians(105)
    """The angle from the bottom layer to the top one when the link is straight."""
    radius: Length = 0.045
    """The distance from the pivot to the centre of an opening."""
    opening: Length = 0.027
    """The width w of an opening."""
    ring_width: Length = 0.0013
    """The width of the white ring around each opening."""
    dot_diameter: Length = 0.002
    """The diameter of the white dots on the top layer."""
    dot_pitch: Length = 0.005
    wrinkles: Distance = 0.0003
    """The amplitude of the wrinkles on the edge of a slack opening."""
    bulge: Distance = 0.0015
    """How far a taut bellow bows outwards."""
    taut_pressure: Annotated[Pressure, Field(gt=0)] = 25e3
    """The pressure at which the fabric is half taut."""
    shear: Annotated[float, Unit("m/N", "mm/N"), Field(ge=0)] = 3e-4
    """The sideways shift of the top layer per unit of force on the tip."""


class Camera(Parameters):
    """A monochrome camera in the bottom layer, with LEDs around it."""

    width: Annotated[int, Field(ge=16, le=640)] = 160
    height: Annotated[int, Field(ge=12, le=480)] = 120
    field_of_view: Annotated[Angle, Field(ge=0.2, le=2.6)] = math.radians(80)
    """The field of view across the image's width, which points away from the pivot."""
    offset: Distance = 0.008
    """The camera's distance from the opening's centre, away from the pivot (eta in the paper)."""
    tilt: Annotated[Angle, Field(ge=-1.2, le=1.2)] = math.radians(25)
    """The camera's tilt towards the pivot (rho in the paper)."""
    light: Annotated[float, Field(ge=0, le=100)] = 1.0
    """The LEDs' brightness, relative to nominal."""
    blur: Annotated[Angle, Field(ge=0)] = math.radians(1)
    """The angular width of the lens blur."""
    noise: Annotated[float, Field(ge=0, le=255)] = 2.0
    """The standard deviation of the pixel noise, in grey levels."""

    @property
    def pixel(self) -> float:
        """The width of a pixel divided by the focal length."""
        return 2 * math.tan(self.field_of_view / 2) / self.width


class BuildSpread(Parameters):
    """The manufacturing tolerances of the bellows, as ± limits. A fraction x scales a value by 1 − x to 1 + x."""

    mounting: Annotated[Angle, Field(ge=0, le=0.5)] = math.radians(2)
    """The error in the camera's orientation, about each of its axes."""
    position: Distance = 0.0003
    """The error in the camera's position, along each axis."""
    seams: Distance = 0.0002
    """The error in each opening's position, along each axis of its layer."""
    pattern: Spread = 0.15
    """The variation in ring width, ring brightness and dot size. The dot grid also shifts."""
    wrinkles: Spread = 0.5
    """The variation in wrinkle depth. Their positions differ in every build."""
    light: Spread = 0.25
    """The variation in the LEDs' brightness and uniformity."""
    blur: Spread = 0.5
    noise: Spread = 0.5


class Damage(Parameters):
    """Simulated faults of bellows A, B and C."""

    moved: Annotated[tuple[float, float, float], Unit("rad", "deg")] = (0.0, 0.0, 0.0)
    """The angle by which each camera has been knocked about its tilt axis."""
    crease: Annotated[tuple[Distance, Distance, Distance], Unit("m", "mm")] = (0.0, 0.0, 0.0)
    """How far a fold pulls the middle cushions inwards and sideways."""
    leak: tuple[Spread, Spread, Spread] = (0.0, 0.0, 0.0)
    """The fraction of the measured pressure that a leak loses before the bellow."""


class Vision(Parameters):
    """The parameters of the arm's synthetic cameras: the bellows, the optics, the timing and the tolerances."""

    build: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The build number. 0 is the nominal design, and any other is a sample within the spread."""
    bellow: Bellow = Bellow()
    camera: Camera = Camera()
    timing: Timing = Timing()
    spread: BuildSpread = BuildSpread()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.camera.offset < self.bellow.opening / 2 < self.bellow.radius:
            raise InvalidValueError("half of bellow.opening must lie between camera.offset and bellow.radius")
        return self
