"""Noticing when the system clock is set, and taking such steps out of receive times."""

import threading
import time
from typing import NamedTuple

import numpy as np

STEP_NS = 20_000_000
"""Smaller steps are left in until they add up to this."""
_INTERRUPTED_NS = 1_000_000


class Reading(NamedTuple):
    wall_ns: int
    shift_ns: int
    """The sum of the steps so far."""


class WallClock:
    """Compares the system clock with one that nobody sets, and that NTP speeds and slows alike."""

    def __init__(self) -> None:
        self.steps: list[tuple[float, int]] = []
        """When each was seen, by `time.monotonic`, and its size in nanoseconds."""
        self._first_offset = _measure()[1]
        self._shift = 0
        self._lock = threading.Lock()

    def read(self) -> Reading:
        with self._lock:
            wall, offset = _measure()
            if abs(step := offset - self._first_offset - self._shift) > STEP_NS:
                self._shift += step
                self.steps.append((time.monotonic(), step))
            return Reading(wall, self._shift)


def steadied(stamps: list[int], before: Reading, after: Reading) -> list[int]:
    """Stamps that were taken in order between two readings, as if the clock had never been set."""
    times = np.array(stamps, np.int64) - before.shift_ns
    if step := after.shift_ns - before.shift_ns:
        waits = np.diff(np.array([before.wall_ns, *stamps, after.wall_ns], np.int64))
        times[(waits * np.sign(step)).argmax() :] -= step
    return list(times.tolist())


def _measure() -> tuple[int, int]:
    while True:
        first, wall, last = _since_boot(), time.time_ns(), _since_boot()
        if last - first < _INTERRUPTED_NS:
            return wall, wall - first


def _since_boot() -> int:
    """Time in which the computer slept did pass, and Linux's monotonic clock leaves it out."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic_ns() if clock is None else time.clock_gettime_ns(clock)
