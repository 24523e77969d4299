"""Watching a live job: its status, its duration, and waits that a stop request ends."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from simlog.schemas.errors import UsageError
from simlog.schemas.run import Losses

_NAP_S = 0.125
"""The longest sleep between two checks for a stop request."""
_REPORT_S = 0.5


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
    """The warnings so far, oldest first."""
    missing: list[str]
    """A sentence for each named topic that has no publisher yet."""
    disk_seconds_left: float | None
    idle_reason: str = ""
    """Why nothing is being recorded, such as "paused". Empty while data arrive."""


def wait_until(done: Callable[[], object], timeout_s: float, poll_s: float = _NAP_S) -> bool:
    """Whether `done` became true in time. It is called every `poll_s`."""
    deadline = time.monotonic() + timeout_s
    while not done():
        if (left_s := deadline - time.monotonic()) <= 0:
            return False
        time.sleep(min(left_s, poll_s))
    return True


def pause(seconds: float, stop: threading.Event) -> bool:
    """Like `stop.wait`, which Python 3.10 prolongs when the system clock is set back."""
    return wait_until(stop.is_set, seconds)


def check_duration(duration_s: float | None) -> None:
    if duration_s is not None and not duration_s > 0:
        raise UsageError(f"the duration is {duration_s:g} s.", "Give a number above zero.")


@contextmanager
def reporting(
    status: Callable[[], RecordingStatus], watch: Callable[[RecordingStatus], None] | None
) -> Iterator[None]:
    """Pass the status to `watch` twice a second. Leaving waits briefly for a call in progress."""
    if watch is None:
        yield
        return
    done, idle = threading.Event(), threading.Event()

    def report() -> None:
        while not done.is_set():
            watch(status())
            idle.set()
            time.sleep(_REPORT_S)
            idle.clear()
        idle.set()

    threading.Thread(target=report, name="simlog-watch", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        pause(_NAP_S, idle)
