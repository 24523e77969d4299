"""From where a sensor sits, and how it is turned, to the car's axes at its centre of gravity."""

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Mapping, Sensor, rotation


def needed_for(mapping: Mapping, wanted: set[str]) -> set[str]:
    """The channels that correcting `wanted` draws on."""
    if not any(wanted.intersection(sensor.channels) for sensor in mapping.sensors.values()):
        return set()
    mounted = {name for sensor in mapping.sensors.values() for name in sensor.channels}
    return mounted | {*RATES, "vx", "speed"}


def to_car(series: dict[str, Series], mapping: Mapping) -> None:
    """Correct the channels of each sensor in place. All are turned before any is moved."""
    sensors = [s for s in mapping.sensors.values() if all(name in series for name in s.channels)]
    for sensor in sensors:
        if any(sensor.orientation_deg):
            _turn(series, sensor, mapping)
    for sensor in sensors:
        if any(sensor.position_m):
            _move(series, sensor)


def _at(series: dict[str, Series], names: tuple[str, ...], line: Timeline) -> Floats:
    """A vector at each moment. A component that is not measured is zero."""
    columns = [series[n].at(line) if n in series else np.zeros(len(line)) for n in names]
    return np.stack(columns, axis=1)


def _turn(series: dict[str, Series], sensor: Sensor, mapping: Mapping) -> None:
    car_from_sensor = rotation(*np.radians(sensor.orientation_deg))
    own = {name: series[name] for name in sensor.channels}
    for triple in (ACCELERATIONS, RATES, VELOCITIES, ANGLES):
        for name in own.keys() & triple:
            line = own[name].timeline
            vector = _at(own, triple, line)
            if triple is ANGLES:
                matrix = rotation(*vector.T) @ car_from_sensor.T  # world_from_car
                values = {
                    "roll": np.arctan2(matrix[:, 2, 1], matrix[:, 2, 2]),
                    "pitch": -np.arcsin(matrix[:, 2, 0].clip(-1, 1)),
                    "yaw": np.arctan2(matrix[:, 1, 0], matrix[:, 0, 0]),
                }[name]
            else:
                entry = mapping.channels[name]
                if "az" not in own and entry and entry.gravity:
                    vector[:, 2] = STANDARD_GRAVITY * car_from_sensor[2, 2]
                values = vector @ car_from_sensor[triple.index(name)]
            series[name] = Series(line, values)
    if "sideslip" in own:
        angle = own["sideslip"].values
        course = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=1) @ car_from_sensor.T
        series["sideslip"] = Series(
            own["sideslip"].timeline, np.arctan2(course[:, 1], course[:, 0])
        )


def _move(series: dict[str, Series], sensor: Sensor) -> None:
    arm = np.array(sensor.position_m)
    before = dict(series)
    for name in set(sensor.channels) - {*RATES, *ANGLES}:
        line, values = before[name].timeline, before[name].values
        spin = _at(before, RATES, line)
        swing = np.cross(spin, arm)
        if name in VELOCITIES:
            values = values - swing[:, VELOCITIES.index(name)]
        elif name in ACCELERATIONS:
            gained = np.cross(_slope(spin, line), arm) + np.cross(spin, swing)
            values = values - gained[:, ACCELERATIONS.index(name)]
        else:
            forward = before["vx"].at(line) if "vx" in before else before["speed"].at(line)
            if "vx" not in before:
                forward = forward * np.cos(values)
            if "vx" in sensor.channels:
                forward = forward - swing[:, 0]
            across = (forward + swing[:, 0]) * np.tan(values) - swing[:, 1]
            values = np.arctan2(across, forward)
        series[name] = Series(line, values)


def _slope(vectors: Floats, line: Timeline) -> Floats:
    """Backward differences, which look at no later sample. Zero at the start of a stretch."""
    seconds = np.where(line.breaks() | (line.steps == 0), np.inf, line.steps / 1e9)
    return np.vstack(
        [np.zeros((min(1, len(line)), 3)), np.diff(vectors, axis=0) / seconds[:, None]]
    )
