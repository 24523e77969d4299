"""The values that a car can reach."""

import math

import numpy as np

from simlog.logger.check.validation.grid import Drive
from simlog.logger.check.validation.relations import WHEELS

_ANGLE = 2 * math.pi + 0.01
LIMITS: dict[str, tuple[float, float]] = {
    "ax": (60, 80),
    "ay": (60, 80),
    "az": (60, 200),
    "vx": (125, 160),
    "vy": (80, 160),
    "vz": (60, 160),
    "speed": (125, 160),
    "roll": (1.15, _ANGLE),
    "pitch": (1.0, _ANGLE),
    "roll_rate": (6, 20),
    "pitch_rate": (6, 20),
    "yaw_rate": (6, 20),
    "sideslip": (3.2, _ANGLE),
    "steering_wheel_angle": (20, 25),
    "road_wheel_angle": (1.7, 3.2),
    "steering_input": (1.1, 1.1),
    "throttle": (1.1, 1.1),
    "brake": (1.1, 1.1),
    **dict.fromkeys(WHEELS, (600, 1500)),
    "gear": (20, 20),
    "mu": (3, 3),
}
"""The most that a channel keeps up for a hundredth of a drive, and the most that it reaches."""

_USUAL_LOW = {"throttle": -0.1, "brake": -0.1, "vx": -12.0, "speed": -12.0}
"""The lowest mean. No car is driven far at speed in reverse."""


def beyond_belief(name: str, drive: Drive) -> float | None:
    """The value that a channel keeps up, if no car does."""
    if name not in LIMITS:
        return None
    values, limit = drive[name], LIMITS[name][0]
    if name in _USUAL_LOW and np.fmin.reduce(values) < _USUAL_LOW[name]:
        mean = float(np.nanmean(values))
        if mean < _USUAL_LOW[name] or (name in ("throttle", "brake") and np.nanmax(values) < 0.02):
            return float(np.nanmin(values))
    sizes = np.abs(values)
    if not np.fmax.reduce(sizes) > limit:
        return None
    if (speed := drive.values.get("vx", drive.values.get("speed"))) is not None and name in (
        "roll",
        "pitch",
    ):
        sizes = sizes[np.abs(speed) > 5]  # A car may come to rest on its roof.
    sizes = sizes[np.isfinite(sizes)]
    return (
        float(sizes.max()) if np.count_nonzero(sizes > limit) > max(3, 0.01 * len(sizes)) else None
    )
