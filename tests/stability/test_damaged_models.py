"""Whatever happens to a model's or a dataset's files, the result is a model or a clear error."""

import shutil

import pytest

import simlog
from support import posts
from support.fuzzing import fuzz
from support.kept_models import KEPT, edit, reshape, unpack


@pytest.mark.parametrize(
    ("file", "change"), [("model.json", edit), ("weights.safetensors", reshape)]
)
def test_a_damaged_estimator_works_or_is_refused(file, change):
    """These models have no digest, so damaged weights reach the compiled code's checks."""
    names = ["estimator", "paper-mlp", "ekf"]

    def read(data, folder):
        (model := unpack(names[data[0]], folder)).joinpath(file).write_bytes(data[1:])
        stream = simlog.StreamingEstimator(model)
        for tick in range(30):
            stream.push(tick * 10**7, dict.fromkeys(stream.inputs, 1.0))
        simlog.evaluate(model, KEPT / "dataset", plots=False)
        if len(data) % 8 == 0:
            simlog.export_onnx(model, folder / "m.onnx")

    originals = [bytes([n]) + (KEPT / name / file).read_bytes() for n, name in enumerate(names)]
    fuzz(read, originals, 100, change=lambda data, rng: data[:1] + change(data[1:], rng))


def test_a_damaged_driver_works_or_is_refused(tmp_path):
    model, frame = unpack("driver", tmp_path), posts.post(0, (640, 360))

    def read(data, folder):
        (model / "model.json").write_bytes(data)
        simlog.load_policy(model).act(frame, 10.0)

    fuzz(read, [(model / "model.json").read_bytes()], 100, change=edit)


@pytest.mark.parametrize("content", [None, b"", b"PAR1 cut short"])
@pytest.mark.parametrize(
    "name",
    [
        "ekf/model.json",
        "ekf/weights.safetensors",
        "dataset/dataset.json",
        "dataset/test/part-00000.parquet",
    ],
)
def test_a_missing_or_empty_file_is_named(tmp_path, name, content):
    model, dataset = (
        unpack("ekf", tmp_path),
        shutil.copytree(KEPT / "dataset", tmp_path / "dataset"),
    )
    (path := tmp_path / name).unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(simlog.SimlogError) as caught:
        simlog.evaluate(model, dataset)
    assert str(path.parent) in caught.value.problem and caught.value.remedy
