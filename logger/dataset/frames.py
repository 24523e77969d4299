"""Choosing a run's frames for a dataset, and fetching their pictures."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from simlog.logger.signals.fields import Ints, bindings
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.series import Series
from simlog.logger.store.reader import RunReader


def _picture_batches(reader: RunReader) -> Iterator[pa.Array]:
    (binding,) = (each for each in bindings(reader) if each.name == "frame")
    for batch in reader.batches(binding.stream, [binding.fields[0].column]):
        yield batch.column(0).cast(pa.binary())


def kept_frames(reader: RunReader, frames: Series, rate: Rate) -> Series:
    """The frame nearest to each multiple of 1/rate, at its own time. An empty one is missing."""
    import pyarrow.compute as pc

    sizes = [pc.binary_length(batch).fill_null(0).to_numpy() for batch in _picture_batches(reader)]
    filled = np.concatenate(sizes)[frames.values.astype(np.int64)] > 0
    line, values = frames.timeline, np.where(filled, frames.values, np.nan)
    if line.period >= 0.9 * rate.period_ns:
        return Series(line, values)  # At about the rate already; jitter must not cost frames.
    period = round(rate.period_ns)
    tick = (line.time + period // 2) // period
    order = np.lexsort((np.abs(line.time - tick * period), ~filled, tick, line.episode))
    first = np.append(True, (np.diff(tick[order]) != 0) | (np.diff(line.episode[order]) != 0))
    return Series(line.where(order[first]), values[order[first]])


def pictures(reader: RunReader, wanted: Ints) -> Iterator[pa.Array]:
    """The pictures of these rows of the frame stream, in pieces. Row -1 gives a null."""
    batches = _picture_batches(reader)
    held: dict[int, bytes] = {}
    needed, asked = set(wanted.tolist()), wanted.tolist()
    read = 0
    piece: list[bytes | None] = []
    for row in asked:
        while row >= read:
            batch = next(batches)
            rows = needed.intersection(range(read, read + len(batch)))
            held |= {each: batch[each - read].as_py() for each in rows}
            read += len(batch)
        piece.append(held.pop(row, None))
        if len(piece) == 32:
            yield pa.array(piece, pa.binary())
            piece = []
    if piece:
        yield pa.array(piece, pa.binary())
