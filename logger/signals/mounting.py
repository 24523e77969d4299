"""Transforming a sensor's channels to the car's axes at its centre of gravity."""

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Mapping, Sensor, rotation


def needed_for(mapping: Mapping, wanted: set[str]) -> set[str]:
    """The channels that correcting `wanted` needs."""
    if not any(wanted.intersection(sensor.channels) for sensor in mapping.sensors.values()):
        return set()
    mounted = {name for sensor in mapping.sensors.values() for name in sensor.channels}
    return mounted | {*RATES, "vx", "speed"}


def to_car(series: dict[str, Series], mapping: Mapping) -> None:
    """Correct the channels of each sensor in place. All rotations come before any translation."""
    sensors = [s for s in mapping.sensors.values() if all(name in series for name in s.channels)]
    for sensor in sensors:
        if any(sensor.orientation_deg):
            _rotate(series, sensor, mapping)
    for sensor in sensors:
        if any(sensor.position_m):
            _translate(series, sensor)


def _at(series: dict[str, Series], names: tuple[str, ...], line: Timeline) -> Floats:
    """A vector at each moment. A component that is not measured is zero."""
    columns = [series[n].at(line) if n in series else np.zeros(len(line)) for n in names]
    return np.stack(columns, axis=1)


def _rotate(series: dict[str, Series], sensor: Sensor, mapping: Mapping) -> None:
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
        angle = np.arctan2(course[:, 1], course[:, 0])
        series["sideslip"] = Series(own["sideslip"].timeline, angle)


def _translate(series: dict[str, Series], sensor: Sensor) -> None:
    arm = np.array(sensor.position_m)
    before = dict(series)
    for name in set(sensor.channels) - {*RATES, *ANGLES}:
        line, values = before[name].timeline, before[name].values
        omega = _at(before, RATES, line)
        v_arm = np.cross(omega, arm)
        if name in VELOCITIES:
            values = values - v_arm[:, VELOCITIES.index(name)]
        elif name in ACCELERATIONS:
            tangential, centripetal = np.cross(_slope(omega, line), arm), np.cross(omega, v_arm)
            values = values - (tangential + centripetal)[:, ACCELERATIONS.index(name)]
        else:
            if "vx" in before:
                vx = before["vx"].at(line)
            else:
                vx = before["speed"].at(line) * np.cos(values)
            if "vx" in sensor.channels:
                vx = vx - v_arm[:, 0]
            vy = (vx + v_arm[:, 0]) * np.tan(values) - v_arm[:, 1]
            values = np.arctan2(vy, vx)
        series[name] = Series(line, values)


def _slope(vectors: Floats, line: Timeline) -> Floats:
    """Backward differences, which look at no later sample. Zero at the start of a stretch."""
    seconds = np.where(line.breaks() | (line.steps == 0), np.inf, line.steps / 1e9)
    first = np.zeros((min(1, len(line)), 3))
    return np.vstack([first, np.diff(vectors, axis=0) / seconds[:, None]])
