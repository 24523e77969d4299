"""The routes of the Runs view."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.logger.runs.run import Run
from simlog.logger.signals.series import offered_channels
from simlog.schemas.errors import SimlogError
from simlog.viewer.browse.frames import encoded_frame
from simlog.viewer.browse.loader import plottable_units
from simlog.viewer.browse.plots import MAX_POSITION, Axis, EpisodePlot
from simlog.viewer.browse.stream_times import StreamTimes
from simlog.viewer.errors import RunBusyError
from simlog.viewer.routes.queries import (
    Count,
    FrameQuery,
    Query,
    RunQuery,
    parse_query,
    workspace_of,
)
from simlog.viewer.routes.responses import OrjsonResponse, image_response

Position = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_POSITION, le=MAX_POSITION)]
"""Seconds or metres from the start of the episode."""


class SearchQuery(Query):
    q: str = ""
    status: str = ""
    stream: str = ""
    count: Count = 100


class PlotQuery(RunQuery):
    episode: Count | None = None
    by: Axis = "time"


class WindowQuery(PlotQuery):
    start: Position | None = None
    end: Position | None = None


class LinesQuery(WindowQuery):
    name: list[str]
    width: int = Field(1000, ge=2, le=8000)


class MomentQuery(PlotQuery):
    name: list[str]
    at: Position = 0
    t_ns: int | None = Field(None, gt=-(2**62), lt=2**62)
    seconds: Position | None = None
    step: int = Field(0, ge=-(10**9), le=10**9)


class MarkQuery(PlotQuery):
    episode: Count
    start: Position
    end: Position
    reason: str = ""


class UnmarkQuery(RunQuery):
    number: Count


def _plot(request: Request, query: PlotQuery, names: Sequence[str] = ()) -> EpisodePlot:
    return EpisodePlot(workspace_of(request).loader(query.run), query.episode, query.by, names)


def search(request: Request) -> Response:
    query = parse_query(request, SearchQuery)
    catalog = workspace_of(request).catalog
    return OrjsonResponse(catalog.search(query.q, query.status, query.stream, query.count))


def describe(request: Request) -> Response:
    reader = workspace_of(request).loader(parse_query(request, RunQuery).run).reader
    manifest = reader.manifest
    keys = {"id", "status", "source", "created", "tags", "notes", "model_driven"}
    description = manifest.model_dump(mode="json", include=keys) | {
        "streams": {
            name: info.model_dump(include={"rows", "lost", "losses"})
            for name, info in manifest.streams.items()
        },
        "units": plottable_units(reader),
        "by_row": StreamTimes(reader).by_row,
        "file": manifest.details.get("name"),
        "drive": manifest.details.get("drive"),
        "frames": "frame" in offered_channels(manifest.mapping),
    }
    return OrjsonResponse(description)


def lines(request: Request) -> Response:
    query = parse_query(request, LinesQuery, name=request.query_params.getlist("name"))
    plot = _plot(request, query, query.name)
    return OrjsonResponse(plot.lines(query.start, query.end, query.width))


def paths(request: Request) -> Response:
    query = parse_query(request, WindowQuery)
    return OrjsonResponse(_plot(request, query).paths(query.start, query.end))


def moment(request: Request) -> Response:
    query = parse_query(request, MomentQuery, name=request.query_params.getlist("name"))
    plot = _plot(request, query, query.name)
    if query.seconds is not None:
        t_ns = plot.start_ns + round(query.seconds * 1e9)
    elif query.t_ns is not None:
        t_ns = query.t_ns
    else:
        t_ns = int(plot.times([query.at])[0])
    return OrjsonResponse(plot.moment(t_ns, query.step))


def findings(request: Request) -> Response:
    return OrjsonResponse(_plot(request, parse_query(request, PlotQuery)).findings())


def frame(request: Request) -> Response:
    query = parse_query(request, FrameQuery)
    return image_response(encoded_frame(workspace_of(request).loader(query.run), query.row))


@contextmanager
def _editing(request: Request, run_id: str) -> Iterator[Run]:
    run = Run(workspace_of(request).loader(run_id).reader.folder)
    try:
        yield run
    except SimlogError as error:
        if type(error) is SimlogError:  # Only a locked run raises no more specific class.
            raise RunBusyError(error.problem, error.remedy) from None
        raise


def mark(request: Request) -> Response:
    query = parse_query(request, MarkQuery)
    plot = _plot(request, query)
    start_s, end_s = ((plot.times([query.start, query.end]) - plot.start_ns) / 1e9).tolist()
    with _editing(request, query.run) as run:
        added = run.mark(max(start_s, 0), end_s, query.episode, query.reason)
    return OrjsonResponse(added.model_dump())


def unmark(request: Request) -> Response:
    query = parse_query(request, UnmarkQuery)
    with _editing(request, query.run) as run:
        run.unmark(query.number)
    return OrjsonResponse({})


ROUTES = [
    Route("/runs", search),
    Route("/run", describe),
    Route("/lines", lines),
    Route("/paths", paths),
    Route("/moment", moment),
    Route("/findings", findings),
    Route("/frame", frame),
    Route("/mark", mark, methods=["POST"]),
    Route("/unmark", unmark, methods=["POST"]),
]
