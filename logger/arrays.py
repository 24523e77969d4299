"""Between numpy and Arrow.

Arrow's own conversions import pandas where that is installed, which takes a third of a second.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Numbers with nulls become floats with NaN."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    plain = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    if not plain or not len(column):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if not array.null_count:
        return np.from_dlpack(array)
    (mask, data), start = array.buffers(), array.offset
    values = pa.Array.from_buffers(array.type, len(array), [None, data], offset=start)
    valid = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
    return np.where(valid[start : start + len(array)], np.from_dlpack(values), np.nan)


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers, flags, or text in an array of objects. Where not `valid`, a value is null."""
    mask = None if valid is None or valid.all() else _bits(valid)
    if values.dtype == object:
        texts = [text.encode() for text in values]
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        buffers = [mask, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
        return pa.Array.from_buffers(pa.string(), len(values), buffers)
    data = _bits(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [mask, data])


def _bits(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def flagged_slices(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A row for each stretch of true flags: its first index, and the one after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
