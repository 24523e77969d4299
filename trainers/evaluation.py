"""Scoring any model on the rows of a dataset that it has not trained on."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import polars as pl

from simlog.logger.dataset.loading import Dataset, open_dataset
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.fs.outputs import output_files
from simlog.schemas.errors import DiskError, SimlogError, UsageError
from simlog.schemas.model import MANIFEST, Evaluation
from simlog.trainers.folder import (
    EVALUATION,
    EVALUATIONS,
    WEIGHTS,
    Model,
    dataset_digest,
    evaluation_files,
    open_model,
    write_stored,
)
from simlog.trainers.prediction_files import FORMATS, read_table, table_path, write_tables
from simlog.trainers.registry import family_of
from simlog.trainers.scores import Scores
from simlog.trainers.scoring.selection import Selection, score, select_rows
from simlog.trainers.scoring.tables import PredictionTable


def evaluate(
    model: Model | str | Path | pl.DataFrame,
    dataset: Dataset | str | Path,
    split: str | None = None,
    *,
    like: Model | str | Path | None = None,
    warm_up: int = 0,
    out: str | Path | None = None,
    rows: str | Path | None = None,
    plots: bool = True,
    force: bool = False,
) -> Evaluation:
    """Score a model on `split`: by default test, or validation where test is empty.

    Rows that the model trained on are left out, unless the split is train, and so are the first
    `warm_up` rows after each start or gap. The figures of each output are in `metrics`, such as
    `metrics["sideslip"]["rmse"]`, and those of trivial predictions in `baselines`.

    `model` may also be a table of predictions: a Parquet or CSV file, or a data frame, with the
    columns that `predict` writes. It must have every row that is scored. With `like`, those are
    the rows of that model, whose baselines it then shares.

    The result and its plots are saved in `out`, or else below the model's `evaluations`. `rows`
    names a Parquet or CSV file for the predictions and the truth. A named file with other content
    is replaced only with `force`.
    """
    rows_path = None if rows is None else table_path(rows)
    trained = None if _is_table(model) else open_model(cast(Model, model))
    if like is not None and trained:
        raise UsageError("--like is for a table of predictions.", "Leave it out.")
    if warm_up < 0:
        raise UsageError(f"a warm-up of {warm_up} rows is not possible.", "Give 0 or more.")
    source = open_dataset(dataset)
    split = _split_name(source, split)
    if trained:
        name, predict = trained.manifest.model, family_of(trained).load(trained)
        chosen = select_rows(source, split, trained, trained.manifest.outputs, warm_up)
        predictions = chosen.described(predict(chosen.rows))
    else:
        name = Path(model).name if isinstance(model, str | Path) else "the table"
        table = PredictionTable(read_table(model), name)
        peer = None if like is None else open_model(like)
        outputs = table.outputs(source, split, peer.manifest.outputs if peer else None)
        chosen = select_rows(source, split, peer, outputs, warm_up)
        predictions = table.predictions(chosen)
    source.refuse_swapped(
        [*trained.manifest.inputs.channels, *trained.manifest.outputs] if trained else outputs
    )
    scored, scores = score(chosen, predictions)
    if not trained and split != "train":
        scores.notes.append("simlog cannot tell whether the table's model trained on these rows")

    with TemporaryDirectory() as temporary:
        drawn, plots = Path(temporary), plots and (trained or out) is not None
        if plots and not (trained and "frame" in trained.manifest.inputs.channels):
            from simlog.trainers.scoring.plots import draw_evaluation

            scores.plots = draw_evaluation(drawn, scored, scores)
        if trained:
            family_of(trained).assess(trained, scored, scores, drawn if plots else None)
        result = _result(name, chosen, scores)
        if rows_path:
            write_tables(rows_path, iter([scored.table()]), force)
        if out is not None:
            _save(result, drawn, Path(out), force)
        elif trained:
            try:  # This folder is the model's own record, and no name that the user gave.
                _save(result, drawn, evaluation_folder(trained, source, split), force=True)
            except DiskError as error:
                result.plots = []  # A model on a full or read-only disk can still be scored.
                unsaved = f"nothing is saved: {error.problem} Name another folder in --out"
                result.notes.append(unsaved)
    return result


def _is_table(given: object) -> bool:
    if not isinstance(given, str | Path):
        return not isinstance(given, Model)
    path = Path(given)
    if path.name in (MANIFEST, WEIGHTS) or path.is_dir():
        return False
    return path.is_file() or path.suffix.lower() in FORMATS


def _split_name(dataset: Dataset, typed: str | None) -> str:
    filled = [name for name, info in dataset.manifest.splits.items() if info.rows]
    default = "validation" if "test" not in filled and "validation" in filled else "test"
    split = typed.strip().lower() if typed else default
    dataset.files(split)
    if split not in filled:
        raise SimlogError(
            f"{dataset.folder}: {split} has no rows.", f"Choose --split from: {', '.join(filled)}."
        )
    return split


def _result(name: str, chosen: Selection, scores: Scores) -> Evaluation:
    return Evaluation(
        model=name,
        dataset=str(chosen.dataset.folder.resolve()),
        split=chosen.split,
        rows=int(chosen.held_out.sum()),
        runs=chosen.rows.table["run_id"].filter(chosen.held_out).n_unique(),
        held_out=not (chosen.seen & chosen.held_out).any(),
        seen_rows=int(chosen.seen.sum()),
        **vars(scores),
    )


def _save(result: Evaluation, drawn: Path, folder: Path, force: bool) -> None:
    """Replace the folder's earlier evaluation, with the plots that the new one does not have."""
    outdated = [p for p in evaluation_files(folder) if p.name not in (EVALUATION, *result.plots)]
    with output_files(folder, force) as staging:
        write_stored(staging / EVALUATION, result)
        for name in result.plots:
            shutil.copyfile(drawn / name, staging / name)
    with disk_errors(folder):
        for path in outdated:
            path.unlink(missing_ok=True)


def evaluation_folder(model: Model, dataset: Dataset, split: str) -> Path:
    name = f"{dataset.folder.resolve().name[:100]}-{dataset_digest(dataset)[:6]}-{split}"
    return model.folder / EVALUATIONS / name
