"""Counting the messages of a topic that never arrived."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.run import Losses

Stamps = NDArray[np.int64]

QUEUE = "queue"
"""The recorder fell behind, and its subscription's queue overflowed."""
TRANSPORT = "transport"
"""Lost between the publisher and the subscription."""
STAMP_GAPS = "stamp_gaps"
"""Gaps in a steady topic's stamps, where the middleware numbers nothing."""

_RESEND_TIMEOUT_NS = 2_000_000_000
"""A gap becomes a loss if no retransmission has filled it after this long."""
_MAX_PUBLISHERS = 256
_SHORTEST_PERIOD_NS = 100_000
_MAX_SPEEDUP = 10


@dataclass(eq=False)
class _Segment:
    """Consecutive sequence numbers of one publisher."""

    gid: Hashable
    first: int
    last: int
    began: int
    ended: int
    """When the first and the last message were sent, in nanoseconds."""
    cause: str
    """Of the gap before it, if there is one."""

    @property
    def period(self) -> float | None:
        if self.last == self.first:
            return None
        return (self.ended - self.began) / (self.last - self.first)


def _gap_is_plausible(earlier: _Segment, later: _Segment) -> bool:
    """Whether one publisher, at `_MAX_SPEEDUP` times its rate, could have sent the gap."""
    period = earlier.period or later.period or _SHORTEST_PERIOD_NS
    missing = later.first - earlier.last - 1
    return missing * period <= _MAX_SPEEDUP * (later.began - earlier.ended)


class SequenceLosses:
    """Gaps in the sequence numbers, publisher by publisher.

    Messages are grouped into segments without gaps, and a segment is joined to the one that it
    continues. Before Kilted a message does not name its publisher. There, a segment continues the
    nearest one below it that had stopped before it began; with none, it is a new publisher.
    """

    def __init__(self) -> None:
        self._by_next_number: dict[tuple[Hashable, int], list[_Segment]] = {}
        """Segments by their publisher and the number that would extend them."""
        self._pending: list[_Segment] = []
        self._publishers: list[_Segment] = []
        """The joined segments, one for each publisher."""
        self._causes: Counter[str] = Counter()
        self.expected_publishers = 1
        """How many publishers the ROS graph has shown."""
        self.before_first = 0
        """Messages that publishers had sent before the first one that arrived."""

    def add(
        self, numbers: Stamps, sent: Stamps, gids: Sequence[Hashable] | None, overflowed: bool
    ) -> None:
        breaks = numbers[1:] - numbers[:-1] != 1
        if gids and gids.count(gids[0]) < len(gids):
            breaks |= [previous != gid for previous, gid in pairwise(gids)]
        starts = [0, *(index + 1 for index in breaks.nonzero()[0].tolist())]
        for start, end in zip(starts, [*starts[1:], len(numbers)], strict=True):
            gid, first = gids[start] if gids else None, int(numbers[start])
            if extensible := self._by_next_number.get((gid, first)):
                segment = max(extensible, key=attrgetter("ended"))
                self._unindex(segment)
            else:
                cause = QUEUE if overflowed else TRANSPORT
                segment = _Segment(gid, first, first, int(sent[start]), 0, cause)
                self._pending.append(segment)
            segment.last, segment.ended = int(numbers[end - 1]), int(sent[end - 1])
            self._by_next_number.setdefault((gid, segment.last + 1), []).append(segment)
        if self._pending:
            self.settle(int(sent[-1]) - _RESEND_TIMEOUT_NS)

    def _unindex(self, segment: _Segment) -> None:
        key = (segment.gid, segment.last + 1)
        self._by_next_number[key].remove(segment)
        if not self._by_next_number[key]:
            del self._by_next_number[key]

    def _predecessor(self, segment: _Segment) -> _Segment | None:
        below = [
            other
            for other in self._publishers
            if other.gid == segment.gid
            and other.last < segment.first
            and (other.gid is not None or other.ended <= segment.began)
        ]
        if segment.gid is None and self.expected_publishers > len(self._publishers):
            below = [other for other in below if _gap_is_plausible(other, segment)]
        # A publisher that had stopped before another started was restarted, and is gone.
        newest = max((other.began for other in below), default=0)
        alive = (other for other in below if other.ended >= newest)
        return max(alive, key=attrgetter("last"), default=None)

    def settle(self, before: int | None = None) -> None:
        """Count the gaps before the segments that began before that time, or before all."""
        pending, self._pending = sorted(self._pending, key=attrgetter("began")), []
        for segment in pending:
            if before is not None and segment.began > before:
                self._pending.append(segment)
                continue
            if earlier := self._predecessor(segment):
                self._causes[segment.cause] += segment.first - earlier.last - 1
                segment.first, segment.began = earlier.first, earlier.began
                self._publishers.remove(earlier)
                self._unindex(earlier)
            else:
                self.before_first += max(segment.first - 1, 0)
            self._publishers.append(segment)
            if len(self._publishers) > _MAX_PUBLISHERS:
                oldest = min(self._publishers, key=attrgetter("ended"))
                self._publishers.remove(oldest)
                self._unindex(oldest)

    def losses(self) -> Losses:
        causes = +self._causes
        unnamed = any(segment.gid is None for segment in self._publishers)
        estimated = (
            bool(causes) and unnamed and max(self.expected_publishers, len(self._publishers)) > 1
        )
        return Losses(causes=dict(causes), basis="estimated" if estimated else "counted")


class StampLosses:
    """An estimate from the gaps in a steady topic's stamps.

    A late message is followed by early ones, so only a delay that persists counts as a loss.
    """

    _WINDOW = 512
    _CATCH_UP = 24
    """Within this many messages, a late publisher is back on its schedule."""
    _MIN_STEPS = 8
    _MIN_STEADY_SHARE = 0.5
    _PAUSE_PERIODS = 10
    _PAUSE_NS = 5_000_000_000
    """A silence longer than both is a pause, unless the queue overflowed."""

    def __init__(self) -> None:
        self._stamps = np.empty(0, np.int64)
        self._overflowed = np.empty(0, bool)
        self._causes: Counter[str] = Counter()

    def add(self, stamps: Stamps, overflowed: bool) -> None:
        self._stamps = np.concatenate([self._stamps, stamps])
        self._overflowed = np.concatenate([self._overflowed, np.full(len(stamps), overflowed)])
        if len(self._stamps) >= 2 * self._WINDOW:
            count = len(self._stamps) - self._WINDOW
            self._causes += self._gaps(count)
            self._stamps, self._overflowed = self._stamps[count:], self._overflowed[count:]

    def interrupt(self) -> None:
        """The next stamps do not continue those so far."""
        self._causes += self._gaps(len(self._stamps))
        self._stamps, self._overflowed = self._stamps[:0], self._overflowed[:0]

    def _gaps(self, count: int) -> Counter[str]:
        """The messages missing from the first `count` steps between stamps."""
        steps, overflowed = np.diff(self._stamps), self._overflowed[1:]
        if len(steps) < self._MIN_STEPS or (period := float(np.median(steps))) <= 0:
            return Counter()
        steady = np.abs(steps - period) < period / 2
        if steady.mean() < self._MIN_STEADY_SHARE:
            return Counter()
        late = steps / steps[steady].mean() - 1
        paused = (steps > max(self._PAUSE_NS, self._PAUSE_PERIODS * period)) & ~overflowed
        late[(steps < 0) | paused] = 0
        delay = np.pad(np.concatenate([[0], np.cumsum(late)]), (0, self._CATCH_UP - 1), "edge")
        lasting = np.lib.stride_tricks.sliding_window_view(delay, self._CATCH_UP).min(axis=1)
        missing = np.where(steady, 0, np.rint(np.diff(lasting)).clip(0))[:count]
        full = overflowed[:count]
        return Counter({QUEUE: int(missing[full].sum()), STAMP_GAPS: int(missing[~full].sum())})

    def losses(self) -> Losses:
        causes = self._causes + self._gaps(len(self._stamps))
        return Losses(causes=dict(causes), basis="estimated")
