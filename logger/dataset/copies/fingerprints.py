"""A fingerprint: what is kept of a stretch of driving, to recognise it in another run.

It has two parts for each of a few channels. The trace is the channel, smoothed, at 5 Hz. The keys
are hashes of eight successive samples, of which only local minima are kept (winnowing: Schleimer,
Wilkerson and Aiken, 2003), so that a copy keeps the same ones wherever it starts and ends.

Datasets and models store fingerprints, so the way in which they are made is part of those formats.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import CHANNELS
from simlog.schemas.tags import TagValue

STEP_NS = 200_000_000
"""Between the points of a trace. The first is at the fingerprint's start."""
FRAME = "frame"
"""In a fingerprint, this channel is the brightness of the pictures."""

_PREFERRED = (
    *("yaw_rate", "ay", "vx", "speed", "steering_wheel_angle", "steering_input"),
    *("road_wheel_angle", "ax", "throttle", "roll", "sideslip"),
)
_UNSUITED = (
    *("yaw", "course", "latitude", "longitude"),  # They wrap, or need over 32 bits.
    *(name for name, channel in CHANNELS.items() if not channel.continuous),
)
_MAX_CHANNELS = 8
_PAUSE_NS = 30 * 10**9  # After a longer one, a new fingerprint starts.
_MAX_POINTS_PER_SAMPLE = 50  # A slower channel gets no trace.

_BINS_PER_STEP, _BIN_NS = 4, STEP_NS // 4
_WINDOW = np.hanning(22)[1:-1] / np.hanning(22).sum()  # Over the bins of one second.
_NOISE_BANDWIDTH_HZ = float(_WINDOW @ _WINDOW) * 1e9 / _BIN_NS
_BRIDGE_NS = 250_000_000  # A trace is drawn across a hole of up to this length.

_SHINGLE_VALUES = 8
_WINNOW_NS = 500_000_000  # A key is the least of the hashes this far before and after it.
_PREDICTION_POINTS = 200
_PREDICTION_ORDER = 7  # A ramp takes one coefficient, and each sine two.

Hashes = NDArray[np.uint64]
SIGN_BIT = np.uint64(1)
"""A key's only bit that a mirror changes: the sign of its last sample."""


@dataclass(frozen=True, slots=True)
class ChannelPrint:
    trace: NDArray[np.float32]
    """NaN where the channel has no samples."""
    noise: float
    """The standard deviation that noise and rounding leave in the trace."""
    keys: Hashes
    key_times: Ints
    """In nanoseconds from the fingerprint's start."""


@dataclass(frozen=True, slots=True, eq=False)
class Fingerprint:
    """Of one episode of a run, or of its part between two long pauses."""

    run: str
    episode: int
    start_ns: int
    end_ns: int
    channels: dict[str, ChannelPrint]
    friction: tuple[float, float] | None
    """The least and the greatest `mu`."""
    swept: bool
    """Whether a sweep drove it, so that it is known to be no altered copy of another such run."""
    synthetic: bool
    """Whether each channel is only a constant, a ramp or a few sines."""
    tags: dict[str, TagValue]
    exported_from: int | None = None
    """As in its run's manifest."""

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


def make_fingerprints(
    run: str,
    series: Mapping[str, Series],
    swept: bool,
    tags: dict[str, TagValue],
    exported_from: int | None = None,
    before: Fingerprint | None = None,
) -> list[Fingerprint]:
    """A run's fingerprints, from its channels at their own times.

    A trace that overlaps that of `before`, from the previous window, gets its points in step.
    """
    usable = [name for name in series if name not in _UNSUITED]
    names = [name for name in dict.fromkeys((*_PREFERRED, *usable)) if name in usable]
    names = names[:_MAX_CHANNELS] + [name for name in series if name == FRAME]
    known = {name: series[name].known() for name in names}
    fingerprints = []
    for episode, start_ns, end_ns in _extents(known):
        if (
            before is not None
            and before.episode == episode
            and before.start_ns < start_ns <= before.end_ns
        ):
            start_ns -= (start_ns - before.start_ns) % STEP_NS
        channels, synthetic = {}, not swept
        for name, channel in known.items():
            rows = channel.timeline.rows_between(episode, start_ns, end_ns)
            if rows.stop - rows.start < _SHINGLE_VALUES:
                continue
            # Copies may keep other frames, so brightness gives keys only if nothing else can.
            keyed = name != FRAME or len(known) == 1
            channels[name] = _channel_print(channel, rows, start_ns, end_ns, keyed)
            if synthetic and not (name in ("speed", "sideslip") and "vy" in series):
                synthetic = _is_synthetic(channel.values[rows])
        friction = _friction(series["mu"], episode) if "mu" in series else None
        facts = friction, swept, synthetic, tags, exported_from
        fingerprints.append(Fingerprint(run, episode, start_ns, end_ns, channels, *facts))
    return fingerprints


def _extents(known: Mapping[str, Series]) -> Iterator[tuple[int, int, int]]:
    """The episode, start and end of each stretch in which any channel has samples."""
    spans: set[tuple[int, int, int]] = set()
    for line in {id(channel.timeline): channel.timeline for channel in known.values()}.values():
        firsts, lasts = line.stretches(_PAUSE_NS)
        ends = line.episode[firsts], line.time[firsts], line.time[lasts]
        spans.update(zip(*(column.tolist() for column in ends), strict=True))
    merged: list[tuple[int, int, int]] = []
    for episode, start, end in sorted(spans):
        if merged and merged[-1][0] == episode and start <= merged[-1][2] + _PAUSE_NS:
            merged[-1] = episode, merged[-1][1], max(end, merged[-1][2])
        else:
            merged.append((episode, start, end))
    return iter(merged)


def _friction(mu: Series, episode: int) -> tuple[float, float] | None:
    values = mu.values[mu.timeline.episodes.get(episode, slice(0, 0))]
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if len(values) else None


def _channel_print(
    channel: Series, rows: slice, start_ns: int, end_ns: int, keyed: bool
) -> ChannelPrint:
    time, values = channel.timeline.time[rows], channel.values[rows]
    time.flags.writeable = values.flags.writeable = False  # So that numba compiles for one type.
    period_ns, points = channel.timeline.period, (end_ns - start_ns) // STEP_NS + 1
    if points > _MAX_POINTS_PER_SAMPLE * len(time):
        points = 0
    trace = _trace(time, values, start_ns, points, max(2.5 * period_ns, _BRIDGE_NS), _WINDOW)
    white, rounding = _noise(time, values)
    noise = math.hypot(white * math.sqrt(min(1, _NOISE_BANDWIDTH_HZ * period_ns / 1e9)), rounding)
    keys, key_times = _keys(time, values if keyed else values[:0])
    return ChannelPrint(trace, noise, keys, key_times - start_ns)


@compiled()
def _trace(
    time: Ints, values: Floats, start_ns: int, points: int, max_step_ns: float, window: Floats
) -> NDArray[np.float32]:
    """The straight lines between samples, averaged over each bin, and the bins over a window."""
    integrals = np.full(points * _BINS_PER_STEP, np.nan)  # Up to each bin's start.
    area = 0.0
    for row in range(1, len(time)):
        begin, length = time[row - 1] - start_ns, time[row] - time[row - 1]
        first, rise = values[row - 1] - values[0], values[row] - values[row - 1]
        if 0 < length <= max_step_ns:
            stop = min(len(integrals), (begin + length) // _BIN_NS + 1)
            for edge in range(-(-begin // _BIN_NS), stop):
                part = edge * _BIN_NS - begin
                integrals[edge] = area + part * (first + 0.5 * rise * part / length)
        area += length * (first + 0.5 * rise)
    trace = np.full(points, np.nan, np.float32)
    for point in range(points):
        low = point * _BINS_PER_STEP - len(window) // 2
        if 0 <= low < len(integrals) - len(window):
            total = 0.0
            for offset in range(len(window)):
                total += window[offset] * (integrals[low + offset + 1] - integrals[low + offset])
            if abs(total) < 1e30:
                trace[point] = values[0] + total / _BIN_NS
    return trace


@compiled(error_model="numpy")
def _noise(time: Ints, values: Floats) -> tuple[float, float]:
    """The standard deviations of white noise, and of rounding to the smallest step."""
    squares, quantum = 0.0, np.inf
    for row in range(1, len(time) - 1):
        step, chord = values[row] - values[row - 1], values[row + 1] - values[row - 1]
        share = (time[row] - time[row - 1]) / max(1, time[row + 1] - time[row - 1])
        squares += (step - share * chord) ** 2
        if step != 0:
            quantum = min(quantum, abs(step))
    # A sample's distance from the chord of its neighbours has 1.5 times the variance of the noise.
    white = math.sqrt(squares / (1.5 * (len(time) - 2)))
    return white, (quantum / math.sqrt(12) if quantum < np.inf else 0.0)


@compiled()
def _keys(time: Ints, values: Floats) -> tuple[Hashes, Ints]:
    """By a rolling hash of the magnitudes, which skips repeated ones.

    Besides the local minima, each hash is kept that is less than all before it or all after it.
    So two runs share a key however briefly the end of one overlaps the start of the other.
    """
    hashes, rows = np.empty(len(values), np.uint64), np.empty(len(values), np.int64)
    single = np.empty(1, np.float32)  # A copy may have passed through 32-bit fields.
    bits = single.view(np.uint32)
    golden, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)  # Fibonacci hashing.
    shingle, previous = np.uint64(0), np.float32(np.inf)
    count = changes = 0
    for row in range(len(values)):
        single[0] = abs(values[row])
        if single[0] == previous:
            continue
        previous = single[0]
        mixed = np.uint64(bits[0]) * golden
        shingle = (shingle << np.uint64(64 // _SHINGLE_VALUES)) + (mixed ^ (mixed >> half))
        changes += 1
        if changes >= _SHINGLE_VALUES:
            hashes[count], rows[count] = (shingle ^ (shingle >> half)) * golden & ~SIGN_BIT, row
            count += 1

    kept, times = np.zeros(count, np.bool_), time[rows[:count]]
    least_before = least_after = np.uint64(0xFFFFFFFFFFFFFFFF)
    for index in range(count):
        if hashes[index] < least_before:
            least_before, kept[index] = hashes[index], True
        if hashes[count - 1 - index] < least_after:
            least_after, kept[count - 1 - index] = hashes[count - 1 - index], True
    index = 0
    while index < count:
        other = index + 1
        while other < count and times[other] - times[index] <= _WINNOW_NS:
            if hashes[other] < hashes[index]:
                break
            other += 1
        else:
            before = index - 1
            while before >= 0 and times[index] - times[before] <= _WINNOW_NS:
                if hashes[before] <= hashes[index]:
                    break
                before -= 1
            else:
                kept[index] = True
        index = other  # Those that were passed over are no less than this one, and near it.
    signs = (values[rows[:count][kept]] < 0).astype(np.uint64)
    return hashes[:count][kept] | signs, times[kept]


def _is_synthetic(values: Floats) -> bool:
    """Whether linear prediction gives each step exactly."""
    steps = np.diff(values[:: max(1, len(values) // _PREDICTION_POINTS)])
    if len(steps) < 4 * _PREDICTION_ORDER or not steps.any() or not np.isfinite(steps).all():
        return not steps.any()
    windows = np.lib.stride_tricks.sliding_window_view(steps, _PREDICTION_ORDER + 1)
    history, following = windows[:, :-1], windows[:, -1]
    coefficients = np.linalg.lstsq(history, following, rcond=None)[0]
    return bool(np.abs(history @ coefficients - following).max() <= 1e-8 * np.abs(steps).max())
