"""What could look like a diagnosed fault, although the mapping is right."""

import math

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.trials import Repair, Trial
from simlog.logger.check.groups import STEERING
from simlog.logger.check.reporting import OTHER_CAUSES
from simlog.logger.check.validation.fits import Fit
from simlog.logger.check.validation.grid import slope
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.values import is_ramp, is_test_signal

_INVERTED_IN_REVERSE = {"speed", "ax", "ay", "yaw_rate", "yaw", *STEERING}
_WEAK = "The evidence is weak, though."
_FILTERED = "A shift fixes it only in part, as behind a slow filter."
_UNSURE = "A sensor's position, a slide or the car's own response may account for it."
LONG_LAG = "It is surely late, but the shift is only an estimate."
"""The one caveat that leaves no doubt of the fault, only of its fix."""


def other_cause(trial: Trial, state: Validation) -> str:
    """A sentence that names the cause which cannot be ruled out. Empty if there is none."""
    if _may_be_test_signal(trial, state):
        return "It looks like a test signal, though."
    if trial.fault.code == "delay":
        causes = [_cause_of_lag(repair, trial) for repair in trial.repairs]
        inexact = (
            r for c, r in zip(causes, trial.repairs, strict=True) if c in (_FILTERED, _UNSURE)
        )
        if all(causes) and any(_is_long_lag(repair, trial, state) for repair in inexact):
            return LONG_LAG
    elif not trial.restored or trial.fault.code == "swap":  # Any smaller signal is within limits.
        causes = [_cause_of_misfit(repair, trial, state) for repair in trial.repairs]
    else:
        return ""
    if all(causes):
        return causes[0]
    needed = th.SURE_SCORE.after(max(repair.after.faint_s for repair in trial.repairs))
    return _WEAK if -min(trial.score, trial.firm_score) < needed else ""


def _may_be_test_signal(trial: Trial, state: Validation) -> bool:
    measured = {repair.relation.channels[0] for repair in trial.repairs}
    if "az" in measured.intersection(trial.grid.with_gravity):
        return False
    precise = any(
        after.misfit < th.PRECISE_MISFIT and abs(after.gain - 1) < th.PRECISE_GAIN_ERROR
        for relation, _, after in trial.repairs
        if relation.kinematic
    )
    # Any two straight lines have one shape, and one pair in fifty has a unit's ratio.
    if precise and trial.fault.code != "delay":
        return any(is_ramp(state.series[name].values) for name in measured)
    involved = measured.union(trial.fault.channels)
    if trial.repairs and state.is_vehicle(*involved):
        # Straight lines fit one another by chance, so they do not vouch for a vehicle.
        varying = state.series.keys() - state.grid.constants.keys()
        return all(is_test_signal(state.series[name].values) for name in varying)
    return any(is_test_signal(state.series[name].values) for name in involved)


def _cause_of_misfit(repair: Repair, trial: Trial, state: Validation) -> str:
    """Why this relation alone does not prove a fault of sign, unit, place or direction."""
    (relation, before, after), fault, car = repair, trial.fault, state.car
    is_unit, gain, measured = fault.code == "unit", abs(fault.changes[0].gain), relation.channels[0]
    loose = relation.kind == "weak" and after.misfit > th.WEAK_MISFIT
    # Any faint signal can be blown up to the right size, so that needs a reason or an exact fit.
    unlikely = gain > th.MAX_LIKELY_GAIN and fault.penalty >= th.UNLIKELY_UNIT_PENALTY
    unlikely |= gain > 1 and not before.either_s
    loose |= fault.penalty >= th.UNLIKELY_UNIT_PENALTY and after.both_s < th.TIGHT_S
    loose |= unlikely and trial.repairs[0].after.residual > th.EXACT_MISFIT
    brief = after.both_s < th.LONG_EVIDENCE_S
    slight = brief and before.misfit < th.VIOLATED_MISFIT[relation.kind]
    # In a nearly steady signal the bias takes up either sign, and the means fit roughly by chance.
    loose |= slight and fault.code == "sign"
    loose |= brief and after.misfit > th.EXACT_MISFIT and after.residual > th.ROUGH_MISFIT
    if loose or not after.holds:
        return _WEAK
    factor = max(gain, 1 / gain) if is_unit else math.inf
    rough = brief and after.misfit > th.SPIN_RATIO * before.misfit
    low, high = -after.fitted.min(), after.fitted.max()
    one_way = min(low, high) < th.BOTH_WAYS_SHARE * max(low, high)
    # What the relation itself is open to,
    open_to = {
        "spin": rough and not (before.is_off_scale and measured == "ax"),
        "drift": rough if is_unit else (one_way or slight) and not car.vy_from,
        "wheel slip": relation.kind == "weak" and one_way,
        **dict.fromkeys(("road", "reverse", "position"), True),
        "zero": fault.code != "axes",
        "backwards": after.both_s < th.SPIN_S,
    }
    # and what imitates this kind of fault in any relation.
    minor = set(fault.channels).isdisjoint(relation.main)
    banked = measured == "ay" in trial.grid.with_gravity and factor < th.BANKING_FACTOR
    # Any gain fits the steering, so it shows neither a speed's unit nor which channel is the turn.
    free = fault.code == "swap" or (is_unit and fault.channels[0] in relation.factors)
    imitations = {
        "drift": free and relation.unless == "drift",
        "spin": minor or (fault.code == "mounting" and brief and measured != "az"),
        "reverse": _may_be_reversing(repair, trial, state),
        "gain": factor < th.GAIN_MARGIN and not before.is_off_scale,
        "road": banked or (fault.code == "gravity" and measured != "az"),
    }
    causes = [cause for cause, possible in imitations.items() if possible]
    causes += [relation.unless] if open_to.get(relation.unless) else []
    return OTHER_CAUSES[causes[0]] if causes else ""


def _may_be_reversing(repair: Repair, trial: Trial, state: Validation) -> bool:
    """Reversing looks like wrong signs, and like a sensor that faces backwards."""
    car, fault = state.car, trial.fault
    if set(car.vx_from).isdisjoint(repair.relation.main) or not car.may_reverse(state.grid):
        return False
    if fault.code == "mounting":
        return fault.half_turn
    return fault.code == "sign" and not _INVERTED_IN_REVERSE.isdisjoint(fault.channels)


def _smoothing_s(result: Fit) -> float:
    """The width of the filter that makes one side from the other, as a standard deviation.

    Such a filter adds half its variance times the second derivative. Noise seems to take it away.
    """
    sides = np.where(result.fitted != 0, [result.measured, result.fitted], np.nan)
    variances = []
    for smooth, sharp in (sides, sides[::-1]):
        curvature = slope(slope(smooth))
        variances.append(2 * np.nansum((smooth - sharp) * curvature) / np.nansum(curvature**2))
    return math.sqrt(max(0, *variances))


def _is_filtered(repair: Repair, shift_s: float) -> bool:
    relation, before, after = repair
    would_show = relation.kinematic and shift_s > th.SLOW_FILTER_S
    if would_show and _smoothing_s(after) < th.UNFILTERED_S:
        return False
    inexact = after.residual > th.CLEAR_RESIDUAL[relation.kind]
    return inexact and before.residual < th.FILTERED_GAIN * after.residual


def _is_long_enough(trial: Trial) -> bool:
    run_s = len(trial.grid.moments) * th.STEP_S
    return abs(trial.fault.changes[0].shift_s) < th.MAX_SHIFTED_SHARE * run_s


def _is_long_lag(repair: Repair, trial: Trial, state: Validation) -> bool:
    """Whether the channel is later than the car's own motion or a sensor's place can make it."""
    relation, _, after = repair
    if relation.unless == "position":  # While the tyres grip, vy follows the turn at once.
        certain = not state.car.drifting(trial.grid).any()
    else:
        close = after.residual < th.CLEAR_RESIDUAL["kinematic"] and not relation.uses(th.AVERAGED_S)
        certain = relation.kinematic and after.is_conclusive and (close or _is_long_enough(trial))
    late = -trial.fault.changes[0].shift_s > th.PLACEMENT_DELAY_S
    return certain and late and repair.gain_exceeds(th.LONG_LAG_GAIN)


def _cause_of_lag(repair: Repair, trial: Trial) -> str:
    """Why this relation alone does not prove a delay."""
    relation, _, after = repair
    shift_s = abs(trial.fault.changes[0].shift_s)
    names = (*trial.fault.channels, *relation.channels)
    period_s = max(trial.grid.periods[name] for name in names)
    if shift_s < th.POSITION_DELAY_S and th.AVERAGED_S.keys() & relation.channels:
        return "The filter that gives the position may account for that much."
    late_steering = trial.fault.changes[0].shift_s < 0 and trial.fault.channels[0] in STEERING
    if relation.unless == "drift" and not late_steering:
        return "A command leads the car's response, which may account for it."
    if relation.tolerance is th.REAR_AXLE and "ay" not in trial.grid.values:
        return OTHER_CAUSES["drift"]  # The yaw rate stands in for ay, and leads it in a slide.
    if shift_s < th.DELAY_PERIODS * period_s:
        return "That is about the time between readings."
    if shift_s < th.ERROR_DELAY_S:
        fast = shift_s > max(th.CLEAR_DELAY_S, th.CLEAR_DELAY_PERIODS * period_s)
        if not fast or after.residual > th.CLEAR_RESIDUAL["kinematic"]:
            return "A sensor's own filter may account for that much."
        if relation.tolerance is th.LATERAL_WITHOUT_VY:
            return "Sideslip, which is not measured, may account for that much."
    elif _is_filtered(repair, shift_s):
        return _FILTERED
    sure = repair.gain_exceeds(th.SURE_DELAY_GAIN) and after.residual < th.SURELY_LATE_RESIDUAL
    sure &= after.is_conclusive and (
        relation.unless != "position" or shift_s > th.PLACEMENT_DELAY_S
    )
    sure &= _is_long_enough(trial)
    return "" if sure and relation.unless not in ("road", "wheel slip") else _UNSURE
