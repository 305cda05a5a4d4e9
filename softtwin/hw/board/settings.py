"""The gains, limits and sensor scales that the board is sent, and the checks that the rig's file must pass first."""

from softtwin.errors import InvalidValueError
from softtwin.hw.board import protocol, wiring
from softtwin.hw.board.models import MODELS, SOLENOIDS
from softtwin.hw.board.protocol import Settings
from softtwin.hw.config import Setup
from softtwin.physics.air.pneumatics import Solenoid
from softtwin.units import ATMOSPHERE

_MIN_SIGNAL = 0.1
"""The voltage that a working sensor must stay above, to be told from a cut wire."""
_MIN_PULLED_UP_ZERO = 0.2
"""The least `sensors.low` on a pin that is pulled up. A cut wire reads high there, but a short must still be seen."""
_MAX_SIGNAL = 0.97
"""The share of an Arduino's range that a working sensor must stay below. A cut wire is pulled up to the whole of it."""


def firmware_settings(setup: Setup) -> Settings:
    """Return the gains, limits and sensor scales that the board is sent."""
    hardware, air = setup.hardware, setup.twin.pneumatics
    board, sensors = hardware.board, hardware.board.sensors
    regulated = board.valve == "regulator"
    arduino, solenoids = MODELS[board.model].arduino, board.valve in SOLENOIDS
    polarity = ["board.polarity"] * (not solenoids and not arduino)
    hardware.require("board.valve", *polarity, "board.sensors.range", *["board.regulator_span"] * regulated)
    if arduino:
        _check_arduino(setup)
    _check_twin(setup)
    if regulated and (board.regulator_span or 0.0) < setup.max_pressure:
        raise InvalidValueError("board.regulator_span must be at least max_pressure")
    if len(sensors.zero) not in (0, setup.chambers):
        raise InvalidValueError(f"board.sensors.zero must have {setup.chambers} entries, one for each chamber")
    if sensors.high <= sensors.low:
        raise InvalidValueError("board.sensors.high must be above board.sensors.low")

    full, bottom = sensors.range or 0.0, -ATMOSPHERE * sensors.absolute
    zeros = sensors.zero or (0.0,) * setup.chambers
    if full + bottom - max(zeros) < setup.pressure_limit:
        raise InvalidValueError(
            f"the sensors read up to {(full + bottom) / 1e3:g} kPa gauge, so they cannot see the pressure limit "
            f"of {setup.pressure_limit / 1e3:g} kPa"
        )
    low, span = sensors.low / board.full_scale, (sensors.high - sensors.low) / board.full_scale
    lowest = low - 0.025 * span  # 3.6 mA of 4-20 mA.
    if lowest * board.full_scale < _MIN_SIGNAL and not regulated:
        pulled_up = MODELS[board.model].chip is not None
        least = _MIN_PULLED_UP_ZERO if pulled_up else _MIN_SIGNAL + 0.025 * span * board.full_scale
        if sensors.low < least:
            raise InvalidValueError(
                f"with board.sensors.low = {sensors.low:g} V a {'shorted' if pulled_up else 'cut'} wire would read as "
                f"an empty chamber: use sensors with a live zero of at least {least:.2f} V, such as 4-20 mA or "
                "0.5-4.5 V. Do not enter a voltage that your sensor does not give: every pressure would read too low"
            )
        lowest = _MIN_SIGNAL / board.full_scale
    highest = min(low + 1.05 * span, _MAX_SIGNAL) if arduino else low + 1.05 * span
    if bottom + full * (highest - low) / span - max(zeros) <= setup.pressure_limit:
        raise InvalidValueError("at the pressure limit the sensors' signal is too near the board's supply voltage")
    fields = air.fields()
    settings = Settings(
        protocol.VALVE_FLAGS[board.valve or ""] | protocol.FILLS_AT_0V * (board.polarity == "0 V fills"),
        setup.max_pressure,
        setup.pressure_limit,
        air.loop.slew_rate,
        setup.margin,
        *air.gains(),
        integral_limit=0.1 + fields["dead_band"] + abs(fields["offset"]),
        full_pressure=air.supply_pressure if solenoids else board.regulator_span or 0.0,
        sensor_gain=full / span,
        signal_low=lowest,
        signal_high=highest,
        light=hardware.cameras.light,
        sensor_offsets=tuple(bottom - full * low / span - zero for zero in zeros),
        response_time=board.response_time or protocol.RESPONSE_TIME,
    )
    if solenoids and isinstance(valve := air.valve, Solenoid):
        return settings._replace(
            tolerance=air.tolerance(), period=round(1e3 * valve.period), min_pulse=valve.least_pulse
        )
    return settings


def _check_arduino(setup: Setup) -> None:
    hardware, board = setup.hardware, setup.hardware.board
    if board.dump_valve is None:
        raise InvalidValueError(
            "a closed valve traps air, and a DAC holds its value when the board dies, so each chamber needs a dump "
            'valve that opens without power: fit them, and then set board.dump_valve = "normally open"'
        )
    wiring.check(board)
    if len(board.pins.sensors) != setup.chambers:
        raise InvalidValueError(f"board.pins.sensors must have {setup.chambers} entries, one for each chamber")
    if hardware.cameras.light and hardware.cameras.driver != "none":
        raise InvalidValueError("an Arduino does not dim the cameras' LEDs: set cameras.light = 0")


def _check_twin(setup: Setup) -> None:
    """Refuse a twin from which the pressure loop of these valves cannot take its gains."""
    valve, modelled = setup.hardware.board.valve, setup.twin.pneumatics.valve
    kind = modelled.layout if isinstance(modelled, Solenoid) else modelled.kind
    if valve not in ("regulator", kind):
        keys = f'kind = "solenoid" and layout = "{valve}"' if valve in SOLENOIDS else f'kind = "{valve}"'
        raise InvalidValueError(
            f"{valve} valves take their gains from the twin, and this twin has a {kind} valve: name a twin "
            f"with {keys} under [pneumatics.valve]"
        )
