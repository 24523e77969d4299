"""Bringing channels to common moments, each by its own rule."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TypeVar

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import (
    END,
    GAP_PERIODS,
    NEARBY_STEPS,
    START,
    Moment,
    Series,
    Timeline,
)
from simlog.schemas.channels import CHANNELS, Channel
from simlog.schemas.errors import SimlogError, UsageError

MIN_RATE, MAX_RATE = 0.001, 100_000
MAX_ROWS = 200_000_000
_ALWAYS_ALLOWED_ROWS, _MAX_ROWS_PER_SAMPLE = 1_000_000, 1000
LOOKAHEAD = 2
"""In output periods."""
_MAX_STACKED_VALUES = 2**22

Declared = Mapping[str, Channel]
_Ticks = TypeVar("_Ticks", int, Ints)


@dataclass(frozen=True)
class Rate:
    hz: float
    lookahead: int = LOOKAHEAD

    def __post_init__(self) -> None:
        if not MIN_RATE <= self.hz <= MAX_RATE:
            raise UsageError(
                f"a rate of {self.hz:g} Hz is not possible.",
                f"Choose one from {MIN_RATE} to {MAX_RATE}.",
            )

    @property
    def period_ns(self) -> float:
        return 1e9 / self.hz

    @property
    def lookahead_ns(self) -> int:
        return int(self.lookahead * self.period_ns)

    @property
    def reach_ns(self) -> int:
        """No sample that a row draws on lies further from it, but for the next one on each side."""
        from simlog.logger.signals.lowpass import reach_back  # Loads numba.

        return math.ceil(reach_back(self.lookahead) * self.period_ns)

    @property
    def bridge_ns(self) -> float:
        """A hole up to this long is no gap: the low-pass would hide what happened in it."""
        return self.period_ns / 2

    @cached_property
    def exact_period_ns(self) -> Fraction:
        return 10**9 / Fraction(self.hz).limit_denominator(1000)

    def ticks(self, start_ns: int, end_ns: int) -> range:
        """The numbers of the multiples of 1/rate from one moment to another, both included."""
        p, q = self.exact_period_ns.as_integer_ratio()
        return range(-(-start_ns * q // p), end_ns * q // p + 1)

    def moment(self, tick: _Ticks) -> _Ticks:
        """A multiple of 1/rate, to the nearest nanosecond."""
        p, q = self.exact_period_ns.as_integer_ratio()
        return tick * p if q == 1 else tick // q * p + (tick % q * p + q // 2) // q

    def nearest_ticks(self, t_ns: Ints) -> Ints:
        """The inverse of `moment`."""
        p, q = self.exact_period_ns.as_integer_ratio()
        return t_ns // p * q + (t_ns % p * q + p // 2) // p

    def grid(
        self,
        timelines: Iterable[Timeline],
        filtered: bool = True,
        between: tuple[Moment, Moment] = (START, END),
    ) -> Timeline:
        """The multiples of 1/rate at which any of the timelines could give a value.

        Only those from the first moment of `between` until before the second.
        """
        margin = self.lookahead_ns if filtered else 0
        low, high = ((e, self.ticks(time, time).start) for e, time in between)
        spans, samples = set(), 0
        for line in timelines:
            samples += len(line)
            firsts, lasts = line.stretches(self.bridge_ns if filtered else math.inf)
            starts, ends = line.time[firsts].tolist(), line.time[lasts].tolist()
            for episode, start, end in zip(
                line.episode[firsts].tolist(), starts, ends, strict=True
            ):
                span = self.ticks(start + margin, end - margin)
                opens, closes = max((episode, span.start), low), min((episode, span.stop), high)
                if opens[0] == closes[0] == episode:
                    spans.add((episode, opens[1], closes[1]))
        merged: list[list[int]] = []
        for episode, start, stop in sorted(span for span in spans if span[1] < span[2]):
            if merged and merged[-1][0] == episode and start <= merged[-1][2]:
                merged[-1][2] = max(stop, merged[-1][2])
            else:
                merged.append([episode, start, stop])
        episodes, begins, stops = np.array(merged, np.int64).reshape(-1, 3).T
        counts = stops - begins
        self.check_rows(total := int(counts.sum()), samples)
        ticks = np.arange(total) + np.repeat(stops - counts.cumsum(), counts)
        return Timeline(self.moment(ticks), np.repeat(episodes, counts))

    def check_rows(self, total: int, samples: int) -> None:
        limit = min(MAX_ROWS, max(_ALWAYS_ALLOWED_ROWS, _MAX_ROWS_PER_SAMPLE * samples))
        if total > limit:
            raise SimlogError(
                f"{self.hz:g} Hz would give {total:,} rows; the limit for a run of {samples:,} "
                f"samples is {limit:,}.",
                "Choose a lower rate, or check the unit of the run's time.",
            )


@dataclass
class Aligned:
    moments: Timeline
    values: dict[str, Floats]
    latencies_ns: dict[str, int] = field(default_factory=dict)
    """For each filtered channel, the furthest that any row looked ahead, in nanoseconds."""


def on_grid(
    series: dict[str, Series],
    rate: Rate,
    causal: Collection[str] = (),
    declared: Declared = CHANNELS,
) -> Aligned:
    """All channels at the multiples of 1/rate. See `align` for `causal`."""
    return align(series, grid_of(series, rate, declared), rate, causal, declared)


def grid_of(
    series: dict[str, Series],
    rate: Rate,
    declared: Declared,
    between: tuple[Moment, Moment] = (START, END),
) -> Timeline:
    """Where continuous channels have values, or else where any channel has."""
    continuous = {id(s.timeline): s.timeline for n, s in series.items() if declared[n].continuous}
    lines = continuous.values() or [channel.timeline for channel in series.values()]
    return rate.grid(lines, bool(continuous), between)


def at_frames(
    series: dict[str, Series],
    rate: Rate,
    causal: Collection[str] = (),
    declared: Declared = CHANNELS,
) -> Aligned:
    """All channels at each frame. A `causal` speed is its last reading, as in live driving."""
    moments = series["frame"].timeline
    read = {name: series[name] for name in ("speed", "vx") if name in series and name in causal}
    aligned = align(
        {n: s for n, s in series.items() if n not in read}, moments, rate, causal, declared
    )
    for name, channel in read.items():
        covered = np.isfinite(channel.known().between(moments))
        aligned.values[name] = np.where(covered, held(channel, moments), np.nan)
    aligned.values = {name: aligned.values[name] for name in series}
    return aligned


def align(
    series: dict[str, Series],
    moments: Timeline,
    rate: Rate | None,
    causal: Collection[str] = (),
    declared: Declared = CHANNELS,
) -> Aligned:
    """All channels at `moments`: through the low-pass of `rate`, or else interpolated.

    A channel in `causal` uses no sample beyond the look-ahead, and so is held if it is slow.
    """
    aligned = Aligned(moments, {})
    groups: dict[tuple[int, bool], tuple[Timeline, Ints | None, dict[str, Series]]] = {}
    for name, channel in series.items():
        rule = declared[name].resample
        if channel.timeline is moments and (rate is None or rule == "frame"):
            aligned.values[name] = channel.values
        elif rule == "hold":
            aligned.values[name] = _held_while_reported(channel, moments)
        elif rule == "frame":
            aligned.values[name] = channel.between(moments, hold=True)
        elif rate is None:
            known = channel.known()
            between = Series(known.timeline, unwrapped(declared[name], known)).between(moments)
            aligned.values[name] = in_range(
                declared[name], between, known.bounding, keep_turns=False
            )
        else:
            known = channel.known()
            line, key = known.timeline, (id(known.timeline), name in causal)
            cuts = None if known is channel else _unusable_steps(channel, line, rate)
            groups.setdefault(key, (line, cuts, {}))[2][name] = known
    for (_, is_causal), (line, cuts, members) in groups.items():
        from simlog.logger.signals.lowpass import Stretches, lowpass  # Loads numba.

        assert rate is not None
        firsts, lasts = line.stretches(rate.bridge_ns, cuts)
        stretches = Stretches(firsts, lasts, line.time[lasts])
        # A long run's channels go a few at a time, since the filter takes a copy of them.
        names, size = list(members), max(1, _MAX_STACKED_VALUES // max(1, len(line)))
        for start in range(0, len(names), size):
            batch = names[start : start + size]
            stacked = np.array([unwrapped(declared[name], members[name]) for name in batch])
            filtered, latency = lowpass(
                line, stacked, stretches, moments, rate.period_ns, rate.lookahead, is_causal
            )
            for name, values in zip(batch, filtered, strict=True):
                aligned.values[name] = in_range(
                    declared[name], values, members[name].bounding, keep_turns=True
                )
                aligned.latencies_ns[name] = latency
    aligned.values = {name: aligned.values[name] for name in series}
    return aligned


def _unusable_steps(channel: Series, known: Timeline, rate: Rate) -> Ints:
    """The steps of `known` that pass an unusable sample and are longer than the look-ahead.

    A shorter step is bridged like a lost message, since every row in it sees both of its ends.
    """
    unusable_before = np.isinf(channel.values).cumsum()[np.isfinite(channel.values)]
    return np.flatnonzero((np.diff(unusable_before) > 0) & (known.steps > rate.lookahead_ns))


def held(series: Series, moments: Timeline) -> Floats:
    """The last value set, or NaN from an unusable sample until the next good one.

    An episode that never sets a value inherits it, as from a latched topic.
    """
    line, values = series.timeline, series.values
    if not np.isfinite(values).all():
        sampled = ~np.isnan(values)
        line, values = line.where(sampled), np.where(np.isinf(values), np.nan, values)[sampled]
    before = line.last_before(moments)
    for episode, rows in moments.episodes.items():
        if episode not in line.episodes:
            before[rows] = np.searchsorted(line.episode, episode) - 1
    return np.append(values, np.nan)[before]


def _held_while_reported(series: Series, moments: Timeline) -> Floats:
    """`held`, but with no value where a source that reports a changing state has fallen silent.

    Such a source mostly repeats its value. One that sends only changes is silent by design.
    """
    values, known = held(series, moments), series.known()
    line = known.timeline
    samples, changes = len(line), int(np.count_nonzero(known.values[1:] != known.values[:-1]))
    if series.whole is not None:
        samples, changes = series.whole.samples, series.whole.changes
    if samples <= NEARBY_STEPS or not 0 < changes < samples / 2:
        return values
    firsts, lasts = line.stretches()
    ends = line.time[lasts] + int(GAP_PERIODS * line.period)
    spans = zip(
        line.episode[firsts].tolist(), line.time[firsts].tolist(), ends.tolist(), strict=True
    )
    return np.where(moments.within(spans), values, np.nan)


def unwrapped(channel: Channel, series: Series) -> Floats:
    """A channel's values, without the jumps of a whole turn if it is an angle."""
    values = series.values
    if channel.resample == "linear" or len(values) < 2 or np.ptp(series.bounding) <= np.pi:
        return values
    # Whole turns are counted, not summed as floats, so that no rounding builds up.
    turns = np.concatenate(([0], np.rint(np.diff(values) / (2 * np.pi)).cumsum()))
    for rows in series.timeline.episodes.values():
        turns[rows] -= turns[rows.start]
    if series.whole is not None and series.whole.turns is not None:
        (episode, time), before = series.whole.turns
        last = series.timeline.rows_before((episode, time + 1)) - 1
        turns[series.timeline.episodes[episode]] += before - turns[last]
    return values - 2 * np.pi * turns


def in_range(channel: Channel, values: Floats, source: Floats, keep_turns: bool) -> Floats:
    """Resampled values, back in the range that the channel and its `source` samples have."""
    if not len(source):
        return values
    if channel.bounds is not None:
        # The filter may ring past a pedal's stop. A source that is out of range stays visibly so.
        low, high = channel.bounds
        return np.clip(values, min(low, source.min()), max(high, source.max()))
    # Between samples, a heading stays as its source gave it: wrapped, or counting turns.
    wrapped = channel.resample == "heading" and not keep_turns and np.abs(source).max() <= np.pi
    if channel.resample == "angle" or wrapped:
        return values - 2 * np.pi * np.rint(values / (2 * np.pi))
    return values
