"""Several controllers on several rigs, over the same seeded references."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
from tqdm import tqdm

from softtwin import checks
from softtwin.agents.control.choosing import ControllerChoice, name_of, with_trained_settings
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED
from softtwin.envs import Score, Tracking
from softtwin.envs.batch import Channels
from softtwin.envs.references import KINDS
from softtwin.envs.sensing import Estimator
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.compare.episodes import Episode, play
from softtwin.lab.parallel.shards import Workers
from softtwin.lab.reports.html import Picture, Section, Table, write_report
from softtwin.lab.reports.plots import literal, panels
from softtwin.registry import find_robot, find_task
from softtwin.units import SHOWN

MAX_EPISODES = 100_000
BASELINE = "pi-ff"
"""The controller that the others are measured against. Unlike plain PI, it sees the coming reference as they do."""

_RESAMPLES = 1000


_MEASURES = (
    Score("overshoot_pct", "Overshoot (%)", lambda mean: 100 * mean),
    Score("settling_s", "Settling (s)"),
    Score("air_l_per_min", "Air (L/min)", lambda mean: 60e3 * mean),
    Score("chatter_kpa", "Chatter (kPa)", lambda mean: mean / 1e3),
)
"""What is reported beside the task's own score, in the order of `Scores`."""


@dataclass(frozen=True)
class Entry:
    """The results of one controller on one rig."""

    env: str
    controller: str
    rig: str
    origin: str
    estimated: bool
    """Whether the rig has no ground truth, so that the scores come from the measured pose."""
    scores: dict[str, float | None]
    """The task's own score first, and then the others by their keys. Each is None if no episode could tell."""
    intervals: dict[str, list[float] | None]
    """The 95 % intervals, by resampling the episodes. Each is None with fewer than two."""
    sample: Channels = field(repr=False)
    """The channels of one episode: the first whose reference is steps, or else the first of all."""


@protects_inputs
def compare(
    env: str,
    controllers: Sequence[ControllerChoice] | Mapping[str, ControllerChoice] | None = None,
    rigs: Sequence[Any] | Mapping[str, Any] | None = None,
    episodes: int = 12,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    estimator: FilePath | Estimator | None = None,
    workers: Workers = None,
    **settings: Any,
) -> list[Entry]:
    """Run each controller on each rig, and write a report to `out`. A mapping gives names. `settings` are the env's.

    The default controllers are the task's own, which are "pi", "pi-ff" and "mpc" for tracking. So is the rig.
    Episode i has the seed `seed + i` everywhere: the same reference, and on simulated rigs the same payload.
    The episodes on simulators are shared among `workers`: see `shards`.
    """
    episodes = checks.whole("episodes", episodes, 1, MAX_EPISODES)
    seeds = range(checks.whole("seed", seed, 0, MAX_SEED - episodes), seed + episodes)
    if "rig" in settings:
        raise InvalidValueError("compare takes a list of rigs: give rigs=[...] in place of rig")
    task = find_task(env)
    controllers = list(task.env.controllers) if controllers is None else controllers
    rigs = [task.env.default_rig] if rigs is None else rigs
    named_rigs, named_controllers = _named("rigs", rigs), _named("controllers", controllers)
    if out is not None:
        check_free(out, overwrite)

    settings = with_trained_settings(task.id, named_controllers.values(), settings)
    traced = next((each for each in seeds if KINDS[each % len(KINDS)] == "steps"), seed)
    wanted = [Episode(rig, each, each == traced) for rig in range(len(named_rigs)) for each in seeds]
    choices = list(named_rigs.values()), list(named_controllers.values())
    with closing(play(task, *choices, estimator, settings, wanted, workers, out)) as played:
        results = dict(iter(tqdm(played, "Comparing", len(wanted), unit="episode", delay=1, disable=None)))
    entries = []
    for rig, rig_name in enumerate(named_rigs):
        scores = np.array([results[Episode(rig, each, each == traced)]["scores"] for each in seeds])
        shown = results[Episode(rig, traced, True)]
        for index, name in enumerate(named_controllers):
            sample = {key.partition(" ")[2]: values for key, values in shown.items() if key.startswith(f"{index} ")}
            summary = _summary(_measures(task.id), scores[:, index])
            origin, estimated = shown["origin"].item().decode(), "true_pose" not in sample
            entries.append(Entry(task.id, name, rig_name, origin, estimated, *summary, sample))
    if out is not None:
        write_report(out, f"Controllers on {task.id}", [section(entries, episodes)], overwrite)
    return entries


def table(entries: Sequence[Entry]) -> Table:
    """Tabulate the scores with their intervals. If the baseline ran, the last column is the ratio to its error."""
    measures = _measures(entries[0].env)
    own = measures[0]
    baselines = {entry.rig: entry.scores[own.key] for entry in entries if entry.controller == BASELINE}

    def ratio(entry: Entry) -> str:
        error, baseline = entry.scores[own.key], baselines.get(entry.rig)
        return f"{error / baseline:.2f}" if baseline and error is not None else "n/a"

    def cell(entry: Entry, key: str) -> str:
        score, interval = entry.scores[key], entry.intervals[key]
        return "n/a" if score is None else f"{score:.3g}" + (" [{:.3g}, {:.3g}]".format(*interval) if interval else "")

    def rig(entry: Entry) -> str:
        return f"{entry.rig} ({entry.origin}{', estimated' * entry.estimated})"

    rows = [[rig(entry), entry.controller, *(cell(entry, each.key) for each in measures)] for entry in entries]
    titles = ["Rig", "Controller", *(measure.title for measure in measures)]
    if baselines and not own.maximize:
        titles.append(f"Error / {BASELINE}")
        rows = [[*row, ratio(entry)] for row, entry in zip(rows, entries, strict=True)]
    return Table(titles, rows)


def section(entries: Sequence[Entry], episodes: int, title: str = "Scores") -> Section:
    """Return the section of a report that has the table of scores, their bars, and one episode on each rig."""
    text = (
        f"Every controller ran the same {episodes} episodes. Brackets hold 95 % intervals over episodes. Air is what "
        "fills the chambers to each rising setpoint, and chatter is the RMS second difference of the setpoints."
    )
    if "settling_s" in entries[0].scores:
        text += (
            f" Overshoot and settling (to 5 % of the height) are of the steps. The baseline is {BASELINE}, PI with "
            "feedforward: plain PI ignores the coming reference, and is easy to beat."
        )
        if all(entry.controller != BASELINE for entry in entries):
            text += f" Add {BASELINE} to the controllers to see each error over the baseline's."
    rigs = dict.fromkeys(entry.rig for entry in entries)
    traces = [_traces([entry for entry in entries if entry.rig == rig]) for rig in rigs]
    return Section(title, [text, table(entries), _bars(entries), *traces])


def _measures(env: str) -> list[Score]:
    """The scores of a task. Overshoot and settling are only for those that track a reference."""
    task = find_task(env)
    return [task.env.score(find_robot(task.robot)), *_MEASURES[0 if issubclass(task.env, Tracking) else 2 :]]


def _named(what: str, choices: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(choices, str | PathLike) or not choices:
        raise InvalidValueError(f"{what} must be a list of one or more, got {choices!r}")
    if isinstance(choices, Mapping):
        return dict(choices)
    names = [name_of(choice) for choice in choices]
    return {
        name if names.count(name) == 1 else f"{name} #{index + 1}": choices[index] for index, name in enumerate(names)
    }


def _summary(measures: list[Score], scores: Array) -> tuple[dict[str, float | None], dict[str, list[float] | None]]:
    from scipy.stats import bootstrap

    means: dict[str, float | None] = dict.fromkeys(measure.key for measure in measures)
    intervals: dict[str, list[float] | None] = dict.fromkeys(means)
    for measure in measures:
        key, values = measure.key, scores[:, 1 + _MEASURES.index(measure) if measure in _MEASURES else 0]
        values = values[~np.isnan(values)]
        if len(values):
            means[key] = float(measure.shown(values.mean()))
        if len(values) > 1:
            result = bootstrap((values,), np.mean, n_resamples=_RESAMPLES, batch=100, method="percentile", rng=0)
            intervals[key] = measure.shown(np.array(result.confidence_interval)).tolist()
    return means, intervals


def _bars(entries: Sequence[Entry]) -> Picture:
    measures = _measures(entries[0].env)
    figure, axes = panels(columns=len(measures), height=1.0 + 0.3 * len(entries), sharey=True)
    colors = list(dict.fromkeys(entry.controller for entry in entries))
    for each, (key, title, _, maximize) in zip(axes, measures, strict=True):
        for row, entry in enumerate(entries):
            each.barh(row, entry.scores[key] or 0.0, color=f"C{colors.index(entry.controller)}")
            each.plot(entry.intervals[key] or [np.nan] * 2, [row, row], color="black", linewidth=1)
        each.set_xlabel(title + ", more is better" * maximize)
    axes[0].set_yticks(range(len(entries)), [f"{entry.controller}, {entry.rig}" for entry in entries], parse_math=False)
    axes[0].invert_yaxis()
    return Picture.of_figure(
        figure, "The scores, with their 95 % intervals. Less is better, unless the label says otherwise."
    )


def _traces(entries: Sequence[Entry]) -> Picture:
    robot = find_robot(find_task(entries[0].env).robot)
    (unit, factor), referenced = SHOWN[robot.unit], "reference" in entries[0].sample
    names = robot.axis_names(min(entry.sample["pose"].shape[1] for entry in entries))
    figure, axes = panels(len(names), height=0.6 + 1.9 * len(names), sharex=True)
    for axis, (each, name) in enumerate(zip(axes, names, strict=True)):
        lines = []
        for entry in entries if referenced else ():  # A controller that misses steps meets the same reference later.
            lines = each.plot(entry.sample["time"], factor * entry.sample["reference"][:, axis], "k", linewidth=0.8)
        for index, entry in enumerate(entries):
            pose = entry.sample.get("true_pose", entry.sample["pose"])
            lines += each.plot(entry.sample["time"], factor * pose[:, axis], color=f"C{index}", linewidth=1.2)
        each.set_ylabel(f"{name.replace('_', ' ')} ({unit})", parse_math=False)
    axes[-1].set_xlabel("time (s)")
    labels = ["reference"] * referenced + [literal(entry.controller) for entry in entries]
    figure.legend(lines, labels, loc="outside upper right", ncols=6, frameon=False)
    return Picture.of_figure(figure, f"One episode on {entries[0].rig} ({entries[0].origin}).")
