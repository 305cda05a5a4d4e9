"""Several controllers on several rigs, over the same seeded references."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from softtwin import checks
from softtwin.agents.control.choosing import ControllerChoice, name_of
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED
from softtwin.envs.references import KINDS
from softtwin.envs.sensing import Estimator
from softtwin.envs.settings import find_task
from softtwin.envs.task import Channels
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.compare.episodes import Episode, play
from softtwin.lab.compare.scores import Scores
from softtwin.lab.parallel.shards import Workers
from softtwin.lab.reports.html import Picture, Section, Table, write_report
from softtwin.lab.reports.plots import panels

MAX_EPISODES = 100_000
BASELINE = "pi-ff"
"""The controller that the others are measured against. Unlike plain PI, it sees the coming reference as they do."""

_RESAMPLES = 1000


class _Measure(NamedTuple):
    title: str
    score: str
    shown: Callable[[Array], Array]
    """From the mean of that score over episodes to the unit in the title."""


MEASURES = {
    "rmse_deg": _Measure("RMS error (deg)", "squared_error", lambda mean: np.degrees(np.sqrt(mean))),
    "overshoot_pct": _Measure("Overshoot (%)", "overshoot", lambda mean: 100 * mean),
    "settling_s": _Measure("Settling (s)", "settling", lambda mean: mean),
    "air_l_per_min": _Measure("Air (L/min)", "air", lambda mean: 60e3 * mean),
    "chatter_kpa": _Measure("Chatter (kPa)", "chatter", lambda mean: mean / 1e3),
}


@dataclass(frozen=True)
class Entry:
    """One controller on one rig."""

    controller: str
    rig: str
    origin: str
    estimated: bool
    """Whether the rig has no ground truth, so that the scores come from the measured pose."""
    scores: dict[str, float | None]
    """Under the keys of MEASURES. None where no episode could tell."""
    intervals: dict[str, list[float] | None]
    """95 %, by resampling the episodes. None with fewer than two."""
    sample: Channels = field(repr=False)
    """The first episode of steps, or the first of all."""


@protects_inputs
def compare(
    env: str,
    controllers: Sequence[ControllerChoice] | Mapping[str, ControllerChoice] = ("pi", "pi-ff", "mpc"),
    rigs: Sequence[Any] | Mapping[str, Any] = ("twin",),
    episodes: int = 12,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    estimator: FilePath | Estimator | None = None,
    workers: Workers = None,
    **settings: Any,
) -> list[Entry]:
    """Run each controller on each rig, and write a report to `out`. A mapping gives names. `settings` are the env's.

    Episode i has the seed `seed + i` everywhere: the same reference, and on simulated rigs the same payload.
    The episodes on simulators are shared among `workers`: see `shards`.
    """
    episodes = checks.whole("episodes", episodes, 1, MAX_EPISODES)
    seeds = range(checks.whole("seed", seed, 0, MAX_SEED - episodes), seed + episodes)
    named_rigs, named_controllers = _named("rigs", rigs), _named("controllers", controllers)
    if out is not None:
        check_free(out, overwrite)
    task = find_task(env)

    traced = next((each for each in seeds if KINDS[each % len(KINDS)] == "steps"), seed)
    wanted = [Episode(rig, each, each == traced) for rig in range(len(named_rigs)) for each in seeds]
    choices = list(named_rigs.values()), list(named_controllers.values())
    with closing(play(task.id, *choices, estimator, settings, wanted, workers, out)) as played:
        results = dict(iter(tqdm(played, "Comparing", len(wanted), unit="episode", delay=1, disable=None)))
    entries = []
    for rig, rig_name in enumerate(named_rigs):
        scores = np.array([results[Episode(rig, each, each == traced)]["scores"] for each in seeds])
        shown = results[Episode(rig, traced, True)]
        for index, name in enumerate(named_controllers):
            sample = {key.partition(" ")[2]: values for key, values in shown.items() if key.startswith(f"{index} ")}
            summary = _summary([Scores(*each) for each in scores[:, index]])
            origin, estimated = shown["origin"].item().decode(), "true_pose" not in sample
            entries.append(Entry(name, rig_name, origin, estimated, *summary, sample))
    if out is not None:
        write_report(out, f"Controllers on {task.id}", [section(entries, task.axes, episodes)], overwrite)
    return entries


def table(entries: Sequence[Entry]) -> Table:
    """The scores with their intervals, as text. If the baseline ran, the last column is the error over its error."""
    baselines = {entry.rig: entry.scores["rmse_deg"] for entry in entries if entry.controller == BASELINE}

    def ratio(entry: Entry) -> str:
        error, baseline = entry.scores["rmse_deg"], baselines.get(entry.rig)
        return f"{error / baseline:.2f}" if baseline and error is not None else "n/a"

    def cell(entry: Entry, key: str) -> str:
        score, interval = entry.scores[key], entry.intervals[key]
        return "n/a" if score is None else f"{score:.3g}" + (" [{:.3g}, {:.3g}]".format(*interval) if interval else "")

    def rig(entry: Entry) -> str:
        return f"{entry.rig} ({entry.origin}{', estimated' * entry.estimated})"

    rows = [[rig(entry), entry.controller, *(cell(entry, key) for key in MEASURES)] for entry in entries]
    titles = ["Rig", "Controller", *(measure.title for measure in MEASURES.values())]
    if baselines:
        titles.append(f"Error / {BASELINE}")
        rows = [[*row, ratio(entry)] for row, entry in zip(rows, entries, strict=True)]
    return Table(titles, rows)


def section(entries: Sequence[Entry], axes: Sequence[str], episodes: int, title: str = "Scores") -> Section:
    """The table, its bars, and one episode on each rig."""
    text = (
        f"Every controller ran the same {episodes} episodes. Brackets hold 95 % intervals over episodes. Overshoot and "
        "settling (to 5 % of the height) are of the steps. Air is what fills the chambers to each rising setpoint, and "
        "chatter is the RMS second difference of the setpoints. "
        f"The baseline is {BASELINE}, PI with feedforward: plain PI ignores the coming reference, and is easy to beat."
    )
    if all(entry.controller != BASELINE for entry in entries):
        text += f" Add {BASELINE} to the controllers to see each error over the baseline's."
    rigs = dict.fromkeys(entry.rig for entry in entries)
    traces = [_traces([entry for entry in entries if entry.rig == rig], axes) for rig in rigs]
    return Section(title, [text, table(entries), _bars(entries), *traces])


def _named(what: str, choices: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(choices, str | PathLike) or not choices:
        raise InvalidValueError(f"{what} must be a list of one or more, got {choices!r}")
    if isinstance(choices, Mapping):
        return dict(choices)
    names = [name_of(choice) for choice in choices]
    return {
        name if names.count(name) == 1 else f"{name} #{index + 1}": choices[index] for index, name in enumerate(names)
    }


def _summary(scores: list[Scores]) -> tuple[dict[str, float | None], dict[str, list[float] | None]]:
    from scipy.stats import bootstrap

    means: dict[str, float | None] = dict.fromkeys(MEASURES)
    intervals: dict[str, list[float] | None] = dict.fromkeys(MEASURES)
    for key, measure in MEASURES.items():
        values = np.array([getattr(each, measure.score) for each in scores])
        values = values[~np.isnan(values)]
        if len(values):
            means[key] = float(measure.shown(values.mean()))
        if len(values) > 1:
            result = bootstrap((values,), np.mean, n_resamples=_RESAMPLES, batch=100, method="percentile", rng=0)
            intervals[key] = measure.shown(np.array(result.confidence_interval)).tolist()
    return means, intervals


def _bars(entries: Sequence[Entry]) -> Picture:
    figure, axes = panels(columns=len(MEASURES), height=1.0 + 0.3 * len(entries), sharey=True)
    colors = list(dict.fromkeys(entry.controller for entry in entries))
    for each, (key, measure) in zip(axes, MEASURES.items(), strict=True):
        for row, entry in enumerate(entries):
            each.barh(row, entry.scores[key] or 0.0, color=f"C{colors.index(entry.controller)}")
            each.plot(entry.intervals[key] or [np.nan] * 2, [row, row], color="black", linewidth=1)
        each.set_xlabel(measure.title)
    axes[0].set_yticks(range(len(entries)), [f"{entry.controller}, {entry.rig}" for entry in entries], parse_math=False)
    axes[0].invert_yaxis()
    return Picture.of_figure(figure, "The scores, with their 95 % intervals. Less is better.")


def _traces(entries: Sequence[Entry], names: Sequence[str]) -> Picture:
    figure, axes = panels(len(names), height=0.6 + 1.9 * len(names), sharex=True)
    for axis, (each, name) in enumerate(zip(axes, names, strict=True)):
        for entry in entries:  # A controller that misses steps meets the same reference later.
            reference = np.degrees(entry.sample["reference"][:, axis])
            lines = each.plot(entry.sample["time"], reference, color="black", linewidth=0.8)
        for index, entry in enumerate(entries):
            pose = entry.sample.get("true_pose", entry.sample["pose"])
            lines += each.plot(entry.sample["time"], np.degrees(pose[:, axis]), color=f"C{index}", linewidth=1.2)
        each.set_ylabel(f"{name.replace('_', ' ')} (°)")
    axes[-1].set_xlabel("time (s)")
    labels = ["reference", *(entry.controller.replace("$", r"\$") for entry in entries)]
    figure.legend(lines, labels, loc="outside upper right", ncols=6, frameon=False)
    return Picture.of_figure(figure, f"One episode on {entries[0].rig} ({entries[0].origin}).")
