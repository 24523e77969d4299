"""The routes that read runs."""

import threading
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from simlog.logger.runs.finishing import recover
from simlog.logger.signals.series import offered_channels
from simlog.schemas.car import MAX_MU
from simlog.schemas.errors import RunBusyError
from simlog.viewer.browse import comparisons
from simlog.viewer.browse.catalog import run_title
from simlog.viewer.browse.frames import encoded_frame
from simlog.viewer.browse.laps import aligned_lap, laps_of
from simlog.viewer.browse.loader import plottable_units
from simlog.viewer.browse.plots import MAX_POSITION, Axis, EpisodePlot
from simlog.viewer.browse.stamps import file_stamp, folder_stamp
from simlog.viewer.browse.stream_times import StreamTimes
from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.routes.requests import Count, Query

Position = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_POSITION, le=MAX_POSITION)]
"""Seconds or metres from the start of the episode or lap."""


class PlotQuery(Query):
    """Which part of a run is plotted, on which axis, and what is drawn over it."""

    run: str
    episode: Annotated[int, Field(ge=-1, le=10**9)] | None = None
    """-1 is the newest."""
    by: Axis = "time"
    lap: Count | None = None
    reference: Count | None = None
    """The lap along which distance is measured, and against which time is lost."""
    compare: Annotated[str, Field(pattern="^(fix|model|car):")] | None = None
    """`fix:`, with the finding to confirm if any, `model:NAME` or `car:FILE`."""
    mu: Annotated[float, Field(gt=0, le=MAX_MU)] | None = None
    """The friction of a car's replay."""


def plot_of(workspace: Workspace, query: PlotQuery, names: list[str] | None = None) -> EpisodePlot:
    lap = None
    if query.lap is not None:
        reference = query.lap if query.reference is None else query.reference
        lap = aligned_lap(*_ended(workspace, query.run), query.lap, reference)
    derived = _comparison(workspace, query).series if names and query.compare else {}
    loader = workspace.loader(query.run)
    return EpisodePlot(loader, query.episode, query.by, names or (), lap, derived)


def _ended(workspace: Workspace, run: str) -> tuple[Path, str]:
    """The folder and stamp of a run, for work that would take too long to repeat as it grows."""
    reader = workspace.loader(run).reader
    if reader.live:
        raise RunBusyError(f"run {reader.manifest.label} is being recorded.", "Wait for its end.")
    return reader.folder, reader.stamp


@lru_cache(maxsize=64)
def _lock(run: str, compare: str | None) -> threading.Lock:
    """The plots, the cursor and the legend ask at once, and one of them does the work."""
    return threading.Lock()


def _comparison(workspace: Workspace, query: PlotQuery) -> comparisons.Comparison:
    folder, stamp = _ended(workspace, query.run)
    kind, _, name = (query.compare or "fix:").partition(":")
    with _lock(query.run, query.compare):
        if kind == "model":
            model = workspace.path("models", name)
            return comparisons.model_predictions(folder, stamp + folder_stamp(model), model)
        if kind == "car":
            car = workspace.path("cars", name)
            return comparisons.car_replay(folder, stamp + file_stamp(car), car, query.mu)
        return comparisons.offered_fix(folder, stamp, name)


def search(
    workspace: Workspace, q: str = "", status: str = "", stream: str = "", count: Count = 100
) -> dict[str, Any]:
    return workspace.catalog.search(q, status, stream, count)


def describe(workspace: Workspace, run: str) -> dict[str, Any]:
    reader = workspace.loader(run).reader
    manifest = reader.manifest
    keys = {"id", "name", "source", "created", "tags", "notes", "model_driven"}
    return manifest.model_dump(mode="json", include=keys) | {
        "title": run_title(manifest),
        "status": recover(reader.folder) if reader.live else manifest.status,
        "live": reader.live,
        "streams": {
            name: info.model_dump(include={"rows", "lost", "losses"})
            for name, info in manifest.streams.items()
        },
        "units": plottable_units(reader),
        "custom": [name for name, entry in manifest.mapping.custom.items() if entry],
        "by_row": StreamTimes(reader).by_row,
        "drive": manifest.details.get("drive"),
        "frames": "frame" in offered_channels(manifest.mapping),
    }


def lines(
    workspace: Workspace,
    query: PlotQuery,
    name: list[str],
    start: Position | None = None,
    end: Position | None = None,
    width: Annotated[int, Field(ge=2, le=8000)] = 1000,
) -> dict[str, Any]:
    return plot_of(workspace, query, name).lines(start, end, width)


def paths(
    workspace: Workspace,
    query: PlotQuery,
    start: Position | None = None,
    end: Position | None = None,
) -> dict[str, Any]:
    return plot_of(workspace, query).paths(start, end)


def moment(
    workspace: Workspace,
    query: PlotQuery,
    name: list[str],
    at: Position = 0,
    t_ns: Annotated[int, Field(gt=-(2**62), lt=2**62)] | None = None,
    seconds: Position | None = None,
    step: Annotated[int, Field(ge=-(10**9), le=10**9)] = 0,
) -> dict[str, Any]:
    plot = plot_of(workspace, query, name)
    if seconds is not None:
        t_ns = plot.start_ns + round(seconds * 1e9)
    elif t_ns is None:
        if not (step or plot.covers(at)):
            return {"at": at, "seconds": None, "values": dict.fromkeys(name)}
        t_ns = int(plot.times([at])[0])
    return plot.moment(t_ns, step)


def findings(workspace: Workspace, query: PlotQuery) -> list[dict[str, Any]]:
    return plot_of(workspace, query).findings()


def laps(workspace: Workspace, run: str) -> dict[str, Any]:
    found, notes = laps_of(*_ended(workspace, run))
    return {"laps": [asdict(lap) for lap in found], "notes": notes}


def comparison(workspace: Workspace, query: PlotQuery) -> dict[str, Any]:
    """What `lines` can draw with this `compare`. `stamp` is the run's, as it was compared."""
    _, stamp = _ended(workspace, query.run)
    found = _comparison(workspace, query)
    described = {"units": found.units, "series": list(found.series), "notes": found.notes}
    return found.details | described | {"stamp": stamp}


def frame(workspace: Workspace, run: str, row: Count) -> bytes:
    return encoded_frame(workspace.loader(run), row)
