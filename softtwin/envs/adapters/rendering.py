"""The two render modes: pictures as arrays, and a window."""

import logging
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.envs.task import TaskEnv
from softtwin.errors import RigError, unknown
from softtwin.rig import CONTROL_RATE

MODES = ["rgb_array", "human"]
METADATA: dict[str, Any] = {"render_modes": MODES, "render_fps": round(CONTROL_RATE)}


class Viewer:
    """Draws the robots of a task. It loads no graphics library until it is used."""

    def __init__(self, env: TaskEnv, mode: str | None) -> None:
        if mode is not None and mode not in MODES:
            raise unknown("render_mode", mode, MODES)
        self._env, self._live = env, mode == "human"
        self._window: _Window | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the window out of a copy, which opens its own."""
        return vars(self) | {"_window": None}

    def frame(self, index: int) -> NDArray[np.uint8]:
        """An RGB picture of one robot."""
        from softtwin.envs.drawing import draw

        if not hasattr(self._env, "reading"):
            raise RigError("call reset before render")
        return draw(self._env, index)

    def show(self) -> None:
        """In "human" mode, put the first robot in the window."""
        if self._live:
            frame = self.frame(0)
            self._window = self._window or _Window(frame, self._env.layout.dt)
            # A real rig keeps its own time, and must not be made to wait.
            self._window.show(frame, paced=self._env.rig.spec.origin == "simulated")

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window:
            self._window.close()
        self._window = None


class _Window:
    def __init__(self, frame: NDArray[np.uint8], dt: float) -> None:
        from matplotlib import pyplot

        self._dt = dt
        height, width = frame.shape[:2]
        with pyplot.rc_context({"toolbar": "none"}):
            self._figure = pyplot.figure(figsize=(width / 100, height / 100), dpi=100)
        self._image = self._figure.figimage(frame)
        self._visible = self._figure.canvas.required_interactive_framework is not None
        self._due = time.perf_counter()
        if self._visible:
            self._figure.show()
        else:
            logging.getLogger("softtwin").warning('No window can be opened here: use render_mode="rgb_array"')

    def show(self, frame: NDArray[np.uint8], paced: bool) -> None:
        self._image.set_data(frame)
        if self._visible:
            self._figure.canvas.draw_idle()
            self._figure.canvas.flush_events()
            now = time.perf_counter()
            self._due = max(self._due + self._dt, now)
            time.sleep(self._due - now if paced else 0)

    def close(self) -> None:
        from matplotlib import pyplot

        pyplot.close(self._figure)
