"""A run's rows as they lie on disk: sealed Parquet, and any journal read in place."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.fs.atomic import read_errors
from simlog.logger.store.journal import Journal, journal_parts, journal_path, read_journal
from simlog.logger.store.manifests import RESTORE, read_manifest
from simlog.logger.store.parts import declare, footer_sum, part_path
from simlog.schemas.errors import DamagedRunError, SimlogError, suggest
from simlog.schemas.run import RunManifest, StreamInfo

_as_damage = partial(read_errors, kind=DamagedRunError, remedy=RESTORE)
_MAX_OPEN_FILES = 16


class RunReader:
    """A view of a run at the moment it was opened. It never writes."""

    def __init__(self, folder: Path, manifest: RunManifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or read_manifest(folder)
        self._held: dict[tuple[str, int], pa.Table] = {}
        self._footers: dict[tuple[str, int], pq.FileMetaData] = {}
        self._row_limits: dict[tuple[str, int], int] = {}
        self._columns: dict[str, list[str]] = {}
        self._sizes: dict[tuple[str, int], list[int]] = {}
        self._kept: ExitStack | None = None
        self._files: dict[tuple[str, int], tuple[Path, pq.ParquetFile]] = {}
        if manifest is None and self.manifest.status == "recording":
            self._read_journals()

    def _journal(self, part: int) -> Journal:
        return read_journal(journal_path(self.folder, part))

    def _read_journals(self) -> None:
        # Newest first and the manifest last: a part sealed meanwhile is then in one or the other.
        journals = {}
        for part in reversed(journal_parts(self.folder)):
            with _as_damage(journal_path(self.folder, part)), suppress(FileNotFoundError):
                journals[part] = self._journal(part)
        self.manifest = read_manifest(self.folder)
        for part, journal in journals.items():
            for name, table in journal.tables.items():
                if part not in declare(self.manifest, name).parts:
                    self.hold(name, part, table)
                    info = self.manifest.streams[name]
                    info.parts = sorted([*info.parts, part])
                    info.rows += table.num_rows

    def copy(self) -> "RunReader":
        """The same view with caches of its own, which go when it does."""
        other = RunReader(self.folder, self.manifest)
        other._held, other._row_limits = self._held, self._row_limits
        return other

    @contextmanager
    def keeping_files_open(self) -> Iterator["RunReader"]:
        """A `copy` for one thread. Opening a short run's file takes as long as reading it."""
        other = self.copy()
        with ExitStack() as other._kept:
            yield other
        other._kept, other._files = None, {}

    def head(self, share: float) -> "RunReader":
        """A view of the first share of each stream's rows, in which losses are unknown."""
        other = self.copy()
        other.manifest, other._row_limits = self.manifest.model_copy(deep=True), {}
        for name, info in other.manifest.streams.items():
            info.rows = left = math.ceil(info.rows * share)
            info.lost = info.losses = None
            for count, part in enumerate(info.parts, 1):
                size = sum(self._group_sizes(name, part))
                if size >= left:
                    other._row_limits[name, part], info.parts = left, info.parts[:count]
                    break
                left -= size
        return other

    def hold(self, name: str, part: int, table: pa.Table) -> None:
        """Serve a part from memory."""
        self._held[name, part] = table
        self._sizes.pop((name, part), None)

    def stream_name(self, name: str) -> str:
        """The stream that `name` means. A topic's leading slash and case may differ."""
        streams = self.manifest.streams
        if name in streams:
            return name
        similar = [s for s in streams if s.lstrip("/").casefold() == name.lstrip("/").casefold()]
        if len(similar) != 1:
            raise SimlogError(f'there is no stream "{name}".', suggest(name, streams))
        return similar[0]

    def info(self, name: str) -> StreamInfo:
        return self.manifest.streams[name]

    def schema(self, name: str) -> pa.Schema:
        for part in self.info(name).parts:
            if (name, part) in self._held:
                return self._held[name, part].schema
            with self._open(name, part) as file:
                return file.schema_arrow
        return pa.schema([])

    def columns(self, name: str) -> list[str]:
        if name not in self._columns:
            self._columns[name] = self.schema(name).names
        return self._columns[name]

    def read_part(self, name: str, part: int, columns: Sequence[str] | None = None) -> pa.Table:
        if (name, part) in self._held:
            table = _select(self._held[name, part], columns)
        else:
            with self._open(name, part) as file:
                groups = range(file.num_row_groups)
                if (name, part) in self._row_limits:
                    groups = range(len(self._group_sizes(name, part)))
                table = _select(file.read_row_groups(groups, columns, use_threads=False), columns)
        return table.slice(0, self._row_limits.get((name, part)))

    def read_parts(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A stream in arrival order, one part in memory at a time."""
        info, rows = self.info(name), 0
        for part in info.parts:
            yield (table := self.read_part(name, part, columns))
            rows += table.num_rows
        if info.parts and table.num_columns:
            self._check_rows(name, rows)

    def _check_rows(self, name: str, rows: int) -> None:
        if rows != (listed := self.info(name).rows):
            raise DamagedRunError(
                f'{self.folder}: stream "{name}" has {rows} rows, not {listed}.', RESTORE
            )

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole stream, in arrival order."""
        tables = list(self.read_parts(name, columns))
        with _as_damage(part_path(self.folder, self.info(name), 0).parent):
            return pa.concat_tables(tables) if tables else pa.table({})

    def read_rows(self, name: str, rows: slice, columns: Sequence[str]) -> pa.Table:
        """Some of a stream's rows. There is at least one."""
        return pa.concat_tables(table for _, table in self.row_groups(name, rows, columns))

    def row_groups(
        self, name: str, rows: slice, columns: Sequence[str]
    ) -> Iterator[tuple[int, pa.Table]]:
        """Those rows, a row group at a time, each with the number of its first row."""
        sizes = {part: self._group_sizes(name, part) for part in self.info(name).parts}
        self._check_rows(name, sum(map(sum, sizes.values())))
        stop = 0
        for part, own in sizes.items():
            for group, size in enumerate(own):
                start, stop = stop, stop + size
                first, last = max(start, rows.start), min(stop, rows.stop)
                if first < last:
                    table = self._read_group(name, part, group, columns)
                    yield first, table.slice(first - start, last - first)

    def _read_group(self, name: str, part: int, group: int, columns: Sequence[str]) -> pa.Table:
        if (name, part) in self._held:
            return _select(self._held[name, part], columns)
        with self._open(name, part) as file:
            return _select(file.read_row_group(group, columns, use_threads=False), columns)

    def _group_sizes(self, name: str, part: int) -> list[int]:
        """The rows of each of a part's row groups that are in this view."""
        if (name, part) not in self._sizes:
            if (name, part) in self._held:
                sizes = [self._held[name, part].num_rows]
            else:
                with self._open(name, part) as file:
                    sizes = [
                        file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)
                    ]
            limit = self._row_limits.get((name, part), math.inf)
            starts = zip(accumulate(sizes, initial=0), sizes, strict=False)
            self._sizes[name, part] = [int(min(n, limit - at)) for at, n in starts if at < limit]
        return self._sizes[name, part]

    def batches(
        self, name: str, columns: Sequence[str] | None = None, rows: int = 65536
    ) -> Iterator[pa.RecordBatch]:
        """A stream in pieces of at most `rows`, one row group in memory at a time."""
        count = 0
        for table in self._groups_of(name, columns):
            count += table.num_rows
            yield from table.to_batches(rows)
        if columns is None or columns:
            self._check_rows(name, count)

    def _groups_of(self, name: str, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        for part in self.info(name).parts:
            if (name, part) in self._held or (name, part) in self._row_limits:
                yield self.read_part(name, part, columns)
                continue
            with self._open(name, part) as file:
                for group in range(file.num_row_groups):
                    yield _select(file.read_row_group(group, columns), columns)

    def verify(self, pages: bool = False) -> None:
        """Raise if a file is missing or truncated. With `pages`, also verify every checksum."""
        for name, info in self.manifest.streams.items():
            if pages:
                for _ in self.batches(name, rows=2**30):
                    pass
            for part in info.parts:
                if (name, part) not in self._held:
                    verify_part(part_path(self.folder, info, part))

    @contextmanager
    def _open(self, name: str, part: int) -> Iterator[pq.ParquetFile]:
        if (name, part) in self._files:
            path, file = self._files[name, part]
            with _as_damage(path):
                yield file
            return
        path = part_path(self.folder, self.info(name), part)
        with _as_damage(path), ExitStack() as own:
            keeper = self._kept if len(self._files) < _MAX_OPEN_FILES else None
            source = (keeper or own).enter_context(pa.OSFile(str(path)))
            known = self.info(name).footers.get(part)
            if (name, part) not in self._footers and known not in (None, footer_sum(source)):
                raise ValueError("its footer is damaged")
            file = pq.ParquetFile(
                source,
                metadata=self._footers.get((name, part)),
                pre_buffer=False,
                page_checksum_verification=True,
            )
            if part == self.info(name).parts[0]:
                self._footers[name, part] = file.metadata
            if keeper is not None:
                self._files[name, part] = path, file
            yield file


def verify_part(path: Path) -> None:
    with _as_damage(path), path.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, 2) - 4))
        if file.read(4) != b"PAR1":
            raise ValueError("the file is cut short")


def _select(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    return table if columns is None or table.column_names == columns else table.select(columns)
