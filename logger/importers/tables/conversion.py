"""Converting blocks of cells to typed rows, and keeping the text of cells that do not parse."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from simlog.logger.importers.tables import columns, numbers
from simlog.logger.importers.tables.columns import BOTH_MARKS, EMPTY, POINT, READERS, TEXT, CellType
from simlog.logger.importers.tables.layout import is_header
from simlog.logger.importers.tables.split_times import SplitTime, names_time, split_times
from simlog.logger.importers.tables.times import ClockUnwrapper, SummerTime
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import PLACEHOLDER, name_key, text_column, unique_names

LONG_ROW = "\0long row"
"""A block's extra column, with the text of each row that has more fields than the header."""
ROW_TEXT = text_column("row")
"""The name under which that column is stored."""

_MAX_CONFLICTS_KEPT = 500
_MAX_SKIPPED_KEPT, _MAX_SKIPPED_LENGTH = 1000, 200  # Different lines, and characters of each
_MIN_PARSED_FRACTION = 0.5  # A column in which fewer cells parse is text.
_FOOTER_ROWS = 5  # Totals are expected within this many rows of the end.
_COMMENT = r"^(#|//|%|```)"
_SUMMARY = r"(?i)^((grand |sub)?totals?|sum(me)?|gesamt|average|mean|mittelwert|min|max|count):?$"
_DATES = ("day_first", "month_first")


@dataclass
class TableColumn:
    name: str
    header: str
    kind: CellType
    sample: pl.Series
    unit: str = ""
    """The unit that follows each number. It is removed before a cell is parsed."""
    keeps_text: bool = False
    """Whether cells that do not parse are stored beside the column."""
    retyped: bool = False
    """Whether an earlier reading of the whole file has corrected `kind`."""
    formats: dict[str, str] = field(default_factory=dict)
    """The `format_examples` of the cells that do not parse, or of all if `all_formats_seen`."""
    all_formats_seen: bool = False
    valid: int = 0
    invalid: int = 0
    """How many cells do not parse. They become null."""
    conflicts: list[str] = field(default_factory=list)
    """Some cells that suggest another type than `kind`."""
    conflict_count: int = 0
    example: str = ""

    @property
    def typed(self) -> bool:
        return self.kind not in (TEXT, EMPTY)

    def add_conflicts(self, cells: pl.Series) -> None:
        self.conflict_count += len(cells)
        if len(self.conflicts) < _MAX_CONFLICTS_KEPT:
            self.conflicts += cells.gather_every(len(cells) // _MAX_CONFLICTS_KEPT + 1).to_list()


class Converter:
    """Infers types from a sample. `revised` corrects them once the whole file has been read."""

    def __init__(
        self,
        members: list[TableColumn],
        marks: str,
        separator: str,
        keep_all_rows: bool = False,
        keep_long_rows: bool = False,
    ) -> None:
        self.columns, self._keep_all_rows = members, keep_all_rows
        self._keep_long_rows, self._met_long_rows = keep_long_rows, False
        self._marks, self._separator = marks, separator
        self._clocks: dict[str, ClockUnwrapper] = defaultdict(ClockUnwrapper)
        self.summer_time: dict[str, SummerTime] = defaultdict(SummerTime)
        self._integral = {c.name for c in members if numbers.are_integers(c.sample)}
        self._joined = self._split_times()
        self.heading: list[list[str]] = []
        """The file's rows above its data. They may be repeated further down."""
        self.skipped = 0
        """Comments, totals and repeated headers among the rows."""
        self.skipped_text: dict[str, None] = {}
        """The first different ones of them, in order."""

    @classmethod
    def infer(
        cls,
        sample: pl.DataFrame,
        header: Sequence[str],
        separator: str,
        fixed: Mapping[str, CellType],
    ) -> "Converter":
        """`fixed` has the types that the file's format fixes."""
        members = []
        for cells, title in zip(map(pl.Series.drop_nulls, sample), header, strict=True):
            unit = columns.unit_suffix(cells)
            stripped = columns.strip_unit(cells, unit) if unit else cells
            members.append(TableColumn(cells.name, title, TEXT, stripped, unit))
        samples = [column.sample for column in members]
        floats = list(map(numbers.plain, samples))
        marks = columns.decimal_marks(samples, [not values.has_nulls() for values in floats])
        kept_texts = set(map(text_column, sample.columns))
        for c, values in zip(members, floats, strict=True):
            given = TEXT if c.name in kept_texts else fixed.get(c.name)
            c.kind = given or columns.infer_type(
                c.name, c.sample, values, marks, separator, _MIN_PARSED_FRACTION
            )
            c.retyped = given == TEXT
        return cls(members, marks, separator)

    @classmethod
    def of_numbers(cls, table: pl.DataFrame, header: Sequence[str]) -> "Converter":
        """For a whole table whose columns `are_floats`."""
        members = zip(table, header, strict=True)
        return cls([TableColumn(c.name, title, POINT, c) for c, title in members], ".", ",")

    @property
    def decimal_comma(self) -> bool:
        """Whether more columns have decimal commas than points."""
        readers = Counter(column.kind.readers for column in self.columns)
        return self._separator != "," and readers["comma",] > readers["point",]

    def schema(self, comma: bool) -> dict[str, pl.DataType]:
        """The types that a CSV parser can give by itself, where a block is clean."""
        direct: dict[str, pl.DataType] = {"integer": pl.Int64(), "unsigned": pl.UInt64()}
        direct["comma" if comma else "point"] = pl.Float64()
        plain = {c.name: c.kind.reader for c in self.columns if not (c.kind.ambiguous or c.unit)}
        return {c.name: direct.get(plain.get(c.name, "text"), pl.String()) for c in self.columns}

    def convert(self, block: pl.DataFrame, first: bool, last: bool) -> pl.DataFrame:
        """`block` has text, trimmed and null where empty, or the types of `schema`.

        The `first` block decides which columns keep text. A later need is left to `revised`.
        """
        if not self._keep_all_rows and all(cells.has_nulls() for cells in block):
            block = block.filter(~pl.all_horizontal(pl.all().is_null()))
        written = block
        if stripped := [columns.strip_unit(block[c.name], c.unit) for c in self.columns if c.unit]:
            block = block.with_columns(stripped)
        values = self._read(block)
        if (keep := self._data_rows(block, values, last)) is not None:
            written, block = written.filter(keep), block.filter(keep)
            values = {name: series.filter(keep) for name, series in values.items()}
        stored: dict[str, pl.Series] = {}
        texts = []
        for column, cells in zip(self.columns, block, strict=False):
            read = {column.name: values[column.name]}
            if column.kind.ambiguous:
                outputs = column.kind.outputs(column.name)
                read = {name: READERS[reader](cells) for name, reader in outputs.items()}
            stored |= read
            self._count(column, cells, min(read.values(), key=pl.Series.count))
            column.keeps_text |= first and column.invalid > 0
            if column.keeps_text:
                texts += [
                    _unread(written[column.name], series).alias(text_column(name))
                    for name, series in read.items()
                    if series.dtype != pl.String
                ]
        stored |= {name: time.whole(stored) for name, time in self._joined.items()}
        for name, series in stored.items():
            if series.dtype == pl.Duration:
                stored[name] = self.summer_time[name](self._clocks[name](series))
            elif series.dtype == pl.Datetime:
                stored[name] = self.summer_time[name](series)
        self._met_long_rows |= LONG_ROW in block.columns
        self._keep_long_rows |= first and self._met_long_rows
        if self._keep_long_rows:
            none = pl.Series(dtype=pl.String).clear(len(block))
            texts.append(block.get_column(LONG_ROW, default=none).alias(ROW_TEXT))
        if texts:
            names = unique_names([*stored, *(text.name for text in texts)])
            stored |= zip(names[len(stored) :], texts, strict=True)
        return pl.DataFrame(stored)

    def _read(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        values = {}
        for column, cells in zip(self.columns, block, strict=False):
            readers = column.kind.readers if cells.dtype == pl.String else ("text",)
            parsed, *alternatives = (READERS[reader](cells) for reader in readers)
            values[column.name] = parsed
            for alternative in alternatives:  # A late cell may resolve the sample's ambiguity.
                column.add_conflicts(cells.filter(alternative.is_null() != parsed.is_null()))
        return values

    def _data_rows(
        self, block: pl.DataFrame, values: dict[str, pl.Series], last: bool
    ) -> pl.Series | None:
        """Which rows are data, or None if all are."""
        typed = [column.name for column in self.columns if column.typed]
        unparsed = [n for n in typed if values[n].null_count() > block[n].null_count()]
        first = block.to_series(0)
        may_have_footer = last and first.dtype == pl.String
        if self._keep_all_rows or not typed or not (unparsed or may_have_footer):
            return None
        frame = pl.DataFrame({name: values[name] for name in typed})
        drop = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
        has_unparsed = pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in unparsed))
        # A row of digits that no column can read yet is kept: it may revise their types.
        has_words = pl.any_horizontal(pl.col(pl.String).str.contains(r"\pL|^[^\d]+$"))
        is_remark = (has_unparsed & has_words).fill_null(False)
        drop &= block.with_columns(is_remark.alias(typed[0]))[typed[0]]
        if drop.any():
            drop = self._without_failed_samples(block, drop)
        if first.dtype == pl.String:
            summary = first.str.contains(_SUMMARY).fill_null(False)
            if first.name in typed:
                comment = first.str.contains(_COMMENT) & ~first.str.contains(PLACEHOLDER)
                drop |= summary | comment.fill_null(False)
            elif last:
                in_footer = first.cum_count(reverse=True) <= _FOOTER_ROWS
                drop |= summary & in_footer & ~first.is_duplicated()
        if not drop.any():
            return None
        dropped = block.filter(drop)
        for cells in dropped.unique(maintain_order=True).head(_MAX_SKIPPED_KEPT).iter_rows():
            self._check_header(row := ["" if cell is None else str(cell) for cell in cells])
            if len(self.skipped_text) < _MAX_SKIPPED_KEPT:
                self.skipped_text[" ".join(filter(None, row))[:_MAX_SKIPPED_LENGTH]] = None
        self.skipped += len(dropped)
        return ~drop

    def _without_failed_samples(self, block: pl.DataFrame, unread: pl.Series) -> pl.Series:
        """The `unread` rows, except those like `ERR,ERR,ERR`: one word in each column of values."""
        typed = [column.name for column in self.columns if column.typed]
        same = pl.all_horizontal(pl.col(typed).cast(pl.String) == pl.col(typed[0]).cast(pl.String))
        in_heading = {cell for row in self.heading for cell in row}
        failed = same.fill_null(False) & ~pl.col(typed[0]).cast(pl.String).is_in(in_heading)
        return unread & ~block.select(failed).to_series()

    def _check_header(self, row: list[str]) -> None:
        """Raise if a skipped row is the header of another table."""
        header = [name_key(re.sub(r"^[#%/\s]+", "", c.header)) for c in self.columns]
        found = [name_key(re.sub(r"^[#%/\s]+", "", cell)) for cell in row]
        shared = Counter(filter(None, header)) & Counter(found)
        unrelated = (
            row not in self.heading
            and found != header
            and is_header(row)
            and sum(map(bool, row)) >= sum(map(bool, header))
        )
        if unrelated or (2 * shared.total() >= max(len(header), 3) and found != header):
            if row[0].lower().startswith("#name"):
                return
            raise SimlogError(
                f"a second header, with other columns, follows further down: {row[:8]}.",
                "Save each table in a file of its own.",
            )

    def _count(self, column: TableColumn, cells: pl.Series, values: pl.Series) -> None:
        column.valid += values.count()
        if column.kind == BOTH_MARKS:
            column.formats = numbers.format_examples(cells) | column.formats
        if values.null_count() > cells.null_count():
            lost = cells.filter(values.is_null()).drop_nulls()
            column.invalid += len(lost)
            column.example = column.example or lost[0][:40]
            column.add_conflicts(lost := columns.non_blank(lost))
            if len(lost):
                column.formats = numbers.format_examples(lost) | column.formats
        elif column.kind == TEXT:
            column.add_conflicts(cells.filter(numbers.plain(cells).is_not_null()))
        if column.name in self._integral and values.dtype == pl.Float64:
            if (values != values.floor()).any():
                self._integral.remove(column.name)
            elif columns.peak(values) >= columns.FLOAT_EXACT_LIMIT:
                peak = columns.peak(values.filter(values.is_finite())) or 1
                column.add_conflicts(pl.Series([str(int(peak) - 1)]))  # It may be rounded up.

    def _split_times(self) -> dict[str, SplitTime]:
        clocks = [c.name for c in self.columns if c.kind == CellType(("hours",))]
        dated = (c for c in self.columns if c.kind.reader in _DATES or names_time(c.name))
        sample = {
            name: READERS[reader](column.sample)
            for column in dated
            for name, reader in column.kind.outputs(column.name).items()
        }
        return split_times(sample, clocks)

    def revised(self) -> "Converter | None":
        """A converter for reading the file again, if this one has not stored all of it right.

        A column's type is corrected once. Its number format may take one more reading.
        """
        members = [self._revised_column(column) for column in self.columns]
        same = all(
            (new.kind, new.keeps_text) == (old.kind, old.keeps_text)
            for new, old in zip(members, self.columns, strict=True)
        )
        if same and self._keep_long_rows == self._met_long_rows:
            for new, old in zip(members, self.columns, strict=True):
                old.kind = new.kind  # Its example may be new.
            return None
        return Converter(members, self._marks, self._separator, keep_long_rows=self._met_long_rows)

    def _revised_column(self, column: TableColumn) -> TableColumn:
        kind = column.kind if column.retyped else self._revised_type(column)
        all_seen = column.all_formats_seen or column.kind in (BOTH_MARKS, EMPTY)
        if kind.reader in columns.FLOAT_READERS:
            if all_seen:
                kind = columns.decimal_type(column.formats, self._marks, self._separator)
            elif column.formats:  # Cells that did parse may have been misread, so look at all.
                kind = BOTH_MARKS
        return TableColumn(
            column.name,
            column.header,
            kind,
            column.sample,
            unit="" if kind == TEXT else column.unit,
            keeps_text=kind == column.kind and column.invalid > 0,
            retyped=column.retyped or kind != column.kind,
            formats=column.formats,
            all_formats_seen=all_seen,
        )

    def _revised_type(self, column: TableColumn) -> CellType:
        mostly_text = column.kind == TEXT and 2 * column.conflict_count < column.valid
        if not column.conflicts or mostly_text:
            return column.kind
        if column.unit and any(re.match(r"[-+]?\d.*[a-zA-Z]$", cell) for cell in column.conflicts):
            return TEXT  # The unit changes, as from 900 m to 1.2 km.
        conflicts = pl.Series(column.conflicts, dtype=pl.String)
        evidence = pl.concat([column.sample, conflicts])
        floats = numbers.plain(evidence)
        kind = columns.infer_type(column.name, evidence, floats, self._marks, self._separator, 0)
        if kind.reader in ("integer", "unsigned") and column.name not in self._integral:
            return column.kind
        reader = "mixed" if kind.reader in columns.FLOAT_READERS else kind.reader
        if kind != TEXT and 2 * READERS[reader](conflicts).count() >= len(conflicts):
            return kind
        return column.kind if column.valid >= column.conflict_count else TEXT


def _unread(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The cells that gave no value, and null for the others."""
    none = pl.Series(dtype=pl.String).clear(len(cells))
    return cells.zip_with(values.is_null(), none) if cells.dtype == pl.String else none
