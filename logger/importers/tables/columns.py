"""Inferring the type of a column of text from its cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from simlog.logger.importers.tables import numbers, times
from simlog.logger.importers.tables.layout import NUMBER, unit_after_number
from simlog.schemas.headers import PLACEHOLDER, text_column

Reader = Callable[[pl.Series], pl.Series]

READERS: dict[str, Reader] = {
    "point": partial(numbers.with_decimal, mark="."),
    "comma": partial(numbers.with_decimal, mark=","),
    "mixed": numbers.with_either_mark,
    "integer": numbers.integers,
    "unsigned": numbers.unsigned,
    "flag": numbers.flags,
    "hours": partial(times.clock_times, short="hours"),
    "minutes": partial(times.clock_times, short="minutes"),
    "packed": times.packed_times,
    "day_first": partial(times.timestamps, order="day"),
    "month_first": partial(times.timestamps, order="month"),
    "vector": numbers.vectors,
    "empty": lambda cells: numbers.plain(cells.clear(len(cells))),
    "text": lambda cells: cells,
}
FLOAT_READERS = ("point", "comma", "mixed")
FLOAT_EXACT_LIMIT = 2**53

_ALTERNATIVES = {"hours": "minutes", "day_first": "month_first"}
_AMBIGUITIES = {
    "point": "may have decimals or grouped thousands",
    "hours": "may be hours and minutes, or minutes and seconds",
    "day_first": "may have the day or the month first",
}
_SUFFIXES = {"point": "decimal_point", "comma": "decimal_comma"}


@dataclass(frozen=True)
class CellType:
    """How a column is read. With two readers it is ambiguous, and is stored both ways."""

    readers: tuple[str, ...]
    example: str = field(default="", compare=False)

    @property
    def reader(self) -> str:
        return self.readers[0]

    @property
    def ambiguous(self) -> bool:
        return len(self.readers) > 1

    def outputs(self, name: str) -> dict[str, str]:
        """The stored columns, and the reader of each."""
        if not self.ambiguous:
            return {name: self.reader}
        return {name: "text"} | {f"{name}.{_SUFFIXES.get(r, r)}": r for r in self.readers}

    def ambiguity(self, name: str) -> str:
        """For an ambiguous column: why it is, and which columns the user can map instead."""
        _, first, second = self.outputs(name)
        return (
            f'"{name}" is ambiguous: {self.example} {_AMBIGUITIES[self.reader]}. '
            f'Map "{first}" or "{second}".'
        )


TEXT, EMPTY, POINT = CellType(("text",)), CellType(("empty",)), CellType(("point",))
BOTH_MARKS = CellType(("point", "comma"))


def non_blank(cells: pl.Series) -> pl.Series:
    """The cells that are neither empty nor a placeholder like `n/a`."""
    cells = cells.drop_nulls()
    return cells.filter(~cells.str.contains(PLACEHOLDER))


def unit_suffix(cells: pl.Series) -> str:
    """The unit that follows the number in every cell, as in `0.01 sec` or `45%`, if one does."""
    lazily = map(cells.item, range(len(cells)))
    first = next((cell for cell in lazily if not re.match(PLACEHOLDER, cell)), "")
    if not (unit := unit_after_number(first)):
        return ""
    cells = non_blank(cells)
    matches = cells.str.ends_with(unit) & strip_unit(cells, unit).str.contains(f"^{NUMBER}$")
    return unit if matches.all() else ""


def strip_unit(cells: pl.Series, unit: str) -> pl.Series:
    return cells.str.strip_suffix(unit).str.strip_chars_end()


def decimal_marks(columns: Sequence[pl.Series], plain: Sequence[bool]) -> str:
    """The marks that these cells prove, as `0,5` does and `1,500` does not: none, one or both.

    `plain` tells which columns hold only numbers as Python writes them, which prove no comma.
    """
    others = [cells for cells, is_plain in zip(columns, plain, strict=True) if not is_plain]
    return "." * _proves(columns, ".", ",") + "," * _proves(others, ",", ".")


def _proves(columns: Sequence[pl.Series], mark: str, other: str) -> bool:
    proof = r"^[-+]?(?:(?:0|\d{{4,}})[{0}]\d+|[\d{1} ']*[{0}](?:\d\d?|\d{{4,}})(?:[eE][-+]?\d+)?"
    proof += r"|\d+[{1}]\d{{3}}(?:[{0}]\d+|[{1}]\d{{3}}.*))$"
    proof, date = proof.format(mark, other), r"^\d\d?\.\d\d?\.\d"
    firsts = (cells[0] for cells in columns if len(cells))
    if any(re.match(proof, c) and not re.match(date, c) for c in firsts):
        return True
    if not columns:
        return False
    cells = pl.concat(columns)
    return (cells.str.contains(proof) & ~cells.str.contains(date)).any()


def _usual_mark(marks: str, separator: str) -> str | None:
    """The mark that a cell like `1,234` is expected to have in a file that proves `marks`."""
    if len(marks) == 1:
        return marks
    if separator == ";":  # Semicolons separate cells where the comma is taken by decimals.
        return ","
    return "." if separator == "," or not marks else None


def infer_type(
    name: str,
    cells: pl.Series,
    values: pl.Series,
    marks: str,
    separator: str,
    min_fraction: float,
) -> CellType:
    """The type that parses most cells, or text if that is less than `min_fraction` of them.

    `values` are the cells as `numbers.plain` reads them, and `marks` the `decimal_marks` of the
    whole sample.
    """
    comma_possible = _usual_mark(marks, separator) != "."
    if len(cells) and not comma_possible and not values.has_nulls():
        return _integer_type(name, cells, values) or POINT
    cells = non_blank(cells)
    if not len(cells):
        return EMPTY
    best, best_count = TEXT, 0
    for reader in _candidate_readers(cells):
        kind, count = _read_best(reader, cells)
        if count > best_count:
            best, best_count = kind, count
    if best_count < min_fraction * len(cells):
        return TEXT
    if best.reader == "mixed":
        examples = numbers.format_examples(cells)
        whole = _integer_type(name, cells, numbers.with_either_mark(cells))
        return whole or decimal_type(examples, marks, separator)
    return best


def _candidate_readers(cells: pl.Series) -> list[str]:
    patterns = {
        "mixed": r"(?i)^[^\pL:]*\d[^:/]*$|^[-+]?(nan|inf)",
        "flag": r"(?i)^(true|false)$",
        "hours": r"^(\d+ days?,? )?\d+:\d",
        "day_first": r"\d[-/._]\d+[-/._]\d|\pL.*\d{4}",
        "vector": r"^\[|:$",
    }
    return [reader for reader, pattern in patterns.items() if cells.str.contains(pattern).any()]


def _read_best(reader: str, cells: pl.Series) -> tuple[CellType, int]:
    """The better of a reader and its alternative, or both, and how many cells that parses."""
    values = READERS[reader](cells)
    if reader not in _ALTERNATIVES:
        return CellType((reader,)), values.count()
    alternative = READERS[_ALTERNATIVES[reader]](cells)
    if alternative.count() > values.count():
        return CellType((_ALTERNATIVES[reader],)), alternative.count()
    differing = cells.filter(values != alternative)
    if alternative.count() < values.count() or not len(differing):
        return CellType((reader,)), values.count()
    return CellType((reader, _ALTERNATIVES[reader]), differing[0]), values.count()


def decimal_type(examples: Mapping[str, str], marks: str, separator: str) -> CellType:
    """The one number format of a column with these `format_examples`, or else both.

    The column's own cells decide. Where they cannot, the `marks` of the file's others do.
    """
    own = [proven for proven in ".," if proven in examples]
    undecided = examples.get(numbers.TWO_VALUES, "")
    ambiguous = CellType(BOTH_MARKS.readers, undecided)
    if len(own) > 1:
        return ambiguous if undecided else CellType(("mixed",))
    mark = own[0] if own else _usual_mark(marks, separator)
    proven = bool(own) or len(marks) == 1
    if undecided and not proven and (mark is None or mark not in undecided):
        return ambiguous
    return CellType(("comma" if mark == "," else "point",))


def peak(values: pl.Series) -> float:
    """The largest magnitude among floats, or 0."""
    ends = (values.min(), values.max())
    return max((abs(end) for end in ends if isinstance(end, float)), default=0)


def _floats_are_exact(name: str, values: pl.Series) -> bool:
    return not re.search(r"_ns\b", name) and peak(values) < FLOAT_EXACT_LIMIT // 8


def are_floats(frame: pl.DataFrame) -> bool:
    """Whether columns that were parsed as floats are whole, and `infer_type` would agree."""
    texts = set(map(text_column, frame.columns))
    return frame.height > 0 and all(
        not c.has_nulls() and c.name not in texts and _floats_are_exact(c.name, c) for c in frame
    )


def _integer_type(name: str, cells: pl.Series, values: pl.Series) -> CellType | None:
    """Whole numbers stay integers where a float could round them, as with nanoseconds."""
    if _floats_are_exact(name, values):
        return None
    readers = (r for r in ("integer", "unsigned") if READERS[r](cells).count() == values.count())
    return next((CellType((reader,)) for reader in readers), None)
