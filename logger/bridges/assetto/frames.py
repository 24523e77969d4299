"""Capturing frames beside the telemetry, each stamped on the telemetry's clocks."""

import io
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import pyarrow as pa

from simlog.logger.bridges.assetto.feed import STALL_NS, GameState, StepStamp, now_ns
from simlog.logger.bridges.assetto.window.capture import GameWindow, NotVisibleError, Screenshot
from simlog.schemas.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

STREAM = "frames"
QUALITY = 82

_MIN_RATE_HZ, _MAX_RATE_HZ = 0.1, 120
_MIN_SIDE, _MAX_SIDE = 16, 4096
_BLACK_LEVEL = 8
"""A picture is black if every pixel's grey level, of 255, is below this."""
_REDRAW_NS = 100_000_000
"""For this long after a pause or a restart, the screen may still show the menu or the old view."""
_MAX_SLEEP_S = 0.1
_STEP_POLL_S = 0.005
_COLUMNS = {
    "image": pa.binary(),
    "format": pa.string(),
    **dict.fromkeys(("capture_ns", "label_t_sim_ns", "label_t_receive_ns", "skew_ns"), pa.int64()),
}

FrameRow = tuple[bytes, str, int, int, int, int]
"""A row of `_COLUMNS`."""


@dataclass(frozen=True)
class Frames:
    """How to capture. `size` is a pair or text like "320x180", and `quality` is JPEG's."""

    rate_hz: float = 10.0
    size: tuple[int, int] | str = (320, 180)
    quality: int = QUALITY
    through_overlays: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.rate_hz, str) or not _MIN_RATE_HZ <= self.rate_hz <= _MAX_RATE_HZ:
            raise UsageError(
                f"the frame rate is {self.rate_hz}.", f"Give {_MIN_RATE_HZ} to {_MAX_RATE_HZ} Hz."
            )
        if not isinstance(self.quality, int) or not 1 <= self.quality <= 100:
            raise UsageError(f"the quality is {self.quality}.", "Give 1 to 100.")
        if not all(_MIN_SIDE <= side <= _MAX_SIDE for side in self.pixels):
            raise UsageError(
                f"the frame size is {self.size}.",
                f"Write it like 320x180, from {_MIN_SIDE} to {_MAX_SIDE} a side.",
            )

    @property
    def pixels(self) -> tuple[int, int]:
        if isinstance(self.size, tuple):
            return self.size
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\xd7*,]\s*(\d{1,9})\s*", str(self.size))
        return (int(match[1]), int(match[2])) if match else (0, 0)


def encode(picture: "Image", quality: int = QUALITY, optimize: bool = True) -> bytes:
    file = io.BytesIO()
    picture.save(file, "jpeg", quality=quality, optimize=optimize)
    return file.getvalue()


def is_black(picture: "Image") -> bool:
    return not any(picture.convert("L").histogram()[_BLACK_LEVEL:])


def frame_columns(frames: Sequence[FrameRow]) -> dict[str, pa.Array]:
    pairs = zip(_COLUMNS.items(), zip(*frames, strict=True), strict=True)
    return {name: pa.array(values, kind) for (name, kind), values in pairs}


class FrameGrabber:
    """While the game is live, stores a frame in each period, or counts why it could not."""

    def __init__(
        self, feed: GameState, frames: Frames, window: GameWindow, warn: Callable[[str], None]
    ) -> None:
        self._feed, self._frames, self._window, self._warn = feed, frames, window, warn
        self._period_ns = round(1e9 / frames.rate_hz)
        self._due_ns = now_ns()
        self._previous: bytes | None = None

    def poll(self) -> None:
        early_s = (self._due_ns - now_ns()) / 1e9
        time.sleep(min(max(early_s, 0), _MAX_SLEEP_S))
        live = self._feed.latest is not None and not self._feed.state
        try:
            if early_s > _MAX_SLEEP_S:
                self._window.locate()
                return
            missed = max(0, now_ns() - self._due_ns) // self._period_ns
            self._due_ns += (missed + 1) * self._period_ns
            if not live:
                self._window.locate()  # So that it has settled when the driving starts.
                return
            if missed:
                self._feed.count_loss(STREAM, "late", missed)
            self._keep(self._window.grab(self._frames.pixels))
        except NotVisibleError as error:
            self._previous = None
            if live and early_s <= _MAX_SLEEP_S:
                self._feed.count_loss(STREAM, error.cause)
                if error.cause != "settling":
                    self._warn(f"No frames while {error.problem} {error.remedy}")

    def _keep(self, shot: Screenshot) -> None:
        feed, pixels = self._feed, shot.picture.tobytes()
        previous, self._previous = self._previous, pixels
        image = encode(shot.picture, self._frames.quality)
        while not (steps := feed.around(shot.start_ns, shot.end_ns)):
            if feed.state or now_ns() - shot.end_ns > STALL_NS:
                return  # The game stopped meanwhile, so this may show its menu.
            time.sleep(_STEP_POLL_S)
        if shot.start_ns - steps[0].live_since_ns < _REDRAW_NS:
            return
        if is_black(shot.picture):
            feed.count_loss(STREAM, "black")
            self._warn("Frames are black. Run the game in a window, not in exclusive full screen.")
        elif previous is None:
            # Until the game draws again, what covered it may still be there.
            feed.count_loss(STREAM, "settling")
        elif pixels == previous:
            feed.count_loss(STREAM, "repeated")
        else:
            moment, label = _interpolate(steps, (shot.start_ns + shot.end_ns) // 2)
            skew = moment.t_receive_ns - label.t_receive_ns
            times = shot.end_ns - shot.start_ns, label.t_sim_ns, label.t_receive_ns, skew
            moment.buffer.add(STREAM, moment, (image, "jpeg", *times))
            if feed.on_frame:
                feed.on_frame(moment, image)


def _interpolate(steps: list[StepStamp], captured_ns: int) -> tuple[StepStamp, StepStamp]:
    """The moment of capture, between two steps, and the nearer of them."""
    before, after = next(pair for pair in pairwise(steps) if pair[1].t_receive_ns >= captured_ns)
    share = (captured_ns - before.t_receive_ns) / (after.t_receive_ns - before.t_receive_ns)
    time_ns = before.t_sim_ns + round(share * (after.t_sim_ns - before.t_sim_ns))
    moment = before._replace(t_sim_ns=time_ns, t_receive_ns=captured_ns)
    return moment, before if share < 0.5 else after
