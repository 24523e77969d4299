"""The recordings of one import, and sharing many small ones among worker processes.

A large recording keeps the cores busy with threads. For a small one, most of the work is Python's.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from simlog.logger.fs.blocks import file_blocks
from simlog.logger.fs.locks import clear_abandoned
from simlog.logger.importers.matlab.importer import MatlabImporter
from simlog.logger.importers.protocol import Importer, SourceFiles
from simlog.logger.runs.edits import Overrides
from simlog.logger.store.manifests import STAGING
from simlog.logger.workers import Workers, core_count
from simlog.schemas.errors import SimlogError

Value = TypeVar("Value")

MIN_JOBS = 150  # Fewer are done before workers have started and caught up.
_MAX_SMALL_BYTES = 4 * 2**20
_JOBS_PER_BATCH, _MAX_WORKERS = 10, 8


@dataclass(frozen=True)
class Job:
    """One recording to import."""

    importer: Importer[Any]
    recording: SourceFiles
    given: Overrides
    name: str = ""
    created: datetime | None = None

    def run_id(self) -> str:
        """It depends on what the files hold, and not on their names or place."""
        combined = xxhash.xxh3_64()
        for path in self.recording.files:
            digest = xxhash.xxh3_128()
            for block in file_blocks(path):
                digest.update(block)
            combined.update(digest.digest())
        return f"{self.importer.source}-{combined.hexdigest()}"


def small_jobs(jobs: Sequence[Job]) -> list[int]:
    """The places of the jobs that are worth giving to workers. A file's copies wait for it."""
    if len(jobs) < MIN_JOBS or core_count() == 1:
        return []
    firsts: dict[str, int] = {}
    for place, job in enumerate(jobs):
        with suppress(OSError):
            size = sum(file.stat().st_size for file in job.recording.files)
            # MATLAB's files are read in a worker of their own.
            if size <= _MAX_SMALL_BYTES and not isinstance(job.importer, MatlabImporter):
                firsts.setdefault(job.run_id(), place)
    return list(firsts.values()) if len(firsts) >= MIN_JOBS else []


def in_workers(
    store: Callable[[Job], Value], jobs: Sequence[Job], places: list[int], logs: Path
) -> Generator[Value | None, None, None]:
    """Each job's result, in order. None leaves a job to the caller, who also meets its error."""
    starts, chosen = range(0, len(places), _JOBS_PER_BATCH), set(places)
    batches = [[jobs[place] for place in places[at : at + _JOBS_PER_BATCH]] for at in starts]
    try:
        with Workers(min(core_count(), _MAX_WORKERS) if places else 0) as workers:
            finished = workers.map(partial(_store_batch, store), batches, ordered=True)
            results = chain.from_iterable(f.value or [None] * len(f.item) for f in finished)
            for place in range(len(jobs)):
                yield next(results) if place in chosen else None
    finally:
        clear_abandoned(logs / STAGING)  # After Ctrl+C, the workers were killed at their work.


def _store_batch(store: Callable[[Job], Value], batch: list[Job]) -> list[Value | None]:
    results: list[Value | None] = [None] * len(batch)
    for at, job in enumerate(batch):
        with suppress(SimlogError, OSError):
            results[at] = store(job)
    return results
