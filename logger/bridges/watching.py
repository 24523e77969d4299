"""What the live recorders share: their status, and running one until it is told to stop."""

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.run import Losses, Status

_WATCH_S = 0.5
_SWITCH_S = 0.0002


@dataclass(frozen=True)
class TopicStatus:
    topic: str
    """The stream's name."""
    type: str
    rows: int
    rate_hz: float
    losses: Losses | None
    quiet: bool


@dataclass(frozen=True)
class RecordingStatus:
    run_id: str
    seconds: float
    topics: list[TopicStatus]
    notes: list[str]
    """Only ever added to."""
    missing: list[str]
    disk_seconds_left: float | None


class BackgroundRecorder(ABC):
    _failure: BaseException | None = None

    @property
    def failed(self) -> bool:
        """Whether the recording has stopped by itself, as on a full disk. `stop` says why."""
        return self._failure is not None

    @abstractmethod
    def status(self) -> RecordingStatus: ...

    @abstractmethod
    def stop(self, status: Status = "complete") -> object: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stop("truncated" if isinstance(error, Exception) else "complete")
        except SimlogError:
            if error is None:
                raise


@contextmanager
def quick_thread_switches() -> Iterator[None]:
    """By default a busy Python thread makes each call of another wait 5 ms for its turn."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _SWITCH_S))
    try:
        yield
    finally:
        if interval > 2 * _SWITCH_S:
            sys.setswitchinterval(interval)


def check_duration(duration_s: float | None) -> None:
    if duration_s is not None and not duration_s > 0:
        raise UsageError(f"the duration is {duration_s:g} s.", "Give a number above zero.")


def wait_for_end(
    recorder: BackgroundRecorder,
    requested: threading.Event,
    duration_s: float | None,
    watch: Callable[[RecordingStatus], None] | None,
) -> None:
    """Return when the time is up, a stop is requested, or the recorder has failed.

    `watch` is called twice a second from a thread of its own, so it may block or fail.
    """
    done = threading.Event()

    def report() -> None:
        while watch and not done.is_set():
            watch(recorder.status())
            done.wait(_WATCH_S)

    deadline = time.monotonic() + (duration_s or float("inf"))
    watcher = threading.Thread(target=report, name="simlog-watch", daemon=True)
    watcher.start()
    while not recorder.failed and (left := deadline - time.monotonic()) > 0:
        if requested.wait(min(left, 0.25)):
            break
    done.set()
    watcher.join(0.1)
