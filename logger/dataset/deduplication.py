"""Keeping each moment of driving once, in the run that had it first, and out where it is marked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simlog.logger.dataset.checked_run import fingerprints_of
from simlog.logger.dataset.copies.fingerprints import Fingerprint
from simlog.logger.dataset.copies.matches import Match, find_matches, spread
from simlog.logger.dataset.gather import Spool
from simlog.logger.dataset.parts import Mask, ResampledRows
from simlog.logger.dataset.prepare import PreparedRun
from simlog.logger.dataset.rules import marked_spans
from simlog.logger.dataset.selection import BuildLog
from simlog.logger.dataset.splits import SplitUnit
from simlog.logger.runs.run import Run
from simlog.logger.signals.timeline import Timeline
from simlog.schemas.recipe import Recipe

_WHOLE_COPY = 0.9  # A unit with this share of its rows in one match is split with its original.
_MIN_NEW_NS = 10**9  # A whole copy that adds less, at its ends, adds nothing.
_SAME_ROW = 0.99  # Of a period. Two grids may lie anywhere against each other.


def precedence(run: Run) -> tuple[bool, bool, float, str]:
    """The sort key under which an original comes before its copies.

    The order in which a sweep's workers finish must not change a dataset, so its runs go by id.
    An export may be coarser than its run, so it comes last even if it was imported first.
    """
    swept, exported = run.manifest.cell is not None, run.manifest.exported_from is not None
    return exported, not swept, 0 if swept else run.manifest.created.timestamp(), run.id


def drop_copies(
    units: Sequence[SplitUnit], listed: Sequence[Run], spool: Spool, recipe: Recipe, log: BuildLog
) -> list[Match]:
    """Drop the rows that an earlier run holds too, and those that any `listed` run has marked.

    A unit that is all a copy gets its `copy_of`, and one with no rows left is logged. Returns the
    matches between the units' runs, those of earlier copies first.
    """
    by_run: dict[str, list[SplitUnit]] = defaultdict(list)
    for unit in sorted(units, key=lambda unit: precedence(unit.run)):
        by_run[unit.run.id].append(unit)
    used: dict[Fingerprint, Run] = {}
    for own in by_run.values():
        prepared, tags = own[0].prepared, {unit.part.episode: unit.tags for unit in own}
        if recipe.cut:  # An episode has laps of several kinds, and so has its copy.
            tags = dict.fromkeys(tags, own[0].run.tags)
        prepared.fingerprints = [
            replace(fingerprint, tags=tags.get(fingerprint.episode, own[0].tags))
            for fingerprint in prepared.fingerprints
            if None in tags or fingerprint.episode in tags
        ]
        used |= dict.fromkeys(prepared.fingerprints, own[0].run)
    runs = set(used.values())
    marked = [run for run in listed if run.manifest.marks and run not in runs]
    everything = used | {p: run for run in marked for p in fingerprints_of(run.reader, recipe)}
    matches = find_matches(list(everything), recipe.split.separating_tags)
    matches = _without_repeated_formulas(matches, len(units), len(recipe.split.shares()))

    marks = {fingerprint: marked_spans(run.manifest) for fingerprint, run in everything.items()}
    changed = set()
    for fingerprint, spans in spread(marks, matches).items():
        if fingerprint in used:
            prepared = by_run[fingerprint.run][0].prepared
            with spool.editing(fingerprint.run) as rows:
                rows.drop(prepared.reach.touches(spans, rows.moments), "marked", prepared.dropped)
            changed.add(fingerprint.run)
    matches = [match for match in matches if match.original in used and match.copy in used]
    originals: dict[str, str] = {}
    for match in sorted(matches, key=lambda match: not match.redundant):
        _apply(match, by_run[match.original.run], by_run[match.copy.run], spool)
        if match.redundant:
            originals.setdefault(match.copy.run, match.original.run)
    for run_id in sorted(changed | originals.keys()):
        rows = spool.get(run_id)
        for unit in by_run[run_id]:
            unit.part.count(rows)
            if not unit.part.patterns:
                reason = "all of it is marked in a copy"
                if run_id in originals:
                    reason = f"a copy of {unit.copy_of.key if unit.copy_of else originals[run_id]}"
                log.leave_out(run_id, reason, unit.part.episode)
    return matches


def _without_repeated_formulas(matches: list[Match], units: int, needed: int) -> list[Match]:
    """Runs of one formula at different times count as separate, if only that fills the splits."""

    def distinct(found: list[Match]) -> int:
        return units - len({match.copy for match in found})

    def is_formula_again(match: Match) -> bool:
        first, second = match.original, match.copy
        apart = first.end_ns < second.start_ns or second.end_ns < first.start_ns
        return first.synthetic and second.synthetic and apart

    fewer = [match for match in matches if not is_formula_again(match)]
    return fewer if distinct(matches) < needed <= distinct(fewer) else matches


def _apply(match: Match, originals: list[SplitUnit], copies: list[SplitUnit], spool: Spool) -> None:
    first, second = originals[0].prepared, copies[0].prepared
    original = spool.get(match.original.run)
    with spool.editing(match.copy.run) as rows:
        inside = rows.moments.rows_between(*match.copy_span)
        times = match.to_original(rows.moments.time[inside])
        there = Timeline(times, np.full(len(times), match.original.episode))
        if match.redundant:
            repeated = np.zeros(len(rows.moments), bool)
            repeated[inside] = _has_moments(first, original, there, rows, inside)
            rows.drop(repeated, "copy", second.dropped)
        for unit in copies:
            span = unit.part.rows
            low, high = max(span.start, inside.start), min(span.stop, inside.stop)
            if unit.copy_of or high - low < _WHOLE_COPY * (span.stop - span.start):
                continue
            middle = (low + high) // 2 - inside.start
            row = original.moments.nearest(there.where(slice(middle, middle + 1)))[0]
            holders = (u for u in originals if u.part.rows.start <= row < u.part.rows.stop)
            unit.copy_of = next((holder for holder in holders if holder is not unit), None)
            if match.redundant and rows.kept[span].sum() * second.step_ns < _MIN_NEW_NS:
                whole = np.zeros(len(rows.moments), bool)
                whole[span] = True
                rows.drop(whole, "copy", second.dropped)


def _has_moments(
    run: PreparedRun, rows: ResampledRows, moments: Timeline, copy: ResampledRows, inside: slice
) -> Mask:
    """Whether a run has a row at each moment that is as complete as its copy's, or was dropped.

    So a copy fills its original's gaps, and never brings back what a rule or the check took out.
    """
    nearest = rows.moments.nearest(moments)
    has_row = np.abs(rows.moments.time[nearest] - moments.time) < _SAME_ROW * run.step_ns
    is_complete = np.ones(len(moments), bool)
    for name in set(rows.channels).intersection(copy.channels):
        is_complete &= rows.has(name, nearest) | ~copy.has(name, inside)
    settled = is_complete | ~rows.kept[nearest] | run.reach.touches(run.masked, moments)
    return np.asarray((nearest >= 0) & has_row & settled)


def grouped_copies(units: Sequence[SplitUnit]) -> list[list[SplitUnit]]:
    """Each original, followed by the units that are all a copy of it."""
    groups: dict[int, list[SplitUnit]] = {}
    for unit in units:
        root = unit
        while root.copy_of is not None:
            root = root.copy_of
        group = groups.setdefault(id(root), [root])
        if unit is not root:
            group.append(unit)
    return list(groups.values())
