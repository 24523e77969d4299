"""A plan in the primitives of other simulators' files: lines, arcs and steering ramps."""

import cmath
import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from simlog.scenarios.maneuvers import Gate, Plan
from simlog.scenarios.tracks.track import Floats, Track
from simlog.schemas.errors import SimlogError

_RUN_IN_M = 10.0  # Road behind the start.
_RUN_OUT_M, _RUN_OUT_S = 50, 3  # Road after the end: this far plus this long.
_ARC_M = 3.0  # Arcs of this length stay within centimetres of a race track's centre line.
_MIN_CURVATURE = 1e-5  # 1/m
_STEERING_TOLERANCE = 0.01  # Of the largest angle.


@dataclass(frozen=True)
class Piece:
    """A line or an arc of a road."""

    length: float
    curvature: float = 0.0
    """1/m, positive left, and 0 for a straight line."""


@dataclass(frozen=True)
class Roadway:
    """One open road, in the plan's coordinates. Laps of a circuit follow one another on it.

    Its repr, with the names of these classes and fields, is hashed into exported files' names.
    """

    origin: complex
    heading: float
    pieces: tuple[Piece, ...]
    width: float
    start: float
    """The distance along it at which the car starts."""
    friction: tuple[tuple[float, float], ...]
    """Pairs of a distance along it and the friction from there on. The first is at 0."""
    gates: tuple[Gate, ...] = ()
    """With x along the road and y to the left of its centre."""

    @property
    def length(self) -> float:
        return math.fsum(piece.length for piece in self.pieces)

    def poses(self) -> list[tuple[complex, float]]:
        """The position and heading at the start of each piece, and at the end of the last."""
        poses = [(self.origin, self.heading)]
        for piece in self.pieces:
            position, heading = poses[-1]
            turn = piece.length * piece.curvature
            chord = 2 * math.sin(turn / 2) / piece.curvature if turn else piece.length
            poses.append((position + cmath.rect(chord, heading + turn / 2), heading + turn))
        return poses

    def left_edge(self) -> "Roadway":
        """The same road, measured along its left edge."""
        half = self.width / 2
        stretch = [1 - half * piece.curvature for piece in self.pieces]
        if min(stretch) <= 0:
            raise SimlogError(
                f"a corner's radius is under half of the road's width of {self.width:g} m.",
                "Smooth the track's centre line.",
            )
        pieces = [
            Piece(piece.length * factor, piece.curvature / factor)
            for piece, factor in zip(self.pieces, stretch, strict=True)
        ]
        before = np.cumsum([0, *(piece.length for piece in self.pieces)])
        after = np.cumsum([0, *(piece.length for piece in pieces)])

        def along(distance: float) -> float:
            return float(np.interp(distance, before, after))

        return replace(
            self,
            origin=self.origin + cmath.rect(half, self.heading + math.pi / 2),
            pieces=tuple(pieces),
            friction=tuple((along(at), mu) for at, mu in self.friction),
            gates=tuple(Gate(along(gate.x), gate.y - half, gate.width) for gate in self.gates),
        )


def roadway(plan: Plan, spare_s: float = 0.0) -> Roadway:
    """A straight road for a cone course, a track's own line, or else a pad to steer on.

    `spare_s` is time that the car may spend on the pad's run-up beyond the plan's.
    """
    path, run_out = plan.path, _RUN_OUT_M + _RUN_OUT_S * plan.speed
    if path is None:
        return _pad(plan, spare_s)
    friction = ((0.0, plan.mu), *((_RUN_IN_M + at, mu) for at, mu in sorted(plan.mu_changes)))
    if plan.gates:
        first = float(path.x[0]) - _RUN_IN_M
        gates = tuple(replace(gate, x=gate.x - first) for gate in plan.gates)
        line = Piece(_RUN_IN_M + plan.length + run_out)
        return Roadway(complex(first), 0.0, (line,), path.width, _RUN_IN_M, friction, gates)
    heading = float(path.heading[0])
    origin = complex(path.x[0], path.y[0]) - cmath.rect(_RUN_IN_M, heading)
    if path.closed:
        pieces = [Piece(_RUN_IN_M), *_arcs(path, plan.length + run_out)]
    else:
        pieces = [Piece(_RUN_IN_M), *_arcs(path, plan.length), Piece(run_out)]
    return Roadway(origin, heading, _merge(pieces), path.width, _RUN_IN_M, friction)


def circuit(plan: Plan) -> Roadway | None:
    """One lap that ends where it starts, if the plan's path is closed and all laps are the same."""
    path = plan.path
    if path is None or not path.closed or plan.mu_changes:
        return None
    pieces = _merge(_arcs(path, path.length))
    origin = complex(path.x[0], path.y[0])
    return _closed(
        Roadway(origin, float(path.heading[0]), pieces, path.width, 0.0, ((0.0, plan.mu),))
    )


def _closed(lap: Roadway) -> Roadway:
    """Stretch a lap's pieces as little as will make its ends meet. Each keeps its turn."""
    if len(lap.pieces) == 1:  # A circle.
        return lap
    chords = np.diff([position for position, _ in lap.poses()])
    moves = np.array([chords.real, chords.imag])
    stretch = 1 + np.linalg.lstsq(moves, -moves.sum(1), rcond=None)[0]
    pieces = (
        Piece(piece.length * factor, piece.curvature / factor)
        for piece, factor in zip(lap.pieces, stretch.round(9).tolist(), strict=True)
    )
    return replace(lap, pieces=tuple(pieces))


def ramps(plan: Plan) -> list[tuple[float, float]]:
    """A steering trace as a few knots of a time and an angle, linearly interpolated.

    They stay within 1% of the largest angle, and are moved to whole milliseconds. One is where
    steering begins and one where coasting does. A jump becomes a ramp of 1 ms.
    """
    assert plan.steering is not None
    time, angle = plan.steering.time, plan.steering.angle
    kept = _simplify(time, angle, _STEERING_TOLERANCE * float(np.abs(angle).max()))
    knots = {round(float(time[at]), 3): float(angle[at]) for at in kept}
    for at in np.flatnonzero(np.diff(time) == 0):
        knots[round(float(time[at]), 3)] = float(angle[at + 1])
        knots.setdefault(round(float(time[at]) - 0.001, 3), float(angle[at]))
    for edge in (0.0, straight_until(plan), min(plan.coast_from or 0.0, plan.duration)):
        knots.setdefault(round(edge, 3), float(np.interp(edge, time, angle)))
    if knots[0.0]:  # The wheel is straight at the start.
        knots.setdefault(0.001, knots[0.0])
        knots[0.0] = 0.0
    return sorted(knot for knot in knots.items() if knot[0] >= 0)


def _simplify(x: Floats, y: Floats, tolerance: float) -> list[int]:
    """Indices of points whose joining lines stay within `tolerance` of y (Douglas-Peucker)."""
    kept, spans = {0, len(x) - 1}, [(0, len(x) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first < 2:
            continue
        line = np.interp(x[first + 1 : last], x[[first, last]], y[[first, last]])
        errors = np.abs(y[first + 1 : last] - line)
        if errors.max() > tolerance:
            worst = first + 1 + int(errors.argmax())
            kept.add(worst)
            spans += [(first, worst), (worst, last)]
    return sorted(kept)


def straight_until(plan: Plan) -> float:
    """The time at which a steering trace first leaves zero."""
    assert plan.steering is not None
    turned = np.flatnonzero(plan.steering.angle)
    last = max(turned[0] - 1, 0) if len(turned) else -1
    return round(float(plan.steering.time[last]), 3)


def _pad(plan: Plan, spare_s: float) -> Roadway:
    if plan.mu_changes:
        raise SimlogError(
            "friction cannot change with the distance driven where the car steers freely on a pad.",
            "Leave out mu_after and mu_change_m, or choose a maneuver that follows a path.",
        )
    # Once it steers, the car may go in any direction, as far as its speed and time allow.
    speed, straight = max(plan.speed, plan.start_speed), straight_until(plan)
    radius = 10.0 * math.ceil((plan.duration - straight) * speed / 10 + 2)
    line = Piece(2 * radius + math.ceil((straight + spare_s) * speed))
    return Roadway(complex(-radius), 0.0, (line,), 2 * radius, radius, ((0.0, plan.mu),))


def _arcs(path: Track, length: float) -> list[Piece]:
    """Arcs that meet the line's heading at their ends. Each lap gets the same ones."""
    distance, heading = path.distance, path.heading
    if path.closed:
        turns = round((heading[-1] - heading[0]) / math.tau)
        distance = np.append(distance, path.length)
        heading = np.append(heading, heading[0] + turns * math.tau)
    at, step = np.linspace(0, path.length, math.ceil(path.length / _ARC_M) + 1, retstep=True)
    lap = [
        Piece(float(step), float(after - before) / float(step))
        for before, after in pairwise(np.interp(at, distance, heading))
    ]
    return [lap[number % len(lap)] for number in range(math.ceil(length / step - 1e-6))]


def _merge(pieces: list[Piece]) -> tuple[Piece, ...]:
    """Join neighbours of equal curvature. A turn too slight for an arc is carried over."""
    merged: list[Piece] = []
    carry = 0.0
    for piece in pieces:
        length, turn = piece.length, piece.length * piece.curvature + carry
        carry = turn if abs(turn) < _MIN_CURVATURE * length else 0.0
        turn -= carry
        if merged and math.isclose(merged[-1].curvature, turn / length, rel_tol=1e-3):
            last = merged.pop()
            length, turn = length + last.length, turn + last.length * last.curvature
        merged.append(Piece(length, turn / length))
    return tuple(merged)
