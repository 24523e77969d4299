"""Preparing one run for a dataset: resample, add gravity, trim and filter."""

from dataclasses import dataclass, field

import numpy as np

from simlog.logger.check.masking import apply_findings
from simlog.logger.check.runs import cached_findings, findings
from simlog.logger.dataset.copies.fingerprints import Fingerprint, make_fingerprints
from simlog.logger.dataset.cuts import stretches_of
from simlog.logger.dataset.frames import kept_frames
from simlog.logger.dataset.parts import ResampledRows, RunPart, cut_into_parts, cut_into_stretches
from simlog.logger.dataset.rules import Reach, broken_rules, moments_without_rows
from simlog.logger.dataset.selection import includes_gravity
from simlog.logger.signals.extras import how_to_get, with_channels
from simlog.logger.signals.latency import channel_timings
from simlog.logger.signals.mounting import add_gravity
from simlog.logger.signals.resample import Rate, at_frames, on_grid
from simlog.logger.signals.series import Signals, offered_channels, read_signals
from simlog.logger.signals.timeline import Series, Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS, CONTROLS, Channel
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.findings import Finding, Span
from simlog.schemas.recipe import Recipe
from simlog.schemas.timing import ChannelTiming, causal_channels

_ENOUGH_TO_FINGERPRINT = 2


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


def prepare(reader: RunReader, recipe: Recipe, frames: bool) -> Outcome:
    try:
        return _prepare(reader, recipe, frames)
    except SimlogError as error:
        # No paths: a dataset's bytes do not depend on where its runs lie.
        problem = error.problem.replace(str(reader.folder), reader.manifest.id)
        return Damage(f"damaged: {problem}") if isinstance(error, DamagedRunError) else problem


def _prepare(reader: RunReader, recipe: Recipe, frames: bool) -> tuple[PreparedRun, ResampledRows]:
    stored, reader = reader, _with_recipe(reader, recipe)
    prepared, signals, unchecked = _read(reader, stored, recipe, frames)
    mapping, declared = reader.manifest.mapping, signals.declared
    prepared.sources = {n: str(mapping.entry(n) or "vx and vy") for n in offered_channels(mapping)}
    prepared.custom = {name: declared[name] for name in declared if name not in CHANNELS}
    channels, series = prepared.channels, delayed(signals.series, recipe.delay_s)

    rate = Rate(recipe.rate, recipe.lookahead)
    prepared.step_ns = rate.period_ns
    causal = causal_channels(recipe.interpolate, declared)
    if frames:
        prepared.step_ns = max(rate.period_ns, series["frame"].timeline.period)
        kept, unchecked["frame"] = kept_frames(reader, series["frame"], rate)
        aligned = at_frames(series | {"frame": kept}, rate, causal, declared)
    else:
        aligned = on_grid(series, rate, causal, declared)
    if not len(aligned.moments):
        raise SimlogError(f"no stretch without a gap is long enough for a row at {rate.hz:g} Hz")
    prepared.timing = channel_timings(aligned, signals, mapping, rate)
    add_gravity(aligned.values, _lacking_gravity(reader, recipe, channels))

    moments, values = aligned.moments, np.array([aligned.values[name] for name in channels])
    kept_all = np.ones(len(moments), bool)
    rows = ResampledRows(Timeline(moments.time, moments.episode), channels, values, kept_all)
    prepared.reach = Reach.of(signals, recipe)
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
    prepared.fingerprints = _fingerprints(reader, unchecked)
    return prepared, rows


def delayed(series: dict[str, Series], delay_s: float) -> dict[str, Series]:
    """The channels, with the controls moved earlier by a recipe's delay."""
    delay_ns = round(delay_s * 1e9)
    controls = [name for name in CONTROLS if delay_ns and name in series]
    return series | {name: series[name].shifted(-delay_ns) for name in controls}


def _with_recipe(reader: RunReader, recipe: Recipe) -> RunReader:
    """The run with the custom and extra channels that the recipe takes from it."""
    names = [*recipe.named_channels, *(() if recipe.channels else recipe.custom)]
    return with_channels(reader, names, recipe.custom)


def _fingerprints(reader: RunReader, series: dict[str, Series]) -> list[Fingerprint]:
    """A copy may lack the custom channels, so they count only where standard ones are too few."""
    manifest, declared = reader.manifest, reader.manifest.mapping.declared
    linear = [name for name in series if declared[name].resample == "linear"]
    if sum(name in CHANNELS for name in linear) >= _ENOUGH_TO_FINGERPRINT:
        linear = []
    series = {name: series[name] for name in series if name in CHANNELS or name in linear}
    swept = manifest.cell is not None
    return make_fingerprints(manifest.id, series, swept, manifest.tags, manifest.exported_from)


def fingerprints_of(reader: RunReader, recipe: Recipe) -> list[Fingerprint]:
    """Those of a run that gives no rows. It has none if it cannot be read."""
    try:
        reader = _with_recipe(reader, recipe)
        wanted = [*_asked_channels(reader, recipe, frames=False), "mu"]
        return _fingerprints(reader, read_signals(reader.copy(), wanted).series)
    except SimlogError:
        return []


def _asked_channels(reader: RunReader, recipe: Recipe, frames: bool) -> list[str]:
    offered = offered_channels(reader.manifest.mapping)
    channels = [name for name in offered if frames or name != "frame"]
    if recipe.channels:
        return [name for name in channels if name in (*recipe.channels, *recipe.optional)]
    return channels


def _read(
    reader: RunReader, stored: RunReader, recipe: Recipe, frames: bool
) -> tuple[PreparedRun, Signals, dict[str, Series]]:
    """Which channels the run can give and why not others, its signals, and those to fingerprint.

    The last are as the check found them, since a copy need not get the same findings.
    `stored` is the run without the recipe's channels, as the check knows it.
    """
    channels = _asked_channels(reader, recipe, frames)
    attitude = ["roll", "pitch"] if _lacking_gravity(reader, recipe, channels) else []
    laps = ["lap"] if recipe.piece == "lap" and not recipe.cut else []
    wanted = {*channels, *recipe.rule_channels, *attitude, *laps}
    found = cached_findings(reader) if reader is stored else findings(stored)
    signals = read_signals(reader, None if found is None else {*wanted, "mu"})
    if found is None:
        found = findings(reader, signals)
    if recipe.custom:
        found = with_recipes_findings(found, signals, reader, stored, recipe.custom.keys() & wanted)
    unchecked = {n: s for n, s in signals.series.items() if n in channels or n == "mu"}
    signals.series = {name: signals.series[name] for name in signals.series if name in wanted}
    skipped = apply_findings(found, signals, reader)
    for name in (*(recipe.channels or ()), *recipe.rule_channels, *attitude):
        if name not in signals.series:
            if name not in signals.declared:
                raise SimlogError(f"it has no {name}. {how_to_get(reader, name)}")
            purpose = ", to add gravity from" if name in attitude else ""
            raise SimlogError(skipped.get(name, f"it has no values for {name}{purpose}"))
    channels = [name for name in channels if name in signals.series]
    if not channels or (frames and "frame" not in channels):
        raise SimlogError(next(iter(skipped.values()), "its mapped channels have no values"))
    constant = {
        str(f.channel): bool(f.mend) and not f.waived for f in found if f.code == "constant"
    }
    masked = [span for f in found if f.masks and f.channel in wanted for span in f.spans]
    return PreparedRun(channels, skipped, constant, masked=masked), signals, unchecked


def with_recipes_findings(
    found: list[Finding], signals: Signals, reader: RunReader, stored: RunReader, names: set[str]
) -> list[Finding]:
    """With the findings for the channels that a recipe adds or changes, which no cache holds."""
    from simlog.logger.check.validation.custom import check_custom

    mapping, own = reader.manifest.mapping, stored.manifest.mapping
    changed = sorted(n for n in names & signals.series.keys() if mapping.entry(n) != own.entry(n))
    added = list(check_custom(signals, mapping, changed))
    for finding in added:
        finding.waived = finding.waived_by(stored.manifest.waived)
    return [f for f in found if f.channel not in changed or f.code == "mixed"] + added


def _lacking_gravity(reader: RunReader, recipe: Recipe, channels: list[str]) -> list[str]:
    """The accelerations to which the recipe adds gravity."""
    return [n for n in channels if recipe.gravity and includes_gravity(reader.manifest, n) is False]
