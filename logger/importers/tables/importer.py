"""A table becomes a run: a CSV file or its kin, a workbook, or a Parquet file."""

from collections.abc import Sequence
from pathlib import Path

from simlog.logger.importers.protocol import Job
from simlog.logger.importers.single import File, FileImporter
from simlog.logger.importers.tables import workbook
from simlog.logger.importers.tables.known import recognise
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError

STREAM = "table"
_TEXT = (".csv", ".tsv", ".tab", ".vbo", ".lvm", ".csv.gz", ".tsv.gz", ".txt.gz")
_PERHAPS_TEXT = (".txt", ".dat", ".asc", ".log")
_HUGE_BYTES = 256 * 2**20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class TableImporter(FileImporter):
    source = "table"
    reads = "tables (.csv, .tsv, .txt, .vbo, .xlsx, .parquet)"
    endings = (*_TEXT, *_PERHAPS_TEXT, *workbook.ENDINGS, ".parquet", ".pq")

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[File]:
        found = super().find(files, whole_folder)
        return [each for each in found if not whole_folder or _is_data(each.path)]

    def fill(self, recording: File, staged: StagedRun, job: Job, /) -> None:
        from simlog.logger.importers.tables.storing import store_parquet, store_sheets, store_text

        path = recording.path
        staged.quick = path.stat().st_size > _HUGE_BYTES
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
            columns = {STREAM: store_parquet(path, STREAM, staged, job.progress)}
        elif magic in _WORKBOOKS:
            columns = store_sheets(path, STREAM, staged)
        else:
            columns = {STREAM: store_text(path, STREAM, staged, job.progress)}
        recognise(staged.manifest, columns, job.mapping)


def _is_data(path: Path) -> bool:
    """In a folder, notes and the lock files of open workbooks lie beside the logs."""
    if path.suffix.lower() not in _PERHAPS_TEXT:
        return not path.name.startswith("~$")
    from simlog.logger.importers.tables.delimited import Delimited

    try:
        layout = Delimited(path).layout
    except (SimlogError, OSError):
        return False
    return layout.named and layout.valued > max(1, len(layout.header) // 2)
