"""Dates and clock times from the text of cells. Any other cell becomes null."""

import re

import polars as pl

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
_MAX_DAYS = 100_000  # From 1970. Many more overflow int64 nanoseconds.
_WRAP_MARGIN = 10 * SECOND  # The rows around a wrap are at most this far from the full hour.
_LAST_CLOCK_CHANGE_HOUR = 4  # Countries change their clocks between midnight and this hour.
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}

_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-. ]+\pL{3,9}[-. ]+\d{4}|\pL{3,9} \d{1,2},? \d{4}"
_STAMP = (
    rf"(?i)^(?<date>{_DATE})(?:[T_ ,]+(?<clock>\d[\d:.,]+(?: ?[ap]m)?)"
    r" ?(?:Z|UTC|GMT|(?<sign>[-+])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
_CLOCK = (
    r"(?i)^(?:(?<days>\d{1,4}) days?,? )?(?<a>\d{1,4}):(?<b>[0-5]?\d)(?::(?<c>[0-5]?\d|60))?"
    r"(?:[.,](?<fraction>\d{1,9})\d*|:(?<ms>\d{3}))? ?(?<half>[ap]m)?$"
)
# \d would also match the digits of other scripts.
_STAMP, _CLOCK = (pattern.replace(r"\d", "[0-9]") for pattern in (_STAMP, _CLOCK))
_USUAL_CLOCK = r"^[0-9]{2}:[0-5][0-9]:[0-5][0-9]([.,][0-9]+)?$"
_USUAL_STAMP = r"^[-/.0-9]{10}[T ][0-9][0-9:.,]+Z?$"
_FILE_STAMP = r"^(\d{4})[-_](\d\d)[-_](\d\d)[-_ T](\d\d)[-_](\d\d)[-_](\d\d)(?:[-_.](\d{3,}))?$"
"""Without colons, as in the name of a file: `2023_11_08_10_05_59_360`."""


def _slice_groups(cells: pl.Series, pattern: str, **places: tuple[int, int]) -> pl.DataFrame:
    """A pattern's groups by their fixed positions, which is many times quicker than matching it."""
    groups = dict.fromkeys(re.findall(r"\?<(\w+)>", pattern), pl.lit(None, pl.String))
    groups |= {name: pl.first().str.slice(*place) for name, place in places.items()}
    return cells.to_frame().select(**groups)


def clock_times(cells: pl.Series, short: str = "hours") -> pl.Series:
    """`13:53:59.85`, `1:53:59 PM`, `53:59.85`, `1:20:868` or `0 days 00:00:01`, as durations.

    `short` says what the 12 of `12:30` counts, hours or minutes.
    """
    if cells.str.contains(_USUAL_CLOCK).all():
        parts = _slice_groups(cells, _CLOCK, a=(0, 2), b=(3, 2), c=(6, 2), fraction=(9, 9))
    else:
        parts = cells.str.extract_groups(_CLOCK).struct.unnest()
    a, b, c = (pl.col(name).cast(pl.Int64) for name in "abc")
    half, digits = pl.col("half").str.to_lowercase(), pl.coalesce("fraction", "ms")
    hour = pl.when(half.is_null()).then(a).otherwise(a % 12 + 12 * (half == "pm").cast(pl.Int64))
    in_minutes = c.is_null() & half.is_null() & (digits.is_not_null() | (short == "minutes"))
    seconds = pl.when(in_minutes).then(a * 60 + b).otherwise(hour * 3600 + b * 60 + c.fill_null(0))
    seconds += pl.col("days").cast(pl.Int64).fill_null(0) * (DAY // SECOND)
    total = seconds * SECOND + digits.fill_null("").str.pad_end(9, "0").cast(pl.Int64)
    return parts.select(total.cast(pl.Duration("ns"))).to_series()


def packed_times(cells: pl.Series) -> pl.Series:
    """`135359.85`, which is a time of day without its colons."""
    return clock_times(cells.str.replace(r"^(\d\d?)(\d\d)(\d\d)\b", "${1}:${2}:${3}"))


def timestamps(cells: pl.Series, order: str = "day") -> pl.Series:
    """Dates, with or without a time of day. A time with a zone becomes UTC.

    `order` says what comes first in `01/02/2024`, day or month. With dots it is always the day.
    """
    if cells.str.contains(_FILE_STAMP).any():
        cells = cells.str.replace(_FILE_STAMP, "$1-$2-$3 $4:$5:$6.${7}0")
    if cells.str.contains(_USUAL_STAMP).all():
        parts = _slice_groups(cells.str.strip_suffix("Z"), _STAMP, date=(0, 10), clock=(11, 30))
    else:
        parts = cells.str.extract_groups(_STAMP).struct.unnest()
    numeric = "%m{0}%d{0}" if order == "month" else "%d{0}%m{0}"
    heads = ["%d.%m.", numeric.format("/"), numeric.format("-")]
    formats = {
        r"^\d{4}\D": ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"],
        r"^\d\d?\D\d\d?\D\d{4}$": [f"{head}%Y" for head in heads],
        r"^\d\d?\D\d\d?\D\d\d$": [f"{head}%y" for head in heads],
        r"\pL": ["%d %B %Y", "%d-%B-%Y", "%d. %B %Y", "%B %d, %Y", "%B %d %Y"],
    }
    written = parts["date"].drop_nulls().unique()
    days = written.to_frame().select(
        pl.coalesce(
            pl.when(pl.col("date").str.contains(shape)).then(
                pl.col("date").str.to_date(form, strict=False)
            )
            for shape, forms in formats.items()
            for form in forms
        ).cast(pl.Int64)
    )
    day = pl.col("date").replace_strict(written, days.to_series(), default=None).cast(pl.Int64)
    zone = pl.col("hours").cast(pl.Int64) * 60 + pl.col("minutes").cast(pl.Int64).fill_null(0)
    zone = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone).fill_null(0)
    since = pl.when(pl.col("clock").is_null()).then(0).otherwise(pl.col("since"))
    total = pl.when(day.abs() < _MAX_DAYS).then(day) * DAY + since - zone * 60 * SECOND
    parts = parts.with_columns(since=clock_times(parts["clock"]).cast(pl.Int64))
    return parts.select(total.cast(pl.Datetime("ns"))).to_series()


class ClockUnwrapper:
    """Keeps a clock counting past midnight, or past the hour if it shows only minutes."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._offset = 0

    def __call__(self, times: pl.Series) -> pl.Series:
        now = times.cast(pl.Int64)
        filled = now.fill_null(strategy="forward")
        before = filled.shift(1).fill_null(pl.lit(self._last, pl.Int64))
        midnight = (before - now > DAY // 2) & (before < DAY)
        hour = before.is_between(HOUR - _WRAP_MARGIN, HOUR, "left") & (now < _WRAP_MARGIN)
        wraps = midnight.cast(pl.Int64) * DAY + hour.cast(pl.Int64) * HOUR
        offset = wraps.fill_null(0).cum_sum() + self._offset
        if now.null_count() < len(now):
            self._last, self._offset = filled[-1], offset[-1]
        return (now + offset).cast(times.dtype)


class SummerTime:
    """Takes out the hour by which a local clock is set forward or back during a log.

    Clocks are set at a full hour of the night, as from 01:59:59.9 to 03:00:00.0 or to 01:00:00.0.
    """

    def __init__(self) -> None:
        self.changes = 0
        self._last: int | None = None
        self._offset = 0

    def __call__(self, times: pl.Series) -> pl.Series:
        if not times.count():
            return times
        per_count = _NANOSECONDS[getattr(times.dtype, "time_unit", "ns")]
        hour, margin = HOUR // per_count, _WRAP_MARGIN // per_count
        now = times.cast(pl.Int64)
        filled = now.fill_null(strategy="forward")
        before = filled.shift(1).fill_null(pl.lit(self._last, pl.Int64))
        self._last, offset = filled[-1], pl.Series([self._offset])
        if ((now - before).abs() > hour - 2 * margin).any():
            due = before // hour + 1  # The full hour that the clock is about to show
            at_full_hour = (before % hour >= hour - margin) & (now % hour < margin)
            at_night = due % 24 <= _LAST_CLOCK_CHANGE_HOUR
            set_by = now // hour - due
            steps = (set_by * (at_full_hour & at_night & (set_by.abs() == 1))).fill_null(0)
            self.changes += int(steps.abs().sum())
            offset = self._offset - steps.cum_sum() * hour
            self._offset = offset[-1]
        return (now + offset).cast(times.dtype)
