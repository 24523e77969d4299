"""Exporting any model to ONNX."""

from pathlib import Path

from simlog.logger.fs.outputs import output_file
from simlog.schemas.errors import UsageError, require_extra
from simlog.trainers.folder import MANIFEST, WEIGHTS, Model, open_model
from simlog.trainers.registry import family_of


def export_onnx(
    model: Model | str | Path, out: str | Path, *, resampled: bool = False, force: bool = False
) -> Path:
    """Write a model, with its preprocessing, as one file. Its metadata say what the inputs mean.

    A roll and sideslip model takes timed sensor samples, and holds the low-pass that built its
    dataset. With `resampled`, it takes rows that are already filtered and at the model's rate.
    A driving model takes the camera's frames.
    A file with other content is replaced only with `force`.
    """
    require_extra("onnx", "train")
    import onnx

    trained, path = open_model(model), Path(out)
    if path.name in (MANIFEST, WEIGHTS):
        raise UsageError(f"{path} is the name of a model's own file.", "End the name in .onnx")
    graph = onnx.load_model_from_string(family_of(trained).export(trained, resampled))
    meaning = trained.manifest.model_dump_json(include={"model", "inputs", "outputs"})
    graph.metadata_props.add(key="simlog", value=meaning)
    onnx.checker.check_model(graph)
    with output_file(path, force) as temporary:
        temporary.write_bytes(graph.SerializeToString())
    return path
