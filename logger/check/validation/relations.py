"""What a car's channels must have in common, as far as a run's channels can show it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from simlog.logger.check.validation.grid import Drive
from simlog.logger.check.validation.motion import Motion, only_where, slope
from simlog.logger.signals.fields import Floats

WHEELS = tuple(f"wheel_speed_{place}" for place in ("fl", "fr", "rl", "rr"))
FREE_WHEEL = "the freer axle"
STEERING = ("steering_wheel_angle", "road_wheel_angle", "steering_input")
LEVER_M = 2.5
"""How far from the centre of gravity a sensor may sit."""

Sides = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Relation:
    """measured = gain * expected + bias"""

    measured: str
    expected: str
    channels: tuple[str, ...]
    """Those that it checks."""
    sides: Callable[[Drive], Sides]
    floor: float
    """A signal below this may be only noise or the road."""
    bias: float = 0.0
    gains: tuple[float, float] = (0.92, 1.08)
    kind: Literal["law", "habit", "hint"] = "law"
    """A law is kinematics. A habit holds for cars as they are built and usually driven. A hint
    only decides between two explanations."""
    lags: tuple[float, float] = (-0.05, 0.05)
    """How many seconds later than `expected` a sound `measured` may be."""
    lever: bool = False
    """Whether a sensor's distance from the centre of gravity looks like a lag."""
    swing: Callable[[Drive], Floats] | None = None
    """What the greatest such distance adds to `measured`, where that is known exactly."""
    also: tuple[str, ...] = ()
    """Channels that play a small part."""
    convicts: tuple[str, ...] = ("sign", "unit", "swap")
    """The faults that it can prove."""
    quiet: bool = False
    """Whether sound runs break it so often that only an explained break is worth a word."""

    @property
    def instant(self) -> bool:
        """Whether its sides move together, with no response time between them."""
        return max(map(abs, self.lags)) <= 0.05

    @property
    def suspects(self) -> tuple[str, ...]:
        """In the wrong unit, a channel with a small part can break a law too."""
        return self.channels + self.also if self.kind == "law" else self.channels


def _mean(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(known.sum() / max(1, len(known)))


def _without(values: Floats, part: Floats) -> Floats:
    """What is left of `values` once all that follows `part` is taken out."""
    known = np.isfinite(values + part)
    return values - part * (values[known] @ part[known] / (part[known] @ part[known] + 1e-12))


@lru_cache(maxsize=64)
def relations_among(names: frozenset[str], is_car: bool) -> tuple[Relation, ...]:
    """Habits are those of cars, and are not asked of a robot at walking pace."""
    motion = Motion(names)
    found = [*_accelerations(motion), *_rotations(motion), *_travel(motion)]
    found += [*_steering(motion), *_wheels(motion), *_body(motion)]
    return tuple(relation for relation in found if is_car or relation.kind != "habit")


def _accelerations(m: Motion) -> Iterator[Relation]:
    if not m.forward_from:
        return
    (speed,) = m.forward_from

    def lateral(d: Drive) -> Sides:
        return d["ay"], m.forward(d) * m.turn(d) + m.across_change(d) + m.tilt(d, "ay")

    def swing(d: Drive) -> Floats:
        return LEVER_M * (1 + len(m.across_from)) * m.turn_change(d)

    def slide(d: Drive) -> Sides:
        # A sensor's position, or a small lag, adds a multiple of the yaw acceleration to either.
        swing, rest = slope(m.turn(d)), d["ay"] - m.forward(d) * m.turn(d) - m.tilt(d, "ay")
        return _without(m.across_change(d), swing), _without(_without(rest, d["ay"]), swing)

    def longitudinal(d: Drive) -> Sides:
        gaining = d.rates["vx"] if speed == "vx" else slope(m.forward(d))
        swung = m.across(d) * m.turn(d) if m.turn_from else 0.0
        if m.across_from and not m.turn_from:  # In a spin, the term that is missing is most of ax.
            gaining = only_where(np.abs(m.across(d)) < 0.25 * np.abs(m.forward(d)) + 0.5, gaining)
        return d["ax"], gaining - swung + m.tilt(d, "ax")

    if "ay" in m.names and m.turn_from:
        turn = "yaw_rate" if "yaw_rate" in m.names else "the rate of yaw"
        main = ("ay", *m.turn_from, speed)
        # Without vy, the time that sideslip takes to build up is not in the sum.
        lags = (-0.05, 0.05 if m.across_from else 0.45)
        also = (*m.across_from, *m.first("roll"))
        yield Relation(
            "ay",
            f"{speed} x {turn}",
            main,
            lateral,
            0.5,
            0.6,
            lags=lags,
            lever=not m.across_from,
            swing=swing,
            also=also,
        )
        if m.across_from:
            yield Relation(
                "the rate of vy", f"ay - {speed} x {turn}", m.across_from, slide, 0.3, 0.1,
                gains=(0.6, 1.4), kind="habit", also=main, quiet=True,
            )  # fmt: skip
    if "ax" in m.names:
        also = (*m.across_from, *m.turn_from, *m.first("pitch"))
        yield Relation(
            "ax", f"the rate of {speed}", ("ax", speed), longitudinal, 0.4, 0.6, also=also,
            swing=(lambda d: 2 * LEVER_M * m.turn(d) ** 2) if m.turn_from else None,
        )  # fmt: skip


def _rotations(m: Motion) -> Iterator[Relation]:
    def sides(angle: str) -> Callable[[Drive], Sides]:
        def of(d: Drive) -> Sides:
            measured, plain = d.rates[angle], d[f"{angle}_rate"]
            tilt = {"roll": "pitch", "pitch": "roll", "yaw": "roll"}[angle]
            if tilt not in m.names or not m.turn_from:
                return measured, plain
            lean = d[tilt].clip(-1, 1)
            if angle == "yaw":
                gyro = plain / np.cos(lean)
            else:
                gyro = plain + m.turn(d) * np.tan(lean if angle == "roll" else -lean)
            # A gyro measures about the car's axes. Some simulators give the angle's own rate.
            closer = np.nansum(np.abs(measured - gyro) - np.abs(measured - plain)) < 0
            return measured, gyro if closer else plain

        return of

    for angle, floor in (("yaw", 0.04), ("roll", 0.02), ("pitch", 0.02)):
        if {angle, rate := f"{angle}_rate"} <= m.names:
            also = m.first("pitch" if angle == "roll" else "roll") + m.turn_from
            yield Relation(
                f"the rate of {angle}", rate, (rate, angle), sides(angle), floor, 0.03, also=also
            )


def _travel(m: Motion) -> Iterator[Relation]:
    def pace(d: Drive) -> Floats:
        return np.hypot(m.forward(d), m.across(d))

    def in_world(d: Drive) -> Floats:
        """Velocity along x and y. Headings start from different directions, so that is fitted."""
        if "world" not in d.memo:
            velocity = (m.forward(d) + 1j * m.across(d)) * np.exp(1j * d["yaw"])
            turned = np.nansum((d.rates["x"] + 1j * d.rates["y"]) * velocity.conj())
            velocity *= np.exp(1j * np.angle(turned))
            d.memo["world"] = np.array([velocity.real, velocity.imag])
        return d.memo["world"]

    def along_heading(d: Drive) -> Sides:
        return d.rates["x"] * np.cos(d["yaw"]) + d.rates["y"] * np.sin(d["yaw"]), m.forward(d)

    def bend(d: Drive) -> Sides:
        dx, dy = d.rates["x"], d.rates["y"]
        square = dx * dx + dy * dy
        return (dx * slope(dy) - dy * slope(dx)) / only_where(square > 9, square), m.turn(d)

    def sideslip(d: Drive) -> Sides:
        return d["sideslip"], only_where(d["vx"] > 2, np.arctan2(d["vy"], d["vx"]))

    def speed(d: Drive) -> Sides:
        # Some sources give speed a sign in reverse.
        return only_where((d["vx"] > -0.5) | (d["speed"] > 0), d["speed"]), pace(d)

    if {"speed", "vx"} <= m.names:
        yield Relation("speed", "vx", ("speed", "vx"), speed, 0.5, also=m.across_from)
    if {"sideslip", "vx", "vy"} <= m.names:
        yield Relation("sideslip", "atan(vy / vx)", ("sideslip", "vy", "vx"), sideslip, 0.005, 0.02)
    if not ({"x", "y"} <= m.names and m.forward_from):
        return
    yield Relation(
        "the speed along x and y", m.forward_from[0], (*m.forward_from, "x", "y"),
        lambda d: (np.hypot(d.rates["x"], d.rates["y"]), pace(d)), 0.5, also=m.across_from,
    )  # fmt: skip
    if "yaw" not in m.names:
        if turn := m.first("yaw_rate", "ay"):
            yield Relation(
                "the bend of x and y", f"the turn that {turn[0]} shows", ("y", "x", *turn),
                bend, 0.04, 0.02, gains=(0.8, 1.2), kind="habit", convicts=("sign",), quiet=True,
            )  # fmt: skip
        return
    main = ("x", "y", "yaw", *m.forward_from)
    lags = (-0.05, 0.05 if m.across_from else 0.6)

    def along(axis: str) -> Callable[[Drive], Sides]:
        def of(d: Drive) -> Sides:
            expected = in_world(d)["xy".index(axis)]
            drift = _mean(expected)  # The fitted direction makes the means agree anyway.
            return d.rates[axis] - drift, expected - drift

        return of

    for axis in "xy":
        yield Relation(
            f"the rate of {axis}", f"{m.forward_from[0]} along yaw", main, along(axis), 0.5, 0.5,
            lags=lags, lever=True, also=m.across_from,
        )  # fmt: skip
    yield Relation(
        "travel along yaw", m.forward_from[0], m.forward_from, along_heading, 0.5,
        kind="habit", also=main, convicts=("sign",), quiet=True,
    )  # fmt: skip


def _steering(m: Motion) -> Iterator[Relation]:
    def turning(name: str) -> Callable[[Drive], Sides]:
        def of(d: Drive) -> Sides:
            if "gripping" not in d.memo:
                # Understeer grows with speed, and in a slide the driver steers against the turn.
                u = m.forward(d)
                d.memo["gripping"] = only_where(
                    ~(np.abs(m.across(d)) > 0.25 * np.abs(u)), u / (1 + u * u / 1000)
                )
            return m.turn(d), d[name] * d.memo["gripping"]

        return of

    def geared(one: str, other: str) -> Callable[[Drive], Sides]:
        return lambda d: (d[one], d[other])

    turn = m.turn_from or m.first("ay")
    # Metres of turning radius at one radian, or at full lock.
    for name, (least, most) in zip(STEERING, ((15, 300), (1.5, 16), (1.5, 100)), strict=True):
        if name in m.names and turn and m.forward_from:
            yield Relation(
                f"the turn that {turn[0]} shows", f"{m.forward_from[0]} x {name}",
                (name, *turn, *m.forward_from), turning(name), 0.04, 0.02,
                gains=(1 / most, 1 / least), kind="habit", lags=(-0.05, 0.45),
                lever=turn == ("ay",), also=m.across_from,
            )  # fmt: skip
    wheel, road, share = STEERING
    for one, other, gains in (
        (wheel, road, (1, 35)),
        (wheel, share, (1, 14)),
        (road, share, (0.1, 1.2)),
    ):
        if {one, other} <= m.names:
            floor = 0.1 if one == wheel else 0.01
            yield Relation(
                one, other, (one, other), geared(one, other), floor, floor / 2,
                gains=gains, kind="habit", lags=(-0.12, 0.12) if other == share else (-0.05, 0.05),
            )  # fmt: skip


def _wheels(m: Motion) -> Iterator[Relation]:
    def rolling(name: str) -> Callable[[Drive], Sides]:
        side = 0.75 if name.endswith("r") else -0.75
        if "vx" not in m.names:
            return lambda d: (m.forward(d), np.where(d["speed"] > 7, d[name], np.abs(d[name])))
        return lambda d: (d["vx"] + side * m.turn(d) if m.turn_from else d["vx"], d[name])

    def freest(d: Drive) -> Sides:
        front, rear = (np.abs(d[left] + d[right]) / 2 for left, right in (WHEELS[:2], WHEELS[2:]))
        slowing = d.rates[m.forward_from[0]] * m.forward(d) < 0
        return np.abs(m.forward(d)), np.where(slowing, np.fmax(front, rear), np.fmin(front, rear))

    def axle(left: str, right: str) -> Callable[[Drive], Sides]:
        def of(d: Drive) -> Sides:
            if "gentle" not in d.memo:
                # Under power or near the limit, the inner wheel slips and outruns the outer.
                u, turn, gaining = m.forward(d), m.turn(d), d.rates[m.forward_from[0]]
                gentle = (np.abs(u * turn) < 3) & (np.abs(gaining) < 1) & (np.abs(u) < 30)
                d.memo["gentle"] = only_where(gentle, turn)
            return d[right] - d[left], d.memo["gentle"]

        return of

    if not m.forward_from:
        return
    for name in WHEELS:
        if name in m.names:
            # A wheel that drives or brakes slips, and so runs ahead of the car's changes of speed.
            yield Relation(
                m.forward_from[0], name, (name, *m.forward_from), rolling(name), 1.0,
                gains=(0.22, 0.5), kind="habit", lags=(-0.1, 2.0),
            )  # fmt: skip
    if set(WHEELS) <= m.names:
        # One of the four rolls almost freely, so it keeps time with the car.
        yield Relation(
            m.forward_from[0], FREE_WHEEL, m.forward_from, freest, 1.0,
            gains=(0.22, 0.5), kind="habit", lags=(-0.15, 0.2), also=WHEELS, convicts=(),
        )  # fmt: skip
    for left, right in (WHEELS[:2], WHEELS[2:]):
        if {left, right} <= m.names and m.turn_from:
            yield Relation(
                f"{right} - {left}", m.turn_from[0], (left, right, *m.turn_from), axle(left, right),
                0.2, 0.5, gains=(3, 7), kind="habit", also=m.forward_from, quiet=True,
            )  # fmt: skip


def _body(m: Motion) -> Iterator[Relation]:
    def leaning(d: Drive) -> Sides:
        return d["roll"], d["ay"] if "ay" in m.names else m.forward(d) * m.turn(d)

    def climbing(d: Drive) -> Sides:
        hilly = np.fmax.reduce(np.abs(d["pitch"])) > 0.03  # Less may be the suspension alone.
        return d.rates["z"], -m.forward(d) * np.sin(d["pitch"]) * (1 if hilly else np.nan)

    def gaining(d: Drive) -> Floats:
        return d["ax"] if "ax" in m.names else d.rates[m.forward_from[0]]

    cornering = m.first("ay") or (m.turn_from and m.forward_from and m.turn_from + m.forward_from)
    if "roll" in m.names and cornering:
        yield Relation(
            "roll", " x ".join(cornering), ("roll", *cornering), leaning, 0.004, 0.05,
            gains=(0.0012, 0.014), kind="habit", lags=(-0.1, 0.2), lever=True,
        )  # fmt: skip
        # Banking and hills change slowly, so they matter less to rates.
        yield Relation(
            "the rate of roll", "that of cornering", ("roll", *cornering),
            lambda d: (d.rates["roll"], slope(leaning(d)[1])), 0.01,
            gains=(0.0003, 0.014), kind="hint",
        )  # fmt: skip
    if {"z", "pitch"} <= m.names and m.forward_from:
        yield Relation(
            "the rate of z", f"{m.forward_from[0]} x pitch", ("pitch", "z"),
            climbing, 0.3, 0.5,
            gains=(0.8, 1.2), kind="habit", also=m.forward_from, quiet=True,
        )  # fmt: skip
    if not (source := m.first("ax") or m.forward_from):
        return
    if "pitch" in m.names:
        yield Relation(
            "the rate of pitch", "that of braking", ("pitch",),
            lambda d: (d.rates["pitch"], -slope(gaining(d))), 0.003,
            gains=(0.0005, 0.01), kind="habit", also=source, quiet=True,
        )  # fmt: skip
    if {"throttle", "brake"} <= m.names:
        yield Relation(
            "the acceleration", "throttle - brake", ("throttle", "brake"),
            lambda d: (gaining(d), d["throttle"] - 2 * d["brake"]), 0.5, 4.0,
            gains=(1, 15), kind="habit", also=source, convicts=("swap",), quiet=True,
        )  # fmt: skip
