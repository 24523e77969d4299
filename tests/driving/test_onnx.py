"""The exported file. test_models.py compares its controls with PyTorch's for all four models."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

import simlog
from support import posts


@pytest.fixture(scope="module")
def exported(driver, tmp_path_factory):
    return simlog.export_onnx(driver, tmp_path_factory.mktemp("onnx") / "driver.onnx")


def test_the_graph_has_the_documented_signature_and_takes_any_number_of_rows(exported):
    session = onnxruntime.InferenceSession(exported)
    tensors = session.get_inputs() + session.get_outputs()
    assert [(tensor.name, tensor.type, tensor.shape) for tensor in tensors] == [
        ("frame", "tensor(uint8)", ["rows", 54, 96, 3]),
        *((name, "tensor(float)", ["rows"]) for name in posts.CHANNELS[1:]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["simlog"])["model"] == "driver"
    for rows in (1, 5):
        inputs = {"frame": np.stack([posts.post(0.3)] * rows), "speed": np.float32([12] * rows)}
        steering, _, _ = session.run(None, inputs)
        assert np.degrees(steering) == pytest.approx([30] * rows, abs=6)


def test_the_file_holds_no_path_or_stack_trace(exported):
    for text in (b"onnx_graph.py", b"site-packages", b"pkg.torch"):
        assert text not in exported.read_bytes()


def test_another_process_silently_writes_one_file_with_the_same_bytes(
    exported, driver, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONWARNINGS", "default")
    (out := tmp_path / "out").mkdir()
    result = cli("export-onnx", driver.folder, "--out", out / "again.onnx")
    assert result.stderr == "" and len(result.stdout.splitlines()) == 1
    assert [path.read_bytes() for path in out.iterdir()] == [exported.read_bytes()]


def test_missing_onnxscript_names_the_extra(driver, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(simlog.SimlogError, match=r"(?s)needs onnxscript.*\[train\]"):
        simlog.export_onnx(driver, tmp_path / "driver.onnx")
