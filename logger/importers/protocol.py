"""What an importer is.

To add a format, write one file or folder beside this one, and list its importer in
`formats.IMPORTERS`. A format of single files subclasses `FileImporter`, as `motec.py` does.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.runs.staged import StagedRun
from simlog.logger.workers import Workers
from simlog.schemas.errors import DiskError, SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RunManifest
from simlog.schemas.userfiles import read_text

MAX_SECONDS = 4e9
"""Two times within this still differ by less than int64 nanoseconds hold."""


@dataclass
class SourceFiles:
    """The files of one recording, which become one run."""

    path: Path
    """The folder or file that messages name."""
    files: Sequence[Path]
    """The files whose content, in this order, makes the run's id."""


@dataclass(frozen=True)
class DbcFile:
    """The definitions of CAN messages, as given to `--dbc`."""

    name: str
    text: str
    bus: str | None = None
    """The one bus that it describes, or None for every bus."""

    @staticmethod
    def read(given: Path) -> "DbcFile":
        """`given` is `FILE`, or `BUS=FILE`."""
        bus, _, rest = str(given).partition("=")
        if bus and rest and not given.exists():
            return DbcFile(Path(rest).name, read_text(Path(rest).expanduser()), bus)
        return DbcFile(given.name, read_text(given))


@dataclass(frozen=True)
class ImportContext:
    """What an importer is given besides the recording."""

    mapping: Mapping | None
    """The user's. The staged run applies it; an importer may read it to find its time column."""
    msg_paths: Sequence[Path]
    progress: Callable[[float], None] = quiet
    """Takes the fraction of the recording that has been read."""
    stored: RunManifest | None = None
    """The run that this import will replace."""
    dbc: Sequence[DbcFile] = ()
    worker: Workers = field(default_factory=lambda: Workers(1))
    """A process for a library that a damaged file can crash. It starts when it is first used."""

    @property
    def dbc_digest(self) -> str:
        """Changes with what the DBC files hold, and not with their names or order."""
        contents = sorted({f"{file.bus}={file.text}" for file in self.dbc})
        return xxhash.xxh3_64_hexdigest("\0".join(contents).encode()) if contents else ""

    def brings_other_dbc(self, stored: RunManifest) -> bool:
        return bool(self.dbc) and stored.details.get("dbc") != self.dbc_digest

    def reporting_to(self, progress: Progress, recording: SourceFiles) -> "ImportContext":
        stage = f"Importing {recording.path.name}"
        return replace(self, progress=lambda fraction: progress(stage, fraction, 1))


Files = TypeVar("Files", bound=SourceFiles)


class Importer(Protocol[Files]):
    source: str
    """The `source` of its runs, and the start of their ids."""
    description: str
    """The files that it reads, as an error message lists them."""

    def find(self, files: Sequence[Path], whole_folder: bool) -> Sequence[Files]:
        """Its recordings among files of one folder: all of them, or those that a user named."""

    def fill(self, recording: Files, staged: StagedRun, context: ImportContext) -> None:
        """Write the streams, and set the manifest's mapping, status, notes and tags."""

    def can_improve(self, recording: Files, stored: RunManifest, context: ImportContext) -> bool:
        """Whether importing a stored recording again may give a better run."""
        return False


class FileImporter(Importer[SourceFiles]):
    """Takes each file whose name has one of `endings` as a recording."""

    endings: tuple[str, ...]

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[SourceFiles]:
        matching = (path for path in files if path.name.lower().endswith(self.endings))
        return [SourceFiles(path, [path]) for path in matching]


def first_bytes(path: Path) -> bytes:
    """Enough of a file's start to hold any format's magic number."""
    with path.open("rb") as file:
        return file.read(16)


def nanoseconds(seconds: NDArray[Any]) -> pa.Array:
    """Times for a clock's column, null where they are no numbers or out of range."""
    seconds = np.asarray(seconds, np.float64)
    valid = np.abs(seconds) < MAX_SECONDS
    return from_numpy(np.rint(np.where(valid, seconds, 0) * 1e9).astype(np.int64), valid)


@contextmanager
def silenced(library: str) -> Iterator[None]:
    """Keep a library from logging to the terminal. Importers report through notes and errors."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a note."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def error_with_path(path: Path, error: SimlogError | OSError) -> SimlogError:
    """The error, as a SimlogError whose message names the file."""
    if isinstance(error, OSError):
        problem = f"{error.filename or path}: {error.strerror or error}."
        return SimlogError(problem, "Check the path, its rights and the disk.")
    if isinstance(error, DiskError) or error.problem.startswith(str(path)):
        return error
    return type(error)(f"{path}: {error.problem}", error.remedy)
