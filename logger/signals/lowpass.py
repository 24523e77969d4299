"""The one low-pass that every continuous channel passes on its way to a new rate.

The filter is a kernel in continuous time, applied to the straight lines between samples. So it
is the same for a stream of any rate or jitter, and a constant or a ramp passes unchanged. The
kernel reaches further back than ahead, and is fitted by least squares to have no delay in the
pass band. Times are in output periods.
"""

from functools import cache

import numpy as np

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.timeline import Timeline

_TABLE_STEPS = 512


def reach_back(ahead: int) -> int:
    return max(4, ahead)


def _design(back: int, ahead: int) -> Floats:
    """The kernel's response to a ramp that starts `back` periods before the row, tabulated."""
    width = back + ahead
    orders = np.pi * np.arange(1, 3 * width + 1)
    grid = np.linspace(0, 1, 48 * width + 1)
    offsets = grid * width - back
    basis = np.sin(np.outer(grid, orders)) / (len(grid) - 1)

    pass_edge, stop_edge = max(0.15, 0.5 - 1.4 / ahead), 0.55 if ahead == 2 else 0.5
    bands = [
        (np.linspace(0, pass_edge, 30), np.ones(30), 1.0),
        (np.linspace(pass_edge, stop_edge, 30), np.linspace(1, 0, 30), 0.05),
        (np.linspace(stop_edge, 3, 250), np.zeros(250), 1.0),
    ]
    rows, wanted = [], []
    for frequencies, gain, weight in bands:
        phase = 2 * np.pi * np.outer(frequencies, offsets)
        rows += [weight * np.cos(phase) @ basis, weight * np.sin(phase) @ basis]
        wanted += [weight * gain, 0 * gain]
    area = (1 - np.cos(orders)) / orders
    centre = -width * np.cos(orders) / orders - back * area
    rows.append(np.array([1e5 * area, 1e5 * centre, 20 * offsets**2 @ basis]))
    wanted.append(np.array([1e5, 0, 0]))
    weights = np.linalg.lstsq(np.vstack(rows), np.concatenate(wanted), rcond=None)[0].round(10)

    fine = np.linspace(0, 1, _TABLE_STEPS * width + 1)
    turned = np.outer(fine, orders)
    passed = ((turned - np.sin(turned)) * (weights / orders**2)).sum(axis=1)
    table: Floats = width * (fine - passed / (weights * area).sum())
    return table


@cache
def ramp_tables(ahead: int) -> tuple[Floats, Floats]:
    """The full kernel, and a symmetric one for the first rows of a stretch.

    Stored models depend on both.
    """
    return _design(reach_back(ahead), ahead), _design(ahead, ahead)


def lowpass(
    samples: Timeline, values: Floats, moments: Timeline, period_ns: float, ahead: int
) -> tuple[Floats, int]:
    """Filter `values` (channels by samples) at each moment; NaN where the kernel does not fit.

    Also returns the furthest that any row looked ahead, in nanoseconds.
    """
    firsts, lasts = samples.stretches(period_ns / 2)
    out = np.full((len(values), len(moments)), np.nan)
    looked = _filter(
        _plain(samples.time),
        values,
        firsts,
        lasts,
        samples.episode[firsts],
        _plain(moments.time),
        _plain(moments.episode),
        *ramp_tables(ahead),
        float(period_ns),
        int(ahead * period_ns),
        int(reach_back(ahead) * period_ns),
        samples.period / 2,
        out,
    )
    return out, looked


def _plain(array: Ints) -> Ints:
    """Writable or not, an array has one type for numba, and so one compilation."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@compiled(error_model="numpy")
def _filter(
    time: Ints,
    values: Floats,
    firsts: Ints,
    lasts: Ints,
    episodes: Ints,
    at: Ints,
    at_episode: Ints,
    full: Floats,
    symmetric: Floats,
    period: float,
    ahead: int,
    back: int,
    least_step: float,
    out: Floats,
) -> int:
    looked = ahead
    stretch = start = 0
    weights = np.empty(len(time))
    for row in range(len(at)):
        now, horizon = at[row], at[row] + ahead
        while stretch < len(firsts) and (
            episodes[stretch] < at_episode[row]
            or (episodes[stretch] == at_episode[row] and time[lasts[stretch]] < horizon)
        ):
            stretch += 1
        if stretch == len(firsts):
            break
        first, last = firsts[stretch], lasts[stretch]
        if episodes[stretch] != at_episode[row] or time[first] > now - ahead:
            continue
        warm = time[first] <= now - back
        table, origin = (full, now - back) if warm else (symmetric, now - ahead)
        if start < first or time[start] > origin:
            start = first
        while time[start + 1] <= origin:
            start += 1

        # The row is the first sample plus a share of each later step from sample to sample.
        steps, end = 0, len(table) - 1
        below = (time[start] - origin) / period
        for sample in range(start + 1, last + 1):
            place = (time[sample] - origin) * (_TABLE_STEPS / period)
            cell = min(int(place), end - 1)
            slope = table[cell + 1] - table[cell]
            above = table[end] if place >= end else table[cell] + slope * (place - cell)
            length = time[sample] - time[sample - 1]
            if time[sample] > horizon:
                if time[sample - 1] >= now:
                    # This sample is too far ahead to be seen. The last slope stands in for it.
                    seen = max(time[sample - 1] - time[sample - 2], least_step)
                    weights[steps - 1] += (above - below) * period / seen
                    break
                looked = max(looked, time[sample] - now)  # A slow stream: the row has to wait.
            weights[steps] = (above - below) * period / length if length else slope * _TABLE_STEPS
            steps += 1
            below = above
            if time[sample] > horizon:
                break
        for channel in range(len(values)):
            window, total = values[channel, start : start + steps + 1], 0.0
            for step in range(steps):
                total += weights[step] * (window[step + 1] - window[step])
            out[channel, row] = window[0] + total
    return looked
