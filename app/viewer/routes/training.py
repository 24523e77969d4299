"""The routes of the Training view. A `t_ns` goes as text: a JavaScript number cannot hold it."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.trainers.folder import CURVES, Model
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import require_inside
from simlog.viewer.errors import NotFoundError
from simlog.viewer.routes.queries import NameQuery, parse_query, workspace_of
from simlog.viewer.routes.responses import OrjsonResponse, image_response


class EvaluationPlotQuery(NameQuery):
    evaluation: str
    file: str


@lru_cache(maxsize=32)
def _curves(folder: Path, stamp: str) -> dict[str, Any]:
    points = Model(folder).curves()
    samples = next((point.samples for point in reversed(points) if point.samples), [])
    return {
        "points": [point.model_dump(exclude={"samples", "classes"}) for point in points],
        "classes": points[-1].classes if points else None,
        "samples": [
            sample.model_dump()
            | {
                "t_ns": str(sample.t_ns[len(sample.t_ns) // 2]),
                "seconds": [(time - sample.t_ns[0]) / 1e9 for time in sample.t_ns],
            }
            for sample in samples
            if sample.t_ns
        ],
    }


def describe(request: Request) -> Response:
    workspace = workspace_of(request)
    model = Model(workspace.path("models", parse_query(request, NameQuery).name))
    keys = {"model", "status", "seed", "settings", "device", "outputs"}
    curves = _curves(model.folder, file_stamp(model.folder / CURVES))
    runs = {entry.id for entry in workspace.catalog.entries()}
    description = model.manifest.model_dump(mode="json", include=keys) | {
        **curves,
        "samples": [sample | {"in_logs": sample["run_id"] in runs} for sample in curves["samples"]],
        "inputs": model.manifest.inputs.channels,
        "dataset": workspace.name_of("datasets", model.manifest.dataset),
        "evaluations": [
            evaluation.model_dump(mode="json", exclude={"conditions"})
            | {
                "name": folder.name,
                "worst": [
                    error.model_dump() | {"t_ns": str(error.t_ns), "in_logs": error.run_id in runs}
                    for error in evaluation.worst
                ],
            }
            for folder, evaluation in model.evaluations().items()
        ],
    }
    return OrjsonResponse(description)


def evaluation_plot(request: Request) -> Response:
    query = parse_query(request, EvaluationPlotQuery)
    model = Model(workspace_of(request).path("models", query.name))
    for folder, evaluation in model.evaluations().items():
        if folder.name == query.evaluation and query.file in evaluation.plots:
            require_inside([folder / query.file], [model.folder])
            return image_response((folder / query.file).read_bytes())
    raise NotFoundError(f'model "{query.name}" has no such plot.', "Evaluate it again.")


ROUTES = [Route("/model", describe), Route("/model-plot", evaluation_plot)]
