"""A trained policy as a controller. It runs in ONNX Runtime, without torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import check_observation, task_of
from softtwin.agents.model_file import ModelFile
from softtwin.checks import Array
from softtwin.envs import Envelope, TaskEnv, Tracking
from softtwin.envs.observation import BOUND, PREVIEW_TIMES
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.rig import CONTROL_RATE
from softtwin.sim import twin_of

KIND = "policy"

_LEAST_COSINE = 0.8
"""The least cosine between a chamber's directions in training and on the rig. Two swapped bellows give −0.5."""


class Policy:
    """A controller that runs a trained policy's file. It refuses an env or a rig that it was not trained for.

    It sees poses at the scale and from the origin that it was trained with, whatever the env's are. For its references
    and payloads too, make the env with `trained_settings(path)`, as `run` and `compare` do.
    """

    def __init__(self, path: FilePath, env: Any) -> None:
        self._model, task = ModelFile(path, KIND), task_of(env)
        self.details, self._layout = self._model.card.details, task.layout
        try:
            _check_interface(self.details, interface_of(task))
            self._rescaling = _rescaling(self.details, task)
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
        if self._rescaling:
            rows = np.clip(rows * self._rescaling[0] + self._rescaling[1], -BOUND, BOUND)
        if self._history is None:
            self._history = np.zeros((len(rows), self.details["history_size"]), np.float32)
        action, self._history = self._model(observation=rows, history=self._history)
        return action.reshape(*observation.shape[:-1], -1)


def trained_settings(path: FilePath, task: str | None = None) -> dict[str, Any]:
    """Return the env settings that give a policy the scale, origin, references and payloads of its training.

    They are empty if `task` is the id of another task than the policy's.
    """
    details = ModelFile(path, KIND).card.details
    if task not in (None, details.get("env")):
        return {}
    settings = {"envelope": _envelope_in(details) or "declared", "reference": details.get("reference")}
    return {name: value for name, value in settings.items() if value}


def _envelope_in(details: Mapping[str, Any]) -> Envelope | None:
    """The envelope of a policy's training. The first release stored none, and trained with the declared one."""
    if not isinstance(stored := details.get("envelope", {}), dict):
        raise InvalidValueError("the policy's envelope is damaged")
    return Envelope(**stored) if stored else None


def _rescaling(details: Mapping[str, Any], task: TaskEnv) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
    """The factors and the offsets that turn the env's observations into those of the training, if they differ."""
    trained, layout = _envelope_in(details) or task.declared, task.layout
    if not isinstance(task, Tracking) or (trained.scale, trained.origin) == (task.scale, task.envelope.origin):
        return None
    if layout.task_size:
        raise InvalidValueError("it was trained at another scale or origin: make the env with its trained_settings")
    factors, offsets = np.ones(layout.size, np.float32), np.zeros(layout.size, np.float32)
    shift = (task.origin - trained.origin) / trained.scale
    factors[layout.pose] = factors[layout.velocity] = factors[task.layout.preview] = task.scale / trained.scale
    offsets[layout.pose], offsets[task.layout.preview] = shift, np.tile(shift, len(PREVIEW_TIMES))
    return factors, offsets


def interface_of(task: TaskEnv) -> dict[str, Any]:
    """Describe an env's observations and actions, so that a policy's file can be checked against it."""
    layout, twin = task.layout, task.rig.spec.twin
    extremes = task.setpoints(np.array([[-1], [1]], np.float32).repeat(layout.action_size, axis=1))
    return {
        "env": task.id,
        "sizes": [layout.size, layout.action_size],
        "scale": task.declared.scale,
        "envelope": task.envelope.model_dump(),
        "reference": getattr(task.settings, "reference", None),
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
