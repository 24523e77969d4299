"""The standard channels of each of the game's interfaces.

The game's vectors are (left, up, forward), so ISO 8855 is the order (2, 0, 1). Its angles and its
steering are positive the other way round. Its accelerations leave out gravity.
"""

import math
from typing import Any

from simlog.schemas.mapping import Mapping

_G = 9.806  # m/s^2
_ISO_AXES = (2, 0, 1)
_KPH = 1 / 3.6
_DEGREE = math.pi / 180
_TYRES_OUT = 3
"""Two wheels beyond the line are ordinary racing."""

_Entries = dict[str, dict[str, Any]]


def _vector(names: str, source: str, **conversion: float) -> _Entries:
    pairs = zip(names.split(), _ISO_AXES, strict=True)
    return {name: {"from": f"{source}[{index}]", **conversion} for name, index in pairs}


def _common(stream: str, throttle: str, brake: str, gear: str, wheels: str) -> _Entries:
    return {
        "throttle": {"from": f"{stream}:{throttle}"},
        "brake": {"from": f"{stream}:{brake}"},
        "gear": {"from": f"{stream}:{gear}", "offset": -1},
        "lap": {"from": f"{stream}:lap"},
        **{
            f"wheel_speed_{wheel}": {"from": f"{stream}:{wheels}[{index}]"}
            for index, wheel in enumerate(("fl", "fr", "rl", "rr"))
        },
    }


def _steering_in_degrees(source: str, lock_deg: float | None) -> _Entries:
    entries = {"steering_wheel_angle": {"from": source, "sign": -1, "scale": _DEGREE}}
    if lock_deg:
        entries["steering_input"] = {"from": source, "sign": -1, "scale": 1 / lock_deg}
    return entries


def _pages(game: str, lock_deg: float | None) -> tuple[_Entries, _Entries]:
    position = "carCoordinates" if game == "ac" else "playerCoordinates"
    steering = {"from": "physics:steerAngle", "sign": -1}
    channels = {
        **_vector("ax ay az", "physics:accG", scale=_G),
        **_vector("vx vy vz", "physics:localVelocity"),
        **_vector("x y z", f"graphics:{position}"),
        **_vector("roll_rate pitch_rate yaw_rate", "physics:localAngularVel"),
        **_common("physics", "gas", "brake", "gear", "wheelAngularSpeed"),
        "speed": {"from": "physics:speedKmh", "scale": _KPH},
        "roll": {"from": "physics:roll", "sign": -1},
        "pitch": {"from": "physics:pitch", "sign": -1},
        "yaw": {"from": "physics:heading", "sign": -1},
        "steering_input": steering,
    }
    if lock_deg:
        channels["steering_wheel_angle"] = steering | {"scale": lock_deg * _DEGREE}
    invalid: _Entries = {
        "pit": {"from": "graphics:isInPit", "min": 1},
        "pit lane": {"from": "graphics:isInPitLane", "min": 1},
    }
    if game == "ac":  # Competizione leaves this field at zero.
        invalid["off track"] = {"from": "physics:numberOfTyresOut", "min": _TYRES_OUT}
    return channels, invalid


def _udp(lock_deg: float | None) -> tuple[_Entries, _Entries]:
    return {
        # The game fills these from its vector in order, so two of the names are wrong.
        "ax": {"from": "car:accGFrontal", "scale": _G},
        "ay": {"from": "car:accGVertical", "scale": _G},
        "az": {"from": "car:accGHorizontal", "scale": _G},
        "speed": {"from": "car:speedMs"},
        **_vector("x y z", "car:carCoordinates"),
        **_common("car", "gas", "brake", "gear", "wheelAngularSpeed"),
        **_steering_in_degrees("car:steer", lock_deg),
    }, {"pit": {"from": "car:isInPit", "min": 1}}


def _app(lock_deg: float | None) -> tuple[_Entries, _Entries]:
    return {
        **_vector("ax ay az", "car:AccG", scale=_G),
        **_vector("vx vy vz", "car:LocalVelocity"),
        **_vector("x y z", "car:WorldPosition"),
        **_vector("roll_rate pitch_rate yaw_rate", "car:LocalAngularVelocity"),
        **_common("car", "Gas", "Brake", "Gear", "WheelAngularSpeed"),
        "speed": {"from": "car:SpeedMS"},
        **_steering_in_degrees("car:Steer", lock_deg),
    }, {
        "pit lane": {"from": "car:isCarInPitline", "min": 1},
        "off track": {"from": "car:numberOfTyresOut", "min": _TYRES_OUT},
    }


def mapping_for(via: str, game: str, lock_deg: float | None, frames: bool) -> Mapping:
    """`lock_deg` is the steering wheel's angle at full lock, to one side, if it is known."""
    if via == "shm":
        channels, invalid = _pages(game, lock_deg)
    else:
        channels, invalid = (_udp if via == "udp" else _app)(lock_deg)
    if frames:
        channels["frame"] = {"from": "frames:image"}
        if via == "shm":  # Its shape and colour show a model the steering and the pedals.
            invalid["ideal line"] = {"from": "graphics:idealLineOn", "min": 1}
    return Mapping.model_validate({"channels": channels, "invalid": invalid})
