"""`animate`, which writes a motion or a recording as an MP4 or a GIF."""

import base64
import itertools
import math
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from softtwin import checks
from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.errors import FileError, InvalidValueError
from softtwin.files import FilePath, atomic, check_free
from softtwin.lab.plotting.bodies import Bodies, Mechanics
from softtwin.lab.plotting.recordings import film_recording, opened
from softtwin.lab.plotting.scene import MOST_BODIES, PATH, Scene
from softtwin.lab.plotting.stage import Backdrop
from softtwin.physics.contact.obstacles import Obstacle
from softtwin.sim import Twin

Frame = NDArray[np.uint8]

MOST_FRAMES = {".mp4": 30_000, ".gif": 3000}
"""The longest film of each format. A GIF's frames are held in memory while its palette is chosen."""

_HIGHEST_RATE = 50
"""The most frames a second. Browsers slow a faster GIF down."""
_ENCODERS = {
    # Browsers need H.264 in 4:2:0 colour, which in turn needs an even width and height.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -c:v libx264 -preset fast -crf 20 -pix_fmt yuv420p "
    "-movflags +faststart",
    ".gif": "-vf split[a][b];[a]palettegen=max_colors=128[p];[b][p]paletteuse=dither=none:diff_mode=rectangle",
}


@dataclass(frozen=True)
class Film:
    """A film that has been written. It plays in a notebook, and can stand wherever its path can."""

    path: Path
    frames: int
    seconds: float
    """The time that it takes to play."""

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls autoplay loop muted playsinline src="data:video/mp4;base64,{data}"></video>'


def animate(
    motion: Any,
    path: FilePath,
    dt: float | None = None,
    *,
    robot: Mechanics | Twin | None = None,
    obstacles: Sequence[Obstacle] | Obstacle = (),
    view: str | None = None,
    color: Any = None,
    speed: float = 1.0,
    overwrite: bool = False,
) -> Film:
    """Write a motion as an MP4 or a GIF that plays in real time, and return a `Film`, which shows in a notebook.

    A film has at most 50 frames a second, so it leaves out samples of a finer motion. `robot`, `obstacles`, `view` and
    `color` are those of `plot`.

    Args:
        motion: a result of `simulate`; any batch of shapes, whose first axis then counts as time; a list or a dict of
            motions that are equally long; or a recording or its path.
        path: the file to write, which ends in .mp4 or .gif.
        dt: the time between samples, in s. A result of `simulate` and a recording know their own.
        speed: how many times faster than real time it plays. Give 0.1 for slow motion.
        overwrite: whether to replace a file that exists.
    """
    suffix, speed = _suffix(path), checks.positive("speed", speed)
    dt = None if dt is None else checks.positive("dt", dt)
    check_free(path, overwrite)
    if isinstance(motion, Recording | str | os.PathLike):
        with opened(motion) as recording:
            if dt is None and "time" not in recording:
                raise InvalidValueError(f"{recording.path} has no times: give dt, the time between its rows in s")
            times = recording["time"][:] if dt is None else dt * np.arange(len(recording), dtype=float)
            rows, rate = _schedule(times, speed, suffix)
            return write_film(path, film_recording(recording, rows), len(rows), rate, overwrite)
    scene = Scene(motion, None, robot, obstacles, view, color, None)
    times = _times(scene.bodies, dt)
    rows, rate = _schedule(times, speed, suffix)
    return write_film(path, _frames(scene, times, rows), len(rows), rate, overwrite)


def write_film(path: FilePath, frames: Iterable[Frame], count: int, rate: float, overwrite: bool = False) -> Film:
    """Encode `count` RGB frames of one size, at `rate` frames a second, as an MP4 or a GIF."""
    options, frames = _ENCODERS[_suffix(path)].split(), iter(frames)
    first = next(frames)
    source = f"-loglevel error -y -f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {rate:.6f} -i -"
    with atomic(path, overwrite) as draft:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *source.split(), *options, f"file:{draft.absolute()}"]
        encoder: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            each = itertools.chain([first], frames)
            with suppress(OSError):  # The pipe breaks if the encoder fails, and the encoder then says why.
                for frame in tqdm(each, "Drawing", count, leave=False, unit="frame", delay=1, disable=None):
                    encoder.stdin.write(frame.tobytes())
        finally:
            message = encoder.communicate()[1]
        if encoder.returncode:
            raise FileError(f"cannot write {path}: {message.decode(errors='replace').strip()}")
    return Film(Path(path), count, count / rate)


def _suffix(path: FilePath) -> str:
    if (suffix := Path(path).suffix.lower()) not in _ENCODERS:
        raise InvalidValueError(f"a film's name must end in .mp4 or .gif, got {path}")
    return suffix


def _times(motions: list[Bodies], dt: float | None) -> Array:
    """Return the times of the samples that the motions share."""
    if len(lengths := {each.shape[:1] for each in motions}) != 1 or () in lengths:
        shapes = ", ".join(str(each.shape) for each in motions) or "no shapes"
        raise InvalidValueError(f"a film needs shapes over time, as many for each motion, got the batch {shapes}")
    if (robots := sum(math.prod(each.shape[1:]) for each in motions)) > MOST_BODIES:
        raise InvalidValueError(
            f"a film shows up to {MOST_BODIES} robots, got {robots:,}: index it, as in motion[:, 0]"
        )
    if dt is not None:
        return dt * np.arange(1, motions[0].shape[0] + 1, dtype=float)
    known = [each.times for each in motions if each.times is not None]
    if not known:
        raise InvalidValueError("these shapes have no times: give dt, the time between them in s")
    if not np.allclose(known, known[0]):
        raise InvalidValueError("the motions are sampled at different times: simulate them with the same dt")
    return known[0]


def _schedule(times: Array, speed: float, suffix: str) -> tuple[NDArray[np.intp], float]:
    """Return the sample that each frame shows, and the frames a second. Where time runs backwards, it goes on."""
    if not len(times):
        raise InvalidValueError("there is nothing to draw: the recording has no rows")
    steps = abs(np.diff(times))
    usual = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1 / _HIGHEST_RATE
    clock = np.r_[0, np.where(np.diff(times) < 0, usual, steps).cumsum()]
    step = max(usual, speed / _HIGHEST_RATE)
    if (count := 1 + round(clock[-1] / step)) > MOST_FRAMES[suffix]:
        raise InvalidValueError(
            f"{count:,} frames are past the limit of {MOST_FRAMES[suffix]:,} for {suffix}: raise speed, or take a part"
        )
    rows = np.searchsorted(clock, np.linspace(0, clock[-1], count) - usual / 2)
    return rows.clip(max=len(times) - 1), speed / step


def _frames(scene: Scene, times: Array, rows: NDArray[np.intp]) -> Iterator[Frame]:
    player, title = Player(scene, times, rows), scene.stage.axes.set_title(" ", loc="left", fontsize="medium")
    backdrop, digits = Backdrop(scene.finish(), [scene.stage]), 3 if np.ptp(times) < 1 else 2
    for frame, row in enumerate(rows):
        player.draw(frame)
        title.set_text(f"{times[row]:.{digits}f} s")
        yield backdrop.frame(title)


class Player:
    """Draws a scene's motions frame by frame. `rows` gives each frame's sample, and `trail` is the tips' in s."""

    def __init__(self, scene: Scene, times: Array, rows: NDArray[np.intp], trail: float = 2.0) -> None:
        self._stage, self._times, self._rows, self._trail = scene.stage, times[rows], rows, trail
        self._robots = [
            (bodies, at, color if len(scene.bodies) > 1 or not at else f"C{number}", bodies.tips((rows, *at)))
            for bodies, color in zip(scene.bodies, scene.colors, strict=True)
            for number, at in enumerate(np.ndindex(bodies.shape[1:]))
        ]
        forces = []
        for bodies, at, _, tips in self._robots:
            extremes = rows[np.ravel([tips.argmin(axis=0), tips.argmax(axis=0)])]
            for row in np.union1d(rows[:: 1 + len(rows) // 60], extremes):
                scene.stage.include(np.array([solid.bounds() for solid in bodies.solids((row, *at))]))
            forces += [bodies.forces((row, *at)) for row in rows]
        self._scale = scene.force_scale(every := np.concatenate(forces))
        scene.stage.include(every[:, 0] - self._scale * every[:, 1])

    def draw(self, frame: int) -> None:
        """Add the bodies, trails, markers and forces of one frame to the stage."""
        stage, row = self._stage, self._rows[frame]
        recent = abs(self._times[: frame + 1] - self._times[frame]) <= self._trail
        for bodies, at, color, tips in self._robots:
            stage.solids(bodies.solids((row, *at)), color)
            for trail in np.moveaxis(tips[: frame + 1][recent], 1, 0):
                stage.line(trail, color=PATH if len(self._robots) == 1 else color, lw=1.1)
            stage.markers(bodies.markers((row, *at)), color)
            stage.arrows(bodies.forces((row, *at)), self._scale)
