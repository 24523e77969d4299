"""vJoy, through the DLL that was installed with its driver. Another may fail silently."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

from simlog.logger.bridges.joystick.protocol import Profile, position
from simlog.schemas.errors import SimlogError

NAME = "vJoy Device"
WHEEL_DEG = 450
"""The steering wheel's angle at either end of the axis."""

_KEY = r"SOFTWARE\Microsoft\Windows\CurrentVersion\Uninstall"
_PRODUCT = "{8E31F76F-74C3-47F1-9550-E041EEDC5FBB}_is1"
_AXES = {"X": 0x30, "Y": 0x31, "Z": 0x32}
_AXIS_MAX = 0x7FFF
"""The greatest reading that the device declares. Its SDK's examples go one beyond."""
_BUSY = 2
_CONFIGURE = "In Configure vJoy, enable vJoy and give the device the axes X, Y and Z."


def profile(index: int) -> Profile:
    """For the controller at `index` in the game's list."""
    pedal = {"JOY": index, "MIN": -1, "MAX": 1}
    linear = {"STEER_GAMMA": 1, "STEER_FILTER": 0, "SPEED_SENSITIVITY": 0}
    return {
        "HEADER": {"INPUT_METHOD": "WHEEL"},
        "CONTROLLERS": {f"CON{index}": NAME},
        "STEER": {"JOY": index, "AXLE": 0, "LOCK": 2 * WHEEL_DEG, "SCALE": 1, **linear},
        "THROTTLE": {"AXLE": 1, **pedal},
        "BRAKES": {"AXLE": 2, "GAMMA": 1, **pedal},
        "CLUTCH": {"JOY": -1, "AXLE": -1},
        "SHIFTER": {"ACTIVE": 0},
    }


def installed_library() -> ctypes.CDLL:
    if sys.platform == "win32":
        import winreg

        with (
            suppress(OSError),
            winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_KEY}\{_PRODUCT}") as key,
        ):
            folder = Path(winreg.QueryValueEx(key, "InstallLocation")[0])
            return ctypes.CDLL(str(folder / "x64" / "vJoyInterface.dll"))
    raise SimlogError("vJoy is not installed.", f"Install vJoy 2.1.9 or later. {_CONFIGURE}")


class VJoy:
    def __init__(self, library: ctypes.CDLL, device: int = 1) -> None:
        self._library, self._device = library, device
        if not library.vJoyEnabled():
            raise SimlogError("vJoy is installed, but switched off.", _CONFIGURE)
        if not library.DriverMatch(None, None):
            raise SimlogError("vJoy's driver and DLL are of two versions.", "Install it again.")
        if not library.AcquireVJD(device):
            if library.GetVJDStatus(device) == _BUSY:
                raise SimlogError(
                    f"another program feeds vJoy device {device}.",
                    "Close it, or choose another device with --vjoy-device N",
                )
            raise SimlogError(f"there is no vJoy device {device}.", _CONFIGURE)
        try:
            for name, axis in _AXES.items():
                if library.GetVJDAxisExist(device, axis) != 1:
                    raise SimlogError(f"vJoy device {device} has no axis {name}.", _CONFIGURE)
            self.set(0.0, 0.0, 0.0)  # Its axes start in the middle, which is half a pedal.
        except SimlogError:
            self.close()
            raise

    def set(self, steering: float, throttle: float, brake: float) -> None:
        shares = zip(_AXES.values(), ((1 - steering) / 2, throttle, brake), strict=True)
        set_axis = self._library.SetAxis
        accepted = [
            set_axis(position(share, 0, _AXIS_MAX), self._device, axis) for axis, share in shares
        ]
        if not all(accepted):
            raise SimlogError(f"vJoy device {self._device} has gone.", _CONFIGURE)

    def close(self) -> None:
        self._library.RelinquishVJD(self._device)
