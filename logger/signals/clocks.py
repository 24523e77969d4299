"""Choosing a run's clock, and reading each stream's time on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import to_numpy
from simlog.logger.signals.episodes import NO_TIME, Jumps, arrival_order, find_resets
from simlog.logger.signals.fields import (
    Ints,
    bindings,
    invalid_bindings,
    seconds_per_count,
    time_column,
    to_floats,
)
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import CLOCK_TYPE, CLOCKS, Clock, StreamTime, TimeSource, clock_column
from simlog.schemas.run import TimeBase

HEADER, RECEIVE, SIM = clock_column("header"), clock_column("receive"), clock_column("sim")
EPISODE = "sim_episode"
"""The column in which a source that knows of its resets numbers its episodes."""

_SECOND = 10**9
_COARSE_NS = 2.0**59
_END = 2**62
"""The year 2116. Within it, the step between any two times fits an int64."""
_SET_SHARE, _SET_SHARE_OF_ALL = 0.9, 0.5  # Of valid header stamps: after the first, and of all.
_ADVANCING_SHARE = 0.25  # Stamps in whole seconds, or set once and reused, advance less often.
_AGREE_NS = _SECOND
_PACE_TOLERANCE = 0.1
_MIN_TICKS_FOR_PACE = 50
_MAX_PROBES = 500
_STOPPED_INTERVALS = 2  # A clock that is silent for this many of its longer intervals has stopped.


def to_times(column: pa.ChunkedArray) -> Ints:
    """Integer nanoseconds, NO_TIME where null."""
    if column.null_count:
        column = column.cast(pa.int64()).fill_null(NO_TIME)
    return np.asarray(to_numpy(column), np.int64)


def header_times(column: pa.ChunkedArray) -> Ints:
    """A zero stamp means unset, unless the next shows that a simulation has just begun."""
    times = to_times(column)
    unset = times == 0
    if not unset.any():
        return times
    unset[:-1] &= ~((times[1:] > 0) & (times[1:] <= _SECOND))
    return np.where(unset, NO_TIME, times)


@dataclass(frozen=True)
class Ticks:
    """A clock's readings, and when each arrived."""

    arrival: Ints
    time: Ints

    @staticmethod
    def of(receive: Ints, time: Ints) -> "Ticks":
        known = (time != NO_TIME) & (receive != NO_TIME)
        return Ticks(arrival_order(receive)[known], time[known])

    @cached_property
    def pace(self) -> float:
        """The real-time factor: this clock's seconds per real second, without pauses and resets."""
        steps = np.diff(self.time, prepend=self.time[:1])
        intervals = np.diff(self.arrival, prepend=self.arrival[:1])
        resets = find_resets(self.time)
        steps[resets] = intervals[resets] = 0
        time, arrival, span = steps.cumsum(), intervals.cumsum(), max(1, len(steps) // 8)
        real, shown = arrival[span:] - arrival[:-span], time[span:] - time[:-span]
        moving = (real > 0) & (shown > 0)
        return float(np.median(shown[moving] / real[moving])) if moving.any() else 1.0

    @cached_property
    def _steps(self) -> tuple[Ints, Ints, int]:
        """The wait for each next tick, the step to it or -1, and the longest wait for a tick."""
        intervals = np.diff(self.arrival, append=self.arrival[-1])
        timeout = _STOPPED_INTERVALS * max(1, int(np.quantile(intervals, 0.9)))
        return intervals, np.append(np.diff(self.time), -1), timeout

    def at(self, arrival: Ints) -> Ints:
        """The clock at each arrival. NO_TIME before its first tick, and once it has stopped."""
        if not len(self.time):
            return np.full(len(arrival), NO_TIME)
        intervals, steps, timeout = self._steps
        before = np.searchsorted(self.arrival, arrival, "right") - 1
        tick = np.maximum(before, 0)
        last = steps[tick] < 0
        since = arrival - self.arrival[tick]
        share = np.minimum(since / np.maximum(intervals[tick], 1), 1)
        elapsed = np.where(last, since * self.pace, share * steps[tick])
        unknown = (before < 0) | (last & (since > timeout))
        time = self.time[tick] + np.where(unknown, 0, elapsed).astype(int)
        return np.where(unknown, NO_TIME, time)

    def agrees_with(self, other: "Ticks") -> bool:
        """Whether both show the same time at the same moment, transport delays aside."""
        dense, sparse = sorted((self, other), key=lambda ticks: -len(ticks.time))
        probes = slice(None, None, max(1, len(sparse.time) // _MAX_PROBES))
        arrival, time = sparse.arrival[probes], sparse.time[probes]
        nearest = np.minimum(np.searchsorted(dense.arrival, arrival), len(dense.time) - 1)
        pace, apart = dense.pace, (arrival - dense.arrival[nearest]).astype(float)
        error = np.abs((time - dense.time[nearest]) - apart * pace)
        # Far from any tick of the other clock, extrapolating it is less certain.
        return bool(np.median(error - 0.5 * np.abs(apart) * pace) <= _AGREE_NS * max(1.0, pace))

    def in_step_with(self, other: "Ticks") -> bool:
        """Whether both run equally fast and restart together, whatever their offset."""
        restarts = {len(find_resets(ticks.time)) > 0 for ticks in (self, other)}
        return len(restarts) == 1 and abs(self.pace / other.pace - 1) <= _PACE_TOLERANCE


def clock_stream(reader: RunReader) -> str | None:
    """The stream of a simulator's /clock, if it has ticks."""
    streams = reader.manifest.streams
    found = [name for name, info in streams.items() if info.type == CLOCK_TYPE and info.rows > 1]
    return min(found, key=lambda name: (len(name), name), default=None)


def _stamps(table: pa.Table) -> Ints:
    return to_times(table[SIM]) if SIM in table.column_names else header_times(table[HEADER])


def _ticks(table: pa.Table) -> Ticks:
    return Ticks.of(to_times(table[RECEIVE]), _stamps(table))


def _sample(reader: RunReader, stream: str, columns: list[str]) -> pa.Table:
    """The first, middle and last parts, so that choosing needs the same memory for any run."""
    parts = reader.info(stream).parts
    chosen = sorted({parts[0], parts[len(parts) // 2], parts[-1]})
    return pa.concat_tables(reader.read_part(stream, part, columns) for part in chosen)


def _header_ticks(reader: RunReader, stream: str) -> Ticks | None:
    """A stream's header stamps, if set and advancing. Leading zeros precede the clock."""
    if HEADER not in reader.columns(stream):
        return None
    table = _sample(reader, stream, [RECEIVE, HEADER])
    known = header_times(table[HEADER]) != NO_TIME
    if not known.any() or known.mean() < _SET_SHARE_OF_ALL:
        return None
    if known[known.argmax() :].mean() < _SET_SHARE:
        return None
    ticks = _ticks(table)
    advances = np.count_nonzero(np.diff(ticks.time))
    return ticks if advances >= _ADVANCING_SHARE * (len(ticks.time) - 1) else None


def _mapped_streams(reader: RunReader) -> list[str]:
    return sorted({binding.stream for binding in bindings(reader) + invalid_bindings(reader)})


def has_clock(reader: RunReader, stream: str) -> bool:
    """Whether a stream has any clock. One that has none needs its time column named."""
    return any(clock_column(clock) in reader.columns(stream) for clock in CLOCKS)


def choose_clock(reader: RunReader) -> TimeBase:
    """Header stamps if they are valid and agree, else simulation time, else receive time."""
    mapped = [stream for stream in _mapped_streams(reader) if has_clock(reader, stream)]
    if mapped and all(SIM in reader.columns(stream) for stream in mapped):
        return TimeBase(clock="sim", reason="the source gives simulation time")
    if not mapped or any(RECEIVE not in reader.columns(stream) for stream in mapped):
        return _any_common_clock(reader, mapped)

    valid = {s: ticks for s in mapped if (ticks := _header_ticks(reader, s)) is not None}
    lead = max(valid, key=lambda stream: len(valid[stream].time), default=None)
    agreeing = [s for s in valid if lead and (s == lead or valid[s].agrees_with(valid[lead]))]
    if unstamped := [stream for stream in mapped if stream not in valid]:
        fault = f"{unstamped[0]} has no valid header stamps"
    elif others := [stream for stream in mapped if stream not in agreeing]:
        fault = f"the header stamps of {lead} and {others[0]} disagree"
    else:
        fault = ""

    if (clock := clock_stream(reader)) is not None:
        sim = _ticks(_sample(reader, clock, [RECEIVE, SIM]))
        if len(sim.time) > 1 and sim.time.min() < sim.time.max():
            stamped = [stream for stream in valid if valid[stream].agrees_with(sim)]
            if not fault and lead and lead not in stamped and not sim.in_step_with(valid[lead]):
                fault = f"header stamps do not follow {clock}"
            if fault:
                return TimeBase(clock="sim", reason=fault, reference=clock, stamped=stamped)
    if not fault:
        return TimeBase(clock="header", reason="header stamps are valid and agree")
    if lead and _is_simulated(valid[lead]):
        reason = f"{fault}, and the stamps of {lead} do not run in real time"
        return TimeBase(clock="sim", reason=reason, reference=lead, stamped=agreeing)
    return TimeBase(clock="receive", reason=fault)


def _is_simulated(ticks: Ticks) -> bool:
    enough = len(ticks.time) >= _MIN_TICKS_FOR_PACE
    return enough and (abs(ticks.pace - 1) > _PACE_TOLERANCE or len(find_resets(ticks.time)) > 0)


def _any_common_clock(reader: RunReader, mapped: list[str]) -> TimeBase:
    clocks: tuple[Clock, ...] = ("receive", "header", "source")
    for clock in clocks:
        if mapped and all(clock_column(clock) in reader.columns(stream) for stream in mapped):
            return TimeBase(clock=clock, reason="the only clock that the mapped streams share")
    return TimeBase(clock="receive", reason="no mapped stream offers another")


def time_base(reader: RunReader) -> TimeBase:
    """The run's clock: the mapping's, or else the automatic choice."""
    automatic = reader.manifest.time or choose_clock(reader)
    chosen = reader.manifest.mapping.time
    if chosen is None or chosen.clock is None or chosen.clock == automatic.clock:
        return automatic
    return TimeBase(clock=chosen.clock, reason="set by the mapping", reference=clock_stream(reader))


def ticks_of(reader: RunReader, stream: str) -> Ticks:
    return _ticks(reader.read(stream, [RECEIVE, _own_clock(reader, stream)]))


def _own_clock(reader: RunReader, stream: str) -> str:
    return SIM if SIM in reader.columns(stream) else HEADER


class StreamClock:
    """Reads the time of any of a run's streams, on the run's clock."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._mapping = reader.manifest.mapping
        self.base = time_base(reader)
        self.reference = self.base.reference
        self._arrivals: dict[str, Ints] = {}
        self._steady: dict[str, bool] = {}
        self._time_columns: dict[tuple[object, ...], str] = {}

    @cached_property
    def ticks(self) -> Ticks:
        """The ticks of the reference stream."""
        stream = str(self.reference)
        stamps = _stamps(self._reader.read(stream, [_own_clock(self._reader, stream)]))
        return Ticks.of(self.arrivals(stream), stamps)

    def _received(self, stream: str) -> Ints:
        return to_times(self._reader.read(stream, [RECEIVE])[RECEIVE])

    @cached_property
    def _jumps(self) -> Jumps:
        """The receive clock's jumps, from the stream that shows the most, and most precisely."""
        reader = self._reader
        streams = [*_mapped_streams(reader), *filter(None, [self.reference])]
        received = (stream for stream in streams if RECEIVE in reader.columns(stream))
        found = [Jumps.find(self._received(s)) for s in received if not self._is_steady(s)]
        none = Jumps.find(np.zeros(0, np.int64))
        return max(found, key=lambda jumps: (len(jumps), -jumps.step), default=none)

    def _is_steady(self, stream: str) -> bool:
        """Whether each row has a receive time, and none is earlier than the one before."""
        if stream not in self._steady:
            steady, last = True, NO_TIME + 1
            for batch in filter(len, self._reader.batches(stream, [RECEIVE], 2**20)):
                times = to_times(batch[0])
                steady = steady and times[0] >= last and bool((times[1:] >= times[:-1]).all())
                last = times[-1]
            self._steady[stream] = steady
        return self._steady[stream]

    def arrivals(self, stream: str, rows: slice | None = None) -> Ints:
        """When each row arrived, or each of `rows`, on one monotonic axis that all streams share.

        A receive clock that goes back must be read whole, and is then kept.
        """
        if rows is None:
            return self._jumps.arrivals(self._received(stream))
        if self._is_steady(stream) and not len(self._jumps):
            return to_times(self._reader.read_rows(stream, rows, [RECEIVE])[RECEIVE])
        if stream not in self._arrivals:
            self._arrivals[stream] = self.arrivals(stream)
        return self._arrivals[stream][rows]

    def _named_column(self, stream: str) -> TimeSource | None:
        time = self._mapping.time_of(stream)
        if time is None and not has_clock(self._reader, stream):
            # Each of its channels has a time of its own. The first stands for the stream's.
            entries = (entry for entry in self._mapping.entries.values() if entry.time)
            return next((e.time for e in entries if str(e.source).startswith(f"{stream}:")), None)
        return None if time is self._mapping.time and time and time.clock else time

    def column(self, stream: str, own: TimeSource | None = None) -> str:
        """The column that a stream's time, or a channel's `own`, is read or derived from."""
        if (time := own or self._named_column(stream)) is not None:
            if (key := (stream, time.source, time.unit, time.rate_hz)) not in self._time_columns:
                self._time_columns[key] = time_column(self._reader, stream, time)
            return self._time_columns[key]
        column = clock_column(self.base.clock)
        if column == SIM and SIM not in self._reader.columns(stream) and self.reference:
            column = HEADER if stream in self.base.stamped else RECEIVE
        if column not in self._reader.columns(stream):
            raise SimlogError(
                f'stream "{stream}" has no {self.base.clock} clock.',
                "Name its time under [time] in a mapping.",
            )
        return column

    def times(self, stream: str, table: pa.Table, own: TimeSource | None = None) -> Ints:
        """The time of each row of a whole stream, in stored order. NO_TIME where it has none."""
        times, correction = self.uncorrected(stream, table, own), self._mapping.streams.get(stream)
        return times if correction is None else corrected_times(times, correction)

    def uncorrected(
        self, stream: str, table: pa.Table, own: TimeSource | None, start: int = 0
    ) -> Ints:
        """`times` before the stream's shift and drift, for its rows from `start` on."""
        column, rows = self.column(stream, own), slice(start, start + len(table))
        if (time := own or self._named_column(stream)) is not None:
            unit_s = partial(seconds_per_count, self._reader, stream, column, time)
            if time.source:
                return _column_times(table[column], unit_s)
            return _column_times(pa.chunked_array([np.arange(rows.start, rows.stop)]), unit_s)
        if self.base.clock == "sim" and column == RECEIVE:
            if len(table) == self._reader.info(stream).rows:
                return self.ticks.at(self._jumps.arrivals(to_times(table[RECEIVE])))
            return self.ticks.at(self.arrivals(stream, rows))
        times = header_times(table[column]) if column == HEADER else to_times(table[column])
        if times.min(initial=0) <= -_END or times.max(initial=0) >= _END:
            times = np.where((times > -_END) & (times < _END), times, NO_TIME)
        return times


def corrected_times(times: Ints, stream: StreamTime, first: int | None = None) -> Ints:
    """A stream's times on the run's clock: without their drift, and shifted.

    `first` is the stream's first time, if these are only some of them.
    """
    if not (stream.shift_s or stream.drift_ppm) or not len(times):
        return times
    timed = times != NO_TIME
    corrected = times + round(stream.shift_s * _SECOND)
    if stream.drift_ppm:
        elapsed = np.where(timed, times - (times[timed.argmax()] if first is None else first), 0)
        gained = elapsed * (stream.drift_ppm / (1e6 + stream.drift_ppm))
        corrected -= np.rint(gained).astype(np.int64)
    return np.where(timed, corrected, NO_TIME)


def _column_times(column: pa.ChunkedArray, unit_s: Callable[[], float]) -> Ints:
    if pa.types.is_temporal(column.type):
        column, gain = column.cast(pa.int64()), units.factor(column.type.unit, "s") * _SECOND
    else:
        gain = unit_s() * _SECOND
    whole = round(gain)
    if pa.types.is_integer(column.type) and abs(gain - whole) < 1e-12 * gain:
        times = to_times(column)
        fits = (times != NO_TIME) & (np.abs(times) < _END // whole)
        return np.where(fits, times * whole, NO_TIME)
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = to_floats(column) * gain
        times = np.rint(scaled, out=scaled).astype(np.int64)
        if scaled.min(initial=0) > -_COARSE_NS and scaled.max(initial=0) < _COARSE_NS:
            return times
        if (coarse := np.abs(scaled) > _COARSE_NS).any():
            # A float holds Unix time to a quarter of a microsecond. The rest is rounding noise.
            times = np.where(coarse, (times + 500) // 1000 * 1000, times)
        return np.where(np.abs(scaled) < _END, times, NO_TIME)
