"""Naming and writing exported files, in a folder that may hold a user's own."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import xxhash

from simlog.logger.fs.atomic import disk_errors, rename, replacing
from simlog.logger.fs.scratch import scratch_folder
from simlog.scenarios.grid.cells import spell
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import TagValue

RECORD = ".simlog-export.json"
"""The hashes of the files that simlog wrote. Any other file is the user's."""
_PARTS = {"maneuver": "{}", "mu": "mu{}", "speed_kph": "{}kph", "id": "{}"}


def plain_name(text: str) -> str:
    """Text as part of a file's name, with nothing that a path, Tcl or CarMaker would interpret."""
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:40].strip("-")


def file_stem(cell: Mapping[str, TagValue]) -> str:
    """Such as j-turn_mu0p4_50kph_, and then the cell's id."""
    parts = [form.format(spell(cell[name])) for name, form in _PARTS.items() if name in cell]
    return "_".join(filter(None, (plain_name(part.replace(".", "p")) for part in parts))) or "cell"


class Staged:
    """Files that wait in a hidden folder, by their paths below the target."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hashes: dict[str, str] = {}

    def add(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            if name not in self.hashes:
                self.hashes[name] = xxhash.xxh3_128_hexdigest(data)
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(data)


@contextmanager
def exporting(out: Path, force: bool = False) -> Iterator[Staged]:
    """Put files below `out` once all are made, or none if one would replace a user's work."""
    with disk_errors(out), scratch_folder(out) as scratch:
        yield (staged := Staged(scratch))
        _place(staged, out, force)


def _place(staged: Staged, out: Path, force: bool) -> None:
    record = _read_record(out / RECORD)
    theirs = []
    for name, new in staged.hashes.items():
        target = out / name
        old = xxhash.xxh3_128_hexdigest(target.read_bytes()) if target.is_file() else ""
        ours = old == new or old in record.get(name, ())
        if not ours and (target.exists() or target.is_symlink()):
            theirs.append(target)
        # Both hashes count, so that a kill before the rename leaves no file disowned.
        record[name] = sorted({new, old if ours else new})
    if theirs and not force:
        others = f" and {len(theirs) - 1:,} more" if theirs[1:] else ""
        raise SimlogError(
            f"{theirs[0]}{others}: not as simlog wrote it, so nothing was written.",
            "Move it, choose another folder, or export with --force to replace it.",
        )
    with replacing(out / RECORD) as temporary:
        temporary.write_text(json.dumps(record), "utf-8")
    for name in staged.hashes:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        rename(staged.folder / name, out / name)


def _read_record(path: Path) -> dict[str, list[str]]:
    """Without a readable record, every file counts as the user's."""
    try:
        return {name: list(hashes) for name, hashes in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}
