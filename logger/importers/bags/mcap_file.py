"""Reads an MCAP file front to back, so that it needs no index and no end.

The summary, where there is one, adds the channels whose own record is lost, the true counts, and
the places at which to go on after damage. See https://mcap.dev/spec for the records.
"""

import io
import struct
from bisect import bisect_right
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from simlog.logger.importers.bags.blocks import (
    BLOCK_BYTES,
    DEFINITION_FORMS,
    MAX_RECORD_BYTES,
    Block,
    Topic,
    UnreadableError,
    ros1_error,
    too_large_error,
)
from simlog.logger.ros.kernels import Kernel
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.payloads import Payloads
from simlog.schemas.errors import SimlogError

MAGIC = b"\x89MCAP0\r\n"

_HEADER, _FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = range(1, 7)
_MESSAGE_INDEX, _CHUNK_INDEX, _STATISTICS, _DATA_END = 0x07, 0x08, 0x0B, 0x0F
_RECORD = struct.Struct("<BQ")
_FOOT = struct.Struct("<BQQQI8s")
_MESSAGE_HEAD = np.dtype(
    {
        "names": ["length", "channel", "sequence", "log", "publish"],
        "formats": ["<i8", "<u2", "<u4", "<i8", "<i8"],
        "offsets": [1, 9, 11, 15, 23],
    }
)
_UNCHUNKED_READ = 2**18
_BLOCK_ROWS = 2**18


class _Fields:
    """The fields of a record, in turn. Raises struct.error if it is too short."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data
        self.at = 0

    def number(self, code: str) -> int:
        (value,) = struct.unpack_from(f"<{code}", self._data, self.at)
        self.at += struct.calcsize(f"<{code}")
        return int(value)

    def blob(self) -> bytes:
        size = self.number("I")
        if size > len(self._data) - self.at:
            raise struct.error("a field runs past its record")
        self.at += size
        return bytes(self._data[self.at - size : self.at])

    def text(self) -> str:
        return self.blob().decode(errors="replace")

    def texts(self) -> dict[str, str]:
        pairs, found = _Fields(self.blob()), {}
        while pairs.at < len(pairs._data):
            key = pairs.text()
            found[key] = pairs.text()
        return found


class McapFile:
    def __init__(self, path: Path, origin: Path | None = None) -> None:
        """`origin` is the user's file, where `path` is a decompressed copy of it."""
        self.topics: dict[int, Topic] = {}
        self.counts: dict[int, int] = {}
        self.faults: list[str] = []
        self.share = 0.0
        self._path, self._origin = path, origin or path
        self._size = path.stat().st_size
        self._schemas: dict[int, tuple[str, str | None]] = {}
        self._chunk_starts: list[int] = []
        self._damaged = 0
        self._unknown: bytes | None = None
        # Whole records gather in the slab, and `_found` has the place of each message in it.
        self._slab, self._lent = (np.empty(2 * BLOCK_BYTES, np.uint8) for _ in range(2))
        self._used = 0
        self._found: list[Ints] = []

    def blocks(self) -> Generator[Block, None, None]:
        """A thread reads, decompresses and checks the next block while this one is decoded."""
        with closing(self._blocks()) as blocks, ThreadPoolExecutor(1, "simlog-read") as reader:
            coming = reader.submit(next, blocks, None)
            while (block := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                yield block

    def _blocks(self) -> Generator[Block, None, None]:
        read = 0
        with self._path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise UnreadableError(
                    f"{self._origin}: {'not an MCAP file' if self._size else 'the file is empty'}.",
                    "Copy the bag again from where it was recorded.",
                )
            has_end = self._read_summary(file)
            at: int | None = len(MAGIC)
            while at is not None:
                record = at
                try:
                    at = self._read_record(file, record)
                except (struct.error, EOFError):
                    self._damaged += has_end
                    at = self._next_chunk(record)
                    if at is None and not has_end:
                        self.faults.append("is cut short")
                if self._used >= BLOCK_BYTES or at is None:
                    self.share = (at or self._size) / self._size
                    read += sum(map(len, self._found))
                    yield from self._take_blocks()
        if self._unknown and not read:
            raise SimlogError(
                f'{self._origin}: its chunks are compressed with "{self._unknown.decode()}".',
                "Write the bag again with zstd, lz4 or no compression.",
            )
        if self._damaged:
            self.faults.append(f"is damaged in {self._damaged} place{'s' * (self._damaged > 1)}")
        elif read < sum(self.counts.values()):
            self.faults.append("holds fewer messages than its summary counts")

    def _next_chunk(self, at: int) -> int | None:
        later = bisect_right(self._chunk_starts, at)
        return self._chunk_starts[later] if later < len(self._chunk_starts) else None

    def _read_summary(self, file: io.BufferedReader) -> bool:
        """Returns whether the file has its end."""
        foot = self._size - _FOOT.size
        if foot < len(MAGIC):
            return False
        file.seek(foot)
        kind, _, start, _, checksum, magic = _FOOT.unpack(file.read(_FOOT.size))
        if (kind, magic) != (_FOOTER, MAGIC):
            return False
        if start and 0 < foot - start < MAX_RECORD_BYTES:
            file.seek(start)
            summary = memoryview(file.read(self._size - start - len(MAGIC) - 4))
            at = 0
            with suppress(struct.error):
                while at < foot - start and (at or checksum in (0, crc32(summary))):
                    kind, length = _RECORD.unpack_from(summary, at)
                    at += _RECORD.size + length
                    self._note(kind, summary[at - length : at])
            self._chunk_starts = sorted(place for place in self._chunk_starts if place < start)
        return True

    def _read_record(self, file: io.BufferedReader, at: int) -> int | None:
        """Returns where the next record starts, or None after the last of the data."""
        file.seek(at)
        kind, length = _RECORD.unpack(file.read(_RECORD.size))
        end: int = at + _RECORD.size + length
        if kind == _CHUNK:
            self._read_chunk(file, end)
        limit = self._next_chunk(at) or self._size
        if kind == 0 or end > limit:
            raise EOFError
        if kind in (_HEADER, _SCHEMA, _CHANNEL, _MESSAGE):
            file.seek(at)
            room = self._room(min(max(end - at, _UNCHUNKED_READ * (kind == _MESSAGE)), limit - at))
            if taken := self._scan(file.readinto(room)):
                return at + taken
            raise EOFError
        if kind in (_DATA_END, _FOOTER):
            if length != (4 if kind == _DATA_END else 20):
                raise EOFError
            return None
        return end

    def _read_chunk(self, file: io.BufferedReader, end: int) -> None:
        _, _, size, checksum, name_length = struct.unpack("<QQQII", file.read(32))
        compression = file.read(min(name_length, 64))
        (stored,) = struct.unpack("<Q", file.read(8))
        stored = min(stored, self._size - file.tell())
        cut = end > self._size
        if compression not in (b"", b"zstd", b"lz4") or name_length > 64:
            self._unknown = compression if compression.isalnum() else self._unknown
            raise EOFError
        if cut and self._chunk_starts:
            raise EOFError
        if cut:  # A writer that died may not have filled in the sizes.
            stored = stored or self._size - file.tell()
            size = size if compression and 0 < size <= MAX_RECORD_BYTES else stored
        elif stored > end - file.tell() or (not compression and stored != size):
            raise EOFError
        if size > max(MAX_RECORD_BYTES, 1000 * stored):  # Far likelier damaged than true.
            raise EOFError
        room = self._room(size)
        if compression:
            got = self._decompress(compression, file.read(min(stored, MAX_RECORD_BYTES)), room)
        else:
            got = file.readinto(room)
        if cut:
            self._scan(got)
        elif got < size or (checksum and checksum != crc32(room)):
            self._damaged += 1
        elif not self._follow_index(file, end, size):
            self._damaged += self._scan(size) < size

    def _follow_index(self, file: io.BufferedReader, at: int, size: int) -> bool:
        """Take in a chunk without walking it, if its index lists messages that tile it exactly."""
        file.seek(at)
        entries = []
        with suppress(struct.error):
            kind, length = _RECORD.unpack(file.read(_RECORD.size))
            while kind == _MESSAGE_INDEX and length % 16 == 6 and length <= size:
                entries.append(file.read(length)[6:])
                kind, length = _RECORD.unpack(file.read(_RECORD.size))
        listed = b"".join(entries)
        if not listed or len(listed) % 16:
            return False
        places = np.sort(np.frombuffer(listed, "<i8")[1::2], kind="stable")
        if places[0] != 0 or places[-1] > size - _MESSAGE_HEAD.itemsize:
            return False
        lengths = np.diff(places, append=size)
        places += self._used
        stated = np.ndarray(len(self._slab) - 8, "<i8", self._slab, 1, (1,))[places]
        fit = (stated == lengths - _RECORD.size) & (lengths >= _MESSAGE_HEAD.itemsize)
        if not (fit & (self._slab[places] == _MESSAGE)).all():
            return False
        self._found.append(places)
        self._used += size
        return True

    def _room(self, size: int) -> memoryview:
        if size > MAX_RECORD_BYTES:
            raise too_large_error(self._origin)
        if self._used + size > len(self._slab):
            kept, self._slab = self._slab[: self._used], np.empty(BLOCK_BYTES + size, np.uint8)
            self._slab[: self._used] = kept
        return self._slab.data[self._used : self._used + size]

    def _scan(self, size: int) -> int:
        """Take in the whole records among the slab's next bytes. Returns how many bytes that is."""
        start, end = self._used, self._used + size
        places = np.empty(size // _MESSAGE_HEAD.itemsize + 2, np.int64)
        view = self._slab.data[:end]
        steps = (size if self._chunk_starts else self._size) // 1000
        while True:
            count = _find_messages(self._slab, self._used, end, places, steps=steps)
            self._found.append(places[:count].copy())
            self._used = int(places[count])
            if self._used + _RECORD.size > end:
                break
            kind, length = _RECORD.unpack_from(view, self._used)
            after = self._used + _RECORD.size + length
            if after > end or not (kind in (_HEADER, _SCHEMA, _CHANNEL) or kind >= 0x80):
                break
            with suppress(struct.error):  # Its messages are then kept as bytes.
                self._note(kind, view[after - length : after])
            self._used = after
        return self._used - start

    def _note(self, kind: int, record: memoryview) -> None:
        fields = _Fields(record)
        if kind == _HEADER and fields.text() == "ros1":
            raise ros1_error(self._origin)
        if kind == _SCHEMA:
            number, name, encoding = fields.number("H"), fields.text(), fields.text()
            text = fields.text() if encoding in DEFINITION_FORMS else None
            self._schemas.setdefault(number, (name, text))
        elif kind == _CHANNEL:
            number, schema = fields.number("H"), fields.number("H")
            name, encoding, extra = fields.text(), fields.text(), fields.texts()
            type_name, text = self._schemas.get(schema, ("", None))
            qos, digest = (extra.get(k, "") for k in ("offered_qos_profiles", "topic_type_hash"))
            self.topics.setdefault(number, Topic(name, type_name, encoding, text, qos, digest))
        elif kind == _CHUNK_INDEX:
            fields.at = 16
            self._chunk_starts.append(fields.number("Q"))
        elif kind == _STATISTICS:
            fields.at = 42
            self.counts = dict(struct.iter_unpack("<HQ", fields.blob()))

    def _take_blocks(self) -> Iterator[Block]:
        slab, found = self._slab, np.concatenate([np.empty(0, np.int64), *self._found])
        self._used, self._found = 0, []
        if len(found):
            self._slab, self._lent = self._lent, slab
        size = _MESSAGE_HEAD.itemsize
        windows = np.ndarray(len(slab) - size + 1, f"V{size}", slab, strides=(1,))
        for first in range(0, len(found), _BLOCK_ROWS):
            places = found[first : first + _BLOCK_ROWS]
            heads = windows[places].view(_MESSAGE_HEAD)
            numbers = (heads[n].astype(np.int64) for n in ("channel", "log", "publish", "sequence"))
            yield Block(
                Payloads(slab, places + size, heads["length"] + _RECORD.size - size), *numbers
            )

    @cached_property
    def _zstd(self) -> Any:
        import zstandard

        return zstandard.ZstdDecompressor()

    def _decompress(self, compression: bytes, data: bytes, room: memoryview) -> int:
        """Fill `room` as far as the data allow. Returns how far that is, or 0 if damaged."""
        if compression == b"lz4":
            import lz4.frame

            with suppress(RuntimeError):
                plain = lz4.frame.LZ4FrameDecompressor().decompress(data, max_length=len(room))
                room[: len(plain)] = plain
                return len(plain)
            return 0
        from zstandard import ZstdError

        got = 0
        try:
            reader = self._zstd.stream_reader(data, read_across_frames=True)
            while got < len(room) and (more := reader.readinto(room[got:])):
                got += more
        except ZstdError:
            return 0
        return got


@Kernel
def _find_messages(data: Any, at: int, end: int, places: Any) -> int:
    """List the whole message records from `at` on, and then the place where they stop."""
    count = 0
    while at + 31 <= end and data[at] == 5 and count < len(places) - 1:
        length = data[at + 1] + 256 * (data[at + 2] + 256 * (data[at + 3] + 256 * data[at + 4]))
        if length < 22 or length > end - at - 9:
            break
        if data[at + 5] or data[at + 6] or data[at + 7] or data[at + 8]:
            break
        places[count] = at
        count += 1
        at += 9 + length
    places[count] = at
    return count
