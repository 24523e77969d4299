"""The commands that run a model over stored driving: `evaluate` and `predict`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simlog.cli.options import (
    DEFAULT_LOGS,
    DatasetFolder,
    Force,
    Json,
    Logs,
    ModelFolder,
    Plugins,
    RunIds,
    load_plugins,
)
from simlog.cli.output import counted, note, notify, print_json, progress_bar, say, show, table

if TYPE_CHECKING:
    from simlog.schemas.model import Evaluation

Figures = dict[str, Any]

_RMS = ("rmse", "hold_rmse")
_FURTHER = {1: ("max", "band", "coverage"), 2: ("max",)}
"""By the number of outputs, the other figures that a condition's row has room for."""


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def _single(figures: Figures) -> Figures:
    """The single numbers, with an angle's in degrees alone. The rest is left to --json."""
    return {
        key: value
        for key, value in figures.items()
        if not isinstance(value, list | dict) and f"{key}_deg" not in figures
    }


def _show_figures(title: str, rows: dict[str, Figures]) -> None:
    columns = list(dict.fromkeys(key for row in rows.values() for key in row))
    figures = table(title, *(f"{name}>" for name in columns))
    for name, row in rows.items():
        figures.add_row(name, *(_cell(row.get(column)) for column in columns))
    say("")
    show(figures)


def _headline(condition: Figures) -> Figures:
    """A condition's own numbers. Where that is only its rows, each output's main figures too."""
    flat = _single(condition)
    outputs = {name: value for name, value in condition.items() if isinstance(value, dict)}
    shown = (*_RMS, *_FURTHER.get(len(outputs), ()))
    for name, figures in outputs.items() if len(flat) <= 1 else ():
        for key, figure in _single(figures).items():
            if key.removesuffix("_deg") in shown:
                flat[f"{name} {key}"] = figure
    return flat


def _beside_baselines(result: "Evaluation") -> dict[str, Figures]:
    """For each output, the RMS errors of the model and of each baseline."""
    rows = {}
    for name, baselines in result.baselines.items():
        key = "rmse_deg" if "rmse_deg" in result.metrics[name] else "rmse"
        compared = {"model": result.metrics[name], **baselines}
        rows[f"{name} {key}"] = {kind: figures[key] for kind, figures in compared.items()}
    return rows


def _describe(result: "Evaluation") -> None:
    from simlog.logger.runs.catalog import RunFinder

    finder = RunFinder(DEFAULT_LOGS)  # Of a run that is not there, the id is shown.
    kind = "held out" if result.held_out else "NOT held out"
    runs = counted(result.runs, "run")
    say(f"{result.model} on {result.split}: {result.rows:,} rows from {runs}, {kind}")
    # A family's own figures, a channel's and an angle's have other columns, so a table each.
    tables: dict[tuple[bool, bool], dict[str, Figures]] = {}
    for name, figures in result.metrics.items():
        single = _single(figures)
        tables.setdefault(("rmse" in figures, "rmse" in single), {})[name] = single
    for rows in tables.values():
        _show_figures("", rows)
    _show_figures("baselines", _beside_baselines(result))
    for tag, values in result.conditions.items():
        _show_figures(tag, {value: _headline(row) for value, row in values.items()})
    say("")
    for worst in {entry.output: entry for entry in reversed(result.worst)}.values():
        place = f"run {finder.handle(worst.run_id)}, episode {worst.episode}, t_ns {worst.t_ns}"
        say(f"worst {worst.output}: {place}")
    for entry in result.notes:
        note(entry)


def evaluate(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A model's folder, or a table of predictions."),
    ],
    dataset: DatasetFolder,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="test, validation or train.", show_default="test"),
    ] = None,
    like: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Score a table on this model's rows.")
    ] = None,
    warm_up: Annotated[
        int, typer.Option(metavar="N", min=0, help="Leave out N rows after each start or gap.")
    ] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the result and plots.", show_default="in the model"),
    ] = None,
    rows: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save predictions and truth, as .parquet or .csv."),
    ] = None,
    plots: Annotated[bool, typer.Option(help="Draw plots.")] = True,
    plugins: Plugins = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Score a model on rows that it has not trained on, beside trivial baselines."""
    from simlog.logger.dataset.loading import Dataset
    from simlog.trainers import evaluation
    from simlog.trainers.folder import Model

    load_plugins(plugins)
    with progress_bar("Scoring"):
        source = Dataset(dataset)
        result = evaluation.evaluate(
            model,
            source,
            split,
            like=like,
            warm_up=warm_up,
            out=out,
            rows=rows,
            plots=plots,
            force=force,
        )
    if as_json:
        print_json(result.flat())
        return
    _describe(result)
    if result.plots:
        folder = out or evaluation.evaluation_folder(Model(model), source, result.split)
        say(f"plots: {folder}")


def predict(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .csv file.")],
    runs: RunIds = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="Only runs with this tag. Repeat a K to allow several."),
    ] = None,
    plugins: Plugins = None,
    force: Force = False,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Run a model over stored runs, labelled or not, as it would run live."""
    # The products are small, and numpy's waiting threads would double the time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from simlog.schemas.tags import parse_conditions
    from simlog.trainers import predicting

    load_plugins(plugins)
    with progress_bar("Predicting") as progress:
        written = predicting.predict(
            model,
            runs or (),
            out=out,
            where=parse_conditions(where),
            logs=logs,
            force=force,
            progress=progress,
            notify=notify,
        )
    if as_json:
        print_json(written)
    else:
        say(f"Wrote {counted(written.rows, 'row')} of {counted(written.runs, 'run')} to {out}")
