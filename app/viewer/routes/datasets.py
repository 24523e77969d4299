"""The routes of the Datasets view."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.dataset import MANIFEST
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import Workspace, require_inside


def describe(workspace: Workspace, name: str) -> dict[str, Any]:
    folder = workspace.path("datasets", name)
    manifest = Dataset(folder).manifest
    dropped: Counter[str] = Counter()
    for run in manifest.runs:
        dropped.update(run.dropped)
    return manifest.model_dump(mode="json", exclude={"runs", "recipe"}) | {
        "dropped": dropped,
        "sheet": file_stamp(folder / CONTACT_SHEET),
        "shares": [
            {"split": share.split, "rows": share.rows, "tags": run.tags | share.tags}
            for run in manifest.runs
            for share in run.shares
        ],
    }


@lru_cache(maxsize=8)
def _distributions(folder: Path, stamp: str) -> dict[str, Any]:
    from simlog.viewer.browse.distributions import distributions

    dataset = Dataset(folder)
    splits = dataset.manifest.splits.values()
    require_inside((folder / name for split in splits for name in split.files), [folder])
    return distributions(dataset)


def spread(workspace: Workspace, name: str) -> dict[str, Any]:
    folder = workspace.path("datasets", name)
    return _distributions(folder, file_stamp(folder / MANIFEST))


def contact_sheet(workspace: Workspace, name: str, v: str = "") -> bytes:
    """The page changes `v` so that the browser loads a new sheet."""
    return (workspace.path("datasets", name) / CONTACT_SHEET).read_bytes()
