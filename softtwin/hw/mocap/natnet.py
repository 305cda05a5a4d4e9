"""A client of NatNet 3 and later, the UDP protocol in which OptiTrack's Motive streams rigid bodies.

It reads only the bodies' names and positions. From NatNet 4.1 on, each description and each section of a frame states
its size, so whatever a later version adds is skipped. No library does all of this. `motioncapture` 1.1 crashes on
NatNet 4.2 and sends no keep-alive. `natnet` 0.3 misreads force plates, stops at a description that it does not know,
and binds to the multicast address, which Windows refuses.
"""

import select
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from softtwin.errors import RigError

COMMAND_PORT = 1510

Version = tuple[int, int]
Bodies = dict[str, Sequence[float] | None]
"""Each body's position in m by its name, or None while it is not tracked."""

_CONNECT, _SERVER_INFO, _DESCRIBE, _DESCRIPTIONS, _FRAME, _KEEP_ALIVE = 0, 1, 4, 5, 7, 10
_MARKER_SET, _RIGID_BODY, _SKELETON, _FORCE_PLATE, _DEVICE, _CAMERA = range(6)
_SIZED = (4, 1)
_TRACKED, _BODIES_CHANGED = 0x01, 0x02
_CONNECT_BODY = b"softtwin".ljust(269, b"\0")
"""The client's name and options. Zero for the version asks for Motive's own."""
_MAX_DATAGRAM = 65535
_PERIOD = 1.0
"""The seconds between keep-alives, and the silence after which the client connects again."""


class _Server(NamedTuple):
    address: tuple[str, int]
    version: Version
    data_port: int
    group: bytes | None
    """The multicast group's address, or None in unicast."""


def stream(host: str, port: int = COMMAND_PORT, interface: str = "") -> Iterator[Bodies | str]:
    """Yield the bodies of each frame that Motive sends, or once a second the reason why none comes.

    Motive says whether it streams in unicast or in multicast. `interface` is this computer's address on Motive's
    network, and by default the one that has the route to `host`.
    """
    while True:
        try:
            for address in socket.gethostbyname_ex(host)[2]:  # Motive serves only one of its computer's networks.
                yield from _session((address, port), interface)
        except OSError as error:
            yield f"the host cannot be found or reached ({error})"
            time.sleep(_PERIOD)


def _session(address: tuple[str, int], interface: str) -> Iterator[Bodies | str]:
    """Connect, follow the stream until it ends, and yield the reason."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as command, socket.socket(type=socket.SOCK_DGRAM) as data:
            interface = interface or _route(address)
            command.bind((interface, 0))
            server = _connect(command, address)
            _listen(data, server, interface)
            yield from _follow(command, data, server)
        mode = "multicast" if server.group else "unicast"
        yield f"Motive answers, but its {mode} stream does not arrive: check that it is live, and the firewall"
    except (RigError, OSError) as error:
        yield str(error)
        time.sleep(_PERIOD / 2)


def _connect(command: socket.socket, address: tuple[str, int]) -> _Server:
    command.sendto(_request(_CONNECT, _CONNECT_BODY), address)
    for kind, packet in _receive([command], address[0]):
        if kind == _SERVER_INFO:
            return _read_server(packet, address)
    raise RigError(f"Motive does not answer on port {address[1]}: turn its streaming on, and check its Local Interface")


def _listen(data: socket.socket, server: _Server, interface: str) -> None:
    data.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # Other clients may run on this computer.
    if server.group:
        data.bind(("", server.data_port))
        data.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, server.group + socket.inet_aton(interface))
    else:
        with suppress(OSError):  # Unicast comes to the command socket. Only a broadcast needs this port.
            data.bind(("", server.data_port))


def _follow(command: socket.socket, data: socket.socket, server: _Server) -> Iterator[Bodies]:
    names: dict[int, str] = {}
    outdated, changing, streaming = True, False, True
    while streaming:
        streaming = False
        if not server.group:
            command.sendto(_request(_KEEP_ALIVE), server.address)
        if outdated:
            command.sendto(_request(_DESCRIBE), server.address)
        for kind, packet in _receive([command, data], server.address[0]):
            if kind == _DESCRIPTIONS:
                names, outdated = _read_names(packet, server.version), False
            elif kind == _FRAME:
                positions, changed = _read_frame(packet, server.version)
                if changed and not changing:  # An ID may now belong to another body.
                    names, outdated = {}, True
                    command.sendto(_request(_DESCRIBE), server.address)
                streaming, changing = True, changed
                outdated = outdated or positions.keys() != names.keys()
                yield {name: positions.get(number) for number, name in names.items()}


def _route(address: tuple[str, int]) -> str:
    """Return the address of this computer's interface that has the route to `address`. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _request(kind: int, content: bytes = b"") -> bytes:
    return struct.pack("<2H", kind, len(content)) + content


class _Packet:
    """A message's content, read from the front."""

    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def read(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.content, self.position)
        self.position += struct.calcsize(f"<{layout}")
        return values

    def count(self) -> int:
        return int(self.read("I")[0])

    def skip(self, size: int) -> None:
        self.read(f"{size}x")

    def text(self) -> str:
        (raw,) = self.read(f"{self.content.index(0, self.position) - self.position}sx")
        return str(raw.decode(errors="replace"))

    def skip_texts(self, count: int) -> None:
        for _ in range(count):
            self.text()


def _receive(sockets: list[socket.socket], sender: str) -> Iterator[tuple[int, _Packet]]:
    """Yield the whole messages from `sender` for one period. Another Motive may stream to the same group."""
    end = time.monotonic() + _PERIOD
    while (left := end - time.monotonic()) > 0:
        for ready in select.select(sockets, [], [], left)[0]:
            try:
                message, source = ready.recvfrom(_MAX_DATAGRAM)
            except ConnectionResetError:  # This is how Windows reports that an earlier request found no listener.
                continue
            kind, size = (int.from_bytes(message[start : start + 2], "little") for start in (0, 2))
            if source[0] == sender and 0 < size <= len(message) - 4:
                yield kind, _Packet(message[4:])


def _read_server(packet: _Packet, address: tuple[str, int]) -> _Server:
    major, minor = packet.read("260x2B2x")
    if major < 3:
        raise RigError(f"Motive streams NatNet {major}.{minor}, and softtwin reads NatNet 3 and later: update Motive")
    data_port, multicast, group = packet.read("8xH?4s")
    return _Server(address, (major, minor), data_port, group if multicast else None)


def _read_names(packet: _Packet, version: Version) -> dict[int, str]:
    """Return the rigid bodies' names by their IDs, from the descriptions of all that Motive streams."""
    names = {}
    for _ in range(packet.count()):
        kind = packet.count()
        size = packet.count() if version >= _SIZED else None
        if kind == _RIGID_BODY:
            body = _Packet(packet.content[packet.position :])
            name = body.text()
            names[body.count()] = name
        if size is None:
            _skip_description(packet, kind, version)
        else:
            packet.skip(size)
    return names


def _skip_description(packet: _Packet, kind: int, version: Version) -> None:
    """Skip a description of NatNet 3.0 to 4.0, which does not state its size."""
    if kind in (_FORCE_PLATE, _DEVICE):
        packet.skip(4)  # These two have an ID before their name.
    packet.text()
    if kind == _MARKER_SET:
        packet.skip_texts(packet.count())
    elif kind == _RIGID_BODY:
        (markers,) = packet.read("20xI")  # After its ID, parent and offset.
        packet.skip(16 * markers)
        packet.skip_texts(markers if version >= (4, 0) else 0)
    elif kind == _SKELETON:
        for _ in range(packet.read("4xI")[0]):
            _skip_description(packet, _RIGID_BODY, version)
    elif kind == _FORCE_PLATE:
        packet.skip(4 * (2 + 3 + 12 * 12 + 4 * 3 + 2))  # Its size, origin, calibration, corners and types.
        packet.skip_texts(packet.count())
    elif kind == _DEVICE:
        packet.text()
        packet.skip_texts(packet.read("8xI")[0])
    elif kind == _CAMERA:
        packet.skip(4 * 7)
    else:
        raise RigError(f"NatNet {version[0]}.{version[1]} has no description of type {kind}")


def _read_frame(packet: _Packet, version: Version) -> tuple[dict[int, Sequence[float] | None], bool]:
    """Return the rigid bodies' positions by their IDs, and whether Motive's list of bodies has changed."""
    packet.skip(4)
    if version >= _SIZED:
        for _ in ("marker sets", "other markers"):
            packet.skip(packet.read("4xI")[0])
        count, size = packet.read("2I")
    else:
        for _ in range(packet.count()):
            packet.text()
            packet.skip(12 * packet.count())
        packet.skip(12 * packet.count())
        count, size = packet.count(), None
    start = packet.position
    positions: dict[int, Sequence[float] | None] = {}
    for _ in range(count):
        number, *position, flags = packet.read("I3f20xH")  # The rotation and the residual are left out.
        positions[number] = position if flags & _TRACKED else None
    if size not in (None, packet.position - start):
        raise RigError(f"NatNet {version[0]}.{version[1]} lays its rigid bodies out in a way that softtwin cannot read")
    return positions, bool(packet.content[-6] & _BODIES_CHANGED)  # A frame ends with its flags and four zeros.
