"""The routes of the Grids view: each cell's state and run, and the values that colour it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from simlog.logger.analysis.labels import CRITERIA, FIGURES
from simlog.scenarios.grid.cells import Cell, expand
from simlog.schemas.channels import AnyChannelName
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import TagValue
from simlog.viewer.browse.catalog import RunEntry
from simlog.viewer.browse.stamps import file_stamp, files_stamp
from simlog.viewer.browse.workspace import Workspace, links_in, require_inside

if TYPE_CHECKING:
    from simlog.scenarios.sweep.status import SweepStatus

_MAX_CELLS = 100_000
Simulators = Literal["", "builtin", "other"]
"""Whose status a grid shows. The default is that of whichever simulator drove it last."""


@dataclass
class GridCell:
    tags: dict[str, TagValue]
    state: str
    run: str | None = None
    reason: str = ""
    incident: bool = False


def grid(
    workspace: Workspace,
    name: str = "",
    sim: Simulators = "",
    peak: AnyChannelName | None = None,
    figure: str | None = None,
) -> dict[str, Any]:
    """`pending` counts the values that are not read yet. The page asks again until it is zero."""
    if name:
        path = workspace.path("grids", name)
        status, sim, note = _status(path, workspace.logs, sim, grid_stamp(workspace, path))
        cells = _planned_cells(workspace, status)
    else:
        cells, note = recorded_cells(workspace.catalog.current()), ""
    entries = [entry for cell in cells if (entry := workspace.catalog.get(cell.run))]
    values, pending = workspace.run_values.read(entries, peak, figure)
    return {
        "cells": cells,
        "sim": sim,
        "note": note,
        "values": values,
        "pending": pending,
        "custom": sorted({name for entry in entries for name in entry.header.mapping.custom}),
        "figures": {key: list(label) for key, label in FIGURES.items()},
        "criteria": {key: list(label) for key, label in CRITERIA.items()},
    }


def recorded_cells(current: Iterable[RunEntry]) -> list[GridCell]:
    """A cell for each current run that a sweep made, or that has a friction and a speed."""
    axes = {"mu", "speed_kph"}
    return [_run_cell(run) for run in current if run.header.cell or axes <= run.header.tags.keys()]


def _run_cell(entry: RunEntry) -> GridCell:
    run, state = entry.header, entry.header.state
    if entry.error:
        return GridCell(run.tags, "damaged", run.id, entry.error)
    if state.rejection:
        return GridCell(run.tags, "rejected", run.id, state.rejection)
    return GridCell(run.tags, "done", run.id, incident=state.incident)


def _planned_cells(workspace: Workspace, status: "SweepStatus") -> list[GridCell]:
    cells = []
    for one in status.cells:
        run = one.run if one.state in ("done", "rejected") else None
        entry = workspace.catalog.get(run)
        incident = one.state == "done" and entry is not None and entry.header.state.incident
        cells.append(GridCell(one.cell.tags, one.state, run, one.reason, incident))
    return cells


def grid_stamp(workspace: Workspace, path: Path) -> str:
    """Of all that decides a grid's status: its file, the files that it names, runs and failures."""
    from simlog.scenarios.sweep.status import FAILURES

    workspace.catalog.entries()
    _, named = _expand(path, file_stamp(path))
    return f"{workspace.catalog.version} {files_stamp([path, workspace.logs / FAILURES, *named])}"


@lru_cache(maxsize=4)
def _expand(path: Path, stamp: str) -> tuple[list[Cell], list[str]]:
    """The cells, and the files that they name."""
    if len(cells := expand(path)) > _MAX_CELLS:
        raise SimlogError(
            f"{path} has {len(cells):,} cells, and the viewer draws {_MAX_CELLS:,}.",
            "Use `simlog scenarios status`.",
        )
    texts = {v for cell in cells for v in cell.parameters.values() if isinstance(v, str)}
    return cells, sorted(text for text in texts if Path(text).is_absolute())


@lru_cache(maxsize=4)
def _status(
    path: Path, logs: Path, sim: Simulators, stamp: str
) -> tuple["SweepStatus", Simulators, str]:
    """The status, whose it is, and why it is not that of `simlog scenarios status`, if so.

    Only the built-in simulator can be asked: another needs its options, or a plugin's code.
    """
    from simlog.scenarios.sweep.attempts import Attempts
    from simlog.scenarios.sweep.status import FAILURES, sweep_status

    require_inside([logs / FAILURES, *links_in(logs / FAILURES)], [logs])
    attempts = Attempts(_expand(path, file_stamp(path))[0], logs)
    last, refusal = attempts.last_simulator(), ""
    if sim == "builtin" or (not sim and last in (None, "builtin")):
        try:
            return sweep_status(path, logs), "builtin", ""
        except SimlogError as error:
            if sim or last is None:
                raise
            refusal = f"Without your plugins, {error.problem} "
    note = (
        f"{refusal}Each cell shows its last attempt. `simlog scenarios status`, with the options "
        "of its sweep, also tells whether that is out of date."
    )
    return attempts.status(), "other", note
