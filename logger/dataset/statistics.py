"""Counts, moments, ranges and histograms of a split, accumulated a block at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.signals.fields import Floats, Ints, to_floats
from simlog.schemas.dataset import Statistics

BINS = 24


class Summary:
    def __init__(self, channels: Sequence[str]) -> None:
        self._channels = channels
        self._blocks: dict[str, list[tuple[int, float, float, float, float]]] = {}

    def add(self, values: Floats) -> None:
        for name, row in zip(self._channels, values, strict=True):
            finite = row if np.isfinite(row.sum()) else row[np.isfinite(row)]
            if name != "frame" and len(finite):
                block = (len(finite), finite.mean(), finite.var(), finite.min(), finite.max())
                self._blocks.setdefault(name, []).append(block)

    def statistics(self) -> dict[str, Statistics]:
        result = {}
        for name, blocks in self._blocks.items():
            counts, means, variances, lows, highs = np.array(blocks).T
            low, high = lows.min(), highs.max()
            mean = np.clip(np.average(means, weights=counts), low, high)
            variance = np.average(variances + (means - mean) ** 2, weights=counts)
            std = np.sqrt(variance) if low < high else 0.0
            result[name] = Statistics(count=counts.sum(), mean=mean, std=std, min=low, max=high)
        return result


def histograms(files: Iterable[Path], statistics: dict[str, Statistics]) -> dict[str, Ints]:
    """Read back from the written files, since the bins follow from the whole range."""
    counts = {name: np.zeros(BINS, np.int64) for name, s in statistics.items() if s.min < s.max}
    if not counts:
        return counts
    for path in files:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(source, pre_buffer=False)  # Or it keeps all that it has read.
            for batch in file.iter_batches(65536, columns=list(counts)):
                for name, bins in counts.items():
                    low, high = statistics[name].min, statistics[name].max
                    column = batch[name].drop_null() if batch[name].null_count else batch[name]
                    indices = ((to_floats(column) - low) / (high - low) * BINS).astype(np.int64)
                    bins += np.bincount(indices.clip(0, BINS - 1), minlength=BINS)
    return counts
