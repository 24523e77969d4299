"""A CSV file or other delimited text, read block by block."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from threading import Lock

import numpy as np
import polars as pl

from simlog.logger.importers.tables import haltech, text, vbox
from simlog.logger.importers.tables.columns import TEXT, CellType, are_floats
from simlog.logger.importers.tables.conversion import LONG_ROW, Converter
from simlog.logger.importers.tables.detection import HEAD_LINES, NoTableError, detect_table
from simlog.logger.importers.tables.dialect import Dialect, split_lines
from simlog.logger.importers.tables.layout import column_names, is_decimal, padded, used_width
from simlog.logger.importers.tables.text import HEAD_BYTES, TruncatedTextError, text_blocks
from simlog.logger.workers.threads import in_threads
from simlog.schemas.headers import unique_names
from simlog.schemas.progress import quiet

_MAX_HEAD_BYTES = 4 * 2**20
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS = 40_000, 50  # For inferring the types
_VISIBLE = bytes(range(ord("!"), ord("~") + 1)) + b"\r\n"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|.+")
_TAIL_ROWS = 3
_BLOCK_BYTES_PER_COLUMN = 2048  # Each column of each block costs some time in Python.


class DelimitedFile:
    def __init__(self, path: Path, dialect: Dialect | None = None) -> None:
        self.path = path
        lines = _first_lines(path, HEAD_LINES)
        given: dict[str, CellType] = {}
        if lines[0].strip() == haltech.MAGIC:
            lines = _first_lines(path, haltech.MAX_HEAD_LINES)
            described, separator = haltech.read_layout(lines), ","
        elif described := vbox.read_layout(lines):
            given, separator = {vbox.TIME: CellType(("packed",))}, " "
        if described:
            self.dialect, self.layout, self._skip = Dialect(separator), described, described.start
        else:
            self.dialect, self.layout, self._skip, first_row = detect_table(lines, dialect)
        width = len(self.layout.header)
        above = self.dialect.rows(lines[: self._skip])
        self._heading = [padded(row, width) for _, row in above]
        self.names = unique_names(self.layout.header)
        self._numbers = None if described else self._read_plain(first_row)
        if self._numbers is not None:
            self.converter = Converter.of_numbers(self._numbers, self.layout.header)
        else:
            self.converter = self._infer(lines[self._skip :][:HEAD_LINES], given)
        self.short_rows = self.long_rows = 0
        """Rows with fields missing at their end, and rows with too many, which give no values."""
        self._count_lock = Lock()
        self.truncated = False
        """Whether the file ends early."""
        self.cut_row = ""
        """The unfinished last row, which is left out."""

    def _read_plain(self, first_row: list[str]) -> pl.DataFrame | None:
        """All rows of a short file whose cells are all floats, and so need no sample of text."""
        numeric = self.dialect.separator in ",\t" and all(map(is_decimal, first_row))
        if not numeric or self.dialect.wrapped or self.path.stat().st_size > HEAD_BYTES:
            return None
        try:
            whole = b"".join(islice(text_blocks(self.path), 2))
        except TruncatedTextError:
            return None
        if len(whole) >= HEAD_BYTES or b'"' in (rows := _below(whole, self._skip)[0]):
            return None
        frame = _read_csv(rows, self.dialect, dict.fromkeys(self.names, pl.Float64()))
        return frame if frame is not None and are_floats(frame) else None

    def _infer(self, lines: list[str], given: dict[str, CellType]) -> Converter:
        header = self.layout.header
        cells = _sample(lines, self.dialect, len(header))
        cells.columns = self.names = column_names(header, [not column.count() for column in cells])
        converter = Converter.infer(cells, header, self.dialect.separator, given)
        if all(column.kind == TEXT for column in converter.columns):
            example = " ".join(cell or "" for cell in cells.row(0))[:60].rstrip()
            raise NoTableError(
                f'its lines cannot be divided into numbers, like "{example}".',
                "Export it as CSV, with a row of names above the rows of numbers.",
            )
        return converter

    def frames(self, progress: Callable[[float], None] = quiet) -> Iterator[pl.DataFrame]:
        self.short_rows = self.long_rows = 0
        self.converter.heading = self._heading
        if self._numbers is not None:
            progress(1.0)
            yield self.converter.convert(self._numbers, first=True, last=True)
            return
        # Each block is converted and stored while the next ones are parsed.
        each = in_threads if self.path.stat().st_size > HEAD_BYTES else map
        parsed = each(self._parse, self._blocks(progress))
        for number, (cells, following) in enumerate(pairwise(chain(parsed, [None]))):
            assert cells is not None
            yield self.converter.convert(cells, first=number == 0, last=following is None)

    def _blocks(self, progress: Callable[[float], None]) -> Iterator[bytes]:
        """The lines below the header."""
        skip, pending = self._skip, b""
        block_bytes = max(text.BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self.names))
        try:
            for block in text_blocks(self.path, progress, block_bytes):
                if skip:
                    block, skip = _below(block, skip)
                if not block.endswith(b"\n"):
                    pending += self._last_line(block, pending)
                else:
                    if pending:
                        yield pending
                    pending = block
        except TruncatedTextError:
            self.truncated = True
        if pending.strip():
            yield pending

    def _last_line(self, line: bytes, above: bytes) -> bytes:
        """A last line without a line end, or nothing if it is a data row that lacks fields."""
        rows = [row for _, row in self.dialect.rows(split_lines(line))]
        used = (at + 1 for at, column in enumerate(self.converter.columns) if len(column.sample))
        needed = max(used, default=0)
        # Where columns have unequal lengths, the rows above lack those fields too.
        recent = split_lines(b"\n".join(above.rsplit(b"\n", _TAIL_ROWS + 1)[1:]))
        if widths := [len(row) for _, row in self.dialect.rows(recent) if row]:
            needed = min(needed, max(widths))
        self.truncated = len(rows) == 1 and 0 < len(rows[0]) < needed and _starts_with_digit(line)
        if not self.truncated:
            return line
        self.cut_row = line.decode(errors="replace")
        return b""

    def _parse(self, block: bytes) -> pl.DataFrame:
        """Parse with Polars: as numbers, or failing that as text. Irregular rows need Python."""
        separator = self.dialect.separator.encode()
        if self.dialect.wrapped:
            return self._parse_in_python(block)
        if b'"' in block:
            if separator == b" " or b' "' in block or block.count(b'"') % 2:
                return self._parse_in_python(block)
        elif separator == b" ":
            block = _single_blanks(block)
        comma = self.converter.decimal_comma
        for schema in (self.converter.schema(comma), dict.fromkeys(self.names, pl.String())):
            if (frame := _read_csv(block, self.dialect, schema, comma)) is None:
                continue
            last = frame.to_series(-1)  # Polars fills a short row with nulls, uncounted.
            if last.has_nulls() and block.count(separator) < len(frame) * (frame.width - 1):
                break
            if not (comma and _has_decimal_points(block, frame)):
                return _trimmed(frame)
        return self._parse_in_python(block)

    def _parse_in_python(self, block: bytes) -> pl.DataFrame:
        width, short = len(self.names), 0
        rows: list[list[str]] = []
        long: dict[int, str] = {}
        named_width = used_width(self.layout.header) or width
        for _, row in self.dialect.rows(split_lines(block.replace(b"\0", b""))):
            if row and row[0].startswith(("#", "//", "%")):
                row = row if len(row) == width else [" ".join(row)]
            elif any(row[width:]):
                # Which field is the extra one cannot be told, so none is taken for a value.
                long[len(rows)], row = self.dialect.separator.join(row), []
            elif len(row) < named_width and any(map(str.isdigit, "".join(row[:2])[:2])):
                short += 1
            rows.append(row)
        with self._count_lock:
            self.short_rows += short
            self.long_rows += len(long)
        frame = _frame(rows, self.names)
        if long:
            frame = frame.with_columns(
                pl.Series(LONG_ROW, list(map(long.get, range(len(rows)))), pl.String)
            )
        return frame


def _below(block: bytes, skip: int) -> tuple[bytes, int]:
    """A block without its first lines, and how many are left to skip."""
    ends = [0, *(line.end() for line in islice(_LINE.finditer(block), skip))]
    return block[ends[-1] :], skip + 1 - len(ends)


def _read_csv(
    block: bytes, dialect: Dialect, schema: Mapping[str, pl.DataType], comma: bool = False
) -> pl.DataFrame | None:
    """None if a row is too long, or a cell is not of its column's type."""
    try:
        return pl.read_csv(
            block, has_header=False, separator=dialect.separator, schema=schema, decimal_comma=comma
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None


def _sample(lines: list[str], dialect: Dialect, width: int) -> pl.DataFrame:
    """The text of the first rows that are not too long, in numbered columns."""
    names = list(map(str, range(width)))
    count = max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // width)
    block = "".join(lines[:count]).encode()
    if dialect.separator != " " and b'"' not in block:
        frame = _read_csv(block, dialect, dict.fromkeys(names, pl.String()))
        if frame is not None:
            has_blanks = block.translate(None, _VISIBLE + dialect.separator.encode())
            return _trimmed(frame) if has_blanks else frame
    rows = (row for _, row in dialect.rows(lines) if not any(row[width:]))
    return _frame(list(islice(rows, count)), names)


def _first_lines(path: Path, count: int) -> list[str]:
    lines: list[str] = []
    with suppress(TruncatedTextError):
        for block in islice(text_blocks(path), 2):
            lines += split_lines(block[:_MAX_HEAD_BYTES], count - len(lines))
            if len(lines) == count:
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


def _has_decimal_points(block: bytes, frame: pl.DataFrame) -> bool:
    """With decimal commas, Polars takes the point of 1.234 for a decimal mark too."""
    if b"." not in block or pl.Float64 not in frame.dtypes:
        return False
    texts = (cells for cells in frame if cells.dtype == pl.String)
    return block.count(b".") > sum(
        column.str.count_matches(".", literal=True).sum() for column in texts
    )


def _starts_with_digit(text: bytes) -> bool:
    return text.lstrip(b' \t,;"+-')[:1].isdigit()


def _frame(rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    width = len(names)
    even = (row if len(row) == width else padded(row, width) for row in rows)
    columns = zip(names, list(zip(*even, strict=True)) or [()] * width, strict=True)
    return pl.DataFrame(
        [pl.Series(name, [cell or None for cell in cells], pl.String) for name, cells in columns]
    )


def _trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    if pl.String not in frame.dtypes:
        return frame
    return frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
