"""Generating a circuit from a seed: a random simple polygon, with an arc at each corner."""

import cmath
import itertools
import math
import random

import numpy as np

from simlog.scenarios.tracks.track import Points, arc_length
from simlog.schemas.errors import SimlogError

_HAIRPIN, _RIGHT_TURN = math.radians(140), -0.6  # rad
_CLEARANCE_M = 24.0  # Between the centre lines of two stretches of road.
_MIN_RADIUS_M, _BLUR_M, _STEP_M = 13.0, 3.0, 0.25
_STRAIGHT_SHARE, _LONG_STRAIGHT_M = 0.12, 500  # The main straight reaches one of these.
_PERIMETER, _MAX_STRETCH = 1.17, 1.12  # The polygon's length over the lap's, and the most scaling.


def generate_circuit(seed: int, length: float) -> Points:
    """Points x + iy round a circuit, from the middle of its longest straight, which runs east."""
    if not 1000 <= length <= 8000:
        raise SimlogError(f"the length is {length:g} m.", "A seeded track is 1000 to 8000 m long.")
    # Only random() is used: it alone is promised to stay the same in every Python.
    rng = random.Random(seed)
    while True:
        corners = _polygon(rng, 9 + round(length / 400), length * _PERIMETER)
        points = _round_corners(corners, rng, length)
        if points is not None and _has_clearance(points):
            return points


def _polygon(rng: random.Random, count: int, perimeter: float) -> list[complex]:
    """A counter-clockwise polygon that does not cross itself."""
    corners: list[complex] = []
    while len(corners) < count:
        corner = complex(1.7 * rng.random(), rng.random())
        if all(abs(corner - other) > 0.68 / math.sqrt(count) for other in corners):
            corners.append(corner)
    # Undoing only the crossings (2-opt), and not seeking the shortest tour, leaves sharp corners.
    crossed = True
    while crossed:
        crossed = False
        for i, j in itertools.combinations(range(count), 2):
            a, b, c, d = corners[i - 1], corners[i], corners[j - 1], corners[j]
            if _cross(a, b, c) * _cross(a, b, d) < 0 and _cross(c, d, a) * _cross(c, d, b) < 0:
                corners[i:j] = reversed(corners[i:j])
                crossed = True
    if sum(_cross(0, corners[i - 1], corners[i]) for i in range(count)) < 0:
        corners.reverse()
    scale = perimeter / sum(abs(corners[i] - corners[i - 1]) for i in range(count))
    return [corner * scale for corner in corners]


def _cross(a: complex, b: complex, point: complex) -> float:
    along, out = b - a, point - a
    return along.real * out.imag - along.imag * out.real


def _round_corners(corners: list[complex], rng: random.Random, length: float) -> Points | None:
    """The polygon with arcs for corners, or None if it would make a poor circuit."""
    count = len(corners)
    sides = [corners[i] - corners[i - 1] for i in range(count)]  # Side i leads into corner i.
    turns = [cmath.phase(sides[(i + 1) % count] / sides[i]) for i in range(count)]
    hairpins = sum(abs(turn) > _HAIRPIN for turn in turns)
    if not 1 <= hairpins <= 1 + count // 8 or sum(turn < _RIGHT_TURN for turn in turns) < 2:
        return None
    radii, tangents = [], []
    for i, turn in enumerate(turns):
        share = rng.random()
        radius = 14 + 4 * share if abs(turn) > _HAIRPIN else 35 * 5**share / max(abs(turn), 0.3)
        room = 0.49 * min(abs(sides[i]), abs(sides[(i + 1) % count]))
        radii.append(min(radius, room / math.tan(abs(turn) / 2)))
        tangents.append(radii[i] * math.tan(abs(turn) / 2))
    straights = [abs(sides[i]) - tangents[i] - tangents[i - 1] for i in range(count)]
    total = sum(straights) + sum(r * abs(turn) for r, turn in zip(radii, turns, strict=True))
    shortest_main = min(_STRAIGHT_SHARE * total, _LONG_STRAIGHT_M)
    if min(radii) < _MIN_RADIUS_M or max(straights) < shortest_main:
        return None
    if not 1 <= length / total <= _MAX_STRETCH:
        return None

    first = straights.index(max(straights))
    back = tangents[first] + max(straights) / 2
    start = corners[first] - sides[first] / abs(sides[first]) * back
    pieces = [np.array([start])]
    for i in [*range(first, count), *range(first)]:
        ahead = sides[i] / abs(sides[i])
        inward = 1j * ahead * math.copysign(radii[i], turns[i])
        swept = np.linspace(0, turns[i], 2 + int(radii[i] * abs(turns[i]) / _STEP_M))
        pieces.append(corners[i] - ahead * tangents[i] + inward * (1 - np.exp(1j * swept)))
    line = (np.concatenate([*pieces, pieces[0]]) - start) * abs(sides[first]) / sides[first]
    along = arc_length(line)
    at = np.linspace(0, along[-1], round(length / _STEP_M), endpoint=False)
    line = np.interp(at, along, line)
    # A Gaussian blur eases each straight into its arc, as a transition curve does.
    blur = np.exp(-2 * (np.pi * _BLUR_M * np.fft.fftfreq(len(line), _STEP_M)) ** 2)
    line = np.fft.ifft(np.fft.fft(line) * blur)
    eased: Points = (line - line[0]) * length / np.abs(line - np.roll(line, 1)).sum()
    return eased


def _has_clearance(points: Points) -> bool:
    step_m = 5
    coarse = points[:: round(step_m / _STEP_M)]
    apart = np.abs(np.subtract.outer(np.arange(len(coarse)), np.arange(len(coarse))))
    elsewhere = np.minimum(apart, len(coarse) - apart) * step_m > 2 * _CLEARANCE_M
    return bool(np.abs(np.subtract.outer(coarse, coarse))[elsewhere].min() > _CLEARANCE_M)
