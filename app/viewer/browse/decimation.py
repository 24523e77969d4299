"""A channel with the least and greatest value of each block, so that any window is quick."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import Series, Timeline

BLOCK = 512


@dataclass(frozen=True)
class Moments:
    """When a trace's rows happened. Traces of one stream share it."""

    name: str
    time: Ints
    episodes: Ints
    """Rows of (episode, first row, row after the last)."""
    gaps: Ints
    """The rows after which there is a gap."""

    @staticmethod
    def of(name: str, line: Timeline) -> "Moments":
        episodes = [(number, rows.start, rows.stop) for number, rows in line.episodes.items()]
        breaks = line.stretches()[1][:-1]
        gaps = breaks[line.episode[breaks] == line.episode[breaks + 1]]
        return Moments(name, line.time, np.array(episodes, np.int64).reshape(-1, 3), gaps)

    def rows(self, episode: int) -> tuple[int, int]:
        found = self.episodes[self.episodes[:, 0] == episode]
        return (int(found[0, 1]), int(found[0, 2])) if len(found) else (0, 0)

    def around(self, episode: int, start: int, end: int) -> tuple[int, int]:
        """The rows of a window, and one more on each side so that a line reaches its edges."""
        first, stop = self.rows(episode)
        low, high = first + self.time[first:stop].searchsorted([start, end + 1])
        return max(first, int(low) - 1), min(stop, int(high) + 1)

    def gaps_in(self, first: int, stop: int, longer_than: float = 0) -> Ints:
        gaps = self.gaps[self.gaps.searchsorted(first) : self.gaps.searchsorted(stop - 1)]
        return gaps[self.time[gaps + 1] - self.time[gaps] > longer_than]


def _block_extremes(values: Floats) -> Floats:
    starts = np.arange(0, len(values), BLOCK)
    if not len(starts):
        return np.empty((2, 0))
    return np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])


@dataclass(frozen=True)
class Trace:
    """Only finite values: a stretch of missing ones is a gap."""

    moments: Moments
    values: Floats
    """In single precision where the source is."""
    levels: Floats
    """The least values of the blocks, and the greatest."""
    held: bool
    """Whether a value stays until the next, however long that takes."""

    @staticmethod
    def of(name: str, moments: Moments, values: Floats, held: bool = False) -> "Trace":
        levels = _block_extremes(values)
        if not np.isfinite(levels).all():
            numbers, first, stop = moments.episodes.T
            known = Series(Timeline(moments.time, numbers.repeat(stop - first)), values).known()
            moments, values = Moments.of(name, known.timeline), known.values
            levels = _block_extremes(values)
        return Trace(moments, values, levels, held)

    def reduced(self, episode: int, edges: Ints) -> tuple[Ints, Floats]:
        """A line with the least and greatest value between each two edges. NaN breaks it."""
        time = self.moments.time
        first, stop = self.moments.around(episode, int(edges[0]), int(edges[-1]))
        whole = stop - first <= 2 * len(edges)
        visible = 0 if whole else (edges[-1] - edges[0]) / len(edges)
        gaps = self.moments.gaps_in(first, first if self.held else stop, visible)
        if whole:
            rows, values = np.arange(first, stop), self.values[first:stop]
        else:
            cuts = first + time[first:stop].searchsorted(edges[1:-1])
            if coarse := stop - first > 2 * BLOCK * len(edges):
                cuts = np.clip((cuts + BLOCK // 2) // BLOCK * BLOCK, first, stop)
            cuts = np.unique(np.concatenate([[first, first + 1, stop - 1, stop], cuts, gaps + 1]))
            low, high = self._from_levels(cuts) if coarse else _reduce(self.values, cuts)
            rows = np.stack([cuts[:-1], cuts[1:] - 1], axis=1)
            rising = self.values[rows[:, 0]] <= self.values[rows[:, 1]]
            values = np.where(rising, [low, high], [high, low]).T.ravel()
            rows = rows.ravel()
        after = rows.searchsorted(gaps, "right")
        middles = time[gaps] + (time[gaps + 1] - time[gaps]) // 2
        times, values = (
            np.insert(time[rows], after, middles),
            np.insert(values, after, np.nan).astype(float),
        )
        if self.held and len(times) and times[-1] < edges[-1]:
            return np.append(times, edges[-1]), np.append(values, values[-1])
        return times, values

    def _from_levels(self, cuts: Ints) -> tuple[Floats, Floats]:
        blocks = np.minimum(cuts // BLOCK, self.levels.shape[1] - 1)
        low = np.minimum.reduceat(self.levels[0], blocks)[:-1]
        high = np.maximum.reduceat(self.levels[1], blocks)[:-1]
        ragged = (cuts % BLOCK != 0) | (cuts == len(self.values))
        for index in np.flatnonzero(ragged[:-1] | ragged[1:]):
            part = self.values[cuts[index] : cuts[index + 1]]
            low[index], high[index] = part.min(), part.max()
        return low, high

    def nearest(self, episode: int, times: Ints) -> Ints:
        """The row that stands for each time, or -1 in a gap and beyond the ends."""
        first, stop = self.moments.rows(episode)
        if first == stop:
            return np.full(len(times), -1)
        time = self.moments.time
        before = first + time[first:stop].searchsorted(times, "right") - 1
        if self.held:
            return np.where(before < first, -1, before)
        early, late = np.maximum(before, first), np.minimum(before + 1, stop - 1)
        rows = np.where(times - time[early] <= time[late] - times, early, late)
        unbroken = (early < late) & ~np.isin(before, self.moments.gaps_in(first, stop))
        usual = np.median(np.diff(time[first : min(stop, first + 32)])) if stop - first > 1 else 0
        return np.where(unbroken | (np.abs(time[rows] - times) <= usual), rows, -1)

    def at(self, episode: int, times: Ints) -> Floats:
        """Recorded values, never interpolated ones."""
        rows = self.nearest(episode, times)
        found = np.full(len(rows), np.nan)
        found[rows >= 0] = self.values[rows[rows >= 0]]
        return found

    def peak_times(self, episode: int, start: int, end: int, count: int) -> Ints:
        """When the least and the greatest value occur, in each of `count` parts of a window."""
        first, stop = self.moments.around(episode, start, end)
        cuts = np.unique(np.linspace(first, stop, count + 1).astype(np.int64)).tolist()
        rows = []
        for low, high in pairwise(cuts):
            inner = -(-low // BLOCK), high // BLOCK
            for level, pick in zip(self.levels, (np.argmin, np.argmax), strict=True):
                near = np.arange(low, high) if inner[1] <= inner[0] else None
                if near is None:
                    best = (inner[0] + int(pick(level[inner[0] : inner[1]]))) * BLOCK
                    near = np.r_[
                        low : inner[0] * BLOCK, best : best + BLOCK, inner[1] * BLOCK : high
                    ]
                rows.append(near[pick(self.values[near])])
        return self.moments.time[np.array(rows, np.int64)]


def _reduce(values: Floats, cuts: Ints) -> tuple[Floats, Floats]:
    part, starts = values[cuts[0] : cuts[-1]], cuts[:-1] - cuts[0]
    return np.minimum.reduceat(part, starts), np.maximum.reduceat(part, starts)
