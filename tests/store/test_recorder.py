import enum
import math

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

import simlog
from simlog.logger.runs.live import LiveRun


class Mode(str, enum.Enum):
    SPORT = "sport"


class Vector(BaseModel):
    x: float
    y: float


class State(BaseModel):
    vx: float = 0
    gear: int = 1
    force: Vector = Vector(x=0, y=0)
    loads: list[float] = []
    contacts: list[Vector] = []
    mode: Mode = Mode.SPORT
    note: str | None = None


def test_models_become_typed_dotted_columns(logs):
    with simlog.Recorder(logs, tags={"Mu": "0.40"}) as recorder:
        recorder.write("state", State(), t_s=0)
        later = State(
            vx=math.nan, force=Vector(x=1, y=2), loads=[3], note="é", contacts=[{"x": 1, "y": 2}]
        )
        recorder.write("state", later, t_ns=10**7)
        recorder.tag(outcome="ok")
    run = recorder.run
    assert (run.status, run.tags) == ("complete", {"mu": 0.4, "outcome": "ok"})
    rows = run.stream("state")
    assert rows.schema["vx"] == pl.Float64 and rows.schema["gear"] == pl.Int64
    assert rows.select("force.y", "loads", "mode", "note").rows() == [
        (0, [], "sport", None),
        (2, [3], "sport", "é"),
    ]
    assert run.channels().select("t_ns", "vx", "gear").rows() == [(0, 0, 1), (10**7, None, 1)]


def test_a_sample_or_buffer_that_the_loop_reuses_is_stored_as_it_was(logs):
    state, buffer = State(), np.zeros(2)
    with simlog.Recorder(logs) as recorder:
        for step in range(3):
            state.vx, buffer[:] = step, step
            recorder.write("state", state, t_s=step)
            recorder.write(
                "batch", pa.record_batch({"t_ns": [2 * step, 2 * step + 1], "ay": buffer})
            )
    assert recorder.run.stream("state")["vx"].to_list() == [0, 1, 2]
    assert recorder.run.stream("batch")["ay"].to_list() == [0, 0, 1, 1, 2, 2]


def test_a_mapping_names_the_time_field_and_converts_units(logs):
    mapping = {
        "time": {"from": "Zeit", "unit": "ms"},
        "channels": {"ay": {"from": "Quer", "unit": "g", "sign": -1}},
    }
    frame = pl.DataFrame(
        {"Zeit": [0, 10], "Quer": [0.5, 1.0], "who": pl.Series(["a", "b"], dtype=pl.Categorical)}
    )
    with simlog.Recorder(logs, mapping=mapping) as recorder:
        recorder.write("log", frame)
    rows = recorder.run.channels()
    assert rows["t_ns"].to_list() == [0, 10**7]
    assert rows["ay"].to_list() == pytest.approx([-4.903325, -9.80665])


def test_misuse_is_refused_by_name_and_keeps_earlier_samples(logs):
    class Odd(BaseModel):
        things: dict[str, int]

    with simlog.Recorder(logs) as recorder:
        recorder.write("state", State(), t_s=0)
        recorder.write("batch", pa.table({"t_ns": [0], "a": [1]}))
        for stream, sample, t_s, message in [
            ("state", State(), None, "has no time"),
            ("state", Vector(x=1, y=1), 1, "holds State, not Vector"),
            ("odd", Odd(things={}), 1, "Odd.things"),
            ("plain", {"vx": 1}, 1, "no declared types"),
            ("batch", pa.table({"t_ns": [1], "b": [1]}), None, "changed its columns"),
            ("batch", pa.table({"t_ns": [1], "a": [1.5]}), None, "changed a column's type"),
        ]:
            with pytest.raises(simlog.SimlogError, match=message):
                recorder.write(stream, sample, t_s=t_s)
    assert {n: s.rows for n, s in recorder.run.manifest.streams.items()} == {"state": 1, "batch": 1}
    with pytest.raises(simlog.SimlogError, match="is sealed"):
        recorder.write("state", State(), t_s=2)


def test_a_value_that_breaks_its_type_costs_only_its_own_row(logs):
    with pytest.raises(simlog.SimlogError, match="does not fit"), simlog.Recorder(logs) as recorder:
        recorder.write("state", State(gear=1), t_s=0)
        recorder.write("state", State(gear=2**70), t_s=1)
    assert recorder.run.stream("state")["gear"].to_list() == [1]


def test_a_crashing_loop_leaves_a_truncated_run(logs):
    with pytest.raises(ZeroDivisionError), simlog.Recorder(logs) as recorder:
        recorder.write("state", State(), t_s=0)
        recorder.write("state", State(vx=1 / 0), t_s=1)
    assert (recorder.run.status, len(recorder.run.stream("state"))) == ("truncated", 1)


def test_a_mistyped_mapping_never_costs_a_recording(logs):
    with simlog.Recorder(logs, mapping={"channels": {"ay": "state:force.z"}}) as recorder:
        recorder.write("state", State(), t_s=0)
    assert recorder.run.channels().columns == ["t_ns", "episode", "vx", "gear"]
    assert 'no field "force.z"' in recorder.run.manifest.notes[0]


@pytest.mark.parametrize("kind", [pa.timestamp("ms"), pa.duration("ms"), pa.timestamp("ms", "UTC")])
def test_a_time_column_is_converted_from_its_own_unit(logs, kind):
    with simlog.Recorder(logs) as recorder:
        recorder.write("s", pa.table({"t_ns": pa.array([0, 10], kind), "vx": [1.0, 2.0]}))
    assert recorder.run.channels()["t_ns"].to_list() == [0, 10**7]


def test_what_could_not_be_sealed_is_refused_at_once(logs):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with simlog.Recorder(logs) as recorder:
        recorder.write("state", State(), t_s=0)
        for stream, sample, t_s, message in [
            ("state", State(), math.nan, "not a time"),
            ("state", State(), 1e12, "not a time"),
            ("batch", pa.table({"t_sim_ns": ["noon"], "vx": [1.0]}), None, "not in nanoseconds"),
            ("batch", pa.table({"t_ns": [math.nan]}), None, "not in nanoseconds"),
            ("batch", pa.table({"either": union}), 0, "Parquet cannot hold"),
            ("n" * 70_000, pa.table({"a": [1]}), 0, "cannot name a stream"),
        ]:
            with pytest.raises(simlog.SimlogError, match=message):
                recorder.write(stream, sample, t_s=t_s)
    assert (recorder.run.status, list(recorder.run.manifest.streams)) == ("complete", ["state"])
    with pytest.raises(simlog.SimlogError, match="is sealed"):
        recorder.tag(late=True)


def test_a_frame_counter_is_not_taken_for_a_picture(logs):
    with simlog.Recorder(logs) as recorder:
        recorder.write("s", pa.table({"t_ns": [0, 10**7], "frame": [1, 2], "vx": [1.0, 2.0]}))
    assert recorder.run.manifest.streams["s"].kind == "table"
    assert recorder.run.channels().columns == ["t_ns", "episode", "vx"]
    assert not recorder.run.manifest.notes


def test_a_streams_channels_are_saved_before_its_first_rows(logs, monkeypatch):
    monkeypatch.setattr(LiveRun, "_sync_loop", lambda self: None)  # It would save them later.
    with simlog.Recorder(logs) as recorder:
        recorder.write("s", pa.table({"t_ns": [0, 10**7], "vx": [1.0, 2.0]}))
        assert recorder.run.channels()["vx"].to_list() == [1, 2]
