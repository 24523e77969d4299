"""The candidate faults of direction: gravity, a sensor's mounting, and world axes."""

import math
from collections.abc import Iterator

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.faults import Fault, Override, gain_of, unchanged
from simlog.logger.check.validation.fits import TINY
from simlog.logger.check.validation.grid import Change, averaged, slope
from simlog.logger.check.validation.motion import Motion, Names
from simlog.logger.check.validation.physics import Validation
from simlog.logger.signals.fields import Floats
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Mapping, rotation

_IMU = (*ACCELERATIONS, *RATES)


def orientations(
    suspects: set[str], state: Validation, mapping: Mapping, rescaled: set[str]
) -> Iterator[Fault]:
    """`rescaled` are the channels whose unit was found to be wrong already."""
    grid, poor = state.grid, {f.relation.channels[0] for f in state.fits.values() if f.suspect}
    if poor.intersection(ACCELERATIONS):
        zeros = np.zeros(len(grid.moments))
        force = np.array([grid.values.get(name, zeros) for name in ACCELERATIONS])
        median = np.nanmedian(force, axis=1)
        if "az" in suspects:
            yield from _gravity(median, state, mapping, rescaled)
        # Without gravity, az says nothing of the sensor's attitude.
        shown = poor & {"ax", "ay"} or _is_gravity(float(np.linalg.norm(median)))
        if shown and {"ax", "ay"} <= state.car.names:
            yield from _mountings(force, 1, state, mapping)
        if shown and state.car.names.issuperset(_IMU) and _shows_left(state, _IMU):
            yield from _mountings(-force, -1, state, mapping)
    velocities = tuple(name for name in VELOCITIES if name in grid.values)
    if "yaw" in grid.values and {"vx", "vy"} <= {*velocities} and suspects & {"vx", "vy"}:
        entry = mapping.channels["vx"]
        axes = "car" if entry and entry.axes == "world" else "world"
        velocity = grid["vx"] + 1j * grid["vy"]
        turned = velocity * np.exp((1j if axes == "car" else -1j) * grid["yaw"])
        if np.nanmean(np.abs(turned.imag)) < np.nanmean(np.abs(velocity.imag)):
            override = {"channels": {name: {"axes": axes} for name in velocities}}
            claim = f"is in {'the car' if axes == 'car' else 'the world'}'s axes"
            changes = unchanged(velocities)
            yield Fault("axes", changes, th.ROTATION_PENALTY, claim, override=override)


def _shows_left(state: Validation, sensor: Names) -> bool:
    """Whether a position or a heading from outside the sensor shows which way the car turns."""
    car = Motion(state.car.names.difference(sensor), state.car.top_speed)
    turns = (np.abs(car.turn(state.grid, source)) > th.YAW_RATE.floor for source in car.turns)
    return any(np.count_nonzero(cells) > th.MIN_CELLS for cells in turns)


def _is_gravity(size: float) -> bool:
    low, high = th.VERTICAL.gains
    return low < abs(size) / STANDARD_GRAVITY < high


def _gravity(
    median: Floats, state: Validation, mapping: Mapping, rescaled: set[str]
) -> Iterator[Fault]:
    """az shows for its whole sensor whether gravity is included, in m/s^2 or in g."""
    included, g = state.grid.with_gravity, STANDARD_GRAVITY
    declared = "az" in included
    # An az of 1 is an offset, and no 1 g, if ax or ay is right with the same conversion.
    sizes = {n: abs(gain_of(n, e)) for n in ACCELERATIONS if (e := mapping.channels.get(n))}
    right = {f.relation.channels[0] for f in state.constraints if f.holds and f.both_s} - rescaled
    in_si = not declared and any(sizes[name] == sizes["az"] for name in right & {"ax", "ay"})
    gain = next((k for k in ((1,) if in_si else (1, g, 1 / g)) if _is_gravity(median[2] * k)), 0)
    sideways = any(_is_gravity(float(np.linalg.norm(median)) * gain) for gain in (1, g))
    if (not gain and not sideways) if declared else gain:
        others = [n for n in ("ax", "ay") if n in state.grid.values and (n in included) == declared]
        gains = {"az": math.copysign(gain, median[2]) if gain else 1} | dict.fromkeys(others, 1)
        changes = tuple(Change(name, name, gain, toggle="gravity") for name, gain in gains.items())
        yield Fault("gravity", changes, 0, "is without gravity" if declared else "includes gravity")


def _mountings(force: Floats, sign: int, state: Validation, mapping: Mapping) -> Iterator[Fault]:
    """The rotation that best turns the measured force into that of gravity and the drive.

    `sign` is -1 for an accelerometer that gives the force negated, as an iPhone's does. The sensor
    alone cannot tell that from a mirror image of the drive.
    """
    grid, names = state.grid, state.grid.values.keys()
    mean = np.nanmean(force, axis=1)
    has_gravity = "az" in names and _is_gravity(float(np.linalg.norm(mean)))
    car = Motion(state.car.names - {*RATES, *ACCELERATIONS}, state.car.top_speed)
    slow = all(grid.periods[name] > th.MAX_HEADING_PERIOD_S for name in car.turn_from)
    if has_gravity and names >= set(RATES) and slow:
        turn = mean / np.linalg.norm(mean) @ [grid[name] for name in RATES]
    else:
        gyro = grid.values.get("yaw_rate", np.zeros_like(force[0]))
        turn = car.turn(grid) if car.turn_from else gyro
    speed = car.vx(grid) if car.vx_from else np.full_like(turn, th.TYPICAL_SPEED)
    drive = slope(speed), speed * turn, np.full_like(turn, STANDARD_GRAVITY * has_gravity)
    rows = np.array([averaged(row, th.PROOF_AVERAGED_S) for row in (*drive, *force)])
    expected, measured = np.split(rows[:, np.isfinite(rows.sum(axis=0))], 2)
    if expected.shape[1] < th.MIN_CELLS:
        return
    axes = 3 if "az" in names else 2
    left, shared, right = np.linalg.svd(expected[:axes] @ measured[:axes].T)  # Kabsch's algorithm.
    sizes = np.linalg.norm(expected[:axes]) * np.linalg.norm(measured[:axes])
    if shared.sum() < th.MIN_TURNED_CORRELATION * sizes:
        return
    left[:, -1] *= np.linalg.det(left @ right)
    turned = np.eye(3)
    turned[:axes, :axes] = left @ right
    flat = np.array([expected[:2], (turned @ measured)[:2]])
    a, b = (flat - flat.mean(axis=2, keepdims=True)).reshape(2, -1)
    likeness = max(a @ b, 0) ** 2 / (a @ a * (b @ b) + TINY) + TINY
    heading_error = math.sqrt(abs(1 / likeness - 1) / (len(a) * th.STEP_S))
    turned, known = _squared(turned, heading_error)
    # The axes of a negated sensor that is square with the car need only their signs.
    by_signs = np.diag(np.sign(turned.diagonal())) if sign < 0 else np.eye(3)
    level = turned[2, 2] > math.cos(th.MIN_MOUNTING_ANGLE)
    if _angle(by_signs @ turned) < th.MIN_MOUNTING_ANGLE or (level and not known):
        return
    half_turn = sign > 0 and level and turned[0, 0] < -math.cos(th.HALF_TURN_MARGIN)
    accelerations = tuple(name for name in ACCELERATIONS if name in names)
    rates, angles = (tuple(name for name in triple if name in names) for triple in (RATES, ANGLES))
    tilts = tuple(name for name in angles if name != "yaw")
    others = (rates + angles, rates + tilts, rates, *[()] * (sign > 0))
    entries = {name: _force_keys(name, sign, has_gravity, mapping) for name in accelerations}
    for rank, channels in enumerate(dict.fromkeys(accelerations + more for more in others)):
        override, degrees = _sensor(channels, turned, mapping)
        if any(entries.values()):
            override["channels"] = {name: keys for name, keys in entries.items() if keys}
        claim = "is turned: roll {:g}, pitch {:g} and yaw {:g} degrees".format(*degrees)
        penalty = th.MOUNTING_PENALTY + th.PENALTY_PER_SENSOR_RANK * rank
        if sign < 0:
            claim, penalty = f"negates its accelerations and {claim}", penalty + th.NEGATED_PENALTY
        face_up = sign > 0 and turned[2, 2] > math.cos(th.FACE_UP_ANGLE)
        incomplete = "" if known else "Its yaw is a guess: that needs braking or turning."
        may_negate = has_gravity and not (face_up or _shows_left(state, channels))
        if known and (may_negate or not turn.any()):
            incomplete = (
                "Nothing shows which way is left: if two axes are swapped, or the accelerometer "
                "negates the force as an iPhone's does, this rotation mirrors the drive."
            )
        yield Fault(
            "mounting", unchanged(channels), penalty, f"is from a sensor that {claim}",
            override=override, half_turn=bool(half_turn), incomplete=incomplete,
        )  # fmt: skip


def _force_keys(name: str, sign: int, has_gravity: bool, mapping: Mapping) -> dict[str, object]:
    """The keys that an acceleration's entry needs beside its sensor's rotation."""
    entry, keys = mapping.channels[name], dict[str, object]()
    if has_gravity and name not in mapping.with_gravity:
        keys["gravity"] = True
    if entry and sign < 0:
        keys |= {"sign": -entry.sign} | ({"offset": -entry.offset} if entry.offset else {})
    return keys


def _angle(matrix: Floats) -> float:
    return math.acos(min(1, max(-1, (np.trace(matrix) - 1) / 2)))


def _squared(turned: Floats, heading_error: float) -> tuple[Floats, bool]:
    """Right angles where the drive cannot tell them from `turned`, and whether its yaw is known."""
    square = np.rint(turned) + 0.0
    rest = square @ turned.T
    heading = math.atan2(rest[1, 0], rest[0, 0])
    near = abs(heading) < max(th.SQUARE_ANGLE, th.STANDARD_ERRORS * heading_error)
    if not near or not np.array_equal(square @ square.T, np.eye(3)):
        return turned, heading_error < th.MAX_HEADING_ERROR
    turned = rotation(0, 0, heading) @ turned
    known = heading_error < th.MAX_SQUARE_HEADING_ERROR
    return square if _angle(square @ turned.T) < th.SQUARE_ANGLE else turned, known


def _sensor(channels: Names, turned: Floats, mapping: Mapping) -> tuple[Override, list[float]]:
    """The `[sensors]` entry that turns these channels further, and its angles."""
    name, keys = "imu", dict[str, object](channels=list(channels))
    for other, sensor in mapping.sensors.items():
        if "ax" in sensor.channels:
            name, turned = other, turned @ rotation(*np.radians(sensor.orientation_deg))
            keys["position_m"] = list(sensor.position_m)
        elif other == name:
            name = "accelerometer"
    # Yaw comes first, so that the others stay exact for a sensor that stands on end.
    yaw = math.atan2(turned[1, 0], turned[0, 0])
    rest = rotation(0, 0, -yaw) @ turned
    angles = math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), yaw
    degrees = [180 - round((180 - math.degrees(angle)) % 360, 1) for angle in angles]
    keys["orientation_deg"] = degrees = [round(angle, 1) for angle in degrees]
    return {"sensors": {name: keys}}, degrees
