"""The folders that the viewer was given. A request names things in them, and never a path."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from simlog.logger.runs.catalog import is_run
from simlog.logger.store import manifests as runs
from simlog.logger.store.parts import part_path
from simlog.logger.store.reader import RunReader
from simlog.scenarios.grid.cells import PRESETS, load_grid
from simlog.schemas import dataset as datasets
from simlog.schemas.errors import SimlogError, UsageError
from simlog.trainers import folder as models
from simlog.viewer.browse.catalog import Catalog
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.loader import Traces
from simlog.viewer.browse.open_run import Shelf

_KINDS = {datasets.MANIFEST: "datasets", models.MANIFEST: "models"}
_SKIPPED = {"node_modules", "site-packages", "__pycache__"}
_DEPTH = 3
_MOST_FOLDERS = 2000
_MOST_GRID_BYTES = 2**20


class NotFoundError(SimlogError):
    """A request names what the viewer does not hold."""


class Folders:
    """`more` are datasets, models, grid files, or folders to look for them in."""

    def __init__(self, logs: str | Path, more: Sequence[str | Path] = ()) -> None:
        self.logs = Path(logs).resolve()
        if self.logs.is_file():
            raise UsageError(f"{logs} is a file.", "Name the folder of runs with --logs.")
        for path in more:
            if not Path(path).exists():
                raise UsageError(
                    f"{path} does not exist.", "Name a dataset, model, grid or folder."
                )
            if Path(path).is_file():
                load_grid(path)
        self._given = [Path(path).resolve() for path in more]
        self._beside = Path(logs).absolute().parent.resolve()
        self.catalog = Catalog(self.logs, lambda path: _lies_in(path, [self.logs, *self._given]))
        self._shelf = Shelf(self._vet)
        self._found: dict[str, dict[str, Path]] = {}
        self._due = 0.0

    def run_folder(self, run_id: str) -> Path:
        folder = self.logs / run_id
        with suppress(OSError, ValueError):
            if folder.parent == self.logs and folder.name == run_id and is_run(folder):
                confine([folder, folder / runs.MANIFEST], [self.logs, *self._given])
                return folder
        raise NotFoundError(f'{self.logs} has no run "{run_id}".', "Name its folder with --logs.")

    def traces(self, run_id: str) -> Traces:
        return self._shelf.open(self.run_folder(run_id))

    def reader(self, run_id: str) -> RunReader:
        """For one look at a run that need not stay open."""
        reader = RunReader(self.run_folder(run_id))
        self._vet(reader)
        return reader

    def _vet(self, reader: RunReader) -> None:
        folder, streams = reader.folder, reader.manifest.streams.values()
        parts = [part_path(folder, info, part) for info in streams for part in info.parts]
        confine([*parts, *_links(folder)], [self.logs, *self._given])

    def found(self) -> dict[str, dict[str, Path]]:
        """Datasets, models and grids, each by name."""
        if time.monotonic() >= self._due:
            began = time.monotonic()
            found: dict[str, dict[str, Path]] = {"datasets": {}, "models": {}, "grids": {}}
            for root in (*self._given, self._beside):
                for kind, path in self._search(root):
                    if path not in found[kind].values():
                        found[kind][self._name(path)] = path
            for path in sorted(PRESETS.glob("*.toml"), key=lambda path: path.stem):
                found["grids"].setdefault(path.stem, path)
            now = time.monotonic()
            self._found, self._due = found, now + max(0.5, 30 * (now - began))
        return self._found

    def _name(self, path: Path) -> str:
        inside = path != self._beside and path.is_relative_to(self._beside)
        return (path.relative_to(self._beside) if inside else path).as_posix()

    def _search(self, root: Path) -> Iterable[tuple[str, Path]]:
        """Nearest first. Links are not followed."""
        if root.is_file():
            yield "grids", root
        queue = [(root, 0)]
        for folder, depth in queue:
            try:
                with os.scandir(folder) as listed:
                    items = {item.name: item for item in listed if not item.is_symlink()}
            except OSError:
                continue
            if kinds := [kind for n, kind in _KINDS.items() if n in items and _is_ours(folder / n)]:
                yield kinds[0], folder
                continue
            for name, item in sorted(items.items()):
                if name.endswith(".toml") and depth < 2 and _is_grid(item.path, file_stamp(item)):
                    yield "grids", Path(item)
                skipped = name[0] == "." or name in _SKIPPED or item.path == str(self.logs)
                deeper = depth < _DEPTH and len(queue) < _MOST_FOLDERS and item.is_dir()
                if deeper and not skipped and not file_stamp(Path(item, runs.MANIFEST)):
                    queue.append((Path(item), depth + 1))

    def path(self, kind: str, name: str) -> Path:
        if (path := self.found()[kind].get(name)) is None:
            raise NotFoundError(
                f'"{name}" is not among the {kind} here.', "Name its folder after `simlog view`."
            )
        confine([path, *_links(path)], [path])
        return path

    def name_of(self, kind: str, path: object) -> str | None:
        """The name of what a manifest refers to by its path, if the viewer holds it."""
        return next((name for name, own in self.found()[kind].items() if str(own) == path), None)


def _is_ours(path: Path) -> bool:
    """Other programs write a `model.json` or a `dataset.json` too."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(256)
        return b'"format"' in start and (b'"rate_hz"' in start or b'"family"' in start)
    return False


@lru_cache(maxsize=1024)
def _is_grid(path: str, stamp: str) -> bool:
    with suppress(SimlogError, OSError):
        if Path(path).is_file() and Path(path).stat().st_size <= _MOST_GRID_BYTES:
            grid = load_grid(path)
            return bool(grid.cases or grid.vary.values)
    return False


def _links(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink()]


def _lies_in(path: Path, roots: Sequence[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(root) for root in roots)


def confine(paths: Iterable[Path], roots: Sequence[Path]) -> None:
    for path in paths:
        if not _lies_in(path, roots):
            raise NotFoundError(
                f"{path} leads out of the folders that the viewer was given.",
                "Copy it in, or name the folder that it leads to after `simlog view`.",
            )
