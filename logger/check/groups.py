"""Channels that the check treats together."""

from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import RATES

WHEELS = tuple(f"wheel_speed_{place}" for place in ("fl", "fr", "rl", "rr"))
AXLES = (WHEELS[:2], WHEELS[2:])
STEERING_ANGLES = ("steering_wheel_angle", "road_wheel_angle")
STEERING = (*STEERING_ANGLES, "steering_input")

# Channels that often share a fault, which the relations between them then cannot detect.
SAME_SIGN = (
    ("yaw", "yaw_rate"),
    ("ay", "yaw_rate"),
    ("ay", "yaw", "yaw_rate"),
    ("ay", "vy", "sideslip", "y", "yaw", "yaw_rate", "roll", "roll_rate"),
    ("vy", "sideslip"),
    STEERING,
    WHEELS,
)
SAME_UNIT = (
    *((angle, f"{angle}_rate") for angle in ("roll", "pitch", "yaw")),
    ("vx", "vy", "speed"),
    ("vx", "speed"),
    ("x", "y"),
    STEERING_ANGLES,
    WHEELS,
)
SAME_DELAY = (
    (*ACCELERATIONS, *RATES),
    ACCELERATIONS,
    RATES,
    ("x", "y"),
    ("vx", "vy", "speed", "sideslip"),
    STEERING,
    WHEELS,
)
