"""Building the firmware for this computer, the Nucleo or its emulator, and flashing it to the Nucleo."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from softtwin.errors import MissingExtraError, RigError
from softtwin.files import FilePath, atomic

SOURCES = Path(__file__).parents[1] / "firmware"
CORE = [SOURCES / name for name in ("frame.c", "control.c", "protocol.c")]
# Fused multiply-adds would make the board's arithmetic differ from the virtual rig's.
FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=off"]
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion"]

_CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-ffreestanding", "-nostdlib"]
_FLASH_START = "0x08000000"
_REMOUNT_TIME = 5.0
"""The seconds to wait for the board's drive to accept or reject an image."""


def host_library() -> Path:
    """Return the path of the firmware's core as a shared library. It is built once, into the user's cache."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))).hexdigest()[:16]
    suffix = ".dll" if sys.platform == "win32" else ".so"
    library = platformdirs.user_cache_path("softtwin") / f"core-{platform.machine()}-{digest}{suffix}"
    if not library.exists():
        with atomic(library, overwrite=True) as draft:
            run_tool([*_host_compiler(), *FLAGS, "-shared", "-fPIC", *CORE, "-o", draft])
    return library


def build_image(out: FilePath, emulated: bool = False, overwrite: bool = False) -> str:
    """Write the raw image for the Nucleo-F413ZH, or for QEMU's netduinoplus2. Return the compiler's warnings."""
    require_tool("arm-none-eabi-gcc", "gcc-arm-none-eabi", "install the Arm GNU Toolchain")
    with tempfile.TemporaryDirectory() as folder, atomic(out, overwrite) as draft:
        elf, target = Path(folder, "firmware.elf"), [*_CORTEX_M4, *(["-DEMULATED"] if emulated else [])]
        inputs = ["-T", SOURCES / "nucleo.ld", SOURCES / "nucleo.c", *CORE]
        warnings = run_tool(["arm-none-eabi-gcc", *FLAGS, *WARNINGS, *target, *inputs, "-o", elf])
        run_tool(["arm-none-eabi-objcopy", "-O", "binary", elf, image := elf.with_suffix(".bin")])
        draft.write_bytes(image.read_bytes())  # A full disk is then reported under the name of `out`.
    return warnings


def flash(image: Path, drive: Path | None = None) -> bool:
    """Write an image to the board: with st-flash, or by copying it to the `drive` that its ST-LINK shows.

    Return whether the board confirmed it. A drive that this computer does not mount again confirms nothing.
    """
    if drive is not None:
        return _copy_to_drive(image, drive)
    require_tool("st-flash", "stlink-tools", "give --drive with the drive that appears when the board is plugged in")
    # The running firmware sleeps in `wfi`, where the debugger cannot attach.
    run_tool(["st-flash", "--connect-under-reset", "--reset", "write", image, _FLASH_START])
    return True


def _copy_to_drive(image: Path, drive: Path) -> bool:
    """Flash by copying. The ST-LINK then mounts its drive again without the file, and with a FAIL.TXT if it failed."""
    details, failure, copy = drive / "DETAILS.TXT", drive / "FAIL.TXT", drive / "softtwin.bin"
    if not details.exists():
        raise RigError(f"{drive} is not an ST-LINK's drive: it has no DETAILS.TXT")
    failed_before = failure.exists()
    with copy.open("wb") as file:
        file.write(image.read_bytes())
        file.flush()
        os.fsync(file)  # The board is written only when the file reaches it.
    taken, give_up = False, time.monotonic() + _REMOUNT_TIME
    while not taken and time.monotonic() < give_up:
        time.sleep(0.1)
        with suppress(OSError):  # The drive is away for a moment.
            taken = not copy.exists() and details.exists()
    if failure.exists():
        doubt = " (that may be from an earlier attempt: plug the board in again)" if failed_before and not taken else ""
        raise RigError(f"the board refused the firmware: {failure.read_text(errors='replace').strip()}{doubt}")
    return taken


def _host_compiler() -> list[str]:
    if shutil.which("cc"):
        return ["cc"]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise MissingExtraError("the virtual rig, on a computer with no C compiler,", "virtual")


def require_tool(tool: str, packages: str, alternative: str) -> None:
    """Refuse to go on without a compiler or a programmer. The error names its Debian packages and the alternative."""
    if not shutil.which(tool):
        raise RigError(
            f"{tool} is not on the PATH: install it (on Debian or Ubuntu, apt install {packages}), or {alternative}"
        )


def run_tool(command: Sequence[object]) -> str:
    """Run a compiler or a programmer, and return its warnings."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RigError(f"{command[0]} failed:\n{(done.stdout + done.stderr).strip()}")
    return done.stderr
