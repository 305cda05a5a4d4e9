"""Collecting the bending actuator's data set: running the protocol on a rig, and labelling samples from pictures."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from softtwin import checks
from softtwin.agents.spiral_models.samples import REFERENCE_FRACTIONS, Samples, smooth_pressure
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED
from softtwin.data import Header
from softtwin.envs.recorder import stack_rows
from softtwin.envs.rigs import RigChoice, open_rig
from softtwin.errors import FileError, InvalidValueError, RigError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.hw.markers.blobs import Image
from softtwin.hw.trackers import tracker_of
from softtwin.hw.tracking.base import MissingMarkersError, Tracker
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.parallel.shards import Workers, map_shards
from softtwin.lab.protocol_bend import Protocol, Sweep
from softtwin.lab.view import View
from softtwin.physics.sensors import PoseSensor
from softtwin.rig import CONTROL_RATE, STEP, Reading, Rig, SimulatedRig
from softtwin.sim import BendTwin
from softtwin.sim.bend import BendRig
from softtwin.sim.cameras.filming import FilmedRig, without_cameras
from softtwin.sim.catalog import sensor_of

Ask = Callable[[float], float]
"""A function that asks a person to hang a payload in kg, waits, and returns the payload that they hung."""

_TIMEOUT = 60.0
"""The longest wait in s for the actuator to come to rest, or to vent."""
_WINDOW = 25
_MAX_DRIFT = 2e-3
"""How far in rad the tip may drift or swing at rest, beyond its sensor's noise, in a window of steps."""
_VENTED = 0.03
"""The share of the pressure limit below which the actuator counts as vented."""
_TRIES = 8

_log = logging.getLogger("softtwin")


@protects_inputs
def collect_bend(
    out: FilePath | None = None,
    protocol: Protocol | None = None,
    rig: RigChoice = "twin",
    seed: int = 0,
    tracker: Tracker | None = None,
    ask: Ask | None = None,
    resume: bool = False,
    overwrite: bool = False,
    workers: Workers = None,
    view: FilePath | None = None,
) -> Samples:
    """Measure the protocol's samples, and write them to `out`.

    A simulated rig sets its own payloads, and `seed` jitters its grid. Any other needs `ask`, which is called
    only while the rig is vented. There, each finished sweep is kept in a file beside `out`, for `resume`.
    A twin's sweeps are shared among `workers` (see `shards`), unless there is a `view` (see `View`) to show them.
    """
    protocol, seed = protocol or Protocol(), checks.whole("seed", seed, 0, MAX_SEED)
    draft = None if out is None else Path(out).with_suffix(".partial.h5")
    if out is not None and draft is not None:
        check_free(draft, overwrite=True)
        check_free(out, overwrite)
    with ExitStack() as stack:
        viewer = stack.enter_context(View(view, overwrite))
        opened = stack.enter_context(closing(open_rig(rig, "bend", cameras=True, control_rate=CONTROL_RATE)))
        spec, simulated = opened.spec, isinstance(opened, SimulatedRig)
        if not simulated and ask is None:
            raise InvalidValueError("this rig cannot change its own payload: give `ask`, to prompt a person")
        collector = _Collector(opened, tracker or _tracker_of(opened), protocol, viewer)
        header = Header.of_rig(spec, seed, {"protocol": protocol.to_toml()})
        random = np.random.default_rng(seed)
        fitted = spec.twin.fitted_pressure if isinstance(spec.twin, BendTwin) else math.inf
        sweeps = protocol.sweeps(spec.max_pressure, random if simulated else None, fitted)
        seeds = random.integers(MAX_SEED // 2, size=len(sweeps)).tolist()
        parts, done = _earlier(draft, header, collector.tracker, resume)
        sharded = None
        if opened is not rig and isinstance(opened, FilmedRig) and isinstance(spec.twin, BendTwin) and not viewer:
            job, shards = _Sweeps(spec.twin, collector.tracker, protocol), list(zip(sweeps, seeds, strict=True))[done:]
            sharded = stack.enter_context(map_shards(job, shards, workers, out))
        progress: Any = {"desc": "Collecting", "unit": "payload", "delay": 1, "disable": None if simulated else True}
        for index in tqdm(range(done, len(sweeps)), **progress):
            sweep = sweeps[index]
            if ask and not simulated:
                collector.vent()
                _log.info("Payload %d of %d. The actuator is vented.", index + 1, len(sweeps))
                sweep = sweep._replace(payload=float(checks.finite("payload", ask(sweep.payload), 0.0)))
            channels: Any = next(sharded) if sharded else collector.sweep(sweep, seeds[index])
            parts.append(Samples(collector.tracker, spec.origin, **channels))
            if draft and not simulated:
                collector.vent()
                marked = replace(header, notes={**header.notes, "sweeps_done": index + 1})
                replace(Samples.joined(parts), header=marked).save(draft, overwrite=True)
        opened.close()
        samples = replace(Samples.joined(parts), header=header)
        if out is not None and draft is not None:
            samples.save(out, overwrite)
            draft.unlink(missing_ok=True)
    return samples


def _tracker_of(rig: Rig) -> Tracker:
    if isinstance(own := getattr(rig, "tracker", None), Tracker):
        return own
    if rig.spec.origin == "real" or not isinstance(rig.spec.twin, BendTwin):
        raise InvalidValueError("this rig has no tracker: give --tracker, from softtwin markers learn or outline learn")
    return tracker_of(rig.spec.twin)


def _earlier(draft: Path | None, header: Header, tracker: Tracker, resume: bool) -> tuple[list[Samples], int]:
    """Return the samples of an unfinished run, and the number of its sweeps."""
    if draft is None or not draft.exists():
        if resume:
            raise FileError(f"there is nothing to resume: {draft or 'an unfinished run'} does not exist")
        return [], 0
    if not resume:
        raise FileError(f"{draft} holds an unfinished run: go on with --resume (resume=True), or delete it")
    earlier = Samples.load(draft)
    notes = earlier.header.notes if earlier.header else {}
    if (notes.get("protocol"), earlier.tracker, earlier.origin) != (header.notes["protocol"], tracker, header.origin):
        raise InvalidValueError(
            f"{draft} was begun with another rig, tracker or protocol. Its protocol is:\n{notes.get('protocol')}"
        )
    return [earlier], int(notes["sweeps_done"])


@dataclass
class _Sweeps:
    """The job of measuring a sweep, with its seed, on a twin."""

    twin: BendTwin
    tracker: Tracker
    protocol: Protocol

    @cached_property
    def _collector(self) -> "_Collector":
        return _Collector(self.twin.filmed(), self.tracker, self.protocol, View(None))

    def __call__(self, shard: tuple[Sweep, int]) -> dict[str, Array]:
        return self._collector.sweep(*shard)


class _Collector:
    """The steps of the protocol, carried out on one rig."""

    def __init__(self, rig: Rig, tracker: Tracker, protocol: Protocol, viewer: View) -> None:
        self.rig, self.tracker, self.protocol, self._viewer = rig, tracker, protocol, viewer
        viewer.follow(rig.spec)
        # A twin is filmed only when a picture is wanted: the frames while it settles would take minutes.
        self._stepped: Rig = without_cameras(rig)
        self._plant = rig.bench.plant.rig if isinstance(rig, VirtualRig) else self._stepped
        # Compile now: a pause under pressure would make a real rig vent.
        for order in (2, 3):
            tracker.fit(np.outer(tracker.arc_lengths, (1, 0)), min(order, len(tracker.arc_lengths) - 1))

    def vent(self) -> None:
        """Return only once the measured pressure is down, with the rig in its reset state."""
        self.rig.reset()
        limit = _VENTED * self.rig.spec.max_pressure
        if not any(abs(reading.pressures).max() < limit for reading in islice(self._held(0.0), int(_TIMEOUT / STEP))):
            raise RigError(f"the actuator is still above {limit / 1e3:g} kPa after {_TIMEOUT:g} s: do not touch it")
        self.rig.reset()

    def sweep(self, sweep: Sweep, seed: int) -> dict[str, Array]:
        """Measure the samples of one payload. One whose markers cannot be seen is left out, with a warning."""
        if isinstance(self.rig, SimulatedRig):
            self.rig.set_load(payload=sweep.payload, tip_force=0.0)
        self._frames, self._viewer.payload = count(), sweep.payload
        self.rig.reset(seed)
        rows = []
        for setpoint in sweep.setpoints:
            try:
                rows.append(self._sample(self._held(setpoint), setpoint))
            except MissingMarkersError as error:
                condition = f"{setpoint / 1e3:.1f} kPa and {sweep.payload * 1e3:.2f} g"
                if not rows and setpoint == sweep.setpoints[-1]:
                    message = f"at {condition}, and at every pressure before, {error}"
                    raise MissingMarkersError(message, error.missing) from None
                _log.warning("Left out the sample at %s: %s", condition, error)
        return stack_rows(rows) | {"payload": np.full(len(rows), sweep.payload)}

    def _sample(self, held: Iterator[Reading], setpoint: float) -> dict[str, Any]:
        half_width = math.ceil(3 * self.protocol.smoothing / STEP)
        readings = list(islice(held, max(round(self.protocol.settle / STEP), 2 * _WINDOW, half_width + 1)))
        while not _at_rest(readings[-2 * _WINDOW :], sensor_of(self.rig.spec.twin)):
            if len(readings) * STEP > self.protocol.settle + _TIMEOUT:
                raise RigError(f"the actuator still moves after {len(readings) * STEP:g} s at {setpoint / 1e3:.1f} kPa")
            readings += islice(held, _WINDOW)
        row: dict[str, Any] = {"pixels": self._find_markers(held, readings)}
        if isinstance(self._plant, BendRig):
            shape = self._plant.shape()[0]
            row["true_points"] = shape.position(REFERENCE_FRACTIONS * shape.length)
            row["true_pressure"] = self._plant.true_state().pressures[0, 0]
        around = [reading.pressures[0, 0] for reading in [*readings[-half_width - 1 :], *islice(held, half_width)]]
        return row | {"pressure": smooth_pressure(around, self.protocol.smoothing)[half_width]}

    def _find_markers(self, held: Iterator[Reading], readings: list[Reading]) -> Array:
        """Find the markers' pixels. An occlusion may pass, so a few frames are tried for one that shows all."""
        pixels = None
        for _ in range(_TRIES):
            with suppress(MissingMarkersError):
                pixels = self.tracker.measure(self._picture(readings[-1])).pixels
                if np.isfinite(pixels).all():
                    break
            readings += islice(held, 2)
        return self.tracker.measure(self._picture(readings[-1])).pixels if pixels is None else pixels

    def _picture(self, reading: Reading) -> Image:
        if isinstance(self.rig, FilmedRig):
            cameras, frame = self.rig.cameras, np.array([next(self._frames)])
            self._viewer.picture(images := cameras.render(cameras.scene(self._stepped), np.array([0]), frame)[0])
            return images[0]
        if reading.images is None:
            raise RigError("collecting needs images, and this rig has no camera")
        return reading.images[0, 0]

    def _held(self, setpoint: float) -> Iterator[Reading]:
        setpoints = np.array([[setpoint]])
        while True:
            self._viewer.see(reading := self._stepped.step(setpoints))
            yield reading


def _at_rest(readings: list[Reading], sensor: PoseSensor) -> bool:
    """Whether the tip neither drifts from the first half of these readings to the second, nor swings."""
    angles = sensor.to_body([reading.pose[0] for reading in readings])[:, 0]
    noise = math.sqrt(np.mean(np.diff(angles, 2) ** 2) / 6)
    before, after = angles[:_WINDOW], angles[_WINDOW:]
    return bool(abs(after.mean() - before.mean()) < _MAX_DRIFT + noise and after.std() < _MAX_DRIFT + 2.5 * noise)
