"""Episodes: the stretches between resets of a run's clock."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

NO_TIME = np.iinfo(np.int64).min
RESET_NS = 250_000_000
"""A step back by less than this is a reordering."""
_WITNESSES = 5
_SKEW_NS = 100_000_000
_EPOCH_NS = 2**50


def find_resets(times: Ints) -> Ints:
    """The rows at which a clock starts again. One stray stamp, early or late, is no reset."""
    drops = np.flatnonzero(times[1:] < times[:-1] - RESET_NS) + 1
    if not len(drops):
        return drops
    # After a stray late stamp the clock is back where it was. After a stray early one it only
    # returns to where it had been. Either way, the rows around the drop are in order without it.
    steps = np.diff(times)
    usual = int(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    drop = times[drops - 1] - times[drops]
    is_reset = np.ones(len(drops), bool)
    for reach in range(1, _WITNESSES):
        for leap_at in (drops - 1 + reach, drops - 1 - reach):
            inside = (leap_at >= 0) & (leap_at < len(steps))
            leap = steps[np.clip(leap_at, 0, len(steps) - 1)]
            undone = np.abs(leap - drop) <= np.minimum(drop // 2, RESET_NS + 2 * usual)
            is_reset &= ~(inside & undone & (leap > 4 * usual))
    return drops[is_reset]


def count_resets(resets: Ints, rows: int) -> Ints:
    """For each row, how many resets came before it."""
    return np.repeat(np.arange(len(resets) + 1), np.diff(resets, prepend=0, append=rows))


def arrival_order(receive: Ints) -> Ints:
    """Receive times that never fall, even in a bag whose own clock was simulated and reset."""
    if (receive[1:] >= receive[:-1]).all():
        return receive
    epochs = count_resets(find_resets(receive), len(receive))
    return np.maximum.accumulate(receive + np.minimum(epochs, 4000) * _EPOCH_NS)


@dataclass(frozen=True)
class Stamps:
    """The rows of one stream that have a time, in arrival order."""

    time: Ints
    arrival: Ints | None


def assign_episodes(streams: dict[str, Stamps]) -> dict[str, Ints | None]:
    """Each row's episode, numbered alike in all streams. None means all in episode 0.

    A slow or late stream misses some resets, so streams are matched by when their rows arrived.
    """
    resets = {name: find_resets(stamps.time) for name, stamps in streams.items()}
    counts = {len(found) for found in resets.values()}
    if counts <= {0}:
        return dict.fromkeys(streams)
    arrivals = {name: s.arrival for name, s in streams.items() if s.arrival is not None}
    if len(counts) == 1 or len(arrivals) < len(streams):
        return {name: count_resets(resets[name], len(s.time)) for name, s in streams.items()}

    edges, crossed = _edges(streams, arrivals, resets)
    episodes: dict[str, Ints | None] = {}
    for name, arrival in arrivals.items():
        stretch = count_resets(resets[name], len(arrival))
        own = np.array(crossed[name], np.int64)
        earliest, latest = np.append(0, own + 1), np.append(own, len(edges))
        guessed = _by_arrival(streams[name].time, arrival, edges)
        episodes[name] = np.clip(guessed, earliest[stretch], latest[stretch])
    return episodes


class _Edge(NamedTuple):
    """The first row after a reset and the last row before it: arrival, and time on the clock."""

    after: int
    new_time: int
    before: int
    old_time: int


def _edges(
    streams: dict[str, Stamps], arrivals: dict[str, Ints], resets: dict[str, Ints]
) -> tuple[list[_Edge], dict[str, list[int]]]:
    """The fewest edges that explain every stream's resets, and which each stream saw."""
    sightings = []
    for name, rows in resets.items():
        arrival, time = arrivals[name], streams[name].time
        around = np.stack([arrival[rows], time[rows], arrival[rows - 1], time[rows - 1]], axis=1)
        sightings += [(_Edge(*values), name) for values in around.tolist()]
    edges: list[_Edge] = []
    crossed: dict[str, list[int]] = {name: [] for name in streams}
    for seen, name in sorted(sightings):
        unused = crossed[name][-1] + 1 if crossed[name] else 0
        index = max(bisect_left(edges, seen.before, key=lambda edge: edge.after), unused)
        if index == len(edges) > unused and edges[-1].after >= seen.before - _SKEW_NS:
            index -= 1  # This stream's last old row was overtaken by another's first new one.
        if index == len(edges):
            edges.append(seen)
        elif seen.before > edges[index].before:
            edges[index] = edges[index]._replace(before=seen.before, old_time=seen.old_time)
        crossed[name].append(index)
    return edges, crossed


def _by_arrival(time: Ints, arrival: Ints, edges: list[_Edge]) -> Ints:
    """The episode in which each row arrived. Right at an edge, its own time decides."""
    after, new_time, before, old_time = np.array(edges).T
    episode = np.searchsorted(after, arrival, "right")
    coming, passed = np.minimum(episode, len(edges) - 1), np.maximum(episode - 1, 0)
    nearer_coming = (episode == 0) | (after[coming] - arrival < arrival - after[passed])
    early = (
        (episode < len(edges))
        & (nearer_coming | (arrival > before[coming]))
        & (arrival >= before[coming] - _SKEW_NS)
        & (time < np.minimum(new_time + RESET_NS, old_time - RESET_NS)[coming])
    )
    late = (
        (episode > 0)
        & (arrival <= after[passed] + _SKEW_NS)
        & (
            np.abs(time - old_time[passed])
            < np.minimum(RESET_NS, time - new_time[passed] - RESET_NS)
        )
    )
    guessed: Ints = episode + early - (late & ~early)
    return guessed
