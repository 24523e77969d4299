"""Which publisher sent each message of a live topic, and the gaps in each one's numbers."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np

from simlog.logger.ros.layout import Ints

_RESEND_TIMEOUT_NS = 2_000_000_000
"""A gap becomes a loss if no retransmission has filled it after this long."""
_MAX_PUBLISHERS = 256
_MAX_SPEEDUP = 2
_STEADY_MESSAGES = 10
"""Fewer do not show a publisher's rate."""


@dataclass(eq=False)
class Publisher:
    number: int
    """From 1, in the order of their first messages."""
    gid: Hashable
    first: int
    last: int
    """The lowest and the highest sequence number that arrived."""
    began: int
    ended: int
    """When those two were sent, in nanoseconds of the publisher's clock."""
    lag_ns: int
    """The least time from sending to receiving. It includes the offset between the two clocks."""
    previous: int = 0
    """When its last message but one was sent, or at least an earlier one."""

    @property
    def period_ns(self) -> float:
        """Zero until two messages have arrived."""
        return max(self.ended - self.began, 0) / max(self.last - self.first, 1)

    @property
    def span_ns(self) -> tuple[int, int]:
        """When its first and last messages were sent, on the recorder's clock."""
        return self.began + self.lag_ns, self.ended + self.lag_ns

    def timing_error_ns(self, number: int, sent: int) -> float:
        """How far a message is from the time at which this publisher would send that number."""
        elapsed = sent - self.ended
        return abs(elapsed - (number - self.last) * (self.period_ns or elapsed))

    def could_reach(self, number: int, sent: int) -> bool:
        """Whether it could have sent up to that number, at `_MAX_SPEEDUP` times its rate."""
        steps = number - self.last
        return steps == 1 or 0 < steps * self.period_ns <= _MAX_SPEEDUP * (sent - self.ended)


@dataclass
class _Gap:
    """Sequence numbers that a publisher skipped, between the messages sent at two times."""

    publisher: Publisher
    numbers: range
    after: int
    before: int
    cause: str
    filled: int = 0


class Publishers:
    """The publishers from which messages have arrived.

    Before Kilted a message does not name its publisher. There, it goes to the one whose numbers
    and timing it continues best; if it continues none, it is from a new one.
    """

    def __init__(self) -> None:
        self.heard: dict[Hashable, Publisher] = {}
        """By gid, or else by number. Of very many, only the latest are kept."""
        self.count = 0
        self.expected = 1
        """How many publishers the ROS graph has shown."""
        self.concurrent = False
        """Whether it has shown several at one time."""
        self.before_first = 0
        """Messages that they had sent before the first one that arrived."""
        self.missing: Counter[str] = Counter()
        """The messages in the settled gaps, by cause."""
        self._gaps: list[_Gap] = []

    def add(
        self, numbers: Ints, sent: Ints, received: Ints, gids: Sequence[Hashable], cause: str
    ) -> Ints:
        """The number of each message's publisher. A sequence number of 0 or no gid is unknown."""
        breaks = np.diff(numbers) != (numbers[1:] != 0)
        if gids.count(gids[0]) < len(gids):
            breaks |= [previous != gid for previous, gid in pairwise(gids)]
        elif gids[0] is None and max(self.expected, self.count) > 1:
            # One publisher's number may happen to follow another's.
            breaks[:] = breaks.any() or len(numbers) == 2
        edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(numbers)]
        owners = np.empty(len(numbers), np.int64)
        for start, end in pairwise(edges):
            span = range(int(numbers[start]), int(numbers[end - 1]) + 1)
            began, ended = int(sent[start]), int(sent[end - 1])
            lag_ns = int(received[end - 1]) - ended
            publisher = self._sender(gids[start], span.start, began)
            if publisher is None:
                publisher = self._new(gids[start], span, began, ended, lag_ns)
            elif span.start:
                self._extend(publisher, span, began, ended, cause)
                publisher.lag_ns = min(publisher.lag_ns, lag_ns)
            owners[start:end] = publisher.number
        if self._gaps:
            self.settle(int(sent[-1]) - _RESEND_TIMEOUT_NS)
        return owners

    def settle(self, before: int | None = None) -> None:
        """Count the gaps that were followed by a message sent before that time, or all."""
        gaps, self._gaps = self._gaps, []
        for gap in gaps:
            if before is None or gap.before <= before:
                self.missing[gap.cause] += len(gap.numbers) - gap.filled
            else:
                self._gaps.append(gap)

    def _sender(self, gid: Hashable, number: int, sent: int) -> Publisher | None:
        if gid is not None or not number:
            return self.heard.get(1 if gid is None else gid)
        below = [known for known in self.heard.values() if known.last < number]
        if self.expected > self.count:
            below = [known for known in below if known.could_reach(number, sent)]
        in_step = [known for known in below if known.last + 1 == number]
        if self.concurrent and _take_turns(in_step):
            return min(in_step, key=attrgetter("ended"))
        # One that had stopped before another started was probably restarted, and is gone.
        newest = max((known.began for known in below), default=0)
        next_in_line = [known for known in in_step if known.ended >= newest]
        if not next_in_line:
            for gap in self._gaps:
                if number in gap.numbers and gap.after <= sent <= gap.before:
                    return gap.publisher
        return min(
            next_in_line or below,
            key=lambda known: (known.timing_error_ns(number, sent), known.ended),
            default=None,
        )

    def _new(self, gid: Hashable, span: range, began: int, ended: int, lag_ns: int) -> Publisher:
        self.count += 1
        self.before_first += max(span.start - 1, 0)
        if len(self.heard) >= _MAX_PUBLISHERS:
            oldest = min(self.heard.values(), key=attrgetter("ended"))
            del self.heard[oldest.number if oldest.gid is None else oldest.gid]
        publisher = Publisher(self.count, gid, span.start, span[-1], began, ended, lag_ns)
        self.heard[self.count if gid is None else gid] = publisher
        return publisher

    def _extend(self, known: Publisher, span: range, began: int, ended: int, cause: str) -> None:
        if span.start > known.last:
            if skipped := range(known.last + 1, span.start):
                self._gaps.append(_Gap(known, skipped, known.ended, began, cause))
            known.previous = known.ended if len(span) == 1 else began
            known.last, known.ended = span[-1], ended
        elif span.start < known.first:  # Its latched history came after a newer message.
            if skipped := range(span.stop, known.first):
                self._gaps.append(_Gap(known, skipped, ended, known.began, cause))
            self.before_first -= known.first - span.start
            known.first, known.began = span.start, began
        else:
            for gap in self._gaps:
                if gap.publisher is known and span.start in gap.numbers:
                    gap.filled += len(span)
                    return
            self.missing[cause] -= len(span)  # It was sent again after its gap had been counted.


def _take_turns(publishers: list[Publisher]) -> bool:
    """Whether each has sent once since any other's last but one, and at a like rate.

    Their order then says more than their timing, which a busy machine disturbs.
    """
    if len(publishers) < 2:
        return False
    periods = [publisher.period_ns for publisher in publishers]
    alternate = min(p.ended for p in publishers) >= max(p.previous for p in publishers)
    young = all(p.last - p.first < _STEADY_MESSAGES for p in publishers)
    return alternate and (young or max(periods) <= _MAX_SPEEDUP * min(periods))
