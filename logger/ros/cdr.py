"""Decodes batches of CDR messages to Arrow, for live recording and for bags alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.layout import BLOCK, TEXT, Bytes, Column, Ints, Layout, Walk
from simlog.logger.ros.types import PRIMITIVES, STRINGS, Field, MessageType
from simlog.schemas.errors import SimlogError

UNDECODED = "_undecoded"
"""The column that keeps the bytes of a message which its other columns do not hold in full."""

MAX_BATCH_BYTES = 2**31 - 2**20


@dataclass(frozen=True)
class Payloads:
    """Serialised messages that lie in one buffer."""

    data: Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def join(cls, messages: Sequence[bytes]) -> "Payloads":
        lengths = np.fromiter(map(len, messages), np.int64, len(messages))
        return cls(np.frombuffer(b"".join(messages), np.uint8), lengths.cumsum() - lengths, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def pick(self, rows: Any) -> "Payloads":
        return Payloads(self.data, self.starts[rows], self.lengths[rows])

    def packed(self) -> "Payloads":
        """A copy that holds these messages and nothing else."""
        data = np.frombuffer(self.binary().buffers()[2] or b"", np.uint8, int(self.lengths.sum()))
        return Payloads(data, self.lengths.cumsum() - self.lengths, self.lengths)

    def binary(self) -> pa.Array:
        """A copy of each message's bytes."""
        # Taking every other value of an array of the messages and the gaps between them copies
        # them all in one call.
        edges = np.empty(2 * len(self) + 2, np.int64)
        edges[0], edges[-1] = 0, len(self.data)
        edges[1:-1:2], edges[2:-1:2] = self.starts, self.starts + self.lengths
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.data)]
        pieces = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        taken = pieces.take(from_numpy(np.arange(1, 2 * len(self), 2)))
        buffers = [None, pa.py_buffer(_offsets(self.lengths)), taken.buffers()[2]]
        return pa.Array.from_buffers(pa.binary(), len(self), buffers)


def is_binary(field: Field) -> bool:
    return field.many and not field.length and field.type in ("uint8", "byte", "char")


class Decoder:
    """Turns messages of one type into rows.

    A nested field is a dotted column. Each array or sequence above or at a field makes its column
    a list, and a sequence of bytes is binary. A message that does not fit the type becomes a row
    of nulls with its bytes in `_undecoded`; so are kept the bytes of one whose text is not UTF-8.
    Bytes after the last field are ignored, as ROS does, unless the decoder is `strict`.
    """

    def __init__(self, message: MessageType, *, strict: bool = False) -> None:
        self.message = message
        self._layout = Layout(message, strict)
        self.schema = pa.schema(
            [*((c.name, _arrow_type(c)) for c in self._layout.columns), (UNDECODED, pa.binary())]
        )

    def decode(self, payloads: Payloads | Sequence[bytes]) -> pa.RecordBatch:
        """One row for each message, in order. The rows share no memory with the input."""
        payloads = checked(payloads)
        orders = np.zeros(len(payloads), np.uint8)
        whole = payloads.lengths > 1
        orders[whole] = payloads.data[payloads.starts[whole] + 1]
        places = np.full(len(payloads), -1)
        keep = np.ones(len(payloads), np.bool_)
        parts: list[list[pa.Array]] = []
        for big_endian in (False, True) if not orders.all() else (False,):
            walk = self._layout.walk(payloads.data, payloads.starts, payloads.lengths, big_endian)
            gather = _Gather(self._layout, payloads.data, walk, big_endian)
            rows = np.flatnonzero(walk.fits)
            places[rows] = np.arange(len(rows)) + places.max(initial=-1) + 1
            parts.append([gather.column(column) for column in self._layout.columns])
            keep[rows] = gather.garbled
        columns = parts[0]
        if len(columns[0]) < len(payloads):
            indices = from_numpy(places, places >= 0)
            columns = [pa.concat_arrays(part).take(indices) for part in zip(*parts, strict=True)]
        undecoded = pa.nulls(len(payloads), pa.binary())
        if keep.any():
            undecoded = payloads.pick(keep).binary().take(from_numpy(keep.cumsum() - 1, keep))
        return pa.RecordBatch.from_arrays([*columns, undecoded], schema=self.schema)


def checked(payloads: Payloads | Sequence[bytes]) -> Payloads:
    """Payloads that are known to lie within their buffer, as compiled code needs them."""
    if not isinstance(payloads, Payloads):
        payloads = Payloads.join(payloads)
    data = np.frombuffer(payloads.data, np.uint8)
    data.flags.writeable = False  # Or numba would compile a second version.
    starts, lengths = (np.array(a, np.int64) for a in (payloads.starts, payloads.lengths))
    if ((starts < 0) | (lengths < 0) | (lengths > len(data) - starts)).any():
        raise ValueError("a message lies outside its buffer")
    if lengths.sum() > MAX_BATCH_BYTES:
        raise SimlogError("over 2 GB of messages in one batch.", "Decode fewer at a time.")
    return Payloads(data, starts, lengths)


def _arrow_type(column: Column) -> pa.DataType:
    field = column.field
    if field.type in STRINGS:
        kind = pa.string()
    elif is_binary(field):
        kind = pa.binary()
    else:
        kind = pa.from_numpy_dtype("?" if field.type == "bool" else PRIMITIVES[str(field.type)])
        kind = pa.list_(kind) if field.many else kind
    for _ in column.lists:
        kind = pa.list_(kind)
    return kind


def _offsets(counts: Ints) -> NDArray[np.int32]:
    offsets = np.zeros(len(counts) + 1, np.int32)
    offsets[1:] = counts.cumsum()
    return offsets


def _lists(offsets: NDArray[np.int32], values: pa.Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(values.type), len(offsets) - 1, buffers, 0, 0, [values])


class _Gather:
    """Copies the columns of one walk out of its buffer."""

    def __init__(self, layout: Layout, data: Bytes, walk: Walk, big_endian: bool) -> None:
        self._layout, self._data, self._walk = layout, data, walk
        self._order = ">" if big_endian else "<"
        self._block: tuple[int, Bytes] = (-1, data)
        self._list_offsets: dict[int, NDArray[np.int32]] = {}
        self.garbled = np.zeros(np.count_nonzero(walk.fits), np.bool_)
        """The rows in which some text had to be mended."""

    def column(self, column: Column) -> pa.Array:
        for step in column.lists:
            if step not in self._list_offsets:
                self._list_offsets[step] = _offsets(self._walk.counts[step])
        values = self._leaves(column)
        for step in reversed(column.lists):
            values = _lists(self._list_offsets[step], values)
        return values

    def _leaves(self, column: Column) -> pa.Array:
        field = column.field
        kind, _, size = self._layout.steps[column.step]
        positions, counts = self._walk.positions[column.step], self._walk.counts[column.step]
        if kind == BLOCK:
            return self._from_block(column, positions, size)
        lengths = np.maximum(counts - 1, 0) if kind == TEXT else counts * size
        raw = Payloads(self._data, positions, lengths).binary()
        if is_binary(field):
            return raw
        if field.type == "wstring":
            units = (np.frombuffer(text, f"{self._order}u4") for text in raw.to_pylist())
            return self._texts(column, [u.astype("<u2").tobytes() for u in units], "utf-16-le")
        if kind == TEXT:
            try:
                return raw.cast(pa.string())
            except pa.ArrowInvalid:
                return self._texts(column, raw.to_pylist(), "utf-8")
        flat = np.frombuffer(raw.buffers()[2] or b"", self._dtype(field), int(counts.sum()))
        return _lists(_offsets(counts), _numbers(field, flat))

    def _from_block(self, column: Column, positions: Ints, size: int) -> pa.Array:
        if self._block[0] != column.step:
            places = max(len(self._data) - size + 1, 0)
            windows = np.ndarray((places, size), np.uint8, self._data, strides=(1, 1))
            self._block = column.step, windows[positions]
        field, dtype = column.field, self._dtype(column.field)
        width = dtype.itemsize * (field.length or 1)
        table = self._block[1][:, column.offset : column.offset + width].view(dtype)
        values = _numbers(field, table.ravel())
        if not field.length:
            return values
        return _lists(np.arange(0, len(values) + 1, field.length, dtype=np.int32), values)

    def _dtype(self, field: Field) -> np.dtype[Any]:
        return np.dtype(self._order + PRIMITIVES[str(field.type)])

    def _texts(self, column: Column, raw: list[bytes], encoding: str) -> pa.Array:
        texts = [text.decode(encoding, "replace") for text in raw]
        items = np.flatnonzero([t.encode(encoding) != r for t, r in zip(texts, raw, strict=True)])
        for step in reversed(column.lists):
            items = np.searchsorted(self._list_offsets[step], items, side="right") - 1
        self.garbled[items] = True
        return Payloads.join([text.encode() for text in texts]).binary().cast(pa.string())


def _numbers(field: Field, values: NDArray[Any]) -> pa.Array:
    if field.type == "bool":
        return from_numpy(values != 0)
    return from_numpy(values.astype(values.dtype.newbyteorder("="), copy=False))
