"""A small learned correction to a twin's pose, for the pattern that its physics leaves in real data.

The inputs z are each chamber's pressure behind two first-order lags, which are its memory, and the pose of the
physics. The correction is a sum of Gaussian radial basis functions,

    Σ weight exp(−|z / scale − center|²),

whose centres lie among the fitted samples. It fades out from one to two times its `reach` from the nearest centre, so
it is zero wherever the robot has left the states that were fitted.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from softtwin.checks import Array
from softtwin.compiled import (
    Blocks,
    Lanes,
    block,
    clip,
    decay,
    floor,
    inlined,
    kernel,
    minimum,
    on_arrays,
    scratch,
    sqrt,
    where,
)
from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters
from softtwin.physics.air.flow import LAGS, AirRecord
from softtwin.sim.readout import FINE, PoseSensorRecord, write_reading
from softtwin.units import Unit

Rows = tuple[tuple[float, ...], ...]


class LearnedResidual(Parameters):
    """A correction that calibration has learned. Delete this table from the file to run the physics alone."""

    lags: Annotated[tuple[float, float], Unit("s")]
    """Time constants of the two lags on each pressure."""
    scales: tuple[float, ...]
    """Width of the basis functions along each input, in SI: the pressures behind each lag, then the pose."""
    reach: float
    """Distance from the nearest centre, in those widths, at which the correction starts to fade."""
    centers: Rows
    """Centre of each basis function, in those widths."""
    weights: Rows
    """Weight of each basis function on each column of a log's outputs, in SI. The pose comes first."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        agree = {len(row) for row in self.centers} == {len(self.scales)} and len(self.weights) == len(self.centers)
        if not (
            agree and len({len(row) for row in self.weights}) == 1 and min(*self.lags, *self.scales, self.reach) > 0
        ):
            raise InvalidValueError("its sizes do not agree, or a lag or a scale is not above zero: calibrate again")
        return self

    def __call__(self, inputs: Array) -> Array:
        """The corrections (rows, outputs) for inputs of shape (rows, scales)."""
        return basis(inputs / self.scales, np.array(self.centers), self.reach) @ self.weights

    def tables(self, chambers: int, axes: int, dt: float) -> tuple[Array, Array, Array, Array, float]:
        """The arguments of `add_residual`, for a rig whose steps take `dt`."""
        if len(self.scales) != LAGS * chambers + axes or len(self.weights[0]) < axes:
            raise InvalidValueError("the twin's [learned] table is of a robot with other chambers or axes: delete it")
        shares = -np.expm1(-dt / np.array(self.lags))
        return shares, 1 / np.array(self.scales), np.array(self.centers), np.array(self.weights), self.reach


def basis(scaled: Array, centers: Array, reach: float) -> Array:
    """The value of each basis function at each row of scaled inputs, with the fading applied."""
    squares = squared_distances(scaled, centers)
    return np.asarray(np.exp(-squares) * on_arrays(_fade)(squares.min(axis=1, keepdims=True), reach))


def squared_distances(points: Array, centers: Array) -> Array:
    """The squared distance from each point to each centre."""
    return np.maximum((points**2).sum(axis=1)[:, None] + (centers**2).sum(axis=1) - 2 * points @ centers.T, 0.0)


@inlined
def _fade(square: Lanes, reach: float) -> Lanes:
    """The share of the correction that is left at this squared distance from the nearest centre."""
    inside = clip(2.0 - sqrt(square) / reach, 0.0, 1.0)
    return inside * inside * (3.0 - 2.0 * inside)


@kernel
def add_residual(
    start: int,
    stop: int,
    airs: Blocks[AirRecord],
    sensors: Blocks[PoseSensorRecord],
    shares: Array,
    per_scale: Array,
    centers: Array,
    weights: Array,
    reach: float,
    rate: float,
    out: Array,
) -> int:
    """Advance the lags by one control step, correct the pose that the step has sampled, and write the reading again."""
    for index in range(start, stop):
        air, sensor = block(airs, index), block(sensors, index)
        pressures, pose = scratch(air.lagged), scratch(sensor.true)
        chambers = len(air.pressure)
        for lag in range(LAGS):
            for i in range(chambers):
                air.lagged[lag, i] += shares[lag] * (air.pressure[i] - air.lagged[lag, i])
                pressures[lag, i] = air.lagged[lag, i] * per_scale[lag * chambers + i]
        for k in range(len(pose)):
            pose[k], sensor.correction[k] = sensor.true[k] * per_scale[LAGS * chambers + k], 0.0
        nearest = 0.0 * pose[0] + 1e30
        for term in range(len(centers)):
            square = 0.0 * pose[0]
            for lag in range(LAGS):
                for i in range(chambers):
                    away = pressures[lag, i] - centers[term, lag * chambers + i]
                    square += away * away
            for k in range(len(pose)):
                away = pose[k] - centers[term, LAGS * chambers + k]
                square += away * away
            value, nearest = decay(square), minimum(nearest, square)
            for k in range(len(pose)):
                sensor.correction[k] += weights[term, k] * value
        # A pose that is a whole step late or more comes out of the history, and so gets its correction there.
        prompt = floor(sensor.delay * rate) == 0.0
        for k in range(len(pose)):
            sensor.correction[k] *= _fade(nearest, reach)
            sensor.history[0, k] += sensor.correction[k]
            sensor.measured[k] += where(prompt, sensor.correction[k], 0.0)
        write_reading(air, sensor, rate, out, index)
    return FINE
