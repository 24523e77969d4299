"""Finding the table in a file's first rows: its title block, names, units and first data row."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby, zip_longest

from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import split_header, stated_unit

Row = Sequence[str]

MAX_COLUMNS = 20_000
BLANK = r"(?i)^(-+|\?|n\.?/?a\.?|null|none|nil|#[A-Z/0]+[!?]?)$"
"""What people and spreadsheets write where there is no value."""

_BLANK = re.compile(BLANK)
_VALUE = re.compile(
    r"""[-+\u2212(\[']*(\d|[.,]\d)([\d.,:/'\s)\]+\-TZ\u2019]|e[-+]?\d|[ap]m$|utc$)*
    | [-+]?(nan|inf|infinity) | true | false
    | (\d{1,2}[ .-]+[a-z]{3,9}|[a-z]{3,9}\ \d{1,2}),?[ .-]+\d{4}.*""",
    re.I | re.X,
)
_UNIT = re.compile(
    r"""\[.*\] | \(.*\) | .{0,2}[°%].{0,4} | [a-zµ1]{1,4}/(s|sec|hr?|min|m|km)[\^\d²³/s]{0,2}
    | [mµun]?s | m?sec | seconds? | min | h | [mck]?m | g | deg\w{0,4} | grad | rad\w{0,4}
    | rpm | n[.*]m | knots? | volts? | meters? | ft | mpg | mps2? | dps
    | k?mph | kph | kmh | [mk]?(bar|pa|n|nm|v|a|w|hz) | psi | c | k | l | kg | percent | bool""",
    re.I | re.X,
)
NUMBER = r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?\s*"
_MEASURE = re.compile(rf"{NUMBER}([^\d\s.,].{{0,9}})")
_NAMES_LABEL = re.compile(r"#\s*names?:?", re.I)
_UNITS_LABEL = re.compile(r"#?\s*(units?|einheit(en)?):?", re.I)
_WORD, _NUMBER, _NOTHING = 1, 2, 0


@dataclass(frozen=True)
class Layout:
    start: int
    """The first row of data."""
    header: list[str]
    """A cell for each field of a data row, as the file has it. Empty where it has none."""
    units: list[str | None]
    title: list[Row]
    """The rows above the names."""
    named: bool
    valued: int
    """How many columns hold numbers or times. The right separator gives the most."""
    problem: str = ""


def _kind(cell: str) -> int:
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return _NUMBER
    if not cell or _BLANK.match(cell):
        return _NOTHING
    return _NUMBER if _VALUE.fullmatch(cell[:200]) else _WORD


def unit_after_number(cell: str) -> str:
    """The unit of a cell like `0.01 sec` or `45%`, or nothing."""
    found = _MEASURE.fullmatch(cell[:80])
    return found[1] if found and is_unit(found[1]) else ""


def _without_units(rows: Sequence[Row]) -> Sequence[Row]:
    """Cells count as numbers in the columns that end mostly in numbers with one unit."""
    units = {}
    for at, cells in enumerate(zip_longest(*[row for row in rows if any(row)][-8:], fillvalue="")):
        found = Counter(unit_after_number(cell) for cell in cells if _kind(cell) != _NOTHING)
        unit, count = max(found.items(), key=lambda pair: (pair[1], pair[0]), default=("", 0))
        if unit and 2 * count >= found.total():
            units[at] = unit
    if not units:
        return rows
    return [
        ["0" if unit_after_number(cell) == units.get(at) else cell for at, cell in enumerate(row)]
        for row in rows
    ]


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _reach(row: Row) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def find_layout(rows: Sequence[Row]) -> Layout | None:
    """None if no column holds numbers or times."""
    written, rows = rows, _without_units(rows)
    numbers = [at for at, row in enumerate(rows) if any(row)]
    stretches = [
        list(members)
        for valued, members in groupby(numbers, lambda at: _NUMBER in map(_kind, rows[at]))
        if valued
    ]
    if not stretches:
        return None
    largest = max(stretches, key=lambda members: sum(_filled(rows[at]) for at in members[-200:]))
    body = [rows[at] for at in largest[len(largest) // 3 :][-30:]]
    columns = [Counter(map(_kind, cells)) for cells in zip_longest(*body, fillvalue="")]
    valued = [at for at, kinds in enumerate(columns) if kinds[_NUMBER] > kinds[_WORD]]
    if not valued:
        return None
    if len(columns) > MAX_COLUMNS:
        raise SimlogError(f"more than {MAX_COLUMNS:,} columns.", "Is each row a moment in time?")
    usual = sorted(map(_filled, body))[len(body) // 2]

    def is_data(at: int) -> bool:
        labelled = at < largest[0] and valued[0] == 0 and _kind(rows[at][0]) == _WORD
        if labelled or (1 < at <= largest[0] and _counts_columns(rows[at], rows[at - 1])):
            return False
        kinds = Counter(_kind(rows[at][column]) for column in valued if column < len(rows[at]))
        if at != largest[0]:
            return kinds[_NUMBER] > kinds[_WORD] or (kinds[_NUMBER] > 0 and at in largest)
        # The first row with figures may be the last of the heading: `t,1,2,3` or `s,1,1`.
        row, above = rows[at], (rows[one] for one in numbers if one < at)
        if valued[0] >= len(row) or _kind(row[valued[0]]) != _WORD:
            return kinds[_NUMBER] > 0
        headed = any(_is_names(one, usual) for one in above)
        return headed and not is_units(row) and kinds[_NUMBER] > kinds[_WORD]

    heading, start = _find_heading(rows, numbers, is_data, usual, largest[0], valued)
    if start is None:
        return None
    names, units, top = _read_heading(written, heading, usual, start)
    if names and _NAMES_LABEL.fullmatch(names[0]):
        # CarMaker labels its header lines. Its data rows start with an empty field, or without.
        lead = [""] if not any(row[0] for row in body) and _reach(body[0]) == _reach(names) else []
        names, units = lead + names[1:], lead + units[1:]
    elif names:
        names[0] = re.sub(r"^(#|%|//)+\s*(?=\S)", "", names[0])
        if names[0] in ("#", "%", "//") and _reach(names) > max(map(_reach, body)):
            names = names[1:]

    problem = ""
    if names and sum(_reach(row) > len(names) for row in body) > len(body) / 2:
        problem = f"the header has {len(names)} fields, and rows have {_reach(body[0])}."
    width = max(_reach(names), Counter(map(len, body)).most_common(1)[0][0])
    names, units = ([*row, *[""] * width][:width] for row in (names, units))
    return Layout(
        start=start,
        header=names,
        units=[stated_unit(u) or split_header(n)[1] for n, u in zip(names, units, strict=True)],
        title=[row for row in written[:top] if any(row)],
        named=any(names) and not problem,
        valued=len(valued),
        problem=problem,
    )


def _find_heading(
    rows: Sequence[Row],
    numbers: Sequence[int],
    is_data: Callable[[int], bool],
    usual: int,
    latest: int,
    valued: Sequence[int],
) -> tuple[list[int], int | None]:
    """The rows of words just above the data, and the first data row."""
    heading: list[int] = []
    loose: list[int] = []
    for place, at in enumerate(numbers):
        if not is_data(at):
            heading.append(at)
            continue
        # Above the main stretch, figures may be a title's. Data is as wide as the rows below.
        following = [one for one in numbers[place : place + 3] if is_data(one)]
        whole = all(_reach(rows[one]) > valued[len(valued) // 2] for one in following)
        wide = 2 * _filled(rows[at]) > usual
        sparse = len(following) == 3 and any(_filled(rows[one]) >= usual for one in heading)
        if at >= latest or (whole and (wide or sparse)):
            if at < latest and _is_summary(rows, heading, numbers[place:][:5], usual):
                heading = []
                continue
            if latest in heading or any(_is_names(rows[one], usual) for one in heading):
                return heading, at
            loose.append(at)
            if at >= latest or len(loose) == 3:
                return [], loose[0]
        heading = []
    return [], None


def _counts_columns(row: Row, above: Row) -> bool:
    """A row like `,,1,2,3`, in which AiM numbers the channels below their units."""
    cells = list(dropwhile(lambda cell: not cell, row))
    counted = cells == [str(at + 1) for at in range(len(cells))]
    return counted and 2 < len(cells) < len(row) and any(above) and is_units(above)


def _is_summary(
    rows: Sequence[Row], heading: Sequence[int], below: Sequence[int], usual: int
) -> bool:
    """Whether this is a title block's own little table, soon followed by other names."""
    own = {cell for at in heading for cell in rows[at] if cell}
    return any(
        is_header(rows[at]) and _filled(rows[at]) >= usual and own.isdisjoint(rows[at])
        for at in below
    )


def is_header(row: Row) -> bool:
    """Whether a row among the data can only be names, and no remark, units or error marks."""
    cells = [cell for cell in row if cell]
    words = len({cell for cell in cells if _kind(cell) == _WORD})
    return (
        words == len(cells) > 2 and not cells[0].startswith(("#", "/", "%")) and not is_units(row)
    )


def _is_names(row: Row, usual: int) -> bool:
    kinds = Counter(map(_kind, row))
    return 2 * kinds[_WORD] >= usual + (usual < 4) and kinds[_WORD] > 2 * kinds[_NUMBER]


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text))


def is_units(row: Row) -> bool:
    cells = [cell for cell in row if stated_unit(cell)]
    if not cells or _UNITS_LABEL.fullmatch(row[0]) or re.fullmatch("m?s(ec)?", row[0]):
        return True
    return 2 * sum(map(is_unit, cells)) > len(cells)


def _read_heading(
    rows: Sequence[Row], heading: Sequence[int], usual: int, start: int
) -> tuple[list[str], list[str], int]:
    """The names, the units, and the row of the names."""
    wide = [at for at in heading if _is_names(rows[at], usual)]
    wide = wide or [at for at in heading[-1:] if _filled(rows[at]) >= usual]
    if not wide:
        return [], [], start
    most = max(_filled(rows[at]) for at in wide)
    plain = [at for at in wide if _filled(rows[at]) == most and not is_units(rows[at])]
    labelled = [at for at in wide if _NAMES_LABEL.fullmatch(rows[at][0])]

    def merit(at: int) -> tuple[int, bool, int]:
        """Names differ, are no sentences, and are nearer to the data than a title is."""
        cells = set(rows[at]) - {""}
        prose = len(cells) > 2 and all(" " in split_header(cell)[0] for cell in cells)
        return len(cells), not prose, at

    top = max(labelled or plain or wide[:1], key=merit)
    below = (list(rows[at]) for at in heading if at > top and is_units(rows[at]))
    units = max((row for row in below if row != ["[data]"]), key=_filled, default=[])
    if units:
        units[0] = "" if _UNITS_LABEL.fullmatch(units[0]) else units[0].lstrip("# ")
    return list(rows[top]), units, top


def column_names(header: Sequence[str], empty: Sequence[bool]) -> list[str]:
    """A name of its own for each column.

    An export of nested messages names a vector in an empty column, then its axes: `acc,x,y,z`
    becomes `acc.x`, `acc.y` and `acc.z`. Other repeats are numbered: `speed`, `speed#2`.
    """
    repeats, taken = Counter(header), Counter[str]()
    names, vector = [], ""
    for at, cell in enumerate(header):
        name = " ".join(cell.replace("\0", "").split()) or f"column_{at + 1}"
        if vector and cell in ("x", "y", "z", "w") and repeats[cell] > 1:
            name = f"{vector}.{cell}"
        else:
            vector = cell if empty[at] else ""
        first = name
        while taken[name]:
            taken[first] += 1
            name = f"{first}#{taken[first]}"
        taken[name] += 1
        names.append(name)
    return names
