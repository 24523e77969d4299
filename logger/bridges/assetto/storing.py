"""One session's rows on their way into a run: decoding, tags, losses and the mapping."""

import time
import uuid
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from simlog.logger.bridges.assetto.feed import Take
from simlog.logger.bridges.assetto.frames import STREAM, Frames, encode, frame_columns
from simlog.logger.bridges.assetto.layouts import GRAPHICS, STAMP
from simlog.logger.bridges.assetto.mappings import mapping_for
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.watching import TopicStatus
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.runs.live import LiveRun
from simlog.logger.runs.run import Run
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import Losses, RunManifest, Status, StreamInfo
from simlog.schemas.tags import TagValue, clean_tags

SOURCE = "ac"

_PART_BYTES = 16 * 2**20
"""Small enough to seal in the five seconds that Windows allows a closed console."""
_REVIEW_S = 1.0
_MOST_ROWS = 1000
_NO_LOCK = {
    "ac": "UDP did not answer or showed too little steering",
    "acc": "Competizione gives no degrees",
}


@dataclass(frozen=True)
class Settings:
    logs: Path
    via: str
    frames: Frames | None
    lock_deg: float | None
    lock_fits: dict[str, LockFit]
    mapping: Mapping | None
    tags: dict[str, TagValue]
    details: dict[str, Any] = field(default_factory=dict)
    model_driven: bool = False


def try_writing(logs: Path) -> Path:
    """The nearest folder of `logs` that exists. Raises DiskError unless that takes a new one.

    On Windows, `tempfile` would try other names for hours in a folder that is forbidden.
    """
    with disk_errors(logs):
        nearest = next((one for one in (logs, *logs.absolute().parents) if one.exists()), logs)
        probe = nearest / f".{uuid.uuid4().hex[:12]}.tmp"
        probe.mkdir()
        probe.rmdir()
    return nearest


def rehearse(settings: Settings) -> None:
    """Load now what would otherwise load while the game is live, and cost steps."""
    import filelock  # noqa: F401

    pa.array([0]).cast(pa.float64())
    pa.RecordBatch.from_pydict(GRAPHICS.columns([bytes(GRAPHICS.size)])).serialize()
    if settings.frames is not None:
        from PIL import Image

        encode(Image.new("RGB", (16, 16)))


class StoredTake:
    """One thread calls `flush` and `close`. Any may ask for the status."""

    def __init__(self, take: Take, settings: Settings) -> None:
        self._take, self._settings = take, settings
        session = take.session
        names = {"car": session.car, "track": session.track, "track_layout": session.track_layout}
        tags = {"game": session.game} | {key: name for key, name in names.items() if name.strip()}
        if settings.frames is not None:
            tags["view"] = "unknown"
        self._manifest = RunManifest(
            source=SOURCE,
            simulated=True,
            model_driven=settings.model_driven,
            tags=clean_tags(tags) | settings.tags,
            details={"via": settings.via, **settings.details},
        )
        self._mapped = self._lock_deg(), False
        self._manifest.mapping = mapping_for(settings.via, session.game, *self._mapped)
        self.live = LiveRun(settings.logs, self._manifest, settings.mapping, _PART_BYTES)
        self._rows: Counter[str] = Counter()
        self._began = time.monotonic()
        self._counts: deque[tuple[float, Counter[str]]] = deque([(self._began, Counter())], 2)
        self._declare(next(iter(take.layouts)))
        if settings.frames is not None:
            take.losses.setdefault(STREAM, Counter())
            self._declare(STREAM)

    def flush(self) -> None:
        for stream, waiting in list(self._take.rows.items()):
            left = len(waiting)
            while count := min(left, _MOST_ROWS):
                stamps, rows = zip(*(waiting.popleft() for _ in range(count)), strict=True)
                decode = frame_columns if stream == STREAM else self._take.layouts[stream].columns
                if stream not in self._rows:
                    self._declare(stream)
                batch = pa.RecordBatch.from_pydict(STAMP.columns(stamps) | decode(rows))
                self.live.write(stream, batch)
                self._rows[stream] += count
                left -= count
        first_frame = self._rows[STREAM] and not self._mapped[1]
        if first_frame or time.monotonic() - self._counts[-1][0] > _REVIEW_S:
            self._review()

    def close(self, status: Status) -> Run:
        self._review()
        with self.live.edit() as manifest:
            game = self._take.session.game
            if self._settings.via == "shm" and self._mapped[0] is None:
                manifest.notes.append(
                    f"The steering lock was not measured, as {_NO_LOCK[game]}. "
                    "The run has steering_input but no steering_wheel_angle: give --lock."
                )
            if self._settings.frames is not None and not self._rows[STREAM]:
                manifest.notes.append("No frame was captured. `simlog doctor capture` says why.")
            if game == "acc":
                manifest.notes.append("Signs are Assetto Corsa's, unchecked for Competizione.")
        return self.live.close(status)

    def status(self, quiet: bool) -> list[TopicStatus]:
        counts = list(self._counts)
        (start, before), (end, after) = counts[0], counts[-1]
        return [
            TopicStatus(
                stream,
                info.type or "",
                self._rows[stream],
                (after[stream] - before[stream]) / (end - start or 1),
                info.losses,
                quiet,
            )
            for stream, info in list(self._manifest.streams.items())
        ]

    def disk_seconds_left(self) -> float | None:
        written, seconds = self.live.bytes_written, self._take.driven_ns / 1e9
        return self.live.free_bytes() * seconds / written if written and seconds > 1 else None

    def _declare(self, stream: str) -> None:
        self._rows[stream] = 0
        frames = self._settings.frames
        if stream == STREAM and frames is not None:
            info = StreamInfo(kind="frames", type="image/jpeg")
            width, height = frames.pixels
            info.details = {"width": width, "height": height, "rate_hz": frames.rate_hz}
        else:
            info = StreamInfo(type=self._take.layouts[stream].name)
        info.losses = self._losses(stream)
        self.live.declare(stream, info)

    def _losses(self, stream: str) -> Losses | None:
        causes = self._take.losses.get(stream)
        return None if causes is None else Losses(causes=dict(causes))

    def _lock_deg(self) -> float | None:
        fit = self._settings.lock_fits.get(self._take.session.car)
        return self._settings.lock_deg or (fit.lock_deg if fit else None)

    def _review(self) -> None:
        self._counts.append((time.monotonic(), self._rows.copy()))
        mapped = self._lock_deg(), self._rows[STREAM] > 0
        streams = self._manifest.streams
        losses = {stream: self._losses(stream) for stream in streams}
        details = self._manifest.details | ({"steering_lock_deg": mapped[0]} if mapped[0] else {})
        stored = {stream: info.losses for stream, info in streams.items()}
        if (mapped, losses, details) != (self._mapped, stored, self._manifest.details):
            with self.live.edit() as manifest:
                if mapped != self._mapped:
                    game = self._take.session.game
                    manifest.mapping = mapping_for(self._settings.via, game, *mapped)
                    self._mapped = mapped
                manifest.details = details
                for stream, info in streams.items():
                    info.losses = losses[stream]
