"""Ending a worker whose cell hangs, and keeping its stack trace."""

import faulthandler
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from simlog.logger.fs.atomic import disk_errors
from simlog.schemas.errors import SimlogError

_SHORTEST_S = 0.001
_DEADLINES: dict[BinaryIO, float] = {}
"""Of each cell that this process is driving, by the file for its stack trace."""
_LOCK = threading.Lock()


def _process() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _set_deadline(file: BinaryIO, deadline: float | None) -> None:
    """A process has one timer, and a Dask worker drives a cell in each of its threads."""
    with _LOCK:
        if deadline is None:
            _DEADLINES.pop(file, None)
        else:
            _DEADLINES[file] = deadline
        faulthandler.cancel_dump_traceback_later()
        if _DEADLINES:
            first = min(_DEADLINES, key=_DEADLINES.__getitem__)
            left_s = max(_DEADLINES[first] - time.monotonic(), _SHORTEST_S)
            faulthandler.dump_traceback_later(left_s, file=first, exit=True)


class TimeLimit:
    """Made by a sweep and sent to its workers. They share `folder`, where stacks are left."""

    def __init__(self, seconds: float, folder: Path) -> None:
        self._seconds = seconds
        self._folder = folder
        self._sweep = _process()

    @contextmanager
    def driving(self, run: str) -> Iterator[None]:
        """Exit if the block outlasts the limit, unless this is the sweep's own process.

        faulthandler's timer needs no GIL, so it also ends a loop in compiled code.
        """
        if self.stack(run):  # Dask hands a dead worker's cell to the next.
            raise self.error()
        if _process() == self._sweep:
            yield
            return
        with disk_errors(self._folder.parent.parent):
            file = (self._folder / run).open("ab")
        try:
            _set_deadline(file, time.monotonic() + self._seconds)
            yield
        finally:
            _set_deadline(file, None)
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
