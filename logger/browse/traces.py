"""A run's channels and raw fields as traces, each read once."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa

from simlog.logger.browse.following import FollowingReader
from simlog.logger.browse.level_cache import LevelCache, samples_key
from simlog.logger.browse.levels import Moments, Trace, block_extremes
from simlog.logger.signals.clocks import StreamClock
from simlog.logger.signals.fields import (
    Ints,
    bind,
    bindings,
    check_types,
    invalid_bindings,
    unit_of,
)
from simlog.logger.signals.series import Signals, offered_channels, order_rows, read_signals
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import ChannelSource

DISTANCE = "distance"
CACHED_FROM_ROWS = 200_000
"""A shorter run is read again about as fast as its cache would be."""
_MOST_ITEMS = 64
_WRITER = ThreadPoolExecutor(1, "simlog-levels")


def wait_for_caches() -> None:
    _WRITER.submit(int).result()


class Traces:
    """A name is a standard channel, `distance`, or `stream:field` as recorded."""

    def __init__(self, reader: FollowingReader) -> None:
        self.reader = reader
        self.key = samples_key(reader.manifest)
        self.spans: dict[int, tuple[int, int]] = {}
        """Each episode's first and last moment. Known after the first `load`."""
        self.lines: dict[str, Moments] = {}
        """Of each mapped stream, or of every stream where none is mapped."""
        self.problems: dict[str, str] = {}
        self.spent_s = 0.0
        self._traces: dict[str, Trace | None] = {}
        self._lock = threading.RLock()
        self._outlined = False
        self._cache = None
        rows = max((info.rows for info in reader.manifest.streams.values()), default=0)
        if rows >= CACHED_FROM_ROWS and not reader.live:
            self._cache = LevelCache(reader.folder, self.key)
            if outline := self._cache.outline():
                (self.spans, self.lines), self._outlined = outline, True

    def load(self, names: Iterable[str]) -> dict[str, Trace]:
        """Those of the names that the run has values for."""
        names = list(names)
        if not self._outlined or any(name not in self._traces for name in names):
            with self._lock:
                began = time.perf_counter()
                self._read([name for name in dict.fromkeys(names) if name not in self._traces])
                self.spent_s += time.perf_counter() - began
        return {name: trace for name in names if (trace := self._traces.get(name))}

    def _read(self, names: list[str]) -> None:
        if self._cache:
            self._traces |= {name: found for name in names if (found := self._cache.load(name))}
        names = [name for name in names if name not in self._traces]
        channels = [n for n in offered_channels(self.reader.manifest.mapping) if n in names]
        made: dict[str, Trace] = {}
        if channels or not self._outlined:
            signals = read_signals(self.reader, channels)
            if not self._outlined:
                self._outline(signals if signals.timelines else self._in_time([], every=True)[0])
            shared = {id(line): self.lines.get(f"{s}:") for s, line in signals.timelines.items()}
            for name, series in signals.series.items():
                held = CHANNELS[name].resample == "hold"
                made[name] = Trace.of(name, series, held, shared.get(id(series.timeline)))
        for name in (name for name in names if ":" in name):
            try:
                made[name] = self._field(name)
            except DamagedRunError:
                raise
            except SimlogError as error:
                self.problems[name] = f"{error.problem} {error.remedy}"
        self._traces |= made
        if DISTANCE in names and (distance := self._distance()):
            made[DISTANCE] = distance
        self._traces |= {name: made.get(name) for name in names}
        if self._cache and made:
            _WRITER.submit(self._keep, self._cache, made)

    def _outline(self, signals: Signals) -> None:
        self.lines = {f"{s}:": Moments.of(f"{s}:", line) for s, line in signals.timelines.items()}
        self.spans, self._outlined = signals.spans, True

    def _keep(self, cache: LevelCache, made: dict[str, Trace]) -> None:
        """Once on disk, the arrays leave memory."""
        cache.save(self.spans, self.lines, made)
        self._traces.update({name: cache.load(name) or made[name] for name in made})
        if outline := cache.outline():
            self.lines = outline[1]

    def _in_time(
        self, streams: list[str], every: bool = False
    ) -> tuple[Signals, dict[str, Ints | slice]]:
        """Timelines and row orders, with the mapped streams beside these to number the episodes."""
        reader, clock = self.reader, StreamClock(self.reader)
        mapped = [binding.stream for binding in bindings(reader) + invalid_bindings(reader)]
        for stream, info in reader.manifest.streams.items() if every else ():
            with suppress(SimlogError):
                if info.rows and clock.column(stream):
                    streams = [*streams, stream]
        times = {
            stream: clock.times(stream, reader.read(stream, [clock.column(stream)]))
            for stream in dict.fromkeys(mapped + streams)
        }
        ordered = order_rows(reader, clock, times)
        timelines = {stream: line for stream, (_, line, _) in ordered.items()}
        return Signals(timelines=timelines), {s: rows for s, (rows, _, _) in ordered.items()}

    def _field(self, name: str) -> Trace:
        binding = bind(self.reader, name, ChannelSource(source=name))
        check_types(self.reader, binding)
        stream = binding.stream
        signals, rows = self._in_time([stream])
        table = self.reader.read(stream, binding.columns)
        series = Series(signals.timelines[stream], binding.fields[0].read(table)[rows[stream]])
        shared = self.lines.get(f"{stream}:") or Moments.of(f"{stream}:", series.timeline)
        return Trace.of(name, series, False, shared)

    def _distance(self) -> Trace | None:
        """Metres driven since the start of the episode, from the speed or else the position."""
        found = self.load(["speed"]) or self.load(["vx"]) or self.load(["x", "y"])
        if not found or found.keys() in ({"x"}, {"y"}):
            return None
        lead = next(iter(found.values()))
        driven = np.zeros(len(lead.values))
        for episode, first, stop in lead.moments.episodes.tolist():
            times, values = lead.moments.time[first:stop], lead.values[first:stop]
            if "y" in found:
                steps = np.hypot(np.diff(values), np.diff(found["y"].at(episode, times)))
            else:
                steps = np.abs(values[1:] + values[:-1]) * (np.diff(times) / 2e9)
            np.cumsum(np.nan_to_num(steps), out=driven[first + 1 : stop])
        return Trace(lead.moments, driven, block_extremes(driven), False)


def plottable(reader: FollowingReader) -> dict[str, str]:
    """Every name that can be plotted, with its unit."""
    offered = offered_channels(reader.manifest.mapping)
    units = {name: CHANNELS[name].unit for name in offered if name != "frame"}
    for stream, info in reader.manifest.streams.items():
        for field in reader.schema(stream) if info.rows else ():
            kind, items = field.type, [""]
            is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
            kind = kind.value_type if is_list else kind
            if not (pa.types.is_primitive(kind) and not pa.types.is_temporal(kind)):
                continue
            if is_list:
                first = reader.cell(stream, field.name, 0)
                length = len(first) if isinstance(first, list) else 0
                items = [f"[{item}]" for item in range(min(length, _MOST_ITEMS))]
            unit = unit_of(reader, stream, field.name) or ""
            units |= {f"{stream}:{field.name}{item}": unit for item in items}
    return units
