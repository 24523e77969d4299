"""A dataset's folder, which one build at a time replaces as a whole."""

import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.fs import swap
from simlog.logger.fs.atomic import disk_errors, sync_tree
from simlog.logger.fs.locks import clear_abandoned, name_lock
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


def _irreplaceable(folder: Path, runs: Collection[str]) -> str | None:
    """Why a build would lose something of the dataset there. A damaged one has nothing to lose."""
    with suppress(OSError, ValueError):
        earlier = DatasetManifest.model_validate_json((folder / MANIFEST).read_bytes())
        if not any(run.id in runs for run in earlier.runs):
            return "the dataset there is from other runs than those in the logs folder"
        if earlier.card_crc not in (None, zlib.crc32((folder / CARD).read_bytes())):
            return f"its {CARD} has been edited"
    return None


@contextmanager
def replacing_dataset(out: Path, runs: Collection[str], force: bool) -> Iterator[tuple[Path, Path]]:
    """Yield a folder to build in, which becomes `out` on success, and one for scratch files.

    `runs` are the ids in the logs folder. What they cannot give again takes `force`.
    """
    target = out.resolve()
    if target == Path.cwd() or target in Path.cwd().parents:
        raise SimlogError(f"{out} holds the current folder.", "Name a folder of its own in --out.")
    if os.path.ismount(target):
        raise SimlogError(f"{out} is the top of a disk.", "Name a folder inside it in --out.")
    work = target.with_name(f".{target.name}.building")
    with disk_errors(out, "Any earlier dataset there is unchanged."):
        target.parent.mkdir(parents=True, exist_ok=True)
        with name_lock(target, wait_s=1) as free:
            if not free:
                raise SimlogError(f"{out}: another process is building there.", "Wait for it.")
            swap.finish_swap(target, _OURS)
            taken = target.is_file() or (target.exists() and any(target.iterdir()))
            if taken and not is_dataset(target):
                raise SimlogError(
                    f"{out} exists, and is not a dataset.", "Name a new or empty folder."
                )
            if taken and not force and (loss := _irreplaceable(target, runs)):
                raise SimlogError(
                    f"{out}: {loss}.", "Name a new folder, or replace it with --force."
                )
            clear_abandoned(target.parent)
            shutil.rmtree(work, ignore_errors=True)
            try:
                (built := work / "dataset").mkdir(parents=True)
                yield built, work
                sync_tree(built)
                swap.swap(built, target, _OURS)
            finally:
                shutil.rmtree(work, ignore_errors=True)
