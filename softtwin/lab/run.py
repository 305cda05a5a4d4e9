"""Running a controller in closed loop, scoring it, and recording what happened."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from tqdm import tqdm

from softtwin import checks
from softtwin.agents import Controller, controller_for
from softtwin.agents.control.choosing import ControllerChoice, name_of, with_trained_settings
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED, Seed
from softtwin.envs import TaskEnv, open_task
from softtwin.envs.batch import Channels
from softtwin.envs.recorder import stack_rows, units_of
from softtwin.envs.references import is_own
from softtwin.envs.sensing import Estimator
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.models import load_estimator
from softtwin.lab.review import Review
from softtwin.lab.view import View
from softtwin.rig import SimulatedRig

_SECONDS = 30.0
_SIMULATED_STRETCH, _LIVE_STRETCH = 500, 20
"""The most steps that `roll_out` yields at once."""
_STRETCH_ROWS = 500_000
"""The most rows of a batch that it yields at once."""


@dataclass(frozen=True)
class RunResult:
    """The scores and the warnings of a run."""

    env: str
    origin: str
    """The rig's origin: simulated, virtual or real."""
    seconds: float
    """The time by the rig's clock, less the resets. It is more than was asked for if steps were missed."""
    scores: dict[str, float]
    """The task's scores, such as `rmse_deg` for tracking and `mean_return` for a task that names no other."""
    estimated: bool
    """Whether the rig has no ground truth, so that the scores come from what is measured."""
    missed_deadlines: int
    """The control periods that passed with no new setpoints, on a rig that does not wait for its controller."""
    control_rate: float
    summary: str
    """The scores in words."""
    oscillating: bool = False
    """Whether a robot kept up an oscillation that the reference did not ask for, or ended an episode in one."""
    saturated: bool = False
    """Whether an action stayed at its limit while an error remained."""
    warnings: tuple[str, ...] = ()
    """A sentence for each problem, such as oscillation, saturation or a pose outside the twin's fitted range."""

    @property
    def rmse_deg(self) -> float:
        """The RMS error of a tracking task whose pose is in rad."""
        if "rmse_deg" not in self.scores:
            raise AttributeError(f"{self.env} has no rmse_deg: read `scores`, which has {', '.join(self.scores)}")
        return self.scores["rmse_deg"]


@protects_inputs
def run(
    env: str,
    controller: ControllerChoice | None = None,
    rig: Any = None,
    seconds: float | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    estimator: FilePath | Estimator | None = None,
    view: FilePath | None = None,
    envs: int = 1,
    **settings: Any,
) -> RunResult:
    """Run a controller on a task, episode after episode. `settings` are the env's, such as `control_rate`.

    Args:
        env: the task's name, such as "ArmTrack".
        controller: a name such as "mpc", a policy's file, or your own class. The default is the task's first, which is
            "pi" for tracking.
        rig: what to run on: a name such as "twin" or "virtual", a twin or its file, a rig's file, or a `Rig`.
        seconds: the default is 30, or the length of a reference's table. A user's reference runs as one episode.
        out: a recording, which is also a data set for offline learning.
        estimator: a pose estimator or its model file, through which the controller sees the rig's cameras.
        view: where to stream the run for Rerun, such as an .rrd file. See `View`.
        envs: the number of simulated robots that run side by side. The controller must then take a batch.
    """
    if seconds is not None and checks.positive("seconds", seconds) > checks.MAX_SECONDS:
        raise InvalidValueError(f"seconds must be at most {checks.MAX_SECONDS:,}, got {seconds}")
    seed, own_reference = checks.whole("seed", seed, 0, MAX_SEED), is_own(settings.get("reference"))
    if own_reference and (seconds or callable(settings["reference"])):
        settings.setdefault("episode_seconds", seconds or _SECONDS)
    if out is not None:
        check_free(out, overwrite)
    if isinstance(estimator, str | PathLike):
        estimator = load_estimator(estimator)

    settings = with_trained_settings(env, [controller], settings)

    with ExitStack() as stack:
        viewer = stack.enter_context(View(view, overwrite))
        task: TaskEnv = stack.enter_context(closing(open_task(env, envs, rig, estimator, **settings)))
        dt = task.layout.dt
        usual = (
            task.episode_steps
            if own_reference
            else max(round(_SECONDS / dt), task.episode_steps if task.least_steps > 1 else 1)
        )
        if (steps := usual if seconds is None else round(seconds / dt)) < task.least_steps:
            least = "one step" if task.least_steps == 1 else "one episode"
            raise InvalidValueError(f"seconds must be at least {least}, {task.least_steps * dt:g}, got {seconds}")
        if task.least_steps > 1:
            task.episode_steps = min(task.episode_steps, steps)
        controller = next(iter(task.controllers)) if controller is None else controller
        agent = controller_for(controller, task)
        viewer.follow(task.rig.spec, units=units_of(task))
        if out is not None:
            stack.enter_context(task.record(out, overwrite, seed, controller=name_of(controller)))
            stack.callback(task.close)  # Ramp down before the file is finished, which takes a while.
        progress = stack.enter_context(tqdm(total=steps, desc="Running", unit="step", delay=1, disable=None))
        counts_successes = task.score(task.robot).key == "success_rate"
        total, count, done, missed, review = 0.0, 0, 0, 0, Review(task)
        for channels in roll_out(task, agent, steps, seed, viewer):
            review.add(channels)
            # A success rate leaves out an episode that the run cuts short, because it could only fail.
            if not counts_successes or steps - done + channels["step"][0, 0] > task.least_steps:
                samples = samples_of(task, channels)
                total, count = total + float(samples.sum()), count + samples.size
            done += len(channels["time"])
            missed += int(np.sum(channels.get("missed_steps", 0)))
            progress.update(len(channels["time"]))
    if not count:
        raise InvalidValueError(f"{task.id} has no sample to score in {steps * dt:g} s: run it for longer")
    scores, elapsed, spec = task.scores(total / count, count), round(float(channels["time"][-1, 0]), 6), task.rig.spec
    review.finish()
    summary = (task.describe if review.settled else task.describe_unsettled)(scores)
    findings = review.oscillating, review.saturated, (*task.warnings, *review.warnings())
    return RunResult(
        task.id, spec.origin, elapsed, scores, task.estimated, missed, spec.control_rate, summary, *findings
    )


def roll_out(
    task: TaskEnv, controller: Controller, steps: int, seed: Seed, view: View | None = None, episodes: float = math.inf
) -> Iterator[Channels]:
    """Run `steps` steps, or fewer if `episodes` end first. Yield stretches of channels of shape (steps, robots, ...).

    The robots start each episode together, so `running` is False for those whose episode has already ended.
    `time` is the rig's own. Its clock restarts at a reset, so each episode is counted on from the end of the last.
    """
    stretch = _SIMULATED_STRETCH if task.rig.spec.origin == "simulated" else _LIVE_STRETCH
    stretch, elapsed, episode = max(min(stretch, _STRETCH_ROWS // task.size), 1), np.zeros(task.size), 0
    while steps and episode < episodes:
        observations, _ = task.reset(None if episode else seed)
        controller.reset()
        constants = {"episode": np.full(task.size, episode)}
        if isinstance(task.rig, SimulatedRig):
            constants["payload"] = task.rig.true_state().payload
            if view:
                view.payload = constants["payload"][0]
        running, returns, over = np.ones(task.size, bool), np.zeros(task.size), False
        while steps and not over:
            rows: list[Channels] = []
            try:
                while len(rows) < min(stretch, steps) and not over:
                    observations, rewards, _ = task.step(controller(task.shown(observations)))
                    rows.append(row := task.recorder.last_row if task.recorder else task.channels(rewards))
                    row["running"] = running
                    if task.any_ended:
                        running = ~task.ended()
                        over = not running.any()
                    if view:
                        view.see(
                            task.reading,
                            **{name: row[name] for name in (*task.recorded(), "missed_steps") if name in row},
                        )
            finally:
                if rows:  # Even after a fault: the moments before it matter most.
                    channels = stack_rows(rows)
                    channels |= {name: np.tile(values, (len(rows), 1)) for name, values in constants.items()}
                    channels |= {"time": elapsed + channels["time"], "return": returns + channels["reward"].cumsum(0)}
                    returns, steps = channels["return"][-1], steps - len(rows)
                    yield channels
        elapsed, episode = elapsed + task.reading.time, episode + 1


def samples_of(task: TaskEnv, channels: Channels) -> Array:
    """Return the numbers that a stretch from `roll_out` adds to the task's score."""
    samples = np.asarray(task.samples(channels), float)[channels["running"]]
    return np.asarray(samples[~np.isnan(samples)])
