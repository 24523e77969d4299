"""The game's process: start it, press Drive, hand over to the AI, and quit."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from simlog.logger.bridges.assetto.install import PROGRAM, GameFolders
from simlog.logger.bridges.assetto.pages import LIVE, Pages
from simlog.logger.bridges.assetto.window.capture import NotVisibleError
from simlog.logger.bridges.assetto.window.win32 import Win32Window
from simlog.schemas.errors import SimlogError

_POLL_S = 0.05
_HANDOVER_ATTEMPTS, _HANDOVER_WAIT_S = 5, 3.0
_QUIT_S = 5.0
MOVING_KPH = 5.0


class HungError(SimlogError):
    """The game has stopped, or does not do as asked. Starting it again may help."""


class GameProcess:
    """`start_s` limits loading and the start lights, and `hang_s` a pause in its physics."""

    def __init__(self, folders: GameFolders, start_s: float, hang_s: float) -> None:
        self._start_s, self._hang_s = start_s, hang_s
        self._log = folders.documents / "logs" / "log.txt"
        null = subprocess.DEVNULL
        self._process = subprocess.Popen(
            [folders.game / PROGRAM], cwd=folders.game, stdin=null, stdout=null, stderr=null
        )
        self.pid = self._process.pid
        self.window = Win32Window(pid=self.pid)
        self._pages: Pages | None = None
        self._packet: int | None = None
        self._last_step_at: float | None = None
        self.physics: dict[str, Any] = {}
        self.graphics: dict[str, Any] = {}

    def poll(self) -> None:
        """Wait a moment and read the pages. Raises HungError if the game has ended or hangs."""
        time.sleep(_POLL_S)
        if (status := self._process.poll()) is not None:
            raise HungError(f"the game ended with status {status}.", f"See {self._log}")
        if self._pages is None:
            self._pages = Pages.open(layout="ac")
        if self._pages is not None:
            self.physics, self.graphics = map(self._pages.values, ("physics", "graphics"))
            packet = self.physics["packetId"]
            advanced = self._packet is not None and packet > self._packet
            if advanced and self.graphics["status"] == LIVE:
                self._last_step_at = time.monotonic()
            self._packet = packet
        if self._last_step_at is not None and time.monotonic() - self._last_step_at > self._hang_s:
            raise HungError(f"the game stood still for {self._hang_s:g} s.", f"See {self._log}")

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.poll()
            if done():
                return True
        return False

    def load(self) -> dict[str, Any]:
        """Wait for a live session, and return its static page."""
        if not self.wait(lambda: self._last_step_at, self._start_s):
            raise HungError(
                f"the game did not load in {self._start_s:g} s.",
                f"Check that Steam is running, and see {self._log}",
            )
        assert self._pages is not None
        return self._pages.values("static")

    def press_drive(self, button: tuple[int, int]) -> None:
        with suppress(NotVisibleError):
            self.window.bring_forward()
            self.window.click(*button)

    def hand_over(self, button: tuple[int, int]) -> None:
        """Return once the AI has the car, and it moves."""
        for _ in range(_HANDOVER_ATTEMPTS):
            self.press_drive(button)
            self.poll()
            if not self.physics["isAIControlled"]:  # The key may be a toggle.
                with suppress(NotVisibleError):
                    self.window.press_control("c")
            if self.wait(lambda: self.physics["isAIControlled"], _HANDOVER_WAIT_S):
                break
        else:
            raise HungError(
                "the game's AI did not take the car.",
                "Leave the desktop unlocked. If Drive was missed, give --option drive_button=XxY",
            )
        if not self.wait(lambda: self.physics["speedKmh"] > MOVING_KPH, self._start_s):
            raise HungError("the AI has the car, but does not drive.", "Try another track.")

    def quit(self) -> None:
        if self._process.poll() is None:
            with suppress(NotVisibleError, subprocess.TimeoutExpired):
                self.window.ask_to_quit()
                self._process.wait(min(_QUIT_S, self._hang_s))
            self._process.kill()
        self._process.wait()
        if self._pages is not None:
            self._pages.close()
