"""How the values of a dataset are distributed in each of its splits."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.dataset.loading import Dataset
from simlog.logger.dataset.statistics import Summary, histograms
from simlog.logger.fs.atomic import read_errors
from simlog.logger.signals.fields import to_floats
from simlog.scenarios.coverage import AY_STEP, SPEED_STEP_KPH, Bin, bin_seconds
from simlog.schemas.errors import SimlogError

_BATCH_ROWS = 65536


def distributions(dataset: Dataset) -> dict[str, Any]:
    """Each split's histograms on common bins, and its seconds in bins of speed against ay."""
    manifest = dataset.manifest
    names = [name for name in manifest.channels if name != "frame"]
    files = {split: dataset.files(split) for split, info in manifest.splits.items() if info.rows}
    summary = Summary(names)
    coverage: dict[str, Counter[Bin]] = {split: Counter() for split in files}
    with read_errors(dataset.folder, SimlogError, "Build it again with `simlog build-dataset`."):
        if names:
            for split, paths in files.items():
                for path in paths:
                    with pa.OSFile(str(path)) as file:
                        for batch in pq.ParquetFile(file).iter_batches(_BATCH_ROWS, columns=names):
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
