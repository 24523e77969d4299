"""Blocks of cells become typed rows, and what does not fit is counted."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from simlog.logger.importers.tables import columns, numbers
from simlog.logger.importers.tables.columns import EMPTY, EXACT_IN_A_FLOAT, READERS, TEXT, Kind
from simlog.logger.importers.tables.layout import BLANK, is_header
from simlog.logger.importers.tables.times import DAY, RunningClock
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import name_key

_EXAMPLES = 500
_COMMENT = r"^(#|//|%|```)"
_SUMMARY = r"(?i)^((grand |sub)?totals?|sum(me)?|gesamt|average|mean|mittelwert|min|max|count):?$"
_DATES = ("day_first", "month_first")


@dataclass
class Column:
    name: str
    header: str
    kind: Kind
    sample: pl.Series
    unit: str = ""
    """What stands beside each number. It is taken off before a cell is read."""
    good: int = 0
    bad: int = 0
    """Cells that hold something else. They become null."""
    odd: list[str] = field(default_factory=list)
    """Some cells that speak against `kind`."""
    misfits: int = 0
    example: str = ""

    @property
    def typed(self) -> bool:
        return self.kind not in (TEXT, EMPTY)

    def object_to(self, cells: pl.Series) -> None:
        self.misfits += len(cells)
        if len(self.odd) < _EXAMPLES:
            self.odd += cells.gather_every(len(cells) // _EXAMPLES + 1).to_list()


class Converter:
    """Types are judged from a sample. `revised` says whether the whole file bore them out."""

    def __init__(
        self, members: list[Column], mark: str | None, separator: str, every_row: bool = False
    ) -> None:
        self.columns, self._every_row = members, every_row
        self.mark, self._separator = mark, separator
        self._clocks: dict[str, RunningClock] = defaultdict(RunningClock)
        self._whole = {c.name for c in members if numbers.integers(c.sample).null_count() == 0}
        self._dated = self._date_and_clock()
        self.heading: list[list[str]] = []
        """The file's rows above its data. They may be repeated further down."""
        self.skipped = 0
        """Comments, totals and repeated headers among the rows."""

    @classmethod
    def judging(
        cls, sample: pl.DataFrame, header: Sequence[str], separator: str, given: Mapping[str, Kind]
    ) -> "Converter":
        """`given` has the kinds that the file's format fixes."""
        members = []
        for cells, title in zip(map(pl.Series.drop_nulls, sample), header, strict=True):
            unit = columns.unit_beside(cells)
            bare = columns.without(cells, unit) if unit else cells
            members.append(Column(cells.name, title, TEXT, bare, unit))
        mark = columns.decimal_mark(pl.concat([column.sample for column in members]))
        for c in members:
            c.kind = given.get(c.name) or columns.judge(c.name, c.sample, mark, separator, 0.5)
        return cls(members, mark, separator)

    def schema(self, comma: bool) -> dict[str, pl.DataType]:
        """The types that a CSV parser can give by itself, where a block is clean."""
        direct: dict[str, pl.DataType] = {"integer": pl.Int64(), "unsigned": pl.UInt64()}
        direct |= dict.fromkeys(["comma"] if comma else ["plain", "point"], pl.Float64())
        return {
            c.name: direct.get(c.kind.reader, pl.String())
            if len(c.kind.readers) == 1 and not c.unit
            else pl.String()
            for c in self.columns
        }

    def convert(self, block: pl.DataFrame, last: bool) -> pl.DataFrame:
        """`block` has text, trimmed and null where empty, or the types of `schema`."""
        if not self._every_row and all(cells.has_nulls() for cells in block):
            block = block.filter(~pl.all_horizontal(pl.all().is_null()))
        if bare := [columns.without(block[c.name], c.unit) for c in self.columns if c.unit]:
            block = block.with_columns(bare)
        values = self._read(block)
        if (keep := self._data_rows(block, values, last)) is not None:
            block, values = block.filter(keep), {n: v.filter(keep) for n, v in values.items()}
        stored = {}
        for column, cells in zip(self.columns, block, strict=True):
            self._count(column, cells, values[column.name])
            for name, reader in column.kind.outputs(column.name).items():
                one = values[name] if len(column.kind.readers) == 1 else READERS[reader](cells)
                stored[name] = one
        for name, (date, clock) in self._dated.items():
            stored[name] = stored[date] + stored[clock]
        for name, one in stored.items():
            if one.dtype == pl.Duration:
                stored[name] = self._clocks[name](one)
        return pl.DataFrame(stored)

    def _read(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        values = {}
        for column, cells in zip(self.columns, block, strict=True):
            readers = column.kind.readers if cells.dtype == pl.String else ("text",)
            values[column.name], *rivals = (READERS[reader](cells) for reader in readers)
            for rival in rivals:  # A late cell may settle what the sample left open.
                column.object_to(cells.filter(rival.is_null() != values[column.name].is_null()))
        return values

    def _data_rows(
        self, block: pl.DataFrame, values: dict[str, pl.Series], last: bool
    ) -> pl.Series | None:
        """Which rows are data, or None if all are."""
        typed = [column.name for column in self.columns if column.typed]
        spoilt = [n for n in typed if values[n].null_count() > block[n].null_count()]
        lead = block.to_series(0)
        if self._every_row or not typed or not (spoilt or (last and lead.dtype == pl.String)):
            return None
        frame = pl.DataFrame({name: values[name] for name in typed})
        drop = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
        words = pl.any_horizontal(pl.col(spoilt).is_not_null()) if spoilt else pl.lit(False)
        # A row of digits that no column can read yet is evidence, not a remark.
        wordy = pl.any_horizontal(pl.col(pl.String).str.contains(r"\pL|^[^\d]+$"))
        drop &= block.with_columns((words & wordy).fill_null(False).alias(typed[0]))[typed[0]]
        if lead.dtype == pl.String:
            summary = lead.str.contains(_SUMMARY).fill_null(False)
            if lead.name in typed:
                comment = lead.str.contains(_COMMENT) & ~lead.str.contains(BLANK)
                drop |= summary | comment.fill_null(False)
            elif last:
                drop |= summary & ~lead.is_duplicated() & (lead.cum_count(reverse=True) <= 5)
        if not drop.any():
            return None
        dropped = block.filter(drop)
        for row in dropped.unique(maintain_order=True).head(100).iter_rows():
            self._check_header([str(cell or "") for cell in row])
        self.skipped += len(dropped)
        return ~drop

    def _check_header(self, row: list[str]) -> None:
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

    def _count(self, column: Column, cells: pl.Series, values: pl.Series) -> None:
        column.good += values.count()
        if values.null_count() > cells.null_count():
            lost = cells.filter(values.is_null()).drop_nulls()
            column.bad += len(lost)
            column.example = column.example or lost[0][:40]
            column.object_to(columns.filled(lost))
        elif column.kind == TEXT:
            column.object_to(cells.filter(numbers.plain(cells).is_not_null()))
        if column.name in self._whole and values.dtype == pl.Float64:
            if (values != values.floor()).any():
                self._whole.remove(column.name)
            elif columns.peak(values) >= EXACT_IN_A_FLOAT:
                peak = columns.peak(values.filter(values.is_finite())) or 1
                column.object_to(pl.Series([str(int(peak) - 1)]))  # It may be rounded up.

    def _date_and_clock(self) -> dict[str, tuple[str, str]]:
        """`Date` and `Time` in columns of their own are also stored joined, as `Date+Time`."""
        clocks = [c.name for c in self.columns if c.kind == Kind(("hours",))]
        joined = {}
        for column in self.columns:
            for name, reader in column.kind.outputs(column.name).items():
                if clocks and reader in _DATES:
                    stamps = READERS[reader](column.sample).cast(pl.Int64)
                    if (stamps % DAY == 0).all():
                        joined[f"{name}+{clocks[0]}"] = (name, clocks[0])
        return joined

    def revised(self) -> "Converter | None":
        """A converter for reading the file again, if some column turned out to be another kind."""
        kinds = [self._second_thought(column) for column in self.columns]
        if kinds == [column.kind for column in self.columns]:
            return None
        members = [
            Column(c.name, c.header, kind, c.sample, c.unit * (kind != TEXT))
            for c, kind in zip(self.columns, kinds, strict=True)
        ]
        return Converter(members, self.mark, self._separator)

    def _second_thought(self, column: Column) -> Kind:
        if not column.odd or (column.kind == TEXT and 2 * column.misfits < column.good):
            return column.kind
        if column.unit and any(re.match(r"[-+]?\d.*[a-zA-Z]$", cell) for cell in column.odd):
            return TEXT  # The unit changes, as from 900 m to 1.2 km.
        odd = pl.Series(column.odd, dtype=pl.String)
        evidence = pl.concat([column.sample, odd])
        kind = columns.judge(column.name, evidence, self.mark, self._separator, 0)
        if kind.reader in ("integer", "unsigned") and column.name not in self._whole:
            return column.kind
        if kind != TEXT and 2 * READERS[kind.reader](odd).count() >= len(odd):
            return kind
        return column.kind if column.good >= column.misfits else TEXT
