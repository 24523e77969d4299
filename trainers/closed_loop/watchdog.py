"""The process that holds the joystick, and lets go of the pedals when its commands stop.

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
_SEEN_S = 0.2  # The game must read the released pedals before the controller goes.
_LOOK_S = 0.002


class GuardedJoystick:
    """A joystick in the hands of a watchdog."""

    def __init__(self, device: int = 1) -> None:
        self._device = device
        self.process = start_detached(__name__, device)
        if (failure := self._hear()) is not None:
            self._end()
            raise failure

    def set(self, steering: float, throttle: float, brake: float, for_s: float) -> None:
        """Hold these for `for_s` at most."""
        assert self.process.stdin is not None
        try:
            self.process.stdin.write(
                _COMMAND.pack(steering, throttle, brake, time.monotonic() + for_s)
            )
        except OSError:
            raise self._hear() or SimlogError("the joystick has gone.", "Drive again.") from None

    def close(self) -> None:
        if self._end() != 0:  # It was killed itself, so the pedals may still be down.
            with suppress(SimlogError):
                open_joystick(self._device).close()

    def _hear(self) -> SimlogError | None:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        words = json.loads(line) if line else ["the joystick's watchdog has ended.", "Drive again."]
        return SimlogError(*words) if words else None

    def _end(self) -> int:
        for pipe in (self.process.stdin, self.process.stdout):
            assert pipe is not None
            with suppress(OSError):
                pipe.close()
        return self.process.wait()


def guard(joystick: Joystick, commands: io.FileIO) -> None:
    """Follow `commands` until they end, or this process is asked to."""
    heard: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(OSError):
            while data := commands.read(_COMMAND.size):
                heard.put(data)
        heard.put(b"")

    threading.Thread(target=listen, daemon=True).start()
    wanted, held, expiry = RELEASED, None, 0.0
    with on_stop_signal(lambda _: heard.put(b"")):
        try:
            while True:
                wanted = wanted if time.monotonic() < expiry else RELEASED
                if wanted != held:
                    joystick.set(*(held := wanted))
                time.sleep(_LOOK_S)  # Python 3.10 would time a queue's wait by the system clock.
                while not heard.empty():
                    if len(data := heard.get()) != _COMMAND.size:
                        return
                    steering, throttle, brake, expiry = _COMMAND.unpack(data)
                    wanted = steering, throttle, brake
        finally:
            joystick.set(*RELEASED)
            time.sleep(_SEEN_S)


def _tell(*words: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{json.dumps(words)}\n".encode())


def _main(device: int) -> None:
    try:
        with closing(open_joystick(device)) as joystick:
            _tell()
            guard(joystick, io.FileIO(sys.stdin.fileno(), closefd=False))
    except SimlogError as error:
        _tell(error.problem, error.remedy)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
