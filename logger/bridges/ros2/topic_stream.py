"""One recorded topic: from taken messages to rows in the run, with its losses."""

import time

import numpy as np
import pyarrow as pa

from simlog.logger.bridges.ros2.losses import (
    QUEUE,
    QUIET_PERIODS,
    QUIET_S,
    TRANSPORT,
    SequenceLosses,
    StampLosses,
    Stamps,
)
from simlog.logger.bridges.ros2.publishers import Publishers
from simlog.logger.bridges.ros2.selection import is_bulky
from simlog.logger.bridges.ros2.subscriptions import Chunk, Duplicates, Inbox
from simlog.logger.ros.frames import holds_frames, to_frames
from simlog.logger.ros.topics import NODES, TopicDecoder
from simlog.logger.ros.types import MessageType
from simlog.schemas.mapping import clock_column
from simlog.schemas.run import Losses, StreamInfo

_STEADY_ARRIVALS = 5
_COMPRESS_S = 0.05
"""Images are compressed only if that ends within this time of their being taken."""
_COMPRESSED_BYTES_PER_S = 40e6
_EMPTY_IMAGE = b"\0\1" + bytes(126)
"""The header of little-endian CDR, and fields that are all zero."""


class TopicStream:
    """Only `batch` and `review` change it, and one thread calls both."""

    def __init__(self, inbox: Inbox, type_name: str, message: MessageType | None) -> None:
        """Without a `message` type, the messages are kept as bytes."""
        self.topic = inbox.topic
        self.type = type_name
        self.bulky = is_bulky(type_name)
        self.message = message
        self.inbox = inbox
        self.decoder = TopicDecoder(self.message, sequenced=True)
        self.nodes: dict[bytes, str] = {}
        """By gid, the node of each publisher that the graph has shown. Replaced whole."""
        self.most_at_once = 0
        """The most publishers that the graph has shown at one time."""
        self.remote = False
        """Whether a publisher is on another computer."""
        self.type_hash: str | None = None
        self.rows = 0
        self.quiet = False
        self.last_taken_at = 0.0
        """When the last message was taken, by `time.monotonic`."""
        self.stepped = False
        """Whether its header stamps took a step together with the system clock."""
        self._holds_frames = holds_frames(self.decoder.schema, type_name)
        self.info = StreamInfo(kind="frames" if self._holds_frames else "table", type=type_name)
        """Replaced whole when the losses or details change."""
        self._lag: tuple[int, int] | None = None
        """The system clock's shift, and how far the header stamp then lagged the receive time."""
        self._first_taken_at = 0.0
        self._arrivals = 0
        self._duplicates = Duplicates()
        self._publishers = Publishers()
        self._numbered = False
        self._sequence_losses = SequenceLosses(self._publishers)
        self._stamp_losses: StampLosses | None = None

    def warm_up(self) -> None:
        """Do the imports that its first image would wait for. Any thread may call it."""
        if self._holds_frames:
            import PIL.Image  # noqa: F401

            to_frames(TopicDecoder(self.message).batch([_EMPTY_IMAGE], [1]), self.type)

    def begin(self, ready_ns: int) -> None:
        """Count as lost whatever is sent from this receive time on and not stored."""
        self._sequence_losses.begin(ready_ns, set(self.nodes) if self.inbox.matched() else ())

    def batch(self) -> pa.RecordBatch | None:
        """The rows of all the messages that wait."""
        waiting = self.inbox.collect()
        messages = self._duplicates.merge(waiting, len(self.inbox.kinds))
        if not messages:
            return None
        payloads, receive_times, send_times, sequence, gids = zip(*messages, strict=True)
        received, sent, numbers = np.array([receive_times, send_times, sequence], np.int64)
        numbered = all(sequence)
        overflowed = any(chunk.overflowed for chunk in waiting)
        cause, best_sent = QUEUE if overflowed else TRANSPORT, sent if all(send_times) else received
        self._publishers.expected = len(self.nodes)
        self._publishers.concurrent = self.most_at_once > 1
        owners = self._publishers.add(numbers, best_sent, received, gids, cause)
        batch = self.decoder.batch(payloads, received, sent, numbers if numbered else None, owners)
        clock_was_set = self._compare_stamps(batch, int(received[-1]), waiting)
        if numbered:
            self._numbered = True
        else:
            self._stamp_losses = self._stamp_losses or StampLosses()
            if clock_was_set:
                self._stamp_losses.interrupt()
            else:
                self._stamp_losses.add(_own_stamps(batch, best_sent), overflowed)
        self.rows += len(messages)
        self._arrivals += len(waiting)
        self.last_taken_at = waiting[-1].taken_at
        self._first_taken_at = self._first_taken_at or waiting[0].taken_at
        if not self._holds_frames:
            return batch
        compress_s = sum(map(len, payloads)) / _COMPRESSED_BYTES_PER_S
        waited_s = time.monotonic() - waiting[0].taken_at
        return to_frames(batch, self.type, waited_s + compress_s < _COMPRESS_S)

    def _compare_stamps(self, batch: pa.RecordBatch, received: int, waiting: list[Chunk]) -> bool:
        """Bring `stepped` up to date. True if the system clock was set since the last batch."""
        (shift_before, _), (_, shift_after) = waiting[0].shifts_ns, waiting[-1].shifts_ns
        column = self.decoder.schema.get_field_index(clock_column("header"))
        stamp = batch.column(column)[-1].as_py() if column >= 0 else None
        lag = received - (stamp or 0)
        usual_shift, usual_lag = self._lag or (shift_after, lag)
        if step := shift_after - usual_shift:
            self.stepped |= abs(lag - usual_lag + step) < abs(step) / 2
        if shift_before == shift_after:
            self._lag = shift_after, lag
        return bool(step) or shift_before != shift_after

    def review(self, final: bool = False) -> None:
        """Bring `info` and `quiet` up to date."""
        silent_s = time.monotonic() - self.last_taken_at
        if final or silent_s > QUIET_S / 2:
            self._publishers.settle()
        losses = self._losses()
        details = {
            "qos": [
                {
                    "reliability": "reliable" if reliable else "best_effort",
                    "durability": "transient_local" if latched else "volatile",
                }
                for reliable, latched in list(self.inbox.kinds)
            ],
            "publishers": len(self.nodes),
            NODES: self.heard_nodes(),
            "type_hash": self.type_hash,
            "sent_before_first": self.before_first,
        }
        if (losses, details) != (self.info.losses, self.info.details):
            self.info = self.info.model_copy(update={"losses": losses, "details": details})
        # Logs, events and latched topics come in bursts, and their silence means nothing.
        steady = self._arrivals >= _STEADY_ARRIVALS and not self.type.startswith("rcl_interfaces/")
        period_s = (self.last_taken_at - self._first_taken_at) / max(self._arrivals - 1, 1)
        self.quiet = steady and silent_s > max(QUIET_S, QUIET_PERIODS * period_s)

    def _losses(self) -> Losses | None:
        while self.inbox.outages:
            self._sequence_losses.add_outage(self.inbox.outages.popleft())
        self._publishers.expected = len(self.nodes)
        best_effort = not all(reliable for reliable, _ in list(self.inbox.kinds))
        counted = self._sequence_losses.losses(self.inbox.taken_until_ns, best_effort, self.remote)
        if self._stamp_losses is None:
            return counted if self._numbered else None
        if self._numbered:  # The messages without numbers may be from any publisher.
            return Losses(causes=counted.causes, basis="lower_bound")
        return self._stamp_losses.losses()

    def heard_nodes(self) -> list[str]:
        """The node behind each number in the column of publishers, or "" where it is unknown."""
        names = [""] * self._publishers.count
        for publisher in list(self._publishers.heard.values()):
            if isinstance(publisher.gid, bytes) and publisher.number <= len(names):
                names[publisher.number - 1] = self.nodes.get(publisher.gid, "")
        return names

    @property
    def before_first(self) -> int | None:
        return self._publishers.before_first if self._numbered else None


def _own_stamps(batch: pa.RecordBatch, fallback: Stamps) -> Stamps:
    """The messages' own stamps, which are steadier than the times at which they were sent."""
    for name in map(clock_column, ("header", "sim")):
        if name in batch.schema.names and not batch[name].null_count:
            stamps = np.frombuffer(batch[name].buffers()[1], np.int64, len(batch))
            if stamps.any():
                return stamps
    return fallback
