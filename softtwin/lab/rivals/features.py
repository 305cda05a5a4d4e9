"""The features of the black-box models, each of which is a weighted sum of functions of its past inputs."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from softtwin.checks import Array
from softtwin.data.clocks import resample, usual_interval


class Form(NamedTuple):
    """The features of one model. The fields are those of `softtwin.sim.calibration.Rival`.

    With `poles`, it is an ARX model A(q) y = B(q) φ(u) that runs on its own outputs, where φ holds the products of
    the inputs. B/A is written in partial fractions, with one second-order section for each pair of poles. So the
    weights stay linear, and positive frequencies and dampings make the model stable.
    """

    degree: int = 1
    products: Literal["first", "last", "once"] = "first"
    taps: int = 0
    smooth: bool = True
    memory: float = 0.0
    poles: tuple[tuple[float, float], ...] = ()
    """The natural frequency in rad/s and the damping ratio of each pair of poles."""

    def __str__(self) -> str:
        if self.poles:
            return f"degree {self.degree}, order {2 * len(self.poles)}"
        past = f", {self.taps} {'lags' if self.smooth else 'samples'} over {self.memory:g} s" * bool(self.taps)
        return f"degree {self.degree}{past}"

    def size(self, inputs: int) -> int:
        """The number of features for this many inputs."""
        views = 1 + (2 * len(self.poles) or self.taps)
        if self.products == "last":
            return math.comb(inputs * views + self.degree, self.degree) - 1
        powers = math.comb(inputs + self.degree, self.degree) - 1
        return powers * views if self.products == "first" else inputs * views + powers - inputs

    def blocks(self, inputs: Array, step: float | None) -> Iterator[Array]:
        """Yield the features in blocks of shape (features, T), for inputs of shape (inputs, T) at even steps.

        Before the log began, the inputs were at their first values. If `step` is None, each row is at rest.
        """
        if self.poles and step:
            inputs = _delayed(inputs, self.memory / step)
        if self.products == "first":
            yield from self._views(np.vstack([inputs, *_products(inputs, self.degree)]), step)
            return
        views = list(self._views(inputs, step))
        yield from views
        recent = views[1 if self.poles else min(len(views) // 2, 2)]
        yield from _products(np.vstack(views) if self.products == "last" else recent, self.degree)

    def _views(self, values: Array, step: float | None) -> Iterator[Array]:
        """Yield the values, and then each of their filtered or delayed copies."""
        yield values
        first = values[:, :1]
        if step is None:
            yield from [values, 0 * values] * len(self.poles) or [values] * self.taps
        elif self.poles:
            for frequency, damping in self.poles:
                roots = np.exp(step * frequency * (-damping + np.array([1, -1]) * np.emath.sqrt(damping**2 - 1)))
                lower = [1.0, -roots.sum().real, roots.prod().real]
                position = signal.lfilter([sum(lower)], lower, values - first)
                yield first + position
                yield np.diff(position, prepend=0.0) * (max(2 * damping, 1.0) / min(step * frequency, 1.0))
        elif self.smooth:
            for constant in self.memory * np.logspace(-2, 0, self.taps):
                keep = math.exp(-step / constant)
                yield first + signal.lfilter([1 - keep], [1, -keep], values - first)
        else:
            for tap in range(1, self.taps + 1):
                yield _delayed(values, self.memory * tap / self.taps / step)


def _products(values: Array, degree: int) -> Iterator[Array]:
    """Yield the products of two up to `degree` rows, a few at a time."""
    for count in range(1, degree):
        for term in itertools.combinations_with_replacement(range(len(values)), count):
            yield values[term[-1] :] * values[list(term)].prod(axis=0)


def _delayed(values: Array, steps: float) -> Array:
    whole, share = divmod(steps, 1.0)
    index = np.arange(values.shape[1]) - int(whole)
    return np.asarray((1 - share) * values[:, index.clip(0)] + share * values[:, (index - 1).clip(0)])


class Gridded:
    """One log's inputs at even steps, from which features are computed and then read at the log's own times."""

    def __init__(self, time: Array | None, inputs: Array, step: float) -> None:
        self.step = None if time is None else step
        self._positions = np.arange(len(inputs), dtype=float) if time is None else (time - time[0]) / step
        if time is not None:
            if np.ptp(time) and (width := int(step / usual_interval(time))) > 1:  # Average a faster log.
                inputs = np.vstack([inputs[:1], ndimage.uniform_filter1d(inputs[1:], width, axis=0, mode="nearest")])
            inputs = resample(np.arange(math.ceil(self._positions[-1]) + 1.0), self._positions, inputs, bridge=True)
        self.inputs = np.ascontiguousarray(inputs.T)

    def at(self, values: Array, rows: NDArray[np.intp] | slice = slice(None)) -> Array:
        """Interpolate values of shape (N, steps) at the log's `rows`."""
        positions = self._positions[rows]
        index = np.floor(positions + 1e-6).astype(int)
        before, share = values[:, index], positions - index
        if share.max(initial=0.0) < 1e-6:
            return before
        return np.asarray(before + share * (values[:, np.minimum(index + 1, values.shape[1] - 1)] - before))
