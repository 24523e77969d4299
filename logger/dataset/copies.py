"""Finding copies of one drive, such as a live recording and the bag of it, by their values.

Times and file formats differ between copies, and one may be a part of the other. So each channel
is reduced to hashes of a few values in a row, and two runs are copies when they share many of
those hashes in every channel that both have. Sines and ramps are the exception, since unrelated
runs may share them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline

Hashes = NDArray[np.uint64]

_SHARED = 0.2
"""Of the shorter run. Lost messages break some hashes, and an overlap may be partial."""
_KEPT = 64
_MOST = 4096
_FORMULA_POINTS = 200
_FORMULA_TERMS = 7  # A ramp takes one, and each sine two.
_WINDOW_BITS = 8  # Each value is shifted out of a 64-bit hash after eight more.


@dataclass(frozen=True)
class Trace:
    hashes: Hashes
    """Sorted: all of the channel's hashes up to `limit`."""
    limit: int
    level: float
    """The last value, by which a channel that barely changes is compared."""


Sketch = dict[str, Trace]


Scope = tuple[int, int, int] | None
"""An episode, a first moment and the moment after the last. None is a whole run."""


def rows_in(line: Timeline, scope: Scope) -> slice:
    if scope is None:
        return slice(0, len(line))
    rows = line.episodes.get(scope[0], slice(0, 0))
    start, stop = rows.start + line.time[rows].searchsorted(scope[1:])
    return slice(int(start), int(stop))


def sketch(series: dict[str, Series], scope: Scope) -> Sketch:
    traces = {}
    for name, each in series.items():
        rows = rows_in(each.timeline, scope)
        if name != "frame" and rows.stop > rows.start:
            values = each.values[rows].view()
            values.flags.writeable = False
            hashes, limit, level = _hash(values)
            hashes.sort()
            traces[name] = Trace(hashes, limit, level)
    return traces


@dataclass(frozen=True)
class Drive:
    """All channels of a run, or of a piece of it."""

    sketch: Sketch
    formula: bool
    """Whether each is only a constant, a ramp or a few sines."""
    span: tuple[int, int]

    @staticmethod
    def of(series: dict[str, Series], scope: Scope) -> "Drive":
        parts = {}
        for name, each in series.items():
            rows = rows_in(each.timeline, scope)
            parts[name] = Series(each.timeline.where(rows), each.values[rows])
        ends = (each.timeline.time for each in parts.values() if len(each.values))
        times = [int(end) for time in ends for end in (time.min(), time.max())] or [0]
        derived = ("speed", "sideslip") if "vy" in parts else ()
        formula = all(_is_formula(each.known()) for n, each in parts.items() if n not in derived)
        return Drive(sketch(series, scope), formula, (min(times), max(times)))

    def overlaps(self, other: "Drive") -> bool:
        return self.span[0] <= other.span[1] and other.span[0] <= self.span[1]


def _is_formula(series: Series) -> bool:
    """Whether in the longest stretch, each step is exactly the same blend of the last few."""
    firsts, lasts = series.timeline.stretches()
    if not len(firsts):
        return True
    longest = np.argmax(lasts - firsts)
    values = series.values[firsts[longest] : lasts[longest] + 1]
    steps = np.diff(values[:: max(1, len(values) // _FORMULA_POINTS)])
    if len(steps) < 4 * _FORMULA_TERMS or not steps.any():
        return not steps.any()
    rows = np.lib.stride_tricks.sliding_window_view(steps, _FORMULA_TERMS + 1)
    blend = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=None)[0]
    return bool(np.abs(rows[:, :-1] @ blend - rows[:, -1]).max() <= 1e-8 * np.abs(steps).max())


@compiled()
def _hash(values: Floats) -> tuple[Hashes, int, float]:
    hashes = np.empty(len(values), np.uint64)
    single = np.empty(1, np.float32)  # A copy may have passed through 32-bit fields.
    bits = single.view(np.uint32)
    mix, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    window, level = np.uint64(0), np.float32(np.inf)
    count = changes = 0
    for value in values:
        single[0] = value
        if single[0] == level or value != value:
            continue
        level = single[0]
        mixed = np.uint64(bits[0]) * mix
        window = (window << np.uint64(_WINDOW_BITS)) + (mixed ^ (mixed >> half))
        changes += 1
        if changes >= 64 // _WINDOW_BITS:
            hashes[count] = ((window ^ (window >> half)) * mix) >> np.uint64(1)
            count += 1
    limit = np.uint64(2**63 - 1)
    if count > _KEPT:
        limit = limit // np.uint64(count) * np.uint64(min(max(_KEPT, count // 32), _MOST))
    kept = 0
    for index in range(count):
        if hashes[index] <= limit:
            hashes[kept] = hashes[index]
            kept += 1
    return hashes[:kept].copy(), int(limit), float(level)


def same_values(one: Sketch, other: Sketch) -> bool:
    proven = False
    for name in one.keys() & other.keys():
        a, b = one[name], other[name]
        limit = np.uint64(min(a.limit, b.limit))
        mine, theirs = (set(each[each <= limit].tolist()) for each in (a.hashes, b.hashes))
        if mine and theirs:
            if len(mine & theirs) < _SHARED * min(len(mine), len(theirs)):
                return False
            proven = True
        elif not len(a.hashes) and not len(b.hashes) and a.level != b.level:
            return False
    return proven


def suspects(sketches: Sequence[Sketch]) -> list[tuple[int, int]]:
    """Pairs that share hashes. Only neighbours in a sorted list pair up, so the cost is linear."""
    votes: Counter[int] = Counter()
    count = len(sketches)
    for name in {name for each in sketches for name in each}:
        having = [index for index, each in enumerate(sketches) if name in each]
        parts = [sketches[index][name].hashes for index in having]
        hashes, owners = np.concatenate(parts), np.repeat(having, [len(part) for part in parts])
        ordered = np.sort(hashes)
        if not (ordered[1:] == ordered[:-1]).any():
            continue
        owners = owners[np.argsort(hashes, kind="stable")]
        same = (ordered[1:] == ordered[:-1]) & (owners[1:] != owners[:-1])
        pairs, seen = np.unique(owners[:-1][same] * count + owners[1:][same], return_counts=True)
        votes.update(dict(zip(pairs.tolist(), seen.tolist(), strict=True)))
    return [divmod(pair, count) for pair in sorted(votes)]
