"""The paper's error figures, overall and by condition, in degrees."""

from typing import Any

import numpy as np
import polars as pl
from scipy.ndimage import maximum_filter1d

from simlog.logger.signals.fields import Floats
from simlog.schemas.tags import tag_key, tag_value
from simlog.trainers.stability.drives import Drives, Flags
from simlog.trainers.stability.predictor import Estimates

PEAK_REACH_S = 5.0
"""The paper compares each sideslip value with 200 neighbours at 20 Hz."""
MAX_CONDITIONS = 50


def peaks(values: Floats, stretches: list[slice], reach: int) -> Flags:
    """Where a value is the highest or the lowest within `reach` rows. A plateau counts once."""
    found = np.zeros(len(values), bool)
    for sign in (1, -1):
        signed = np.nan_to_num(sign * values, nan=-np.inf)
        for part in stretches:
            own = signed[part]
            highest = own == maximum_filter1d(own, 2 * reach + 1, mode="nearest")
            rose = own[1:-1] > own[:-2]
            found[part.start + 1 : part.stop - 1] |= highest[1:-1] & rose
    return found


def error_table(drives: Drives, estimates: Estimates, scored: Flags) -> pl.DataFrame:
    """The scored rows with their tags, and for each output the error, the band and the peaks."""
    columns: dict[str, Any] = {"outside": estimates.outside.any(axis=1)}
    reach = max(1, round(PEAK_REACH_S * drives.rate_hz))
    for place, name in enumerate(drives.outputs):
        truth = drives.y[:, place]
        if np.isfinite(truth[scored]).any():
            errors = np.degrees(np.abs(estimates.values[:, place] - truth))
            errors[np.isnan(errors)] = np.inf  # A model that gives no number is not excused.
            columns[name] = pl.Series(
                np.where(np.isfinite(truth), errors, np.nan), nan_to_null=True
            )
            columns[f"{name} peak"] = peaks(truth, drives.stretches, reach)
            if estimates.bands is not None:
                columns[f"{name} band"] = np.degrees(estimates.bands[:, place])
    return drives.rows.with_columns(**columns).filter(scored)


def figures(table: pl.DataFrame, outputs: list[str]) -> list[pl.Expr]:
    """One struct of figures for each output that the table has."""
    wanted = []
    for name in (name for name in outputs if name in table.columns):
        error = pl.col(name)
        own = {
            "rmse_deg": error.pow(2).mean().sqrt(),
            "max_deg": error.max(),
            "peak_mae_deg": error.filter(pl.col(f"{name} peak")).mean(),
        }
        if (band := f"{name} band") in table.columns:
            own |= {"coverage": (error <= pl.col(band)).mean(), "band_deg": pl.col(band).mean()}
        own["outside"] = pl.col("outside").mean()
        wanted.append(pl.struct(each.alias(key) for key, each in own.items()).alias(name))
    return wanted


def by_condition(table: pl.DataFrame, outputs: list[str]) -> dict[str, dict[str, dict[str, Any]]]:
    """The figures for each value of each tag that has a few values."""
    conditions = {}
    for column in (name for name in table.columns if name.startswith("tag.")):
        tagged = table.filter(pl.col(column).is_not_null())
        if 1 < tagged[column].n_unique() <= MAX_CONDITIONS:
            groups = tagged.group_by(column).agg(pl.len().alias("rows"), *figures(table, outputs))
            rows = {tag_value(row.pop(column)): row for row in groups.iter_rows(named=True)}
            ranked = sorted(rows, key=tag_key)
            conditions[column.removeprefix("tag.")] = {str(key): rows[key] for key in ranked}
    return conditions
