"""A worker's part in a sweep: drive one cell, check it and store it."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simlog.logger.fs.atomic import disk_errors, rename
from simlog.logger.runs.inputs import store_inputs
from simlog.logger.store.manifests import read_manifest
from simlog.scenarios.maneuvers import MANEUVERS
from simlog.scenarios.simulators import Simulator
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


class CellJob:
    """Sent to each worker, with the maneuvers that the user has registered.

    `token` is a folder that the sweep made below `logs`. A worker that cannot see it would
    store its runs where nobody looks.
    """

    def __init__(self, simulator: Simulator, logs: Path, token: Path) -> None:
        self._simulator = simulator
        self._logs = logs
        self._token = token
        self.limit = TimeLimit(simulator.timeout_s or Simulator.timeout_s, token)
        self._maneuvers = dict(MANEUVERS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        MANEUVERS.update(self._maneuvers)

    def __call__(self, requested: CellStatus) -> tuple[CellStatus, bool]:
        """The cell's new status, and whether it was driven here."""
        from simlog.logger.runs.staged import StagedRun
        from simlog.logger.runs.tag_check import check_tags

        cell, name, simulator = requested.cell, str(requested.run), self._simulator
        if not self._token.is_dir():
            raise DiskError(
                f"{self._logs}: a worker does not see this folder.",
                "Mount the same storage at the same path on every worker.",
            )
        # Another sweep, or a worker that died just after storing it, may have got there first.
        if requested.state != "rejected" and (stored := self._stored(name)):
            return stored_status(cell, stored), False
        parameters = cell.parameters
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
            _keep_edits(reader, self._logs / name, retried=requested.state == "rejected")
            check_tags(reader, parameters, simulator)
            with disk_errors(self._logs):
                store_inputs(reader.folder, manifest, inputs)
            manifest.details[WRITTEN] = files_stamp(reader.folder)
            # In this order, so that a run which another sweep stores just now is left alone.
            taken = (self._logs / name).exists()
            if taken and (requested.state == "rejected" or not self._stored(name)):
                self._set_aside(name)

        manifest = RunManifest(source=simulator.name, simulated=True, cell=cell.id, tags=cell.tags)
        cell_tags = dict(manifest.tags)
        with StagedRun(self._logs, manifest) as staged:
            with self.limit.driving(name):
                simulator.drive(parameters, staged)
            return stored_status(cell, staged.commit(name, review=review).manifest), True

    def _stored(self, name: str) -> RunManifest | None:
        with suppress(DamagedRunError):
            return intact_manifest(self._logs / name)
        return None

    def _set_aside(self, name: str) -> None:
        """A damaged or rejected run moves to a hidden folder: it may be a person's only drive."""
        with disk_errors(self._logs), suppress(FileNotFoundError):
            (self._logs / REPLACED).mkdir(exist_ok=True)
            rename(self._logs / name, self._logs / REPLACED / f"{name}-{uuid.uuid4().hex[:8]}")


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
