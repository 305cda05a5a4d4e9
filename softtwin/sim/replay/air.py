"""The air's part of a replay: many twins' valves and chambers on the same setpoints or duties."""

import functools
import tomllib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Blocks, block, kernel, load, run_blocks, scratch, store
from softtwin.data.trials import Trial
from softtwin.physics.air.coupling import begin_tick, end_tick, flow, is_stiff, least_volume
from softtwin.physics.air.flow import SMALLEST_VOLUME, TICK, AirRecord, command, follow, start_at
from softtwin.physics.air.pneumatics import Pneumatics, Solenoid
from softtwin.physics.air.ticks import tick
from softtwin.sim.replay.mechanics import Slots, record_of, stacked

_PRESCRIBED: Any = 0.0, 0.0, 0.0
"""The `Response` of volumes that are prescribed, and so do not respond to pressure."""
_SWELLING = 0.1
"""The share of a folded chamber's volume that a whole tick may sweep."""
_SHIFTS = np.arange(-20, 21, 4)
"""The delays of the commands, in ticks, between which a twin's `command_offset` is interpolated."""
_TAPS = len(_SHIFTS)
_BOARD_FIELDS = "kp", "ki", "slew_rate", "feedforward", "tolerance", "period", "min_pulse"
"""The fields of solenoid valves that a board holds, and that do not change with the valves."""


def commands_of(trial: Trial, twin: Any) -> Array | None:
    """What drives a twin's air in a trial: the duties if it has solenoid valves, and else the setpoints."""
    return trial.duties if trial.duties is not None and isinstance(twin.pneumatics.valve, Solenoid) else trial.setpoints


def recorded_solenoids(trial: Trial) -> Pneumatics | None:
    """The air whose gains drove solenoid valves in a trial, if its recording says so."""
    return _solenoids_in(trial.air, trial.parameters, trial.source)


@functools.lru_cache(64)
def _solenoids_in(air: str, twin: str, source: str) -> Pneumatics | None:
    table = tomllib.loads(air) or tomllib.loads(twin).get("pneumatics", {})
    return Pneumatics.from_table(table, source) if table.get("valve", {}).get("kind") == "solenoid" else None


def run_air(
    twins: Sequence[Any],
    first: Array,
    setpoints: Array,
    swept: Array,
    slots: Slots,
    sensed: bool,
    manual: bool = False,
    board: Pneumatics | None = None,
    pulsed: bool = False,
) -> Array:
    """The pressures (slots, twins, chambers), true or as noiseless sensors show them, starting from `first`.

    `setpoints` have a row for each tick, and the `swept` volumes one for each edge of a tick. Solenoid valves are
    averaged unless `pulsed`, since a log does not hold the phase of their pulses.

    Args:
        manual: whether the setpoints are the duties of solenoid valves.
        board: the air that the gains for solenoid valves come from, in place of each twin's own.
    """
    airs = Batch(twins[0].pneumatics.layout(len(first)), len(twins))
    fields = [twin.pneumatics.fields() for twin in twins]
    airs.write(**stacked(fields))
    shifts, weights = np.zeros(1, _SHIFTS.dtype), np.ones((len(twins), 1))
    if isinstance(twins[0].pneumatics.valve, Solenoid):
        offsets = [record_of(twin).command_offset / TICK for twin in twins]
        shifts, weights = _SHIFTS, np.column_stack([np.interp(offsets, _SHIFTS, row) for row in np.eye(len(_SHIFTS))])
        airs.write(
            averaged=not pulsed,
            dead_zone=1.0,
            **({name: board.fields()[name] for name in _BOARD_FIELDS} if board else {}),
        )
    if manual:
        airs.write(manual=1.0, min_pressure=-1.0)
    start_at(airs, swept[:1])
    stiff = any(is_stiff(SimpleNamespace(**each), _PRESCRIBED, TICK, 0.0) for each in fields)
    stiff |= abs(np.diff(swept, axis=0)).max(initial=0) > _SWELLING * SMALLEST_VOLUME * airs["volume"].min()
    airs.write(noise=0.0, resolution=0.0, **dict.fromkeys(("pressure", "sensed", "measured", "target"), first))
    pressures = np.tile(first, (slots.max() + 1, len(twins), 1))
    arguments = airs.blocks, setpoints, shifts, weights, swept, slots, bool(stiff), sensed, pressures
    run_blocks(_fill, len(twins), 1e-8 * len(slots), *arguments)
    return pressures


@kernel
def _fill(
    start: int,
    stop: int,
    airs: Blocks[AirRecord],
    setpoints: Array,
    shifts: Slots,
    weights: Array,
    swept: Array,
    slots: Slots,
    stiff: bool,
    sensed: bool,
    out: Array,
) -> int:
    for index in range(start, stop):
        air = block(airs, index)
        volumes, rates = scratch(air.swept), scratch(air.swept)
        shares = scratch(air.swept, _TAPS)
        for k in range(len(shifts)):
            shares[k, 0] = load(weights, index, k)
        for t in range(len(setpoints)):
            for i in range(len(volumes)):
                setpoint = 0.0 * air.volume
                for k in range(len(shifts)):
                    setpoint += shares[k, 0] * setpoints[min(max(t - shifts[k], 0), len(setpoints) - 1), i]
                command(air, i, setpoint)
                volumes[i] = swept[t, i]
            follow(air, volumes, TICK)
            if stiff:
                for i in range(len(rates)):
                    rates[i] = (swept[t + 1, i] - swept[t, i]) / TICK
                begin_tick(air)
                flow(air, rates, air.tick, least_volume(air, _PRESCRIBED, TICK))
                end_tick(air)
            else:
                tick(air, 0, 1, 0.0)
            if slots[t + 1] >= 0:
                for i in range(len(volumes)):
                    store(out[slots[t + 1]], index, i, air.sensed[i] if sensed else air.pressure[i])
    return 0
