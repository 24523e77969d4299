"""Backing up the user's game settings, and restoring them however the sweep ends.

The originals are copied to disk before any is changed. A second process, the watchdog, waits for
the sweep to die, and then ends its game and restores them. After a power cut, the next sweep does.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from simlog.logger.bridges.assetto.detached import start_detached
from simlog.logger.bridges.assetto.install import GameFolders, find_game
from simlog.logger.fs.atomic import disk_errors, rename, replacing, sync_tree
from simlog.logger.fs.locks import try_lock
from simlog.schemas.errors import SimlogError

if TYPE_CHECKING:
    from filelock import BaseFileLock

BACKUP = "simlog-backup"
_INDEX = "files.json"
_EXIT_TIMEOUT_S = 10.0


def _lock(documents: Path, wait_s: float = 0) -> "BaseFileLock | None":
    return try_lock(documents / "simlog.lock", wait_s)


@contextmanager
def _exclusive_use(documents: Path) -> Iterator[None]:
    if (lock := _lock(documents, 1)) is None:
        raise SimlogError("another sweep or drive is using the game.", "Wait for it, or stop it.")
    try:
        yield
    finally:
        lock.release()


def _back_up(documents: Path, files: Iterable[Path]) -> None:
    folder = documents / BACKUP
    shutil.rmtree(folder, ignore_errors=True)  # Without its index, it was never relied on.
    folder.mkdir()
    existed = {str(file): file.exists() for file in files}
    for file in (Path(name) for name, present in existed.items() if present):
        shutil.copyfile(file, folder / file.name)
    sync_tree(folder)
    with replacing(folder / _INDEX) as temporary:
        temporary.write_text(json.dumps(existed, indent=1), "ascii")


def _restore(documents: Path, keep_present: bool = False) -> bool:
    """`keep_present` sets the present files aside, since the user may have changed them since."""
    folder = documents / BACKUP
    if not (folder / _INDEX).exists():
        return False
    aside = documents / f"simlog-replaced-{time.strftime('%Y%m%d-%H%M%S')}"
    for name, existed in json.loads((folder / _INDEX).read_text("ascii")).items():
        file = Path(name)
        if existed and file.exists() and file.read_bytes() == (folder / file.name).read_bytes():
            continue  # It may be read-only, which Windows does not let anything replace.
        if keep_present and file.exists():
            aside.mkdir(exist_ok=True)
            shutil.copyfile(file, aside / file.name)
        if existed:
            with replacing(file) as temporary:
                shutil.copyfile(folder / file.name, temporary)
        else:
            file.unlink(missing_ok=True)
    rename(folder / _INDEX, folder / "restored")
    shutil.rmtree(folder, ignore_errors=True)
    return True


def needs_restoring(folders: GameFolders) -> bool:
    """Whether a sweep that no longer runs has left the settings changed."""
    if not (folders.documents / BACKUP / _INDEX).exists():
        return False
    if lock := _lock(folders.documents):
        lock.release()
    return lock is not None


def restore_ac(game_dir: str | Path | None = None, documents: str | Path | None = None) -> bool:
    """Restore the game's settings that a power cut left changed. False if there are none.

    The files that it replaces are kept in `simlog-replaced-DATE`, beside the game's `cfg`.
    """
    folder = find_game(game_dir, documents).documents
    with disk_errors(folder), _exclusive_use(folder):
        return _restore(folder, keep_present=True)


@contextmanager
def borrowed(folders: GameFolders, files: Iterable[Path]) -> Iterator[Callable[[int], None]]:
    """Restore `files` after the block. Yields a function that takes the id of each game started."""
    documents = folders.documents
    with ExitStack() as cleanup:
        with disk_errors(documents):
            cleanup.enter_context(_exclusive_use(documents))
            _restore(documents, keep_present=True)
        watchdog = start_detached(__name__, documents)
        cleanup.callback(watchdog.communicate)
        pipe = watchdog.stdin
        assert pipe is not None

        def watch_game(pid: int) -> None:
            with suppress(OSError, psutil.Error):
                pipe.write(f"{pid} {psutil.Process(pid).create_time()!r}\n".encode())

        try:
            with disk_errors(documents):
                _back_up(documents, files)
            yield watch_game
        finally:
            with disk_errors(documents, f"Your settings are kept in {documents / BACKUP}."):
                _restore(documents)


def _watchdog(documents: Path) -> None:
    games = [line.split() for line in sys.stdin]  # Ends when the sweep does.
    for pid, started in games:  # First, since the game writes its settings as it exits.
        with suppress(psutil.Error):
            if (game := psutil.Process(int(pid))).create_time() == float(started):
                game.kill()
                game.wait(_EXIT_TIMEOUT_S)
    if (documents / BACKUP / _INDEX).exists() and (lock := _lock(documents, _EXIT_TIMEOUT_S)):
        _restore(documents)
        lock.release()


if __name__ == "__main__":
    _watchdog(Path(sys.argv[1]))
