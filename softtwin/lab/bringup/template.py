"""Writing a new rig's file for one of the benches that softtwin knows."""

import json
import tomllib
from importlib import resources
from pathlib import Path
from string import Template

from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath, atomic
from softtwin.hw.board import flex
from softtwin.hw.board.models import MODELS
from softtwin.hw.board.wiring import default_pins
from softtwin.hw.cameras.opencv import can_set_exposure
from softtwin.hw.config import Board, Hardware
from softtwin.registry import find_robot
from softtwin.sim.catalog import default_twin, load_twin
from softtwin.sim.twin import Twin

BENCHES = ("nucleo", "fill-and-vent", "three-way", "regulator-pwm", "regulator-dac", "own")
POSES = ("flex", "aruco", "board")


def write_template(
    robot: str,
    out: FilePath,
    overwrite: bool = False,
    bench: str = "nucleo",
    model: str | None = None,
    pose: str | None = None,
    twin: FilePath | None = None,
) -> None:
    """Write a commented hardware file, which is refused until its required values are filled in.

    Args:
        bench: one of `BENCHES`. All but "nucleo" and "own" are on an Arduino.
        model: that Arduino. The default is an Uno if the robot fits one, and else a Mega.
        pose: one of `POSES`. The default is flex for bends on an Arduino, and else the robot's usual sensor.
        twin: the twin's file, which the rig's file then names. It sets the number of valves and sensors.
    """
    text = _text(robot, bench, model, pose, None if twin is None else load_twin(twin))
    if twin is not None:
        path = Path(twin).resolve()
        path = path.relative_to(folder) if path.is_relative_to(folder := Path(out).resolve().parent) else path
        text = text.replace('# twin = "twin.toml"', f"{f'twin = {json.dumps(path.as_posix(), ensure_ascii=False)}':20}")
    with atomic(out, overwrite) as draft:
        draft.write_text(text, encoding="utf-8")


def default_board(model: str) -> Board:
    """Return the wiring of the one-actuator bench in docs/bench.md."""
    return Hardware.from_table(tomllib.loads(_text("bend", "fill-and-vent", model, "flex")), "the template").board


def _text(name: str, bench: str, model: str | None, pose: str | None, twin: Twin | None = None) -> str:
    if bench not in BENCHES:
        raise unknown("bench", bench, BENCHES)
    if pose not in (None, *POSES):
        raise unknown("pose sensor", pose, POSES)
    robot, arduino = find_robot(name), bench not in ("nucleo", "own")
    if twin and twin.robot != name:
        raise InvalidValueError(f"the twin describes the {twin.robot!r} robot, not {name!r}")
    if not arduino and (model or pose == "flex"):
        raise InvalidValueError(f"a board's model and flex sensors are for the benches {', '.join(BENCHES[1:-1])}")
    if pose == "board" and bench != "own":
        raise InvalidValueError("only your own driver reads a pose by itself: for an Arduino's inputs, choose flex")
    if pose == "flex":
        flex.check_robot(robot)
    if pose == "aruco" and (robot.has_markers or robot.fewest_axes):
        raise InvalidValueError("a tag gives the tip's position, and this robot's pose is the tip's angle: choose flex")
    if arduino and pose is None and robot.unit == "rad" and (len(robot.axes) == 1 or robot.fewest_axes):
        pose = "flex"
    exposure = 'exposure = "5 ms"'
    values = {"robot": name, "exposure": exposure if can_set_exposure() else f"# {exposure:29}# {_NO_EXPOSURE}"}
    if arduino:
        spec = (twin or default_twin(name)).rig().spec
        values |= _arduino(bench, model, spec.chambers, spec.pose_size * (pose == "flex"))
    parts = [f"softtwin.hw:templates/{part}.toml" for part in ("rig", "arduino" if arduino else bench)]
    parts.append(f"softtwin.hw:templates/pose-{pose}.toml" if pose else robot.rig_template)
    files = (resources.files(package) / file for package, file in (part.split(":") for part in parts))
    return Template("".join(file.read_text(encoding="utf-8") for file in files)).substitute(values)


def _arduino(bench: str, model: str | None, chambers: int, analog: int) -> dict[str, str]:
    valve, dac = "regulator" if bench.startswith("regulator") else bench, bench == "regulator-dac"
    fits_uno = chambers <= MODELS["uno"].chambers and chambers + analog + 2 * dac <= 6
    model = model or ("uno" if fits_uno else "mega")
    if model not in (arduinos := [name for name, each in MODELS.items() if each.arduino]):
        raise unknown("Arduino", model, arduinos)
    lines = [f'model = "{model}"', f'valve = "{valve}"']
    if model == "other":
        lines.append(_line('# adc_range = ""', "REQUIRED: the voltage that its analog inputs read as full scale"))
    if valve == "regulator":
        lines.append(_line('# regulator_span = ""', "REQUIRED: a regulator's pressure when the board gives its most"))
    else:
        lines.append(_line("pump = true", "false for a compressed-air line behind a supply valve"))
    if dac:
        addresses = ", ".join(hex(0x60 + i) for i in range(-(-chambers // 4)))
        lines.append(_line('dac = "mcp4728"', 'Four channels each; or "mcp4725", with one'))
        lines.append(f"dac_addresses = [{addresses}]")
    pins = default_pins(model, valve, chambers, analog, dac)
    pin_lines = [_line(f"{key} = {json.dumps(value)}", _PINS[key]) for key, value in pins if value]
    return {"board": "\n".join(lines), "pins": "\n".join(pin_lines)}


def _line(setting: str, comment: str) -> str:
    return f"{setting:30} # {comment}"


_NO_EXPOSURE = "OpenCV cannot set it on this system"
_PINS = {
    "stop": "The emergency stop: a normally closed contact to ground",
    "dump": "Closes the dump valves while the board is armed",
    "pump": "Powers the pump, or the supply valve, while the board is armed",
    "valves": "Each chamber's fill valve, three-way valve or regulator",
    "vents": "Each chamber's vent valve",
    "sensors": "Each chamber's pressure sensor",
    "analog": "The flex sensor of each angle",
}
