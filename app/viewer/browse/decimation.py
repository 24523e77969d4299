"""Min/max decimation of a channel. The extremes of each block are kept, so any window is quick."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import Series, Timeline

BLOCK = 512
_PERIOD_ROWS = 32
"""The sampling period is estimated from this many rows at the start of an episode."""


@dataclass(frozen=True)
class TimeIndex:
    """The times, episodes and gaps of a series. The series of one stream share one index."""

    name: str
    time: Ints
    episodes: Ints
    """Rows of (episode, first row, row after the last)."""
    gaps: Ints
    """The rows after which there is a gap."""

    @staticmethod
    def of(name: str, timeline: Timeline) -> "TimeIndex":
        episodes = [(number, rows.start, rows.stop) for number, rows in timeline.episodes.items()]
        breaks = timeline.stretches()[1][:-1]
        gaps = breaks[timeline.episode[breaks] == timeline.episode[breaks + 1]]
        return TimeIndex(name, timeline.time, np.array(episodes, np.int64).reshape(-1, 3), gaps)

    def rows(self, episode: int) -> tuple[int, int]:
        matches = self.episodes[self.episodes[:, 0] == episode].tolist()
        _, first, stop = matches[0] if matches else (episode, 0, 0)
        return first, stop

    def window_rows(self, episode: int, start: int, end: int) -> tuple[int, int]:
        """The rows of a window, and one more on each side so that a line reaches its edges."""
        first, stop = self.rows(episode)
        low, high = first + self.time[first:stop].searchsorted([start, end + 1])
        return max(first, int(low) - 1), min(stop, int(high) + 1)

    def gaps_in(self, first: int, stop: int, longer_than: float = 0) -> Ints:
        gaps = self.gaps[self.gaps.searchsorted(first) : self.gaps.searchsorted(stop - 1)]
        return gaps[self.time[gaps + 1] - self.time[gaps] > longer_than]


def _extremes_between(values: Floats, cuts: Ints) -> Floats:
    """Two rows: the minimum between each two cuts, and the maximum."""
    part, starts = values[cuts[0] : cuts[-1]], cuts[:-1] - cuts[0]
    return np.stack([np.minimum.reduceat(part, starts), np.maximum.reduceat(part, starts)])


@dataclass(frozen=True)
class MinMaxSeries:
    """A channel or field, with only its finite values: a stretch of missing ones is a gap."""

    index: TimeIndex
    values: Floats
    """In single precision where the source is."""
    levels: Floats
    """Two rows: the minimum of each block, and the maximum."""
    held: bool
    """Whether a value stays until the next, however long that takes."""

    @staticmethod
    def of(name: str, index: TimeIndex, values: Floats, held: bool = False) -> "MinMaxSeries":
        levels = _extremes_between(values, np.r_[0 : len(values) : BLOCK, len(values)])
        if np.isfinite(levels).all():
            return MinMaxSeries(index, values, levels, held)
        numbers, first, stop = index.episodes.T
        finite = Series(Timeline(index.time, numbers.repeat(stop - first)), values).known()
        return MinMaxSeries.of(name, TimeIndex.of(name, finite.timeline), finite.values, held)

    @staticmethod
    def unbroken(name: str, time: Ints, episodes: Ints, values: Floats) -> "MinMaxSeries":
        """Of values that have no gaps, however unevenly they are spaced."""
        index = TimeIndex.of(name, Timeline(time, episodes))
        return MinMaxSeries.of(name, replace(index, gaps=index.gaps[:0]), values)

    def decimate(self, episode: int, edges: Ints) -> tuple[Ints, Floats]:
        """A line with the minimum and maximum between each two edges in time. NaN breaks it."""
        time = self.index.time
        first, stop = self.index.window_rows(episode, int(edges[0]), int(edges[-1]))
        undecimated = stop - first <= 2 * len(edges)
        min_gap_ns = 0 if undecimated else (edges[-1] - edges[0]) / len(edges)
        gaps = np.empty(0, np.int64) if self.held else self.index.gaps_in(first, stop, min_gap_ns)
        if undecimated:
            rows, values = np.arange(first, stop), self.values[first:stop]
        else:
            cuts = first + time[first:stop].searchsorted(edges[1:-1])
            coarse = stop - first > 2 * BLOCK * len(edges)
            if coarse:  # Move each cut to the nearest block boundary.
                cuts = np.clip((cuts + BLOCK // 2) // BLOCK * BLOCK, first, stop)
            cuts = np.unique(np.concatenate([[first, first + 1, stop - 1, stop], cuts, gaps + 1]))
            low, high = self._from_levels(cuts) if coarse else _extremes_between(self.values, cuts)
            rows = np.stack([cuts[:-1], cuts[1:] - 1], axis=1)
            rising = self.values[rows[:, 0]] <= self.values[rows[:, 1]]
            values = np.where(rising, [low, high], [high, low]).T.ravel()
            rows = rows.ravel()
        after = rows.searchsorted(gaps, "right")
        middles = time[gaps] + (time[gaps + 1] - time[gaps]) // 2
        times = np.insert(time[rows], after, middles)
        values = np.insert(values, after, np.nan).astype(float)
        if self.held and len(times) and times[-1] < edges[-1]:
            return np.append(times, edges[-1]), np.append(values, values[-1])
        return times, values

    def _from_levels(self, cuts: Ints) -> Floats:
        blocks = np.minimum(cuts // BLOCK, self.levels.shape[1] - 1)
        low = np.minimum.reduceat(self.levels[0], blocks)[:-1]
        high = np.maximum.reduceat(self.levels[1], blocks)[:-1]
        unaligned = (cuts % BLOCK != 0) | (cuts == len(self.values))
        for n in np.flatnonzero(unaligned[:-1] | unaligned[1:]):
            part = self.values[cuts[n] : cuts[n + 1]]
            low[n], high[n] = part.min(), part.max()
        return np.stack([low, high])

    def nearest(self, episode: int, times: Ints) -> Ints:
        """The row whose value applies at each time, or -1 in a gap and beyond the ends."""
        first, stop = self.index.rows(episode)
        if first == stop:
            return np.full(len(times), -1)
        time = self.index.time
        before = first + time[first:stop].searchsorted(times, "right") - 1
        if self.held:
            return np.where(before < first, -1, before)
        early, late = np.maximum(before, first), np.minimum(before + 1, stop - 1)
        rows = np.where(times - time[early] <= time[late] - times, early, late)
        unbroken = (early < late) & ~np.isin(before, self.index.gaps_in(first, stop))
        steps = np.diff(time[first : min(stop, first + _PERIOD_ROWS)])
        period = np.median(steps) if len(steps) else 0
        return np.where(unbroken | (np.abs(time[rows] - times) <= period), rows, -1)

    def at(self, episode: int, times: Ints) -> Floats:
        """Recorded values, never interpolated ones."""
        rows = self.nearest(episode, times)
        values = np.full(len(rows), np.nan)
        values[rows >= 0] = self.values[rows[rows >= 0]]
        return values

    def peak_times(self, episode: int, start: int, end: int, count: int) -> Ints:
        """When the minimum and the maximum occur, in each of `count` parts of a window."""
        first, stop = self.index.window_rows(episode, start, end)
        cuts = np.unique(np.linspace(first, stop, count + 1).astype(np.int64)).tolist()
        rows = []
        for low, high in pairwise(cuts):
            first_block, stop_block = math.ceil(low / BLOCK), high // BLOCK
            for extremes, pick in zip(self.levels, (np.argmin, np.argmax), strict=True):
                if first_block < stop_block:  # Of the whole blocks, search only the most extreme.
                    best = (first_block + int(pick(extremes[first_block:stop_block]))) * BLOCK
                    candidates = np.r_[
                        low : first_block * BLOCK, best : best + BLOCK, stop_block * BLOCK : high
                    ]
                else:
                    candidates = np.arange(low, high)
                rows.append(candidates[pick(self.values[candidates])])
        return self.index.time[np.array(rows, np.int64)]
