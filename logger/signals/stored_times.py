"""The times and episodes of a long stream's rows, in stored order and a block at a time.

`order_rows` does the same for whole streams. The rules are those of `episodes.py` in both.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from simlog.logger.signals import episodes
from simlog.logger.signals.clocks import EPISODE, RECEIVE, StreamClock, corrected_times, to_times
from simlog.logger.signals.episodes import NO_TIME, RESET_NS, Edge, Ints
from simlog.logger.signals.fields import Binding
from simlog.logger.signals.tally import Tally
from simlog.logger.store.reader import RunReader

BLOCK_ROWS = 2**20
_EDGE_ROWS = 2**12  # Rows may cross an episode's edge for 0.1 s, which is so many at 40 kHz.


class Block(NamedTuple):
    """Rows that have a time."""

    rows: Ints
    """Their numbers in the stream."""
    time: Ints

    def where(self, keep: Ints | slice) -> "Block":
        return Block(self.rows[keep], self.time[keep])


class StoredTimes:
    """Of the rows that one timeline takes from its stream."""

    def __init__(self, reader: RunReader, clock: StreamClock, binding: Binding) -> None:
        self.reader, self.clock, self.binding = reader, clock, binding
        self.stream, self.rows = binding.stream, reader.info(binding.stream).rows
        self.needs_arrival = False
        """Whether a row that cannot be placed among the resets counts as having no time."""
        self._starts = self._numbers = np.zeros(1, np.int64)  # Where each episode's rows start.

    def ranges(self) -> Iterator[slice]:
        starts = range(0, self.rows, BLOCK_ROWS)
        return (slice(start, min(self.rows, start + BLOCK_ROWS)) for start in starts)

    def all_times(self, rows: slice) -> tuple[Ints, int]:
        """NO_TIME where a row has none or is another timeline's, and how many are another's."""
        times = self._uncorrected(rows)
        if (correction := self.reader.manifest.mapping.streams.get(self.stream)) is not None:
            times = corrected_times(times, correction, self._first_time)
        if not self.binding.only:
            return times, 0
        columns = sorted({column for field in self.binding.only for column in field.columns})
        selected = self.binding.selected(self.reader.read_rows(self.stream, rows, columns))
        return np.where(selected, times, NO_TIME), int(np.count_nonzero(~selected))

    def _uncorrected(self, rows: slice) -> Ints:
        own = self.binding.entry.time
        longer = slice(rows.start, min(self.rows, rows.stop + 1))  # A zero stamp needs the next.
        table = self.reader.read_rows(self.stream, longer, [self.clock.column(self.stream, own)])
        return self.clock.uncorrected(self.stream, table, own, rows.start)[: rows.stop - rows.start]

    @cached_property
    def _first_time(self) -> int:
        timed = (times[times != NO_TIME] for times in map(self._uncorrected, self.ranges()))
        return next((int(times[0]) for times in timed if len(times)), 0)

    def timed(self, rows: slice, times: Ints | None = None) -> Block:
        """Those of `rows` that have a time. `times` saves reading `all_times` again."""
        times = self.all_times(rows)[0] if times is None else times
        timed, block = times != NO_TIME, Block(np.arange(rows.start, rows.stop), times)
        if self.needs_arrival:
            timed &= self.clock.arrivals(self.stream, rows) != NO_TIME
        return block if timed.all() else block.where(np.flatnonzero(timed))

    def overlapping(self, margin: int) -> Iterator[tuple[Block, slice]]:
        """Blocks with `margin` rows of their neighbours on each side, and which are their own."""
        held, done = Block(*np.zeros((2, 0), np.int64)), 0
        for rows in self.ranges():
            held = Block(*map(np.append, held, self.timed(rows)))
            stop = len(held.rows) - (0 if rows.stop == self.rows else margin)
            if stop > done:
                yield held, slice(done, stop)
                held, done = held.where(slice(max(0, stop - margin), None)), min(stop, margin)

    def arrivals(self, rows: Ints) -> Ints:
        """When each of these rows arrived."""
        own = []
        for block in np.split(rows, np.flatnonzero(np.diff(rows // BLOCK_ROWS)) + 1):
            span = slice(int(block.min()), int(block.max()) + 1)
            own.append(self.clock.arrivals(self.stream, span)[block - span.start])
        return np.concatenate(own)

    def resets(self) -> list[Block]:
        """For each reset of the clock, the row before it and the row after it."""
        if not any((b.time[1:] < b.time[:-1]).any() for b, _ in self.overlapping(1)):
            return []
        forward, back, count = Tally(), Tally(), 0
        for block, own in self.overlapping(1):
            steps = np.diff(block.time)[own]
            forward.add(steps[steps > 0])
            back.add(-steps[steps < 0])
            count += len(steps)
        if episodes.is_reversed(len(back), count):
            return []
        period = episodes.usual_step(forward.middle() if len(forward) else np.zeros(0, np.int64))
        small_steps, found = back.count_between(2 * period, RESET_NS), []
        for block, own in self.overlapping(min(BLOCK_ROWS, episodes.context_rows(period))):
            for row in episodes.resets_among(block.time, period, small_steps):
                if own.start <= row < own.stop:
                    found.append(block.where(np.array([row - 1, row])))
        return found

    def edges(self, resets: list[Block]) -> list[Edge]:
        if not resets:
            return []
        rows, time = map(np.concatenate, zip(*resets, strict=True))
        return episodes.edges_at(np.arange(1, len(rows), 2), time, self.arrivals(rows))

    def episodes(self, rows: Ints) -> Ints:
        """The episode of each of these rows, which are in order."""
        edges = rows.searchsorted(self._starts)
        return np.repeat(self._numbers, np.diff(edges, append=len(rows)))

    def count_episodes(self, resets: list[Block]) -> None:
        self._starts = np.array([0, *(reset.rows[1] for reset in resets)], np.int64)
        self._numbers = np.arange(len(self._starts))

    def number_episodes(self, numbers: Callable[[Block], Ints]) -> None:
        """Keep the episodes that `numbers` gives, as the rows at which they change."""
        starts, found = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for block, own in self.overlapping(_EDGE_ROWS):
            episode = numbers(block)[own]
            changes = np.append(0, np.flatnonzero(np.diff(episode)) + 1)
            starts.append(block.rows[own][changes])
            found.append(episode[changes])
        self._starts, self._numbers = np.concatenate(starts), np.concatenate(found)

    def stored_episodes(self, block: Block) -> Ints:
        span = slice(int(block.rows[0]), int(block.rows[-1]) + 1)
        stored = self.reader.read_rows(self.stream, span, [EPISODE])[EPISODE]
        return to_times(stored)[block.rows - span.start]


def find_episodes(reader: RunReader, clock: StreamClock, lines: dict[str, StoredTimes]) -> None:
    """Number the episodes of all timelines, as `assign_episodes` does."""
    if all(EPISODE in reader.columns(line.stream) for line in lines.values()):
        for line in lines.values():
            line.number_episodes(line.stored_episodes)
        return
    resets = {key: line.resets() for key, line in lines.items()}
    received = [key for key, line in lines.items() if RECEIVE in reader.columns(line.stream)]
    for key in received if any(resets.values()) else ():
        line = lines[key]
        if any(clock.arrivals(line.stream, rows).min() == NO_TIME for rows in line.ranges()):
            line.needs_arrival = True
            resets[key] = line.resets()
    for key, line in lines.items():
        line.count_episodes(resets[key])
    if len(received) < len(lines):
        return
    observed = {key: line.edges(resets[key]) for key, line in lines.items()}
    if clock.reference is not None and clock.reference not in lines:
        time, arrival = clock.ticks.time, clock.ticks.arrival
        observed[clock.reference] = episodes.edges_at(episodes.find_resets(time), time, arrival)
    if len(set(map(len, observed.values()))) > 1:
        edges, crossed = episodes.shared_edges(observed)
        for key, line in lines.items():
            line.number_episodes(partial(_by_arrival, line, edges, crossed[key]))


def _by_arrival(line: StoredTimes, edges: list[Edge], crossed: list[int], block: Block) -> Ints:
    arrival, own_resets = line.arrivals(block.rows), line.episodes(block.rows)
    return episodes.by_arrival(block.time, arrival, own_resets, edges, crossed)
