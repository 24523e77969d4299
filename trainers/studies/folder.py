"""What the studies share: a folder that can be resumed, and Markdown tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, writing
from simlog.logger.fs.outputs import refuse_foreign_folder
from simlog.schemas.errors import SimlogError

_MARKER = ".simlog-study"


def claim_study(folder: Path, subject: str) -> None:
    """Make `folder` that of the studies of a subject. One that holds anything else is refused."""
    marker = folder / _MARKER
    with disk_errors(folder):
        if not marker.exists():
            refuse_foreign_folder(folder, "study")
        elif (held := marker.read_text("utf-8")) not in ("", subject):
            raise SimlogError(f"{folder} holds a study of {held}.", "Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        marker.write_text(subject, "utf-8")


def write_text(path: Path, text: str) -> None:
    with writing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    rule = ["---"] * left + ["--:"] * (len(headers) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, rule, *rows))
