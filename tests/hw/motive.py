"""A mock of OptiTrack's Motive on loopback, laid out as the NatNet SDK's packet client reads it."""

import select
import socket
import struct
import threading
import time

LOOPBACK, GROUP = "127.0.0.1", "239.255.42.99"
FORGETS_AFTER = 2.0
"""Seconds without a keep-alive, after which a unicast client gets no more frames."""


def pack(layout, *values):
    return struct.pack(f"<{layout}", *values)


def text(*names):
    return b"".join(name.encode() + b"\0" for name in names)


def floats(count):
    return pack(f"{count}f", *[0.7] * count)


def message(kind, content):
    return pack("2H", kind, len(content)) + content


def loopback_socket(port=0, address=LOOPBACK):
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind((address, port))
    made.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(LOOPBACK))
    made.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
    return made


class Motive:
    """Streams `bodies`, which maps each name to an ID, a position and whether it is tracked, among other things."""

    def __init__(self, bodies, version=(4, 3), multicast=False, port=0):
        self.bodies, self.version, self.multicast, self.live = bodies, version, multicast, True
        self.connections, self._changed, self._clients = 0, False, {}
        self._socket, self._lock, self._closed = loopback_socket(port), threading.Lock(), threading.Event()
        with loopback_socket() as free:
            self.port, self.data_port = self._socket.getsockname()[1], free.getsockname()[1]
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def change(self, bodies):
        with self._lock:
            self.bodies, self._changed = bodies, True

    def close(self):
        self._closed.set()
        self._thread.join()
        self._socket.close()

    def descriptions(self):
        plate = pack("i", 1) + text("serial") + floats(2 + 3 + 144 + 12) + pack("3i", 1, 0, 2) + text("Fx", "Fy")
        items = [
            (0, text("all") + pack("i", 2) + text("m1", "m2")),
            (2, text("person") + pack("2i", 9, 2) + self._body("hip", 1, 0) + self._body("knee", 2, 0)),
            (3, plate),
            (4, pack("i", 2) + text("daq", "serial") + pack("3i", 1, 0, 1) + text("ai0")),
        ]
        if self.version >= (4, 0):
            items.append((5, text("camera") + floats(7)))
        if self.version > (4, 3):
            items.append((99, b"a kind that no SDK has yet"))
        items += [(1, self._body(name, number, 3)) for name, (number, _, _) in self.bodies.items()]
        return message(5, pack("i", len(items)) + b"".join(self._sized(*item) for item in items))

    def frame(self, bodies):
        rows = [pack("i3f", n, *position) + floats(5) + pack("h", seen) for n, position, seen in bodies.values()]
        sections = [
            (1, text("all") + pack("i", 2) + floats(6)),
            (3, floats(9)),
            (len(rows), b"".join(rows)),
            *[(0, b"")] * (5 if self.version >= (4, 1) else 4),
        ]
        suffix = bytes(48 if self.version >= (4, 1) else 40) + pack("hi", 2 * self._changed, 0)
        return message(7, pack("i", 1) + b"".join(self._sized(*section) for section in sections) + suffix)

    def _sized(self, number, content):
        return pack("i", number) + (pack("i", len(content)) if self.version >= (4, 1) else b"") + content

    def _body(self, name, number, markers):
        offset = bytes(12) + (pack("4f", 0.5, 0.5, 0.5, 0.5) if self.version >= (4, 2) else b"")
        labels = bytes(4 * markers) + (text(*["marker"] * markers) if self.version >= (4, 0) else b"")
        return text(name) + pack("2i", number, -1) + offset + pack("i", markers) + floats(3 * markers) + labels

    def _serve(self):
        while not self._closed.is_set():
            asked = select.select([self._socket], [], [], 0.005)[0]
            with self._lock:
                if asked:
                    self._answer(*self._socket.recvfrom(2000))
                elif self.live:
                    alive = [client for client, at in self._clients.items() if time.monotonic() - at < FORGETS_AFTER]
                    for client in [(GROUP, self.data_port)] if self.multicast else alive:
                        self._socket.sendto(self.frame(self.bodies), client)
                    self._changed = False

    def _answer(self, request, client):
        if request[0] in (0, 10):
            self._clients[client] = time.monotonic()
        if request[0] == 0:
            self.connections += 1
            versions = pack("256s8B", b"Motive", 3, 2, 0, 0, *self.version, 0, 0)
            streaming = pack("QH?4s", 10**7, self.data_port, self.multicast, socket.inet_aton(GROUP))
            self._socket.sendto(message(1, versions + streaming), client)
        elif request[0] == 4:
            self._socket.sendto(self.descriptions(), client)
