"""A run's channels on one coarse grid, smoothed alike, so that physics can compare them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline

STEP_S = 0.1
MOST_CELLS = 36_000
"""Of a longer run, this many are taken in blocks that are spread evenly over it."""

_STEP_NS = round(STEP_S * 1e9)
_BLOCK = 600
_SHORTEST = 15
_SPACER = 10
_TURNS = (2 * math.pi * math.radians(1), 2 * math.pi, 360.0)
"""A whole turn, in a heading that may be in the wrong unit either way."""


class Change(NamedTuple):
    """channel = gain * source, with `shift_s` added to its times."""

    channel: str
    source: str
    gain: float = 1.0
    shift_s: float = 0.0


@dataclass(frozen=True)
class Drive:
    moments: Timeline
    values: dict[str, Floats]
    """NaN in gaps, near their edges, and in the spacer after each unbroken stretch."""
    rates: dict[str, Floats]
    gravity: frozenset[str]
    """The accelerations that feel gravity."""
    constants: dict[str, float] = field(default_factory=dict)
    """The channels that never change."""

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]

    @cached_property
    def memo(self) -> dict[str, Floats]:
        """Terms that several relations share."""
        return {}

    def changed(self, changes: tuple[Change, ...]) -> "Drive":
        values, rates = dict(self.values), dict(self.rates)
        for name, source, gain, shift_s in changes:
            values[name] = gain * shifted(self.values[source], shift_s)
            rates[name] = gain * shifted(self.rates[source], shift_s)
        return replace(self, values=values, rates=rates)


def shifted(values: Floats, seconds: float) -> Floats:
    if not seconds:
        return values
    cells = np.arange(len(values), dtype=np.float64)
    return np.asarray(np.interp(cells - seconds / STEP_S, cells, values, np.nan, np.nan))


def lay_out(
    series: Mapping[str, Series], gravity: frozenset[str], constants: dict[str, float]
) -> Drive:
    """`series` holds no missing value."""
    groups: dict[int, list[str]] = {}
    for name, each in series.items():
        groups.setdefault(id(each.timeline), []).append(name)
    lines = [series[names[0]].timeline for names in groups.values()]
    moments = _cells(max(lines, key=len))
    if not len(moments):
        return Drive(moments, {}, {}, gravity, constants)
    order = [name for names in groups.values() for name in names]
    rows = [_unwrapped(series[n].values) if n == "yaw" else series[n].values for n in order]
    blocks = []
    for line, names in zip(lines, groups.values(), strict=True):
        blocks.append(_averaged(line, rows[: len(names)]).between(moments))
        del rows[: len(names)]
    grid = np.concatenate(blocks)
    # One flat array is quicker than rows, and each row ends in a spacer, so none leaks.
    smooth = np.convolve(grid.ravel(), [0.25, 0.5, 0.25], "same")
    # With Simpson's weights beside a central difference, a rate and its angle agree closely.
    values = np.convolve(smooth, [1 / 6, 4 / 6, 1 / 6], "same").reshape(grid.shape)
    rates = np.convolve(smooth, [0.5 / STEP_S, 0, -0.5 / STEP_S], "same").reshape(grid.shape)
    values[:, :2] = rates[:, :2] = np.nan
    by_name = [dict(zip(order, each, strict=True)) for each in (values, rates)]
    return Drive(moments, by_name[0], by_name[1], gravity, constants)


def _cells(line: Timeline) -> Timeline:
    """The grid covers what was recorded, however long the gaps between are."""
    firsts, lasts = line.stretches(bridge_ns=(_SPACER + 2) * _STEP_NS)
    counts = (line.time[lasts] - line.time[firsts]) // _STEP_NS
    blocks = [
        (int(line.episode[first]), int(line.time[first]), int(count))
        for first, count in zip(
            firsts[counts >= _SHORTEST], counts[counts >= _SHORTEST], strict=True
        )
    ]
    if not blocks or line.period > 5e9:
        return line.where(slice(0))
    if (total := sum(count for *_, count in blocks)) > MOST_CELLS:
        blocks = [
            (episode, start + at * _STEP_NS, min(_BLOCK, count - at))
            for episode, start, count in blocks
            for at in range(0, count, _BLOCK)
        ][:: -(-total // MOST_CELLS)]
    times = [start + np.arange(count + _SPACER) * _STEP_NS for _, start, count in blocks]
    episodes = np.repeat([episode for episode, *_ in blocks], [len(each) for each in times])
    return Timeline(np.concatenate(times), episodes)


def _unwrapped(yaw: Floats) -> Floats:
    spread, steps = np.ptp(yaw), yaw[1:] - yaw[:-1]
    turn = next((turn for turn in _TURNS if 0.8 * turn < spread <= 1.001 * turn), None)
    if turn is None or np.abs(steps).max() < turn / 2:
        return yaw
    return np.unwrap(yaw, period=turn)


def _averaged(line: Timeline, rows: list[Floats]) -> Series:
    """Means over about a step, as one series whose values are channels by moments."""
    size = int(1.01 * _STEP_NS / line.period) if line.period else 1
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
    whole = (episodes[:, 0] == episodes[:, -1]) & (times[:, -1] - times[:, 0] < 4 * _STEP_NS)
    kept = slice(None) if whole.all() else whole
    return Series(Timeline(middles[kept], episodes[kept, 0]), means[:, kept])
