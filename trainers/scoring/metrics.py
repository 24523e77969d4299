"""Error figures in SI, overall and by condition. An angle also has them in degrees."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from simlog.schemas.channels import Channel
from simlog.schemas.tags import tag_key, tag_value
from simlog.trainers.predictions import Flags, Floats
from simlog.trainers.scores import Scored

PEAK_REACH_S = 5.0
"""Bae et al. compare each sideslip value with 200 neighbours at 20 Hz."""
MAX_CONDITIONS = 50
_FEW_CONDITIONS = 12
"""A tag with more values, each of one run, was drawn from a range and forms no groups."""


def peaks(values: Floats, follows: Flags, reach: int) -> Flags:
    """Where a value is the highest or the lowest within `reach` rows. A plateau counts once."""
    from scipy.ndimage import maximum_filter1d

    is_peak = np.zeros(len(values), bool)
    follows = follows & ~np.isnan(np.roll(values, 1))  # A first value after none is no peak.
    edges = [*np.flatnonzero(~follows).tolist(), len(values)]
    for sign in (1, -1):
        signed = np.nan_to_num(sign * values, nan=-np.inf)
        for start, stop in pairwise(edges):
            stretch = signed[start:stop]
            highest = stretch == maximum_filter1d(stretch, 2 * reach + 1, mode="nearest")
            rose = stretch[1:-1] > stretch[:-2]
            is_peak[start + 1 : stop - 1] |= highest[1:-1] & rose
    return is_peak


def error_figures(error: pl.Expr, output: Channel, **others: pl.Expr) -> dict[str, pl.Expr]:
    """The figures of the sizes of errors. `others` are further ones in the output's unit."""
    sizes = {"rmse": error.pow(2).mean().sqrt(), "max": error.max(), "mae": error.mean(), **others}
    if output.unit != "rad":
        return sizes
    return {f"{key}_deg": size * math.degrees(1) for key, size in sizes.items()} | sizes


def _output_figures(name: str, output: Channel, columns: list[str]) -> pl.Expr:
    error = pl.col(f"error {name}")
    sizes = {"peak_mae": error.filter(pl.col(f"peak {name}")).mean()}
    shares = {}
    if f"band {name}" in columns:
        band = pl.col(f"band {name}")
        sizes["band"] = band.filter(error.is_not_null()).mean()
        shares["coverage"] = (error <= band).mean()
    for flag in ("outside", "unfamiliar"):
        if flag in columns:
            shares[flag] = pl.col(flag).filter(error.is_not_null()).mean()
    fields = error_figures(error, output, **sizes) | shares | {"rows": error.count()}
    return pl.struct(field.alias(key) for key, field in fields.items())


def _error_table(scored: Scored) -> pl.DataFrame:
    """The counted rows with their tags, and for each output the error, the band and the peaks."""
    predictions, columns = scored.predictions, dict[str, Any]()
    if predictions.outside:
        columns["outside"] = np.any(list(predictions.outside.values()), axis=0)
    if predictions.unfamiliar is not None:
        columns["unfamiliar"] = predictions.unfamiliar
    reach = max(1, round(PEAK_REACH_S * scored.dataset.manifest.rate_hz))
    for name, truth in scored.truth.items():
        columns[f"error {name}"] = pl.Series(scored.errors(name), nan_to_null=True)
        columns[f"peak {name}"] = peaks(truth, scored.rows.follows, reach)
        if name in predictions.bands:
            columns[f"band {name}"] = predictions.bands[name]
    tags = [column for column in scored.rows.table if column.name.startswith("tag.")]
    return (
        pl.DataFrame(columns)
        .with_columns(*tags, scored.rows.table["run_id"])
        .filter(scored.counted)
    )


def figures(scored: Scored) -> tuple[dict[str, Any], dict[str, dict[str, dict[str, Any]]]]:
    """Each output's figures: overall, and for each value of each tag that has a few values."""
    table = _error_table(scored)
    structs = [
        _output_figures(name, output, table.columns).alias(f"of {name}")
        for name, output in scored.outputs.items()
    ]

    def named(row: dict[str, Any]) -> dict[str, Any]:
        return {key.removeprefix("of "): value for key, value in row.items()}

    conditions = {}
    for column in (name for name in table.columns if name.startswith("tag.")):
        if column == "tag.outcome_s":  # When a run ended is no condition of it.
            continue
        tagged = table.filter(pl.col(column).is_not_null())
        count = tagged[column].n_unique()
        is_sampled = count > _FEW_CONDITIONS and count == tagged["run_id"].n_unique()
        if 1 < count <= MAX_CONDITIONS and not is_sampled:
            groups = tagged.group_by(column).agg(pl.len().alias("rows"), *structs)
            rows = {tag_value(row.pop(column)): named(row) for row in groups.iter_rows(named=True)}
            ranked = sorted(rows, key=tag_key)
            conditions[column.removeprefix("tag.")] = {str(key): rows[key] for key in ranked}
    return named(table.select(structs).row(0, named=True)), conditions
