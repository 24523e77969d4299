"""Estimating roll and sideslip as the samples come."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simlog.logger.signals.resample import Rate
from simlog.schemas.errors import SimlogError, UsageError
from simlog.trainers.folder import Model, open_model
from simlog.trainers.stability.drives import FEEL
from simlog.trainers.stability.family import load_predictor
from simlog.trainers.stability.resampling import LiveResampler, LiveRows

_GAP_PERIODS = 1.5


class Estimate(NamedTuple):
    values: dict[str, float]
    """Roll and sideslip, in radians."""
    bands: dict[str, float]
    """Half the width of each error band; empty if the model has none."""
    outside: list[str]
    """The inputs that are outside the range that the model trained on."""
    t_ns: int | None = None


class StreamingEstimator:
    """A model with its history. Feed it with `step` or with `push`, in SI and ISO 8855 axes.

    `gravity` says whether your accelerations feel it; a model that expects otherwise is refused.
    """

    def __init__(self, model: Model | str | Path, *, gravity: bool | None = None) -> None:
        trained = open_model(model)
        self._predictor = predictor = load_predictor(trained)
        self.meaning = trained.manifest.inputs
        self.inputs, self.outputs = predictor.inputs, predictor.outputs
        if gravity is not None and gravity != self.meaning.gravity:
            raise SimlogError(
                f"{trained.folder}: its accelerations {FEEL[not gravity]}, "
                f"and yours {FEEL[gravity]}.",
                "Train on a dataset whose recipe has the same `gravity` as your sensor.",
            )
        self.rate = Rate(self.meaning.rate_hz, self.meaning.lookahead)
        self._ranges = list(
            zip(self.inputs, predictor.low.tolist(), predictor.high.tolist(), strict=True)
        )
        self._row, self._starts = np.zeros((1, len(self.inputs))), np.zeros(1, bool)
        self._state = np.zeros(predictor.state_size)
        self.step([0.0] * len(self.inputs))  # Loads the compiled code before any sample waits.
        self.reset()

    def reset(self) -> None:
        """Forget all history, as at the start of a drive."""
        self._state[:] = 0
        self._resampler = LiveResampler(self.inputs, self.rate)
        self._last: int | None = None

    def step(self, row: Mapping[str, float] | Sequence[float], t_ns: int | None = None) -> Estimate:
        """The estimate for the next row at the model's rate: by name, or in the order of `inputs`.

        A row with a NaN gives NaN, and history begins anew after it.
        """
        try:
            given = [row[name] for name in self.inputs] if isinstance(row, Mapping) else row
            self._row[0] = given if len(given) == len(self.inputs) else ()
        except (LookupError, TypeError, ValueError):
            raise UsageError(
                f"a row needs a number for each of {', '.join(self.inputs)}; found {row!r:.200}."
            ) from None
        numbers = self._row[0].tolist()
        if not math.isfinite(sum(numbers)):
            self._state[:] = 0
            return Estimate(dict.fromkeys(self.outputs, math.nan), {}, [], t_ns)
        values, bands = self._predictor.advance(self._row, self._starts, self._state)
        pairs = zip(self._ranges, numbers, strict=True)
        return Estimate(
            dict(zip(self.outputs, values[0].tolist(), strict=True)),
            {} if bands is None else dict(zip(self.outputs, bands[0].tolist(), strict=True)),
            [name for (name, low, high), value in pairs if not low <= value <= high],
            t_ns,
        )

    def push(self, t_ns: int, samples: Mapping[str, float]) -> list[Estimate]:
        """Take samples of any channels, at any rate, and give the estimates that are now due.

        They pass the dataset's low-pass, so each comes `meaning.latency_s` after its own `t_ns`.
        """
        known = [name for name in self.inputs if name in samples]
        if not known:
            raise UsageError(
                f"the model reads none of {', '.join(samples)}.",
                f"It reads: {' '.join(self.inputs)}.",
            )
        for name in known:
            value = samples[name]
            self._resampler.add(name, int(t_ns), math.nan if value is None else float(value))
        return self.estimate_rows(self._resampler.take())

    def estimate_rows(self, rows: LiveRows | None) -> list[Estimate]:
        """History begins anew after a gap, or when time goes back."""
        estimates = []
        for place, t_ns in enumerate(rows.times if rows else ()):
            assert rows is not None
            if self._last is None or not 0 < t_ns - self._last < _GAP_PERIODS * self.rate.period_ns:
                self._state[:] = 0
            self._last = t_ns
            estimates.append(self.step([rows.values[name][place] for name in self.inputs], t_ns))
        return estimates
