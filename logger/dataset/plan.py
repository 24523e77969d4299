"""From prepared runs to a plan: the channels, and the split of every run or episode."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from simlog.logger.dataset import selection, splits
from simlog.logger.dataset.grouping import group_copies
from simlog.logger.dataset.prepare import BIT, Prepared
from simlog.logger.dataset.selection import Ledger
from simlog.logger.dataset.splits import Unit
from simlog.logger.runs.run import Run
from simlog.logger.signals.series import offered_channels
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.recipe import Recipe

_LEAST_SHARE = 0.05
_SIDESLIP_SHARE = 0.5


@dataclass
class Plan:
    units: list[Unit]
    channels: list[str]
    skipped_channels: dict[str, str]
    gravity: bool | None
    required: int
    """The BIT of each channel that a row must have."""


def select_runs(runs: list[Run], recipe: Recipe, ledger: Ledger) -> list[Run]:
    """The runs worth reading. Tags that come from channels can only be judged afterwards."""
    kept = selection.screen(runs, recipe, ledger)
    if kept and not recipe.tag_channels:
        tags = [run.tags | selection.derive_tags(recipe, run.tags, {}) for run in kept]
        reasons = selection.by_tags(zip(kept, tags, strict=True), recipe)
        for run, reason in zip(kept, reasons, strict=True):
            if reason:
                ledger.leave_out(run.id, reason)
        kept = [run for run, reason in zip(kept, reasons, strict=True) if not reason]
        selection.refuse_mixture((run.manifest for run in kept), recipe)
    if not kept:
        raise ledger.nothing_left()
    return kept


def make_plan(prepared: Sequence[tuple[Run, Prepared]], recipe: Recipe, ledger: Ledger) -> Plan:
    units = [
        Unit(run, each, piece, selection.derive_tags(recipe, run.tags, piece.measured))
        for run, each in prepared
        for piece in each.pieces
    ]
    if units and recipe.tag_channels:
        reasons = selection.by_tags(((unit.run, unit.tags) for unit in units), recipe)
        units = _without(list(zip(units, reasons, strict=True)), ledger)
        selection.refuse_mixture((unit.run.manifest for unit in units), recipe)
    if not units:
        raise ledger.nothing_left()
    for name, rule in recipe.tags.items():
        for source in [rule.tag] if rule.tag else rule.join:
            selection.require_tag(f"tags.{name}", source, (unit.tags for unit in units))

    units = _without_unmodelled(units, recipe, ledger)
    channels, skipped = _common_channels(units, recipe)
    if not recipe.channels and recipe.missing == "drop":
        skipped |= _too_costly(units, channels)
        channels = [name for name in channels if name not in skipped]
    if unused := [name for name in recipe.noise if name not in channels]:
        raise SimlogError(
            f"noise.{unused[0]}: the dataset has no such channel.",
            f"Its channels are {', '.join(channels)}.",
        )
    gravity = selection.settle_gravity((unit.run.manifest for unit in units), channels, recipe)
    every = sum(BIT[name] for name in channels)
    required = every if recipe.missing == "drop" else every & BIT["frame"]
    for unit in units:
        unit.rows = sum(n for bits, n in unit.piece.patterns.items() if not bits & required)
    empty = "its channels never all have a value at the same time"
    units = _without([(unit, None if unit.rows else empty) for unit in units], ledger)
    if not units:
        raise ledger.nothing_left()
    units = splits.assign(group_copies(units, recipe), recipe, ledger)
    units.sort(key=lambda unit: (unit.run.id, unit.piece.rows.start))
    return Plan(units, channels, skipped, gravity, required)


def _without(judged: Sequence[tuple[Unit, str | None]], ledger: Ledger) -> list[Unit]:
    for unit, reason in judged:
        if reason:
            ledger.leave_out(unit.run.id, reason, unit.piece.episode)
    return [unit for unit, reason in judged if not reason]


def _without_unmodelled(units: list[Unit], recipe: Recipe, ledger: Ledger) -> list[Unit]:
    """A planar model's roll of zero is no measurement beside runs in which the body does roll."""
    runs = {unit.run.id: unit.prepared for unit in units}.values()
    varying = {name for each in runs for name in each.channels if name not in each.constant}
    for each in runs:
        for name in (name for name, wrong in each.constant.items() if wrong and name in varying):
            each.skipped[name] = f"its {name} is a constant while it corners, unlike other runs'"
    named = recipe.channels or []
    judged = [(u, next(filter(None, map(u.prepared.skipped.get, named)), None)) for u in units]
    if not (kept := _without(judged, ledger)):
        raise ledger.nothing_left()
    return kept


def _common_channels(units: Sequence[Unit], recipe: Recipe) -> tuple[list[str], dict[str, str]]:
    having = {u.run.id: {*u.prepared.channels} - u.prepared.skipped.keys() for u in units}
    counts = Counter(name for channels in having.values() for name in channels)
    runs = {unit.run.id: unit.run for unit in units}.values()
    mapped = {name for run in runs for name in offered_channels(run.manifest.mapping)}
    unfit = {
        name: f"run {u.run.id}: {why}" for u in units for name, why in u.prepared.skipped.items()
    }
    wanted = [*recipe.channels, *recipe.optional] if recipe.channels else list(CHANNELS)
    common, skipped = [], {}
    for name in (name for name in dict.fromkeys(wanted) if name in mapped):
        lacking = [run_id for run_id, channels in having.items() if name not in channels]
        if not lacking:
            common.append(name)
        elif name in unfit:
            skipped[name] = unfit[name]
        elif counts[name] or name == "frame":
            skipped[name] = f"not in every run, such as {lacking[0]}"
        elif name == "sideslip":
            skipped[name] = "no values: vy is a constant, or the car never moves"
        else:
            skipped[name] = "no values"
    if not common:
        shown = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
        raise SimlogError(
            f"no channel is in all {len(having)} runs. The runs that have each: {shown}.",
            "Name the channels with --channels; runs that lack one are then left out.",
        )
    return common, skipped


def _too_costly(units: Sequence[Unit], channels: list[str]) -> dict[str, str]:
    """The channels that nobody asked for, and that would take too many of the others' rows."""
    patterns: Counter[int] = Counter()
    for unit in units:
        patterns.update(unit.piece.patterns)

    def rows_with(names: Sequence[str]) -> int:
        wanted = sum(BIT[name] for name in names)
        return sum(count for bits, count in patterns.items() if not bits & wanted)

    kept: list[str] = []
    costly = {}
    for name in sorted(channels, key=lambda name: (name != "frame", -rows_with([name]))):
        before, after = rows_with(kept), rows_with([*kept, name])
        # Sideslip has no value at walking pace, and would take all slow driving with it.
        if kept and after < (_SIDESLIP_SHARE if name == "sideslip" else _LEAST_SHARE) * before:
            costly[name] = (
                f"it has a value in only {after:,} of the other channels' {before:,} rows"
            )
        else:
            kept.append(name)
    return costly
