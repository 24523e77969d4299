"""Encodes rows to CDR: the inverse of `cdr.Decoder`."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.ros.cdr import UNDECODED
from simlog.logger.ros.kernels import Kernel
from simlog.logger.ros.layout import (
    AGAIN,
    BLOCK,
    COUNT,
    HEADER,
    LOOP,
    REPEAT,
    TEXT,
    VALUES,
    Bytes,
    Column,
    Ints,
    Layout,
)
from simlog.logger.ros.types import MessageType

_LONG_RUN = 256
"""Runs of bytes longer than this are quicker to copy one by one than through an index."""


class Encoder:
    def __init__(self, message: MessageType) -> None:
        self._layout = Layout(message)

    def encode(self, batch: pa.RecordBatch) -> list[bytes]:
        """One little-endian message a row. A row with bytes in `_undecoded` gives those."""
        if UNDECODED not in batch.schema.names or batch[UNDECODED].null_count == len(batch):
            return self._encode(batch)
        encoded = iter(self._encode(batch.filter(batch[UNDECODED].is_null())))
        return [next(encoded) if raw is None else raw for raw in batch[UNDECODED].to_pylist()]

    def _encode(self, batch: pa.RecordBatch) -> list[bytes]:
        steps = self._layout.steps
        # For each step, the count at each of its visits.
        counts: list[Ints] = [np.empty(0, np.int64)] * len(steps)
        leaves = [self._flatten(c, batch[c.name], counts) for c in self._layout.columns]
        cursors = np.cumsum([0, *map(len, counts)], dtype=np.int64)
        edges, flat = cursors.tolist(), np.concatenate(counts)
        positions, ends = np.empty(len(flat), np.int64), np.empty(len(batch), np.int64)
        program, turns = np.array(steps, np.int64).ravel(), np.zeros(len(steps), np.int64)
        if _place(program, flat, cursors, turns, positions, ends, steps=len(flat)):
            raise ValueError("the columns of one sequence differ in length")
        starts = np.concatenate([np.zeros(1, np.int64), ends])
        data = np.zeros(starts[-1], np.uint8)
        data[starts[:-1] + 1] = 1
        at = [positions[edges[step] : edges[step + 1]] for step in range(len(steps))]
        for step, (kind, _, _) in enumerate(steps):
            if kind in (TEXT, COUNT):
                _put_rows(data, at[step] - 4, counts[step].astype("<u4").view(np.uint8))
        for column, (values, lengths) in zip(self._layout.columns, leaves, strict=True):
            if lengths is None:
                _put_rows(data, at[column.step] + column.offset, values)
            else:
                _put_runs(data, at[column.step], lengths, values)
        whole, places = data.tobytes(), starts.tolist()
        return [whole[start:end] for start, end in pairwise(places)]

    def _flatten(
        self, column: Column, array: pa.Array, counts: list[Ints]
    ) -> tuple[Bytes, Ints | None]:
        """A column's bytes, and the length of each value where it varies. Fills in `counts`."""
        field, (kind, _, size) = column.field, self._layout.steps[column.step]
        for step in column.lists:
            counts[step], array = _lengths(array), array.flatten()
        lengths = np.zeros(len(array), np.int64)
        if field.type == "wstring":
            units = [np.frombuffer(text.encode("utf-16-le"), "<u2") for text in array.to_pylist()]
            lengths = np.array([len(each) for each in units], np.int64)
            values = np.concatenate([np.empty(0, "<u4"), *units]).view(np.uint8)
        elif kind == TEXT or column.is_binary:
            raw = array.cast(pa.large_binary())
            edges = np.frombuffer(raw.buffers()[1], np.int64, len(raw) + 1, 8 * raw.offset)
            lengths = np.diff(edges)
            values = np.frombuffer(raw.buffers()[2] or b"", np.uint8)[edges[0] : edges[-1]]
        else:
            if field.many:
                lengths, array = _lengths(array), array.flatten()
            numbers = array.to_numpy(zero_copy_only=False)
            values = numbers.astype(column.dtype()).view(np.uint8)
        counts[column.step] = lengths + (kind == TEXT)
        if kind == VALUES:
            counts[column.step - 1] = lengths
        return values, None if kind == BLOCK else lengths * (size if kind == VALUES else 1)


def _lengths(lists: pa.Array) -> Ints:
    return np.asarray(lists.value_lengths().to_numpy(), np.int64)


def _put_rows(data: Bytes, places: Ints, values: Bytes) -> None:
    if len(places):
        size = len(values) // len(places)
        windows = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        windows[places] = values.view(f"V{size}")


def _put_runs(data: Bytes, places: Ints, lengths: Ints, values: Bytes) -> None:
    starts = lengths.cumsum() - lengths
    if len(values) <= _LONG_RUN * len(starts):
        data[np.repeat(places - starts, lengths) + np.arange(len(values))] = values
        return
    for place, start, length in zip(places, starts, lengths, strict=True):
        data[place : place + length] = values[start : start + length]


@Kernel
def _place(program: Any, counts: Any, cursors: Any, turns: Any, positions: Any, ends: Any) -> int:
    """Lay messages end to end. Each step's cursor moves along its visits. Returns 1 on overrun."""
    at = 0
    for row in range(len(ends)):
        at += HEADER
        origin = at
        step = 0
        count = 0
        while 3 * step < len(program):
            kind = program[3 * step]
            size = program[3 * step + 2]
            if kind == LOOP:
                turns[step] = count
                step = step + 1 if count else size
            elif kind == AGAIN:
                turns[size - 1] -= 1
                step = size if turns[size - 1] else step + 1
            else:
                visit = cursors[step]
                if visit >= len(counts):
                    return 1
                cursors[step] += 1
                count = counts[visit]
                if kind != VALUES or count:
                    at += (origin - at) & (program[3 * step + 1] - 1)
                at += 4 if kind in (TEXT, COUNT) else 0
                positions[visit] = at
                if kind != REPEAT:
                    at += count if kind == TEXT else size * count if kind == VALUES else size
                step += 1
        ends[row] = at
    return 0
