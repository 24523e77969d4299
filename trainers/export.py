"""Exporting any model to ONNX."""

from pathlib import Path

from simlog.logger.store.atomic import disk_errors, replacing
from simlog.schemas.errors import SimlogError, require_extra
from simlog.trainers.folder import Model, open_model
from simlog.trainers.registry import family_of


def export_onnx(
    model: Model | str | Path, out: str | Path, *, resampled: bool = False, force: bool = False
) -> Path:
    """Write a model, with its preprocessing, as one file. Its metadata say what the inputs mean.

    A roll and sideslip model takes timed sensor samples, and holds the low-pass that built its
    dataset. With `resampled`, it takes rows that are already filtered and at the model's rate.
    A driving model takes the camera's frames. An existing file is replaced only with `force`.
    """
    require_extra("onnx", "train")
    import onnx

    trained, path = open_model(model), Path(out)
    if path.exists() and not force:
        raise SimlogError(f"{path} exists.", "Name a new file, or replace it with --force.")
    graph = onnx.load_model_from_string(family_of(trained).export(trained, resampled))
    meaning = trained.manifest.model_dump_json(include={"model", "inputs", "outputs"})
    graph.metadata_props.add(key="simlog", value=meaning)
    onnx.checker.check_model(graph)
    with disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(graph.SerializeToString())
    return path
