"""Racelogic's VBOX text (`.vbo`), which RaceChrono and other lap timers write too.

Its title has sections. `[header]` has a line for each column, like `velocity kmh`. The column
`time` is the time of day with no colons: 135959.99 is followed by 140000.00.
"""

from dataclasses import replace
from itertools import dropwhile, takewhile

from simlog.logger.importers.tables.layout import TableLayout, is_unit

TIME = "time"


def is_vbox(layout: TableLayout) -> bool:
    return any(" ".join(row).lower() == "[column names]" for row in layout.title)


def with_units(layout: TableLayout) -> TableLayout:
    _, *below = [*dropwhile(lambda row: row[0].lower() != "[header]", layout.title), ["["]]
    described = list(takewhile(lambda row: not row[0].startswith("["), below))
    if len(described) != len(layout.header):
        return layout
    units = [row[-1] if len(row) > 1 and is_unit(row[-1]) else None for row in described]
    return replace(layout, units=units)
