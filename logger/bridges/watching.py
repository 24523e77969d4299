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
_NAP_S = 0.125
_SWITCH_S = 0.0002


@dataclass(frozen=True)
class TopicStatus:
    """One stream of a recording so far. It is `quiet` if it was steady and has stopped."""

    topic: str
    """The stream's name."""
    type: str
    rows: int
    rate_hz: float
    losses: Losses | None
    quiet: bool


@dataclass(frozen=True)
class RecordingStatus:
    """A recording so far."""

    run_id: str
    seconds: float
    topics: list[TopicStatus]
    notes: list[str]
    """Only ever added to."""
    missing: list[str]
    """A sentence for each named topic that has no publisher yet."""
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


def pause(seconds: float, stop: threading.Event) -> bool:
    """Like `stop.wait`, but a little slower to notice it, and deaf to the system clock.

    Python 3.10 times a wait on a lock by that clock, so setting it back prolongs the wait.
    """
    deadline = time.monotonic() + seconds
    while not stop.is_set() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _NAP_S))
    return stop.is_set()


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
    done, idle = threading.Event(), threading.Event()

    def report() -> None:
        while watch and not done.is_set():
            watch(recorder.status())
            idle.set()
            time.sleep(_WATCH_S)
            idle.clear()
        idle.set()

    deadline = time.monotonic() + (duration_s or float("inf"))
    if watch:
        threading.Thread(target=report, name="simlog-watch", daemon=True).start()
    while not recorder.failed and (left := deadline - time.monotonic()) > 0:
        if pause(min(left, _NAP_S), requested):
            break
    done.set()
    pause(_NAP_S if watch else 0, idle)
