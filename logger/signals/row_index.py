"""Where in a long run's streams the rows of each stretch of time lie, and reading just those."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.signals import stored_times
from simlog.logger.signals.clocks import StreamClock
from simlog.logger.signals.episodes import NO_TIME
from simlog.logger.signals.fields import Binding, Floats, Ints
from simlog.logger.signals.series import Timing
from simlog.logger.signals.stored_times import StoredTimes, find_episodes
from simlog.logger.signals.timeline import END, START, Moment, Timeline
from simlog.logger.store.reader import RunReader

_SAMPLES_PER_BLOCK = 256
_RANGES_PER_BLOCK = 16


class RowIndex:
    """Of one timeline. Its rows may be stored in any order."""

    def __init__(self, stored: StoredTimes, uneven: bool) -> None:
        """`uneven` says that the stream has several time columns, which need not end together."""
        self._stored = stored
        self.faults = Timing()
        """Its rows, and those that are untimed or reordered."""
        self._ranges: list[tuple[slice, Moment, Moment]] = []  # With the first and last moment.
        samples, weights = [], []
        last = Timeline.empty()
        for rows in stored.ranges():
            times, foreign = stored.all_times(rows)
            block = stored.timed(rows, times)
            line = Timeline(block.time, stored.episodes(block.rows))
            own = len(times) - (int(np.count_nonzero(times == NO_TIME)) if uneven else foreign)
            self.faults.rows += own
            self.faults.untimed += own - len(line)
            for pair in (Timeline.joined([last, line.where(slice(1))]), line):
                self.faults.reordered += pair.reordered
            last = Timeline.joined([last, line.where(slice(-1, None))]).where(slice(-1, None))
            size = len(line) // _RANGES_PER_BLOCK + 1
            for part in (slice(start, start + size) for start in range(0, len(line), size)):
                span = slice(int(block.rows[part][0]), int(block.rows[part][-1]) + 1)
                self._ranges.append((span, *_bounds(line.where(part))))
            picked = np.arange(0, len(line), len(line) // _SAMPLES_PER_BLOCK + 1)
            samples.append(line.where(picked))
            weights.append(np.diff(picked, append=len(line)))
        sampled = Timeline.joined(samples)
        order = np.lexsort((sampled.time, sampled.episode))
        self.samples, self.weights = sampled.where(order), np.concatenate(weights)[order]
        """Some of its moments in order, and how many rows each stands for."""

    def widened(self, start: Moment, stop: Moment, rows: int) -> tuple[Moment, Moment]:
        """With at least so many more rows on each side, however far away those lie."""
        before = np.append(0, self.weights.cumsum())
        first = self.samples.rows_before(start) - 1
        first = before.searchsorted(before[max(0, first)] - rows, "right") - 1
        last = before.searchsorted(before[self.samples.rows_before(stop)] + rows) + 1
        return (
            self.samples.moment(first) if first > 0 else START,
            self.samples.moment(last) if last < len(self.samples) else END,
        )

    def read(
        self, start: Moment, stop: Moment, channels: dict[str, Binding]
    ) -> tuple[Timeline, dict[str, Floats]]:
        """The rows from `start` until before `stop`, in order, and the channels' values."""
        stored, lines = self._stored, [Timeline.empty()]
        unpicked = {name: replace(binding, only=()) for name, binding in channels.items()}
        columns = sorted({column for binding in unpicked.values() for column in binding.columns})
        pieces: dict[str, list[Floats]] = {name: [np.zeros(0)] for name in channels}
        for rows in self._touching(start, stop):
            block = stored.timed(rows)
            line = Timeline(block.time, stored.episodes(block.rows))
            inside = _as_slice(np.flatnonzero(line.at_or_after(start) & ~line.at_or_after(stop)))
            lines.append(line.where(inside))
            if not channels or not len(wanted := block.rows[inside]):
                continue
            span = slice(int(wanted[0]), int(wanted[-1]) + 1)
            for first, table in stored.reader.row_groups(stored.stream, span, columns):
                low, high = wanted.searchsorted([first, first + table.num_rows])
                own = _as_slice(wanted[low:high] - first)
                for name, binding in unpicked.items():
                    pieces[name].append(binding.read(table, table.num_rows, first)[own])
        line = Timeline.joined(lines)
        order = np.lexsort((line.time, line.episode)) if line.reordered else slice(None)
        return line.where(order), {
            name: np.concatenate(pieces.pop(name))[order] for name in channels
        }

    def _touching(self, start: Moment, stop: Moment) -> Iterator[slice]:
        """The stream's rows among which those lie, at most a block at a time."""
        joined = None
        for rows, first, last in self._ranges:
            if last < start or first >= stop:
                continue
            if joined and rows.stop - joined.start <= stored_times.BLOCK_ROWS:
                joined = slice(joined.start, rows.stop)
            else:
                yield from filter(None, [joined])
                joined = rows
        yield from filter(None, [joined])


def index_rows(reader: RunReader, timelines: dict[str, Binding]) -> dict[str, RowIndex]:
    """`timelines` has a binding for each of a run's timelines."""
    clock = StreamClock(reader)
    lines = {key: StoredTimes(reader, clock, binding) for key, binding in timelines.items()}
    find_episodes(reader, clock, lines)
    uneven = {binding.stream for binding in timelines.values() if binding.entry.time}
    return {key: RowIndex(line, line.stream in uneven) for key, line in lines.items()}


def _bounds(line: Timeline) -> tuple[Moment, Moment]:
    """The first and the last moment of rows in any order."""
    low, high = int(line.episode.min()), int(line.episode.max())
    first, last = (line.time if low == high else line.time[line.episode == e] for e in (low, high))
    return (low, int(first.min())), (high, int(last.max()))


def _as_slice(rows: Ints) -> Ints | slice:
    """Rising indices. Where none is left out, a slice takes them with no copy."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return rows
