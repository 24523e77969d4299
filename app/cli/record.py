"""`simlog record ros2` and `simlog record ac`."""

import os
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simlog.cli.describing import describe_run
from simlog.cli.options import (
    DEFAULT_LOGS,
    Duration,
    FrameSize,
    GamePort,
    Json,
    Lock,
    Logs,
    MappingFile,
    Pages,
    Tags,
    ThroughOverlays,
)
from simlog.cli.output import print_json, say
from simlog.cli.recording_display import GameDisplay, RecordingDisplay

if TYPE_CHECKING:
    from simlog.logger.runs.run import Run

app = typer.Typer(help="Record a live source, until Ctrl+C.", no_args_is_help=True)


@app.callback()
def _limit_blas_threads() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or numpy's idle threads spin at its start.


@app.command()
def ros2(
    topics: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TOPIC",
            help="Names or quoted patterns.",
            show_default="all but images and point clouds",
        ),
    ] = None,
    duration: Duration = None,
    mapping: MappingFile = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Record ROS 2 topics."""
    from simlog.logger.bridges.ros2.recorder import record_ros2
    from simlog.schemas.tags import parse_tags

    with closing(RecordingDisplay()) as display:
        run = record_ros2(
            topics or (),
            duration_s=duration,
            logs=logs,
            mapping=mapping,
            tags=parse_tags(tag),
            watch=display.update,
        )
    _report([run], display, as_json)


@app.command()
def ac(
    via: Annotated[
        str, typer.Option(metavar="shm|udp|app", help="Shared memory, UDP or the in-game app.")
    ] = "shm",
    pages: Pages = None,
    host: Annotated[
        str, typer.Option(metavar="H", help="The game's machine, for UDP.")
    ] = "127.0.0.1",
    port: GamePort = 9996,
    frames: Annotated[bool, typer.Option("--frames", help="Capture the game's window.")] = False,
    frame_rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Frames a second.", show_default="10")
    ] = None,
    frame_size: FrameSize = None,
    quality: Annotated[
        int | None, typer.Option(metavar="1..100", help="Of the JPEG frames.", show_default="82")
    ] = None,
    through_overlays: ThroughOverlays = False,
    lock: Lock = None,
    layout: Annotated[
        str | None, typer.Option(metavar="ac|acc", help="Of the pages.", show_default="detected")
    ] = None,
    duration: Duration = None,
    mapping: MappingFile = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Record Assetto Corsa or Competizione."""
    from simlog.logger.bridges.assetto.frames import Frames
    from simlog.logger.bridges.assetto.recorder import record_ac
    from simlog.schemas.tags import parse_tags

    options: dict[str, Any] = {"rate_hz": frame_rate, "size": frame_size, "quality": quality}
    given = {name: value for name, value in options.items() if value is not None}
    capture = Frames(**given, through_overlays=through_overlays)
    with closing(GameDisplay()) as display:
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
    _report(runs, display, as_json)


def _report(runs: "list[Run]", display: RecordingDisplay, as_json: bool) -> None:
    for run in runs:
        for note in run.manifest.notes:
            display.warn_once(note)
        if not as_json:
            say(f"Recorded run {run.id} in {run.folder}")
            describe_run(run, notes=False)
    if as_json:
        print_json([run.summary() for run in runs])
