"""A run's laps, and one of them aligned with a reference lap, both as `simlog analyze` has them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.schemas.analysis import Lap
from simlog.schemas.errors import SimlogError
from simlog.viewer.browse.decimation import MinMaxSeries

TIME_LOST = "time lost"
"""No channel can have this name."""


@dataclass(frozen=True)
class AlignedLap:
    episode: int
    time: Ints
    """When the lap is abreast of each `distance` along the reference."""
    distance: Floats
    time_lost: MinMaxSeries


@lru_cache(maxsize=16)
def laps_of(folder: Path, stamp: str) -> tuple[list[Lap], list[str]]:
    """The laps, and the notes of the analysis."""
    from simlog.analyzing import analyze

    (analysis,) = analyze([folder], logs=folder.parent)
    if analysis.error:
        raise SimlogError(f"its laps cannot be found: {analysis.error}", "Plot it whole.")
    return analysis.laps, analysis.notes


@lru_cache(maxsize=64)
def aligned_lap(folder: Path, stamp: str, number: int, reference: int) -> AlignedLap:
    from simlog.logger.analysis.lap_delta import compare_laps

    table = compare_laps(folder, number, reference, logs=folder.parent)
    lap = next(lap for lap in laps_of(folder, stamp)[0] if lap.lap == number)
    time = lap.start_ns + np.rint(table["time_s"].to_numpy() * 1e9).astype(np.int64)
    episodes, lost = np.full(len(time), lap.episode), table["delta_s"].to_numpy()
    series = MinMaxSeries.unbroken(TIME_LOST, time, episodes, lost)
    return AlignedLap(lap.episode, time, table["distance_m"].to_numpy(), series)
