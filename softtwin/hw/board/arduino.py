"""Building the firmware for an Arduino's wiring, flashing it, and writing it as a sketch for the Arduino IDE."""

import tempfile
from pathlib import Path

from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, atomic, together
from softtwin.hw.board import wiring
from softtwin.hw.board.models import MODELS, Chip
from softtwin.hw.board.toolchain import CORE, FLAGS, SOURCES, WARNINGS, require_tool, run_tool
from softtwin.hw.config import Board

_LAYER = SOURCES / "arduino"
_SHARED = [*CORE, SOURCES / "core.h", SOURCES / "frame.h", _LAYER / "bench.c", _LAYER / "bench.h"]
_USE_THE_IDE = "write a sketch for the Arduino IDE with --sketch FOLDER"
_FORMATS = {".bin": "binary", ".elf": "elf32-avr"}


def build_image(board: Board, out: FilePath, overwrite: bool = False) -> str:
    """Write the image for an Uno or a Mega, and return the compiler's warnings.

    It is Intel hex, unless `out` ends in .bin or .elf.
    """
    chip = _chip(board)
    sources = _sources(board, chip) | {"avr.c": (_LAYER / "avr.c").read_bytes()}
    require_tool("avr-gcc", "gcc-avr avr-libc", _USE_THE_IDE)
    with tempfile.TemporaryDirectory() as name, atomic(out, overwrite) as draft:
        folder = Path(name)
        for file, content in sources.items():
            (folder / file).write_bytes(content)
        elf, image = folder / "firmware.elf", folder / "image"
        target = [f"-mmcu={chip.name}", "-DF_CPU=16000000ul", "-flto"]
        warnings = run_tool(["avr-gcc", *FLAGS, *WARNINGS, *target, *sorted(folder.glob("*.c")), "-o", elf])
        run_tool(["avr-objcopy", "-O", _FORMATS.get(Path(out).suffix.lower(), "ihex"), elf, image])
        draft.write_bytes(image.read_bytes())
    return warnings


def flash(board: Board) -> None:
    """Build the firmware, and write it through the bootloader on `board.port`. avrdude reads it back to check it."""
    chip = _chip(board)
    if not board.port:
        raise InvalidValueError(
            "flashing needs the port: set board.port or give --port, as `softtwin rig list` shows it"
        )
    require_tool("avrdude", "avrdude", _USE_THE_IDE)
    with tempfile.TemporaryDirectory() as folder:
        build_image(board, image := Path(folder, "softtwin.hex"))
        link = ["-p", chip.name, "-c", chip.programmer, "-P", board.port, "-b", 115200]
        run_tool(["avrdude", *link, "-D", "-U", f"flash:w:{image}:i"])


def write_sketch(board: Board, folder: FilePath, overwrite: bool = False) -> Path:
    """Write a folder that the Arduino IDE builds, and return the path of the file to open in it."""
    sketch = Path(folder, f"{Path(folder).resolve().name}.ino")  # The IDE wants the folder's own name.
    sources = _sources(board, None) | {sketch.name: (_LAYER / "sketch.ino").read_bytes()}
    with together():
        for file, content in sources.items():
            with atomic(Path(folder, file), overwrite) as draft:
                draft.write_bytes(content)
    return sketch


def _sources(board: Board, chip: Chip | None) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in _SHARED} | {"board.h": wiring.header(board, chip).encode()}


def _chip(board: Board) -> Chip:
    if chip := MODELS[board.model].chip:
        return chip
    raise InvalidValueError("softtwin builds only for the Uno and the Mega: write a sketch with --sketch FOLDER")
