"""Pictures of the game's window, and of nothing else."""

import sys

from simlog.logger.bridges.assetto.window.capture import GameWindow
from simlog.schemas.errors import require_extra


def open_window(through_overlays: bool = False) -> GameWindow:
    """This system's capture. The game need not be running yet.

    With `through_overlays`, see-through windows that ignore the mouse do not count as cover.
    """
    if sys.platform == "win32":
        from simlog.logger.bridges.assetto.window.win32 import Win32Window

        return Win32Window(through_overlays)
    require_extra("Xlib", "ac")
    from simlog.logger.bridges.assetto.window.x11 import X11Window

    return X11Window()
