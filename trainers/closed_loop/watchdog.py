"""The process that holds the joystick, and releases the pedals when its commands stop.

A virtual joystick keeps its last position, so the process that runs the model must not hold it:
killed or hung, it would leave the throttle open. Each command carries its own expiry.
"""

import io
import json
import os
import queue
import struct
import sys
import threading
import time
from contextlib import closing, suppress

from simlog.logger.bridges.assetto.detached import start_detached
from simlog.logger.bridges.joystick import open_joystick
from simlog.logger.bridges.joystick.protocol import Joystick
from simlog.logger.bridges.stopping import on_stop_signal
from simlog.schemas.errors import SimlogError

RELEASED = (0.0, 0.0, 0.0)
_COMMAND = struct.Struct("<4d")  # Steering, throttle, brake, and the expiry on time.monotonic.
_RELEASE_S = 0.2  # The game must read the released pedals before the device closes.
_POLL_S = 0.002


class GuardedJoystick:
    """A joystick that a watchdog process owns."""

    def __init__(self, device: int = 1) -> None:
        self._device = device
        self.process = start_detached(__name__, device)
        if (failure := self._read_error()) is not None:
            self._join()
            raise failure

    def set(self, steering: float, throttle: float, brake: float, for_s: float) -> None:
        """Hold these for `for_s` at most."""
        assert self.process.stdin is not None
        try:
            self.process.stdin.write(
                _COMMAND.pack(steering, throttle, brake, time.monotonic() + for_s)
            )
        except OSError:
            lost = SimlogError("the joystick is lost.", "Drive again.")
            raise self._read_error() or lost from None

    def close(self) -> None:
        if self._join() != 0:  # The watchdog was killed, so the pedals may still be down.
            with suppress(SimlogError):
                open_joystick(self._device).close()

    def _read_error(self) -> SimlogError | None:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            return SimlogError("the joystick's watchdog has ended.", "Drive again.")
        message = json.loads(line)
        return SimlogError(*message) if message else None

    def _join(self) -> int:
        for pipe in (self.process.stdin, self.process.stdout):
            assert pipe is not None
            with suppress(OSError):
                pipe.close()
        return self.process.wait()


def guard(joystick: Joystick, commands: io.FileIO) -> None:
    """Apply `commands` until they end, or this process gets a stop signal."""
    received: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(OSError):
            while data := commands.read(_COMMAND.size):
                received.put(data)
        received.put(b"")

    threading.Thread(target=listen, daemon=True).start()
    requested, applied, expiry = RELEASED, None, 0.0
    with on_stop_signal(lambda _: received.put(b"")):
        try:
            while True:
                if time.monotonic() >= expiry:
                    requested = RELEASED
                if requested != applied:
                    joystick.set(*requested)
                    applied = requested
                time.sleep(_POLL_S)  # Python 3.10 would time a queue's wait by the system clock.
                while not received.empty():
                    if len(data := received.get()) != _COMMAND.size:
                        return
                    steering, throttle, brake, expiry = _COMMAND.unpack(data)
                    requested = steering, throttle, brake
        finally:
            joystick.set(*RELEASED)
            time.sleep(_RELEASE_S)


def _report(*message: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{json.dumps(message)}\n".encode())


def _main(device: int) -> None:
    try:
        with closing(open_joystick(device)) as joystick:
            _report()
            guard(joystick, io.FileIO(sys.stdin.fileno(), closefd=False))
    except SimlogError as error:
        _report(error.problem, error.remedy)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
