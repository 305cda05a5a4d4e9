"""The twin's rivals: black-box models that are fitted on a calibration's data, and stored in the twin's file."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial, constant, durations_of, main_axes
from softtwin.errors import InvalidValueError
from softtwin.lab.rivals.features import Form
from softtwin.lab.rivals.fitting import Model, Search
from softtwin.sim.calibration import Rival

NAMES = {
    "linear": "linear fit",
    "polynomial": "polynomial regression",
    "regression": "regression on past inputs",
    "arx": "free-running ARX model",
}
"""What reports call each kind of rival."""
_FEWEST_POSES, _FEWEST_SAMPLES = 3, 40
"""The fewest rows for a static model, and for one with memory."""
_HELD = "held "
"""The prefix of an input that stands for the hand in a ring-down: the first pose's distance from rest, then zero."""


def with_rivals(twin: Any, trials: Sequence[Trial]) -> Any:
    """A calibrated twin whose record holds the rivals for the trials that it was fitted on."""
    return twin.replace(calibration={"rivals": fit_rivals(trials)})


def fit_rivals(trials: Sequence[Trial]) -> tuple[Rival, ...]:
    """Fit the best model of each kind that the data allow. There are none if the data are too few, or nothing varies.

    They predict the outputs from the pressures and the loads or, if no motion was measured, the pressures from the
    setpoints.
    """
    moved = [trial for trial in trials if trial.moves]
    if not (trials := moved or [trial for trial in trials if trial.setpoints is not None]):
        return ()
    layout, chambers = trials[0].layout, trials[0].pressures.shape[1]
    outputs = _measured_outputs(trials) if moved else list(layout.pressures[:chambers])
    air = (layout.pressures if moved else layout.setpoints)[:chambers]
    loads = [name for name in trials[0].loads if moved and all(name in trial.loads for trial in trials)]
    held = [_HELD + layout.output_columns[axis][0] for axis in layout.held_outputs]
    released = [trial for trial in trials if trial.release is not None]
    # Where the robot comes to rest is taken from these data, and never from those that are scored.
    ends = [trial.outputs[-len(trial) // 4 :, layout.held_outputs] for trial in released]
    rest = dict(zip(held, np.nanmean(np.vstack(ends), axis=0), strict=True)) if ends else {}
    columns = [_columns(trial, rest) for trial in trials]

    def varies(name: str) -> bool:
        values = np.concatenate([each[name] for each in columns])
        return bool(not constant(values[:, None])[0] if name in air else np.ptp(values) > 0)

    inputs = list(filter(varies, [*air, *loads, *rest]))
    targets = [np.column_stack([each[name] for name in outputs]) for each in columns]
    seen = np.concatenate([each[np.isfinite(each).all(axis=1)] for each in targets])
    if not inputs or len(seen) < _FEWEST_POSES:
        return ()
    # Angles and positions count equally in the cross-validation.
    units = np.array([dict(layout.output_columns).get(name, "Pa") for name in outputs])
    sizes = np.array([np.sqrt(seen[:, units == unit].var(axis=0).sum()) or 1.0 for unit in units])
    search = Search(
        [
            (trial.time, np.column_stack([each[name] for name in inputs]), target / sizes)
            for trial, each, target in zip(trials, columns, targets, strict=True)
        ],
        degree=1 if set(inputs) <= set(rest) and len(released) < 3 else 7,  # One release shows nothing nonlinear.
    )
    models = {"linear": search.linear()}
    if len(seen) >= _FEWEST_SAMPLES and any(durations_of(trials)):
        models |= {"regression": search.regression(), "arx": search.arx()}
    else:
        models["polynomial"] = search.polynomial()
    centres = np.array([rest.get(name, 0.0) for name in inputs])
    return tuple(
        _stored(kind, model._replace(weights=model.weights * sizes), centres, inputs, outputs)
        for kind, model in models.items()
    )


def predict(rival: Rival, trial: Trial) -> dict[str, Array]:
    """Run a rival on a trial's inputs, and return its outputs by name. It is empty if the trial lacks an input.

    Like the twin, the rival sees the first pose of a ring-down and no other.
    """
    model, centres = _loaded(rival)
    rest = {name: centre for name, centre in zip(rival.inputs, centres, strict=True) if name.startswith(_HELD)}
    columns = _columns(trial, rest)
    if not all(name in columns for name in rival.inputs):
        return {}
    predicted = model(trial.time, np.column_stack([columns[name] for name in rival.inputs]))
    return dict(zip(rival.outputs, predicted.T, strict=True))


def describe(rival: Rival) -> str:
    """A rival's name and form, such as "free-running ARX model (degree 2, order 4)"."""
    return NAMES[rival.kind] + f" ({_loaded(rival)[0].form})" * (rival.kind != "linear")


def _measured_outputs(trials: Sequence[Trial]) -> list[str]:
    """The main axes, and the other angles and tip coordinates that were nearly always measured with them."""
    layout, main = trials[0].layout, main_axes(trials)
    seen = np.vstack([np.isfinite(trial.outputs) for trial in trials])
    main = [axis for axis in main if seen[:, axis].any()]
    shares = seen[seen[:, main].all(axis=1)].sum(axis=0) / max(seen[:, main].all(axis=1).sum(), 1)
    scored = [*layout.outputs_in("rad"), *layout.outputs_in("m")]
    return [layout.output_columns[axis][0] for axis in scored if axis in main or shares[axis] > 0.8]


def _columns(trial: Trial, rest: dict[str, float]) -> dict[str, Array]:
    """Every signal of a trial by name, with an input for the hand along each axis in `rest`."""
    layout = trial.layout
    columns = dict(zip((name for name, _ in layout.output_columns), trial.outputs.T, strict=False))
    columns |= dict(zip(layout.pressures, trial.pressures.T, strict=False))
    columns |= {name: values for name, values in trial.loads.items() if np.isfinite(values).all()}
    if trial.setpoints is not None:
        columns |= dict(zip(layout.setpoints, trial.setpoints.T, strict=False))
    is_released = bool(rest) and trial.release is not None
    for name, centre in rest.items():
        if (axis := name.removeprefix(_HELD)) in columns:
            columns[name] = np.zeros(len(trial))
            columns[name][0] = columns[axis][0] - centre if is_released else 0.0
    return columns


def _stored(kind: str, model: Model, centres: Array, inputs: Sequence[str], outputs: Sequence[str]) -> Rival:
    form = model.form._asdict()
    numbers = np.concatenate([centres, model.scales, np.ravel(form.pop("poles")), model.weights.ravel()])
    text = base64.b64encode(numbers.astype("<f8").tobytes()).decode()
    return Rival(kind=kind, inputs=inputs, outputs=outputs, step=model.step, numbers=text, **form)


def _loaded(rival: Rival) -> tuple[Model, Array]:
    """The model that a record describes, and the value that is taken off each of its inputs."""
    count, pairs = len(rival.inputs), rival.taps if rival.kind == "arx" else 0
    try:
        numbers = np.frombuffer(base64.b64decode(rival.numbers, validate=True), "<f8")
        centres, scales, poles, weights = np.split(numbers, np.cumsum([count, count, 2 * pairs]))
        pairs_of_poles = tuple((a, b) for a, b in poles.reshape(pairs, 2).tolist())
        form = Form(rival.degree, rival.products, rival.taps, rival.smooth, rival.memory, pairs_of_poles)
        weights = weights.reshape(form.size(count) + 1, len(rival.outputs))
        positive = [count, *scales, *poles, rival.memory if rival.taps and not pairs else 1.0]
        if np.isfinite(numbers).all() and min(positive) > 0:
            return Model(form, rival.step, scales, weights), centres
    except ValueError:
        pass
    raise InvalidValueError(
        f"the twin's {NAMES[rival.kind]} is damaged: calibrate again, or delete [[calibration.rivals]] from its file"
    )
