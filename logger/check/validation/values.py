"""Faults that show in one channel's own samples: missing, impossible, hit, jumping."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simlog.logger.check.validation.limits import LIMITS
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Finding, Span

Mask = NDArray[np.bool_]

LOCAL_SHARE = 0.25
"""Impossible values in more of a run than this are no accident."""
_HIT = 35.0
_LEAPS = {"vx": (8, 100), "speed": (8, 100), "x": (30, 200), "y": (30, 200)}
"""A step is a jump when it exceeds the first figure plus the second for each second it takes."""
_JOIN_NS = 200_000_000


@dataclass
class Samples:
    """What one channel's samples show."""

    sound: Series
    """Without the missing values and those of local faults."""
    low: float
    high: float
    findings: list[Finding] = field(default_factory=list)
    impossible_share: float = 0.0
    """The share of impossible values, if they are too many to be a local fault."""


def runs_of(mask: Mask) -> tuple[Ints, Ints]:
    """The first and last index of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2] - 1


def spans_of(line: Timeline, bad: Mask, margin_s: float = 0.0) -> list[Span]:
    """The stretches of the bad rows. Close ones are joined, and none crosses an episode's edge."""
    time, episode = line.time[bad], line.episode[bad]
    margin = round(margin_s * 1e9)
    apart = (np.diff(time) > max(_JOIN_NS, 1.5 * line.period, 2 * margin)) | (np.diff(episode) != 0)
    firsts, lasts = np.append(True, apart), np.append(apart, True)
    columns = episode[firsts], time[firsts] - margin, time[lasts] + margin
    return list(zip(*(column.tolist() for column in columns), strict=True))


def local(name: str, code: str, what: str, line: Timeline, spans: list[Span]) -> Finding:
    episode, start, _ = spans[0]
    at = max(0, start - line.time[line.episodes[episode].start]) / 1e9
    seconds = sum(end - begin + line.period for _, begin, end in spans) / 1e9
    where = f"from {at:.2f} s" + (f" of episode {episode}" if len(line.episodes) > 1 else "")
    where = where if len(spans) == 1 else f"in {len(spans):,} stretches, the first {where}"
    message = f"{name} {what} {where}. Datasets leave out these {seconds:.2f} s."
    return Finding(severity="warning", channel=name, code=code, message=message, spans=spans)


def inspect(name: str, series: Series) -> Samples:
    low, high = float(series.values.min()), float(series.values.max())
    samples = Samples(series, low, high)
    if not np.isfinite(low + high):
        samples.findings += _missing(name, series)
        samples.sound = series.known()
    line, values = samples.sound.timeline, samples.sound.values
    if samples.sound is not series:
        samples.low, samples.high = float(values.min()), float(values.max())
    spans: list[Span] = []
    for code, what, bad, margin_s in _accidents(name, samples):
        if (bad := bad & ~line.within(spans)).any():
            samples.findings.append(local(name, code, what, line, spans_of(line, bad, margin_s)))
            if code != "impossible" or not _gradual(values, bad):
                spans += samples.findings[-1].spans
    if spans and (keep := ~line.within(spans)).any():
        samples.sound = Series(line.where(keep), values[keep])
        samples.low, samples.high = float(values[keep].min()), float(values[keep].max())
    return samples


def _gradual(values: Floats, bad: Mask) -> bool:
    """Whether the bad values are the peaks of a signal, which physics may find in a wrong unit."""
    firsts, _ = runs_of(bad)
    steps = np.abs(values[firsts] - values[np.maximum(firsts - 1, 0)])
    return bool(np.median(steps / np.abs(values[firsts])) < 0.5 and np.ptp(values[bad]) > 0)


def _missing(name: str, series: Series) -> Iterator[Finding]:
    line, missing = series.timeline, ~np.isfinite(series.values)
    firsts, lasts = runs_of(missing)
    lengths = lasts - firsts + 1
    # A slow channel in a fast table is empty between its readings, which is no fault.
    usual = np.median(lengths) if len(lengths) > 0.4 * np.count_nonzero(~missing) else 0
    bad = np.isinf(series.values)
    bad[missing] |= np.repeat(lengths > 3.5 * usual, lengths)
    if not CHANNELS[name].continuous or not bad.any():
        return
    what = f"is missing or not finite in {np.count_nonzero(bad):,} samples"
    if lengths.max() > 2:
        bad[missing] &= np.repeat(lengths > 2, lengths)
    if lengths.max() > 2 and bad.any():
        yield local(name, "non-finite", what, line, spans_of(line, bad))
    else:
        message = f"{name} {what}, each short enough to be bridged."
        yield Finding(severity="warning", channel=name, code="non-finite", message=message)


def _accidents(name: str, samples: Samples) -> Iterator[tuple[str, str, Mask, float]]:
    """For each: its code, what the channel does, the rows, and the seconds around them."""
    line, values, unit = samples.sound.timeline, samples.sound.values, CHANNELS[name].unit
    peak = max(-samples.low, samples.high)
    if name in LIMITS and peak > LIMITS[name][1]:
        bad = np.abs(values) > LIMITS[name][1]
        share, marker = float(bad.mean()), np.ptp(values[bad]) == 0
        # A pedal in percent is at rest most of the time, and right only then.
        most = 0.5 if marker else 0.02 if CHANNELS[name].bounds else LOCAL_SHARE
        if share > most or (not marker and is_drawn(values)):
            samples.impossible_share = share
            return
        hit = name in ("ax", "ay") and not marker
        what = f"reaches {peak:,.4g} {unit}".rstrip() + ", beyond any car,"
        yield "impossible", what, bad, 0.5 if hit else 0.0
    if name in ("ax", "ay") and peak > _HIT:
        limit = max(_HIT, 3 * float(np.quantile(np.abs(values), 0.95)))
        yield "hit", f"leaps to {peak:,.0f} {unit}, as in a collision,", np.abs(values) > limit, 0.5
    if name in _LEAPS and samples.high - samples.low > (least := _LEAPS[name][0]):
        steps = np.abs(values[1:] - values[:-1])
        if steps.max() > least:
            leaps = (steps > least + _LEAPS[name][1] * line.steps / 1e9) & ~line.breaks()
            if 0 < np.count_nonzero(leaps) <= 0.01 * np.count_nonzero(steps):
                what = f"jumps by {steps[leaps].max():,.0f} {unit} in one step"
                yield "jump", what, np.append(leaps, False) | np.append(False, leaps), 0.3


def update_period(series: Series) -> float:
    """Seconds between new readings. A slow sensor's may be repeated in a fast table."""
    changes = np.flatnonzero(series.values[1:] != series.values[:-1])
    rows = float(np.median(np.diff(changes))) if len(changes) > 1 else 1.0
    return rows * series.timeline.period / 1e9


def is_drawn(values: Floats) -> bool:
    """Whether these are a few straight lines, like a counter or a ramp that levels off."""
    steps = np.diff(values)
    sizes = np.abs(steps[steps != 0])
    if not len(sizes) or sizes.max() > 5 * (usual := np.median(sizes)):
        return False
    return bool(np.count_nonzero(np.abs(np.diff(steps)) > 1e-4 * usual) < min(9, len(sizes) / 4))


def is_test_signal(values: Floats) -> bool:
    """Whether these are straight lines, one pure sine or white noise."""
    steps = np.diff(values[:: max(1, len(values) // 2000)])
    if len(steps) < 8 or is_drawn(values):
        return True
    middle, around = steps[1:-1], steps[2:] + steps[:-2]
    factor = np.median(around[middle != 0] / middle[middle != 0]) if middle.any() else 0.0
    pure = np.quantile(np.abs(around - factor * middle), 0.9) <= 1e-6 * np.abs(steps).mean()
    return bool(
        (pure and np.count_nonzero(steps) > len(steps) / 2)
        or np.diff(values).var() > 1.5 * values.var()
    )
