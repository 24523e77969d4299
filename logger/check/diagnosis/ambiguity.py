"""What could look like a diagnosed fault, although the mapping is right."""

import math

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.delays import Delay
from simlog.logger.check.diagnosis.faults import MPH
from simlog.logger.check.diagnosis.search import Diagnosis, Repair, Trial
from simlog.logger.check.groups import STEERING, WHEELS
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.values import is_test_signal, update_period
from simlog.logger.signals.fields import Floats

_INVERTED_IN_REVERSE = {"speed", "ax", "ay", "yaw_rate", "yaw", *STEERING}


def other_cause(trial: Trial, state: Diagnosis) -> str:
    """A sentence that names the cause which cannot be ruled out. Empty if there is none."""
    fault, repairs, grid = trial.fault, trial.repairs, state.grid
    names, factor = set(fault.channels), abs(fault.changes[0].gain)
    kinematic = [repair for repair in repairs if repair.relation.kinematic]
    only_ay = [repair.relation.subject for repair in repairs] == ["ay"]
    if only_ay and "ay" in grid.with_gravity and math.isclose(factor, MPH.in_si):
        return "A banked track may look the same."
    if _may_be_test_signal(trial, state):
        return "It looks like a test signal, though."
    if trial.delay:
        return _other_cause_of_delay(trial.delay, state, max(r.before.both_s for r in repairs))
    if not trial.implausible and not any(repair.after.holds for repair in repairs):
        return "The evidence is weak, though."
    if fault.code == "sign" and "vx" not in grid.values and "speed" in grid.values:
        slow = np.nanmax(np.abs(grid["speed"])) < th.REVERSING_SPEED
        unsigned = np.nanmean(state.series["speed"].values) > 0
        by_speed = all("speed" in repair.relation.channels for repair in repairs)
        if slow and unsigned and by_speed and names & _INVERTED_IN_REVERSE:
            return "A car in reverse looks the same, since speed has no sign."
    only_minor = all(names.isdisjoint(repair.relation.channels) for repair in repairs)
    if kinematic and only_minor and 1 / th.MOUNTING_FACTOR < factor < th.MOUNTING_FACTOR:
        return "A sensor's position may account for it."
    if trial.implausible:
        return ""
    if not kinematic:
        return _other_cause_of_empirical(trial, grid)
    small_factor = fault.code == "unit" and 1 / th.SLIDE_FACTOR < factor < th.SLIDE_FACTOR
    if small_factor and all(repair.after.misfit > th.SLIDE_MISFIT for repair in kinematic):
        return "A slide may look the same."
    if (small_factor or fault.code == "swap") and all(map(_may_be_spin, kinematic)):
        return "A spin may look the same, since no channel shows the sideslip."
    return ""


def _may_be_test_signal(trial: Trial, state: Diagnosis) -> bool:
    measured = {repair.relation.channels[0] for repair in trial.repairs}
    precise = any(
        after.misfit < th.PRECISE_MISFIT
        and abs(after.ratio - 1) < th.PRECISE_GAIN_ERROR
        and after.correlation > th.PRECISE_CORRELATION
        for relation, _, after in trial.repairs
        if relation.kinematic
    )
    if precise and not trial.delay and measured.isdisjoint(state.implausible):
        return False
    involved = measured.union(trial.fault.channels)
    if trial.repairs and state.is_vehicle(*involved):
        return False
    return any(is_test_signal(state.series[name].values) for name in involved)


def _may_be_spin(repair: Repair) -> bool:
    """A spin is brief, and a factor makes up for the missing sideslip only roughly."""
    relation, before, after = repair
    if relation.subject not in ("ax", "ay") or {"vy", "sideslip"} & set(relation.minor):
        return False
    return after.both_s < th.LONG_EVIDENCE_S and after.misfit > th.SPIN_RATIO * before.misfit


def _other_cause_of_delay(delay: Delay, state: Diagnosis, evidence_s: float) -> str:
    if all(lag.filtered for lag in delay.evidence):
        return "It is also smoother, as behind a slow filter, so a shift fixes it only in part."
    if delay.partial:
        return "A shift fixes it only in part."
    series, shift_s = state.series, abs(delay.fault.changes[0].shift_s)
    period_s = max(
        *(update_period(series[name]) for name in delay.fault.channels),
        *(series[n].timeline.period / 1e9 for lag in delay.evidence for n in lag.relation.channels),
    )
    sure = [lag for lag in delay.evidence if lag.surely_late]
    ratio = th.CLEAR_RATIO_IF_LONG if evidence_s > th.LONG_EVIDENCE_S else th.CLEAR_RATIO_IF_BRIEF
    clear = shift_s > th.CLEAR_DELAY_PERIODS * period_s and any(
        lag.exact and lag.residual < ratio * lag.residual_with_lever_arm for lag in sure
    )
    if shift_s < (th.CLEAR_DELAY_S if clear else th.ERROR_DELAY_S):
        return "A sensor's own filter may account for that much."
    if shift_s < period_s:
        return "That is less than the time between its readings."
    if all(lag.relation.subject in ("wheel", "free_axle") for lag in sure):
        return "A sensor's position, a slide or the car's own response may account for it."
    return ""


def _other_cause_of_empirical(trial: Trial, grid: ChannelGrid) -> str:
    """For a fault that only empirical relations detect."""
    fault, speed = trial.fault, np.zeros(1) if grid.speed is None else grid.speed
    best = min((repair.after for repair in trial.repairs), key=lambda result: result.misfit)
    subjects = {repair.relation.subject for repair in trial.repairs}
    measured, expected = best.relation.sides(grid)
    smaller_peak = min(np.nanmax(expected), -np.nanmin(expected))
    both_ways = smaller_peak > th.BOTH_WAYS_SHARE * np.nanmax(np.abs(expected))
    # Only a model car turns that tightly, and none is that fast.
    full_size = fault.channels == ("road_wheel_angle",) and np.nanmax(speed) > th.MODEL_CAR_SPEED
    if fault.unlikely_unit and len(trial.repairs) < 2 and not full_size:
        return "An unusual vehicle may look the same."
    if subjects == {"attitude"} and not (
        both_ways and best.misfit < th.BANKING_MISFIT and _follows_corrections(measured, expected)
    ):
        return "A banked or hilly road may look the same."
    steering_sign = fault.code == "sign" and subjects == {"turning"}
    has_sideslip = grid.values.keys() & {"vy", "sideslip"} - grid.constants.keys()
    hard_turn = np.nanmax(np.abs(measured * speed)) > th.DRIFT_AY
    if steering_sign and hard_turn and not both_ways and not has_sideslip:
        return "A long drift on opposite lock may look the same."
    swapped_wheels = fault.code == "swap" and set(fault.channels) <= set(WHEELS)
    if swapped_wheels and len(subjects) == 1 and not both_ways:
        return "A slipping inner wheel may look the same."
    return ""


def _follows_corrections(*sides: Floats) -> bool:
    """A road is banked for its bends. Only the body follows the driver's quick corrections."""
    n = th.CORRECTION_CELLS
    high_pass = np.array([side[2 * n :] - 2 * side[n:-n] + side[: -2 * n] for side in sides])
    known = np.isfinite(high_pass.sum(axis=0))
    return bool(np.corrcoef(high_pass[:, known])[0, 1] > th.CORRECTION_CORRELATION)
