"""A virtual controller for steering a game: vJoy on Windows, uinput on Linux."""

import sys

from simlog.logger.bridges.joystick.protocol import Joystick
from simlog.schemas.errors import SimlogError


def open_joystick(device: int = 1) -> Joystick:
    """This system's joystick, with its pedals released. `device` is vJoy's, counted from 1."""
    if sys.platform == "win32":
        from simlog.logger.bridges.joystick.vjoy import VJoy, installed_library

        return VJoy(installed_library(), device)
    if sys.platform == "linux":
        from simlog.logger.bridges.joystick.uinput import Pad

        return Pad()
    raise SimlogError("steering the game needs Windows or Linux.", "Use --sim builtin.")
