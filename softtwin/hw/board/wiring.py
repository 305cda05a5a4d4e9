"""An Arduino's pins: choosing them, checking them, and handing them to the firmware as the file board.h."""

import zlib

from softtwin.errors import InvalidValueError
from softtwin.hw.board import protocol
from softtwin.hw.board.models import MODELS, Chip, check_flex_count, report_time
from softtwin.hw.config import Board, Hardware, Pins

_DAC_CHANNELS = {"mcp4725": 1, "mcp4728": 4}
_RESERVED = {"D0": "the serial line", "D1": "the serial line", "D13": "the LED, which the bootloader flashes"}


def default_pins(model: str, valve: str, chambers: int, analog: int, dac: bool = False) -> Pins:
    """Return the pins that a new rig's file proposes."""
    chip = MODELS[model].chip or MODELS["mega"].chip
    assert chip
    free = [pin for pin in chip.ports if pin not in (*_RESERVED, *chip.i2c * dac, "D2", "D3", "D4")]
    inputs, outputs = ([pin for pin in free if pin[0] == kind] for kind in "AD")
    check_flex_count(analog)
    if chambers > MODELS[model].chambers or chambers + analog > len(inputs):
        raise InvalidValueError(
            f"the {model} has too few pins for {chambers} chambers and {analog} flex sensors"
            + ": use a Mega, with --board mega" * (model == "uno")
        )
    valves, vents = outputs[:chambers], []
    if valve == "regulator":
        valves = [] if dac else list(chip.timers)[:chambers]
    elif valve == "fill-and-vent":
        valves, vents = outputs[0 : 2 * chambers : 2], outputs[1 : 2 * chambers : 2]
    sensors, flex = inputs[:chambers], inputs[chambers : chambers + analog]
    return Pins(stop="D2", dump="D3", pump="D4", valves=valves, vents=vents, sensors=sensors, analog=flex)


def check(board: Board) -> None:
    """Refuse pins that this Arduino cannot use, or that do not suit its valves."""
    pins, model, chambers = board.pins, MODELS[board.model], len(board.pins.sensors)
    Hardware(board=board).require("board.valve", *(f"board.pins.{key}" for key in ("stop", "dump", "pump", "sensors")))
    if chambers > model.chambers:
        raise InvalidValueError(f"the {board.model} drives up to {model.chambers} chambers, got {chambers} sensors")
    counts = {
        "pins.valves": (len(pins.valves), 0 if board.dac else chambers),
        "pins.vents": (len(pins.vents), chambers * (board.valve == "fill-and-vent")),
        "dac_addresses": (len(board.dac_addresses), -(-chambers // _DAC_CHANNELS[board.dac]) if board.dac else 0),
    }
    for key, (given, needed) in counts.items():
        if given != needed:
            raise InvalidValueError(f"board.{key} must have {needed} entries for these valves and sensors, got {given}")
    uses = [(pin, f"pins.{key}") for key, value in pins for pin in ([value] if isinstance(value, str) else value)]
    keys: dict[str, str] = {}
    for item, key in [*uses, *((hex(address), "dac_addresses") for address in board.dac_addresses)]:
        if item in keys:
            raise InvalidValueError(f"the wiring names {item} twice: in board.{keys[item]} and in board.{key}")
        keys[item] = key
    for pin in (*pins.sensors, *pins.analog):
        if pin[0] != "A":
            raise InvalidValueError(f"a sensor needs an analog pin, such as A0, got {pin}")
    if chip := model.chip:
        taken = _RESERVED | dict.fromkeys(chip.i2c if board.dac else (), "the DAC's I²C bus")
        for pin, _ in uses:
            if pin not in chip.ports:
                raise InvalidValueError(f"the {board.model} has no pin {pin}")
            if pin in taken:
                raise InvalidValueError(f"pin {pin} is taken by {taken[pin]}: choose another")
        for pin in pins.valves:
            if board.valve == "regulator" and pin not in chip.timers:
                raise InvalidValueError(
                    f"pin {pin} cannot set a regulator, because it has no PWM or its timer keeps the firmware's time: "
                    f"choose one of the PWM pins {', '.join(chip.timers)}"
                )


def checksum(board: Board) -> int:
    """Return the number by which a board shows that it was built for this wiring. It is 0 where pins are fixed."""
    if not MODELS[board.model].arduino:
        return 0
    facts = board.model_dump_json(include={"model", "valve", "pins", "dac", "dac_addresses"})
    return zlib.crc32(facts.encode()) or 1


def header(board: Board, chip: Chip | None) -> str:
    """Return the text of board.h: for this chip's registers, or with none, for Arduino's own functions."""
    check(board)
    pins, model = board.pins, MODELS[board.model]
    chambers, analog, regulated = len(pins.sensors), max(len(pins.analog), 1), board.valve == "regulator"
    assert model.tick and board.valve and pins.stop and pins.dump and pins.pump

    def digital(pin: str) -> str:
        return f"{{&PORT{chip.ports[pin][0]}, 1 << {chip.ports[pin][1]}}}" if chip else pin.removeprefix("D")

    def analog_input(pin: str) -> str:
        return f"{{{digital(pin)}, {pin[1:]}}}" if chip else pin

    def pwm(pin: str) -> str:
        if not chip:
            return digital(pin)
        timer = chip.timers[pin]
        compare = f"OCR{timer}" if timer[0] == "2" else f"OCR{timer}L"
        return f"{{{digital(pin)}, &TCCR{timer[0]}A, &{compare}, 1 << COM{timer}1}}"

    outputs = [pins.dump, pins.pump, *(() if regulated else pins.valves), *pins.vents]
    longest = protocol.longest_message(chambers, analog)
    values = {
        "MAX_CHAMBERS": f"{chambers}u",
        "MAX_ANALOG": f"{analog}u",
        "MAX_MESSAGE": f"{longest}u",
        "OUTBOX_SIZE": f"{1 << (longest + 32).bit_length()}u",
        "ANALOG_INPUTS": f"{len(pins.analog)}u",
        "TICK_MS": f"{model.tick}u",
        "REPORT_MS": f"{report_time(model.tick)}u",
        "BAUD": f"{model.baud}ul",
        "WIRING": f"{checksum(board)}ul",
        "VALVES": board.valve.upper().replace("-", "_"),
        "STOP_PIN": digital(pins.stop),
        "OUTPUT_PINS": ", ".join(map(digital, outputs)),
        "ANALOG_PINS": ", ".join(map(analog_input, (*pins.sensors, *pins.analog))),
    }
    if board.dac:
        values |= {
            "DAC_CHANNELS": f"{_DAC_CHANNELS[board.dac]}u",
            "DAC_ADDRESSES": str(list(board.dac_addresses))[1:-1],
        }
    elif regulated:
        values["PWM_PINS"] = ", ".join(map(pwm, pins.valves))
    lines = [f"#define {name} {value}\n" for name, value in values.items()]
    return "".join(
        ["/* Written by `softtwin rig flash` from the rig's file. Change that file, not this one. */\n", *lines]
    )
