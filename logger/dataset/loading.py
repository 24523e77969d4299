"""Reading a dataset as Polars frames, or as windows of numpy arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simlog.logger.dataset.folder import finish_swap
from simlog.logger.fs.atomic import read_errors
from simlog.logger.fs.urls import as_url
from simlog.schemas.channels import Channel, channel_names, mirroring, unmirrorable
from simlog.schemas.custom import CustomTable
from simlog.schemas.dataset import DATASET_FORMAT, MANIFEST, DatasetManifest
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.recipe import SPLITS, Recipe
from simlog.schemas.stored import parse_stored
from simlog.schemas.userfiles import validate

if TYPE_CHECKING:
    import polars as pl
    import pyarrow.parquet as pq

REBUILD = "Build it again with `simlog build-dataset --force`."

Scaling = dict[str, tuple[float, float]]
"""For each channel, the mean that is subtracted and the deviation that is then divided by."""
Normalize: TypeAlias = "bool | Dataset | str | Path | Mapping[str, Sequence[float]]"


@contextmanager
def open_parquet(path: Path) -> Iterator["pq.ParquetFile"]:
    """One of a dataset's files. Reading it verifies page checksums."""
    import pyarrow.parquet as pq

    with read_errors(path, SimlogError, REBUILD), path.open("rb") as source:
        yield pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True)


def _verify_pages(files: list[Path], columns: list[str] | None = None) -> None:
    for path in files:
        with open_parquet(path) as file:
            for group in range(file.num_row_groups):
                file.read_row_group(group, columns)


@dataclass(frozen=True)
class Windows:
    """Stretches of consecutive rows. `windows[i]` has the shape (length, channels).

    Rows are held once, and a window is cut when it is asked for. An array or slice of indices
    gives a batch, and `numpy.asarray(windows)` gives all.
    """

    rows: NDArray[Any]
    starts: NDArray[np.int64]
    """The first row of each window, as a row number of the split's frame."""
    length: int
    channels: list[str]
    scaling: Scaling
    """What `normalize` did: empty for values in SI. Pass it as `normalize` to do the same again."""
    keys: "pl.DataFrame"
    """The `run_id`, `episode` and `t_ns` of each window's last row."""

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.length, len(self.channels)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.rows[np.add.outer(self.starts[index], np.arange(self.length))])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


class Dataset:
    """A folder that `build_dataset` wrote. `manifest` is its `dataset.json`.

    A split is "train", "validation" or "test". Its rows have `run_id`, `episode`, `t_ns`, the
    `channels` in SI, and a column like `tag.mu` for each tag.
    """

    def __init__(self, folder: str | Path) -> None:
        if url := as_url(folder):
            from simlog.logger.remote.download import cached

            folder = cached(url, "dataset")
        self.folder = Path(folder)
        path = self.folder / MANIFEST
        if not self.folder.exists():
            with suppress(OSError):
                finish_swap(self.folder.resolve())
        if not path.is_file():
            raise SimlogError(
                f"{folder} is not a dataset: it has no {MANIFEST}.",
                "Name the folder that `simlog build-dataset --out` wrote.",
            )
        self._stamp = self._manifest_stamp()
        self._verified: set[tuple[str, str]] = set()
        self.manifest = parse_stored(DatasetManifest, path, DATASET_FORMAT, SimlogError, REBUILD)

    def _manifest_stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            stat = (self.folder / MANIFEST).stat()
            return stat.st_size, stat.st_mtime_ns
        return None

    def __repr__(self) -> str:
        return f"Dataset({str(self.folder)!r})"

    @property
    def channels(self) -> list[str]:
        """The names of the channels that it holds."""
        return self.manifest.channels

    def channel(self, name: str) -> Channel:
        """A standard or custom channel's unit, resampling rule and behaviour in a mirror."""
        return self.manifest.declared[self.channel_names([name])[0]]

    def channel_names(self, typed: Sequence[str]) -> list[str]:
        """Standard channels or its custom ones, typed in any case, as it spells them."""
        return channel_names(typed, self.manifest.declared)

    def recipe_custom(self, names: Sequence[str]) -> CustomTable:
        """The entries for these channels under `[custom]` in its recipe."""
        given = {"custom": self.manifest.recipe.get("custom", {})}
        custom = validate(Recipe, given, self.folder / MANIFEST).custom
        return {name: entry for name, entry in custom.items() if name in names}

    def refuse_swapped(self, names: Sequence[str]) -> None:
        """Raise an error if simlog 0.1 filled one of these channels from the wrong field."""
        for run in self.manifest.runs:
            if swapped := [name for name in run.swapped_channels if name in names]:
                raise SimlogError(
                    f"{self.folder} is out of date: {swapped[0]} of run {run.id} is wrong, as "
                    "simlog 0.1 swapped ay and az of the game's UDP.",
                    "Build it again from its recipe. The runs now read rightly.",
                )

    def files(self, split: str) -> list[Path]:
        """A split's Parquet files."""
        if self._manifest_stamp() != self._stamp:
            raise SimlogError(
                f"{self.folder} was built again or removed since it was opened.", "Open it again."
            )
        if split not in SPLITS:
            raise UsageError(f'there is no split "{split}".', suggest(split, SPLITS))
        info, rows = self.manifest.splits[split], 0
        files = [self.folder / name for name in info.files]
        for path in files:
            with open_parquet(path) as file:
                rows += file.metadata.num_rows
        if rows != info.rows:
            raise SimlogError(f"{self.folder / split} has {rows} rows, not {info.rows}.", REBUILD)
        return files

    def verify(self) -> None:
        """Raise if a file of rows is missing, or fails a checksum."""
        for split in SPLITS:
            _verify_pages(self.files(split))

    def scan(self, split: str = "train") -> "pl.LazyFrame":
        """A split as a lazy frame, for one that is larger than memory. No checksum is checked."""
        import polars as pl

        return pl.scan_parquet(self.files(split), glob=False, hive_partitioning=False)

    def read(self, split: str = "train", columns: Sequence[str] | None = None) -> "pl.DataFrame":
        """A split, or these columns of it, as a frame in order of run, episode and time."""
        import polars as pl

        try:
            files = self.files(split)
            rows = pl.scan_parquet(files, glob=False, hive_partitioning=False)
            present = rows.collect_schema().names()
            if isinstance(columns, str):
                columns = [columns]
            names = present if columns is None else columns
            for name in names:
                if name not in present:
                    raise UsageError(f'{self.folder} has no "{name}".', suggest(name, present))
            # Polars ignores page checksums, so pyarrow first reads each column once.
            if unverified := [name for name in names if (split, name) not in self._verified]:
                _verify_pages(files, unverified)
                self._verified.update((split, name) for name in unverified)
            return (rows if columns is None else rows.select(names)).collect()
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise SimlogError(f"{self.folder / split}: cannot be read: {error}", REBUILD) from None

    def mirrored(self, rows: "pl.DataFrame") -> "pl.DataFrame":
        """These rows of it with left and right exchanged. Tags stay as they are.

        It raises unless each channel among them has a declared mirror, and its partner too.
        """
        import polars as pl

        channels = [self.channel(name) for name in rows.columns if name in self.channels]
        if (mirror := mirroring(channels)) is None:
            raise SimlogError(
                f"{self.folder}: the rows cannot be mirrored: {unmirrorable(channels)}.",
                "Leave that channel out, or declare its mirror under [custom] and build again.",
            )
        return rows.with_columns(
            (pl.col(channels[source].name) * sign).alias(channel.name)
            for channel, source, sign in zip(channels, *mirror, strict=True)
        )

    def follows(self, rows: "pl.DataFrame") -> NDArray[np.bool_]:
        """Whether each row directly follows the previous one, by `run_id`, `episode` and `t_ns`."""
        import polars as pl

        consecutive = rows.select(
            (pl.col("run_id") == pl.col("run_id").shift())
            & (pl.col("episode").diff() == 0)
            & pl.col("t_ns").diff().is_between(0, self.manifest.max_step_ns)
        )
        return consecutive.to_series().fill_null(False).to_numpy()

    def windows(
        self,
        split: str = "train",
        length: int = 1,
        channels: Sequence[str] | None = None,
        *,
        stride: int = 1,
        normalize: Normalize = False,
        dtype: DTypeLike = np.float32,
    ) -> Windows:
        """Windows that never cross a run, an episode, a gap or a missing value.

        Each has `length` rows of `channels` (by default all but frames), and starts `stride` rows
        after the previous one. Values are in SI, unless `normalize` names the dataset that a
        network trains on (True for this one), or gives the `scaling` of earlier windows.
        """
        import polars as pl

        if length < 1 or stride < 1:
            raise UsageError("a window's length and stride must be 1 or more.", "Count in rows.")
        numeric = [name for name in self.channels if name != "frame"]
        names = numeric if channels is None else self.channel_names(channels)
        if "frame" in names or not names:
            raise UsageError("windows hold numbers, not frames.", 'Use read(split)["frame"].')
        scaling = self.scaling(names, normalize)
        keys = self.read(split, ["run_id", "episode", "t_ns"])
        consecutive = self.follows(keys)
        table = self.read(split, names)
        rows = np.empty((len(table), len(names)), dtype)
        complete = np.ones(len(table), bool)
        for column, name in enumerate(names):
            values = table[name].cast(pl.Float64).to_numpy()
            if scaling:
                mean, std = scaling[name]
                values = (values - mean) / std
            rows[:, column] = values
            complete &= np.isfinite(values)
        consecutive = consecutive & np.roll(complete, 1)
        index = np.arange(len(table))
        position = index - np.maximum.accumulate(np.where(consecutive, 0, index)) - (length - 1)
        ends = np.flatnonzero(complete & (position >= 0) & (position % stride == 0))
        return Windows(rows, ends - (length - 1), length, names, scaling, keys[ends])

    def scaling(self, names: list[str], normalize: Normalize = True) -> Scaling:
        """The scaling that `normalize` stands for. A dataset's is that of its train split."""
        if isinstance(normalize, Mapping):
            return _checked_scaling(names, normalize)
        if not isinstance(normalize, Dataset | str | Path) and not normalize:
            return {}
        source = open_dataset(normalize) if isinstance(normalize, Dataset | str | Path) else self
        statistics = source.manifest.statistics
        if lacking := [name for name in names if name not in statistics]:
            raise SimlogError(
                f"{source.folder}: train has no {lacking[0]} to normalize by.",
                "Give normalize the dataset that your network trains on, or leave it out.",
            )
        return {name: (statistics[name].mean, statistics[name].std or 1.0) for name in names}


def _checked_scaling(names: list[str], given: Mapping[str, Sequence[float]]) -> Scaling:
    if not given:
        return {}
    scaling = {}
    for name in names:
        try:
            mean, std = map(float, given[name])
        except (KeyError, TypeError, ValueError):
            mean = std = math.nan
        if not (math.isfinite(mean) and 0 < std < math.inf):
            raise UsageError(
                f"normalize has no mean and positive deviation for {name}.",
                "Give it the `scaling` of the windows that your network trained on.",
            )
        scaling[name] = mean, std
    return scaling


def open_dataset(folder: Dataset | str | Path) -> Dataset:
    """Open a folder that `build_dataset` wrote. Rows are read only when they are asked for.

    A dataset that `push` put at a URL is first pulled into the user's cache folder.
    """
    return folder if isinstance(folder, Dataset) else Dataset(folder)
