"""The view command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simlog.cli.options import DEFAULT_LOGS, Json
from simlog.cli.output import print_json, say


def view(
    more: Annotated[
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
            help="To serve on.",
            show_default="8642, or else a free one",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="H", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", envvar="SIMLOG_VIEW_TOKEN", help="What visitors must know."),
    ] = None,
    browser: Annotated[
        bool | None, typer.Option(help="Open the page.", show_default="at a terminal with a screen")
    ] = None,
    as_json: Json = False,
) -> None:
    """See runs, grids, datasets, training and driving in the browser."""
    from simlog.viewer.server import Viewer, give_way

    give_way()
    inside = (path / DEFAULT_LOGS for path in more or () if (path / DEFAULT_LOGS).is_dir())
    logs = logs or next(inside, DEFAULT_LOGS)
    viewer = Viewer(logs, more or (), port=port, host=host, token=token)
    if as_json:
        print_json({"url": viewer.url})
    else:
        say(f"Showing {logs} at {viewer.url}\nCtrl+C stops it.")
    if _has_screen() if browser is None else browser:
        import threading
        import webbrowser

        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    viewer.serve()


def _has_screen() -> bool:
    import os

    graphical = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(graphical) and sys.stdout.isatty()
