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
_MAX_SMALL_RESETS = 200  # More short steps back are reordered rows.
_CONTEXT_ROWS = 5  # The rows on each side that must confirm a reset.
_REVERSED_SHARE = 0.9  # With more steps back, a table is sorted newest first.
_SKEW_NS = 100_000_000  # How much later one stream's row may arrive than another's.
_EPOCH_NS, _MAX_EPOCHS = 2**50, 4000  # Arrivals leave this gap at each jump, while int64 has room.
_MAX_STEP_NS = 2**60  # A few such steps still fit an int64.


def find_resets(times: Ints) -> Ints:
    """The rows at which a clock starts again, or is set back."""
    back = times[1:] < times[:-1]
    if not (count := int(np.count_nonzero(back))) or is_reversed(count, len(back)):
        return np.zeros(0, np.int64)
    steps = np.diff(times)
    period, sizes = usual_step(steps[steps > 0]), -steps[back]
    return resets_among(times, period, int(np.sum((sizes > 2 * period) & (sizes <= RESET_NS))))


def is_reversed(steps_back: int, steps: int) -> bool:
    return steps_back > max(_CONTEXT_ROWS, _REVERSED_SHARE * steps)


def usual_step(forward: Ints) -> int:
    return min(int(np.median(forward)), _MAX_STEP_NS) if len(forward) else 0


def context_rows(period: int) -> int:
    """How far from a step back `resets_among` may look."""
    return 2 * RESET_NS // max(1, period) + 2 * _CONTEXT_ROWS


def resets_among(times: Ints, period: int, small_steps: int) -> Ints:
    """`find_resets` for some rows of a stream with this period, and so many short steps back."""
    steps = np.diff(times)
    back = np.flatnonzero(times[1:] < times[:-1]) + 1
    sizes = -steps[back - 1]
    small = back[(sizes > 2 * period) & (sizes <= RESET_NS)]
    if not period or small_steps > _MAX_SMALL_RESETS:
        small = small[:0]
    set_back = np.array([_is_set_back(steps, row - 1, period) for row in small], bool)
    return np.union1d(_restarts(times, steps, back[sizes > RESET_NS], period), small[set_back])


def _is_set_back(steps: Ints, at: int, period: int) -> bool:
    """Rows that come out of order leave a hole nearby. A clock that is set back leaves none."""
    drop = -int(steps[at])
    reach = 2 * drop // period + _CONTEXT_ROWS
    around = np.concatenate([steps[max(0, at - reach) : at], steps[at + 1 : at + 1 + reach]])
    steady = len(around) > reach and around.min() >= 0 and around.max() < period + drop / 3
    return bool(steady and len(steps) - at > _CONTEXT_ROWS)


def _restarts(times: Ints, steps: Ints, drops: Ints, period: int) -> Ints:
    """The long steps back that a few outlying stamps, early or late, do not explain."""
    # An outlier pairs the step back with a step forward of the same size, shortly before or after.
    drop = times[drops - 1] - times[drops]
    is_reset = np.ones(len(drops), bool)
    for reach in range(1, _CONTEXT_ROWS):
        for index in (drops - 1 + reach, drops - 1 - reach):
            inside = (index >= 0) & (index < len(steps))
            forward = steps[np.clip(index, 0, len(steps) - 1)]
            undone = np.abs(forward - drop) <= np.minimum(drop // 2, RESET_NS + 2 * period)
            is_reset &= ~(inside & undone & (forward > 4 * period))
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
    """The usual time between rows, and so the uncertainty of `starts` and `ends`."""

    def __len__(self) -> int:
        return max(0, len(self.starts) - 1)

    @staticmethod
    def find(receive: Ints) -> "Jumps":
        times = receive[receive != NO_TIME] if receive.min(initial=0) == NO_TIME else receive
        if not len(rows := find_resets(times)):
            return Jumps(times[:0].copy(), times[:0].copy(), 0)
        step = int(np.median(np.abs(np.diff(times))).clip(0, _MAX_STEP_NS))
        return Jumps(times[np.append(0, rows)], times[np.append(rows - 1, -1)], step)

    def arrivals(self, receive: Ints) -> Ints:
        """A stream's receive times on one monotonic time axis that all streams share.

        A late or slow stream may miss a jump. A row of it that fits either side gets NO_TIME.
        """
        if not len(self) and (receive[1:] >= receive[:-1]).all():
            return receive
        known = receive != NO_TIME
        times = receive[known]
        resets = find_resets(times)
        certain = np.ones(len(times), bool)
        drops = self.ends[:-1] - self.starts[1:]
        if len(resets) >= len(self):
            epochs = count_resets(resets, len(times)).clip(max=len(self))
        else:
            starts, ends = self.starts - 2 * self.step, self.ends + 2 * self.step
            epochs = _first_epochs(times, resets, starts, ends)
            mirrored = -times[::-1], len(times) - resets[::-1], -ends[::-1], -starts[::-1]
            latest = len(self) - _first_epochs(*mirrored)[::-1]
            latched = len(times) < 2  # A single row is a setting from the start.
            certain = (epochs >= latest) | (np.append(drops, 0)[epochs] <= RESET_NS) | latched
        offsets = np.append(0, np.cumsum(drops + _EPOCH_NS * (np.arange(len(self)) < _MAX_EPOCHS)))
        arrival = np.full(len(receive), NO_TIME)
        arrival[known] = np.where(certain, np.maximum.accumulate(times + offsets[epochs]), NO_TIME)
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
    """One stream's receive times, made monotonic."""
    return Jumps.find(receive).arrivals(receive)


def assign_episodes(times: dict[str, Ints], arrivals: dict[str, Ints]) -> dict[str, Ints]:
    """Each row's episode, with the same numbers in all streams. Empty if no clock is ever reset.

    A slow or late stream misses some resets, so streams are matched by when their rows arrived,
    if `arrivals` has that for all of them. Rows are in arrival order, and each has a time.
    """
    resets = {name: find_resets(time) for name, time in times.items()}
    counts = {len(found) for found in resets.values()}
    if counts <= {0}:
        return {}
    episodes = {name: count_resets(resets[name], len(time)) for name, time in times.items()}
    if len(counts) == 1 or len(arrivals) < len(times):
        return episodes

    observed = {name: edges_at(resets[name], times[name], arrivals[name]) for name in times}
    edges, crossed = shared_edges(observed)
    return {
        name: by_arrival(times[name], arrivals[name], own_resets, edges, crossed[name])
        for name, own_resets in episodes.items()
    }


class Edge(NamedTuple):
    """The first row after a reset and the last row before it: arrival, and time on the clock."""

    after: int
    new_time: int
    before: int
    old_time: int


def edges_at(rows: Ints, time: Ints, arrival: Ints) -> list[Edge]:
    around = np.stack([arrival[rows], time[rows], arrival[rows - 1], time[rows - 1]], axis=1)
    return [Edge(*values) for values in around.tolist()]


def shared_edges(observed: dict[str, list[Edge]]) -> tuple[list[Edge], dict[str, list[int]]]:
    """The fewest edges that explain every stream's resets, and which each stream crosses."""
    edges: list[Edge] = []
    crossed: dict[str, list[int]] = {name: [] for name in observed}
    for reset, name in sorted((edge, name) for name, own in observed.items() for edge in own):
        unused = crossed[name][-1] + 1 if crossed[name] else 0
        index = max(bisect_left(edges, reset.before, key=lambda edge: edge.after), unused)
        if index == len(edges) > unused and edges[-1].after >= reset.before - _SKEW_NS:
            index -= 1  # This stream's last old row was overtaken by another's first new one.
        if index == len(edges):
            edges.append(reset)
        elif reset.before > edges[index].before:
            edges[index] = edges[index]._replace(before=reset.before, old_time=reset.old_time)
        crossed[name].append(index)
    return edges, crossed


def by_arrival(
    time: Ints, arrival: Ints, own_resets: Ints, edges: list[Edge], crossed: list[int]
) -> Ints:
    """The episode in which each row arrived. Right at an edge, its own time decides.

    `own_resets` says how many of the edges that its stream `crossed` lie before each row.
    """
    after, new_time, before, old_time = np.array(edges).T
    episode = np.searchsorted(after, arrival, "right")
    following, previous = np.minimum(episode, len(edges) - 1), np.maximum(episode - 1, 0)
    nearer_following = (episode == 0) | (after[following] - arrival < arrival - after[previous])
    early = (
        (episode < len(edges))
        & (nearer_following | (arrival > before[following]))
        & (arrival >= before[following] - _SKEW_NS)
        & (time < np.minimum(new_time + RESET_NS, old_time - RESET_NS)[following])
    )
    late = (
        (episode > 0)
        & (arrival <= after[previous] + _SKEW_NS)
        & (
            np.abs(time - old_time[previous])
            < np.minimum(RESET_NS, time - new_time[previous] - RESET_NS)
        )
    )
    # A stream's rows keep their order, so only those next to the edge can have crossed it.
    rows, late = np.arange(len(time)), late & ~early
    first, stop = episode.searchsorted(episode), episode.searchsorted(episode, "right")
    late &= np.maximum.accumulate(np.where(late, -1, rows)) < first
    early &= np.minimum.accumulate(np.where(early, len(rows), rows)[::-1])[::-1] >= stop
    earliest, latest = np.array([-1, *crossed]) + 1, np.array([*crossed, len(edges)])
    return np.asarray(np.clip(episode + early - late, earliest[own_resets], latest[own_resets]))
