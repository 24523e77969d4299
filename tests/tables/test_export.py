"""What `export` writes is whole, and gives the same run when it is imported again."""

import io
import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simlog
from support.tables import imported, jpeg, wander, write_csv, write_tub


@pytest.fixture
def run(tmp_path, logs):
    t = np.arange(200) / 50
    path = write_csv(tmp_path / "drive.csv", {"t [s]": t, "a": wander(t, 1), "b": wander(t, 2)})
    channels = {"ax": "a", "ay": {"from": "b", "unit": "g", "gravity": True}}
    return imported(path, logs, {"time": {"from": "t"}, "channels": channels})


@pytest.mark.parametrize(
    ("out", "stream"), [("a.csv", None), ("a.parquet", None), ("a.parquet", "table")]
)
def test_an_export_comes_back_with_its_gravity(out, stream, run, logs, tmp_path):
    simlog.export_run(run, tmp_path / out, stream)
    again = imported(tmp_path / out, logs)
    assert again.channels().equals(run.channels())
    mapped = again.manifest.mapping.channels
    assert {name: one.gravity for name, one in mapped.items()} == {"ax": False, "ay": True}


def test_an_export_that_its_owner_added_to_is_not_replaced(run, tmp_path):
    for _ in range(2):
        simlog.export_run(run, out := tmp_path / "a.csv")
    pl.read_csv(out).with_columns(label=pl.lit("slide")).write_csv(out)
    with pytest.raises(simlog.SimlogError, match="--force"):
        simlog.export_run(run, out)


@pytest.mark.parametrize("header", [b"t [s],a,b\n", b"t_receive_ns,mine\n"])
def test_a_log_is_never_taken_for_an_export(header, run, tmp_path):
    (out := tmp_path / "log.csv").write_bytes(header)
    with pytest.raises(simlog.SimlogError, match="--force"):
        simlog.export_run(run, out, stream="table")


@pytest.mark.parametrize("rate", [None, 100])
def test_each_picture_is_exported_once_beside_its_controls(rate, tmp_path, logs):
    run = imported(write_tub(tmp_path / "tub", 300), logs)
    for name in ("Läufe été.csv", "a.parquet"):
        assert simlog.export_run(run, tmp_path / name, rate=rate) == len(run.channels(rate=rate))
    rows = pl.read_parquet(tmp_path / "a.parquet").drop_nulls("frame")
    shown = range(run.channels(rate=rate)["frame"].max() + 1)
    assert rows["frame"].to_list() == [jpeg(20 + n % 200) for n in shown] and len(shown) > 290
    assert rows["t_ns"][1:].to_list() == [n * 50_000_000 for n in shown[1:]]
    listed = pl.read_csv(tmp_path / "Läufe été.csv").drop_nulls("frame")
    assert [(tmp_path / name).read_bytes() for name in listed["frame"]] == rows["frame"].to_list()


def test_a_very_wide_table_goes_in_and_out_whole(tmp_path, logs):
    table = pl.DataFrame(np.arange(3600).reshape(3, 1200) / 4)
    table.write_csv(tmp_path / "a.csv")
    simlog.export_run(imported(tmp_path / "a.csv", logs), tmp_path / "b.csv", stream="table")
    assert pl.read_csv(tmp_path / "b.csv").equals(table)


def test_lists_of_numbers_are_json(tmp_path, logs):
    lists = {"f": [[1.5, None, -np.inf], [], None], "i": [[2**60], [1, 2], [0]]}
    fixed = pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2))
    pq.write_table(pa.table(lists | {"fixed": fixed}), tmp_path / "a.parquet")
    simlog.export_run(imported(tmp_path / "a.parquet", logs), tmp_path / "a.csv", stream="table")
    cells = pl.read_csv(io.BytesIO((tmp_path / "a.csv").read_bytes()))
    found = {c.name: [cell and json.loads(cell) for cell in c] for c in cells}
    assert found == lists | {"fixed": [[1, 2]] * 3}
