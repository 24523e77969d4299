"""Transforming a sensor's channels to the car's axes at its centre of gravity."""

import numpy as np

from simlog.logger.signals.cells import MASKED, Floats
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Mapping, Sensor, rotation

_TRIPLES = (ACCELERATIONS, RATES, VELOCITIES, ANGLES)
_ROUNDING = 1e-12  # A weight that is zero but for the rounding of a right angle.


def in_world_axes(mapping: Mapping) -> set[str]:
    """The velocities that the mapping gives in world axes."""
    return {name for name, entry in mapping.channels.items() if entry and entry.axes == "world"}


def needed_for(mapping: Mapping, wanted: set[str]) -> set[str]:
    """The channels that correcting `wanted` needs."""
    world = in_world_axes(mapping)
    if not (world or mapping.sensors):
        return set()
    mounted = {name for sensor in mapping.sensors.values() for name in sensor.channels}
    needed: set[str] = set()
    for sensor in mapping.sensors.values():
        listed = wanted.intersection(sensor.channels)
        if any(sensor.position_m) and listed - {*RATES, *ANGLES}:
            needed |= {*RATES, *(("vx", "speed") if "sideslip" in listed else ())}
    if world & (wanted | needed):
        needed |= {*VELOCITIES, *ANGLES}
    for sensor in mapping.sensors.values():
        listed = (wanted | needed).intersection(sensor.channels)
        for triple in _TRIPLES:
            if any(sensor.orientation_deg) and listed.intersection(triple):
                needed |= mounted.intersection(triple)
    return needed | (wanted & mounted)


def implied_angles(mapping: Mapping) -> dict[str, tuple[str, str]]:
    """The angles that a turned sensor does not list, but that its quaternion gives all the same.

    Each is named like "imu.roll", and comes with the listed angle that has the quaternion.
    """
    implied: dict[str, tuple[str, str]] = {}
    for name, sensor in mapping.sensors.items():
        entries = {angle: mapping.channels.get(angle) for angle in sensor.channels}
        listed = next((a for a, entry in entries.items() if entry and entry.quaternion), None)
        if listed and any(sensor.orientation_deg):
            implied |= {f"{name}.{a}": (listed, a) for a in ANGLES if a not in sensor.channels}
    return implied


def vy_source(mapping: Mapping) -> str | None:
    """The channel whose field is mostly the car's vy. None if that is computed from world axes."""
    if in_world_axes(mapping):
        return None
    name = "vy"
    for sensor in (sensor for sensor in mapping.sensors.values() if "vy" in sensor.channels):
        name = VELOCITIES[np.abs(rotation(*np.radians(sensor.orientation_deg))[1]).argmax()]
    return name


def to_car(series: dict[str, Series], mapping: Mapping) -> None:
    """Correct the channels in place. All rotations come before any translation."""
    for name, sensor in mapping.sensors.items():
        if any(sensor.orientation_deg):
            _rotate(series, name, sensor, mapping)
    if world := in_world_axes(mapping) & series.keys():
        _from_world_axes(series, world)
    for sensor in mapping.sensors.values():
        if any(sensor.position_m):
            _translate(series, sensor)


def add_gravity(values: dict[str, Floats], names: list[str]) -> None:
    """Add what an accelerometer at rest reads: g upwards, in the car's axes."""
    if names:
        roll, pitch = values["roll"], values["pitch"]
        up = (-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch))
        for name in names:
            values[name] = values[name] + STANDARD_GRAVITY * up[ACCELERATIONS.index(name)]


def _at(series: dict[str, Series], names: tuple[str, ...], line: Timeline) -> Floats:
    """A vector at each moment, NaN where it has no value. A component that is not measured is 0."""
    vector = np.zeros((len(line), len(names)))
    for column, name in enumerate(names):
        if (own := series.get(name)) is None:
            continue
        if name in ANGLES and own.timeline is not line:
            own = own.known()
            own = Series(own.timeline, np.unwrap(own.values))
        vector[:, column] = own.at(line)
    vector[np.isinf(vector)] = np.nan
    return vector


def _replace(series: dict[str, Series], name: str, values: Floats) -> None:
    """A sample that cannot be corrected gives no value."""
    before = series[name]
    if (lost := np.isnan(values)).any():
        values = np.where(lost & ~np.isnan(before.values), MASKED, values)
    series[name] = Series(before.timeline, values)


def _rotate(series: dict[str, Series], sensor_name: str, sensor: Sensor, mapping: Mapping) -> None:
    car_from_sensor = rotation(*np.radians(sensor.orientation_deg))
    # A velocity in world axes does not depend on how its sensor is turned.
    listed = series.keys() & set(sensor.channels) - in_world_axes(mapping)
    own = {name: series[name] for name in listed}
    own |= {a: series[key] for a in ANGLES if (key := f"{sensor_name}.{a}") in series}
    for triple in (ACCELERATIONS, RATES, VELOCITIES):
        for name in listed.intersection(triple):
            vector = _at(own, triple, own[name].timeline)
            entry = mapping.channels[name]
            if "az" not in own and entry and entry.gravity:
                vector[:, 2] = STANDARD_GRAVITY * car_from_sensor[2, 2]
            weights = car_from_sensor[triple.index(name)]
            used = np.abs(weights) > _ROUNDING
            _replace(series, name, vector[:, used] @ weights[used])
    world_from_car: dict[int, Floats] = {}
    for name in listed.intersection(ANGLES):
        line = own[name].timeline
        if id(line) not in world_from_car:
            world_from_car[id(line)] = rotation(*_at(own, ANGLES, line).T) @ car_from_sensor.T
        _replace(series, name, _angle(name, world_from_car[id(line)]))
    if "sideslip" in own:
        angle = _at(own, ("sideslip",), own["sideslip"].timeline)[:, 0]
        course = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=1) @ car_from_sensor.T
        _replace(series, "sideslip", np.arctan2(course[:, 1], course[:, 0]))


def _angle(name: str, matrix: Floats) -> Floats:
    if name == "roll":
        return np.arctan2(matrix[:, 2, 1], matrix[:, 2, 2])
    if name == "pitch":
        return np.asarray(-np.arcsin(matrix[:, 2, 0].clip(-1, 1)))
    return np.arctan2(matrix[:, 1, 0], matrix[:, 0, 0])


def _from_world_axes(series: dict[str, Series], world: set[str]) -> None:
    """Turn velocities by the car's attitude. Without a world vz, the car follows its own plane."""
    before = dict(series)
    if not before.keys() >= {"vx", "vy", "yaw"}:  # In a recording, before their streams start.
        for name in world:
            del series[name]
        return
    turned: dict[int, Floats] = {}
    for name in world:
        line = before[name].timeline
        if id(line) not in turned:
            world_from_car = rotation(*_at(before, ANGLES, line).T)
            velocity = _at(before, VELOCITIES, line)
            if "vz" not in world:
                up = world_from_car[:, :, 2]
                velocity[:, 2] -= (up[:, :2] * velocity[:, :2]).sum(axis=1)
                velocity[:, 2] /= up[:, 2]
            turned[id(line)] = np.einsum("nij,ni->nj", world_from_car, velocity)
        _replace(series, name, turned[id(line)][:, VELOCITIES.index(name)])


def _translate(series: dict[str, Series], sensor: Sensor) -> None:
    arm = np.array(sensor.position_m)
    before = dict(series)
    for name in before.keys() & set(sensor.channels) - {*RATES, *ANGLES}:
        if "yaw_rate" not in before:  # In a recording, before its stream starts.
            del series[name]
            continue
        line = before[name].timeline
        values = _at(before, (name,), line)[:, 0]
        omega = _at(before, RATES, line)
        v_arm = np.cross(omega, arm)
        if name in VELOCITIES:
            values = values - v_arm[:, VELOCITIES.index(name)]
        elif name in ACCELERATIONS:
            tangential, centripetal = np.cross(_slope(omega, line), arm), np.cross(omega, v_arm)
            values = values - (tangential + centripetal)[:, ACCELERATIONS.index(name)]
        else:
            if "vx" in before:
                vx = _at(before, ("vx",), line)[:, 0]
            else:
                vx = np.abs(_at(before, ("speed",), line)[:, 0]) * np.cos(values)
            if "vx" in sensor.channels:
                vx = vx - v_arm[:, 0]
            vy = (vx + v_arm[:, 0]) * np.tan(values) - v_arm[:, 1]
            values = np.arctan2(vy, vx)
        _replace(series, name, values)


def _slope(vectors: Floats, line: Timeline) -> Floats:
    """Backward differences, which look at no later sample. Zero at the start of a stretch."""
    seconds = np.where(line.breaks() | (line.steps == 0), np.inf, line.steps / 1e9)
    first = np.zeros((min(1, len(line)), 3))
    return np.vstack([first, np.diff(vectors, axis=0) / seconds[:, None]])
