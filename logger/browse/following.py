"""Reading a run many times over, while it may still be growing."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from simlog.logger.store.journal import Journal, JournalTail, journal_parts, journal_path
from simlog.logger.store.manifests import MANIFEST
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError

_READERS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "simlog-read")


def file_stamp(path: str | os.PathLike[str]) -> str:
    """Changes when the file is replaced or grows. Empty if there is none."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{stat.st_ino}.{stat.st_mtime_ns}.{stat.st_size}"


def journal_stamp(folder: Path) -> str:
    return " ".join(file_stamp(journal_path(folder, part)) for part in journal_parts(folder))


class FollowingReader(RunReader):
    """A view of a run that takes over what `earlier` has read, and reads only what is new."""

    def __init__(self, folder: Path, earlier: "FollowingReader | None" = None) -> None:
        self.stamp = file_stamp(folder / MANIFEST), journal_stamp(folder)
        self._tails: dict[int, JournalTail] = earlier._tails if earlier else {}
        self._sealed: dict[tuple[str, int, str], pa.ChunkedArray] = (
            earlier._sealed if earlier else {}
        )
        self._groups: dict[tuple[str, int], list[int]] = earlier._groups if earlier else {}
        super().__init__(folder)
        self.live = self.manifest.status == "recording"
        self._tails = {p: tail for p, tail in self._tails.items() if p in journal_parts(folder)}
        if not self.live:
            self._sealed, self._groups = {}, {}

    def _journal(self, part: int) -> Journal:
        return self._tails.setdefault(part, JournalTail(journal_path(self.folder, part))).read()

    def read_part(self, name: str, part: int, columns: Sequence[str] | None = None) -> pa.Table:
        if not (self.live and columns) or (name, part) in self._held:
            return super().read_part(name, part, columns)
        if lacking := [column for column in columns if (name, part, column) not in self._sealed]:
            table = super().read_part(name, part, lacking)
            self._sealed |= {(name, part, column): table[column] for column in lacking}
        return pa.table({column: self._sealed[name, part, column] for column in columns})

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """On all cores, and with each column in one piece."""
        info = self.info(name)
        if len(info.parts) < 2:
            return super().read(name, columns)
        parts = _READERS.map(lambda part: self.read_part(name, part, columns), info.parts)
        table = pa.concat_tables(parts)
        if table.num_rows != info.rows:
            return super().read(name, columns)  # It names the damage.
        pieces = _READERS.map(pa.ChunkedArray.combine_chunks, table.columns)
        return pa.table(list(pieces), table.column_names)

    def cell(self, name: str, column: str, row: int) -> object:
        """One value, at the cost of one row group."""
        left = row
        for part in self.info(name).parts if row >= 0 else ():
            if (held := self._held.get((name, part))) is not None:
                if left < held.num_rows:
                    return held[column][left].as_py()
                left -= held.num_rows
                continue
            for group, rows in enumerate(self._group_rows(name, part)):
                if left < rows:
                    with self._open(name, part) as file:
                        return file.read_row_group(group, [column])[column][left].as_py()
                left -= rows
        raise SimlogError(f'stream "{name}" has no row {row}.')

    def _group_rows(self, name: str, part: int) -> list[int]:
        with suppress(KeyError):
            return self._groups[name, part]
        with self._open(name, part) as file:
            rows = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        return self._groups.setdefault((name, part), rows)
