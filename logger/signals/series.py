"""A run's standard channels, each at the moments of its own stream."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from simlog.logger.signals.clocks import RECEIVE, StreamClock
from simlog.logger.signals.episodes import NO_TIME, assign_episodes, find_resets
from simlog.logger.signals.fields import Binding, Floats, Ints, bindings, invalid_bindings
from simlog.logger.signals.mounting import needed_for, to_car
from simlog.logger.signals.timeline import Series, Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import Invalid, Mapping

SIDESLIP_MIN_SPEED = 1.0
"""In m/s. Below it, the direction of travel is noise."""
# A stream extends an episode only if it has this many rows in it, and is not this much shorter.
_SPAN_MIN_ROWS, _SPAN_MAX_RATIO = 10, 10


@dataclass
class Timing:
    """Statistics of a stream's timestamps."""

    untimed: int = 0
    """Rows with no time on the run's clock. They stay in the stream, and give no channel."""
    reordered: int = 0
    repeated: int = 0
    gaps: int = 0
    episodes: int = 0
    rate_hz: float = 0.0
    duration_s: float = 0.0


@dataclass
class Signals:
    series: dict[str, Series] = field(default_factory=dict)
    """In the order of the standard channels. One that has no value at all is left out."""
    timelines: dict[str, Timeline] = field(default_factory=dict)
    """The timeline of every mapped stream."""
    faults: dict[str, Timing] = field(default_factory=dict)
    """The untimed, reordered and repeated rows of each stream."""
    invalid: dict[str, Series] = field(default_factory=dict)
    """Each of the mapping's invalid states: 1 while it holds, else 0."""
    latencies_ns: dict[str, int] = field(default_factory=dict)
    """How long after its own time a channel's value may first be known, in nanoseconds."""

    @cached_property
    def spans(self) -> dict[int, tuple[int, int]]:
        """Each episode's first and last moment. A setting latched long before does not count."""
        spans: dict[int, tuple[int, int]] = {}
        for line in sorted(self.timelines.values(), key=len, reverse=True):
            for episode, rows in line.episodes.items():
                start, end = int(line.time[rows.start]), int(line.time[rows.stop - 1])
                first, last = spans.setdefault(episode, (start, end))
                long = end - start >= (last - first) / _SPAN_MAX_RATIO
                if long and rows.stop - rows.start >= _SPAN_MIN_ROWS:
                    spans[episode] = min(start, first), max(end, last)
        return dict(sorted(spans.items()))

    @property
    def timing(self) -> dict[str, Timing]:
        return {
            stream: replace(
                self.faults[stream],
                gaps=int(np.count_nonzero(line.breaks() & (line.steps >= 0))),
                episodes=len(line.episodes),
                rate_hz=1e9 / line.period if line.period else 0.0,
                duration_s=float(line.steps[line.steps > 0].sum()) / 1e9,
            )
            for stream, line in self.timelines.items()
        }


def offered_channels(mapping: Mapping) -> list[str]:
    """The mapped channels and those that may be derived from them, without reading any data."""
    mapped = {name for name, entry in mapping.channels.items() if entry}
    derived = {"speed", "sideslip"} if {"vx", "vy"} <= mapped else set()
    return [name for name in CHANNELS if name in mapped | derived]


def read_signals(reader: RunReader, names: Iterable[str] | None = None) -> Signals:
    """Read the named channels, or all. Times and episodes are the same whichever are named."""
    mapping = reader.manifest.mapping
    bound = {binding.name: binding for binding in bindings(reader) + invalid_bindings(reader)}
    wanted = set(CHANNELS if names is None else names)
    derived = wanted & {"speed", "sideslip"} - set(bound)
    needed = wanted | ({"vx", "vy"} if derived else set())
    needed |= needed_for(mapping, needed) | (bound.keys() - CHANNELS)
    by_stream: dict[str, list[Binding]] = {binding.stream: [] for binding in bound.values()}
    for name in needed & set(bound):
        by_stream[bound[name].stream].append(bound[name])

    clock = StreamClock(reader)
    times: dict[str, Ints] = {}
    values: dict[str, Floats] = {}
    for stream, channels in by_stream.items():
        times[stream], read_values = _read_stream(reader, clock, stream, channels)
        values |= read_values

    signals, series = Signals(), {}
    for stream, (rows, timeline, faults) in order_rows(reader, clock, times).items():
        signals.timelines[stream], signals.faults[stream] = timeline, faults
        for binding in by_stream[stream]:
            name, shift_s = binding.name, binding.entry.shift_s
            series[name] = Series(timeline, values.pop(name)[rows])
            if shift_s:
                series[name] = series[name].shifted(round(shift_s * 1e9))
    to_car(series, mapping)
    for name, state in mapping.invalid.items():
        if state is not None and (read := series.get(f"invalid.{name}")) is not None:
            signals.invalid[name] = _state(read.known(), state)
    if derived and "vx" in series and "vy" in series:
        series = _from_velocity(series["vx"], series["vy"]) | series
    signals.series = {
        name: series[name]
        for name in CHANNELS
        if name in wanted and name in series and np.isfinite(series[name].values).any()
    }
    corrected = mapping.sensors or any(e and e.shift_s for e in mapping.channels.values())
    for name in signals.series:
        if corrected or name in derived:
            signals.latencies_ns[name] = _latency(name, series, mapping)
    return signals


def _latency(name: str, series: dict[str, Series], mapping: Mapping) -> int:
    """In nanoseconds: a late sensor's delay, plus a period of any other stream that is used."""
    sources = {name} if mapping.channels.get(name) else {"vx", "vy"}
    latencies_ns = [0.0]
    for source in (sources | needed_for(mapping, sources)) & series.keys():
        line, entry = series[source].timeline, mapping.channels.get(source)
        between = 0 if line is series[name].timeline else line.period
        latencies_ns.append(between - (entry.shift_s * 1e9 if entry else 0))
    return round(max(latencies_ns))


def _read_stream(
    reader: RunReader, clock: StreamClock, stream: str, channels: list[Binding]
) -> tuple[Ints, dict[str, Floats]]:
    """Part by part, since the columns behind a channel may be far larger than the channel."""
    time = clock.column(stream)
    columns = sorted({time, *(column for channel in channels for column in channel.columns)})
    stamps, start = [], 0
    pieces: dict[str, list[Floats]] = {channel.name: [] for channel in channels}
    for table in reader.read_parts(stream, columns):
        stamps.append(table.select([time]))
        for channel in channels:
            pieces[channel.name].append(channel.read(table, table.num_rows, start))
        start += table.num_rows
    times = clock.times(stream, pa.concat_tables(stamps))
    values = {}
    while pieces:
        name, parts = pieces.popitem()
        values[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return times, values


def order_rows(
    reader: RunReader, clock: StreamClock, times: dict[str, Ints]
) -> dict[str, tuple[Ints | slice, Timeline, Timing]]:
    """For each stream: which rows have a time, sorted by it, and their timeline."""
    in_order = {stream: bool((time[1:] > time[:-1]).all()) for stream, time in times.items()}
    timed: dict[str, Ints | slice] = {
        stream: np.flatnonzero(time != NO_TIME) if time.min() == NO_TIME else slice(None)
        for stream, time in times.items()
    }
    episodes: dict[str, Ints] = {}
    if not all(in_order.values()) or clock.reference is not None:
        stamps, arrivals = {stream: time[timed[stream]] for stream, time in times.items()}, {}
        restarts = any(len(find_resets(time)) for time in stamps.values())
        needs_arrivals = restarts or clock.reference is not None
        for stream, time in times.items():
            if needs_arrivals and RECEIVE in reader.columns(stream):
                arrival = clock.arrivals(stream)
                if restarts and arrival.min() == NO_TIME:
                    timed[stream] = np.flatnonzero((time != NO_TIME) & (arrival != NO_TIME))
                stamps[stream], arrivals[stream] = time[timed[stream]], arrival[timed[stream]]
        if (reference := clock.reference) is not None and reference not in stamps:
            stamps[reference], arrivals[reference] = clock.ticks.time, clock.ticks.arrival
        episodes = assign_episodes(stamps, arrivals)

    ordered = {}
    for stream, all_times in times.items():
        rows = timed[stream]
        time = all_times[rows]
        timeline = Timeline(time, episodes[stream] if episodes else np.zeros(len(time), np.int64))
        faults = Timing(untimed=len(all_times) - len(time))
        if not in_order[stream]:
            same_episode = timeline.episode[1:] == timeline.episode[:-1]
            faults.reordered = int(np.count_nonzero((time[1:] < time[:-1]) & same_episode))
            if faults.reordered:
                order = np.lexsort((time, timeline.episode))
                rows, timeline = np.arange(len(all_times))[rows][order], timeline.where(order)
            faults.repeated = int(np.count_nonzero(timeline.steps == 0))
        ordered[stream] = rows, timeline, faults
    return ordered


def _state(field: Series, state: Invalid) -> Series:
    low = -np.inf if state.min is None else state.min
    high = np.inf if state.max is None else state.max
    holds = (field.values >= low) & (field.values <= high)
    if state.min is None and state.max is None:
        holds = field.values != 0
    return Series(field.timeline, holds.astype(np.float64))


def _from_velocity(vx: Series, vy: Series) -> dict[str, Series]:
    known = vy.known()
    if not len(known.values):
        return {}
    lateral = vy.at(vx.timeline)
    with np.errstate(over="ignore"):
        speed = np.sqrt(vx.values * vx.values + lateral * lateral)
    derived = {"speed": Series(vx.timeline, speed)}
    # A constant vy is a model's assumption, not a measurement.
    if known.values.min() < known.values.max():
        angle = np.where(speed >= SIDESLIP_MIN_SPEED, np.arctan2(lateral, vx.values), np.nan)
        derived["sideslip"] = Series(vx.timeline, angle)
    return derived
