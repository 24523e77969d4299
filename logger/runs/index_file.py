"""The index of a logs folder on disk: a ZIP file with each column as JSON, and so checksummed."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from simlog.logger.fs.atomic import replacing
from simlog.logger.runs import rows, versions
from simlog.logger.store.manifests import TRASH
from simlog.schemas import mapping, run, state

NAME = f".index-{os.getuid()}" if hasattr(os, "getuid") else ".index"
"""Each user has their own, since they may not be allowed to read the same runs."""

Columns = dict[str, list[Any]]


class IndexFile:
    """All that is read through one of these comes from the same version of the file."""

    def __init__(self, logs: Path) -> None:
        self._path = logs / NAME
        self._zip: ZipFile | None = None
        self._read: Columns = {}

    def read(self, names: Collection[str]) -> Columns:
        """These columns. All are empty if the index is missing, damaged or another simlog's."""
        try:
            self._zip = self._zip or ZipFile(self._path)
            if self._zip.comment == _code_stamp():
                for name in set(names) - self._read.keys():
                    self._read[name] = json.loads(self._zip.read(name))
                return {name: self._read[name] for name in names}
        except Exception:  # Damage makes zipfile raise errors of many kinds.
            pass
        return {name: [] for name in names}

    def close(self) -> None:
        if self._zip is not None:
            self._zip.close()

    def write(self, columns: Columns) -> None:
        """Where the folder is read-only or full, the runs are read again the next time."""
        if self._path.parent.parent.name == TRASH:  # Its folders go once they are empty.
            return
        with suppress(OSError), replacing(self._path) as temporary:
            temporary.touch(0o600)
            with ZipFile(temporary, "w") as archive:
                archive.comment = _code_stamp()
                for name, values in columns.items():
                    with TextIOWrapper(archive.open(name, "w", force_zip64=True), "ascii") as file:
                        json.dump(values, file)


def _code_stamp() -> bytes:
    """It changes with the code that makes rows, as in any upgrade."""
    files = (Path(str(module.__file__)).stat() for module in (rows, versions, mapping, run, state))
    return repr([(stat.st_size, stat.st_mtime_ns) for stat in files]).encode()
