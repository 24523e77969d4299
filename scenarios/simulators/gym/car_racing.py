"""A teacher for Gymnasium's CarRacing, which reads the track and the car.

It steers by pure pursuit of the centre line, which cuts each corner, and limits its speed by the
bends ahead. It acts on the speed and on the stretch of road that the picture shows, so that one
frame determines its action. The constants were tuned by CMA-ES with noise on its steering and its
speed, on seeds 5000 to 5149. Lengths are in the environment's units, in which the car is 5 long.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TILE = 3.5
_WHEELBASE, _LOCK = 3.24, 0.4
_GRIP = 219.0  # The most acceleration that the tyres give.
_SIGHT = 35.0  # How far ahead the picture shows the road.
_SEARCH = np.arange(-5, 12)  # The tiles around the last one, among which the car is sought.

# Two points are pursued, each at a distance that grows with the speed.
_AIM, _AIM_S = np.array([12.9, 26.0]), np.array([0.096, 0.088])
_AIM_GAINS = np.array([2.7, 0.4])

_CHORD = 21.5  # A bend is the angle between two chords of this length.
_BENDS = np.linspace(0, _SIGHT - _CHORD, 8)
_CORNERING, _BRAKING, _LATE = 183.0, 98.0, 10.7  # Two accelerations, and how late it brakes.
_STEERING_LIMIT = 267.0  # The most lateral acceleration that its steering angle may ask for.
_MIN_SPEED, _MAX_SPEED = 35.0, 105.0
_THROTTLE_GAIN, _BRAKE_GAIN = 0.15, 0.03
_MAX_BRAKE = 0.6
_TRACTION = 1.65  # The throttle closes as cornering takes the last 1 / this of the grip.


class Teacher:
    """Make one after each reset."""

    def __init__(self, env: Any) -> None:
        self._hull = env.unwrapped.car.hull
        _, angle, x, y = np.array(env.unwrapped.track).T
        self._line, self._forward = x + 1j * y, 1j * np.exp(1j * angle)
        self._tile = 0

    def __call__(self, observation: object) -> NDArray[np.float32]:
        position, speed = complex(*self._hull.position), self._hull.linearVelocity.length
        near = (self._tile + _SEARCH) % len(self._line)
        self._tile = tile = near[np.abs(self._line[near] - position).argmin()]
        here = tile * _TILE + ((position - self._line[tile]) / self._forward[tile]).real

        aims = np.minimum(_AIM + _AIM_S * speed, _SIGHT)
        heading = 1j * np.exp(1j * self._hull.angle)
        bearings = np.angle((self._points(here + aims) - position) / heading)
        steering = float(np.clip(_AIM_GAINS @ (2 * _WHEELBASE * bearings / aims), -_LOCK, _LOCK))
        curvature = abs(steering) / _WHEELBASE

        shortfall = self._speed_limit(here, curvature) - speed
        traction = np.clip(_TRACTION * (1 - curvature * speed**2 / _GRIP), 0, 1)
        throttle = np.clip(_THROTTLE_GAIN * shortfall, 0, 1) * traction
        brake = np.clip(-_BRAKE_GAIN * shortfall, 0, _MAX_BRAKE)
        return np.array([-steering, throttle, brake], np.float32)

    def _speed_limit(self, here: float, curvature: float) -> float:
        before, at, after = (self._points(here + _BENDS + side * _CHORD) for side in (-1, 0, 1))
        radii = _CHORD / (np.abs(np.angle((after - at) / (at - before))) + 1e-4)
        squares = _CORNERING * radii + 2 * _BRAKING * np.maximum(_BENDS - _LATE, 0)
        limit = math.sqrt(min(squares.min(), _STEERING_LIMIT / (curvature + 1e-5)))
        return min(max(limit, _MIN_SPEED), _MAX_SPEED)

    def _points(self, distances: NDArray[Any]) -> NDArray[np.complex128]:
        tiles, shares = np.divmod(distances / _TILE, 1)
        first, second = (self._line.take(tiles.astype(int) + i, mode="wrap") for i in (0, 1))
        return np.asarray(first + shares * (second - first))
