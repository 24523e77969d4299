"""Reading a run repeatedly while it may still be growing, without reading any row twice."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from simlog.logger.store.journal import Journal, JournalTail, journal_parts, journal_path
from simlog.logger.store.manifests import MANIFEST
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import NotFoundError
from simlog.viewer.browse.stamps import file_stamp, files_stamp, journal_stamp, part_paths

READ_POOL = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "simlog-read")
_Columns = dict[tuple[str, int, str], pa.ChunkedArray]
"""By stream, part and column."""


class IncrementalReader(RunReader):
    """A snapshot of a run that reuses what `earlier` has read, and reads only what is new."""

    def __init__(self, folder: Path, earlier: "IncrementalReader | None" = None) -> None:
        self._manifest_stamp = file_stamp(folder / MANIFEST)
        self.journal_stamp = journal_stamp(folder)
        self._tails: dict[int, JournalTail] = earlier._tails if earlier else {}
        self._sealed: _Columns = earlier._sealed if earlier else {}
        self._groups: dict[tuple[str, int], list[int]] = earlier._groups if earlier else {}
        super().__init__(folder)
        self.live = self.manifest.status == "recording"
        self._tails = {p: tail for p, tail in self._tails.items() if p in journal_parts(folder)}
        if not self.live:
            self._sealed, self._groups = {}, {}
        self.parts = part_paths(folder, self.manifest.streams)
        self.parts_stamp = files_stamp(self.parts)
        self.stamp = f"{self._manifest_stamp} {self.parts_stamp}"
        """Of the manifest and the Parquet files, as they were read."""

    def is_current(self) -> bool:
        return self.stamp == f"{file_stamp(self.folder / MANIFEST)} {files_stamp(self.parts)}"

    def _journal(self, part: int) -> Journal:
        return self._tails.setdefault(part, JournalTail(journal_path(self.folder, part))).read()

    def read_part(self, name: str, part: int, columns: Sequence[str] | None = None) -> pa.Table:
        if not (self.live and columns) or (name, part) in self._held:
            return super().read_part(name, part, columns)
        if missing := [column for column in columns if (name, part, column) not in self._sealed]:
            table = super().read_part(name, part, missing)
            self._sealed |= {(name, part, column): table[column] for column in missing}
        return pa.table({column: self._sealed[name, part, column] for column in columns})

    def map_parts(
        self, name: str, columns: Sequence[str], action: Callable[[pa.Table, slice], None]
    ) -> list["Future[None]"]:
        """Call `action` with each part's table and its rows in the stream, in the thread pool."""
        info = self.info(name)
        sizes = [sum(self._group_rows(name, part)) for part in info.parts]
        if sum(sizes) != info.rows:
            self.read(name, columns)  # Raises an error that names the damage.

        def read(part: int, size: int, stop: int) -> None:
            action(self.read_part(name, part, columns), slice(stop - size, stop))

        parts = zip(info.parts, sizes, accumulate(sizes), strict=True)
        return [READ_POOL.submit(read, part, size, stop) for part, size, stop in parts]

    def read_value(self, name: str, column: str, row: int) -> object:
        """One value, at the cost of one row group."""
        offset = row
        for part in self.info(name).parts:
            for group, rows in enumerate(self._group_rows(name, part)):
                if offset >= rows:
                    offset -= rows
                elif (name, part) in self._held:
                    return self._held[name, part][column][offset].as_py()
                else:
                    with self._open(name, part) as file:
                        return file.read_row_group(group, [column])[column][offset].as_py()
        raise NotFoundError(f'stream "{name}" has no row {row}.', "Open the run again.")

    def _group_rows(self, name: str, part: int) -> list[int]:
        if (name, part) in self._held:
            return [self._held[name, part].num_rows]
        with suppress(KeyError):
            return self._groups[name, part]
        with self._open(name, part) as file:
            rows = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        return self._groups.setdefault((name, part), rows)
