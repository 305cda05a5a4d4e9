"""What a calibration leaves in a twin's file, beside the parameters themselves."""

from typing import Annotated

from pydantic import Field

from softtwin.parameters import Parameters
from softtwin.sim.randomization import Randomization
from softtwin.units import Unit

Point = Annotated[tuple[float, float], Unit("m", "mm")]


class Calibration(Parameters):
    """How the twin was fitted, and how its logs were measured. Only `uncertainty` changes how a rig runs."""

    sources: tuple[str, ...] = ()
    origin: str = "real"
    """Origin of the data: simulated, virtual or real."""
    error: Annotated[float | None, Unit("rad", "deg"), Field(ge=0)] = None
    """RMS error of the pose on the data that were fitted."""
    undetermined: tuple[str, ...] = ()
    """Parameters that the data do not determine."""
    clock_offset: Annotated[float, Unit("s", "ms")] = 0.0
    """How much later the logs' poses are than pose_sensor.delay explains."""
    base_position: Point = (0.0, 0.0)
    """Position of a beam's clamp, in the frame of the logs' tip_x and tip_y."""
    marker_offset: Point = (0.0, 0.0)
    """Offset from a beam's tip to the point that is tracked: along the beam, then across it."""
    uncertainty: Randomization = Randomization()
    """The spreads that randomize=True draws from."""
