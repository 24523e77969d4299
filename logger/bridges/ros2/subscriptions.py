"""Taking a topic's raw messages from the middleware, as cheaply as rclpy allows."""

import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from simlog.logger.bridges.ros2.node import message_class, qos_profile
from simlog.logger.bridges.ros2.selection import is_bulky
from simlog.logger.bridges.ros2.wall_clock import WallClock, steadied

DEPTH = 5000
"""Fast DDS holds no more than this, and refuses new messages if the depth is greater."""
BULKY_DEPTH = 64
BACKLOG_BYTES = 128 * 2**20
_OVERHEAD_BYTES = 700
_BRIEF_S = 0.005
_REMEMBERED = 4 * DEPTH

Message = tuple[bytes, int, int, int, bytes | None]
"""Its bytes, when it was received and sent, its sequence number, and its publisher's gid.

A number that the middleware does not give is zero. Python's collector skips such flat tuples,
where a backlog of rclpy's dicts would stop every thread for a tenth of a second.
"""


def _flat(taken: Iterable[tuple[bytes, dict[str, Any]]]) -> list[Message]:
    return [
        (
            payload,
            info.get("received_timestamp") or time.time_ns(),  # Cyclone DDS gives none.
            info.get("source_timestamp") or 0,
            info.get("publication_sequence_number") or 0,
            publisher["data"] if (publisher := info.get("publisher_gid")) else None,
        )
        for payload, info in taken
    ]


def queue_depth(type_name: str) -> int:
    return BULKY_DEPTH if is_bulky(type_name) else DEPTH


@dataclass
class Taken:
    lane: int
    messages: list[Message]
    overflowed: bool
    """Whether older messages were pushed out of a queue before these were taken."""
    size: int
    at: float
    shifts_ns: tuple[int, int] = (0, 0)
    """How far the system clock had been set before these arrived, and after."""


class Inbox:
    """The subscriptions of one topic, and the messages that wait to be stored.

    A subscription that suits every publisher would give up resending and latched messages, so
    there is one (a lane) for each kind of publisher. Lanes overlap: see `Duplicates`.
    """

    def __init__(
        self, node: Any, topic: str, type_name: str, callbacks: bool, clock: WallClock
    ) -> None:
        self.topic = topic
        self.kinds: list[tuple[bool, bool]] = []
        """Whether each lane is reliable, and whether it is latched."""
        self._node = node
        self._class = message_class(type_name)
        self._depth = queue_depth(type_name)
        self._callbacks = callbacks
        self._clock, self._reading = clock, clock.read()
        self._closed = False
        self._lanes: list[tuple[Any, deque[Message]]] = []
        self._waiting: deque[Taken] = deque()
        self._size = 0
        self._emptied = 0.0
        self._rate_hz = 0.0
        self._lock = threading.Lock()

    def follow(self, publishers: Iterable[Any]) -> None:
        """Open a lane for each kind of publisher that has none."""
        for publisher in publishers:
            offered = publisher.qos_profile
            kind = offered.reliability.name == "RELIABLE", offered.durability.name != "VOLATILE"
            if kind not in self.kinds:
                called: deque[Message] = deque()
                subscription = self._node.create_subscription(
                    self._class,
                    self.topic,
                    _callback(called),
                    qos_profile(self._depth, *kind),
                    raw=True,
                )
                self.kinds.append(kind)
                self._lanes.append((subscription, called))

    def matched(self) -> bool:
        """Whether each lane has met a publisher. Humble cannot tell, and is taken at its word."""
        counts = (getattr(one, "get_publisher_count", None) for one, _ in self._lanes)
        return bool(self._lanes) and all(count is None or count() for count in counts)

    def take(self, last: bool = False) -> None:
        """Empty the middleware's queues. Past `BACKLOG_BYTES`, the oldest messages give way."""
        with self._lock:
            self._take()
            self._closed |= last

    def needs_emptying(self, patience_s: float) -> bool:
        """Whether the queues fill quickly, or have not been emptied for that long."""
        waited = time.monotonic() - self._emptied
        return waited > patience_s or self._rate_hz * patience_s > self._depth / 4

    def _take(self) -> None:
        if self._closed:
            return
        now, most = time.monotonic(), 0
        lanes = [self._drain(*lane) for lane in self._lanes]
        before, self._reading = self._reading, self._clock.read()
        shifts = before.shift_ns, self._reading.shift_ns
        for lane, messages in enumerate(lanes):
            if not messages:
                continue
            if any(shifts):
                times = steadied([one[1] for one in messages], before, self._reading)
                messages = [(one[0], at, *one[2:]) for one, at in zip(messages, times, strict=True)]
            most = max(most, len(messages))
            size = sum([len(one[0]) for one in messages]) + _OVERHEAD_BYTES * len(messages)
            taken = Taken(lane, messages, len(messages) >= self._depth, size, now, shifts)
            self._waiting.append(taken)
            self._size += size
            while self._size > BACKLOG_BYTES and len(self._waiting) > len(self._lanes):
                self._size -= self._waiting.popleft().size
                self._waiting[0].overflowed = True
        if now - self._emptied > _BRIEF_S:
            self._rate_hz = most / (now - self._emptied)
        self._emptied = now

    def _drain(self, subscription: Any, called: deque[Message]) -> list[Message]:
        if self._callbacks:
            return [called.popleft() for _ in range(len(called))]
        take = partial(subscription.handle.take_message, self._class, True)
        return _flat(islice(iter(take, None), self._depth))

    def collect(self) -> list[Taken]:
        """All that has arrived up to now."""
        with self._lock:
            self._take()
            waiting, self._waiting, self._size = self._waiting, deque(), 0
        return list(waiting)


def _callback(called: deque[Message]) -> Callable[..., None]:
    from rclpy.subscription import Subscription

    def with_info(payload: bytes, info: dict[str, Any]) -> None:
        called.extend(_flat([(payload, info)]))

    if hasattr(Subscription, "CallbackType"):
        return with_info
    return lambda payload: with_info(payload, {})


def can_take(node: Any) -> bool:
    """Whether this rclpy has `take_message`, which is not public, in the form known here."""
    cls = message_class("builtin_interfaces/msg/Time")
    probe = node.create_subscription(cls, "~/_probe", _callback(deque()), 1, raw=True)
    try:
        return probe.handle.take_message(cls, True) is None
    except (AttributeError, TypeError):
        return False
    finally:
        node.destroy_subscription(probe)


def installed_hash(node: Any, type_name: str) -> str | None:
    """The hash that ROS announces for a type as it is installed here. Humble has none."""
    topic = f"~/_probe/{type_name}"
    probe = node.create_subscription(message_class(type_name), topic, _callback(deque()), 1)
    try:
        return next(map(type_hash, node.get_subscriptions_info_by_topic(probe.topic_name)), None)
    finally:
        node.destroy_subscription(probe)


def type_hash(endpoint: Any) -> str | None:
    digest = str(getattr(endpoint, "topic_type_hash", ""))
    return digest if digest.startswith("RIHS") else None


class Duplicates:
    """Keeps one copy of a message that reaches several lanes.

    A message is known by the time at which it was sent, or else by its bytes. Equal ones may be
    different messages, so a lane's nth copy is new unless another lane has already had n.
    """

    def __init__(self) -> None:
        self._alone = array("q")
        self._counts: dict[int, list[int]] = {}
        self._older: dict[int, list[int]] = {}

    def merge(self, waiting: list[Taken], lanes: int) -> list[Message]:
        if lanes == 1:
            messages = [message for taken in waiting for message in taken.messages]
            # A lane that opens later may be sent these again, as latched history.
            self._alone.extend([message[2] for message in messages])
            if len(self._alone) > 2 * DEPTH:
                del self._alone[:-DEPTH]
            return messages
        for sent in self._alone:
            self._is_new(sent, 0)
        del self._alone[:]
        messages = [
            message
            for taken in waiting
            for message in taken.messages
            if self._is_new(message[2] or hash(message[0]), taken.lane)
        ]
        return sorted(messages, key=lambda message: message[1])

    def _is_new(self, key: int, lane: int) -> bool:
        if len(self._counts) > _REMEMBERED:
            self._older, self._counts = self._counts, {}
        counts = self._counts.setdefault(key, self._older.get(key) or [0, 0, 0, 0])
        new = counts[lane] == max(counts)
        counts[lane] += 1
        return new
