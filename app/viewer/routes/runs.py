"""The routes of the Runs view."""

from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.routing import Route

from simlog.logger.runs.run import Run
from simlog.logger.signals.series import offered_channels
from simlog.viewer.browse.loader import plottable
from simlog.viewer.browse.plots import Plot, picture
from simlog.viewer.browse.stream_times import StreamTimes
from simlog.viewer.browse.workspace import Folders
from simlog.viewer.routes.responses import route

Axis = Literal["time", "distance"]
Place = Annotated[float, Field(allow_inf_nan=False, ge=-1e9, le=1e9)]
Count = Annotated[int, Field(ge=0, le=10**9)]
Width = Annotated[int, Field(ge=2, le=8000)]
Nanoseconds = Annotated[int, Field(gt=-(2**62), lt=2**62)]


def routes(folders: Folders) -> list[Route]:
    def search(
        q: str = "", status: str = "", stream: str = "", start: Count = 0, count: Count = 100
    ) -> dict[str, Any]:
        return folders.catalog.search(q, status, stream, start, count)

    def describe(run: str) -> dict[str, Any]:
        reader = folders.traces(run).reader
        manifest = reader.manifest
        shown = {"id", "status", "source", "created", "tags", "notes"}
        return manifest.model_dump(mode="json", include=shown) | {
            "streams": {
                name: info.model_dump(include={"rows", "lost", "losses"})
                for name, info in manifest.streams.items()
            },
            "units": plottable(reader),
            "by_row": StreamTimes(reader).by_row,
            "file": manifest.details.get("name"),
            "drive": manifest.details.get("drive"),
            "frames": "frame" in offered_channels(manifest.mapping),
        }

    def lines(
        run: str,
        name: list[str] = [],  # noqa: B006
        episode: Count | None = None,
        by: Axis = "time",
        start: Place | None = None,
        end: Place | None = None,
        width: Width = 1000,
    ) -> dict[str, Any]:
        return Plot(folders.traces(run), episode, by, name).lines(start, end, width)

    def paths(
        run: str,
        episode: Count | None = None,
        by: Axis = "time",
        start: Place | None = None,
        end: Place | None = None,
    ) -> dict[str, Any]:
        return Plot(folders.traces(run), episode, by).paths(start, end)

    def moment(
        run: str,
        name: list[str] = [],  # noqa: B006
        episode: Count | None = None,
        by: Axis = "time",
        at: Place = 0,
        t_ns: Nanoseconds | None = None,
        seconds: Place | None = None,
        step: Annotated[int, Field(ge=-(10**9), le=10**9)] = 0,
    ) -> dict[str, Any]:
        plot = Plot(folders.traces(run), episode, by, name)
        if seconds is not None:
            t_ns = plot.origin + round(seconds * 1e9)
        return plot.moment(int(plot.times([at])[0]) if t_ns is None else t_ns, step)

    def findings(run: str, episode: Count | None = None, by: Axis = "time") -> list[Any]:
        return Plot(folders.traces(run), episode, by).findings()

    def frame(run: str, row: Count) -> bytes:
        return picture(folders.traces(run), row)

    def mark(
        run: str, episode: Count, start: Place, end: Place, by: Axis = "time", reason: str = ""
    ) -> dict[str, Any]:
        plot = Plot(folders.traces(run), episode, by)
        first, last = ((plot.times([start, end]) - plot.origin) / 1e9).tolist()
        return Run(folders.run_folder(run)).mark(max(first, 0), last, episode, reason).model_dump()

    def unmark(run: str, number: Count) -> dict[str, Any]:
        folders.traces(run)
        Run(folders.run_folder(run)).unmark(number)
        return {}

    return [
        route("runs", search),
        route("run", describe),
        route("lines", lines),
        route("paths", paths),
        route("moment", moment),
        route("findings", findings),
        route("frame", frame),
        route("mark", mark, "POST"),
        route("unmark", unmark, "POST"),
    ]
