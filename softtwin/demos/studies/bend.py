"""The studies of Mei et al. on the default twin, beside their own figures."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from softtwin.agents.spiral_models import PayloadModel, ShapeModel
from softtwin.agents.spiral_models.graphs import import_torch
from softtwin.agents.spiral_models.samples import Samples
from softtwin.checks import Array
from softtwin.errors import SolverError
from softtwin.files import FilePath, check_free
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.reports.html import Picture, Section, Table, write_report
from softtwin.lab.reports.plots import panels
from softtwin.physics import Beam, Spiral
from softtwin.robots.bend.evaluate import SHAPE_SCORES, payload_errors, shape_errors
from softtwin.sim import BendTwin

PAPER = "Mei et al., “Learning-Based Modeling of Soft Actuators Using Euler Spiral-Inspired Curvature”"
ORDERS = (2, 1, 0)
HELD_OUT = 40
EXAMPLES = ((40e3, 23.7e-3), (100e3, 9.0e-3))
"""The pressures and payloads of the paper's Figure 8."""

_PUBLISHED_R2 = {"payload": ("0.77 ± 0.31", "0.99 ± 0.01"), "contact": ("0.76 ± 0.33", "0.99 ± 0.02")}
_PUBLISHED = {
    2: ("3.38 ± 0.21", "2.19 ± 0.40", "1.93 ± 1.33", "0.72 ± 0.62"),
    1: ("3.43 ± 0.18", "2.50 ± 0.45", "2.02 ± 1.58", "1.08 ± 1.12"),
    0: ("6.67 ± 4.24", "17.5 ± 19.0", "35.0 ± 35.0", "1.21 ± 1.08"),
}
"""The paper's Tables I and II, from a real rig: the errors at a third, two thirds and the tip, and of the payload."""
_PRESSURES, _FORCES = np.linspace(0, 100e3, 21), np.linspace(0.1, 0.5, 17)
DEFAULT = "Default model"


@dataclass(frozen=True)
class Study:
    """A study's models by name, their held-out errors in percent (N, 4), and the R² of the curvature for each load."""

    shapes: dict[str, ShapeModel]
    payloads: dict[str, PayloadModel]
    errors: dict[str, Array]
    r_squared: dict[str, Array]


def reproduce(out: FilePath, seed: int = 0, overwrite: bool = False) -> dict[str, Any]:
    """Write the report, and return the means of its tables."""
    check_free(out, overwrite)
    import_torch("The paper's networks")
    study = run_study(collect_bend(seed=seed), seed, ORDERS)
    section = Section("Mei et al. on the twin", [f"This repeats the studies of {PAPER}.", *describe(study)])
    write_report(out, "Euler-spiral models of a soft actuator", [section], overwrite)
    names = *SHAPE_SCORES, "payload_error_pct"
    return {
        "origin": "simulated",
        "r_squared": {
            load: dict(zip(("linear", "quadratic"), values.mean(axis=(1, 2)).tolist(), strict=True))
            for load, values in study.r_squared.items()
        },
        "errors": {
            model: dict(zip(names, errors.mean(axis=0).tolist(), strict=True)) for model, errors in study.errors.items()
        },
    }


def run_study(samples: Samples, seed: int, orders: Sequence[int]) -> Study:
    """Train the paper's networks of these orders, and the default models, on all but 40 random samples."""
    rows = np.random.default_rng(seed).permutation(len(samples))
    held, used = samples[rows[:HELD_OUT]], samples[rows[HELD_OUT:]]
    study = Study({}, {}, {}, {load: r_squared(shapes) for load, shapes in loaded_shapes(Beam()).items()})
    for name, method, order in [*((f"N = {order}", "paper", order) for order in orders), (DEFAULT, "beam", 2)]:
        logging.getLogger("softtwin").info("Training: %s", name)
        shape = study.shapes[name] = ShapeModel.train(used, method, order, seed)
        payload = study.payloads[name] = PayloadModel.train(used, method, order, seed)
        study.errors[name] = np.column_stack([shape_errors(shape, held), payload_errors(payload, held)])
    return study


def loaded_shapes(beam: Beam) -> dict[str, Spiral]:
    """Compute shapes over the paper's pressures and forces, under a hanging payload and under a force normal to the
    tip.
    """
    pressure, force = np.meshgrid(_PRESSURES, _FORCES)
    hanging = beam.equilibrium(pressure, force / beam.gravity)
    angle = hanging.angle(beam.length)
    for _ in range(200):
        push = force[..., None] * np.stack([np.sin(angle), -np.cos(angle)], axis=-1)
        pushed = beam.equilibrium(pressure, tip_force=push)
        turn = pushed.angle(beam.length) - angle
        if abs(turn).max() < 1e-8:
            return {"payload": hanging, "contact": pushed}
        angle += 0.4 * turn
    raise SolverError("the contact force does not converge to the tip's normal")


def r_squared(shapes: Spiral) -> Array:
    """R² of the linear and the quadratic fit to each curvature, of shape (2, ...).

    Legendre terms are orthogonal, so the best polynomial is the truncated series, and term k holds
    modeₖ² / (2 k + 1) of the variance.
    """
    variances = shapes.modes[..., 1:] ** 2 / (2 * np.arange(1, shapes.order + 1) + 1)
    return np.moveaxis(variances.cumsum(axis=-1)[..., :2] / variances.sum(axis=-1, keepdims=True), -1, 0)


def describe(study: Study) -> list[str | Table | Picture]:
    """The study as parts of a report."""
    fits = [
        [f"{load}, {source}", *cells]
        for load, values in study.r_squared.items()
        for source, cells in (("twin", map(_mean_and_std, values)), ("paper", _PUBLISHED_R2[load]))
    ]
    errors = [[f"{name}, twin", *map(_mean_and_std, values.T)] for name, values in study.errors.items()]
    errors += [[f"N = {order}, paper's real rig", *cells] for order, cells in _PUBLISHED.items()]
    return [
        "Is the curvature a low-order polynomial? These are the R² of its fits over 0 to 100 kPa and 0.1 to 0.5 N, as "
        "mean ± standard deviation. The beam's stiffness, gain and mounting were inferred from the paper's payload "
        "figures, so only the contact rows test them. The paper's text does not give the contact's direction. Here the "
        "force is normal to the tip, and a line then fits the curvature better than the paper found.",
        Table(["R²", "Linear (N = 1)", "Quadratic (N = 2)"], fits),
        Picture.of_figure(_r_squared_plot(study.r_squared), "Figure 5 of Mei et al., on the twin."),
        f"The models learn from {study.shapes[DEFAULT].card.details['samples']} samples, each labelled from a "
        f"synthetic picture, and are scored on {HELD_OUT} others against the twin's true state. N is the order of the "
        "spiral in the paper's method. The paper's own rows come from a real rig, with its own noise and bias, so "
        "they cannot be ranked against the twin's.",
        Table(["Table I: error, % of the length", "At 1/3", "At 2/3", "At the tip"], [row[:4] for row in errors]),
        Table(["Table II: error, % of the payload range", "Payload"], [row[::4] for row in errors]),
        Picture.of_figure(
            _examples_plot(study.shapes), "Figure 8 of Mei et al.: predicted shapes on the twin's image."
        ),
    ]


def _mean_and_std(values: Array) -> str:
    return f"{values.mean():.2f} ± {values.std():.2f}"


def _r_squared_plot(results: dict[str, Array]) -> Figure:
    figure, axes = panels(1, 4, height=2.6, sharey=True)
    maps = [(f"{load}, N = {n + 1}", values[n]) for load, values in results.items() for n in (1, 0)]
    for each, (title, values) in zip(axes, maps, strict=True):
        mesh = each.pcolormesh(_PRESSURES / 1e3, _FORCES, values, vmin=0, vmax=1)
        each.set(title=title, xlabel="pressure (kPa)")
        each.grid(False)
    axes[0].set_ylabel("force (N)")
    figure.colorbar(mesh, ax=axes, label="R²")
    return figure


def _examples_plot(models: dict[str, ShapeModel]) -> Figure:
    figure, axes = panels(1, 2, height=4.4)
    for each, (pressure, payload) in zip(axes, EXAMPLES, strict=True):
        each.imshow(BendTwin().photograph(pressure, payload))
        for name, model in models.items():
            shape = model.predict(pressure, payload).shape
            curve = model.tracker.lens.to_pixels(shape.position(np.linspace(0, shape.length, 50)))
            style = {"color": "k", "dashes": (3, 2)} if name == DEFAULT else {}
            each.plot(*curve.T, label=name, linewidth=1.4, **style)
        (x, y), half_width = (curve.min(axis=0) + curve.max(axis=0)) / 2, 0.5 * np.ptp(curve, axis=0).max() + 50
        each.set(title=f"{pressure / 1e3:g} kPa, {payload * 1e3:g} g", xlim=(x - half_width, x + half_width))
        each.set_ylim(y + half_width, y - half_width)
        each.set_axis_off()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(models), frameon=False)
    return figure
