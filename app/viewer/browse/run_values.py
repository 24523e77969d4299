"""One value for each run of a grid: a channel's peak, or a figure of `simlog analyze`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simlog.logger.signals.extras import with_channels
from simlog.logger.signals.series import read_signals
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError
from simlog.viewer.browse.catalog import RunEntry

_BUDGET_S = 0.7
_ANALYSIS = ""
"""The key of a run's figures, beside those of its channels' peaks."""


@dataclass(frozen=True, slots=True)
class RunValue:
    value: float | None = None
    why_not: str = ""
    unit: str = ""
    uncertainty: float | None = None
    episode: int | None = None
    t_ns: str | None = None
    """When a peak occurs. It is text, since a JavaScript number cannot hold it."""


_ABSENT = RunValue(why_not="it has no maneuver that gives this.")


class RunValues:
    """Keeps each value for as long as its run's files stay the same."""

    def __init__(self, open_reader: Callable[[str], RunReader]) -> None:
        self._open_reader = open_reader
        self._known: dict[tuple[str, str], tuple[str, RunValue | dict[str, RunValue]]] = {}

    def read(
        self, runs: Sequence[RunEntry], peak: str | None, figure: str | None
    ) -> tuple[dict[str, RunValue], int]:
        """By run, as many values as one request has time for, and how many are left."""
        if not (peak or figure):
            return {}, 0
        values, deadline = {}, time.monotonic() + _BUDGET_S
        for entry in runs:
            run, key = entry.header.id, peak or _ANALYSIS
            stamp, found = self._known.get((run, key), ("unread", _ABSENT))
            if stamp != entry.stamp:
                if time.monotonic() > deadline:
                    continue
                try:
                    reader = self._open_reader(run)
                    found = _peak(reader, peak) if peak else _figures(reader)
                except SimlogError as error:
                    found = RunValue(why_not=error.problem)
                self._known[run, key] = entry.stamp, found
            values[run] = found if isinstance(found, RunValue) else found.get(str(figure), _ABSENT)
        return values, len(runs) - len(values)


def _peak(reader: RunReader, channel: str) -> RunValue:
    reader = with_channels(reader, [channel])
    declared = reader.manifest.mapping.declared.get(channel)
    series = declared and read_signals(reader, [channel]).series.get(channel)
    if not (declared and series and len((known := series.known()).values)):
        return RunValue(why_not=f"it has no values for {channel}.")
    row, moments = int(np.abs(known.values).argmax()), known.timeline
    size, episode = abs(float(known.values[row])), int(moments.episode[row])
    return RunValue(size, unit=declared.unit, episode=episode, t_ns=str(moments.time[row]))


def _figures(reader: RunReader) -> dict[str, RunValue] | RunValue:
    """A criterion is 1 where it is met, and 0 where it is not."""
    from simlog.analyzing import analyze

    (found,) = analyze([reader.folder], logs=reader.folder.parent)
    if found.error:
        return RunValue(why_not=found.error)
    return (
        {key: RunValue(why_not=why) for key, why in found.absent.items()}
        | {key: RunValue(float(met)) for key, met in found.criteria.items() if met is not None}
        | {k: RunValue(one.value, uncertainty=one.uncertainty) for k, one in found.figures.items()}
    )
