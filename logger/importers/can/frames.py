"""CAN frames as every reader gives them: batches in the columns of `SCHEMA`."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.importers.protocol import MAX_SECONDS
from simlog.schemas.mapping import clock_column

TIME = clock_column("source")
DATA, REMOTE, ERROR = "data", "remote", "error"
SCHEMA = pl.Schema(
    {
        TIME: pl.Int64(),
        "bus": pl.String(),
        "id": pl.UInt32(),
        "extended": pl.Boolean(),
        "kind": pl.String(),
        "data": pl.Binary(),
    }
)
ID_MASK = 2**29 - 1
MAX_STANDARD_ID = 2**11 - 1
CLASSIC_BYTES, MAX_PAYLOAD_BYTES = 8, 64
ORDER = "order"
"""A further column that gives a frame's place in its file."""
BLOCK_BYTES = 4 * 2**20
"""Parsed at a time. Larger blocks fall out of the cache, and each takes fresh memory."""
COPY_AGAIN = "Copy it from the logger again."
_TO_ASCII = bytes(range(128)).ljust(256, b"?")


@dataclass
class Unread:
    """What a reader met and could not make frames of."""

    damaged: int = 0
    """Lines or records."""
    events: int = 0
    """Entries that are no CAN frames, such as LIN frames and bus statistics."""
    cut_short: bool = False


def bus_name(channel: object) -> str:
    """Loggers that number their buses get the names `can1`, `can2` and so on."""
    return f"can{channel}" if str(channel).isdigit() else str(channel).lower()


def bus_names(numbers: pl.Series) -> pl.Series:
    names = {number: bus_name(number) for number in numbers.unique()}
    return numbers.replace_strict(names, return_dtype=pl.String)


def in_order(batches: list[pl.DataFrame]) -> pl.DataFrame:
    """Frames of several kinds as one batch, by their column `ORDER`."""
    typed = [batch.select(ORDER, *SCHEMA).cast(SCHEMA) for batch in batches]
    if len(typed) > 1:
        return pl.concat(typed).sort(ORDER).drop(ORDER)
    return typed[0].drop(ORDER) if typed else pl.DataFrame(schema=SCHEMA)


def lines_of(block: bytes) -> pl.Series:
    """The lines that are not empty."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    edges = np.concatenate([[0], ends, [len(block)]])
    text = block if block.isascii() else block.translate(_TO_ASCII)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
    lines = pl.Series(pa.Array.from_buffers(pa.large_string(), len(ends) + 1, buffers))
    lines = lines.str.strip_chars()
    return lines.filter(lines != "")


def nanoseconds(seconds: pl.Series, fraction: pl.Series) -> pl.Series:
    """From the digits before and after the point. Null if they are no time."""
    whole, digits = seconds.cast(pl.Int64, strict=False), fraction.str.len_bytes()
    if (width := digits.max()) == digits.min() and isinstance(width, int) and 0 < width <= 9:
        part = fraction.cast(pl.UInt32, strict=False) * 10 ** (9 - width)
    else:
        part = fraction.str.pad_end(9, "0").str.head(9).cast(pl.UInt32, strict=False)
    in_range = pl.when(whole.is_between(0, int(MAX_SECONDS)))
    return pl.select(in_range.then(whole * 10**9 + part)).to_series()


def payload_series(content: NDArray[np.uint8], lengths: NDArray[np.int64]) -> pl.Series:
    """`content` has the bytes of all payloads, one after another."""
    buffers = [None, pa.py_buffer(np.append(0, np.cumsum(lengths))), pa.py_buffer(content)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers))


def payload_matrix(data: pl.Series, width: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """A row for each payload, filled with zeros to at least `width` bytes, and their lengths."""
    array = data.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, content = array.buffers()
    edges = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    flat, lengths = np.frombuffer(content, np.uint8)[edges[0] : edges[-1]], np.diff(edges)
    longest = int(lengths.max())
    matrix = np.zeros((len(lengths), max(width, longest)), np.uint8)
    if lengths.min() == longest:
        matrix[:, :longest] = flat.reshape(len(lengths), longest)
    else:
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = flat
    return matrix, lengths
