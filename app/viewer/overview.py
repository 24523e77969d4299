"""The cells of a grid as the Grids view shows them: each one's state, run and peak value."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from simlog.logger.signals.series import read_signals
from simlog.logger.store.manifests import MANIFEST
from simlog.scenarios.grid.cells import Cell, expand
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import TagValue
from simlog.viewer.browse.catalog import RunEntry
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import Workspace, is_inside

_MAX_CELLS = 100_000
_PEAKS_BUDGET_S = 0.7


@dataclass
class GridCell:
    tags: dict[str, TagValue]
    state: str
    run: str | None = None
    reason: str = ""
    peak: float | None = None
    incident: bool = False
    """Whether the run has an outcome other than ok, such as a spin."""


def _run_cell(entry: RunEntry) -> GridCell:
    if entry.error:
        return GridCell(entry.tags, "failed", entry.id, entry.error)
    if entry.rejection:
        return GridCell(entry.tags, "rejected", entry.id, entry.rejection)
    return GridCell(entry.tags, "done", entry.id, incident=entry.tags.get("outcome", "ok") != "ok")


@lru_cache(maxsize=4)
def _expand(grid: Path, stamp: str) -> list[Cell]:
    if len(cells := expand(grid)) > _MAX_CELLS:
        raise SimlogError(
            f"{grid} has {len(cells):,} cells, and the viewer draws {_MAX_CELLS:,}.",
            "Use `simlog scenarios status`.",
        )
    return cells


def planned_cells(grid: Path, current: Sequence[RunEntry], logs: Path) -> list[GridCell]:
    """Each cell of a grid file, with its most recent current run or else its failure."""
    from simlog.scenarios.sweep.status import FAILURES

    newest = {entry.cell: entry for entry in reversed(current)}
    failures = {path.name.partition("-")[0]: path for path in (logs / FAILURES).glob("*.txt")}

    def look_up(cell: Cell) -> GridCell:
        if cell.id in newest:
            return _run_cell(newest[cell.id])
        if cell.id in failures and is_inside(failures[cell.id], [logs]):
            with suppress(OSError):
                reason = failures[cell.id].read_text("utf-8", "replace").partition("\n\n")[0]
                return GridCell(cell.tags, "failed", reason=reason)
        return GridCell(cell.tags, "waiting")

    return [look_up(cell) for cell in _expand(grid, file_stamp(grid))]


def recorded_cells(current: Iterable[RunEntry]) -> list[GridCell]:
    """A cell for each current run that a sweep made, or that has a friction and a speed."""
    return [_run_cell(run) for run in current if run.cell or {"mu", "speed_kph"} <= run.tags.keys()]


class PeakCache:
    """The largest magnitude of a channel in each run, kept until the run's manifest changes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stamps: dict[tuple[str, str], str] = {}
        self._peaks: dict[tuple[str, str], float | None] = {}

    def fill(self, cells: Iterable[GridCell], channel: str) -> int:
        """Set as many peaks as one request has time for, and return how many are left."""
        deadline, pending = time.monotonic() + _PEAKS_BUDGET_S, 0
        for cell in cells:
            if cell.run is None:
                continue
            key, stamp = (cell.run, channel), file_stamp(self._workspace.logs / cell.run / MANIFEST)
            if self._stamps.get(key) != stamp:
                if time.monotonic() > deadline:
                    pending += 1
                    continue
                self._peaks[key], self._stamps[key] = self._read(cell.run, channel), stamp
            cell.peak = self._peaks[key]
        return pending

    def _read(self, run: str, channel: str) -> float | None:
        with suppress(SimlogError):
            if series := read_signals(self._workspace.reader(run), [channel]).series.get(channel):
                return float(np.abs(series.known().values).max())
        return None
