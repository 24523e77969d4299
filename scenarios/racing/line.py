"""The racing line, and the speeds at which a point mass can follow it."""

import math

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import solveh_banded

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.records import Record, car_record, record
from simlog.scenarios.racing.handling import SPEED_STEP, Handling, between, measure_handling
from simlog.scenarios.tracks.track import Floats, Track
from simlog.schemas.car import Car
from simlog.schemas.channels import STANDARD_GRAVITY

MEMORY = 30.0
"""The line forgets a corner, and starts to prepare for one, over about twice this many metres."""
MARGIN = 2.0
"""From the middle of the car to the edge of the road, m."""
_STEP = 3.0
_WALL = 0.05  # The cost of a metre beyond the margin, as a curvature.


def racing_line(track: Track, memory: float = MEMORY, margin: float = MARGIN) -> Track:
    """The line of least squared curvature, with a weak pull to the middle of the road.

    Without the pull, the side to take on a straight would hang on corners that no camera sees.
    """
    count = max(12, round(track.length / _STEP))
    at = np.linspace(0, len(track.x), count, endpoint=False).round().astype(int)
    middle, left = track.x[at] + 1j * track.y[at], 1j * np.exp(1j * track.heading[at])
    room = max(track.width / 2 - margin, 0.0)

    def bends(behind: Floats, here: Floats, ahead: Floats) -> Floats:
        point = middle + left * here
        into = point - np.roll(middle + left * behind, 1)
        out = np.roll(middle + left * ahead, -1) - point
        return np.asarray(np.angle(out / into) / np.sqrt((abs(into) + abs(out)) / 2 * _STEP))

    # A bend hangs on three points. Taken from both ends in turn, the ring's equations are banded.
    index = np.arange(count)
    places = (index + np.array([[-1], [0], [1]])) % count
    folded = np.minimum(2 * index, 2 * (count - index) - 1)
    rows, columns = np.broadcast_arrays(folded[places][:, None], folded[places])
    lower = rows >= columns
    in_bands = np.append(((rows - columns) * count + columns)[lower], folded)
    offset = np.zeros(count)
    for _ in range(80):  # Gauss-Newton.
        bend, nudged = bends(offset, offset, offset), offset + 1e-5
        slopes = [bends(*(nudged if i == j else offset for j in range(3))) - bend for i in range(3)]
        jacobian = np.array(slopes) / 1e-5
        beyond = offset - offset.clip(-room, room)
        gradient = np.bincount(places.ravel(), (jacobian * bend).ravel())
        gradient += offset * memory**-4 + _WALL**2 * beyond
        stiffness = memory**-4 + _WALL**2 * (beyond != 0)
        entries = np.append((jacobian[:, None] * jacobian)[lower], stiffness)
        bands = np.bincount(in_bands, entries, 5 * count).reshape(5, count)
        step = solveh_banded(bands, gradient[folded.argsort()], lower=True)[folded]
        largest = np.abs(step).max()
        offset -= step / max(1.0, largest)
        if largest < 1e-3:
            break
    points = middle + left * offset
    points = np.append(points, points[0])
    along = np.r_[0.0, np.cumsum(np.abs(np.diff(points)))]
    fine = CubicSpline(along, points, bc_type="periodic")(
        np.linspace(0, along[-1], 60 * count, endpoint=False)
    )
    return Track.through(fine.real, fine.imag, closed=True, width=track.width)


@inner
def _spare(grip: float, speed: float, bend: float) -> float:
    """The share of the friction circle that is left along the line."""
    return math.sqrt(max(1 - (speed * speed * bend / grip) ** 2, 0.0))


@entry
def _speeds(
    curvature: Floats, spacing: float, mass: Record, grips: Floats, cornering: float, braking: float
) -> tuple[Floats, Floats]:
    count = len(curvature)
    limit = np.empty(count)
    for i in range(count):
        low, high = 0.0, mass.top_speed
        for _ in range(24):
            speed = (low + high) / 2
            if speed * speed * abs(curvature[i]) > cornering * between(grips, speed / SPEED_STEP):
                high = speed
            else:
                low = speed
        limit[i] = low
    slowest = int(np.argmin(limit))
    for step in range(count):
        i = (slowest - step) % count
        speed = limit[i]
        grip = between(grips, speed / SPEED_STEP)
        tyres = braking * grip * _spare(cornering * grip, speed, curvature[i])
        slowing = min(tyres, mass.brakes) + mass.drag * speed * speed
        limit[i - 1] = min(limit[i - 1], math.sqrt(speed * speed + 2 * slowing * spacing))
    reached = limit.copy()
    for step in range(count):
        i, after = (slowest + step) % count, (slowest + step + 1) % count
        speed = reached[i]
        grip = between(grips, speed / SPEED_STEP)
        tyres = mass.driven * grip * _spare(cornering * grip, speed, curvature[i])
        gain = min(tyres, mass.thrust, mass.power / speed) - mass.drag * speed * speed
        reached[after] = min(reached[after], math.sqrt(speed * speed + 2 * gain * spacing))
    return limit, reached


def speed_profile(
    line: Track, car: Car, handling: Handling, cornering: float = 1.0, braking: float = 1.0
) -> tuple[Floats, Floats]:
    """At each point, the most speed that the corners ahead allow, and the speed of a flying lap.

    `cornering` and `braking` are the shares of the grip to use.
    """
    body, constants = car.body, car_record(car)[0]
    front = car.powertrain.front_share
    shift = handling.grip[0] / STANDARD_GRAVITY * body.cg_height / body.wheelbase
    driven = {0.0: (1 - body.front_weight) / (1 - shift), 1.0: body.front_weight / (1 + shift)}
    mass = record(
        driven=min(driven.get(front, 1.0), 1.0),
        drag=constants["drag"] / body.mass,
        power=constants["power"] / body.mass,
        thrust=car.powertrain.torque / car.tyre.radius / body.mass,
        brakes=car.brakes.torque / car.tyre.radius / body.mass,
        top_speed=car.powertrain.top_speed_kph / 3.6,
    )
    curvature = np.array(line.curvature)
    return _speeds(curvature, line.spacing, mass[0], handling.grip, cornering, braking)


def point_mass_time(line: Track, car: Car, mu: float = 1.0) -> float:
    """A flying lap of a point with the car's skid-pad grip, its power and its drag, s."""
    return float(np.sum(line.spacing / speed_profile(line, car, measure_handling(car, mu))[1]))
