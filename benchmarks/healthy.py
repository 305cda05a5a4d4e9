"""An hour of healthy runs on the virtual rig, none of which may vent for an oscillation."""

from itertools import product
from typing import Any

import numpy as np

from benchmarks.random_robots import TASKS, random_twin
from softtwin.envs import TaskEnv
from softtwin.errors import RigError
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.run import run
from softtwin.sim import ArmTwin, BendTwin, Randomization, TrunkTwin

SECONDS = 30.0


class OpenLoop:
    """Actions in proportion to the reference, so that each step sets a lightly damped robot ringing."""

    def __init__(self, task: TaskEnv) -> None:
        self._layout: Any = task.layout
        self._idle = task.idle

    def reset(self) -> None:
        """There is nothing to forget."""

    def __call__(self, observation: Any) -> Any:
        return self._idle + (0.9 if self._idle else 0.25) * observation[..., self._layout.reference]


class Exploring(OpenLoop):
    """The same, with the noise that a learner adds."""

    def reset(self) -> None:
        """Start the noise again."""
        self._random = np.random.default_rng(0)

    def __call__(self, observation: Any) -> Any:
        actions = super().__call__(observation)
        return actions + self._random.normal(0, 0.2, actions.shape)


def main() -> None:
    """Print each run that vents, and the time that the others have run for."""
    ideal = {"creep": 0.0, "hysteresis": 0.0}
    light = [
        ArmTwin().replace(arm={"damping": 0.01, "material": ideal}),
        BendTwin().replace(beam={"damping_time": 0.003, "material": ideal}),
    ]
    twins = [ArmTwin(), BendTwin(), TrunkTwin(), *light, *map(random_twin, (2000, 2001, 2002, 2003, 2004, 2006, 2007))]
    seconds, runs, vented = 0.0, 0, 0
    for twin in twins:
        trunk = twin.robot == "trunk"
        kinds = ("circles", "eights", "paths") if trunk else ("steps", "ramps", "sines")
        controllers = ["pi", "pi-ff", *([] if trunk else [OpenLoop, Exploring]), *(["mpc"] * (twin in twins[:2]))]
        for controller, kind in product(controllers, kinds):
            runs += 1
            try:
                rig = VirtualRig(twin, randomization=Randomization())
                seconds += run(TASKS[twin.robot], controller, rig, SECONDS, runs, reference=kind).seconds
            except RigError as error:
                vented += "oscillation" in str(error)
                print(f"Robot {twins.index(twin)} ({twin.robot}), {controller}, {kind}: {error}", flush=True)
    print(
        f"{runs} runs on the virtual rig, of which {vented} vented for an oscillation, and {seconds / 60:.0f} minutes"
    )
