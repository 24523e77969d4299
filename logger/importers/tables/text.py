"""A text file of any size, as blocks of whole UTF-8 lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np

from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import quiet
from simlog.schemas.userfiles import BYTE_ORDER_MARK, decode_text, not_text_error

BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 2 * 2**20
MAX_LINE_BYTES = 16 * 2**20
_SAMPLE_BYTES = 2**18
_MAX_LINES_IN_CELL = 200
_GZIP_MAGIC = b"\x1f\x8b"
_DOS_END_OF_FILE = b"\x1a"


class TruncatedTextError(Exception):
    """Raised after the last whole line of a file whose writer was interrupted."""


def text_blocks(
    path: Path, progress: Callable[[float], None] = quiet, block_bytes: int | None = None
) -> Iterator[bytes]:
    """The first block is small, and the others have about `block_bytes`. Only the last may
    lack its line end."""
    size = max(1, path.stat().st_size)
    with path.open("rb") as file:
        read = _gzip_chunks if file.peek(2).startswith(_GZIP_MAGIC) else _chunks
        rest = b""
        chunks = _as_utf8(read(file, block_bytes or BLOCK_BYTES), path)
        for chunk in _normalised(chunks, path):
            block = rest + chunk
            end = _end_of_rows(block)
            rest = block[end:]
            if rest.endswith(b"\0"):  # A logger that loses power leaves zeros.
                rest = rest.rstrip(b"\0") + b"\0"
            if len(rest) > MAX_LINE_BYTES:
                raise SimlogError(
                    f"a line is longer than {MAX_LINE_BYTES // 2**20} MB.", "Is it a table?"
                )
            if end:
                yield block[:end]
            progress(min(1.0, file.tell() / size))
        last = rest.strip(b"\0" + _DOS_END_OF_FILE)
        if last and rest.endswith(b"\0"):
            raise TruncatedTextError
        if last:
            yield last


def _chunks(file: BinaryIO, later_bytes: int) -> Iterator[bytes]:
    """The file's bytes, in chunks that each go on to the end of a line."""
    for size in chain([HEAD_BYTES], repeat(later_bytes)):
        start = file.tell()
        file.seek(start + size)  # Looking ahead is quicker than joining two reads.
        size += len(file.readline(_SAMPLE_BYTES))
        file.seek(start)
        if not (chunk := file.read(size)):
            return
        yield chunk


def _gzip_chunks(file: BinaryIO, later_bytes: int) -> Iterator[bytes]:
    """As `_chunks`. It reads in small pieces, since a read that meets a cut returns nothing."""
    source, chunk, size = gzip.GzipFile(fileobj=file), bytearray(), HEAD_BYTES
    try:
        while piece := source.read1(min(size - len(chunk), 2**16)):
            chunk += piece
            if len(chunk) == size:
                yield b"".join([chunk, source.readline(_SAMPLE_BYTES)])
                chunk, size = bytearray(), later_bytes
    except EOFError:
        yield bytes(chunk)
        raise TruncatedTextError from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise SimlogError(
            f"the compressed data is damaged: {error}.", "Copy or compress the file again."
        ) from None
    yield bytes(chunk)


def _as_utf8(chunks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    """ASCII says nothing of a file's encoding, so the sample starts at the first other byte."""
    for chunk in chunks:
        if not chunk.isascii():
            break
        yield chunk
    else:
        return
    start = int(np.argmax(np.frombuffer(chunk, np.uint8) >= 0x80))
    sample = chunk[start : start + _SAMPLE_BYTES]
    if start:  # A byte order mark counts only at the start.
        sample = b" " + sample
    # Whole lines of an even length, so that no character of UTF-8 or UTF-16 is cut in two.
    if end := sample.rfind(b"\n") + 1 or sample.rfind(b"\r") + 1:
        sample = sample[:end]
    _, encoding = decode_text(sample.ljust(len(sample) + len(sample) % 2), path)
    rest = chain([chunk], chunks)
    if encoding.startswith("utf-8"):
        yield from rest
    else:
        yield from map(str.encode, codecs.iterdecode(rest, encoding, "replace"))


def _normalised(chunks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    """The UTF-8 chunks without a byte order mark, and with LF where lines end in CR alone."""
    head = next(chunks, b"").removeprefix(BYTE_ORDER_MARK.encode())
    # Text has no single zero byte in its first line. A power loss leaves runs of them.
    if re.match(rb"[^\r\n]*(?<!\0)\0(?!\0)", head[:_SAMPLE_BYTES].lstrip()):
        raise not_text_error(path)
    ends_in_cr = re.search(rb"\r[^\n]", head[:_SAMPLE_BYTES])
    for chunk in chain([head], chunks):
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if ends_in_cr else chunk


def _end_of_rows(block: bytes) -> int:
    """The last line end that is not inside quotes. If a stray quote hides them all, the last."""
    last = end = block.rfind(b"\n") + 1
    if b'"' not in block:
        return last
    quotes = block.count(b'"', 0, end)
    for _ in range(_MAX_LINES_IN_CELL):
        if quotes % 2 == 0:
            return end or last
        start = block.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', start, end), start
    return last
