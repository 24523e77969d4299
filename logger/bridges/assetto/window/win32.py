"""The game's window on Windows: finding it, checking that nothing covers it, and sending input."""

import ctypes
import time
from collections.abc import Iterator
from ctypes import wintypes as w
from itertools import product
from typing import NamedTuple

from simlog.logger.bridges.assetto.pages import running_games
from simlog.logger.bridges.assetto.win32 import function, programs
from simlog.logger.bridges.assetto.window.capture import GameWindow, NotVisibleError, Rect

_NEXT, _PREVIOUS, _ROOT = 2, 3, 2
_PER_MONITOR_AWARE = -3
_EX_STYLE, _CLICK_THROUGH = -20, 0x80000 | 0x20
_FRAME_BOUNDS, _CLOAKED = 9, 14
_SRCCOPY = 0x00CC0020
_TOPMOST, _RESTORE = -1, 9
_ORDER_ONLY = 0x1 | 0x2 | 0x10 | 0x4000  # SWP_NOSIZE, NOMOVE, NOACTIVATE and ASYNCWINDOWPOS
_LEFT_CLICK, _RIGHT_CLICK, _BUTTONS_SWAPPED, _KEY_UP = (0x2, 0x4), (0x8, 0x10), 23, 0x2
_CONTROL, _WM_CLOSE = 0x11, 0x10
_HOLD_S = 0.1  # The game polls its input once a frame.
_MAX_WINDOWS = 10_000
_MIN_SIDE_PIXELS = 100
_PROBE_COLUMNS, _PROBE_ROWS, _PROBE_INSET_PIXELS = 6, 4, 16
_BITMAP_HEADER_BYTES, _ONE_PLANE_OF_32_BITS = 40, 1 | 32 << 16

_neighbour = function("user32.GetWindow", w.HWND, w.HWND, w.UINT)
_visible = function("user32.IsWindowVisible", w.BOOL, w.HWND)
_iconic = function("user32.IsIconic", w.BOOL, w.HWND)
_attribute = function("dwmapi.DwmGetWindowAttribute", w.LONG, w.HWND, w.DWORD, w.LPVOID, w.DWORD)
_foreground = function("user32.GetForegroundWindow", w.HWND)
_delete = function("gdi32.DeleteObject", w.BOOL, w.HANDLE)


class _Canvas(NamedTuple):
    size: tuple[int, int]
    context: int
    bitmap: int
    pixels: memoryview


def _use_physical_pixels() -> None:
    function("user32.SetThreadDpiAwarenessContext", w.HANDLE, w.HANDLE)(_PER_MONITOR_AWARE)


def _walk(window: int | None, direction: int) -> Iterator[int]:
    for _ in range(_MAX_WINDOWS):  # The order may change under the walk.
        if not window:
            return
        yield window
        window = _neighbour(window, direction)


def _pid(window: int) -> int:
    pid = w.DWORD()
    function("user32.GetWindowThreadProcessId", w.DWORD, w.HWND, w.LPDWORD)(window, pid)
    return pid.value


def _program(window: int) -> str:
    return programs().get(_pid(window), "")


def _shown(window: int) -> bool:
    """A cloaked window is on another virtual desktop, or belongs to a suspended app."""
    if not _visible(window) or _iconic(window):
        return False
    cloaked = w.DWORD()
    _attribute(window, _CLOAKED, ctypes.byref(cloaked), ctypes.sizeof(cloaked))
    return not cloaked.value


def _bounds(window: int) -> Rect:
    box = w.RECT()
    if _attribute(window, _FRAME_BOUNDS, ctypes.byref(box), ctypes.sizeof(box)):
        function("user32.GetWindowRect", w.BOOL, w.HWND, w.LPRECT)(window, box)
    return Rect(box.left, box.top, box.right - box.left, box.bottom - box.top)


def _client(window: int) -> Rect:
    box, corner = w.RECT(), w.POINT()
    function("user32.GetClientRect", w.BOOL, w.HWND, w.LPRECT)(window, box)
    function("user32.ClientToScreen", w.BOOL, w.HWND, w.LPPOINT)(window, corner)
    return Rect(corner.x, corner.y, box.right, box.bottom)


def _window_at(x: int, y: int) -> int | None:
    child = function("user32.WindowFromPoint", w.HWND, w.POINT)(w.POINT(x, y))
    root: int | None = function("user32.GetAncestor", w.HWND, w.HWND, w.UINT)(child, _ROOT)
    return root


def _is_main(window: int) -> bool:
    name = ctypes.create_unicode_buffer(64)
    function("user32.GetClassNameW", w.INT, w.HWND, w.LPWSTR, w.INT)(window, name, len(name))
    if name.value in ("ConsoleWindowClass", "#32770"):  # Its console, or an error dialog.
        return False
    return bool(_iconic(window)) or _client(window).shorter_side >= _MIN_SIDE_PIXELS


class Win32Window(GameWindow):
    """With `pid`, only that process counts as the game."""

    def __init__(self, through_overlays: bool = False, pid: int | None = None) -> None:
        super().__init__()
        self._through_overlays = through_overlays
        self._wanted_pid = pid
        self._window = self._owner_pid = 0
        self._canvas: _Canvas | None = None

    def find(self) -> int:
        """The window's handle."""
        _use_physical_pixels()
        if not (self._window and _visible(self._window) and _pid(self._window) == self._owner_pid):
            top = function("user32.GetTopWindow", w.HWND, w.HWND)(None)
            games = [self._wanted_pid] if self._wanted_pid else list(running_games())
            visible = filter(_visible, _walk(top, _NEXT))
            owned = (window for window in visible if _pid(window) in games)
            self._window = next(filter(_is_main, owned), 0) if games else 0
            self._owner_pid = _pid(self._window)
        if not self._window:
            raise NotVisibleError("gone")
        return self._window

    def _visible_rect(self) -> Rect:
        window = self.find()
        rect = _client(window)
        if not _shown(window) or rect.shorter_side < 1:
            raise NotVisibleError("minimised")
        style = function("user32.GetWindowLongW", w.LONG, w.HWND, w.INT)
        for other in _walk(_neighbour(window, _PREVIOUS), _PREVIOUS):
            if _shown(other) and _bounds(other).hides(rect):
                overlay = style(other, _EX_STYLE) & _CLICK_THROUGH == _CLICK_THROUGH
                if not (overlay and self._through_overlays):
                    raise NotVisibleError("covered", _program(other))
        # The Start menu, notifications and the lock screen are not among the windows above.
        monitor = function("user32.MonitorFromPoint", w.HANDLE, w.POINT, w.DWORD)
        inset = min(_PROBE_INSET_PIXELS, rect.shorter_side // 4)
        for column, row in product(range(_PROBE_COLUMNS), range(_PROBE_ROWS)):
            x = rect.left + inset + (rect.width - 2 * inset) * column // (_PROBE_COLUMNS - 1)
            y = rect.top + inset + (rect.height - 2 * inset) * row // (_PROBE_ROWS - 1)
            if not monitor(w.POINT(x, y), 0):
                raise NotVisibleError("off screen")
            if (other := _window_at(x, y) or 0) != window:
                raise NotVisibleError("covered", _program(other) if other else "")
        return rect

    def _pixels(self, rect: Rect) -> memoryview:
        """Straight into memory that Pillow reads, so that no copy holds up Python's threads."""
        size = rect.width, rect.height
        if self._canvas is None or self._canvas.size != size:
            self.close()
            self._canvas = _new_canvas(*size)
        _, target, _, pixels = self._canvas
        screen = function("user32.GetDC", w.HDC, w.HWND)(None)
        copy = function("gdi32.BitBlt", w.BOOL, w.HDC, *[w.INT] * 4, w.HDC, w.INT, w.INT, w.DWORD)
        copied = copy(target, 0, 0, *size, screen, rect.left, rect.top, _SRCCOPY)
        function("gdi32.GdiFlush", w.BOOL)()
        function("user32.ReleaseDC", w.INT, w.HWND, w.HDC)(None, screen)
        if not copied:
            raise NotVisibleError("covered", "the lock screen")
        return pixels

    def close(self) -> None:
        canvas, self._canvas = self._canvas, None
        if canvas is not None:
            function("gdi32.DeleteDC", w.BOOL, w.HDC)(canvas.context)
            _delete(canvas.bitmap)

    def keep_on_top(self) -> None:
        """Put the game above all other windows. It does not wait, since the game may hang."""
        window = self.find()
        if _iconic(window):
            function("user32.ShowWindowAsync", w.BOOL, w.HWND, w.INT)(window, _RESTORE)
        move = function("user32.SetWindowPos", w.BOOL, w.HWND, w.HWND, *[w.INT] * 4, w.UINT)
        move(window, _TOPMOST, 0, 0, 0, 0, _ORDER_ONLY)

    def bring_forward(self) -> None:
        """On top, and with the keyboard if Windows allows it. If not, a click gives it that."""
        self.keep_on_top()
        function("user32.SetForegroundWindow", w.BOOL, w.HWND)(self._window)

    def click(self, x: int, y: int) -> bool:
        """Click in the game's picture. False, and no click, if another window is there."""
        rect = _client(self.find())
        x, y = rect.left + x, rect.top + y
        function("user32.SetCursorPos", w.BOOL, w.INT, w.INT)(x, y)
        time.sleep(_HOLD_S)
        if _window_at(x, y) != self._window:
            return False
        send = function("user32.mouse_event", None, *[w.DWORD] * 4, w.LPVOID)
        # These are the physical buttons, which a left-handed user has swapped.
        swapped = function("user32.GetSystemMetrics", w.INT, w.INT)(_BUTTONS_SWAPPED)
        for event in _RIGHT_CLICK if swapped else _LEFT_CLICK:
            send(event, 0, 0, 0, None)
            time.sleep(_HOLD_S)
        return True

    def press_control(self, letter: str) -> bool:
        """Press Ctrl and a letter. False, and no key, unless the game has the keyboard."""
        send = function("user32.keybd_event", None, w.BYTE, w.BYTE, w.DWORD, w.LPVOID)
        scan = function("user32.MapVirtualKeyW", w.UINT, w.UINT, w.UINT)
        pressed = []
        try:
            for key in (_CONTROL, ord(letter.upper())):
                if _foreground() != self.find():
                    return False
                send(key, scan(key, 0), 0, None)
                pressed.append(key)
                time.sleep(_HOLD_S)
        finally:
            for key in reversed(pressed):
                send(key, scan(key, 0), _KEY_UP, None)
        return True

    def ask_to_quit(self) -> None:
        post = function("user32.PostMessageW", w.BOOL, w.HWND, w.UINT, w.WPARAM, w.LPARAM)
        post(self.find(), _WM_CLOSE, 0, 0)


def _new_canvas(width: int, height: int) -> _Canvas:
    """A device context with a top-down bitmap, whose memory Python can read."""
    header = (w.LONG * 11)(_BITMAP_HEADER_BYTES, width, -height, _ONE_PLANE_OF_32_BITS)
    bits = w.LPVOID()
    create = function(
        "gdi32.CreateDIBSection", w.HANDLE, w.HDC, w.LPVOID, w.UINT, w.LPVOID, w.HANDLE, w.DWORD
    )
    bitmap = create(None, header, 0, ctypes.byref(bits), None, 0)
    if not bits.value:
        raise NotVisibleError("gone")
    context = function("gdi32.CreateCompatibleDC", w.HDC, w.HDC)(None)
    function("gdi32.SelectObject", w.HANDLE, w.HDC, w.HANDLE)(context, bitmap)
    memory = (ctypes.c_ubyte * (4 * width * height)).from_address(bits.value)
    return _Canvas((width, height), context, bitmap, memoryview(memory).cast("B"))
