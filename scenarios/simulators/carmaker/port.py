"""A client of CarMaker's command port, which the GUI opens when started with `-cmdport PORT`.

A command is one line of Tcl. The answer is `O` and the result, or `E` and an error, followed by
an empty line. An empty result is the empty line alone.
"""

import socket
import time

from simlog.scenarios.simulators.carmaker import tcl
from simlog.schemas.errors import SimlogError

DEFAULT_PORT = 16660
MAX_ANSWER_BYTES = 2**20
_CONNECT_S = 10

IDLE, FATAL = -2, -6
STATUSES = {
    -1: "preparing",
    IDLE: "idle",
    -3: "finishing",
    -4: "in Model Check",
    -5: "adapting the driver",
    FATAL: "stopped by a fatal error",
    -7: "waiting for a licence",
    -8: "paused",
    -10: "starting",
    -11: "starting Simulink",
}


class PortError(SimlogError):
    """The connection is lost or out of sync. It has been closed."""


class NoAnswerError(PortError):
    """CarMaker is busy, or waits for a click."""


class CommandError(SimlogError):
    """CarMaker refused a command. The connection is still usable."""


def describe_status(status: int) -> str:
    return "running" if status >= 0 else STATUSES.get(status, f"in state {status}")


class CommandPort:
    """`timeout_s` bounds the connection and each answer."""

    def __init__(
        self, port: int = DEFAULT_PORT, host: str = "127.0.0.1", timeout_s: float = 60.0
    ) -> None:
        self.address = f"{host}:{port}"
        self.timeout_s = timeout_s
        self.closed = False
        self._status_command: str | None = None
        try:
            self._socket = socket.create_connection((host, port), min(timeout_s, _CONNECT_S))
        except (OSError, OverflowError, UnicodeError) as error:
            raise PortError(
                f"CarMaker does not answer at {self.address}: "
                f"{getattr(error, 'strerror', None) or error}.",
                f"Start it in your project like this: CM PROJECT -cmdport {port}",
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call(self, *words: object) -> str:
        """Run one command and return its result. Each argument is one word, and stays text."""
        name = words[0]
        try:
            self._socket.settimeout(self.timeout_s)
            # Tcl's sockets take CR, LF or both for the end of a line.
            self._socket.sendall(" ".join(map(tcl.word, words)).encode("ascii") + b"\r")
            answer = self._answer()
        except BaseException as error:
            self.close()  # A late answer would be taken for that of the next command.
            if isinstance(error, TimeoutError):
                raise NoAnswerError(
                    f"CarMaker at {self.address} did not answer {name} in {self.timeout_s:g} s.",
                    "Close any dialog that is open in its window, or start it again.",
                ) from None
            if isinstance(error, OSError | ValueError):
                raise PortError(
                    f"lost CarMaker at {self.address} during {name}: "
                    f"{getattr(error, 'strerror', None) or error}.",
                    "Check that CarMaker runs and has this port, then repeat the command.",
                ) from None
            raise
        if answer.startswith("E"):
            raise CommandError(
                f"CarMaker refused {name}: {answer[1:1000]}", "See CarMaker's session log."
            )
        return answer[1:]

    def try_call(self, *words: object) -> str | None:
        """The result, or None if this version of CarMaker refuses the command."""
        try:
            return self.call(*words)
        except CommandError:
            return None

    def status(self) -> int:
        """0 or more while a simulation runs, or else a key of `STATUSES`."""
        if self._status_command is None:  # It was renamed in version 12.
            known = self.try_call("GetSimStatus") is not None
            self._status_command = "GetSimStatus" if known else "SimStatus"
        answer = self.call(self._status_command)
        try:
            return int(answer)
        except ValueError:
            raise CommandError(
                f"CarMaker's status is {answer!r:.60}, not a number.", "Is that port CarMaker's?"
            ) from None

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def __enter__(self) -> "CommandPort":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self) -> str:
        """Read until the data end in an empty line. A result may contain other empty lines."""
        deadline, received = time.monotonic() + self.timeout_s, bytearray()
        while received != b"\n" and not received.endswith(b"\n\n"):
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(remaining)
            if not (data := self._socket.recv(65536)):
                raise ValueError("it closed the connection")
            received += data.replace(b"\r", b"")
            if received != b"\n" and received[:1] not in b"OE":
                raise ValueError(f"{bytes(received[:60])!r} is not an answer of CarMaker's")
            if len(received) > MAX_ANSWER_BYTES:
                raise ValueError(f"its answer is over {MAX_ANSWER_BYTES // 2**20} MB")
        return received.decode(errors="replace").rstrip("\n")
