"""Encodes rows to CDR: the inverse of `cdr.Decoder`."""

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import to_numpy
from simlog.logger.ros import layout
from simlog.logger.ros.cdr import UNDECODED
from simlog.logger.ros.layout import BLOCK, COUNT, TEXT, VALUES, Bytes, CdrProgram, Ints, LeafColumn
from simlog.logger.ros.types import MessageType

_LONG_SPAN = 256
"""Spans of bytes longer than this are quicker to copy one by one than through an index."""


class Encoder:
    def __init__(self, message: MessageType) -> None:
        self._program = CdrProgram(message)

    def encode(self, batch: pa.RecordBatch) -> list[bytes]:
        return list(self.encode_array(batch).to_pylist())

    def encode_array(self, batch: pa.RecordBatch) -> pa.Array:
        """One little-endian message a row, as `large_binary`. A row with bytes in `_undecoded`
        gives those."""
        if UNDECODED not in batch.schema.names or batch[UNDECODED].null_count == len(batch):
            return self._encode(batch)
        import pyarrow.compute as pc

        raw = batch[UNDECODED].cast(pa.large_binary())
        return pc.replace_with_mask(raw, raw.is_null(), self._encode(batch.filter(raw.is_null())))

    def _encode(self, batch: pa.RecordBatch) -> pa.Array:
        steps = self._program.steps
        # For each step, the count at each of its visits.
        counts: list[Ints] = [np.empty(0, np.int64)] * len(steps)
        leaves = [self._flatten(c, batch[c.name], counts) for c in self._program.columns]
        at, ends = self._program.lay_out(counts, len(batch))
        starts = np.concatenate([np.zeros(1, np.int64), ends])
        data = np.zeros(starts[-1], np.uint8)
        data[starts[:-1] + layout.BYTE_ORDER_AT] = 1  # Little-endian
        for step, (opcode, _, _) in enumerate(steps):
            if opcode in (TEXT, COUNT):
                _put_rows(
                    data, at[step] - layout.LENGTH_BYTES, counts[step].astype("<u4").view(np.uint8)
                )
        for column, (values, lengths) in zip(self._program.columns, leaves, strict=True):
            if lengths is None:
                _put_rows(data, at[column.step] + column.offset, values)
            else:
                _put_spans(data, at[column.step], lengths, values)
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(batch), buffers)

    def _flatten(
        self, column: LeafColumn, array: pa.Array, counts: list[Ints]
    ) -> tuple[Bytes, Ints | None]:
        """A column's bytes, and the length of each value where it varies. Fills in `counts`."""
        field, (opcode, _, size) = column.field, self._program.steps[column.step]
        for step in column.lists:
            counts[step], array = _lengths(array), array.flatten()
        lengths = np.zeros(len(array), np.int64)
        if field.type == "wstring":
            units = [np.frombuffer(text.encode("utf-16-le"), "<u2") for text in array.to_pylist()]
            lengths = np.array([len(text_units) for text_units in units], np.int64)
            values = np.concatenate([np.empty(0, "<u4"), *units]).view(np.uint8)
        elif opcode == TEXT or column.is_binary:
            raw = array.cast(pa.large_binary())
            edges = np.frombuffer(raw.buffers()[1], np.int64, len(raw) + 1, 8 * raw.offset)
            lengths = np.diff(edges)
            values = np.frombuffer(raw.buffers()[2] or b"", np.uint8)[edges[0] : edges[-1]]
        else:
            if field.many:
                lengths, array = _lengths(array), array.flatten()
            values = to_numpy(array).astype(column.dtype(), copy=False).view(np.uint8)
        counts[column.step] = lengths + 1 if opcode == TEXT else lengths  # Text ends in a zero.
        if opcode == VALUES:
            counts[column.step - 1] = lengths
            return values, lengths * size
        return values, None if opcode == BLOCK else lengths


def _lengths(lists: pa.Array) -> Ints:
    return np.asarray(to_numpy(lists.value_lengths()), np.int64)


def _put_rows(data: Bytes, offsets: Ints, values: Bytes) -> None:
    if len(offsets):
        size = len(values) // len(offsets)
        windows = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        windows[offsets] = values.view(f"V{size}")


def _put_spans(data: Bytes, offsets: Ints, lengths: Ints, values: Bytes) -> None:
    starts = lengths.cumsum() - lengths
    if len(values) <= _LONG_SPAN * len(starts):
        data[np.repeat(offsets - starts, lengths) + np.arange(len(values))] = values
        return
    for offset, start, length in zip(offsets, starts, lengths, strict=True):
        data[offset : offset + length] = values[start : start + length]
