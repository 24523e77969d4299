"""A run that is written from a source that can be read again: an import or a simulation."""

import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from simlog.logger.fs.atomic import disk_errors, rename, sync_file, sync_folder, sync_tree
from simlog.logger.fs.locks import name_lock, scratch_folder
from simlog.logger.fs.swap import swap
from simlog.logger.runs.finishing import settle
from simlog.logger.runs.origins import share_origin
from simlog.logger.runs.run import Run
from simlog.logger.signals.mapping_validation import overridden
from simlog.logger.store import parts
from simlog.logger.store.manifests import MANIFEST, RUN_FILES, STAGING, encode_manifest, run_folder
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import RunManifest, StreamInfo

BUFFER_BYTES = 64 * 2**20


class StagedRun:
    """Writes Parquet in a hidden folder, which `commit` renames: the run is whole or absent.

    `manifest.mapping` is the source's own. `mapping` is the user's, and goes on top.
    """

    def __init__(
        self, logs: str | Path, manifest: RunManifest, mapping: Mapping | None = None
    ) -> None:
        self.manifest = manifest
        self.quick = False
        """Whether to compress for speed, as a huge source may ask."""
        self._logs = Path(logs)
        self._mapping = mapping
        self._schemas: dict[str, pa.Schema] = {}
        self._buffered: dict[str, list[pa.Table]] = {}
        self._held: dict[str, tuple[int, pa.Table]] = {}
        self._bytes: dict[str, int] = {}
        self._total = 0
        self._pending: Future[None] | None = None
        self._exit = ExitStack()
        with disk_errors(self._logs):
            self.scratch = self._exit.enter_context(scratch_folder(self._logs / STAGING))
            """A folder for the source's temporary files. It is deleted, even after a kill."""
            self._folder = self.scratch / "run"
        self._writer = self._exit.enter_context(ThreadPoolExecutor(1, "simlog-write"))

    def declare(self, name: str, info: StreamInfo | None = None) -> StreamInfo:
        return parts.declare(self.manifest, name, info)

    def write(self, name: str, rows: parts.Rows) -> None:
        """Append rows to a stream. Waits for the disk when it is behind, and never drops."""
        table = parts.conform(name, rows, self._schemas)
        self.declare(name).rows += table.num_rows
        self._buffered.setdefault(name, []).append(table)
        size = table.get_total_buffer_size()
        self._bytes[name] = self._bytes.get(name, 0) + size
        self._total += size
        while self._total > BUFFER_BYTES:
            largest = max(self._bytes, key=self._bytes.__getitem__)
            self._wait()
            self._pending = self._writer.submit(self._write_part, *self._take(largest), True)

    def discard(self, name: str) -> None:
        """Forget a stream and its rows, so that it can be written again in other types."""
        self._wait()
        if name in self._buffered:
            self._take(name)
        self._schemas.pop(name, None)
        self._held.pop(name, None)
        folder = parts.part_path(self._folder, self.manifest.streams.pop(name), 0).parent
        shutil.rmtree(folder, ignore_errors=True)

    def reader(self) -> RunReader:
        """Reads the rows that have been written so far."""
        for name in list(self._buffered):
            _, part, table = taken = self._take(name)
            self._write_part(*taken)
            self._held[name] = part, table
        self._wait()
        reader = RunReader(self._folder, self.manifest)
        for name, (part, table) in self._held.items():
            reader.hold(name, part, table)
        return reader

    def commit(
        self, run_id: str, replace: bool = False, review: Callable[[RunReader], None] | None = None
    ) -> Run:
        """Make the run appear. If one has this id already, it stays, unless `replace` is set.

        `review` sees the finished run first, and may add to its manifest or raise.
        """
        manifest = self.manifest
        manifest.id = run_folder(self._logs, run_id).name
        reader = self.reader()
        manifest.mapping = overridden(reader, self._mapping)
        with disk_errors(self._logs):
            self._folder.mkdir(exist_ok=True)
        settle(reader, strict=True)
        share_origin(reader, self._logs)
        if review is not None:
            review(reader)
        return self.publish(replace)

    def publish(self, replace: bool = False) -> Run:
        """The last step of `commit`, for a run whose manifest and files are final."""
        target = run_folder(self._logs, self.manifest.id)
        with disk_errors(self._logs):
            (self._folder / MANIFEST).write_bytes(encode_manifest(self.manifest))
            sync_tree(self._folder)
            if replace:
                with name_lock(target, wait_s=60) as free:
                    if not free:
                        raise SimlogError(f"{target}: it is being replaced.", "Try again later.")
                    swap(self._folder, target, RUN_FILES)
            else:
                self._add(target)
        return Run(target)

    def _add(self, target: Path) -> None:
        try:
            rename(self._folder, target)
        except OSError:
            if not target.exists():  # Otherwise another process stored the same run first.
                raise
            shutil.rmtree(self._folder, ignore_errors=True)
        sync_folder(self._logs)

    def __enter__(self) -> "StagedRun":
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _take(self, name: str) -> tuple[StreamInfo, int, pa.Table]:
        info = self.manifest.streams[name]
        info.parts.append(len(info.parts))
        self._total -= self._bytes.pop(name)
        return info, info.parts[-1], pa.concat_tables(self._buffered.pop(name))

    def _write_part(self, info: StreamInfo, part: int, table: pa.Table, sync: bool = False) -> None:
        path = parts.part_path(self._folder, info, part)
        with disk_errors(self._logs):
            path.parent.mkdir(parents=True, exist_ok=True)
            info.footers[part] = parts.write_part(path, table, info.kind, self.quick)
            if sync:  # While the source is read, and not all at the end.
                sync_file(path)

    def _wait(self) -> None:
        if self._pending is not None:
            self._pending.result()
