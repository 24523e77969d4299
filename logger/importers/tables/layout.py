"""Finding the table in a file's first rows: its title block, names, units and first data row."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, filterfalse, groupby, zip_longest

from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import PLACEHOLDER, is_unit, split_header, stated_unit, unique_names

Row = Sequence[str]

MAX_COLUMNS = 20_000

is_decimal = re.compile(r"-?(?:\d+(?:\.\d*)?|\.\d+)").fullmatch
_PLACEHOLDER = re.compile(PLACEHOLDER)
_VALUE = re.compile(
    r"""[-+\u2212(\[']*(\d|[.,]\d)([\d.,:/'\s)\]+\-TZ\u2019]|e[-+]?\d|[ap]m$|utc$)*
    | [-+]?(nan|inf|infinity) | true | false
    | (\d{1,2}[ .-]+[a-z]{3,9}|[a-z]{3,9}\ \d{1,2}),?[ .-]+\d{4}.*""",
    re.I | re.X,
)
NUMBER = r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?\s*"
_FRACTION = re.compile(r"[-+]?\d+[.,]\d+")
_NUMBER_WITH_UNIT = re.compile(rf"{NUMBER}([^\d\s.,].{{0,9}})")
_NAMES_LABEL = re.compile(r"#\s*names?:?", re.I)
_UNITS_LABEL = re.compile(r"#?\s*(units?|einheit(en)?):?", re.I)
_EMPTY, _WORD, _NUMBER = range(3)  # The kinds of cell
_MAX_VALUE_LENGTH, _MAX_MEASURE_LENGTH = 200, 80  # The patterns see no more of a cell.
_UNIT_ROWS, BODY_ROWS, SIZING_ROWS = 8, 30, 200  # How many last rows each estimate uses
_CONFIRMING_ROWS = 3  # This many rows of figures in sequence are data, not a title.
_SUMMARY_ROWS = 5  # A title block's own table has no more rows than this.


@dataclass(frozen=True)
class TableLayout:
    start: int
    """The first row of data."""
    header: list[str]
    """A cell for each field of a data row, as the file has it. Empty where it has none."""
    units: list[str | None]
    title: list[Row]
    """The rows above the names."""
    named: bool
    numeric_columns: int
    """How many columns hold numbers or times. The right separator gives the most."""
    problem: str = ""

    @property
    def title_lines(self) -> list[str]:
        """The title, with blanks between its cells."""
        return [" ".join(filter(None, row)).replace("\u00a0", " ") for row in self.title]


def _cell_kind(cell: str) -> int:
    if is_decimal(cell):
        return _NUMBER
    if not cell or _PLACEHOLDER.match(cell):
        return _EMPTY
    return _NUMBER if _VALUE.fullmatch(cell[:_MAX_VALUE_LENGTH]) else _WORD


def unit_after_number(cell: str) -> str:
    """The unit of a cell like `0.01 sec` or `45%`, or nothing."""
    found = _NUMBER_WITH_UNIT.fullmatch(cell[:_MAX_MEASURE_LENGTH])
    return found[1] if found and is_unit(found[1]) else ""


def _without_units(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows, with "0" for cells like `45%` in columns whose last cells mostly have that unit."""
    units = {}
    last_rows = [row for row in rows if any(row)][-_UNIT_ROWS:]
    for at, cells in enumerate(zip_longest(*last_rows, fillvalue="")):
        if not any(map(unit_after_number, filterfalse(is_decimal, cells))):
            continue
        found = Counter(unit_after_number(cell) for cell in cells if _cell_kind(cell) != _EMPTY)
        unit, count = max(found.items(), key=lambda pair: (pair[1], pair[0]), default=("", 0))
        if unit and 2 * count >= found.total():
            units[at] = unit
    if not units:
        return rows
    return [
        ["0" if unit_after_number(cell) == units.get(at) else cell for at, cell in enumerate(row)]
        for row in rows
    ]


def _filled_count(row: Row) -> int:
    return len(row) - row.count("")


def used_width(row: Row) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def padded(row: Row, width: int) -> list[str]:
    """A row cut, or filled with empty cells, to this width."""
    return [*row[:width], *[""] * (width - len(row))]


def find_layout(rows: Sequence[Row]) -> TableLayout | None:
    """Take the largest stretch of rows with numbers as data, and look above it for the heading.

    None if no column holds numbers or times.
    """
    original, rows = rows, _without_units(rows)
    non_empty = [at for at, row in enumerate(rows) if any(row)]
    groups = groupby(non_empty, lambda at: _NUMBER in map(_cell_kind, rows[at]))
    stretches = [list(members) for has_number, members in groups if has_number]
    if not stretches:
        return None
    largest = max(stretches, key=lambda s: sum(_filled_count(rows[at]) for at in s[-SIZING_ROWS:]))
    body = [rows[at] for at in largest[len(largest) // 3 :][-BODY_ROWS:]]
    columns = [Counter(map(_cell_kind, cells)) for cells in zip_longest(*body, fillvalue="")]
    numeric = [at for at, kinds in enumerate(columns) if kinds[_NUMBER] > kinds[_WORD]]
    if not numeric:
        return None
    if len(columns) > MAX_COLUMNS:
        raise SimlogError(f"more than {MAX_COLUMNS:,} columns.", "Is each row a moment in time?")
    typical = sorted(map(_filled_count, body))[len(body) // 2]  # Filled cells in a data row

    def is_data(at: int) -> bool:
        labelled = at < largest[0] and numeric[0] == 0 and _cell_kind(rows[at][0]) == _WORD
        if labelled or (1 < at <= largest[0] and _numbers_the_columns(rows[at], rows[at - 1])):
            return False
        row = rows[at]
        kinds = Counter(_cell_kind(row[column]) for column in numeric if column < len(row))
        if at != largest[0]:
            return kinds[_NUMBER] > kinds[_WORD] or (kinds[_NUMBER] > 0 and at in largest)
        # The first row with figures may be the last of the heading: `t,1,2,3` or `s,1,1`.
        if numeric[0] >= len(row) or _cell_kind(row[numeric[0]]) != _WORD:
            return kinds[_NUMBER] > 0
        has_header = any(_is_names(rows[above], typical) for above in non_empty if above < at)
        measured = any(_FRACTION.fullmatch(cell) for cell in row)  # As no name or unit is
        return has_header and not is_units(row) and kinds[_NUMBER] + measured > kinds[_WORD]

    heading, start = _find_heading(rows, non_empty, is_data, typical, largest[0], numeric)
    if start is None:
        return None
    names, units, names_row = _read_heading(original, heading, typical, start)
    if names and _NAMES_LABEL.fullmatch(names[0]):
        # CarMaker labels its header lines. Its data rows start with an empty field, or without.
        indented = not any(row[0] for row in body) and used_width(body[0]) == used_width(names)
        lead = [""] if indented else []
        names, units = lead + names[1:], lead + units[1:]
    elif names:
        names[0] = re.sub(r"^(#|%|//)+\s*(?=\S)", "", names[0])
        if names[0] in ("#", "%", "//") and used_width(names) > max(map(used_width, body)):
            names = names[1:]

    problem = ""
    if names and sum(used_width(row) > len(names) for row in body) > len(body) / 2:
        problem = f"the header has {len(names)} fields, and rows have {used_width(body[0])}."
    width = max(used_width(names), Counter(map(len, body)).most_common(1)[0][0])
    names, units = padded(names, width), padded(units, width)
    return TableLayout(
        start=start,
        header=names,
        units=[stated_unit(u) or split_header(n)[1] for n, u in zip(names, units, strict=True)],
        title=[row for row in original[:names_row] if any(row)],
        named=any(names) and not problem,
        numeric_columns=len(numeric),
        problem=problem,
    )


def _find_heading(
    rows: Sequence[Row],
    non_empty: Sequence[int],
    is_data: Callable[[int], bool],
    typical: int,
    main_start: int,
    numeric: Sequence[int],
) -> tuple[list[int], int | None]:
    """The rows of words just above the data, and the first data row."""
    heading: list[int] = []
    headless: list[int] = []
    for place, at in enumerate(non_empty):
        if not is_data(at):
            heading.append(at)
            continue
        # Above the main stretch, figures may be a title's. Data is as wide as the rows below.
        below = non_empty[place : place + _SUMMARY_ROWS]
        following = [rows[n] for n in below[:_CONFIRMING_ROWS] if is_data(n)]
        spans_table = all(used_width(row) > numeric[len(numeric) // 2] for row in following)
        wide = 2 * _filled_count(rows[at]) > typical
        full_heading = any(_filled_count(rows[n]) >= typical for n in heading)
        sparse = len(following) == _CONFIRMING_ROWS and full_heading
        early_data = spans_table and (wide or sparse)
        if at >= main_start or (early_data and not _is_summary(rows, heading, below, typical)):
            if main_start in heading or any(_is_names(rows[n], typical) for n in heading):
                return heading, at
            headless.append(at)
            if at >= main_start or len(headless) == _CONFIRMING_ROWS:
                return [], headless[0]
        heading = []
    return [], None


def _numbers_the_columns(row: Row, above: Row) -> bool:
    """A row like `,,1,2,3`, in which AiM numbers the channels below their units."""
    cells = list(dropwhile(lambda cell: not cell, row))
    counted = cells == [str(at + 1) for at in range(len(cells))]
    return counted and 2 < len(cells) < len(row) and any(above) and is_units(above)


def _is_summary(
    rows: Sequence[Row], heading: Sequence[int], below: Sequence[int], typical: int
) -> bool:
    """Whether this is a title block's own little table, soon followed by other names."""
    heading_cells = {cell for at in heading for cell in rows[at] if cell}
    return any(
        is_header(rows[at])
        and _filled_count(rows[at]) >= typical
        and heading_cells.isdisjoint(rows[at])
        for at in below
    )


def is_header(row: Row) -> bool:
    """Whether a row among the data can only be names, and no remark, units or error marks."""
    cells = [cell for cell in row if cell]
    words = len({cell for cell in cells if _cell_kind(cell) == _WORD})
    return (
        words == len(cells) > 2 and not cells[0].startswith(("#", "/", "%")) and not is_units(row)
    )


def _is_names(row: Row, typical: int) -> bool:
    kinds = Counter(map(_cell_kind, row))
    # Half of the cells must be words, and in a narrow table more than half.
    needed = typical + 1 if typical < 4 else typical
    return 2 * kinds[_WORD] >= needed and kinds[_WORD] > 2 * kinds[_NUMBER]


def is_units(row: Row) -> bool:
    cells = [cell for cell in row if stated_unit(cell)]
    if not cells or _UNITS_LABEL.fullmatch(row[0]) or re.fullmatch("m?s(ec)?", row[0]):
        return True
    return 2 * sum(map(is_unit, cells)) > len(cells)


def _read_heading(
    rows: Sequence[Row], heading: Sequence[int], typical: int, start: int
) -> tuple[list[str], list[str], int]:
    """The names, the units, and the row of the names."""
    wide = [at for at in heading if _is_names(rows[at], typical)]
    wide = wide or [at for at in heading[-1:] if _filled_count(rows[at]) >= typical]
    if not wide:
        return [], [], start
    most_filled = max(_filled_count(rows[at]) for at in wide)
    plain = [at for at in wide if _filled_count(rows[at]) == most_filled and not is_units(rows[at])]
    labelled = [at for at in wide if _NAMES_LABEL.fullmatch(rows[at][0])]

    def rank(at: int) -> tuple[int, bool, int]:
        """Names differ, are no sentences, and are nearer to the data than a title is."""
        cells = set(rows[at]) - {""}
        prose = len(cells) > 2 and all(" " in split_header(cell)[0] for cell in cells)
        return len(cells), not prose, at

    names_row = max(labelled or plain or wide[:1], key=rank)
    below = (list(rows[at]) for at in heading if at > names_row and is_units(rows[at]))
    units = max((row for row in below if row != ["[data]"]), key=_filled_count, default=[])
    if units:
        units[0] = "" if _UNITS_LABEL.fullmatch(units[0]) else units[0].lstrip("# ")
    return list(rows[names_row]), units, names_row


def column_names(header: Sequence[str], empty: Sequence[bool]) -> list[str]:
    """A unique name for each column. `empty` tells which columns have no values.

    An export of nested messages names a vector in an empty column, then its axes: `acc,x,y,z`
    becomes `acc.x`, `acc.y` and `acc.z`.
    """
    repeats, names, vector = Counter(header), [], ""
    for cell, is_empty in zip(header, empty, strict=True):
        if vector and cell in ("x", "y", "z", "w") and repeats[cell] > 1:
            names.append(f"{vector}.{cell}")
        else:
            names.append(cell)
            vector = cell if is_empty else ""
    return unique_names(names)
