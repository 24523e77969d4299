"""Units are never guessed silently, and a draft takes one command to confirm."""

import json
import math
import shlex

import pytest

from simlog.logger.check.runs import check_runs
from simlog.logger.importers.importing import import_paths
from simlog.schemas import units
from simlog.schemas.errors import SimlogError
from support.tables import imported, write_csv

COLUMNS = {
    "Time (ms)": [0, 100, 200],
    "Speed [km/h]": [36, 72, 108],
    "Yaw Rate [Grad/s]": [180, 90, 0],
    "Wheel FL (kmph)": [36, 36, 36],
    "LatAcc": [0.5, 0.25, 0],
}
TIME = {"from": "time"}


@pytest.fixture
def drive(tmp_path):
    return write_csv(tmp_path / "my drive.csv", COLUMNS)


def test_a_draft_applies_stated_units_and_only_proposes_the_rest(drive, cli, tmp_path):
    output = cli("import", drive.name).stdout
    assert json.loads(cli("ls", "--json").stdout)[0]["channels"] == {}
    (command,) = (shlex.split(line) for line in output.splitlines() if "simlog map" in line)
    draft = tmp_path / command[3]
    assert '\n# ay = { from = "LatAcc", unit = ' in draft.read_text()
    cli(*command[1:])
    assert set(json.loads(cli("ls", "--json").stdout)[0]["channels"]) == {"speed", "yaw_rate"}


def test_units_without_brackets_are_used(tmp_path, logs):
    columns = {"t / ms": [0, 100], "v in km/h": [36, 72], "time in pit": [0, 1]}
    mapping = {"time": {"from": "t"}, "channels": {"speed": "v"}}
    run = imported(write_csv(tmp_path / "a.csv", columns), logs, mapping)
    assert run.channels().row(1) == pytest.approx((10**8, 0, 20))
    assert list(run.manifest.streams["table"].units) == ["t / ms", "v in km/h"]


@pytest.mark.parametrize(
    ("time", "unit", "code", "severity"),
    [
        (lambda row: "", "s", "no-time", "error"),
        (lambda row: 0, "s", "no-time", "error"),
        (lambda row: 10 * row, "s", "time-unit", "error"),
        (lambda row: row / 100, "ms", "time-unit", "warning"),
    ],
)
def test_a_time_that_cannot_be_right_is_reported(tmp_path, logs, time, unit, code, severity):
    columns = {"t": list(map(time, range(300))), "ay": [math.sin(n / 30) for n in range(300)]}
    mapping = {"time": {"from": "t", "unit": unit}, "channels": {"ay": "ay"}}
    run = imported(write_csv(tmp_path / "a.csv", columns), logs, mapping)
    assert (code, severity) in {(found.code, found.severity) for found in check_runs([run])}
    assert ('"t" is empty' in str(run.manifest.notes)) == (time(1) == "")


def test_a_run_does_not_name_the_folders_of_its_source(drive, logs):
    stored = (imported(drive, logs).folder / "run.json").read_text()
    assert drive.name in stored
    assert drive.parent.name not in stored


def test_an_edited_draft_is_never_overwritten(drive, logs, tmp_path):
    draft = import_paths(drive, logs).imported[0].draft
    draft.write_text("# mine")
    second = write_csv(tmp_path / "second.csv", COLUMNS | {"LatAcc": [1, 2, 3]})
    assert [item.draft for item in import_paths([drive, second], logs).imported] == [draft, draft]
    assert draft.read_text() == "# mine"


def test_names_stay_text_in_a_draft(tmp_path, logs):
    (path := tmp_path / "a.csv").write_text(
        't [s],speed [km/h],"a""\\\n[channels]"\n0,1,2\n1,1,2\n'
    )
    (result,) = import_paths(path, logs).imported
    result.run.update(mapping=result.draft)
    assert list(result.run.manifest.mapping.channels) == ["speed"]


@pytest.mark.parametrize("name", ["Speed [km/h]", "speed", "SPEED (km/h)", "table:speed"])
def test_the_files_unit_is_used_where_the_mapping_gives_none(name, drive, logs):
    run = imported(drive, logs, {"time": TIME, "channels": {"speed": name, "yaw_rate": "yaw_rate"}})
    assert run.channels().row(1) == pytest.approx((10**8, 0, 20, math.pi / 2))


def test_the_mappings_unit_overrides_a_wrong_label(drive, logs):
    run = imported(drive, logs, {"time": TIME, "channels": {"speed": "speed", "vx": "Wheel FL"}})
    assert run.channels()["vx"][0] == pytest.approx(10)
    run.update(mapping={"channels": {"speed": {"unit": "mph"}}})
    assert run.channels()["speed"][0] == pytest.approx(36 * 0.44704)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"time": TIME, "channels": {"wheel_speed_fl": "Wheel FL"}}, "kmph.*does not convert"),
        ({"time": TIME, "channels": {"vx": {"from": "Speed", "scale": 0.2778}}}, "may or may not"),
        ({"time": TIME, "channels": {"speed": "Speed [mph]"}}, "no field|has a field"),
        ({"time": {"from": "LatAcc"}, "channels": {"speed": "Speed"}}, "unit of .LatAcc"),
        ({"channels": {"speed": "Speed"}}, "rate_hz"),
        ({"time": {}, "channels": {"speed": "Speed"}}, "rate_hz"),
    ],
)
def test_what_would_need_a_guess_is_refused(mapping, cause, drive, logs):
    with pytest.raises(SimlogError, match=cause):
        imported(drive, logs, mapping)


def test_the_common_factors_agree_with_pint():
    for target, factors in units.COMMON.items():
        for unit, factor in factors.items():
            assert units.factor(f" {unit} ", target) == pytest.approx(factor, rel=1e-14)


def test_amperes_are_no_years_and_a_torque_is_no_length():
    assert not any(map(units.converts, ("A", "Nm", "C"), ("s", "m", "m/s")))
    assert units.converts("mV", "mV") and units.converts("bar", "bar")
    with pytest.raises(ValueError, match="cannot be converted to m"):
        units.factor("Nm", "m")


def test_a_rate_stands_in_for_a_time_column(tmp_path, logs):
    run = imported(write_csv(tmp_path / "a.csv", {"v": [1, 2, 3]}), logs)
    run.update(mapping={"time": {"rate_hz": 50}, "channels": {"speed": "v"}})
    assert run.channels()["t_ns"].to_list() == [0, 20_000_000, 40_000_000]


def test_unix_seconds_keep_their_decimals(tmp_path, logs):
    path = write_csv(tmp_path / "a.csv", {"t [s]": ["1716990839.85", "1716990839.87"], "v": [1, 2]})
    run = imported(path, logs, {"time": {"from": "t"}, "channels": {"speed": "v"}})
    assert run.channels()["t_ns"].to_list() == [1716990839_850000000, 1716990839_870000000]


def test_repeated_names_are_numbered(tmp_path, logs):
    (path := tmp_path / "a.csv").write_text("t,v,v,v\n0,1,2,3\n1,1,2,3\n")
    assert imported(path, logs).stream("table").columns == ["t", "v", "v#2", "v#3"]
