"""The offset between two clocks, from a quantity that was recorded on both."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from simlog.logger.signals.fields import Floats
from simlog.logger.signals.series import Series
from simlog.logger.signals.timeline import Timeline

MIN_OVERLAP_S = 5.0
MIN_CORRELATION = 0.9
MAX_MARGIN_S = 0.5
_MIN_SHARE = 0.3
_MAX_POINTS = 2**20
_FINEST_NS = 5_000_000
# An offset is plausible while it leaves at most this much more unexplained than the best one.
_SLACK, _FLOOR = 1.5, 1e-5
_SIGNIFICANT = 5.0


@dataclass(frozen=True)
class Match:
    shift_s: float
    """Added to the second clock, it gives the first."""
    correlation: float
    """Negative where one of the two has the opposite sign."""
    margin_s: float
    """How far the shift can move before the fit is clearly worse."""
    overlap_s: float


class NoMatch(Exception):
    """Says why the signals do not give an offset."""


def match(fixed: Series, moving: Series) -> Match:
    """Slide one signal along the other. Their units, signs and biases do not matter."""
    fixed, moving = fixed.known(), moving.known()
    spans = [int(np.ptp(s.timeline.time)) if len(s.values) > 10 else 0 for s in (fixed, moving)]
    if min(spans) < MIN_OVERLAP_S * 1e9:
        raise NoMatch(f"one has less than {MIN_OVERLAP_S:g} s of it")
    period = min(fixed.timeline.period, moving.timeline.period)
    step = int(max(period, _FINEST_NS, sum(spans) / _MAX_POINTS))
    a, b = _evenly(fixed, step), _evenly(moving, step)
    r, overlap = _correlations(a, b)
    least = max(MIN_OVERLAP_S * 1e9 / step, _MIN_SHARE * min(np.isfinite(x).sum() for x in (a, b)))
    misfit = np.where(overlap >= least, 1 - r * r, 1.0)
    best = int(misfit.argmin())
    peak = float(np.sqrt(max(0.0, 1 - misfit[best])))
    if peak < MIN_CORRELATION:
        raise NoMatch(f"the two do not look alike at any offset (correlation {peak:.2f})")

    # A peak may lie between two steps, so its neighbours say how well a rival could fit.
    around = misfit[max(0, best - 1) : best + 2]
    coarse = max(0.0, float(around.mean() - misfit[best])) / 2
    plausible = np.flatnonzero(misfit <= _SLACK * max(misfit[best], 0) + coarse + _FLOOR)
    margin = max(1, plausible[-1] - plausible[0]) / 2 * step / 1e9
    if margin > MAX_MARGIN_S:
        cause = "it repeats itself" if (np.diff(plausible) > 1).any() else "it changes too little"
        raise NoMatch(f"{cause}, and offsets {2 * margin:.1f} s apart fit alike")
    if len(around) < 3 or around.max() == 1.0:
        raise NoMatch("the two overlap too little")
    lag = best - (len(b) - 1)
    # Two unrelated drives with one bend each are alike too, if never as alike as the same bend.
    features = _independent_samples(a[max(0, lag) : lag + len(b)])
    if peak < 0.995 and np.arctanh(peak) * np.sqrt(max(0.0, features - 3)) < _SIGNIFICANT:
        raise NoMatch(f"too little happens in it to rule out chance (correlation {peak:.2f})")

    curve = around[0] - 2 * around[1] + around[2]
    between = (around[0] - around[2]) / (2 * curve) if curve > 0 else 0.0
    starts = int(fixed.timeline.time[0]) - int(moving.timeline.time[0])
    shift = (starts + round((lag + between) * step)) / 1e9
    signed = float(np.copysign(peak, r[best]))
    return Match(round(shift, 6), signed, float(margin), float(overlap[best]) * step / 1e9)


def _evenly(series: Series, step: int) -> Floats:
    """At even steps, centred and scaled, with NaN in gaps."""
    times = np.arange(series.timeline.time[0], series.timeline.time[-1] + 1, step)
    values = series.between(Timeline(times, np.full(len(times), series.timeline.episode[0])))
    low, high = np.nanquantile(values, [0.001, 0.999])  # One spike must not outweigh the drive.
    if not high > low:
        raise NoMatch("it is constant in one of them")
    values = np.clip(values, low - (high - low) / 2, high + (high - low) / 2)
    return np.asarray((values - np.nanmean(values)) / np.nanstd(values))


def _correlations(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Pearson's r over the samples that both have, and their number, for each lag of `b`."""
    length = len(a) + len(b) - 1
    size = fft.next_fast_len(length, real=True)

    def spectra(x: Floats) -> list[Floats]:
        known = np.nan_to_num(x)
        return [fft.rfft(each, size) for each in (np.isfinite(x) * 1.0, known, known * known)]

    of_a, of_b = spectra(a), spectra(b[::-1])

    def total(power_a: int, power_b: int) -> Floats:
        return np.asarray(fft.irfft(of_a[power_a] * of_b[power_b], size)[:length])

    count = np.maximum(np.rint(total(0, 0)), 1)
    sum_a, sum_b = total(1, 0), total(0, 1)
    spread_a, spread_b = total(2, 0) - sum_a**2 / count, total(0, 2) - sum_b**2 / count
    lively = np.minimum(spread_a, spread_b) > 1e-4 * count
    spread = np.sqrt(np.where(lively, spread_a * spread_b, 1))
    return np.where(lively, (total(1, 1) - sum_a * sum_b / count) / spread, 0), count


def _independent_samples(values: Floats) -> float:
    """A signal's length over the time in which it forgets itself."""
    centred = np.nan_to_num(values - np.nanmean(values))
    echo = fft.irfft(np.abs(fft.rfft(centred, 2 * len(centred))) ** 2)
    return float(len(centred) / np.sum((echo / echo[0]) ** 2))
