"""Faults of a stream's time: gaps, repeats, jumps, losses and rate."""

from collections.abc import Iterator

import numpy as np

from simlog.logger.signals.series import Signals, Timing
from simlog.logger.signals.timeline import Timeline
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Finding, Severity
from simlog.schemas.run import RunManifest

_SERIOUS_SHARE = 0.01
_JUMP_NS = 3600 * 10**9
_SLOW_HZ = 4.5
_FAST_HZ = 9000
_FORGETS_NS = 4 * 10**9
"""After this long, a car's turning has little to do with what it was."""


def _finding(serious: bool, code: str, message: str) -> Finding:
    severity: Severity = "warning" if serious else "note"
    return Finding(severity=severity, code=code, message=message)


def losses(manifest: RunManifest) -> Iterator[Finding]:
    for stream, info in manifest.streams.items():
        if info.lost:
            share = info.lost / (info.rows + info.lost)
            yield _finding(True, "loss", f"{stream} lost {info.lost:,} messages ({share:.2%}).")


def check_timing(signals: Signals, manifest: RunManifest) -> Iterator[Finding]:
    yield from losses(manifest)
    sampled = {
        id(s.timeline) for name, s in signals.series.items() if CHANNELS[name].resample != "hold"
    }
    for stream, line in signals.timelines.items():
        yield from _order(stream, signals.faults[stream], manifest.streams[stream].rows)
        if id(line) in sampled:
            yield from _spacing(stream, line)
    yield from _time_as_a_whole(signals, manifest)
    episodes = max((len(line.episodes) for line in signals.timelines.values()), default=0)
    if episodes > 1:
        yield _finding(False, "reset", f"the clock jumps back, which makes {episodes:,} episodes.")


def _time_as_a_whole(signals: Signals, manifest: RunManifest) -> Iterator[Finding]:
    """A time column that is the wrong one, or in the wrong unit."""
    lines = signals.timelines
    many = any(manifest.streams[stream].rows > 10 for stream in lines)
    if many and not any(len(line) > 1 and line.period for line in lines.values()):
        message = "no mapped row has a time that advances. Name the time's column under [time]."
        yield Finding(severity="error", code="no-time", message=message)
    turning = [signals.series[n] for n in ("ax", "ay", "yaw_rate") if n in signals.series]
    for stream, line in lines.items():
        time = manifest.mapping.time_of(stream)
        if time is None or time.unit is None or len(line) < 100 or not line.period:
            continue
        own = [each.known().values for each in turning if each.timeline is line]
        smooth = any(len(v) > 99 and np.diff(v).var() < 0.1 * v.var() for v in own)
        slow = smooth and line.period > _FORGETS_NS
        if slow or (line.period < 1e9 / _FAST_HZ and len(line) * line.period < 5e9):
            yield Finding(
                severity="error" if slow else "warning",
                code="time-unit",
                message=f'the time of {stream} seems not to be in "{time.unit}": its rows would be '
                f"{line.period / 1e9:.3g} s apart. Correct the time's unit in the mapping.",
            )


def _order(stream: str, faults: Timing, rows: int) -> Iterator[Finding]:
    for code, count, what in (
        ("untimed", faults.untimed, "have no time, and give no channel"),
        ("repeat", faults.repeated, "repeat the time of the row before"),
        ("reordered", faults.reordered, "are out of order, and are sorted on reading"),
    ):
        if count:
            message = f"{count:,} of the {rows:,} rows of {stream} {what}."
            yield _finding(count > _SERIOUS_SHARE * rows, code, message)


def _spacing(stream: str, line: Timeline) -> Iterator[Finding]:
    if len(line) < 2:
        return
    if not line.period:
        yield _finding(True, "rate", f"time never advances in {stream}.")
        return
    rate = 1e9 / line.period
    if rate < _SLOW_HZ:
        yield _finding(
            True, "rate", f"{stream} runs at {rate:.3g} Hz, too slow for a car's motion."
        )
    if line.even:
        return
    steps, broken = line.steps, line.breaks()
    holes = np.flatnonzero(broken & (steps > 0))
    leaps = steps[holes] > _JUMP_NS
    for code, rows in (("gap", holes[~leaps]), ("time-jump", holes[leaps])):
        if len(rows):
            worst = rows[steps[rows].argmax()]
            start = line.time[line.episodes[int(line.episode[worst])].start]
            what = f"{len(rows):,} {code.replace('-', ' ')}{'s' * (len(rows) > 1)}"
            yield _finding(
                True,
                code,
                f"{stream} has {what} of {steps[rows].sum() / 1e9:,.2f} s in all; the longest "
                f"lasts {steps[worst] / 1e9:,.2f} s, "
                f"from {(line.time[worst] - start) / 1e9:.2f} s.",
            )
    usual = steps[~broken]
    if len(usual) >= 200:
        tenths = 1e9 / np.maximum(usual[: len(usual) // 10 * 10].reshape(10, -1).mean(axis=1), 1)
        if tenths.max() > 1.5 * tenths.min():
            between = f"{tenths.min():.3g} and {tenths.max():.3g} Hz"
            yield _finding(True, "rate", f"the rate of {stream} wanders between {between}.")
