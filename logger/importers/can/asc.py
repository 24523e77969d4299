"""Vector's ASC files. The data frames of a block are read at once, and other lines by python-can.

0.012 1 1A4x Rx d 2 10 0E                       Time, bus, id, direction, length and data
0.013 CANFD 1 Rx 1A4 Name 1 0 2 2 10 0E         The name is optional.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import can
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy, to_numpy
from simlog.logger.importers.can import frames, traces
from simlog.logger.importers.can.frames import ORDER, TIME, Unread


class _Layout(NamedTuple):
    """What follows the time in a line, and which of the line's words are which."""

    pattern: str
    bus: int
    id: int
    length: int


_TIME, _ID = r"^\d{1,9}\.\d+\s+", r"[[:xdigit:]]{1,9}x?"
_FD, _FD_LENGTH = rf"CANFD\s+\d{{1,3}}\s+[RT]x\s+{_ID}", r"[01]\s+[01]\s+\w+\s+[1-9]\d?\s"
_LAYOUTS = (
    _Layout(rf"\d{{1,3}}\s+{_ID}\s+[RT]x\s+d\s+[1-8]\s", bus=1, id=2, length=5),
    _Layout(rf"{_FD}\s+{_FD_LENGTH}", bus=2, id=4, length=8),
    _Layout(rf"{_FD}\s+[[:alpha:]_]\S*\s+{_FD_LENGTH}", bus=2, id=4, length=9),
)
_BASE = re.compile(rb"^\s*base\s+(hex|dec)(\s+timestamps\s+relative)?", re.I | re.M)
_HEADING_BYTES = 2**16
_SPELLINGS = {16: ("02X", "02x"), 10: ("d", "03d")}
"""Of a byte, in each base."""


def read_asc(path: Path, unread: Unread, progress: traces.Progress) -> Iterator[pl.DataFrame]:
    heading, elapsed_ns = None, 0
    for block in traces.whole_blocks(path, unread, progress):
        heading = heading or _BASE.search(block[:_HEADING_BYTES])
        base = 10 if heading and heading[1].lower() == b"dec" else 16
        lines = frames.lines_of(block)
        lines = lines.filter(lines.str.contains(_TIME))
        words = pc.ascii_split_whitespace(lines.to_arrow(compat_level=pl.CompatLevel.oldest()))
        times = _nanoseconds(pl.Series(words.values.take(words.offsets[:-1])))
        if heading and heading[2] and len(times):  # Each time counts from the entry before.
            times = times.cum_sum() + elapsed_ns
            elapsed_ns = times[-1]
        batches, left = [], np.ones(len(lines), bool)
        for layout in _LAYOUTS:
            rows = np.flatnonzero(left)
            rows = rows[lines.gather(rows).str.contains(_TIME + layout.pattern).to_numpy()]
            if len(rows):
                batches.append(_data_frames(words, rows, layout, base))
                left[batches[-1][ORDER].to_numpy()] = False
        batches += _other_frames(lines, np.flatnonzero(left), base, unread)
        timed = (batch.with_columns(times.gather(batch[ORDER]).alias(TIME)) for batch in batches)
        if len(batch := frames.in_order(list(timed))):
            yield batch


def _nanoseconds(texts: pl.Series) -> pl.Series:
    return frames.nanoseconds(*texts.str.splitn(".", 2).struct.unnest())


def _data_frames(
    words: pa.Array, rows: NDArray[np.int64], layout: _Layout, base: int
) -> pl.DataFrame:
    """Those of the lines whose id and bytes are all there, and spelt in the usual way."""
    edges = to_numpy(words.offsets)
    fields = (words.values.take(from_numpy(edges[rows] + at)) for at in layout[1:])
    bus, number, length = map(pl.Series, fields)
    wanted, first = length.cast(pl.Int64).to_numpy(), edges[rows] + layout.length + 1
    lengths = np.minimum(wanted, edges[rows + 1] - first)
    starts = np.cumsum(lengths) - lengths
    digits = np.repeat(first - starts, lengths) + np.arange(lengths.sum())
    cells = words.values.take(from_numpy(digits))
    spellings = [format(byte, form) for form in _SPELLINGS[base] for byte in range(256)]
    places = pl.Series(pc.index_in(cells, from_numpy(np.array(spellings, object))))
    whole = (lengths == wanted) & (lengths <= frames.MAX_PAYLOAD_BYTES)
    if places.has_nulls():
        whole[np.repeat(np.arange(len(rows)), lengths)[places.is_null().to_numpy()]] = False
    columns = {
        ORDER: rows,
        "bus": frames.bus_names(bus.cast(pl.Int64)),
        "id": number.str.strip_suffix("x").str.to_integer(base=base, strict=False),
        "extended": number.str.ends_with("x"),
        "kind": frames.DATA,
        "data": frames.payload_series(places.fill_null(0).to_numpy().astype(np.uint8), lengths),
    }
    return pl.DataFrame(columns).filter(whole, pl.col("id") <= frames.ID_MASK)


def _other_frames(
    lines: pl.Series, rows: NDArray[np.int64], base: int, unread: Unread
) -> Iterator[pl.DataFrame]:
    """Each line has its row in place of its time, which shows the line that a frame came from."""
    rests = lines.gather(rows).str.replace(_TIME, "")
    entries = (f"{row}.0 {rest}" for row, rest in zip(rows, rests, strict=True))
    # python-can takes the line after `base` for a part of the heading, whatever it holds.
    heading = ["base dec" if base == 10 else "base hex", ""]
    messages = traces.read_lines(can.ASCReader, heading, entries, unread)
    for batch in traces.batches(messages, unread, first_channel=1):
        yield batch.with_columns((pl.col(TIME) // 10**9).alias(ORDER))
