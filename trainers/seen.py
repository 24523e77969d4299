"""Which runs, or stretches of runs, a model has trained on."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.model import SeenRun, Stretch


def seen_runs(dataset: Dataset, before: Sequence[SeenRun] = ()) -> list[SeenRun]:
    """The dataset's train split, together with what was seen `before`."""
    seen, clocks = _stretches(before, dataset), _clocks(dataset)
    shared = []
    for run in dataset.manifest.runs:
        splits = {share.split for share in run.shares}
        if splits == {"train"}:
            seen[run.id] = None
        elif "train" in splits and seen.get(run.id, []) is not None:
            shared.append(run.id)
    if shared:
        rows = dataset.read("train", ["run_id", "episode", "t_ns"])
        gap = pl.col("t_ns").diff().abs() > dataset.manifest.max_step_ns
        stretches = (
            rows.filter(pl.col("run_id").cast(pl.String).is_in(shared))
            .group_by("run_id", "episode", gap.fill_null(True).cum_sum().alias("part"))
            .agg(start=pl.col("t_ns").min(), end=pl.col("t_ns").max())
            .sort("run_id", "episode", "start")
        )
        for name, episode, _, start, end in stretches.iter_rows():
            stretch = Stretch(episode=episode, start_ns=start, end_ns=end)
            seen[name] = [*(seen.get(name) or []), stretch]
    clocks = {run.id: run.clock for run in before if run.clock} | clocks
    return [
        SeenRun(id=name, stretches=stretches, clock=clocks.get(name) if stretches else None)
        for name, stretches in sorted(seen.items())
    ]


def _clocks(dataset: Dataset) -> dict[str, str]:
    return {run.id: run.clock for run in dataset.manifest.runs}


def _stretches(seen: Sequence[SeenRun], dataset: Dataset) -> dict[str, list[Stretch] | None]:
    """What was seen of each run, in this dataset's times. None is all of it."""
    clocks = _clocks(dataset)
    # Stretches on another clock cannot be found again, so any row may have been in one.
    found = {
        run.id: run.stretches if run.clock in (None, clocks.get(run.id, run.clock)) else None
        for run in seen
    }
    drives: dict[str, set[str]] = {}
    for run in dataset.manifest.runs:
        for original in filter(None, (share.copy_of for share in run.shares)):
            drives.setdefault(original, {original.partition("/")[0]}).add(run.id)
    for copies in drives.values():
        if any(found.get(name, []) is None for name in copies):
            found |= dict.fromkeys(copies - found.keys())
    return found


def was_seen(seen: Sequence[SeenRun], dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    """For each row, by its run_id, episode and t_ns, whether it was trained on."""
    ids = rows["run_id"].cast(pl.String)
    known = _stretches(seen, dataset)
    whole = [name for name, stretches in known.items() if stretches is None]
    found = ids.is_in(whole).to_numpy().copy()
    episodes, times = rows["episode"].to_numpy(), rows["t_ns"].to_numpy()
    for name, stretches in known.items():
        if stretches:
            own = np.flatnonzero((ids == name).to_numpy())
            episode, time = episodes[own], times[own]
            for part in stretches:
                inside = (episode == part.episode) & (part.start_ns <= time) & (time <= part.end_ns)
                found[own[inside]] = True
    return pl.Series("seen", found)
