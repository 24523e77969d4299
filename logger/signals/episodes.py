"""Episodes: the stretches between resets of a run's clock."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

NO_TIME = np.iinfo(np.int64).min
RESET_NS = 250_000_000
"""A step back by less than this is a reordering, unless the clock goes on steadily from there."""
_MOST_STEPS = 200
_WITNESSES = 5
_SKEW_NS = 100_000_000
_EPOCH_NS = 2**50


def find_resets(times: Ints) -> Ints:
    """The rows at which a clock starts again, or is set back."""
    back = np.flatnonzero(times[1:] < times[:-1]) + 1
    if not len(back) or len(back) > max(_WITNESSES, 0.9 * (len(times) - 1)):
        return back[:0]  # A table may be sorted newest first.
    steps = np.diff(times)
    usual = int(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    usual = min(usual, 2**60)
    sizes = -steps[back - 1]
    small = back[(sizes > 2 * usual) & (sizes <= RESET_NS)]
    if not usual or len(small) > _MOST_STEPS:  # So many are disorder.
        small = small[:0]
    set_back = np.array([_is_set_back(steps, row - 1, usual) for row in small], bool)
    return np.union1d(_restarts(times, steps, back[sizes > RESET_NS], usual), small[set_back])


def _is_set_back(steps: Ints, at: int, usual: int) -> bool:
    """Rows that come out of order leave a hole nearby. A clock that is set back leaves none."""
    drop = -int(steps[at])
    reach = 2 * drop // usual + _WITNESSES
    around = np.concatenate([steps[max(0, at - reach) : at], steps[at + 1 : at + 1 + reach]])
    steady = len(around) > reach and around.min() >= 0 and around.max() < usual + drop / 3
    return bool(steady and len(steps) - at > _WITNESSES)


def _restarts(times: Ints, steps: Ints, drops: Ints, usual: int) -> Ints:
    """Of long steps back, those that are more than one stray stamp, early or late."""
    # After a stray late stamp the clock is back where it was. After a stray early one it only
    # returns to where it had been. Either way, the rows around the drop are in order without it.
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


@dataclass(frozen=True)
class Jumps:
    """Where the receiver's clock went back: a wall clock was set, or a simulated one reset."""

    starts: Ints
    """The first reading of each stretch between jumps."""
    ends: Ints
    step: int
    """The time between the rows that saw them, and so how well both are known."""

    def __len__(self) -> int:
        return max(0, len(self.starts) - 1)

    @staticmethod
    def seen_by(receive: Ints) -> "Jumps":
        times = receive[receive != NO_TIME] if receive.min(initial=0) == NO_TIME else receive
        if not len(rows := find_resets(times)):
            return Jumps(times[:0].copy(), times[:0].copy(), 0)
        step = int(np.median(np.abs(np.diff(times))).clip(0, 2**60))
        return Jumps(times[np.append(0, rows)], times[np.append(rows - 1, -1)], step)

    def arrivals(self, receive: Ints) -> Ints:
        """A stream's receive times on one line that never falls, and that all streams share.

        A late or slow stream may miss a jump. A row of it that fits either side gets NO_TIME.
        """
        if not len(self) and (receive[1:] >= receive[:-1]).all():
            return receive
        known = receive != NO_TIME
        times = receive[known]
        resets = find_resets(times)
        sure = np.ones(len(times), bool)
        drops = self.ends[:-1] - self.starts[1:]
        if len(resets) >= len(self):
            epochs = count_resets(resets, len(times)).clip(max=len(self))
        else:
            starts, ends = self.starts - 2 * self.step, self.ends + 2 * self.step
            epochs = _first_epochs(times, resets, starts, ends)
            mirrored = -times[::-1], len(times) - resets[::-1], -ends[::-1], -starts[::-1]
            latest = len(self) - _first_epochs(*mirrored)[::-1]
            # A lone row is a setting that was latched at the start.
            sure = (epochs >= latest) | (np.append(drops, 0)[epochs] <= RESET_NS) | (len(times) < 2)
        offsets = np.append(0, np.cumsum(drops + _EPOCH_NS * (np.arange(len(self)) < 4000)))
        arrival = np.full(len(receive), NO_TIME)
        arrival[known] = np.where(sure, np.maximum.accumulate(times + offsets[epochs]), NO_TIME)
        return arrival


def _first_epochs(times: Ints, resets: Ints, starts: Ints, ends: Ints) -> Ints:
    """For each row, the fewest jumps that can have come before it."""
    epochs, row = np.full(len(times), len(ends) - 1), 0
    stops = np.append(resets, len(times))
    for epoch, (start, end) in enumerate(zip(starts[:-1], ends[:-1], strict=True)):
        rest = times[row : stops[stops[:-1].searchsorted(row, "right")]]
        # What ends before this stretch began belongs to a later one, if any reaches so far back.
        if len(rest) and (rest[-1] >= start or rest[-1] < starts[epoch:].min()):
            count = rest.searchsorted(end, "right")
            epochs[row : row + count] = epoch
            row += count
    return epochs


def arrival_order(receive: Ints) -> Ints:
    """One stream's receive times, made never to fall."""
    return Jumps.seen_by(receive).arrivals(receive)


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
    # A stream's rows keep their order, so only those next to the edge can have crossed it.
    rows, late = np.arange(len(time)), late & ~early
    first, stop = episode.searchsorted(episode), episode.searchsorted(episode, "right")
    late &= np.maximum.accumulate(np.where(late, -1, rows)) < first
    early &= np.minimum.accumulate(np.where(early, len(rows), rows)[::-1])[::-1] >= stop
    guessed: Ints = episode + early - late
    return guessed
