"""Reading a run many times over, while it may still be growing."""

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
from simlog.schemas.errors import SimlogError

READERS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "simlog-read")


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

    def each_part(
        self, name: str, columns: Sequence[str], action: Callable[[pa.Table, slice], None]
    ) -> list["Future[None]"]:
        """Start giving `action` each part's table and its place in the stream, on all cores."""
        info = self.info(name)
        sizes = [sum(self._group_rows(name, part)) for part in info.parts]
        if sum(sizes) != info.rows:
            self.read(name, columns)  # It names the damage.

        def read(part: int, size: int, stop: int) -> None:
            action(self.read_part(name, part, columns), slice(stop - size, stop))

        places = zip(info.parts, sizes, accumulate(sizes), strict=True)
        return [READERS.submit(read, *place) for place in places]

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
        raise SimlogError(f'stream "{name}" has no row {row}.', "Open the run again.")

    def _group_rows(self, name: str, part: int) -> list[int]:
        if (name, part) in self._held:
            return [self._held[name, part].num_rows]
        with suppress(KeyError):
            return self._groups[name, part]
        with self._open(name, part) as file:
            rows = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        return self._groups.setdefault((name, part), rows)
