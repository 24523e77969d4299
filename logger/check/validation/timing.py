"""Faults of a stream's time: gaps, repeats, jumps, losses and rate."""

from collections.abc import Iterator

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.reporting import report
from simlog.logger.signals.position import FROM_FIX
from simlog.logger.signals.series import Signals, Timing
from simlog.logger.signals.spacing import Spacing
from simlog.logger.signals.timeline import Series
from simlog.schemas.findings import Finding
from simlog.schemas.run import RunManifest


def losses(manifest: RunManifest) -> Iterator[Finding]:
    for stream, info in manifest.streams.items():
        more = info.losses is not None and info.losses.basis == "lower_bound"
        if lost := info.lost_at_least:
            share = lost / (info.rows + lost)
            message = f"{stream} lost {'at least ' if more else ''}{lost:,} messages ({share:.2%})."
            yield report("warning", None, "loss", message)
        elif more:
            message = f"{stream} may have lost messages that could not be counted."
            yield report("warning", None, "loss", message)


def check_timing(signals: Signals, manifest: RunManifest) -> Iterator[Finding]:
    yield from losses(manifest)
    sampled = {
        id(s.timeline)
        for name, s in signals.measured.items()
        if signals.declared[name].resample != "hold"
    }
    # A satellite receiver is slow by nature.
    fast = {id(s.timeline) for name, s in signals.measured.items() if name not in FROM_FIX}
    for stream, line in signals.timelines.items():
        yield from _order(stream, signals.faults[stream])
        if id(line) in sampled and len(spacing := signals.spacing[stream]) > 1:
            for code, message in _spacing(stream, spacing, id(line) in fast):
                yield report("warning", None, code, message)
    yield from _time_column(signals, manifest)
    episodes = max((len(spacing.episodes) for spacing in signals.spacing.values()), default=0)
    if episodes > 1:
        message = f"the clock jumps back, which makes {episodes:,} episodes."
        yield report("note", None, "reset", message)


def _time_column(signals: Signals, manifest: RunManifest) -> Iterator[Finding]:
    """Detect a time column that is the wrong one, or in the wrong unit."""
    lines = signals.spacing
    enough = any(signals.faults[stream].rows > th.NO_TIME_MIN_ROWS for stream in lines)
    if enough and not any(len(line) > 1 and line.period for line in lines.values()):
        message = "no mapped row has a time that advances. Name the time's column under [time]."
        yield report("error", None, "no-time", message)
    motion = [signals.series[n] for n in ("ax", "ay", "yaw_rate") if n in signals.series]
    for stream, line in lines.items():
        time = manifest.mapping.time_of(signals.streams[stream])
        if time is None or time.unit is None or len(line) < th.TIME_UNIT_MIN_ROWS:
            continue
        period_s = line.period / 1e9
        too_slow = period_s > th.DECORRELATION_S and any(
            _is_smooth(series) for series in motion if series.timeline is signals.timelines[stream]
        )
        too_fast = 0 < period_s < 1 / th.TOO_FAST_HZ and len(line) * period_s < th.TOO_BRIEF_S
        if too_slow or too_fast:
            message = (
                f'the time of {stream} seems not to be in "{time.unit}": its rows would be '
                f"{period_s:.3g} s apart. Correct the time's unit in the mapping."
            )
            yield report("error" if too_slow else "warning", None, "time-unit", message)


def _is_smooth(series: Series) -> bool:
    values = series.known().values
    enough = len(values) >= th.TIME_UNIT_MIN_ROWS
    return enough and bool(np.diff(values).var() < th.SMOOTH_VARIANCE_RATIO * values.var())


def _order(stream: str, faults: Timing) -> Iterator[Finding]:
    rows = faults.rows
    for code, count, problem in (
        ("untimed", faults.untimed, "have no time, and give no channel"),
        ("repeat", faults.repeated, "repeat the time of the row before"),
        ("reordered", faults.reordered, "are out of order, and are sorted on reading"),
    ):
        if count:
            message = f"{count:,} of the {rows:,} rows of {stream} {problem}."
            serious = count > th.SERIOUS_ROW_SHARE * rows
            yield report("warning" if serious else "note", None, code, message)


def _spacing(stream: str, line: Spacing, needs_rate: bool) -> Iterator[tuple[str, str]]:
    """The code and message of each fault in the time between rows."""
    if not line.period:
        yield "rate", f"time never advances in {stream}."
        return
    if needs_rate and (rate := 1e9 / line.period) < th.MIN_RATE_HZ:
        yield "rate", f"{stream} runs at {rate:.3g} Hz, too slow for a car's motion."
    jumps = line.gaps[:, 2] > th.TIME_JUMP_S * 10**9
    for code, noun, own in (("gap", "gap", ~jumps), ("time-jump", "time jump", jumps)):
        if len(gaps := line.gaps[own]):
            episode, start, longest = gaps[gaps[:, 2].argmax()].tolist()
            start -= line.episodes[episode].first
            count = f"1 {noun}" if len(gaps) == 1 else f"{len(gaps):,} {noun}s"
            message = (
                f"{stream} has {count} of {gaps[:, 2].sum() / 1e9:,.2f} s in all; the longest "
                f"lasts {longest / 1e9:,.2f} s, from {start / 1e9:.2f} s."
            )
            yield code, message
    regular = line.regular
    if len(regular) >= th.RATE_DRIFT_MIN_ROWS:
        tenths = regular[: len(regular) // 10 * 10].reshape(10, -1)
        rates = 1e9 / np.maximum(tenths.mean(axis=1), 1)
        if rates.max() > th.RATE_DRIFT_RATIO * rates.min():
            between = f"{rates.min():.3g} and {rates.max():.3g} Hz"
            yield "rate", f"the rate of {stream} drifts between {between}."
