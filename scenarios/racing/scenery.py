"""What stands and lies beside a circuit. It follows from the road and from chance.

Nothing here reads the racing line, the oracle's speeds or a control.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, minimum_filter1d
from scipy.spatial import KDTree

from simlog.scenarios.dynamics.compiled import entry
from simlog.scenarios.racing import textures
from simlog.scenarios.racing.circuit import Circuit
from simlog.scenarios.racing.motion import points
from simlog.scenarios.tracks.track import Floats, Track

CELL = 2.0
"""The side of a cell of `Scenery.nearest`, m."""
_REACH = 22.0  # From the edge of the road, beyond which there is only grass.
_VERGE, _RUN_OFF = 4.5, 13.0
_PANEL = 10  # Points of the track for each panel of barrier.
_TIGHT = 1 / 45

Points = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class Scenery:
    origin: complex
    """The corner of `nearest`. All places below are measured from it."""
    nearest: NDArray[np.uint16]
    """For each cell of the ground, by y and x, its nearest row of `road`. Row 0 is far away."""
    road: NDArray[np.float32]
    """x, y, cosine, sine, curvature, distance, kerb (0 or 1), gravel (its width, + on the left)."""
    panels: Floats
    """Upright rectangles: x and y of both ends, bottom, top, texture, and 1 if it faces us."""


@entry
def _claim(nearest: NDArray[np.uint16], road: NDArray[np.float32], reach: float) -> None:
    rows, columns = nearest.shape
    cells, lead = int(reach / CELL), np.zeros(nearest.shape)
    for i in range(1, len(road)):
        column, row = int(road[i, 0] / CELL), int(road[i, 1] / CELL)
        for r in range(max(row - cells, 0), min(row + cells + 1, rows)):
            for c in range(max(column - cells, 0), min(column + cells + 1, columns)):
                dx, dy = (c + 0.5) * CELL - road[i, 0], (r + 0.5) * CELL - road[i, 1]
                mine = reach * reach - dx * dx - dy * dy
                if mine > lead[r, c]:
                    nearest[r, c], lead[r, c] = i, mine


def _panels(start: Points, end: Points, *rest: Floats | float, facing: bool = False) -> Floats:
    columns = start.real, start.imag, end.real, end.imag, *rest, float(facing)
    return np.column_stack(np.broadcast_arrays(*columns))


class _Site:
    """The road as complex numbers, and how much room there is beside it."""

    def __init__(self, track: Track, origin: complex) -> None:
        self.track, self.half = track, track.width / 2
        self.middle: Points = track.x + 1j * track.y - origin
        self.left: Points = 1j * np.exp(1j * track.heading)
        self._tree = KDTree(np.column_stack([self.middle.real, self.middle.imag])[::4])

    def from_edge(self, places: Points) -> Floats:
        distance = self._tree.query(np.stack([places.real, places.imag], axis=-1))[0]
        return np.asarray(distance - self.half)

    def beside(self, at: NDArray[np.int64], side: int, beyond: Floats | float) -> Points:
        at = at % len(self.middle)
        return self.middle[at] + self.left[at] * side * (self.half + beyond)

    def barrier_distance(self, side: int) -> Floats:
        """At each panel: wide outside corners, but never past halfway to another stretch."""
        at = np.arange(0, len(self.middle), _PANEL)
        outside = maximum_filter1d(-side * self.track.curvature[at] > 1 / 90, 9, mode="wrap")
        tried = np.arange(2.0, _RUN_OFF + 1)[:, None]
        free = self.from_edge(self.beside(at, side, tried)) > tried - 0.3
        room = minimum_filter1d(0.5 + np.cumprod(free, axis=0).sum(axis=0), 5, mode="wrap")
        wanted = np.minimum(np.where(outside, _RUN_OFF, _VERGE), room)
        return np.asarray(gaussian_filter1d(wanted, 1.5, mode="wrap"))


def _barriers(site: _Site, side: int, beyond: Floats, chance: np.random.Generator) -> Floats:
    at = np.arange(len(beyond)) * _PANEL
    start = site.beside(at, side, beyond)
    end = np.roll(start, -1)
    stretch = chance.integers(0, 9, len(at) // 8 + 1).repeat(8)[: len(at)]
    texture = np.where(stretch < 4, textures.ADVERTS + stretch, textures.RAIL)
    tyres = maximum_filter1d(-side * site.track.curvature[at] > 1 / 90, 7, mode="wrap")
    texture = np.where(tyres, textures.TYRES + np.arange(len(at)) % 2, texture)
    panels = _panels(start, end, 0.0, np.where(tyres, 1.3, 0.8), texture.astype(float))
    return np.asarray(panels[site.from_edge((start + end) / 2) > 1.2])


def _boards(site: _Site) -> list[Floats]:
    """150, 100 and 50 m before each tight corner, on its outside, where the road is straight."""
    bend, found = site.track.curvature, []
    tight = np.abs(bend) > _TIGHT
    for corner in np.flatnonzero(tight & ~np.roll(tight, 1)):
        for number in range(3):
            back = round(50 * (number + 1) / site.track.spacing)
            if np.abs(bend.take(range(corner - back, corner - 30), mode="wrap")).max() > _TIGHT / 2:
                break
            at, side = np.array([corner - back]), -1 if bend[corner] > 0 else 1
            left, right = (site.beside(at, side, beyond) for beyond in (2.0, 4.0)[::-side])
            found.append(_panels(left, right, 0.0, 2.0, textures.BOARDS + number))
    return found


def _start(site: _Site) -> list[Floats]:
    at = np.array([0])
    found = [_panels(site.beside(at, 1, 3.0), site.beside(at, -1, 3.0), 5.5, 7.0, textures.GANTRY)]
    for side in (1, -1):
        ends = site.beside(at, side, 3.0), site.beside(at, side, 3.5)
        found.append(_panels(*ends, 0.0, 7.0, textures.POST))
        bays = np.arange(-120, 120, 20)
        start, end = site.beside(bays, side, 14.0), site.beside(bays + 20, side, 14.0)
        clear = np.minimum(site.from_edge(start), site.from_edge(end)) > 13
        found.append(_panels(start, end, 0.0, 8.0, textures.STAND)[clear])
    return found


def _trees(site: _Site, chance: np.random.Generator) -> Floats:
    woods = round(site.track.length / chance.uniform(30, 70))
    middles = site.middle[chance.integers(0, len(site.middle), woods)]
    middles += chance.uniform(25, 80, woods) * np.exp(2j * np.pi * chance.random(woods))
    places = middles.repeat(7) + 11 * chance.standard_normal((7 * woods, 2)) @ [1, 1j]
    height = chance.uniform(6, 13, len(places))
    kind = 2.0 * chance.integers(0, 2, woods).repeat(7) + chance.integers(0, 2, len(places))
    half = 0.42 * height
    trees = _panels(places - half, places + half, 0.0, height, textures.TREES + kind, facing=True)
    return np.asarray(trees[site.from_edge(places) > _RUN_OFF + 5])


def lay_out(circuit: Circuit, chance: np.random.Generator) -> Scenery:
    track = circuit.track
    reach = track.width / 2 + _REACH
    border = reach + 3 * CELL
    origin = complex(track.x.min() - border, track.y.min() - border)
    site = _Site(track, origin)
    beyond = {side: site.barrier_distance(side) for side in (1, -1)}
    left, right = (
        np.interp(np.arange(len(track.x)) / _PANEL, np.arange(len(each)), each - _VERGE).clip(0)
        for each in beyond.values()
    )
    gravel = np.where(left > right, left, -right) * _RUN_OFF / (_RUN_OFF - _VERGE)
    road = np.column_stack([points(track), track.distance, circuit.kerbs, gravel])
    road[:, :2] -= origin.real, origin.imag
    rows = np.vstack([[0, -1e5, 1, 0, 0, 0, 0, 0], road]).astype(np.float32)
    shape = [int((np.ptp(axis) + 2 * border) / CELL) for axis in (track.y, track.x)]
    nearest = np.zeros(shape, np.uint16)
    _claim(nearest, rows, reach)
    panels = [_barriers(site, side, each, chance) for side, each in beyond.items()]
    panels += [*_boards(site), *_start(site), _trees(site, chance)]
    return Scenery(origin, nearest, rows, np.vstack(panels))
