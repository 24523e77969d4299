"""The commands that train, evaluate and export models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simlog.cli.common import Json, MappingFile, print_json, say, show, stage_progress, table, warn

if TYPE_CHECKING:
    from simlog.schemas.model import Evaluation

study = typer.Typer(help="Reproduce a paper, and write a report.", no_args_is_help=True)

DatasetFolder = Annotated[Path, typer.Argument(metavar="DATASET", help="A dataset's folder.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's folder.")]
DeviceName = Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.")]
Overwrite = Annotated[
    bool, typer.Option("--force", "--overwrite", help="Replace what is at --out.")
]
StudyFolder = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The study's folder. A study there resumes.")
]
Quick = Annotated[bool, typer.Option("--quick", help="A small study, to see that it works.")]


def notify(text: str) -> None:
    """Tell the user something while a bar may be drawn."""
    if text.startswith("warning: "):
        warn(text.removeprefix("warning: "))
    else:
        say(text)


def _settings(pairs: list[str] | None) -> dict[str, Any]:
    for pair in pairs or ():
        if "=" not in pair:
            raise typer.BadParameter(f'"{pair}" has no value. Write it like --set epochs=20')
    split = (pair.partition("=") for pair in pairs or ())
    return {key.strip(): value.strip() for key, _, value in split}


def train(
    dataset: DatasetFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The default is estimator, or driver for frames."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    epochs: Annotated[int | None, typer.Option(metavar="N")] = None,
    curriculum: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="paper-mlp: none, self-taught, anti, random, human-1..."),
    ] = None,
    theta: Annotated[
        int | None, typer.Option(metavar="N", help="paper-mlp: the curriculum's pacing.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="TAG,TAG", help="paper-mlp: the tags that make a class.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="K=V", help="Any setting of the model. May be repeated."),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="A model to fine-tune.")
    ] = None,
    device: DeviceName = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a model. The same command again resumes a training that was cut short."""
    from simlog.trainers.training import train as train_model

    named = {"epochs": epochs, "curriculum": curriculum, "theta": theta, "classes": classes}
    with stage_progress() as progress:
        trained = train_model(
            dataset,
            model,
            out=out,
            seed=seed,
            settings=_settings(settings) | {k: v for k, v in named.items() if v is not None},
            start_from=start_from,
            device=device,
            force=overwrite,
            progress=progress,
            notify=notify,
        )
    manifest = trained.manifest
    reads, gives = " ".join(manifest.inputs.channels), " ".join(manifest.outputs)
    say(f"Trained {manifest.model} into {trained.folder}: {reads} -> {gives}")


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def _show_figures(title: str, rows: dict[str, dict[str, Any]]) -> None:
    """A table of the single numbers; matrices and lists are left to --json."""
    simple = (k for row in rows.values() for k, v in row.items() if not isinstance(v, list | dict))
    columns = list(dict.fromkeys(simple))
    made = table(title, *(f"{name}>" for name in columns))
    for name, row in rows.items():
        made.add_row(name, *(_cell(row.get(column)) for column in columns))
    show(made)


def describe_evaluation(result: "Evaluation") -> None:
    kind = "held out" if result.held_out else "NOT held out"
    runs = f"{result.runs:,} run{'s' * (result.runs != 1)}"
    say(f"{result.model} on {result.split}: {result.rows:,} rows from {runs}, {kind}\n")
    _show_figures("", result.metrics)
    for tag, values in result.conditions.items():
        say("")
        _show_figures(tag, {value: _headline(row) for value, row in values.items()})
    say("")
    for worst in {each.output: each for each in reversed(result.worst)}.values():
        place = f"run {worst.run_id}, episode {worst.episode}, t_ns {worst.t_ns}"
        say(f"worst {worst.output}: {place}")
    for note in result.notes:
        say(f"note: {note}")


def _headline(row: dict[str, Any]) -> dict[str, Any]:
    """A condition's single numbers, and the first three figures of each output."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name} {key}": each for key, each in list(value.items())[:3]}
        else:
            flat[name] = value
    return flat


def evaluate(
    model: ModelFolder,
    dataset: DatasetFolder,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="test (the default), validation or train.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the result and plots; by default in the model."),
    ] = None,
    plots: Annotated[bool, typer.Option(help="Draw plots.")] = True,
    as_json: Json = False,
) -> None:
    """Score a model on rows that it has not trained on, overall and by condition."""
    from simlog.logger.dataset.loading import Dataset
    from simlog.trainers import evaluation
    from simlog.trainers.folder import Model

    trained, source = Model(model), Dataset(dataset)
    result = evaluation.evaluate(trained, source, split, out=out, plots=plots)
    if as_json:
        print_json(result.flat())
        return
    describe_evaluation(result)
    if result.plots:
        say(f"plots: {out or evaluation.evaluation_folder(trained, source, result.split)}")


def export_onnx(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Export a model to ONNX, with its preprocessing and state inside."""
    from simlog.trainers import export

    say(f"Wrote {export.export_onnx(model, out, force=overwrite)}")


def estimate(
    model: ModelFolder,
    topics: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TOPIC]...", help="Names or patterns. The default is all."),
    ] = None,
    publish: Annotated[
        str, typer.Option(metavar="TOPIC", help="Where the estimates go.")
    ] = "/stability/estimate",
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="Stop after this long.")
    ] = None,
    mapping: MappingFile = None,
) -> None:
    """Run a model as a ROS 2 node that publishes roll and sideslip."""
    from simlog.trainers.stability.node import estimate_ros2

    count = estimate_ros2(
        model, topics or (), mapping=mapping, publish=publish, duration_s=duration, notify=notify
    )
    say(f"Published {count:,} estimates.")


Seeds = Annotated[int | None, typer.Option(metavar="N", help="How many seeds to train with.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Trainings at a time. The default is one a core.")
]


@study.command("curriculum")
def curriculum_study(
    out: StudyFolder,
    quick: Quick = False,
    dataset: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The default is to simulate the paper's.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="TAG,TAG", help="The default is mu,pace.")
    ] = None,
    seeds: Seeds = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="The paper has 50.")] = None,
    workers: Workers = None,
) -> None:
    """Train the curriculum paper's network by each of its methods, over five seeds."""
    from simlog.trainers.stability.study.curricula import study_curriculum

    with stage_progress() as progress:
        report = study_curriculum(
            out,
            dataset=dataset,
            classes=classes,
            seeds=seeds,
            epochs=epochs,
            quick=quick,
            workers=workers,
            progress=progress,
        )
    say(f"{report.verdict}\nWrote {report.path}")


@study.command("estimators")
def estimator_study(
    out: StudyFolder,
    quick: Quick = False,
    datasets: Annotated[
        list[Path] | None,
        typer.Option("--dataset", metavar="DIR", help="One of your own too. May be repeated."),
    ] = None,
    simulated: Annotated[bool, typer.Option(help="Compare on the built-in cars.")] = True,
    seeds: Seeds = None,
    workers: Workers = None,
) -> None:
    """Compare the estimator with the paper's network and a Kalman filter."""
    from simlog.trainers.stability.study.comparison import study_estimators

    with stage_progress() as progress:
        report = study_estimators(
            out,
            datasets=datasets or (),
            simulated=simulated,
            seeds=seeds,
            quick=quick,
            workers=workers,
            progress=progress,
        )
    say(f"{report.verdict}\nWrote {report.path}")
