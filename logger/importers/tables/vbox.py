"""Racelogic's VBOX text (`.vbo`), which RaceChrono, RaceBox and other lap timers write too.

Its title has sections. `[header]` has a line for each column, like `velocity kmh`. The standard
channels come first, and `[channel units]` has a line, perhaps a blank one, for each of the others.
The column `time` is the time of day with no colons: 135959.99 is followed by 140000.00.
"""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile

from simlog.logger.importers.tables.layout import TableLayout
from simlog.schemas.headers import is_unit, stated_unit

TIME = "time"

_SECTION = re.compile(r"\[([a-z ]+)\]", re.I)
_STANDARD = re.compile(
    r"""((glonass|gps)[ _])?sat(ellite)?s | time | latitude | longitude | heading | height
    | (vertical\ )?velocity(\ .*)? | (long|lat)\ accel\ g | .*event.*time.*
    | solution\ type""",
    re.I | re.X,
)
_UNITS = {"velocity": "km/h", "heading": "deg", "height": "m"}  # Where `[header]` gives none
_SPELLINGS = {"kmh": "km/h", "kph": "km/h"}
_LATITUDES, _LONGITUDES = ("lat", "latitude"), ("long", "lng", "lon", "longitude")
_PADDED_MINUTES = re.compile(r"[-+]?\d{4,}[.,]")


def read_layout(lines: Sequence[str]) -> TableLayout | None:
    """The layout of a VBOX file that starts with these lines, or None for any other file."""
    if "[" not in "".join(lines):
        return None
    sections: dict[str, list[str]] = {}
    section: list[str] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not (label := _SECTION.fullmatch(line)):
            section.append(line)
        elif label[1].lower() != "data":
            section = sections[label[1].lower()] = []
        else:
            start = number
            break
    else:
        return None
    names = " ".join(sections.get("column names", ())).split()
    rows = [row for line in lines[start:] if (row := line.split())]
    described = list(filter(None, sections.get("header", ())))
    if len(described) != len(names):  # RaceChrono writes one of its lines twice.
        described = [line for line, _ in groupby(described)]
    if rows and len(names) != len(rows[0]) == len(described):
        # Names with blanks in them cannot be told apart in `[column names]`.
        standard = len(list(takewhile(_STANDARD.fullmatch, described)))
        names = names[:standard] + described[standard:]
    if len(names) < 2:
        return None
    units = _units(described, sections.get("channel units", []))
    if len(units) != len(names):
        units = [None] * len(names)
    position = _position_unit(names, rows)
    defaults = _UNITS | dict.fromkeys((*_LATITUDES, *_LONGITUDES), position)
    return TableLayout(
        start=start,
        header=names,
        units=[unit or defaults.get(name.lower()) for name, unit in zip(names, units, strict=True)],
        title=[[line.strip()] for line in lines[:start] if line.strip()],
        named=True,
        numeric_columns=len(names),
    )


def _units(described: Sequence[str], listed: Sequence[str]) -> list[str | None]:
    """The unit of each line of `[header]`: from `[channel units]`, or else its last word."""
    standard = len(list(takewhile(_STANDARD.fullmatch, described)))
    if listed and not listed[-1]:  # A blank line ends each section.
        listed = listed[:-1]
    # Counted from the end, since newer loggers have more standard channels than are known here.
    by_line = dict(enumerate(listed, max(standard, len(described) - len(listed))))
    units = []
    for at, line in enumerate(described):
        _, *words = line.split()
        last_word = words[-1] if words and is_unit(words[-1]) else None
        unit = stated_unit(by_line.get(at)) or last_word
        units.append(unit and _SPELLINGS.get(unit.lower(), unit))
    return units


def _position_unit(names: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The format has minutes of arc, padded to four digits or more. Some writers use degrees."""
    limits = dict.fromkeys(_LATITUDES, 90) | dict.fromkeys(_LONGITUDES, 180)
    for row in rows:
        for name, cell in zip(names, row, strict=False):
            if (limit := limits.get(name.lower())) is None:
                continue
            whole = re.match(r"[-+]?(\d{1,9})", cell)
            if _PADDED_MINUTES.match(cell) or (whole and int(whole[1]) > limit):
                return "arcmin"
    return "deg"
