"""Recording Assetto Corsa into runs."""

from collections import abc
from collections.abc import Callable
from pathlib import Path

from simlog.logger.bridges.assetto.frames import Frames
from simlog.logger.bridges.assetto.layouts import PAGES
from simlog.logger.bridges.assetto.pages import pages_folder
from simlog.logger.bridges.assetto.source import REMEDIES, GameSource
from simlog.logger.bridges.assetto.steering_lock import MAX_LOCK_DEG, MIN_LOCK_DEG, LockFit
from simlog.logger.bridges.assetto.storing import PART_BYTES, GameOptions
from simlog.logger.bridges.assetto.udp import HOST, PORT
from simlog.logger.bridges.assetto.win32 import on_window_close
from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.bridges.watching import RecordingStatus
from simlog.logger.runs.run import Run
from simlog.schemas.errors import UsageError, suggest
from simlog.schemas.mapping import MappingLike


class AcRecorder(LiveRecorder):
    """Records in the background, from `start` until `stop`, or within a `with` block.

    It waits for the game, and begins a run whenever the car or the track changes. `via` is
    "shm", "udp" or "app". `pages` is the folder of the pages under Proton, and `layout`, "ac" or
    "acc", overrides their detection. `frames` also captures the window. `lock_deg` is the steering
    wheel's angle from the centre to one stop. Without it, shared memory measures that against UDP
    at `host` and `port`, and keeps what it finds for each car in `lock_fits`.
    """

    def __init__(
        self,
        via: str = "shm",
        *,
        logs: str | Path = "logs",
        pages: str | Path | None = None,
        host: str = HOST,
        port: int = PORT,
        frames: Frames | bool = False,
        lock_deg: float | None = None,
        layout: str | None = None,
        mapping: MappingLike | None = None,
        tags: abc.Mapping[str, object] | None = None,
        lock_fits: dict[str, LockFit] | None = None,
        details: abc.Mapping[str, object] | None = None,
        model_driven: bool = False,
    ) -> None:
        via, layout = via.strip().lower(), layout and layout.strip().lower()
        if via not in REMEDIES:
            raise UsageError(f'there is no interface called "{via}".', suggest(via, REMEDIES))
        if layout not in (None, *PAGES):
            raise UsageError(f'there is no layout "{layout}".', suggest(str(layout), PAGES))
        if lock_deg is not None and not MIN_LOCK_DEG <= lock_deg <= MAX_LOCK_DEG:
            raise UsageError(
                f"the steering lock is {lock_deg:g} degrees.",
                "Give the steering wheel's angle from the centre to one stop, such as 450.",
            )
        if via == "udp" and pages is not None:
            raise UsageError("UDP reads no pages.", "Leave out --pages, or --via udp.")
        if via != "udp" and host not in (HOST, "localhost"):
            raise UsageError("only UDP reaches another machine.", "Add --via udp.")
        if frames is True:
            frames = Frames()
        fits = {} if lock_fits is None else lock_fits
        folder = pages_folder(pages)
        options = GameOptions(
            via, frames or None, lock_deg, fits, folder, layout, (host, port), dict(details or {})
        )
        source = GameSource(options)
        self.feed = source.feed
        """`feed.state` says why nothing is being recorded, and `feed.latest` is the last step."""
        self.details = options.details
        """Replace an entry, and the runs' `details` follow while they are recorded."""
        super().__init__(
            source,
            logs,
            mapping=mapping,
            tags=tags,
            model_driven=model_driven,
            part_bytes=PART_BYTES,
        )


def record_ac(
    via: str = "shm",
    *,
    duration_s: float | None = None,
    logs: str | Path = "logs",
    pages: str | Path | None = None,
    host: str = HOST,
    port: int = PORT,
    frames: Frames | bool = False,
    lock_deg: float | None = None,
    layout: str | None = None,
    mapping: MappingLike | None = None,
    tags: abc.Mapping[str, object] | None = None,
    watch: Callable[[RecordingStatus], None] | None = None,
) -> list[Run]:
    """Record for `duration_s`, or until Ctrl+C or a closed console: a run for each car and track.

    The options are those of `AcRecorder`. `watch` is called twice a second from a thread of its
    own. If it blocks, the recording goes on.
    """
    recorder = AcRecorder(
        via,
        logs=logs,
        pages=pages,
        host=host,
        port=port,
        frames=frames,
        lock_deg=lock_deg,
        layout=layout,
        mapping=mapping,
        tags=tags,
    )
    with on_window_close(recorder.stop_requested.set):
        return recorder.record(duration_s, watch)
