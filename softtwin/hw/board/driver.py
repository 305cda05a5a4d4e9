"""The pressure driver for softtwin's own firmware, over a serial port."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
import serial

from softtwin.checks import Array
from softtwin.errors import RigError
from softtwin.hw.board import flex, protocol, wiring
from softtwin.hw.board.models import MODELS
from softtwin.hw.board.protocol import BoardKind, Fault, Identity, Message, State, Telemetry, Type
from softtwin.hw.board.settings import firmware_settings
from softtwin.hw.config import Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock, LinkTimeoutError, Sample
from softtwin.rig import Origin

_REQUEST_TIMEOUT = 3.0
"""The seconds for which a request is repeated. Opening the port may have restarted the board."""
_CLOSING_TIMEOUT = 0.2
"""The seconds for which a request is repeated while closing, when the board may well be dead."""
_WRITE_TIMEOUT = 1.0
"""The seconds that a write may take. It is long because pyserial also counts delays by the scheduler."""
_BOOT_TIME = 3.0
"""The most seconds for which the host keeps silent while an Arduino's bootloader runs."""
_RESET_TIME = 0.1
"""The seconds for which DTR is dropped. Raising it again resets an Arduino, through a capacitor."""
_SEND_HISTORY = 256
_CAUSES: dict[int, str] = {
    Fault.LINK_SILENT: "the link was silent for 100 ms: the host was killed or frozen, or its port was gone",
    Fault.OVER_PRESSURE: "over-pressure in chamber {}",
    Fault.SENSOR_BROKEN: "the pressure sensor of chamber {} is broken or out of range: check its wire and its supply",
    Fault.NOT_FINITE: "a value for chamber {} was NaN or infinite",
    Fault.EMERGENCY_STOP: "the emergency stop was pressed, or its wire is cut",
    Fault.RUNAWAY: "chamber {} kept filling above its setpoint: a stuck valve, reversed plumbing or swapped tubes",
    Fault.NO_RESPONSE: (
        "chamber {} does not follow its setpoint: a stuck valve, reversed plumbing, a leak, no supply, "
        "or a sensor that has slipped off its tube"
    ),
    Fault.BAD_SETTINGS: "it refused the gains and limits",
    Fault.WATCHDOG: "its watchdog reset it",
    Fault.BOARD_FAILED: "its clock or its ADC does not run",
    Fault.DAC_FAILED: "the DAC of chamber {} does not answer: check its address, its supply and the I²C wires",
}


class SerialBoard:
    """The `PressureDriver` of a board on a serial port. The first setpoints after `prepare` arm the board.

    Attributes:
        manual: whether the next arming takes valve openings from -1 to 1 in place of pressures, for `doctor`.
        telemetry: the board's last report.
    """

    limits_slew = True
    trouble = "the board is silent: it has been reset, or has lost its power or its cable"

    def __init__(self, setup: Setup, port: Any = None, clock: Clock | None = None) -> None:
        self.settings = firmware_settings(setup)
        if setup.hardware.pose.driver == "board":
            flex.check_scale(setup)
        self._setup, self._has_bootloader = setup, MODELS[setup.hardware.board.model].arduino
        self.manual = False
        self.telemetry: Telemetry | None = None
        self.parser = protocol.Parser()
        self._name, self._clock = setup.hardware.board.port, clock or Clock()
        self._port = port or _open_port(setup)
        self._identity: Identity | None = None
        self._sample: Sample | None = None
        self._sequence = self._session = 0
        self._sent_at: dict[int, tuple[int, float]] = {}
        self._sending = False
        self._reported: Telemetry | None = None
        try:
            self.origin: Origin = self._handshake()
        except BaseException:
            self._port.close()
            raise

    def prepare(self) -> None:
        """Vent, and begin a new session, which sends the gains and limits and clears the faults already raised.

        Raises:
            RigError: for a fault, an emergency stop or a restart of the board that has not been raised yet.
        """
        if self._has_bootloader:
            try:
                self._vented_report(_CLOSING_TIMEOUT)
            except RigError:
                self._restart()
        report = self._vented_report(_REQUEST_TIMEOUT)
        known = self._known(report)
        restarted = self._restarted(report) and known is None
        if restarted or _unreported(report, known):
            raise self._error(report, _unreported(report, known))
        self._begin_session(report, _REQUEST_TIMEOUT)

    def withdraw_error(self) -> None:
        """Note that the last error never reached the user, so that the board keeps it for the next host."""
        self._reported = None

    def send(self, setpoints: Array) -> None:
        """Apply setpoints, and reset the board's link timeout of 100 ms."""
        if not (self._sending and self.telemetry and self.telemetry.state == State.ARMED):
            self._write(Type.ARM, protocol.arm_body(self._session, self.manual))
        self._sending = True
        self._write(Type.SETPOINTS, protocol.floats(*setpoints.tolist()))

    def read(self) -> Sample | None:
        """Return the newest pressures, or raise `RigError` if the board has vented."""
        if not self._sending:
            self.vent()  # This keeps the telemetry coming.
        self._receive()
        report = self.telemetry
        if report and self._session:
            if self._restarted(report) or report.state == State.FAULTED:
                raise self._error(report, _latched(report))
            if (sent := self._last_accepted_at()) is not None:
                # Counting from our own frame needs no agreement between the clocks, and never makes a sample too young.
                taken = min(sent + report.unheard * 1e-3, self._clock.now())
                self._sample = Sample(taken, np.array(report.pressures), np.array(report.targets))
        return self._sample

    def read_voltages(self) -> Sample | None:
        """Return the voltages of the spare analog inputs, from the report that the last `read` returned."""
        if self._sample is None or self.telemetry is None:
            return None
        return Sample(self._sample.time, flex.voltages(self._setup, self.telemetry.analog))

    def read_pose(self) -> Sample | None:
        """Return the pose that the flex sensors on those inputs measure."""
        if (volts := self.read_voltages()) is None:
            return None
        return Sample(volts.time - self._setup.hardware.pose.latency, flex.angles(self._setup, volts.value))

    def vent(self) -> None:
        """Tell the board to vent. If that frame is lost, the link timeout vents it."""
        self._sending = False
        self._write(Type.VENT)

    def close(self) -> None:
        """Vent, and turn the LEDs off. Only a fault or a stop that was never raised is left for the next host."""
        self.settings = self.settings._replace(light=0.0)
        with closing(self._port), suppress(RigError):
            self._begin_session(self._vented_report(_CLOSING_TIMEOUT), _CLOSING_TIMEOUT)

    def _restart(self) -> None:
        """Reset a silent Arduino. If it restarted in mid-run, our frames may have led its bootloader astray."""
        with suppress(OSError):  # Not every port has this line, and one that is gone is reported by the next read.
            self._port.dtr = False
            self._clock.wait_until(self._clock.now() + _RESET_TIME)
            self._port.dtr = True
        self._wait_for_boot()

    def _wait_for_boot(self) -> None:
        """Keep silent until the firmware announces itself. A bootloader would take our frames for its own commands."""
        known, give_up = self._identity, self._clock.now() + _BOOT_TIME
        while self._identity is known and self._clock.now() < give_up:
            self._clock.wait_until(self._clock.now() + POLL_INTERVAL)
            self._receive()

    def _check_identity(self, identity: Identity) -> None:
        setup = self._setup
        if identity.kind != BoardKind.VIRTUAL and identity.wiring != wiring.checksum(setup.hardware.board):
            raise RigError(
                "the board's firmware was built for another model, other valves or other pins than the rig's file "
                "has: turn the air off, and run `softtwin rig flash` on that file"
            )
        if identity.channels < setup.chambers:
            raise RigError(f"the board drives {identity.channels} valves, and this robot has {setup.chambers} chambers")
        if identity.tick != (tick := round(1e3 * setup.twin.pneumatics.loop.tick)):
            raise RigError(f"the board's loop runs every {identity.tick} ms, and the twin's every {tick} ms")
        if setup.hardware.pose.driver == "board" and identity.analog != setup.pose_size:
            raise RigError(f"the board streams {identity.analog} analog inputs, and the pose needs {setup.pose_size}")

    def _handshake(self) -> Origin:
        if self._has_bootloader:  # Opening the port has reset it.
            self._wait_for_boot()
        self._repeat_until(lambda: self._identity is not None and self.telemetry is not None, [(Type.HELLO, b"")])
        assert self._identity and self.telemetry
        self._check_identity(self._identity)
        last = self.telemetry
        killed = [Fault.LINK_SILENT] * (last.fault == Fault.LINK_SILENT)
        if faults := _unreported(last, None) + killed:
            self._reported = last
            self.close()
            causes = _causes(last, faults)
            raise RigError(f"in or since its last session the board vented, because {causes}. Start again to carry on")
        return "real" if self._identity.kind == BoardKind.REAL else "virtual"

    def _vented_report(self, timeout: float) -> Telemetry:
        """Vent, and return a report that the board made afterwards."""
        self._sending, self._sample, start = False, None, self._clock.now()
        self.telemetry = None
        self._repeat_until(
            lambda: (sent := self._last_accepted_at()) is not None and sent >= start, [(Type.VENT, b"")], timeout
        )
        assert self.telemetry
        return self.telemetry

    def _begin_session(self, report: Telemetry, timeout: float) -> None:
        """Configure the board. It clears only the latches that are named, so one that is set meanwhile stays."""
        session, known, self._session = _new_session(), self._known(report), 0
        body = self.settings.body(session, known.stop, known.fault) if known else self.settings.body(session)
        requests = (Type.VENT, b""), (Type.CONFIGURE, body)
        self._repeat_until(lambda: self.telemetry is not None and self.telemetry.session == session, requests, timeout)
        self._session, self._reported = session, None

    def _known(self, report: Telemetry) -> Telemetry | None:
        """Return the report that the last error was raised for, unless the board has restarted since."""
        known = self._reported
        return known if known and known.session == report.session else None

    def _restarted(self, report: Telemetry) -> bool:
        return self._session not in (0, report.session)

    def _error(self, report: Telemetry, faults: list[int]) -> RigError:
        """Return the error that names these faults. From now on a new session may clear what the report holds."""
        self._reported, causes = report, _causes(report, faults)
        if self.settings.flags & protocol.REGULATOR and {Fault.RUNAWAY, Fault.NO_RESPONSE} & set(faults):
            causes += ". If the regulator is only slow, `softtwin rig doctor` measures its board.response_time"
        if self._restarted(report):
            return RigError("the board was reset or lost its power, and is vented" + f": {causes}" * bool(faults))
        return (LinkTimeoutError if faults == [Fault.LINK_SILENT] else RigError)(f"the board vented: {causes}")

    def _last_accepted_at(self) -> float | None:
        """Return when the last frame that the board reports as accepted was sent, or None if it was another host's."""
        if self.telemetry is None:
            return None
        sequence, sent = self._sent_at.get(self.telemetry.received % _SEND_HISTORY, (None, 0.0))
        return sent if sequence == self.telemetry.received else None

    def _repeat_until(
        self, answered: Callable[[], bool], requests: Sequence[tuple[int, bytes]], timeout: float = _REQUEST_TIMEOUT
    ) -> None:
        give_up = self._clock.now() + timeout
        while not answered():
            if self._clock.now() > give_up:
                raise RigError(
                    f"no answer from the board on {self._name}: check the port with `softtwin rig list`, "
                    "and load the firmware with `softtwin rig flash`"
                )
            for request in requests:
                self._write(*request)
            self._clock.wait_until(self._clock.now() + POLL_INTERVAL)
            self._receive()

    def _write(self, kind: int, body: bytes = b"") -> None:
        self._sequence = (self._sequence + 1) & 0xFFFF
        self._sent_at[self._sequence % _SEND_HISTORY] = self._sequence, self._clock.now()
        try:
            self._port.write(Message(protocol.VERSION, kind, self._sequence, body).frame())
        except OSError as error:
            raise self._port_error(error) from None

    def _receive(self) -> None:
        try:
            data = self._port.read(1 << 16)
        except OSError as error:
            raise self._port_error(error) from None
        for message in self.parser.feed(data):
            if message.version != protocol.VERSION:
                raise RigError(
                    f"the board speaks protocol {message.version} and this softtwin speaks {protocol.VERSION}: "
                    "turn the air off, and load the matching firmware with `softtwin rig flash`"
                )
            if message.type == Type.IDENTITY:
                self._identity = Identity.of(message.body) or self._identity
            elif message.type == Type.TELEMETRY and self._identity:  # What came before was for another host.
                self.telemetry = Telemetry.of(message.body, self._identity.analog) or self.telemetry

    def _port_error(self, error: OSError) -> RigError:
        return RigError(f"the serial port {self._name} is gone, so the board vents by itself: {error}")


def chamber_name(index: int) -> str:
    """Return a chamber's letter: A for index 0, B for 1, and so on."""
    return chr(ord("A") + index)


def _open_port(setup: Setup) -> Any:
    setup.hardware.require("board.port")
    name, baud = setup.hardware.board.port, MODELS[setup.hardware.board.model].baud
    try:
        return serial.serial_for_url(name, baud, timeout=0, write_timeout=_WRITE_TIMEOUT, exclusive=True)
    except (OSError, ValueError) as error:
        raise RigError(
            f"cannot open the serial port {name}; `softtwin rig list` shows those there are: {error}"
        ) from None


def _new_session() -> int:
    return 1 + secrets.randbelow(0xFFFFFFFF)


def _latched(report: Telemetry) -> list[int]:
    """Return the latched faults that keep the board vented, with the emergency stop first."""
    faults = [Fault.EMERGENCY_STOP] * bool(report.stop) + [report.fault] * bool(report.fault)
    return list(dict.fromkeys(faults))


def _unreported(report: Telemetry, known: Telemetry | None) -> list[int]:
    """Return the latched faults that must be raised before they are cleared, except those raised for `known`."""
    stop, fault = (known.stop, known.fault) if known else (0, Fault.NONE)
    new_stop, new_fault = report.stop not in (0, stop), report.needs_report and report.fault != fault
    return [Fault.EMERGENCY_STOP] * new_stop + [report.fault] * new_fault


def _causes(report: Telemetry, faults: list[int]) -> str:
    chamber = chamber_name(report.fault_chamber)
    return "; also, ".join(_CAUSES.get(fault, f"fault {fault}").format(chamber) for fault in faults)
