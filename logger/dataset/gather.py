"""Preparing many runs, locally or on a cluster, and keeping their rows until they are written."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from simlog.logger.check.parallel import map_runs
from simlog.logger.dataset.parts import ResampledRows
from simlog.logger.dataset.prepare import Outcome, prepare
from simlog.logger.runs.run import Run
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError
from simlog.schemas.recipe import Recipe

MEMORY_BYTES = 128 * 2**20


class Spool:
    """Holds rows in memory up to a limit, and spills the rest to files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._in_memory: dict[str, ResampledRows] = {}
        self._bytes = 0

    def put(self, run_id: str, rows: ResampledRows) -> None:
        self._bytes += rows.bytes_in_memory
        if self._bytes <= MEMORY_BYTES:
            self._in_memory[run_id] = rows
        else:
            self._write(run_id, rows)

    def get(self, run_id: str) -> ResampledRows:
        if run_id in self._in_memory:
            return self._in_memory[run_id]
        with self._path(run_id).open("rb") as file:
            rows: ResampledRows = pickle.load(file)
        return rows

    def take(self, run_id: str) -> ResampledRows:
        """The rows, for the last time."""
        rows = self.get(run_id)
        if self._in_memory.pop(run_id, None) is None:
            self._path(run_id).unlink()
        return rows

    @contextmanager
    def editing(self, run_id: str) -> Iterator[ResampledRows]:
        rows = self.get(run_id)
        yield rows
        if run_id not in self._in_memory:
            self._write(run_id, rows)

    def _path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.rows"

    def _write(self, run_id: str, rows: ResampledRows) -> None:
        with self._path(run_id).open("wb") as file:
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)


def prepare_all(
    runs: Sequence[Run], recipe: Recipe, frames: bool, cluster: str | None, scratch: Path
) -> Iterator[Outcome]:
    """Each run's outcome, in order."""
    if cluster is not None:
        from simlog.logger.workers import map_items

        work = partial(_prepare_on_worker, recipe=recipe, frames=frames)
        folders = [run.folder.resolve() for run in runs]
        for finished in map_items(work, folders, cluster=cluster, ordered=True):
            yield finished.result()
        return
    for outcome in map_runs(lambda run: prepare(run.reader, recipe, frames, scratch), runs):
        assert not isinstance(outcome, SimlogError)  # These runs are open already.
        yield outcome


def _prepare_on_worker(folder: Path, recipe: Recipe, frames: bool) -> Outcome:
    if not folder.is_dir():
        raise SimlogError(
            f"{folder}: a worker cannot see this run.",
            "Mount the logs folder at the same path on every worker.",
        )
    return prepare(RunReader(folder), recipe, frames)
