"""Traces of a long run in its `cache/levels`, as arrays that are mapped and never read whole."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from simlog.logger.fs.atomic import replacing
from simlog.schemas.run import RunManifest
from simlog.viewer.browse.decimation import Moments, Trace

_FORMAT = 2
_SPARE_BYTES = 2 * 2**30
"""A disk with less room than this is left to the recorder."""


def samples_key(manifest: RunManifest) -> str:
    """Changes with whatever changes a channel. Tags, marks and waivers do not."""
    shaping = manifest.model_dump_json(include={"created", "streams", "time", "mapping"})
    return xxhash.xxh3_64_hexdigest(f"{_FORMAT}{shaping}".encode())


class LevelCache:
    """A file that is missing, torn or unwritable only costs time."""

    def __init__(self, run_folder: Path, key: str) -> None:
        self._run_folder = run_folder
        self._folder = run_folder / "cache" / "levels" / key

    def _path(self, name: str, what: str) -> Path:
        return self._folder / f"{xxhash.xxh3_64_hexdigest(name.encode())}.{what}"

    def _mapped(self, name: str, what: str) -> NDArray[Any]:
        return np.asarray(np.load(self._path(name, f"{what}.npy"), mmap_mode="r"))

    def moments(self, name: str) -> Moments:
        return Moments(name, *(self._mapped(name, w) for w in ("time", "episodes", "gaps")))

    def load(self, name: str) -> Trace | None:
        with suppress(OSError, ValueError, EOFError):
            line, held = json.loads(self._path(name, "json").read_bytes())
            values, levels = self._mapped(name, "values"), self._mapped(name, "levels")
            return Trace(self.moments(line), values, levels, held)
        return None

    def outline(self) -> tuple[dict[int, tuple[int, int]], dict[str, Moments]] | None:
        with suppress(OSError, ValueError, EOFError):
            spans, lines = json.loads((self._folder / "outline.json").read_bytes())
            return {n: (a, b) for n, a, b in spans}, {name: self.moments(name) for name in lines}
        return None

    def save(
        self, spans: dict[int, tuple[int, int]], lines: dict[str, Moments], traces: dict[str, Trace]
    ) -> None:
        with suppress(OSError):
            needed = sum(2 * trace.values.nbytes for trace in traces.values())
            if shutil.disk_usage(self._run_folder).free < needed + _SPARE_BYTES:
                return
            for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
                folder.mkdir(exist_ok=True)  # Never the run's own, which may have been deleted.
            for stale in set(self._folder.parent.iterdir()) - {self._folder}:
                shutil.rmtree(stale, ignore_errors=True)
            for line in (*lines.values(), *(trace.moments for trace in traces.values())):
                try:
                    self.moments(line.name)
                except (OSError, ValueError, EOFError):
                    self._write(line.name, time=line.time, episodes=line.episodes, gaps=line.gaps)
            for name, trace in traces.items():
                self._write(name, values=trace.values, levels=trace.levels)
                _write_json(self._path(name, "json"), [trace.moments.name, trace.held])
            outline = [[(number, *span) for number, span in spans.items()], list(lines)]
            _write_json(self._folder / "outline.json", outline)

    def _write(self, name: str, **arrays: NDArray[Any]) -> None:
        for what, array in arrays.items():
            with replacing(self._path(name, f"{what}.npy")) as path, path.open("wb") as file:
                np.save(file, array)


def _write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value), "utf-8")
