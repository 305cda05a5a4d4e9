"""OV7251 cameras on Arducam's USB shield, through its SDK."""

import time
from typing import Any
from weakref import WeakSet

import numpy as np

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Sample
from softtwin.hw.wheels import missing_library

_PAD_DIRECTIONS, _SYNC_IS_OUTPUT = 0x3005, 0x02
_FOLLOWING = {0x3666: (0x0A, 0x00), 0x3C03: (0x00, 0x17)}
"""The registers that set the trigger mode, with their values when running freely and when following the sync wire."""
_EXPOSURE, _FRAME_LINES, _BLANK_LINES = 0x3500, 0x380E, 20
_LINE_CLOCKS = 0x380C
_PLL = (0x3098, 0x3099, 0x309A)
"""The registers of the sensor's system clock: twice its pre-divider, its multiplier, and half its divider."""
_SHIELD_CLOCK = 24e6
_USB_TASK_FAILED = 0xFF20
_SCAN_PAUSE = 2.0
"""The seconds that Arducam's own programs wait between a scan and the first `open`."""

_running: "WeakSet[Arducam]" = WeakSet()


def serial_numbers() -> dict[str, int]:
    """Return the index of each shield that is plugged in, by its serial number."""
    count, indices, serials = _modules()[0].Py_ArduCam_scan()
    return {bytes(serials[i][:12]).decode("ascii", "replace"): indices[i] for i in range(count)}


class Arducam:
    """A `Camera` whose source is a shield's serial number. Frames are grey."""

    def __init__(self, setup: Setup, index: int) -> None:
        setup.hardware.require("cameras.registers", "cameras.roles", "cameras.exposure")
        self._sdk, parser = _modules()
        self._settings = settings = setup.hardware.cameras
        self._name = str(settings.sources[index]).replace("-", "")
        self._shields: dict[str, int] = _scan_once()
        shields = self._shields
        if self._name not in shields:
            raise RigError(f"no Arducam has the serial number {self._name}; found: {', '.join(shields) or 'none'}")
        path = setup.folder / settings.registers[index]
        if not path.is_file():
            raise InvalidValueError(f"cameras.registers names {path}, which does not exist")
        file = parser.LoadConfigFile(str(path))
        given = file.camera_param.getdict()
        self._bits, self._shape = given["BIT_WIDTH"], (given["HEIGHT"], given["WIDTH"])
        wanted = {
            **dict.fromkeys(("u32CameraType", "usbType", "u16Vid", "u32Size"), 0),
            "u32Width": given["WIDTH"],
            "u32Height": given["HEIGHT"],
            "u8PixelBytes": 1 if self._bits <= 8 else 2,
            "u8PixelBits": self._bits,
            "u32I2cAddr": given["I2C_ADDR"],
            "emI2cMode": given["I2C_MODE"],
            "emImageFmtMode": given["FORMAT"][0],
            "u32TransLvl": given["TRANS_LVL"],
        }
        status, self._handle, opened = self._sdk.Py_ArduCam_open(wanted, shields[self._name])
        self._check(status, "open")  # The handle is not None even when this fails.
        try:
            self._apply_config(file, parser, opened["usbType"])
            self._set_role(settings.roles[index])
            self._call("registerCtrls", file.controls, file.controls_length)
            self._set_rate(file)
            self._set_exposure(settings.exposure or 0.0)
            self._check(self._call("setMode", self._sdk.CONTINUOUS_MODE), "set its mode")
            self._check(self._call("beginCaptureImage"), "start")
        except BaseException:
            self._call("close")
            raise
        _running.add(self)

    def grab(self) -> Sample | None:
        """Return the newest frame in the SDK's queue. The older ones are dropped."""
        status, arrival, image = self._call("captureImage"), time.perf_counter(), None
        if status == _USB_TASK_FAILED:
            raise RigError("its USB transfer failed: it is unplugged, or on Linux usbfs_memory_mb is too small")
        while self._call("availableImage") > 0:
            error, data, facts = self._call("readImage")
            if not error and facts["u32Size"]:
                pixels: Any = np.frombuffer(data, np.uint8 if self._bits <= 8 else np.uint16, np.prod(self._shape))
                image = (pixels >> max(self._bits - 8, 0)).astype(np.uint8).reshape(self._shape)
            self._call("del")
        return None if image is None else Sample(arrival - self._settings.latency, image)

    def close(self) -> None:
        """Stop, and release the shield."""
        _running.discard(self)
        self._call("endCaptureImage")
        self._call("close")

    def _apply_config(self, file: Any, parser: Any, usb: int) -> None:
        for entry in (file.configs[i] for i in range(file.configs_length)):
            kind, values = entry.type & 0xFFFF, entry.params
            if (entry.type >> 16) & 0xFF not in (0, usb):
                continue
            if kind == parser.CONFIG_TYPE_REG:
                # Some files make the sync pin an output. Only the leader's may ever be one.
                self._write(values[0], values[1] & ~_SYNC_IS_OUTPUT if values[0] == _PAD_DIRECTIONS else values[1])
            elif kind == parser.CONFIG_TYPE_DELAY:
                time.sleep(values[0] / 1000)
            elif kind == parser.CONFIG_TYPE_VRCMD:
                self._call("setboardConfig", *values[:4], values[4 : entry.params_length])

    def _set_role(self, role: str) -> None:
        inputs = self._read(_PAD_DIRECTIONS) & ~_SYNC_IS_OUTPUT
        self._write(_PAD_DIRECTIONS, inputs | _SYNC_IS_OUTPUT * (role == "leader"))
        for register, values in _FOLLOWING.items():
            self._write(register, values[role == "follower"])

    def _set_rate(self, file: Any) -> None:
        """Lengthen the frame with blank lines. Most of Arducam's files have no control that does so."""
        rate = self._settings.rate
        for control in (file.controls[i] for i in range(file.controls_length)):
            if control.func == b"setFramerate":
                self._check_rate(control.max)
                self._call("setCtrl", "setFramerate", round(rate))
                return
        pre_divider, multiplier, divider = map(self._read, _PLL)
        line_rate = _SHIELD_CLOCK * multiplier / (pre_divider * divider) / self._read_word(_LINE_CLOCKS)
        shortest = self._read_word(_FRAME_LINES)
        self._check_rate(round(line_rate / shortest))
        self._write_bytes(_FRAME_LINES, max(round(line_rate / rate), shortest), 2)

    def _check_rate(self, highest: int) -> None:
        if self._settings.rate > highest:
            raise InvalidValueError(f"cameras.rate is above the {highest} Hz of the Arducam {self._name}'s .cfg file")

    def _set_exposure(self, seconds: float) -> None:
        frame_lines = self._read_word(_FRAME_LINES)
        lines = round(seconds * self._settings.rate * frame_lines)
        if not 1 <= lines <= frame_lines - _BLANK_LINES:
            raise InvalidValueError(f"an exposure of {1e3 * seconds:g} ms does not fit {self._settings.rate:g} Hz")
        self._write_bytes(_EXPOSURE, lines << 4, 3)

    def _read_word(self, register: int) -> int:
        return self._read(register) << 8 | self._read(register + 1)

    def _write_bytes(self, register: int, value: int, count: int) -> None:
        for offset, byte in enumerate(value.to_bytes(count, "big")):
            self._write(register + offset, byte)

    def _read(self, register: int) -> int:
        status, value = self._call("readSensorReg", register)
        self._check(status, f"read register {register:#06x}")
        return int(value)

    def _write(self, register: int, value: int) -> None:
        self._check(self._call("writeSensorReg", register, value), f"write register {register:#06x}")

    def _call(self, name: str, *arguments: Any) -> Any:
        return getattr(self._sdk, f"Py_ArduCam_{name}")(self._handle, *arguments)

    def _check(self, status: int | None, action: str) -> None:
        if status:
            raise RigError(f"the Arducam {self._name} cannot {action}: error {status:#06x} of its SDK")


def _scan_once() -> dict[str, int]:
    """Return the shields, from one scan for all cameras, because a scan also addresses those that are running."""
    for camera in _running:
        return camera._shields
    if shields := serial_numbers():
        time.sleep(_SCAN_PAUSE)
    return shields


def _modules() -> tuple[Any, Any]:
    try:
        import arducam_config_parser
        import ArducamSDK
    except ImportError:
        raise missing_library("the Arducam shield", "ArducamSDK") from None
    return ArducamSDK, arducam_config_parser
