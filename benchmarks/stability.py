"""Whether controllers settle after a step on any robot, and how well they track.

    python -m benchmarks.stability pi pi-ff --robots FOLDER --random 200

The robots are the twins' files in a folder, which may also be given as $SOFTTWIN_ROBOTS, and those of `random_robots`.
On each, randomised plants with unknown payloads take a step from rest to a far corner of the task's references. From
10 s after the step, for 3 s, the sway is half of the pose's range and the error is the distance of its mean from the
reference. Both must be within 1 % of the references' span on every plant.

Where a controller misses, the same plants take a step in open loop, from vented to the pressures that it ended on. If
they then sway by more than 1 % too, the robot itself rings. The tracking error is the task's own score.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.random_robots import TASKS, random_twin
from softtwin.agents import controller_for
from softtwin.checks import Array
from softtwin.envs import open_task
from softtwin.lab.run import roll_out, samples_of
from softtwin.sim import Twin, load_twin

LIMIT = 1.0
"""The most sway and mean error, in % of the span."""
STEP_AT, WAIT, WINDOW = 0.5, 10.0, 3.0
SEED = 16_000


class Result(NamedTuple):
    """One controller on one robot. Sway and errors are in % of the span, and those of a step have a value a plant."""

    sway: Array
    error: Array
    own_sway: Array
    """The sway after a step in open loop. It is measured only after a miss, and is otherwise NaN."""
    saturated: Array
    """Whether an action was at its limit throughout the window."""
    tracking: float
    seconds: float
    """The processor time to make the controller."""

    @property
    def missed(self) -> Array:
        """Which plants miss the limit."""
        return np.asarray((self.sway > LIMIT) | (self.error > LIMIT))


def measure(twin: Twin, controller: str, plants: int) -> Result:
    """Run one step and one episode of tracking on each of `plants` randomised copies of a twin."""
    task = open_task(TASKS[twin.robot], plants, twin, randomize=True)
    envelope, began = task.envelope, time.process_time()
    agent = controller_for(controller, task)
    seconds, squares = time.process_time() - began, []
    for channels in roll_out(task, agent, task.episode_steps, SEED):
        squares.append(samples_of(task, channels))
    tracking = 100 * np.sqrt(np.concatenate(squares).mean()) / envelope.span

    target = envelope.poses([0.8, -0.6][: envelope.dimensions])

    def reference(times: Array) -> Array:
        return np.where(times[..., None] < STEP_AT, task.origin, target)

    settings = {"randomize": True, "reference": reference, "episode_seconds": STEP_AT + WAIT + WINDOW}
    task, window = open_task(task.id, plants, twin, **settings), round(WINDOW / task.layout.dt)
    stretches = list(roll_out(task, agent, task.episode_steps, SEED))
    poses, actions = (np.concatenate([each[name] for each in stretches])[-window:] for name in ("true_pose", "action"))
    error = 100 * np.linalg.norm(poses.mean(axis=0) - target, axis=1) / envelope.span
    saturated = (abs(actions) > 0.999).all(axis=0).any(axis=1)
    result = Result(_sway(poses, envelope.span), error, np.full(plants, np.nan), saturated, tracking, seconds)
    if not result.missed.any():
        return result
    task.reset(SEED)
    held = [task.step(actions.mean(axis=0))[2]["true_pose"] for _ in range(round((WAIT + WINDOW) / task.layout.dt))]
    return result._replace(own_sway=_sway(np.array(held[-window:]), envelope.span))


def _sway(poses: Array, span: float) -> Array:
    return np.asarray(50 * np.linalg.norm(np.ptp(poses, axis=0), axis=1) / span)


def verdict(result: Result) -> str:
    """Whether a result passes, and if not, what was seen on the plants that miss."""
    notes = []
    for index in np.flatnonzero(result.missed):
        sway, own, error = result.sway[index], result.own_sway[index], result.error[index]
        seen = [f"sway {sway:.2f} % where the robot's own is {own:.2f} %"] * bool(sway > LIMIT)
        seen += [f"error {error:.2f} %" + " at a pressure limit" * bool(result.saturated[index])] * bool(error > LIMIT)
        notes.append(f"plant {index}: {', '.join(seen)}")
    return "MISS " + "; ".join(notes) if notes else "ok"


def robots(folder: str | None, first: int, count: int) -> Iterator[tuple[str, Twin]]:
    """The names and the twins of the robots in a folder, and then of those drawn from `count` seeds."""
    yield from ((path.stem, load_twin(path)) for path in (sorted(Path(folder).glob("*.toml")) if folder else ()))
    for seed in range(first, first + count):
        twin = random_twin(seed)
        yield f"{twin.robot} {seed}", twin


def main(arguments: Any = None) -> None:
    """Print a line for each robot and controller, and then the counts."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("controllers", nargs="*", default=["pi", "pi-ff"])
    parser.add_argument("--robots", default=os.environ.get("SOFTTWIN_ROBOTS"), help="a folder of twins' files")
    parser.add_argument("--random", type=int, default=200, help="the number of random robots")
    parser.add_argument("--first", type=int, default=0, help="the first seed; develop on 1000 and up")
    parser.add_argument("--plants", type=int, default=6, help="randomised plants for each robot")
    options = parser.parse_args(arguments)
    results: dict[str, list[Result]] = {name: [] for name in options.controllers}
    print("Simulated. The worst plant's sway and mean error, and the RMS tracking error, in % of the span.")
    for name, twin in robots(options.robots, options.first, options.random):
        for controller, found in results.items():
            found.append(each := measure(twin, controller, options.plants))
            figures = f"sway {each.sway.max():5.2f}  error {each.error.max():5.2f}  tracking {each.tracking:5.1f}"
            print(f"{name:16} {controller:6} {figures}  made in {each.seconds:4.1f} s  {verdict(each)}", flush=True)
    first = next(iter(results.values()))
    for controller, found in results.items():
        passed, plants = sum(not each.missed.any() for each in found), np.concatenate([each.missed for each in found])
        better = sum(each.tracking < other.tracking for each, other in zip(found, first, strict=True))
        print(
            f"{controller}: {passed} of {len(found)} robots and {(~plants).sum()} of {len(plants)} plants pass. Median "
            f"tracking error {np.median([each.tracking for each in found]):.1f} %"
            + f", below that of {options.controllers[0]} on {better} robots"
            * (found is not first)
        )


if __name__ == "__main__":
    main()
