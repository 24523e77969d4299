"""The folders that the viewer was given. A request names an item in them, never a path."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from simlog.logger.store import manifests as runs
from simlog.logger.store.manifests import is_run
from simlog.logger.store.reader import RunReader
from simlog.scenarios.grid.cells import PRESETS, load_grid
from simlog.schemas import dataset as datasets
from simlog.schemas import model as models
from simlog.schemas.errors import NotFoundError, SimlogError, UsageError
from simlog.schemas.userfiles import decode_text
from simlog.viewer.browse.catalog import Catalog
from simlog.viewer.browse.loader import SeriesLoader
from simlog.viewer.browse.open_run import OpenRun
from simlog.viewer.browse.run_values import RunValues
from simlog.viewer.browse.stamps import file_stamp, part_paths

_SKIPPED = {"node_modules", "site-packages", "__pycache__"}
_MAX_DEPTH, _MAX_FILE_DEPTH = 3, 1
_MAX_FOLDERS = 2000
_MAX_FILE_BYTES = 2**20
_FILE_KINDS = {
    "grids": re.compile(r"(?im)(^|\r)[ \t\[\"']*(vary|cases)\b"),
    "cars": re.compile(r"(?im)(^|\r)[ \t\[\"']*body\b"),
}
_KINDS = ("datasets", "models", *_FILE_KINDS)
_MAX_OPEN_RUNS = 12
_MIN_RESCAN_S = 0.5
_IDLE_RATIO = 30
"""The folders are searched again only after this many times as long as the last search took."""


class Workspace:
    """`more` are datasets, models, grid and car files, or folders to look for them in."""

    def __init__(self, logs: str | Path, more: Sequence[str | Path] = ()) -> None:
        self.logs = Path(logs).resolve()
        if self.logs.is_file():
            raise UsageError(f"{logs} is a file.", "Name the folder of runs with --logs.")
        for path in more:
            if not Path(path).exists():
                raise UsageError(
                    f"{path} does not exist.", "Name a dataset, model, grid or folder."
                )
            if Path(path).is_file() and _file_kind(str(path), file_stamp(path)) != "cars":
                load_grid(path)
        self._given = [Path(path).resolve() for path in more]
        self._run_roots = [self.logs, *self._given]
        self._parent = Path(logs).absolute().parent.resolve()
        self.catalog = Catalog(self.logs, partial(is_inside, roots=self._run_roots))
        self.run_values = RunValues(self.reader)
        self._open_run = lru_cache(_MAX_OPEN_RUNS)(partial(OpenRun, validate=self._validate))
        self._index: dict[str, dict[str, Path]] = {}
        self._next_scan = 0.0

    def loader(self, run_id: str) -> SeriesLoader:
        """The run as it is on disk now. The most recently used runs stay open."""
        return self._open_run(self._run_folder(run_id)).loader()

    def reader(self, run_id: str) -> RunReader:
        """For reading a run once, without keeping it open."""
        reader = RunReader(self._run_folder(run_id))
        self._validate(reader)
        return reader

    def _run_folder(self, run_id: str) -> Path:
        folder = self.logs / run_id
        with suppress(OSError, ValueError):
            if folder.parent == self.logs and folder.name == run_id and is_run(folder):
                require_inside([folder, folder / runs.MANIFEST], self._run_roots)
                return folder
        raise NotFoundError(f'{self.logs} has no run "{run_id}".', "Name its folder with --logs.")

    def _validate(self, reader: RunReader) -> None:
        parts = part_paths(reader.folder, reader.manifest.streams)
        require_inside([*parts, *links_in(reader.folder)], self._run_roots)

    def index(self) -> dict[str, dict[str, Path]]:
        """The paths of the datasets, models, grids and cars, by kind and then by name."""
        if time.monotonic() >= self._next_scan:
            began = time.monotonic()
            index: dict[str, dict[str, Path]] = {kind: {} for kind in _KINDS}
            for root in (*self._given, self._parent):
                for kind, path in self._search(root):
                    index[kind][self._name(path)] = path
            for path in sorted(PRESETS.glob("*.toml"), key=lambda path: path.stem):
                index["grids"].setdefault(path.stem, path)
            now = time.monotonic()
            self._index = index
            self._next_scan = now + max(_MIN_RESCAN_S, _IDLE_RATIO * (now - began))
        return self._index

    def _name(self, path: Path) -> str:
        inside = path != self._parent and path.is_relative_to(self._parent)
        return (path.relative_to(self._parent) if inside else path).as_posix()

    def _search(self, root: Path) -> Iterable[tuple[str, Path]]:
        """The kind and path of each item below `root`, breadth first. Links are not followed."""
        if root.is_file():
            yield self._file_kind(root) or "grids", root
        queue = [(root, 0)]
        for folder, depth in queue:
            try:
                with os.scandir(folder) as listed:
                    items = {item.name: item for item in listed if not item.is_symlink()}
            except OSError:
                continue
            if datasets.MANIFEST in items and datasets.is_dataset(folder):
                yield "datasets", folder
                continue
            if models.MANIFEST in items and _is_model(folder):
                yield "models", folder
                continue
            for name, item in sorted(items.items()):
                is_candidate = name.endswith(".toml") and depth <= _MAX_FILE_DEPTH
                if is_candidate and (kind := self._file_kind(Path(item))):
                    yield kind, Path(item)
                skipped = name.startswith(".") or name in _SKIPPED or item.path == str(self.logs)
                deeper = depth < _MAX_DEPTH and len(queue) < _MAX_FOLDERS and item.is_dir()
                if deeper and not skipped and not file_stamp(Path(item, runs.MANIFEST)):
                    queue.append((Path(item), depth + 1))

    def _file_kind(self, path: Path) -> str | None:
        """A grid or car stays one while it is edited, so that its error shows."""
        earlier = (kind for kind in _FILE_KINDS if path in self._index.get(kind, {}).values())
        return _file_kind(str(path), file_stamp(path)) or next(earlier, None)

    def path(self, kind: str, name: str) -> Path:
        if (path := self.index()[kind].get(name)) is None:
            raise NotFoundError(
                f'"{name}" is not among the {kind} here.', "Name its folder after `simlog view`."
            )
        require_inside([path, *links_in(path)], [path])
        return path


def _is_model(folder: Path) -> bool:
    """Other programs write a `model.json` too. A damaged model counts, so that its error shows."""
    with suppress(OSError), (folder / models.MANIFEST).open("rb") as file:
        start = file.read(256)
        return b'"format"' in start and b'"family"' in start
    return False


@lru_cache(maxsize=1024)
def _file_kind(path: str, stamp: str) -> str | None:
    """It is told by the names of its tables, so that a file with a mistake counts too."""
    with suppress(SimlogError, OSError):
        if Path(path).is_file() and Path(path).stat().st_size <= _MAX_FILE_BYTES:
            text, _ = decode_text(Path(path).read_bytes(), path)
            return next((kind for kind, table in _FILE_KINDS.items() if table.search(text)), None)
    return None


def links_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink()]


def is_inside(path: Path, roots: Sequence[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(root) for root in roots)


def require_inside(paths: Iterable[Path], roots: Sequence[Path]) -> None:
    for path in paths:
        if not is_inside(path, roots):
            raise NotFoundError(
                f"{path} leads out of the folders that the viewer was given.",
                "Copy it in, or name the folder that it leads to after `simlog view`.",
            )
