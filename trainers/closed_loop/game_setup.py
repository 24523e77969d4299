"""Assetto Corsa's controller profile for the joystick, and a check that the car responds."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from simlog.logger.bridges.assetto.ini import read_ini, write_ini
from simlog.logger.bridges.assetto.install import GameFolders
from simlog.logger.bridges.assetto.pages import Pages
from simlog.logger.bridges.joystick import uinput, vjoy
from simlog.logger.bridges.joystick.protocol import Profile
from simlog.logger.bridges.watching import pause
from simlog.logger.fs.atomic import disk_errors
from simlog.scenarios.simulators.assetto.backup import borrowed
from simlog.schemas.errors import SimlogError
from simlog.trainers.closed_loop.watchdog import GuardedJoystick

PRESET = "controllers/savedsetups/simlog.ini"
_ASSISTS = {"ASSISTS": {"AUTO_SHIFTER": 1, "AUTO_CLUTCH": 1, "AUTO_BLIP": 1, "IDEAL_LINE": 0}}
_BONNET = "2", "2"
_MIN_SCALED_GAIN = 1.01
_LEFT, _RIGHT = 0.2, -0.1  # Test steering: within any car's lock, and unequal to reveal a curve.
_THROTTLE = 0.3  # Test throttle. The game must show a rise, and no more than _MAX_THROTTLE.
_MIN_RISE, _MAX_THROTTLE = 0.1, 0.5
_BRAKE_ON, _BRAKE_OFF = 0.8, 0.05
_MIN_GAIN, _MAX_GAIN, _GAIN_TOLERANCE = 0.2, 5, 0.1  # Of the game's steering over the axis.
_STEP_S = 0.5
_STILL_KPH = 2.0


def camera_view(folders: GameFolders) -> str:
    """The camera that the game last saved. Its shared-memory pages do not hold it."""
    camera = read_ini(folders.cfg / "camera_manager.ini").get("LAST_CAMERA", {})
    mode, drivable = camera.get("MODE"), camera.get("DRIVABLE_MODE")
    if (mode, drivable) == _BONNET:
        return "bonnet"
    return f"camera {mode}.{drivable}" if mode or drivable else "?"


def wheel_profile(folders: GameFolders) -> Profile:
    """With vJoy where the game last listed it, or else after the controllers that it knows."""
    listed = read_ini(folders.cfg / "controls.ini").get("CONTROLLERS", {})
    index = 0
    while listed.get(f"CON{index}", vjoy.NAME) not in ("", vjoy.NAME):
        index += 1
    return vjoy.profile(index)


@contextmanager
def controller_profile(folders: GameFolders) -> Iterator[None]:
    """Set the game up for the joystick, and restore the user's settings afterwards.

    The profile is also kept as the game's preset "simlog". Once that exists, it is what is used.
    """
    controls, assists, preset = (folders.cfg / n for n in ("controls.ini", "assists.ini", PRESET))
    with borrowed(folders, [controls, assists]):
        with disk_errors(folders.cfg):
            if not preset.exists():
                windows = sys.platform == "win32"
                write_ini(preset, wheel_profile(folders) if windows else uinput.PROFILE)
            write_ini(controls, read_ini(preset))
            write_ini(assists, _ASSISTS)
        yield


def wheel_lock_deg(gain: float) -> float | None:
    """The car's lock, from the gain of vJoy's wheel. None if it is the wheel's own or more.

    The game scales the wheel only to a smaller lock, so all larger ones have a gain of 1.
    """
    return vjoy.WHEEL_DEG / gain if gain > _MIN_SCALED_GAIN else None


def check_controls(joystick: GuardedJoystick, pages: Pages, stop: threading.Event) -> float:
    """Test each control with the brake held. Returns the share of full lock at full deflection."""

    def response(steering: float, throttle: float, brake: float) -> dict[str, Any]:
        joystick.set(steering, throttle, brake, _STEP_S + 0.2)
        pause(_STEP_S, stop)
        return pages.values("physics")

    if pages.values("physics")["isAIControlled"]:
        raise SimlogError("the game's AI has the car.", "Restart the session, or add --shadow.")
    # An axis reads nothing until it has moved.
    joystick.set(0.05, 0.05, 0.5, _STEP_S)
    time.sleep(0.05)
    left = right = released = response(_LEFT, 0.0, 1.0)
    moving = left["speedKmh"] > _STILL_KPH
    if not moving:
        right, released = response(_RIGHT, _THROTTLE, 1.0), response(0.0, 0.0, 0.0)
    left_gain, right_gain = -left["steerAngle"] / _LEFT, -right["steerAngle"] / _RIGHT
    min_throttle = max(left["gas"], released["gas"]) + _MIN_RISE
    faults = {
        "the brake": left["brake"] < _BRAKE_ON or (not moving and released["brake"] > _BRAKE_OFF),
        "the steering": not _MIN_GAIN < left_gain < _MAX_GAIN,
        "the throttle": not moving and not min_throttle < right["gas"] < _MAX_THROTTLE,
    }
    remedy = (
        "Start the session after this command, as the game reads its controls only then, and "
        'press Drive. If that fails, load the preset "simlog" in its controls, and fix it there.'
    )
    if failed := [name for name, fault in faults.items() if fault]:
        raise SimlogError(f"the car does not respond to {' or '.join(failed)}.", remedy)
    if moving:
        raise SimlogError("the car has not come to rest.", "Restart the session.")
    if abs(right_gain / left_gain - 1) > _GAIN_TOLERANCE:
        raise SimlogError("the steering has a curve or a dead zone.", remedy)
    return float(left_gain + right_gain) / 2
