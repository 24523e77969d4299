"""A CSV file or its kin, read block by block."""

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from threading import Lock

import numpy as np
import polars as pl

from simlog.logger.importers.tables import vbox
from simlog.logger.importers.tables.columns import Kind
from simlog.logger.importers.tables.conversion import Converter
from simlog.logger.importers.tables.dialect import UNDIVIDED, Dialect, candidates, split_lines
from simlog.logger.importers.tables.layout import Layout, column_names, find_layout
from simlog.logger.importers.tables.text import TruncatedTextError, text_blocks
from simlog.logger.workers.threads import in_threads
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import quiet

HEAD_LINES = 2000
_HEAD_CELLS = 20_000
_SAMPLE_CELLS = 40_000
_BLOCK_BYTES_A_COLUMN = 2048  # Each column of each block costs some time in Python.


class NoTableError(SimlogError):
    """The file is text, and no table is in it."""


class Delimited:
    def __init__(self, path: Path, dialect: Dialect | None = None) -> None:
        self.path = path
        lines = _first_lines(path)
        self.dialect, self.layout, self._skip, rows = _choose(lines, dialect)
        width = len(self.layout.header)
        above = self.dialect.rows(lines[: self._skip])
        self._heading = [[*row, *[""] * width][:width] for _, row in above]
        rows = [row for row in rows if not any(row[width:])][: max(50, _SAMPLE_CELLS // width)]
        cells = _frame(rows, [str(at) for at in range(width)])
        self.names = column_names(self.layout.header, [not each.count() for each in cells])
        cells.columns = self.names
        given = {}
        if vbox.is_vbox(self.layout):
            self.layout, given = vbox.with_units(self.layout), {vbox.TIME: Kind(("packed",))}
        self.converter = Converter.judging(cells, self.layout.header, self.dialect.separator, given)
        self.short = self.long = 0
        """Rows with fields missing at their end, and rows left out for having too many."""
        self._counting = Lock()
        self.cut = False
        """Whether the file ends early. An unfinished row is left out."""

    def frames(self, progress: Callable[[float], None] = quiet) -> Iterator[pl.DataFrame]:
        self.short = self.long = 0
        self.converter.heading = self._heading
        # Each block is converted and stored while the next ones are parsed.
        parsed = in_threads(self._cells, self._blocks(progress))
        for cells, following in pairwise(chain(parsed, [None])):
            assert cells is not None
            yield self.converter.convert(cells, last=following is None)

    def _blocks(self, progress: Callable[[float], None]) -> Iterator[bytes]:
        """The lines below the header."""
        skip, held = self._skip, b""
        try:
            for block in text_blocks(self.path, progress, _BLOCK_BYTES_A_COLUMN * len(self.names)):
                if skip:
                    lines = block.splitlines(keepends=True)
                    block, skip = b"".join(lines[skip:]), max(0, skip - len(lines))
                if not block.endswith(b"\n"):
                    held += self._last_line(block)
                else:
                    if held:
                        yield held
                    held = block
        except TruncatedTextError:
            self.cut = True
        if held.strip():
            yield held

    def _last_line(self, line: bytes) -> bytes:
        rows = [row for _, row in self.dialect.rows(split_lines(line))]
        used = (at + 1 for at, column in enumerate(self.converter.columns) if len(column.sample))
        needed = max(used, default=0)
        self.cut = len(rows) == 1 and len(rows[0]) < needed and rows[0][:1] != [] and _digit(line)
        return b"" if self.cut else line

    def _cells(self, block: bytes) -> pl.DataFrame:
        """Polars reads a clean block as numbers and a soiled one as text. Python does the rest."""
        separator = self.dialect.separator.encode()
        if self.dialect.wrapped:
            return self._ragged(block)
        if b'"' in block:
            if separator == b" " or b' "' in block or block.count(b'"') % 2:
                return self._ragged(block)
        elif separator == b" ":
            block = _single_blanks(block)
        comma = self.converter.mark == "," and separator != b","
        for schema in (self.converter.schema(comma), dict.fromkeys(self.names, pl.String())):
            try:
                frame = pl.read_csv(
                    block,
                    has_header=False,
                    separator=self.dialect.separator,
                    schema=schema,
                    decimal_comma=comma,
                )
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
                continue
            # Polars fills a short row with nulls, and they must be counted.
            if frame[:, -1].has_nulls() and block.count(separator) < len(frame) * (frame.width - 1):
                break
            if not (comma and _has_pointed_numbers(block, frame)):
                return _trimmed(frame)
        return self._ragged(block)

    def _ragged(self, block: bytes) -> pl.DataFrame:
        width, rows, short, long = len(self.names), [], 0, 0
        named = max((at + 1 for at, cell in enumerate(self.layout.header) if cell), default=width)
        for _, row in self.dialect.rows(split_lines(block.replace(b"\0", b""))):
            if row and not _digit(row[0].encode()) and row[0].startswith(("#", "//", "%")):
                row = row if len(row) == width else [" ".join(row)]
            elif any(row[width:]):
                long += 1
                continue
            elif len(row) < named and any(map(str.isdigit, "".join(row[:2])[:2])):
                short += 1
            rows.append(row)
        with self._counting:
            self.short, self.long = self.short + short, self.long + long
        return _frame(rows, self.names)


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with suppress(TruncatedTextError):
        for block in islice(text_blocks(path), 2):
            lines += split_lines(block[: 4 * 2**20], HEAD_LINES - len(lines))
            if len(lines) == HEAD_LINES:
                break
    if not any(line.strip() for line in lines):
        raise NoTableError("the file is empty, or has no whole line.", "Export it again.")
    return lines


def _single_blanks(block: bytes) -> bytes:
    """Aligned columns with one blank between them, and none around."""
    codes = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
    # A blank stays if a cell follows it at once.
    kept = (codes[:-1] != ord(" ")) | (codes[1:] > ord(" "))
    return bytes(codes[:-1][kept]).replace(b"\n ", b"\n")[1:]


def _has_pointed_numbers(block: bytes, frame: pl.DataFrame) -> bool:
    """With decimal commas, Polars takes the point of 1.234 for a decimal mark too."""
    if b"." not in block or pl.Float64 not in frame.dtypes:
        return False
    texts = (cells for cells in frame if cells.dtype == pl.String)
    return block.count(b".") > sum(
        each.str.count_matches(".", literal=True).sum() for each in texts
    )


def _digit(text: bytes) -> bool:
    return text.lstrip(b' \t,;"+-')[:1].isdigit()


def _frame(rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    width = len(names)
    padded = (row if len(row) == width else [*row, *[""] * width][:width] for row in rows)
    columns = zip(names, list(zip(*padded, strict=True)) or [()] * width, strict=True)
    return pl.DataFrame(
        [pl.Series(name, [cell or None for cell in cells], pl.String) for name, cells in columns]
    )


def _trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    if pl.String not in frame.dtypes:
        return frame
    return frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


def _choose(
    lines: list[str], given: Dialect | None
) -> tuple[Dialect, Layout, int, list[list[str]]]:
    """The dialect under which the lines look most like a table, the table's layout, the lines
    above its data, and its first rows."""
    found: list[tuple[Dialect, Layout, int, list[list[str]]]] = []
    refusals = []
    for dialect in [given] if given else candidates(lines):
        if dialect is UNDIVIDED and any(each[1].named and each[1].valued > 1 for each in found):
            break
        try:
            numbered = list(dialect.rows(lines))
            rows = [row for _, row in numbered]
            # A wide table shows its layout in fewer rows.
            shown = bisect(list(accumulate(map(len, rows))), _HEAD_CELLS)
            if layout := find_layout(rows[: max(shown, 100)]):
                above = numbered[layout.start - 1][0] if layout.start else 0
                body = rows[layout.start :]
                found.append((dialect, _named(layout, lines[:above], body[:100]), above, body))
        except SimlogError as error:
            refusals.append(error)
    if refusals and not any(layout.named for _, layout, _, _ in found):
        raise refusals[0]
    if not found:
        cut = len(lines) == HEAD_LINES
        raise NoTableError(
            f"there are no rows of numbers{f' in the first {HEAD_LINES:,} lines' * cut}.",
            "A table needs a row of names, and below it a row of numbers for each moment.",
        )

    def merit(dialect: Dialect, layout: Layout, row: list[str]) -> tuple[bool, bool, bool, int]:
        divided = len(layout.header) > 1 or not _divisible(layout)
        divided &= layout.named or not _miscut(row)
        # Blanks also divide names and dates, so they separate only where nothing else does.
        marked = layout.named and dialect.separator != " " and len(layout.header) > 1
        return divided, layout.named, marked, layout.valued

    best = max(found, key=lambda each: merit(each[0], each[1], each[3][0]))
    if best[1].problem:
        raise SimlogError(
            best[1].problem,
            "Name every column. If decimals have commas, separate the cells with semicolons.",
        )
    return best


def _named(layout: Layout, above: list[str], body: list[list[str]]) -> Layout:
    """A header that was typed by hand may have another separator than the rows below it."""
    for separator in () if layout.named or _miscut(body[0]) else ",;\t":
        heading = [row for _, row in Dialect(separator).rows(above)]
        other = find_layout([*heading, *body]) if heading else None
        if other and other.named and other.start == len(heading):
            names = other.header
            if len(names) == len(body[-1]) > 1 and all(names):
                return other
    return layout


def _miscut(row: list[str]) -> bool:
    """Decimal commas cut `0,5;1,5` into cells too, and leave the real separator inside them."""
    return any(re.search(r"\d[\t;][-+]?\d", cell) for cell in row)


def _divisible(layout: Layout) -> bool:
    """Whether a table of one column looks like the wrong separator's doing."""
    return not layout.named or any(mark in layout.header[0] for mark in ",;|\t")
