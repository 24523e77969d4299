"""Controls as the models learn them, and the paper's classes.

A row of controls is (steering in degrees at the wheel, throttle, brake).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUCKETS = 36
BUCKET_DEG = 10.0
RANGE_DEG = BUCKETS * BUCKET_DEG / 2
PEDALS = ("brake", "neutral", "throttle")
BRAKE, NEUTRAL, THROTTLE = range(3)

DEGREES_PER_UNIT = {
    "steering_wheel_angle": math.degrees(1),
    "steering_input": RANGE_DEG,  # Full lock spans the buckets.
    "road_wheel_angle": math.degrees(1) * 15,  # A usual steering ratio.
}
"""The channels that a model can steer by, the preferred one first."""


def steering_bucket(degrees: NDArray[Any]) -> NDArray[np.int64]:
    """Straight ahead is an edge, and belongs to the bucket on its left. The ends are open."""
    bucket = np.floor(degrees / BUCKET_DEG) + BUCKETS // 2
    return np.asarray(bucket.clip(0, BUCKETS - 1), np.int64)


def pedal_class(throttle: NDArray[Any], brake: NDArray[Any]) -> NDArray[np.int64]:
    """The nearest of full brake, no pedal and full throttle."""
    pedal = throttle - brake
    return np.where(pedal >= 0.5, THROTTLE, np.where(pedal <= -0.5, BRAKE, NEUTRAL))


def in_channels(controls: NDArray[Any], outputs: list[str]) -> dict[str, NDArray[np.float64]]:
    """Rows of controls as a model's output channels, in their standard units."""
    columns = controls.astype(np.float64).T / [[DEGREES_PER_UNIT[outputs[0]]], [1], [1]]
    return dict(zip(outputs, columns, strict=False))
