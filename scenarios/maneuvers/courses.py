"""Maneuvers in which a driver follows a path: cone courses, a circle and race tracks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from simlog.scenarios.maneuvers.base import Maneuver, SpeedKph
from simlog.scenarios.maneuvers.plan import Gate, Plan
from simlog.scenarios.tracks import load_track
from simlog.scenarios.tracks.track import SPACING, Track
from simlog.schemas.car import Car
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import AnyCase

_PAD_WIDTH, _LANE_OFFSET = 24.0, 3.5  # m
_FIRST_CONE_M, _CONE_CLEARANCE_M = 400, 0.4  # Of a slalom.
_MAX_AY_RATE = 0.2  # m/s^3. On a circle, a slower rise of lateral acceleration is quasi-steady.
_Direction = Annotated[Literal["cw", "ccw"], AnyCase]
_Lane = tuple[float, float, float, float]  # Start, length, centre and width, m.


class _ConeCourse(Maneuver):
    def _course(
        self, knots: Sequence[tuple[float, float]], gates: Sequence[Gate], flying: bool = False
    ) -> Plan:
        """A path along x that joins (x, y) knots by half cosines."""
        knot_x, knot_y = np.array(knots).T
        x = np.linspace(0, knot_x[-1], round(knot_x[-1] / SPACING) + 1)
        position = np.interp(x, knot_x, np.arange(len(knots)))
        eased = np.floor(position) + (1 - np.cos(np.pi * (position % 1))) / 2
        path = Track.through(x, np.interp(eased, np.arange(len(knots)), knot_y), width=_PAD_WIDTH)
        # The car starts from rest, unless that leaves it short of its speed at the first gate.
        run_up = 0.0 if flying else max(gates[0].x - self.speed, 0.0)
        start = math.sqrt(max(self.speed**2 - 2 * self.acceleration * run_up, 0.0))
        return Plan(
            self.speed,
            self.mu,
            path=path,
            gates=tuple(gates),
            start_speed=start,
            acceleration=self.acceleration,
        )

    def _lanes(self, lanes: Sequence[_Lane], end: float, car: Car, flying: bool = False) -> Plan:
        """A course through lanes of cones."""
        knots = [(0.0, 0.0)]
        for (start, length, old, old_width), (stop, _, new, new_width) in pairwise(lanes):
            if new == old:
                continue
            # A change of lane starts and ends inside the lanes, using half of the room in each.
            early, late = (
                math.acos(1 - min((width - car.body.width) / 2 / abs(new - old), 0.2)) / math.pi
                for width in (old_width, new_width)
            )
            span = (stop - start - length) / (1 - early - late)
            knots += [(start + length - early * span, old), (stop + late * span, new)]
        gates = [
            Gate(start + share * length, centre, width)
            for start, length, centre, width in lanes
            for share in (0, 0.5, 1)
        ]
        return self._course([*knots, (end, lanes[-1][2])], gates, flying)


def _double_lane_change(start: float, lengths: Sequence[float], car: Car) -> list[_Lane]:
    """ISO 3888-1's three lanes, from the lengths of entry, gap, side lane, gap and exit."""
    starts = start + np.cumsum([0, *lengths])
    return [
        (float(starts[2 * lane]), lengths[2 * lane], centre, width_factor * car.body.width + 0.25)
        for lane, (centre, width_factor) in enumerate([(0.0, 1.1), (_LANE_OFFSET, 1.2), (0.0, 1.3)])
    ]


class LaneChange(_ConeCourse):
    """Three double lane changes, in which each change of lane takes 25, 20 and then 15 m."""

    spacing_m: float = Field(default=150.0, ge=110, le=5000)
    """The distance to the first of them, and from the start of each to the start of the next."""

    def lay_out(self, car: Car) -> Plan:
        lanes = [
            lane
            for number, gap in enumerate((25, 20, 15), 1)
            for lane in _double_lane_change(number * self.spacing_m, (15, gap, 25, gap, 15), car)
        ]
        return self._lanes(lanes, 3 * self.spacing_m + 150, car)


class Iso3888Part1(_ConeCourse):
    """The double lane change of ISO 3888-1."""

    speed_kph: SpeedKph = 80.0

    def lay_out(self, car: Car) -> Plan:
        return self._lanes(
            _double_lane_change(50, (15, 30, 25, 25, 30), car), 225, car, flying=True
        )


class Iso3888Part2(_ConeCourse):
    """The obstacle avoidance, or moose test, of ISO 3888-2. The driver keeps the speed."""

    speed_kph: SpeedKph = 50.0

    def lay_out(self, car: Car) -> Plan:
        width = car.body.width
        entry, side, last = 1.1 * width + 0.25, width + 1, max(3.0, 1.3 * width + 0.25)
        lanes = [
            (50.0, 12.0, 0.0, entry),
            (75.5, 11.0, (entry + side) / 2 + 1, side),
            (99.0, 12.0, (last - entry) / 2, last),  # Its right edge is in line with the entry's.
        ]
        return self._lanes(lanes, 160, car, flying=True)


class Slalom18(_ConeCourse):
    """A slalom through cones 18 m apart. The first stands 400 m from the origin."""

    pitch: ClassVar[float] = 18.0
    speed_kph: SpeedKph = 50.0
    start_m: float = Field(default=250.0, ge=0, le=350)
    """How far from the origin the car starts."""
    cones: int = Field(default=12, ge=2, le=1000)

    def lay_out(self, car: Car) -> Plan:
        first, amplitude = _FIRST_CONE_M - self.start_m, car.body.width / 2 + _CONE_CLEARANCE_M
        passes = [(first + n * self.pitch, amplitude * (-1) ** n) for n in range(self.cones)]
        after = passes[-1][0] + self.pitch
        knots = [(0.0, 0.0), (first - self.pitch, 0.0), *passes, (after, 0.0), (after + 40, 0.0)]
        # Each gate has its inner cone on the x axis.
        width = car.body.width + 2
        gates = [Gate(x, math.copysign(width / 2, y), width) for x, y in passes]
        return self._course(knots, gates)


class Slalom36(Slalom18):
    """A slalom through cones 36 m apart. The first stands 400 m from the origin."""

    pitch: ClassVar[float] = 36.0


class SteadyCircle(Maneuver):
    """A circle, driven from rest with the speed rising slowly to the target, after ISO 4138."""

    radius_m: float = Field(default=40.0, ge=8, le=1000)
    direction: _Direction = "ccw"

    def lay_out(self, car: Car) -> Plan:
        angle = np.linspace(0, 2 * np.pi, round(100 * self.radius_m), endpoint=False)
        y = self.radius_m * (1 - np.cos(angle)) * (1 if self.direction == "ccw" else -1)
        path = Track.through(self.radius_m * np.sin(angle), y, closed=True)
        rate = min(_MAX_AY_RATE / 2 * self.radius_m / self.speed, self.acceleration)
        laps = (self.speed**2 / (2 * rate) + 5 * self.speed) / path.length
        return Plan(self.speed, self.mu, path=path, acceleration=rate, laps=laps)


class RaceTrack(Maneuver):
    """Laps from rest, at the target speed wherever the corners allow it."""

    driver: Annotated[Literal["careful", "sliding"], AnyCase] = "careful"
    """Both are driver models. The sliding one provokes oversteer in each corner, and catches it."""
    direction: _Direction = "ccw"
    track: Annotated[str, BeforeValidator(str)] = "club"
    """A name, a seed or a centre-line CSV."""
    laps: int = Field(default=1, ge=1, le=1000)

    def lay_out(self, car: Car) -> Plan:
        path = load_track(self.track)
        if not path.closed:
            if extra := sorted({"direction", "laps"} & self.model_fields_set):
                raise SimlogError(
                    f"{self.track} does not end where it starts, so it has no {extra[0]}.",
                    f"Leave {extra[0]} out, or close the line.",
                )
        elif path.clockwise != (self.direction == "cw"):
            path = path.reversed()
        return Plan(
            self.speed,
            self.mu,
            path=path,
            acceleration=self.acceleration,
            laps=self.laps,
            slow_for_corners=True,
            driver=self.driver,
        )
