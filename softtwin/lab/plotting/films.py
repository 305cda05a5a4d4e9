"""`animate`, which writes a motion or a recording as an MP4 or a GIF."""

import base64
import itertools
import math
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike, NDArray
from tqdm import tqdm

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import FileError, InvalidValueError
from softtwin.files import FilePath, atomic, check_free
from softtwin.lab.plotting.bodies import Bodies, Mechanics, spread
from softtwin.lab.plotting.recordings import film_recording, opened
from softtwin.lab.plotting.scene import MOST_BODIES, MOST_TIPS, PATH, Scene, is_recording, loaded
from softtwin.lab.plotting.stage import Backdrop
from softtwin.physics.contact.obstacles import Obstacle
from softtwin.sim import Twin
from softtwin.sim.catalog import twin_of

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
    robot: Mechanics | Twin | FilePath | None = None,
    obstacles: Sequence[Obstacle] | Obstacle = (),
    view: str | None = None,
    color: Any = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    speed: float = 1.0,
    overwrite: bool = False,
) -> Film:
    """Write a motion as an MP4 or a GIF that plays in real time, and return a `Film`, which shows in a notebook.

    A film has at most 50 frames a second, so it leaves out samples of a finer motion. `obstacles`, `view`, `color`,
    `values` and `label` are those of `plot`.

    Args:
        motion: a result of `simulate`; any batch of shapes, whose first axis then counts as time; a list or a dict of
            motions that are equally long; or a recording or its path.
        path: the file to write, which ends in .mp4 or .gif.
        dt: the time between samples, in s. A result of `simulate` and a recording know their own.
        robot: as for `plot`. For a recording, it replaces the twin that the file holds. An imported log holds none.
        speed: how many times faster than real time it plays. Give 0.1 for slow motion.
        overwrite: whether to replace a file that exists.
    """
    suffix, speed = _suffix(path), checks.positive("speed", speed)
    dt = None if dt is None else checks.positive("dt", dt)
    check_free(path, overwrite)
    if is_recording(motion := loaded(motion)):
        with opened(motion) as recording:
            if dt is None and "time" not in recording:
                raise InvalidValueError(f"{recording.path} has no times: give dt, the time between its rows in s")
            times = recording["time"][:] if dt is None else dt * np.arange(len(recording), dtype=float)
            rows, rate = _schedule(times, speed, suffix)
            twin = None if robot is None else twin_of(loaded(robot))
            return write_film(path, film_recording(recording, rows, twin), len(rows), rate, overwrite)
    scene = Scene(motion, None, robot, obstacles, view, color, values, label)
    if color is None and values is None and len(scene.bodies) == 1 and (batch := scene.bodies[0].shape[1:]):
        cycle = np.array([to_rgb(f"C{number}") for number in range(MOST_BODIES)])
        scene.colors = [np.broadcast_to(np.resize(cycle, (*batch, 3)), scene.colors[0].shape)]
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
    if not motions or not all(each.shape for each in motions):
        raise InvalidValueError("a film needs a result of simulate, or a batch of shapes. To draw one shape, use plot")
    if len(lengths := sorted({each.shape[0] for each in motions})) > 1:
        raise InvalidValueError(
            f"the motions have from {lengths[0]} to {lengths[-1]} samples: cut them alike, as in motion[:{lengths[0]}]"
        )
    if (robots := sum(math.prod(each.shape[1:]) for each in motions)) > MOST_BODIES:
        raise InvalidValueError(
            f"a film shows up to {MOST_BODIES} robots, got {robots:,}: index it, as in motion[:, 0]"
        )
    if dt is not None:
        return dt * np.arange(1, motions[0].shape[0] + 1, dtype=float)
    known = [each.times for each in motions if each.times is not None]
    if not known:
        raise InvalidValueError("these shapes have no times: give dt, the time between them in s, or use simulate")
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
        # A trail also passes through the samples that no frame shows.
        self._samples = np.union1d(rows, spread((len(times),), MOST_TIPS)[0])
        self._stage, self._times, self._rows, self._trail = scene.stage, times[self._samples], rows, trail
        self._robots = [
            (bodies, at, colors, bodies.tips((self._samples, *at)))
            for bodies, colors in zip(scene.bodies, scene.colors, strict=True)
            for at in np.ndindex(bodies.shape[1:])
        ]
        forces = []
        for bodies, at, _, tips in self._robots:
            extremes = self._samples[np.ravel([tips.argmin(axis=0), tips.argmax(axis=0)])]
            for row in np.union1d(rows[:: 1 + len(rows) // 60], extremes):
                scene.stage.include(np.array([solid.bounds() for solid in bodies.solids((row, *at))]))
            forces += [bodies.forces((row, *at)) for row in rows]
        self._scale = scene.force_scale(every := np.concatenate(forces))
        scene.stage.include(every[:, 0] - self._scale * every[:, 1])

    def draw(self, frame: int) -> None:
        """Add the bodies, trails, markers and forces of one frame to the stage."""
        stage, row = self._stage, self._rows[frame]
        now = np.searchsorted(self._samples, row)
        recent = abs(self._times[: now + 1] - self._times[now]) <= self._trail
        for bodies, at, colors, tips in self._robots:
            color = colors[(row, *at)]
            stage.solids(bodies.solids((row, *at)), color)
            for trail in np.moveaxis(tips[: now + 1][recent], 1, 0):
                stage.line(trail, color=PATH if len(self._robots) == 1 else 0.8 * color, lw=1.1)
            stage.markers(bodies.markers((row, *at)), color)
            stage.arrows(bodies.forces((row, *at)), self._scale)
