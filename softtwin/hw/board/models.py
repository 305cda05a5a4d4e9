"""The boards that run softtwin's firmware: their speed, their limits and their pins."""

from typing import Literal, NamedTuple

from softtwin.errors import InvalidValueError

ModelName = Literal["nucleo-f413zh", "uno", "mega", "other", "virtual"]
SOLENOIDS = ("three-way", "fill-and-vent")
MAX_ANALOG = 4
"""The most spare analog inputs that a board streams."""


class Chip(NamedTuple):
    """An Arduino's AVR processor, and where the pins of its headers lead."""

    name: str
    programmer: str
    """avrdude's name for its bootloader."""
    ports: dict[str, str]
    """The port and bit of each pin, such as "B0" for "D8"."""
    timers: dict[str, str]
    """The timer and channel of each pin that has PWM. Timer 0 keeps the time, so its pins have none."""
    i2c: tuple[str, str]


class Model(NamedTuple):
    """One kind of board."""

    chambers: int
    valves: tuple[str, ...]
    tick: int | None
    """The ms between two runs of its loop. A virtual board takes its twin's."""
    baud: int
    adc_volts: float | None
    """The voltage that its converter reads as full scale, unless the rig's file must say."""
    arduino: bool = False
    """Whether it is built for the pins in the rig's file, and has a bootloader and a converter of 10 bits."""
    chip: Chip | None = None


def report_time(tick: int) -> int:
    """Return the ms between two reports of a board with this tick: 5 at the fastest tick, and else about 10."""
    return 5 if tick == 1 else tick * max(10 // tick, 1)


def check_flex_count(count: int) -> None:
    """Refuse more flex sensors than a board can stream."""
    if count > MAX_ANALOG:
        raise InvalidValueError(
            f"a board reads up to {MAX_ANALOG} flex sensors, and this robot needs {count}: "
            "read them with a pose driver of your own"
        )


def _ports(digital: str, analog: str) -> dict[str, str]:
    return {
        f"{kind}{i}": port for kind, ports in (("D", digital), ("A", analog)) for i, port in enumerate(ports.split())
    }


def _timers(pins: dict[int, str]) -> dict[str, str]:
    return {f"D{pin}": timer for pin, timer in pins.items()}


_UNO = Chip(
    "atmega328p",
    "arduino",
    _ports("D0 D1 D2 D3 D4 D5 D6 D7 B0 B1 B2 B3 B4 B5", "C0 C1 C2 C3 C4 C5"),
    _timers({9: "1A", 10: "1B", 11: "2A", 3: "2B"}),
    ("A4", "A5"),
)
_MEGA = Chip(
    "atmega2560",
    "wiring",
    _ports(
        "E0 E1 E4 E5 G5 E3 H3 H4 H5 H6 B4 B5 B6 B7 J1 J0 H1 H0 D3 D2 D1 D0 A0 A1 A2 A3 A4 A5 A6 A7 "
        "C7 C6 C5 C4 C3 C2 C1 C0 D7 G2 G1 G0 L7 L6 L5 L4 L3 L2 L1 L0 B3 B2 B1 B0",
        "F0 F1 F2 F3 F4 F5 F6 F7 K0 K1 K2 K3 K4 K5 K6 K7",
    ),
    _timers({5: "3A", 6: "4A", 7: "4B", 8: "4C", 11: "1A", 12: "1B", 44: "5C", 45: "5B", 46: "5A"})
    | _timers({2: "3B", 3: "3C", 9: "2B", 10: "2A"}),
    ("D20", "D21"),
)
_ARDUINO_VALVES = (*SOLENOIDS, "regulator")

MODELS: dict[str, Model] = {
    "nucleo-f413zh": Model(9, ("proportional", "regulator"), 1, 921_600, 3.3),
    "uno": Model(3, _ARDUINO_VALVES, 5, 250_000, 5.0, True, _UNO),
    "mega": Model(9, _ARDUINO_VALVES, 10, 250_000, 5.0, True, _MEGA),
    "other": Model(9, _ARDUINO_VALVES, 10, 250_000, None, True),
    "virtual": Model(24, ("proportional", *_ARDUINO_VALVES), None, 921_600, 3.3),
}
