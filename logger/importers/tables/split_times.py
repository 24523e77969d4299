"""Times that a table gives in parts. Each is also stored whole, as a column of its own."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from simlog.logger.importers.drafts.names import time_columns
from simlog.logger.importers.drafts.times import is_packed
from simlog.logger.importers.tables.times import DAY, HOUR, SECOND
from simlog.schemas.headers import name_key, split_header

Columns = Mapping[str, pl.Series]

_NANOSECONDS = {
    "hours?|hh": HOUR,
    "min(?:ute)?s?|mm": 60 * SECOND,
    "sec(?:ond)?s?|ss": SECOND,
    "(?:m|milli)sec(?:ond)?s?|millis|ms": 10**6,
    "(?:u|micro)sec(?:ond)?s?": 10**3,
    "(?:n|nano)sec(?:ond)?s?": 1,
}
_PART = re.compile("(.*?)(?:" + "|".join(f"({words})" for words in _NANOSECONDS) + ")")


class SplitTime(NamedTuple):
    parts: dict[str, int]
    """Its columns, and the nanoseconds in one count of each that holds numbers."""
    packed: bool = False
    """Whether it is one number with the digits of hours, minutes and seconds."""

    def whole(self, columns: Columns) -> pl.Series:
        parts = [(columns[name], count) for name, count in self.parts.items()]
        if self.packed:
            digits = parts[0][0]
            parts = [(digits // 10_000, HOUR), (digits // 100 % 100, 60 * SECOND)]
            parts.append(((digits % 100).round(6), SECOND))
        first, *others = (_duration(*part) for part in parts)
        return sum(others, first)


def _duration(cells: pl.Series, nanoseconds: int) -> pl.Series:
    if cells.dtype.is_temporal():
        return cells
    # A float would round the nanoseconds since 1970.
    whole = cells.cast(pl.Int64, strict=False)
    rest = ((cells - whole) * nanoseconds).round().cast(pl.Int64, strict=False)
    return (whole * nanoseconds + rest).cast(pl.Duration("ns"))


def names_time(column: str) -> bool:
    """Whether a column is named like a time, or like a part of one."""
    return bool(time_columns([column]) or _part(column))


def _part(column: str) -> re.Match[str] | None:
    return _PART.fullmatch(name_key(split_header(column)[0]))


def split_times(sample: Columns, clocks: list[str]) -> dict[str, SplitTime]:
    """By the name of the column to add. `clocks` are the columns that hold a time of day."""
    numbers = {name: cells for name, cells in sample.items() if cells.dtype.is_numeric()}
    found = {"+".join(parts): SplitTime(parts) for parts in _counted(numbers)}
    for name, cells in sample.items():
        if clocks and cells.dtype == pl.Datetime and (cells.cast(pl.Int64) % DAY == 0).all():
            found[f"{name}+{clocks[0]}"] = SplitTime({name: 1, clocks[0]: 1})
    for name in time_columns(numbers):
        if is_packed(numbers[name].drop_nulls().to_numpy()):
            found[f"{name}.clock"] = SplitTime({name: 1}, packed=True)
    return {name: time for name, time in found.items() if name not in sample}


def _counted(numbers: Columns) -> Iterator[dict[str, int]]:
    """Columns like `stamp.sec` and `stamp.nanosec`, of which each counts less than one of the
    column before."""
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for name in numbers:
        if (match := _part(name)) and match.lastindex:
            groups[match[1]][name] = list(_NANOSECONDS.values())[match.lastindex - 2]
    for group in groups.values():
        parts = dict(sorted(group.items(), key=lambda item: -item[1]))
        nested = (
            (numbers[coarse] % 1 == 0).all() and (numbers[fine] * parts[fine] < parts[coarse]).all()
            for coarse, fine in pairwise(parts)
        )
        if len(parts) > 1 and SECOND in parts.values() and all(nested):
            yield parts
