"""Which files of a folder are copied, their checksums, and working on several at once."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from simlog.logger.fs.blocks import file_blocks
from simlog.logger.store.manifests import MANIFEST, RUN_FILES
from simlog.schemas import dataset, model
from simlog.schemas.errors import SimlogError
from simlog.schemas.transfer import INDEX, FileSum, Index, Kind
from simlog.schemas.userfiles import describe_invalid

MANIFESTS: dict[Kind, str] = {"run": MANIFEST, "dataset": dataset.MANIFEST, "model": model.MANIFEST}
OWN_FILES: dict[Kind, str] = {
    "run": RUN_FILES,
    "dataset": dataset.DATASET_FILES,
    "model": model.MODEL_FILES,
}
"""What goes when a copy is replaced. Any other file there is the user's, and stays."""
_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def kind_of(folder: Path) -> Kind | None:
    return next((kind for kind, name in MANIFESTS.items() if (folder / name).is_file()), None)


def checksum(blocks: Iterable[bytes]) -> FileSum:
    digest, size = hashlib.sha256(), 0
    for block in blocks:
        digest.update(block)
        size += len(block)
    return FileSum(size=size, sha256=digest.hexdigest())


def index_of(folder: Path, kind: Kind) -> Index:
    """All but hidden files and `cache/`. A user's own notes in the folder are copied too."""
    files = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        ours = {"cache", INDEX} if parent == str(folder) else set()
        folders[:] = [name for name in folders if name[0] != "." and name not in ours]
        for path in (Path(parent, name) for name in names if name[0] != "." and name not in ours):
            if path.is_file():
                files[path.relative_to(folder).as_posix()] = checksum(file_blocks(path))
    try:
        return Index(kind=kind, files=dict(sorted(files.items())))
    except ValidationError as error:
        raise SimlogError(f"{folder}: {describe_invalid(error)}", "Rename that file.") from None


def first_conflict(new: Mapping[str, FileSum], old: Mapping[str, FileSum]) -> str | None:
    """A file that both have, with different content."""
    return next((name for name in new if old.get(name, new[name]) != new[name]), None)


def refuse_conflict(place: object, name: str | None, force: bool) -> None:
    if name and not force:
        raise SimlogError(
            f"{place} has another {name}, so it was left as it is.", "--force replaces that copy."
        )


def each(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    stop: threading.Event,
    report: Callable[[int], None] = lambda _: None,
) -> list[Result]:
    """Results in order. A request mostly waits, so there are more threads than cores.

    `report` gets the count of those that are done. Ctrl+C sets `stop`, for the threads to end.
    """
    results = []
    pool = ThreadPoolExecutor(_THREADS, "simlog-transfer")
    try:
        for result in pool.map(work, items):
            results.append(result)
            report(len(results))
    except KeyboardInterrupt:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return results
