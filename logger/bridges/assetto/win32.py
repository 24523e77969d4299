"""The calls into Windows that shared memory and an unattended recording need."""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import wintypes as w
from functools import cache
from typing import Any

from simlog.schemas.errors import SimlogError

_FILE_MAP_READ, _NOT_FOUND = 4, 2
_ES_CONTINUOUS, _ES_SYSTEM_AND_DISPLAY = 0x80000000, 0x1 | 0x2
_POWER_THROTTLING, _THROTTLING_VERSION = 4, 1
_THROTTLE_SPEED, _THROTTLE_TIMERS = 0x1, 0x4
_TIMER_MS = 1
_STANDARD_INPUT, _QUICK_EDIT, _EXTENDED_FLAGS = -10, 0x40, 0x80
_CLOSE_EVENTS = (2, 5, 6)  # The window's close button, logging off and shutting down.
_TIME_CRITICAL, _SNAP_PROCESSES = 15, 2


@cache
def library(name: str) -> Any:
    """simlog's own handle on a DLL, so that the types declared on it disturb no other package."""
    if sys.platform != "win32":
        raise SimlogError("this needs Windows.")
    return ctypes.WinDLL(name, use_last_error=True)


@cache
def function(name: str, result: Any, *arguments: Any) -> Any:
    """A function named like user32.GetDC. Without its types, ctypes cuts handles to 32 bits."""
    module, _, symbol = name.partition(".")
    pointer = library(module)[symbol]
    pointer.restype, pointer.argtypes = result, arguments
    return pointer


class _MemoryRegion(ctypes.Structure):
    _fields_ = (
        ("bases", w.LPVOID * 2),
        ("protection", w.DWORD),
        ("size", ctypes.c_size_t),
        ("rest", w.DWORD * 3),
    )


class NamedMapping:
    def __init__(self, address: int) -> None:
        region = _MemoryRegion()
        query = function(
            "kernel32.VirtualQuery", ctypes.c_size_t, w.LPVOID, w.LPVOID, ctypes.c_size_t
        )
        query(address, ctypes.byref(region), ctypes.sizeof(region))
        self._address, self._size = address, region.size

    def read(self, size: int, start: int = 0) -> bytes:
        return ctypes.string_at(self._address + start, max(0, min(size, self._size - start)))

    def close(self) -> None:
        size, self._size = self._size, 0
        if size:
            function("kernel32.UnmapViewOfFile", w.BOOL, w.LPVOID)(self._address)


def open_mapping(name: str) -> NamedMapping | None:
    """`mmap` would create a mapping that is absent, and might lock the game out of it."""
    if sys.platform != "win32":
        return None
    open_ = function("kernel32.OpenFileMappingW", w.HANDLE, w.DWORD, w.BOOL, w.LPCWSTR)
    view = function(
        "kernel32.MapViewOfFile", w.LPVOID, w.HANDLE, w.DWORD, w.DWORD, w.DWORD, ctypes.c_size_t
    )
    handle = open_(_FILE_MAP_READ, False, f"Local\\{name}")
    address = handle and view(handle, _FILE_MAP_READ, 0, 0, 0)
    error = ctypes.get_last_error()
    if handle:
        function("kernel32.CloseHandle", w.BOOL, w.HANDLE)(handle)
    if address:
        return NamedMapping(address)
    if error == _NOT_FOUND:
        return None
    raise SimlogError(
        f"cannot read the shared memory {name}: {ctypes.FormatError(error)}",
        "Run simlog as the same user as the game, and as administrator if the game is.",
    )


class _ProcessEntry(ctypes.Structure):
    _fields_ = (
        ("size", w.DWORD),
        ("usage", w.DWORD),
        ("pid", w.DWORD),
        ("heap", w.LPVOID),
        ("rest", w.DWORD * 5),
        ("name", w.WCHAR * 260),
    )


def programs() -> dict[int, str]:
    """Each process's file name, in lower case. psutil opens every process, and fails under Wine."""
    create = function("kernel32.CreateToolhelp32Snapshot", w.HANDLE, w.DWORD, w.DWORD)
    snapshot, entry = create(_SNAP_PROCESSES, 0), _ProcessEntry(ctypes.sizeof(_ProcessEntry))
    names, step = {}, "kernel32.Process32FirstW"
    while function(step, w.BOOL, w.HANDLE, w.LPVOID)(snapshot, ctypes.byref(entry)):
        names[entry.pid], step = entry.name.lower(), "kernel32.Process32NextW"
    function("kernel32.CloseHandle", w.BOOL, w.HANDLE)(snapshot)
    return names


def raise_thread_priority() -> None:
    """Let this thread run as soon as it wakes, even while the game has every core busy."""
    if sys.platform == "win32":
        thread = function("kernel32.GetCurrentThread", w.HANDLE)()
        function("kernel32.SetThreadPriority", w.BOOL, w.HANDLE, w.INT)(thread, _TIME_CRITICAL)


def _disable_throttling(control: int) -> None:
    """Turn off the kinds of throttling in `control`. Zero leaves them all to Windows."""
    process = function("kernel32.GetCurrentProcess", w.HANDLE)()
    if hasattr(library("kernel32"), "SetProcessInformation"):
        change = function(
            "kernel32.SetProcessInformation", w.BOOL, w.HANDLE, w.INT, w.LPVOID, w.DWORD
        )
        # Windows 10 refuses the bit for timers, which only Windows 11 slows down.
        for mask in (control, control & _THROTTLE_SPEED):
            state = (w.ULONG * 3)(_THROTTLING_VERSION, mask, 0)
            if change(process, _POWER_THROTTLING, state, ctypes.sizeof(state)):
                return


@contextmanager
def unattended_mode() -> Iterator[None]:
    """A 1 ms timer, no throttling in the background, no sleep, and no console that a click stops.

    Enter and leave it in one thread. It does nothing on other systems.
    """
    with ExitStack() as undo:
        if sys.platform == "win32":
            function("winmm.timeBeginPeriod", w.UINT, w.UINT)(_TIMER_MS)
            undo.callback(function("winmm.timeEndPeriod", w.UINT, w.UINT), _TIMER_MS)
            _disable_throttling(_THROTTLE_SPEED | _THROTTLE_TIMERS)
            undo.callback(_disable_throttling, 0)
            set_state = function("kernel32.SetThreadExecutionState", w.DWORD, w.DWORD)
            previous = set_state(_ES_CONTINUOUS | _ES_SYSTEM_AND_DISPLAY)
            undo.callback(set_state, previous | _ES_CONTINUOUS)
            console = function("kernel32.GetStdHandle", w.HANDLE, w.INT)(_STANDARD_INPUT)
            set_mode = function("kernel32.SetConsoleMode", w.BOOL, w.HANDLE, w.DWORD)
            mode = w.DWORD()
            if function("kernel32.GetConsoleMode", w.BOOL, w.HANDLE, w.LPDWORD)(console, mode):
                set_mode(console, mode.value & ~_QUICK_EDIT | _EXTENDED_FLAGS)
                undo.callback(set_mode, console, mode.value)
        yield


@contextmanager
def on_window_close(action: Callable[[], None]) -> Iterator[None]:
    """When the console is closed, call `action` and keep the process alive until the block ends.

    Windows ends the process when the handler returns, or else after five seconds.
    """
    ended = threading.Event()

    def handle(event: int) -> bool:
        if event in _CLOSE_EVENTS:
            action()
            ended.wait()
        return event in _CLOSE_EVENTS

    with ExitStack() as undo:
        if sys.platform == "win32":
            handler = ctypes.WINFUNCTYPE(w.BOOL, w.DWORD)(handle)
            register = function("kernel32.SetConsoleCtrlHandler", w.BOOL, w.LPVOID, w.BOOL)
            register(handler, True)
            undo.callback(register, handler, False)
        undo.callback(ended.set)  # First: removing a handler waits for one that is running.
        yield
