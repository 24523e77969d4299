import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from simlog.scenarios.cars import load_car
from simlog.scenarios.export.exporting import export_scenarios
from simlog.scenarios.maneuvers import MANEUVERS, maneuver_for
from simlog.schemas.errors import SimlogError

pytest.importorskip("scenariogeneration")
NAMES = [name for name, kind in MANEUVERS.items() if kind.__module__.startswith("simlog.")]
NAMES.remove("replay")  # It is not exported.


@pytest.fixture
def asam_issues():
    python = Path(sys.prefix, "asam-qc/bin/python")
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("scripts/test installs the checkers")

    def issues(files):
        script = Path(__file__).with_name("asam_checkers.py")
        return json.loads(subprocess.check_output([python, "-I", script, *files]))

    return issues


def export_one(folder, cell, **options):
    export = export_scenarios({"vary": cell}, "openscenario", folder, **options)
    scenario = ElementTree.parse(export.files[0])
    return scenario, ElementTree.parse(folder / scenario.find(".//LogicFile").get("filepath"))


def column(tree, tag, name):
    return np.array([float(element.get(name)) for element in tree.iter(tag)])


def test_asams_checkers_find_nothing_in_any_maneuver(tmp_path, asam_issues, capsys):
    cases = [{"maneuver": NAMES}, {"maneuver": "race-track", "mu_after": 0.3, "mu_change_m": 95}]
    files = export_scenarios({"cases": cases}, "openscenario", tmp_path).files
    assert sum(path.suffix == ".xosc" for path in files) == len(NAMES) + 1
    grid = {"vary": {"maneuver": ["j-turn", "fishhook"]}}
    files += export_scenarios(grid, "openscenario", tmp_path / "open", open_loop=True).files
    assert capsys.readouterr().out == ""
    broken = [path.with_stem("broken") for path in files[:2]]
    for path, copy in zip(files, broken, strict=False):
        copy.write_text(
            path.read_text().replace("<Entities", "<x/><Entities").replace("<road ", "<x/><road ")
        )
    issues = asam_issues([*files, *broken])
    assert issues.keys() == set(map(str, broken)), issues


def test_the_road_has_the_cells_friction_and_cones(tmp_path):
    cell = {"maneuver": "slalom-18", "mu": 0.6, "mu_after": 0.3, "mu_change_m": 200}
    scenario, road = export_one(tmp_path, cell)
    start = column(road, "geometry", "x")[0]
    assert column(road, "material", "friction").tolist() == [0.6, 0.3] * 2
    assert start + column(road, "material", "sOffset")[1] == 200
    gates = maneuver_for(cell).plan().gates
    assert np.allclose(start + column(road, "object", "s")[::2], [gate.x for gate in gates])
    assert np.allclose(column(road, "object", "t").reshape(-1, 2).mean(1), [g.y for g in gates])
    header = scenario.find("FileHeader").iter("Property")
    assert {(entry.get("name"), entry.get("value")) for entry in header} >= {("mu", "0.6")}


def test_a_circuit_closes_and_its_laps_are_timed_within_the_grip(tmp_path):
    cell = {"maneuver": "race-track", "mu": 0.45, "speed_kph": 80, "laps": 2}
    scenario, road = export_one(tmp_path, cell)
    plan = maneuver_for(cell).plan()
    assert column(road, "road", "length")[0] == pytest.approx(plan.path.length, abs=0.1)
    assert road.find("road/link/successor").get("elementId") == "0"
    starts = column(road, "geometry", "x") + 1j * column(road, "geometry", "y")
    assert abs(starts[-1] - starts[0]) < column(road, "geometry", "length")[-1] + 0.2

    line = scenario.find(".//Polyline")
    points = column(line, "WorldPosition", "x") + 1j * column(line, "WorldPosition", "y")
    moves, seconds = np.diff(points), np.diff(column(line, "Vertex", "time"))
    speed = np.abs(moves) / seconds
    assert np.abs(moves).sum() == pytest.approx(plan.length, rel=0.002)
    assert speed.max() == pytest.approx(plan.speed, rel=0.01)
    assert np.abs(np.angle(moves[1:] / moves[:-1]) / seconds[1:] * speed[1:]).max() < 0.45 * 9.81


@pytest.mark.parametrize("steer_deg", [20, -20])
def test_a_steering_maneuver_turns_as_the_single_track_model_says(tmp_path, steer_deg):
    cell = {"maneuver": "step-steer", "speed_kph": 54, "steer_deg": steer_deg}
    scenario, _ = export_one(tmp_path, cell)
    # esmini drives straight on under an override, and knows no controller of ours.
    assert scenario.find(".//SteeringWheel") is scenario.find(".//ObjectController") is None
    line = scenario.find(".//Polyline")
    points = column(line, "WorldPosition", "x") + 1j * column(line, "WorldPosition", "y")
    velocity = np.diff(points) / np.diff(time := column(line, "Vertex", "time"))
    assert (points[0], time[-1]) == (0, pytest.approx(8.1))
    assert np.allclose(np.abs(velocity), 15, rtol=0.01)
    ay = 15 * np.angle(velocity[-1] / velocity[-21]) / (time[-1] - time[-21])
    assert np.degrees(load_car().steering_for(ay, 15)) == pytest.approx(steer_deg, rel=0.05)


def test_the_export_says_whose_path_it_is_and_that_the_car_spins(tmp_path):
    grid = {"vary": {"maneuver": "sine-with-dwell", "speed_kph": [130, 140], "steer_deg": 200}}
    export_scenarios(grid, "openscenario", tmp_path, notify=(said := []).append)
    assert len(said) == 2
    assert "--open-loop" in said[0]
    assert '"spun"' in said[1]


def test_steering_events_give_the_maneuvers_trace(tmp_path):
    cell = {"maneuver": "fishhook", "steer_deg": 200}
    scenario, _ = export_one(tmp_path, cell, open_loop=True)
    assert scenario.find(".//FollowTrajectoryAction") is None
    time, angle = [0.0], [0.0]
    for event in scenario.iter("Event"):
        wheel = event.find(".//SteeringWheel")
        if wheel is not None and wheel.get("maxRate"):
            start, target = column(event, "SimulationTimeCondition", "value")[0], wheel.get("value")
            time += [start, start + abs(float(target) - angle[-1]) / float(wheel.get("maxRate"))]
            angle += [angle[-1], float(target)]
    planned = maneuver_for(cell).plan().steering
    assert np.allclose(np.interp(planned.time, time, angle), planned.angle, atol=0.01)
    assert scenario.find(".//Throttle").get("value") == "0.0"


def test_the_command_repeats_its_files_and_keeps_a_users_own(cli, tmp_path):
    (tmp_path / "grid.toml").write_text('[vary]\nmaneuver = "race-track"\ndriver = "sliding"\n')
    words = ("scenarios", "export", "grid.toml", "--to", "openscenario", "--out")
    assert "no driver model" in cli(*words, "a").stderr
    for path in export_scenarios(tmp_path / "grid.toml", "openscenario", tmp_path / "b").files:
        assert path.read_bytes() == (tmp_path / "a" / path.relative_to(tmp_path / "b")).read_bytes()
    path.write_text("mine")
    assert "--force" in cli(*words, "b", status=1).stderr
    assert path.read_text() == "mine"


def test_an_unused_parameter_is_refused(tmp_path):
    with pytest.raises(SimlogError, match='does not use "wind"'):
        export_one(tmp_path, {"maneuver": "j-turn", "wind": 3})
