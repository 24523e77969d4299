"""A dataset's folder, which one build at a time replaces as a whole."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter
from zlib_ng import zlib_ng

from simlog.logger.fs import swap
from simlog.logger.fs.atomic import disk_errors, replacing, sync_tree
from simlog.logger.fs.blocks import file_blocks
from simlog.logger.fs.locks import name_lock, scratch_folder
from simlog.logger.fs.outputs import holds_current_folder, refuse_foreign_folder, refuse_loss
from simlog.schemas.dataset import BUILT_FILES, DATASET_FILES, MANIFEST, DatasetManifest, is_dataset
from simlog.schemas.errors import SimlogError

CARD = "README.md"
FINGERPRINTS = "fingerprints.arrow"
CHECKSUMS = "checksums.json"


def finish_swap(out: Path) -> None:
    """Put a dataset back that is, or was, being replaced."""
    swap.await_swap(out, DATASET_FILES)


def file_crc(path: Path) -> int:
    crc = 0
    for block in file_blocks(path):
        crc = zlib_ng.crc32(block, crc)
    return crc


def add_checksums(folder: Path, files: Mapping[str, Path]) -> None:
    """Record the CRC-32 of files that simlog wrote, by their names in the dataset."""
    crcs = (_checksums(folder) or {}) | {name: file_crc(path) for name, path in files.items()}
    with replacing(folder / CHECKSUMS) as temporary:
        temporary.write_bytes(json.dumps(crcs, indent=1).encode() + b"\n")


def _checksums(folder: Path) -> dict[str, int] | None:
    path = folder / CHECKSUMS
    return TypeAdapter(dict[str, int]).validate_json(path.read_bytes()) if path.exists() else None


def _built_files(folder: Path) -> dict[str, Path]:
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {name: path for name, path in paths.items() if re.fullmatch(BUILT_FILES, name)}


def _loss(folder: Path, readable_runs: Collection[str]) -> str | None:
    """What the dataset in `folder` has that a build from these runs could not give again."""
    try:
        earlier = DatasetManifest.model_validate_json((folder / MANIFEST).read_bytes())
        crcs = _checksums(folder)
    except (OSError, ValueError):
        return f"holds a dataset whose {MANIFEST} or {CHECKSUMS} cannot be read"
    if gone := [run.id for run in earlier.runs if run.id not in readable_runs]:
        return f"holds rows of run {gone[0]}, which is damaged or missing in the logs folder"
    files = _built_files(folder)
    if crcs is None:  # Optional in format 1, which then has the card's checksum at most.
        crcs = {} if earlier.card_crc is None else {CARD: earlier.card_crc}
        files = {name: path for name, path in files.items() if name in crcs}
    for name, path in files.items():
        if not path.is_file() or file_crc(path) != crcs.get(name):
            return f"holds a dataset whose {name} has changed since it was built"
    return None


def refuse_dataset_loss(out: Path, readable_runs: Collection[str], force: bool) -> None:
    """A dataset that is unedited, and that these runs could give again, is no loss."""
    if not force and is_dataset(out):
        refuse_loss(out, _loss(out, readable_runs), force)


@contextmanager
def replacing_dataset(out: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a folder to build in, which becomes `out` on success, and one for scratch files."""
    target = out.resolve()
    if holds_current_folder(out):
        raise SimlogError(f"{out} holds the current folder.", "Name a folder of its own in --out.")
    if os.path.ismount(target):
        raise SimlogError(f"{out} is the top of a disk.", "Name a folder inside it in --out.")
    with disk_errors(out, "Any earlier dataset there is unchanged."):
        target.parent.mkdir(parents=True, exist_ok=True)
        with name_lock(target, wait_s=1) as free:
            if not free:
                raise SimlogError(f"{out}: another process is building there.", "Wait for it.")
            swap.finish_swap(target, DATASET_FILES)
            if not is_dataset(target):
                refuse_foreign_folder(out, "dataset")
            with scratch_folder(target.parent) as work:
                (built := work / "dataset").mkdir()
                yield built, work
                add_checksums(built, _built_files(built))
                sync_tree(built)
                swap.swap(built, target, DATASET_FILES)
