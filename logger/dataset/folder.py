"""A dataset's folder, which one build at a time replaces as a whole."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from zlib_ng import zlib_ng

from simlog.logger.fs import swap
from simlog.logger.fs.atomic import disk_errors, sync_tree
from simlog.logger.fs.locks import name_lock, scratch_folder
from simlog.logger.fs.outputs import refuse_foreign_folder, refuse_loss
from simlog.schemas.dataset import MANIFEST, DatasetManifest, is_dataset
from simlog.schemas.errors import SimlogError

CARD = "README.md"
_OURS = (
    r"dataset\.json|README\.md|contact-sheet\.jpg|overview\.png|"
    r"(train|validation|test)/part-\d+\.parquet|cache/.*"
)


def finish_swap(out: Path) -> None:
    """Put a dataset back that is, or was, being replaced."""
    swap.await_swap(out, _OURS)


def file_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib_ng.crc32(block, crc)
    return crc


def _loss(folder: Path, runs: Collection[str]) -> str | None:
    """What the dataset in `folder` has that a build from these runs could not give again."""
    try:
        earlier = DatasetManifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return f"holds a dataset whose {MANIFEST} cannot be read"
    if gone := [run.id for run in earlier.runs if run.id not in runs]:
        return f"holds rows of run {gone[0]}, which the logs folder lacks"
    for name, crc in ({CARD: earlier.card_crc} | earlier.file_crcs).items():
        if crc is not None and (folder / name).is_file() and file_crc(folder / name) != crc:
            return f"holds a dataset whose {name} has changed since it was built"
    return None


@contextmanager
def replacing_dataset(out: Path, runs: Collection[str], force: bool) -> Iterator[tuple[Path, Path]]:
    """Yield a folder to build in, which becomes `out` on success, and one for scratch files.

    `runs` are the ids in the logs folder. A dataset that they could give again is no loss.
    """
    target = out.resolve()
    if target == Path.cwd() or target in Path.cwd().parents:
        raise SimlogError(f"{out} holds the current folder.", "Name a folder of its own in --out.")
    if os.path.ismount(target):
        raise SimlogError(f"{out} is the top of a disk.", "Name a folder inside it in --out.")
    with disk_errors(out, "Any earlier dataset there is unchanged."):
        target.parent.mkdir(parents=True, exist_ok=True)
        with name_lock(target, wait_s=1) as free:
            if not free:
                raise SimlogError(f"{out}: another process is building there.", "Wait for it.")
            swap.finish_swap(target, _OURS)
            if not is_dataset(target):
                refuse_foreign_folder(out, "dataset")
            else:
                refuse_loss(out, _loss(target, runs), force)
            with scratch_folder(target.parent) as work:
                (built := work / "dataset").mkdir()
                yield built, work
                sync_tree(built)
                swap.swap(built, target, _OURS)
