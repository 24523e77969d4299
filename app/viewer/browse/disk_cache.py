"""The plotted series of a long run, kept in its `cache/levels` as memory-mapped arrays."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from simlog.logger.fs.atomic import replacing
from simlog.viewer.browse.decimation import MinMaxSeries, TimeIndex
from simlog.viewer.browse.incremental import IncrementalReader

Spans = dict[int, tuple[int, int]]
"""Each episode's first and last `t_ns`."""
_FORMAT = 3
_INDEX_ARRAYS = ("time", "episodes", "gaps")
_UNREADABLE = (OSError, ValueError, EOFError)
_SPARE_BYTES = 2 * 2**30
"""Nothing is cached on a disk with less room than this, which a recorder may need."""


def samples_key(reader: IncrementalReader) -> str:
    """A hash of all that affects a channel's values. Tags, marks and waivers are not in it."""
    inputs = reader.manifest.model_dump_json(include={"created", "streams", "time", "mapping"})
    return xxhash.xxh3_64_hexdigest(f"{_FORMAT}{inputs}{reader.parts_stamp}".encode())


class DiskCache:
    """A file that is missing, damaged or unwritable is a cache miss, never an error."""

    def __init__(self, run_folder: Path, key: str) -> None:
        self._run_folder = run_folder
        self._folder = run_folder / "cache" / "levels" / key

    def _path(self, name: str, suffix: str) -> Path:
        return self._folder / f"{xxhash.xxh3_64_hexdigest(name.encode())}.{suffix}"

    def _mapped(self, name: str, suffix: str) -> NDArray[Any]:
        return np.asarray(np.load(self._path(name, f"{suffix}.npy"), mmap_mode="r"))

    def index(self, name: str) -> TimeIndex:
        return TimeIndex(name, *(self._mapped(name, a) for a in _INDEX_ARRAYS))

    def load(self, name: str) -> MinMaxSeries | None:
        with suppress(*_UNREADABLE):
            index_name, held = json.loads(self._path(name, "json").read_bytes())
            values, levels = self._mapped(name, "values"), self._mapped(name, "levels")
            return MinMaxSeries(self.index(index_name), values, levels, held)
        return None

    def outline(self) -> tuple[Spans, dict[str, TimeIndex]] | None:
        """The episodes' spans, and the indexes of the streams that decide them."""
        with suppress(*_UNREADABLE):
            rows, names = json.loads((self._folder / "outline.json").read_bytes())
            spans = {episode: (start, end) for episode, start, end in rows}
            return spans, {name: self.index(name) for name in names}
        return None

    def save(
        self, spans: Spans, indexes: dict[str, TimeIndex], loaded: dict[str, MinMaxSeries]
    ) -> None:
        with suppress(OSError):
            needed = sum(2 * series.values.nbytes for series in loaded.values())
            if shutil.disk_usage(self._run_folder).free < needed + _SPARE_BYTES:
                return
            for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
                folder.mkdir(exist_ok=True)  # Not the run's folder, which may have been deleted.
            for stale in set(self._folder.parent.iterdir()) - {self._folder}:
                shutil.rmtree(stale, ignore_errors=True)
            for index in (*indexes.values(), *(series.index for series in loaded.values())):
                try:
                    self.index(index.name)
                except _UNREADABLE:
                    self._write(index.name, **{a: getattr(index, a) for a in _INDEX_ARRAYS})
            for name, series in loaded.items():
                self._write(name, values=series.values, levels=series.levels)
                _write_json(self._path(name, "json"), [series.index.name, series.held])
            outline = [[(number, *span) for number, span in spans.items()], list(indexes)]
            _write_json(self._folder / "outline.json", outline)

    def _write(self, name: str, **arrays: NDArray[Any]) -> None:
        for suffix, array in arrays.items():
            with replacing(self._path(name, f"{suffix}.npy")) as path, path.open("wb") as file:
                np.save(file, array)


def _write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value), "utf-8")
