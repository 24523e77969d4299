"""A virtual controller that a game takes for a real one: vJoy on Windows, uinput on Linux."""

import sys
from typing import Protocol

from simlog.schemas.errors import SimlogError

Profile = dict[str, dict[str, object]]
"""Sections and keys of Assetto Corsa's `controls.ini`."""


class Joystick(Protocol):
    def set(self, steering: float, throttle: float, brake: float) -> None:
        """Steering is -1 to 1 over the axis, positive left. Pedals are 0, released, to 1."""

    def close(self) -> None: ...


def position(share: float, low: int, high: int) -> int:
    """The reading of an axis at `share` of its travel."""
    return round(low + min(max(share, 0.0), 1.0) * (high - low))


def open_joystick(device: int = 1) -> Joystick:
    """This system's joystick, with its pedals released. `device` is vJoy's, counted from 1."""
    joystick: Joystick
    if sys.platform == "win32":
        from simlog.logger.bridges.joystick.vjoy import VJoy, installed_library

        joystick = VJoy(installed_library(), device)
    elif sys.platform == "linux":
        from simlog.logger.bridges.joystick.uinput import Pad

        joystick = Pad()
    else:
        raise SimlogError("steering the game needs Windows or Linux.", "Use --sim builtin.")
    return joystick
