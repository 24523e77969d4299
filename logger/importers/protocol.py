"""What an importer is. To add a format, write one and list it in `importing.importers`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

from simlog.logger.runs.staged import StagedRun
from simlog.schemas.mapping import Mapping
from simlog.schemas.progress import Progress
from simlog.schemas.run import RunManifest


class Recording(Protocol):
    """The files that become one run."""

    @property
    def path(self) -> Path:
        """The folder or file that messages name."""

    @property
    def files(self) -> Sequence[Path]:
        """The files whose content, in this order, makes the run's id."""


@dataclass(frozen=True)
class Job:
    """What an importer is told besides the recording."""

    mapping: Mapping | None
    """The user's. The staged run applies it; an importer may read it to find its time column."""
    msg_paths: Sequence[Path]
    progress: Callable[[float], None]
    """Takes the share of the recording that has been read."""
    stored: RunManifest | None = None
    """The run that this import will replace."""

    def telling(self, progress: Progress, recording: Recording) -> "Job":
        return replace(
            self, progress=lambda share: progress(f"Importing {recording.path.name}", share, 1)
        )


Found = TypeVar("Found", bound=Recording)


class Importer(Protocol[Found]):
    source: str
    """The `source` of its runs, and the start of their ids."""
    reads: str
    """What it reads, in words for an error message."""

    def find(self, files: Sequence[Path], whole_folder: bool) -> Sequence[Found]:
        """Its recordings among files of one folder: all of them, or those that a user named."""

    def fill(self, recording: Found, staged: StagedRun, job: Job, /) -> None:
        """Write the streams, and set the manifest's mapping, status, notes and tags."""

    def can_improve(self, recording: Found, stored: RunManifest, job: Job, /) -> bool:
        """Whether reading a stored recording again with this job may give a better run."""
