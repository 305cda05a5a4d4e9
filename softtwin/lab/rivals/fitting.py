"""Fitting black-box models to logs, with their forms and ridges chosen by blocked cross-validation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from softtwin.checks import Array
from softtwin.data.clocks import usual_interval
from softtwin.lab.rivals.features import Form, Gridded

Log = tuple[Array | None, Array, Array]
"""A log's times (T,) or None for static poses, its inputs (T, inputs) and its outputs (T, outputs), with any NaN."""

_RIDGES: Array = 10.0 ** np.arange(-10.0, 1.0, dtype=np.float64)
_FOLDS, _BLOCKS, _MOST_FOLDS = 4, 16, 8
_MOST_ROWS, _MOST_FEATURES = 5000, 400
_MOST_STEPS, _USUAL_STEP = 12_000, 0.02
"""A log with more than this many rows is averaged over longer steps, up to this many seconds."""
_WORK = 9e9
"""The multiplications that the search for a regression may take. A count, unlike a time, repeats exactly."""
_LONG_MEMORY_MARGIN = 1.15
"""A memory that is longer than a left-out block is hardly tested by it, so its RMS error counts this many times."""
_MEMORIES = 0.1, 0.3, 1.0, 3.0, 10.0
_TAPS = (3, True), (5, True), (8, True), (16, True), (5, False), (12, False), (20, False), (100, False)
_PRODUCTS = "first", "last", "once"
_MOST_POLE_PAIRS, _POLE_FEATURES = 3, 40


class Model(NamedTuple):
    """A fitted model. Call it with a log's times and inputs for the outputs that it predicts from those alone."""

    form: Form
    step: float
    scales: Array
    """What each input is divided by."""
    weights: Array
    """One row for each feature, and a last row for the offset."""

    def __call__(self, time: Array | None, inputs: Array) -> Array:
        grid, row = Gridded(time, inputs / self.scales, self.step), 0
        total = np.repeat(self.weights[-1:].T, grid.inputs.shape[1], axis=1)
        for block in self.form.blocks(grid.inputs, grid.step):
            total += self.weights[row : (row := row + len(block))].T @ block
        return grid.at(total).T


class Search:
    """Finds the best model of each kind for some logs.

    Three or more logs are left out whole. Fewer are cut into blocks of time, which are left out in interleaved sets.
    Their last quarter is left out too, which exposes a model that only interpolates between the blocks.

    Args:
        degree: the highest degree of a product.
    """

    def __init__(self, logs: Sequence[Log], degree: int = 7) -> None:
        self._degree = degree
        self._scales = np.max([abs(inputs).max(axis=0) for _, inputs, _ in logs], axis=0).clip(1e-12)
        times = [time for time, _, _ in logs if time is not None and np.ptp(time)]
        self._duration = max((float(np.ptp(time)) for time in times), default=0.0)
        interval = min(map(usual_interval, times), default=_USUAL_STEP)
        coarsest = min(sum(map(np.ptp, times)) / _MOST_STEPS, _USUAL_STEP)
        self._step = float(f"{max(interval * max(coarsest // interval, 1), 1e-4):.9g}")
        self._grids = [Gridded(time, inputs / self._scales, self._step) for time, inputs, _ in logs]
        seen = [np.flatnonzero(np.isfinite(outputs).all(axis=1)) for _, _, outputs in logs]
        self._rows = [rows[:: math.ceil(sum(map(len, seen)) / _MOST_ROWS)] for rows in seen]
        self._outputs = np.vstack([log[2][rows] for log, rows in zip(logs, self._rows, strict=True)])
        count, lengths = len(self._outputs), [len(rows) for rows in self._rows if len(rows)]
        if whole := len(lengths) >= 3 and max(lengths) < 0.6 * count:
            folds = np.repeat(np.arange(len(lengths)) % _MOST_FOLDS, lengths)
        else:
            folds = np.arange(count) * _BLOCKS // count % _FOLDS if times else np.arange(count) % _MOST_FOLDS
        self._folds = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self._block = self._duration / _BLOCKS if times and not whole else np.inf
        if times and not whole:
            self._folds.append(np.arange(count - count // _FOLDS, count))
        self._tried: dict[Form, tuple[float, float]] = {}

    def linear(self) -> Model:
        """The static linear fit."""
        return self._fitted(Form(), _RIDGES[0])

    def polynomial(self) -> Model:
        """The best polynomial of the present inputs."""
        return self._best([Form(degree) for degree in range(1, 8)])

    def regression(self) -> Model:
        """The best ridge regression on past inputs and their products.

        The search tries the forms that are most like the best so far, cheapest first, until its work is spent.
        """
        forms = [
            Form(degree, products, taps, smooth, memory)  # type: ignore[arg-type]
            for degree in range(1, 6)
            for products in _PRODUCTS[: 3 if degree > 1 else 1]
            for taps, smooth in _TAPS
            for memory in _MEMORIES
        ]
        costs = {form: self._cost(form) for form in forms if self._fits(form)}
        best, done, work = Form(1, "first", 3, True, 1.0), [], _WORK
        while costs and work > 0:
            form = min(costs, key=lambda form: costs[form] * 8.0 ** _differences(form, best))
            work -= costs.pop(form)
            done.append(form)
            best = min(done, key=self.error)
        return self._best(done)

    def arx(self) -> Model:
        """The best ARX model. Its poles and its delay minimise its free-running error."""
        # Without products, the poles would mimic the harmonics of a periodic input. With many, the search is slow.
        starts = [Form(3), Form(3, "once"), Form(2, "once"), Form()]
        inputs = len(self._scales)
        small = (each for each in starts if each._replace(taps=2).size(inputs) <= _POLE_FEATURES and self._fits(each))
        form, forms = next(small, Form()), []
        for _ in range(_MOST_POLE_PAIRS):
            forms.append(form := self._with_another_pair(form))
        # Poles that are fitted to a short log may suit only that log, so fixed ones compete with them.
        for frequency in np.geomspace(4 / self._duration, 0.1 / self._step, 4).tolist():
            forms.append(form._replace(memory=0.0, poles=tuple((frequency * 4**k, 1.0) for k in range(form.taps))))
        order = min(filter(self._fits, forms), key=self.error)
        degrees = [(degree, products) for degree in range(1, 6) for products in _PRODUCTS[: 3 if degree > 1 else 1]]
        others = [order._replace(degree=degree, products=products) for degree, products in degrees]  # type: ignore[arg-type]
        others.sort(key=self._cost)
        affordable = np.searchsorted(np.cumsum([self._cost(each) for each in others]), _WORK / 3)
        return self._best([*forms, *others[:affordable]])

    def _with_another_pair(self, form: Form) -> Form:
        """Add the best pair of poles from a grid, and then refine all the poles and the delay together."""
        slowest, fastest = math.log(1 / self._duration), math.log(2.5 / self._step)
        longest = min(0.5, self._duration / 10)

        def form_of(values: Array) -> Form:
            # Every oscillation must die down within the log.
            pairs = np.exp(values[1:]).reshape(-1, 2).tolist()
            poles = tuple((frequency, max(damping, 3 / frequency / self._duration)) for frequency, damping in pairs)
            return form._replace(taps=len(poles), poles=poles, memory=float(values[0]) * longest)

        thinned = 1 + len(self._outputs) // 1500
        outputs = self._outputs[::thinned] - self._outputs[::thinned].mean(axis=0)

        def errors(values: Array) -> Array:
            features = self._features(form_of(values), thinned)
            features -= features.mean(axis=0)
            gram = features.T @ features + 1e-8 * len(features) * np.eye(features.shape[1])
            return np.ravel(features @ np.linalg.solve(gram, features.T @ outputs) - outputs) / (outputs.std() or 1.0)

        known = [max(form.memory / longest, 0.01), *np.log(form.poles).ravel()]
        frequencies = np.linspace(slowest, fastest, 16)[1:-1]
        grid = [np.array([*known, each, math.log(0.25 if k > 4 else 1.0)]) for k, each in enumerate(frequencies)]
        pairs = len(form.poles) + 1
        bounds = [0.0, *[slowest, math.log(0.003)] * pairs], [1.0, *[fastest, math.log(10.0)] * pairs]
        start = np.clip(min(grid, key=lambda values: np.sum(errors(values) ** 2)), *bounds)
        best = form_of(optimize.least_squares(errors, start, bounds=bounds, ftol=3e-3, diff_step=1e-4, max_nfev=10).x)
        return best._replace(memory=round(best.memory, 5))

    def _fits(self, form: Form) -> bool:
        return form.degree <= self._degree and form.size(len(self._scales)) <= _MOST_FEATURES

    def _cost(self, form: Form) -> float:
        """Roughly the multiplications that cross-validating a form takes."""
        size, steps = form.size(len(self._scales)), sum(grid.inputs.shape[1] for grid in self._grids)
        return (
            size * (size * (len(self._outputs) / 2 + 4 * size * len(self._folds)) + 100 * min(steps, _MOST_STEPS)) + 1e7
        )

    def _features(self, form: Form, thinned: int = 1) -> Array:
        parts, first = [], 0
        for grid, rows in zip(self._grids, self._rows, strict=True):
            kept, first = rows[-first % thinned :: thinned], first + len(rows)
            parts.append(np.vstack([grid.at(block, kept) for block in form.blocks(grid.inputs, grid.step)]).T)
        return np.vstack(parts)

    def error(self, form: Form) -> float:
        """A measure of the cross-validated error, with the best ridge."""
        if form not in self._tried:
            data = np.hstack([self._features(form), self._outputs])
            data -= data.mean(axis=0)
            size, parts = data.shape[1] - self._outputs.shape[1], [data[rows] for rows in self._folds]
            grams, errors = [part.T @ part for part in parts], np.zeros(len(_RIDGES))
            whole = data.T @ data
            for part, gram in zip(parts, grams, strict=True):
                count = len(data) - len(part)
                mean = -part.sum(axis=0) / count
                covariance = (whole - gram) / count - np.outer(mean, mean)
                weights = ridge_weights(covariance[:size, :size], covariance[:size, size:], _RIDGES)
                centred = part - mean
                predicted = (centred[:, :size] @ weights.reshape(size, -1)).reshape(len(part), len(_RIDGES), -1)
                squares = np.sum((predicted - centred[:, None, size:]) ** 2, axis=(0, 2))
                # A block that holds a log's only step cannot be predicted, and must not drown the others.
                errors += np.log(squares + 1e-30) if self._duration else squares
            if form.memory > self._block:
                errors += len(parts) * math.log(_LONG_MEMORY_MARGIN**2)
            self._tried[form] = float(errors.min()), float(_RIDGES[errors.argmin()])
        return self._tried[form][0]

    def _best(self, forms: Sequence[Form]) -> Model:
        form = min(filter(self._fits, forms), key=self.error)
        return self._fitted(form, self._tried[form][1])

    def _fitted(self, form: Form, ridge: float) -> Model:
        data, size = np.hstack([self._features(form), self._outputs]), form.size(len(self._scales))
        covariance, mean = np.cov(data.T, bias=True), data.mean(axis=0)
        weights = ridge_weights(covariance[:size, :size], covariance[:size, size:], np.array([ridge]))[:, 0]
        return Model(form, self._step, self._scales, np.vstack([weights, mean[size:] - mean[:size] @ weights]))


def _differences(one: Form, other: Form) -> int:
    """The number of choices in which two forms differ. A step of one degree is one choice."""
    products = one.products != other.products and min(one.degree, other.degree) > 1
    return abs(one.degree - other.degree) + products + (one[2:4] != other[2:4]) + (one.memory != other.memory)


def ridge_weights(gram: Array, moments: Array, ridges: Array) -> Array:
    """Solve (gram + ridge I) weights = moments for each ridge. The result has the shape (features, ridges, outputs)."""
    values, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    projected = (vectors.T @ moments)[:, None] / (values.clip(0)[:, None] + ridges)[..., None]
    return np.asarray(np.tensordot(vectors, projected, 1))
