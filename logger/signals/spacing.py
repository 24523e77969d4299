"""How a timeline's rows are spaced over a whole run, gathered a stretch at a time."""

from dataclasses import dataclass, field

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.tally import Tally
from simlog.logger.signals.timeline import BURST_ROWS, FEW_STEPS, Extent, Timeline

_MAX_REGULAR_STEPS = 2**20


class PeriodMeter:
    """Gives the `period` of a timeline whose successive stretches are added."""

    def __init__(self) -> None:
        self._last = Timeline.empty()
        self._first_steps = self._spare_steps = np.zeros(0, np.int64)
        self._sums, self._longest = Tally(), 0

    def add(self, line: Timeline) -> None:
        line = Timeline.joined([self._last, line])
        steps = line.steps[line.steps >= 0]
        self._last = Timeline(line.time[-1:].copy(), line.episode[-1:].copy())
        self._longest = max(self._longest, int(steps.max(initial=0)))
        self._first_steps = np.append(self._first_steps, steps[:FEW_STEPS])[:FEW_STEPS]
        steps = np.append(self._spare_steps, steps)
        whole = len(steps) // BURST_ROWS * BURST_ROWS
        sums = steps[:whole].reshape(-1, BURST_ROWS).sum(axis=1)
        self._sums.add(sums[sums > 0])
        self._spare_steps = steps[whole:].copy()

    @property
    def period(self) -> float:
        if len(self._first_steps) < FEW_STEPS:
            time = np.append(0, self._first_steps.cumsum())
            return Timeline(time, np.zeros_like(time)).period
        return float(self._sums.middle()[0] / BURST_ROWS if len(self._sums) else self._longest)


@dataclass
class Spacing:
    """What is known of a timeline without its rows."""

    period: float
    stride: int = 1
    """How many steps each of the `regular` ones is the mean of."""
    episodes: dict[int, Extent] = field(default_factory=dict)
    repeats: int = 0
    """The rows that have the time of the one before."""
    gaps: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """A row for each: its episode, its start and its length."""
    regular: Floats = field(default_factory=lambda: np.zeros(0))
    """The steps that are no gaps, in order."""

    @staticmethod
    def empty(period: float, rows: int) -> "Spacing":
        """For a timeline of so many rows, whose stretches are yet to be added."""
        return Spacing(period, stride=rows // _MAX_REGULAR_STEPS + 1)

    @staticmethod
    def of(line: Timeline) -> "Spacing":
        spacing = Spacing(line.period)
        spacing.add(line, slice(0, len(line)))
        return spacing

    def __len__(self) -> int:
        return sum(extent.rows for extent in self.episodes.values())

    @property
    def duration_ns(self) -> int:
        return sum(extent.last - extent.first for extent in self.episodes.values())

    def add(self, line: Timeline, rows: slice) -> None:
        """These rows, and the step from each. Those around them tell whether it is a gap."""
        for episode, extent in line.where(rows).extents.items():
            first, _, before = self.episodes.get(episode, (extent.first, 0, 0))
            self.episodes[episode] = Extent(first, extent.last, before + extent.rows)
        steps, broken = line.steps[rows], line.breaks()[rows]
        self.repeats += int(np.count_nonzero(steps == 0))
        if broken.any():
            gaps = rows.start + np.flatnonzero(broken & (steps > 0))
            found = np.column_stack([line.episode[gaps], line.time[gaps], line.steps[gaps]])
            self.gaps, steps = np.concatenate([self.gaps, found]), steps[~broken]
        whole = steps[: len(steps) // self.stride * self.stride]
        means = whole if self.stride == 1 else whole.reshape(-1, self.stride).mean(axis=1)
        self.regular = np.append(self.regular, means)
