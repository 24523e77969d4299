"""The journal: checksummed Arrow batches, appended to one file for each part of a recording.

A record is a header (magic, kind, length of the stream's name, length of the body, CRC-32), the
name, and an Arrow IPC message. A stream's schema comes before its first batch in every file.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from simlog.logger.store.parts import check_storable

_MAGIC = b"\x89SLJ"
_FIELDS = struct.Struct("<4sBHQ")
_CRC = struct.Struct("<I")
_HEADER_SIZE = _FIELDS.size + _CRC.size
_SCHEMA, _BATCH = 1, 2
_SMALL_BYTES, _BATCHES_TO_JOIN = 2**17, 32
_MAX_PASSES = 64
"""Bounds the search for records in a damaged file, in file lengths. The rest counts as torn."""


def journal_path(run_folder: Path, part: int) -> Path:
    return run_folder / f"{part:06d}.journal"


def journal_parts(run_folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in run_folder.glob("*.journal") if path.stem.isdecimal())


class JournalWriter:
    """Unbuffered, so that what `append` has returned from survives a kill."""

    def __init__(self, run_folder: Path, part: int) -> None:
        self.part = part
        self.size = 0
        self.batches = 0
        self._file = journal_path(run_folder, part).open("xb", buffering=0)
        self._with_schema: set[str] = set()

    def append(self, stream: str, table: pa.Table) -> None:
        pieces = []
        if stream not in self._with_schema:
            pieces += _record(_SCHEMA, stream, table.schema.serialize())
        for batch in table.to_batches():
            pieces += _record(_BATCH, stream, batch.serialize())
            self.batches += 1
        left = memoryview(b"".join(pieces))
        self.size += len(left)
        while left:
            left = left[self._file.write(left) :]
        self._with_schema.add(stream)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _record(kind: int, stream: str, body: pa.Buffer) -> list[bytes]:
    name = stream.encode()
    fields = _FIELDS.pack(_MAGIC, kind, len(name), body.size)
    return [fields, _CRC.pack(crc32(body, crc32(fields + name))), name, body]


@dataclass
class Journal:
    tables: dict[str, pa.Table] = field(default_factory=dict)
    damaged_bytes: int = 0
    """Unreadable bytes before the last whole record."""
    torn_bytes: int = 0
    """Those after it, as a kill leaves them in the last part."""


class JournalTail:
    """Reads a journal file again and again, each time only the bytes appended since."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = self._damaged = 0
        self._schemas: dict[str, pa.Schema] = {}
        self._batches: dict[str, list[pa.RecordBatch]] = {}
        self._small: dict[str, int] = {}

    def read(self) -> Journal:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        end = self._offset + len(data)
        for skipped, kind, name, body in _records(data):
            size = _HEADER_SIZE + len(name) + body.size
            self._offset += skipped + size
            self._damaged += skipped
            try:
                self._parse(kind, name.decode(), body)
            except (KeyError, ValueError, OSError, EOFError, pa.ArrowException):
                self._damaged += size
        tables = {
            stream: pa.Table.from_batches(self._batches.get(stream, []), schema)
            for stream, schema in self._schemas.items()
        }
        return Journal(tables, self._damaged, end - self._offset)

    def _parse(self, kind: int, stream: str, body: pa.Buffer) -> None:
        if kind == _SCHEMA:
            schema = pa.ipc.read_schema(body)
            check_storable(schema)
            self._schemas.setdefault(stream, schema)
        else:
            batch = pa.ipc.read_record_batch(body, self._schemas[stream])
            batch.validate(full=True)  # Arrow's kernels trust every offset.
            self._add(stream, batch, body.size)

    def _add(self, stream: str, batch: pa.RecordBatch, size: int) -> None:
        """Small batches are joined as they come. Freeing thousands at once stops all threads."""
        batches = self._batches.setdefault(stream, [])
        batches.append(batch)
        self._small[stream] = self._small.get(stream, 0) + 1 if size < _SMALL_BYTES else 0
        if self._small[stream] == _BATCHES_TO_JOIN:
            self._small[stream] = 0
            joined = pa.Table.from_batches(batches[-_BATCHES_TO_JOIN:]).combine_chunks()
            batches[-_BATCHES_TO_JOIN:] = joined.to_batches()


def read_journal(path: Path) -> Journal:
    """Every whole record of a journal file, which may be torn, damaged or still growing."""
    return JournalTail(path).read()


def _records(data: bytes) -> Iterator[tuple[int, int, bytes, pa.Buffer]]:
    view, budget = memoryview(data), _MAX_PASSES * len(data)
    good_until = start = 0
    while budget > 0 and 0 <= (start := data.find(_MAGIC, start)) <= len(data) - _HEADER_SIZE:
        _, kind, name_size, body_size = _FIELDS.unpack_from(data, start)
        (crc,) = _CRC.unpack_from(data, start + _FIELDS.size)
        name = start + _HEADER_SIZE
        body = name + name_size
        end = body + body_size
        fields = view[start : start + _FIELDS.size]
        if end > len(data) or crc32(view[name:end], crc32(fields)) != crc:
            budget -= end - start if end <= len(data) else 0
            start += 1
            continue
        # The body is copied because Arrow wants its buffers aligned.
        yield start - good_until, kind, data[name:body], pa.py_buffer(data[body:end])
        good_until = start = end
