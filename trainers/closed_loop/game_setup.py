"""Getting Assetto Corsa to listen: its controller profile, and a check that the car answers."""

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
_STEERED = (0.2, -0.1)  # Within the lock of any car, and unequal so that a curve shows.
_STEP_S = 0.5
_STILL_KPH = 2.0


def camera_view(folders: GameFolders) -> str:
    """The camera that the game last saved. Its pages do not tell."""
    camera = read_ini(folders.cfg / "camera_manager.ini").get("LAST_CAMERA", {})
    modes = camera.get("MODE"), camera.get("DRIVABLE_MODE")
    return "bonnet" if modes == _BONNET else f"camera {modes[0]}.{modes[1]}" if any(modes) else "?"


def wheel_profile(folders: GameFolders) -> Profile:
    """With vJoy where the game last listed it, or else after the controllers that it knows."""
    listed = read_ini(folders.cfg / "controls.ini").get("CONTROLLERS", {})
    index = 0
    while listed.get(f"CON{index}", vjoy.NAME) not in ("", vjoy.NAME):
        index += 1
    return vjoy.profile(index)


@contextmanager
def controller_profile(folders: GameFolders) -> Iterator[None]:
    """Set the game up for the joystick, and give the user's settings back afterwards.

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


def check_answer(joystick: GuardedJoystick, pages: Pages, stop: threading.Event) -> float:
    """Work each control with the car held. Returns the share of full lock for a whole axis."""

    def shown(steering: float, throttle: float, brake: float) -> dict[str, Any]:
        joystick.set(steering, throttle, brake, _STEP_S + 0.2)
        pause(_STEP_S, stop)
        return pages.values("physics")

    if pages.values("physics")["isAIControlled"]:
        raise SimlogError("the game's AI has the car.", "Restart the session, or add --shadow.")
    # An axis reads nothing until it has moved.
    joystick.set(0.05, 0.05, 0.5, _STEP_S)
    time.sleep(0.05)
    left = shown(_STEERED[0], 0.0, 1.0)
    if left["speedKmh"] > _STILL_KPH:
        right, free = left, left
    else:
        right, free = shown(_STEERED[1], 0.3, 1.0), shown(0.0, 0.0, 0.0)
    first, second = -left["steerAngle"] / _STEERED[0], -right["steerAngle"] / _STEERED[1]
    faults = {
        "the brake": left["brake"] < 0.8 or (free is not left and free["brake"] > 0.05),
        "the steering": not 0.2 < first < 5,
        "the throttle": free is not left
        and not max(left["gas"], free["gas"]) + 0.1 < right["gas"] < 0.5,
    }
    remedy = (
        "Start the session after this command, as the game reads its controls only then, and "
        'press Drive. If that fails, load the preset "simlog" in its controls, and mend it there.'
    )
    if failed := [name for name, fault in faults.items() if fault]:
        raise SimlogError(f"the car does not answer {' or '.join(failed)}.", remedy)
    if free is left:
        raise SimlogError("the car has not come to rest.", "Restart the session.")
    if abs(second / first - 1) > 0.1:
        raise SimlogError("the steering has a curve or a dead zone.", remedy)
    return float(first + second) / 2
