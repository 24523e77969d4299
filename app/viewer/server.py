"""The viewer's web server."""

import logging
import mimetypes
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from simlog.schemas.errors import SimlogError, UsageError, require_extra

DEFAULT_PORT = 8642
STATIC = Path(__file__).parent / "static"


class Viewer:
    """Serves the page at `url`. As a context manager it does so from a background thread.

    Datasets, models and grids are looked for beside `logs`, and in `more`. `port` 0 is any free
    one, and None is the default or else any. A `host` other than loopback needs a `token`.
    """

    def __init__(
        self,
        logs: str | Path = "logs",
        more: Sequence[str | Path] = (),
        *,
        port: int | None = None,
        host: str = "127.0.0.1",
        token: str | None = None,
    ) -> None:
        for module in ("starlette", "uvicorn", "websockets", "orjson"):
            require_extra(module, "viewer")
        import uvicorn
        from starlette.applications import Starlette
        from starlette.routing import Mount
        from starlette.staticfiles import StaticFiles

        from simlog.viewer.browse.workspace import Folders
        from simlog.viewer.routes import changes, driving, runs, training
        from simlog.viewer.security import Guard, is_loopback

        remedy = "Give --token or SIMLOG_VIEW_TOKEN: 16 or more letters, digits, - and _."
        if token is None and not is_loopback(host):
            raise UsageError(f'other machines can reach "{host}", so it needs a token.', remedy)
        if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
            raise UsageError("this token is too short, or has other characters.", remedy)
        self.folders = folders = Folders(logs, [more] if isinstance(more, str | Path) else more)
        # Windows takes these from a registry that is often wrong, and modules need them right.
        mimetypes.add_type("text/javascript", ".js")
        mimetypes.add_type("text/css", ".css")
        routes = [*runs.routes(folders), *training.routes(folders), *driving.routes(folders)]
        page = Mount("/", StaticFiles(directory=STATIC, html=True))
        config = uvicorn.Config(
            Guard(Starlette(routes=[*routes, changes.route(folders), page]), token),
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws_max_size=2**16,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._socket = _listen(host, port)
        self._thread = threading.Thread(target=self.serve, name="simlog-viewer", daemon=True)
        shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://{f'[{shown}]' if ':' in shown else shown}:{self.port}/"
        self.url += f"?token={token}" if token else ""

    def serve(self) -> None:
        """Until Ctrl+C, SIGTERM or `close`."""
        threading.Thread(target=self.folders.catalog.entries, daemon=True).start()
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def close(self) -> None:
        self._server.should_exit = True
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()

    def __enter__(self) -> "Viewer":
        self._thread.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    asked = DEFAULT_PORT if port is None else port
    try:
        listening = socket.create_server((host, asked), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(host, 0)
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
        raise SimlogError(
            f"cannot listen on {host}, port {asked}: {cause}.", "Choose another --port or --host."
        ) from None
    # Connections inherit it. Without it, each small answer waits 40 ms for an acknowledgement.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def give_way() -> None:
    """Let recording, training and driving have the processor first."""
    import psutil

    with suppress(psutil.Error):
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
