"""Finding the part of a run in which a relation is violated, although it holds elsewhere."""

from collections.abc import Iterator

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.fits import Fit, sides_of
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.signals.fields import Floats


def violated_stretches(result: Fit, grid: ChannelGrid) -> Iterator[tuple[slice, slice]]:
    """The cells that are surely wrong, and those out to where the relation surely holds again."""
    shortest_s = sorted((*th.STRETCH_S, th.STRETCH_SHARE * result.either_s))[1]
    period_s = max(grid.periods[name] for name in result.relation.main)
    shortest_s = max(shortest_s, th.STRETCH_READINGS * period_s)
    if result.either_s < shortest_s or (
        result.broken_s < shortest_s and result.misfit < th.STRETCH_MISFIT
    ):
        return
    measured, expected, *_ = sides_of(result.relation, grid)
    floor, (low, high) = result.relation.floor, result.relation.tolerance.gains
    # The wrong part has bent the fit, so the gain is taken from the moments that allow one.
    ratios = measured / expected
    allowed = ratios[(np.abs(measured) > floor) & (ratios >= low) & (ratios <= high)]
    gain = np.median(allowed) if len(allowed) else np.nan
    excited = np.maximum(np.abs(measured), np.abs(gain * expected)) > floor
    sizes = np.abs(ratios / gain)
    for wrong in (ratios < 0, sizes > th.STRETCH_FACTOR, sizes < 1 / th.STRETCH_FACTOR):
        votes = np.append(0, np.cumsum(np.where(wrong, th.STEP_S, -th.STEP_S) * excited))
        stop = int(np.argmax(votes - np.minimum.accumulate(votes)))
        start = stop - int(np.argmin(votes[stop::-1]))
        sides = votes[start::-1] - votes[start], votes[stop] - votes[stop:]
        if min(votes[stop] - votes[start], sum(side.max() for side in sides)) > shortest_s:
            earlier, later = map(_margin, sides)
            yield slice(start, stop), slice(max(0, start - earlier), stop + later)


def _margin(held_s: Floats) -> int:
    """The cells until the relation holds again. A moment of that at the run's end may be chance."""
    sure = held_s.max() > th.STRETCH_S[0]
    return int(np.argmax(held_s > th.STRETCH_MARGIN_S)) if sure else len(held_s)
