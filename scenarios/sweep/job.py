"""A worker's part in a sweep: drive one cell, check it and store it."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from simlog.logger.fs.atomic import disk_errors, rename
from simlog.logger.runs.inputs import store_inputs
from simlog.logger.store.manifests import read_manifest
from simlog.logger.workers import Finished
from simlog.scenarios.maneuvers import MANEUVERS
from simlog.scenarios.plugins import explain
from simlog.scenarios.simulators import Parameters, Simulator, SimulatorLostError
from simlog.scenarios.sweep.status import (
    WRITTEN,
    CellStatus,
    files_stamp,
    intact_manifest,
    run_id,
    stored_status,
    versions_of,
)
from simlog.scenarios.sweep.time_limit import TimeLimit
from simlog.schemas.errors import DamagedRunError, DiskError, SimlogError
from simlog.schemas.mapping import CLOCKS, TimeSource, clock_column
from simlog.schemas.run import RunManifest
from simlog.schemas.state import REJECTED
from simlog.schemas.tags import clean_tags

if TYPE_CHECKING:
    from simlog.logger.store.reader import RunReader

REPLACED = ".replaced"


class Driven(NamedTuple):
    """What became of a cell that was handed to a worker."""

    status: CellStatus
    stored: bool = False
    """Whether it got a new run."""
    trace: str = ""


class CellJob:
    """Sent to each worker, with the maneuvers that the user has registered."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._maneuvers = dict(MANEUVERS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        MANEUVERS.update(self._maneuvers)

    def __call__(
        self,
        logs: Path,
        limit: TimeLimit,
        requested: CellStatus,
        parameters: Parameters | None = None,
    ) -> Driven:
        """Give the cell a run in `logs`. `parameters` may name copies of its files."""
        from simlog.logger.runs.staged import StagedRun
        from simlog.logger.runs.tag_check import check_tags

        cell, name, simulator = requested.cell, str(requested.run), self._simulator
        # Another sweep may have got there first.
        if requested.state != "rejected" and (stored := _stored(logs / name)):
            return Driven(stored_status(cell, stored))
        parameters = parameters or cell.parameters
        inputs = simulator.inputs(parameters)
        choices = (None, versions_of(inputs))
        if not any(run_id(cell.id, parameters, simulator, each) == name for each in choices):
            raise SimlogError(
                "its car, maneuver or simulator is not the one that the sweep began with.",
                "Run the sweep again. On a cluster, install the same simlog on every worker.",
            )

        def review(reader: "RunReader") -> None:
            _complete_mapping(reader)
            manifest.tags = {"outcome": "ok"} | clean_tags(manifest.tags) | cell_tags
            _keep_edits(reader, logs / name, retried=requested.state == "rejected")
            check_tags(reader, parameters, simulator)
            with disk_errors(logs):
                store_inputs(reader.folder, manifest, inputs)
            make_room(reader, logs, requested)

        manifest = RunManifest(source=simulator.name, simulated=True, cell=cell.id, tags=cell.tags)
        cell_tags = dict(manifest.tags)
        with StagedRun(logs, manifest) as staged:
            with limit.driving(name):
                simulator.drive(parameters, staged)
            run = staged.commit(name, review=review)
            return Driven(stored_status(cell, run.manifest), stored=True)


def outcome(finished: Finished[CellStatus, Driven], limit: TimeLimit) -> Driven:
    if finished.error is None:
        return finished.result()
    if hung_at := limit.stack(str(finished.item.run)):
        return failed(finished.item, limit.error(), hung_at)
    return failed(finished.item, finished.error, finished.trace)


def failed(requested: CellStatus, error: Exception, trace: str) -> Driven:
    """A failed cell. An error that would fail all the others too is raised."""
    if isinstance(error, DiskError | SimulatorLostError):
        raise error
    return Driven(CellStatus(requested.cell, "failed", requested.run, explain(error)), trace=trace)


def make_room(reader: "RunReader", logs: Path, requested: CellStatus) -> None:
    """Stamp a new run's files, and move a damaged or rejected run out of its way.

    That one goes to a hidden folder: it may be a person's only drive.
    """
    reader.manifest.details[WRITTEN] = files_stamp(reader.folder)
    folder = logs / str(requested.run)
    # In this order, so that a run which another sweep stores just now is left alone.
    if folder.exists() and (requested.state == "rejected" or not _stored(folder)):
        with disk_errors(logs), suppress(FileNotFoundError):
            (logs / REPLACED).mkdir(exist_ok=True)
            rename(folder, logs / REPLACED / f"{folder.name}-{uuid.uuid4().hex[:8]}")


def _stored(folder: Path) -> RunManifest | None:
    with suppress(DamagedRunError):
        return intact_manifest(folder)
    return None


def _keep_edits(reader: "RunReader", folder: Path, retried: bool) -> None:
    """Give a new drive the user's work on the damaged or rejected run in `folder`, if any."""
    from simlog.logger.runs.edits import replay
    from simlog.logger.runs.finishing import settle

    manifest = reader.manifest
    try:
        earlier = read_manifest(folder)
    except DamagedRunError:
        return
    manifest.name = earlier.name
    if retried:  # The new drive is judged afresh.
        earlier.tags.pop(REJECTED, None)
    replay(reader, earlier)
    if _footers(earlier) == _footers(manifest):  # They hold each column's size and range.
        manifest.tags |= earlier.tags
        manifest.mapping, manifest.marks = earlier.mapping, earlier.marks
        manifest.waived = earlier.waived
    elif earlier.marks or earlier.waived:
        manifest.notes.append(
            f"The marks and waivers of this cell's earlier drive stay with it, in {REPLACED}."
        )
    settle(reader, strict=False)


def _footers(manifest: RunManifest) -> dict[str, dict[int, int]]:
    return {name: info.footers for name, info in manifest.streams.items()}


def _complete_mapping(reader: "RunReader") -> None:
    """Where a simulator gives no mapping, columns with the names of channels are those channels."""
    from simlog.logger.runs.finishing import settle
    from simlog.logger.signals.by_name import map_by_name
    from simlog.logger.signals.fields import bindings

    manifest = reader.manifest
    streams = [name for name, info in manifest.streams.items() if info.rows]
    if not streams:
        raise SimlogError(f"{manifest.source} gave no data.", "Call run.write in drive.")
    if manifest.mapping.channels:
        return
    manifest.mapping = mapping = manifest.mapping.model_copy(deep=True)
    for stream in streams:
        map_by_name(manifest, stream, reader.schema(stream))
    for binding in bindings(reader):
        columns = reader.columns(binding.stream)
        if mapping.time is None and not any(clock_column(clock) in columns for clock in CLOCKS):
            if "t_ns" not in columns:
                raise SimlogError(f'stream "{binding.stream}" has no time.', "Add a column t_ns.")
            mapping.time = TimeSource(source="t_ns")
    settle(reader, strict=True)
