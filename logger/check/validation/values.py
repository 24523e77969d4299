"""Faults that show in one channel's own samples: missing or impossible values, hits and jumps."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from simlog.logger.arrays import flagged_slices
from simlog.logger.check import thresholds as th
from simlog.logger.check.reporting import LEFT_OUT, quantity, report
from simlog.logger.check.validation.excursions import Mask, Readings, excursions, has_step
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import GAP_PERIODS, Series, Timeline
from simlog.schemas.channels import CHANNELS, Channel
from simlog.schemas.findings import Finding, Span

Outliers = tuple[str, str, Mask, float]
"""A code, a description, the rows, and the margin around them in seconds."""


@dataclass
class ValueCheck:
    """The result of checking one channel's samples."""

    valid: Series
    """Without the missing values and those of local faults."""
    low: float
    high: float
    findings: list[Finding] = field(default_factory=list)
    impossible_share: float = 0.0
    """The share of impossible values, if they are too many to be a local fault."""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def keep(self, valid: Series) -> None:
        self.valid = valid
        self.low, self.high = float(valid.values.min()), float(valid.values.max())


def _spans(line: Timeline, bad: Mask, margin_s: float) -> list[Span]:
    """The stretches of the bad rows. Close ones are joined, and none crosses an episode's edge."""
    time, episode, margin = line.time[bad], line.episode[bad], round(margin_s * 1e9)
    join_ns = max(th.JOIN_S * 1e9, th.JOIN_PERIODS * line.period, 2 * margin)
    apart = (np.diff(time) > join_ns) | (np.diff(episode) != 0)
    firsts, lasts = np.append(True, apart), np.append(apart, True)
    columns = episode[firsts], time[firsts] - margin, time[lasts] + margin
    return list(zip(*(column.tolist() for column in columns), strict=True))


def report_local(
    name: str,
    code: str,
    problem: str,
    line: Timeline,
    bad: Mask,
    margin_s: float = 0.0,
    masks: bool = True,
) -> Finding:
    """A warning that masks the `bad` rows, and a margin around them."""
    spans = _spans(line, bad, margin_s)
    episode, start, _ = spans[0]
    where = f"from {max(0, start - line.starts[episode]) / 1e9:.2f} s"
    if len(line.starts) > 1:
        where += f" of episode {episode}"
    if len(spans) > 1:
        where = f"in {len(spans):,} stretches, the first {where}"
    seconds = sum(end - begin + line.period for _, begin, end in spans) / 1e9
    if not masks:
        return report("warning", name, code, f"{name} {problem} {where}, for {seconds:.2f} s.")
    message = f"{name} {problem} {where}. {LEFT_OUT} {seconds:.2f} s."
    return Finding(severity="warning", channel=name, code=code, message=message, spans=spans)


def report_impossible(name: str, check: ValueCheck) -> Finding:
    """For a channel with too many impossible values to mask."""
    message = (
        f"{name} reaches {quantity(name, max(check.low, check.high, key=abs))}, and "
        f"{check.impossible_share:.0%} of it is beyond the {quantity(name, th.LIMITS[name].peak)} "
        "of any car. Check its field and unit."
    )
    certain = check.impossible_share > th.LOCAL_SHARE or bool(CHANNELS[name].bounds)
    is_error = certain and not is_test_signal(check.valid.values)
    return report("error" if is_error else "warning", name, "impossible", message)


def check_values(name: str, series: Series) -> ValueCheck:
    check = ValueCheck(series, float(series.values.min()), float(series.values.max()))
    if not np.isfinite(check.low + check.high):
        check.findings += missing_values(CHANNELS[name], series)
        check.keep(series.known())
    if _is_interleaved(name, check.valid.values):
        message = f"{name} alternates between two signals, as when two sensors share a topic."
        check.findings.append(report("error", name, "mixed", message))
    for find in (_rescaled, _impossible, _hits, _excursions, _jumps):
        if check.impossible_share or (outliers := find(name, check)) is None:
            continue
        code, problem, bad, margin_s = outliers
        line, values = check.valid.timeline, check.valid.values
        check.findings.append(report_local(name, code, problem, line, bad, margin_s))
        good = ~line.within(check.findings[-1].spans)
        if good.any() and (code != "impossible" or not _gradual(values, bad)):
            check.keep(Series(line.where(good), values[good]))
    return check


def _is_interleaved(name: str, values: Floats) -> bool:
    """Whether a sample is much nearer to the next but one than to the next, all the time."""
    stride = len(values) // th.INTERLEAVED_SAMPLES
    if stride < 2 or not CHANNELS[name].continuous:
        return False
    first = values[:-2:stride]
    near, far = np.abs(values[1:-1:stride] - first), np.abs(values[2::stride] - first)
    mostly = np.count_nonzero(near > th.INTERLEAVED_RATIO * far) > th.INTERLEAVED_SHARE * len(first)
    return bool(mostly and far.any() and near.mean() > first.std() / th.INTERLEAVED_RATIO)


def _gradual(values: Floats, bad: Mask) -> bool:
    """Whether the bad values are a signal's own peaks, which the diagnosis of a unit needs."""
    firsts, _ = flagged_slices(bad).T
    steps = np.abs(values[firsts] - values[np.maximum(firsts - 1, 0)]) / np.abs(values[firsts])
    usual = np.median(steps) < th.GRADUAL_STEP_SHARE or len(firsts) > th.MIN_READINGS
    return bool(usual and np.ptp(values[bad]) > 0)


def missing_values(channel: Channel, series: Series) -> Iterator[Finding]:
    name, missing = channel.name, ~np.isfinite(series.values)
    lengths = np.diff(flagged_slices(missing)).ravel()
    # A slow channel in a fast table is empty between its readings, which is no fault.
    sparse = len(lengths) > th.SPARSE_HOLES_PER_VALUE * np.count_nonzero(~missing)
    usual = np.median(lengths) if sparse else 0
    bad = np.isinf(series.values)
    bad[missing] |= np.repeat(lengths > GAP_PERIODS * usual, lengths)
    if not channel.continuous or not bad.any():
        return
    problem = f"is missing or not finite in {np.count_nonzero(bad):,} samples"
    bad[missing] &= np.repeat(lengths > th.BRIDGED_ROWS, lengths)
    if bad.any():
        yield report_local(name, "non-finite", problem, series.timeline, bad)
    else:
        message = f"{name} {problem}, each short enough to be bridged."
        yield report("warning", name, "non-finite", message)


def _rescaled(name: str, check: ValueCheck) -> Outliers | None:
    """The shorter side of a lone step by the factor between two units, or the negative side."""
    values, reach = check.valid.values, th.REACH.get(name)
    if name not in th.STEP_FACTORS or not reach or check.high - check.low <= reach.at_once:
        return None
    if not has_step(values, reach):
        return None
    readings = Readings(name, check.valid)
    levels, found = readings.values, []
    for factor in th.STEP_FACTORS[name]:
        ratios = levels[1:] / levels[:-1] + 0j
        errors = np.fmin(*(np.abs(np.log(r / factor)) for r in (ratios, 1 / ratios)))
        near = errors < th.STEP_FACTOR_ERROR * abs(np.log(factor + 0j))
        for step in np.flatnonzero(near & readings.beyond(reach)):
            gain = factor if abs(levels[step + 1]) > abs(levels[step]) else 1 / factor
            before = levels[max(0, step - th.NEARBY_STEPS) : step + 1]
            after = levels[step + 1 : step + 2 + th.NEARBY_STEPS] / gain
            nearby = np.abs(np.append(np.diff(before), np.diff(after))).max(initial=0)
            # A sensor's code for no value is left by another such step, or never.
            goes_on = min(len(before), len(after)) > 1 and nearby < abs(after[0]) / 2
            if goes_on and abs(after[0] - before[-1]) <= th.STEP_REMAINDER * nearby:
                found.append((readings.rows[: step + 1].sum(), gain))
    if len(found) != 1:
        return None
    ((row, gain),), rows = found, np.arange(len(values))
    if gain < 0:
        bad = (rows >= row) == (values[row] < 0)
        return "sign", "changes its sign in one step, and is negative", bad, 0.0
    elapsed = np.append(0, check.valid.timeline.steps.clip(0).cumsum())
    bad, gain = (rows >= row, gain) if 2 * elapsed[row] >= elapsed[-1] else (rows < row, 1 / gain)
    return "unit", f"changes its unit in one step, and is {gain:.3g} times as large", bad, 0.0


def _impossible(name: str, check: ValueCheck) -> Outliers | None:
    if name not in th.LIMITS or check.peak <= th.LIMITS[name].peak:
        return None
    values = check.valid.values
    bad = np.abs(values) > th.LIMITS[name].peak
    share, is_code = float(bad.mean()), np.ptp(values[bad]) == 0
    if is_code:
        local = share <= th.LOCAL_SHARE or (share < 1 and np.ptp(values[~bad]) > 0)
    else:
        limit = th.LOCAL_SHARE_OF_PEDAL if CHANNELS[name].bounds else th.LOCAL_SHARE
        local = share <= limit and not is_ramp(values)
    if not local:
        check.impossible_share = share
        return None
    margin_s = th.HIT_MARGIN_S if name in ("ax", "ay") and not is_code else 0.0
    return "impossible", f"reaches {quantity(name, check.peak)}, beyond any car,", bad, margin_s


def _excursions(name: str, check: ValueCheck) -> Outliers | None:
    if (bad := excursions(name, check.valid, check.low, check.high)) is None:
        return None
    level = quantity(name, float(check.valid.values[bad.argmax()]))
    return "jump", f"jumps to {level}, like a sensor's code for no value,", bad, 0.0


def _hits(name: str, check: ValueCheck) -> Outliers | None:
    if name not in ("ax", "ay") or check.peak <= th.HIT_ACCELERATION:
        return None
    sizes = np.abs(check.valid.values)
    bad = sizes > max(th.HIT_ACCELERATION, th.HIT_RATIO * np.quantile(sizes, th.HIT_QUANTILE))
    problem = f"spikes to {quantity(name, check.peak)}, as in a collision,"
    return ("hit", problem, bad, th.HIT_MARGIN_S) if bad.any() else None


def _jumps(name: str, check: ValueCheck) -> Outliers | None:
    """Steps from which the channel does not return, as when a simulator puts the car back."""
    if (reach := th.JUMPS.get(name)) is None or not has_step(check.valid.values, reach):
        return None
    readings = Readings(name, check.valid)
    jumps = readings.beyond(reach)
    if not 0 < np.count_nonzero(jumps) <= th.JUMP_MAX_SHARE * len(jumps):
        return None
    bad = np.zeros(len(check.valid.values), bool)
    after = readings.rows.cumsum()[:-1][jumps]
    bad[after - 1] = bad[after] = True
    problem = f"jumps by {quantity(name, np.abs(readings.steps[jumps]).max())} in one step"
    return "jump", problem, bad, th.JUMP_MARGIN_S


def is_ramp(values: Floats) -> bool:
    """Whether the signal is a few straight lines, like a counter or a ramp that levels off."""
    steps = np.diff(values)
    sizes = np.abs(steps[steps != 0])
    if not len(sizes):
        return False
    median = np.median(sizes)
    if sizes.max() > th.RAMP_STEP_RATIO * median:
        return False
    corners = np.count_nonzero(np.abs(np.diff(steps)) > th.RAMP_CORNER_RATIO * median)
    return bool(corners < min(th.RAMP_MAX_CORNERS, th.RAMP_CORNER_SHARE * len(sizes)))


def is_test_signal(values: Floats) -> bool:
    """Whether the signal is straight lines, one pure sine or white noise."""
    min_rows, thinned_rows = th.TEST_SIGNAL_ROWS
    steps = np.diff(values[:: max(1, len(values) // thinned_rows)])
    if len(steps) < min_rows or is_ramp(values):
        return True
    # In a sine, the sum of each sample's neighbours is a fixed multiple of that sample.
    middle, around = steps[1:-1], steps[2:] + steps[:-2]
    factor = np.median(around[middle != 0] / middle[middle != 0]) if middle.any() else 0.0
    error = np.quantile(np.abs(around - factor * middle), th.SINE_QUANTILE)
    if error <= th.SINE_ERROR * np.abs(steps).mean() and np.count_nonzero(steps) > len(steps) / 2:
        return True
    return bool(np.diff(values).var() > th.NOISE_VARIANCE_RATIO * values.var())
