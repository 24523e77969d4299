"""The game's INI files. Whatever is not changed keeps its bytes, comments and order.

`configparser` would refuse the repeated keys and stray lines that the game and its mods leave.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from simlog.logger.fs.atomic import replacing
from simlog.schemas.errors import SimlogError

Sections = Mapping[str, Mapping[str, object]]

_MAX_BYTES = 4 * 2**20
_SECTION = re.compile(r"[\s\ufeff]*\[([^\]]*)\]")
_KEY = re.compile(r"\s*([^=;\[\s][^=;]*)=([^;\r\n]*)")


def _lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return []
    if len(data) > _MAX_BYTES or b"\0" in data:
        raise SimlogError(
            f"{path}: this is UTF-16, damaged, or over 4 MB, which the game's settings never are.",
            "Save it as UTF-8, or move it away so that the game writes a new one.",
        )
    return [line.decode("utf-8", "surrogateescape") for line in data.splitlines(keepends=True)]


def _name(match: re.Match[str]) -> str:
    return match[1].strip().upper()


def read_ini(path: Path) -> dict[str, dict[str, str]]:
    """Names are in upper case, and an absent file is empty. The game takes a key's first value."""
    sections: dict[str, dict[str, str]] = {}
    keys: dict[str, str] = {}
    for line in _lines(path):
        if match := _SECTION.match(line):
            keys = sections.setdefault(_name(match), {})
        elif match := _KEY.match(line):
            keys.setdefault(_name(match), match[2].strip())
    return sections


def write_ini(path: Path, changes: Sections, fresh: bool = False) -> None:
    """Set keys, adding those that are missing. With `fresh`, the file holds nothing else."""
    old_lines = [] if fresh else _lines(path)
    present = {} if fresh else read_ini(path)
    ending = "\r\n"
    if old_lines and old_lines[0].endswith("\n") and not old_lines[0].endswith(ending):
        ending = "\n"

    def additions(section: str) -> list[str]:
        known = present.setdefault(section, {})
        new = {key: value for key, value in changes.get(section, {}).items() if key not in known}
        known.update(dict.fromkeys(new, ""))
        return [f"{key}={value}{ending}" for key, value in new.items()]

    lines: list[str] = []
    wanted: Mapping[str, object] = {}
    for line in old_lines:
        line = line if line.endswith(("\n", "\r")) else line + ending
        if match := _SECTION.match(line):
            wanted = changes.get(_name(match), {})
            lines += [line, *additions(_name(match))]
        elif (match := _KEY.match(line)) and _name(match) in wanted:
            start, end = match.span(2)
            lines.append(f"{line[:start]}{wanted[_name(match)]}{line[end:]}")
        else:
            lines.append(line)
    for section in changes:
        if section not in present:
            lines += [f"{ending if lines else ''}[{section}]{ending}", *additions(section)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes("".join(lines).encode("utf-8", "surrogateescape"))
