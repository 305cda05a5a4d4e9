"""Trials: the uninterrupted segments of a recording or a table, on which a twin is fitted or scored."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.clocks import bridged, usual_interval
from softtwin.data.layouts import Layout, layout_of
from softtwin.data.mapping import Log, Mapping, read_log
from softtwin.data.recording import Recording
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath

_COMMANDS = "setpoints", "fill_duties", "vent_duties"
_LONG_GAP = 50
"""A gap longer than both this many median intervals and one second starts a new trial."""


@dataclass(frozen=True)
class Trial:
    """A robot's inputs and measured outputs, in SI. The inputs have no gaps, and a missing output is NaN."""

    source: str
    robot: str
    time: Array | None
    """The sample times, of shape (T,), or None if each row is a static pose."""
    pressures: Array
    """The measured pressures, of shape (T, chambers). If none were measured, these are the setpoints."""
    payload: Array
    outputs: Array
    """The measured motion, with one column for each of the layout's `output_columns`."""
    setpoints: Array | None = None
    """The commanded pressures, or None unless the pressures were measured too.

    Each has been in force since the row before, or for `setpoints_age` if that is shorter.
    """
    origin: str = "real"
    parameters: str = ""
    """The TOML text of the twin that described the rig."""
    pressures_age: float = 0.0
    """The median time from a pressure's measurement to its row, in s."""
    setpoints_age: float = np.inf
    """The longest time that a setpoint has been in force at its row, in s.

    A rig holds the old one over missed steps.
    """
    base_angle: Array | None = None
    """The direction of an actuator's clamp at each row, of shape (T,), if the log gives it."""
    markers: Array | None = None
    """The positions of markers along the body, from the base to the tip, of shape (T, count, 3)."""
    duties: Array | None = None
    """The duties of solenoid valves: the fill valve's less the vent valve's. They are timed as the setpoints are."""
    air: str = ""
    """The TOML text of the pneumatics that the rig's board took its gains from."""
    clamp_in_picture: float | None = None
    """The direction of an actuator's clamp in the pictures, if a tracker measured the motion.

    It is not the mounting, because the camera may be tilted, or see the actuator from its other side.
    """

    def __len__(self) -> int:
        return len(self.pressures)

    @property
    def layout(self) -> Layout:
        """The layout of the robot's logs, which names the columns."""
        return layout_of(self.robot, self.outputs.shape[1])

    @property
    def loads(self) -> dict[str, Array]:
        """The inputs other than the pressures, by name: the payload and, if the log gives it, the mounting's angle."""
        return {"payload": self.payload} | ({} if self.base_angle is None else {"base_angle": self.base_angle})

    @property
    def moves(self) -> bool:
        """Whether any motion was measured."""
        return bool(np.isfinite(self.outputs).any())

    @property
    def is_filmed(self) -> bool:
        """Whether a tracker measured the motion in pictures, whose clock is not that of the pressures."""
        return self.clamp_in_picture is not None

    @property
    def is_driven(self) -> bool:
        """Whether it has setpoints or duties that change, and the pressures that followed them."""
        has_duties = self.duties is not None and bool(np.ptp(self.duties, axis=0).any())
        return has_duties or (self.setpoints is not None and not constant(self.setpoints).all())

    def has(self, unit: str) -> bool:
        """Whether angles ("rad") or the tip's position ("m") were measured."""
        return bool(np.isfinite(self.outputs[:, self.layout.outputs_in(unit)]).any())

    def rows(self, chosen: slice) -> "Trial":
        """The trial restricted to a slice of its rows."""
        return self.map_arrays(lambda name, values: values[chosen])

    def map_arrays(self, change: Callable[[str, Array], Array]) -> "Trial":
        """A copy in which each array is replaced by `change(name, array)`."""
        arrays = {name: change(name, value) for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    @property
    def release(self) -> Array | None:
        """The initial pose if the trial is a ring-down, in which the inputs are constant and the motion decays.

        For any other trial, it is None.
        """
        if self.time is None or len(self) < 20 or not constant(self.pressures).all() or np.ptp(self.payload):
            return None
        pose = self.outputs[:, self.layout.held_outputs]
        if not pose.size or not np.isfinite(pose[0]).all():
            return None
        pose = pose[np.isfinite(pose).all(axis=1)]
        distance = np.linalg.norm(pose - pose[-len(pose) // 4 :].mean(axis=0), axis=1)
        decays = distance[0] > max(0.7 * distance.max(), 8 * distance[-len(pose) // 4 :].mean(), 1e-3)
        return pose[0] if decays else None


def constant(pressures: Array) -> checks.Mask:
    """A mask of the chambers whose pressure is constant, apart from sensor noise."""
    noise = np.median(abs(np.diff(pressures, axis=0)), axis=0) if len(pressures) > 50 else 0.0
    spread = np.ptp(pressures, axis=0)
    return np.asarray((spread <= 10 * noise) & (spread < 1e3) | (spread < 1e-6))


def any_timed(trials: Sequence[Trial]) -> bool:
    """Whether any trial has times, and so can show dynamics."""
    return any(trial.time is not None for trial in trials)


def durations_of(trials: Sequence[Trial]) -> list[float]:
    """The duration in s of each trial that has times."""
    return [float(np.ptp(trial.time)) for trial in trials if trial.time is not None]


def payload_varies(trials: Sequence[Trial]) -> bool:
    """Whether the payload changes within or between the trials."""
    return bool(np.ptp(np.concatenate([trial.payload for trial in trials])) > 0)


def loads_vary(trials: Sequence[Trial]) -> bool:
    """Whether the payload or the mounting changes within or between the trials."""
    mountings = [trial.base_angle for trial in trials if trial.base_angle is not None]
    return payload_varies(trials) or bool(mountings and np.ptp(np.concatenate(mountings)) > 0)


def main_axes(trials: Sequence[Trial]) -> list[int]:
    """The indices of the outputs that represent the motion: the angles if any were measured, or else the tip."""
    return trials[0].layout.outputs_in("rad" if any(trial.has("rad") for trial in trials) else "m")


def rms(errors: Array, scale: float = 1.0) -> float | None:
    """The root mean square of the errors at the measured samples, times `scale`. It is None if there are none."""
    known = errors[np.isfinite(errors)]
    return scale * float(np.sqrt(np.mean(known**2))) if known.size else None


def as_trials(data: FilePath | Sequence[FilePath | Trial], robot: str) -> list[Trial]:
    """Load one file, or a sequence of files and trials, as a list of trials."""
    sources = [data] if isinstance(data, str | PathLike) else data
    if not sources:
        raise InvalidValueError("give at least one recording or table")
    return [trial for each in sources for trial in ([each] if isinstance(each, Trial) else load_trials(each, robot))]


def load_trials(path: FilePath, robot: str) -> list[Trial]:
    """Load a recording or a table, split into one trial for each episode and after each long gap."""
    metadata: dict[str, Any] = {}
    first_steps = None
    suffix = Path(path).suffix.lower()
    if suffix in (".h5", ".hdf5") or (suffix != ".mat" and h5py.is_hdf5(path)):
        with Recording(path) as recording:
            channels = {
                name: recording[name][:] for name in [*layout_of(robot).channels, "body_markers"] if name in recording
            }
            if "tracker" in recording.header.notes and "markers" in recording:
                channels |= _tracked_channels(recording)
                if (clamp := channels.pop("base_angle", np.empty(0))).size:
                    metadata["clamp_in_picture"] = float(np.nanmedian(clamp))
            log = Log(str(path), recording.header.robot, channels)
            header = recording.header
            if "action" in recording:  # An env's recording has no row for the moment of a reset.
                first_steps = recording["step"][:] == 1 if "step" in recording else np.ones(len(recording), bool)
            metadata |= {"origin": header.origin, "parameters": header.parameters, "air": header.notes.get("air", "")}
            if "pressures_age" in recording and len(recording):
                metadata["pressures_age"] = float(np.median(recording["pressures_age"][:]))
                metadata["setpoints_age"] = header.dt  # Only a rig's own recordings have ages.
    else:
        log = read_log(path, Mapping(robot=robot))
    if log.robot != robot:
        raise InvalidValueError(
            f"{path} is a recording of {log.robot or 'markers alone'!r}, not of the {robot!r} robot"
        )
    whole = replace(_trial(log), **metadata)
    if whole.time is None:
        return [whole]

    steps = np.diff(whole.time)
    breaks = np.diff(log.channels.get("episode", np.zeros(len(log)))) != 0
    if whole.base_angle is not None:
        breaks |= np.diff(whole.base_angle) != 0
    resets = set() if first_steps is None else {row for row in (0, *np.flatnonzero(breaks) + 1) if first_steps[row]}
    if (steps[~breaks] < 0).any():
        raise InvalidValueError(f"{path}: time runs backwards at row {np.argmax((steps < 0) & ~breaks) + 2}")
    try:
        breaks |= steps > max(1.0, _LONG_GAP * usual_interval(whole.time))
    except InvalidValueError as error:
        raise InvalidValueError(f"{path}: {error}") from None
    parts = {
        first: whole.rows(slice(first, end)) for first, end in pairwise([0, *np.flatnonzero(breaks) + 1, len(whole)])
    }
    trials = [
        _after_reset(part) if first in resets else part
        for first, part in parts.items()
        if np.ptp(np.asarray(part.time)) > 0
    ]
    if not trials:
        raise InvalidValueError(
            f"{path} has one row in each episode or mounting: leave out the time column for static poses"
        )
    checks.duration(1, sum(durations_of(trials)))
    return trials


def _tracked_channels(recording: Recording) -> dict[str, Array]:
    """The pressure, the tip and the other markers of a marker tracker's samples.

    Their tip angle is left out: it comes from the same markers, and is not what the twin's pose sensor reads. An
    outline gives that angle alone: its points move with the body's stretch, which no twin has.
    """
    markers = np.pad(recording["markers"][:], ((0, 0), (0, 0), (0, 1)))
    markers[np.isnan(markers).any(axis=-1)] = np.nan
    try:
        tracker = tomllib.loads(str(recording.header.notes["tracker"]))
        fractions = np.array(tracker["markers"]["fractions"], float)
        tip, others = markers[:, fractions == 1, :2], markers[:, (fractions > 0) & (fractions != 1)]
    except (ValueError, LookupError, TypeError) as error:
        raise InvalidValueError(f"{recording.path} has a damaged tracker: {error}") from None
    if tracker.get("kind") == "outline":
        return {"pressures": recording["pressure"][:], "pose": recording["tip_angle"][:]}
    channels = {"pressures": recording["pressure"][:], "body_markers": others}
    return channels | {"tip": tip[:, 0]} if tip.size else channels


def _trial(log: Log) -> Trial:
    channels = log.channels
    layout = layout_of(log.robot, channels["pose"][:1].size if "pose" in channels else None)
    if "pressures" not in channels and "setpoints" not in channels:
        wanted = ", ".join(layout.required("pressures"))
        raise InvalidValueError(f"{log.source} has no pressures: it needs the columns {wanted}")
    markers = channels.get("body_markers")
    if markers is not None and channels.keys().isdisjoint(layout.outputs):  # The last marker is taken for the tip.
        channels = channels | layout.from_markers(markers[:, -1], None)
        markers = markers[:, :-1] if markers.shape[1] > 1 else None
    if channels.keys().isdisjoint(layout.outputs) and not ("pressures" in channels and channels.keys() & _COMMANDS):
        wanted = ", ".join(layout.outputs["pose"].columns)
        raise InvalidValueError(f"{log.source} has no pose: it needs the columns {wanted}")
    rows, time = len(log), channels.get("time")
    if rows < 2:
        raise InvalidValueError(f"{log.source} needs more than {rows} row")
    sizes = {name: len(each.columns) for name, each in layout.outputs.items()}
    outputs = np.hstack([channels.get(name, np.full((rows, n), np.nan)).reshape(rows, n) for name, n in sizes.items()])
    air = [name for name in ("pressures", *_COMMANDS) if name in channels]
    inputs: dict[str, Array] = {name: channels[name].reshape(rows, -1) for name in air}
    inputs["payload"] = channels.get("payload", np.zeros(rows)).reshape(rows, 1)
    inputs |= {name: channels[name].reshape(rows, 1) for name in layout.extra_inputs if name in channels}
    known = np.ones(rows, bool)
    for name, values in inputs.items():
        if (empty := np.isnan(values).all(axis=0)).any():
            raise InvalidValueError(f"{log.source}: column {layout.channels[name].columns[empty.argmax()]!r} is empty")
        if name != "payload":
            known &= np.isfinite(values).all(axis=1)
        inputs[name] = bridged(values)
    if time is None:
        outputs[~known] = np.nan
        markers = None if markers is None else np.where(known[:, None, None], markers, np.nan)
    setpoints = inputs.get("setpoints") if "pressures" in inputs and time is not None else None
    pressures = inputs["pressures" if "pressures" in inputs else "setpoints"]
    trial = Trial(log.source, log.robot, time, pressures, inputs["payload"][:, 0], outputs, setpoints)
    trial = replace(trial, base_angle=inputs["base_angle"][:, 0] if "base_angle" in inputs else None, markers=markers)
    if "pressures" in inputs and time is not None:
        trial = replace(trial, duties=_duties(inputs, log.source))
    return trial.rows(slice(int(known.argmax()), rows - int(known[::-1].argmax())))


def _duties(inputs: dict[str, Array], source: str) -> Array | None:
    given = [inputs[name] for name in ("fill_duties", "vent_duties") if name in inputs]
    if not given:
        return None
    if "fill_duties" not in inputs or any(each.shape != inputs["pressures"].shape for each in given):
        raise InvalidValueError(f"{source} needs a fill_duty for each pressure, and a vent_duty for each or for none")
    if np.min(given) < 0 or np.max(given) > 1:
        raise InvalidValueError(
            f"{source}: a duty must be from 0 to 1, and these are from {np.min(given):g} to {np.max(given):g}: "
            'scale them in the mapping, as in fill_duty = "pwm / 255"'
        )
    return given[0] - inputs.get("vent_duties", 0.0)


def _after_reset(trial: Trial) -> Trial:
    """Prepend the initial state that `run` does not record: vented, one step before the first row."""
    first = {"time": np.asarray(trial.time)[0] - trial.setpoints_age, "payload": trial.payload[0], "outputs": np.nan}
    return trial.map_arrays(lambda name, values: np.insert(values, 0, first.get(name, 0.0), axis=0))
