"""Tracks: centre lines from a name, a seed or a CSV file."""

import os
from functools import lru_cache
from pathlib import Path

from simlog.scenarios.tracks.circuits import generate_circuit
from simlog.scenarios.tracks.track import Track
from simlog.schemas.errors import SimlogError, suggest

NAMED_TRACKS = {"club": (1, 1900.0), "sprint": (2, 1200.0), "national": (3, 3600.0)}
"""Each name's seed and length in metres."""


@lru_cache(maxsize=32)
def seeded_track(seed: int, length: float = 1900.0) -> Track:
    """A counter-clockwise circuit with a hairpin and a long straight, the same for each seed."""
    points = generate_circuit(seed, length)
    return Track.through(points.real, points.imag, closed=True)


def load_track(track: Track | str | int | Path = "club") -> Track:
    """A track by name ("club", "sprint", "national"), by seed, or from a centre-line CSV.

    The file has columns x and y, in metres unless their headers say otherwise, and optionally
    width. It is a circuit if its last point is near its first.
    """
    if isinstance(track, Track):
        return track
    name = str(track).strip().lower()
    if name in NAMED_TRACKS:
        return seeded_track(*NAMED_TRACKS[name])
    if name.isdecimal() and len(name) < 100:
        return seeded_track(int(name))
    if not os.path.isfile(str(track)):  # noqa: PTH113 (pathlib raises for too long a name)
        raise SimlogError(
            f"{track}: no such track or file.",
            f"Give a seed, a centre-line CSV or a name. {suggest(name, NAMED_TRACKS)}",
        )
    from simlog.scenarios.tracks.centre_line import read_centre_line

    return read_centre_line(Path(str(track)))
