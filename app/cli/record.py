"""`simlog record`"""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.common import DEFAULT_LOGS, Logs, MappingFile, Tags, console, say, table, warn
from simlog.cli.runs import describe, lost_and_why

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

    from simlog.logger.bridges.watching import RecordingStatus
    from simlog.logger.store.run import Run

record = typer.Typer(help="Record a live source into a run.", no_args_is_help=True)

Duration = Annotated[
    float | None,
    typer.Option("--duration", metavar="S", help="Stop after this long, instead of at Ctrl+C."),
]


@record.command()
def ros2(
    topics: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TOPIC]...",
            help="Names or quoted patterns. With none: all but images and point clouds.",
        ),
    ] = None,
    duration: Duration = None,
    mapping: MappingFile = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Record ROS 2 topics."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or numpy's idle threads spin at its start.
    from simlog.logger.bridges.ros2 import record_ros2
    from simlog.schemas.tags import parse_tags

    display = Display()
    try:
        run = record_ros2(
            topics or (),
            duration_s=duration,
            logs=logs,
            mapping=mapping,
            tags=parse_tags(tag),
            watch=display.update,
        )
    finally:
        display.close()
    for note in run.manifest.notes:
        display.warn_once(note)
    show_recorded(run)


def show_recorded(run: "Run") -> None:
    say(f"Recorded run {run.id} in {run.folder}")
    describe(run, notes=False)


class Display:
    """The ready line and warnings anywhere, and a live table at a terminal."""

    heading = "topic"

    def __init__(self) -> None:
        self._ready = False
        self._live: Live | None = None
        self._warned: set[str] = set()

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            if self._live:
                self._live.console.print(f"warning: {text}", style="yellow")
            else:
                warn(text)

    def update(self, status: "RecordingStatus") -> None:
        with suppress(OSError):  # A closed terminal is no reason to stop recording.
            if not self._ready:
                self._begin(status)
            for note in status.notes:
                self.warn_once(note)
            if news := self.news(status):
                console(stderr=True).print(news)
            if self._live:
                self._live.update(_status_table(status, self.heading), refresh=True)

    def news(self, status: "RecordingStatus") -> str:
        """A line to print above the table, if any."""
        return ""

    def greet(self, status: "RecordingStatus") -> None:
        say(f"Recording {len(status.topics)} topics into run {status.run_id}. Ctrl+C stops it.")
        for sentence in status.missing:
            warn(f"{sentence} It is recorded as soon as it appears.")

    def _begin(self, status: "RecordingStatus") -> None:
        self._ready = True
        self.greet(status)
        if console(stderr=True).is_terminal:
            from rich.live import Live

            self._live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()

    def close(self) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()


def _status_table(status: "RecordingStatus", heading: str) -> "Table":
    from simlog.schemas.run import StreamInfo

    made = table(heading, "rows>", "Hz>", "lost", "")
    for one in status.topics:
        state = "quiet" if one.quiet else "" if one.rows else "waiting"
        style = "yellow" if one.quiet or (one.losses and one.losses.total) else None
        info = StreamInfo(losses=one.losses, lost=one.losses.total if one.losses else None)
        cells = f"{one.rows:,}", f"{one.rate_hz:,.1f}", lost_and_why(info)
        made.add_row(one.topic, *cells, state, style=style)
    made.caption = f"{status.seconds:,.0f} s"
    if (left := status.disk_seconds_left) is not None:
        span = f"{left / 3600:,.0f} h" if left > 7200 else f"{left / 60:.0f} min"
        made.caption += f", disk full in {span} or more"
    return made
