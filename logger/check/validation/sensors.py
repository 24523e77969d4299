"""Sensors that are dead, stuck, clipped or moved, or that do not show the direction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.arrays import flagged_slices
from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import HEADINGS, STEERING, STEERING_ANGLES, WHEELS
from simlog.logger.check.reporting import quantity, report
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.grid import averaged, slope
from simlog.logger.check.validation.motion import Motion, velocity
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.values import is_ramp, is_test_signal, report_local
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.findings import Finding, Severity

_MAY_STICK = (*ACCELERATIONS, "vx", "speed", "yaw", "yaw_rate", "roll_rate", "roll")
_MAY_SATURATE = (*ACCELERATIONS, "yaw_rate", "roll_rate")
_BODY = ("roll", "pitch", "roll_rate", "pitch_rate", "vy", "sideslip")
"""No car corners without moving these, but a planar model does."""


def _range(values: Floats) -> float:
    """The range of a signal without its most extreme values."""
    known, trim = np.sort(values[np.isfinite(values)]), round(th.RANGE_TRIM_S / th.STEP_S)
    return float(known[-trim] - known[trim]) if len(known) > 3 * trim else 0.0


def _contradictions(name: str, state: Validation) -> Iterator[tuple[str, str]]:
    """The redundant channels that show that `name` must have changed, and what the car does."""
    grid, car = state.grid, Motion(state.car.names - {name}, state.car.top_speed)
    speed = car.vx(grid) if car.vx_from else np.zeros(len(grid.moments))
    if name in ("ay", "yaw_rate", *HEADINGS, *STEERING):
        for source in car.turns:
            turn = averaged(car.turn(grid, source), th.PROOF_AVERAGED_S)
            if _range(turn) > th.TURNING_YAW_RATE and (
                (name != "ay" and source[0] in ("yaw", "yaw_rate") and name not in STEERING)
                or _range(turn * speed) > th.TURNING_AY
            ):
                yield source[0], "turns"
        if (
            "ay" in car.names
            and car.is_car
            and car.vx_from
            and _range(grid["ay"]) > th.CORNERING_AY
        ):
            yield "ay", "corners"
    speeding_up = name in ("ax", *WHEELS) and _range(speed) > th.CHANGING_SPEED
    if speeding_up and _range(slope(speed)) > th.CHANGING_AX:
        yield car.vx_from[0], "changes speed"
    if name in ("vx", "speed", *WHEELS) and grid.constants[name] == 0:
        speeds = {n: grid[n] for n in car.names.intersection(("vx", "speed"))}
        speeds |= {n: grid[n] * th.TYPICAL_WHEEL_RADIUS_M for n in car.names.intersection(WHEELS)}
        speeds |= {path[0]: velocity(grid, path) for path in car.paths}
        for other in sorted(speeds):
            if np.count_nonzero(np.abs(speeds[other]) > th.WALKING_SPEED) > th.MOVING_S / th.STEP_S:
                yield other, "moves"
        measured = {"ay", "yaw_rate"} <= car.names
        if measured and np.nanmean(grid["ay"] * grid["yaw_rate"]) > th.CORNERING_PRODUCT:
            yield "ay", "corners"


def check_constants(state: Validation, skip: set[str]) -> Iterator[Finding]:
    """Tell dead sensors from channels that are rightly constant or not modelled."""
    grid, dead = state.grid, set[str]()
    for name, value in grid.constants.items():
        if name in skip:
            continue
        throughout = f"{name} is {quantity(name, value)} throughout"
        severity: Severity = "note"
        message = f"{throughout}: it is constant, or the source does not model it."
        imu_dead = {"ax", "ay"} <= grid.constants.keys() and dead & {"ax", "ay"}
        if contradictions := list(_contradictions(name, state)):
            other, action = contradictions[0]
            real = not all(is_test_signal(state.series[n].values) for n, _ in contradictions)
            indications = (real, value == 0, state.is_vehicle())
            severity = "error" if sum(indications) >= 2 else "warning"
            message = f"{throughout}, although {other} shows that the car {action}: a dead sensor?"
        elif name == "az" and value == 0 and imu_dead:
            severity, message = "error", f"{throughout}, like ax and ay: a dead sensor?"
        if severity == "error":
            dead.add(name)
        code, fix = ("constant", None) if severity == "note" else ("dead", f"{name} = false")
        if name in _BODY and any(_contradictions("ay", state)):
            message = f"{throughout}, although the car corners: the source does not model it."
            fix = f"{name} = false"
        yield report(severity, name, code, message, fix)


def check_upright(state: Validation) -> Iterator[Finding]:
    """Mask where an accelerometer that is upright in most of the run lies otherwise."""
    grid = state.grid
    if "az" not in grid.with_gravity & state.car.names or np.nanmedian(grid["az"]) < th.MOVED_AZ:
        return
    spans = [
        grid.span(slice(first, end), th.PROOF_AVERAGED_S)
        for first, end in flagged_slices(grid["az"] < th.MOVED_AZ)
        if (end - 1 - first) * th.STEP_S >= th.MOVED_S
    ]
    for name in (name for name in ACCELERATIONS if spans and name in state.series):
        line, problem = state.series[name].timeline, "is from a sensor that lies otherwise"
        if (bad := line.within(spans)).any():
            yield report_local(name, "moved", f"{problem}, as az shows,", line, bad)


def check_reversing(state: Validation) -> Iterator[Finding]:
    """Mask a speed that has no sign in each move that the other channels show to be in reverse."""
    grid, spans = state.grid, []
    signed = [r for r in state.fits if r.channels[0] in ("ax", "ay", *STEERING)]
    signed = [r for r in signed if "speed" in r.main and "sign" in r.detects]
    if grid.shunting is None or not signed:
        return
    for move in (slice(*ends) for ends in flagged_slices(np.isfinite(grid.shunting))):
        if len(speed := grid.shunting[move]) >= th.MIN_CELLS:
            part = grid.part(move)
            both = (replace(part, values=part.values | {"speed": v}) for v in (speed, -speed))
            forwards, backwards = ({r for r, f in fit(signed, g).items() if f.holds} for g in both)
            if backwards > forwards:
                spans.append(grid.span(move, th.PROOF_AVERAGED_S))
    line = state.series["speed"].timeline
    if spans and (bad := line.within(spans)).any():
        yield report_local("speed", "reverse", "has no sign while the car reverses,", line, bad)


def check_plateaus(state: Validation, skip: set[str]) -> Iterator[Finding]:
    """Find stretches in which a channel keeps exactly one value, although the motion changes."""
    grid, series, constraints = state.grid, state.series, state.constraints
    long_run = len(grid.moments) * th.STEP_S > th.DILUTED_RUN_S
    for name in (*_MAY_STICK, *STEERING_ANGLES):
        if name not in grid.values or name in skip or name in grid.constants:
            continue
        fits = [f for f in constraints if name in f.relation.channels and name != "az"]
        errors = [(f.measured - f.fitted) / f.relation.tolerance.floor for f in fits]
        if long_run or not fits or any(np.abs(e).max() > th.CLIPPED_FLOORS for e in errors):
            yield from _plateaus(name, series[name], errors, state)


def _plateaus(
    name: str, series: Series, errors: list[Floats], state: Validation
) -> Iterator[Finding]:
    """While a channel is stuck, its constraints' `errors` follow the signal that it misses."""
    line, values = series.timeline, series.values
    same = values[1:] == values[:-1]
    repeats = np.count_nonzero(same)
    if repeats < th.CLIPPED_ROWS or is_ramp(values):
        return
    firsts, lasts = flagged_slices(same & ~line.breaks()).T
    levels, rows = values[firsts], lasts - firsts + 1
    low, high = values.min(), values.max()
    rows_per_reading = 1.0
    if len(rows) > th.COARSE_PLATEAUS:
        rows_per_reading = len(values) / (len(values) - int(repeats))
    at_limit = (levels == low) | (levels == high)
    at_limit &= np.abs(levels) > th.CLIPPED_PEAK_SHARE * max(-low, high)
    at_limit &= rows >= max(th.CLIPPED_ROWS, th.CLIPPED_READINGS * rows_per_reading)
    long = line.time[lasts] - line.time[firsts] >= th.STUCK_S * 1e9
    long &= rows >= th.STUCK_READINGS * rows_per_reading
    candidates = np.flatnonzero(at_limit | long)[: th.MAX_PLATEAUS]
    if not len(candidates):
        return
    bad = {code: np.zeros(len(values), bool) for code in ("stuck", "clipped")}
    faulty_limits, grid, car = set(), state.grid, state.car
    parked = np.abs(car.vx(grid)) < th.PARKED_SPEED if car.vx_from else None
    for plateau in candidates:
        first, last, level = firsts[plateau], lasts[plateau], levels[plateau]
        cells = grid.moments.within([(line.episode[first], line.time[first], line.time[last])])
        if parked is not None and cells.any() and np.median(parked[cells]):
            continue  # At rest nothing need change, and a receiver keeps its last speed.
        if errors and cells.any():
            # The grid's smoothing carries what follows a plateau into its ends.
            missed = min(np.ptp(np.quantile(error[cells], th.PLATEAU_BAND)) for error in errors)
            faulty = bool(missed > (th.STUCK_FLOORS if long[plateau] else th.CLIPPED_FLOORS))
        else:
            faulty = bool(long[plateau]) and freezes(values, first, last)
            if at_limit[plateau] and name in _MAY_SATURATE:
                faulty |= _saturates(values, level) and int(at_limit.sum()) > 1
        if faulty and at_limit[plateau]:
            faulty_limits.add(level)
        elif faulty:
            bad["stuck"][first : last + 1] = True
    for level in faulty_limits:
        repeated = np.count_nonzero(at_limit & (levels == level)) > 1 or _saturates(values, level)
        if repeated or long[levels == level].any():
            bad["clipped" if repeated else "stuck"] |= values == level
    for code, mask in bad.items():
        if mask.any():
            level = values[mask][np.abs(values[mask]).argmax()]
            yield report_local(name, code, f"is {code} at {quantity(name, level)}", line, mask)


def freezes(values: Floats, first: int, last: int) -> bool:
    """Whether a changing signal stops abruptly, and then resumes at a distant value."""
    steps = np.abs(np.diff(values[max(0, first - th.FREEZE_HISTORY_ROWS) : first + 1]))
    changing = np.count_nonzero(steps) >= th.FREEZE_CHANGING_SHARE * len(steps)
    if len(steps) < th.FREEZE_MIN_ROWS or not changing or values[first] == 0:
        return False
    limit = th.FREEZE_STEP_RATIO * steps.max()
    return last + 1 < len(values) and bool(abs(values[last + 1] - values[last]) > limit)


def _saturates(values: Floats, level: float) -> bool:
    """Whether more samples lie at a limit than in a narrow band below it."""
    at_limit = np.count_nonzero(values == level)
    in_band = np.count_nonzero(np.abs(values - level) < th.SATURATION_BAND * abs(level))
    return bool(0 < in_band - at_limit < at_limit)
