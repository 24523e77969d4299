"""What the importers of one-file formats share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simlog.logger.importers.protocol import Job
from simlog.schemas.run import RunManifest


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def files(self) -> tuple[Path]:
        return (self.path,)


class FileImporter:
    """Finds files by their ending. Reading one again gives nothing new."""

    endings: tuple[str, ...]

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[File]:
        return [File(path) for path in files if path.name.lower().endswith(self.endings)]

    def can_improve(self, recording: File, stored: RunManifest, job: Job, /) -> bool:
        return False
