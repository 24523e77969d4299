"""Building a dataset: select runs, prepare each, plan the split, and write."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from simlog.logger.dataset.card import dropped_rows, write_card
from simlog.logger.dataset.contact_sheet import CONTACT_SHEET, write_contact_sheet
from simlog.logger.dataset.copies.fingerprints import Fingerprint
from simlog.logger.dataset.custom import check_names, known_names, refuse_unused
from simlog.logger.dataset.fingerprint_file import write_fingerprints
from simlog.logger.dataset.folder import (
    CARD,
    FINGERPRINTS,
    file_crc,
    refuse_dataset_loss,
    replacing_dataset,
)
from simlog.logger.dataset.gather import Spool, prepare_all
from simlog.logger.dataset.loading import Dataset, open_parquet
from simlog.logger.dataset.noise import sensor_error
from simlog.logger.dataset.parts import ResampledRows
from simlog.logger.dataset.plan import DatasetPlan, make_plan, select_runs
from simlog.logger.dataset.prepare import Damage, PreparedRun
from simlog.logger.dataset.rebuilding import Original, files_crc, manifest_path, settings_digests
from simlog.logger.dataset.row_splits import split_rows
from simlog.logger.dataset.rules import MAX_STEP_PERIODS, covered_spans
from simlog.logger.dataset.selection import BuildLog
from simlog.logger.dataset.sources import distinct_runs, list_folders
from simlog.logger.dataset.splits import SplitUnit
from simlog.logger.dataset.statistics import histograms
from simlog.logger.dataset.writer import DatasetSchema, RowBlock, SplitWriter
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import Ints
from simlog.logger.signals.pictures import BATCH_PICTURES, each_picture
from simlog.logger.signals.resample import Rate
from simlog.schemas.channels import channel_names
from simlog.schemas.custom import check_custom
from simlog.schemas.dataset import MANIFEST, DatasetManifest, DatasetRun
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.findings import Span
from simlog.schemas.progress import Notify, Progress, quiet
from simlog.schemas.recipe import SPLITS, Recipe, Select, SplitName
from simlog.schemas.timing import ChannelTiming
from simlog.schemas.userfiles import load, validate

PRESETS = Path(__file__).parent / "presets"

_BLOCK_ROWS = 2**17
_NOTED_DROP_SHARE = 0.05  # Rows dropped for missing values get a note beyond this share.


class _Target(NamedTuple):
    """Where and how to build."""

    out: Path
    cluster: str | None
    force: bool
    progress: Progress


def build_dataset(
    recipe: Recipe | Mapping[str, Any] | str | Path | None = None,
    *,
    out: str | Path,
    logs: str | Path | Sequence[str | Path] = "logs",
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    cluster: str | None = None,
    force: bool = False,
    progress: Progress = quiet,
    allow_changes: bool = False,
    notify: Notify = quiet,
) -> Dataset:
    """Build a dataset in `out` from the runs in `logs`, which is one folder or several.

    The same inputs give the same bytes.
    `recipe` is a TOML file, a preset's name or a dict; `rate` (rows a second) and `channels`
    override it, and `where`, like {"origin": "real"}, overrides its `select.tags`. `cluster` is
    the address of a Dask scheduler to resample on. An earlier dataset in `out` is replaced once
    the new one is whole; that takes `force` if it was edited, or a run of it is damaged or gone.
    A run that cannot be used is left out, with its reason in the result's `manifest.left_out`.

    `recipe` may also be a `dataset.json`, or its folder. That gives the same bytes again, or an
    error that names each run that is missing or has changed. With `allow_changes`, it builds by
    that recipe from those of the runs that are there, as they are now.
    """
    folders = [logs] if isinstance(logs, str | Path) else logs
    target = _Target(Path(out), cluster, force, progress)
    if (path := manifest_path(recipe, PRESETS)) is not None:
        if rate is not None or channels is not None or where:
            raise UsageError(
                f"{path} fixes the rate, the channels and the runs.",
                "To change them, use a recipe.",
            )
        return _rebuild(Original(path, notify), folders, target, allow_changes)
    if allow_changes:
        raise UsageError("--allow-changes is for a dataset.json.", "Leave it out.")
    rules = load(Recipe, {} if recipe is None else recipe, PRESETS)
    origin = recipe if isinstance(recipe, str | Path) else "recipe"
    check_custom(rules.custom, origin)
    if rate is not None:
        rules = rules.model_copy(update={"rate": float(Rate(rate).hz)})
    if where:
        tags = rules.select.tags | validate(Select, {"tags": where}, "where").tags
        rules = rules.model_copy(update={"select": rules.select.model_copy(update={"tags": tags})})
    log = BuildLog()
    listed = list_folders(folders, log)
    known = known_names(listed, rules)
    if channels is not None:
        rules = rules.model_copy(
            update={"channels": channel_names(channels, known), "optional": []}
        )
    check_names(rules, known, origin)
    runs, rules = select_runs(distinct_runs(listed), rules, log)
    return _build(runs, listed, rules, origin, log, target, {run.id for run in listed})


def _rebuild(
    original: Original, folders: Sequence[str | Path], target: _Target, allow_changes: bool
) -> Dataset:
    def attempt(used_only: bool) -> Dataset:
        log, rules = BuildLog(), original.recipe
        listed = list_folders(folders, log)
        own = original.own_runs(listed)
        original.require_runs(own, log.left_out, folders, allow_changes)
        if used_only:
            runs = original.used_runs(distinct_runs(own))
        else:
            runs, rules = select_runs(distinct_runs(own), rules, log)
        rules = rules.model_copy(update={"strict": False}) if used_only else rules
        readable, check = {run.id for run in listed}, None if allow_changes else original
        return _build(runs, own, rules, "recipe", log, target, readable, check)

    if allow_changes:
        return attempt(used_only=False)
    try:
        return attempt(used_only=True)
    except SimlogError:
        # A run that gave no rows may still have shaped the split, or the choice of channels.
        if original.manifest.left_out:
            with suppress(SimlogError):
                return attempt(used_only=False)
        raise


def _build(
    runs: list[Run],
    listed: list[Run],
    rules: Recipe,
    origin: str | Path,
    log: BuildLog,
    target: _Target,
    readable: set[str],
    original: Original | None = None,
) -> Dataset:
    out, cluster, force, progress = target
    with replacing_dataset(out) as (folder, scratch):
        refuse_dataset_loss(out, readable, force)
        while True:
            frames, notes = _has_frames(runs, rules), list(log.notes)
            spool = Spool(scratch)
            usable, damaged = _resample(runs, rules, frames, cluster, spool, log, progress)
            if damaged:
                refuse_dataset_loss(out, readable - damaged, force)
            refuse_unused(rules, [prepared for _, prepared in usable], runs[0], origin)
            plan = make_plan(usable, listed, spool, rules, log)
            planned = {unit.run.id: unit.run for unit in plan.units}
            runs = list(planned.values())
            if frames or not _has_frames(runs, rules):
                break
            # Only runs that are left out, such as exported copies, lacked frames.
            log = BuildLog([entry for entry in log.left_out if entry.id not in planned], notes)
        writers, entries = _write_rows(folder, plan, spool, rules, log, progress)
        _write_description(folder, plan, writers, entries, rules, log, original)
    return Dataset(out)


def _has_frames(runs: Sequence[Run], recipe: Recipe) -> bool:
    if recipe.channels:
        return "frame" in recipe.channels
    return all(run.manifest.mapping.channels.get("frame") for run in runs)


def _resample(
    runs: Sequence[Run],
    recipe: Recipe,
    frames: bool,
    cluster: str | None,
    spool: Spool,
    log: BuildLog,
    progress: Progress,
) -> tuple[list[tuple[Run, PreparedRun]], set[str]]:
    """Fill the spool. Returns the runs that gave rows, and the ids of those that are damaged."""
    usable, damaged = [], set()
    for index, outcome in enumerate(prepare_all(runs, recipe, frames, cluster, spool.folder)):
        if isinstance(outcome, str):
            log.leave_out(runs[index].id, outcome)
            if isinstance(outcome, Damage):
                damaged.add(runs[index].id)
        else:
            prepared, rows = outcome
            spool.put(runs[index].id, rows)
            usable.append((runs[index], prepared))
        progress("Resampling", index + 1, len(runs))
    return usable, damaged


def _write_rows(
    folder: Path, plan: DatasetPlan, spool: Spool, recipe: Recipe, log: BuildLog, progress: Progress
) -> tuple[dict[SplitName, SplitWriter], list[DatasetRun]]:
    """Write each split's files. Returns their writers, and each run's entry in the manifest."""
    schema, entries, written = DatasetSchema(plan.units, plan.declared), [], 0
    trained_on: dict[Fingerprint, list[Span]] = {}
    with ExitStack() as files:
        writers = {n: files.enter_context(closing(SplitWriter(folder / n, schema))) for n in SPLITS}
        for units, rows, labels in split_rows(plan, spool, recipe):
            run, prepared = units[0].run, units[0].prepared
            entry, selections = (
                _manifest_entry(run, {n: prepared.sources[n] for n in plan.channels}),
                [],
            )
            entry.dropped = prepared.dropped
            for number, unit in enumerate(units, written):
                for label, split in enumerate(SPLITS):
                    if len(found := np.flatnonzero(labels[unit.part.rows] == label)):
                        selections.append((number, unit, split, unit.part.rows.start + found))
                        entry.shares.append(unit.share(split, len(found)))
            pictures = None
            if "frame" in plan.channels and selections:
                # One pass over the run's pictures serves all its laps.
                wanted = np.concatenate([rows.read(["frame"], own)[0] for *_, own in selections])
                pictures = each_picture(run.reader.copy(), wanted.astype(np.int64))
            digest = xxhash.xxh3_64()
            for number, unit, split, indices in selections:
                for block in _blocks(number, unit, rows, indices, plan.channels, recipe, pictures):
                    writers[split].add(block)
                    for data in block.contents():
                        digest.update(data)
            entry.digests = {"rows": digest.hexdigest(), **settings_digests(run.manifest)}
            for split in {share.split for share in entry.shares}:
                writers[split].info.runs += 1
            train = rows.moments.where(labels == SPLITS.index("train"))
            spans = covered_spans(train, prepared.step_ns)
            trained_on |= dict.fromkeys(prepared.fingerprints, spans)
            if entry.shares:
                entries.append(entry)
            else:
                log.leave_out(run.id, "all that is left of it lies in a guard gap")
            written += len(units)
            progress("Writing", written, len(plan.units))
        for writer in writers.values():
            writer.flush()
    write_fingerprints(folder / FINGERPRINTS, trained_on)
    return writers, entries


def _manifest_entry(run: Run, sources: dict[str, str]) -> DatasetRun:
    return DatasetRun(
        id=run.id,
        source=run.manifest.source,
        cell=run.manifest.cell,
        tags=dict(sorted(run.tags.items())),
        clock=run.clock,
        sources=sources,
    )


def _blocks(
    number: int,
    unit: SplitUnit,
    rows: ResampledRows,
    indices: Ints,
    channels: list[str],
    recipe: Recipe,
    pictures: Iterator[bytes | None] | None,
) -> Iterator[RowBlock]:
    """A unit's rows in blocks that fit in memory, with the recipe's noise and their pictures."""
    size = _BLOCK_ROWS if pictures is None else BATCH_PICTURES
    for start in range(0, len(indices), size):
        chunk = indices[start : start + size]
        contiguous = chunk[-1] - chunk[0] == len(chunk) - 1
        where = slice(chunk[0], chunk[-1] + 1) if contiguous else chunk
        block = RowBlock(number, rows.moments.where(where), rows.read(channels, where))
        for name, noise in recipe.noise.items():
            error = sensor_error(noise, recipe.seed, unit.run.id, name, block.moments)
            block.values[channels.index(name)] += error
        if pictures is not None:
            block.pictures = pa.array(list(islice(pictures, len(chunk))), pa.binary())
        yield block


def _write_description(
    folder: Path,
    plan: DatasetPlan,
    writers: dict[SplitName, SplitWriter],
    entries: list[DatasetRun],
    recipe: Recipe,
    log: BuildLog,
    original: Original | None,
) -> None:
    statistics = {name: writer.summary.statistics() for name, writer in writers.items()}
    step_ns = max(unit.prepared.step_ns for unit in plan.units)
    timing = {
        name: ChannelTiming.over(unit.prepared.timing[name] for unit in plan.units)
        for name in plan.channels
    }
    by_time = any(unit.split is None for unit in plan.units)
    manifest = DatasetManifest(
        rate_hz=recipe.rate,
        lookahead=recipe.lookahead,
        latency_s=max(channel.latency_s for channel in timing.values()),
        timing=timing,
        delay_s=recipe.delay_s,
        max_step_ns=round(MAX_STEP_PERIODS * step_ns),
        gravity=plan.gravity,
        channels=plan.channels,
        custom=plan.custom,
        units={channel.name: channel.unit for channel in plan.declared},
        skipped_channels=plan.skipped_channels,
        split_by="time" if by_time else recipe.split.tag or recipe.piece,
        splits={name: writer.info for name, writer in writers.items()},
        statistics=statistics["train"],
        notes=log.notes,
        recipe=recipe.model_dump(mode="json", exclude_defaults=True),
        runs=entries,
        left_out=sorted(log.left_out, key=lambda entry: (entry.id, entry.episode or 0)),
    )
    if "train" in recipe.split.shares() and not manifest.splits["train"].rows:
        raise SimlogError(
            "the split leaves no rows for train.",
            "Hold out fewer runs. A run that copies a held-out one is held out with it.",
        )
    manifest.notes += _notes(manifest, recipe)
    manifest.file_crcs = files_crc(folder, manifest)
    if original is not None:
        manifest = original.confirm(folder, manifest)
    train = manifest.splits["train"]
    files = [folder / name for name in train.files]
    counts = histograms(files, statistics["train"])
    if "frame" in plan.channels and train.rows:
        write_contact_sheet(folder / CONTACT_SHEET, files, train.rows, plan.channels)
    with open_parquet(files[0]) as file:
        schema = file.schema_arrow
    (folder / CARD).write_bytes(write_card(manifest, schema, statistics, counts).encode())
    manifest.card_crc = file_crc(folder / CARD)
    (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=1).encode() + b"\n")
    if original is not None:
        original.keep_description(folder, manifest)


def _notes(manifest: DatasetManifest, recipe: Recipe) -> Iterator[str]:
    for split in recipe.split.shares():
        if not manifest.splits[split].rows:
            yield f"The {split} split is empty: there is too little driving to fill it."
    statistics, declared = manifest.statistics.items(), manifest.declared
    if constant := [name for name, s in statistics if s.min == s.max and declared[name].continuous]:
        yield f"Constant in train: {', '.join(constant)}."
    for name, timing in manifest.timing.items():
        if timing.interpolated:
            yield (
                f"{name} is slow, and is interpolated from samples up to {timing.latency_s:.3g} s "
                "ahead. That suits a target, and no input of a live model. To hold its last "
                "sample, set interpolate = [] in a recipe."
            )
        elif timing.latency_s > 1.001 * recipe.lookahead / recipe.rate:
            yield (
                f"{name} is known late, so a live estimate that reads it comes after "
                f"{timing.latency_s:.3g} s."
            )
    if copies := sum(any(share.copy_of for share in run.shares) for run in manifest.runs):
        yield f"Runs that mirror, alter or complete another, and are split with it: {copies}."
    dropped = dropped_rows(manifest)
    lacking = {cause: n for cause, n in dropped.items() if cause.startswith("no ")}
    noted = _NOTED_DROP_SHARE * sum(split.rows for split in manifest.splits.values())
    if sum(lacking.values()) > noted:
        causes = ", ".join(f"{count:,} with {cause}" for cause, count in sorted(lacking.items()))
        yield f'Rows were dropped: {causes}. Choose other channels, or set missing = "keep".'
    if dropped["gap"] > noted:
        yield f"Gaps in the runs take the time of {dropped['gap']:,} rows. See `simlog check`."
    if dropped["copy"]:
        yield f"Rows that an earlier run holds too, and that are kept there: {dropped['copy']:,}."
