"""Reads a ROS 1 bag front to back, so that it needs no index and no end.

rosbags parses the records. Its reader makes objects for each message and refuses a bag without an
index, so the messages of a chunk are located here, all at once. The index at the end, where there
is one, adds the connections whose own record is lost, the true counts, and the offsets at which to
resume after damage. See http://wiki.ros.org/Bags/Format/2.0 for the records.
"""

import io
import os
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, normalize, read_uint32

from simlog.logger.importers.bags.blocks import (
    BLOCK_BYTES,
    MAX_RECORD_BYTES,
    ROS1_MAGIC,
    BagFileError,
    DataFile,
    MessageBlock,
    Topic,
)
from simlog.logger.ros.layout import LENGTH_BYTES, Bytes, Ints
from simlog.logger.ros.payloads import Payloads
from simlog.logger.ros.qos import profiles_text
from simlog.logger.ros.ros1 import ROS1, uint32_at
from simlog.schemas.errors import SimlogError

_MAGIC = b"#ROSBAG V2.0\n"
_DAMAGE_ERRORS = (ReaderError, UnicodeDecodeError, IndexError)
_MAX_HEADER_BYTES = 2**22
_INDEX_ENTRY = np.dtype([("time", "<u8"), ("offset", "<u4")])
_COUNT_ENTRY = np.dtype([("connection", "<u4"), ("count", "<u4")])
_MESSAGE_HEADER_BYTES = 38  # The fields op, conn and time, each after its length
_DATA_AT = LENGTH_BYTES + _MESSAGE_HEADER_BYTES + LENGTH_BYTES
_OP, _CONNECTION, _TIME = b"\4\0\0\0op=\2", b"\x09\0\0\0conn=", b"\x0d\0\0\0time="
_LATCHED_QOS = profiles_text([{"durability": "transient_local"}])


@dataclass
class _Chunk:
    compression: str
    stored: bytes
    size: int | None
    """Uncompressed. None for the last chunk of a bag that ends within it."""
    offsets: list[Ints] = field(default_factory=list)
    """Of each connection's messages, from the index records that follow the chunk."""


@dataclass
class _Index:
    """The records at the end of a bag that was closed."""

    connections: dict[int, Topic] = field(default_factory=dict)
    counts: Counter[int] = field(default_factory=Counter)
    chunk_starts: list[int] = field(default_factory=list)
    times_ns: list[int] = field(default_factory=list)
    """The first and the last of each chunk."""
    start: int = 0
    """Zero if the recorder did not close the bag."""
    whole: bool = False


def time_span_ns(path: Path) -> tuple[int, int] | None:
    """A bag's first and last time, if its index gives them."""
    with suppress(OSError, SimlogError), path.open("rb") as file:
        if times := _read_index(file, path).times_ns:
            return min(times), max(times)
    return None


class Ros1File(DataFile):
    def __init__(self, path: Path, origin: Path) -> None:
        super().__init__(path, origin)
        self._size = path.stat().st_size
        self._damaged = 0
        self._cut = False

    def blocks(self) -> Generator[MessageBlock, None, None]:
        read = 0
        with self._path.open("rb") as file:
            index = _read_index(file, self._origin)
            self.counts = dict(index.counts)
            for number, topic in index.connections.items():
                self._add_channel(number, topic)
            for chunk, data in _decompressed(self._chunks(file, index)):
                block = self._indexed(chunk, data) or self._scanned(chunk, data)
                read += len(block.channels)
                yield block
        if not index.start:
            self.faults.append("was not closed by its recorder")
        elif self._cut or not index.whole:
            self.faults.append("is cut short" if self._cut else "lacks part of its index")
        if self._damaged:
            places = "places" if self._damaged > 1 else "place"
            self.faults.append(f"is damaged in {self._damaged} {places}")
        elif index.whole and read < sum(self.counts.values()):
            self.faults.append("holds fewer messages than its index counts")

    def _chunks(self, file: BinaryIO, index: _Index) -> Iterator[_Chunk]:
        """Each chunk from the file's position on, once the index records after it are read."""
        end = index.start if 0 < index.start <= self._size else self._size
        chunk = None
        while (at := file.tell()) < end:
            later = bisect_right(index.chunk_starts, at)
            limit = min([*index.chunk_starts[later : later + 1], end])
            self.fraction_read = at / end
            try:
                header, length = _read_record(file, limit)
                opcode = header.get_uint8("op")
                if opcode == RecordType.CHUNK:
                    if chunk:
                        yield chunk
                    chunk = None
                    chunk = self._read_chunk(file, header, length, limit, end == index.start)
                    continue
                data = _read_data(file, length, limit)
                if opcode != RecordType.IDXDATA or length % _INDEX_ENTRY.itemsize:
                    # A recorder that dies while it closes the bag leaves part of the index.
                    if not index.start and opcode == RecordType.CONNECTION:
                        break
                    raise ReaderError("a record is out of place")
                if chunk:
                    chunk.offsets.append(np.frombuffer(data, _INDEX_ENTRY)["offset"])
            except _DAMAGE_ERRORS:
                if end == index.start:
                    self._damaged += 1
                else:
                    self._cut = True
                file.seek(limit)
        if chunk:
            yield chunk

    def _read_chunk(
        self, file: BinaryIO, header: Header, length: int, limit: int, complete: bool
    ) -> _Chunk:
        compression, size = header.get_string("compression"), header.get_uint32("size")
        if compression not in ("none", "bz2", "lz4"):
            raise ReaderError("a chunk has an unknown compression")
        left = limit - file.tell()
        # A recorder fills in both sizes only when it ends the chunk.
        if not complete and (length > left or length == size == 0):
            self._cut = True
            stored = file.read(min(left, MAX_RECORD_BYTES))
            file.seek(limit)
            return _Chunk(compression, stored, None)
        if size > MAX_RECORD_BYTES and MAX_RECORD_BYTES // 1000 < length <= left:
            raise SimlogError(
                f"{self._origin}: holds a chunk of over {MAX_RECORD_BYTES // 2**30} GB.",
                "Write the bag again with smaller chunks, or without its largest topic.",
            )
        return _Chunk(compression, _read_data(file, length, limit), min(size, MAX_RECORD_BYTES))

    def _indexed(self, chunk: _Chunk, plain: bytes) -> MessageBlock | None:
        """A chunk's messages, if its index lists them all and their headers are laid out alike."""
        data = np.frombuffer(plain, np.uint8)
        if len(data) != chunk.size or not chunk.offsets:
            return None
        offsets = np.sort(np.concatenate(chunk.offsets), kind="stable").astype(np.int64)
        if not len(offsets) or offsets[-1] > len(data) - _DATA_AT:
            return None
        first = plain[offsets[0] : offsets[0] + _DATA_AT]
        places = [first.find(name) for name in (_OP, _CONNECTION, _TIME)]
        if (
            min(places) < 0
            or int.from_bytes(first[:LENGTH_BYTES], "little") != _MESSAGE_HEADER_BYTES
        ):
            return None
        connection_at, time_at = places[1] + len(_CONNECTION), places[2] + len(_TIME)
        numbers = [connection_at, time_at, time_at + LENGTH_BYTES, _DATA_AT - LENGTH_BYTES]
        if not _alike(data, offsets, numbers):
            return None
        connections, sec, nsec, lengths = (uint32_at(data, offsets + at) for at in numbers)
        starts = offsets + _DATA_AT
        gap_starts, gap_ends = np.append(0, starts + lengths), np.append(offsets, len(data))
        if (gap_starts > gap_ends).any():
            return None
        for gap in np.flatnonzero(gap_starts < gap_ends).tolist():  # Records of new connections
            found, whole = self._scan(plain[gap_starts[gap] : gap_ends[gap]])
            if found or not whole:
                return None
        return _block(data, starts, lengths, connections, sec * 10**9 + nsec)

    def _scanned(self, chunk: _Chunk, plain: bytes) -> MessageBlock:
        found, whole = self._scan(plain)
        if chunk.size is not None and not (whole and len(plain) == chunk.size):
            self._damaged += 1
        return _block(np.frombuffer(plain, np.uint8), *np.array(found, np.int64).reshape(-1, 4).T)

    def _scan(self, plain: bytes) -> tuple[list[tuple[int, int, int, int]], bool]:
        """The start, length, connection and time of each whole message, and if that is all."""
        records = io.BytesIO(plain)
        found: list[tuple[int, int, int, int]] = []
        try:
            while records.tell() < len(plain):
                header, length = _read_record(records, len(plain))
                start, opcode = records.tell(), header.get_uint8("op")
                if start + length > len(plain):
                    return found, False
                if opcode == RecordType.MSGDATA:
                    found.append(
                        (start, length, header.get_uint32("conn"), header.get_time("time"))
                    )
                elif opcode == RecordType.CONNECTION:
                    self._add_channel(*_connection(header, plain[start : start + length]))
                else:
                    return found, False
                records.seek(start + length)
        except _DAMAGE_ERRORS:
            return found, False
        return found, True


def _alike(data: Bytes, offsets: Ints, numbers: list[int]) -> bool:
    """Whether the records at these offsets differ only in the uint32 at each place in `numbers`."""
    fixed = np.ones(_DATA_AT, np.bool_)
    for at in numbers:
        fixed[at : at + LENGTH_BYTES] = False
    windows = np.ndarray(len(data) - _DATA_AT + 1, f"V{_DATA_AT}", data, strides=(1,))
    headers = windows[offsets].view(np.uint8).reshape(-1, _DATA_AT)
    return not ((headers != headers[0]) & fixed).any()


def _block(
    data: Bytes, starts: Ints, lengths: Ints, connections: Ints, times: Ints
) -> MessageBlock:
    unknown = np.zeros(len(starts), np.int64)
    return MessageBlock(Payloads(data, starts, lengths), connections, times, unknown, unknown)


def _read_record(file: BinaryIO, limit: int) -> tuple[Header, int]:
    """A record's header and the length of its data, which follow."""
    size = read_uint32(file)
    if size > min(limit - file.tell() - LENGTH_BYTES, _MAX_HEADER_BYTES):
        raise ReaderError("a header is too long")
    file.seek(-LENGTH_BYTES, os.SEEK_CUR)
    return Header.read(file), read_uint32(file)


def _read_data(file: BinaryIO, length: int, limit: int) -> bytes:
    if length > limit - file.tell():
        raise ReaderError("a record is too long")
    return file.read(length)


def _connection(header: Header, data: bytes) -> tuple[int, Topic]:
    fields = Header.read(io.BytesIO(len(data).to_bytes(LENGTH_BYTES, "little") + data))
    texts = {name: value.decode(errors="replace") for name, value in fields.items()}
    name = header.get_string("topic")
    topic = Topic(
        normalize(name) if name else "",
        fields.get_string("type"),
        ROS1,
        texts.get("message_definition"),
        qos=_LATCHED_QOS if texts.get("latching") == "1" else "",
        node=texts.get("callerid", ""),
    )
    return header.get_uint32("conn"), topic


def _read_index(file: BinaryIO, origin: Path) -> _Index:
    """Leaves the file at its first chunk."""
    size = os.fstat(file.fileno()).st_size
    if (magic := file.read(len(_MAGIC))) != _MAGIC:
        if len(magic) < len(_MAGIC) or not magic.startswith(ROS1_MAGIC):
            raise BagFileError(f"{origin}: {'not a ROS 1 bag' if magic else 'the file is empty'}.")
        raise BagFileError(
            f"{origin}: it is not in version 2.0 of ROS 1's bag format.",
            "Convert it with ROS 1: rosbag fix OLD.bag NEW.bag",
        )
    try:
        header, length = _read_record(file, size)
        index, chunks = (
            _Index(start=header.get_uint64("index_pos")),
            header.get_uint32("chunk_count"),
        )
    except _DAMAGE_ERRORS:
        raise BagFileError(f"{origin}: its header is cut short or damaged.") from None
    if header.get("encryptor") not in (None, b"", b"rosbag/NoEncryptor"):
        raise BagFileError(f"{origin}: it is encrypted.", "Decrypt it with ROS 1: rosbag decrypt")
    first_chunk = file.tell() + length
    index.start = index.start if index.start >= first_chunk else 0
    with suppress(*_DAMAGE_ERRORS, ValueError):
        file.seek(min(index.start or size, size))
        while file.tell() < size:
            header, length = _read_record(file, size)
            data = _read_data(file, length, size)
            if header.get_uint8("op") == RecordType.CONNECTION:
                index.connections.update([_connection(header, data)])
                continue
            index.chunk_starts.append(header.get_uint64("chunk_pos"))
            index.times_ns += [header.get_time("start_time"), header.get_time("end_time")]
            for connection, count in np.frombuffer(data, _COUNT_ENTRY).tolist():
                index.counts[connection] += count
    index.whole = len(index.chunk_starts) == chunks
    index.chunk_starts.sort()
    file.seek(first_chunk)
    return index


def _decompressed(chunks: Iterator[_Chunk]) -> Iterator[tuple[_Chunk, bytes]]:
    """Each chunk with its records. Threads work on the next ones, as bz2 is slow."""
    waiting: deque[tuple[_Chunk, Future[bytes]]] = deque()
    waiting_bytes = 0
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1), "simlog-read") as pool:
        for chunk in chunks:
            if chunk.compression == "none" and not waiting:
                yield chunk, chunk.stored
                continue
            waiting.append((chunk, pool.submit(_decompress, chunk)))
            waiting_bytes += max(chunk.size or 0, len(chunk.stored))
            while waiting_bytes > BLOCK_BYTES:
                ready, plain = waiting.popleft()
                waiting_bytes -= max(ready.size or 0, len(ready.stored))
                yield ready, plain.result()
        for ready, plain in waiting:
            yield ready, plain.result()


def _decompress(chunk: _Chunk) -> bytes:
    """As much as the stored bytes give, or nothing if they are damaged."""
    if chunk.compression == "none":
        return chunk.stored
    import bz2

    import lz4.frame

    codec = (
        bz2.BZ2Decompressor() if chunk.compression == "bz2" else lz4.frame.LZ4FrameDecompressor()
    )
    # One byte more than its size lets the codec go on to the checksum at the end.
    limit = MAX_RECORD_BYTES if chunk.size is None else chunk.size + 1
    with suppress(OSError, RuntimeError):
        return bytes(codec.decompress(chunk.stored, limit))
    return b""
