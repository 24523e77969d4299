"""A folder of pictures, as driving recorders keep them, becomes a stream of frames."""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from simlog.logger.importers.protocol import ImportContext, Importer, SourceFiles
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.run import Losses, RunManifest, StreamInfo

CAMERA = "camera"
_BATCH_BYTES = 16 * 2**20
_MAX_PICTURE_BYTES = 256 * 2**20
_TRAILER_BYTES = 1024  # Some writers pad a picture after its end marker.
_MARKERS = {b"\xff\xd8": b"\xff\xd9", b"\x89PNG": b"IEND"}  # How JPEG and PNG start and end


class PictureFolderImporter(Importer[SourceFiles]):
    """A recording is a folder. Its `files` are the lists of records that name the pictures."""

    def can_improve(
        self, recording: SourceFiles, stored: RunManifest, context: ImportContext
    ) -> bool:
        """Pictures that were missing may have arrived."""
        return bool(stored.details.get("missing_pictures"))


def file_name(path: object) -> str:
    """A path's last part. Recorders write absolute paths, which may hold a user's name."""
    return str(path).strip().replace("\\", "/").rpartition("/")[2]


def find_pictures(folders: Iterable[Path]) -> dict[str, str]:
    """Each file's path by its name in lower case."""
    entries = (entry for folder in folders for entry in os.scandir(folder))
    return {entry.name.lower(): entry.path for entry in entries if entry.is_file()}


def write_frames(
    staged: StagedRun,
    stream: str,
    rows: pa.Table,
    names: Sequence[str],
    pictures: dict[str, str],
    progress: Callable[[float], None],
) -> bool:
    """Store each row whose picture is intact, with that picture. Returns whether any was."""
    kept: list[int] = []
    images: list[bytes] = []
    size = stored = 0
    for row, name in enumerate(names):
        if (image := _read_intact(pictures.get(name.lower()))) is not None:
            kept.append(row)
            images.append(image)
            size += len(image)
        if kept and (size > _BATCH_BYTES or row == len(names) - 1):
            staged.declare(stream, StreamInfo(kind="frames"))
            frames = rows.take(kept).append_column("image", pa.array(images, pa.binary()))
            staged.write(stream, frames)
            stored, kept, images, size = stored + len(kept), [], [], 0
            progress((row + 1) / len(names))
    missing, manifest = len(names) - stored, staged.manifest
    if stored:
        staged.declare(stream).losses = Losses(causes={"missing or broken": missing})
    if missing and (stored or stream == CAMERA):
        manifest.details["missing_pictures"] = True
        manifest.notes.append(f"{missing:,} pictures of {stream} are missing, empty or cut short.")
    return bool(stored)


def _read_intact(path: str | None) -> bytes | None:
    if path is None:
        return None
    with io.FileIO(path) as file:
        data = file.readall() if os.fstat(file.fileno()).st_size <= _MAX_PICTURE_BYTES else b""
    for start, end in _MARKERS.items():
        if data.startswith(start) and end in data[-_TRAILER_BYTES:]:
            return data
    return None
