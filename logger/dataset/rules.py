"""Why a moment of a run gives no row: gaps, marks, invalid states, trims, filters and idling."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from simlog.logger.dataset.parts import Mask
from simlog.logger.signals.lowpass import reach_back
from simlog.logger.signals.resample import Aligned, Declared, held
from simlog.logger.signals.series import Signals
from simlog.logger.signals.timeline import GAP_PERIODS, Series, Timeline
from simlog.schemas.findings import Span
from simlog.schemas.recipe import Idle, Recipe
from simlog.schemas.run import RunManifest

MAX_STEP_PERIODS = 1.75
"""Rows that are further apart have a gap between them."""


class Reach(NamedTuple):
    """How far before and after its moment a row draws on samples, in nanoseconds."""

    before_ns: int = 0
    after_ns: int = 0

    @classmethod
    def of(cls, series: dict[str, Series], declared: Declared, recipe: Recipe) -> "Reach":
        """The low-pass's span, and the step to the next sample of the slowest channel."""
        continuous = (s.known().timeline for n, s in series.items() if declared[n].continuous)
        step_ns = max(map(_longest_step, {id(t): t for t in continuous}.values()), default=0)
        before_s = reach_back(recipe.lookahead) / recipe.rate
        after_s = recipe.lookahead / recipe.rate + recipe.delay_s
        return cls(round(before_s * 1e9 + step_ns), round(after_s * 1e9 + step_ns))

    def touches(self, spans: Iterable[Span], moments: Timeline) -> Mask:
        """Whether each row draws on a sample in any of the spans."""
        return moments.within(
            (episode, start - self.after_ns, end + self.before_ns) for episode, start, end in spans
        )


def _longest_step(line: Timeline) -> float:
    """Of those across which a sample is used. Into a gap, it is held for a few periods."""
    if line.even:
        return line.period
    return float(np.where(line.breaks(), GAP_PERIODS * line.period, line.steps).max(initial=0))


def marked_spans(manifest: RunManifest) -> list[Span]:
    return [(mark.episode, mark.start_ns, mark.end_ns) for mark in manifest.marks]


def moments_without_rows(signals: Signals, moments: Timeline, step_ns: float) -> dict[str, int]:
    """How many rows the run has time for and lacks: at an episode's `edge`, or in a `gap`."""
    counts = {"edge": 0, "gap": 0}
    for episode, (start, end) in signals.spans.items():
        time = moments.time[moments.episodes.get(episode, slice(0, 0))]
        if not len(time):
            counts["gap"] += int((end - start) // step_ns) + 1
            continue
        counts["edge"] += sum(
            int(max(0, ns) // step_ns) for ns in (time[0] - start, end - time[-1])
        )
        steps = np.diff(time) / step_ns
        counts["gap"] += int(np.rint(steps[steps > MAX_STEP_PERIODS] - 1).sum())
    return {cause: count for cause, count in counts.items() if count}


def broken_rules(
    aligned: Aligned, signals: Signals, manifest: RunManifest, recipe: Recipe, reach: Reach
) -> Iterator[tuple[str, Mask]]:
    """Each rule's name, and the rows that it drops."""
    moments = aligned.moments
    if manifest.marks:
        yield "marked", reach.touches(marked_spans(manifest), moments)
    for name, state in signals.invalid.items():
        if name not in recipe.keep_invalid:
            yield name, _overlaps_state(state, moments, reach)
    if recipe.trim.start_s or recipe.trim.end_s:
        early, late = round(recipe.trim.start_s * 1e9), round(recipe.trim.end_s * 1e9)
        spans = signals.spans.items()
        yield "trim", ~moments.within((e, start + early, end - late) for e, (start, end) in spans)
    for name, allowed in recipe.filter.items():
        values = aligned.values[name]
        yield f"filter.{name}", ~((values >= allowed.low) & (values <= allowed.high))
    if recipe.idle is not None:
        yield "idle", ~_near_activity(aligned, recipe.idle)


def _overlaps_state(state: Series, moments: Timeline, reach: Reach) -> Mask:
    """Whether a state is set at any time within the reach of each row."""
    asserted = state.timeline.where(state.values > 0)
    early = Timeline(moments.time - reach.before_ns, moments.episode)
    late = Timeline(moments.time + reach.after_ns, moments.episode)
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


def covered_spans(moments: Timeline, step_ns: float) -> list[Span]:
    """The unbroken stretches of these rows, each widened by one step."""
    if not len(moments):
        return []
    breaks = np.flatnonzero((moments.steps < 0) | (moments.steps > MAX_STEP_PERIODS * step_ns))
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(moments) - 1)
    starts, ends = moments.time[firsts] - round(step_ns), moments.time[lasts] + round(step_ns)
    return list(zip(moments.episode[firsts].tolist(), starts.tolist(), ends.tolist(), strict=True))
