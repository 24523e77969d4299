"""A run's channels, each at the moments of its own stream."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from simlog.logger.signals import sideslip
from simlog.logger.signals.cells import Mask
from simlog.logger.signals.clocks import EPISODE, RECEIVE, StreamClock, to_times
from simlog.logger.signals.episodes import NO_TIME, assign_episodes, find_resets
from simlog.logger.signals.extras import with_channels
from simlog.logger.signals.fields import (
    STATE_PREFIX,
    Binding,
    Floats,
    Ints,
    bindings,
    invalid_bindings,
)
from simlog.logger.signals.mounting import implied_angles, needed_for, to_car, vy_source
from simlog.logger.signals.position import (
    COORDINATES,
    FROM_FIX,
    fixes,
    local_position,
    mask_without_fix,
)
from simlog.logger.signals.spacing import Spacing
from simlog.logger.signals.timeline import Series, Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS, Channel
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Invalid, Mapping, Origin

# A stream extends an episode only if it has this many rows in it, and is not this much shorter.
_SPAN_MIN_ROWS, _SPAN_MAX_RATIO = 10, 10
_UNCONVERTED = {"unit": None, "sign": 1, "scale": 1.0, "offset": 0.0, "compass": False}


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
    rows: int = 0


@dataclass
class Signals:
    series: dict[str, Series] = field(default_factory=dict)
    """The standard channels in their order, then the others. One with no value is left out."""
    declared: dict[str, Channel] = field(default_factory=CHANNELS.copy)
    """What each name means: the standard ones, and others that were mapped or asked for."""
    timelines: dict[str, Timeline] = field(default_factory=dict)
    """The timeline of every mapped stream, or of each part that `only` or `time` picks."""
    streams: dict[str, str] = field(default_factory=dict)
    """The stream of each timeline."""
    faults: dict[str, Timing] = field(default_factory=dict)
    """The untimed, reordered and repeated rows of each stream."""
    invalid: dict[str, Series] = field(default_factory=dict)
    """Each of the mapping's invalid states: 1 while it holds, else 0."""
    latencies_ns: dict[str, int] = field(default_factory=dict)
    """How long after its own time a channel's value may first be known, in nanoseconds."""
    measured: dict[str, Series] = field(default_factory=dict)
    """The mapped channels. Here sideslip has its source's values at rest and in reverse too."""
    whole: dict[str, Spacing] | None = None
    """Where these are one window's signals, the `spacing` of the whole run."""

    @cached_property
    def spacing(self) -> dict[str, Spacing]:
        return self.whole or {key: Spacing.of(line) for key, line in self.timelines.items()}

    @cached_property
    def spans(self) -> dict[int, tuple[int, int]]:
        """Each episode's first and last moment. A setting latched long before does not count."""
        lines = [spacing.episodes for spacing in (self.whole or {}).values()]
        lines = lines or [line.extents for line in self.timelines.values()]
        spans: dict[int, tuple[int, int]] = {}
        for extents in sorted(lines, key=lambda own: -sum(e.rows for e in own.values())):
            for episode, (start, end, rows) in extents.items():
                first, last = spans.setdefault(episode, (start, end))
                long = end - start >= (last - first) / _SPAN_MAX_RATIO
                if long and rows >= _SPAN_MIN_ROWS:
                    spans[episode] = min(start, first), max(end, last)
        return dict(sorted(spans.items()))

    @property
    def timing(self) -> dict[str, Timing]:
        return {
            stream: replace(
                self.faults[stream],
                gaps=len(spacing.gaps),
                episodes=len(spacing.episodes),
                rate_hz=1e9 / spacing.period if spacing.period else 0.0,
                duration_s=spacing.duration_ns / 1e9,
            )
            for stream, spacing in self.spacing.items()
        }


class Excerpt(Protocol):
    """Some of a long run's rows, with what only all of them tell. See `windows.py`."""

    def read_mapped(self, channels: dict[str, Binding]) -> tuple[Signals, dict[str, Floats]]: ...

    def origin(self) -> Origin | None: ...

    def varies(self, binding: Binding) -> bool: ...


def derived_channels(mapping: Mapping) -> dict[str, tuple[str, ...]]:
    """The channels that are not mapped but may be derived, each with its sources."""
    mapped = {name for name, entry in mapping.channels.items() if entry}
    sources: dict[str, tuple[str, ...]] = {"speed": ("vx", "vy"), "sideslip": ("vy", "vx")}
    if mapped.issuperset(COORDINATES) and mapped.isdisjoint(("x", "y")):
        sources |= {"x": COORDINATES, "y": COORDINATES, "z": ("altitude",)}
    return {n: needs for n, needs in sources.items() if n not in mapped and mapped >= {*needs}}


def offered_channels(mapping: Mapping) -> list[str]:
    """The mapped channels and those that may be derived from them, without reading any data."""
    derived = derived_channels(mapping)
    standard = [name for name in CHANNELS if name in derived or mapping.channels.get(name)]
    return standard + [name for name, entry in mapping.custom.items() if entry]


def read_as_stored(binding: Binding, mapping: Mapping) -> bool:
    """Whether `binding.read` on the stream's timeline gives just what `read_signals` does."""
    plain = binding.timeline == binding.stream and not binding.entry.shift_s
    return plain and not needed_for(mapping, {binding.name}) and not _needed(mapping, binding.name)


def _needed(mapping: Mapping, name: str) -> set[str]:
    """The mapped channels that tell where this one has no value."""
    if name != "sideslip" and name not in FROM_FIX:
        return set()
    mapped = {name for name, entry in mapping.channels.items() if entry}
    if name == "sideslip":
        return sideslip.motion_channels(mapped) | {name}
    return set(COORDINATES) if mapped.issuperset(COORDINATES) else set()


def implied_bindings(bound: dict[str, Binding], mapping: Mapping) -> dict[str, Binding]:
    """The sources of the `implied_angles` that come with the `bound` channels."""
    return {
        key: replace(own, name=angle, entry=own.entry.model_copy(update=_UNCONVERTED))
        for key, (listed, angle) in implied_angles(mapping).items()
        if (own := bound.get(listed))
    }


def read_signals(
    reader: RunReader, names: Iterable[str] | None = None, excerpt: Excerpt | None = None
) -> Signals:
    """Read the named channels, or all that are mapped.

    Times and episodes are the same whichever are named, unless an extra one adds its stream.
    The `series` of an `excerpt` include those that have no value in it.
    """
    if names is not None:
        reader = with_channels(reader, names := set(names))
    mapping = reader.manifest.mapping
    declared = mapping.declared
    bound = {binding.name: binding for binding in bindings(reader) + invalid_bindings(reader)}
    wanted = set(declared if names is None else names).intersection(offered_channels(mapping))
    derived = {name: needs for name, needs in derived_channels(mapping).items() if name in wanted}
    needed = wanted.union(*derived.values())
    needed = needed.union(*(_needed(mapping, name) for name in needed))
    needed |= needed_for(mapping, needed) | (bound.keys() - declared)
    implied = implied_bindings({name: bound[name] for name in needed & bound.keys()}, mapping)
    bound, needed = bound | implied, needed | implied.keys()

    channels = {name: binding for name, binding in bound.items() if name in needed}
    signals, read = (
        excerpt.read_mapped(channels) if excerpt else _read_mapped(reader, bound, channels)
    )
    signals.declared, series = declared, _as_series(read, channels, signals.timelines)
    # A constant vy is a model's assumption. It is tested first, since a mounting makes it vary.
    if "sideslip" in derived and (name := vy_source(mapping)) is not None:
        known = series[name].known().values if name in series else np.zeros(0)
        varies = bool((known != known[:1]).any())
        if not (varies or (excerpt and name in channels and excerpt.varies(channels[name]))):
            del derived["sideslip"]
    to_car(series, mapping)
    for name, state in mapping.invalid.items():
        if state is not None and (flag := series.get(STATE_PREFIX + name)) is not None:
            signals.invalid[name] = _state(flag, state)
    if series.keys() >= set(COORDINATES):
        mask_without_fix(series)
    measured = dict(series)
    needs_origin = mapping.origin is None and derived.keys() & {"x", "y"}
    _derive(series, derived, excerpt.origin() if excerpt and needs_origin else mapping.origin)
    if "sideslip" in series and "sideslip" in wanted:
        series["sideslip"] = sideslip.where_defined(series["sideslip"], measured)

    for name in (name for name in declared if name in wanted and name in series):
        values = series[name].values
        has_values = (len(values) and math.isfinite(values[-1])) or np.isfinite(values).any()
        if has_values or excerpt:
            signals.series[name] = series[name]
            if latency_ns := _latency(name, {*derived.get(name, [name])}, series, mapping):
                signals.latencies_ns[name] = latency_ns
        if name in measured and (has_values or len(measured[name].known().values)):
            signals.measured[name] = measured[name]
    return signals


def read_fixes(reader: RunReader) -> tuple[Timeline, Floats, Floats] | None:
    """A run's `fixes`, or None if it has none that can be placed in time."""
    try:
        series = read_signals(reader, COORDINATES).series
    except SimlogError:
        return None
    found = fixes(*series.values()) if len(series) == len(COORDINATES) else None
    return found if found and len(found[0]) else None


def _derive(
    series: dict[str, Series], derived: dict[str, tuple[str, ...]], origin: Origin | None
) -> None:
    """Add the derived channels whose sources are there."""
    possible = {name for name, needs in derived.items() if series.keys() >= set(needs)}
    found: dict[str, Series] = {}
    if possible & {"x", "y"}:
        found = local_position(series["latitude"], series["longitude"], origin)
    if "z" in possible:
        found["z"] = series["altitude"]
    if possible & {"speed", "sideslip"}:
        found |= sideslip.from_velocity(series["vx"], series["vy"], possible)
    series |= {name: found[name] for name in possible & found.keys()}


def _latency(name: str, sources: set[str], series: dict[str, Series], mapping: Mapping) -> int:
    """In nanoseconds: a late sensor's delay, plus a period of any other stream that is used."""
    latencies_ns = [0.0]
    # The moments of x and y are some of latitude's.
    own = series["latitude" if sources == set(COORDINATES) else name].timeline
    for source in (sources | needed_for(mapping, sources)) & series.keys():
        line, entry = series[source].timeline, mapping.entry(source)
        if name == "sideslip" and source == "vx" and line is own:
            interpolated = np.isnan(series[source].values) & np.isfinite(series[name].values)
            line = series[source].known().timeline if interpolated.any() else line
        between = 0 if line is own else line.period
        latencies_ns.append(between - (entry.shift_s * 1e9 if entry else 0))
    return round(max(latencies_ns))


def _read_mapped(
    reader: RunReader, bound: dict[str, Binding], needed: dict[str, Binding]
) -> tuple[Signals, dict[str, Floats]]:
    """The timelines of all of `bound`, and the values of those that are needed, in their order."""
    clock = StreamClock(reader)
    parts = {binding.timeline: binding for binding in bound.values()}
    signals = Signals(streams={key: binding.stream for key, binding in parts.items()})
    times: dict[str, Ints] = {}
    values: dict[str, Floats] = {}
    foreign: dict[str, int] = {}
    for stream in dict.fromkeys(signals.streams.values()):
        own = {key: binding for key, binding in parts.items() if binding.stream == stream}
        channels = {n: b for n, b in needed.items() if b.stream == stream}
        stamps, selected, read_values = _read_stream(reader, clock, stream, own, channels)
        values |= read_values
        for key, binding in own.items():
            times[key] = clock.times(stream, stamps, binding.entry.time)
            if key in selected:
                times[key] = np.where(selected[key], times[key], NO_TIME)
                foreign[key] = int(np.count_nonzero(~selected[key]))
            if any(other.entry.time for other in own.values()):  # Its time columns end unevenly.
                foreign[key] = int(np.count_nonzero(times[key] == NO_TIME))

    for key, (rows, timeline, faults) in order_rows(reader, clock, times, signals.streams).items():
        faults.rows -= foreign.get(key, 0)
        faults.untimed -= foreign.get(key, 0)
        signals.timelines[key], signals.faults[key] = timeline, faults
        for name in (name for name in values if bound[name].timeline == key):
            values[name] = values[name][rows]
    return signals, values


def _as_series(
    values: dict[str, Floats], channels: dict[str, Binding], timelines: dict[str, Timeline]
) -> dict[str, Series]:
    """Channels that are equally late keep one timeline."""
    lines, series = {(key, 0): line for key, line in timelines.items()}, {}
    for name, binding in channels.items():
        key, shift_ns = binding.timeline, round(binding.entry.shift_s * 1e9)
        if (key, shift_ns) not in lines:
            lines[key, shift_ns] = timelines[key].shifted(shift_ns)
        series[name] = Series(lines[key, shift_ns], values.pop(name))
    return series


def _read_stream(
    reader: RunReader,
    clock: StreamClock,
    stream: str,
    timelines: dict[str, Binding],
    channels: dict[str, Binding],
) -> tuple[pa.Table, dict[str, Mask], dict[str, Floats]]:
    """A stream's time columns, the rows that each `only` picks, and the channels' values.

    Part by part, since the columns behind a channel may be far larger than the channel.
    """
    time_columns = sorted({clock.column(stream, b.entry.time) for b in timelines.values()})
    columns = {c for b in timelines.values() for field in b.only for c in field.columns}
    columns = columns.union(time_columns, *(channel.columns for channel in channels.values()))
    # The rows of others are dropped with their times, so they need not be found for each channel.
    unpicked = {name: replace(c, only=()) if c.only else c for name, c in channels.items()}
    stamps, start = [], 0
    picks: dict[str, list[Mask]] = {key: [] for key, b in timelines.items() if b.only}
    pieces: dict[str, list[Floats]] = {name: [] for name in channels}
    for table in reader.read_parts(stream, sorted(columns)):
        stamps.append(table.select(time_columns))
        for key, parts in picks.items():
            parts.append(timelines[key].selected(table))
        for name, channel in unpicked.items():
            pieces[name].append(channel.read(table, table.num_rows, start))
        start += table.num_rows
    values = {}
    while pieces:
        name, read = pieces.popitem()
        values[name] = read[0] if len(read) == 1 else np.concatenate(read)
    selected = {key: np.concatenate(parts) for key, parts in picks.items()}
    return pa.concat_tables(stamps), selected, values


def order_rows(
    reader: RunReader,
    clock: StreamClock,
    times: dict[str, Ints],
    streams: dict[str, str] | None = None,
) -> dict[str, tuple[Ints | slice, Timeline, Timing]]:
    """For each stream: which rows have a time, sorted by it, and their timeline.

    `streams` gives the stream for each key of `times` that is only a part of one.
    """
    in_order = {stream: bool((time[1:] > time[:-1]).all()) for stream, time in times.items()}
    timed: dict[str, Ints | slice] = {
        stream: np.flatnonzero(time != NO_TIME) if time.min() == NO_TIME else slice(None)
        for stream, time in times.items()
    }
    episodes: dict[str, Ints] = {}
    wholes = {key: (streams or {}).get(key, key) for key in times}
    if all(EPISODE in reader.columns(whole) for whole in wholes.values()):
        for key, whole in wholes.items():
            episodes[key] = to_times(reader.read(whole, [EPISODE])[EPISODE])[timed[key]]
    elif not all(in_order.values()) or clock.reference is not None:
        stamps, arrivals = {stream: time[timed[stream]] for stream, time in times.items()}, {}
        restarts = any(len(find_resets(time)) for time in stamps.values())
        needs_arrivals = restarts or clock.reference is not None
        for stream, time in times.items():
            whole = wholes[stream]
            if needs_arrivals and RECEIVE in reader.columns(whole):
                arrival = clock.arrivals(whole)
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
        faults = Timing(rows=len(all_times), untimed=len(all_times) - len(time))
        if not in_order[stream]:
            faults.reordered = timeline.reordered
            if faults.reordered:
                order = np.lexsort((time, timeline.episode))
                rows, timeline = np.arange(len(all_times))[rows][order], timeline.where(order)
            faults.repeated = int(np.count_nonzero(timeline.steps == 0))
        ordered[stream] = rows, timeline, faults
    return ordered


def _state(field: Series, state: Invalid) -> Series:
    """Where the field could not be read, the driving is not known to be valid."""
    if (empty := np.isnan(field.values)).any():
        field = field.where(~empty)
    low = -np.inf if state.min is None else state.min
    high = np.inf if state.max is None else state.max
    holds = (field.values >= low) & (field.values <= high)
    if state.min is None and state.max is None:
        holds = field.values != 0
    return Series(field.timeline, (holds | np.isinf(field.values)).astype(np.float64))
