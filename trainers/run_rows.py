"""A stored run as the rows that a model takes: checked, resampled, and with its kind of gravity."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import polars as pl

from simlog.logger.check.masking import apply_findings
from simlog.logger.check.runs import cached_findings, findings
from simlog.logger.dataset.checked_run import (
    delayed,
    with_recipes_findings,
)
from simlog.logger.dataset.frames import kept_frames
from simlog.logger.dataset.rules import MAX_STEP_PERIODS
from simlog.logger.dataset.selection import includes_gravity
from simlog.logger.runs.run import Run
from simlog.logger.signals.extras import how_to_get, with_channels
from simlog.logger.signals.mounting import add_gravity
from simlog.logger.signals.pictures import each_picture
from simlog.logger.signals.resample import Aligned, Rate, at_frames, on_grid
from simlog.logger.signals.series import Signals, offered_channels, read_signals
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.model import InputMeaning
from simlog.schemas.progress import Notify
from simlog.trainers import live
from simlog.trainers.meaning import refuse_conflicts
from simlog.trainers.predictions import Rows

_ATTITUDE = ["roll", "pitch"]
_FRAMES_AT_ONCE = 512


def run_rows(run: Run, meaning: InputMeaning, warn: Notify) -> Iterable[Rows]:
    """The rows that have every input: all at once, or frames in blocks. Errors name no run."""
    inputs, rate = meaning.channels, Rate(meaning.rate_hz, meaning.lookahead)
    reader = with_channels(run.reader.copy(), inputs, meaning.recipe_custom)
    _refuse_other_inputs(reader, meaning)
    without_gravity = [
        n for n in inputs if meaning.gravity and includes_gravity(reader.manifest, n) is False
    ]
    needed = list(dict.fromkeys(inputs + _ATTITUDE * bool(without_gravity)))
    signals = _checked_signals(run.reader.copy(), reader, needed, set(meaning.recipe_custom), warn)
    for name, shift_s in live.stored_shifts(meaning).items():
        if shift_s and (entry := reader.manifest.mapping.entry(name)) and not entry.shift_s:
            warn(f"{name} was shifted by {shift_s:g} s in training, and is not in this run")

    series = delayed(signals.series, meaning.delay_s)
    causal = set(needed) - set(live.interpolated(meaning, inputs))
    step_ns = rate.period_ns
    if "frame" in inputs:
        step_ns = max(step_ns, series["frame"].timeline.period)
        series["frame"], _ = kept_frames(reader, series["frame"], rate)
        aligned = at_frames(series, rate, causal, signals.declared)
    else:
        aligned = on_grid(series, rate, causal, signals.declared)
    add_gravity(aligned.values, without_gravity)
    rows = _complete_rows(aligned, inputs, step_ns, warn)
    return _with_pictures(reader, rows) if "frame" in inputs else [rows]


def _with_pictures(reader: RunReader, rows: Rows) -> Iterator[Rows]:
    pictures = each_picture(reader, rows.table["frame"].to_numpy().astype(np.int64))
    for block in rows.table.iter_slices(_FRAMES_AT_ONCE):
        frames = pl.Series("frame", list(islice(pictures, len(block))), pl.Binary)
        yield Rows(block.with_columns(frames), np.zeros(len(block), bool))


def _refuse_other_inputs(reader: RunReader, meaning: InputMeaning) -> None:
    """Refuse a run that lacks an input, or in which one means something else."""
    mapping, inputs = reader.manifest.mapping, meaning.channels
    offered = offered_channels(mapping)
    if lacking := [name for name in inputs if name not in offered]:
        how = "Map it with `simlog map`, or train a model with the --inputs that the run has."
        raise SimlogError(
            f"it has no {', '.join(lacking)}, which the model reads.",
            f"{how if lacking[0] in CHANNELS else how_to_get(reader, lacking[0])} "
            f"It has: {' '.join(offered) or 'no channel'}.",
        )
    refuse_conflicts(meaning, {name: mapping.declared[name] for name in inputs}, "its")
    for name in inputs:
        has_gravity = includes_gravity(reader.manifest, name)
        if has_gravity and meaning.gravity is False:
            raise SimlogError(
                f"its {name} includes gravity, and the model's is free of gravity.",
                "Train on a dataset that has gravity = true in its recipe.",
            )
        if has_gravity is False and meaning.gravity and not set(_ATTITUDE) <= set(offered):
            raise SimlogError(
                f"its {name} is free of gravity, which the model's includes, and it has no roll "
                "and pitch to add that from.",
                f"Map those. If an accelerometer measured {name}, map it with gravity = true.",
            )


def _checked_signals(
    stored: RunReader, reader: RunReader, needed: list[str], declared: set[str], warn: Notify
) -> Signals:
    """The `needed` channels, unless the check finds one wrong. Local faults are masked.

    `stored` is the run as the check knows it, without the channels that `reader` adds.
    Of those, the model's recipe has `declared` these.
    """
    found = findings(stored) if reader.manifest.mapping.custom else cached_findings(stored)
    signals = read_signals(reader, None if found is None else needed)
    if found is None:
        found = findings(stored, signals)
    if declared:
        found = with_recipes_findings(found, signals, reader, stored, declared)
    signals.series = {name: signals.series[name] for name in needed if name in signals.series}
    remedy = "`simlog check` says more. Fix the mapping, or accept a finding with `simlog waive`."
    try:
        wrong = apply_findings(found, signals, reader)
    except SimlogError as error:
        raise SimlogError(error.problem, remedy) from None
    if wrong:
        raise SimlogError(next(iter(wrong.values())), remedy)
    if empty := [name for name in needed if name not in signals.series]:
        raise SimlogError(f"it has no values for {', '.join(empty)}.", "Check its mapping.")
    for finding in found:
        if finding.channel in needed and not finding.waived:
            if finding.masks:
                warn(f"check: {finding.message} Those samples are not used")
            elif finding.severity == "warning":
                warn(f"check: {finding.message.rstrip('.')}")
    return signals


def _complete_rows(aligned: Aligned, inputs: list[str], step_ns: float, warn: Notify) -> Rows:
    complete = np.all([np.isfinite(aligned.values[name]) for name in inputs], axis=0)
    if not complete.any():
        raise SimlogError(
            "no stretch with every input is long enough for a row.",
            "`simlog check` lists its gaps.",
        )
    moments = aligned.moments.where(complete)
    steps, same_episode = np.diff(moments.time), np.diff(moments.episode) == 0
    gaps = same_episode & (steps > MAX_STEP_PERIODS * step_ns)
    if gaps.any():
        warn(f"gaps in its inputs leave {(steps[gaps] - step_ns).sum() / 1e9:,.2f} s without rows")
    columns = {"episode": moments.episode.astype(np.int64), "t_ns": moments.time}
    table = pl.DataFrame(columns | {name: aligned.values[name][complete] for name in inputs})
    return Rows(table, np.append(False, same_episode & ~gaps))
