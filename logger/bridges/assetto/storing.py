"""One session of the game as batches, with its tags, losses and mapping."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.bridges.assetto.feed import SessionBuffer
from simlog.logger.bridges.assetto.frames import STREAM, Frames, frame_columns
from simlog.logger.bridges.assetto.layouts import STAMP
from simlog.logger.bridges.assetto.mappings import mapping_for
from simlog.logger.bridges.assetto.pages import MAX_NAME_LENGTH, UNNAMED
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.assetto.udp import HOST, PORT
from simlog.logger.bridges.source import Batch, Source, SourceInfo
from simlog.schemas.older_game_runs import UDP_CORRECTED
from simlog.schemas.run import Losses, StreamInfo

SOURCE = "ac"
PART_BYTES = 16 * 2**20
"""Small enough to seal in the five seconds that Windows allows a closed console."""
AI_GRIP = 1.2
"""The factor on the tyres' side force while the game's AI brakes or coasts, in any car."""

_MAX_BATCH_ROWS = 1000
_WHY_NO_LOCK = {
    "ac": "UDP did not answer or showed too little steering",
    "acc": "Competizione gives no degrees",
}


@dataclass(frozen=True)
class GameOptions:
    """The arguments of `AcRecorder` that apply to every session."""

    via: str
    frames: Frames | None = None
    lock_deg: float | None = None
    lock_fits: dict[str, LockFit] = field(default_factory=dict)
    folder: Path | None = None
    """Holds the pages as files. None means Windows' named mappings."""
    layout: str | None = None
    address: tuple[str, int] = (HOST, PORT)
    details: dict[str, Any] = field(default_factory=dict)


class SessionSource(Source):
    """Decodes the rows that wait in a session's buffer. It polls nothing itself."""

    period_s = None

    def __init__(self, buffer: SessionBuffer, options: GameOptions) -> None:
        self._buffer, self._options = buffer, options
        self.ended = False
        """Once it is set, the description includes notes on what the run lacks."""
        self._has_frames = False
        self._ai_drove: bool | None = None
        """None where the source does not tell who drives."""
        self._mapping_for = cache(mapping_for)
        session = buffer.session
        names = {"car": session.car, "track": session.track, "track_layout": session.track_layout}
        self._tags: dict[str, object] = {"game": session.game}
        self._tags |= {tag: name for tag, name in names.items() if name.strip()}
        self._required_streams = [next(iter(buffer.layouts))]
        if options.frames is not None:
            self._tags["view"] = "unknown"
            self._required_streams.append(STREAM)
            buffer.losses.setdefault(STREAM, Counter())

    def read(self) -> Iterator[Batch]:
        for stream, waiting in list(self._buffer.rows.items()):
            decode = frame_columns if stream == STREAM else self._buffer.layouts[stream].columns
            remaining = len(waiting)
            while count := min(remaining, _MAX_BATCH_ROWS):
                stamps, rows = zip(*(waiting.popleft() for _ in range(count)), strict=True)
                columns = STAMP.columns(stamps) | decode(rows)
                if "isAIControlled" in columns and self._buffer.session.game == "ac":
                    self._ai_drove = self._ai_drove or bool(np.any(columns["isAIControlled"]))
                yield Batch(stream, pa.RecordBatch.from_pydict(columns))
                self._has_frames |= stream == STREAM
                remaining -= count

    def describe(self) -> SourceInfo:
        options, session = self._options, self._buffer.session
        fit = options.lock_fits.get(session.car)
        lock_deg = options.lock_deg or (fit.lock_deg if fit else None)
        details = {"via": options.via, **options.details}
        if lock_deg:
            details["steering_lock_deg"] = lock_deg
        if options.via == "udp":
            details[UDP_CORRECTED] = True
        tags = self._tags
        # A stored tag is never replaced, and the AI may take over until the end.
        if self._ai_drove or (self.ended and self._ai_drove is not None):
            tags = tags | {"grip_factor": AI_GRIP if self._ai_drove else 1}
        streams = [*self._required_streams, *self._buffer.rows]
        return SourceInfo(
            SOURCE,
            simulated=True,
            tags=tags,
            streams={stream: self._stream_info(stream) for stream in streams},
            mapping=self._mapping_for(options.via, session.game, lock_deg, self._has_frames),
            details=details,
            notes=self._final_notes(lock_deg) if self.ended else (),
        )

    def _stream_info(self, stream: str) -> StreamInfo:
        causes, frames = self._buffer.losses.get(stream), self._options.frames
        losses = None if causes is None else Losses(causes=dict(causes))
        if stream != STREAM or frames is None:
            return StreamInfo(type=self._buffer.layouts[stream].name, losses=losses)
        width, height = frames.pixels
        details: dict[str, Any] = {"width": width, "height": height, "rate_hz": frames.rate_hz}
        return StreamInfo(kind="frames", type="image/jpeg", losses=losses, details=details)

    def _final_notes(self, lock_deg: float | None) -> list[str]:
        notes, game = [], self._buffer.session.game
        if self._options.via == "shm" and lock_deg is None:
            notes.append(
                f"The steering lock was not measured, as {_WHY_NO_LOCK[game]}. "
                "The run has steering_input but no steering_wheel_angle: give --lock."
            )
        if self._options.frames is not None and not self._has_frames:
            notes.append("No frame was captured. `simlog doctor capture` says why.")
        notes += [
            f"The game's pages hold no name of over {MAX_NAME_LENGTH} characters, so {name} "
            f"stands for the {tag}'s."
            for tag, name in self._tags.items()
            if str(name).startswith(UNNAMED)
        ]
        if game == "acc":
            notes.append("Signs are Assetto Corsa's, unchecked for Competizione.")
        if game == "acc" or self._options.via == "udp":
            notes.append(
                "This source does not say when the car is off the track, so datasets keep that "
                "driving. Leave it out with `simlog mark`."
            )
        return notes
