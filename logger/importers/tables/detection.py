"""Which dialect and layout a text file's first lines have."""

import re
from bisect import bisect
from itertools import accumulate
from typing import NamedTuple

from simlog.logger.importers.tables.dialect import SINGLE_COLUMN, Dialect, candidates
from simlog.logger.importers.tables.layout import (
    BODY_ROWS,
    NUMBER,
    SIZING_ROWS,
    TableLayout,
    find_layout,
)
from simlog.schemas.errors import SimlogError

HEAD_LINES = 2000
_HEAD_CELLS, _MIN_HEAD_ROWS = 20_000, 100
_GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")
_NUMBER_STARTS = frozenset("0123456789+-")


class NoTableError(SimlogError):
    """The file is text, and no table is in it."""


class Candidate(NamedTuple):
    """The table that a file's first lines give in one dialect."""

    dialect: Dialect
    layout: TableLayout
    lines_above: int
    first_row: list[str]

    def rank(self) -> tuple[bool, bool, bool, int]:
        layout, row = self.layout, self.first_row
        separated = len(layout.header) > 1 or not _has_other_separator(layout, row)
        separated &= layout.named or not _split_at_decimals(row)
        # Blanks also occur in names and dates, so they separate only where nothing else does.
        divided = len(layout.header) > 1 if layout.named else _is_mostly_numbers(row)
        punctuated = divided and self.dialect.separator != " "
        return separated, layout.named, punctuated, layout.numeric_columns


def detect_table(lines: list[str], given: Dialect | None) -> Candidate:
    """The table in the dialect under which the lines look most like one."""
    found: list[Candidate] = []
    refusals = []
    dialects = [given] if given else candidates(lines)
    shown = _abridged(lines, dialects)
    for dialect in dialects:
        has_table = any(c.layout.named and c.layout.numeric_columns > 1 for c in found)
        if dialect is SINGLE_COLUMN and has_table:
            break
        if dialect.separator == " " and any(all(c.rank()) for c in found):
            continue
        try:
            if candidate := _candidate(dialect, shown):
                found.append(candidate)
        except SimlogError as error:
            refusals.append(error)
    if refusals and not any(candidate.layout.named for candidate in found):
        raise refusals[0]
    if not found:
        where = f" in the first {HEAD_LINES:,} lines" if len(lines) == HEAD_LINES else ""
        raise NoTableError(
            f"there are no rows of numbers{where}.",
            "A table needs a row of names, and below it a row of numbers for each moment.",
        )
    best = max(found, key=Candidate.rank)
    if best.layout.problem:
        raise SimlogError(
            best.layout.problem,
            "Name every column. If decimals have commas, separate the cells with semicolons.",
        )
    if best.lines_above >= len(shown) - BODY_ROWS and shown is not lines:
        return _candidate(best.dialect, lines) or best
    return best


def _abridged(lines: list[str], dialects: list[Dialect]) -> list[str]:
    """The lines, without the middle of a last stretch whose rows all start with a number and have
    as many cells. The layout depends on the first and last rows of such a stretch alone."""
    separator, start = dialects[0].separator, len(lines)
    count = lines[-1].count(separator)
    for line in reversed(lines):
        if line[0] not in _NUMBER_STARTS or line.count(separator) != count or '"' in line:
            break
        start -= 1
    # Enough rows stay to outweigh any figures in the title.
    kept = start + BODY_ROWS // 2 + min(start, SIZING_ROWS)
    end = min(len(lines), max(_MIN_HEAD_ROWS, _HEAD_CELLS // (count + 1)))
    if not count or separator == " " or kept + BODY_ROWS >= end:
        return lines
    return lines[:kept] + lines[end - BODY_ROWS : end]


def _candidate(dialect: Dialect, lines: list[str]) -> Candidate | None:
    numbered = list(dialect.rows(lines))
    rows = [row for _, row in numbered]
    # A wide table shows its layout in fewer rows.
    shown = bisect(list(accumulate(map(len, rows))), _HEAD_CELLS)
    if (layout := find_layout(rows[: max(shown, _MIN_HEAD_ROWS)])) is None:
        return None
    above = numbered[layout.start - 1][0] if layout.start else 0
    body = rows[layout.start :][:_MIN_HEAD_ROWS]
    return Candidate(dialect, _with_other_header(layout, lines[:above], body), above, body[0])


def _with_other_header(layout: TableLayout, above: list[str], body: list[list[str]]) -> TableLayout:
    """A header that was typed by hand may have another separator than the rows below it."""
    if layout.named or _split_at_decimals(body[0]):
        return layout
    for separator in ",;\t":
        heading = [row for _, row in Dialect(separator).rows(above)]
        other = find_layout([*heading, *body]) if heading else None
        if other and other.named and other.start == len(heading):
            names = other.header
            if len(names) == len(body[-1]) > 1 and all(names):
                return other
    return layout


def _is_mostly_numbers(row: list[str]) -> bool:
    """Cut at its decimal commas, `0,5 1,5 2,5` has whole numbers only at its two ends."""
    return sum(bool(re.fullmatch(NUMBER, cell)) for cell in row) > max(2, len(row) / 2)


def _split_at_decimals(row: list[str]) -> bool:
    """Decimal commas cut `0,5;1,5` into cells too, and leave the real separator inside them."""
    return any(re.search(r"\d[\t;][-+]?\d", cell) for cell in row)


def _has_other_separator(layout: TableLayout, row: list[str]) -> bool:
    """Whether a table of one column probably results from choosing the wrong separator."""
    if not layout.named or any(mark in layout.header[0] for mark in ",;|\t"):
        return True
    cell = "".join(row)
    return bool(re.search(r"[;|]|,.*,", cell)) and not _GROUPED.fullmatch(cell)
