"""A text file of any size, as blocks of whole UTF-8 lines."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import quiet
from simlog.schemas.userfiles import text_encoding

BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 2 * 2**20
MAX_LINE_BYTES = 16 * 2**20
_LINES_IN_A_CELL = 200


class CutShort(Exception):
    """Follows the last whole line of a file whose writer was stopped."""


class _Unzipped(io.RawIOBase):
    """What a gzip file holds, up to where it was cut."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._gzip = gzip.GzipFile(fileobj=file)
        self.cut = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, size = memoryview(buffer), 0
        try:
            while not self.cut and (more := self._gzip.readinto1(view[size:])):
                size += more
        except EOFError:
            self.cut = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise SimlogError(
                f"the compressed data is damaged: {error}.", "Copy or compress the file again."
            ) from None
        return size


def text_blocks(
    path: Path, progress: Callable[[float], None] = quiet, least: int = 0
) -> Iterator[bytes]:
    """The first block is small, and the others have about `least` bytes or more. Only the last
    may lack its line end."""
    size = max(1, path.stat().st_size)
    with path.open("rb") as file:
        unzipped = _Unzipped(file) if file.peek(2).startswith(b"\x1f\x8b") else None
        read = _reader(path, io.BufferedReader(unzipped or file, 2**18))
        rest, wanted = b"", HEAD_BYTES
        while fresh := read(wanted):
            block, wanted = rest + fresh, max(BLOCK_BYTES, least)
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
        last = rest.strip(b"\0\x1a")
        if (unzipped and unzipped.cut) or (last and rest.endswith(b"\0")):
            raise CutShort
        if last:
            yield last


def _reader(path: Path, source: io.BufferedReader) -> Callable[[int], bytes]:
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
