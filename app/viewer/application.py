"""The ASGI application: the API under /api, and the page's files at the root."""

import mimetypes
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.overview import PeakCache
from simlog.viewer.routes import datasets, driving, grids, index, runs, training
from simlog.viewer.routes.responses import ERROR_HANDLERS
from simlog.viewer.security import SecurityMiddleware

STATIC = Path(__file__).parent / "static"


def create_application(workspace: Workspace, token: str | None) -> ASGIApp:
    # Windows takes these from a registry that is often wrong, and a browser then refuses the files.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    modules = (index, runs, grids, datasets, training, driving)
    routes = [
        Mount("/api", routes=[route for module in modules for route in module.ROUTES]),
        WebSocketRoute("/{path:path}", WebSocket.close),  # StaticFiles cannot refuse a websocket.
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    application = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    application.state.workspace = workspace
    application.state.peaks = PeakCache(workspace)
    # Outside Starlette's own middleware, so that a response to a crash has the headers too.
    return SecurityMiddleware(application, token)
