"""A centre line as evenly spaced points."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simlog.schemas.errors import SimlogError

Floats = NDArray[np.float64]
Points = NDArray[np.complex128]
"""Positions as x + iy."""

SPACING = 0.5
"""The nominal distance between a track's points, m."""
MIN_LENGTH, MAX_LENGTH = 10.0, 200_000.0


@dataclass(frozen=True, eq=False)
class Track:
    """A line in the road's plane, as evenly spaced points. Build one with `Track.through`."""

    x: Floats
    y: Floats
    heading: Floats
    """Radians, unwrapped."""
    curvature: Floats
    """1/m, positive in a left turn."""
    spacing: float
    closed: bool
    """Whether the first point follows the last."""
    width: float
    """The width of the road, m. The line is its centre."""

    @classmethod
    def through(
        cls, x: ArrayLike, y: ArrayLike, *, closed: bool = False, width: float = 12.0
    ) -> "Track":
        """The track along points that lie close enough together to be joined by straight lines."""
        points = np.asarray(x, float) + 1j * np.asarray(y, float)
        points, spacing = _resample(points, closed)
        chords = np.diff(points, append=points[0]) if closed else np.diff(points)
        before, after = (np.roll(chords, 1), chords) if closed else (chords[:-1], chords[1:])
        turn, tangent = np.angle(after * before.conj()), before + after
        if not closed:
            turn, tangent = np.pad(turn, 1, "edge"), np.r_[chords[0], tangent, chords[-1]]
        heading = np.unwrap(np.angle(tangent))
        columns = points.real.copy(), points.imag.copy(), heading, turn / spacing
        for column in columns:
            column.flags.writeable = False  # Tracks are cached and shared.
        return cls(*columns, spacing=spacing, closed=closed, width=width)

    @property
    def length(self) -> float:
        return self.spacing * (len(self.x) if self.closed else len(self.x) - 1)

    @property
    def distance(self) -> Floats:
        """The distance of each point from the first, m."""
        return np.arange(len(self.x), dtype=np.float64) * self.spacing

    @property
    def clockwise(self) -> bool:
        """Whether it runs clockwise, by the sign of the area that it encloses."""
        x, y = self.x - self.x[0], self.y - self.y[0]
        return bool(np.dot(x[:-1], y[1:]) < np.dot(x[1:], y[:-1]))

    def reversed(self) -> "Track":
        """The same road, driven the other way. A circuit keeps its start."""
        x, y = (np.roll(column[::-1], int(self.closed)) for column in (self.x, self.y))
        return Track.through(x, y, closed=self.closed, width=self.width)


def arc_length(points: Points) -> Floats:
    """The distance along a polyline from its first point to each of its points."""
    return np.concatenate([[0.0], np.cumsum(np.abs(np.diff(points)))])


def _resample(points: Points, closed: bool) -> tuple[Points, float]:
    if closed:
        points = np.append(points, points[:1])
    along = arc_length(points)
    if not MIN_LENGTH <= along[-1] <= MAX_LENGTH:
        raise SimlogError(
            f"the line is {along[-1]:.6g} m long, and a track is 10 m to 200 km.",
            "Give x and y in metres, not degrees or millimetres.",
        )
    at, spacing = np.linspace(0, along[-1], round(along[-1] / SPACING) + 1, retstep=True)
    return np.interp(at[:-1] if closed else at, along, points), float(spacing)
