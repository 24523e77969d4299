"""Preparing one run for a dataset: resample, add gravity, trim and filter."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from simlog.logger.dataset.checked_run import CheckedRun
from simlog.logger.dataset.copies.fingerprints import Fingerprint
from simlog.logger.dataset.cuts import stretches_of
from simlog.logger.dataset.frames import kept_frames
from simlog.logger.dataset.parts import ResampledRows, RunPart, cut_into_parts, cut_into_stretches
from simlog.logger.dataset.rules import Reach, broken_rules, moments_without_rows
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.latency import channel_timings
from simlog.logger.signals.mounting import add_gravity
from simlog.logger.signals.resample import Aligned, Rate, at_frames
from simlog.logger.signals.series import offered_channels
from simlog.logger.signals.survey import Survey, window_on_grid
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS, Channel
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.findings import Span
from simlog.schemas.recipe import Recipe
from simlog.schemas.timing import ChannelTiming, causal_channels


@dataclass
class PreparedRun:
    channels: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a mapped channel is unusable."""
    constant: dict[str, bool] = field(default_factory=dict)
    """The channels that never change, each with whether a real car's would have."""
    sources: dict[str, str] = field(default_factory=dict)
    """The mapping of each channel that the run offers."""
    custom: dict[str, Channel] = field(default_factory=dict)
    """Its channels that are not standard ones."""
    parts: list[RunPart] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    timing: dict[str, ChannelTiming] = field(default_factory=dict)
    step_ns: float = 0
    reach: Reach = field(default_factory=Reach)
    masked: list[Span] = field(default_factory=list)
    """Where the check found a local fault."""
    fingerprints: list[Fingerprint] = field(default_factory=list)


class Damage(str):
    """Why a run is left out, where the cause is that its files cannot be read."""


Outcome = tuple[PreparedRun, ResampledRows] | str
"""A run's description and rows, or why it gives none."""


def prepare(
    reader: RunReader, recipe: Recipe, frames: bool, scratch: Path | None = None
) -> Outcome:
    """A long run's values go to a file in `scratch`, if that is given."""
    try:
        with reader.keeping_files_open() as opened:
            return _prepare(opened, recipe, frames, scratch)
    except SimlogError as error:
        # No paths: a dataset's bytes do not depend on where its runs lie.
        problem = error.problem.replace(str(reader.folder), reader.manifest.id)
        return Damage(f"damaged: {problem}") if isinstance(error, DamagedRunError) else problem


def _prepare(
    stored: RunReader, recipe: Recipe, frames: bool, scratch: Path | None
) -> tuple[PreparedRun, ResampledRows]:
    run, rate = CheckedRun(stored, recipe, frames), Rate(recipe.rate, recipe.lookahead)
    reader, survey = run.reader, Survey(run.windows, run.read)
    signals, mapping = survey.outline, reader.manifest.mapping
    prepared = PreparedRun(
        run.usable_channels(signals), run.skipped, run.constant, masked=run.masked
    )
    prepared.sources = {n: str(mapping.entry(n) or "vx and vy") for n in offered_channels(mapping)}
    prepared.custom = {name: own for name, own in signals.declared.items() if name not in CHANNELS}

    resampling = _Resampling(run, survey, recipe, frames)
    file = scratch / f"{reader.manifest.id}.values" if scratch and len(run.windows) > 1 else None
    rows = ResampledRows.gathered(resampling.pieces(), prepared.channels, file)
    if len(run.windows) > 1:  # Allocators keep what the windows took, and for this thread alone.
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
    if not len(moments := rows.moments):
        raise SimlogError(f"no stretch without a gap is long enough for a row at {rate.hz:g} Hz")
    prepared.step_ns, prepared.reach = resampling.step_ns, resampling.reach
    aligned = resampling.for_rules(moments)
    prepared.timing = channel_timings(aligned, signals, mapping, rate)
    for cause, broken in broken_rules(aligned, signals, reader.manifest, recipe, prepared.reach):
        rows.drop(broken, cause, prepared.dropped)
    if not rows.kept.any():
        raise SimlogError(f"all of its rows were dropped by {', '.join(prepared.dropped)}")
    prepared.dropped |= moments_without_rows(signals, moments, prepared.step_ns)
    if recipe.cut:
        stretches = stretches_of(stored, recipe)
        prepared.parts = cut_into_stretches(aligned, rows, recipe, stretches, prepared.dropped)
        if not prepared.parts:
            raise SimlogError(f"all rows of its {recipe.cut} were dropped")
    else:
        prepared.parts = cut_into_parts(aligned, rows, recipe)
    prepared.fingerprints = run.stitcher.fingerprints()
    return prepared, rows


class _Resampling:
    """Brings a run's windows to a recipe's rows, and keeps what its rules need of them."""

    def __init__(self, run: CheckedRun, survey: Survey, recipe: Recipe, frames: bool) -> None:
        self._run, self._survey, self._recipe = run, survey, recipe
        self._rate = rate = Rate(recipe.rate, recipe.lookahead)
        ruled = survey.outline.series.keys() & {*recipe.rule_channels, "lap"}
        self._ruled: dict[str, list[Floats]] = {name: [] for name in ruled}
        self._latencies_ns: dict[str, int] = {}
        self.reach, self.step_ns = Reach(), rate.period_ns
        self._frames = self._brightness = None
        if frames:
            taken = run.all_frames()
            self.step_ns = max(rate.period_ns, taken.timeline.period)
            self._frames, self._brightness = kept_frames(run.reader, taken, rate)

    def pieces(self) -> Iterator[Aligned]:
        """At the recipe's rate, or else at the frames."""
        rate, declared, rows = self._rate, self._survey.outline.declared, 0
        causal = causal_channels(self._recipe.interpolate, declared)
        for window, _, series in self._survey:
            self._run.add_fingerprints(window, self._brightness)
            self.reach = max(self.reach, Reach.of(series, declared, self._recipe))
            pieces: Iterable[Aligned] = window_on_grid(window, series, rate, causal, declared)
            if self._frames is not None:
                frames = {"frame": window.of(self._frames)}
                pieces = [at_frames(series | frames, rate, causal, declared)]
            for aligned in pieces:
                rate.check_rows(rows := rows + len(aligned.moments), samples=rows)
                add_gravity(aligned.values, [n for n in self._run.lacking_gravity if n in series])
                for name, own in self._ruled.items():
                    own.append(aligned.values[name].copy())
                for name, latency_ns in aligned.latencies_ns.items():
                    self._latencies_ns[name] = max(latency_ns, self._latencies_ns.get(name, 0))
                yield aligned

    def for_rules(self, moments: Timeline) -> Aligned:
        values = {name: np.concatenate(own) for name, own in self._ruled.items()}
        return Aligned(moments, values, self._latencies_ns)
