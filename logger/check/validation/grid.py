"""A run's channels on one coarse time grid, with the same smoothing, so that they compare."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.excursions import Mask, Readings
from simlog.logger.check.validation.values import ValueCheck
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Span

_STEP_NS = round(th.STEP_S * 1e9)
_PADDING_CELLS = 10
_FULL_TURNS = (2 * math.pi * math.radians(1), 2 * math.pi, 360.0)
"""One turn of an angle that was converted from degrees twice, once, or not at all."""
_SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16
_DERIVATIVE = np.array([-1, 8, 0, -8, 1]) / (12 * th.STEP_S)


class Change(NamedTuple):
    """channel = gain * source, with `shift_s` added to its times, and one key toggled."""

    channel: str
    source: str
    gain: float = 1.0
    shift_s: float = 0.0
    toggle: str = ""
    """`gravity` or `compass`."""


@dataclass(frozen=True)
class ChannelGrid:
    moments: Timeline
    values: dict[str, Floats]
    """NaN in gaps, near their edges, and in the padding after each unbroken stretch."""
    periods: dict[str, float]
    """The seconds between a channel's readings."""
    with_gravity: frozenset[str]
    constants: dict[str, float]
    """The channels that never change."""
    shunting: Floats | None = None
    """`speed` in the moves that may be in reverse. It has no value there itself."""

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]

    @cached_property
    def _terms(self) -> dict[object, Any]:
        return {}

    def shared(self, key: object, compute: Callable[[], Floats]) -> Floats:
        """A term that several relations use, computed once."""
        if (term := self._terms.get(key)) is None:
            term = self._terms[key] = compute()
        return term

    def rate(self, name: str) -> Floats:
        return self.shared(name, lambda: slope(self[name]))

    def resolution_s(self, name: str) -> float:
        """The time over which a channel is averaged, since it is slow or noisy."""
        if (period := self.periods[name]) > th.SLOW_PERIOD_S:
            return max(period, th.SLOW_AVERAGED_S)
        return max(period, th.AVERAGED_S.get(name, 0))

    def changed(self, changes: Iterable[Change]) -> "ChannelGrid":
        values, with_gravity = dict(self.values), self.with_gravity
        for name, source, gain, shift_s, toggle in changes:
            values[name] = gain * _shifted(self[source], shift_s)
            if toggle == "compass":
                values[name] = math.pi / 2 - values[name]
            elif toggle == "gravity":
                with_gravity ^= {name}
        return replace(self, values=values, with_gravity=with_gravity)

    def span(self, cells: slice, margin_s: float = 0.0) -> Span:
        where, margin = self.moments.where(cells), round(margin_s * 1e9)
        return int(where.episode[0]), int(where.time[0]) - margin, int(where.time[-1]) + margin

    def part(self, cells: slice) -> "ChannelGrid":
        values = {name: row[cells] for name, row in self.values.items()}
        return replace(self, moments=self.moments.where(cells), values=values)

    def without(self, cells: slice, names: Iterable[str]) -> "ChannelGrid":
        blank = np.zeros(len(self.moments))
        blank[cells] = np.nan
        return replace(self, values=self.values | {name: self[name] + blank for name in names})


def slope(values: Floats) -> Floats:
    """The time derivative, by central differences of the fourth order."""
    rates = np.convolve(values, _DERIVATIVE, "same")
    rates[:2] = rates[-2:] = np.nan
    return rates


def averaged(values: Floats, seconds: float) -> Floats:
    """A centred moving average."""
    half = min(int(seconds / th.STEP_S / 2 + 0.01), (len(values) - 1) // 2)
    if not half:
        return values
    means = np.convolve(values, np.full(2 * half + 1, 1 / (2 * half + 1)), "same")
    means[:half] = means[-half:] = np.nan
    return means


def _shifted(values: Floats, seconds: float) -> Floats:
    if not seconds:
        return values
    cells = np.arange(len(values), dtype=np.float64)
    return np.asarray(np.interp(cells - seconds / th.STEP_S, cells, values, np.nan, np.nan))


def build_grid(
    checks: Mapping[str, ValueCheck], with_gravity: Iterable[str], moments: Timeline | None = None
) -> ChannelGrid:
    """The grid of the continuous channels' valid samples. It is empty if they are too few."""
    series = {n: check.valid for n, check in checks.items() if CHANNELS[n].continuous}
    series = {name: channel for name, channel in series.items() if len(channel.values) > 1}
    constants = {name: checks[name].low for name in series if checks[name].low == checks[name].high}
    if moments is None:
        none = Timeline.empty()
        moments = _cells(
            max((channel.timeline for channel in series.values()), key=len, default=none)
        )
    grid = ChannelGrid(moments, {}, {}, frozenset(with_gravity), constants)
    by_timeline: dict[int, dict[str, Floats]] = {}
    for name, channel in series.items() if len(moments) else ():
        values, rows = _interpolated(name, channel)
        by_timeline.setdefault(id(channel.timeline), {})[name] = values
        grid.periods[name] = rows * channel.timeline.period / 1e9
    ends = np.append(moments.steps != _STEP_NS, True)
    for named in by_timeline.values():
        table = _downsampled(series[next(iter(named))].timeline, [*named.values()]).between(moments)
        table[:, ends] = np.nan  # So one flat filter, which is quick, joins no blocks or channels.
        table = np.convolve(table.ravel(), _SMOOTHING, "same").reshape(table.shape)
        table[:, :2] = np.nan
        grid.values.update(zip(named, table, strict=True))
    if "speed" in grid.values and "vx" not in grid.values:
        speed, slow = grid["speed"], _shunting(grid["speed"])
        grid = replace(grid, shunting=np.where(slow, speed, np.nan))
        speed[slow] = np.nan
    return grid


def _shunting(speed: Floats) -> Mask:
    """The slow moves between two stops. They are often in reverse, which a speed does not show."""
    stopped = speed < th.STOPPED_SPEED
    moves = stopped.cumsum()
    peaks = np.zeros(moves[-1] + 1)
    np.fmax.at(peaks, moves, speed)
    slow = peaks < min(th.SHUNTING_SPEED, th.SHUNTING_SHARE * peaks.max())
    return np.asarray(slow[moves] & ~stopped)


def _cells(line: Timeline) -> Timeline:
    """The grid's moments. They cover only what was recorded, however long the gaps are."""
    firsts, lasts = line.stretches(bridge_ns=(_PADDING_CELLS + 2) * _STEP_NS)
    counts = (line.time[lasts] - line.time[firsts]) // _STEP_NS
    usable = counts >= th.MIN_CELLS
    blocks = [
        (int(line.episode[first]), int(line.time[first]), int(count))
        for first, count in zip(firsts[usable], counts[usable], strict=True)
    ]
    if not blocks or line.period > th.MAX_PERIOD_S * 1e9:
        return line.where(slice(0))
    if (total := sum(count for *_, count in blocks)) > th.MAX_CELLS:
        blocks = [
            (episode, start + cell * _STEP_NS, min(th.BLOCK_CELLS, count - cell))
            for episode, start, count in blocks
            for cell in range(0, count, th.BLOCK_CELLS)
        ][:: math.ceil(total / th.MAX_CELLS)]
    times = [start + np.arange(count + _PADDING_CELLS) * _STEP_NS for _, start, count in blocks]
    episodes = np.repeat([episode for episode, *_ in blocks], [len(block) for block in times])
    return Timeline(np.concatenate(times), episodes)


def _interpolated(name: str, series: Series) -> tuple[Floats, float]:
    """A channel unwrapped and with lines between its held readings, and the rows of a reading."""
    values = series.values
    if CHANNELS[name].resample in ("angle", "heading"):
        spread, (low, high) = np.ptp(values), th.WRAPPED_RANGE
        turn = next((turn for turn in _FULL_TURNS if low * turn < spread <= high * turn), None)
        if turn and np.abs(np.diff(values)).max() > low * turn:
            centred = (values + turn / 2) % turn - turn / 2
            values = centred if name == "sideslip" else np.unwrap(values, period=turn)
    changed = values[1:] != values[:-1]
    changes, in_a_row = np.count_nonzero(changed), np.count_nonzero(changed[1:] & changed[:-1])
    if changes <= th.MIN_READINGS or in_a_row > th.HELD_QUANTILE * changes:
        return values, 1.0
    readings = Readings(name, series)
    if readings.usual_rows == 1:
        return values, 1.0
    ends = readings.rows.cumsum()
    starts = ends - readings.rows
    knots = np.union1d(starts, np.maximum(starts, ends - round(readings.usual_rows)))
    return np.interp(np.arange(len(values)), knots, values[knots]), readings.usual_rows


def _downsampled(line: Timeline, rows: list[Floats]) -> Series:
    """Means over about a step, as one series whose values are channels by moments."""
    size = int(1.01 * _STEP_NS / line.period) if line.period else 1  # 1% allows for jitter.
    if size < 2 or len(line) < 2 * size:
        return Series(line, np.array(rows))
    count = len(line) // size
    weights = np.full(size, 1 / size)
    means = np.empty((len(rows), count))
    for mean, row in zip(means, rows, strict=True):
        np.dot(row[: count * size].reshape(count, size), weights, out=mean)
    times = line.time[: count * size].reshape(count, size)
    episodes = line.episode[: count * size].reshape(count, size)
    middles = times[:, 0] + ((times - times[:, :1]) @ weights).astype(np.int64)
    unbroken = times[:, -1] - times[:, 0] < th.MAX_AVERAGED_STEPS * _STEP_NS
    unbroken &= episodes[:, 0] == episodes[:, -1]
    kept = slice(None) if unbroken.all() else unbroken
    return Series(Timeline(middles[kept], episodes[kept, 0]), means[:, kept])
