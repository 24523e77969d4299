"""Copying one folder to object storage, which has no rename: its index says when it is whole."""

import re
from itertools import accumulate
from pathlib import Path

from simlog.logger.remote.files import (
    OWN_FILES,
    checksum,
    each,
    first_conflict,
    index_of,
    refuse_conflict,
)
from simlog.logger.remote.place import Remote
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.transfer import Kind


def upload(
    folder: Path, kind: Kind, remote: Remote, force: bool, progress: Progress = quiet
) -> int:
    """Returns the bytes that were sent. With `force`, every file there is read back."""
    new, old, sizes = index_of(folder, kind), remote.index(), remote.sizes()
    if (old.kind != kind) if old else sizes:
        raise SimlogError(f"{remote} exists, and is not a {kind}.", "Name a new or empty place.")
    listed = old.files if old else {}
    trusted = listed if old and old.complete else {}
    conflict = first_conflict(new.files, trusted)
    refuse_conflict(remote, conflict, force)
    adds_only = bool(trusted) and not conflict
    both = new.model_copy(update={"files": listed | new.files})
    if not adds_only:
        remote.write_index(both.model_copy(update={"complete": False}))

    def is_there(name: str) -> bool:
        return checksum((remote / name).blocks(both.files[name].size)) == both.files[name]

    def send(name: str) -> int:
        wanted = new.files[name]
        is_trusted = trusted.get(name) == wanted and not force
        if sizes.get(name) == wanted.size and (is_trusted or is_there(name)):
            return 0
        (remote / name).upload(folder / name)
        if not is_there(name):
            raise SimlogError(
                f"{remote / name} does not read back as {folder / name} was at the start.",
                "Let any command that changes it end, and push again.",
            )
        return wanted.size

    ends = list(accumulate(file.size for file in new.files.values()))
    sent = each(
        send, [*new.files], remote.stop, lambda n: progress("Pushing", ends[n - 1], ends[-1])
    )
    if not adds_only:
        for name in listed.keys() - new.files.keys():
            if re.fullmatch(OWN_FILES[kind], name) or not is_there(name):
                del both.files[name]
                if name in sizes:
                    (remote / name).delete()
    if both != old:
        remote.write_index(both)
    return sum(sent)
