"""Finds a bag's messages in the pages of a cut or damaged SQLite file.

SQLite reaches rows through a tree, and gives up at its first missing page. The leaves of that
tree can be read without it. See https://sqlite.org/fileformat2.html, section 1.6.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from simlog.logger.importers.bags.blocks import MAX_RECORD_BYTES, CorruptRecordError

MAGIC = b"SQLite format 3\0"

Row = tuple[int, int, int, bytes]
"""A message's id, topic, timestamp and data."""

# Page size, reserved bytes a page, change counter, page count, and the change at which it was set.
_FILE_HEADER = struct.Struct(">16xH2xB3xII60xI")
_MIN_PAGE_BYTES, _MAX_PAGE_BYTES = 512, 65536  # The header writes the largest size as 1.
_PAGE_HEADER = struct.Struct(">B2xH3x")  # Page type and cell count. The cells' offsets follow.
_TABLE_LEAF = 0x0D
_LINK_BYTES = 4  # The number of the next overflow page
# Serial types. An even one from _BLOB on is a blob of (type - _BLOB) / 2 bytes.
_NULL, _ZERO, _ONE, _BLOB = 0, 8, 9, 12
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, _ZERO: 0, _ONE: 0}
_REMEMBERED_IDS = 2**16
_DAMAGE_ERRORS = (CorruptRecordError, IndexError, struct.error)  # The last two: past a page's end


class PageReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        header = file.read(_FILE_HEADER.size).ljust(_FILE_HEADER.size, b"\0")
        size, reserved, change, declared, declared_at = _FILE_HEADER.unpack(header)
        self._size = max(_MIN_PAGE_BYTES, _MAX_PAGE_BYTES if size == 1 else size)
        self._usable = self._size - reserved
        self._count = -(-length // self._size)
        lacks_pages = change == declared_at and declared > self._count
        self.truncated = length % self._size != 0 or lacks_pages

    def messages(self, after: int, known: int) -> Iterator[Row]:
        """Each whole message with an id above `after`, except the `known` one, in order."""
        leaves = []
        for number in range(2, self._count + 1):  # Page 1 holds the schema.
            # The median of three ids orders the pages even if one id is damaged.
            if ids := sorted(row_id for row_id, *_ in islice(self._leaf(number), 3)):
                leaves.append((ids[(len(ids) - 1) // 2], number))
        # A freed page may repeat rows. One id may be damaged, so none rules out those below it.
        recent, older = {known}, set[int]()
        for _, number in sorted(leaves):
            if len(recent) > _REMEMBERED_IDS:
                recent, older = {known}, recent
            for row in self._leaf(number):
                row_id = row[0]
                if row_id > after and row_id not in recent and row_id not in older:
                    recent.add(row_id)
                    yield row

    def _page(self, number: int) -> bytes:
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._usable)

    def _leaf(self, number: int) -> Iterator[Row]:
        page = self._page(number)
        cells: tuple[int, ...] = ()
        with suppress(*_DAMAGE_ERRORS):
            page_type, count = _PAGE_HEADER.unpack_from(page)
            if page_type == _TABLE_LEAF:
                cells = struct.unpack_from(f">{count}H", page, _PAGE_HEADER.size)
        for cell in cells:
            with suppress(*_DAMAGE_ERRORS):
                size, at = _varint(page, cell)
                row_id, at = _varint(page, at)
                if size <= min(MAX_RECORD_BYTES, self._count * self._size):
                    yield row_id, *_message(self._record(page, at, size))

    def _record(self, page: bytes, at: int, size: int) -> bytes:
        """A cell's payload, joined from its own page and its chain of overflow pages."""
        # The file format's X and M: the most and the least payload that stays on a leaf page.
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (self._usable - _LINK_BYTES)
        local = local if local <= most else least
        record = bytearray(page[at : at + local])
        link = page[at + local : at + local + _LINK_BYTES]
        visited = {0, 1}
        while len(record) < size:
            following = int.from_bytes(link, "big")
            if len(link) < _LINK_BYTES or following in visited:
                raise CorruptRecordError("the overflow chain ends early, or runs in a circle")
            visited.add(following)
            page = self._page(following)
            link = page[:_LINK_BYTES] if len(page) == self._usable else b""
            record += page[_LINK_BYTES : _LINK_BYTES + size - len(record)]
        return bytes(record)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A big-endian integer of up to eight 7-bit groups and a last byte, and where it ends."""
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return value, place + 1
    return value << 8 | data[at + 8], at + 9


def _message(record: bytes) -> tuple[int, int, bytes]:
    """Only the messages table has rows of (key, integer, integer, blob)."""
    blob_type, at = _varint(record, 4)  # After the header's size and three types of one byte
    header_bytes, key_type, *integer_types = record[:4]
    if key_type != _NULL or at != header_bytes or blob_type < _BLOB or blob_type % 2:
        raise CorruptRecordError("not a message")
    values = []
    for serial_type in integer_types:
        if (size := _INTEGER_BYTES.get(serial_type)) is None:
            raise CorruptRecordError("not an integer")
        value = int.from_bytes(record[at : at + size], "big", signed=True)
        values.append(1 if serial_type == _ONE else value)
        at += size
    if len(record) - at != (blob_type - _BLOB) // 2:
        raise CorruptRecordError("the sizes disagree")
    topic_id, timestamp = values
    return topic_id, timestamp, record[at:]
