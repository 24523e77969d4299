"""Fetching the pictures that a run's `frame` channel points to."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from simlog.logger.signals.fields import Ints, bindings
from simlog.logger.store.reader import RunReader

PIECE = 32
"""Pictures that travel together."""


def _picture_batches(reader: RunReader) -> Iterator[pa.Array]:
    (binding,) = (each for each in bindings(reader) if each.name == "frame")
    for batch in reader.batches(binding.stream, [binding.fields[0].column]):
        yield batch.column(0).cast(pa.binary())


def each_picture(reader: RunReader, wanted: Ints) -> Iterator[bytes | None]:
    """The pictures of these rows of the frame stream, in one pass over it."""
    batches, read = _picture_batches(reader), 0
    held: dict[int, bytes | None] = {}
    needed = set(asked := wanted.tolist())
    for row in asked:
        while row >= read:
            batch = next(batches)
            rows = needed.intersection(range(read, read + len(batch)))
            held |= {each: batch[each - read].as_py() for each in rows}
            read += len(batch)
        yield held.pop(row)


def pictures(reader: RunReader, wanted: Ints) -> Iterator[pa.Array]:
    """The same, in pieces."""
    film = each_picture(reader, wanted)
    while piece := list(islice(film, PIECE)):
        yield pa.array(piece, pa.binary())
