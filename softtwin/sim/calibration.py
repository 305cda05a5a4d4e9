"""What a calibration leaves in a twin's file, beside the parameters themselves."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin.parameters import Angle, Parameters
from softtwin.sim.randomization import Randomization
from softtwin.units import SHOWN, Unit

Point = Annotated[tuple[float, float], Unit("m", "mm")]

_SLACK, _PRESSURE_SLACK = 0.1, 0.05
"""The shares of a range by which samples may leave it without a remark."""
_OUTLIERS = 0.002
"""The share of the samples at each end that are ignored."""


class FittedRange(Parameters):
    """The lowest and the highest of the inputs and poses that a twin was fitted on."""

    pressure: Annotated[tuple[float, float] | None, Unit("Pa", "kPa")] = None
    """Tasks and controllers stay below the second value. Raise it to let them go further."""
    payload: Annotated[tuple[float, float], Unit("kg", "g")] = (0.0, 0.0)
    angles: Annotated[tuple[tuple[float, float], ...], Unit("rad", "deg")] = ()
    """The range of each axis of a pose that is in angles, in the sensor's frame."""
    positions: Annotated[tuple[tuple[float, float], ...], Unit("m", "mm")] = ()
    """The range of each axis of a pose that is a position, in the sensor's frame."""

    def exceeded_by(self, pressures: ArrayLike, payload: ArrayLike | None, poses: ArrayLike | None) -> list[str]:
        """Describe each way in which samples leave the range. `poses` has shape (samples, axes), and may hold NaN."""
        found = []
        if self.pressure:
            found += _outside("pressure", "Pa", self.pressure, _PRESSURE_SLACK * np.ptp(self.pressure), pressures)
        found += _outside("payload", "kg", self.payload, _SLACK * np.ptp(self.payload) + 1e-6, payload)
        if poses is not None and (spans := self.angles or self.positions):
            unit, slack = "rad" if self.angles else "m", _SLACK * np.ptp(spans, axis=1).max()
            for axis, (span, values) in enumerate(zip(spans, np.transpose(poses), strict=True)):
                found += _outside("pose" if len(spans) == 1 else f"pose's axis {axis + 1}", unit, span, slack, values)
        return found


def _outside(name: str, si: str, span: tuple[float, float], slack: float, values: ArrayLike | None) -> list[str]:
    (low, high), values = span, np.ravel(np.nan if values is None else values)
    if not np.isfinite(values).any():
        return []
    least, most = np.nanquantile(values, [_OUTLIERS, 1 - _OUTLIERS])
    if low - slack <= least and most <= high + slack:
        return []
    unit, factor = SHOWN[si]
    reached = factor * (most if most - high > low - least else least)
    fitted = (
        f"{factor * low:z.3g} to {factor * high:z.3g} {unit}" if low < high else f"{factor * low:z.3g} {unit} alone"
    )
    return [f"The {name} reaches {reached:z.3g} {unit}, and the twin was fitted on {fitted}."]


class Rival(Parameters):
    """A black-box model that was fitted on the same data as the twin. `softtwin.lab.rivals` fits and runs it."""

    kind: Literal["linear", "polynomial", "regression", "arx"] = "linear"
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    degree: Annotated[int, Field(ge=1, le=9)] = 1
    """The most inputs in one product."""
    products: Literal["first", "last", "once"] = "first"
    """Whether products are taken before the past is, after it, or of the recent inputs only."""
    taps: Annotated[int, Field(ge=0, le=100)] = 0
    """The number of past values of each input. In an ARX model, the number of pairs of poles."""
    smooth: bool = True
    """Whether the past values come through first-order lags, and not from delays."""
    memory: Annotated[float, Unit("s"), Field(ge=0, le=1e3)] = 0.0
    """How far the past values reach. In an ARX model, the delay of the inputs."""
    step: Annotated[float, Unit("s", "ms"), Field(ge=1e-4)] = 0.02
    numbers: Annotated[str, Field(repr=False)] = ""
    """Its scales, poles and weights, as little-endian doubles in Base64."""


class Calibration(Parameters):
    """How the twin was fitted, and how its logs were measured. `range` and `uncertainty` change how a rig runs."""

    sources: tuple[str, ...] = ()
    origin: str = "real"
    """Origin of the data: simulated, virtual or real."""
    error: Annotated[float | None, Unit("rad", "deg"), Field(ge=0)] = None
    """RMS error of the pose on the data that were fitted."""
    tip_error: Annotated[float | None, Unit("m", "mm"), Field(ge=0)] = None
    """RMS distance from the measured tip on the data that were fitted."""
    undetermined: tuple[str, ...] = ()
    """Parameters that the data do not determine."""
    predicts_payload: bool = True
    """Whether what a payload does is known, from the robot's given size and mass or from payloads in the data."""
    clock_offset: Annotated[float, Unit("s", "ms")] = 0.0
    """How much later the logs' poses are than pose_sensor.delay explains."""
    command_offset: Annotated[float, Unit("s", "ms"), Field(ge=-0.02, le=0.02)] = 0.0
    """How much later than usual the logs' commands reached solenoid valves, which depends on the phase of the PWM."""
    base_position: Point = (0.0, 0.0)
    """Position of a beam's clamp, in the frame of the logs' tip_x and tip_y."""
    frame_angle: Angle = 0.0
    """Direction of the twin's x axis, in the frame of the logs' tip_x and tip_y."""
    frame_mirrored: bool = False
    """Whether the logs' tip_x and tip_y show a beam from its other side."""
    marker_offset: Point = (0.0, 0.0)
    """Offset from a beam's tip to the point that is tracked: along the beam, then across it."""
    markers: Annotated[tuple[tuple[float, ...], ...], Unit("m", "mm")] = ()
    """Place of each marker on the body: its distance along it from the base, then its offsets across it."""
    direction_offset: Annotated[tuple[float, float], Unit("rad", "deg")] = (0.0, 0.0)
    """What the logs' alpha and beta read when a trunk's tip points along z."""
    range: FittedRange | None = None
    """What the twin was fitted on."""
    uncertainty: Randomization = Randomization()
    """The spreads that randomize=True draws from."""
    rivals: tuple[Rival, ...] = ()
    """The black-box models that validate compares the twin with."""
