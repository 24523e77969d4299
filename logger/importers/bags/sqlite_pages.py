"""Finds a bag's messages in the pages of a cut or damaged SQLite file.

SQLite reaches rows through a tree, and gives up at its first missing page. The leaves of that
tree can be read without it. See https://sqlite.org/fileformat2.html, section 1.6.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

MAGIC = b"SQLite format 3\0"

Row = tuple[int, int, int, bytes]
"""A message's id, topic, timestamp and data."""

_TABLE_LEAF = 0x0D
_REMEMBERED = 2**16
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
_DAMAGE = (IndexError, KeyError, ValueError, struct.error)


class Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        length = file.seek(0, 2)
        file.seek(0)
        header = file.read(100).ljust(100, b"\0")
        size, reserved, changes, claimed = struct.unpack_from(">H2xB3xII", header, 16)
        self._size = max(512, 65536 if size == 1 else size)
        self._usable = self._size - reserved
        self._count = -(-length // self._size)
        claim_holds = changes == int.from_bytes(header[92:96], "big")
        self.cut = length % self._size != 0 or (claim_holds and claimed > self._count)

    def messages(self, after: int, known: int, max_bytes: int) -> Iterator[Row]:
        """Each whole message with an id above `after`, but for the `known` one, in order."""
        leaves = []
        for number in range(2, self._count + 1):
            if ids := sorted(row[0] for row in islice(self._leaf(number, max_bytes), 3)):
                leaves.append((ids[(len(ids) - 1) // 2], number))
        # A freed page may repeat rows. One id may be damaged, so none rules out those below it.
        recent, older = {known}, set[int]()
        for _, number in sorted(leaves):
            if len(recent) > _REMEMBERED:
                recent, older = {known}, recent
            for row in self._leaf(number, max_bytes):
                if row[0] > after and row[0] not in recent and row[0] not in older:
                    recent.add(row[0])
                    yield row

    def _page(self, number: int) -> bytes:
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._usable)

    def _leaf(self, number: int, max_bytes: int) -> Iterator[Row]:
        page = self._page(number)
        cells: tuple[int, ...] = ()
        with suppress(*_DAMAGE):
            if page[0] == _TABLE_LEAF:
                cells = struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, 8)
        for cell in cells:
            with suppress(*_DAMAGE):
                size, at = _varint(page, cell)
                row_id, at = _varint(page, at)
                if size <= min(max_bytes, self._count * self._size):
                    yield row_id, *_message(self._record(page, at, size))

    def _record(self, page: bytes, at: int, size: int) -> bytes:
        """A cell's bytes, of which those that do not fit its page lie in a chain of others."""
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (self._usable - 4)
        local = local if local <= most else least
        record = bytearray(page[at : at + local])
        link = page[at + local : at + local + 4]
        visited = {0, 1}
        while len(record) < size:
            if len(link) < 4 or (following := int.from_bytes(link, "big")) in visited:
                raise ValueError("the chain ends early, or runs in a circle")
            visited.add(following)
            page = self._page(following)
            link = page[:4] if len(page) == self._usable else b""
            record += page[4 : 4 + size - len(record)]
        return bytes(record)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return value, place + 1
    return value << 8 | data[at + 8], at + 9


def _message(record: bytes) -> tuple[int, int, bytes]:
    """Only the messages table has rows of (key, integer, integer, blob)."""
    start, key, *integers = record[:4]
    blob, at = _varint(record, 4)
    values = []
    if key != 0 or at != start or blob < 12 or blob % 2:
        raise ValueError("not a message")
    for kind in integers:
        size = _INTEGER_BYTES[kind]
        values.append(int.from_bytes(record[at : at + size], "big", signed=True) + (kind == 9))
        at += size
    if len(record) - at != (blob - 12) // 2:
        raise ValueError("the sizes disagree")
    return values[0], values[1], record[at:]
