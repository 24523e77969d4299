"""Exporting any model to ONNX."""

from collections.abc import Mapping
from copy import copy
from pathlib import Path

from simlog.logger.fs.outputs import output_file
from simlog.schemas.errors import SimlogError, UsageError, require_extra
from simlog.schemas.model import MANIFEST
from simlog.schemas.progress import Notify, WarningText, quiet
from simlog.trainers import live
from simlog.trainers.folder import WEIGHTS, Model, open_model
from simlog.trainers.registry import family_of
from simlog.trainers.user_models import blaming


def export_onnx(
    model: Model | str | Path,
    out: str | Path,
    *,
    resampled: bool = False,
    shift_s: Mapping[str, float] | None = None,
    force: bool = False,
    notify: Notify = quiet,
) -> Path:
    """Write a model, with its preprocessing, as one file. Its metadata say what the inputs mean.

    A model of channels takes timed sensor samples, and holds the low-pass that built its
    dataset. With `resampled`, it takes rows that are already filtered and at the model's rate.
    `shift_s` is added to the times of a late sensor, in place of what the training's mapping added.
    A driving model takes the camera's frames.
    A file with other content is replaced only with `force`.
    """
    require_extra("onnx", "train")
    import onnx

    trained, path = open_model(model), Path(out)
    if path.name in (MANIFEST, WEIGHTS):
        raise UsageError(f"{path} is the name of a model's own file.", "End the name in .onnx")
    if "frame" not in trained.manifest.inputs.channels and not resampled:
        trained = _for_samples(trained, shift_s, notify)
    elif shift_s:
        raise UsageError("this file takes no times that could be shifted.", "Leave out shift_s.")
    family = family_of(trained)
    with blaming(trained.manifest):
        graph = onnx.load_model_from_string(family.export(trained, resampled))
    meaning = trained.manifest.model_dump_json(include={"model", "inputs", "outputs"})
    graph.metadata_props.add(key="simlog", value=meaning)
    onnx.checker.check_model(graph)
    with output_file(path, force) as temporary:
        temporary.write_bytes(graph.SerializeToString())
    return path


def _for_samples(model: Model, shift_s: Mapping[str, float] | None, notify: Notify) -> Model:
    """The model with these shifts. The file holds a slow input, and never waits for its sample."""
    meaning = live.with_shifts(model.manifest.inputs, shift_s)
    if names := live.interpolated(meaning, meaning.channels):
        cause = (
            f"from samples up to {meaning.latency_s:.3g} s ahead, which the file cannot wait for"
        )
        remedy = "Build the dataset again with no input under `interpolate`, and train on that."
        if model.manifest.inputs.timing:
            problem = f"{model.folder}: its {', '.join(names)} was interpolated {cause}."
            raise SimlogError(problem, remedy)
        notify(WarningText(f"a slow or late input may have been taken {cause}. {remedy}"))
    for caution in live.cautions(meaning):
        notify(WarningText(f"{caution}."))
    shifted = copy(model)
    shifted.manifest = model.manifest.model_copy(update={"inputs": meaning})
    return shifted
