"""The routes of the Datasets view."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.dataset import MANIFEST
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import require_inside
from simlog.viewer.routes.queries import NameQuery, parse_query, workspace_of
from simlog.viewer.routes.responses import OrjsonResponse, image_response


class DatasetQuery(NameQuery):
    v: str = ""
    """Ignored. The page changes it so that the browser loads a new contact sheet."""


def _folder(request: Request) -> Path:
    return workspace_of(request).path("datasets", parse_query(request, DatasetQuery).name)


def describe(request: Request) -> Response:
    folder = _folder(request)
    manifest = Dataset(folder).manifest
    dropped: Counter[str] = Counter()
    for run in manifest.runs:
        dropped.update(run.dropped)
    description = manifest.model_dump(mode="json", exclude={"runs", "recipe", "file_crcs"}) | {
        "dropped": dropped,
        "sheet": file_stamp(folder / CONTACT_SHEET),
        "shares": [
            {"split": share.split, "rows": share.rows, "tags": run.tags | share.tags}
            for run in manifest.runs
            for share in run.shares
        ],
    }
    return OrjsonResponse(description)


@lru_cache(maxsize=8)
def _distributions(folder: Path, stamp: str) -> dict[str, Any]:
    from simlog.viewer.browse.distributions import distributions

    dataset = Dataset(folder)
    splits = dataset.manifest.splits.values()
    require_inside((folder / name for split in splits for name in split.files), [folder])
    return distributions(dataset)


def spread(request: Request) -> Response:
    folder = _folder(request)
    return OrjsonResponse(_distributions(folder, file_stamp(folder / MANIFEST)))


def contact_sheet(request: Request) -> Response:
    return image_response((_folder(request) / CONTACT_SHEET).read_bytes())


ROUTES = [Route("/dataset", describe), Route("/spread", spread), Route("/sheet", contact_sheet)]
