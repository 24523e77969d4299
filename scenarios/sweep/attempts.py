"""Each cell's last run or failure, for a reader that does not have the sweep's simulator."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from simlog.logger.runs.current import recency
from simlog.logger.store.manifests import read_header
from simlog.scenarios.grid.cells import Cell
from simlog.scenarios.sweep.status import (
    FAILURES,
    CellStatus,
    RunsByCell,
    SweepStatus,
    cell_of,
    read_failure,
    run_status,
)
from simlog.schemas.errors import DamagedRunError


class _Attempt(NamedTuple):
    time_s: float
    simulator: str
    run: str
    failure: str | None = None


class Attempts:
    """Unlike `sweep_status`, this cannot tell that a run is out of date."""

    def __init__(self, cells: Sequence[Cell], logs: Path) -> None:
        self._cells, self._logs = cells, logs
        found: dict[str, list[_Attempt]] = {cell.id: [] for cell in cells}
        runs = RunsByCell(logs)
        for cell, attempts in found.items():
            attempts += map(self._run, runs.of(cell))
        for path in (logs / FAILURES).glob("*.txt"):
            if cell_of(path.stem) in found and (failure := read_failure(path)):
                with suppress(OSError):
                    time_s = path.stat().st_mtime
                    attempt = _Attempt(time_s, failure.simulator, path.stem, failure.reason)
                    found[cell_of(path.stem)].append(attempt)
        self._last = {
            cell: max(attempts, key=lambda attempt: attempt.time_s)
            for cell, attempts in found.items()
            if attempts
        }

    def _run(self, name: str) -> _Attempt:
        try:
            header = read_header(self._logs / name)
        except DamagedRunError:
            return _Attempt(0, "", name)
        return _Attempt(recency(header)[0].timestamp(), header.source, name)

    def last_simulator(self) -> str | None:
        """Of the most recent attempt that names one."""
        named = [attempt[:2] for attempt in self._last.values() if attempt.simulator]
        return max(named)[1] if named else None

    def status(self) -> SweepStatus:
        return SweepStatus([self._status(cell) for cell in self._cells])

    def _status(self, cell: Cell) -> CellStatus:
        if (last := self._last.get(cell.id)) is None:
            return CellStatus(cell, "waiting")
        if last.failure is not None:
            return CellStatus(cell, "failed", last.run, last.failure)
        return run_status(cell, self._logs / last.run)[0]
