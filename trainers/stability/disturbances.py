"""Training rows as other sensors would have measured them, on other roads and a similar car."""

from dataclasses import replace

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.trainers.stability.drives import (
    AX,
    AY,
    ROLES,
    STEERING,
    Drives,
    role_columns,
    six_sensors,
    steering_gain,
)

# Standard deviations in SI, in the order of `ROLES`. Steering is in units of curvature, 1/m.
_NOISE_DENSITY = np.array([0.1, 0.1, 0.004, 0.001, 5e-5, 0.005])  # Times the root of a second.
_BIAS = np.array([0.3, 0.2, 0.003, 0.002, 5e-4, 0.0])
"""That of the accelerations includes the road's slope and banking."""
_SCALE = np.array([0.04, 0.04, 0.3, 0.01, 0.1, 0.01])
_DELAY_S = np.array([0.02, 0.02, 0.02, 0.02, 0.04, 0.05])
_UNDERSTEER = 4e-4  # 1/m for each m/s^2: about 0.6 degrees for each g.
_MISALIGNMENT = 0.01  # rad
_SEGMENT_S = 20
_SEVERITY, _KNOWN_SEVERITY = 1.5, 0.8
"""The most times these errors. A fitted car's rows have those of its own sensors already."""


def disturbed(drives: Drives, random: np.random.Generator, sensors_known: bool) -> Drives:
    """Each segment of some seconds gets errors of its own, from almost none to a race car's."""
    segment = drives.segments(round(_SEGMENT_S * drives.rate_hz) + 1)
    count, true = segment[-1] + 1, six_sensors(drives)
    severity = random.uniform(0, _KNOWN_SEVERITY if sensors_known else _SEVERITY, count)

    def drawn(size: float) -> Floats:
        return np.asarray((size * severity * random.normal(size=count))[segment])

    units = np.ones(len(ROLES))
    units[STEERING] = steering_gain(drives)[0]
    rows, x = np.arange(len(drives)), drives.x.copy()
    first = np.maximum.accumulate(np.where(drives.starts, rows, 0))
    last = np.minimum.accumulate(np.where(np.roll(drives.starts, -1), rows, len(rows))[::-1])[::-1]
    misalignment = drawn(_MISALIGNMENT)
    coupled = {
        AX: misalignment * true[AY],
        AY: -misalignment * true[AX],
        STEERING: drawn(_UNDERSTEER * units[STEERING]) * true[AY],
    }
    for sensor, column in enumerate(role_columns(drives.inputs).tolist()):
        if column < 0:
            continue
        late = np.clip(rows - drawn(_DELAY_S[sensor] * drives.rate_hz), first, last)
        noise = drawn(_NOISE_DENSITY[sensor] * drives.rate_hz**0.5) * random.normal(size=len(rows))
        x[:, column] = np.interp(late, rows, true[sensor]) * np.exp(drawn(_SCALE[sensor]))
        x[:, column] += units[sensor] * (noise + drawn(_BIAS[sensor])) + coupled.get(sensor, 0)
    return replace(drives, x=x)
