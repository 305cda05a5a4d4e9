"""The air's part of a replay: many twins' valves and chambers on the same setpoints."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Blocks, block, kernel, run_blocks, scratch, store
from softtwin.physics.air.coupling import begin_tick, end_tick, flow, is_stiff, least_volume
from softtwin.physics.air.flow import SMALLEST_VOLUME, TICK, AirRecord, command, follow, start_at
from softtwin.physics.air.ticks import tick
from softtwin.sim.replay.mechanics import Slots, stacked

_PRESCRIBED: Any = 0.0, 0.0, 0.0
"""The `Response` of volumes that are prescribed, and so do not respond to pressure."""
_SWELLING = 0.1
"""The share of a folded chamber's volume that a whole tick may sweep."""


def run_air(twins: Sequence[Any], first: Array, setpoints: Array, swept: Array, slots: Slots, sensed: bool) -> Array:
    """The pressures (slots, twins, chambers), true or as noiseless sensors show them, starting from `first`.

    `setpoints` have a row for each tick, and the `swept` volumes one for each edge of a tick.
    """
    airs = Batch(twins[0].pneumatics.layout(len(first)), len(twins))
    fields = [twin.pneumatics.fields() for twin in twins]
    airs.write(**stacked(fields))
    start_at(airs, swept[:1])
    stiff = any(is_stiff(SimpleNamespace(**each), _PRESCRIBED, TICK, 0.0) for each in fields)
    stiff |= abs(np.diff(swept, axis=0)).max(initial=0) > _SWELLING * SMALLEST_VOLUME * airs["volume"].min()
    airs.write(noise=0.0, resolution=0.0, **dict.fromkeys(("pressure", "sensed", "measured", "target"), first))
    pressures = np.tile(first, (slots.max() + 1, len(twins), 1))
    arguments = airs.blocks, setpoints, swept, slots, bool(stiff), sensed, pressures
    run_blocks(_fill, len(twins), 1e-8 * len(slots), *arguments)
    return pressures


@kernel
def _fill(
    start: int,
    stop: int,
    airs: Blocks[AirRecord],
    setpoints: Array,
    swept: Array,
    slots: Slots,
    stiff: bool,
    sensed: bool,
    out: Array,
) -> int:
    for index in range(start, stop):
        air = block(airs, index)
        volumes, rates = scratch(air.swept), scratch(air.swept)
        for t in range(len(setpoints)):
            for i in range(len(volumes)):
                command(air, i, 0.0 * air.volume + setpoints[t, i])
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
