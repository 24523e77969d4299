"""One wheel's share of a step: its suspension, its tyre's slip and force, and its spin.

Each stage leaves its results in the wheel's record. The caller runs a stage for all four wheels
before the next, so that the processor overlaps their chains of divisions.
"""

import math

from simlog.scenarios.dynamics.compiled import inner
from simlog.scenarios.dynamics.records import BUMP_STOP, CURVE_KNEE, CURVE_STEPS, Record
from simlog.scenarios.tracks.track import Floats

_CRAWL = 3.0  # Below this speed a tyre acts more and more as a damped spring, m/s.


@inner
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def sin_cos(angle: float) -> tuple[float, float]:
    """By series, within 1e-5 up to 80 degrees, which no road wheel or upright body passes."""
    a = angle * angle
    b = a * a
    sine = (1 - a * (1 / 6)) + b * (1 / 120 - a * (1 / 5040) + b * (1 / 362880))
    cosine = (1 - a * 0.5) + b * (1 / 24 - a * (1 / 720) + b * (1 / 40320 - a * (1 / 3628800)))
    return angle * sine, cosine


@inner
def aim(wheel: Record, car: Record, steer: float) -> None:
    """Steer the wheel, and find its tyre's grip and stiffness at the load that it last had."""
    wheel.angle = (wheel.steered + wheel.ackermann * steer) * steer
    wheel.angle -= wheel.compliance * wheel.side_force
    wheel.sine, wheel.cosine = sin_cos(wheel.angle)
    load = wheel.load * wheel.per_nominal_load
    wheel.peak = wheel.mu * car.grip * clip(1 - car.load_sensitivity * (load - 1), 0.5, 2.0)
    falloff = (car.stiffest_squared + 1) / (car.stiffest_squared + load * load)
    wheel.stiffness = car.cornering_stiffness * falloff


@inner
def suspension_force(wheel: Record, across: float, rate: float) -> float:
    """Along the wheel's travel, given the travel of the wheel across the axle."""
    # If that wheel has lifted, it hangs where its spring and the bar balance.
    hanging = wheel.bar * wheel.travel - wheel.static_load
    if across * (wheel.spring + wheel.bar) < hanging:
        across = hanging / (wheel.spring + wheel.bar)
    force: float = wheel.static_load + wheel.spring * wheel.travel
    force += wheel.bar * (wheel.travel - across)
    if wheel.travel > wheel.bump_travel:
        force += BUMP_STOP * wheel.spring * (wheel.travel - wheel.bump_travel)
    if force <= 0:
        return 0.0
    force += wheel.damper * rate
    return force if force > 0 else 0.0


@inner
def relax(wheel: Record, car: Record, h: float) -> None:
    """Let slip follow the tread's sliding, lagging by the relaxation length."""
    rolling = wheel.cosine * wheel.vx + wheel.sine * wheel.vy
    slide_x = wheel.spin * car.radius - rolling
    slide_y = wheel.sine * wheel.vx - wheel.cosine * wheel.vy
    release = abs(rolling)
    side_damping = 0.0
    if release < _CRAWL:
        side_damping = 0.04 * (1 - release / _CRAWL)
        # A tyre that slides without rolling must not wind up past its grip.
        slide = math.sqrt(slide_x * slide_x + slide_y * slide_y)
        sliding = slide / (2 * wheel.peak / car.cornering_stiffness + slide / _CRAWL)
        release = sliding if sliding > release else release
    grow_x = (slide_x - release * wheel.slip_x) / (car.longitudinal_relaxation + h * release)
    grow_y = (slide_y - release * wheel.slip_y) / (car.lateral_relaxation + h * release)
    wheel.slip_x += h * grow_x
    wheel.slip_y += h * grow_y
    # Force over load, as a tyre without a limit would give it.
    wheel.along = car.slip_stiffness * (wheel.slip_x + car.tread_damping * grow_x)
    wheel.side = wheel.stiffness * (wheel.slip_y + side_damping * grow_y)


@inner
def saturate(wheel: Record, curves: Floats) -> None:
    """Apply the Magic Formula to both slips as one vector, so that they share the grip."""
    slip = math.sqrt(wheel.along * wheel.along + wheel.side * wheel.side)
    place = CURVE_STEPS * slip / (slip + CURVE_KNEE * wheel.peak)
    row = int(place) if 0 <= place < CURVE_STEPS else CURVE_STEPS
    part = place - row
    wheel.along *= curves[row, 0] + part * (curves[row + 1, 0] - curves[row, 0])
    wheel.side *= curves[row, 1] + part * (curves[row + 1, 1] - curves[row, 1])


@inner
def turn(wheel: Record, body: Record, car: Record, drive: float, per_torque: float) -> None:
    """Spin the wheel. Brakes and rolling resistance are dry friction, and never reverse it."""
    road = wheel.load * car.radius
    spin = wheel.spin + per_torque * (drive * wheel.drive_share - wheel.along * road)
    brakes = body.brake * wheel.brake_torque + body.handbrake * wheel.handbrake_torque
    hold = per_torque * (brakes + car.rolling_resistance * road)
    wheel.spin = spin - clip(spin, -hold, hold)
