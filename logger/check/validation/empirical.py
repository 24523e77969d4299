"""The empirical relations, which hold for cars as they are built and usually driven."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import AXLES, STEERING, WHEELS
from simlog.logger.check.validation.grid import ChannelGrid, slope
from simlog.logger.check.validation.motion import Motion, Names, only_where
from simlog.logger.check.validation.relation import VALUES, Relation, Sides, speed_label, turn_label
from simlog.logger.signals.fields import Floats


def steering_of(car: Motion) -> Iterator[Relation]:
    def turning(name: str, grid: ChannelGrid) -> Sides:
        def yaw_gain() -> Floats:
            # Understeer grows with speed, and in a slide the driver steers against the turn.
            vx = car.vx(grid)
            return only_where(~car.drifting(grid), vx / (1 + vx * vx / th.UNDERSTEER_SPEED_SQUARED))

        sides = car.turn(grid), grid[name] * grid.shared("yaw gain", yaw_gain), car.turn_rate(grid)
        if car.has_heading:
            return sides
        # The path of a point ahead of the rear axle bends before the car turns.
        return *sides, car.turn_rate(grid) / car.moving(car.vx(grid), car.vx(grid))

    def single_track(name: str, grid: ChannelGrid) -> Sides:
        """The Ackermann angle, understeer that grows with ay, and the inertia in yaw."""
        vx, ay, inertia = car.vx(grid), car.ay(grid), car.turn_rate(grid)
        gripping = (vx > th.MOVING_SPEED) & ~(np.abs(car.vy(grid)) > th.LINEAR_SLIP_RATIO * vx)
        # An accelerometer far forward already measures much of the yaw acceleration.
        rear_ay = ay - th.LEVER_ARM_M * inertia if "ay" in car.names else ay
        return grid[name], car.turn(grid) / only_where(gripping, vx), rear_ay, ay * ay * ay, inertia

    def geared(first: str, second: str, grid: ChannelGrid) -> Sides:
        return grid[first], grid[second], grid.rate(first)

    turn = car.turn_from or car.first("ay")
    # One steering channel is compared with the turn, and the others with that one.
    for name in car.first("road_wheel_angle", *STEERING) if turn and car.vx_from else ():
        sides = (turn_label(turn), f"{speed_label(car.vx_from)} x {name}", (name, *turn))
        turns = partial(Relation, *sides, partial(turning, name), kind="empirical",
            factors=car.vx_from, minor=car.vy_from, unless="drift")  # fmt: skip
        # A car turns the way that it is steered, whatever the size of the angle.
        yield turns(th.TURNING, detects=("sign", "swap", "mounting", "axes", "delay"))
        low, high = th.TURNING_GAINS[name]
        if car.top_speed <= th.MODEL_CAR_SPEED:
            high *= th.MODEL_CAR_SCALE
        yield turns(th.TURNING._replace(gains=(low, high)), detects=("unit", "swap"))
        if car.turn_from == ("yaw_rate",) and car.is_car:
            yield Relation(
                name, "the single-track model", (name,), partial(single_track, name),
                th.SINGLE_TRACK, "empirical", minor=(*turn, *car.first("ay"), *car.vx_from),
                detects=("delay",), unless="drift",
            )  # fmt: skip
    for pair, tolerance in th.STEERING_RATIOS.items():
        if car.names.issuperset(pair):
            yield Relation(*pair, pair, partial(geared, *pair), tolerance, "empirical")


def sideslip_of(car: Motion) -> Iterator[Relation]:
    def balance(grid: ChannelGrid) -> Sides:
        # Roll adds a share of ay, and a sensor's position adds yaw acceleration.
        rest = grid["ay"] - car.vx(grid) * car.turn(grid) - car.gravity(grid, "ay")
        known, unknown = car.by_lever_arm(grid)
        return slope(car.vy(grid)), rest - known, grid["ay"], unknown

    def rear_axle(grid: ChannelGrid) -> Sides:
        """The rear tyres slip outwards with ay. Ahead of them, the car also moves into the turn."""
        vx, turn = car.vx(grid), car.turn(grid)
        outwards = car.moving(vx, -np.abs(vx) * car.ay(grid))
        return car.vy(grid), outwards, turn, outwards * (vx * turn) ** 2

    if not car.vy_from or not car.has_heading:
        return
    (name,), others = car.vy_from, (*car.first("ay"), *car.turn_from, *car.vx_from)
    if "ay" in car.names:
        yield Relation(
            f"the rate of {name}", f"ay - {others[2]} x {turn_label(car.turn_from)}", (name,),
            balance, th.VY_RATE, "weak", minor=others,
        )  # fmt: skip
    yield Relation(
        name, "the slip of the rear tyres", (name,), rear_axle, th.REAR_AXLE, "weak", minor=others,
        unless="position", lenient=True,
    )  # fmt: skip


def wheels_of(car: Motion) -> Iterator[Relation]:
    has_gyro = "yaw_rate" in car.names

    def rolling(wheel: str, grid: ChannelGrid) -> Sides:
        vx, spin = car.vx(grid), grid[wheel]
        rate = grid.shared("rate of speed", lambda: slope(vx))  # A slipping wheel leads the car.
        if "vx" not in car.names:
            return vx, np.where(vx > th.REVERSING_SPEED, spin, np.abs(spin)), rate
        to_the_right = th.HALF_TRACK_M if wheel.endswith("r") else -th.HALF_TRACK_M
        return vx + to_the_right * grid["yaw_rate"] if has_gyro else vx, spin, rate

    def free_axle(grid: ChannelGrid) -> Sides:
        front, rear = (np.abs(grid[left] + grid[right]) / 2 for left, right in AXLES)
        speed = np.abs(car.vx(grid))
        rate = slope(speed)
        return speed, np.where(rate < 0, np.fmax(front, rear), np.fmin(front, rear)), rate

    def difference(left: str, right: str, grid: ChannelGrid) -> Sides:
        # Under power or near the limit, the inner wheel slips and outruns the outer.
        vx, turn = car.vx(grid), car.turn(grid)
        gentle = (np.abs(vx * turn) < th.GENTLE_AY) & (np.abs(slope(vx)) < th.GENTLE_AX)
        return grid[right] - grid[left], only_where(gentle & (np.abs(vx) < th.GENTLE_SPEED), turn)

    if not car.vx_from:
        return
    speed = speed_label(car.vx_from)
    for name in WHEELS:
        if name in car.names:
            yield Relation(
                speed, name, (name,), partial(rolling, name), th.WHEEL, "empirical",
                factors=car.vx_from, minor=car.first("yaw_rate"), unless="wheel slip",
            )  # fmt: skip
    if car.names.issuperset(WHEELS):
        yield Relation(
            speed, "the free-rolling axle", car.vx_from, free_axle, th.FREE_AXLE, "empirical",
            minor=WHEELS, detects=("delay",), unless="wheel slip",
        )  # fmt: skip
    for left, right in AXLES:
        if {left, right} <= car.names and car.turn_from:
            yield Relation(
                f"{right} - {left}", turn_label(car.turn_from), (left, right, *car.turn_from),
                partial(difference, left, right), th.WHEEL_DIFFERENCE, "weak",
                minor=car.vx_from, detects=("sign", "swap", "mounting"), unless="wheel slip",
            )  # fmt: skip


def body_of(car: Motion) -> Iterator[Relation]:
    def climb(grid: ChannelGrid) -> Sides:
        hilly = np.fmax.reduce(np.abs(grid["pitch"])) > th.HILL_PITCH
        return grid.rate("z"), only_where(hilly, -car.vx(grid) * np.sin(grid["pitch"]))

    def dive(name: str, grid: ChannelGrid) -> Sides:
        return grid.rate(name) if name == "pitch" else grid[name], -slope(car.ax(grid))

    def pedal(name: str, other: Names, grid: ChannelGrid) -> Sides:
        ax = car.ax(grid) if name == "throttle" else -car.ax(grid)
        for travel in (np.abs(grid[n]) for n in other):
            low, high = np.fmin.reduce(travel), np.fmax.reduce(travel)
            ax = only_where(travel <= low + th.RELEASED_SHARE * (high - low), ax)
        return ax, grid[name]

    ax_from = car.first("ax") or car.vx_from
    turn = car.first("ay") or car.turn_from
    ay_from = car.first("ay") or (car.turn_from and car.vx_from and car.turn_from + car.vx_from)
    if "roll" in car.names and ay_from:
        yield Relation(
            "roll", "the lateral acceleration", ("roll", *turn),
            lambda grid: (grid["roll"], car.ay(grid), grid.rate("roll")), th.ROLL, "empirical",
            minor=ay_from, unless="road",
        )  # fmt: skip
        # A road is banked for its bends. Only the body follows the driver's quick corrections.
        yield Relation(
            "the roll acceleration", "that of ay", ("roll", *turn),
            lambda grid: (slope(grid.rate("roll")), slope(slope(car.ay(grid)))), th.ROLL_CHANGE,
            "weak", minor=ay_from, detects=("sign",),
        )  # fmt: skip
    elif "roll_rate" in car.names and ay_from:
        yield Relation(
            "roll_rate", "the lateral jerk", ("roll_rate",),
            lambda grid: (grid["roll_rate"], slope(car.ay(grid))), th.ROLL_RATE, "weak",
            minor=ay_from, unless="road",
        )  # fmt: skip
    if {"z", "pitch"} <= car.names and car.vx_from:
        yield Relation(
            "the rate of z", "speed x pitch", ("pitch", "z"), climb, th.CLIMB,
            "weak", minor=car.vx_from, detects=VALUES, unless="road",
        )  # fmt: skip
    for name in car.first("pitch", "pitch_rate") if ax_from else ():
        yield Relation(
            "the rate of pitch", "the braking jerk", (name,), partial(dive, name), th.DIVE, "weak",
            minor=ax_from, detects=VALUES, unless="road",
        )  # fmt: skip
    for name, other in (("throttle", car.first("brake")), ("brake", car.first("throttle"))):
        if name in car.names and ax_from:
            yield Relation(
                "the acceleration", name, (name,), partial(pedal, name, other), th.PEDAL, "weak",
                minor=ax_from + other, detects=VALUES,
            )  # fmt: skip
