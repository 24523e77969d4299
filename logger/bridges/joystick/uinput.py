"""An Xbox 360 pad made through uinput, which Proton hands to the game without any setup."""

import os
import struct
import sys
from contextlib import suppress

from simlog.logger.bridges.joystick.protocol import Profile, position
from simlog.schemas.errors import SimlogError

DEVICE = "/dev/uinput"
PROFILE: Profile = {
    "HEADER": {"INPUT_METHOD": "X360"},
    "X360": {
        "STEER_THUMB": "LEFT",
        **dict.fromkeys(("STEER_GAMMA", "STEER_SPEED"), 1),
        **dict.fromkeys(("STEER_FILTER", "STEER_DEADZONE", "SPEED_SENSITIVITY"), 0),
    },
}

# From linux/uinput.h and linux/input-event-codes.h.
_CREATE, _DESTROY, _SETUP, _ABS_SETUP = 0x5501, 0x5502, 0x405C5503, 0x401C5504
_SET_EVBIT, _SET_KEYBIT, _SET_ABSBIT = 0x40045564, 0x40045565, 0x40045567
_EV_SYN, _EV_KEY, _EV_ABS = 0, 1, 3
_STEERING, _BRAKE, _THROTTLE = 0, 2, 5
_EVENT = struct.Struct("llHHi")
_STICK, _TRIGGER, _HAT = (-32768, 32767), (0, 255), (-1, 1)
# All of the real pad's axes and buttons: programs tell them apart by their order.
_AXES = {0: _STICK, 1: _STICK, 2: _TRIGGER, 3: _STICK, 4: _STICK, 5: _TRIGGER, 16: _HAT, 17: _HAT}
_BUTTONS = (0x130, 0x131, 0x133, 0x134, 0x136, 0x137, 0x13A, 0x13B, 0x13C, 0x13D, 0x13E)
_BUS_USB, _VENDOR, _PRODUCT, _VERSION = 3, 0x045E, 0x028E, 0x0110
_NAME = b"Microsoft X-Box 360 pad"
_IDENTITY = struct.pack("4H80sI", _BUS_USB, _VENDOR, _PRODUCT, _VERSION, _NAME, 0)


def _ioctl(file: int, request: int, argument: int | bytes = 0) -> None:
    assert sys.platform == "linux"
    import fcntl

    fcntl.ioctl(file, request, argument)


class Pad:
    def __init__(self, device: str = DEVICE) -> None:
        self._device = device
        try:
            self._file = os.open(device, os.O_WRONLY)
        except PermissionError:
            raise SimlogError(
                f"{device}: you may not write to it, so no controller can be made.",
                f"Until the next boot: sudo setfacl -m u:$USER:rw {device}",
            ) from None
        except OSError as error:
            raise SimlogError(f"{device}: {error.strerror}.", "Run: sudo modprobe uinput") from None
        try:
            for kind in (_EV_KEY, _EV_ABS):
                _ioctl(self._file, _SET_EVBIT, kind)
            for button in _BUTTONS:
                _ioctl(self._file, _SET_KEYBIT, button)
            for axis, (low, high) in _AXES.items():
                _ioctl(self._file, _SET_ABSBIT, axis)
                _ioctl(self._file, _ABS_SETUP, struct.pack("H6i", axis, 0, low, high, 0, 0, 0))
            _ioctl(self._file, _SETUP, _IDENTITY)
            _ioctl(self._file, _CREATE)
        except OSError as error:
            os.close(self._file)
            raise SimlogError(
                f"{device}: cannot make a controller: {error.strerror}.", "Use Linux 4.5 or later."
            ) from None

    def set(self, steering: float, throttle: float, brake: float) -> None:
        events = (
            (_EV_ABS, _STEERING, position((1 - steering) / 2, *_STICK)),
            (_EV_ABS, _THROTTLE, position(throttle, *_TRIGGER)),
            (_EV_ABS, _BRAKE, position(brake, *_TRIGGER)),
            (_EV_SYN, 0, 0),
        )
        try:
            os.write(self._file, b"".join(_EVENT.pack(0, 0, *event) for event in events))
        except OSError as error:
            raise SimlogError(f"{self._device}: {error.strerror}.", "Drive again.") from None

    def close(self) -> None:
        with suppress(OSError):
            _ioctl(self._file, _DESTROY)
        os.close(self._file)
