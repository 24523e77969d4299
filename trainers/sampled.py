"""A sample of a dataset that is too large to read, so that training needs bounded memory."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from simlog.logger.arrays import from_numpy
from simlog.logger.dataset.loading import Dataset, open_parquet
from simlog.logger.signals.fields import Ints
from simlog.schemas.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_ROWS, MAX_VALUES = 4_000_000, 100_000_000
"""By default. The networks learn from at most a million of these rows."""
_MIN_ROWS = 10_000
_USUAL_COLUMNS = 11
_MIN_STRETCHES = 64


def within_memory(
    dataset: Dataset, inputs: Sequence[str], targets: Sequence[str], max_rows: int | None
) -> Dataset:
    """The dataset itself if its train split is small enough to read, and else a sample of it."""
    if max_rows is not None and max_rows < _MIN_ROWS:
        raise UsageError(f"{max_rows:,} rows are too few.", f"Give {_MIN_ROWS:,} or more.")
    columns = dataset.scan().collect_schema().names()
    width = _USUAL_COLUMNS + len(inputs) + sum(name.startswith("tag.") for name in columns)
    max_rows = max_rows or min(MAX_ROWS, MAX_VALUES // width)
    if dataset.manifest.splits["train"].rows <= max_rows:
        return dataset
    labels = [name for name in columns if name in targets or name.removeprefix("tag.") in targets]
    return SampledDataset(dataset, max_rows, labels)


class SampledDataset(Dataset):
    """`read` gives at most `max_rows` of a split, and always the same ones.

    They are whole runs, or long stretches of long ones, in their order. They are drawn at random,
    first from those in which some row has all the `labels`.
    """

    def __init__(self, whole: Dataset, max_rows: int, labels: list[str]) -> None:
        vars(self).update(vars(whole))
        self.max_rows, self._labels = max_rows, labels
        self._chosen: dict[str, tuple[Ints, Ints]] = {}

    def read(self, split: str = "train", columns: Sequence[str] | None = None) -> pl.DataFrame:
        starts, stops = self._stretches(split)
        parts = [self.scan(split).select(columns or pl.all()).clear().collect()]
        for first, group in self._row_groups(split, parts[0].columns):
            rows = np.arange(first, first + len(group))
            inside = np.searchsorted(starts, rows, "right") > np.searchsorted(stops, rows, "right")
            # pyarrow copies the text that it keeps, where Polars would hold on to all of it.
            parts.append(pl.DataFrame(group.filter(from_numpy(inside))))
        return pl.concat(parts)

    def _stretches(self, split: str) -> tuple[Ints, Ints]:
        """The first row of each chosen one, and the row after its last."""
        if split not in self._chosen:
            starts, labelled = self._all_stretches(split)
            lengths = np.diff(starts)
            order = np.random.default_rng(0).permutation(len(lengths))
            order = order[np.argsort(~np.isin(order, labelled), kind="stable")]
            chosen = np.sort(order[np.cumsum(lengths[order]) <= self.max_rows])
            self._chosen[split] = starts[chosen], starts[chosen + 1]
        return self._chosen[split]

    def _all_stretches(self, split: str) -> tuple[Ints, list[int]]:
        """Where each starts and the last one ends, and the numbers of those that have labels."""
        longest = self.max_rows // _MIN_STRETCHES
        starts, labelled, run, end = [0], [], None, 0
        has_labels = pl.all_horizontal(True, *(pl.col(name).is_not_null() for name in self._labels))
        for first, group in self._row_groups(split, ["run_id", *self._labels]):
            rows, end = pl.DataFrame(group).with_columns(has_labels.alias("labelled")), first
            for length, name in rows["run_id"].rle().struct.unnest().iter_rows():
                if name != run and end:
                    starts.append(end)
                run, end = name, end + length
                starts += range(starts[-1] + longest, end, longest)
            at = first + np.flatnonzero(rows["labelled"].to_numpy())
            labelled += np.unique(np.searchsorted(starts, at, "right") - 1).tolist()
        return np.array([*starts, end]), labelled

    def _row_groups(self, split: str, columns: list[str]) -> Iterator[tuple[int, "pa.Table"]]:
        """Each with the number of its first row."""
        first = 0
        for path in self.files(split):
            with open_parquet(path) as file:
                for number in range(file.num_row_groups):
                    group = file.read_row_group(number, columns)
                    yield first, group
                    first += len(group)
