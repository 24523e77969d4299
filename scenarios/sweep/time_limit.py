"""Ending a worker whose cell hangs, and keeping its stack trace."""

import faulthandler
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors
from simlog.scenarios.simulators import Simulator
from simlog.schemas.errors import SimlogError


class TimeLimit:
    """Made by a sweep and sent to its workers. They share `folder`, where stacks are left."""

    def __init__(self, seconds: float, folder: Path) -> None:
        self._seconds = seconds or Simulator.timeout_s
        self._folder = folder
        self._sweep = os.getpid()

    @contextmanager
    def driving(self, run: str) -> Iterator[None]:
        """Exit if the block outlasts the limit, unless this is the sweep's own process.

        faulthandler's timer needs no GIL, so it also ends a loop in compiled code.
        """
        if os.getpid() == self._sweep:
            yield
            return
        with disk_errors(self._folder.parent.parent):
            file = (self._folder / run).open("ab")
        try:
            faulthandler.dump_traceback_later(self._seconds, file=file, exit=True)
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            file.close()
            with suppress(OSError):
                (self._folder / run).unlink()

    def stack(self, run: str) -> str:
        """The worker's stack trace when the run timed out. Empty if it did not."""
        with suppress(OSError):
            return (self._folder / run).read_text("utf-8", "replace")
        return ""

    def error(self) -> SimlogError:
        return SimlogError(
            f"it was stopped after {self._seconds:g} s.",
            "If it needs longer, raise --timeout. In the logs folder, .failed says where it stood.",
        )
