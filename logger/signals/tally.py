"""The median of more numbers than fit in memory, from how often each one occurs."""

import numpy as np

from simlog.logger.signals.episodes import Ints


class Tally:
    """A stream's steps take few distinct values, however long it is."""

    def __init__(self) -> None:
        self._values = self._counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def add(self, numbers: Ints) -> None:
        values, counts = np.unique(numbers, return_counts=True)
        self._values, places = np.unique(np.append(self._values, values), return_inverse=True)
        self._counts = np.bincount(places, np.append(self._counts, counts)).astype(np.int64)

    def count_between(self, low: int, high: int) -> int:
        """How many are over `low`, and at most `high`."""
        return int(self._counts[(self._values > low) & (self._values <= high)].sum())

    def middle(self) -> Ints:
        """The lower and the upper median."""
        places = [(len(self) - 1) // 2, len(self) // 2]
        return self._values[self._counts.cumsum().searchsorted(places, "right")]
