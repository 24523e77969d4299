"""When a stream's rows happened (sorted, in episodes, split at gaps), and values at those times."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from simlog.logger.signals.episodes import Ints
from simlog.logger.signals.fields import Floats

GAP_PERIODS = 3.5
"""A step is a gap if it is this many times its stream's period, and the waits common there."""
NEARBY_STEPS, COMMON_STEPS = 60, 6
"""A wait is common if, among so many steps in a row, so many are at least as long."""
MAX_COMMON_WAIT_NS = 300_000_000
"""A longer wait is a dropout however common it is, since a car's motion changes within it."""
BURST_ROWS = 16
"""A period is averaged over so many rows, since messages may come in bursts or share a stamp."""
FEW_STEPS = 8 * BURST_ROWS
_CHUNK_ROWS = 2**16

Moment = tuple[int, int]
"""An episode, and a time in it."""
START, END = (-(2**62), 0), (2**62, 0)


class Extent(NamedTuple):
    """Of a timeline's rows in one episode."""

    first: int
    last: int
    rows: int


@dataclass(frozen=True)
class Timeline:
    """Moments in order of episode, then time."""

    time: Ints
    episode: Ints
    whole_period: float | None = None
    """Where these are one window's rows, the period of the whole run's."""
    whole_starts: dict[int, int] | None = None
    """And the first time of each of its episodes."""

    @staticmethod
    def empty() -> "Timeline":
        return Timeline(*np.zeros((2, 0), np.int64))

    @staticmethod
    def joined(lines: Sequence["Timeline"]) -> "Timeline":
        time, episode = zip(*((line.time, line.episode) for line in lines), strict=True)
        return Timeline(np.concatenate(time), np.concatenate(episode))

    def __len__(self) -> int:
        return len(self.time)

    def where(self, keep: NDArray[np.bool_] | Ints | slice) -> "Timeline":
        return Timeline(self.time[keep], self.episode[keep], None, self.whole_starts)

    def shifted(self, nanoseconds: int) -> "Timeline":
        return replace(self, time=self.time + nanoseconds)

    def moment(self, row: int) -> Moment:
        return int(self.episode[row]), int(self.time[row])

    def rows_before(self, moment: Moment) -> int:
        first, stop = self.episode.searchsorted([moment[0], moment[0] + 1]).tolist()
        return int(first + self.time[first:stop].searchsorted(moment[1]))

    def at_or_after(self, moment: Moment) -> NDArray[np.bool_]:
        """For rows in any order."""
        episode, time = moment
        return np.asarray(
            (self.episode > episode) | ((self.episode == episode) & (self.time >= time))
        )

    @property
    def reordered(self) -> int:
        """Of rows that are not sorted yet, how many come before the last one of their episode."""
        back = np.flatnonzero(self.time[1:] < self.time[:-1])
        return int(np.count_nonzero(self.episode[back] == self.episode[back + 1]))

    @property
    def extents(self) -> dict[int, Extent]:
        return {
            episode: Extent(
                int(self.time[rows.start]), int(self.time[rows.stop - 1]), rows.stop - rows.start
            )
            for episode, rows in self.episodes.items()
        }

    @property
    def starts(self) -> dict[int, int]:
        """The first time of each of the run's episodes."""
        return self.whole_starts or {number: own.first for number, own in self.extents.items()}

    @cached_property
    def episodes(self) -> dict[int, slice]:
        """The rows of each episode."""
        if not len(self):
            return {}
        if self.episode[0] == self.episode[-1]:
            return {int(self.episode[0]): slice(0, len(self))}
        starts = [0, *(np.flatnonzero(np.diff(self.episode)) + 1).tolist()]
        ends = [*starts[1:], len(self)]
        return {int(self.episode[a]): slice(a, b) for a, b in zip(starts, ends, strict=True)}

    @cached_property
    def steps(self) -> Ints:
        """The time from each row to the next; -1 at an episode's edge."""
        steps = self.time[1:] - self.time[:-1]
        for rows in list(self.episodes.values())[1:]:
            steps[rows.start - 1] = -1
        return steps

    @cached_property
    def _extremes(self) -> tuple[int, int]:
        """The shortest and the longest step. A long, steady stream never needs all its steps."""
        if len(self.episodes) != 1 or len(self) <= _CHUNK_ROWS:
            return int(self.steps.min(initial=2**62)), int(self.steps.max(initial=0))
        starts = range(0, len(self) - 1, _CHUNK_ROWS)
        chunks = (np.diff(self.time[start : start + _CHUNK_ROWS + 1]) for start in starts)
        lows, highs = zip(*((chunk.min(), chunk.max()) for chunk in chunks), strict=True)
        return int(min(lows)), int(max(highs))

    @property
    def even(self) -> bool:
        """Whether all steps are equal."""
        return self._extremes[0] == self._extremes[1]

    @cached_property
    def period(self) -> float:
        """The usual time between rows, in nanoseconds. Zero if there is none."""
        if self.whole_period is not None:
            return self.whole_period
        if (longest := self._extremes[1]) == 0 or self.even:
            return float(longest)
        whole = len(self.episodes) == 1
        time = self.time if whole else np.append(0, self.steps[self.steps >= 0].cumsum())
        span = max(1, min(len(time) - 1, FEW_STEPS) * BURST_ROWS // FEW_STEPS)
        means = np.diff(time[::span]) / span
        return _median(means[means > 0]) if (means > 0).any() else float(longest)

    @cached_property
    def _gaps(self) -> Ints:
        """The steps that are far longer than the period, and than the common waits on each side.

        Long waits are common where rows come in bursts, from merged sensors, or at a lower rate.
        """
        limit = GAP_PERIODS * self.period
        if self._extremes[1] <= limit:
            return self.time[:0]
        advancing = np.flatnonzero(self.steps > 0)
        waits = self.steps[advancing]
        long = np.flatnonzero(waits > limit)
        # Window i holds the waits before wait i.
        windows = sliding_window_view(np.pad(waits, NEARBY_STEPS), NEARBY_STEPS)
        gaps = []
        for part in np.array_split(long, len(long) * NEARBY_STEPS // _CHUNK_ROWS + 1):
            is_gap = np.ones(len(part), bool)
            for side in (0, NEARBY_STEPS + 1):
                suspects = part[is_gap]
                similar = windows[suspects + side] >= waits[suspects, None] / GAP_PERIODS
                is_gap[is_gap] = similar.sum(axis=1) < COMMON_STEPS
            gaps.append(part[is_gap | (waits[part] > MAX_COMMON_WAIT_NS)])
        return advancing[np.concatenate(gaps)]

    def breaks(self, bridge_ns: float = 0) -> NDArray[np.bool_]:
        """Whether each step crosses a gap or an edge. A hole up to `bridge_ns` is no gap."""
        breaks = self.steps < 0
        breaks[self._gaps] = self.steps[self._gaps] > bridge_ns
        return breaks

    def stretches(self, bridge_ns: float = 0, cuts: Ints | None = None) -> tuple[Ints, Ints]:
        """The first and last row of each unbroken stretch. One also ends at each row in `cuts`."""
        if not len(self):
            return self.time, self.time
        if len(self.episodes) == 1 and not len(self._gaps):
            lasts = self._gaps
        else:
            lasts = np.flatnonzero(self.breaks(bridge_ns))
        if cuts is not None:
            lasts = np.union1d(lasts, cuts)
        return np.concatenate(([0], lasts + 1)), np.concatenate((lasts, [len(self) - 1]))

    def within(self, spans: Iterable[tuple[int, int, int]]) -> NDArray[np.bool_]:
        """Whether each row lies in any (episode, first moment, last moment)."""
        inside = np.zeros(len(self), bool)
        for episode, start, end in spans:
            if (rows := self.episodes.get(episode)) is not None:
                time = self.time[rows]
                inside[rows][time.searchsorted(start) : time.searchsorted(end, "right")] = True
        return inside

    def last_before(self, moments: "Timeline") -> Ints:
        """For each moment, the last row at or before it in its episode, or else -1."""
        found = np.full(len(moments), -1)
        for episode, wanted in moments.episodes.items():
            if (rows := self.episodes.get(episode)) is not None:
                count = np.searchsorted(self.time[rows], moments.time[wanted], "right")
                found[wanted] = np.where(count > 0, rows.start + count - 1, -1)
        return found

    def nearest(self, moments: "Timeline") -> Ints:
        """For each moment, the nearest row in its episode, or -1 if that has none."""
        found = np.full(len(moments), -1)
        for episode, wanted in moments.episodes.items():
            if (rows := self.episodes.get(episode)) is not None:
                midpoints = self.time[rows][:-1] + np.diff(self.time[rows]) // 2
                found[wanted] = rows.start + midpoints.searchsorted(moments.time[wanted])
        return found

    def rows_between(self, episode: int, start: int, end: int) -> slice:
        """The rows of an episode from one moment to another, both included."""
        rows = self.episodes.get(episode, slice(0, 0))
        first, stop = self.time[rows].searchsorted([start, end + 1]).tolist()
        return slice(rows.start + first, rows.start + stop)


class Turns(NamedTuple):
    """How many whole turns unwrapping takes from an angle's last sample at a moment."""

    moment: Moment
    turns: float


class Summary(NamedTuple):
    """Of a channel's known values in a whole run."""

    period: float
    low: float
    high: float
    samples: int
    changes: int
    turns: Turns | None
    """At the last sample before the window."""


@dataclass(frozen=True)
class Series:
    """One channel in SI. NaN is a row with no sample, and infinity an unusable sample."""

    timeline: Timeline
    values: Floats
    whole: Summary | None = None
    """Where these are one window's samples, what resampling must know of the rest."""

    @staticmethod
    def joined(pieces: Sequence["Series"]) -> "Series":
        values = np.concatenate([piece.values for piece in pieces])
        return Series(Timeline.joined([piece.timeline for piece in pieces]), values)

    def where(self, keep: NDArray[np.bool_] | Ints | slice) -> "Series":
        return Series(self.timeline.where(keep), self.values[keep])

    def known(self) -> "Series":
        """Without the missing values, so that a long run of them is a gap."""
        finite = np.isfinite(self.values)
        known = self if finite.all() else self.where(finite)
        if self.whole is None or known.timeline.whole_period == self.whole.period:
            return known
        line = replace(known.timeline, whole_period=self.whole.period)
        return Series(line, known.values, self.whole)

    @property
    def bounding(self) -> Floats:
        """Values that have the whole channel's least and greatest among them."""
        return self.values if self.whole is None else np.array([self.whole.low, self.whole.high])

    def at(self, moments: Timeline) -> Floats:
        """The values at `moments`, interpolated unless those are the channel's own."""
        return self.values if moments is self.timeline else self.known().between(moments)

    def shifted(self, nanoseconds: int) -> "Series":
        return Series(self.timeline.shifted(nanoseconds), self.values)

    def between(self, moments: Timeline, hold: bool = False) -> Floats:
        """Interpolated linearly, or held. NaN outside the channel's span and across its gaps."""
        line, values = self.timeline, self.values
        if not len(line):
            return np.full(len(moments), np.nan)
        before = line.last_before(moments)
        after = np.minimum(before + 1, len(line) - 1)
        since = moments.time - line.time[before]
        share = 0.0 if hold else since / np.maximum(line.time[after] - line.time[before], 1)
        broken = np.append(line.breaks(), True)[before] & (since > 0)
        first = values[..., before]  # Several channels may share the timeline, one in each row.
        between = first + share * (values[..., after] - first)
        return np.where((before < 0) | broken, np.nan, between)


def _median(values: Floats) -> float:
    """The lower median. Quicker than np.quantile."""
    place = (len(values) - 1) // 2
    return float(np.partition(values, place)[place])
