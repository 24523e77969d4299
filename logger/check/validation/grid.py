"""A run's channels on one coarse time grid, with the same smoothing, so that they compare."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline

_STEP_NS = round(th.STEP_S * 1e9)
_PADDING_CELLS = 10
_FULL_TURNS = (2 * math.pi * math.radians(1), 2 * math.pi, 360.0)
"""One turn of a heading that was converted from degrees twice, once, or not at all."""


class Change(NamedTuple):
    """channel = gain * source, with `shift_s` added to its times."""

    channel: str
    source: str
    gain: float = 1.0
    shift_s: float = 0.0


@dataclass(frozen=True)
class ChannelGrid:
    moments: Timeline
    values: dict[str, Floats]
    """NaN in gaps, near their edges, and in the padding after each unbroken stretch."""
    rates: dict[str, Floats]
    with_gravity: frozenset[str]
    """The accelerations that include gravity."""
    constants: dict[str, float]
    """The channels that never change."""

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]

    @property
    def speed(self) -> Floats | None:
        return self.values.get("vx", self.values.get("speed"))

    @cached_property
    def memo(self) -> dict[str, Floats]:
        """Terms that several relations share."""
        return {}

    def changed(self, changes: tuple[Change, ...]) -> "ChannelGrid":
        values, rates = dict(self.values), dict(self.rates)
        for name, source, gain, shift_s in changes:
            values[name] = gain * _shifted(self.values[source], shift_s)
            rates[name] = gain * _shifted(self.rates[source], shift_s)
        return replace(self, values=values, rates=rates)


def _shifted(values: Floats, seconds: float) -> Floats:
    if not seconds:
        return values
    cells = np.arange(len(values), dtype=np.float64)
    return np.asarray(np.interp(cells - seconds / th.STEP_S, cells, values, np.nan, np.nan))


def build_grid(
    series: Mapping[str, Series], with_gravity: frozenset[str], constants: dict[str, float]
) -> ChannelGrid:
    """`series` must hold no missing value."""
    by_timeline: dict[int, list[str]] = {}
    for name in series:
        by_timeline.setdefault(id(series[name].timeline), []).append(name)
    moments = _cells(max((channel.timeline for channel in series.values()), key=len))
    if not len(moments):
        return ChannelGrid(moments, {}, {}, with_gravity, constants)
    order, blocks = [], []
    for names in by_timeline.values():
        rows = [_unwrapped(series[n].values) if n == "yaw" else series[n].values for n in names]
        blocks.append(_averaged(series[names[0]].timeline, rows).between(moments))
        order += names
    table = np.concatenate(blocks)
    # One flat array is quicker than rows. Each row ends in padding, so none leaks into the next.
    smooth = np.convolve(table.ravel(), [0.25, 0.5, 0.25], "same")
    # With Simpson's weights beside a central difference, a rate and its angle agree closely.
    values = np.convolve(smooth, [1 / 6, 4 / 6, 1 / 6], "same").reshape(table.shape)
    rates = np.convolve(smooth, [0.5 / th.STEP_S, 0, -0.5 / th.STEP_S], "same").reshape(table.shape)
    values[:, :2] = rates[:, :2] = np.nan
    named_values, named_rates = (dict(zip(order, rows, strict=True)) for rows in (values, rates))
    return ChannelGrid(moments, named_values, named_rates, with_gravity, constants)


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


def _unwrapped(yaw: Floats) -> Floats:
    spread, (low, high) = np.ptp(yaw), th.WRAPPED_RANGE
    turn = next((turn for turn in _FULL_TURNS if low * turn < spread <= high * turn), None)
    if turn is None or np.abs(np.diff(yaw)).max() < turn / 2:
        return yaw
    return np.unwrap(yaw, period=turn)


def _averaged(line: Timeline, rows: list[Floats]) -> Series:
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
