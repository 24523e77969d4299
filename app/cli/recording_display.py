"""What a recording shows while it runs."""

from contextlib import suppress
from typing import TYPE_CHECKING

from simlog.cli.describing import lost_and_why
from simlog.cli.output import console, counted, say, table, warn
from simlog.schemas.progress import WarningText

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

    from simlog.logger.bridges.watching import RecordingStatus, TopicStatus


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
                self._live.console.print(WarningText(text), style="yellow")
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
                made = status_table(status, self.heading, self._live.console.height)
                self._live.update(made, refresh=True)

    def news(self, status: "RecordingStatus") -> str:
        """A line to print above the table, if any."""
        return ""

    def greet(self, status: "RecordingStatus") -> None:
        topics = counted(len(status.topics), "topic")
        say(f"Recording {topics} into run {status.run_id}. Ctrl+C stops it.")
        for sentence in status.missing:
            warn(f"{sentence} It is recorded as soon as it appears.")

    def _begin(self, status: "RecordingStatus") -> None:
        self._ready = True
        self.greet(status)
        if console(stderr=True).is_terminal:
            from rich.live import Live

            self._live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()


class GameDisplay(Display):
    """Also says when the game pauses, leaves and comes back."""

    heading = "stream"
    _said = ""

    def greet(self, status: "RecordingStatus") -> None:
        say("Recording Assetto Corsa whenever it drives. Ctrl+C stops it.")

    def news(self, status: "RecordingStatus") -> str:
        state = status.idle_reason
        if not state and status.run_id:
            state = f"run {status.run_id}"
        said, self._said = self._said, state
        return f"{status.seconds:,.0f} s: {state}" if state and state != said else ""


def status_table(status: "RecordingStatus", heading: str, lines: int) -> "Table":
    """If not all streams fit in so many lines, those in trouble come first."""
    from simlog.schemas.run import StreamInfo

    made = table(heading, "rows>", "Hz>", "lost", "")
    shown, room = status.topics, max(1, lines - 5)
    if len(shown) > room:
        shown = sorted(shown, key=_in_trouble, reverse=True)[:room]
    for one in shown:
        state = "quiet" if one.quiet else "" if one.rows else "waiting"
        style = "yellow" if _in_trouble(one) else None
        info = StreamInfo(losses=one.losses, lost=one.losses.total if one.losses else None)
        cells = f"{one.rows:,}", f"{one.rate_hz:,.1f}", lost_and_why(info)
        made.add_row(one.topic, *cells, state, style=style)
    made.caption = f"{status.seconds:,.0f} s"
    if hidden := len(status.topics) - len(shown):
        made.caption += f", {hidden:,} more not shown"
    if (left := status.disk_seconds_left) is not None:
        span = f"{left / 3600:,.0f} h" if left > 7200 else f"{left / 60:.0f} min"
        made.caption += f", disk full in {span} or more"
    return made


def _in_trouble(one: "TopicStatus") -> bool:
    return one.quiet or bool(one.losses and one.losses.total)
