"""What each column of text holds, judged from its cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from simlog.logger.importers.tables import numbers, times
from simlog.logger.importers.tables.layout import BLANK, NUMBER, unit_after_number

Reader = Callable[[pl.Series], pl.Series]

READERS: dict[str, Reader] = {
    "plain": numbers.plain,
    "point": partial(numbers.preferring, mark="."),
    "comma": partial(numbers.preferring, mark=","),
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
EXACT_IN_A_FLOAT = 2**53

_RIVALS = {"point": "comma", "hours": "minutes", "day_first": "month_first"}
_DOUBTS = {
    "point": "may have decimals or grouped thousands",
    "hours": "may be hours and minutes, or minutes and seconds",
    "day_first": "may have the day or the month first",
}
_SUFFIXES = {"point": "decimal_point", "comma": "decimal_comma"}


@dataclass(frozen=True)
class Kind:
    """How a column is read. With two readers it is ambiguous, and is stored both ways."""

    readers: tuple[str, ...]
    example: str = field(default="", compare=False)

    @property
    def reader(self) -> str:
        return self.readers[0]

    def outputs(self, name: str) -> dict[str, str]:
        """The stored columns, and the reader of each."""
        if len(self.readers) == 1:
            return {name: self.reader}
        return {name: "text"} | {f"{name}.{_SUFFIXES.get(r, r)}": r for r in self.readers}

    def doubt(self, name: str) -> str | None:
        if len(self.readers) == 1:
            return None
        _, first, second = self.outputs(name)
        return (
            f'"{name}" is ambiguous: {self.example} {_DOUBTS[self.reader]}. '
            f'Map "{first}" or "{second}".'
        )


TEXT, EMPTY = Kind(("text",)), Kind(("empty",))


def filled(cells: pl.Series) -> pl.Series:
    """The cells that claim to hold something."""
    cells = cells.drop_nulls()
    return cells.filter(~cells.str.contains(BLANK))


def unit_beside(cells: pl.Series) -> str:
    """The unit that follows the number in every cell, as in `0.01 sec` or `45%`, if one does."""
    first = next((cell for cell in cells if not re.match(BLANK, cell)), "")
    if not (unit := unit_after_number(first)):
        return ""
    cells = filled(cells)
    alike = cells.str.ends_with(unit) & without(cells, unit).str.contains(f"^{NUMBER}$")
    return unit if alike.all() else ""


def without(cells: pl.Series, unit: str) -> pl.Series:
    return cells.str.strip_suffix(unit).str.strip_chars_end()


def decimal_mark(cells: pl.Series) -> str | None:
    """The mark that these cells prove, as `0,5` does and `1,500` does not."""
    proof = r"^[-+]?(?:(?:0|\d{{4,}})[{0}]\d+|[\d{1} ']*[{0}](?:\d\d?|\d{{4,}})(?:[eE][-+]?\d+)?"
    proof += r"|\d+[{1}]\d{{3}}(?:[{0}]\d+|[{1}]\d{{3}}.*))$"
    dated = cells.str.contains(r"^\d\d?\.\d\d?\.\d")
    point, comma = (
        (cells.str.contains(proof.format(mark, other)) & ~dated).sum()
        for mark, other in (".,", ",.")
    )
    return None if point == comma else "." if point > comma else ","


def judge(name: str, cells: pl.Series, mark: str | None, separator: str, share: float) -> Kind:
    """The kind that explains most cells, or text if that is less than `share` of them.

    `mark` is the decimal mark that the rest of the file proves.
    """
    doubtful = mark == "," or (mark is None and separator == ";")
    if len(cells) and not doubtful and not numbers.plain(cells).has_nulls():
        return _whole(name, cells) or Kind(("point" if mark else "plain",))
    cells = filled(cells)
    if not len(cells):
        return EMPTY
    best, most = TEXT, 0
    for reader in _worth_trying(cells):
        kind, count = _try(reader, cells)
        if count > most:
            best, most = kind, count
    if most < share * len(cells):
        return TEXT
    if best.reader in ("point", "comma"):
        return _whole(name, cells) or _decimal_kind(best, cells, mark, separator)
    return best


def _worth_trying(cells: pl.Series) -> list[str]:
    shapes = {
        "point": r"(?i)^[^\pL:]*\d[^:/]*$|^[-+]?(nan|inf)",
        "flag": r"(?i)^(true|false)$",
        "hours": r"^(\d+ days?,? )?\d+:\d",
        "day_first": r"\d[-/.]\d+[-/.]\d|\pL.*\d{4}",
        "vector": r"^\[|:$",
    }
    return [reader for reader, shape in shapes.items() if cells.str.contains(shape).any()]


def _try(reader: str, cells: pl.Series) -> tuple[Kind, int]:
    """The better of a reader and its rival, or both, and how many cells that explains."""
    values = READERS[reader](cells)
    if reader not in _RIVALS:
        return Kind((reader,)), values.count()
    rival = READERS[_RIVALS[reader]](cells)
    if rival.count() > values.count():
        return Kind((_RIVALS[reader],)), rival.count()
    differing = cells.filter(values != rival)
    if rival.count() < values.count() or not len(differing):
        return Kind((reader,)), values.count()
    return Kind((reader, _RIVALS[reader]), differing[0]), values.count()


def _decimal_kind(found: Kind, cells: pl.Series, mark: str | None, separator: str) -> Kind:
    mark = decimal_mark(cells) or mark
    if mark is None and not found.example:
        return Kind(("plain",)) if not numbers.plain(cells).null_count() else found
    # Semicolons separate cells where the comma is taken by decimals.
    if mark is None and separator == ";":
        return Kind(("comma",)) if "," in found.example else found
    if mark is None and "," in found.example:
        return found
    return Kind(("comma" if mark == "," else "point",))


def peak(values: pl.Series) -> float:
    """The largest size among floats, or 0."""
    ends = (values.min(), values.max())
    return max((abs(end) for end in ends if isinstance(end, float)), default=0)


def _whole(name: str, cells: pl.Series) -> Kind | None:
    """Whole numbers stay integers where a float could round them, as with nanoseconds."""
    values = numbers.plain(cells)
    stamps = re.search(r"_ns\b", name)
    if not stamps and peak(values) < EXACT_IN_A_FLOAT // 8:
        return None
    whole = (r for r in ("integer", "unsigned") if READERS[r](cells).count() == values.count())
    return next((Kind((reader,)) for reader in whole), None)
