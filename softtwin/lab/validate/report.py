"""The HTML report of a validation: scores, overlays, hysteresis loops and drift."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from softtwin.checks import Array
from softtwin.data.trials import main_axes
from softtwin.files import FilePath
from softtwin.lab.reports.html import Picture, Section, Table, write_report
from softtwin.lab.reports.plots import legend_above, panels, stacked_panels
from softtwin.lab.validate import Validation
from softtwin.units import SHOWN

_MAX_POINTS = 10_000
_MEASURED, _TWIN = "0.25", "C1"
_ERRORS = {
    "rmse_deg": ("Angle", "°"),
    "tip_rmse_mm": ("Tip position", " mm"),
    "pressure_rmse_kpa": ("Pressure, from the setpoints", " kPa"),
}


def write_validation(path: FilePath, result: Validation, overwrite: bool = False) -> None:
    """Write the HTML report."""
    scores = result.scores
    sources = ", ".join(dict.fromkeys(Path(trial.source).name for trial in result.trials))
    opening = (
        f"The twin ran open loop on the inputs of {sources} ({scores.origin} data), with no feedback from the measured "
        f"pose. {scores.samples:,} samples were scored."
    )
    sections = [Section("Scores", [opening, score_table(result), *_about_rivals(result), *scores.notes])]
    if scores.outside_range:
        sections.append(Section("Outside the fitted range", [*scores.outside_range]))
    sections.append(Section("Overlay", [overlay(result)]))
    if _plotted_outputs(result):
        caption = "The scored samples against the pressure. Several chambers are summed, weighted by their gains."
        sections.append(Section("Hysteresis loops", [Picture.of_figure(_loops(result), caption)]))
        sections.append(Section("Drift", _drift(result)))
    write_report(path, "softtwin validation", sections, overwrite)


def score_table(result: Validation) -> Table:
    """A table of the twin's RMS errors, and those of its rivals from the best down."""
    own = vars(result.scores)
    shown = {key: each for key, each in _ERRORS.items() if own[key] is not None}
    models = [("Twin", own), *((each.name[0].upper() + each.name[1:], each.errors) for each in result.rivals)]
    rows = [[name, *(_number(errors[key], unit) for key, (_, unit) in shown.items())] for name, errors in models]
    return Table(["RMS error", *(title for title, _ in shown.values())], rows)


def _about_rivals(result: Validation) -> list[str]:
    basis = f"The rivals have no physics in them. They were fitted on {result.scores.rival_fitted_on}"
    return [f"{basis}, which also chose their forms, and ran open loop like the twin."] if result.rivals else []


def _number(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:.3g}{unit}"


def overlay(result: Validation) -> Picture:
    """Plot the twin's prediction over the measurements, with its error, its best rival's and the pressures below."""
    x, rows, timed = _x_values(result)
    shown = _plotted_outputs(result)
    series = [result.predicted, *(each.outputs for each in result.rivals)] if shown else []
    models = dict(zip(("twin's", "rival's"), series, strict=False))
    figure, axes = stacked_panels(len(shown) + len(models) + 1)
    style = "-" if timed else "."
    for index, (column, name, unit, scale) in enumerate(shown):
        measured, twin = scale * result.measured[rows, column], scale * result.predicted[rows, column]
        axes[index].plot(x, measured, style, color=_MEASURED, lw=2, ms=9, label=None if index else "measured")
        axes[index].plot(x, twin, style, color=_TWIN, lw=1, ms=4, label=None if index else "twin")
        axes[index].set_ylabel(f"{name} ({unit})")
        for each, (owner, outputs) in zip(axes[len(shown) : -1], models.items(), strict=True):
            label = name if len(shown) > 1 else None
            each.plot(x, scale * outputs[rows, column] - measured, style, color=_color(index), lw=0.8, label=label)
            each.set_ylabel(f"{owner} error ({unit})")
    if len(models) > 1:
        axes[-2].set_title(result.rivals[0].name, loc="left", fontsize="medium")
    pressures, air = np.vstack([trial.pressures for trial in result.trials])[rows], result.air[rows]
    for index, name in enumerate(result.trials[0].layout.pressures[: pressures.shape[1]]):
        axes[-1].plot(x, pressures[:, index] / 1e3, style, color=_color(index), lw=1.2, label=name)
    if np.isfinite(air).any():
        axes[-1].plot(x, air / 1e3, color=_TWIN, lw=0.8, ls="--", zorder=1.9)[0].set_label("twin")
    xlabel = "time (s)" + ", trial after trial" * (len(result.trials) > 1) if timed else "pose"
    axes[-1].set(xlabel=xlabel, ylabel="pressure (kPa)")
    for each in axes:
        each.fill_between(x, 0, 1, where=~result.scored[rows], color="0.9", transform=each.get_xaxis_transform())
        if each.get_legend_handles_labels()[0]:
            legend_above(each, ncols=10, handlelength=1.2, handletextpad=0.4, columnspacing=1.0)
    caption = "The twin over the measurements." + " Each error has its own scale." * (len(models) > 1)
    return Picture.of_figure(figure, caption + " Grey is not scored." * (not result.scored.all()))


def _color(index: int) -> Any:
    """The colour of an axis or a chamber. Orange is kept for the twin."""
    palette = colormaps["tab20"]
    return palette([0, *range(4, 20, 2), 1, *range(5, 20, 2)][index % 18])


def _plotted_outputs(result: Validation) -> list[tuple[int, str, str, float]]:
    """The outputs to plot, each as its column, its label, its display unit and the factor to that unit."""
    if not np.isfinite(result.measured[result.scored]).any():
        return []
    columns = result.trials[0].layout.output_columns
    axes = [k for k in main_axes(result.trials) if np.isfinite(result.measured[:, k]).any()]
    return [(k, columns[k][0].replace("_", " "), *SHOWN[columns[k][1]]) for k in axes]


def _x_values(result: Validation) -> tuple[Array, slice, bool]:
    """Return the x values of the plotted samples, the slice that selects those samples, and whether x is time."""
    rows = slice(None, None, 1 + len(result.scored) // _MAX_POINTS)
    times: list[Array] = []
    for trial in result.trials:
        if trial.time is None:
            return np.arange(len(result.scored), dtype=float)[rows], rows, False
        times.append(trial.time + max(times[-1][-1] - trial.time[0], 0.0) if times else trial.time)
    return np.concatenate(times)[rows], rows, True


def _loops(result: Validation) -> Figure:
    shown = _plotted_outputs(result)
    figure, axes = panels(columns=len(shown), height=3.8)
    for each, (column, name, unit, scale) in zip(axes, shown, strict=True):
        rows = np.flatnonzero(result.scored & np.isfinite(result.measured[:, column]))
        if not len(rows := rows[:: 1 + len(rows) // _MAX_POINTS]):
            continue
        pressures = np.vstack([trial.pressures for trial in result.trials])[rows] / 1e3
        measured, twin = scale * result.measured[rows, column], scale * result.predicted[rows, column]
        # Several chambers are summed with a linear fit's weights, so that a robot without hysteresis gives one curve.
        weights = np.linalg.lstsq(pressures - pressures.mean(axis=0), measured - measured.mean())[0]
        net = pressures @ weights / abs(weights).max() if len(weights) > 1 and weights.any() else pressures[:, 0]
        each.plot(net, measured, ".", color=_MEASURED, ms=3, label="measured")
        each.plot(net, twin, ".", color=_TWIN, ms=1.5, label="twin")
        each.set(xlabel="net " * (len(weights) > 1) + "pressure (kPa)", ylabel=f"{name} ({unit})")
        each.legend(frameon=False, markerscale=3)
    return figure


def _drift(result: Validation) -> list[str | Table | Picture]:
    scores, record = result.scores, result.twin.calibration
    rows = []
    for name, unit, before, now, offset in (
        ("angle", "°", scores.calibration_rmse_deg, scores.rmse_deg, scores.offset_deg),
        ("tip", " mm", scores.calibration_tip_rmse_mm, scores.tip_rmse_mm, scores.offset_mm),
    ):
        if now is not None:
            rows.append([f"RMS error of the {name}", _number(before, unit), _number(now, unit)])
            rows.append([f"Mean error of the {name}", f"about 0{unit}", _number(offset, unit)])
    if scores.gain_ratio is not None:
        rows.append(["Robot's motion over the twin's", "about 1", f"{scores.gain_ratio:.3f}"])
    basis = f"The twin was fitted to {', '.join(record.sources)}." if record else "This twin has not been calibrated."
    advice = "A mean error suggests a moved mount or marker. A changed ratio suggests aged material or a leak."
    return [f"{basis} {advice}", Table(["", "At calibration", "Now"], rows)]
