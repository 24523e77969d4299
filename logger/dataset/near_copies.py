"""Finding copies of one drive that were resampled, rounded, or given noise or a bias.

Such a copy shares no value with its original, but it swings alike. So each run is reduced to
landmarks: four swings in a row of a smoothed channel. Two runs that share many are laid over each
other, and are copies if no channel differs by more than its noise and a few percent.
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

_LEAST_SWING = {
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
"""In SI. The first few channels that swing by this much give a run's landmarks."""
_MARKED_CHANNELS = 3
_CHANNEL, _EPISODE, _TIME, _LENGTH, _SWINGS = 0, 1, 2, 3, slice(4, 8)
"""A landmark's columns. Its time is in nanoseconds, and its length in seconds."""
_NEIGHBOURS = 6
_SHARED = 0.05
_MOST_RIVALS = 3
FEW = 12
"""Landmarks, of which a copy may have lost all."""
_YEAR_2001_NS = 10**18

_OUTLINE = Rate(4)
_STEP_NS, _REACH_NS = 10**8, 30 * 10**9
_LEAST_STEPS = 60
_TOLERANCE = 0.05


class Moment(NamedTuple):
    episode: int
    t_ns: int


def landmarks(aligned: Aligned, rows: slice, rate: Rate) -> Floats:
    """One row for each landmark."""
    rows = slice(rows.start, rows.stop, max(1, int(rate.hz // 20)))
    time, episode = aligned.moments.time[rows].copy(), aligned.moments.episode[rows].copy()
    half = round(0.5 * rate.hz / rows.step)  # Of a triangle that is a second wide.
    found: list[Floats] = []
    for number, (name, least) in enumerate(_LEAST_SWING.items()):
        if name in aligned.values and len(found) < _MARKED_CHANNELS:
            values, step = aligned.values[name][rows].copy(), rate.period_ns * rows.step
            if len(marks := _landmarks(time, episode, values, half, step, least)):
                marks[:, _CHANNEL] = number
                found.append(marks)
    return np.concatenate(found) if found else np.empty((0, 8))


@compiled()
def _landmarks(
    time: Ints, episode: Ints, values: Floats, half: int, step: float, least: float
) -> Floats:
    marks, count = np.empty((len(time), 8)), 0
    least = max(least, 0.4 * np.nanstd(values)) if len(values) else least  # Above the noise.
    levels, rows = np.zeros(5), np.zeros(5, np.int64)  # The last turning points.
    turns, rising, peak, at = 0, 1.0, np.nan, 0
    for row in range(half, len(time) - half):
        level = 0.0
        for offset in range(-half, half + 1):
            level += (half + 1 - abs(offset)) * values[row + offset]
        level /= (half + 1) ** 2
        span = time[row + half] - time[max(0, row - half - 1)]
        if not (0 <= span < (2 * half + 1.5) * step and math.isfinite(level)):
            turns, peak = 0, np.nan
        elif not rising * (level - peak) <= 0:
            peak, at = level, row
        elif rising * (peak - level) > least:
            for place in range(4):
                levels[place], rows[place] = levels[place + 1], rows[place + 1]
            levels[4], rows[4] = peak, at
            turns, rising, peak, at = turns + 1, -rising, level, row
            low, high = np.inf, 0.0
            for place in range(4):
                marks[count, 4 + place] = swing = levels[place + 1] - levels[place]
                low, high = min(low, abs(swing)), max(high, abs(swing))
            # Even swings are a slalom or a test signal, which any run may have.
            if turns >= 5 and high > 1.25 * low:
                marks[count, _EPISODE], marks[count, _TIME] = episode[at], time[rows[2]]
                marks[count, _LENGTH] = (time[rows[4]] - time[rows[0]]) / 1e9
                count += 1
    return marks[:count].copy()


def suspects(marks: Sequence[Floats]) -> Iterator[tuple[int, int, Moment, Moment]]:
    """Pairs that share landmarks, and a moment that they share. A few for each, at the most."""
    counts = np.array([len(each) for each in marks])
    owners, every = np.repeat(np.arange(len(marks)), counts), np.concatenate(marks)
    swings = every[:, _SWINGS]
    # Sorted like this, a landmark's like is among its next few, so the cost is not quadratic.
    bins = np.floor(np.log(np.abs(swings[:, 1:])) / 0.25).astype(np.int64) % 256
    keys = bins @ [1, 2**8, 2**16] + every[:, _CHANNEL].astype(np.int64) * 2**24
    order = np.argsort(keys * 4.0 + np.arctan(swings[:, 0]), kind="stable")
    swings, lengths, owners = swings[order], every[order, _LENGTH], owners[order]
    keys, pairs = keys[order], [np.empty((2, 0), np.int64)]
    for apart in range(1, _NEIGHBOURS + 1):
        near = np.abs(lengths[apart:] - lengths[:-apart]) < 0.25 + 0.03 * lengths[apart:]
        a = np.flatnonzero(near & (keys[apart:] == keys[:-apart]))
        b = a + apart
        error = np.abs(swings[a] - swings[b]).max(axis=1) / np.abs(swings[a]).mean(axis=1)
        alike = np.array([a, b])[:, (error < _TOLERANCE) & (owners[a] != owners[b])]
        pairs.append(np.where(owners[alike[0]] < owners[alike[1]], alike, alike[::-1]))
    a, b = np.concatenate(pairs, axis=1)
    ones, others = every[order[a]], every[order[b]]
    couples = owners[a] * len(marks) + owners[b]
    by_offset = np.lexsort((others[:, _TIME] - ones[:, _TIME], couples))
    found, firsts, votes = np.unique(couples[by_offset], return_index=True, return_counts=True)
    first, second = np.divmod(found, len(marks))
    shares, rivals = votes / np.minimum(counts[first], counts[second]), np.zeros(len(marks), int)
    for pair in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= _SHARED)]:
        both = [int(first[pair]), int(second[pair])]
        middle = by_offset[firsts[pair] + votes[pair] // 2]
        anchors = ones[middle], others[middle]
        one, other = marks[both[0]], marks[both[1]]
        if rivals[both].min() < _MOST_RIVALS and _keep_step(one, other, *anchors):
            rivals[both] += 1
            here, there = (Moment(int(mark[_EPISODE]), int(mark[_TIME])) for mark in anchors)
            yield both[0], both[1], here, there


def simultaneous(spans: dict[int, Span]) -> Iterator[tuple[int, int, Moment, Moment]]:
    """Pairs that were driven at the same date and time. That finds copies of a single maneuver."""
    dated = sorted((span[1], index) for index, span in spans.items() if span[1] > _YEAR_2001_NS)
    for place, (_, a) in enumerate(dated):
        for start, b in dated[place + 1 : place + 1 + _MOST_RIVALS]:
            if start < (end := min(spans[a][2], spans[b][2])):
                middle = (start + end) // 2
                yield a, b, Moment(spans[a][0], middle), Moment(spans[b][0], middle)


def _keep_step(one: Floats, other: Floats, here: Floats, there: Floats) -> bool:
    """Whether most landmarks around a shared one are shared too, which chance does not give."""
    near = []
    for marks, anchor in ((one, here), (other, there)):
        seconds = (marks[:, _TIME] - anchor[_TIME]) / 1e9
        same = (marks[:, :_TIME] == anchor[:_TIME]).all(axis=1) & (np.abs(seconds) < 30)
        near.append((seconds[same], marks[same, _SWINGS][:, 1:3]))
    (mine, my_swings), (theirs, swings) = near
    errors = np.abs(my_swings[:, None] - swings).max(axis=2) / np.abs(swings).mean(axis=1)
    met = ((np.abs(mine[:, None] - theirs) < 0.5) & (errors < 3 * _TOLERANCE)).any(axis=1)
    both = (mine > theirs.min() - 0.5) & (mine < theirs.max() + 0.5)
    return bool(np.count_nonzero(met) >= max(3, 0.6 * np.count_nonzero(both)))


def resemble(one: dict[str, Series], other: dict[str, Series], here: Moment, there: Moment) -> bool:
    """Whether the minute around `here` is the minute around `there`, in all shared channels."""
    # A heading may be wrapped in one copy, and count turns in the other.
    names = [n for n in one if n in other and n != "yaw" and (CHANNELS[n].continuous or n == "mu")]
    (mine, my_noise), shift = _outline(one, names, here), 0.0
    for _ in range(3):
        theirs, noise = _outline(other, names, there._replace(t_ns=there.t_ns + round(shift)))
        slopes = np.gradient(theirs, axis=1) / _STEP_NS
        along = steepness = 1e-300
        verdicts = []
        for row, name in enumerate(names):
            known = np.isfinite(mine[row] + theirs[row] + slopes[row])
            if np.count_nonzero(known) < _LEAST_STEPS:
                continue
            own, slope = mine[row, known], slopes[row, known]
            error, level = own - theirs[row, known], abs(own.mean())
            bias = abs(error.mean()) if name in ("vx", "speed", "mu") else 0.0
            error -= error.mean()
            allowed = _TOLERANCE * own.std() + 1.5 * math.hypot(my_noise[row], noise[row])
            allowed += 1e-6 * level + 1e-9
            along += error @ slope / allowed**2
            steepness += slope @ slope / allowed**2
            if error.std() > allowed or bias > allowed + 0.03 * level:
                verdicts.append(False)
            elif allowed < 0.5 * own.std():
                verdicts.append(True)
        if verdicts and all(verdicts):
            return True
        shift += np.clip(along / steepness, -3 * _STEP_NS, 3 * _STEP_NS)
    return False


def _outline(series: dict[str, Series], names: list[str], at: Moment) -> tuple[Floats, Floats]:
    """The channels around a moment, low-passed, and the noise that is left in each."""
    time = at.t_ns + np.arange(-_REACH_NS, _REACH_NS, _STEP_NS)
    near, noise, lines = {}, np.zeros(len(names)), dict[int, Timeline]()
    for row, name in enumerate(names):
        line, values = series[name].timeline, series[name].values
        rows = rows_in(line, (at.episode, at.t_ns - 2 * _REACH_NS, at.t_ns + 2 * _REACH_NS))
        part = Series(lines.setdefault(id(line), line.where(rows)), values[rows]).known()
        if len(part.values) > 2:
            near[name] = part
            passed = min(1.0, _OUTLINE.hz * part.timeline.period / 1e9)
            noise[row] = np.diff(part.values, 2).std() * math.sqrt(passed / 6)
    found = align(near, Timeline(time, np.full(len(time), at.episode)), _OUTLINE).values
    rows_of = [found.get(name, np.full(len(time), np.nan)) for name in names]
    return np.array(rows_of).reshape(len(names), len(time)), noise
