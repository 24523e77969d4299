"""Reading a run a window of time at a time, so that memory does not grow with its length.

A window's signals reach beyond it on both sides, so what is derived or filtered within it is as
from the whole run. They carry what only the whole run tells: each timeline's period and episodes,
and the local frame. A run that fits in memory is one window, and is read once.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from simlog.logger.signals.fields import Binding, Floats, bindings, invalid_bindings
from simlog.logger.signals.geodesy import middle_of, origin_near
from simlog.logger.signals.row_index import RowIndex, index_rows
from simlog.logger.signals.series import Signals, read_fixes, read_signals
from simlog.logger.signals.spacing import PeriodMeter, Spacing
from simlog.logger.signals.timeline import END, NEARBY_STEPS, START, Moment, Series, Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import Origin

WINDOW_BYTES = 96 * 2**20
_WHOLE_WINDOWS = 2  # A run up to this size is read whole, which takes no more memory.
MARGIN_NS = 60 * 10**9
"""How far a derived channel may look for its sources, such as a gear that is sent on change."""
MARGIN_ROWS = 2 * (NEARBY_STEPS + 4)
"""Enough to judge a gap by, even if every other sample is unusable."""
WORKING_COLUMNS = 8
"""For each stream beside its channels: times, episodes, derived channels and partial results."""


@dataclass(frozen=True, eq=False)
class Window:
    """The moments of a run from `start` until before `stop`."""

    reader: RunReader
    start: Moment = START
    stop: Moment = END
    run: "LongRun | None" = None
    """None if the window is the whole run."""
    margin_ns: int = 0

    @property
    def is_whole(self) -> bool:
        return self.run is None

    def read(self, names: Iterable[str] | None = None) -> Signals:
        """As `read_signals`, for the window and its margins."""
        if self.run is None:
            return read_signals(self.reader, names)
        run = self.run.for_mapping_of(self.reader)
        excerpt = _Excerpt(run, self.start, self.stop, self.margin_ns)
        return read_signals(self.reader, names, excerpt)

    def outline(self) -> Signals:
        """Signals that give the whole run's `timing` and `spans`."""
        return self.read(()) if self.run is None else self.run.outline

    def rows(self, line: Timeline) -> slice:
        """Those of a timeline's rows that lie in the window."""
        if self.is_whole:
            return slice(0, len(line))
        return slice(line.rows_before(self.start), line.rows_before(self.stop))

    def of(self, series: Series) -> Series:
        """Without the margins."""
        return series if self.is_whole else series.where(self.rows(series.timeline))


@dataclass(frozen=True)
class _Excerpt:
    """What `read_signals` asks of a long run's window."""

    run: "LongRun"
    start: Moment
    stop: Moment
    margin_ns: int

    def read_mapped(self, channels: dict[str, Binding]) -> tuple[Signals, dict[str, Floats]]:
        """The run's timelines, and each channel's values at the rows of its own."""
        shifts = (abs(binding.entry.shift_s) for binding in channels.values())
        margin_ns = self.margin_ns + round(max(shifts, default=0) * 1e9)
        outline, values = self.run.outline, dict[str, Floats]()
        signals = Signals(streams=outline.streams, faults=outline.faults, whole=outline.whole)
        for key, spacing in outline.spacing.items():
            own = {name: binding for name, binding in channels.items() if binding.timeline == key}
            line, read = _read(self.run.indices[key], self.start, self.stop, margin_ns, own)
            starts = {episode: extent.first for episode, extent in spacing.episodes.items()}
            signals.timelines[key] = Timeline(line.time, line.episode, spacing.period, starts)
            values |= read
        return signals, values

    def origin(self) -> Origin | None:
        return self.run.origin

    def varies(self, binding: Binding) -> bool:
        return self.run.varies(binding)


class LongRun:
    """What the windows of one run share."""

    def __init__(self, reader: RunReader, bound: list[Binding]) -> None:
        self._reader, self._bound = reader, bound
        self._timelines = {binding.timeline: binding for binding in bound}
        self.indices = index_rows(reader, self._timelines)
        self._varying: dict[str, bool] = {}
        self._with_timelines: dict[frozenset[str], LongRun] = {}

    def for_mapping_of(self, reader: RunReader) -> "LongRun":
        """Itself, unless the reader has another mapping, which takes a stream that it lacks."""
        if reader is self._reader:
            return self
        bound = bindings(reader) + invalid_bindings(reader)
        keys = frozenset(binding.timeline for binding in bound)
        if keys.issubset(self._timelines):
            return self
        if keys not in self._with_timelines:
            self._with_timelines[keys] = LongRun(reader, bound)
        return self._with_timelines[keys]

    def cut(self, count: int) -> list[tuple[Moment, Moment]]:
        """The bounds of at most so many windows, which hold equally many values."""
        indices, widths = self.indices.values(), _widths(self._bound)
        samples = Timeline.joined([index.samples for index in indices])
        weights = np.concatenate([i.weights * widths[key] for key, i in self.indices.items()])
        order = np.lexsort((samples.time, samples.episode))
        shares = np.arange(1, count if len(order) else 1) * weights.sum() / count
        rows = order[weights[order].cumsum().searchsorted(shares)]
        return list(pairwise(sorted({START, END, *map(samples.moment, rows)})))

    @cached_property
    def _bounds(self) -> list[tuple[Moment, Moment]]:
        return self.cut(_count(self._reader, self._bound))

    @cached_property
    def outline(self) -> Signals:
        """The run's `timing` and `spans`, with no rows."""
        spacings = {key: self._spacing(index) for key, index in self.indices.items()}
        return Signals(
            streams={key: binding.stream for key, binding in self._timelines.items()},
            faults={
                k: replace(self.indices[k].faults, repeated=s.repeats) for k, s in spacings.items()
            },
            whole=spacings,
        )

    def _spacing(self, index: RowIndex) -> Spacing:
        """In two passes, since gaps are judged by the period."""
        meter = PeriodMeter()
        for start, stop in self._bounds:
            meter.add(index.read(start, stop, {})[0])
        spacing = Spacing.empty(meter.period, index.faults.rows)
        for start, stop in self._bounds:
            line = replace(_read(index, start, stop, 0, {})[0], whole_period=spacing.period)
            spacing.add(line, slice(line.rows_before(start), line.rows_before(stop)))
        return spacing

    @cached_property
    def origin(self) -> Origin | None:
        """Of the local frame. A run of over two million rows has one in its mapping already."""
        found = read_fixes(self._reader)
        return found and origin_near(middle_of(*found[1:]))

    def varies(self, binding: Binding) -> bool:
        """Whether a field changes anywhere in the run."""
        if (key := repr(binding)) not in self._varying:
            index, seen = self.indices[binding.timeline], set[float]()
            for start, stop in self._bounds:
                (values,) = index.read(start, stop, {binding.name: binding})[1].values()
                if len(known := values[np.isfinite(values)]):
                    seen |= {known.min(), known.max()}
                if len(seen) > 1:
                    break
            self._varying[key] = len(seen) > 1
        return self._varying[key]


def windows_of(reader: RunReader, *, at_least: int = 1, reach_ns: int = 0) -> list[Window]:
    """A run's windows in order. `reach_ns` is how far from a moment its user will look."""
    if at_least == 1 and _fits(reader):
        return [Window(reader)]
    bound = bindings(reader) + invalid_bindings(reader)
    count = _count(reader, bound)
    if not bound or (at_least == 1 and count <= _WHOLE_WINDOWS):
        return [Window(reader)]
    run = LongRun(reader, bound)
    return [
        Window(reader, *ends, run, MARGIN_NS + reach_ns) for ends in run.cut(max(count, at_least))
    ]


def _fits(reader: RunReader) -> bool:
    """A quick test that needs no file: whether it would, if every stream had all the channels."""
    manifest = reader.manifest
    channels = len(manifest.mapping.entries) + len(manifest.mapping.invalid)
    rows = sum(info.rows for info in manifest.streams.values())
    return 8 * rows * channels * (1 + WORKING_COLUMNS) <= WINDOW_BYTES


def _count(reader: RunReader, bound: list[Binding]) -> int:
    rows = {binding.timeline: reader.info(binding.stream).rows for binding in bound}
    return math.ceil(8 * sum(rows[key] * n for key, n in _widths(bound).items()) / WINDOW_BYTES)


def _widths(bound: list[Binding]) -> dict[str, int]:
    """The columns that a row of each timeline takes."""
    counts = Counter(binding.timeline for binding in bound)
    return {key: count + WORKING_COLUMNS for key, count in counts.items()}


def _read(
    index: RowIndex, start: Moment, stop: Moment, margin_ns: int, channels: dict[str, Binding]
) -> tuple[Timeline, dict[str, Floats]]:
    earlier, later = (start[0], start[1] - margin_ns), (stop[0], stop[1] + margin_ns)
    return index.read(*index.widened(earlier, later, MARGIN_ROWS), channels)
