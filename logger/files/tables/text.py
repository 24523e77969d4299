"""A text file of any size, as blocks of whole UTF-8 lines."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import text_encoding

BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 2 * 2**20
MAX_LINE_BYTES = 16 * 2**20
_LINES_IN_A_CELL = 200


def text_blocks(
    path: Path, progress: Callable[[float], None] = lambda share: None
) -> Iterator[bytes]:
    """The first block is small. Only the last may lack its line end."""
    size = max(1, path.stat().st_size)
    with path.open("rb") as file:
        read, rest, wanted = _reader(path, file), b"", HEAD_BYTES
        while fresh := read(wanted):
            block, wanted = rest + fresh, BLOCK_BYTES
            end = _end_of_rows(block)
            rest = block[end:]
            if len(rest) > MAX_LINE_BYTES:
                raise SimlogError(
                    f"a line is longer than {MAX_LINE_BYTES // 2**20} MB.", "Is it a table?"
                )
            if end:
                yield block[:end]
            progress(min(1.0, file.tell() / size))
        if rest := rest.strip(b"\0\x1a"):  # A logger that loses power leaves zeros.
            yield rest


def _reader(path: Path, file: io.BufferedReader) -> Callable[[int], bytes]:
    source = file
    if path.suffix.lower() == ".gz":
        source = pa.CompressedInputStream(file, "gzip")
    source = io.BufferedReader(source, 2**18)
    head = source.peek(2**18)
    # Up to a line end, so that no character is cut in two.
    end = max(head.rfind(b"\n"), head.rfind(b"\r"))
    head = head[: end - (end % 2 if b"\0" in head[:end] else 0)] if end > 0 else head
    encoding = text_encoding(head, path)
    if encoding == "utf_8" and not re.search(rb"\r[^\n]", head):
        source.read(3 if head.startswith(b"\xef\xbb\xbf") else 0)
        return partial(_read_lines, source) if source.seekable() else source.read
    text = io.TextIOWrapper(source, "utf_8_sig" if encoding == "utf_8" else encoding, "replace")
    return lambda size: text.read(size).encode()


def _read_lines(source: io.BufferedReader, size: int) -> bytes:
    """Reads on to a line's end. Cutting and joining blocks would cost more than reading them."""
    start = source.tell()
    source.seek(start + size)
    more = len(source.readline(2**16))
    source.seek(start)
    return source.read(size + more)


def _end_of_rows(block: bytes) -> int:
    """The last line end that is not inside quotes. If a stray quote hides them all, the last."""
    last = end = block.rfind(b"\n") + 1
    if b'"' not in block:
        return last
    quotes = block.count(b'"', 0, end)
    for _ in range(_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end or last
        start = block.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', start, end), start
    return last
