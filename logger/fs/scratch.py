"""Folders for work in progress, which the next user clears away if their owner was killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simlog.logger.fs.locks import temporary_name


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new hidden folder below `parent`, for the length of the block."""
    parent.mkdir(parents=True, exist_ok=True)
    with temporary_name(parent) as folder:
        folder.mkdir()
        yield folder
