"""Sorts a bag's messages by topic and decodes them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simlog.logger.importers.bags.blocks import (
    MAX_RECORD_BYTES,
    ZSTD_MAGIC,
    DataFile,
    MessageBlock,
    Topic,
)
from simlog.logger.ros.layout import MAX_COLUMNS, Ints
from simlog.logger.ros.payloads import Payloads
from simlog.logger.ros.ros1 import ROS1, header_seq, parse_ros1
from simlog.logger.ros.topics import TopicDecoder
from simlog.logger.ros.types import DefinitionError, MessageType, TypeLibrary, full_name

_BATCH_BYTES = 2**18
"""A topic's messages are decoded once they have this many bytes, as each call has an overhead."""
_STAMP_BYTES = 40
_MAX_MCAP_CHANNELS = 2**16
_DECOMPRESSED_BYTES = 4 * 2**20
_MAX_NAME_LENGTH = 900
_WAITING_BYTES = 32 * 2**20
"""Of all topics together."""
_BATCH_CELLS = 2**23
"""Short messages that do not fit a wide type take far more room as nulls."""


class _Stamps(NamedTuple):
    receive_ns: Ints
    source_ns: Ints | None
    sequence: Ints
    publishers: Ints


class DefinitionFinder:
    """Finds a topic's type: in the bag, else in the user's folders, else built in."""

    def __init__(self, library: TypeLibrary, earlier: Mapping[str, str] | None = None) -> None:
        """`earlier` are those that a former import of the bag used."""
        self._library = library
        self._earlier = earlier or {}
        self._parse = cache(self._parse_topic)

    def _parse_topic(self, name: str, definition: str, encoding: str) -> MessageType:
        if encoding == ROS1:
            return parse_ros1(self._library, name, definition)
        return self._library.parse(name, definition)

    def agree(self, topic: Topic, other: Topic) -> bool:
        """False if the bag gives the two topics' types different fields."""
        if topic.definition and other.definition and topic.definition != other.definition:
            with suppress(DefinitionError):
                first, second = (
                    self._parse(t.type, str(t.definition), t.encoding) for t in (topic, other)
                )
                return first.signature == second.signature
        return True

    def candidates(self, topic: Topic) -> Iterator[tuple[MessageType, bool]]:
        """Each definition that may be the topic's, best first, and whether it is a guess."""
        if topic.encoding not in ("cdr", ROS1, ""):
            raise DefinitionError(
                f"its messages are {topic.encoding}, not CDR.", "Decode them from there."
            )
        if not topic.type:
            raise DefinitionError("the bag does not name its type.", "Decode them from there.")
        failures = []
        # An empty text defines an empty message, and is also what some writers put for "unknown".
        if topic.definition and topic.definition.strip():
            try:
                yield self._parse(topic.type, topic.definition, topic.encoding), False
            except DefinitionError as error:
                failures.append(error)
        try:
            yield from ((version, True) for version in self._library.versions(topic.type))
        except DefinitionError as error:
            failures.append(error)
        if (earlier := self._earlier.get(full_name(topic.type))) is not None:
            yield self._library.parse(topic.type, earlier), True
        if failures:
            raise failures[0]


class BagStream:
    """One topic of one type, over all the files of a bag."""

    def __init__(self, name: str, topic: Topic, definitions: DefinitionFinder) -> None:
        self.name, self.topic = name, topic
        self.decoder: TopicDecoder | None = None
        self.problem: DefinitionError | None = None
        """Why its messages are kept as bytes."""
        self.publishers: dict[str | int, int] = {}
        """The number of each publisher that has sent a message."""
        self._definitions = definitions
        self._waiting: list[tuple[Payloads, Ints]] = []
        self._waiting_bytes = 0

    @property
    def nodes(self) -> list[str]:
        """The node of each publisher, or "" where the bag does not name it."""
        return [name if isinstance(name, str) else "" for name in self.publishers]

    def add(self, payloads: Payloads, stamps: Ints, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        """`stamps` has a row each for receive and source times, sequence and publisher."""
        self._waiting_bytes += int(payloads.lengths.sum()) + _STAMP_BYTES * len(payloads)
        ready = self._waiting_bytes >= batch_bytes
        if self._waiting or not ready:
            payloads = payloads.packed()
        self._waiting.append((payloads, stamps))
        if ready:
            yield from self.flush()

    def flush(self) -> Iterator[pa.RecordBatch]:
        """The rows of all waiting messages: at least one batch, which may be empty."""
        waiting = self._waiting or [(Payloads.join([]), np.empty((4, 0), np.int64))]
        self._waiting, self._waiting_bytes = [], 0
        payloads = waiting[0][0]
        if waiting[1:]:
            lengths = np.concatenate([part.lengths for part, _ in waiting])
            data = np.concatenate([part.data for part, _ in waiting])
            payloads = Payloads(data, lengths.cumsum() - lengths, lengths)
        receive, source, sequence, publishers = np.hstack([stamps for _, stamps in waiting])
        # A writer that does not know when a message was sent repeats when it was received.
        stamped, first = not (source == receive).all(), 0
        while first < max(len(payloads), 1):
            count = _BATCH_CELLS // (len(self.decoder.schema) if self.decoder else MAX_COLUMNS)
            rows, first = slice(first, first + count), first + count
            selected = payloads.pick(rows)
            sent = source[rows] if stamped else None
            own = _Stamps(receive[rows], sent, sequence[rows], publishers[rows])
            if self.decoder is None:
                yield self._first_batch(selected, own, bool(sequence.any()))
            else:
                own = self._numbered(own, self.decoder.message, selected)
                yield self.decoder.batch(selected, *own)

    def _numbered(
        self, stamps: _Stamps, message: MessageType | None, payloads: Payloads
    ) -> _Stamps:
        """ROS 1 has the sequence number in the message's header."""
        if self.topic.encoding != ROS1 or message is None:
            return stamps
        return stamps._replace(sequence=header_seq(message, payloads))

    def _first_batch(self, payloads: Payloads, stamps: _Stamps, sequenced: bool) -> pa.RecordBatch:
        """Choose the definition that most of these messages fit."""
        best, ros1 = None, self.topic.encoding == ROS1
        try:
            for message, guessed in self._definitions.candidates(self.topic):
                own = self._numbered(stamps, message, payloads)
                numbered = sequenced or bool(own.sequence.any())
                decoder = TopicDecoder(message, sequenced=numbered, strict=guessed, ros1=ros1)
                batch = decoder.batch(payloads, *own)
                if self.decoder is None or decoder.undecoded < self.decoder.undecoded:
                    self.decoder, best = decoder, batch
                if decoder.undecoded < max(1, len(batch) / 2):
                    break
        except DefinitionError as error:
            self.problem = error if best is None else None
        if best is None:
            self.decoder = TopicDecoder(None, sequenced=sequenced)
            return self.decoder.batch(payloads, *stamps)
        return best


class TopicStreams:
    """The streams of one bag."""

    def __init__(
        self,
        definitions: DefinitionFinder,
        topics: Iterable[str] | None = None,
        copies: bool = True,
    ) -> None:
        """With `topics`, the others are skipped. Without `copies`, so are those that repeat one."""
        self._copies = copies
        self._wanted = None if topics is None else {topic.lstrip("/") for topic in topics}
        self.all: list[BagStream] = []
        self._definitions = definitions
        self._numbers: dict[Topic, int] = {}
        self._by_name: dict[str, list[int]] = {}
        self._names: set[str] = set()

    def number(self, topics: Mapping[int, Topic], channel: int) -> int:
        """The index in `all` of the stream that a file's channel belongs to."""
        topic = topics.get(channel) or Topic("")
        topic = topic if topic.name else replace(topic, name=f"channel_{channel}")
        if topic not in self._numbers:
            self._numbers[topic] = self._find_or_add(topic)
        return self._numbers[topic]

    def _find_or_add(self, topic: Topic) -> int:
        """A topic that was published with two types, or two versions of one, is two streams."""
        same_name = self._by_name.setdefault(topic.name, [])
        for number in same_name:
            known = self.all[number].topic
            same_type = full_name(known.type) == full_name(topic.type)
            same_format = same_type and known.encoding == topic.encoding
            if same_format and self._definitions.agree(known, topic):
                return number
        base = topic.name[:_MAX_NAME_LENGTH]
        names = (f"{base}#{n}" if n > 1 else base for n in itertools.count(len(same_name) + 1))
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        same_name.append(len(self.all))
        self.all.append(BagStream(name, topic, self._definitions))
        return same_name[-1]

    def add(
        self, block: MessageBlock, file: DataFile
    ) -> Iterator[tuple[BagStream, pa.RecordBatch]]:
        """The batches that this block completes."""
        if not len(block.channels):
            return
        # Counting is quicker than sorting.
        if block.channels.min() >= 0 and block.channels.max() < _MAX_MCAP_CHANNELS:
            channels, places = np.flatnonzero(np.bincount(block.channels)), block.channels
            slots = channels
        else:
            channels, places = np.unique(block.channels, return_inverse=True)
            slots = np.arange(len(channels))
        table, publishers = np.zeros((2, slots[-1] + 1), np.int64)
        for slot, channel in zip(slots.tolist(), channels.tolist(), strict=True):
            table[slot] = number = self.number(file.topics, channel)
            known = self.all[number].publishers
            publishers[slot] = known.setdefault(file.publishers.get(channel, 1), len(known) + 1)
        numbers = table.astype(np.min_scalar_type(len(self.all)))[places]
        order = np.argsort(numbers, kind="stable")
        counts = np.bincount(numbers)
        ends = counts.cumsum()
        stamps = np.stack([block.receive_ns, block.source_ns, block.sequence, publishers[places]])
        batch_bytes = min(_BATCH_BYTES, _WAITING_BYTES // len(self.all))
        for number in np.flatnonzero(counts).tolist():
            stream, rows = self.all[number], order[ends[number] - counts[number] : ends[number]]
            if not self._is_wanted(stream):
                continue
            for payloads, part in _decompressed(block.payloads.pick(rows), stream.topic):
                for batch in stream.add(payloads, stamps[:, rows[part]], batch_bytes):
                    yield stream, batch

    def finish(self) -> Iterator[tuple[BagStream, pa.RecordBatch]]:
        """The last batch of every stream. That of a topic without messages has no rows."""
        for stream in self.wanted:
            for batch in stream.flush():
                yield stream, batch

    @property
    def wanted(self) -> list[BagStream]:
        return list(filter(self._is_wanted, self.all))

    def _is_wanted(self, stream: BagStream) -> bool:
        if not self._copies and stream.topic.copy_of and stream.topic.copy_of in self._by_name:
            return False
        return self._wanted is None or stream.topic.name.lstrip("/") in self._wanted


def _decompressed(payloads: Payloads, topic: Topic) -> Iterator[tuple[Payloads, slice]]:
    """Undo rosbag2's compression of each message, a bounded amount at a time."""
    first_bytes = payloads.data[payloads.starts[payloads.lengths > 0]]
    if topic.encoding != "cdr" or not (first_bytes == ZSTD_MAGIC[0]).any():  # CDR starts with zero.
        yield payloads, slice(None)
        return
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    messages, size, view = [], 0, payloads.data.data
    spans = zip(payloads.starts.tolist(), payloads.lengths.tolist(), strict=True)
    for count, (start, length) in enumerate(spans, 1):
        message = bytes(view[start : start + length])
        with suppress(zstandard.ZstdError):  # A damaged one is kept as it is.
            if zstandard.frame_content_size(message) <= MAX_RECORD_BYTES:
                message = decompressor.decompress(message, MAX_RECORD_BYTES)
        messages.append(message)
        size += len(message)
        if size >= _DECOMPRESSED_BYTES or count == len(payloads):
            yield Payloads.join(messages), slice(count - len(messages), count)
            messages, size = [], 0
