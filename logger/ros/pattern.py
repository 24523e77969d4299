"""The quick way to decode messages that differ only in their numbers, as most of a topic's do.

One message is walked. The others are compared with it in each byte that steered the walk, and
their numbers are then copied from the same places.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.ros.layout import BLOCK, COUNT, TEXT, VALUES, Bytes, Column, Ints, Layout, Walk
from simlog.logger.ros.payloads import as_lists, as_numbers, offsets_of

_KEPT_ROWS, _KEPT_SIZES = 2048, 32


@dataclass(frozen=True)
class _Place:
    """Where one column lies in a message."""

    column: Column
    where: slice | Ints
    """Its bytes."""
    levels: list[Ints]
    """The length of each of its lists, innermost level first. Text and bytes count as lists."""
    dtype: np.dtype[Any]
    plain: pa.DataType | None
    """The Arrow type of numbers that need no conversion."""


class Pattern:
    @classmethod
    def of(cls, layout: Layout, table: Bytes) -> "Pattern | None":
        """That of the first row, unless it is a message that needs the general way."""
        message = table[0].copy()
        message.flags.writeable = False
        if len(message) < 2 or any(one.field.type == "wstring" for one in layout.columns):
            return None
        big_endian = not message[1]
        walk = layout.walk(message, np.zeros(1, np.int64), np.array([len(message)]), big_endian)
        try:
            return cls(layout, message, walk, big_endian) if walk.fits[0] else None
        except UnicodeDecodeError:
            return None

    def __init__(self, layout: Layout, message: Bytes, walk: Walk, big_endian: bool) -> None:
        steers = np.zeros(len(message), np.bool_)
        steers[:2], end = True, 0
        for (kind, _, size), positions, counts in zip(
            layout.steps, walk.positions, walk.counts, strict=True
        ):
            for at, count in zip(positions.tolist(), counts.tolist(), strict=True):
                end = max(end, at + {BLOCK: size, TEXT: count, VALUES: size * count}.get(kind, 0))
                if kind in (TEXT, COUNT):
                    steers[at - 4 : at + count * (kind == TEXT)] = True
                if kind == TEXT:
                    message[at : at + count].tobytes().decode()
        steers[end:] = layout.strict and len(message) - end > 3
        self._message = message
        self._steering = np.flatnonzero(steers)
        self._expected = message[self._steering].tobytes()
        self._places = [_place(layout, column, walk, big_endian) for column in layout.columns]
        self._constants: dict[int, list[Any]] = {}

    def columns(self, table: Bytes) -> list[pa.Array] | None:
        """The type's columns and then an empty `_undecoded`, if every row follows the pattern."""
        rows, length = table.shape
        if length != len(self._message):
            return None
        if table.take(self._steering, axis=1).tobytes() != self._expected * rows:
            return None
        columns = []
        *constants, undecoded = self._constants.get(rows) or self._make_constants(rows)
        for place, constant in zip(self._places, constants, strict=True):
            if isinstance(constant, pa.Array):
                columns.append(constant)
                continue
            raw = table[:, place.where].flatten()
            if place.column.is_binary:
                values, constant = _runs(pa.binary(), constant[0], raw), constant[1:]
            elif place.plain is None:
                values = as_numbers(place.column.field.type, raw.view(place.dtype))
            else:
                count = len(raw) // place.dtype.itemsize
                values = pa.Array.from_buffers(place.plain, count, [None, pa.py_buffer(raw)])
            for offsets in constant:
                values = as_lists(offsets, values)
            columns.append(values)
        return [*columns, undecoded]

    def _make_constants(self, rows: int) -> list[Any]:
        """For each column its offsets, or all of it if it is text. A live topic's sizes recur."""
        made: list[Any] = []
        for place in self._places:
            levels = [offsets_of(np.tile(counts, rows)) for counts in place.levels]
            if place.column.field.type != "string":
                made.append(levels)
                continue
            texts = _runs(pa.string(), levels[0], self._message[place.where].tobytes() * rows)
            for offsets in levels[1:]:
                texts = as_lists(offsets, texts)
            made.append(texts)
        made.append(pa.nulls(rows, pa.binary()))
        if len(self._constants) >= _KEPT_SIZES:
            self._constants.clear()
        if rows <= _KEPT_ROWS:
            self._constants[rows] = made
        return made


def _runs(kind: pa.DataType, offsets: Any, data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def _place(layout: Layout, column: Column, walk: Walk, big_endian: bool) -> _Place:
    field, kind = column.field, layout.steps[column.step][0]
    starts, counts = walk.positions[column.step] + column.offset, walk.counts[column.step]
    dtype = np.dtype(np.uint8) if kind == TEXT else column.dtype(big_endian)
    if kind == TEXT:
        counts = np.maximum(counts - 1, 0)
    elif kind == BLOCK:
        counts = np.full(len(starts), field.length or 1)
    sizes = counts * dtype.itemsize
    where: slice | Ints
    if len(starts) == 1:
        where = slice(int(starts[0]), int(starts[0] + sizes[0]))
    else:
        where = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    levels = [counts] * (kind != BLOCK or bool(field.length))
    levels += [walk.counts[step] for step in reversed(column.lists)]
    plain = pa.from_numpy_dtype(dtype) if dtype.isnative and field.type != "bool" else None
    return _Place(column, where, levels, dtype, plain)
