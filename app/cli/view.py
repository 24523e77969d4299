"""The view command."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from simlog.cli.options import DEFAULT_LOGS, Json
from simlog.cli.output import print_json, say

_NICENESS = 10


def view(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="Datasets, models, grids or folders of them. Those beside the logs are found.",
        ),
    ] = None,
    logs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder of runs.", show_default="PATH/logs, or else logs"
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="P",
            min=0,
            max=65535,
            help="The port to serve on.",
            show_default="8642, or else a free one",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to bind. Any but loopback needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", envvar="SIMLOG_VIEW_TOKEN", help="Required of every request."),
    ] = None,
    browser: Annotated[
        bool | None, typer.Option(help="Open the page.", show_default="at a terminal with a screen")
    ] = None,
    as_json: Json = False,
) -> None:
    """See runs, grids, datasets, training and driving in the browser."""
    import psutil

    from simlog.viewer.server import Viewer

    with suppress(psutil.Error):  # Recording, training and driving get the processor first.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", _NICENESS))
    paths = paths or []
    if logs is None:
        logs = next(filter(Path.is_dir, (path / DEFAULT_LOGS for path in paths)), DEFAULT_LOGS)
    viewer = Viewer(logs, paths, port=port, host=host, token=token)
    if as_json:
        print_json({"url": viewer.url})
    else:
        say(f"Showing {logs} at {viewer.url}\nCtrl+C stops it.")
    if browser or (browser is None and _has_screen()):
        import threading
        import webbrowser

        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    viewer.serve()


def _has_screen() -> bool:
    graphical = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(graphical) and sys.stdout.isatty()
