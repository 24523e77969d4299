"""Grids and datasets at a glance: where each cell stands, and how the rows are spread."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.dataset.loading import Dataset
from simlog.logger.dataset.statistics import Summary, histograms
from simlog.logger.signals.fields import to_floats
from simlog.logger.signals.series import read_signals
from simlog.logger.store.manifests import MANIFEST
from simlog.logger.store.reader import RunReader
from simlog.scenarios.coverage import AY_STEP, SPEED_STEP_KPH, Bin, bin_seconds
from simlog.scenarios.grid.cells import Cell
from simlog.scenarios.sweep.status import FAILURES
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import TagValue
from simlog.viewer.browse.catalog import Entry
from simlog.viewer.browse.incremental import file_stamp


@dataclass
class GridCell:
    tags: dict[str, TagValue]
    state: str
    run: str | None = None
    reason: str = ""
    peak: float | None = None


def _driven(entry: Entry) -> GridCell:
    if entry.error:
        return GridCell(entry.tags, "failed", entry.id, entry.error)
    reason = entry.rejection or ""
    return GridCell(entry.tags, "rejected" if reason else "done", entry.id, reason)


def planned_cells(cells: Iterable[Cell], entries: Sequence[Entry], logs: Path) -> list[GridCell]:
    """Each cell's latest run from any simulator, or else its failure. Give `Catalog.current`."""
    newest = {entry.cell: entry for entry in reversed(entries)}
    failures = {path.name.partition("-")[0]: path for path in (logs / FAILURES).glob("*.txt")}
    found = []
    for cell in cells:
        one = _driven(newest[cell.id]) if cell.id in newest else GridCell(cell.tags, "waiting")
        if one.run is None and (path := failures.get(cell.id)):
            with suppress(OSError):
                if path.resolve().is_relative_to(logs.resolve()):
                    one.reason = path.read_text("utf-8", "replace").partition("\n\n")[0]
                    one.state = "failed"
        found.append(one)
    return found


def recorded_cells(entries: Iterable[Entry]) -> list[GridCell]:
    """The runs that a sweep made or that have a friction and a speed. Give `Catalog.current`."""
    return [_driven(e) for e in entries if e.cell or {"mu", "speed_kph"} <= e.tags.keys()]


class Peaks:
    """The largest magnitude of a channel in each run, read once."""

    def __init__(self, logs: Path, reader_of: Callable[[str], RunReader]) -> None:
        self._logs, self._reader_of = logs, reader_of
        self._known: dict[tuple[str, str], tuple[str, float | None]] = {}

    def fill(self, cells: Iterable[GridCell], channel: str, seconds: float) -> int:
        """Set the peaks that can be had in the time given. Returns how many are left."""
        deadline, left = time.monotonic() + seconds, 0
        for cell in cells:
            if cell.run is None:
                continue
            stamp = file_stamp(self._logs / cell.run / MANIFEST)
            known = self._known.get((cell.run, channel))
            if known is None or known[0] != stamp:
                if time.monotonic() > deadline:
                    left += 1
                    continue
                known = self._known[cell.run, channel] = stamp, self._peak(cell.run, channel)
            cell.peak = known[1]
        return left

    def _peak(self, run: str, channel: str) -> float | None:
        with suppress(SimlogError):
            if series := read_signals(self._reader_of(run), [channel]).series.get(channel):
                return float(np.abs(series.known().values).max())
        return None


def dataset_spread(dataset: Dataset) -> dict[str, Any]:
    """Each split's histograms on common bins, and its seconds in bins of speed against ay."""
    manifest = dataset.manifest
    names = [name for name in manifest.channels if name != "frame"]
    files = {split: dataset.files(split) for split, info in manifest.splits.items() if info.rows}
    summary = Summary(names)
    spent: dict[str, Counter[Bin]] = {split: Counter() for split in files}
    try:
        for split, paths in files.items():
            for path in paths if names else ():
                with pa.OSFile(str(path)) as source:
                    for batch in pq.ParquetFile(source).iter_batches(65536, columns=names):
                        values = {name: to_floats(batch[name]) for name in names}
                        summary.add(np.stack(list(values.values())))
                        spent[split].update(bin_seconds(values, 1 / manifest.rate_hz))
        ranges = summary.statistics()
        counts = {split: histograms(paths, ranges) for split, paths in files.items()}
    except (OSError, pa.ArrowException, KeyError) as error:
        raise SimlogError(
            f"{dataset.folder}: cannot be read: {error}",
            "Build it again with `simlog build-dataset`.",
        ) from None
    return {
        "channels": {
            name: found.model_dump()
            | {"counts": {split: bins[name] for split, bins in counts.items() if name in bins}}
            for name, found in ranges.items()
        },
        "steps": [SPEED_STEP_KPH, AY_STEP],
        "coverage": {
            split: [(*place, seconds) for place, seconds in bins.items()]
            for split, bins in spent.items()
        },
    }
