"""What the studies share: a folder that can be resumed, and Markdown tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from simlog.logger.store.atomic import disk_errors
from simlog.schemas.errors import SimlogError

_MARKER = ".simlog-study"


def claim_study(folder: Path) -> None:
    """Make `folder` a study's. One that holds anything else is refused."""
    with disk_errors(folder):
        taken = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
        if taken and not (folder / _MARKER).exists():
            raise SimlogError(f"{folder} exists, and is not a study.", "Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER).touch()


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    rule = ["---"] * left + ["--:"] * (len(headers) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, rule, *rows))
