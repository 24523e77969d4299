"""Training on a dataset of which only a sample is read."""

import shutil

import polars as pl
import pytest

import simlog
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError
from simlog.trainers.sampled import SampledDataset
from simlog.trainers.seen_copies import copied_spans

KEYS = ["run_id", "episode", "t_ns"]


@pytest.fixture(scope="module")
def large(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simlog.logger.dataset.writer.GROUP_BYTES", 150_000)
        patch.setattr("simlog.logger.dataset.writer.FILE_BYTES", 500_000)
        built = data.build("large", rate=100)
    assert len(built.files("train")) > 2
    return built


@pytest.mark.parametrize("most", [10_000, 10**6])
def test_a_sample_is_stretches_of_the_split_from_all_over_it(large, most):
    whole, sample = large.read(), SampledDataset(large, most, ["force"]).read()
    assert sample.equals(whole.join(sample, KEYS, "semi", maintain_order="left"))
    assert 0.98 * min(most, len(whole)) <= len(sample) <= most
    assert sample["run_id"].n_unique() == whole["run_id"].n_unique()
    assert (~large.follows(sample)).sum() <= 80


def test_rows_with_labels_come_first(large, tmp_path):
    rows = large.read()
    labelled = pl.col("run_id") == rows["run_id"][-1]
    rows.with_columns(force=pl.when(labelled).then("force")).write_parquet(tmp_path / "rows")
    sampled = SampledDataset(large, 10_000, ["force"])
    sampled.files = lambda split: [tmp_path / "rows"]
    sample = sampled.read()
    assert sample["force"].count() == len(rows.filter(labelled)) < len(sample)


def test_training_never_reads_all_and_still_knows_what_it_saw(large, data, tmp_path, monkeypatch):
    said, channels = [], {"inputs": "steering_wheel_angle,push,gear", "targets": "force"}
    options = channels | {"out": tmp_path / "model", "settings": {"epochs": 3}}
    with monkeypatch.context() as patch:
        patch.delattr(Dataset, "read")
        model = simlog.train(large, **options, max_rows=10_000, notify=said.append)
    assert "up to 10,000 of train's" in said[0]
    scores = simlog.evaluate(model, large, plots=False)
    assert scores.metrics["force"]["rmse"] < scores.baselines["force"]["linear"]["rmse"] / 2
    with pytest.raises(SimlogError, match="another limit of rows"):
        simlog.train(large, **options)

    trained, unseen = (large.read(split)["run_id"][0] for split in ("train", "test"))
    for name in (trained, unseen):
        copy = shutil.copytree(data.logs / name, tmp_path / "logs" / f"copy-of-{name}")
    again = simlog.build_dataset(
        {"split": {"test": 1}, "rate": 100}, out=tmp_path / "again", logs=copy.parent
    )
    spans, _ = copied_spans(model, again, "test")
    assert {run for run, *_ in spans} == {f"copy-of-{trained}"}
