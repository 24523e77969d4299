"""Resampling a run window by window, after a pass that surveys each whole channel."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from simlog.logger.signals.resample import Aligned, Declared, Rate, align, grid_of
from simlog.logger.signals.series import Signals
from simlog.logger.signals.spacing import PeriodMeter
from simlog.logger.signals.timeline import Series, Summary, Turns
from simlog.logger.signals.windows import MARGIN_ROWS, Window
from simlog.schemas.channels import WRAPPING

_MAX_ALIGNED_VALUES = 2**23


class Survey:
    """Reads each window twice, unless there is only one."""

    def __init__(self, windows: Sequence[Window], read: Callable[[Window], Signals]) -> None:
        self.windows, self._read = windows, read
        self._channels: dict[str, _Channel] = {}
        self.outline = read(windows[0]) if windows[0].is_whole else self._outline()
        """The whole run's signals. Of a long run's `series`, they have only some samples."""

    def __iter__(self) -> Iterator[tuple[Window, Signals, dict[str, Series]]]:
        """Each window, its signals, and its series as resampling needs them."""
        for window in self.windows:
            if window.is_whole:
                yield window, self.outline, self.outline.series
                continue
            signals, channels = self._read(window), self._channels
            series = {
                n: channels[n].completed(window, signals.series.get(n)) for n in self.outline.series
            }
            yield window, signals, series
            for own in (series, signals.series, signals.measured, signals.timelines):
                own.clear()  # The caller's names for them would keep them beside the next window.

    def on_grid(self, rate: Rate, causal: Collection[str] = ()) -> Iterator[Aligned]:
        """`resample.on_grid` in pieces, of which there is at least one."""
        for window, _, series in self:
            yield from window_on_grid(window, series, rate, causal, self.outline.declared)

    def at_fastest_rows(self) -> Iterator[Aligned]:
        """At the stream with the most rows, and not the shortest period: a burst does not win."""
        rows = self.outline.whole or self.outline.timelines
        fastest = max(rows, key=lambda key: len(rows[key]))
        for window, signals, series in self:
            line = signals.timelines[fastest]
            own = {name: each for name, each in signals.series.items() if each.timeline is line}
            others = {name: each for name, each in series.items() if name not in own}
            aligned = align(others, line.where(window.rows(line)), None, declared=signals.declared)
            aligned.values |= {name: window.of(each).values for name, each in own.items()}
            yield aligned

    def _outline(self) -> Signals:
        states: dict[str, list[Series]] = {}
        latencies_ns: dict[str, int] = {}
        for window in self.windows:
            signals = self._read(window)
            for name, series in signals.series.items():
                is_angle = signals.declared[name].resample in WRAPPING
                self._channels.setdefault(name, _Channel(is_angle)).add(window, series)
            for name, state in signals.invalid.items():
                states.setdefault(name, []).append(_changes(window.of(state)))
            for name, latency_ns in signals.latencies_ns.items():
                latencies_ns[name] = max(latency_ns, latencies_ns.get(name, 0))
            signals = replace(signals, series={}, measured={}, timelines={}, invalid={})
        found = (name for name in signals.declared if name in self._channels)
        signals.series = {n: self._channels[n].ends for n in found if self._channels[n].samples}
        signals.invalid = {name: Series.joined(pieces) for name, pieces in states.items()}
        signals.latencies_ns = latencies_ns
        return signals


def window_on_grid(
    window: Window,
    series: dict[str, Series],
    rate: Rate,
    causal: Collection[str],
    declared: Declared,
) -> Iterator[Aligned]:
    """A high rate may give far more rows than the window has, so these come a few at a time."""
    moments = grid_of(series, rate, declared, (window.start, window.stop))
    size = _MAX_ALIGNED_VALUES // max(1, len(series))
    for start in range(0, max(1, len(moments)), size):
        yield align(series, moments.where(slice(start, start + size)), rate, causal, declared)


class _Channel:
    """One channel, whose windows are added in order."""

    def __init__(self, is_angle: bool) -> None:
        self._is_angle, self._meter = is_angle, PeriodMeter()
        self._low, self._high, self._last = np.inf, -np.inf, np.nan
        self.samples = self._changes = 0
        self._turns: list[Turns] = []  # At the last sample of each window.
        self._ends: list[Series] = []

    def add(self, window: Window, series: Series) -> None:
        series = window.of(series)
        self._ends.append(_ends(series))
        line, values = (known := series.known()).timeline, known.values
        if not len(values):
            return
        self._meter.add(line)
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
        self._changes += int(np.count_nonzero(values[1:] != values[:-1]))
        self._changes += int(self.samples > 0 and values[0] != self._last)
        if self._is_angle:
            episode, rows = next(reversed(line.episodes.items()))
            count = np.rint(np.diff(values[rows]) / (2 * np.pi)).sum()
            if self._turns and self._turns[-1].moment[0] == episode:
                count += self._turns[-1].turns + np.rint((values[0] - self._last) / (2 * np.pi))
            self._turns.append(Turns(line.moment(-1), count))
        self.samples += len(values)
        self._last = values[-1]

    @cached_property
    def ends(self) -> Series:
        """The first and the last samples of each window."""
        return Series.joined(self._ends)

    def completed(self, window: Window, series: Series | None) -> Series:
        """With its summary, and with the window's neighbouring samples however far away."""
        turns = next((each for each in self._turns[::-1] if each.moment < window.start), None)
        period = self._meter.period
        summary = Summary(period, self._low, self._high, self.samples, self._changes, turns)
        series = series or self.ends.where(slice(0))
        line, ends, own = series.timeline, self.ends.timeline, window.rows(self.ends.timeline)
        before, after = own.start, own.stop
        if len(line):
            before = min(before, ends.rows_before(line.moment(0)))
            after = max(after, ends.rows_before((line.moment(-1)[0], line.moment(-1)[1] + 1)))
        earlier = self.ends.where(slice(max(0, own.start - MARGIN_ROWS), before))
        later = self.ends.where(slice(after, own.stop + MARGIN_ROWS))
        if len(earlier.values) or len(later.values) or line.whole_period is None:
            series = Series.joined([earlier, series, later])
            whole_period = period if line.whole_period is None else line.whole_period
            line = replace(series.timeline, whole_period=whole_period)
        return Series(line, series.values, summary)


def _ends(series: Series) -> Series:
    """Its first and last samples. Of unusable ones in a row, the first says all."""
    if not np.isfinite(series.values).all():
        series = series.where(~np.isnan(series.values))
        unusable = np.isinf(series.values)
        repeated = np.zeros_like(unusable)
        repeated[1:] = unusable[1:] & unusable[:-1] & (series.timeline.steps >= 0)
        series = series.where(~repeated)
    count = len(series.values)
    return series.where(
        np.r_[: min(MARGIN_ROWS, count), max(MARGIN_ROWS, count - MARGIN_ROWS) : count]
    )


def _changes(state: Series) -> Series:
    """The first and the last row of each stretch in which a state keeps its value."""
    changed = (state.values[1:] != state.values[:-1]) | (state.timeline.steps < 0)
    kept = np.ones(len(state.values), bool)
    kept[1:-1] = changed[1:] | changed[:-1]
    return state.where(kept)
