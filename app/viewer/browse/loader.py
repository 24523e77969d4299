"""Loading a run's channels and raw fields as series to plot. Each is read once."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from simlog.logger.signals.extras import with_channels
from simlog.logger.signals.fields import (
    Binding,
    Floats,
    Ints,
    bind,
    bindings,
    check_types,
    unit_of,
)
from simlog.logger.signals.series import (
    Signals,
    offered_channels,
    order_rows,
    read_as_stored,
    read_signals,
)
from simlog.schemas.channels import Channel
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.extras import EXTRAS
from simlog.schemas.mapping import ChannelSource
from simlog.viewer.browse.decimation import MinMaxSeries, TimeIndex
from simlog.viewer.browse.disk_cache import DiskCache, Spans, samples_key
from simlog.viewer.browse.incremental import READ_POOL, IncrementalReader
from simlog.viewer.browse.stream_times import StreamTimes

DISTANCE = "driven distance"
"""No channel can have this name."""
CACHED_FROM_ROWS = 200_000
"""A shorter run is read again about as fast as its cache would be."""
_MAX_LIST_ITEMS = 64
_WRITER = ThreadPoolExecutor(1, "simlog-levels")


def wait_for_caches() -> None:
    _WRITER.submit(lambda: None).result()


def is_held(channel: Channel | None) -> bool:
    return channel is not None and channel.resample == "hold"


class SeriesLoader:
    """Loads series by name: a channel, `DISTANCE`, or `stream:field` as recorded."""

    def __init__(self, reader: IncrementalReader) -> None:
        self.reader = reader
        self.key = samples_key(reader)
        self.spans: Spans = {}
        """Known after the first `load`."""
        self.indexes: dict[str, TimeIndex] = {}
        """By `stream:`, of each stream that decides the episodes."""
        self.problems: dict[str, str] = {}
        """By name, why a raw field cannot be plotted."""
        self.reading_s = 0.0
        self._series: dict[str, MinMaxSeries | None] = {}
        self._order: dict[str, tuple[Ints | slice, TimeIndex]] = {}
        self._lock = threading.RLock()
        self._has_spans = False
        self._cache = None
        rows = max((info.rows for info in reader.manifest.streams.values()), default=0)
        if rows >= CACHED_FROM_ROWS and not reader.live:
            self._cache = DiskCache(reader.folder, self.key)
            if outline := self._cache.outline():
                (self.spans, self.indexes), self._has_spans = outline, True

    def load(self, names: Iterable[str]) -> dict[str, MinMaxSeries]:
        """The series of those names that the run has values for."""
        names = list(names)
        if not self._has_spans or any(name not in self._series for name in names):
            with self._lock:
                began = time.perf_counter()
                self._read([name for name in dict.fromkeys(names) if name not in self._series])
                self.reading_s += time.perf_counter() - began
        return {name: series for name in names if (series := self._series.get(name))}

    def _read(self, names: list[str]) -> None:
        if self._cache:
            self._series |= {name: hit for name in names if (hit := self._cache.load(name))}
        names = [name for name in names if name not in self._series]
        mapping = self.reader.manifest.mapping
        channels = [name for name in (*offered_channels(mapping), *EXTRAS) if name in names]
        direct = [
            binding
            for binding in bindings(self.reader)
            if binding.name in channels and read_as_stored(binding, mapping)
        ]
        fields = self._bind_fields(name for name in names if ":" in name)
        loaded = self._read_direct(direct + fields)
        if derived := set(channels) - {binding.name for binding in direct}:
            signals = read_signals(self.reader, derived)
            shared = {id(t): self.indexes.get(f"{s}:") for s, t in signals.timelines.items()}
            for name, signal in signals.series.items():
                index = shared.get(id(signal.timeline)) or TimeIndex.of(name, signal.timeline)
                held = is_held(signals.declared[name])
                loaded[name] = MinMaxSeries.of(name, index, signal.values, held)
        loaded = {name: series for name, series in loaded.items() if len(series.values)}
        self._series |= loaded
        if DISTANCE in names and (distance := self._distance()):
            loaded[DISTANCE] = distance
        self._series |= {name: loaded.get(name) for name in names}
        if self._cache and loaded:
            _WRITER.submit(self._move_to_disk, self._cache, loaded)

    def _bind_fields(self, names: Iterable[str]) -> list[Binding]:
        bound = []
        for name in names:
            try:
                binding = bind(self.reader, name, ChannelSource(source=name))
                check_types(self.reader, binding)
                StreamTimes(self.reader).require(binding.stream)
                bound.append(binding)
            except DamagedRunError:
                raise
            except SimlogError as error:
                self.problems[name] = f"{error.problem} {error.remedy}"
        return bound

    def _read_direct(self, bound: list[Binding]) -> dict[str, MinMaxSeries]:
        """The pool reads each part straight into the result, while this thread sorts the times."""
        values = {binding.name: self._allocate(binding) for binding in bound}
        streams = list(dict.fromkeys(binding.stream for binding in bound))

        def fill(members: list[Binding], table: pa.Table, rows: slice) -> None:
            for binding in members:
                values[binding.name][rows] = binding.read(table, table.num_rows)

        futures = []
        for stream in streams:
            if members := [b for b in bound if b.stream == stream and b.columns]:
                columns = sorted({column for binding in members for column in binding.columns})
                futures += self.reader.map_parts(stream, columns, partial(fill, members))
        if not self._has_spans or not self._order.keys() >= set(streams):
            self._sort_times(streams)
        for future in futures:
            future.result()

        def build(binding: Binding) -> MinMaxSeries:
            rows, index = self._order[binding.stream]
            name = binding.name
            return MinMaxSeries.of(name, index, values[name][rows], is_held(binding.channel))

        return dict(zip(values, READ_POOL.map(build, bound), strict=True))

    def _allocate(self, binding: Binding) -> Floats:
        rows = self.reader.info(binding.stream).rows
        if binding.name == "frame":
            return binding.read(pa.table({}), rows)
        kind = self.reader.schema(binding.stream).field(binding.columns[0]).type
        single = kind == pa.float32() and not binding.entry.offset
        dtype = np.dtype(np.float32 if single else np.float64)
        # Arrow's pool reuses freed memory, which is faster than touching new pages.
        return np.frombuffer(pa.allocate_buffer(rows * dtype.itemsize), dtype)

    def _sort_times(self, streams: list[str]) -> None:
        """The mapped streams always take part, since they decide the episodes."""
        clocks = StreamTimes(self.reader)
        mapped = clocks.episode_streams
        times = {stream: clocks.read(stream) for stream in dict.fromkeys(mapped + streams)}
        ordered = order_rows(self.reader, clocks.clock, times)
        timelines = {}
        for stream, (rows, timeline, _) in ordered.items():
            timelines[stream] = timeline
            index = self.indexes.get(f"{stream}:") or TimeIndex.of(f"{stream}:", timeline)
            self._order.setdefault(stream, (rows, index))
        if not self._has_spans:
            self.indexes = {f"{s}:": index for s, (_, index) in self._order.items() if s in mapped}
            if all(binding.timeline == binding.stream for binding in bindings(self.reader)):
                self.spans = Signals(timelines={s: timelines[s] for s in mapped}).spans
            else:  # A channel has its own rows or times.
                self.spans = read_signals(self.reader, ()).spans
            self._has_spans = True

    def _move_to_disk(self, cache: DiskCache, loaded: dict[str, MinMaxSeries]) -> None:
        """Write the series to the cache, and free their memory by mapping the files instead."""
        cache.save(self.spans, self.indexes, loaded)
        self._series.update({name: cache.load(name) or loaded[name] for name in loaded})
        if outline := cache.outline():
            _, self.indexes = outline
            for stream, (rows, index) in list(self._order.items()):
                self._order[stream] = rows, self.indexes.get(index.name, index)

    def _distance(self) -> MinMaxSeries | None:
        """Metres driven since the start of the episode, from the speed or else the position."""
        sources = self.load(["speed"]) or self.load(["vx"]) or self.load(["x", "y"])
        if not sources or sources.keys() in ({"x"}, {"y"}):
            return None
        base = next(iter(sources.values()))
        driven = np.zeros(len(base.values))
        for episode, first, stop in base.index.episodes.tolist():
            times, values = base.index.time[first:stop], base.values[first:stop]
            if "y" in sources:
                steps = np.hypot(np.diff(values), np.diff(sources["y"].at(episode, times)))
            else:  # The trapezoidal rule.
                steps = np.abs(values[1:] + values[:-1]) * (np.diff(times) / 2e9)
            np.cumsum(np.nan_to_num(steps), out=driven[first + 1 : stop])
        return MinMaxSeries.of(DISTANCE, base.index, driven)


def plottable_units(reader: IncrementalReader) -> dict[str, str]:
    """Every name that can be plotted, with its unit."""
    mapping = with_channels(reader, EXTRAS).manifest.mapping
    declared = mapping.declared
    units = {name: declared[name].unit for name in offered_channels(mapping) if name != "frame"}
    for stream, info in reader.manifest.streams.items():
        if not info.rows:
            continue
        for field in reader.schema(stream):
            kind, items = field.type, [""]
            is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
            kind = kind.value_type if is_list else kind
            if not pa.types.is_primitive(kind) or pa.types.is_temporal(kind):
                continue
            if is_list:
                first = reader.read_value(stream, field.name, 0)
                length = len(first) if isinstance(first, list) else 0
                items = [f"[{item}]" for item in range(min(length, _MAX_LIST_ITEMS))]
            unit = unit_of(reader, stream, field.name) or ""
            units |= {f"{stream}:{field.name}{item}": unit for item in items}
    return units
