"""Where each cell of a grid stands in a logs folder."""

import math
import re
from collections import Counter, abc
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xxhash

from simlog.logger.fs.atomic import replacing
from simlog.logger.runs.current import superseded
from simlog.logger.runs.inputs import Input
from simlog.logger.runs.versions import UNKNOWN
from simlog.logger.store.manifests import entries, read_header, read_manifest
from simlog.scenarios.grid.cells import Cell, GridLike, expand, spell
from simlog.scenarios.plugins import explain
from simlog.scenarios.simulators import Parameters, Simulator, get_simulator
from simlog.scenarios.sweep.named_files import NamedFiles
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.progress import Notify, quiet
from simlog.schemas.run import RunHeader, RunManifest
from simlog.schemas.tags import TagValue, tag_key

FAILURES = ".failed"
_SIMULATOR = "simulator: "
WRITTEN = "written"
"""The entry in a manifest's details that tells whether its files have been touched."""
_MAX_GROUPS, _SPANS = 20, 10
SWEPT = re.compile(r"[0-9a-f]+-[0-9a-f]{12}")
"""The form of `run_id`."""

State = Literal["done", "rejected", "failed", "waiting"]
Versions = dict[str, str]


@dataclass(slots=True)
class CellStatus:
    cell: Cell
    state: State
    run: str | None = None
    """The id that the cell's run has, or will have. None if the cell cannot be laid out."""
    reason: str = ""
    outcome: TagValue | None = None


@dataclass
class SweepStatus:
    """Each cell of a grid, in order, with its state and run."""

    cells: list[CellStatus]
    driven: int = 0
    """How many runs the sweep that returned this has stored."""

    def counts(self) -> dict[str, int]:
        """`planned` is all cells, and the sum of the other counts."""
        return _count(self.cells)

    def by(self, name: str) -> dict[str, dict[str, int]]:
        """Counts for each value of a parameter, or for spans where it has many values."""
        groups: dict[Any, list[CellStatus]] = {}
        for status in self.cells:
            if name in status.cell:
                groups.setdefault(tag_key(status.cell[name]), []).append(status)
        keys = sorted(groups)
        width = 1 if len(keys) <= _MAX_GROUPS else math.ceil(len(keys) / _SPANS)
        counts = {}
        for start in range(0, len(keys), width):
            span = keys[start : start + width]
            ends = dict.fromkeys(spell(groups[key][0].cell[name]) for key in (span[0], span[-1]))
            counts[" to ".join(ends)] = _count(status for key in span for status in groups[key])
        if counts and (rest := [status for status in self.cells if name not in status.cell]):
            counts["-"] = _count(rest)
        return counts

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        cells = [
            {
                "id": status.cell.id,
                "state": status.state,
                "run": status.run if status.state in ("done", "rejected") else None,
                "outcome": status.outcome,
                "reason": status.reason or None,
                "parameters": status.cell.tags,
            }
            for status in self.cells
        ]
        by = {name: self.by(name) for name in ("mu", "speed_kph")}
        return {**self.counts(), "driven": self.driven, "by": by, "cells": cells}


def _count(cells: Iterable[CellStatus]) -> dict[str, int]:
    states: Counter[str] = Counter(status.state for status in cells)
    counts = {state: states[state] for state in ("done", "failed", "rejected", "waiting")}
    return {"planned": states.total(), **counts}


def sweep_status(
    specs: GridLike | Sequence[GridLike],
    logs: str | Path = "logs",
    simulator: str | Simulator = "builtin",
    *,
    notify: Notify = quiet,
) -> SweepStatus:
    """Where each cell stands, for the car, maneuver and simulator as they are now."""
    index = CellIndex(Path(logs), get_simulator(simulator))
    statuses = []
    for cell in index.validate(expand(specs, notify)):
        status = index.look_up(cell)
        if status.state in ("done", "rejected") and index.successor(status):
            reason = "a newer run with the same `car` tag supersedes its run."
            status = CellStatus(cell, "waiting", status.run, reason)
        statuses.append(status)
    return SweepStatus(statuses)


class CellIndex:
    """Finds each cell's run or failure in a logs folder. Runs are the only record of success."""

    def __init__(self, logs: Path, simulator: Simulator) -> None:
        self.logs = logs
        self.files = NamedFiles(logs)
        self._simulator = simulator
        self._mappings: dict[bytes, Mapping] = {}
        self.names_files = False
        """Whether a cell that was looked up has a car or another input that can be edited."""
        self.has_failures = (logs / FAILURES).is_dir()
        self._inputs: dict[object, Versions] = {}
        self._runs = RunsByCell(logs)

    def validate(self, cells: list[Cell]) -> list[Cell]:
        """Refuse a grid whose tags would not be true."""
        for cell in cells:
            try:
                self._simulator.validate(cell.parameters)
            except Exception as error:
                problem, _, remedy = explain(error).partition("\n")
                raise SimlogError(
                    f"the cell {cell.describe()}: {problem}", remedy or "Fix the grid."
                ) from error
        self.files.refuse_name_clashes(cells)
        return cells

    def look_up(self, cell: Cell) -> CellStatus:
        parameters = cell.parameters
        try:
            name = run_id(cell.id, parameters, self._simulator)
            versions = self._versions(parameters)
        except Exception as error:
            return CellStatus(cell, "failed", reason=explain(error))
        status, stored = self._stored(cell, name)
        if stored and any(
            v not in (versions.get(t, v), UNKNOWN) for t, v in stored.versions.items()
        ):
            name = run_id(cell.id, parameters, self._simulator, versions)
            status, stored = self._stored(cell, name)
        if stored:
            return status
        if failure := read_failure(self._failure_path(name)):
            status.state, status.reason = "failed", failure.reason
        return status

    def _stored(self, cell: Cell, name: str) -> tuple[CellStatus, RunManifest | None]:
        if name in self._runs.by_name.get(cell.id, ()):
            return run_status(cell, self.logs / name, self._mappings)
        return CellStatus(cell, "waiting", name), None

    def _versions(self, parameters: Parameters) -> Versions:
        """Cells that name the same things have the same inputs, which are read once."""
        names = tuple(item for item in parameters.items() if isinstance(item[1], str))
        if names not in self._inputs:
            inputs = self._simulator.inputs(parameters)
            self.names_files |= any(given.editable for given in inputs.values())
            self._inputs[names] = versions_of(inputs)
        return self._inputs[names]

    def successor(self, status: CellStatus) -> RunHeader | None:
        """The run that datasets would take in the place of this cell's run, if there is one."""
        own, cell = str(status.run), status.cell.id
        names = {own, *self._runs.of(cell)}
        if len(names) == 1:
            return None
        from simlog.logger.store.reader import RunReader

        runs = []
        for name in names:
            with suppress(DamagedRunError):
                manifest = read_manifest(self.logs / name, self._mappings)
                RunReader(self.logs / name, manifest).verify()
                runs.append(manifest)
        return superseded(runs).get(own)

    def record_failure(self, status: CellStatus, trace: str = "") -> None:
        """Keep a failure for `status`, or forget it once the cell has its run.

        That of a cell which cannot be laid out is kept for `Attempts` alone.
        """
        unplanned = self._failure_path(f"{status.cell.id}-unplanned")
        path = unplanned if status.run is None else self._failure_path(status.run)
        with suppress(OSError):  # The sweep's own result still names the failure.
            if status.run is not None:
                unplanned.unlink(missing_ok=True)
            if status.state != "failed":
                path.unlink()
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                about = f"{status.cell.describe()}\n{_SIMULATOR}{self._simulator.name}"
                temporary.write_text(f"{status.reason}\n\n{about}\n{trace}", "utf-8", "replace")

    def _failure_path(self, name: str) -> Path:
        return self.logs / FAILURES / f"{name}.txt"


class RunsByCell:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self.by_name: dict[str, list[str]] = {}
        """By cell, the runs whose names start with its id."""
        for name in entries(logs):
            self.by_name.setdefault(cell_of(name), []).append(name)

    def of(self, cell: str) -> set[str]:
        return {*self.by_name.get(cell, ()), *self._others.get(cell, ())}

    @cached_property
    def _others(self) -> dict[str, list[str]]:
        """By cell, the runs whose names do not tell it: imported results, and renamed folders."""
        found: dict[str, list[str]] = {}
        for names in self.by_name.values():
            for name in names:
                if not SWEPT.fullmatch(name) and not name.startswith("."):
                    with suppress(DamagedRunError):
                        if cell := read_header(self._logs / name).cell:
                            found.setdefault(cell, []).append(name)
        return found


def run_id(
    cell: str, parameters: Parameters, simulator: Simulator, versions: Versions | None = None
) -> str:
    """The cell's id, then a hash of the simulator and of all else that shapes the run.

    `versions` tell two runs apart whose inputs differ in what the fingerprint does not cover.
    """
    shape = f"{simulator.name} {simulator.fingerprint(parameters)}"
    if versions:
        shape += f" {sorted(versions.items())}"
    return f"{cell}-{xxhash.xxh3_64_hexdigest(shape.encode())[:12]}"


def versions_of(inputs: abc.Mapping[str, Input]) -> Versions:
    return {tag: given.version for tag, given in inputs.items()}


def cell_of(run: str) -> str:
    return run.partition("-")[0]


class Failure(NamedTuple):
    reason: str
    simulator: str
    """simlog 0.1 did not store it."""


def read_failure(path: Path) -> Failure | None:
    """What `record_failure` has written."""
    with suppress(OSError):
        reason, _, rest = path.read_text("utf-8", "replace").partition("\n\n")
        return Failure(reason, rest.partition(f"\n{_SIMULATOR}")[2].partition("\n")[0])
    return None


def run_status(
    cell: Cell, folder: Path, mappings: dict[bytes, Mapping] | None = None
) -> tuple[CellStatus, RunManifest | None]:
    """A damaged run leaves its cell waiting, and has no manifest."""
    try:
        manifest = intact_manifest(folder, mappings)
    except DamagedRunError as error:
        reason = f"its run is damaged: {error.problem}"
        return CellStatus(cell, "waiting", folder.name, reason), None
    return stored_status(cell, manifest), manifest


def stored_status(cell: Cell, manifest: RunManifest) -> CellStatus:
    reason = manifest.state.rejection
    state: State = "rejected" if reason else "done"
    return CellStatus(cell, state, manifest.id, reason or "", manifest.tags.get("outcome"))


def files_stamp(folder: Path) -> str:
    """A hash of the names, sizes and times of a run's Parquet files."""
    files = sorted(
        (path.parent.name, path.name, (stat := path.stat()).st_size, stat.st_mtime_ns)
        for path in folder.glob("streams/*/*.parquet")
    )
    return xxhash.xxh3_64_hexdigest(repr(files).encode())


def intact_manifest(folder: Path, mappings: dict[bytes, Mapping] | None = None) -> RunManifest:
    """Files that were touched or copied since the sweep wrote them are read and checksummed."""
    manifest = read_manifest(folder, mappings)
    if manifest.details.get(WRITTEN) != files_stamp(folder):
        from simlog.logger.store.reader import RunReader

        RunReader(folder, manifest).verify(pages=True)
    return manifest
