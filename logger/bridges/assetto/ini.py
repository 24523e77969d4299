"""The game's INI files. Whatever is not changed keeps its bytes, comments and order.

`configparser` would refuse the repeated keys and stray lines that the game and its mods leave.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from simlog.logger.store.atomic import replacing

Sections = Mapping[str, Mapping[str, object]]

_SECTION = re.compile(r"[\s\ufeff]*\[([^\]]*)\]")
_KEY = re.compile(r"\s*([^=;\[\s][^=;]*?)\s*=([^;\r\n]*)")


def _lines(path: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return re.findall(r".+\n?|\n", path.read_bytes().decode("utf-8", "surrogateescape"))
    return []


def read_ini(path: Path) -> dict[str, dict[str, str]]:
    """Sections and keys in upper case. A file that is absent has none."""
    sections: dict[str, dict[str, str]] = {}
    keys: dict[str, str] = {}
    for line in _lines(path):
        if found := _SECTION.match(line):
            keys = sections.setdefault(found[1].strip().upper(), {})
        elif found := _KEY.match(line):
            keys[found[1].upper()] = found[2].strip()
    return sections


def write_ini(path: Path, changes: Sections, fresh: bool = False) -> None:
    """Set keys, adding those that are missing. With `fresh`, the file holds nothing else."""
    old = [] if fresh else _lines(path)
    present = {} if fresh else read_ini(path)
    ending = "\n" if old and old[0].endswith("\n") and not old[0].endswith("\r\n") else "\r\n"

    def additions(section: str) -> list[str]:
        known = present.setdefault(section, {})
        new = {key: value for key, value in changes.get(section, {}).items() if key not in known}
        known.update(dict.fromkeys(new, ""))
        return [f"{key}={value}{ending}" for key, value in new.items()]

    lines: list[str] = []
    wanted: Mapping[str, object] = {}
    for line in old:
        line = line if line.endswith("\n") else line + ending
        if found := _SECTION.match(line):
            section = found[1].strip().upper()
            wanted = changes.get(section, {})
            lines += [line, *additions(section)]
        elif (found := _KEY.match(line)) and found[1].upper() in wanted:
            start, end = found.span(2)
            lines.append(f"{line[:start]}{wanted[found[1].upper()]}{line[end:]}")
        else:
            lines.append(line)
    for section in changes:
        if section not in present:
            lines += [f"{ending if lines else ''}[{section}]{ending}", *additions(section)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes("".join(lines).encode("utf-8", "surrogateescape"))
