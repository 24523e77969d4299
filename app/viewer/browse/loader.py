"""A run's channels and raw fields as traces, each read once."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from simlog.logger.signals.fields import (
    Binding,
    Floats,
    Ints,
    bind,
    bindings,
    check_types,
    unit_of,
)
from simlog.logger.signals.mounting import needed_for
from simlog.logger.signals.series import Signals, offered_channels, order_rows, read_signals
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import ChannelSource
from simlog.viewer.browse.decimation import Moments, Trace
from simlog.viewer.browse.disk_cache import LevelCache, samples_key
from simlog.viewer.browse.incremental import READERS, FollowingReader
from simlog.viewer.browse.stream_times import StreamTimes

DISTANCE = "distance"
CACHED_FROM_ROWS = 200_000
"""A shorter run is read again about as fast as its cache would be."""
_MOST_ITEMS = 64
_WRITER = ThreadPoolExecutor(1, "simlog-levels")


def wait_for_caches() -> None:
    _WRITER.submit(int).result()


def _is_held(name: str) -> bool:
    return name in CHANNELS and CHANNELS[name].resample == "hold"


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
        self._order: dict[str, tuple[Ints | slice, Moments]] = {}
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
        mapping = self.reader.manifest.mapping
        channels = [name for name in offered_channels(mapping) if name in names]
        plain = [
            binding
            for binding in bindings(self.reader)
            if binding.name in channels
            and not (binding.entry.shift_s or needed_for(mapping, {binding.name}))
        ]
        made = self._read_plain(plain + self._fields(name for name in names if ":" in name))
        if combined := set(channels) - {binding.name for binding in plain}:
            signals = read_signals(self.reader, combined)
            shared = {id(line): self.lines.get(f"{s}:") for s, line in signals.timelines.items()}
            for name, series in signals.series.items():
                moments = shared.get(id(series.timeline)) or Moments.of(name, series.timeline)
                made[name] = Trace.of(name, moments, series.values, _is_held(name))
        made = {name: trace for name, trace in made.items() if len(trace.values)}
        self._traces |= made
        if DISTANCE in names and (distance := self._distance()):
            made[DISTANCE] = distance
        self._traces |= {name: made.get(name) for name in names}
        if self._cache and made:
            _WRITER.submit(self._keep, self._cache, made)

    def _fields(self, names: Iterable[str]) -> list[Binding]:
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

    def _read_plain(self, bound: list[Binding]) -> dict[str, Trace]:
        """Values go a part at a time straight to their place, while time is put in order."""
        values = {binding.name: self._room_for(binding) for binding in bound}
        streams = list(dict.fromkeys(binding.stream for binding in bound))

        def fill(members: list[Binding], table: pa.Table, rows: slice) -> None:
            for binding in members:
                values[binding.name][rows] = binding.read(table, table.num_rows)

        reading = []
        for stream in streams:
            if members := [b for b in bound if b.stream == stream and b.columns]:
                columns = sorted({column for binding in members for column in binding.columns})
                reading += self.reader.each_part(stream, columns, partial(fill, members))
        if not self._outlined or not self._order.keys() >= set(streams):
            self._put_in_order(streams)
        for part in reading:
            part.result()

        def trace(binding: Binding) -> Trace:
            rows, moments = self._order[binding.stream]
            name = binding.name
            return Trace.of(name, moments, values[name][rows], _is_held(name))

        return dict(zip(values, READERS.map(trace, bound), strict=True))

    def _room_for(self, binding: Binding) -> Floats:
        rows = self.reader.info(binding.stream).rows
        if binding.name == "frame":
            return binding.read(pa.table({}), rows)
        kind = self.reader.schema(binding.stream).field(binding.columns[0]).type
        single = kind == pa.float32() and not binding.entry.offset
        dtype = np.dtype(np.float32 if single else np.float64)
        # Arrow's pool hands out again what the last part or run gave back. New pages cost more.
        return np.frombuffer(pa.allocate_buffer(rows * dtype.itemsize), dtype)

    def _put_in_order(self, streams: list[str]) -> None:
        """The mapped streams always take part, since they decide the episodes."""
        clocks = StreamTimes(self.reader)
        leading = clocks.leading
        times = {stream: clocks.read(stream) for stream in dict.fromkeys(leading + streams)}
        ordered = order_rows(self.reader, clocks.clock, times)
        for stream, (rows, line, _) in ordered.items():
            moments = self.lines.get(f"{stream}:") or Moments.of(f"{stream}:", line)
            self._order.setdefault(stream, (rows, moments))
        if not self._outlined:
            self.lines = {f"{stream}:": self._order[stream][1] for stream in leading}
            self.spans = Signals(timelines={s: ordered[s][1] for s in leading}).spans
            self._outlined = True

    def _keep(self, cache: LevelCache, made: dict[str, Trace]) -> None:
        """Once on disk, the arrays leave memory."""
        cache.save(self.spans, self.lines, made)
        self._traces.update({name: cache.load(name) or made[name] for name in made})
        if outline := cache.outline():
            self.lines = lines = outline[1]
            order = list(self._order.items())
            self._order.update({s: (rows, lines.get(own.name, own)) for s, (rows, own) in order})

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
        return Trace.of(DISTANCE, lead.moments, driven)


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
