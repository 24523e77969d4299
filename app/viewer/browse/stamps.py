"""Stamps: texts that change whenever files do. Each cache is keyed by those of what it read."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

import xxhash

from simlog.logger.store.journal import journal_parts, journal_path
from simlog.logger.store.parts import HasFolder, part_path


class _Parted(HasFolder, Protocol):
    @property
    def parts(self) -> Iterable[int]: ...


def file_stamp(path: str | os.PathLike[str]) -> str:
    """It is empty for a missing file."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{stat.st_ino}.{stat.st_mtime_ns}.{stat.st_size}"


def files_stamp(paths: Iterable[str | os.PathLike[str]]) -> str:
    return xxhash.xxh3_64_hexdigest(" ".join(map(file_stamp, paths)).encode())


def folder_stamp(folder: Path) -> str:
    """Of a dataset or model. Its locks and temporary files are hidden, and do not count."""
    return files_stamp(sorted(_visible_files(folder)))


def _visible_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent}{os.sep}{name}" for name in files if not name.startswith("."))


def part_paths(folder: Path, streams: Mapping[str, _Parted]) -> list[Path]:
    """The Parquet files that a run's manifest lists."""
    return [part_path(folder, info, part) for info in streams.values() for part in info.parts]


def journal_stamp(folder: Path) -> str:
    return files_stamp(journal_path(folder, part) for part in journal_parts(folder))
