"""How the values of a dataset are distributed in each of its splits."""

from collections import Counter
from typing import Any

import numpy as np

from simlog.logger.dataset.loading import Dataset, open_parquet
from simlog.logger.dataset.statistics import Summary, histograms
from simlog.logger.signals.fields import to_floats
from simlog.scenarios.coverage import AY_STEP, SPEED_STEP_KPH, Bin, bin_seconds


def distributions(dataset: Dataset) -> dict[str, Any]:
    """Each split's histograms on common bins, and its seconds in bins of speed against ay."""
    manifest = dataset.manifest
    names = [name for name in manifest.channels if name != "frame"]
    files = {split: dataset.files(split) for split, info in manifest.splits.items() if info.rows}
    summary = Summary(names)
    coverage: dict[str, Counter[Bin]] = {split: Counter() for split in files}
    if names:
        for split, paths in files.items():
            for path in paths:
                with open_parquet(path) as file:
                    for batch in file.iter_batches(columns=names):
                        values = {name: to_floats(batch[name]) for name in names}
                        summary.add(np.stack(list(values.values())))
                        coverage[split].update(bin_seconds(values, 1 / manifest.rate_hz))
    statistics = summary.statistics()
    counts = {split: histograms(paths, statistics) for split, paths in files.items()}
    return {
        "channels": {
            name: channel.model_dump()
            | {"counts": {split: bins[name] for split, bins in counts.items() if name in bins}}
            for name, channel in statistics.items()
        },
        "steps": [SPEED_STEP_KPH, AY_STEP],
        "coverage": {
            split: [(*index, seconds) for index, seconds in bins.items()]
            for split, bins in coverage.items()
        },
    }
