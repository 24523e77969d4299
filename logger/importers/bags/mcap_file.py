"""Reads an MCAP file front to back, so that it needs no index and no end.

The summary, where there is one, adds the channels whose own record is lost, the true counts, and
the offsets at which to resume after damage. See https://mcap.dev/spec for the records.
"""

import io
import struct
from bisect import bisect_right
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from zlib_ng.zlib_ng import crc32

from simlog.logger.importers.bags.blocks import (
    BLOCK_BYTES,
    DEFINITION_FORMS,
    MAX_RECORD_BYTES,
    BagFileError,
    CorruptRecordError,
    DataFile,
    MessageBlock,
    Topic,
)
from simlog.logger.ros.kernels import Kernel
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.named_channels import COPY_OF
from simlog.logger.ros.payloads import Payloads
from simlog.logger.ros.qos import OFFERED_QOS
from simlog.logger.ros.run_record import RECORD_NAME, RunRecord
from simlog.schemas.errors import SimlogError

MAGIC = b"\x89MCAP0\r\n"

_OP_INVALID, _OP_HEADER, _OP_FOOTER, _OP_SCHEMA, _OP_CHANNEL, _OP_MESSAGE, _OP_CHUNK = range(7)
_OP_MESSAGE_INDEX, _OP_CHUNK_INDEX, _OP_STATISTICS, _OP_DATA_END = 0x07, 0x08, 0x0B, 0x0F
_OP_METADATA, _OP_FIRST_PRIVATE = 0x0C, 0x80
_FINAL_LENGTHS = {_OP_DATA_END: 4, _OP_FOOTER: 20}  # The records that end the data
_RECORD_HEADER = struct.Struct("<BQ")  # Opcode and length
_FOOTER_RECORD = struct.Struct("<B8xQ8xI8s")  # Opcode, summary's offset, its CRC, magic
_CHUNK_HEADER = struct.Struct("<16xQII")  # Uncompressed size, CRC, length of the codec's name
_UINT16, _UINT32, _UINT64 = map(struct.Struct, ("<H", "<I", "<Q"))
_CHANNEL_IDS = struct.Struct("<HH")  # Its own, and its schema's
_INDEX_PREFIX_BYTES, _INDEX_ENTRY_BYTES = 6, 16  # Channel and length, then (time, offset) pairs
_CHUNK_OFFSET_AT, _MESSAGE_COUNTS_AT = 16, 42  # Within a chunk index, and within the statistics
_MAX_CODEC_NAME, _MAX_COMPRESSION_RATIO = 64, 1000
_MESSAGE_HEADER = np.dtype(
    {
        "names": ["length", "channel", "sequence", "log", "publish"],
        "formats": ["<i8", "<u2", "<u4", "<i8", "<i8"],
        "offsets": [1, 9, 11, 15, 23],
    }
)
_RECORD_HEADER_BYTES, _MESSAGE_HEADER_BYTES = _RECORD_HEADER.size, _MESSAGE_HEADER.itemsize
_MESSAGE_NUMBERS = ("channel", "log", "publish", "sequence")  # In the order of MessageBlock
_UNCHUNKED_READ_BYTES = 2**18
_BLOCK_ROWS = 2**18


def _read(layout: struct.Struct, file: BinaryIO) -> tuple[Any, ...]:
    if len(data := file.read(layout.size)) < layout.size:
        raise CorruptRecordError("a record ends within a field")
    return layout.unpack(data)


def _read_blob(record: io.BytesIO) -> bytes:
    (size,) = _read(_UINT32, record)
    if len(blob := record.read(size)) < size:
        raise CorruptRecordError("a field runs past its record")
    return blob


def _read_text(record: io.BytesIO) -> str:
    return _read_blob(record).decode(errors="replace")


def _read_text_map(record: io.BytesIO) -> dict[str, str]:
    blob = _read_blob(record)
    pairs, found = io.BytesIO(blob), {}
    while pairs.tell() < len(blob):
        key = _read_text(pairs)
        found[key] = _read_text(pairs)
    return found


class McapFile(DataFile):
    def __init__(self, path: Path, origin: Path) -> None:
        super().__init__(path, origin)
        self._size = path.stat().st_size
        self._schemas: dict[int, tuple[str, str | None]] = {}
        self._chunk_starts: list[int] = []
        self._damaged = 0
        self._unknown_compression: bytes | None = None
        # Whole records gather in one buffer while the caller decodes the other.
        self._buffer, self._spare_buffer = (np.empty(2 * BLOCK_BYTES, np.uint8) for _ in range(2))
        self._used = 0
        self._message_offsets: list[Ints] = []

    def blocks(self) -> Generator[MessageBlock, None, None]:
        """A thread reads, decompresses and checks the next block while this one is decoded."""
        with closing(self._blocks()) as blocks, ThreadPoolExecutor(1, "simlog-read") as reader:
            next_block = reader.submit(next, blocks, None)
            while (block := next_block.result()) is not None:
                next_block = reader.submit(next, blocks, None)
                yield block

    def _blocks(self) -> Generator[MessageBlock, None, None]:
        read = 0
        with self._path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                cause = "not an MCAP file" if self._size else "the file is empty"
                raise BagFileError(f"{self._origin}: {cause}.")
            has_footer = self._read_summary(file)
            at: int | None = len(MAGIC)
            while at is not None:
                record = at
                try:
                    at = self._read_record(file, record)
                except CorruptRecordError:
                    at = self._next_chunk(record)
                    if has_footer:
                        self._damaged += 1
                    elif at is None:
                        self.faults.append("is cut short")
                if self._used >= BLOCK_BYTES or at is None:
                    self.fraction_read = (at or self._size) / self._size
                    read += sum(map(len, self._message_offsets))
                    yield from self._take_blocks()
        if self._unknown_compression and not read:
            codec = self._unknown_compression.decode()
            raise SimlogError(
                f'{self._origin}: its chunks are compressed with "{codec}".',
                "Write the bag again with zstd, lz4 or no compression.",
            )
        if self._damaged:
            places = "places" if self._damaged > 1 else "place"
            self.faults.append(f"is damaged in {self._damaged} {places}")
        elif read < sum(self.counts.values()):
            self.faults.append("holds fewer messages than its summary counts")

    def _next_chunk(self, at: int) -> int | None:
        later = bisect_right(self._chunk_starts, at)
        return self._chunk_starts[later] if later < len(self._chunk_starts) else None

    def _read_summary(self, file: io.BufferedReader) -> bool:
        """Returns whether the file has a footer."""
        footer_at = self._size - _FOOTER_RECORD.size
        if footer_at < len(MAGIC):
            return False
        file.seek(footer_at)
        opcode, start, checksum, magic = _read(_FOOTER_RECORD, file)
        if (opcode, magic) != (_OP_FOOTER, MAGIC):
            return False
        if start and 0 < footer_at - start < MAX_RECORD_BYTES:
            file.seek(start)
            summary = file.read(self._size - start - len(MAGIC) - _UINT32.size)
            if checksum and checksum != crc32(summary):
                return True
            records = io.BytesIO(summary)
            with suppress(CorruptRecordError):
                while records.tell() < footer_at - start:
                    opcode, length = _read(_RECORD_HEADER, records)
                    self._read_metadata(opcode, records.read(min(length, len(summary))))
            self._chunk_starts = sorted(offset for offset in self._chunk_starts if offset < start)
        return True

    def _read_record(self, file: io.BufferedReader, at: int) -> int | None:
        """Returns where the next record starts, or None after the last of the data."""
        file.seek(at)
        opcode, length = _read(_RECORD_HEADER, file)
        end: int = at + _RECORD_HEADER_BYTES + length
        if opcode == _OP_CHUNK:
            self._read_chunk(file, end)
        limit = self._next_chunk(at) or self._size
        if opcode == _OP_INVALID or end > limit:
            raise CorruptRecordError("a record has no opcode, or is too long")
        if opcode in (_OP_HEADER, _OP_SCHEMA, _OP_CHANNEL, _OP_MESSAGE):
            size = end - at
            if opcode == _OP_MESSAGE:  # More messages usually follow, so read ahead.
                size = min(max(size, _UNCHUNKED_READ_BYTES), limit - at)
            file.seek(at)
            if accepted := self._scan(file.readinto(self._reserve(size))):
                return at + accepted
            raise CorruptRecordError("a message is shorter than its header")
        if opcode == _OP_METADATA and length < BLOCK_BYTES:
            with suppress(CorruptRecordError):
                self._read_metadata(opcode, file.read(length))
        if opcode not in _FINAL_LENGTHS:
            return end
        if length != _FINAL_LENGTHS[opcode]:
            raise CorruptRecordError("the last record has the wrong length")
        return None

    def _read_chunk(self, file: io.BufferedReader, end: int) -> None:
        size, checksum, name_length = _read(_CHUNK_HEADER, file)
        compression = file.read(min(name_length, _MAX_CODEC_NAME))
        (stored,) = _read(_UINT64, file)
        stored = min(stored, self._size - file.tell())
        truncated = end > self._size
        if compression not in (b"", b"zstd", b"lz4") or name_length > _MAX_CODEC_NAME:
            if compression.isalnum():
                self._unknown_compression = compression
            raise CorruptRecordError("a chunk has an unknown compression")
        if truncated and self._chunk_starts:
            raise CorruptRecordError("a chunk runs past the end of a complete file")
        if truncated:  # A writer that died may not have filled in the sizes.
            stored = stored or self._size - file.tell()
            size = size if compression and 0 < size <= MAX_RECORD_BYTES else stored
        elif stored > end - file.tell() or (not compression and stored != size):
            raise CorruptRecordError("a chunk's sizes disagree")
        if size > max(MAX_RECORD_BYTES, _MAX_COMPRESSION_RATIO * stored):
            raise CorruptRecordError("a chunk's uncompressed size is implausible")
        target = self._reserve(size)
        if compression:
            filled = self._decompress(compression, file.read(min(stored, MAX_RECORD_BYTES)), target)
        else:
            filled = file.readinto(target)
        if truncated:
            self._scan(filled)
            return
        intact = filled == size and (not checksum or checksum == crc32(target))
        if not intact or not (self._follow_index(file, end, size) or self._scan(size) == size):
            self._damaged += 1

    def _follow_index(self, file: io.BufferedReader, at: int, size: int) -> bool:
        """Accept a chunk without scanning it, if its index lists messages that tile it exactly."""
        file.seek(at)
        entries = []
        with suppress(CorruptRecordError):
            while True:
                opcode, length = _read(_RECORD_HEADER, file)
                whole_entries = length % _INDEX_ENTRY_BYTES == _INDEX_PREFIX_BYTES
                if opcode != _OP_MESSAGE_INDEX or not whole_entries or length > size:
                    break
                entries.append(file.read(length)[_INDEX_PREFIX_BYTES:])
        listed = b"".join(entries)
        if not listed or len(listed) % _INDEX_ENTRY_BYTES:
            return False
        offsets = np.sort(np.frombuffer(listed, "<i8")[1::2], kind="stable")
        if offsets[0] != 0 or offsets[-1] > size - _MESSAGE_HEADER_BYTES:
            return False
        lengths = np.diff(offsets, append=size)
        offsets += self._used
        # A record's length starts one byte after its opcode, at any alignment.
        stated = np.ndarray(len(self._buffer) - 8, "<i8", self._buffer, 1, (1,))[offsets]
        fit = (stated == lengths - _RECORD_HEADER_BYTES) & (lengths >= _MESSAGE_HEADER_BYTES)
        if not (fit & (self._buffer[offsets] == _OP_MESSAGE)).all():
            return False
        self._message_offsets.append(offsets)
        self._used += size
        return True

    def _reserve(self, size: int) -> memoryview:
        """The buffer's next `size` bytes. The buffer grows if they do not fit."""
        if size > MAX_RECORD_BYTES:
            raise SimlogError(
                f"{self._origin}: holds a message or chunk of over {MAX_RECORD_BYTES // 2**30} GB.",
                "Write the bag again with smaller chunks, or without that topic.",
            )
        if self._used + size > len(self._buffer):
            kept, self._buffer = self._buffer[: self._used], np.empty(BLOCK_BYTES + size, np.uint8)
            self._buffer[: self._used] = kept
        return self._buffer.data[self._used : self._used + size]

    def _scan(self, size: int) -> int:
        """Accept the whole records in the buffer's next `size` bytes. Returns their total size."""
        start, end = self._used, self._used + size
        offsets = np.empty(size // _MESSAGE_HEADER_BYTES + 2, np.int64)
        view = self._buffer.data[:end]
        # A message a kilobyte, roughly. Without an index, the whole file has to be scanned.
        steps = (size if self._chunk_starts else self._size) // 1000
        while True:
            count = _find_messages(self._buffer, self._used, end, offsets, steps=steps)
            self._message_offsets.append(offsets[:count].copy())
            self._used = int(offsets[count])
            if self._used + _RECORD_HEADER_BYTES > end:
                break
            opcode, length = _RECORD_HEADER.unpack_from(view, self._used)
            after = self._used + _RECORD_HEADER_BYTES + length
            is_metadata = opcode in (_OP_HEADER, _OP_SCHEMA, _OP_CHANNEL)
            if after > end or not (is_metadata or opcode >= _OP_FIRST_PRIVATE):
                break
            with suppress(CorruptRecordError):  # Its messages are then kept as bytes.
                self._read_metadata(opcode, view[after - length : after])
            self._used = after
        return self._used - start

    def _read_metadata(self, opcode: int, content: bytes | memoryview) -> None:
        record = io.BytesIO(content)
        if opcode == _OP_SCHEMA:
            (number,) = _read(_UINT16, record)
            name, encoding = _read_text(record), _read_text(record)
            text = _read_text(record) if encoding in DEFINITION_FORMS else None
            self._schemas.setdefault(number, (name, text))
        elif opcode == _OP_CHANNEL:
            number, schema = _read(_CHANNEL_IDS, record)
            name, encoding, extra = _read_text(record), _read_text(record), _read_text_map(record)
            type_name, text = self._schemas.get(schema, ("", None))
            qos, digest = (extra.get(k, "") for k in (OFFERED_QOS, "topic_type_hash"))
            node, copy_of = (extra.get(key, "") for key in ("callerid", COPY_OF))
            topic = Topic(name, type_name, encoding, text, qos, digest, node, copy_of)
            self._add_channel(number, topic)
        elif opcode == _OP_METADATA and _read_text(record) == RECORD_NAME:
            self.run_record = self.run_record or RunRecord.parse(_read_text_map(record))
        elif opcode == _OP_CHUNK_INDEX:
            record.seek(_CHUNK_OFFSET_AT)
            self._chunk_starts += _read(_UINT64, record)
        elif opcode == _OP_STATISTICS:
            record.seek(_MESSAGE_COUNTS_AT)
            try:
                self.counts = dict(struct.iter_unpack("<HQ", _read_blob(record)))
            except struct.error:
                raise CorruptRecordError("the message counts end within an entry") from None

    def _take_blocks(self) -> Iterator[MessageBlock]:
        buffer = self._buffer
        found = np.concatenate([np.empty(0, np.int64), *self._message_offsets])
        self._used, self._message_offsets = 0, []
        if len(found):
            self._buffer, self._spare_buffer = self._spare_buffer, buffer
        size = _MESSAGE_HEADER_BYTES
        windows = np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))
        for first in range(0, len(found), _BLOCK_ROWS):
            offsets = found[first : first + _BLOCK_ROWS]
            headers = windows[offsets].view(_MESSAGE_HEADER)
            lengths = headers["length"] + _RECORD_HEADER_BYTES - size
            numbers = (headers[name].astype(np.int64) for name in _MESSAGE_NUMBERS)
            yield MessageBlock(Payloads(buffer, offsets + size, lengths), *numbers)

    @cached_property
    def _zstd(self) -> Any:
        import zstandard

        return zstandard.ZstdDecompressor()

    def _decompress(self, compression: bytes, data: bytes, target: memoryview) -> int:
        """Fill `target` as far as the data allow. Returns how far that is, or 0 if damaged."""
        if compression == b"lz4":
            import lz4.frame

            with suppress(RuntimeError):
                plain = lz4.frame.LZ4FrameDecompressor().decompress(data, max_length=len(target))
                target[: len(plain)] = plain
                return len(plain)
            return 0
        from zstandard import ZstdError

        filled = 0
        try:
            reader = self._zstd.stream_reader(data, read_across_frames=True)
            while filled < len(target) and (more := reader.readinto(target[filled:])):
                filled += more
        except ZstdError:
            return 0
        return filled


@Kernel
def _find_messages(data: Any, at: int, end: int, offsets: Any) -> int:
    """List the whole message records from `at` on, and then the offset where they stop."""
    count, max_count = 0, len(offsets) - 1
    while at + _MESSAGE_HEADER_BYTES <= end and data[at] == _OP_MESSAGE and count < max_count:
        # The length is a little-endian uint64, whose upper half is zero in any real message.
        length = data[at + 1] + 256 * (data[at + 2] + 256 * (data[at + 3] + 256 * data[at + 4]))
        if data[at + 5] or data[at + 6] or data[at + 7] or data[at + 8]:
            break
        size = _RECORD_HEADER_BYTES + length
        if size < _MESSAGE_HEADER_BYTES or size > end - at:
            break
        offsets[count] = at
        count += 1
        at += size
    offsets[count] = at
    return count
