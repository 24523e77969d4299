"""Which column gives a stream's time, and in what unit."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simlog.logger.importers.drafts.names import matches, time_columns
from simlog.logger.importers.drafts.sample import cells_of, numeric_columns
from simlog.logger.importers.drafts.words import read_name
from simlog.logger.signals.fields import Floats, unit_of
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import TimeSource
from simlog.schemas.units import converts

_MIN_RISING, _MAX_FALLING = 0.3, 0.05  # Of the steps of a time column
_STEADY_SHARE = 0.9  # Of the rising steps of the clock that has most
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIX_SECONDS = (1e9, 4e9)  # The years 2001 to 2096
_SPREADSHEET_DAYS, _MAX_STEP_DAYS = (36_000, 60_000), 2e-5  # 1998 to 2064, and 1.7 s
_STEPS_IN_SECONDS = (5e-4, 0.55)  # As milliseconds, these would be over 1.8 kHz.
_LONGEST_STEP_S, _LONGEST_DATED_STEP_S = 2.5, 60
_PACKED_DAY = 240_000
_FIRST_COLUMNS, _MIN_STEPS = 2, 20
_EVEN_QUANTILES, _MAX_JITTER = (0.1, 0.5, 0.9), 0.5
_AMBIGUOUS = re.compile(r"\.(day_first|month_first|hours|minutes)$")


class Clock(NamedTuple):
    """A column that holds times."""

    time: TimeSource
    stated: bool
    """Whether the file states its unit."""
    evident: bool
    """Whether the file, the name or the values leave only one unit."""


def clocks_of(reader: RunReader, stream: str) -> list[Clock]:
    """A stream's columns that are named like a time and rise like one, the likeliest first."""
    schema, numeric = reader.schema(stream), set(numeric_columns(reader, stream))
    dated = [f.name for f in schema if isinstance(f.type, pa.TimestampType | pa.DurationType)]
    clocks, advancing = [], {}
    named = time_columns(schema.names)
    by_unit = [c for c in schema.names if unit_of(reader, stream, c) in _PER_SECOND]
    for column in dict.fromkeys([*named, *dated, *(() if named else by_unit)]):
        if column not in numeric and column not in dated:
            continue
        cells = cells_of(reader, stream, column)
        steps = np.diff(values := cells[~np.isnan(cells)])
        rising, falling = (steps > 0).sum(), (steps < 0).sum()
        if not len(values) or falling > _MAX_FALLING * len(steps):
            continue
        unit = unit_of(reader, stream, column)
        if column in dated:
            unit, evident = None, not _AMBIGUOUS.search(column.split("+")[0])
            stated = evident
        else:
            stated = bool(unit and converts(unit, "s"))
            unit, evident = (unit, True) if stated else _time_unit(column, values)
            evident &= not is_packed(values)
        if rising >= _MIN_RISING * len(steps):
            clocks.append(Clock(TimeSource(source=column, unit=unit), stated, evident))
            advancing[column] = rising / max(1, len(steps))
    # A race's clock stands still in the paddock, while the logger's goes on.
    least = _STEADY_SHARE * max(advancing.values(), default=0)
    clocks.sort(key=lambda c: (advancing[c.time.source] < least, not c.evident, not c.stated))
    return clocks or _unnamed_clock(reader, stream)


def is_packed(values: Floats) -> bool:
    """Whether they are times like 135959.9, which go on to 140000.0."""
    if not ((values >= 0) & (values < _PACKED_DAY)).all():
        return False
    steps, minutes = np.diff(values), np.diff(values // 100)
    valid = (values % 100 < 60) & (values % 10_000 < 6000)
    within = steps[(minutes == 0) & (steps > 0)]
    return bool(valid.all() and (minutes > 0).any() and len(within) >= _MIN_STEPS)


def _unnamed_clock(reader: RunReader, stream: str) -> list[Clock]:
    """One of the first columns, if it rises in even steps and does not count the rows."""
    for column in numeric_columns(reader, stream)[:_FIRST_COLUMNS]:
        steps = np.diff(values := cells_of(reader, stream, column))
        if len(steps) < _MIN_STEPS or not (steps >= 0).all() or matches(column):
            continue
        low, step, high = np.quantile(steps, _EVEN_QUANTILES)
        if step not in (0, 1) and high - low < _MAX_JITTER * step:
            unit, evident = _time_unit(column, values)
            is_date = evident and values[0] > _UNIX_SECONDS[0]
            return [Clock(TimeSource(source=column, unit=unit), stated=False, evident=is_date)]
    return []


def likely_time(reader: RunReader, stream: str) -> tuple[TimeSource | None, bool]:
    """A stream's time column, if it has one, and whether the file states its unit."""
    return next(((c.time, c.stated) for c in clocks_of(reader, stream)), (None, False))


def _time_unit(column: str, values: Floats) -> tuple[str, bool]:
    steps = np.diff(values)
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    for unit, per_second in _PER_SECOND.items():
        is_date = _UNIX_SECONDS[0] < values[0] / per_second < _UNIX_SECONDS[1]
        if is_date and step / per_second < _LONGEST_DATED_STEP_S:
            return unit, True
    if (named := read_name(column).unit) in _PER_SECOND:
        return str(named), True
    if _SPREADSHEET_DAYS[0] < values[0] < _SPREADSHEET_DAYS[1] and step < _MAX_STEP_DAYS:
        return "day", False
    # The coarsest unit in which a step is no longer than a slow logger's.
    unit = next((u for u, count in _PER_SECOND.items() if step < _LONGEST_STEP_S * count), "ns")
    return unit, _STEPS_IN_SECONDS[0] < step < _STEPS_IN_SECONDS[1]


def own_clock(reader: RunReader, stream: str, column: str, clocks: list[Clock]) -> Clock | None:
    """The column's own time, in a table that puts series with different times side by side.

    Such a series has its time before it, under a repeated name or with a length of its own.
    """
    position = reader.columns(stream).index
    before = [clock for clock in clocks if position(clock.time.source) < position(column)]
    own = max(before, key=lambda clock: position(clock.time.source), default=None)
    if own is None or own is clocks[0]:
        return None
    if re.sub(r"#\d+$", "", own.time.source) == clocks[0].time.source:
        return own
    main, times, values = (
        ~np.isnan(cells_of(reader, stream, name))
        for name in (clocks[0].time.source, own.time.source, column)
    )
    from_the_top = times[: times.sum()].all() or not (times & main).any()
    return own if from_the_top and (times == values).all() and (times != main).any() else None
