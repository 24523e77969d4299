"""A circuit that is ready to race on."""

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

MIN_LENGTH, MAX_LENGTH = 200.0, 30_000.0
MAX_SPAN = 8000.0
MIN_WIDTH, MAX_WIDTH = 4.0, 30.0
_CORNER = 1 / 160  # A bend tighter than this has kerbs.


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
    fits = MIN_LENGTH <= road.length <= MAX_LENGTH and MIN_WIDTH <= road.width <= MAX_WIDTH
    if not fits or span > MAX_SPAN:
        raise SimlogError(
            f"{name} is {road.length:.0f} m long, {road.width:g} m wide and spans {span:.0f} m.",
            "A circuit to race on is 200 m to 30 km long, 4 to 30 m wide, and spans up to 8 km.",
        )
    return _prepared(road, direction is not None and road.clockwise != (direction == "cw"))


@lru_cache(maxsize=8)
def _prepared(road: Track, reverse: bool) -> Circuit:
    road = road.reversed() if reverse else road
    kerbs = maximum_filter1d(np.abs(road.curvature) > _CORNER, 49, mode="wrap")
    return Circuit(road, racing_line(road), kerbs)
