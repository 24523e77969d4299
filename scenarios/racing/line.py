"""The racing line, and the speed limits of a point mass along it."""

import math

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import solveh_banded

from simlog.scenarios.dynamics.compiled import entry
from simlog.scenarios.dynamics.records import Record, Records
from simlog.scenarios.racing.handling import at_speed
from simlog.scenarios.tracks.track import Floats, Track, arc_length

_CENTRING_M = 30.0  # The line returns to the centre of the road over about twice this distance.
MARGIN = 2.0  # From the centre of the car to the edge of the road, m.
_STEP_M, _UPSAMPLING = 3.0, 60  # Between the optimised points, and the spline's points for each.
_PENALTY = 0.05  # The cost of a metre beyond the margin, as a curvature.
_MAX_ITERATIONS, _TOLERANCE_M, _DIFFERENCE_M = 80, 1e-3, 1e-5  # Of the Gauss-Newton method.
_BANDS = 5  # In the lower triangle of its normal equations.
_BISECTIONS = 24


def racing_line(track: Track, centring_m: float = _CENTRING_M, margin: float = MARGIN) -> Track:
    """The minimum-curvature line, regularised weakly towards the centre of the road.

    Without that, the side to take on a straight would depend on corners that no camera sees.
    """
    count = max(12, round(track.length / _STEP_M))
    at = np.linspace(0, len(track.x), count, endpoint=False).round().astype(int)
    centre, left = track.x[at] + 1j * track.y[at], 1j * np.exp(1j * track.heading[at])
    max_offset = max(track.width / 2 - margin, 0.0)

    def residuals(behind: Floats, here: Floats, ahead: Floats) -> Floats:
        point = centre + left * here
        into = point - np.roll(centre + left * behind, 1)
        out = np.roll(centre + left * ahead, -1) - point
        return np.asarray(np.angle(out / into) / np.sqrt((abs(into) + abs(out)) / 2 * _STEP_M))

    # A curvature depends on three points. Ordered from both ends in turn, the system is banded.
    index = np.arange(count)
    neighbours = (index + np.array([[-1], [0], [1]])) % count
    folded = np.minimum(2 * index, 2 * (count - index) - 1)
    rows, columns = np.broadcast_arrays(folded[neighbours][:, None], folded[neighbours])
    lower = rows >= columns
    in_bands = np.append(((rows - columns) * count + columns)[lower], folded)
    offset = np.zeros(count)
    for _ in range(_MAX_ITERATIONS):
        residual, perturbed = residuals(offset, offset, offset), offset + _DIFFERENCE_M
        moved = [residuals(*(perturbed if i == j else offset for j in range(3))) for i in range(3)]
        jacobian = (np.array(moved) - residual) / _DIFFERENCE_M
        beyond = offset - offset.clip(-max_offset, max_offset)
        gradient = np.bincount(neighbours.ravel(), (jacobian * residual).ravel())
        gradient += offset * centring_m**-4 + _PENALTY**2 * beyond
        diagonal = centring_m**-4 + _PENALTY**2 * (beyond != 0)
        entries = np.append((jacobian[:, None] * jacobian)[lower], diagonal)
        bands = np.bincount(in_bands, entries, _BANDS * count).reshape(_BANDS, count)
        step = solveh_banded(bands, gradient[folded.argsort()], lower=True)[folded]
        largest = np.abs(step).max()
        offset -= step / max(1.0, largest)
        if largest < _TOLERANCE_M:
            break
    points = centre + left * offset
    points = np.append(points, points[0])
    along = arc_length(points)
    spline = CubicSpline(along, points, bc_type="periodic")
    fine = spline(np.linspace(0, along[-1], _UPSAMPLING * count, endpoint=False))
    return Track.through(fine.real, fine.imag, closed=True, width=track.width)


@entry
def speed_limits(
    line: Records, spacing: float, car: Record, grips: Floats, cornering: float, braking: float
) -> Floats:
    """At each point, the highest speed that the corners ahead allow.

    Cornering limits are found by bisection, and a backward pass adds the braking before them.
    `cornering` and `braking` are the shares of the grip to use.
    """
    count, curvature = len(line), line["curvature"]
    limit = np.empty(count)
    for i in range(count):
        low, high = 0.0, car.top_speed
        for _ in range(_BISECTIONS):
            speed = (low + high) / 2
            if speed * speed * abs(curvature[i]) > cornering * at_speed(grips, speed):
                high = speed
            else:
                low = speed
        limit[i] = low
    slowest, drag = int(np.argmin(limit)), car.drag / car.mass
    for step in range(count):
        i = (slowest - step) % count
        speed = limit[i]
        grip = at_speed(grips, speed)
        lateral_share = speed * speed * curvature[i] / (cornering * grip)
        tyres = braking * grip * math.sqrt(max(1 - lateral_share**2, 0.0))  # The friction circle.
        deceleration = min(tyres, car.max_deceleration) + drag * speed * speed
        limit[i - 1] = min(limit[i - 1], math.sqrt(speed * speed + 2 * deceleration * spacing))
    return limit
