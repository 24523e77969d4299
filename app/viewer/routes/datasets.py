"""The routes of the Datasets view."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.dataset.loading import Dataset
from simlog.viewer.browse.stamps import file_stamp, folder_stamp
from simlog.viewer.browse.workspace import Workspace, require_inside


def _open(folder: Path) -> Dataset:
    """Raises if a file of a split is missing or cut short."""
    dataset = Dataset(folder)
    for split, info in dataset.manifest.splits.items():
        require_inside((folder / name for name in info.files), [folder])
        dataset.files(split)
    return dataset


def describe(workspace: Workspace, name: str) -> dict[str, Any]:
    folder = workspace.path("datasets", name)
    stamp, manifest = folder_stamp(folder), _open(folder).manifest
    dropped: Counter[str] = Counter()
    for run in manifest.runs:
        dropped.update(run.dropped)
    return manifest.model_dump(mode="json", exclude={"runs", "recipe", "left_out"}) | {
        "stamp": stamp,
        "dropped": dropped,
        "left_out": [
            one.model_dump() | workspace.catalog.naming(one.id) for one in manifest.left_out
        ],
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

    return distributions(_open(folder))


def spread(workspace: Workspace, name: str) -> dict[str, Any]:
    folder = workspace.path("datasets", name)
    return _distributions(folder, folder_stamp(folder))


def contact_sheet(workspace: Workspace, name: str, v: str = "") -> bytes:
    """The page changes `v` so that the browser loads a new sheet."""
    return (workspace.path("datasets", name) / CONTACT_SHEET).read_bytes()
