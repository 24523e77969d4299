"""An indexed MCAP file, written from whole columns of messages.

The `mcap` package's own writer makes Python objects for each message. Its records serve for the
rest of the file. The format is specified at https://mcap.dev/spec.
"""

import struct
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.layout import Ints

_CHUNK_BYTES = 2**20
_COMPRESSING_THREADS = 2
_RECORD_HEADER_BYTES = 9
_MESSAGE_HEADER = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("log_ns", "<u8"),
        ("publish_ns", "<u8"),
    ]
)
_INDEX_HEADER = struct.Struct("<BQHI")
"""A message index's opcode and length, its channel, and the length of its entries."""
_FOOTER_UP_TO_CHECKSUM = 25


@dataclass(frozen=True)
class Messages:
    payloads: pa.Array
    """Of the type `large_binary`."""
    channel: Ints | int
    log_ns: Ints
    publish_ns: Ints
    sequence: Ints | int = 0

    def headers(self) -> NDArray[Any]:
        headers = np.empty(len(self.payloads), _MESSAGE_HEADER)
        after_length = _MESSAGE_HEADER.itemsize - _RECORD_HEADER_BYTES
        headers["opcode"] = Opcode.MESSAGE
        headers["length"] = np.diff(_offsets(self.payloads)) + after_length
        for name in ("channel", "sequence", "log_ns", "publish_ns"):
            headers[name] = getattr(self, name)
        return headers


class McapWriter:
    def __init__(self, file: BinaryIO, profile: str) -> None:
        self._file = file
        self._schemas: dict[tuple[str, str, bytes], records.Schema] = {}
        self._channels: list[records.Channel] = []
        self._chunks: list[records.ChunkIndex] = []
        self._metadata: list[records.MetadataIndex] = []
        self._counts: Counter[int] = Counter()
        file.write(MCAP0_MAGIC + _serialized([records.Header(profile, "simlog")]))

    def add_metadata(self, name: str, entries: dict[str, str]) -> None:
        offset = self._file.tell()
        length = self._file.write(_serialized([records.Metadata(name, entries)]))
        self._metadata.append(records.MetadataIndex(offset, length, name))

    def add_schema(self, name: str, encoding: str, data: bytes) -> int:
        if (key := (name, encoding, data)) not in self._schemas:
            number = len(self._schemas) + 1
            self._schemas[key] = records.Schema(id=number, name=name, encoding=encoding, data=data)
            self._file.write(_serialized([self._schemas[key]]))
        return self._schemas[key].id

    def add_channel(self, topic: str, encoding: str, schema: int, metadata: dict[str, str]) -> int:
        channel = records.Channel(len(self._channels) + 1, topic, encoding, metadata, schema)
        self._channels.append(channel)
        self._file.write(_serialized([channel]))
        return channel.id

    def add_messages(self, *parts: Messages) -> None:
        """One part is written in its own order, and several are merged by their log times."""
        headers = [part.headers() for part in parts]
        joined = pa.concat_arrays(list(map(_records, headers, (part.payloads for part in parts))))
        channels = np.concatenate([part["channel"] for part in headers])
        times = np.concatenate([part["log_ns"] for part in headers])
        if len(parts) > 1:
            order = np.argsort(times, kind="stable")
            joined, channels, times = joined.take(from_numpy(order)), channels[order], times[order]
        offsets = _offsets(joined)
        cuts = np.unique(np.searchsorted(offsets, np.arange(0, offsets[-1], _CHUNK_BYTES)))
        chunks = list(starmap(slice, pairwise([*cuts[cuts < len(joined)].tolist(), len(joined)])))
        plain = [joined.buffers()[2][offsets[rows.start] : offsets[rows.stop]] for rows in chunks]
        with ThreadPoolExecutor(_COMPRESSING_THREADS) as pool:
            packed = pool.map(partial(zstandard.compress, level=1), plain)
            for rows, data, compressed in zip(chunks, plain, packed, strict=True):
                starts = offsets[rows] - offsets[rows.start]
                self._add_chunk(data, compressed, channels[rows], times[rows], starts)

    def _add_chunk(
        self, data: pa.Buffer, compressed: bytes, channels: Ints, times: Ints, offsets: Ints
    ) -> None:
        """Write the chunk, and after it an index of each channel's messages in it."""
        start = self._file.tell()
        both: dict[str, Any] = {
            "compression": "zstd",
            "message_start_time": int(times.min()),
            "message_end_time": int(times.max()),
            "uncompressed_size": len(data),
        }
        chunk = records.Chunk(data=compressed, uncompressed_crc=crc32(data), **both)
        length = self._file.write(_serialized([chunk]))
        order = np.argsort(channels, kind="stable")
        entries = np.column_stack([times[order].view(np.int64), offsets[order]]).astype("<u8")
        counts, done, index_offsets = np.bincount(channels), 0, {}
        for channel in np.flatnonzero(counts).tolist():
            own, done = entries[done : done + counts[channel]], done + counts[channel]
            index_offsets[channel] = self._file.tell()
            size = _INDEX_HEADER.size - _RECORD_HEADER_BYTES + own.nbytes
            header = _INDEX_HEADER.pack(Opcode.MESSAGE_INDEX, size, channel, own.nbytes)
            self._file.write(header + own.tobytes())
            self._counts[channel] += len(own)
        index = records.ChunkIndex(
            chunk_start_offset=start,
            chunk_length=length,
            compressed_size=len(compressed),
            message_index_offsets=index_offsets,
            message_index_length=self._file.tell() - start - length,
            **both,
        )
        self._chunks.append(index)

    def finish(self) -> None:
        self._file.write(_serialized([records.DataEnd(0)]))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=len(self._chunks),
            message_count=self._counts.total(),
            message_start_time=min((c.message_start_time for c in self._chunks), default=0),
            message_end_time=max((c.message_end_time for c in self._chunks), default=0),
            metadata_count=len(self._metadata),
            schema_count=len(self._schemas),
        )
        groups: dict[int, Iterable[records.McapRecord]] = {
            Opcode.SCHEMA: self._schemas.values(),
            Opcode.CHANNEL: self._channels,
            Opcode.STATISTICS: [statistics],
            Opcode.CHUNK_INDEX: self._chunks,
            Opcode.METADATA_INDEX: self._metadata,
        }
        start, summary, offsets = self._file.tell(), b"", []
        for opcode, members in groups.items():
            if group := _serialized(members):
                offsets.append(records.SummaryOffset(opcode, start + len(summary), len(group)))
                summary += group
        footer = _serialized([records.Footer(start, start + len(summary), 0)])
        summary += _serialized(offsets) + footer[:_FOOTER_UP_TO_CHECKSUM]
        self._file.write(summary + struct.pack("<I", crc32(summary)) + MCAP0_MAGIC)


def _serialized(members: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in members:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]


def _offsets(binaries: pa.Array) -> Ints:
    return np.frombuffer(binaries.buffers()[1], np.int64, len(binaries) + 1, 8 * binaries.offset)


def _records(headers: NDArray[Any], payloads: pa.Array) -> pa.Array:
    """Each message as a whole record."""
    edges = np.arange(len(headers) + 1, dtype=np.int64) * headers.itemsize
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(headers.view(np.uint8))]
    starts = pa.Array.from_buffers(pa.large_binary(), len(headers), buffers)
    nothing = from_numpy(np.array([""], object)).cast(pa.large_binary())[0]
    return pc.binary_join_element_wise(starts, payloads, nothing)
