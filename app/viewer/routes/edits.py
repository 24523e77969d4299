"""The routes that change a run: marks, fixes and waivers.

A request names what the page showed, never a position in a list, which may have changed since.
"""

from pydantic import Json

from simlog.logger.runs.run import Run
from simlog.schemas.errors import NotFoundError, RunBusyError
from simlog.schemas.run import Mark
from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.routes.runs import PlotQuery, Position, plot_of


def _open(workspace: Workspace, run: str) -> Run:
    return Run(workspace.loader(run).reader.folder)


def mark(
    workspace: Workspace, query: PlotQuery, start: Position, end: Position, reason: str = ""
) -> None:
    plot = plot_of(workspace, query)
    if query.episode not in (None, -1, plot.episode):
        raise NotFoundError(f"the run has no episode {query.episode}.", "Open it again.")
    start_s, end_s = ((plot.times([max(start, 0), end]) - plot.episode_start_ns) / 1e9).tolist()
    _open(workspace, query.run).mark(max(start_s, 0), end_s, plot.episode, reason)


def unmark(workspace: Workspace, run: str, mark: Json[Mark], undo: bool = False) -> None:
    with _open(workspace, run).edit() as manifest:
        if undo and mark not in manifest.marks:
            manifest.marks.append(mark)
        elif not undo and mark in manifest.marks:
            manifest.marks.remove(mark)


def fix(workspace: Workspace, run: str, stamp: str, confirm: str = "") -> list[str]:
    """`simlog check --fix`, unless the run has changed since its fix was shown at `stamp`."""
    from simlog.logger.check.runs import fix_runs

    reader = workspace.loader(run).reader
    if reader.stamp != stamp:
        raise RunBusyError("the run has changed since its fix was shown.", "Look at it again.")
    fixed = fix_runs([reader.folder], workspace.logs, confirm=confirm or ())
    return [finding.key for finding in fixed]


def waive(workspace: Workspace, run: str, finding: str, undo: bool = False) -> None:
    from simlog.logger.check import runs

    runs.waive(_open(workspace, run), [finding], "" if undo else "Waived in the viewer.", undo)
