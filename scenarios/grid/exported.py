"""The names of a cell's exported files."""

import re
from collections.abc import Mapping

from simlog.scenarios.grid.cells import spell
from simlog.schemas.tags import TagValue

_PARTS = {"maneuver": "{}", "mu": "mu{}", "speed_kph": "{}kph", "id": "{}"}


def plain_name(text: str) -> str:
    """Text as part of a file's name, with nothing that a path, Tcl or CarMaker would interpret."""
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:40].strip("-")


def file_stem(cell: Mapping[str, TagValue]) -> str:
    """Such as j-turn_mu0p4_50kph_, and then the cell's id."""
    parts = [form.format(spell(cell[name])) for name, form in _PARTS.items() if name in cell]
    return "_".join(filter(None, (plain_name(part.replace(".", "p")) for part in parts))) or "cell"
