"""Capturing frames beside the telemetry, each placed on its clock."""

import io
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import pyarrow as pa

from simlog.logger.bridges.assetto.feed import STALL_NS, Feed, Moment, now_ns
from simlog.logger.bridges.assetto.window.capture import GameWindow, NotVisibleError, Shot
from simlog.schemas.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

STREAM = "frames"
QUALITY = 82

_BLACK = 8
_SHOWN_NS = 100_000_000
"""For this long after a pause or a restart, the screen may still show the menu or the old place."""
_NAP_S = 0.1
_SCHEMA = pa.schema(
    [
        ("image", pa.binary()),
        ("format", pa.string()),
        *((name, pa.int64()) for name in ("capture_ns", "label_t_sim_ns", "label_t_receive_ns")),
        ("skew_ns", pa.int64()),
    ]
)

Frame = tuple[bytes, str, int, int, int, int]


@dataclass(frozen=True)
class Frames:
    """How to capture. `size` is a pair or text like "320x180", and `quality` is JPEG's."""

    rate_hz: float = 10.0
    size: tuple[int, int] | str = (320, 180)
    quality: int = QUALITY
    through_overlays: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.rate_hz, str) or not 0.1 <= self.rate_hz <= 120:
            raise UsageError(f"the frame rate is {self.rate_hz}.", "Give 0.1 to 120 Hz.")
        if not isinstance(self.quality, int) or not 1 <= self.quality <= 100:
            raise UsageError(f"the quality is {self.quality}.", "Give 1 to 100.")
        if not all(16 <= side <= 4096 for side in self.pixels):
            raise UsageError(
                f"the frame size is {self.size}.", "Write it like 320x180, from 16 to 4096 a side."
            )

    @property
    def pixels(self) -> tuple[int, int]:
        if isinstance(self.size, tuple):
            return self.size
        found = re.fullmatch(r"\s*(\d{1,9})\s*[xX\xd7*,]\s*(\d{1,9})\s*", str(self.size))
        return (int(found[1]), int(found[2])) if found else (0, 0)


def encode(picture: "Image", quality: int = QUALITY, optimize: bool = True) -> bytes:
    file = io.BytesIO()
    picture.save(file, "jpeg", quality=quality, optimize=optimize)
    return file.getvalue()


def is_black(picture: "Image") -> bool:
    return not any(picture.convert("L").histogram()[_BLACK:])


def frame_columns(frames: Sequence[Frame]) -> dict[str, pa.Array]:
    pairs = zip(_SCHEMA, zip(*frames, strict=True), strict=True)
    return {field.name: pa.array(values, field.type) for field, values in pairs}


class FrameGrabber:
    """Each beat of the rate, while the game is live, gives a frame or counts why it did not."""

    def __init__(
        self, feed: Feed, frames: Frames, window: GameWindow, warn: Callable[[str], None]
    ) -> None:
        self._feed, self._frames, self._window, self._warn = feed, frames, window, warn
        self._period_ns = round(1e9 / frames.rate_hz)
        self._due_ns = now_ns()
        self._previous: bytes | None = None

    def poll(self) -> None:
        early_s = (self._due_ns - now_ns()) / 1e9
        time.sleep(min(max(early_s, 0), _NAP_S))
        live = self._feed.latest is not None and not self._feed.state
        try:
            if early_s > _NAP_S:
                self._window.look()
                return
            behind = max(0, now_ns() - self._due_ns) // self._period_ns
            self._due_ns += (behind + 1) * self._period_ns
            if not live:
                self._window.look()  # So that it has settled when the driving starts.
                return
            if behind:
                self._feed.lose(STREAM, "late", behind)
            self._keep(self._window.grab(self._frames.pixels))
        except NotVisibleError as hidden:
            self._previous = None
            if live and early_s <= _NAP_S:
                self._feed.lose(STREAM, hidden.cause)
                if hidden.cause != "settling":
                    self._warn(f"No frames while {hidden.problem} {hidden.remedy}")

    def _keep(self, shot: Shot) -> None:
        feed, pixels = self._feed, shot.picture.tobytes()
        previous, self._previous = self._previous, pixels
        image = encode(shot.picture, self._frames.quality)
        while not (steps := feed.around(shot.start_ns, shot.end_ns)):
            if feed.state or now_ns() - shot.end_ns > STALL_NS:
                return  # The game stopped meanwhile, so this may show its menu.
            time.sleep(0.005)
        if shot.start_ns - steps[0].live_since_ns < _SHOWN_NS:
            return
        if is_black(shot.picture):
            feed.lose(STREAM, "black")
            self._warn("Frames are black. Run the game in a window, not in exclusive full screen.")
        elif previous is None:
            # Until the game draws again, what covered it may still be there.
            feed.lose(STREAM, "settling")
        elif pixels == previous:
            feed.lose(STREAM, "repeated")
        else:
            moment, label = _place(steps, (shot.start_ns + shot.end_ns) // 2)
            skew = moment.t_receive_ns - label.t_receive_ns
            times = shot.end_ns - shot.start_ns, label.t_sim_ns, label.t_receive_ns, skew
            moment.take.add(STREAM, moment, (image, "jpeg", *times))
            if feed.on_frame:
                feed.on_frame(moment, image)


def _place(steps: list[Moment], captured_ns: int) -> tuple[Moment, Moment]:
    """The moment of capture, between two steps, and the nearer of them."""
    before, after = next(pair for pair in pairwise(steps) if pair[1].t_receive_ns >= captured_ns)
    share = (captured_ns - before.t_receive_ns) / (after.t_receive_ns - before.t_receive_ns)
    time_ns = before.t_sim_ns + round(share * (after.t_sim_ns - before.t_sim_ns))
    moment = before._replace(t_sim_ns=time_ns, t_receive_ns=captured_ns)
    return moment, before if share < 0.5 else after
