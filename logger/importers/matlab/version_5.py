"""The variables of a .mat file of versions 5 to 7, by MathWorks' "MAT-File Format".

Each variable is inflated into the spool, where its large arrays then stay. The file is a row of
elements: a tag with a type and a length, then the data, padded to 8 bytes. An array is an element
that holds others: its class, its shape, its name, and its numbers or further arrays.
"""

import math
import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from simlog.logger.importers.matlab.variables import (
    HEADER_BYTES,
    SPOOLED_BYTES,
    Contents,
    Spooled,
    Unreadable,
    as_cell,
    as_struct,
    as_text,
    check_depth,
)
from simlog.schemas.errors import SimlogError

_TAG_BYTES, _READ_BYTES, _INFLATED_BYTES = 8, 2**16, 2**20
_MAX_ARRAYS, _MAX_AXES, _MAX_BLANKS = 10_000_000, 32, 1000
# Types of element
_MATRIX, _COMPRESSED = 14, 15
_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_DTYPES |= {12: "i8", 13: "u8"}
_ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16", 16: "utf-8", 17: "utf-16", 18: "utf-32"}
# Classes of array
_CELL, _STRUCT, _OBJECT, _CHAR, _OPAQUE, _NUMBERS = 1, 2, 3, 4, 17, range(6, 16)
_UNREADABLE = {5: "sparse", 16: "function_handle"}
_CLASS_MASK, _COMPLEX_FLAG = 0xFF, 0x800


def read_version_5(path: Path, spool_path: Path) -> Contents:
    """A damaged variable costs no other."""
    contents = Contents()
    with path.open("rb") as file, spool_path.open("w+b") as spool:
        order = "<" if file.read(HEADER_BYTES).endswith(b"IM") else ">"
        places = list(_unpack(file, path.stat().st_size, order, spool, contents))
        spool.write(bytes(_TAG_BYTES))  # An empty file cannot be mapped.
        spool.flush()
        with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as data:
            parser = _Parser(data, order)
            for start, end, intact in places:
                try:
                    value = parser.variable(start, end)
                except (ValueError, LookupError, struct.error):
                    value, intact = None, False
                if not intact:
                    contents.damaged.append(parser.name or "a variable")
                elif parser.name and not parser.name.startswith("__"):  # Objects' data has no name.
                    contents.variables[parser.name] = value
    return contents


def _unpack(
    file: BinaryIO, size: int, order: str, spool: BinaryIO, contents: Contents
) -> Iterator[tuple[int, int, bool]]:
    """Where each variable starts and ends in the spool, and whether its checksum is right."""
    while tag := file.read(_TAG_BYTES):
        kind, length = struct.unpack(f"{order}II", tag.ljust(_TAG_BYTES, b"\0"))
        if len(tag) < _TAG_BYTES or not length or (end := file.tell() + length) > size:
            contents.cut_short = True
            return
        spool.write(bytes(-spool.tell() % _TAG_BYTES))
        start, intact = spool.tell(), True
        steps = range(length, 0, -_READ_BYTES)
        pieces = (file.read(min(left, _READ_BYTES)) for left in steps)
        try:
            spool.writelines(_inflated(pieces) if kind == _COMPRESSED else chain([tag], pieces))
        except zlib_ng.error:
            intact = False
        file.seek(end)
        yield start, spool.tell(), intact


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The first bytes come alone, so that a damaged variable can be named."""
    inflater, most = zlib_ng.decompressobj(), HEADER_BYTES
    for piece in pieces:
        while data := inflater.decompress(inflater.unconsumed_tail + piece, most):
            yield data
            piece, most = b"", _INFLATED_BYTES


class _Parser:
    def __init__(self, data: mmap.mmap, order: str) -> None:
        self._data, self._order = data, order
        self._pair = struct.Struct(f"{order}II").unpack_from
        self._at = self._end = self._arrays = 0
        self.name = ""
        """Of the last variable."""

    def variable(self, start: int, end: int) -> Any:
        self._at, self._end, self.name = start, end, ""
        value = self._array(0)
        if self._at + _TAG_BYTES <= end:
            raise ValueError("more data follows the array")
        return value

    def _element(self) -> tuple[int, int, int]:
        """Its type, and where its data starts and ends. Up to 4 bytes may lie within the tag."""
        kind, length = self._pair(self._data, self._at)
        start = self._at + _TAG_BYTES
        if kind >> 16:
            kind, length, start, self._at = kind & 0xFFFF, kind >> 16, start - 4, start
        else:
            self._at = start + length + -length % _TAG_BYTES
        if start + length > min(self._at, self._end):
            raise ValueError("an element is too long")
        return kind, start, start + length

    def _bytes(self) -> bytes:
        _, start, end = self._element()
        return self._data[start:end]

    def _counts(self) -> tuple[int, ...]:
        data = self._bytes()
        return struct.unpack(f"{self._order}{min(len(data) // 4, _MAX_AXES)}I", data)

    def _array(self, depth: int) -> Any:
        check_depth(depth)
        self._arrays += 1
        if self._arrays > _MAX_ARRAYS:
            raise SimlogError(
                f"it holds over {_MAX_ARRAYS:,} arrays, fields and cells.",
                "Save each signal as one vector.",
            )
        kind, length = self._pair(self._data, self._at)
        self._at += _TAG_BYTES
        if kind != _MATRIX or self._at > self._end:
            raise ValueError("an array is missing")
        if not length:
            return np.zeros((1, 0))
        end, flags = self._at + length, self._counts()[0]
        shape = () if flags & _CLASS_MASK == _OPAQUE else self._counts()
        name = self._bytes().decode("latin-1")
        if not depth:
            self.name = name
        value = self._value(flags, shape, depth)
        if isinstance(value, Unreadable):  # Some writers get the lengths of other arrays wrong.
            self._at = end
        return value

    def _value(self, flags: int, shape: tuple[int, ...], depth: int) -> Any:
        kind = flags & _CLASS_MASK
        if kind in _NUMBERS:
            return Unreadable("complex") if flags & _COMPLEX_FLAG else self._numbers(shape)
        if kind == _CHAR:
            return self._text(shape)
        if kind == _CELL:
            return as_cell([self._array(depth + 1) for _ in range(math.prod(shape))], shape)
        if kind == _STRUCT:
            names = self._field_names()
            elements = range(math.prod(shape) if names else 1)
            return as_struct([{name: self._array(depth + 1) for name in names} for _ in elements])
        if kind == _OPAQUE:
            self._bytes()  # The system of classes that it is from
        if kind in (_OBJECT, _OPAQUE):
            return Unreadable(self._bytes().decode(errors="replace"))
        return Unreadable(_UNREADABLE[kind])

    def _numbers(self, shape: tuple[int, ...]) -> Any:
        kind, start, end = self._element()
        dtype = np.dtype(self._order + _DTYPES[kind])
        if end - start != math.prod(shape) * dtype.itemsize:
            raise ValueError("the numbers do not fill the array")
        if end - start >= SPOOLED_BYTES:
            return Spooled(start, dtype.str, shape)
        values = np.frombuffer(self._data[start:end], dtype).astype(dtype.newbyteorder("="))
        return values.reshape(shape, order="F")

    def _text(self, shape: tuple[int, ...]) -> str | list[str] | Unreadable:
        kind, start, end = self._element()
        encoding = _ENCODINGS[kind]
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if self._order == "<" else "-be"
        text, rows = self._data[start:end].decode(encoding, "replace"), math.prod(shape[:-1])
        text = text or " " * min(math.prod(shape), _MAX_BLANKS)  # Some writers leave them out.
        if rows > 1 and text and len(text) != rows * shape[-1]:
            return Unreadable("char")
        return as_text([text[row::rows].rstrip("\0") for row in range(rows if text else 0)])

    def _field_names(self) -> list[str]:
        """A repeated name is numbered, like `_1_speed`."""
        (width,), data = self._counts(), self._bytes()
        names, seen = [], Counter[str]()
        for start in range(0, len(data), width or 1):
            name = data[start : start + width].partition(b"\0")[0].decode(errors="replace")
            names.append(f"_{seen[name]}_{name}" if seen[name] else name)
            seen[name] += 1
        return names
