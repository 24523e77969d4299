"""The part of window capture that is the same on every system."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from simlog.logger.bridges.assetto.feed import now_ns
from simlog.schemas.errors import SimlogError

if TYPE_CHECKING:
    from PIL.Image import Image

_SETTLE_NS = 500_000_000
"""A window that has just closed may still be fading out, and the game's still being restored."""
_HAIRLINE_PIXELS = 2

HiddenCause = Literal["gone", "minimised", "off screen", "covered", "settling"]


class Rect(NamedTuple):
    """In physical pixels of the desktop."""

    left: int
    top: int
    width: int
    height: int

    @property
    def shorter_side(self) -> int:
        return min(self.width, self.height)

    def hides(self, other: "Rect") -> bool:
        """Whether it overlaps by more than the hairline windows that some programs keep."""
        width = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        height = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        return width > _HAIRLINE_PIXELS and height > _HAIRLINE_PIXELS


class NotVisibleError(SimlogError):
    """The game's window cannot be captured. `by` names the program that covers it."""

    def __init__(self, cause: HiddenCause, by: str = "") -> None:
        problem, remedy = {
            "gone": ("has no window", "Start a session, in a window or borderless."),
            "minimised": ("is minimised", "Bring it back."),
            "off screen": ("is partly off the screen", "Move it, or make it smaller."),
            "covered": (
                f"is covered by {by or 'another window'}",
                "Move or close that. For an invisible overlay, add --through-overlays.",
            ),
            "settling": ("has only just come into view", "Try again in a second."),
        }[cause]
        super().__init__(f"the game {problem}.", remedy)
        self.cause = cause


@dataclass(frozen=True)
class Screenshot:
    picture: "Image"
    start_ns: int
    end_ns: int
    """The screen was read between these two, on the clock of `t_receive_ns`."""


class GameWindow(ABC):
    """Found by its process, since a folder in Explorer has the same title. Use it in one thread."""

    def __init__(self) -> None:
        self._rect: Rect | None = None
        self._since_ns = 0

    def locate(self) -> Rect:
        """Where the game's picture is. Raises NotVisibleError unless all of it can be seen."""
        before, self._rect = self._rect, None
        self._rect = rect = self._visible_rect()
        if rect != before:
            self._since_ns = now_ns()
        if now_ns() - self._since_ns < _SETTLE_NS:
            raise NotVisibleError("settling")
        return rect

    def grab(self, size: tuple[int, int] = (320, 180)) -> Screenshot:
        """An RGB picture of this size. A window of another shape is cropped to its middle."""
        from PIL import Image

        rect = self.locate()
        start = now_ns()
        pixels = self._pixels(rect)
        end = now_ns()
        self.locate()
        scale = min(rect.width / size[0], rect.height / size[1])
        left = max(0.0, (rect.width - size[0] * scale) / 2)
        top = max(0.0, (rect.height - size[1] * scale) / 2)
        # Blue and red are swapped only in the small picture, so the large one is never copied.
        whole = Image.frombuffer("RGBX", (rect.width, rect.height), pixels, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]
        box = (left, top, rect.width - left, rect.height - top)
        small = whole.resize(size, Image.Resampling.BOX if scale > 1 else None, box)
        return Screenshot(Image.frombytes("RGB", size, small.tobytes(), "raw", "BGRX"), start, end)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _visible_rect(self) -> Rect: ...

    @abstractmethod
    def _pixels(self, rect: Rect) -> bytes | memoryview:
        """Rows from the top, four bytes a pixel, blue first."""
