"""Fetching the pictures that a run's `frame` channel points to."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from simlog.logger.signals.fields import Ints, bindings
from simlog.logger.store.reader import RunReader

BATCH_PICTURES = 32
"""The number of pictures in a batch."""


def each_picture(reader: RunReader, wanted: Ints) -> Iterator[bytes | None]:
    """The pictures of these rows of the frame stream, in one pass over it."""
    (binding,) = (bound for bound in bindings(reader) if bound.name == "frame")
    batches, read = reader.batches(binding.stream, [binding.fields[0].column]), 0
    pending: dict[int, bytes | None] = {}
    order = wanted.tolist()
    needed = set(order)
    for row in order:
        while row >= read:
            batch = next(batches).column(0).cast(pa.binary())
            rows = needed.intersection(range(read, read + len(batch)))
            pending |= {index: batch[index - read].as_py() for index in rows}
            read += len(batch)
        yield pending.pop(row)


def pictures(reader: RunReader, wanted: Ints) -> Iterator[pa.Array]:
    """The same pictures, in batches."""
    remaining = each_picture(reader, wanted)
    while batch := list(islice(remaining, BATCH_PICTURES)):
        yield pa.array(batch, pa.binary())
