"""The ASGI application: the API under /api, and the page's files at the root."""

import mimetypes
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.routes import datasets, driving, edits, grids, index, runs, training
from simlog.viewer.routes.requests import route
from simlog.viewer.routes.responses import ERROR_HANDLERS
from simlog.viewer.security import SecurityMiddleware

STATIC = Path(__file__).parent / "static"
_API = [
    route("/index", index.index),
    WebSocketRoute("/changes", index.watch),
    route("/runs", runs.search),
    route("/run", runs.describe),
    route("/lines", runs.lines),
    route("/paths", runs.paths),
    route("/moment", runs.moment),
    route("/findings", runs.findings),
    route("/frame", runs.frame),
    route("/laps", runs.laps),
    route("/comparison", runs.comparison),
    route("/mark", edits.mark, "POST"),
    route("/unmark", edits.unmark, "POST"),
    route("/fix", edits.fix, "POST"),
    route("/waive", edits.waive, "POST"),
    route("/grid", grids.grid),
    route("/dataset", datasets.describe),
    route("/spread", datasets.spread),
    route("/sheet", datasets.contact_sheet),
    route("/model", training.describe),
    route("/model-plot", training.evaluation_plot),
    route("/input", driving.model_input),
    route("/saliency", driving.saliency),
]


def create_application(workspace: Workspace, token: str | None) -> ASGIApp:
    # Windows takes these from a registry that is often wrong, and a browser then refuses the files.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/javascript", ".mjs")
    mimetypes.add_type("text/css", ".css")
    routes = [
        Mount("/api", routes=_API),
        WebSocketRoute("/{path:path}", WebSocket.close),  # StaticFiles cannot refuse a websocket.
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    application = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    application.state.workspace = workspace
    # Outside Starlette's own middleware, so that a response to a crash has the headers too.
    return SecurityMiddleware(application, token)
