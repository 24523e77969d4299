"""JSON Schemas of simlog's files, for editors that check TOML as it is typed."""

from typing import Any

from pydantic import BaseModel

from simlog.schemas.car import Car
from simlog.schemas.dataset import DatasetManifest
from simlog.schemas.errors import UsageError, suggest
from simlog.schemas.grid import Grid
from simlog.schemas.mapping import Mapping
from simlog.schemas.model import ModelManifest
from simlog.schemas.recipe import Recipe
from simlog.schemas.run import RunManifest

MODELS: dict[str, type[BaseModel]] = {
    "mapping": Mapping,
    "grid": Grid,
    "recipe": Recipe,
    "car": Car,
    "run": RunManifest,
    "dataset": DatasetManifest,
    "model": ModelManifest,
}


def json_schema(kind: str) -> dict[str, Any]:
    """The JSON Schema of a mapping, grid, recipe, car, run, dataset or model file."""
    if kind.lower() not in MODELS:
        raise UsageError(f'there is no schema "{kind}".', suggest(kind, MODELS))
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | MODELS[kind.lower()].model_json_schema()
