"""Running a controller in closed loop, scoring it, and recording what happened."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from softtwin import checks
from softtwin.agents import Controller, controller_for
from softtwin.agents.control.choosing import ControllerChoice, name_of
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED
from softtwin.data import Header, write_recording
from softtwin.envs import Body, open_task
from softtwin.envs.sensing import Estimator
from softtwin.envs.task import Channels
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.models import load_estimator
from softtwin.lab.view import View
from softtwin.rig import STEP, SimulatedRig

UNITS = {
    "time": "s",
    "episode": "1",
    "action": "1",
    "setpoints": "Pa",
    "pressures": "Pa",
    "pose": "rad",
    "pressures_age": "s",
    "pose_age": "s",
    "true_pose": "rad",
    "payload": "kg",
    "missed_steps": "1",
}
"""Of the channels that every task records."""

_SIMULATED_STRETCH, _LIVE_STRETCH = 500, 20
"""Rows that are held before they are written."""


@dataclass(frozen=True)
class RunResult:
    """How well a controller did."""

    env: str
    origin: str
    """Of the rig: simulated, virtual or real."""
    seconds: float
    """By the rig's clock, less the resets. It is more than was asked for if steps were missed."""
    scores: dict[str, float]
    """`rmse_deg` of tracking; or `success_rate`, and the `episodes` that it counts."""
    estimated: bool
    """Whether the rig has no ground truth, so that the scores come from what is measured."""
    missed_deadlines: int
    """The periods of 20 ms that passed with no new setpoints, on a rig that does not wait for its controller."""

    @property
    def rmse_deg(self) -> float:
        """The RMS error of a tracking task."""
        return self.scores["rmse_deg"]


@protects_inputs
def run(
    env: str,
    controller: ControllerChoice = "pi",
    rig: Any = None,
    seconds: float = 30.0,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    estimator: FilePath | Estimator | None = None,
    view: FilePath | None = None,
    **settings: Any,
) -> RunResult:
    """Run the env for `seconds`, episode after episode. `settings` are the env's.

    With an `estimator`, or its model file, the controller sees the pose through the rig's cameras.
    `view` is what `View` takes.
    """
    if not STEP <= checks.positive("seconds", seconds) <= checks.MAX_SECONDS:
        raise InvalidValueError(f"seconds must be from {STEP} to {checks.MAX_SECONDS:,}, got {seconds}")
    steps, seed = round(seconds / STEP), checks.whole("seed", seed, 0, MAX_SEED)
    if out is not None:
        check_free(out, overwrite)

    if isinstance(estimator, str | PathLike):
        estimator = load_estimator(estimator)

    with ExitStack() as stack:
        viewer = stack.enter_context(View(view, overwrite))
        body = stack.enter_context(closing(open_task(env, rig=rig, estimator=estimator, **settings)))
        if steps < body.least_steps:
            raise InvalidValueError(f"seconds must be at least one episode, {body.least_steps * STEP:g}, got {seconds}")
        agent = controller_for(controller, body)
        viewer.follow(body.rig.spec, units=body.units)
        if out is not None:
            header = header_of(body, name_of(controller), seed)
            writer = stack.enter_context(write_recording(out, header, UNITS | body.units, overwrite, live=True))
            stack.callback(body.close)  # Ramp down before the file is finished, which takes a while.
        progress = stack.enter_context(tqdm(total=steps, desc="Running", unit="step", delay=1, disable=None))
        total, count, missed = 0.0, 0, 0
        for channels in roll_out(body, agent, steps, seed, viewer):
            samples = body.samples(channels)
            total, count = total + float(samples.sum()), count + samples.size
            missed += int(np.sum(channels.get("missed_steps", 0)))
            if out is not None:
                writer.append({name: values[:, 0] for name, values in channels.items()})
            progress.update(len(channels["time"]))
    scores, elapsed = body.scores(total / count, count), round(float(channels["time"][-1, 0]), 6)
    return RunResult(body.task.id, body.rig.spec.origin, elapsed, scores, body.estimated, missed)


def roll_out(body: Body, controller: Controller, steps: int, seed: int, view: View | None = None) -> Iterator[Channels]:
    """Run `steps` steps. Yield stretches of one episode, with each channel of shape (steps, robots, ...).

    `time` is the rig's own. Its clock restarts at a reset, so each episode is counted on from the end of the last.
    """
    elapsed = np.zeros(body.size)
    stretch = _SIMULATED_STRETCH if body.rig.spec.origin == "simulated" else _LIVE_STRETCH
    for episode, first in enumerate(range(0, steps, body.episode_steps)):
        observations, _ = body.reset(None if episode else seed)
        controller.reset()
        if view and isinstance(body.rig, SimulatedRig):
            view.payload = body.rig.true_state().payload[0]
        last = min(first + body.episode_steps, steps)
        for start in range(first, last, stretch):
            rows: list[Channels] = []
            try:
                for _ in range(min(stretch, last - start)):
                    actions = controller(body.shown(observations))
                    missed_before = getattr(body.rig, "missed_deadlines", 0)
                    observations, _, _ = body.step(actions)
                    recorded = body.recorded() | _missed_steps(body, missed_before)
                    rows.append(recorded | _row(body, actions))
                    if view:
                        view.see(body.reading, **recorded)
            finally:
                if rows:  # Even after a fault: the moments before it matter most.
                    yield _stretch(body, rows, elapsed, episode)
        elapsed = elapsed + body.reading.time


def header_of(body: Body, controller: str, seed: int) -> Header:
    """What a recording of this task must say to be made again."""
    spec = body.rig.spec
    notes = {"env": body.task.id, "controller": controller, "settings": body.settings.to_toml()}
    return Header(spec.robot, spec.origin, seed, spec.twin.to_toml() if spec.twin else "", {**spec.notes, **notes})


def _missed_steps(body: Body, before: int) -> Channels:
    """The periods that the last step skipped, on a rig that counts them."""
    total = getattr(body.rig, "missed_deadlines", None)
    return {} if total is None else {"missed_steps": np.full(body.size, total - before)}


def _row(body: Body, actions: NDArray[np.float32]) -> Channels:
    reading = body.reading
    row: Channels = {
        "time": reading.time,
        "action": np.array(actions, np.float32),
        "setpoints": reading.setpoints,
        "pressures": reading.pressures,
        "pressures_age": reading.pressures_age,
        "pose": reading.pose,
        "pose_age": reading.pose_age,
    }
    return row if reading.true_pose is None else row | {"true_pose": reading.true_pose}


def _stretch(body: Body, rows: list[Channels], elapsed: Array, episode: int) -> Channels:
    channels = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    shape = (len(rows), body.size)
    channels["time"] = elapsed + channels["time"]
    channels["episode"] = np.full(shape, episode)
    if isinstance(body.rig, SimulatedRig):
        channels["payload"] = np.broadcast_to(body.rig.true_state().payload, shape)
    return channels
