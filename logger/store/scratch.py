"""Folders for work in progress, which the next user clears away if their owner was killed."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.store.manifests import try_lock


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder below `parent`. Its lock lies beside it, and is taken before it exists."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.iterdir():
        with suppress(OSError):
            if other.is_dir() and (dead := try_lock(other.with_suffix(".lock"))):
                shutil.rmtree(other, ignore_errors=True)
                dead.release()
                other.with_suffix(".lock").unlink()
    folder = parent / uuid.uuid4().hex[:16]
    lock = try_lock(folder.with_suffix(".lock"))
    assert lock is not None
    try:
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            folder.with_suffix(".lock").unlink()
