"""A table of a logs folder's runs, and the index file that spares reading each manifest.

No writer of runs knows of the index. Each scan lists the folder and looks at the size, times and
inode of every `run.json`, and reads those that differ from the index again.
"""

# ruff: noqa: PTH116  (pathlib would take twice as long for each file.)

import os
import time
from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import compress, count
from pathlib import Path
from typing import Any

from simlog.logger.runs.index_file import Columns, IndexFile
from simlog.logger.runs.rows import DAMAGED, Row, read_row
from simlog.logger.store.manifests import MANIFEST, is_run, names_in
from simlog.schemas.errors import DamagedRunError
from simlog.schemas.mapping import Mapping

MIN_CHANGES = 256
"""Fewer runs are quicker to read again than the index is to write."""
SETTLING_NS = 2_500_000_000
"""A file that changed this recently could change again and keep its times. FAT's step is 2 s."""

_COLUMNS = (*Row._fields, "stamp", "settled", "parts_stamp")
_ALWAYS = ("id", "created", "stamp", "settled")
_MISSING = -1  # No hash is.
_PASSING = ("recording", "interrupted", DAMAGED)
"""These can end while `run.json` stays as it is."""


@dataclass
class RunTable:
    """Columns of `Row`, oldest run first. A damaged run has a row if its header can be read."""

    columns: Columns
    damaged: dict[str, DamagedRunError] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["id"])

    def __getitem__(self, column: str) -> list[Any]:
        return self.columns[column]

    def take(self, places: Sequence[int]) -> "RunTable":
        taken = {name: [values[at] for at in places] for name, values in self.columns.items()}
        return RunTable(taken, self.damaged)


def scan_runs(
    logs: str | Path,
    columns: Iterable[str] = (),
    *,
    verify: bool = False,
    earlier: RunTable | None = None,
    guard: Callable[[Path], bool] | None = None,
) -> RunTable:
    """The runs as they are now. Those whose recorder died are sealed.

    `verify` looks for missing and truncated files. An `earlier` result of the same call takes the
    place of the index. `guard` says whether a run's folder may be read.
    """
    wanted = {*_ALWAYS, *columns, *(("parts", "parts_stamp") if verify else ())}
    logs, names = Path(logs), names_in(logs)
    with closing(IndexFile(logs)) as index:
        known = RunTable(index.read(wanted)) if earlier is None else earlier
        kept = _unchanged(logs, known, names)
        unverified = _with_changed_parts(logs, known, kept) if verify else set()
        changes = len(names) - len(kept) + len(known) - len(kept) + len(unverified)
        if saving := earlier is None and changes >= MIN_CHANGES:
            known = RunTable(index.read(_COLUMNS))
            kept = kept if len(known) else []  # The further columns may be the damaged ones.
    unknown = names.difference(map(known["id"].__getitem__, kept))
    fresh = _read_rows(logs, unknown, known.columns, guard)
    table = _merged(known, kept, fresh)
    if verify:
        _verify(table, logs, unverified.union(fresh["id"]))
    if saving:
        gone = len(set(known["id"]) - names)
        # Damaged and unsettled runs would be read again anyway.
        if sum(fresh["settled"]) + gone + len(unverified - table.damaged.keys()) >= MIN_CHANGES:
            index.write(table.columns)
    return RunTable({name: table[name] for name in wanted}, dict(sorted(table.damaged.items())))


def _stamp(path: str) -> int:
    try:
        stat = os.stat(path)
    except OSError:
        return _MISSING
    return hash((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _parts_stamp(folder: str, parts: str) -> int:
    return hash(tuple([_stamp(f"{folder}/{part}") for part in parts.split()]))


def _is_settled(path: str) -> bool:
    with suppress(OSError):
        now, stat = time.time_ns(), os.stat(path)
        return min(abs(now - stat.st_mtime_ns), abs(now - stat.st_ctime_ns)) >= SETTLING_NS
    return False


def _unchanged(logs: Path, known: RunTable, names: set[str]) -> list[int]:
    rows = zip(count(), known["id"], known["stamp"], known["settled"])
    folder = str(logs)
    return [
        at
        for at, name, stamp, settled in rows
        if settled and name in names and _stamp(f"{folder}/{name}/{MANIFEST}") == stamp
    ]


def _with_changed_parts(logs: Path, known: RunTable, kept: list[int]) -> set[str]:
    folder, ids, parts, stamps = str(logs), known["id"], known["parts"], known["parts_stamp"]
    return {ids[at] for at in kept if _parts_stamp(f"{folder}/{ids[at]}", parts[at]) != stamps[at]}


def _read_rows(
    logs: Path, names: set[str], columns: Iterable[str], guard: Callable[[Path], bool] | None
) -> RunTable:
    table, mappings = RunTable({name: [] for name in columns}), dict[bytes, Mapping]()
    for name in names:
        if not is_run(folder := logs / name) or (guard and not guard(folder)):
            continue
        manifest = f"{folder}/{MANIFEST}"
        # Before reading, so that a change meanwhile shows the next time.
        stamp, settled = _stamp(manifest), _is_settled(manifest)
        row, error = read_row(folder, mappings)
        if error is not None:
            if not os.path.lexists(folder):  # It was removed just now.
                continue
            table.damaged[name] = error
        if row is not None:
            settled &= row.status not in _PASSING
            values = row._asdict() | {"stamp": stamp, "settled": settled, "parts_stamp": _MISSING}
            for column, cells in table.columns.items():
                cells.append(values[column])
    return table


def _merged(known: RunTable, kept: list[int], fresh: RunTable) -> RunTable:
    if len(kept) == len(known) and not len(fresh):
        return RunTable(known.columns, fresh.damaged)
    both = RunTable({name: known[name] + fresh[name] for name in known.columns}, fresh.damaged)
    created, ids, order = both["created"], both["id"], list(kept)

    def age(at: int) -> tuple[int, str]:
        return created[at], ids[at]

    for at in sorted(range(len(known), len(both)), key=age):
        insort(order, at, key=age)
    return both.take(order)


def _verify(table: RunTable, logs: Path, ids: set[str]) -> None:
    for at in compress(count(), map(ids.__contains__, table["id"])):
        from simlog.logger.store.reader import verify_part

        folder, parts = logs / table["id"][at], table["parts"][at]
        stamp = _parts_stamp(str(folder), parts)
        try:
            for part in parts.split():
                verify_part(folder / part)
        except DamagedRunError as error:
            table.damaged[folder.name], stamp = error, _MISSING
        table["parts_stamp"][at] = stamp
