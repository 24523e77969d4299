"""The routes of the Training view. A `t_ns` goes as text: a JavaScript number cannot hold it."""

import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from simlog.schemas import dataset as datasets
from simlog.schemas.errors import NotFoundError
from simlog.schemas.model import Evaluation, ModelManifest, WorstError
from simlog.trainers.folder import CURVES, Model, digest
from simlog.viewer.browse.stamps import file_stamp
from simlog.viewer.browse.workspace import Workspace, require_inside

_BUILD = re.compile(r".*-([0-9a-f]{6})-[a-z]+")
"""The name that `evaluation_folder` gives, with the start of the dataset's digest."""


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


@lru_cache(maxsize=32)
def _digest(path: Path, stamp: str) -> str:
    return digest(path.read_bytes()) if stamp else ""


def _dataset(workspace: Workspace, path: str, build: str | None) -> dict[str, Any]:
    """A dataset as it was built then. `rebuilt` is None where that cannot be told."""
    names = {str(folder): name for name, folder in workspace.index()["datasets"].items()}
    rebuilt = None
    if build and path in names:
        manifest = Path(path, datasets.MANIFEST)
        rebuilt = not _digest(manifest, file_stamp(manifest)).startswith(build)
    name = names.get(path) or re.split(r"[\\/]", path)[-1]
    return {"name": name, "here": path in names, "build": build and build[:6], "rebuilt": rebuilt}


def describe(workspace: Workspace, name: str) -> dict[str, Any]:
    model = Model(workspace.path("models", name))
    status, manifest = model.status(), model.manifest
    curves = _curves(model.folder, file_stamp(model.folder / CURVES))
    keys = {"model", "plugin", "seed", "settings", "device", "outputs"}
    return manifest.model_dump(mode="json", include=keys) | {
        **curves,
        "status": status,
        "samples": [one | workspace.catalog.naming(one["run_id"]) for one in curves["samples"]],
        "inputs": manifest.inputs.channels,
        "units": {name: own.unit for name, own in manifest.inputs.custom.items()},
        "dataset": _dataset(workspace, manifest.dataset, manifest.dataset_digest),
        "evaluations": [
            _evaluation(workspace, manifest, folder, evaluation)
            for folder, evaluation in model.evaluations().items()
        ],
    }


def _evaluation(
    workspace: Workspace, manifest: ModelManifest, folder: Path, evaluation: Evaluation
) -> dict[str, Any]:
    build = _BUILD.fullmatch(folder.name)
    return evaluation.model_dump(mode="json", exclude={"conditions"}) | {
        "name": folder.name,
        "dataset": _dataset(workspace, evaluation.dataset, build[1] if build else None),
        "plots": {file: file_stamp(folder / file) for file in evaluation.plots},
        "worst": [
            _worst(manifest, error) | workspace.catalog.naming(error.run_id)
            for error in evaluation.worst
        ],
    }


def _worst(manifest: ModelManifest, worst: WorstError) -> dict[str, Any]:
    """`std` is that of the output in training, by which errors in different units compare."""
    error, channel = worst.predicted - worst.truth, manifest.inputs.declared.get(worst.output)
    if channel and channel.resample in ("angle", "heading"):
        error = math.remainder(error, math.tau)
    statistics = manifest.normalization.get(worst.output)
    std = statistics.std if statistics else None
    return worst.model_dump() | {"t_ns": str(worst.t_ns), "error": error, "std": std}


def evaluation_plot(
    workspace: Workspace, name: str, evaluation: str, file: str, v: str = ""
) -> bytes:
    """The page changes `v` so that the browser loads a new plot."""
    model = Model(workspace.path("models", name))
    for folder, saved in model.evaluations().items():
        if folder.name == evaluation and file in saved.plots:
            require_inside([folder / file], [model.folder])
            return (folder / file).read_bytes()
    raise NotFoundError(f'model "{name}" has no such plot.', "Evaluate it again.")
