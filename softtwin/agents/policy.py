"""A trained policy as a controller. It runs in ONNX Runtime, without torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import check_observation, task_of
from softtwin.agents.model_file import ModelFile
from softtwin.checks import Array
from softtwin.envs import TaskEnv
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.rig import CONTROL_RATE
from softtwin.sim import twin_of

KIND = "policy"

_LEAST_COSINE = 0.8
"""The least cosine between a chamber's directions in training and on the rig. Two swapped bellows give −0.5."""


class Policy:
    """The policy in a file, for `env`. It refuses an env or a rig that it was not trained for."""

    def __init__(self, path: FilePath, env: Any) -> None:
        self._model, task = ModelFile(path, KIND), task_of(env)
        self.details, self._layout = self._model.card.details, task.layout
        try:
            _check_interface(self.details, interface_of(task))
            self.reset()
            self(np.zeros(self._layout.size, np.float32))  # The first run is slow: not while a rig waits.
        except InvalidValueError as error:
            raise InvalidValueError(f"{path} does not fit: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise InvalidValueError(f"{path} is damaged: it does not say what it was trained for") from None
        self.reset()

    def reset(self) -> None:
        """Clear the history."""
        self._history: NDArray[np.float32] | None = None

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for an observation, or for a batch of them."""
        check_observation(observation, self._layout)
        rows = np.asarray(observation, np.float32).reshape(-1, self._layout.size)
        if self._history is None:
            self._history = np.zeros((len(rows), self.details["history_size"]), np.float32)
        action, self._history = self._model(observation=rows, history=self._history)
        return action.reshape(*observation.shape[:-1], -1)


def interface_of(task: TaskEnv) -> dict[str, Any]:
    """What gives a policy's observations and actions their meaning."""
    layout, twin = task.layout, task.rig.spec.twin
    extremes = task.setpoints(np.array([[-1], [1]], np.float32).repeat(layout.action_size, axis=1))
    return {
        "env": task.id,
        "sizes": [layout.size, layout.action_size],
        "scale": layout.scale,
        "control_rate": task.settings.control_rate,
        "pressures": [float(extremes.min()), float(extremes.max()), task.pressure_scale],
        "pushes": None if twin is None else _push_directions(twin_of(twin)).round(4).tolist(),
    }


def _push_directions(twin: Any) -> Array:
    """The direction in which each chamber moves the pose."""
    chambers = twin.rig().spec.chambers
    rig = twin.rig(1 + chambers)
    rig.reset(0)
    setpoints = 0.2 * twin.pneumatics.max_pressure * np.eye(1 + chambers, chambers, k=-1)
    poses = np.mean([rig.step(setpoints).true_pose for _ in range(50)], axis=0)
    moves = poses[1:] - poses[0]
    return np.asarray(moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-12))


def _check_interface(trained: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if trained["env"] != now["env"]:
        raise InvalidValueError(f"it was trained for {trained['env']}, not {now['env']}")
    if not math.isclose(rate := trained.get("control_rate", CONTROL_RATE), now["control_rate"]):
        raise InvalidValueError(
            f"it was trained at a control rate of {rate:g} Hz, and this env runs at {now['control_rate']:g} Hz: "
            f"run it with --control-rate {rate:g} (control_rate={rate:g}), or train one at this rate"
        )
    if trained["sizes"] != now["sizes"] or not np.isclose(trained["scale"], now["scale"], rtol=0.05):
        was, here = (
            "{} observations, {} actions and the scale {:.3g}".format(*each["sizes"], each["scale"])
            for each in (trained, now)
        )
        raise InvalidValueError(f"it has {was}, and this env has {here}")
    if not np.allclose(trained["pressures"], now["pressures"], rtol=1e-3):
        was, here = ("{:g} to {:g} kPa".format(*np.divide(each["pressures"], 1e3)) for each in (trained, now))
        raise InvalidValueError(
            f"its pressure scaling is {was}, and this rig's is {here}: train it on a twin with this rig's max_pressure"
        )
    if trained["pushes"] and now["pushes"]:
        turned = np.sum(np.multiply(trained["pushes"], now["pushes"]), axis=1) < _LEAST_COSINE
        if (turned & np.any(now["pushes"], axis=1)).any():
            raise InvalidValueError(
                f"the chamber order differs: chambers {(np.flatnonzero(turned) + 1).tolist()} push another way on "
                "this rig than in training. Train it on this rig's calibrated twin"
            )
