"""Copying one folder from object storage. It appears whole and verified, or not at all."""

import hashlib
import os
import re
import shutil
from itertools import accumulate
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, sync_tree
from simlog.logger.fs.blocks import file_blocks
from simlog.logger.fs.locks import is_locked, name_lock, scratch_folder
from simlog.logger.fs.outputs import holds_current_folder, refuse_foreign_folder
from simlog.logger.fs.swap import finish_swap, swap
from simlog.logger.remote.files import (
    OWN_FILES,
    checksum,
    each,
    first_conflict,
    index_of,
    kind_of,
    refuse_conflict,
)
from simlog.logger.remote.place import Remote, open_remote
from simlog.logger.store.manifests import LOCK
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.transfer import INDEX, FileSum, Index, Kind

_WAIT_S = 3600  # Several trainings that start together share one download.


def whole_index(remote: Remote) -> Index:
    if (index := remote.index()) is None:
        raise SimlogError(
            f"{remote} has no {INDEX}.", "Check the URL. Only `simlog push` writes such a copy."
        )
    if not index.complete:
        raise SimlogError(
            f"{remote}: its push has not finished.", "Wait for it, or run the same push again."
        )
    return index


def download(
    remote: Remote, index: Index, out: Path, force: bool, progress: Progress = quiet
) -> int | None:
    """Returns the bytes that were received, or None if `out` had every file already."""
    with disk_errors(out, "What has arrived is kept for the next try."):
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with name_lock(target, _WAIT_S) as free:
            if not free:
                raise SimlogError(f"{out}: another process is writing there.", "Wait for it.")
            finish_swap(target, OWN_FILES[index.kind])
            if kind_of(target) != index.kind:
                refuse_foreign_folder(out, index.kind)
            local = index_of(target, index.kind).files
            if index.files.items() <= local.items():
                return None
            conflict = first_conflict(index.files, local)
            refuse_conflict(out, conflict, force)
            _refuse_in_use(out)
            replaced = [
                *map(re.escape, index.files),
                *([OWN_FILES[index.kind]] if conflict else []),
            ]
            return _replace(remote, index, target, local, "|".join(replaced), progress)


def _refuse_in_use(out: Path) -> None:
    if holds_current_folder(out):
        raise SimlogError(f"{out} holds the current folder.", "Name a folder of its own.")
    if is_locked(out / LOCK):
        raise SimlogError(f"{out}: another process is writing there.", "Wait for it.")


def _replace(
    remote: Remote,
    index: Index,
    target: Path,
    local: dict[str, FileSum],
    replaced: str,
    progress: Progress,
) -> int:
    """Files arrive in a hidden folder that outlasts a break, each under its checksum."""
    arrived = target.with_name(f".{target.name}.pull")
    arrived.mkdir(exist_ok=True)
    have = {file.sha256: target / name for name, file in local.items()}
    lacking = {file.sha256: name for name, file in index.files.items() if file.sha256 not in have}
    names = list(lacking.values())
    ends = list(accumulate(index.files[name].size for name in names))

    def fetch(name: str) -> int:
        return _fetch(remote / name, index.files[name], arrived / index.files[name].sha256)

    received = each(fetch, names, remote.stop, lambda n: progress("Pulling", ends[n - 1], ends[-1]))
    with scratch_folder(target.parent) as built:
        linked = set()
        for name, file in index.files.items():
            (built / name).parent.mkdir(parents=True, exist_ok=True)
            source = have.get(file.sha256, arrived / file.sha256)
            # Two names must not share a file, or an edit of one would change both.
            is_alone = source not in linked and source in (target / name, arrived / file.sha256)
            _place(source, built / name, link=is_alone)
            linked.add(source)
        sync_tree(built)
        swap(built, target, replaced)
    shutil.rmtree(arrived)
    return sum(received)


def _place(source: Path, target: Path, link: bool) -> None:
    if link:
        try:
            os.link(source, target)
            return
        except OSError:  # FAT and many network mounts have no links.
            pass
    shutil.copyfile(source, target)


def _fetch(remote: Remote, wanted: FileSum, path: Path) -> int:
    """Go on from the bytes that an earlier try left. If those were wrong, start again."""
    received = 0
    for start in dict.fromkeys([min(path.stat().st_size, wanted.size) if path.exists() else 0, 0]):
        with path.open("ab") as file:
            file.truncate(start)
            received += sum(map(file.write, remote.blocks(wanted.size, start)))
        if checksum(file_blocks(path)) == wanted:
            return received
    path.unlink()
    raise SimlogError(
        f"{remote} is missing or damaged, or is being pushed again.",
        "Try again. If that fails, push it again with --force.",
    )


def cached(url: str, kind: Kind) -> Path:
    """A copy in the user's cache folder, made equal to what is at `url` now."""
    from platformdirs import user_cache_path

    remote = open_remote(url)
    index = whole_index(remote)
    if index.kind != kind:
        raise SimlogError(f"{remote} holds a {index.kind}, and not a {kind}.", "Check the URL.")
    name = re.sub(r"[^\w-]", "_", remote.name)[:40]
    folder = user_cache_path("simlog") / "pulled" / hashlib.sha256(url.encode()).hexdigest()[:16]
    download(remote, index, folder / name, force=True)
    return folder / name
