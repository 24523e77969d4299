"""The scenery beside a circuit, generated from its centre line and a random seed.

Nothing here reads the racing line, the oracle's speeds or a control.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, minimum_filter1d
from scipy.spatial import KDTree

from simlog.scenarios.dynamics.compiled import entry
from simlog.scenarios.dynamics.records import Records, record_type, to_records
from simlog.scenarios.racing import textures
from simlog.scenarios.racing.circuit import Circuit
from simlog.scenarios.tracks.track import Floats, Points, Track

CELL_M = 2.0  # The side of a cell of `Scenery.nearest`.
QUAD = record_type("x0", "y0", "x1", "y1", "bottom", "top", "texture", "billboard")
"""An upright textured rectangle between two points. A billboard turns to face the camera."""
_GROUND_M = 22.0  # Beyond this distance from the edge of the road, there is only grass.
_VERGE_M, _RUN_OFF_M = 4.5, 13.0  # From that edge to a barrier: on a straight, outside a corner.
_POINTS_PER_BARRIER = 10
_CORNER_CURVATURE, _TIGHT_CURVATURE = 1 / 90, 1 / 45  # 1/m. For run-off areas, and for boards.
_TREES_PER_WOOD = 7


@dataclass(frozen=True, eq=False)
class Scenery:
    origin: complex
    """The corner of `nearest`. All positions below are measured from it."""
    nearest: NDArray[np.uint16]
    """For each cell of the ground, by y and x, its nearest row of `road`. Row 0 is far away."""
    road: NDArray[np.float32]
    """x, y, cosine, sine, curvature, distance, kerb (0 or 1), gravel (its width, + on the left)."""
    quads: Records


@entry
def _fill_nearest(nearest: NDArray[np.uint16], road: NDArray[np.float32], radius: float) -> None:
    """Rasterise the Voronoi diagram of the road's points, out to `radius` from them."""
    rows, columns = nearest.shape
    cells, best = int(radius / CELL_M), np.zeros(nearest.shape)
    for i in range(1, len(road)):
        x, y = road[i, :2]
        column, row = int(x / CELL_M), int(y / CELL_M)
        for r in range(max(row - cells, 0), min(row + cells + 1, rows)):
            for c in range(max(column - cells, 0), min(column + cells + 1, columns)):
                dx, dy = (c + 0.5) * CELL_M - x, (r + 0.5) * CELL_M - y
                closeness = radius * radius - dx * dx - dy * dy
                if closeness > best[r, c]:
                    nearest[r, c], best[r, c] = i, closeness


def _quads(
    start: Points, end: Points, top: ArrayLike, texture: ArrayLike, **more: float
) -> Records:
    ends = {"x0": start.real, "y0": start.imag, "x1": end.real, "y1": end.imag}
    return to_records(QUAD, **ends, top=top, texture=texture, **more)


class _Site:
    """Positions beside the road, as complex numbers. `side` is 1 for left and -1 for right."""

    def __init__(self, track: Track, origin: complex) -> None:
        self.track, self.half = track, track.width / 2
        self.centre: Points = track.x + 1j * track.y - origin
        self.left: Points = 1j * np.exp(1j * track.heading)
        self._tree = KDTree(np.column_stack([self.centre.real, self.centre.imag])[::4])

    def from_edge(self, positions: Points) -> Floats:
        distance = self._tree.query(np.stack([positions.real, positions.imag], axis=-1))[0]
        return np.asarray(distance - self.half)

    def beside(self, at: NDArray[np.int64], side: int, beyond: Floats | float) -> Points:
        at = at % len(self.centre)
        return self.centre[at] + self.left[at] * side * (self.half + beyond)

    def outside_corner(self, side: int, window: int) -> NDArray[np.bool_]:
        """Whether each barrier is outside a corner, or in a window of barriers around one."""
        curvature = -side * self.track.curvature[::_POINTS_PER_BARRIER]
        return np.asarray(maximum_filter1d(curvature > _CORNER_CURVATURE, window, mode="wrap"))

    def barrier_distance(self, side: int) -> Floats:
        """At each barrier: wide outside corners, but never past halfway to another stretch."""
        at = np.arange(0, len(self.centre), _POINTS_PER_BARRIER)
        candidates = np.arange(2.0, _RUN_OFF_M + 1)[:, None]
        free = self.from_edge(self.beside(at, side, candidates)) > candidates - 0.3
        room = minimum_filter1d(0.5 + np.cumprod(free, axis=0).sum(axis=0), 5, mode="wrap")
        outside = self.outside_corner(side, window=9)
        distance = np.minimum(np.where(outside, _RUN_OFF_M, _VERGE_M), room)
        return np.asarray(gaussian_filter1d(distance, 1.5, mode="wrap"))


def _barriers(site: _Site, side: int, beyond: Floats, rng: np.random.Generator) -> Records:
    at = np.arange(len(beyond)) * _POINTS_PER_BARRIER
    start = site.beside(at, side, beyond)
    end = np.roll(start, -1)
    stretch = rng.integers(0, 9, len(at) // 8 + 1).repeat(8)[: len(at)]
    texture = np.where(stretch < 4, textures.ADVERTS + stretch, textures.RAIL)
    tyres = site.outside_corner(side, window=7)
    texture = np.where(tyres, textures.TYRES + np.arange(len(at)) % 2, texture)
    quads = _quads(start, end, np.where(tyres, 1.3, 0.8), texture)
    return np.asarray(quads[site.from_edge((start + end) / 2) > 1.2])


def _boards(site: _Site) -> list[Records]:
    """Braking boards before each tight corner, on its outside, where the road is straight."""
    curvature, quads = site.track.curvature, []
    tight = np.abs(curvature) > _TIGHT_CURVATURE
    for corner in np.flatnonzero(tight & ~np.roll(tight, 1)):
        for number, metres in enumerate(textures.BOARD_DISTANCES):
            back = round(metres / site.track.spacing)
            approach = curvature.take(range(corner - back, corner - 30), mode="wrap")
            if np.abs(approach).max() > _TIGHT_CURVATURE / 2:
                break
            at, side = np.array([corner - back]), -1 if curvature[corner] > 0 else 1
            left, right = (site.beside(at, side, beyond) for beyond in (2.0, 4.0)[::-side])
            quads.append(_quads(left, right, 2.0, textures.BOARDS + number))
    return quads


def _start_area(site: _Site) -> list[Records]:
    at = np.array([0])
    ends = site.beside(at, 1, 3.0), site.beside(at, -1, 3.0)
    quads = [_quads(*ends, 7.0, textures.GANTRY, bottom=5.5)]
    for side in (1, -1):
        ends = site.beside(at, side, 3.0), site.beside(at, side, 3.5)
        quads.append(_quads(*ends, 7.0, textures.POST))
        bays = np.arange(-120, 120, 20)
        start, end = site.beside(bays, side, 14.0), site.beside(bays + 20, side, 14.0)
        clear = np.minimum(site.from_edge(start), site.from_edge(end)) > 13
        quads.append(_quads(start, end, 8.0, textures.STAND)[clear])
    return quads


def _trees(site: _Site, rng: np.random.Generator) -> Records:
    woods = round(site.track.length / rng.uniform(30, 70))
    centres = site.centre[rng.integers(0, len(site.centre), woods)]
    centres += rng.uniform(25, 80, woods) * np.exp(2j * np.pi * rng.random(woods))
    positions = centres.repeat(_TREES_PER_WOOD)
    positions += 11 * rng.standard_normal((len(positions), 2)) @ [1, 1j]
    height = rng.uniform(6, 13, len(positions))
    conifer = rng.integers(0, 2, woods).repeat(_TREES_PER_WOOD)
    kind = 2 * conifer + rng.integers(0, 2, len(positions))
    left, right = positions - 0.42 * height, positions + 0.42 * height
    trees = _quads(left, right, height, textures.TREES + kind, billboard=True)
    return np.asarray(trees[site.from_edge(positions) > _RUN_OFF_M + 5])


def generate_scenery(circuit: Circuit, rng: np.random.Generator) -> Scenery:
    track = circuit.track
    radius = track.width / 2 + _GROUND_M
    border = radius + 3 * CELL_M
    origin = complex(track.x.min() - border, track.y.min() - border)
    site = _Site(track, origin)
    beyond = {side: site.barrier_distance(side) for side in (1, -1)}
    at = np.arange(len(track.x)) / _POINTS_PER_BARRIER
    left, right = (
        np.interp(at, np.arange(len(gaps)), gaps - _VERGE_M).clip(0) for gaps in beyond.values()
    )
    gravel = np.where(left > right, left, -right) * _RUN_OFF_M / (_RUN_OFF_M - _VERGE_M)
    pose = site.centre.real, site.centre.imag, np.cos(track.heading), np.sin(track.heading)
    road = np.column_stack([*pose, track.curvature, track.distance, circuit.kerbs, gravel])
    rows = np.vstack([[0, -1e5, 1, 0, 0, 0, 0, 0], road]).astype(np.float32)
    shape = [int((np.ptp(axis) + 2 * border) / CELL_M) for axis in (track.y, track.x)]
    nearest = np.zeros(shape, np.uint16)
    _fill_nearest(nearest, rows, radius)
    quads = [_barriers(site, side, gaps, rng) for side, gaps in beyond.items()]
    quads += [*_boards(site), *_start_area(site), _trees(site, rng)]
    return Scenery(origin, nearest, rows, np.concatenate(quads))
