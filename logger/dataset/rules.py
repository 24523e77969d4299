"""The rules that drop rows: marks, invalid states, trims, filters and idle stretches."""

import numpy as np
from numpy.typing import NDArray

from simlog.logger.signals.lowpass import reach_back
from simlog.logger.signals.resample import Aligned, held
from simlog.logger.signals.series import Signals
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.recipe import Idle, Recipe
from simlog.schemas.run import Mark

Mask = NDArray[np.bool_]


def rows_to_keep(
    aligned: Aligned, signals: Signals, marks: list[Mark], recipe: Recipe, dropped: dict[str, int]
) -> Mask:
    """Which rows stay. Each other row is counted in `dropped`, under the first rule it fails."""
    moments, rules = aligned.moments, {}
    before = round(reach_back(recipe.lookahead) / recipe.rate * 1e9)
    after = round((recipe.lookahead / recipe.rate + recipe.delay_s) * 1e9)
    if marks:
        delay = round(recipe.delay_s * 1e9)  # A row takes the controls of this much later.
        rules["marked"] = ~moments.within((m.episode, m.start_ns - delay, m.end_ns) for m in marks)
    for name, state in signals.invalid.items():
        if name not in recipe.keep_invalid:
            rules[name] = ~_overlaps_state(state, moments, before, after)
    if recipe.trim.start_s or recipe.trim.end_s:
        early, late = round(recipe.trim.start_s * 1e9), round(recipe.trim.end_s * 1e9)
        spans = signals.spans.items()
        rules["trim"] = moments.within((e, start + early, end - late) for e, (start, end) in spans)
    for name, allowed in recipe.filter.items():
        values = aligned.values[name]
        rules[f"filter.{name}"] = (values >= allowed.low) & (values <= allowed.high)
    if recipe.idle is not None:
        rules["idle"] = _near_activity(aligned, recipe.idle)
    keep = np.ones(len(moments), bool)
    for cause, passes in rules.items():
        if count := int(np.count_nonzero(keep & ~passes)):
            dropped[cause] = count
            keep &= passes
    return keep


def _overlaps_state(state: Series, moments: Timeline, before: int, after: int) -> Mask:
    """Whether a state is set at any time within the filter's support of each row."""
    asserted = state.timeline.where(state.values > 0)
    early = Timeline(moments.time - before, moments.episode)
    late = Timeline(moments.time + after, moments.episode)
    set_within = asserted.last_before(late) > asserted.last_before(early)
    return np.asarray((held(state, early) > 0) | set_within)


def _near_activity(aligned: Aligned, idle: Idle) -> Mask:
    active = np.any([np.abs(aligned.values[n]) >= size for n, size in idle.below.items()], axis=0)
    margin_ns = round(idle.keep_s * 1e9)
    keep = np.zeros(len(active), bool)
    for rows in aligned.moments.episodes.values():
        time = aligned.moments.time[rows]
        active_times = time[active[rows]]
        first = active_times.searchsorted(time - margin_ns)
        keep[rows] = active_times.searchsorted(time + margin_ns, "right") > first
    return keep
