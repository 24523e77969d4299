"""The commands that train and export models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simlog.cli.options import (
    DatasetFolder,
    Device,
    Duration,
    Epochs,
    Force,
    Json,
    MappingFile,
    ModelFolder,
    Plugins,
    load_plugins,
)
from simlog.cli.output import counted, notify, print_json, progress_bar, say


def _settings(
    pairs: list[str] | None, named: dict[str, Any], example: str = "--set epochs=20"
) -> dict[str, Any]:
    """The settings from --set, and from the options in `named` that were given."""
    from simlog.schemas.tags import one_value_each

    given = [(key, value) for key, value in named.items() if value is not None]
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f'"{pair}" has no value. Write it like {example}')
        given.append((key.strip().lower(), value.strip()))
    return one_value_each(given)


def train(
    dataset: DatasetFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Which model.",
            show_default="the plugin's; regressor for targets; driver for frames; or estimator",
        ),
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="A,B", help="The channels that it reads.")
    ] = None,
    targets: Annotated[
        str | None, typer.Option(metavar="C,D", help="The channels or numeric tags that it learns.")
    ] = None,
    plugins: Plugins = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same model.")] = 0,
    epochs: Epochs = None,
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
    device: Device = "auto",
    max_rows: Annotated[
        int | None,
        typer.Option(metavar="N", help="Read a sample of a larger split. Default: 4 million."),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train a model. The same command again resumes a training that was cut short."""
    from simlog.trainers.training import train as train_model
    from simlog.trainers.user_models import model_in

    load_plugins(plugins)
    if plugins and not model and not start_from:
        model = model_in(plugins)
    named = {"epochs": epochs, "curriculum": curriculum, "theta": theta, "classes": classes}
    with progress_bar("Reading the dataset") as progress:
        trained = train_model(
            dataset,
            model,
            out=out,
            inputs=inputs,
            targets=targets,
            seed=seed,
            settings=_settings(settings, named),
            start_from=start_from,
            device=device,
            max_rows=max_rows,
            force=force,
            progress=progress,
            notify=notify,
        )
    manifest = trained.manifest
    if as_json:
        print_json(manifest.model_dump(mode="json"))
        return
    reads, gives = " ".join(manifest.inputs.channels), " ".join(manifest.outputs)
    say(f"Trained {manifest.model} into {trained.folder}: {reads} -> {gives}")


def export_onnx(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
    resampled: Annotated[
        bool,
        typer.Option("--resampled", help="Take a dataset's rows, not sensor samples."),
    ] = False,
    shift: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANNEL=S", help="Add to a sensor's times: vx=-0.2 if 0.2 s late."),
    ] = None,
    plugins: Plugins = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Export a model to ONNX, with its preprocessing and state inside."""
    from simlog.trainers import export

    load_plugins(plugins)
    with progress_bar("Exporting"):
        shift_s = _settings(shift, {}, "--shift vx=-0.2")
        path = export.export_onnx(
            model, out, resampled=resampled, shift_s=shift_s, force=force, notify=notify
        )
    if as_json:
        print_json({"path": path})
    else:
        say(f"Wrote {path}")


def estimate(
    model: ModelFolder,
    topics: Annotated[
        list[str] | None,
        typer.Argument(metavar="TOPIC", help="Names or quoted patterns.", show_default="all"),
    ] = None,
    publish: Annotated[
        str, typer.Option(metavar="TOPIC", help="Where the estimates go.")
    ] = "/stability/estimate",
    duration: Duration = None,
    mapping: MappingFile = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Run a model as a ROS 2 node that publishes its estimates."""
    from simlog.trainers.streaming.node import estimate_ros2

    load_plugins(plugins)
    count = estimate_ros2(
        model, topics or (), mapping=mapping, publish=publish, duration_s=duration, notify=notify
    )
    if as_json:
        print_json({"estimates": count})
    else:
        say(f"Published {counted(count, 'estimate')}.")
