"""The part of a run that a draft is made from, so that a huge log takes no longer than a large."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from simlog.logger.ros.topics import PUBLISHER, SEQUENCE
from simlog.logger.signals.fields import Floats, to_floats
from simlog.logger.store.reader import RunReader

MAX_ROWS = 200_000
"""Of the longest stream. The others give the same share of theirs, and so the same stretch."""


def sample_of(
    reader: RunReader, columns: Mapping[str, Collection[str]], share: float = 1.0
) -> RunReader:
    """A view of at most a `share` of a run, from its middle, held in memory with these columns."""
    manifest = reader.manifest.model_copy(deep=True)
    sample = RunReader(reader.folder, manifest)
    share = min(share, MAX_ROWS / max((reader.info(name).rows for name in columns), default=1))
    for stream, wanted in columns.items():
        info = manifest.streams[stream]
        names = [name for name in reader.columns(stream) if name in wanted]
        # Parts are about equally long, so those outside the middle need not be opened.
        start, end = (len(info.parts) * (1 + side * share) / 2 for side in (-1, 1))
        pieces = []
        for at in range(math.floor(start), math.ceil(end)):
            part = reader.read_part(stream, info.parts[at], names)
            first, last = (round(len(part) * min(max(edge - at, 0), 1)) for edge in (start, end))
            pieces.append(part.slice(first, max(1, last - first)))
        table = pa.concat_tables(pieces).combine_chunks()
        sample.hold(stream, 0, table)
        info.parts, info.rows, info.lost, info.losses = [0], len(table), None, None
    return sample


def cells_of(reader: RunReader, stream: str, column: str) -> Floats:
    """A column in the stream's middle part, NaN where it is empty. A date is a count."""
    parts = reader.info(stream).parts
    cells = reader.read_part(stream, parts[len(parts) // 2], [column])[column]
    values = to_floats(cells.cast(pa.int64()) if pa.types.is_temporal(cells.type) else cells)
    return np.where(np.isfinite(values), values, np.nan)


def numeric_columns(reader: RunReader, stream: str) -> list[str]:
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    fields = (f for f in reader.schema(stream) if f.name not in (SEQUENCE, PUBLISHER))
    return [f.name for f in fields if any(check(f.type) for check in numeric)]
