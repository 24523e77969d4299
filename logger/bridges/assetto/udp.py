"""The game's remote telemetry: it is the server, and sends a packet for each drawn frame."""

import socket
import struct
import time
from contextlib import suppress

from simlog.logger.bridges.assetto.feed import STALL_NS, WAITING, GameState, Session, now_ns
from simlog.logger.bridges.assetto.layouts import CAR_INFO, HANDSHAKE
from simlog.schemas.errors import SimlogError, UsageError

HOST, PORT = "127.0.0.1", 9996

_HANDSHAKE, _SUBSCRIBE, _DISMISS = 0, 1, 3
_WAIT_S = 0.05
_SILENCE_NS = 1_000_000_000
_MAX_LATE_MS = 1000
_MAX_PACKET_BYTES, _RECEIVE_BUFFER_BYTES = 2048, 2**20
_CAR_INFO_ID = b"a"
_REQUEST = struct.Struct("<3i")
_DEVICE_ID = _PROTOCOL_VERSION = 1
_CAR = CAR_INFO.unpacker(lapTime="i", lastLap="i", lapCount="i", carCoordinates="f4xf")


class UdpClient:
    """Subscribes, and does so again after any silence. It receives only from `host`."""

    def __init__(self, host: str = HOST, port: int = PORT) -> None:
        if not 0 < port < 2**16:
            raise UsageError(f"the port is {port}.", f"The game uses {PORT}.")
        self.address = f"{host}:{port}"
        self.session: Session | None = None
        """From the game's last answer to a handshake."""
        self._handshake_ns = self._received_ns = 0
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.connect((host, port))
        except (OSError, UnicodeError) as error:
            self._socket.close()
            raise SimlogError(
                f"{host}: cannot reach this host: {getattr(error, 'strerror', None) or error}.",
                "Give the name or IPv4 address of the machine that runs the game.",
            ) from None
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        self._socket.settimeout(_WAIT_S)

    def receive(self) -> bytes | None:
        """The next packet about the car, or None after a short wait."""
        now = now_ns()
        if now - max(self._handshake_ns, self._received_ns) > _SILENCE_NS:
            self._handshake_ns = now
            self._dismiss()
            self._send(_HANDSHAKE)
        try:
            data = self._socket.recv(_MAX_PACKET_BYTES)
        except TimeoutError:
            return None
        except OSError:  # Nobody listens there yet.
            time.sleep(_WAIT_S)
            return None
        if len(data) == HANDSHAKE.size:
            reply = HANDSHAKE.values(data)
            track, layout = reply["trackName"], reply["trackConfig"]
            self.session = Session("ac", reply["carName"], track, "" if layout == track else layout)
            self._send(_SUBSCRIBE)
        elif len(data) == CAR_INFO.size and data.startswith(_CAR_INFO_ID) and self.session:
            self._received_ns = now_ns()
            return data
        return None

    def close(self) -> None:
        self._dismiss()
        self._socket.close()

    def _dismiss(self) -> None:
        if self.session is not None:
            self._send(_DISMISS)

    def _send(self, operation: int) -> None:
        with suppress(OSError):
            self._socket.send(_REQUEST.pack(_DEVICE_ID, _PROTOCOL_VERSION, operation))


class UdpReader:
    """Reads UDP. Packets have no stamp or number, so the lap timer is their clock when it runs."""

    def __init__(self, feed: GameState, host: str, port: int) -> None:
        self._feed = feed
        self._client = UdpClient(host, port)
        self._session: Session | None = None
        self._packet = b""
        self._received_ns = 0
        self._timer_runs = False

    def poll(self) -> None:
        data, session = self._client.receive(), self._client.session
        now, feed = now_ns(), self._feed
        if now - self._received_ns > STALL_NS:
            feed.interrupt(WAITING)
        if data is None or session is None or data == self._packet:
            return
        if session != self._session:
            self._session, self._packet, self._timer_runs = session, b"", False
            feed.begin(session, {"car": CAR_INFO}, counted=False)
        if (passed_ns := self._driven_ns(data, now - self._received_ns)) is not None:
            _, _, laps, x, z = _CAR.unpack_from(data)
            self._packet, self._received_ns = data, now
            feed.step("car", data, now, passed_ns, laps, (x, z))

    def close(self) -> None:
        self._client.close()

    def _driven_ns(self, data: bytes, waited_ns: int) -> int | None:
        """The time driven since the last packet. None for one that is late, or shows no driving."""
        if not self._packet:
            return 0
        timer, last_lap, laps, _, _ = _CAR.unpack_from(data)
        old_timer, old_lap, old_laps, _, _ = _CAR.unpack_from(self._packet)
        step = timer - old_timer
        if laps == old_laps + 1:
            step += last_lap
        elif laps == old_laps - 1:
            step -= old_lap
        if step == 0 and timer > 0 and self._timer_runs:
            return None  # A pause or a replay.
        if -_MAX_LATE_MS < step < 0 < timer and waited_ns < STALL_NS:
            return None
        if 0 < step <= waited_ns / 1e6 + _MAX_LATE_MS:
            self._timer_runs = True
            return int(step) * 1_000_000
        if step < 0 and waited_ns > STALL_NS:
            self._feed.restart()
        return max(1, waited_ns)
