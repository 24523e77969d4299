"""Keeping the way back to the line, and leaving out the way off it."""

from pathlib import Path

import numpy as np

from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.run import Mark

REASON = "leaving the line"
_RATE = 10
_ON_LINE = 0.3  # m
_SAME_TRACK = 15.0
_LEAD_S = 0.5  # The wheel is turned this long before the car is seen to leave.


def _from_line(line: Run, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The run's times, episodes and distances from the path of `line`."""
    from scipy.spatial import KDTree

    known, driven = (each.channels(["x", "y"], _RATE).drop_nulls() for each in (line, run))
    path, places = (table.select("x", "y").to_numpy() for table in (known, driven))
    joined = np.diff(known["t_ns"].to_numpy()) == 10**9 // _RATE
    if not joined.any() or not len(places):
        raise SimlogError(f"run {line.id} or {run.id} is too short.", "Record a whole lap.")
    start, step = path[:-1][joined], np.diff(path, axis=0)[joined]
    dense = start + np.linspace(0, 1, 30, endpoint=False)[:, None, None] * step
    distance = KDTree(dense.reshape(-1, 2)).query(places)[0]
    if np.median(distance) > _SAME_TRACK:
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

    if not beyond_m > _ON_LINE:
        raise UsageError(f"the distance is {beyond_m:g} m.", f"Give more than {_ON_LINE} m.")
    run, line = open_run(run, logs), open_run(line, logs)
    times, episodes, distances = _from_line(line, run)
    marks = []
    for episode in np.unique(episodes).tolist():
        time, distance = times[episodes == episode], distances[episodes == episode]
        before = 0
        # The added zero makes a peak of a departure from which the car never came back.
        for peak in find_peaks(np.append(distance, 0.0), prominence=beyond_m)[0]:
            since = distance[before:peak]
            start = before + np.flatnonzero(since <= since.min() + _ON_LINE)[-1]
            # The driver is already steering back while the car still drifts outwards.
            rise = np.diff(distance[start : peak + 1])
            fastest = start + np.flatnonzero(rise >= 0.8 * rise.max())[-1] + 1
            end = peak if peak == len(distance) - 1 else fastest
            began = int(time[start] - _LEAD_S * 1e9)
            marks.append(
                Mark(episode=episode, start_ns=began, end_ns=int(time[end]), reason=REASON)
            )
            before = peak
    with run.edit() as manifest:
        manifest.marks = [mark for mark in manifest.marks if mark.reason != REASON] + marks
    return marks
