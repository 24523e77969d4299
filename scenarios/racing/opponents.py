"""Opponents: other cars that are only scenery. They give way, and have no collisions."""

import math

import numpy as np

from simlog.scenarios.dynamics.compiled import entry
from simlog.scenarios.dynamics.numerics import clip
from simlog.scenarios.dynamics.records import Records, record_type, to_records
from simlog.scenarios.racing import textures

# `pace` is a share of the speed that the track allows, and `phase` sets where a car weaves.
_OPPONENT = record_type("distance", "speed", "offset", "pace", "phase", "paint")
_HALF_LENGTH, _HALF_WIDTH, _HEIGHT, _CABIN_X = 2.25, 0.98, 1.2, -0.5  # m
_SHAPE = (  # Both ends of each quad, in the car's axes, and its texture.
    (-_HALF_LENGTH, -_HALF_WIDTH, _HALF_LENGTH, -_HALF_WIDTH, textures.CAR_SIDE),
    (-_HALF_LENGTH, _HALF_WIDTH, _HALF_LENGTH, _HALF_WIDTH, textures.CAR_SIDE),
    (_CABIN_X, _HALF_WIDTH, _CABIN_X, -_HALF_WIDTH, textures.CAR_CABIN),
    (-_HALF_LENGTH, _HALF_WIDTH, -_HALF_LENGTH, -_HALF_WIDTH, textures.CAR_TAIL),
)
QUADS_PER_CAR = len(_SHAPE)
_TOP_SPEED, _MAX_AY, _BRAKING, _ACCELERATION = 60.0, 13, 10, 7  # m/s, then m/s^2
_PREVIEW_POINTS, _PREVIEW_STEP = 240, 6
_EDGE_M, _ABREAST_M = 1.2, 3.4  # From a car's centre to the road's edge, and to another's centre.
_FAR_M, _NEAR_M = 30, 10  # The gaps at which a car gives way, and at which it swerves.
_YIELD_SPEED, _SWERVE_SPEED = 3.0, 12.0  # Sideways, m/s.
_WEAVE_SHARE, _WEAVES_PER_LAP = 0.7, 5


def spawn(count: int, length: float, rng: np.random.Generator) -> Records:
    """Cars at rest, spread round a lap of this length and clear of its start."""
    slot = np.arange(count) + 0.3 * rng.random(count)
    phase = rng.uniform(-1, 1, count)
    return to_records(
        _OPPONENT,
        distance=_FAR_M + slot * (length - 2 * _FAR_M) / max(count, 1),
        offset=2 * phase,
        phase=3 * phase,
        paint=rng.integers(0, textures.PAINT_COUNT, count),
        pace=rng.uniform(0.6, 1.0, count),
    )


@entry
def move(
    cars: Records,
    road: Records,
    spacing: float,
    half_width: float,
    ego_progress: float,
    ego_offset: float,
    seconds: float,
    quads: Records,
) -> None:
    """Advance the cars, keeping them clear of the ego car, and write them to the first `quads`."""
    count = len(road)
    length, max_offset = count * spacing, max(half_width - _EDGE_M, 0.0)
    for n in range(min(len(cars), len(quads) // QUADS_PER_CAR)):
        car = cars[n]
        index, limit = int(car.distance / spacing), _TOP_SPEED
        for ahead in range(0, _PREVIEW_POINTS, _PREVIEW_STEP):
            curvature = abs(road[(index + ahead) % count].curvature) + 1e-4
            limit = min(limit, math.sqrt(_MAX_AY / curvature + 2 * _BRAKING * ahead * spacing))
        car.speed = min(limit * car.pace, car.speed + _ACCELERATION * seconds)
        car.distance = (car.distance + car.speed * seconds) % length
        gap = abs((car.distance - ego_progress + length / 2) % length - length / 2)
        weave = math.sin(car.distance * math.tau / length * _WEAVES_PER_LAP + car.phase)
        target = max_offset * _WEAVE_SHARE * weave
        if gap < _FAR_M:
            side = 1.0 if car.offset > ego_offset else -1.0
            if gap > _NEAR_M and abs(ego_offset + side * _ABREAST_M) > max_offset:
                side = -side
            if side * (target - ego_offset) < _ABREAST_M:
                target = ego_offset + side * _ABREAST_M
        max_move = (_YIELD_SPEED if gap > _NEAR_M else _SWERVE_SPEED) * seconds
        car.offset += clip(target - car.offset, -max_move, max_move)

        index = int(car.distance / spacing)
        point, ahead_m = road[index % count], car.distance - index * spacing
        cos, sin = point.cos, point.sin
        x = point.x + cos * ahead_m - sin * car.offset
        y = point.y + sin * ahead_m + cos * car.offset
        for k, (x0, y0, x1, y1, texture) in enumerate(_SHAPE):
            quad = quads[n * QUADS_PER_CAR + k]
            quad.x0, quad.y0 = x + cos * x0 - sin * y0, y + sin * x0 + cos * y0
            quad.x1, quad.y1 = x + cos * x1 - sin * y1, y + sin * x1 + cos * y1
            quad.top, quad.texture = _HEIGHT, texture + textures.TEXTURES_PER_CAR * car.paint
