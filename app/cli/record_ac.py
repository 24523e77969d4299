"""`simlog record ac`, `simlog install-ac-app` and `simlog restore-ac`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.common import DEFAULT_LOGS, Logs, MappingFile, Tags, say
from simlog.cli.record import Display, Duration, show_recorded

if TYPE_CHECKING:
    from simlog.logger.bridges.watching import RecordingStatus

Pages = Annotated[
    Path | None,
    typer.Option(
        "--pages",
        metavar="DIR",
        help="The folder of the game's pages under Proton.",
        show_default="/dev/shm on Linux",
    ),
]
Host = Annotated[str, typer.Option("--host", metavar="H", help="The game's machine, for UDP.")]
Port = Annotated[int, typer.Option("--port", metavar="P", help="The game's UDP port.")]
GameDir = Annotated[
    Path | None,
    typer.Option("--game-dir", metavar="DIR", help="Holds acs.exe.", show_default="ask Steam"),
]
Documents = Annotated[
    Path | None,
    typer.Option(
        "--documents",
        metavar="DIR",
        help="Holds the game's cfg folder.",
        show_default="Documents/Assetto Corsa",
    ),
]
ThroughOverlays = Annotated[
    bool,
    typer.Option("--through-overlays", help="Capture under see-through windows, and them too."),
]


def ac(
    via: Annotated[
        str, typer.Option(metavar="shm|udp|app", help="Shared memory, UDP or the in-game app.")
    ] = "shm",
    pages: Pages = None,
    host: Host = "127.0.0.1",
    port: Port = 9996,
    frames: Annotated[bool, typer.Option("--frames", help="Capture the game's window.")] = False,
    frame_rate: Annotated[float | None, typer.Option(metavar="HZ", show_default="10")] = None,
    frame_size: Annotated[str | None, typer.Option(metavar="WxH", show_default="320x180")] = None,
    quality: Annotated[
        int | None, typer.Option(metavar="1..100", help="Of the JPEG frames.", show_default="82")
    ] = None,
    through_overlays: ThroughOverlays = False,
    lock: Annotated[
        float | None,
        typer.Option(
            metavar="DEG",
            help="The steering wheel's angle at full lock, to one side.",
            show_default="measured",
        ),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(metavar="ac|acc", help="Of the pages.", show_default="detected"),
    ] = None,
    duration: Duration = None,
    mapping: MappingFile = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Record Assetto Corsa or Competizione."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from simlog.logger.bridges.assetto.frames import Frames
    from simlog.logger.bridges.assetto.recorder import record_ac
    from simlog.schemas.tags import parse_tags

    asked = {"rate_hz": frame_rate, "size": frame_size, "quality": quality}
    given = {name: value for name, value in asked.items() if value is not None}
    capture = Frames(**given, through_overlays=through_overlays)  # type: ignore[arg-type]
    display = _GameDisplay()
    try:
        runs = record_ac(
            via,
            duration_s=duration,
            logs=logs,
            pages=pages,
            host=host,
            port=port,
            frames=capture if frames or given else False,
            lock_deg=lock,
            layout=layout,
            mapping=mapping,
            tags=parse_tags(tag),
            watch=display.update,
        )
    finally:
        display.close()
    for run in runs:
        for note in run.manifest.notes:
            display.warn_once(note)
        show_recorded(run)


def install_app(game_dir: GameDir = None, documents: Documents = None, pages: Pages = None) -> None:
    """Install and enable simlog's app inside Assetto Corsa."""
    from simlog.logger.bridges.assetto.install import install_ac_app

    say(f"Installed and enabled {install_ac_app(game_dir, documents, pages)}")
    say("Start a new session, then run: simlog record ac --via app")


def restore(game_dir: GameDir = None, documents: Documents = None) -> None:
    """Give back Assetto Corsa's settings after a sweep that a power cut ended."""
    from simlog.scenarios.assetto.backup import restore_ac

    say("Your settings are back." if restore_ac(game_dir, documents) else "Nothing to restore.")


class _GameDisplay(Display):
    """Also says when the game pauses, leaves and comes back."""

    heading = "stream"
    _said = ""

    def greet(self, status: "RecordingStatus") -> None:
        say("Recording Assetto Corsa whenever it drives. Ctrl+C stops it.")

    def news(self, status: "RecordingStatus") -> str:
        state = status.missing[0] if status.missing else status.run_id and f"run {status.run_id}"
        said, self._said = self._said, state
        return f"{status.seconds:,.0f} s: {state}" if state and state != said else ""
