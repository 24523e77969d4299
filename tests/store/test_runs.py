import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simlog
from simlog.logger.check import runs as checking
from simlog.logger.compiling import compiled
from simlog.logger.runs import staged
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.run import RunManifest
from support.runs import drive, sim, store, ticks


def test_ls_gives_the_contract_shape(logs, cli):
    assert json.loads(cli("ls", "--json").stdout) == []
    store(logs, {"state": drive(0)}, "one", tags={"mu": "0.40", "who": "[bold]x"})
    (entry,) = json.loads(cli("ls", "--json").stdout)
    assert (entry["id"], entry["status"], entry["source"]) == ("one", "complete", "test")
    assert entry["tags"] == {"mu": 0.4, "who": "[bold]x"}
    assert (entry["streams"]["state"]["rows"], entry["streams"]["state"]["lost"]) == (1001, None)
    assert "who=[bold]x" in cli("ls").stdout


@pytest.mark.parametrize("harm", ["json", "no json", "no part", "cut part", "newer"])
def test_ls_and_build_go_on_past_a_damaged_run(logs, cli, tmp_path, harm):
    store(logs, {"state": drive(0)}, "good")
    folder = store(logs, {"state": drive(1)}, "bad").folder
    manifest, part = folder / "run.json", next(folder.rglob("*.parquet"))
    {
        "json": lambda: manifest.write_text("{"),
        "no json": manifest.unlink,
        "no part": part.unlink,
        "cut part": lambda: part.write_bytes(part.read_bytes()[:-100]),
        "newer": lambda: manifest.write_text('{"format": 2}'),
    }[harm]()
    done = cli("ls", "--json")
    assert {r["id"]: r["status"] for r in json.loads(done.stdout)} == {
        "good": "complete",
        "bad": "damaged",
    }
    assert ("format 2 is newer" if harm == "newer" else "bad") in done.stderr
    manifest = simlog.build_dataset(out=tmp_path / "set", logs=logs).manifest
    assert [r.id for r in manifest.runs] == ["good"] and [r.id for r in manifest.left_out] == [
        "bad"
    ]
    assert str(tmp_path) not in manifest.left_out[0].reason


def test_a_flipped_bit_in_sealed_parquet_is_noticed(logs):
    run = store(logs, {"state": drive(0)})
    part = next(run.folder.rglob("*.parquet"))
    data = bytearray(part.read_bytes())
    data[len(data) // 2] ^= 1
    part.write_bytes(data)
    with pytest.raises(simlog.SimlogError, match=r"000000\.parquet: cannot be read"):
        run.channels()


def test_stream_names_never_become_paths(logs):
    names = ["../../up", "/a/b", "/a_b", "/A_b", "con", "ü" * 300]
    run = store(logs, {name: {"value": [index]} for index, name in enumerate(names)})
    assert [run.stream(name)["value"][0] for name in names] == list(range(len(names)))
    assert len(list((run.folder / "streams").glob("*/*.parquet"))) == len(names)


def test_a_failed_import_leaves_no_run_and_the_next_clears_a_killed_one(logs):
    (logs / ".staging" / ".simlog-0123456789ab.tmp" / "run").mkdir(parents=True)
    with pytest.raises(KeyError), StagedRun(logs, RunManifest(source="test")) as writing:
        writing.write("s", pa.table({"a": [1]}))
        raise KeyError
    assert not simlog.list_runs(logs).runs and not list(logs.glob(".staging/*"))


def test_mending_a_mapping_changes_only_run_json(logs, cli, tmp_path):
    run = store(logs, {"state": drive(0)}, "one", mapping={"channels": {"ay": {"gravity": True}}})
    before, parts = run.channels(), {p: p.read_bytes() for p in run.folder.rglob("*.parquet")}
    (tmp_path / "fix.toml").write_text("[channels]\nay = { sign = -1 }\nvx = false\n")
    cli("map", "on", "fix.toml")
    cli("tag", "one", "Mu=0,4", "car=a")
    cli("tag", "one", "--remove", "car")
    run = simlog.open_run("one", logs)
    assert run.channels()["ay"].equals(-before["ay"]) and "vx" not in run.channels().columns
    assert run.manifest.mapping.channels["ay"].gravity and run.tags == {"mu": 0.4}
    assert parts == {p: p.read_bytes() for p in run.folder.rglob("*.parquet")}

    (tmp_path / "bad.toml").write_text('[channels]\nay = "state:yaw_rat"\n')
    assert 'Did you mean "yaw_rate"' in cli("map", "one", "bad.toml", status=1).stderr
    assert simlog.open_run("one", logs).manifest == run.manifest


def test_runs_are_found_by_start_or_path(logs):
    run = store(logs, {"state": drive(0)}, "abc1")
    shutil.copytree(run.folder, logs / "abc2")
    assert simlog.open_run(logs / "abc2").id == "abc2"
    with pytest.raises(simlog.SimlogError, match="2 runs"):
        simlog.open_run("abc", logs)
    with pytest.raises(simlog.SimlogError, match='Did you mean "abc1"'):
        simlog.open_run("abd1", logs)


def test_export_writes_channels_or_a_stream(logs, cli, tmp_path):
    state = drive(0)
    store(logs, {"state": state, "slow": sim(ticks(10, 10), brake=0.5)}, "one")
    cli("export", "one", "--out", "a b/é.parquet")
    table = pq.read_table(tmp_path / "a b/é.parquet")
    assert table.column_names == ["t_ns", "episode", "ay", "vx", "yaw_rate", "brake"]
    assert table.schema.field("ay").metadata[b"unit"] == b"m/s^2"
    assert np.array_equal(table["ay"], state["ay"]) and set(table["brake"].to_pylist()) == {0.5}
    cli("export", "one", "--out", "rows.CSV", "--stream", "state")
    with (tmp_path / "rows.CSV").open() as file:
        assert [float(row["vx"]) for row in csv.DictReader(file)] == list(state["vx"])
    assert "format is not known" in cli("export", "one", "--out", "x.txt", status=2).stderr
    assert "not possible" in cli("export", "one", "--out", "x.csv", "--rate", "0", status=2).stderr


def test_csv_keeps_text_as_text_and_lists_as_json(logs, tmp_path):
    columns = {
        "=name": ["=1+1", 'a,"b"\n'],
        "list": [[1.5], None],
        "raw": [b"\xff", b""],
        "n": [-1, 2],
    }
    simlog.export_run(store(logs, {"s": columns}), tmp_path / "s.csv", stream="s")
    with (tmp_path / "s.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=name", "list", "raw", "n"],
            ["'=1+1", "[1.5]", "/w==", "-1"],
            ['a,"b"\n', "", "", "2"],
        ]


def test_a_long_run_is_read_in_parts_and_summarized_by_its_start(logs, monkeypatch):
    monkeypatch.setattr(staged, "BUFFER_BYTES", 10_000)
    monkeypatch.setattr(checking, "SUMMARY_ROWS", 2500)
    rows = drive(0, 100)
    rows["vx"] = np.where(np.arange(10_001) > 9000, 5000, rows["vx"])
    table = pa.table(rows)
    mapping = simlog.Mapping(channels={name: name for name in ("vx", "ay", "yaw_rate")})
    with StagedRun(logs, RunManifest(source="test"), mapping) as writing:
        for start in range(0, len(table), 1000):
            writing.write("s", table.slice(start, 1000))
        run = writing.commit("long")
    assert len(run.manifest.streams["s"].parts) > 5
    assert np.array_equal(run.channels()["vx"], rows["vx"])
    assert run.reader.head(0.25).read("s").equals(table.slice(0, 2501))
    found = checking.first_findings(run.reader)
    assert found[0].code == "partial" and not any(each.spans for each in found)
    assert any(each.spans for each in simlog.check_runs([run]))


def test_a_logs_folder_that_is_a_file_is_named(logs):
    logs.touch()
    with pytest.raises(simlog.SimlogError, match="Not a directory"):
        simlog.list_runs(logs)


def test_a_run_whose_replacement_was_killed_is_put_back(logs):
    store(logs, {"state": drive(0)}, "one", tags={"mine": 1}).folder.rename(logs / ".one.previous")
    assert [(run.id, run.tags) for run in simlog.list_runs(logs).runs] == [("one", {"mine": 1})]


def test_importing_again_mends_damage_inside_a_file(logs, tmp_path):
    (tmp_path / "log.csv").write_text("t,v\n" + "".join(f"{n},{n**0.5}\n" for n in range(999)))
    (run,) = simlog.import_paths(tmp_path / "log.csv", logs).runs
    part = next(run.folder.rglob("*.parquet"))
    part.write_bytes((whole := part.read_bytes())[:500] + bytes(9) + whole[509:])
    assert simlog.import_paths(tmp_path / "log.csv", logs).imported[0].outcome == "replaced"
    assert part.read_bytes() == whole


def test_a_flipped_bit_in_a_footer_never_gives_other_numbers(logs):
    """Parquet has no checksum there, and one bit makes floats of doubles."""
    run = store(logs, {"s": {"value": [0.5, 1.5]}})
    part = next(run.folder.rglob("*.parquet"))
    whole = part.read_bytes()
    for place in range(len(whole) - pq.read_metadata(part).serialized_size - 8, len(whole)):
        part.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        with pytest.raises(simlog.SimlogError, match="cannot be read"):
            run.reader.copy().read("s")


def test_compiled_code_runs_where_numba_has_nowhere_to_keep_it():
    made = {}
    exec("def double(x): return 2 * x", made)  # With no file, it has no cache folder either.
    assert compiled()(made["double"])(21) == 42
