"""The routes of the Grids, Datasets and Training views."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.routing import Route

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.dataset.loading import Dataset
from simlog.scenarios.grid.cells import Cell, expand
from simlog.schemas.channels import CHANNELS, ChannelName
from simlog.schemas.dataset import MANIFEST
from simlog.schemas.errors import SimlogError
from simlog.trainers.folder import CURVES, Model
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import Folders, NotFoundError, confine
from simlog.viewer.overview import Peaks, dataset_spread, planned_cells, recorded_cells
from simlog.viewer.routes.responses import route

_MOST_CELLS = 100_000


@lru_cache(maxsize=4)
def _cells(path: Path, stamp: str) -> list[Cell]:
    if len(cells := expand(path)) > _MOST_CELLS:
        raise SimlogError(
            f"{path} has {len(cells):,} cells, and the viewer draws {_MOST_CELLS:,}.",
            "Use `simlog scenarios status`.",
        )
    return cells


@lru_cache(maxsize=8)
def _spread(folder: Path, stamp: str) -> dict[str, Any]:
    dataset = Dataset(folder)
    splits = dataset.manifest.splits.values()
    confine((folder / name for split in splits for name in split.files), [folder])
    return dataset_spread(dataset)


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


def routes(folders: Folders) -> list[Route]:
    peaks = Peaks(folders.logs, folders.reader)

    def index() -> dict[str, Any]:
        return {kind: list(names) for kind, names in folders.found().items()} | {
            "logs": str(folders.logs),
            "units": {name: each.unit for name, each in CHANNELS.items() if name != "frame"},
        }

    def grid(name: str = "", peak: ChannelName | None = None) -> dict[str, Any]:
        entries = folders.catalog.current()
        if name:
            path = folders.path("grids", name)
            cells = planned_cells(_cells(path, file_stamp(path)), entries, folders.logs)
        else:
            cells = recorded_cells(entries)
        return {"pending": peaks.fill(cells, peak, 0.7) if peak else 0, "cells": cells}

    def dataset(name: str) -> dict[str, Any]:
        folder = folders.path("datasets", name)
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

    def spread(name: str) -> dict[str, Any]:
        folder = folders.path("datasets", name)
        return _spread(folder, file_stamp(folder / MANIFEST))

    def sheet(name: str, v: str = "") -> bytes:
        return (folders.path("datasets", name) / CONTACT_SHEET).read_bytes()

    def model(name: str) -> dict[str, Any]:
        opened = Model(folders.path("models", name))
        shown = {"model", "status", "seed", "settings", "device", "outputs"}
        curves = _curves(opened.folder, file_stamp(opened.folder / CURVES))
        held = {entry.id for entry in folders.catalog.entries()}
        return {
            **opened.manifest.model_dump(mode="json", include=shown),
            **curves,
            "samples": [one | {"held": one["run_id"] in held} for one in curves["samples"]],
            "inputs": opened.manifest.inputs.channels,
            "dataset": folders.name_of("datasets", opened.manifest.dataset),
            "evaluations": [
                found.model_dump(mode="json", exclude={"conditions"})
                | {
                    "name": folder.name,
                    "worst": [
                        # As text, since a JavaScript number cannot hold it.
                        one.model_dump() | {"t_ns": str(one.t_ns), "held": one.run_id in held}
                        for one in found.worst
                    ],
                }
                for folder, found in opened.evaluations().items()
            ],
        }

    def plot(name: str, evaluation: str, file: str) -> bytes:
        opened = Model(folders.path("models", name))
        for folder, found in opened.evaluations().items():
            if folder.name == evaluation and file in found.plots:
                confine([folder / file], [opened.folder])
                return (folder / file).read_bytes()
        raise NotFoundError(f'model "{name}" has no such plot.', "Evaluate it again.")

    return [
        route("index", index),
        route("grid", grid),
        route("dataset", dataset),
        route("spread", spread),
        route("sheet", sheet),
        route("model", model),
        route("model-plot", plot),
    ]
