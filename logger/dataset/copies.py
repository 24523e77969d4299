"""Finding copies of one drive, such as a live recording and the bag of it, by their values.

Times and file formats differ between copies, and one may be a part of the other. So each channel
is cut into shingles of eight successive values, and reduced to a MinHash sketch: its smallest
shingle hashes (Broder, 1997). Two runs are copies when their sketches overlap in every channel that
both have. Synthetic signals (sines and ramps) are the exception: unrelated runs may share them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline

Hashes = NDArray[np.uint64]

_MIN_OVERLAP = 0.2  # Of the smaller sketch. Losses break some shingles, and a copy may be partial.
_SHINGLE_VALUES = 8
_SAMPLING, _MIN_HASHES, _MAX_HASHES = 32, 64, 4096  # A sketch keeps 1 hash in 32, within these.
_PREDICTION_POINTS = 200
_PREDICTION_ORDER = 7  # A ramp takes one coefficient, and each sine two.


@dataclass(frozen=True)
class ChannelSketch:
    hashes: Hashes
    """Sorted: all of the channel's shingle hashes up to `limit`."""
    limit: int
    last_value: float
    """A channel that changes too seldom to have a shingle is compared by this."""


Sketch = dict[str, ChannelSketch]

Scope = tuple[int, int, int] | None
"""An episode, and a start and an exclusive end in nanoseconds. None is a whole run."""


def rows_in(timeline: Timeline, scope: Scope) -> slice:
    if scope is None:
        return slice(0, len(timeline))
    episode, *times = scope
    rows = timeline.episodes.get(episode, slice(0, 0))
    start, stop = rows.start + timeline.time[rows].searchsorted(times)
    return slice(int(start), int(stop))


def sketch(channels: dict[str, Series], scope: Scope) -> Sketch:
    sketches = {}
    for name, series in channels.items():
        values = series.values[rows_in(series.timeline, scope)]
        if name != "frame" and len(values):
            values.flags.writeable = False  # So that numba compiles for one type.
            hashes, limit, last_value = _min_hashes(values)
            sketches[name] = ChannelSketch(np.sort(hashes), limit, last_value)
    return sketches


@dataclass(frozen=True)
class DriveSignature:
    """A summary of all channels of a run, or of a part of it."""

    sketch: Sketch
    synthetic: bool
    """Whether every channel is only a constant, a ramp or a few sines."""
    start_ns: int = 0
    end_ns: int = 0

    @staticmethod
    def of(channels: dict[str, Series], scope: Scope) -> "DriveSignature":
        parts = {}
        for name, series in channels.items():
            rows = rows_in(series.timeline, scope)
            parts[name] = Series(series.timeline.where(rows), series.values[rows])
        times = (part.timeline.time for part in parts.values() if len(part.values))
        ends = [int(end) for time in times for end in (time.min(), time.max())] or [0]
        derived = ("speed", "sideslip") if "vy" in parts else ()
        synthetic = all(_is_synthetic(parts[name].known()) for name in parts if name not in derived)
        return DriveSignature(sketch(channels, scope), synthetic, min(ends), max(ends))

    def overlaps(self, other: "DriveSignature") -> bool:
        return self.start_ns <= other.end_ns and other.start_ns <= self.end_ns


def _is_synthetic(series: Series) -> bool:
    """Whether linear prediction gives each step of the longest stretch exactly."""
    firsts, lasts = series.timeline.stretches()
    if not len(firsts):
        return True
    longest = np.argmax(lasts - firsts)
    values = series.values[firsts[longest] : lasts[longest] + 1]
    steps = np.diff(values[:: max(1, len(values) // _PREDICTION_POINTS)])
    if len(steps) < 4 * _PREDICTION_ORDER or not steps.any():
        return not steps.any()
    windows = np.lib.stride_tricks.sliding_window_view(steps, _PREDICTION_ORDER + 1)
    history, following = windows[:, :-1], windows[:, -1]
    coefficients = np.linalg.lstsq(history, following, rcond=None)[0]
    return bool(np.abs(history @ coefficients - following).max() <= 1e-8 * np.abs(steps).max())


@compiled()
def _min_hashes(values: Floats) -> tuple[Hashes, int, float]:
    """The fields of a `ChannelSketch`, by a rolling hash that skips repeated and missing values."""
    hashes = np.empty(len(values), np.uint64)
    single = np.empty(1, np.float32)  # A copy may have passed through 32-bit fields.
    bits = single.view(np.uint32)
    golden, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)  # Fibonacci hashing.
    shingle, last_value = np.uint64(0), np.float32(np.inf)
    count = changes = 0
    for value in values:
        single[0] = value
        if single[0] == last_value or value != value:
            continue
        last_value = single[0]
        mixed = np.uint64(bits[0]) * golden
        shingle = (shingle << np.uint64(64 // _SHINGLE_VALUES)) + (mixed ^ (mixed >> half))
        changes += 1
        if changes >= _SHINGLE_VALUES:
            hashes[count] = ((shingle ^ (shingle >> half)) * golden) >> np.uint64(1)
            count += 1
    hashes, limit = hashes[:count], np.uint64(2**63 - 1)
    if count > _MIN_HASHES:
        wanted = min(max(_MIN_HASHES, count // _SAMPLING), _MAX_HASHES)
        limit = limit // np.uint64(count) * np.uint64(wanted)
    return hashes[hashes <= limit], int(limit), float(last_value)


def same_values(first: Sketch, second: Sketch) -> bool:
    """Whether the sketches overlap in some channel, and disagree in none."""
    overlap = False
    for name in first.keys() & second.keys():
        a, b = first[name], second[name]
        limit = np.uint64(min(a.limit, b.limit))
        in_a, in_b = (set(hashes[hashes <= limit].tolist()) for hashes in (a.hashes, b.hashes))
        if in_a and in_b:
            if len(in_a & in_b) < _MIN_OVERLAP * min(len(in_a), len(in_b)):
                return False
            overlap = True
        elif not len(a.hashes) and not len(b.hashes) and a.last_value != b.last_value:
            return False
    return overlap


def candidate_pairs(sketches: Sequence[Sketch]) -> list[tuple[int, int]]:
    """Pairs that share a hash. Only neighbours in a sorted list pair up, so the cost is linear."""
    pairs: set[int] = set()  # Each is the two indices as digits in base `count`.
    count = len(sketches)
    for name in set().union(*sketches):
        having = [index for index in range(count) if name in sketches[index]]
        parts = [sketches[index][name].hashes for index in having]
        hashes, owners = np.concatenate(parts), np.repeat(having, [len(part) for part in parts])
        repeated = np.diff(np.sort(hashes)) == 0
        if repeated.any():  # The stable sort is slow, and most channels do not need it.
            owners = owners[np.argsort(hashes, kind="stable")]
            shared = repeated & (owners[1:] != owners[:-1])
            pairs.update(np.unique(owners[:-1][shared] * count + owners[1:][shared]).tolist())
    return [divmod(pair, count) for pair in sorted(pairs)]
