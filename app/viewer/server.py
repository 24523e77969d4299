"""The viewer's web server."""

import logging
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simlog.schemas.errors import SimlogError, UsageError, require_extra

DEFAULT_PORT = 8642


class Viewer:
    """Serves the page at `url`. As a context manager it does so from a background thread.

    Datasets, models and grids are looked for beside `logs`, and in `more`. `port` 0 is any free
    port, and None is 8642 if that is free. A `host` other than loopback needs a `token`.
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

        from simlog.viewer.application import create_application
        from simlog.viewer.browse.workspace import Workspace
        from simlog.viewer.security import is_loopback

        remedy = "Give --token or SIMLOG_VIEW_TOKEN: 16 or more letters, digits, - and _."
        if token is None and not is_loopback(host):
            raise UsageError(f'other machines can reach "{host}", so it needs a token.', remedy)
        if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
            raise UsageError("this token is too short, or has other characters.", remedy)
        self._workspace = Workspace(logs, [more] if isinstance(more, str | Path) else more)
        config = uvicorn.Config(
            create_application(self._workspace, token),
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
        if host in ("", "0.0.0.0", "::"):
            host = socket.gethostname()
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://[{host}]:{self.port}/" if ":" in host else f"http://{host}:{self.port}/"
        if token:
            self.url += f"?token={token}"

    def serve(self) -> None:
        """Serve until Ctrl+C, SIGTERM or `close`."""
        threading.Thread(target=self._workspace.catalog.entries, daemon=True).start()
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

    def __exit__(self, *exception: object) -> None:
        self.close()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    number = DEFAULT_PORT if port is None else port
    try:
        listener = socket.create_server((host, number), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(host, 0)
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
        raise SimlogError(
            f"cannot listen on {host}, port {number}: {cause}.", "Choose another --port or --host."
        ) from None
    # Connections inherit it. Without it, Nagle's algorithm delays each small response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
