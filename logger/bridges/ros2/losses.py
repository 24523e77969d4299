"""Counting the messages of a topic that never arrived."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.run import Losses

Stamps = NDArray[np.int64]

QUEUE = "queue"
"""The recorder fell behind, and its subscription's queue overflowed."""
TRANSPORT = "transport"
"""Lost between the publisher and the subscription."""
STAMP_GAPS = "stamp_gaps"
"""Holes in a steady topic's stamps, where the middleware numbers nothing."""

_PATIENCE_NS = 2_000_000_000
"""How long a hole may wait for a message that was sent again."""
_PUBLISHERS_KEPT = 256
_SHORTEST_PERIOD_NS = 100_000


@dataclass(eq=False)
class _Stretch:
    """Consecutive sequence numbers of one publisher."""

    gid: Hashable
    first: int
    last: int
    began: int
    ended: int
    cause: str

    @property
    def period(self) -> float | None:
        return (
            (self.ended - self.began) / (self.last - self.first) if self.last > self.first else None
        )


def _within_reach(earlier: _Stretch, later: _Stretch) -> bool:
    """Whether one publisher, at up to ten times its pace, had time to send what lies between."""
    period = earlier.period or later.period or _SHORTEST_PERIOD_NS
    return (later.first - earlier.last - 1) * period <= 10 * (later.began - earlier.ended)


class SequenceLosses:
    """Holes in the sequence numbers, publisher by publisher.

    Messages are gathered into unbroken stretches, and a stretch is joined to the one that it
    continues. Before Kilted a message does not name its publisher. There, a stretch continues the
    nearest one below it that had stopped before it began; with none, it is a new publisher.
    """

    def __init__(self) -> None:
        self._growing: dict[tuple[Hashable, int], list[_Stretch]] = {}
        self._young: list[_Stretch] = []
        self._publishers: list[_Stretch] = []
        self._causes: Counter[str] = Counter()
        self.expected = 1
        """How many publishers the ROS graph has shown."""
        self.before_first = 0
        """Messages that publishers had sent before the first one that arrived."""

    def add(
        self, numbers: Stamps, sent: Stamps, gids: Sequence[Hashable] | None, overflowed: bool
    ) -> None:
        broken = numbers[1:] - numbers[:-1] != 1
        if gids and gids.count(gids[0]) < len(gids):
            broken |= [one != other for one, other in pairwise(gids)]
        starts = [0, *(place + 1 for place in broken.nonzero()[0].tolist())]
        for start, end in zip(starts, [*starts[1:], len(numbers)], strict=True):
            gid, first = gids[start] if gids else None, int(numbers[start])
            if waiting := self._growing.get((gid, first)):
                stretch = max(waiting, key=lambda one: one.ended)
                self._forget(stretch)
            else:
                cause = QUEUE if overflowed else TRANSPORT
                stretch = _Stretch(gid, first, first, int(sent[start]), 0, cause)
                self._young.append(stretch)
            stretch.last, stretch.ended = int(numbers[end - 1]), int(sent[end - 1])
            self._growing.setdefault((gid, stretch.last + 1), []).append(stretch)
        if self._young:
            self.settle(int(sent[-1]) - _PATIENCE_NS)

    def _forget(self, stretch: _Stretch) -> None:
        key = (stretch.gid, stretch.last + 1)
        self._growing[key].remove(stretch)
        if not self._growing[key]:
            del self._growing[key]

    def _continued(self, stretch: _Stretch) -> _Stretch | None:
        below = [
            one
            for one in self._publishers
            if one.gid == stretch.gid
            and one.last < stretch.first
            and (one.gid is not None or one.ended <= stretch.began)
        ]
        if stretch.gid is None and self.expected > len(self._publishers):
            below = [one for one in below if _within_reach(one, stretch)]
        # A publisher that had stopped before another started was restarted, and is gone.
        newest = max((one.began for one in below), default=0)
        alive = (one for one in below if one.ended >= newest)
        return max(alive, key=lambda one: one.last, default=None)

    def settle(self, before: int | None = None) -> None:
        """Judge the stretches that began before that time, or all of them."""
        young, self._young = sorted(self._young, key=lambda one: one.began), []
        for stretch in young:
            if before is not None and stretch.began > before:
                self._young.append(stretch)
                continue
            if earlier := self._continued(stretch):
                self._causes[stretch.cause] += stretch.first - earlier.last - 1
                stretch.first, stretch.began = earlier.first, earlier.began
                self._publishers.remove(earlier)
                self._forget(earlier)
            else:
                self.before_first += max(stretch.first - 1, 0)
            self._publishers.append(stretch)
            if len(self._publishers) > _PUBLISHERS_KEPT:
                gone = min(self._publishers, key=lambda one: one.ended)
                self._publishers.remove(gone)
                self._forget(gone)

    def losses(self) -> Losses:
        causes = +self._causes
        unnamed = any(one.gid is None for one in self._publishers)
        guessed = bool(causes) and unnamed and max(self.expected, len(self._publishers)) > 1
        return Losses(causes=dict(causes), basis="estimated" if guessed else "counted")


class StampLosses:
    """An estimate from the holes in a steady topic's stamps.

    A late message is followed by early ones, so only a delay that is never made up counts.
    """

    _WINDOW = 512
    _CATCH_UP = 24
    _PAUSE_NS = 5_000_000_000
    """A longer silence is a pause, unless the queue overflowed."""

    def __init__(self) -> None:
        self._stamps = np.empty(0, np.int64)
        self._overflowed = np.empty(0, bool)
        self._causes: Counter[str] = Counter()

    def add(self, stamps: Stamps, overflowed: bool) -> None:
        self._stamps = np.concatenate([self._stamps, stamps])
        self._overflowed = np.concatenate([self._overflowed, np.full(len(stamps), overflowed)])
        if len(self._stamps) >= 2 * self._WINDOW:
            judged = len(self._stamps) - self._WINDOW
            self._causes += self._holes(judged)
            self._stamps, self._overflowed = self._stamps[judged:], self._overflowed[judged:]

    def interrupt(self) -> None:
        """The next stamps do not continue those so far."""
        self._causes += self._holes(len(self._stamps))
        self._stamps, self._overflowed = self._stamps[:0], self._overflowed[:0]

    def _holes(self, judged: int) -> Counter[str]:
        steps, overflowed = np.diff(self._stamps), self._overflowed[1:]
        if len(steps) < 8 or (period := float(np.median(steps))) <= 0:
            return Counter()
        steady = np.abs(steps - period) < period / 2
        if steady.mean() < 0.5:
            return Counter()
        late = steps / steps[steady].mean() - 1
        late[(steps < 0) | ((steps > max(self._PAUSE_NS, 10 * period)) & ~overflowed)] = 0
        delay = np.pad(np.concatenate([[0], np.cumsum(late)]), (0, self._CATCH_UP - 1), "edge")
        lasting = np.lib.stride_tricks.sliding_window_view(delay, self._CATCH_UP).min(axis=1)
        missing = np.where(steady, 0, np.rint(np.diff(lasting)).clip(0))[:judged]
        full = overflowed[:judged]
        return Counter({QUEUE: int(missing[full].sum()), STAMP_GAPS: int(missing[~full].sum())})

    def losses(self) -> Losses:
        causes = self._causes + self._holes(len(self._stamps))
        return Losses(causes=dict(causes), basis="estimated")
