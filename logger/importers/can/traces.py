"""Lines of text that python-can reads: PEAK's TRC files, and the rarer lines of an ASC file."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import can
import polars as pl
from can.util import dlc2len

from simlog.logger.importers.can import frames
from simlog.logger.importers.can.frames import COPY_AGAIN, DATA, ERROR, REMOTE, Unread
from simlog.logger.importers.protocol import MAX_SECONDS
from simlog.logger.importers.tables.text import TruncatedTextError, text_blocks
from simlog.schemas.errors import SimlogError

Progress = Callable[[float], None]

_BATCH_FRAMES = 2**17
_LINE_ERRORS = (ValueError, IndexError, KeyError, OverflowError)
_ASC_DECIMAL, _HEADING_BYTES = re.compile(rb"base\s+dec", re.I), 4096
_REMOTE_END = re.compile(rb" (r|RR|RTR) .*\Z")  # A remote frame ends with its length.
_TRC_VERSIONS = ("1.1", "1.3", "2.0", "2.1")


def read_trc(path: Path, unread: Unread, progress: Progress) -> Iterator[pl.DataFrame]:
    texts = (block.decode(errors="replace") for block in whole_blocks(path, unread, progress))
    lines = (line.strip() for text in texts for line in text.split("\n"))
    heading, entries = _split_heading(filter(None, lines))
    heading = [line for line in heading if line.startswith(";$")]
    version = next((line.partition("=")[2] for line in heading if "FILEVERSION" in line), None)
    if version is not None and version not in _TRC_VERSIONS:
        raise SimlogError(
            f"version {version:.20} of the TRC format cannot be read.",
            "Convert it to version 2.1, or to ASC.",
        )
    return batches(read_lines(can.TRCReader, heading, entries, unread), unread, first_channel=0)


def whole_blocks(path: Path, unread: Unread, progress: Progress) -> Iterator[bytes]:
    """Blocks of lines. A last entry without a line end may have been cut."""
    digits_of_a_byte = 2
    try:
        for block in text_blocks(path, progress, frames.BLOCK_BYTES):
            if _ASC_DECIMAL.search(block[:_HEADING_BYTES]):
                digits_of_a_byte = 3
            unfinished = not block.endswith(b"\n") and block.lstrip()[:1].isdigit()
            short = len(block.rpartition(b" ")[2]) in range(1, digits_of_a_byte)
            if unfinished and short and not _REMOTE_END.search(block[-_HEADING_BYTES:]):
                raise TruncatedTextError
            damaged = unread.damaged
            yield block
            unread.cut_short = unfinished and unread.damaged > damaged
    except TruncatedTextError:
        unread.cut_short = True


def _split_heading(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The lines before the first entry, and the entries. Each starts with its time or number."""
    heading: list[str] = []
    for line in lines:
        if line[0].isdigit():
            return heading, (entry for entry in chain([line], lines) if entry[0].isdigit())
        heading.append(line)
    return heading, iter(())


def read_lines(
    reader: Any, heading: list[str], entries: Iterator[str], unread: Unread
) -> Iterator[can.Message]:
    """python-can stops at a line that it cannot read, so a new reader goes on from the next."""
    taken = 0

    def feed() -> Iterator[str]:
        nonlocal taken
        yield from heading
        for entry in entries:
            # After a request to send, the frame follows once it has been sent.
            if "TxRq" not in entry and not entry.endswith("Start of measurement"):
                taken += 1
                yield entry

    while True:
        taken = given = 0
        try:
            for message in reader(feed()):
                given += 1
                yield message
        except _LINE_ERRORS:
            if not taken:
                raise SimlogError("its heading is damaged, or all it holds.", COPY_AGAIN) from None
            unread.damaged += 1
            unread.events += taken - given - 1
        else:
            unread.events += taken - given
            return


def batches(
    messages: Iterator[can.Message], unread: Unread, first_channel: int
) -> Iterator[pl.DataFrame]:
    """`first_channel` is the number that the file has for python-can's channel 0."""
    rows = _rows(messages, unread)
    # One flat list spares the garbage collector a tuple for each frame.
    while cells := list(chain.from_iterable(islice(rows, _BATCH_FRAMES))):
        width = len(frames.SCHEMA)
        seconds, channels, *others = (cells[first::width] for first in range(width))
        # A float holds Unix time to less than a microsecond, and a frame lasts for many.
        times = (pl.Series(seconds, dtype=pl.Float64) * 1e6).round().cast(pl.Int64) * 1000
        names = {channel: frames.bus_name(channel + first_channel) for channel in set(channels)}
        columns = (times, [names[channel] for channel in channels], *others)
        yield pl.DataFrame(dict(zip(frames.SCHEMA, columns, strict=True)), frames.SCHEMA)


def _rows(messages: Iterator[can.Message], unread: Unread) -> Iterator[tuple[Any, ...]]:
    for message in messages:
        data, identifier = bytes(message.data), message.arbitration_id
        kind = ERROR if message.is_error_frame else REMOTE if message.is_remote_frame else DATA
        whole = len(data) == message.dlc or kind != DATA or len(data) == _coded_length(message)
        if whole and abs(message.timestamp) < MAX_SECONDS and 0 <= identifier <= frames.ID_MASK:
            channel, extended = message.channel or 0, message.is_extended_id
            yield message.timestamp, channel, identifier, extended, kind, data
        else:
            unread.damaged += 1


def _coded_length(message: can.Message) -> int:
    """python-can's `dlc` is mostly a length, but may be the frame's code for one."""
    return dlc2len(message.dlc) if message.is_fd else min(message.dlc, frames.CLASSIC_BYTES)
