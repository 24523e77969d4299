"""Drawing a circuit from a seed: a tour of random corners, each rounded to its own radius."""

import cmath
import itertools
import math
import random

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.errors import SimlogError

Points = NDArray[np.complex128]

_HAIRPIN = math.radians(140)
_CLEARANCE = 24.0  # Between the centre lines of two stretches of road, m.
_TIGHTEST = 13.0


def draw_circuit(seed: int, length: float) -> Points:
    """Points x + iy round a circuit, from the middle of its longest straight, which runs east."""
    if not 1000 <= length <= 8000:
        raise SimlogError(f"the length is {length:g} m.", "A seeded track is 1000 to 8000 m long.")
    # Only random() is used: it alone is promised to stay the same in every Python.
    chance = random.Random(seed)
    while True:
        corners = _tour(chance, 9 + round(length / 400), length * 1.17)
        points = _rounded(corners, chance, length)
        if points is not None and _keeps_clear(points):
            return points


def _tour(chance: random.Random, count: int, perimeter: float) -> list[complex]:
    """A counter-clockwise polygon that does not cross itself."""
    corners: list[complex] = []
    while len(corners) < count:
        corner = complex(1.7 * chance.random(), chance.random())
        if all(abs(corner - other) > 0.68 / math.sqrt(count) for other in corners):
            corners.append(corner)
    # Undoing only the crossings, and not seeking the shortest tour, leaves sharp corners.
    crossed = True
    while crossed:
        crossed = False
        for i, j in itertools.combinations(range(count), 2):
            a, b, c, d = corners[i - 1], corners[i], corners[j - 1], corners[j]
            if _side(a, b, c) * _side(a, b, d) < 0 and _side(c, d, a) * _side(c, d, b) < 0:
                corners[i:j] = reversed(corners[i:j])
                crossed = True
    if sum(_side(0, corners[i - 1], corners[i]) for i in range(count)) < 0:
        corners.reverse()
    scale = perimeter / sum(abs(corners[i] - corners[i - 1]) for i in range(count))
    return [corner * scale for corner in corners]


def _side(a: complex, b: complex, point: complex) -> float:
    along, out = b - a, point - a
    return along.real * out.imag - along.imag * out.real


def _rounded(corners: list[complex], chance: random.Random, length: float) -> Points | None:
    """The polygon with arcs for corners, or None if it would make a poor circuit."""
    count = len(corners)
    sides = [corners[i] - corners[i - 1] for i in range(count)]  # Side i leads into corner i.
    turns = [cmath.phase(sides[(i + 1) % count] / sides[i]) for i in range(count)]
    hairpins = sum(abs(turn) > _HAIRPIN for turn in turns)
    if not 1 <= hairpins <= 1 + count // 8 or sum(turn < -0.6 for turn in turns) < 2:
        return None
    radii, cuts = [], []
    for i, turn in enumerate(turns):
        share = chance.random()
        wanted = 14 + 4 * share if abs(turn) > _HAIRPIN else 35 * 5**share / max(abs(turn), 0.3)
        room = 0.49 * min(abs(sides[i]), abs(sides[(i + 1) % count]))
        radii.append(min(wanted, room / math.tan(abs(turn) / 2)))
        cuts.append(radii[i] * math.tan(abs(turn) / 2))
    straights = [abs(sides[i]) - cuts[i] - cuts[i - 1] for i in range(count)]
    total = sum(straights) + sum(r * abs(turn) for r, turn in zip(radii, turns, strict=True))
    if min(radii) < _TIGHTEST or max(straights) < min(0.12 * total, 500):
        return None
    if not 1 <= length / total <= 1.12:
        return None

    first = straights.index(max(straights))
    start = corners[first] - sides[first] / abs(sides[first]) * (cuts[first] + max(straights) / 2)
    pieces = [np.array([start])]
    for i in [*range(first, count), *range(first)]:
        ahead = sides[i] / abs(sides[i])
        inward = 1j * ahead * math.copysign(radii[i], turns[i])
        swept = np.linspace(0, turns[i], 2 + int(4 * radii[i] * abs(turns[i])))
        pieces.append(corners[i] - ahead * cuts[i] + inward * (1 - np.exp(1j * swept)))
    line = (np.concatenate([*pieces, pieces[0]]) - start) * abs(sides[first]) / sides[first]
    along = np.r_[0.0, np.cumsum(np.abs(np.diff(line)))]
    line = np.interp(np.linspace(0, along[-1], round(4 * length), endpoint=False), along, line)
    # A Gaussian blur of 3 m eases each straight into its arc, as a transition curve does.
    blur = np.exp(-2 * (np.pi * 3.0 * np.fft.fftfreq(len(line), 0.25)) ** 2)
    line = np.fft.ifft(np.fft.fft(line) * blur)
    eased: Points = (line - line[0]) * length / np.abs(line - np.roll(line, 1)).sum()
    return eased


def _keeps_clear(points: Points) -> bool:
    coarse = points[::20]  # Every 5 m.
    apart = np.abs(np.subtract.outer(np.arange(len(coarse)), np.arange(len(coarse))))
    elsewhere = np.minimum(apart, len(coarse) - apart) * 5 > 2 * _CLEARANCE
    return bool(np.abs(np.subtract.outer(coarse, coarse))[elsewhere].min() > _CLEARANCE)
