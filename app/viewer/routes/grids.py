"""The route of the Grids view."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.schemas.channels import ChannelName
from simlog.viewer.overview import planned_cells, recorded_cells
from simlog.viewer.routes.queries import Query, parse_query, workspace_of
from simlog.viewer.routes.responses import OrjsonResponse


class GridQuery(Query):
    name: str = ""
    peak: ChannelName | None = None


def grid(request: Request) -> Response:
    """`pending` counts the peaks that are not read yet. The page asks again until it is zero."""
    query, workspace = parse_query(request, GridQuery), workspace_of(request)
    entries = workspace.catalog.current()
    if query.name:
        cells = planned_cells(workspace.path("grids", query.name), entries, workspace.logs)
    else:
        cells = recorded_cells(entries)
    pending = request.app.state.peaks.fill(cells, query.peak) if query.peak else 0
    return OrjsonResponse({"pending": pending, "cells": cells})


ROUTES = [Route("/grid", grid)]
