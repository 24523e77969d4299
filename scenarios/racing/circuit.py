"""A closed track with its racing line and its kerbs."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from simlog.scenarios.racing.line import racing_line
from simlog.scenarios.tracks import load_track
from simlog.scenarios.tracks.track import Track
from simlog.schemas.errors import SimlogError

KERB_WIDTH = 1.1  # m. A kerb lies beyond the edge of the road, and has the road's friction.
_MIN_LENGTH, _MAX_LENGTH, _MAX_SPAN = 200.0, 30_000.0, 8000.0  # m
_MIN_WIDTH, _MAX_WIDTH = 4.0, 30.0  # m
_KERB_CURVATURE, _KERB_POINTS = 1 / 160, 49  # Kerbs line this many points around a tighter bend.


@dataclass(frozen=True, eq=False)
class Circuit:
    track: Track
    line: Track
    """The racing line."""
    kerbs: NDArray[np.bool_]
    """For each point of the track, whether kerbs lie beside it."""


def load_circuit(track: Track | str | int | Path, direction: str | None = None) -> Circuit:
    """`direction` is "cw" or "ccw". By default the track is driven as it is drawn."""
    road = load_track(track)
    name = "the track" if isinstance(track, Track) else track
    if not road.closed:
        raise SimlogError(
            f"{name} does not end where it starts, so it has no laps.", "Close the line."
        )
    span = max(np.ptp(road.x), np.ptp(road.y))
    fits = _MIN_LENGTH <= road.length <= _MAX_LENGTH and _MIN_WIDTH <= road.width <= _MAX_WIDTH
    if not fits or span > _MAX_SPAN:
        raise SimlogError(
            f"{name} is {road.length:.0f} m long, {road.width:g} m wide and spans {span:.0f} m.",
            "A circuit to race on is 200 m to 30 km long, 4 to 30 m wide, and spans up to 8 km.",
        )
    return _build(road, direction is not None and road.clockwise != (direction == "cw"))


@lru_cache(maxsize=8)
def _build(road: Track, reverse: bool) -> Circuit:
    road = road.reversed() if reverse else road
    kerbs = maximum_filter1d(np.abs(road.curvature) > _KERB_CURVATURE, _KERB_POINTS, mode="wrap")
    return Circuit(road, racing_line(road), kerbs)
