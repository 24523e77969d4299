"""Which runs, or stretches of runs, a model has trained on."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.model import SeenRun, Stretch


def seen_runs(dataset: Dataset, before: Sequence[SeenRun] = ()) -> list[SeenRun]:
    """The dataset's train split, together with what was seen `before`."""
    seen = {run.id: run.stretches for run in before}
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
    return [SeenRun(id=name, stretches=stretches) for name, stretches in sorted(seen.items())]


def was_seen(seen: Sequence[SeenRun], rows: pl.DataFrame) -> pl.Series:
    """For each row, by its run_id, episode and t_ns, whether it was trained on."""
    ids = rows["run_id"].cast(pl.String)
    whole = [run.id for run in seen if run.stretches is None]
    found = ids.is_in(whole).to_numpy().copy()
    episodes, times = rows["episode"].to_numpy(), rows["t_ns"].to_numpy()
    for run in seen:
        if run.stretches:
            own = np.flatnonzero((ids == run.id).to_numpy())
            episode, time = episodes[own], times[own]
            for part in run.stretches:
                inside = (episode == part.episode) & (part.start_ns <= time) & (time <= part.end_ns)
                found[own[inside]] = True
    return pl.Series("seen", found)
