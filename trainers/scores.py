"""What a family reports when it scores a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simlog.schemas.model import WorstError
from simlog.trainers.seen import KEYS


@dataclass
class Scores:
    """A family's part of an `Evaluation`."""

    metrics: dict[str, dict[str, Any]]
    conditions: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    worst: list[WorstError] = field(default_factory=list)
    plots: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def worst_errors(
    rows: pl.DataFrame, output: str, truth: NDArray[Any], predicted: NDArray[Any], count: int = 10
) -> list[WorstError]:
    """The largest errors, at most one in any five seconds of a run. `rows` has `KEYS`."""
    ranked = (
        rows.select(KEYS)
        .with_columns(truth=truth, predicted=predicted, size=np.abs(predicted - truth))
        .drop_nans("size")
        .top_k(20_000, by="size")
        .sort("size", *KEYS, descending=True)
        .drop("size")
    )
    found: list[WorstError] = []
    for row in ranked.iter_rows(named=True):
        place = row["run_id"], row["episode"]
        if all((o.run_id, o.episode) != place or abs(o.t_ns - row["t_ns"]) > 5e9 for o in found):
            found.append(WorstError(output=output, **row))
            if len(found) == count:
                break
    return found
