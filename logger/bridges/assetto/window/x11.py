"""The window of a game under Proton, through X11 or XWayland."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from Xlib import X, display, error

from simlog.logger.bridges.assetto.install import STEAM_ID
from simlog.logger.bridges.assetto.pages import PROCESSES
from simlog.logger.bridges.assetto.window.capture import GameWindow, NotVisibleError, Rect
from simlog.schemas.errors import SimlogError

_CLASSES = {*PROCESSES, f"steam_app_{STEAM_ID}"}
_TITLES = ("Assetto Corsa", "AC2")
_ALL_PLANES = 0xFFFFFFFF
_SEARCH_DEPTH = 3  # A window manager wraps a window in frames of its own.


class X11Window(GameWindow):
    def __init__(self) -> None:
        super().__init__()
        try:
            self._display = display.Display()
        except (error.DisplayError, error.ConnectionClosedError, OSError) as cause:
            raise SimlogError(
                f"cannot open the X display: {cause}.",
                "Record frames on the desktop that shows the game, with DISPLAY set.",
            ) from None
        self._root = self._display.screen().root
        self._window: Any = None

    @contextmanager
    def _errors_as_gone(self) -> Iterator[None]:
        try:
            yield
        except (error.XError, error.ConnectionClosedError):
            self._window = None
            raise NotVisibleError("gone") from None

    def _search(self, parent: Any, depth: int) -> Any:
        for child in reversed(parent.query_tree().children):
            with suppress(error.XError):  # It may close meanwhile.
                names = {name.lower() for name in child.get_wm_class() or ()}
                if names & _CLASSES and str(child.get_wm_name()).strip() in _TITLES:
                    return child
                if not names and depth > 1 and (found := self._search(child, depth - 1)):
                    return found
        return None

    def _bounds(self, window: Any) -> Rect:
        size, corner = window.get_geometry(), self._root.translate_coords(window, 0, 0)
        return Rect(corner.x, corner.y, size.width, size.height)

    def _visible_rect(self) -> Rect:
        with self._errors_as_gone():
            window = self._window = self._window or self._search(self._root, _SEARCH_DEPTH)
            if window is None:
                raise NotVisibleError("gone")
            if window.get_attributes().map_state != X.IsViewable:
                self._window = None
                raise NotVisibleError("minimised")
            rect, screen = self._bounds(window), self._root.get_geometry()
            right, bottom = rect.left + rect.width, rect.top + rect.height
            if min(rect.left, rect.top) < 0 or right > screen.width or bottom > screen.height:
                raise NotVisibleError("off screen")
            while (parent := window.query_tree().parent) != self._root:
                window = parent
            stack = self._root.query_tree().children
            for other in stack[stack.index(window) + 1 if window in stack else 0 :]:
                state = other.get_attributes()
                drawn = state.map_state == X.IsViewable and state.win_class == X.InputOutput
                if drawn and self._bounds(other).hides(rect):
                    raise NotVisibleError("covered", (other.get_wm_class() or ("",))[0])
            return rect

    def _pixels(self, rect: Rect) -> bytes:
        with self._errors_as_gone():
            data: bytes = self._window.get_image(
                0, 0, rect.width, rect.height, X.ZPixmap, _ALL_PLANES
            ).data
        if len(data) != 4 * rect.width * rect.height:
            raise SimlogError("the X display is not in 24-bit colour.", "Set its depth to 24.")
        return data

    def close(self) -> None:
        with suppress(error.ConnectionClosedError):
            self._display.close()
