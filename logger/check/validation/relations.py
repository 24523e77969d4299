"""The kinematic constraints and empirical relations that a run's channels must satisfy."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import AXLES, WHEELS
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.motion import Motion, finite_mean, only_where, slope
from simlog.logger.signals.fields import Floats

Sides = tuple[Floats, Floats]
Subject = Literal["ax", "ay", "speed", "turning", "wheel", "free_axle", "attitude", "other"]
"""What a relation describes, for the rules that apply only to some relations."""


@dataclass(frozen=True, eq=False)
class Relation:
    """measured = gain * expected + bias. The two labels are only for messages."""

    measured: str
    expected: str
    channels: tuple[str, ...]
    """The channels that it checks, the most important first."""
    sides: Callable[[ChannelGrid], Sides]
    tolerance: th.Tolerance
    kind: th.Kind = "kinematic"
    subject: Subject = "other"
    minor: tuple[str, ...] = ()
    """Channels that contribute only small terms."""
    lever_arm_lags: bool = False
    """Whether a sensor's distance from the centre of gravity looks like a lag."""
    lever_arm_term: Callable[[ChannelGrid], Floats] | None = None
    """What the greatest such distance adds to `measured`, where that is known exactly."""
    detects: tuple[str, ...] = ("sign", "unit", "swap")
    weak: bool = False
    """Whether correct runs violate it so often that only a diagnosed violation is reported."""

    @property
    def kinematic(self) -> bool:
        return self.kind == "kinematic"

    @property
    def instant(self) -> bool:
        """Whether its sides move together, with no response time between them."""
        return max(map(abs, self.tolerance.lags_s)) <= th.INSTANT_LAG_S

    @property
    def suspects(self) -> tuple[str, ...]:
        """The channels that can violate it. In the wrong unit, a minor one breaks a constraint."""
        return self.channels + self.minor if self.kinematic else self.channels

    def uses(self, names: Iterable[str]) -> bool:
        return not set(names).isdisjoint(self.channels + self.minor)


def relations_in(grid: ChannelGrid, is_car: bool) -> tuple[Relation, ...]:
    """Empirical relations describe cars, and are not applied to a robot at walking pace."""
    # A constant is no evidence, unless it is a steady speed, or a vx that may be swapped with vy.
    names = grid.values.keys() - grid.constants.keys()
    if grid.constants.get("vx") == 0 and "vy" in names and "speed" not in names:
        names.add("vx")
    names |= {name for name in ("vx", "speed", *WHEELS) if grid.constants.get(name)}
    return tuple(r for r in _relations(frozenset(names)) if is_car or r.kind != "empirical")


@lru_cache(maxsize=64)
def _relations(names: frozenset[str]) -> list[Relation]:
    motion, families = Motion(names), (_accelerations, _rates, _travel, _steering, _wheels, _body)
    return [relation for family in families for relation in family(motion)]


def _regress_out(values: Floats, term: Floats) -> Floats:
    """The residual of `values` after a least-squares fit to `term`."""
    known = np.isfinite(values + term)
    return values - term * (values[known] @ term[known] / (term[known] @ term[known] + 1e-12))


def _accelerations(car: Motion) -> Iterator[Relation]:
    if not car.vx_from:
        return
    (speed,) = car.vx_from

    def lateral(grid: ChannelGrid) -> Sides:
        centripetal = car.vx(grid) * car.yaw_rate(grid)
        return grid["ay"], centripetal + car.vy_rate(grid) + car.gravity(grid, "ay")

    def tangential(grid: ChannelGrid) -> Floats:
        return th.LEVER_ARM_M * (1 + len(car.vy_from)) * car.yaw_acceleration(grid)

    def centrifugal(grid: ChannelGrid) -> Floats:
        return 2 * th.LEVER_ARM_M * car.yaw_rate(grid) ** 2

    def vy_rate(grid: ChannelGrid) -> Sides:
        # A sensor's position, or a small lag, adds a multiple of the yaw acceleration to either.
        offset = slope(car.yaw_rate(grid))
        expected = _regress_out(car.vy_rate_from_ay(grid), grid["ay"])
        return _regress_out(car.vy_rate(grid), offset), _regress_out(expected, offset)

    def longitudinal(grid: ChannelGrid) -> Sides:
        expected = grid.rates["vx"] if speed == "vx" else slope(car.vx(grid))
        if car.yaw_rate_from:
            expected = expected - car.vy(grid) * car.yaw_rate(grid)
        elif car.vy_from:  # In a spin, the missing term is most of ax.
            limit = th.SLIDE_RATIO * np.abs(car.vx(grid)) + th.SLIDE_MARGIN
            expected = only_where(np.abs(car.vy(grid)) < limit, expected)
        return grid["ax"], expected + car.gravity(grid, "ax")

    if "ay" in car.names and car.yaw_rate_from:
        product = f"{speed} x {'yaw_rate' if 'yaw_rate' in car.names else 'the rate of yaw'}"
        main = ("ay", *car.yaw_rate_from, speed)
        yield Relation(
            "ay", product, main, lateral, th.LATERAL if car.vy_from else th.LATERAL_WITHOUT_VY,
            subject="ay", minor=car.vy_from + car.first("roll"),
            lever_arm_lags=not car.vy_from, lever_arm_term=tangential,
        )  # fmt: skip
        if car.vy_from:
            yield Relation(
                "the rate of vy", f"ay - {product}", car.vy_from, vy_rate, th.VY_RATE, "empirical",
                minor=main, weak=True,
            )  # fmt: skip
    if "ax" in car.names:
        yield Relation(
            "ax", f"the rate of {speed}", ("ax", speed), longitudinal, th.LONGITUDINAL,
            subject="ax", minor=car.vy_from + car.yaw_rate_from + car.first("pitch"),
            lever_arm_term=centrifugal if car.yaw_rate_from else None,
        )  # fmt: skip


def _rates(car: Motion) -> Iterator[Relation]:
    def sides(angle: str, tilt: str, grid: ChannelGrid) -> Sides:
        measured, rate = grid.rates[angle], grid[f"{angle}_rate"]
        if tilt not in car.names or not car.yaw_rate_from:
            return measured, rate
        tilted = grid[tilt].clip(-th.MAX_TILT, th.MAX_TILT)
        if angle == "yaw":
            euler_rate = rate / np.cos(tilted)
        else:
            euler_rate = rate + car.yaw_rate(grid) * np.tan(tilted if angle == "roll" else -tilted)
        # A gyro measures about the car's axes. Some simulators give the Euler angle's own rate.
        is_gyro = np.nansum(np.abs(measured - euler_rate) - np.abs(measured - rate)) < 0
        return measured, euler_rate if is_gyro else rate

    for angle, tilt in (("yaw", "roll"), ("roll", "pitch"), ("pitch", "roll")):
        rate, tolerance = f"{angle}_rate", th.YAW_RATE if angle == "yaw" else th.TILT_RATE
        if {angle, rate} <= car.names:
            yield Relation(
                f"the rate of {angle}", rate, (rate, angle), partial(sides, angle, tilt), tolerance,
                minor=car.first(tilt) + car.yaw_rate_from,
            )  # fmt: skip


def _travel(car: Motion) -> Iterator[Relation]:
    def speed(grid: ChannelGrid) -> Sides:
        # Some sources give speed a sign in reverse.
        unsigned = (grid["vx"] > th.REVERSE_SPEED) | (grid["speed"] > 0)
        return only_where(unsigned, grid["speed"]), np.hypot(car.vx(grid), car.vy(grid))

    def sideslip(grid: ChannelGrid) -> Sides:
        moving = grid["vx"] > th.SIDESLIP_MIN_SPEED
        return grid["sideslip"], only_where(moving, np.arctan2(grid["vy"], grid["vx"]))

    def path_speed(grid: ChannelGrid) -> Sides:
        return np.hypot(grid.rates["x"], grid.rates["y"]), np.hypot(car.vx(grid), car.vy(grid))

    def course_rate(grid: ChannelGrid) -> Sides:
        dx, dy = grid.rates["x"], grid.rates["y"]
        square = dx * dx + dy * dy
        square = only_where(square > th.MOVING_SPEED**2, square)
        return (dx * slope(dy) - dy * slope(dx)) / square, car.yaw_rate(grid)

    def world_velocity(axis: str, grid: ChannelGrid) -> Sides:
        if axis not in grid.memo:
            # Sources measure heading from different directions, so its zero is fitted.
            velocity = (car.vx(grid) + 1j * car.vy(grid)) * np.exp(1j * grid["yaw"])
            rotation = np.nansum((grid.rates["x"] + 1j * grid.rates["y"]) * velocity.conj())
            velocity *= np.exp(1j * np.angle(rotation))
            grid.memo.update(x=velocity.real, y=velocity.imag)
        mean = finite_mean(grid.memo[axis])  # The fitted direction makes the means agree anyway.
        return grid.rates[axis] - mean, grid.memo[axis] - mean

    def along_heading(grid: ChannelGrid) -> Sides:
        yaw = grid["yaw"]
        return grid.rates["x"] * np.cos(yaw) + grid.rates["y"] * np.sin(yaw), car.vx(grid)

    if {"speed", "vx"} <= car.names:
        yield Relation(
            "speed", "vx", ("speed", "vx"), speed, th.SPEED, subject="speed", minor=car.vy_from
        )
    if {"sideslip", "vx", "vy"} <= car.names:
        yield Relation("sideslip", "atan(vy / vx)", ("sideslip", "vy", "vx"), sideslip, th.SIDESLIP)
    if not ({"x", "y"} <= car.names and car.vx_from):
        return
    (vx,) = car.vx_from
    yield Relation(
        "the speed along x and y", vx, (vx, "x", "y"), path_speed, th.SPEED, minor=car.vy_from
    )
    if "yaw" in car.names:
        main = ("x", "y", "yaw", vx)
        for axis in "xy":
            yield Relation(
                f"the rate of {axis}", f"{vx} along yaw", main, partial(world_velocity, axis),
                th.POSITION if car.vy_from else th.POSITION_WITHOUT_VY,
                minor=car.vy_from, lever_arm_lags=True,
            )  # fmt: skip
        yield Relation(
            "travel along yaw", vx, (vx,), along_heading, th.SPEED, "empirical",
            minor=main, detects=("sign",), weak=True,
        )  # fmt: skip
    elif turn := car.first("yaw_rate", "ay"):
        yield Relation(
            "the course rate of x and y", f"the turn rate from {turn[0]}", ("y", "x", *turn),
            course_rate, th.COURSE_RATE, "empirical", detects=("sign",), weak=True,
        )  # fmt: skip


def _steering(car: Motion) -> Iterator[Relation]:
    def turning(name: str, grid: ChannelGrid) -> Sides:
        if "yaw_gain" not in grid.memo:
            # Understeer grows with speed, and in a slide the driver steers against the turn.
            vx = car.vx(grid)
            sliding = np.abs(car.vy(grid)) > th.SLIDE_RATIO * np.abs(vx)
            gain = vx / (1 + vx * vx / th.UNDERSTEER_SPEED_SQUARED)
            grid.memo["yaw_gain"] = only_where(~sliding, gain)
        return car.yaw_rate(grid), grid[name] * grid.memo["yaw_gain"]

    def geared(first: str, second: str, grid: ChannelGrid) -> Sides:
        return grid[first], grid[second]

    turn = car.yaw_rate_from or car.first("ay")
    for name, tolerance in th.TURNING.items():
        if name in car.names and turn and car.vx_from:
            yield Relation(
                f"the turn rate from {turn[0]}", f"{car.vx_from[0]} x {name}",
                (name, *turn, *car.vx_from), partial(turning, name), tolerance, "empirical",
                subject="turning", minor=car.vy_from, lever_arm_lags=turn == ("ay",),
            )  # fmt: skip
    for pair, tolerance in th.STEERING_RATIOS.items():
        if car.names.issuperset(pair):
            yield Relation(*pair, pair, partial(geared, *pair), tolerance, "empirical")


def _wheels(car: Motion) -> Iterator[Relation]:
    if not car.vx_from:
        return
    (speed,) = car.vx_from

    def rolling(wheel: str, grid: ChannelGrid) -> Sides:
        if speed == "speed":
            forwards = grid["speed"] > th.MAX_REVERSE_SPEED
            return car.vx(grid), np.where(forwards, grid[wheel], np.abs(grid[wheel]))
        if not car.yaw_rate_from:
            return grid["vx"], grid[wheel]
        to_the_right = th.HALF_TRACK_M if wheel.endswith("r") else -th.HALF_TRACK_M
        return grid["vx"] + to_the_right * car.yaw_rate(grid), grid[wheel]

    def free_axle(grid: ChannelGrid) -> Sides:
        front, rear = (np.abs(grid[left] + grid[right]) / 2 for left, right in AXLES)
        slowing = grid.rates[speed] * car.vx(grid) < 0
        return np.abs(car.vx(grid)), np.where(slowing, np.fmax(front, rear), np.fmin(front, rear))

    def difference(left: str, right: str, grid: ChannelGrid) -> Sides:
        if "gentle_yaw_rate" not in grid.memo:
            # Under power or near the limit, the inner wheel slips and outruns the outer.
            vx, yaw_rate = car.vx(grid), car.yaw_rate(grid)
            gentle = (np.abs(vx * yaw_rate) < th.GENTLE_AY) & (np.abs(vx) < th.GENTLE_SPEED)
            gentle &= np.abs(grid.rates[speed]) < th.GENTLE_AX
            grid.memo["gentle_yaw_rate"] = only_where(gentle, yaw_rate)
        return grid[right] - grid[left], grid.memo["gentle_yaw_rate"]

    for name in WHEELS:
        if name in car.names:
            yield Relation(
                speed, name, (name, speed), partial(rolling, name), th.WHEEL, "empirical", "wheel"
            )
    if car.names.issuperset(WHEELS):
        # One axle rolls almost without slip, so it shows a delay of the speed.
        yield Relation(
            speed, "the free-rolling axle", (speed,), free_axle, th.FREE_AXLE, "empirical",
            subject="free_axle", minor=WHEELS, detects=(),
        )  # fmt: skip
    for left, right in AXLES:
        if {left, right} <= car.names and car.yaw_rate_from:
            yield Relation(
                f"{right} - {left}", car.yaw_rate_from[0], (left, right, *car.yaw_rate_from),
                partial(difference, left, right), th.WHEEL_DIFFERENCE, "empirical",
                minor=(speed,), weak=True,
            )  # fmt: skip


def _body(car: Motion) -> Iterator[Relation]:
    def ax(grid: ChannelGrid) -> Floats:
        return grid["ax"] if "ax" in car.names else grid.rates[car.vx_from[0]]

    def ay(grid: ChannelGrid) -> Floats:
        return grid["ay"] if "ay" in car.names else car.vx(grid) * car.yaw_rate(grid)

    def climb(grid: ChannelGrid) -> Sides:
        hilly = np.fmax.reduce(np.abs(grid["pitch"])) > th.HILL_PITCH
        return grid.rates["z"], only_where(hilly, -car.vx(grid) * np.sin(grid["pitch"]))

    ax_from, ay_from = car.first("ax") or car.vx_from, car.first("ay")
    if not ay_from and car.yaw_rate_from and car.vx_from:
        ay_from = car.yaw_rate_from + car.vx_from
    if "roll" in car.names and ay_from:
        yield Relation(
            "roll", " x ".join(ay_from), ("roll", *ay_from), lambda grid: (grid["roll"], ay(grid)),
            th.ROLL, "empirical", subject="attitude", lever_arm_lags=True,
        )  # fmt: skip
        # Banking and hills change slowly, so they matter less to rates.
        yield Relation(
            "the rate of roll", "the lateral jerk", ("roll", *ay_from),
            lambda grid: (grid.rates["roll"], slope(ay(grid))), th.ROLL_CHANGE, "tiebreak",
        )  # fmt: skip
    if {"z", "pitch"} <= car.names and car.vx_from:
        yield Relation(
            "the rate of z", f"{car.vx_from[0]} x pitch", ("pitch", "z"), climb, th.CLIMB,
            "empirical", subject="attitude", minor=car.vx_from, weak=True,
        )  # fmt: skip
    if "pitch" in car.names and ax_from:
        yield Relation(
            "the rate of pitch", "the braking jerk", ("pitch",),
            lambda grid: (grid.rates["pitch"], -slope(ax(grid))), th.DIVE, "empirical",
            subject="attitude", minor=ax_from, weak=True,
        )  # fmt: skip
    if {"throttle", "brake"} <= car.names and ax_from:
        yield Relation(
            "the acceleration", "throttle - brake", ("throttle", "brake"),
            lambda grid: (ax(grid), grid["throttle"] - th.BRAKE_WEIGHT * grid["brake"]),
            th.PEDALS, "empirical", minor=ax_from, detects=("swap",), weak=True,
        )  # fmt: skip
