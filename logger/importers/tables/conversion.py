"""Converting blocks of cells to typed rows, and counting the cells that do not parse."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from simlog.logger.importers.tables import columns, numbers
from simlog.logger.importers.tables.columns import EMPTY, READERS, TEXT, CellType
from simlog.logger.importers.tables.layout import BLANK, is_header
from simlog.logger.importers.tables.times import DAY, ClockUnwrapper
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import name_key

_MAX_CONFLICTS_KEPT = 500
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
        mark: str | None,
        separator: str,
        keep_all_rows: bool = False,
    ) -> None:
        self.columns, self._keep_all_rows = members, keep_all_rows
        self.mark, self._separator = mark, separator
        self._clocks: dict[str, ClockUnwrapper] = defaultdict(ClockUnwrapper)
        self._integral = {c.name for c in members if numbers.integers(c.sample).null_count() == 0}
        self._joined = self._date_and_clock()
        self.heading: list[list[str]] = []
        """The file's rows above its data. They may be repeated further down."""
        self.skipped = 0
        """Comments, totals and repeated headers among the rows."""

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
        mark = columns.decimal_mark(pl.concat([column.sample for column in members]))
        for c in members:
            c.kind = fixed.get(c.name) or columns.infer_type(
                c.name, c.sample, mark, separator, _MIN_PARSED_FRACTION
            )
        return cls(members, mark, separator)

    def schema(self, comma: bool) -> dict[str, pl.DataType]:
        """The types that a CSV parser can give by itself, where a block is clean."""
        direct: dict[str, pl.DataType] = {"integer": pl.Int64(), "unsigned": pl.UInt64()}
        direct |= dict.fromkeys(["comma"] if comma else ["plain", "point"], pl.Float64())
        plain = {c.name: c.kind.reader for c in self.columns if not (c.kind.ambiguous or c.unit)}
        return {c.name: direct.get(plain.get(c.name, "text"), pl.String()) for c in self.columns}

    def convert(self, block: pl.DataFrame, last: bool) -> pl.DataFrame:
        """`block` has text, trimmed and null where empty, or the types of `schema`."""
        if not self._keep_all_rows and all(cells.has_nulls() for cells in block):
            block = block.filter(~pl.all_horizontal(pl.all().is_null()))
        if stripped := [columns.strip_unit(block[c.name], c.unit) for c in self.columns if c.unit]:
            block = block.with_columns(stripped)
        values = self._read(block)
        if (keep := self._data_rows(block, values, last)) is not None:
            block, values = block.filter(keep), {n: v.filter(keep) for n, v in values.items()}
        stored = {}
        for column, cells in zip(self.columns, block, strict=True):
            self._count(column, cells, values[column.name])
            for name, reader in column.kind.outputs(column.name).items():
                stored[name] = READERS[reader](cells) if column.kind.ambiguous else values[name]
        for name, (date, clock) in self._joined.items():
            stored[name] = stored[date] + stored[clock]
        for name, series in stored.items():
            if series.dtype == pl.Duration:
                stored[name] = self._clocks[name](series)
        return pl.DataFrame(stored)

    def _read(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        values = {}
        for column, cells in zip(self.columns, block, strict=True):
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
        if first.dtype == pl.String:
            summary = first.str.contains(_SUMMARY).fill_null(False)
            if first.name in typed:
                comment = first.str.contains(_COMMENT) & ~first.str.contains(BLANK)
                drop |= summary | comment.fill_null(False)
            elif last:
                in_footer = first.cum_count(reverse=True) <= _FOOTER_ROWS
                drop |= summary & in_footer & ~first.is_duplicated()
        if not drop.any():
            return None
        dropped = block.filter(drop)
        for row in dropped.unique(maintain_order=True).head(100).iter_rows():
            self._check_header([str(cell or "") for cell in row])
        self.skipped += len(dropped)
        return ~drop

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
        if values.null_count() > cells.null_count():
            lost = cells.filter(values.is_null()).drop_nulls()
            column.invalid += len(lost)
            column.example = column.example or lost[0][:40]
            column.add_conflicts(columns.non_blank(lost))
        elif column.kind == TEXT:
            column.add_conflicts(cells.filter(numbers.plain(cells).is_not_null()))
        if column.name in self._integral and values.dtype == pl.Float64:
            if (values != values.floor()).any():
                self._integral.remove(column.name)
            elif columns.peak(values) >= columns.FLOAT_EXACT_LIMIT:
                peak = columns.peak(values.filter(values.is_finite())) or 1
                column.add_conflicts(pl.Series([str(int(peak) - 1)]))  # It may be rounded up.

    def _date_and_clock(self) -> dict[str, tuple[str, str]]:
        """`Date` and `Time` in columns of their own are also stored joined, as `Date+Time`."""
        clocks = [c.name for c in self.columns if c.kind == CellType(("hours",))]
        joined = {}
        for column in self.columns:
            for name, reader in column.kind.outputs(column.name).items():
                if clocks and reader in _DATES:
                    stamps = READERS[reader](column.sample).cast(pl.Int64)
                    if (stamps % DAY == 0).all():
                        joined[f"{name}+{clocks[0]}"] = (name, clocks[0])
        return joined

    def revised(self) -> "Converter | None":
        """A converter for reading the file again, if some column proved to have another type."""
        kinds = [self._revised_type(column) for column in self.columns]
        if kinds == [column.kind for column in self.columns]:
            return None
        members = [
            TableColumn(c.name, c.header, kind, c.sample, "" if kind == TEXT else c.unit)
            for c, kind in zip(self.columns, kinds, strict=True)
        ]
        return Converter(members, self.mark, self._separator)

    def _revised_type(self, column: TableColumn) -> CellType:
        mostly_text = column.kind == TEXT and 2 * column.conflict_count < column.valid
        if not column.conflicts or mostly_text:
            return column.kind
        if column.unit and any(re.match(r"[-+]?\d.*[a-zA-Z]$", cell) for cell in column.conflicts):
            return TEXT  # The unit changes, as from 900 m to 1.2 km.
        conflicts = pl.Series(column.conflicts, dtype=pl.String)
        evidence = pl.concat([column.sample, conflicts])
        kind = columns.infer_type(column.name, evidence, self.mark, self._separator, 0)
        if kind.reader in ("integer", "unsigned") and column.name not in self._integral:
            return column.kind
        if kind != TEXT and 2 * READERS[kind.reader](conflicts).count() >= len(conflicts):
            return kind
        return column.kind if column.valid >= column.conflict_count else TEXT
