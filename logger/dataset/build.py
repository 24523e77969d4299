"""Building a dataset: select runs, prepare each, plan the split, and write."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.dataset.card import dropped_rows, write_card
from simlog.logger.dataset.contact_sheet import CONTACT_SHEET, write_contact_sheet
from simlog.logger.dataset.folder import CARD, file_crc, replacing_dataset
from simlog.logger.dataset.gather import Spool, prepare_all
from simlog.logger.dataset.loading import Dataset
from simlog.logger.dataset.noise import sensor_error
from simlog.logger.dataset.plan import Plan, make_plan, select_runs
from simlog.logger.dataset.prepare import BIT, Rows
from simlog.logger.dataset.selection import Ledger
from simlog.logger.dataset.splits import Unit, cut_by_time, guard_rows
from simlog.logger.dataset.statistics import histograms
from simlog.logger.dataset.writer import Block, Layout, SplitWriter
from simlog.logger.runs.catalog import list_runs
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import Ints
from simlog.logger.signals.pictures import PIECE, each_picture
from simlog.logger.signals.resample import Rate
from simlog.schemas.channels import CHANNELS, channel_names
from simlog.schemas.dataset import MANIFEST, DatasetManifest, DatasetRun, Share
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.recipe import SPLITS, Recipe, Select, SplitName
from simlog.schemas.userfiles import load, validate

PRESETS = Path(__file__).parent / "presets"

_BLOCK_ROWS = 2**17


def build_dataset(
    recipe: Recipe | Mapping[str, Any] | str | Path | None = None,
    *,
    out: str | Path,
    logs: str | Path = "logs",
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    cluster: str | None = None,
    force: bool = False,
    progress: Progress = quiet,
) -> Dataset:
    """Build a dataset in `out` from the runs in `logs`. The same inputs give the same bytes.

    `recipe` is a TOML file, a preset's name or a dict; `rate` (rows a second) and `channels`
    override it, and `where`, like {"origin": "real"}, overrides its `select.tags`. `cluster` is
    the address of a Dask scheduler to resample on. An earlier dataset in `out` is replaced once
    the new one is whole; that takes `force` if it was edited, or has a run that `logs` lacks.
    A run that cannot be used is left out, with its reason in the result's
    `manifest.left_out`.
    """
    rules = load(Recipe, {} if recipe is None else recipe, PRESETS)
    if rate is not None:
        rules = rules.model_copy(update={"rate": float(Rate(rate).hz)})
    if channels is not None:
        rules = rules.model_copy(update={"channels": channel_names(channels), "optional": []})
    if where:
        tags = rules.select.tags | validate(Select, {"tags": where}, "where").tags
        rules = rules.model_copy(update={"select": rules.select.model_copy(update={"tags": tags})})
    listing, ledger = list_runs(logs, verify=False), Ledger()
    if not listing.runs and not listing.damaged:
        raise SimlogError(
            f"{logs}: there are no runs.",
            "Add some with `simlog import` or `simlog record`, or name another folder with --logs.",
        )
    for run_id, error in listing.damaged.items():
        ledger.leave_out(
            run_id, "damaged: " + error.problem.replace(str(Path(logs, run_id)), run_id)
        )
    runs = select_runs(listing.runs, rules, ledger)
    frames = "frame" in (rules.channels or ()) or (
        not rules.channels and all(run.manifest.mapping.channels.get("frame") for run in runs)
    )

    held = {run.id for run in listing.runs} | listing.damaged.keys()
    with replacing_dataset(Path(out), held, force) as (folder, scratch):
        spool, prepared = Spool(scratch), []
        for done, (each, rows) in enumerate(prepare_all(runs, rules, frames, cluster)):
            if rows is None:
                ledger.leave_out(runs[done].id, str(each.problem))
            else:
                spool.put(runs[done].id, rows)
                prepared.append((runs[done], each))
            progress("Resampling", done + 1, len(runs))
        plan = make_plan(prepared, rules, ledger)
        writers, traced = _write_rows(folder, plan, spool, rules, progress)
        _write_description(folder, plan, writers, traced, rules, ledger)
    return Dataset(out)


def _write_rows(
    folder: Path, plan: Plan, spool: Spool, recipe: Recipe, progress: Progress
) -> tuple[dict[SplitName, SplitWriter], list[DatasetRun]]:
    layout, traced = Layout(plan.units, plan.channels), []
    with ExitStack() as files:
        writers = {n: files.enter_context(closing(SplitWriter(folder / n, layout))) for n in SPLITS}
        for run, members in groupby(enumerate(plan.units), lambda pair: pair[1].run):
            rows, entry = spool.take(run.id), _trace(run, plan.channels)
            previous, parts = None, []
            for number, unit in members:
                entry.dropped = unit.prepared.dropped | entry.dropped
                for split, picked in _pick(
                    unit, previous, rows, plan, recipe, entry.dropped
                ).items():
                    parts.append((number, unit, split, picked))
                    entry.shares.append(
                        Share(
                            split=split,
                            rows=len(picked),
                            episode=unit.piece.episode,
                            lap=unit.piece.lap,
                            tags=unit.derived,
                            copy_of=unit.copy_of,
                        )
                    )
                previous = unit
            film = None
            if "frame" in plan.channels and parts:
                # One pass over the run's pictures serves all its laps.
                numbers = rows.values[parts[0][1].prepared.channels.index("frame")]
                wanted = numbers[np.concatenate([picked for *_, picked in parts])]
                film = each_picture(run.reader.copy(), wanted.astype(np.int64))
            for number, unit, split, picked in parts:
                for block in _blocks(number, unit, rows, picked, plan.channels, recipe, film):
                    writers[split].add(block)
                progress("Writing", number + 1, len(plan.units))
            for split in {share.split for share in entry.shares}:
                writers[split].info.runs += 1
            traced.append(entry)
        for writer in writers.values():
            writer.flush()
    return writers, traced


def _trace(run: Run, channels: Sequence[str]) -> DatasetRun:
    mapped = run.manifest.mapping.channels
    return DatasetRun(
        id=run.id,
        source=run.manifest.source,
        cell=run.manifest.cell,
        tags=dict(sorted(run.tags.items())),
        clock=run.clock,
        sources={name: str(mapped.get(name) or "vx and vy") for name in channels},
    )


def _pick(
    unit: Unit,
    previous: Unit | None,
    rows: Rows,
    plan: Plan,
    recipe: Recipe,
    dropped: dict[str, int],
) -> dict[SplitName, Ints]:
    """The unit's rows for each split. What is dropped is counted in `dropped`."""

    def count(cause: str, number: int) -> None:
        if number:
            dropped[cause] = dropped.get(cause, 0) + number

    span = unit.piece.rows
    whole = span.start + np.flatnonzero(rows.missing[span] & plan.required == 0)
    for bits, number in unit.piece.patterns.items():
        if lacking := [name for name in plan.channels if bits & plan.required & BIT[name]]:
            count(f"no {lacking[0]}", number)
    step_ns = unit.prepared.step_ns
    follows = previous is not None and previous.piece.episode == unit.piece.episode
    # A lap that follows one in another split starts after a guard gap.
    apart = (
        follows and previous is not None and (unit.split is None or previous.split != unit.split)
    )
    rest = whole[guard_rows(len(whole), recipe, step_ns) :] if apart else whole
    cut = cut_by_time(rest, recipe, step_ns) if unit.split is None else {unit.split: rest}
    count("guard gap", len(whole) - sum(map(len, cut.values())))
    return {split: picked for split, picked in cut.items() if len(picked)}


def _blocks(
    number: int,
    unit: Unit,
    rows: Rows,
    picked: Ints,
    channels: list[str],
    recipe: Recipe,
    film: Iterator[bytes | None] | None,
) -> Iterator[Block]:
    places = [unit.prepared.channels.index(name) for name in channels]
    size = _BLOCK_ROWS if film is None else PIECE
    for some in (picked[start : start + size] for start in range(0, len(picked), size)):
        unbroken = some[-1] - some[0] == len(some) - 1
        where = slice(some[0], some[-1] + 1) if unbroken else some
        moments, values = rows.moments.where(where), rows.values[:, where][places]
        for name, noise in recipe.noise.items():
            error = sensor_error(noise, recipe.seed, unit.run.id, name, moments)
            values[channels.index(name)] += error
        pictures = film and pa.array(list(islice(film, len(some))), pa.binary())
        yield Block(number, moments, values, pictures)


def _write_description(
    folder: Path,
    plan: Plan,
    writers: dict[SplitName, SplitWriter],
    traced: list[DatasetRun],
    recipe: Recipe,
    ledger: Ledger,
) -> None:
    statistics = {name: writer.summary.statistics() for name, writer in writers.items()}
    step_ns = max(unit.prepared.step_ns for unit in plan.units)
    slowest = max((unit.prepared for unit in plan.units), key=lambda each: each.latency_ns)
    by_time = any(unit.split is None for unit in plan.units)
    manifest = DatasetManifest(
        rate_hz=recipe.rate,
        lookahead=recipe.lookahead,
        latency_s=slowest.latency_ns / 1e9,
        delay_s=recipe.delay_s,
        max_step_ns=round(1.75 * step_ns),
        gravity=plan.gravity,
        channels=plan.channels,
        units={name: CHANNELS[name].unit for name in plan.channels},
        skipped_channels=plan.skipped_channels,
        split_by="time" if by_time else recipe.split.tag or recipe.piece,
        splits={name: writer.info for name, writer in writers.items()},
        statistics=statistics["train"],
        notes=ledger.notes,
        recipe=recipe.model_dump(mode="json", exclude_defaults=True),
        runs=traced,
        left_out=sorted(ledger.left_out, key=lambda entry: (entry.id, entry.episode or 0)),
    )
    if "train" in recipe.split.shares() and not manifest.splits["train"].rows:
        raise SimlogError(
            "the split leaves no rows for train.",
            "Hold out fewer runs. A run that copies a held-out one is held out with it.",
        )
    manifest.notes += _remarks(manifest, recipe, slowest.slowest)
    train = manifest.splits["train"]
    files = [folder / name for name in train.files]
    counts = histograms(files, statistics["train"])
    if "frame" in plan.channels and train.rows:
        write_contact_sheet(folder / CONTACT_SHEET, files, train.rows, plan.channels)
    (folder / CARD).write_bytes(write_card(manifest, statistics, counts).encode())
    written = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest.file_crcs = {path.relative_to(folder).as_posix(): file_crc(path) for path in written}
    (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=1).encode() + b"\n")


def _remarks(manifest: DatasetManifest, recipe: Recipe, slowest: str) -> Iterator[str]:
    for name in recipe.split.shares():
        if not manifest.splits[name].rows:
            yield f"The {name} split is empty: there is too little driving to fill it."
    constant = [
        n for n, s in manifest.statistics.items() if s.min == s.max and CHANNELS[n].continuous
    ]
    if constant:
        yield f"Constant in train: {', '.join(constant)}."
    if manifest.latency_s > 1.001 * recipe.lookahead / recipe.rate:
        yield (
            f"Rows look up to {manifest.latency_s:.3g} s ahead, over {recipe.lookahead} periods, "
            f"since they wait for {slowest}, which is slow or late. A live estimate waits as long. "
            "To wait less, leave that channel out."
        )
    if copies := sum(any(share.copy_of for share in run.shares) for run in manifest.runs):
        yield f"Runs that copy another's driving, and are split together with it: {copies}."
    lacking = {cause: n for cause, n in dropped_rows(manifest).items() if cause.startswith("no ")}
    if sum(lacking.values()) > 0.05 * sum(info.rows for info in manifest.splits.values()):
        causes = ", ".join(f"{count:,} with {cause}" for cause, count in sorted(lacking.items()))
        yield f'Rows were dropped: {causes}. Choose other channels, or set missing = "keep".'
