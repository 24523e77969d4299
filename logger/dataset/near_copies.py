"""Finding copies of one drive that were resampled, rounded, or given noise or a bias.

Such a copy shares no value with its original, but has the same shape. So, as in audio
fingerprinting (Wang, 2003), each run is reduced to landmarks: four successive swings between the
turning points of a smoothed channel. Two runs that share many are a candidate pair. They are
aligned in time, and are copies if no channel differs by more than its noise and a few percent.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simlog.logger.compiling import compiled
from simlog.logger.dataset.copies import rows_in
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.resample import Aligned, Rate, align
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Span

_MIN_SWING = {
    "yaw_rate": 0.02,
    "ay": 0.3,
    "vx": 0.3,
    "steering_wheel_angle": 0.05,
    "road_wheel_angle": 0.004,
    "steering_input": 0.01,
    "speed": 0.3,
    "ax": 0.3,
    "roll": 0.003,
    "sideslip": 0.003,
    "throttle": 0.05,
}
"""In SI. The first `_MAX_CHANNELS` channels that swing by this much give a run's landmarks."""
_MAX_CHANNELS = 3
_TURNS = 5  # The successive turning points that make a landmark.
_MIN_SWING_STD = 0.4  # A swing must also exceed this share of its channel's standard deviation.
_MIN_SWING_RATIO = 1.25  # Equal swings are a slalom or a test signal, which any run may have.
_CHANNEL, _EPISODE, _TIME_NS, _LENGTH_S, _SWINGS, _COLUMNS = 0, 1, 2, 3, 4, 8
"""A landmark's columns. The four swings are the last."""
FEW_LANDMARKS = 12  # A copy may have lost all of so few.

_NEIGHBOURS = 6
_MIN_SHARED = 0.05  # Of the landmarks of the run that has fewer.
_MAX_CANDIDATES = 3  # For each run.
_TOLERANCE = 0.05  # Of a swing, or of a channel's standard deviation.
_YEAR_2001_NS = 10**18

_LOW_PASS = Rate(4)
_STEP_NS, _REACH_NS = 10**8, 30 * 10**9  # Two runs are compared at these steps around an anchor.
_MIN_STEPS = 60
_NOISE_MARGIN = 1.5
_MAX_BIAS = 0.03  # Of the mean of a speed or a friction. Other channels may have any bias.


class Anchor(NamedTuple):
    """A time in one run, which corresponds to a time in another."""

    episode: int
    t_ns: int


Candidate = tuple[int, int, Anchor, Anchor]
"""The indices of two runs, and the anchor of each."""


def landmarks(aligned: Aligned, rows: slice, rate: Rate) -> Floats:
    """One row for each landmark."""
    rows = slice(rows.start, rows.stop, max(1, int(rate.hz // 20)))
    time, episode = aligned.moments.time[rows].copy(), aligned.moments.episode[rows].copy()
    half = round(0.5 * rate.hz / rows.step)  # Of a triangular window that is a second wide.
    found: list[Floats] = []
    for number, (name, min_swing) in enumerate(_MIN_SWING.items()):
        if name in aligned.values and len(found) < _MAX_CHANNELS:
            values, step_ns = aligned.values[name][rows].copy(), rate.period_ns * rows.step
            if len(marks := _channel_landmarks(time, episode, values, half, step_ns, min_swing)):
                marks[:, _CHANNEL] = number
                found.append(marks)
    return np.concatenate(found) if found else np.empty((0, _COLUMNS))


@compiled()
def _channel_landmarks(
    time: Ints, episode: Ints, values: Floats, half: int, step_ns: float, min_swing: float
) -> Floats:
    marks, count = np.empty((len(time), _COLUMNS)), 0
    if len(values):
        min_swing = max(min_swing, _MIN_SWING_STD * np.nanstd(values))
    levels, rows = np.zeros(_TURNS), np.zeros(_TURNS, np.int64)
    turns, direction, peak, peak_row = 0, 1.0, np.nan, 0
    for row in range(half, len(time) - half):
        level = 0.0
        for offset in range(-half, half + 1):
            level += (half + 1 - abs(offset)) * values[row + offset]
        level /= (half + 1) ** 2
        span = time[row + half] - time[max(0, row - half - 1)]
        if not (0 <= span < (2 * half + 1.5) * step_ns and math.isfinite(level)):  # A gap.
            turns, peak = 0, np.nan
        elif math.isnan(peak) or direction * (level - peak) > 0:
            peak, peak_row = level, row
        elif direction * (peak - level) > min_swing:
            for i in range(_TURNS - 1):
                levels[i], rows[i] = levels[i + 1], rows[i + 1]
            levels[-1], rows[-1] = peak, peak_row
            turns, direction, peak, peak_row = turns + 1, -direction, level, row
            smallest, largest = np.inf, 0.0
            for i in range(_TURNS - 1):
                marks[count, _SWINGS + i] = swing = levels[i + 1] - levels[i]
                smallest, largest = min(smallest, abs(swing)), max(largest, abs(swing))
            if turns >= _TURNS and largest > _MIN_SWING_RATIO * smallest:
                marks[count, _EPISODE] = episode[row]
                marks[count, _TIME_NS] = time[rows[_TURNS // 2]]
                marks[count, _LENGTH_S] = (time[rows[-1]] - time[rows[0]]) / 1e9
                count += 1
    return marks[:count].copy()


def _matching_landmarks(marks: Floats, owners: Ints) -> Ints:
    """Two rows of indices: pairs of similar landmarks, that of the earlier run first."""
    # Locality-sensitive hashing: in this order, similar landmarks are a few places apart at most.
    swings = marks[:, _SWINGS:]
    bins = np.floor(np.log(np.abs(swings[:, 1:])) / 0.25).astype(np.int64) % 256
    keys = bins @ [1, 2**8, 2**16] + marks[:, _CHANNEL].astype(np.int64) * 2**24
    order = np.argsort(keys * 4.0 + np.arctan(swings[:, 0]), kind="stable")
    keys, lengths, pairs = keys[order], marks[order, _LENGTH_S], []
    for apart in range(1, _NEIGHBOURS + 1):
        same_length = np.abs(lengths[apart:] - lengths[:-apart]) < 0.25 + 0.03 * lengths[apart:]
        places = np.flatnonzero(same_length & (keys[apart:] == keys[:-apart]))
        a, b = order[places], order[places + apart]
        error = np.abs(swings[a] - swings[b]).max(axis=1) / np.abs(swings[a]).mean(axis=1)
        pairs.append(np.sort([a, b], axis=0)[:, (error < _TOLERANCE) & (owners[a] != owners[b])])
    return np.concatenate(pairs, axis=1)


def candidate_pairs(by_run: Sequence[Floats]) -> Iterator[Candidate]:
    """The runs that share the most landmarks, anchored at the match with the median time offset."""
    runs, counts = len(by_run), np.array([len(marks) for marks in by_run])
    owners, marks = np.repeat(np.arange(runs), counts), np.concatenate(by_run)
    a, b = _matching_landmarks(marks, owners)
    run_pairs = owners[a] * runs + owners[b]
    by_offset = np.lexsort((marks[b, _TIME_NS] - marks[a, _TIME_NS], run_pairs))
    pairs, starts, votes = np.unique(run_pairs[by_offset], return_index=True, return_counts=True)
    shares = votes / np.minimum(counts[pairs // runs], counts[pairs % runs])
    candidates = np.zeros(runs, int)
    for index in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= _MIN_SHARED)]:
        first, second = divmod(int(pairs[index]), runs)
        median = by_offset[starts[index] + votes[index] // 2]
        match = marks[a[median]], marks[b[median]]
        has_room = min(candidates[first], candidates[second]) < _MAX_CANDIDATES
        if has_room and _neighbours_match(by_run[first], by_run[second], *match):
            candidates[[first, second]] += 1
            here, there = (Anchor(int(mark[_EPISODE]), int(mark[_TIME_NS])) for mark in match)
            yield first, second, here, there


def simultaneous_pairs(spans: dict[int, Span]) -> Iterator[Candidate]:
    """Runs that were driven at the same date and time. That finds copies of a single maneuver."""
    dated = sorted((start, run) for run, (_, start, _) in spans.items() if start > _YEAR_2001_NS)
    for place, (_, a) in enumerate(dated):
        for start, b in dated[place + 1 : place + 1 + _MAX_CANDIDATES]:
            (episode_a, _, end_a), (episode_b, _, end_b) = spans[a], spans[b]
            if start < (end := min(end_a, end_b)):
                middle = (start + end) // 2
                yield a, b, Anchor(episode_a, middle), Anchor(episode_b, middle)


def _neighbours_match(first: Floats, second: Floats, here: Floats, there: Floats) -> bool:
    """Whether most landmarks around a shared one are shared too, which chance does not give."""
    slack_s, min_matches, min_share = 0.5, 3, 0.6
    neighbours = []
    for marks, anchor in ((first, here), (second, there)):
        seconds = (marks[:, _TIME_NS] - anchor[_TIME_NS]) / 1e9
        near = (marks[:, _CHANNEL] == anchor[_CHANNEL]) & (marks[:, _EPISODE] == anchor[_EPISODE])
        near &= np.abs(seconds) < _REACH_NS / 1e9
        neighbours.append((seconds[near], marks[near, _SWINGS + 1 : -1]))  # The inner two swings.
    (times_a, swings_a), (times_b, swings_b) = neighbours
    errors = np.abs(swings_a[:, None] - swings_b).max(axis=2) / np.abs(swings_b).mean(axis=1)
    matches = (np.abs(times_a[:, None] - times_b) < slack_s) & (errors < 3 * _TOLERANCE)
    covered = (times_a > times_b.min() - slack_s) & (times_a < times_b.max() + slack_s)
    return bool(matches.any(axis=1).sum() >= max(min_matches, min_share * covered.sum()))


def same_shape(a: dict[str, Series], b: dict[str, Series], here: Anchor, there: Anchor) -> bool:
    """Whether the minute of `a` around `here` is that of `b` around `there`, in shared channels.

    Between attempts, a Gauss-Newton step refines the time offset.
    """
    # A heading may be wrapped in one copy, and count turns in the other.
    names = [n for n in a if n in b and n != "yaw" and (CHANNELS[n].continuous or n == "mu")]
    (smooth_a, noise_a), shift_ns = _low_passed(a, names, here), 0.0
    for _ in range(3):
        smooth_b, noise_b = _low_passed(b, names, there._replace(t_ns=there.t_ns + round(shift_ns)))
        slopes = np.gradient(smooth_b, axis=1) / _STEP_NS
        gradient = curvature = 1e-300
        verdicts = []
        for row, name in enumerate(names):
            known = np.isfinite(smooth_a[row] + smooth_b[row] + slopes[row])
            if np.count_nonzero(known) < _MIN_STEPS:
                continue
            values, slope = smooth_a[row, known], slopes[row, known]
            error, level = values - smooth_b[row, known], abs(values.mean())
            bias = abs(error.mean()) if name in ("vx", "speed", "mu") else 0.0
            error -= error.mean()
            noise = math.hypot(noise_a[row], noise_b[row])
            allowed = _TOLERANCE * values.std() + _NOISE_MARGIN * noise
            allowed += 1e-6 * level + 1e-9  # For rounding.
            gradient += error @ slope / allowed**2
            curvature += slope @ slope / allowed**2
            if error.std() > allowed or bias > allowed + _MAX_BIAS * level:
                verdicts.append(False)
            elif allowed < 0.5 * values.std():  # A channel that is mostly noise proves nothing.
                verdicts.append(True)
        if verdicts and all(verdicts):
            return True
        shift_ns += np.clip(gradient / curvature, -3 * _STEP_NS, 3 * _STEP_NS)
    return False


def _low_passed(series: dict[str, Series], names: list[str], at: Anchor) -> tuple[Floats, Floats]:
    """The channels around an anchor, and the standard deviation of the noise left in each."""
    time = at.t_ns + np.arange(-_REACH_NS, _REACH_NS, _STEP_NS)
    near, noise, cuts = {}, np.zeros(len(names)), dict[int, Timeline]()
    for row, name in enumerate(names):
        timeline, values = series[name].timeline, series[name].values
        rows = rows_in(timeline, (at.episode, at.t_ns - 2 * _REACH_NS, at.t_ns + 2 * _REACH_NS))
        part = Series(cuts.setdefault(id(timeline), timeline.where(rows)), values[rows]).known()
        if len(part.values) > 2:
            near[name] = part
            passed = min(1.0, _LOW_PASS.hz * part.timeline.period / 1e9)
            # White noise has a sixth of the variance of its second difference.
            noise[row] = np.diff(part.values, 2).std() * math.sqrt(passed / 6)
    aligned = align(near, Timeline(time, np.full(len(time), at.episode)), _LOW_PASS).values
    smooth = [aligned.get(name, np.full(len(time), np.nan)) for name in names]
    return np.array(smooth).reshape(len(names), len(time)), noise
