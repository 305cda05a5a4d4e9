"""The process that talks to motion capture.

It is a process of its own because `motioncapture` has no timeouts, holds the GIL while it connects, and can crash.
A busy host also cannot delay its timestamps.

Each line of its output is a JSON list: the time of a frame, the body's position in m, and the reason if there is no
position. The time is null when no frames come.
"""

import faulthandler
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from softtwin.hw.mocap import natnet

SILENCE_TIMEOUT = 10.0
"""The seconds of silence after which the process ends."""
GAVE_UP = "Timeout ("
"""The text that `faulthandler` prints on standard error when it ends the process."""


def main(system: str, settings: str, body: str) -> None:
    """Write a line on standard output for each frame, until nobody reads it or the library falls silent."""
    lines = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # The vendors' libraries print.
    # This timer needs no GIL, so a stuck library cannot outlive the host.
    faulthandler.dump_traceback_later(SILENCE_TIMEOUT, exit=True)
    renewed = time.perf_counter()
    for frame in _frames(system, json.loads(settings)):
        now = time.perf_counter()
        report = (None, None, frame) if isinstance(frame, str) else (now, *_find(body, frame, system))
        lines.write(f"{json.dumps(report)}\n".encode())
        if now - renewed > 1:
            faulthandler.dump_traceback_later(SILENCE_TIMEOUT, exit=True)
            renewed = now


def _frames(system: str, settings: dict[str, str]) -> Iterator[natnet.Bodies | str]:
    if system == "optitrack":
        port = int(settings.get("port_command", natnet.COMMAND_PORT))
        yield from natnet.stream(settings["hostname"], port, settings.get("interface_ip", ""))
    else:
        import motioncapture

        client = motioncapture.connect(system, settings)
        while True:
            client.waitForNextFrame()
            yield {name: body.position.tolist() for name, body in client.rigidBodies.items()}


def _find(body: str, bodies: natnet.Bodies, system: str) -> tuple[list[float] | None, str]:
    """Return the body's position, or the reason why the frame has none."""
    position = bodies.get(body)
    # Systems report a hidden body by leaving it out, by a flag, as NaN, or as zeros.
    if position and any(position) and math.isfinite(sum(position)):
        return list(position), ""
    if body in bodies:
        return None, "its markers are hidden"
    reason = f"its markers are hidden, or it has another name (the stream has {', '.join(map(repr, bodies)) or 'none'})"
    if system == "vicon":  # The library asks for no other segment, and cannot be told to.
        reason += f", or its subject has no segment named {body!r}: give the root segment the subject's own name"
    return None, reason


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
