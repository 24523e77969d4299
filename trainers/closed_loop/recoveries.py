"""Marking departures from the racing line, so that datasets keep only the recoveries."""

from pathlib import Path

import numpy as np

from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.run import Mark

REASON = "leaving the line"
_RATE_HZ = 10
_ON_LINE_M = 0.3
_SAME_TRACK_M = 15.0  # The largest median distance between two runs of one track.
_PEAK_RATE_SHARE = 0.8  # A departure ends once it slows below this share of its peak rate.
_LEAD_S = 0.5  # The wheel is turned this long before the car is seen to leave.


def _from_line(line: Run, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The run's times, episodes and distances from the path of `line`."""
    from scipy.spatial import KDTree

    reference, driven = (r.channels(["x", "y"], _RATE_HZ).drop_nulls() for r in (line, run))
    path, positions = (table.select("x", "y").to_numpy() for table in (reference, driven))
    consecutive = np.diff(reference["t_ns"].to_numpy()) == 10**9 // _RATE_HZ
    if not consecutive.any() or not len(positions):
        raise SimlogError(f"run {line.id} or {run.id} is too short.", "Record a whole lap.")
    start, step = path[:-1][consecutive], np.diff(path, axis=0)[consecutive]
    dense = start + np.linspace(0, 1, 30, endpoint=False)[:, None, None] * step
    distance = KDTree(dense.reshape(-1, 2)).query(positions)[0]
    if np.median(distance) > _SAME_TRACK_M:
        raise SimlogError(
            f"run {run.id} is mostly far from the path of {line.id}.",
            "Give --line a run with a whole lap of the same track.",
        )
    return driven["t_ns"].to_numpy(), driven["episode"].to_numpy(), distance


def keep_recoveries(
    run: Run | str, line: Run | str, *, beyond_m: float = 1.5, logs: str | Path = "logs"
) -> list[Mark]:
    """Mark each stretch in which `run` steers away from the path of `line`, a run of clean laps.

    Datasets then hold only its driving on the line and back to it. A departure counts if it gains
    `beyond_m`. Marks from an earlier call are replaced.
    """
    from scipy.signal import find_peaks

    if not beyond_m > _ON_LINE_M:
        raise UsageError(f"the distance is {beyond_m:g} m.", f"Give more than {_ON_LINE_M} m.")
    run, line = open_run(run, logs), open_run(line, logs)
    times, episodes, distances = _from_line(line, run)
    marks = []
    for episode in np.unique(episodes).tolist():
        time, distance = times[episodes == episode], distances[episodes == episode]
        previous_peak = 0
        # The added zero makes a peak of a departure from which the car never came back.
        for peak in find_peaks(np.append(distance, 0.0), prominence=beyond_m)[0]:
            since = distance[previous_peak:peak]
            start = previous_peak + np.flatnonzero(since <= since.min() + _ON_LINE_M)[-1]
            # The driver is already steering back while the car still drifts outwards.
            rise = np.diff(distance[start : peak + 1])
            fastest = start + np.flatnonzero(rise >= _PEAK_RATE_SHARE * rise.max())[-1] + 1
            end = peak if peak == len(distance) - 1 else fastest
            start_ns, end_ns = int(time[start] - _LEAD_S * 1e9), int(time[end])
            marks.append(Mark(episode=episode, start_ns=start_ns, end_ns=end_ns, reason=REASON))
            previous_peak = peak
    with run.edit() as manifest:
        manifest.marks = [mark for mark in manifest.marks if mark.reason != REASON] + marks
    return marks
