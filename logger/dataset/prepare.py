"""The work on one run that needs no other: resample, add gravity, trim and filter."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simlog.logger.dataset.copies import Sketch, sketch
from simlog.logger.dataset.frames import kept_frames
from simlog.logger.dataset.selection import feels_gravity
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.resample import Aligned, Rate, align, on_grid
from simlog.logger.signals.series import Signals, offered_channels, read_signals
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, STANDARD_GRAVITY
from simlog.schemas.errors import SimlogError
from simlog.schemas.recipe import Idle, Recipe, Trim

Mask = NDArray[np.bool_]

BIT = {name: 1 << index for index, name in enumerate(CHANNELS)}

_STATISTICS: dict[str, Callable[[Floats], float]] = {
    "median": np.median,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


@dataclass
class Rows:
    """A run's resampled rows. Large, so they wait in a spool until the split is known."""

    moments: Timeline
    values: Floats
    """Channels by rows, NaN where missing."""
    missing: Ints
    """For each row, the BIT of every channel that has no value."""


@dataclass
class Piece:
    """What is split as a whole: a run, or one episode of it."""

    episode: int | None
    rows: slice
    patterns: dict[int, int]
    """How many rows have each value of `Rows.missing`."""
    measured: dict[str, float]
    sketch: Sketch


@dataclass
class Prepared:
    channels: list[str] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    latency_ns: int = 0
    step_ns: float = 0
    problem: str | None = None
    """Why the run gives no rows."""


def prepare(reader: RunReader, recipe: Recipe, frames: bool) -> tuple[Prepared, Rows | None]:
    try:
        return _prepare(reader, recipe, frames)
    except SimlogError as error:
        # No paths: a dataset's bytes do not depend on where its runs lie.
        return Prepared(problem=error.problem.replace(str(reader.folder), reader.manifest.id)), None


def _prepare(reader: RunReader, recipe: Recipe, frames: bool) -> tuple[Prepared, Rows]:
    offered = offered_channels(reader.manifest.mapping)
    chosen = recipe.channels or [name for name in offered if frames or name != "frame"]
    weightless = [
        name for name in chosen if recipe.gravity and feels_gravity(reader.manifest, name) is False
    ]
    attitude = ["roll", "pitch"] if weightless else []
    signals = read_signals(reader, [*chosen, *recipe.rule_channels, *attitude])
    series = signals.series
    if lacking := [n for n in (*(recipe.channels or ()), *recipe.rule_channels) if n not in series]:
        raise SimlogError(f"it has no values for {', '.join(dict.fromkeys(lacking))}")
    if lacking := [name for name in attitude if name not in series]:
        raise SimlogError(f"it has no {' or '.join(lacking)} to add gravity from")
    chosen = [name for name in chosen if name in series]
    if not chosen or (frames and "frame" not in chosen):
        raise SimlogError("its mapped channels have no values")

    rate = Rate(recipe.rate, recipe.lookahead)
    prepared = Prepared(chosen, step_ns=rate.period_ns)
    if frames:
        prepared.step_ns = max(rate.period_ns, series["frame"].timeline.period)
        kept = kept_frames(reader, series["frame"], rate)
        aligned = align(series | {"frame": kept}, kept.timeline, rate)
    else:
        aligned = on_grid(series, rate)
    if not len(aligned.moments):
        raise SimlogError(f"no unbroken stretch of it is long enough for a row at {rate.hz:g} Hz")
    prepared.latency_ns = aligned.latency_ns
    _add_gravity(aligned.values, weightless)

    keep = _apply_rules(aligned, signals, recipe, prepared.dropped)
    moments, values = aligned.moments, np.array([aligned.values[name] for name in chosen])
    if prepared.dropped:
        moments, values = moments.where(keep), values[:, keep]
    if not len(moments):
        raise SimlogError(f"all of its rows fell to {', '.join(prepared.dropped)}")
    missing = np.array([BIT[name] for name in chosen]) @ ~np.isfinite(values)

    whole: dict[int | None, slice] = {None: slice(0, len(moments))}
    for episode, rows in (moments.episodes if recipe.by_episode else whole).items():
        patterns, counts = np.unique(missing[rows], return_counts=True)
        prepared.pieces.append(
            Piece(
                episode,
                rows,
                dict(zip(patterns.tolist(), counts.tolist(), strict=True)),
                _measure(aligned, episode, recipe),
                sketch(series, episode),
            )
        )
    return prepared, Rows(Timeline(moments.time, moments.episode), values, missing)


def _add_gravity(values: dict[str, Floats], names: list[str]) -> None:
    """An accelerometer at rest reads g along the world's up, seen in the car's axes."""
    if names:
        roll, pitch = values["roll"], values["pitch"]
        up = (-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch))
        for name in names:
            values[name] = values[name] + STANDARD_GRAVITY * up[ACCELERATIONS.index(name)]


def _apply_rules(
    aligned: Aligned, signals: Signals, recipe: Recipe, dropped: dict[str, int]
) -> Mask:
    """Which rows stay. Each dropped row is counted under the first rule that drops it."""
    rules = {}
    if recipe.trim.start_s or recipe.trim.end_s:
        rules["trim"] = _untrimmed(aligned.moments, signals, recipe.trim)
    for name, allowed in recipe.filter.items():
        values = aligned.values[name]
        rules[f"filter.{name}"] = (values >= allowed.low) & (values <= allowed.high)
    if recipe.idle is not None:
        rules["idle"] = _near_action(aligned, recipe.idle)
    keep = np.ones(len(aligned.moments), bool)
    for cause, passes in rules.items():
        if count := int(np.count_nonzero(keep & ~passes)):
            dropped[cause] = count
            keep &= passes
    return keep


def _untrimmed(moments: Timeline, signals: Signals, trim: Trim) -> Mask:
    keep = np.zeros(len(moments), bool)
    lines = list(signals.timelines.values())
    # A latched setting may have come long before the driving began.
    lines = [line for line in lines if len(line) * 1000 >= max(map(len, lines)) and line.period]
    for episode, rows in moments.episodes.items():
        time = moments.time[rows]
        spans = [line.time[line.episodes[episode]] for line in lines if episode in line.episodes]
        start = min(span[0] for span in spans or [time]) + round(trim.start_s * 1e9)
        end = max(span[-1] for span in spans or [time]) - round(trim.end_s * 1e9)
        keep[rows] = (time >= start) & (time <= end)
    return keep


def _near_action(aligned: Aligned, idle: Idle) -> Mask:
    active = np.any([np.abs(aligned.values[n]) >= size for n, size in idle.below.items()], axis=0)
    reach = round(idle.keep_s * 1e9)
    keep = np.zeros(len(active), bool)
    for rows in aligned.moments.episodes.values():
        time = aligned.moments.time[rows]
        action = time[active[rows]]
        keep[rows] = action.searchsorted(time + reach, "right") > action.searchsorted(time - reach)
    return keep


def _measure(aligned: Aligned, episode: int | None, recipe: Recipe) -> dict[str, float]:
    """The statistic behind each tag that comes from a channel, before any row is dropped."""
    rows = slice(None) if episode is None else aligned.moments.episodes[episode]
    measured = {}
    for name, rule in recipe.tags.items():
        if rule.channel is not None:
            values = aligned.values[rule.channel][rows]
            if len(values := values[np.isfinite(values)]):
                measured[name] = float(_STATISTICS[rule.statistic](values))
    return measured
