"""Bringing live samples to a model's rate, with the code that builds datasets."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable

import numpy as np

from simlog.logger.signals.episodes import RESET_NS
from simlog.logger.signals.lowpass import reach_back
from simlog.logger.signals.resample import Aligned, Rate, on_grid
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import CONTROLS

_PERIOD_SAMPLES = 128
"""At least this many samples of a channel are kept, so that its period is known at a gap."""
_MAX_WAITING = 100_000
"""While one channel is silent, the others drop their oldest samples in blocks of this many."""


class LiveResampler:
    """A row is given once every channel has reached the end of its look-ahead.

    `correct` may change the channels in place before they are filtered. `delay_s` is a recipe's.
    """

    def __init__(
        self,
        channels: Iterable[str],
        rate: Rate,
        correct: Callable[[dict[str, Series]], None] = lambda _: None,
        delay_s: float = 0,
    ) -> None:
        self._samples: dict[str, tuple[list[int], list[float]]] = {n: ([], []) for n in channels}
        self._rate, self._correct = rate, correct
        self._delays = {n: round(delay_s * 1e9) if n in CONTROLS else 0 for n in self._samples}
        self._ahead = int(rate.lookahead * rate.period_ns)
        self._back = int((reach_back(rate.lookahead) + 1) * rate.period_ns)
        self._last_row_ns = self._last_attempt_ns = -math.inf

    def resets(self, channel: str, t_ns: int) -> bool:
        """Whether a sample at this moment shows that the channel's clock has been reset."""
        times = self._samples[channel][0]
        return bool(times) and t_ns - self._delays[channel] < times[-1] - RESET_NS

    def add(self, channel: str, t_ns: int, value: float) -> None:
        """A missing value is skipped, and a late one is inserted in order."""
        times, values = self._samples[channel]
        if not math.isfinite(value):
            return
        if self.resets(channel, t_ns):
            del times[:], values[:]
            self._last_row_ns = self._last_attempt_ns = -math.inf
        elif len(times) > 2 * _MAX_WAITING:
            del times[:_MAX_WAITING], values[:_MAX_WAITING]
        t_ns -= self._delays[channel]
        index = bisect_right(times, t_ns)
        times.insert(index, t_ns)
        values.insert(index, value)

    def take(self) -> Aligned | None:
        """The rows that have become ready, without those in which a channel has a gap."""
        if any(len(times) < 2 for times, _ in self._samples.values()):
            return None
        ready = min(times[-1] for times, _ in self._samples.values()) - self._ahead
        if ready < self._last_row_ns + int(self._rate.period_ns):
            return None
        if ready == self._last_attempt_ns:  # One channel is silent, while the others pile up.
            return None
        self._last_attempt_ns = ready
        lines: dict[bytes, Timeline] = {}
        series = {}
        for name, (times, values) in self._samples.items():
            stop = bisect_right(times, ready + self._ahead) + _PERIOD_SAMPLES
            time = np.array(times[:stop], np.int64)
            line = lines.setdefault(time.tobytes(), Timeline(time, np.zeros(len(time), np.int64)))
            series[name] = Series(line, np.array(values[:stop]))
        self._correct(series)
        aligned = on_grid(series, self._rate)
        moments = aligned.moments.time
        due = (moments > self._last_row_ns) & (moments <= ready)
        if not due.any():
            return None
        self._last_row_ns = int(moments[due][-1])
        for times, values in self._samples.values():
            oldest_needed = bisect_left(times, self._last_row_ns - self._back) - 1
            expired = max(min(oldest_needed, len(times) - _PERIOD_SAMPLES), 0)
            del times[:expired], values[:expired]
        due &= np.isfinite(list(aligned.values.values())).all(axis=0)
        return Aligned(aligned.moments.where(due), {n: v[due] for n, v in aligned.values.items()})
