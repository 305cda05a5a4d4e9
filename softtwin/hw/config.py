"""The hardware file, which describes a rig's parts and its limits. `softtwin rig init` writes one."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.board.models import MAX_ANALOG, MODELS, SOLENOIDS, ModelName
from softtwin.hw.board.protocol import MAX_RESPONSE_TIME, RESPONSE_TIME
from softtwin.parameters import Duration, Parameters, read_toml
from softtwin.physics.air.pneumatics import Pump, Solenoid
from softtwin.registry import Robot, find_robot
from softtwin.sim.catalog import default_twin, load_twin
from softtwin.sim.twin import Twin
from softtwin.units import Unit


def _pin_name(value: object) -> object:
    if not re.fullmatch(r"[AD](0|[1-9]\d?)", str(value)):
        raise InvalidValueError(f'a pin is named in quotes and with a capital, such as "D9" or "A0", not {value!r}')
    return value


Limit = Annotated[float | None, Unit("Pa", "kPa"), Field(gt=0, le=1e7)]
Volts = Annotated[float, Unit("V"), Field(ge=0, le=5)]
Pin = Annotated[str, BeforeValidator(_pin_name)]
Axis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]

TRACKERS = ("markers", "outline")
"""The pose drivers that track the actuator in its camera's frames. The tracker's file decides how."""
TRIP = 1.2
"""The default ratio of `pressure_limit` to `max_pressure`."""
_MAX_NUCLEO_SIGNAL = 3.1
_MINIATURE_CHAMBER = 25e-6
"""The volume in m³ of the chamber that the default solenoid valve suits."""
HEADROOM_TIME = 0.03
"""The least time, in s, in which a setpoint may rise by the gap between `max_pressure` and `pressure_limit`.

A pressure loop overshoots in proportion to that speed.
"""


class _Part(Parameters):
    driver: str
    """The name of a built-in driver, or your own as "package.module:Class"."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for your own driver."""


class Sensors(Parameters):
    """The pressure transmitters, as the board's pins see them. The voltages are those of 4-20 mA through 150 Ω."""

    range: Limit = None
    """The pressure at which a sensor gives the voltage `high`."""
    absolute: bool = False
    """Whether the voltage `low` stands for vacuum, not for the atmosphere."""
    low: Volts = 0.6
    high: Volts = 3.0
    zero: Annotated[tuple[float, ...], Unit("Pa", "kPa")] = ()
    """The pressure that each sensor reads when vented."""


class Pins(Parameters):
    """An Arduino's pins, named as on its headers: "D2" or "A0". The lists are in the order of the chambers."""

    stop: Pin | None = None
    """The emergency stop, which is a normally closed contact to ground."""
    dump: Pin | None = None
    """The dump valves, which it closes while the board is armed."""
    pump: Pin | None = None
    """The pump or the supply valve, which it powers while the board is armed."""
    valves: tuple[Pin, ...] = ()
    """Each fill valve, three-way valve, or regulator on PWM."""
    vents: tuple[Pin, ...] = ()
    sensors: tuple[Pin, ...] = ()
    analog: Annotated[tuple[Pin, ...], Field(max_length=MAX_ANALOG)] = ()
    """The flex sensors, one for each angle of the pose."""


class Board(_Part):
    """The board that sets and measures the pressures."""

    driver: str = "serial"
    port: str = ""
    model: ModelName = "nucleo-f413zh"
    adc_range: Annotated[float | None, Unit("V"), Field(ge=1, le=5.5)] = None
    """The voltage that an Arduino's converter reads as full scale, if it is not 5 V."""
    valve: Literal["proportional", "regulator", "three-way", "fill-and-vent"] | None = None
    dump_valve: Literal["normally open"] | None = None
    """Your statement that each chamber has a dump valve that opens without power."""
    pump: bool = False
    """Whether the air comes from a pump. It matters only until the file names a twin."""
    dac: Literal["mcp4725", "mcp4728"] | None = None
    """The I²C converters that set an Arduino's regulators, in place of PWM."""
    dac_addresses: tuple[Annotated[int, Field(ge=0x60, le=0x67)], ...] = ()
    polarity: Literal["0 V vents", "0 V fills"] | None = None
    regulator_span: Limit = None
    """The pressure that a regulator gives at full signal."""
    margin: Limit = None
    """How far a pressure may stray from its setpoint before the board checks that it returns."""
    response_time: Annotated[float | None, Unit("s"), Field(ge=RESPONSE_TIME, le=MAX_RESPONSE_TIME)] = None
    """How long a slow regulator may take to start toward a distant setpoint. The doctor measures it."""
    sensors: Sensors = Sensors()
    pins: Pins = Pins()

    @field_validator("dump_valve", mode="before")
    @classmethod
    def _dump_valve_opens_by_itself(cls, value: object) -> object:
        if value not in (None, "normally open"):
            raise InvalidValueError('it must be "normally open": any other valve traps the air when the power fails')
        return value

    @model_validator(mode="after")
    def _only_regulators_are_slow(self) -> Self:
        if self.response_time is not None and self.valve != "regulator":
            raise InvalidValueError('response_time is only for valve = "regulator"')
        return self

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        model = MODELS[self.model]
        if self.driver != "serial":
            return self
        if self.valve not in (None, *model.valves):
            raise InvalidValueError(f"model = {self.model!r} drives only these valves: {', '.join(model.valves)}")
        if not model.arduino and (self.pins != Pins() or self.dac or self.adc_range):
            raise InvalidValueError('pins, dac and adc_range are for an Arduino: set model = "uno", "mega" or "other"')
        if self.dac and self.valve != "regulator":
            raise InvalidValueError('dac is only for valve = "regulator"')
        if self.polarity == "0 V fills" and (model.arduino or self.valve in SOLENOIDS):
            raise InvalidValueError('an Arduino gives 0 V for seconds after each reset, so "0 V fills" is not safe')
        if self.sensors.high > (most := self.full_scale if model.arduino else _MAX_NUCLEO_SIGNAL):
            raise InvalidValueError(f"sensors.high must be at most {most:g} V on this board")
        return self

    @property
    def full_scale(self) -> float:
        """The voltage that the board's converter reads as full scale."""
        if volts := self.adc_range or MODELS[self.model].adc_volts:
            return volts
        raise InvalidValueError('with model = "other", set adc_range to the full scale of its analog inputs')


class Cameras(_Part):
    """The cameras. Each list has one entry for each camera, in the order of the chambers."""

    driver: str = "none"
    sources: tuple[int | str, ...] = ()
    roles: tuple[Literal["free", "leader", "follower"], ...] = ()
    """Each camera's role: a leader drives the sync wire, and followers listen to it."""
    registers: tuple[str, ...] = ()
    """Each Arducam's .cfg file of register settings."""
    rate: Annotated[float, Unit("Hz"), Field(ge=10, le=1000)] = 30.0
    capture: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    """The width and height to ask of a USB camera."""
    size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    """The width and height that frames are scaled to."""
    flip: tuple[Literal["none", "left-right", "top-bottom", "both"], ...] = ()
    """How each camera's frames are flipped. "both" suits a camera that is turned by 180°."""
    exposure: Annotated[float | None, Unit("s", "ms"), Field(gt=0, le=0.1)] = None
    light: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The duty cycle of the LEDs."""
    latency: Annotated[Duration, Field(le=1.1)] = 0.0
    """The time from the exposure to the frame's arrival."""
    max_skew: Annotated[float | None, Unit("s", "ms"), Field(gt=0)] = None
    """The longest time allowed between the cameras' frames in one group."""

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        for name in ("roles", "registers", "flip"):
            if len(getattr(self, name)) not in (0, len(self.sources)):
                raise InvalidValueError(f"{name} must have one entry for each of the {len(self.sources)} sources")
        if len(set(self.sources)) < len(self.sources):
            raise InvalidValueError("sources names one camera twice")
        if self.roles.count("leader") > 1:
            raise InvalidValueError("only one camera may be the leader: two would drive the sync wire at once")
        return self

    def skew_limit(self) -> float:
        """Return `max_skew` in s. The default is a quarter of a frame with a sync wire, and a whole one without."""
        return self.max_skew or (0.25 if "follower" in self.roles else 1.0) / self.rate


class Tag(Parameters):
    """An ArUco tag at the tip, an optional one at the base, and the webcam that sees them."""

    dictionary: str = "4x4_50"
    """The name of one of OpenCV's dictionaries, without DICT_."""
    id: Annotated[int, Field(ge=0)] = 0
    size: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """The side of the tip tag's black square."""
    base_id: Annotated[int | None, Field(ge=0)] = None
    base_size: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """The side of the base tag's black square, if it differs."""
    resolution: tuple[int, int] | None = None
    """The width and height of the pictures that the lens was measured with. The lens's values are in their pixels."""
    focal_length: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] | None = None
    center: tuple[float, float] | None = None
    distortion: tuple[float, float, float, float, float] = (0.0, 0.0, 0.0, 0.0, 0.0)
    """OpenCV's coefficients k1, k2, p1, p2 and k3."""
    position: Annotated[tuple[float, float, float] | None, Unit("m", "mm")] = None
    """The position of the base tag, or else of the tip tag at rest, in the camera's frame."""
    rotation: Annotated[tuple[float, float, float] | None, Unit("rad", "deg")] = None
    """That tag's orientation, as a rotation vector."""
    camera: Cameras = Cameras(driver="opencv")

    @model_validator(mode="after")
    def _is_one_view_of_two_tags(self) -> Self:
        if self.base_id == self.id:
            raise InvalidValueError("base_id must differ from id")
        if len(self.camera.sources) > 1:
            raise InvalidValueError("camera.sources must name one camera")
        return self

    @property
    def reference(self) -> tuple[int, float]:
        """The id and the size of the tag whose frame positions are measured in."""
        return (self.id, self.size or 0.0) if self.base_id is None else (self.base_id, self.base_size or self.size or 0)


class Pose(_Part):
    """The sensor that measures the pose."""

    driver: str = "none"
    host: str = ""
    body: str = "tip"
    tracker: str = ""
    """The file that `softtwin markers learn` or `softtwin outline learn` wrote."""
    axes: tuple[Axis, Axis, Axis] = ("+x", "+y", "+z")
    """The directions of the robot's x, y and z in the motion capture's frame."""
    pivot: Annotated[tuple[float, float, float] | None, Unit("m", "mm")] = None
    """The arm's pivot or a trunk's base, in the motion capture's frame."""
    radius: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """The distance from the pivot to the tracked body."""
    zero: Annotated[tuple[float, ...], Unit("V")] = ()
    """The voltage at which each flex sensor reads an angle of 0."""
    gain: Annotated[tuple[float, ...], Unit("rad/V", "deg/V")] = ()
    """The angle for each volt of each flex sensor."""
    latency: Annotated[Duration, Field(le=0.5)] = 0.0
    """The time from a measurement to its arrival."""
    limit: Annotated[float | None, Unit("rad", "deg"), Field(gt=0)] = None
    """The angle beyond which the rig vents."""
    reach: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """The distance from the base, along any axis, beyond which the rig vents. It is for a pose that is a position."""
    tag: Tag | None = None
    """The tags and the webcam of the driver "aruco"."""

    @property
    def is_filmed(self) -> bool:
        """Whether the pose comes from a tracker that watches the rig's first camera."""
        return self.driver in TRACKERS


class Hardware(Parameters):
    """The description of one real rig. A field whose default is None has no safe default."""

    robot: str = ""
    twin: str = ""
    """The file of the rig's calibrated twin, which also sets the pressure loop's gains."""
    max_pressure: Limit = None
    """The highest setpoint. Setpoints are clipped between zero and this."""
    pressure_limit: Limit = None
    """The measured pressure above which the rig vents."""
    settle_time: Annotated[Duration, Field(le=60)] = 1.0
    """How long a reset waits, vented, for the robot to come to rest."""
    trust_synthetic: bool = False
    """Whether an estimator that has seen only synthetic images may control the rig."""
    board: Board = Board()
    pose: Pose = Pose()
    cameras: Cameras = Cameras()

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object) -> Self:
        """Build the description from parsed TOML. A driver's options stay exactly as they were written."""
        hardware = super().from_table(table, source)
        parts = [name for name, part in hardware if isinstance(part, _Part) and part.options]
        hardware = hardware.replace(**{name: {"options": table[name]["options"]} for name in parts})
        if hardware.pose.tag and hardware.pose.tag.camera.options:
            return hardware.replace(pose={"tag": {"camera": {"options": table["pose"]["tag"]["camera"]["options"]}}})
        return hardware

    def require(self, *keys: str) -> None:
        """Refuse a file that leaves out any of these keys, such as "board.port"."""
        missing = [key for key in keys if attrgetter(key)(self) in (None, "", ())]
        if missing:
            raise InvalidValueError(f"the rig's file must set {', '.join(missing)}: there is no safe default")


@dataclass(frozen=True)
class Setup:
    """A hardware file together with its twin and the limits derived from both. Every driver is given one."""

    hardware: Hardware
    robot: Robot
    twin: Twin
    """The twin that the file names, or else the default twin, which serves only the pressure loops and the doctor."""
    chambers: int
    pose_size: int
    max_pressure: float
    pressure_limit: float
    margin: float
    pose_limit: float
    folder: Path
    """The folder that the paths in the hardware file are relative to."""

    @classmethod
    def load(cls, path: FilePath) -> "Setup":
        """Read a hardware file, and the twin that it names."""
        hardware, folder = Hardware.load(path), Path(path).resolve().parent
        try:
            hardware.require("robot", "max_pressure")
            twin = load_twin(folder / hardware.twin) if hardware.twin else default_twin(hardware.robot)
            return cls.of(hardware, twin, folder)
        except InvalidValueError as error:
            raise InvalidValueError(f"{path}: {error}") from None

    @classmethod
    def of(cls, hardware: Hardware, twin: Twin, folder: Path = Path()) -> "Setup":
        """Fill in the defaults, and give the twin the rig's limits on pressure and slew, and its board's tick."""
        hardware.require("robot", "max_pressure")
        highest = hardware.max_pressure or 0.0
        limit = hardware.pressure_limit or TRIP * highest
        if twin.robot != hardware.robot:
            raise InvalidValueError(f"its robot is {hardware.robot!r}, and its twin's is {twin.robot!r}")
        if limit <= highest:
            raise InvalidValueError(f"pressure_limit ({limit:g} Pa) must be above max_pressure ({highest:g} Pa)")
        twin = twin.replace(pneumatics=_board_air(hardware, twin))
        air = twin.pneumatics
        loop = {"slew_rate": min(air.loop.slew_rate, math.ceil((limit - highest) / HEADROOM_TIME))}
        supply = max(air.supply_pressure, highest)
        twin = twin.replace(pneumatics={"max_pressure": highest, "supply_pressure": supply, "loop": loop})
        spec, margin = twin.rig().spec, hardware.board.margin or (limit - highest) / 2
        robot = find_robot(hardware.robot)
        key, other = ("limit", "reach") if robot.unit == "rad" else ("reach", "limit")
        if getattr(hardware.pose, other):
            raise InvalidValueError(f"this robot's pose is in {robot.unit}: set pose.{key}, not pose.{other}")
        pose_limit = getattr(hardware.pose, key) or robot.limit_of(twin)
        return cls(hardware, robot, twin, spec.chambers, spec.pose_size, highest, limit, margin, pose_limit, folder)


def _board_air(hardware: Hardware, twin: Twin) -> dict[str, Any]:
    """Return the changes that the board makes to the twin's air: its tick, and the step of its converter.

    A default twin is also given the board's solenoid valves and its pump.
    """
    board, model = hardware.board, MODELS[hardware.board.model]
    changes: dict[str, Any] = {}
    if not hardware.twin and board.valve in SOLENOIDS:
        # The valves are taken to suit the chambers. If they are smaller, the loop is only slower than it could be.
        size = max(twin.pneumatics.chamber.volume / _MINIATURE_CHAMBER, 1.0)
        changes["valve"] = Solenoid(layout=board.valve, conductance=size * Solenoid().conductance)
    if not hardware.twin and board.pump:
        changes["pump"] = Pump()
    if board.driver == "serial" and model.tick:
        changes["loop"] = {"tick": model.tick / 1e3}
    if board.driver == "serial" and model.arduino and (span := board.sensors.high - board.sensors.low) > 0:
        step = (board.sensors.range or 0.0) * board.full_scale / (1023 * span)
        changes["sensor"] = {"resolution": max(step, twin.pneumatics.sensor.resolution)}
    return changes


def is_hardware(path: FilePath) -> bool:
    """Return whether a TOML file describes hardware, not a twin."""
    return not (Hardware.model_fields.keys() - {"robot"}).isdisjoint(read_toml(path))
