"""The HTML report of a validation: scores, overlays, hysteresis loops and drift."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from softtwin.checks import Array
from softtwin.data.trials import main_axes
from softtwin.files import FilePath
from softtwin.lab.reports.html import Picture, Section, Table, write_report
from softtwin.lab.reports.plots import panels
from softtwin.lab.validate import Validation
from softtwin.units import SHOWN

_MAX_POINTS = 10_000
_MEASURED, _TWIN, _LINEAR = "0.25", "C1", "C0"


def write_validation(path: FilePath, result: Validation, overwrite: bool = False) -> None:
    """Write the HTML report."""
    scores = result.scores
    sources = ", ".join(dict.fromkeys(Path(trial.source).name for trial in result.trials))
    opening = (
        f"The twin ran open loop on the inputs of {sources} ({scores.origin} data), with no feedback from the measured "
        f"pose. {scores.samples:,} samples were scored."
    )
    sections = [Section("Scores", [opening, score_table(result)]), Section("Overlay", [overlay(result)])]
    if _plotted_outputs(result):
        caption = "The scored samples against the pressure. Several chambers are summed, weighted by their gains."
        sections.append(Section("Hysteresis loops", [Picture.of_figure(_loops(result), caption)]))
    if scores.rmse_deg is not None:
        sections.append(Section("Drift", _drift(result)))
    write_report(path, "softtwin validation", sections, overwrite)


def score_table(result: Validation) -> Table:
    """A table of the twin's errors beside those of the linear baseline."""
    scores = result.scores
    basis = "the earlier samples" if scores.linear_held_out else "the same samples"
    rows = [
        ("Twin: pose", scores.rmse_deg, "°"),
        (f"Linear fit to {basis}: pose", scores.linear_rmse_deg, "°"),
        ("Twin: tip position", scores.tip_rmse_mm, " mm"),
        (f"Linear fit to {basis}: tip position", scores.linear_tip_rmse_mm, " mm"),
        ("Twin: pressure, from the setpoints", scores.pressure_rmse_kpa, " kPa"),
    ]
    return Table(
        ["Model", "RMS error"], [[name, f"{value:.3g}{unit}"] for name, value, unit in rows if value is not None]
    )


def overlay(result: Validation) -> Picture:
    """Plot the twin's prediction over the measurements, with the errors and the pressures below."""
    x, rows, timed = _x_values(result)
    shown = _plotted_outputs(result)
    count = len(shown) + bool(shown) + 1
    figure, axes = panels(count, height=0.6 + 1.8 * count, sharex=True)
    style = "-" if timed else "."
    for index, (column, name, unit, scale) in enumerate(shown):
        measured, twin, linear = (
            scale * each[rows, column] for each in (result.measured, result.predicted, result.linear)
        )
        axes[index].plot(x, measured, style, color=_MEASURED, lw=2, label="measured")
        axes[index].plot(x, twin, style, color=_TWIN, lw=1, label="twin")
        axes[index].set_ylabel(f"{name} ({unit})")
        for model, color, label in ((linear, _LINEAR, "linear fit"), (twin, _TWIN, "twin")):
            options = {"c": color, "lw": 0.8, "label": None if index else label, "zorder": 3 if model is twin else 2}
            axes[-2].plot(x, model - measured, style, **options)
        axes[-2].set_ylabel(f"error ({unit})")
    pressures = np.vstack([trial.pressures for trial in result.trials])
    axes[-1].plot(x, pressures[rows] / 1e3, style, color=_MEASURED, lw=1)
    axes[-1].plot(x, result.air[rows] / 1e3, color=_TWIN, lw=0.8)
    xlabel = "time (s)" + ", trial after trial" * (len(result.trials) > 1) if timed else "pose"
    axes[-1].set(xlabel=xlabel, ylabel="pressure (kPa)")
    for each in axes:
        each.fill_between(x, 0, 1, where=~result.scored[rows], color="0.9", transform=each.get_xaxis_transform())
        if each.get_legend_handles_labels()[0]:
            each.legend(loc="lower right", bbox_to_anchor=(1, 0.93), ncols=2, frameon=False)
    caption = "The twin over the measurements." + " Grey is not scored." * (not result.scored.all())
    return Picture.of_figure(figure, caption)


def _plotted_outputs(result: Validation) -> list[tuple[int, str, str, float]]:
    """The outputs to plot, each as its column, its label, its display unit and the factor to that unit."""
    if not np.isfinite(result.measured[result.scored]).any():
        return []
    columns = result.trials[0].layout.output_columns
    return [(k, columns[k][0].replace("_", " "), *SHOWN[columns[k][1]]) for k in main_axes(result.trials)]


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
    calibrated = f"{scores.calibration_rmse_deg:.3g}°" if scores.calibration_rmse_deg else ""
    rows = [
        ["RMS error", calibrated, f"{scores.rmse_deg:.3g}°"],
        ["Mean error", "about 0°", f"{scores.offset_deg:.3g}°"],
        ["Robot's motion over the twin's", "about 1", "" if scores.gain_ratio is None else f"{scores.gain_ratio:.3f}"],
    ]
    basis = f"The twin was fitted to {', '.join(record.sources)}." if record else "This twin has not been calibrated."
    advice = "A mean error suggests a moved mount or marker. A changed ratio suggests aged material or a leak."
    return [f"{basis} {advice}", Table(["", "At calibration", "Now"], rows)]
