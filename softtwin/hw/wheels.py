"""The computers on which the `[rig]` extra installs each vendor's library."""

import platform
import sys

from softtwin.errors import MissingExtraError

_NEWEST_PYTHON = {
    "motioncapture": {"linux x86_64": 13, "win32 AMD64": 13, "darwin arm64": 13, "darwin x86_64": 13},
    "ArducamSDK": {"linux x86_64": 12, "win32 AMD64": 12, "linux aarch64": 11, "linux armv7l": 11},
}
"""The last Python 3.x for which each library has a wheel, by platform. The markers in pyproject.toml say the same."""


def missing_library(feature: str, library: str) -> MissingExtraError:
    """Return the error for a library that is not installed. It advises the extra only where that would install it."""
    computer = f"{sys.platform} {platform.machine()}"
    newest = _NEWEST_PYTHON[library].get(computer)
    if newest is None:
        gap = f"{library} has no wheel for {computer}, only for {', '.join(_NEWEST_PYTHON[library])}"
    elif sys.version_info[1] > newest:
        gap = f"{library} has no wheel for Python 3.{sys.version_info[1]} on {computer}, so use Python 3.{newest}"
    else:
        gap = ""
    return MissingExtraError(feature, "rig", gap)
