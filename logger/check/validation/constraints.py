"""The kinematic constraints, which hold for any rigid body."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import GEOGRAPHIC, HEADINGS
from simlog.logger.check.validation.grid import ChannelGrid, slope
from simlog.logger.check.validation.motion import Motion, Names, only_where, velocity
from simlog.logger.check.validation.relation import (
    VALUES,
    Relation,
    Sides,
    label,
    speed_label,
    turn_label,
)
from simlog.schemas.channels import STANDARD_GRAVITY


def accelerations_of(car: Motion) -> Iterator[Relation]:
    has_heading = car.has_heading
    slip = car.vy_from if has_heading else ()

    def lateral(grid: ChannelGrid) -> Sides:
        # A sensor's position adds yaw acceleration, and sideslip takes time to build up.
        expected = car.vx(grid) * car.turn(grid) + car.gravity(grid, "ay")
        if slip:
            known, unknown = car.by_lever_arm(grid)
            return grid["ay"], expected + slope(car.vy(grid)) + known, unknown
        building_up = has_heading * car.vx(grid) * grid.rate("ay")
        return grid["ay"], expected, car.turn_rate(grid), building_up

    def longitudinal(grid: ChannelGrid) -> Sides:
        vx, expected = car.vx(grid), slope(car.vx(grid)) + car.gravity(grid, "ax")
        if not has_heading:  # In a spin, the missing term is most of ax.
            return grid["ax"], only_where(~car.sliding(grid), expected)
        turn = car.turn(grid)
        return grid["ax"], expected - car.vy(grid) * turn, turn**2, (not slip) * (vx * turn) ** 2

    def vertical(grid: ChannelGrid) -> Sides:
        level = STANDARD_GRAVITY if "az" in grid.with_gravity else th.AZ_SCALE
        return grid["az"] + level * ("az" not in grid.with_gravity), np.full_like(grid["az"], level)

    spin = "" if slip else "spin"
    if "ay" in car.names and car.turn_from and car.vx_from:
        yield Relation(
            "ay", f"{speed_label(car.vx_from)} x {turn_label(car.turn_from)}",
            ("ay", *car.turn_from), lateral, th.LATERAL if slip else th.LATERAL_WITHOUT_VY,
            factors=car.vx_from, minor=slip + car.first("roll"), unless=spin,
        )  # fmt: skip
    elif "ay" in car.names and car.turn_from:
        yield Relation(
            "ay", turn_label(car.turn_from), ("ay", *car.turn_from),
            lambda grid: (grid["ay"], car.turn(grid)), th.LATERAL_AT_ANY_SPEED, "weak",
            detects=("sign", "mounting"),
        )  # fmt: skip
    if "ax" in car.names and car.vx_from:
        yield Relation(
            "ax", f"the rate of {speed_label(car.vx_from)}", ("ax", *car.vx_from), longitudinal,
            th.LONGITUDINAL, minor=car.vy_from + car.turn_from[:has_heading] + car.first("pitch"),
            unless=spin,
        )  # fmt: skip
    if "az" in car.names:
        yield Relation("az", "its value at rest", ("az",), vertical, th.VERTICAL, detects=VALUES)


def rates_of(car: Motion) -> Iterator[Relation]:
    def sides(angle: str, tilt: str, grid: ChannelGrid) -> Sides:
        # A gyro measures about the car's axes. Some simulators give the Euler angle's own rate.
        rate = grid[f"{angle}_rate"]
        if tilt not in car.names or "yaw_rate" not in car.names:
            return grid.rate(angle), rate
        tangent = np.tan(grid[tilt].clip(-th.MAX_TILT, th.MAX_TILT))
        coupling = {"roll": tangent, "pitch": -tangent, "yaw": np.hypot(1, tangent) - 1}[angle]
        return grid.rate(angle), rate, grid["yaw_rate"] * coupling

    for angle, tilt in (("yaw", "roll"), ("roll", "pitch"), ("pitch", "roll")):
        rate, tolerance = f"{angle}_rate", th.YAW_RATE if angle == "yaw" else th.TILT_RATE
        if {angle, rate} <= car.names:
            yield Relation(
                f"the rate of {angle}", rate, (rate, angle), partial(sides, angle, tilt), tolerance,
                minor=car.first(tilt) + car.first("yaw_rate"),
            )  # fmt: skip


def velocities_of(car: Motion) -> Iterator[Relation]:
    def speed(grid: ChannelGrid) -> Sides:
        # Some sources give speed a sign in reverse.
        unsigned = (grid["vx"] > th.REVERSE_SPEED) | (grid["speed"] > 0)
        return only_where(unsigned, grid["speed"]), np.hypot(grid["vx"], car.vy(grid))

    def sideslip(grid: ChannelGrid) -> Sides:
        forwards = grid["vx"].clip(0)
        return grid["sideslip"], car.moving(forwards, np.arctan2(grid["vy"], forwards))

    def forwards(name: str, above: float, grid: ChannelGrid) -> Sides:
        size = np.abs(grid[name])
        return grid[name], only_where(size > above, size)

    for name in car.first("vx") + car.first("speed"):
        ahead = partial(Relation, name, "driving forwards", (name,), detects=("sign",))
        fast, unless = (
            partial(forwards, name, th.REVERSING_SPEED),
            "backwards" if name == "vx" else "",
        )
        yield ahead(fast, th.AHEAD, "empirical", unless=unless)
        if car.top_speed <= th.MODEL_CAR_SPEED:
            yield ahead(partial(forwards, name, 0), th.MOSTLY_AHEAD, "weak", unless="reverse")
    if {"speed", "vx"} <= car.names:
        yield Relation(
            "speed", "vx", ("speed", "vx"), speed, th.SPEED, minor=car.vy_from, unless=car.spin
        )
    if {"sideslip", "vx", "vy"} <= car.names:
        yield Relation(
            "sideslip", "atan(vy / vx)", ("sideslip", "vy"), sideslip, th.SIDESLIP, factors=("vx",)
        )
    if {"vx", "vy"} <= car.names:
        yield Relation(
            "vx", "the length of vx and vy", ("vx", "vy"),
            lambda grid: (grid["vx"], np.hypot(grid["vx"], grid["vy"])), th.AHEAD, "weak",
            detects=("axes", "swap"), lenient=True,
        )  # fmt: skip


def paths_of(car: Motion) -> Iterator[Relation]:
    """What positions and the direction of travel show."""

    def path_speed(path: Names, grid: ChannelGrid) -> Sides:
        return np.abs(velocity(grid, path)), np.hypot(car.vx(grid), car.vy(grid))

    def bending(source: Names, grid: ChannelGrid) -> Sides:
        measured, expected = car.turn(grid, source), car.turn(grid)
        if car.turn_from == ("course",) or not car.vx_from:
            return measured, expected
        vx = car.moving(car.vx(grid), car.vx(grid))
        if car.vy_from:
            expected = expected + slope(np.arctan(car.vy(grid) / vx))
        return (
            measured,
            expected,
            car.turn_rate(grid) / vx,
            (not car.vy_from) * slope(vx * expected),
        )

    def along(path: Names, heading: str, grid: ChannelGrid) -> Sides:
        travel = velocity(grid, path)
        signed = heading == "yaw" and "vx" in car.names
        expected = grid["vx"] if signed else car.moving(travel, np.abs(travel))
        return (travel * np.exp(-1j * grid[heading])).real, expected

    def slip(path: Names, grid: ChannelGrid) -> Sides:
        # Sources measure heading from different directions, so its zero is fitted.
        travel = velocity(grid, path) * np.exp(-1j * grid["yaw"])
        own = car.vx(grid) + 1j * car.vy(grid)
        travel *= np.exp(-1j * np.angle(np.nansum(travel * own.conj())))
        return car.vy(grid), travel.imag, grid.rate("yaw")

    for source in car.turns[1:]:
        if source != ("yaw",):
            yield Relation(
                turn_label(source), turn_label(car.turn_from), car.turn_from + source,
                partial(bending, source), th.BENDING, minor=car.vx_from + car.vy_from,
                unless=car.spin,
            )  # fmt: skip
    for path in car.paths:
        if car.vx_from != path:
            yield Relation(
                speed_label(path), speed_label(car.vx_from), car.vx_from + path,
                partial(path_speed, path), th.SPEED, minor=car.vy_from,
                unless=car.spin if "vx" in car.names else "",
            )  # fmt: skip
        for heading in (name for name in HEADINGS if name in car.names):
            # Only the course over the Earth is sure to count from the same direction as the path.
            known_zero = heading == "course" and path == GEOGRAPHIC
            yield Relation(
                f"travel along {heading}", "the speed", (heading, *path),
                partial(along, path, heading), th.AHEAD, "kinematic" if known_zero else "weak",
                factors=car.first("vx"), detects=VALUES, unless="" if known_zero else "zero",
            )  # fmt: skip
        if "yaw" in car.names and car.vy_from:
            yield Relation(
                car.vy_from[0], f"{label(path)} across yaw", car.vy_from, partial(slip, path),
                th.PATH_SLIP, "weak", minor=("yaw", *path, *car.vx_from), unless="position",
            )  # fmt: skip
