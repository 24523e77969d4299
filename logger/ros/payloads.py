"""Serialised messages that lie in one buffer, and the Arrow arrays that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.layout import Bytes, Ints
from simlog.schemas.errors import SimlogError

MAX_BATCH_BYTES = 2**31 - 2**20


@dataclass(frozen=True)
class Payloads:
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
        messages_and_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        taken = messages_and_gaps.take(from_numpy(np.arange(1, 2 * len(self), 2)))
        buffers = [None, pa.py_buffer(offsets_of(self.lengths)), taken.buffers()[2]]
        return pa.Array.from_buffers(pa.binary(), len(self), buffers)


def validated(payloads: Payloads | Sequence[bytes]) -> Payloads:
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


def offsets_of(counts: Ints) -> NDArray[np.int32]:
    offsets = np.zeros(len(counts) + 1, np.int32)
    offsets[1:] = counts.cumsum()
    return offsets


def as_lists(offsets: NDArray[np.int32], values: pa.Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(values.type), len(offsets) - 1, buffers, 0, 0, [values])


def as_numbers(type_name: object, values: NDArray[Any]) -> pa.Array:
    if type_name == "bool":
        return from_numpy(values != 0)
    return from_numpy(values.astype(values.dtype.newbyteorder("="), copy=False))
