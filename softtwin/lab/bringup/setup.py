"""Setting a rig up: its devices, its firmware and its pivot."""

import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import cv2
from serial.tools import list_ports
from tqdm import trange

from softtwin import checks
from softtwin.errors import InvalidValueError, MissingExtraError, RigError
from softtwin.files import FilePath
from softtwin.hw.board import toolchain
from softtwin.hw.board.models import MODELS
from softtwin.hw.cameras import arducam
from softtwin.hw.cameras.opencv import USB_BACKEND
from softtwin.hw.config import Board, Hardware, Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock
from softtwin.hw.mocap.driver import BodyTracker, Sphere, fit_sphere
from softtwin.hw.opening import MOCAP_SYSTEMS
from softtwin.hw.tags.driver import TagTracker
from softtwin.lab.bringup.template import default_board

_ST_LINK = 0x0483
_ARDUINOS = (0x2341, 0x2A03, 0x1A86)
"""The USB vendors of Arduino's boards, and of the CH340 converter on most copies."""
_INDICES_TRIED = 8
_CAMERA_LINKS = Path("/dev/v4l/by-path")


def serial_ports() -> list[dict[str, object]]:
    """List this computer's serial ports. None is opened."""
    return [
        {
            "port": port.device,
            "description": port.description,
            "st_link": port.vid == _ST_LINK,
            "arduino": port.vid in _ARDUINOS,
        }
        for port in sorted(list_ports.comports())
    ]


def cameras() -> list[dict[str, object]]:
    """List the cameras that are plugged in, each with its driver and source for the rig's file."""
    found: list[dict[str, object]] = [{"driver": "opencv", "source": source} for source in _usb_cameras()]
    with suppress(MissingExtraError):
        found += [{"driver": "arducam", "source": serial} for serial in arducam.serial_numbers()]
    return found


def board_to_flash(path: FilePath | None, model: str | None) -> Board:
    """Return the board of a rig's file. With no file, an Arduino has the wiring of the one-actuator bench."""
    if path is None and model == "other":
        raise InvalidValueError("another board needs its rig's file: `softtwin rig init --board other` writes one")
    if path is None:
        return default_board(model) if model and MODELS[model].arduino else Board()
    board = Hardware.load(path).board
    if board.driver != "serial" or board.model == "virtual":
        raise InvalidValueError(f"{path} has no board that runs softtwin's firmware")
    if model not in (None, board.model):
        raise InvalidValueError(f"{path} has board.model = {board.model!r}, and not {model!r}: edit `model` there")
    return board


def flash(drive: Path | None = None) -> bool:
    """Build the firmware, and write it to a Nucleo. Return whether the board confirmed it."""
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "softtwin.bin")
        toolchain.build_image(image)
        return toolchain.flash(image, drive)


def measure_pivot(path: FilePath, seconds: float = 20.0) -> Sphere:
    """Follow the body while somebody tilts the vented link about, and fit the sphere that it moves on."""
    setup, clock = Setup.load(path), Clock()
    pose = setup.hardware.pose
    if pose.driver not in (*MOCAP_SYSTEMS, "aruco"):
        raise InvalidValueError(f"{path} has no motion capture and no tag: set pose.driver")
    points = {}
    with closing(TagTracker(setup) if pose.driver == "aruco" else BodyTracker(setup, **pose.options)) as body:
        polls = round(checks.positive("seconds", seconds) / POLL_INTERVAL)
        for _ in trange(polls, desc="Tilt the link about", disable=None):
            clock.wait_until(clock.now() + POLL_INTERVAL)
            if sample := body.read():
                points[sample.time] = sample.value
        if not points:
            raise RigError(body.trouble)
    return fit_sphere(list(points.values()))


def _usb_cameras() -> list[int | str]:
    if sys.platform == "linux":  # An index can change at each boot; the path of a USB socket cannot.
        # A newer udev adds a "usbv2" link to each camera. The plain one sorts first, and every udev makes it.
        links: dict[Path, str] = {}
        for link in sorted(_CAMERA_LINKS.glob("*-video-index0")):
            links.setdefault(link.resolve(), str(link))
        return list(links.values())
    return [index for index in range(_INDICES_TRIED) if cv2.VideoCapture(index, USB_BACKEND).isOpened()]
